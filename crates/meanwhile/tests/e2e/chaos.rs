//! Many jobs, while the daemon is killed, clients drop, and files and processes are tampered with. `scripts/chaos` runs this at full size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use mw_client::CallError;
use mw_client::Connection;
use mw_protocol::request::{
    Acknowledge, Call, Caller, Deadline, DeliveryMode, List, Notices, Range, Read, ReadOptions,
    Wait,
};
use mw_protocol::{Exit, HumanDuration, JobId, NoticeId, State, StoppedBy};
use mw_sys::process::ProcessId;
use mw_sys::socket;
use mw_testkit::{Home, eventually};
use rustix::process::Signal;

const STARTERS: usize = 3;
const JOBS_FOR_EACH_KILL: usize = 20;
const ROOMY: &str = "[jobs]\nmax_running = 4096\nmax_running_daemon = 4096\n";

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

fn pause(random: &mut Rng, most_micros: u64) {
    std::thread::sleep(Duration::from_micros(random.u64(..most_micros)));
}

/// It says which it is, and some last long enough to meet a crash.
fn line(number: usize) -> String {
    let nap = if number.is_multiple_of(5) {
        "sleep 0.1"
    } else {
        ":"
    };
    format!(
        "echo {number} >>ran; echo first {number}; {nap}; echo last {number} >&2; exit {}",
        number % 256
    )
}

/// A client that the test can drop at any step.
struct Wire<'a>(&'a Home, Option<Connection>);

impl Wire<'_> {
    fn call<C: Call>(&mut self, call: &C) -> C::Reply {
        let caller = Caller::Agent {
            name: "k".to_owned(),
            key: "k".to_owned(),
            cwd: None,
        };
        loop {
            let connect = || {
                socket::connect(&self.0.root.join("data/daemon.sock"))
                    .ok()
                    .map(Connection::new)
            };
            let Some(mut connection) = self.1.take().or_else(connect) else {
                self.0.ok(&["status"]);
                continue;
            };
            match connection.call(&caller, call) {
                Ok(reply) => {
                    self.1 = Some(connection);
                    return reply;
                }
                Err(CallError::Lost(_)) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }
}

struct Run<'a> {
    home: &'a Home,
    jobs: usize,
    next: AtomicUsize,
    is_over: AtomicBool,
}

impl Run<'_> {
    /// Returns the numbers of the jobs whose clients were told an id.
    fn start_jobs(&self, mut random: Rng) -> Vec<(usize, JobId)> {
        let mut accepted = Vec::new();
        for number in std::iter::repeat_with(|| self.next.fetch_add(1, SeqCst))
            .take_while(|&number| number < self.jobs)
        {
            let mut client = self
                .home
                .spawn(&["run", "--conversation", "k", "-c", &line(number)]);
            let is_dropped = random.u8(..20) == 0;
            if is_dropped {
                pause(&mut random, 10_000);
                client.child.kill().unwrap();
            }
            let ran = client.finish();
            assert!(ran.code == 0 || is_dropped, "job {number}: {}", ran.stderr);
            accepted.extend(ran.stdout.trim().parse().ok().map(|id| (number, id)));
        }
        accepted
    }

    fn kill_daemons(&self, mut random: Rng) -> usize {
        let (mut kills, lock) = (0, self.home.root.join("data/daemon.lock"));
        while self.next.load(SeqCst) < self.jobs {
            // One kill in four follows the last closely, and so tends to hit a recovery.
            let due = self.next.load(SeqCst)
                + if random.u8(..4) == 0 {
                    0
                } else {
                    random.usize(..2 * JOBS_FOR_EACH_KILL)
                };
            eventually("more jobs", || self.next.load(SeqCst) >= due.min(self.jobs));
            pause(&mut random, 20_000);
            let daemon = std::fs::read_to_string(&lock)
                .unwrap()
                .trim()
                .parse::<ProcessId>();
            kills += usize::from(
                daemon.is_ok_and(|daemon| daemon.is_alive() && daemon.signal(Signal::KILL).is_ok()),
            );
        }
        kills
    }

    /// Returns the job of each notice that was acknowledged, and how many deliveries it dropped.
    fn receive(&self, mut random: Rng) -> (BTreeMap<NoticeId, JobId>, usize) {
        let (mut wire, mut acknowledged, mut dropped) = (Wire(self.home, None), BTreeMap::new(), 0);
        loop {
            let was_over = self.is_over.load(SeqCst);
            let delivery = wire.call(&Notices::new(
                DeliveryMode::Take,
                Deadline::At(HumanDuration::seconds(1).from_now()),
            ));
            if delivery.notices.is_empty() && was_over {
                return (acknowledged, dropped);
            }
            assert!(
                !delivery
                    .notices
                    .iter()
                    .any(|notice| acknowledged.contains_key(&notice.id)),
                "a notice came again"
            );
            if random.u8(..10) == 0 {
                (wire.1, dropped) = (None, dropped + 1);
                continue;
            }
            wire.call(&Acknowledge {
                receipt: delivery.receipt(),
            });
            acknowledged.extend(
                delivery
                    .notices
                    .iter()
                    .map(|notice| (notice.id, notice.job.unwrap())),
            );
        }
    }
}

