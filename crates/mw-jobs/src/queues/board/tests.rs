//! The board's promises, over thousands of seeded workloads. Time is in whole seconds.

use fastrand::Rng;

use super::*;

const WORKLOADS: u64 = 3000;
const BUDGET: Demand = Demand {
    memory_bytes: 100,
    cores: 4.0,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn due(second: i64) -> Option<Due> {
    Some(Due {
        at: at(second),
        since: at(0),
        is_relative: true,
    })
}

fn ticket(id: i64, conversation: i64, queue: &str, memory_bytes: u64) -> Ticket {
    Ticket {
        id: JobId(id),
        is_entry: false,
        conversation: ConversationId(conversation),
        queue: Some(queue).filter(|name| !name.is_empty()).map(Into::into),
        priority: 0,
        due: None,
        deadline: None,
        needs: Box::default(),
        is_owed_a_turn: false,
        habit: None,
        memory_bytes: Some(memory_bytes),
        cores: Some(0.25),
    }
}

fn demand(ticket: &Ticket) -> Demand {
    Demand {
        memory_bytes: ticket.memory_bytes.unwrap(),
        cores: ticket.cores.unwrap(),
    }
}

fn roomy() -> Capacity<'static> {
    Capacity {
        jobs_in_all: 1000,
        jobs_per_conversation: 1000,
        budget: BUDGET,
        spare_bytes: u64::MAX,
        held_bytes: 0,
        demand: &demand,
    }
}

fn start_next(board: &mut Board, capacity: &Capacity) -> Option<JobId> {
    let choice = board.choose(capacity)?;
    assert!(board.take(&choice));
    Some(choice.id)
}

/// A job as the simulation knows it, apart from the board.
struct Simulated {
    ticket: Ticket,
    submitted_at: i64,
    seconds: i64,
    fails: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Stage {
    Unsubmitted,
    Held,
    /// It has waited only for its turn since this second.
    Free(i64),
    Until(i64),
    Succeeded,
    Failed,
}

struct Simulation {
    board: Board,
    jobs: Vec<Simulated>,
    capacity: Capacity<'static>,
    slots: u32,
    now: i64,
}

impl Simulation {
    fn new(random: &mut Rng) -> Self {
        let job = |id: i64| Simulated {
            ticket: Ticket {
                priority: random.choice([0, 0, 0, 1, -1]).unwrap(),
                due: due(random.i64(0..30)).filter(|_| random.u8(..5) == 0),
                needs: (0..id)
                    .filter(|_| random.u8(..30) == 0)
                    .map(JobId)
                    .collect(),
                cores: Some(f64::from(random.u8(1..20)) / 4.0),
                ..ticket(
                    id,
                    random.i64(0..4),
                    random.choice(["", "one", "some", HEAVY, HEAVY]).unwrap(),
                    random.u64(1..120),
                )
            },
            submitted_at: id / 3,
            seconds: random.i64(1..6),
            fails: random.u8(..8) == 0,
            stage: Stage::Unsubmitted,
        };
        let (jobs, slots, mut board) = (
            (0..30).map(job).collect(),
            random.u32(2..5),
            Board::default(),
        );
        board.set(
            "some",
            QueueSettings {
                slots,
                is_paused: false,
            },
        );
        let capacity = Capacity {
            jobs_in_all: random.usize(1..12),
            jobs_per_conversation: random.usize(1..6),
            ..roomy()
        };
        Self {
            board,
            jobs,
            capacity,
            slots,
            now: 0,
        }
    }

    fn running(&self, matches: impl Fn(&Ticket) -> bool) -> Vec<&Ticket> {
        let running = self
            .jobs
            .iter()
            .filter(|job| matches!(job.stage, Stage::Until(_)));
        running
            .map(|job| &job.ticket)
            .filter(|ticket| matches(ticket))
            .collect()
    }

    fn has_room_for(&self, ticket: &Ticket) -> bool {
        let beside = self.running(|other| other.queue == ticket.queue);
        self.running(|_| true).len() < self.capacity.jobs_in_all
            && self
                .running(|other| other.conversation == ticket.conversation)
                .len()
                < self.capacity.jobs_per_conversation
            && match ticket.queue.as_deref() {
                None => true,
                Some("some") => beside.len() < self.slots as usize,
                Some(HEAVY) => {
                    beside.is_empty()
                        || beside
                            .into_iter()
                            .chain([ticket])
                            .map(demand)
                            .sum::<Demand>()
                            .fits(BUDGET)
                }
                Some(_) => beside.is_empty(),
            }
    }

