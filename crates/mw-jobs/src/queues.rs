//! The queues: what waits, for what, and whose turn is next. They start nothing; the dispatcher does.
//!
//! The [`Board`] is made from the job table's events, and so needs no saving.

mod board;
pub mod demand;
mod explain;
mod line;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use mw_config::{Settings, check_queue_name};
use mw_protocol::remote::Venue;
use mw_protocol::request::{Budget, QueueView, SetQueue};
use mw_protocol::{Error, HEAVY, HumanDuration, JobId, Result, StoppedBy};
use mw_store::{EndCause, Habit, HabitKey, QueuedJob, Record, RunState, Store, Terms};
use mw_sys::clock::Clock;
use mw_sys::memory::Memory;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::board::{Board, Capacity, Choice, Name, Ticket};
use self::demand::Demand;
use crate::best_effort::OrWarn;
use crate::table::{JobEvent, JobTable};

/// The most jobs that may wait.
const MAX_WAITING: usize = 100_000;
const MAX_SLOTS: u32 = 4096;
/// A listing of a queue names this many of those that wait.
const MAX_LISTED: usize = 20;
/// `heavy` leaves one part in this many of the machine's memory alone.
const RESERVE_DIVISOR: u64 = 20;
const HABIT_LIFE: HumanDuration = HumanDuration::seconds(90 * 24 * 3600);

/// Owns the board.
pub struct Queues {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct State {
    board: Mutex<Board>,
    /// The jobs that others wait for, and that have ended or become ready.
    resolved: Mutex<Vec<Record>>,
    /// Whether a job of `heavy` would start, if other programs left it the memory.
    is_short_of_memory: Mutex<bool>,
    /// How many changes there have been, and how many of those the dispatcher has acted on.
    changes: watch::Sender<u64>,
    changes_handled: watch::Sender<u64>,
}

/// A queue with the ids of its jobs, and no views of them yet.
pub(crate) struct Outline {
    pub view: QueueView,
    pub running: Vec<JobId>,
    pub waiting: Vec<JobId>,
}

impl Queues {
    /// Takes up what the last daemon left waiting, and from now on follows the table.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        let (mut board, mut ids) = (Board::default(), Vec::new());
        for (name, settings) in self.store.read(|db| db.queue_settings())? {
            board.set(&name, settings);
        }
        self.store.read(|db| {
            db.each_queued(|job| {
                ids.push((job.conversation, job.id));
                board.queue(ticket(job));
            })
        })?;
        self.table.note_queued(ids);
        *self.state.board.lock() = board;
        let queues = Arc::downgrade(self);
        self.table
            .listen(move |event| match (event, queues.upgrade()) {
                (JobEvent::Changed(job), Some(queues)) => queues.follow(&job.record()),
                (JobEvent::Removed(id), Some(queues)) if let Some(id) = id.job() => {
                    queues.forget(id);
                }
                _ => {}
            });
        self.store
            .write(|db| db.forget_habits(HABIT_LIFE.before(self.clock.now())))
            .or_warn("forget old commands");
        Ok(())
    }

    /// Changes a queue's settings.
    pub(crate) fn set(
        &self,
        SetQueue {
            name,
            slots,
            paused,
        }: &SetQueue,
    ) -> Result<()> {
        check_queue_name(name)?;
        match slots {
            Some(_) if name == HEAVY => {
                return Err(Error::invalid("`heavy` has no slots: it is limited by memory and cores")
                    .hint("set queue.memory or queue.cores in config.toml, or use a queue with another name"));
            }
            None | Some(1..=MAX_SLOTS) => {}
            Some(_) => {
                return Err(
                    Error::invalid(format!("a queue has 1 to {MAX_SLOTS} slots"))
                        .hint("to start nothing, pause it"),
                );
            }
        }
        let mut board = self.state.board.lock();
        let mut settings = board.settings(&Some(name.as_str().into()));
        (settings.slots, settings.is_paused) = (
            slots.unwrap_or(settings.slots),
            paused.unwrap_or(settings.is_paused),
        );
        self.store.write(|db| db.set_queue(name, settings))?;
        board.set(name, settings);
        drop(board);
        self.note_change();
        self.table.announce(JobEvent::QueueChanged);
        Ok(())
    }