/// Also ends a run that has failed, so that its other threads do not wait for ever.
struct Finish<'a>(&'a Run<'a>);
impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.next.store(usize::MAX / 2, SeqCst);
        self.0.is_over.store(true, SeqCst);
    }
}

fn descriptors(daemon: ProcessId) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", daemon.pid))
        .unwrap()
        .count()
}

fn assert_nothing_is_left(home: &Home, descriptors_at_rest: usize) {
    home.ok(&["clean"]);
    let daemon = home.daemon();
    eventually("keepers and their descriptors to go", || {
        // One keeper is kept spare, with a descriptor, and one judge, with two.
        home.processes_named("mw-keeper").len() <= 1
            && descriptors(daemon) <= descriptors_at_rest + 3
    });
    assert_eq!(home.job_processes(), []);
    assert_eq!(
        home.sh("cd $MW_HOME; find data/jobs data/scratch runtime/keepers ! -type d")
            .stdout,
        ""
    );
}

#[test]
fn every_accepted_job_runs_once_and_is_told_of_once() {
    let (seed, home) = (setting("MW_CHAOS_SEED", 1), Home::with_config(ROOMY));
    println!("seed {seed}");
    let (mut random, at_rest) = (Rng::with_seed(seed as u64), descriptors(home.daemon()));
    let run = &Run {
        home: &home,
        jobs: setting("MW_CHAOS_JOBS", 300),
        next: AtomicUsize::new(0),
        is_over: AtomicBool::new(false),
    };
    let mut wire = Wire(&home, None);

    let (accepted, kills, receiver) = std::thread::scope(|scope| {
        let finish = Finish(run);
        let [for_kills, for_notices] = [random.fork(), random.fork()];
        let starters = [(); STARTERS]
            .map(|()| random.fork())
            .map(|random| scope.spawn(|| run.start_jobs(random)));
        let (killer, receiver) = (
            scope.spawn(|| run.kill_daemons(for_kills)),
            scope.spawn(|| run.receive(for_notices)),
        );
        let accepted: BTreeMap<usize, JobId> = starters
            .into_iter()
            .flat_map(|starter| starter.join().unwrap())
            .collect();
        let kills = killer.join().unwrap();
        eventually("the last job to end", || {
            home.json(&["status"])["jobs_running"] == 0
        });
        drop(finish);
        (accepted, kills, receiver.join().unwrap())
    });

    let mut ran: Vec<usize> = home
        .read("ran")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    ran.sort_unstable();
    assert!(
        ran.windows(2).all(|pair| pair[0] != pair[1]),
        "a job ran twice"
    );
    let (listed, mut exited) = (wire.call(&List { all: true }).jobs, BTreeMap::new());
    for job in &listed {
        let number: usize = job.command.split(' ').nth(1).unwrap().parse().unwrap();
        // Its client dropped, and the daemon died between its record and its launch.
        if job.state == State::Unknown && ran.binary_search(&number).is_err() {
            continue;
        }
        assert_eq!(
            job.state,
            State::Exited(Exit::Code(number as i32 % 256)),
            "{job:?}"
        );
        let log = wire.call(&Read {
            job: job.id.into(),
            range: Range::Since(0),
            form: ReadOptions::default(),
            deadline: Deadline::Now,
        });
        assert_eq!(
            log.text.to_string(),
            format!("first {number}\nlast {number}\n")
        );
        assert_eq!(exited.insert(number, job.id.job().unwrap()), None);
    }
    assert!(exited.keys().eq(&ran), "a job that ran is not listed");
    assert!(
        accepted
            .iter()
            .all(|(number, id)| exited.get(number) == Some(id)),
        "an accepted job did not run"
    );

    let (notices, dropped) = receiver;
    let told: BTreeSet<JobId> = notices.values().copied().collect();
    assert_eq!(told.len(), notices.len(), "a job's end was told twice");
    let ended = exited.values().copied().collect();
    assert_eq!(told.symmetric_difference(&ended).next(), None);
    println!(
        "{} accepted of {}, {} ran, {kills} kills, {dropped} deliveries dropped",
        accepted.len(),
        run.jobs,
        ran.len()
    );
    assert!(kills >= run.jobs / 50);
    drop(wire);
    assert_nothing_is_left(&home, at_rest);
}