    /// Submits, ends and releases jobs, as the daemon would.
    fn update(&mut self) {
        for index in 0..self.jobs.len() {
            let stage_of = |id: &JobId| self.jobs[id.0 as usize].stage;
            let job = &self.jobs[index];
            let needs: Box<[JobId]> = job
                .ticket
                .needs
                .iter()
                .filter(|id| stage_of(id) != Stage::Succeeded)
                .copied()
                .collect();
            let is_free =
                needs.is_empty() && job.ticket.due.is_none_or(|due| due.at <= at(self.now));
            let stage = match job.stage {
                Stage::Unsubmitted if job.submitted_at > self.now => continue,
                Stage::Unsubmitted | Stage::Held
                    if needs.iter().any(|id| stage_of(id) == Stage::Failed) =>
                {
                    Stage::Failed
                }
                Stage::Unsubmitted | Stage::Held => {
                    if job.stage == Stage::Unsubmitted || needs != job.ticket.needs {
                        self.board.queue(Ticket {
                            needs: needs.clone(),
                            ..job.ticket.clone()
                        });
                    }
                    if is_free {
                        Stage::Free(self.now)
                    } else {
                        Stage::Held
                    }
                }
                Stage::Until(end) if end <= self.now && job.fails => Stage::Failed,
                Stage::Until(end) if end <= self.now => Stage::Succeeded,
                _ => continue,
            };
            if matches!(stage, Stage::Succeeded | Stage::Failed) {
                self.board.remove(job.ticket.id);
            }
            (self.jobs[index].stage, self.jobs[index].ticket.needs) = (stage, needs);
        }
        assert_eq!(self.board.advance(at(self.now)), []);
    }

    fn start_all(&mut self) {
        while let Some(id) = start_next(&mut self.board, &self.capacity) {
            let chosen = &self.jobs[id.0 as usize];
            let Stage::Free(since) = chosen.stage else {
                panic!("{id} started while {:?}", chosen.stage)
            };
            assert!(
                self.has_room_for(&chosen.ticket),
                "{id} started without room"
            );
            for other in self.jobs.iter().filter(|other| {
                other.ticket.queue == chosen.ticket.queue && self.has_room_for(&other.ticket)
            }) {
                let (Stage::Free(other_since), one, other) =
                    (other.stage, &chosen.ticket, &other.ticket)
                else {
                    continue;
                };
                let came_first = other.conversation == one.conversation
                    && other.priority == one.priority
                    && other_since < since;
                assert!(
                    other.priority <= one.priority && !came_first,
                    "{id} went before {}",
                    other.id
                );
            }
            self.jobs[id.0 as usize].stage = Stage::Until(self.now + chosen.seconds);
        }
    }