    /// One queue, or all that are in use. This looks at every job that waits.
    pub(crate) fn outlines(&self, only: Option<&str>) -> Result<Vec<Outline>> {
        only.map_or(Ok(()), check_queue_name)?;
        let (board, machine) = (self.state.board.lock(), machine());
        let mut waiting: BTreeMap<&Name, (usize, Vec<JobId>)> = BTreeMap::new();
        for (ticket, is_in_line) in board.all_waiting() {
            let (count, others) = waiting.entry(&ticket.queue).or_default();
            *count += 1;
            others.extend((!is_in_line && others.len() < MAX_LISTED).then_some(ticket.id));
        }
        let in_use = board
            .all_running()
            .filter(|ticket| ticket.queue.is_some())
            .map(|ticket| &ticket.queue)
            .chain(waiting.keys().copied());
        let named = board
            .configured()
            .chain([HEAVY])
            .map(|name| Some(name.into()));
        let names: BTreeSet<Name> = match only {
            Some(name) => [Some(name.into())].into(),
            None => in_use.cloned().chain(named).collect(),
        };
        let outline = |name: &Name| {
            let (settings, is_heavy) = (board.settings(name), name.as_deref() == Some(HEAVY));
            let (waiting_count, others) = waiting.get(name).cloned().unwrap_or_default();
            let running: Vec<&Ticket> = board.running_in(name).filter(|_| name.is_some()).collect();
            let budget = is_heavy.then(|| {
                let (budget, expected) = (
                    self.budget(machine),
                    running
                        .iter()
                        .map(|ticket| self.demand(ticket, machine))
                        .sum::<Demand>(),
                );
                Budget {
                    memory_bytes: budget.memory_bytes,
                    cores: budget.cores,
                    expected_memory_bytes: expected.memory_bytes,
                    expected_cores: expected.cores,
                }
            });
            Outline {
                view: QueueView {
                    name: name.as_deref().map(String::from),
                    slots: (name.is_some() && !is_heavy).then_some(settings.slots),
                    paused: settings.is_paused,
                    budget,
                    running: Vec::new(),
                    waiting: Vec::new(),
                    waiting_count,
                },
                running: running.iter().map(|ticket| ticket.id).collect(),
                waiting: board
                    .in_line(name)
                    .map(|ticket| ticket.id)
                    .chain(others)
                    .take(MAX_LISTED)
                    .collect(),
            }
        };
        let (unnamed, named): (Vec<&Name>, Vec<&Name>) =
            names.iter().partition(|name| name.is_none());
        Ok(named.into_iter().chain(unnamed).map(outline).collect())
    }