/// The queues, with their slots.
const QUEUES: [(&str, usize); 2] = [("one", 1), ("three", 3)];

/// A queued job, and what must become of it.
struct Planned {
    id: JobId,
    queue: usize,
    /// How often it fails before it succeeds, and how many retries it has.
    failures: usize,
    retries: usize,
    /// The number of the job that it comes after.
    after: Option<usize>,
}

impl Run<'_> {
    /// Each attempt notes its beginning and its end in the file `trace`.
    fn queue_jobs(&self, mut random: Rng) -> Vec<Planned> {
        let mut planned: Vec<Planned> = Vec::new();
        while let number = self.next.fetch_add(1, SeqCst)
            && number < self.jobs
        {
            let (queue, failures, retries) = (
                random.usize(..QUEUES.len()),
                random.usize(..8).saturating_sub(5),
                random.usize(..3),
            );
            let after = number
                .checked_sub(random.usize(1..5))
                .filter(|_| random.u8(..3) == 0);
            let nap = if number.is_multiple_of(5) {
                "sleep 0.03"
            } else {
                ":"
            };
            let line = format!(
                "echo + {number} >>trace; echo >>tries.{number}; {nap}; mapfile tries <tries.{number}; echo - {number} >>trace; ((${{#tries[@]}} > {failures}))"
            );
            let mut options = format!(
                "--queue {} --retry {retries} --retry-delay 0",
                QUEUES[queue].0
            );
            options.extend(after.map(|after| format!(" --after {}", planned[after].id)));
            let options: Vec<&str> = options.split(' ').collect();
            // It exits 1 if the job that it comes after has failed already.
            let ran = self
                .home
                .run(&[&["run", "--conversation", "k", "-c", &line], &options[..]].concat());
            let id = ran
                .stdout
                .trim()
                .parse()
                .unwrap_or_else(|_| panic!("job {number}: {}", ran.stderr));
            planned.push(Planned {
                id,
                queue,
                failures,
                retries,
                after,
            });
        }
        planned
    }
}

#[test]
fn through_crashes_each_attempt_runs_once_and_no_queue_exceeds_its_slots() {
    let (seed, home) = (setting("MW_CHAOS_SEED", 1), Home::with_config(ROOMY));
    println!("seed {seed}");
    let (mut random, at_rest) = (Rng::with_seed(seed as u64), descriptors(home.daemon()));
    home.ok(&["queue", QUEUES[1].0, "--slots", &QUEUES[1].1.to_string()]);
    let run = &Run {
        home: &home,
        jobs: setting("MW_CHAOS_JOBS", 300) * 2 / 3,
        next: AtomicUsize::new(0),
        is_over: AtomicBool::new(false),
    };
    let (planned, kills, receiver) = std::thread::scope(|scope| {
        let finish = Finish(run);
        let [for_kills, for_notices] = [random.fork(), random.fork()];
        let (killer, receiver) = (
            scope.spawn(|| run.kill_daemons(for_kills)),
            scope.spawn(|| run.receive(for_notices)),
        );
        let (planned, kills) = (run.queue_jobs(random), killer.join().unwrap());
        for job in &planned {
            Wire(&home, None).call(&Wait {
                jobs: vec![job.id.into()],
                until: None,
                any: false,
                deadline: Deadline::Never,
            });
        }
        drop(finish);
        (planned, kills, receiver.join().unwrap())
    });

    let (mut attempts, mut running) = (vec![0; planned.len()], [0; QUEUES.len()]);
    let (mut has_succeeded, trace) = (vec![false; planned.len()], home.read("trace"));
    for (sign, number) in trace.lines().map(|line| line.split_once(' ').unwrap()) {
        let number: usize = number.parse().unwrap();
        let job = &planned[number];
        if sign == "+" {
            (attempts[number], running[job.queue]) = (attempts[number] + 1, running[job.queue] + 1);
            assert!(
                running[job.queue] <= QUEUES[job.queue].1,
                "{} had no slot",
                job.id
            );
            assert!(
                job.after.is_none_or(|after| has_succeeded[after]),
                "{} ran too early",
                job.id
            );
        } else {
            (has_succeeded[number], running[job.queue]) =
                (attempts[number] > job.failures, running[job.queue] - 1);
        }
    }
    let listed = Wire(&home, None).call(&List { all: true }).jobs;
    assert_eq!(listed.len(), planned.len());
    let (mut told, mut executed) = (Vec::from_iter(receiver.0.into_values()), Vec::new());
    for ((job, view), &attempts) in planned.iter().zip(listed.iter().rev()).zip(&attempts) {
        let wanted = match job.after {
            Some(after) if !has_succeeded[after] => (State::Stopped(StoppedBy::Dependency), 0),
            _ => (
                State::Exited(Exit::Code((job.failures > job.retries).into())),
                job.failures.min(job.retries) + 1,
            ),
        };
        assert_eq!(
            [(view.state, attempts), (view.state, view.attempt as usize)],
            [wanted; 2],
            "{}",
            job.id
        );
        executed.extend((attempts > 0).then_some(job.id));
    }
    told.sort();
    assert_eq!(told, executed);
    println!(
        "{} queued, {} attempts, {kills} kills",
        planned.len(),
        attempts.iter().sum::<usize>()
    );
    assert!(kills >= run.jobs / 50);
    assert_nothing_is_left(&home, at_rest);
}