    fn check_the_rest(&self) {
        for job in self
            .jobs
            .iter()
            .filter(|job| matches!(job.stage, Stage::Free(_)))
        {
            let (ticket, is_heavy) = (&job.ticket, job.ticket.queue.as_deref() == Some(HEAVY));
            // `heavy` may be keeping room for a large job.
            let may_wait = !self.has_room_for(ticket)
                || (is_heavy && !self.running(|other| other.queue == ticket.queue).is_empty());
            assert!(may_wait, "{} waits for no reason", ticket.id);
            let Some(Obstacle::Turn(ahead)) = self.board.obstacle(ticket.id) else {
                panic!("{} is not in line", ticket.id)
            };
            assert_eq!(
                self.board.in_line(&ticket.queue).nth(ahead).unwrap().id,
                ticket.id
            );
        }
    }
}

#[test]
fn capacity_and_order_hold_and_every_job_gets_its_turn() {
    for seed in 0..WORKLOADS {
        println!("seed {seed}");
        let mut simulation = Simulation::new(&mut Rng::with_seed(seed));
        while simulation
            .jobs
            .iter()
            .any(|job| !matches!(job.stage, Stage::Succeeded | Stage::Failed))
        {
            simulation.update();
            simulation.start_all();
            simulation.check_the_rest();
            simulation.now += 1;
            assert!(simulation.now < 200, "a job has starved");
        }
        let Board {
            waiting,
            running,
            lines,
            timers,
            dependants,
            ..
        } = &simulation.board;
        assert_eq!(
            waiting.len() + running.len() + lines.len() + timers.len() + dependants.len(),
            0
        );
    }
}

#[test]
fn an_endless_stream_of_small_jobs_does_not_starve_a_large_one() {
    for seed in 0..WORKLOADS {
        let (mut random, mut board, mut running) =
            (Rng::with_seed(seed), Board::default(), Vec::new());
        let (conversations, mut passed) = (random.i64(1..5), 0);
        board.run(ticket(0, 0, HEAVY, 10));
        running.push(JobId(0));
        board.queue(ticket(1, 0, HEAVY, random.u64(95..200)));
        for id in 2.. {
            board.queue(ticket(
                id,
                random.i64(0..conversations),
                HEAVY,
                random.u64(6..30),
            ));
            while let Some(started) = start_next(&mut board, &roomy()) {
                passed += 1;
                running.push(started);
            }
            if running.contains(&JobId(1)) {
                break;
            }
            // The last small job ends only if no other can start, so the machine never empties by luck.
            if running.len() > 1 || board.in_line(&Some(HEAVY.into())).count() > 3 {
                board.remove(running.swap_remove(random.usize(..running.len())));
            }
            assert!(
                passed <= i64::from(MAX_OVERTAKEN + 1) * conversations && id < 200,
                "seed {seed}: {passed} went first"
            );
        }
    }
}

#[test]
fn conversations_take_turns_however_many_jobs_each_has() {
    for seed in 0..WORKLOADS {
        let (mut random, mut board) = (Rng::with_seed(seed), Board::default());
        // For each conversation that waits: those that have had a turn since its own last one.
        let (mut owners, mut served_since) = (Vec::new(), BTreeMap::<i64, Vec<i64>>::new());
        for _ in 0..30 {
            for _ in 0..random.u8(..4) {
                let conversation = random.choice([0, 0, 0, 0, 0, 1, 2, 3]).unwrap();
                board.queue(ticket(owners.len() as i64, conversation, "one", 1));
                owners.push(conversation);
                served_since.entry(conversation).or_default();
            }
            let Some(id) = start_next(&mut board, &roomy()) else {
                continue;
            };
            let served = owners[id.0 as usize];
            board.remove(id);
            served_since.remove(&served);
            for others in served_since.values_mut() {
                assert!(
                    !others.contains(&served),
                    "seed {seed}: {served} had two turns in a row"
                );
                others.push(served);
            }
            if board
                .all_waiting()
                .any(|(ticket, _)| ticket.conversation.0 == served)
            {
                served_since.insert(served, Vec::new());
            }
        }
    }
}

#[test]
fn while_other_programs_take_the_memory_only_one_job_runs() {
    let mut board = Board::default();
    for id in 0..3 {
        board.queue(ticket(id, 0, HEAVY, 30));
    }
    let with = |spare_bytes, held_bytes| Capacity {
        spare_bytes,
        held_bytes,
        ..roomy()
    };
    assert_eq!(start_next(&mut board, &with(0, 0)), Some(JobId(0)));
    // The first has yet to take its 30.
    assert_eq!(start_next(&mut board, &with(59, 0)), None);
    assert_eq!(start_next(&mut board, &with(29, 80)), None);
    assert_eq!(start_next(&mut board, &with(30, 30)), Some(JobId(1)));
}

#[test]
fn a_suspend_or_a_jump_ahead_makes_a_job_due_once_and_ends_one_that_has_expired() {
    let mut board = Board::default();
    board.queue(Ticket {
        due: due(60),
        ..ticket(0, 0, "", 1)
    });
    board.queue(Ticket {
        due: due(90),
        deadline: Some(at(100)),
        ..ticket(1, 0, "", 1)
    });
    assert_eq!(
        (board.advance(at(59)), board.alarm()),
        (vec![], Some(at(60)))
    );
    assert_eq!(start_next(&mut board, &roomy()), None);
    assert_eq!(board.advance(at(1_000_000)), [JobId(1)]);
    board.remove(JobId(1));
    assert_eq!(
        [(); 2].map(|()| start_next(&mut board, &roomy())),
        [Some(JobId(0)), None]
    );
    assert_eq!(board.alarm(), None);
}