    /// Fails unless one more job may wait.
    pub(crate) fn check_room(&self) -> Result<()> {
        if self.state.board.lock().count_waiting() < MAX_WAITING {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "{MAX_WAITING} jobs wait already, which is the limit"
        ))
        .hint("stop some, or wait for some to start"))
    }

    /// Fails while a job must wait for a broken file to be mended. A sandbox is not built from an older one, which may mask less.
    pub(crate) fn check_settings(&self, record: &Record) -> Result<()> {
        if record.work.is_sandboxed() {
            self.settings.config()?;
            self.settings.projects()?;
        }
        Ok(())
    }

    /// Returns once the dispatcher has acted on every change so far, and tells whether it has chosen this job.
    pub(crate) async fn has_chosen(&self, id: JobId) -> bool {
        self.until_handled().await;
        self.state.board.lock().is_running(id)
    }

    /// Whether a job waits, and has not been chosen to start.
    pub(crate) fn is_waiting(&self, id: JobId) -> bool {
        self.state.board.lock().obstacle(id).is_some()
    }

    /// Returns once the dispatcher has acted on every change so far.
    pub(crate) async fn until_handled(&self) {
        let so_far = *self.state.changes.borrow();
        // This has the sender, so the channel cannot close.
        let _ = self
            .state
            .changes_handled
            .subscribe()
            .wait_for(|&handled| handled >= so_far)
            .await;
    }

    /// Counts up whenever there may be something for the dispatcher to do.
    pub(crate) fn changes(&self) -> watch::Receiver<u64> {
        self.state.changes.subscribe()
    }

    /// Notes that the dispatcher has acted on the changes up to this count.
    pub(crate) fn note_handled(&self, count: u64) {
        self.state.changes_handled.send_replace(count);
    }

    /// The jobs that others wait for, and that have ended or become ready since the last call.
    pub(crate) fn take_resolved(&self) -> Vec<Record> {
        std::mem::take(&mut self.state.resolved.lock())
    }

    /// The jobs that others wait for, and that neither wait nor run. After a crash there may be some.
    pub(crate) fn needed_and_absent(&self) -> BTreeSet<JobId> {
        self.state.board.lock().needed_and_absent()
    }

    /// The jobs that wait for this one.
    pub(crate) fn dependants(&self, of: JobId) -> Vec<JobId> {
        self.state.board.lock().dependants(of).collect()
    }

    /// The jobs that wait for this one, directly or not.
    pub(crate) fn downstream(&self, of: JobId) -> BTreeSet<JobId> {
        self.state.board.lock().downstream(of)
    }

    /// Lines up the jobs whose time has come. Returns those whose time limit has passed.
    pub(crate) fn advance(&self, now: Timestamp) -> Vec<JobId> {
        self.state.board.lock().advance(now)
    }

    /// When [`Self::advance`] has something to do.
    pub(crate) fn alarm(&self) -> Option<Timestamp> {
        self.state.board.lock().alarm()
    }

    /// The jobs whose wait began after this time, which shows that the clock was set back. This looks at every job that waits.
    pub(crate) fn waiting_since_after(&self, now: Timestamp) -> Vec<JobId> {
        let board = self.state.board.lock();
        let timed = board.all_waiting().filter(|(ticket, is_in_line)| {
            !is_in_line && ticket.due.is_some_and(|due| due.since > now)
        });
        timed.map(|(ticket, _)| ticket.id).collect()
    }

    /// The jobs that run in `heavy`, if another waits for its turn there.
    pub(crate) fn competing_for_memory(&self) -> Option<Vec<JobId>> {
        let (board, heavy) = (self.state.board.lock(), Some(HEAVY.into()));
        board.in_line(&heavy).next()?;
        Some(board.running_in(&heavy).map(|ticket| ticket.id).collect())
    }

    /// Chooses every job that may start now, and counts those as running. `held_bytes` is the memory of those that [compete for it](Self::competing_for_memory).
    pub(crate) fn take_all(&self, jobs_in_all: usize, held_bytes: u64) -> Vec<JobId> {
        let competes = self.competing_for_memory().is_some();
        let mut board = self.state.board.lock();
        // Reading these would slow down a queue of quick jobs, which has no use for them.
        let (machine, spare_bytes) = if competes {
            machine_and_spare()
        } else {
            Default::default()
        };
        let capacity = Capacity {
            jobs_in_all,
            jobs_per_conversation: self.settings.last_good_config().jobs.max_running,
            budget: self.budget(machine),
            spare_bytes,
            held_bytes,
            demand: &|ticket| self.demand(ticket, machine),
        };
        let mut chosen = Vec::new();
        while let Some(choice) = board.choose(&capacity)
            && board.take(&choice)
        {
            chosen.push(choice.id);
        }
        let with_memory_to_spare = Capacity {
            spare_bytes: u64::MAX,
            ..capacity
        };
        *self.state.is_short_of_memory.lock() =
            competes && board.choose(&with_memory_to_spare).is_some();
        chosen
    }

    /// Counts a job as running out of its turn. Returns false if it does not wait, or has been chosen already.
    pub(crate) fn take_out_of_turn(&self, id: JobId) -> bool {
        self.state.board.lock().take(&Choice {
            id,
            overtaken: Vec::new(),
        })
    }

    /// Whether a job would start if other programs left it the memory. The kernel does not announce when they do.
    pub(crate) fn is_short_of_memory(&self) -> bool {
        *self.state.is_short_of_memory.lock()
    }

    /// Brings the board up to date with a record.
    pub(crate) fn follow(&self, record: &Record) {
        let Some(job) = record.job() else { return };
        let mut board = self.state.board.lock();
        let ticket = || {
            ticket(QueuedJob {
                id: job.id,
                conversation: record.conversation,
                terms: record.terms().cloned().unwrap_or_default(),
                habit: job.habit,
                wait: record.wait().cloned().unwrap_or_default(),
                deadline: record.run.deadline,
            })
        };
        match record.run.state {
            RunState::Queued(_) => board.queue(ticket()),
            RunState::Ended(_) => drop(board.remove(job.id)),
            // It takes nothing of this machine, unless it was asked to take a slot of a queue.
            _ if job.venue != Venue::Local
                && record.terms().is_none_or(|terms| terms.queue.is_none()) =>
            {
                board.remove(job.id);
            }
            _ if board.is_running(job.id) => {}
            _ => board.run(Ticket {
                is_entry: record.entry().is_some(),
                ..ticket()
            }),
        }
        // The dispatcher ends a whole chain at once.
        let is_in_a_broken_chain = record
            .end()
            .is_some_and(|end| end.cause == EndCause::Stopped(StoppedBy::Dependency));
        if (record.has_ended() || is_a_ready_service(record))
            && !is_in_a_broken_chain
            && board.dependants(job.id).next().is_some()
        {
            self.resolve(record.clone());
        } else if !record.is_under_way() && (job.terms.is_some() || board.count_waiting() > 0) {
            self.note_change();
        }
    }

    /// Has the dispatcher act on a job that others wait for, and that has ended or is ready.
    pub(crate) fn resolve(&self, record: Record) {
        self.state.resolved.lock().push(record);
        self.note_change();
    }

    /// Forgets a job whose record is gone, or cannot be read.
    pub(crate) fn forget(&self, id: JobId) {
        if self.state.board.lock().remove(id) {
            self.note_change();
        }
    }

    /// Has the dispatcher look again.
    pub(crate) fn note_change(&self) {
        self.state.changes.send_modify(|count| *count += 1);
    }

    fn budget(&self, machine: Demand) -> Demand {
        let config = self.settings.last_good_config();
        Demand {
            memory_bytes: config
                .queue
                .memory
                .map_or(machine.memory_bytes / 4 * 3, u64::from),
            cores: config.queue.cores.unwrap_or(machine.cores),
        }
    }

    fn demand(&self, ticket: &Ticket, machine: Demand) -> Demand {
        let learned = Demand::expected(self.habit(ticket.habit), machine);
        Demand {
            memory_bytes: ticket.memory_bytes.unwrap_or(learned.memory_bytes),
            cores: ticket.cores.unwrap_or(learned.cores),
        }
    }

    fn habit(&self, key: Option<HabitKey>) -> Habit {
        key.and_then(|key| self.store.read(|db| db.habit(key)).ok())
            .unwrap_or_default()
    }
}