#[test]
fn a_crowd_of_running_jobs_is_taken_over_and_stopped() {
    let (home, count) = (Home::with_config(ROOMY), setting("MW_CHAOS_JOBS", 500) / 10);
    let at_rest = descriptors(home.daemon());
    let ids: Vec<String> = (0..count)
        .map(|_| home.start(&[], "(setsid sleep 900 &); exec sleep 900"))
        .collect();
    home.kill_daemon();
    assert_eq!(home.json(&["status"])["jobs_running"], count);
    let stopped = home.json(
        &["stop"]
            .into_iter()
            .chain(ids.iter().map(String::as_str))
            .collect::<Vec<_>>(),
    );
    assert_eq!(
        stopped
            .as_array()
            .unwrap()
            .iter()
            .filter(|job| job["stopped_by"] == "user")
            .count(),
        count
    );
    assert_nothing_is_left(&home, at_rest);
}

/// Each is a shell line. `$daemon` and `$keeper` are pids, and `$job` is that keeper's job.
const FAULTS: [&str; 11] = [
    "kill -STOP $daemon; sleep 0.2; kill -CONT $daemon",
    "kill -STOP $daemon; mw daemon restart",
    "kill -STOP $keeper",
    "kill -STOP $(pgrep -P $keeper)",
    "cat /dev/zero >$MW_HOME/filler",
    "kill -9 $daemon; tail --pid $daemon -s 0.01 -f /dev/null; truncate -s $((RANDOM * 4)) $MW_HOME/data/meanwhile.db-wal",
    "rm $MW_HOME/data/daemon.lock; tail --pid $daemon -s 0.01 -f /dev/null",
    "rm -r $MW_HOME/runtime",
    "rm -r $MW_HOME/data/scratch $MW_HOME/data/jobs",
    "rm $MW_HOME/data/meanwhile.db*; tail --pid $daemon -s 0.01 -f /dev/null",
    "for i in $(seq 30); do mw logs --follow $job >/dev/null 2>&1 & done",
];

#[test]
fn no_fault_loses_a_running_job_or_keeps_a_stop_from_getting_through() {
    let (seed, home) = (setting("MW_CHAOS_SEED", 1), Home::on_a_small_disk("12m"));
    println!("seed {seed}");
    let (mut random, mut highest) = (Rng::with_seed(seed as u64), JobId(0));
    let mut faults: Vec<&str> = FAULTS
        .into_iter()
        .cycle()
        .take(setting("MW_CHAOS_FAULTS", FAULTS.len()))
        .collect();
    random.shuffle(&mut faults);
    for (round, fault) in faults.into_iter().enumerate() {
        let [stopped, finishing] = [
            "sleep 300".to_owned(),
            format!("echo {round}; read <gate; exit 7"),
        ]
        .map(|line| {
            let job = home.start(&[], &line);
            assert!(
                std::mem::replace(&mut highest, job.parse().unwrap()) < highest,
                "{job} was given out before"
            );
            job
        });
        home.await_output(&finishing, "\n");
        let (daemon, keeper) = (home.daemon().pid, home.keeper(&stopped).pid);
        home.sh(&format!(
            "RANDOM={} daemon={daemon} keeper={keeper} job={stopped}; {fault}",
            random.u16(..)
        ));
        assert_eq!(
            home.json(&["stop", &stopped])[0]["stopped_by"],
            "user",
            "{fault}"
        );
        home.open_gate();
        assert_eq!(home.run(&["wait", &finishing]).code, 7, "{fault}");
        assert_eq!(home.log(&finishing), format!("{round}\n"), "{fault}");
        home.sh("rm -f $MW_HOME/filler");
        if random.bool() {
            home.ok(&["clean"]);
        }
    }
    eventually("the followers to end", || home.job_processes().is_empty());
}