/// Whether a job has succeeded, or is a service that is ready.
pub(crate) fn lets_others_start(record: &Record) -> bool {
    record.view().state.exit_status() == Some(0) || is_a_ready_service(record)
}

/// Whether the jobs that come after this one may start though it has not ended.
fn is_a_ready_service(record: &Record) -> bool {
    record.is_a_service() && record.is_ready() && record.run.state != RunState::Starting
}

/// All the memory and cores that there are.
pub(crate) fn machine() -> Demand {
    machine_and_spare().0
}

fn machine_and_spare() -> (Demand, u64) {
    let Memory { total, available } = Memory::now();
    let machine = Demand {
        memory_bytes: total,
        cores: mw_sys::system::cores(),
    };
    (machine, available.saturating_sub(total / RESERVE_DIVISOR))
}

fn ticket(job: QueuedJob) -> Ticket {
    let Terms {
        queue,
        priority,
        memory_bytes,
        cores,
        ..
    } = job.terms;
    Ticket {
        id: job.id,
        conversation: job.conversation,
        queue: queue.map(Into::into),
        priority: job
            .wait
            .moved_up_at
            .map_or(priority.into(), |at| at.as_microsecond().max(1 << 31)),
        is_entry: false,
        due: job.wait.due,
        deadline: job.deadline,
        needs: job.wait.needs.into(),
        is_owed_a_turn: job.wait.is_owed_a_turn,
        habit: job.habit,
        memory_bytes,
        cores,
    }
}
