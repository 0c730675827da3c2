//! Mirrors a sandboxed job's TCP listeners onto the machine's 127.0.0.1, under the same numbers.

mod mirrors;
mod relay;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mw_config::Settings;
use mw_protocol::{Error, Port, Result, WorkId};
use mw_store::{Event, Record, Store};
use mw_sys::clock::Clock;
use mw_sys::listeners::Listeners;
use mw_text::phrases;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::mirrors::{Guest, Mirrors};
use self::relay::Relay;
use crate::alerts::JobNews;
use crate::best_effort::OrWarn;
use crate::notices::{Change, Notices};
use crate::port_holders::{describe_process, listener_on_localhost};
use crate::runner::Runner;
use crate::table::{JobEvent, JobTable, Tracked};

/// Test suites open and close ports all the time.
const COUNTS_AFTER: Duration = Duration::from_secs(1);
/// The kernel does not announce a new listener, so it is looked for, less and less often.
const FIRST_LOOK: Duration = Duration::from_millis(50);
const LAST_LOOK: Duration = Duration::from_secs(1);
/// Once a job has a port, it seldom opens another.
const LAST_LOOK_WHILE_SERVING: Duration = Duration::from_secs(2);
/// For this long, a job that has said which port it has is watched for others. Then it wakes nobody.
const SETTLED_AFTER: Duration = Duration::from_secs(10);
const MAX_PER_JOB: usize = 8;
const MAX_IN_ALL: usize = 32;
const MAX_NOTICES_PER_JOB: usize = 24;

/// The forwarded ports of all sandboxed jobs.
pub struct Forwards {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) jobs: PortsByJob,
}

#[derive(Default)]
pub(crate) struct PortsByJob(Mutex<BTreeMap<WorkId, Known>>);

#[derive(Default)]
struct Known {
    ports: BTreeMap<u16, Standing>,
    /// Every outcome that has been reported.
    told: Vec<Port>,
    /// The network's listeners at the last look, and the job's own ports among them.
    last_seen: (Listeners, Vec<u16>),
}

enum Standing {
    Young(Instant),
    Forwarded(#[expect(dead_code, reason = "it works until it is dropped")] Relay),
    Refused(String),
}

impl Standing {
    fn port(&self, port: u16) -> Port {
        let reason = if let Self::Refused(reason) = self {
            Some(reason.clone())
        } else {
            None
        };
        Port {
            port,
            forwarded: self.is_forwarded(),
            reason,
        }
    }

    fn is_forwarded(&self) -> bool {
        matches!(self, Self::Forwarded(_))
    }
}

impl Known {
    /// Takes in the last look. Returns the ports to try now, each with why that last failed.
    fn due(&mut self, at_once: &[u16]) -> Vec<(u16, Option<String>)> {
        let listening = [&self.last_seen.1, at_once].concat();
        // A forward holds while its server restarts.
        self.ports
            .retain(|port, standing| standing.is_forwarded() || listening.contains(port));
        let mut due = Vec::new();
        for port in listening {
            match self
                .ports
                .entry(port)
                .or_insert_with(|| Standing::Young(Instant::now()))
            {
                Standing::Forwarded(_) => {}
                Standing::Young(since)
                    if since.elapsed() < COUNTS_AFTER && !at_once.contains(&port) => {}
                Standing::Young(_) => due.push((port, None)),
                Standing::Refused(reason) => due.push((port, Some(reason.clone()))),
            }
        }
        due
    }

    /// How long until the next young port has proved itself.
    fn next_due(&self) -> Option<Duration> {
        let left = |standing: &Standing| match standing {
            Standing::Young(since) => Some(COUNTS_AFTER.saturating_sub(since.elapsed())),
            Standing::Forwarded(_) | Standing::Refused(_) => None,
        };
        self.ports.values().filter_map(left).min()
    }

    /// At the limit, closes a forward whose server has gone.
    fn make_room(&mut self) {
        let idle = self
            .forwarded()
            .find(|port| !self.last_seen.1.contains(port));
        if let Some(idle) = idle.filter(|_| self.forwarded().count() >= MAX_PER_JOB) {
            self.ports.remove(&idle);
        }
    }

    fn forwarded(&self) -> impl Iterator<Item = u16> {
        self.ports
            .iter()
            .filter(|(_, standing)| standing.is_forwarded())
            .map(|(port, _)| *port)
    }
}

impl Forwards {
    /// From now on, looks after the ports of each job that needs it. Returns once the last daemon's forwards are back.
    pub(crate) async fn start(self: &Arc<Self>) {
        let forwards = Arc::downgrade(self);
        self.table.listen(move |event| {
            if let (JobEvent::Changed(job), Some(forwards)) = (event, forwards.upgrade()) {
                forwards.follow(job);
            }
        });
        for job in self.table.unfinished_jobs(Record::has_own_network) {
            self.follow(&job);
            let told = self
                .with(job.id(), |known| known.told.clone())
                .unwrap_or_default();
            let earlier: Vec<u16> = told
                .iter()
                .filter(|port| port.forwarded)
                .map(|port| port.port)
                .collect();
            if !earlier.is_empty() {
                self.review(&job, &earlier).await;
            }
        }
    }

    /// Adds to a job's ports whether each is forwarded.
    pub(crate) fn describe(&self, job: WorkId, ports: &mut [Port]) {
        self.with(job, |known| {
            for port in ports {
                if let Some(standing) = known.ports.get(&port.port) {
                    *port = standing.port(port.port);
                }
            }
        });
    }

    /// The ports that a sandboxed job was given, listens on, or has a forward for.
    fn ports_of(&self, record: &Record) -> Vec<u16> {
        let seen = self.with(record.id(), |known| {
            known.forwarded().chain(known.last_seen.1.clone()).collect()
        });
        let own = record.job().and_then(|job| job.port);
        let others: BTreeSet<u16> = seen.unwrap_or_default();
        own.into_iter()
            .chain(others.into_iter().filter(|&port| Some(port) != own))
            .collect()
    }

    /// Looks at a job's ports, and forwards those that are due. `at_once` are ports that need not
    /// prove themselves. Returns when the next young one will have.
    pub(crate) async fn review(&self, job: &Tracked, at_once: &[u16]) -> Option<Duration> {
        let id = job.id();
        self.with(id, |_| ())?;
        let record = job.record().clone();
        let listeners = self
            .runner
            .listeners_around(&record)
            .await
            .unwrap_or_default();
        if self.with(id, |known| known.last_seen.0 != listeners)? {
            let own = self.runner.own_listeners(&record, listeners.clone()).await;
            let own = own.ports().iter().map(|own| own.port).collect();
            self.with(id, |known| known.last_seen = (listeners, own))?;
            self.table.announce(JobEvent::Changed(job));
        }
        for (port, last_refusal) in self.with(id, |known| known.due(at_once))? {
            let taken = match (listener_on_localhost(port), last_refusal) {
                (None, _) => None,
                // Finding who has it walks all of /proc, so that is done once.
                (Some(_), Some(reason)) => Some(reason),
                (Some(listener), None) => {
                    let process = describe_process(&self.table, listener).await;
                    Some(format!(
                        "it is held by {}",
                        process.as_deref().unwrap_or("another user's program")
                    ))
                }
            };
            if let Some(news) = self.forward(&record, port, taken) {
                self.tell(job, news)
                    .or_warn(format_args!("report a port of {id}"));
            }
        }
        self.with(id, |known| known.next_due())?
    }

    /// Begins to look after a job's ports, or closes them once it has ended.
    fn follow(self: &Arc<Self>, job: &Tracked) {
        let record = job.record();
        let (id, mut all) = (record.id(), self.jobs.0.lock());
        if !record.is_under_way() {
            all.remove(&id);
        } else if record.has_own_network() && record.job().is_some() && !all.contains_key(&id) {
            let told = self
                .store
                .read(|db| db.ports(record.run.id))
                .unwrap_or_default();
            all.insert(
                id,
                Known {
                    told,
                    ..Known::default()
                },
            );
            tokio::spawn(Arc::clone(self).keep_looking(job.clone()));
        }
    }

    async fn keep_looking(self: Arc<Self>, job: Tracked) {
        let (mut pause, mut unsettled_at) = (FIRST_LOOK, Instant::now());
        let mut run_over = std::pin::pin!(job.run_over());
        while tokio::time::timeout(pause, &mut run_over).await.is_err() {
            let due = self.review(&job, &[]).await;
            if !self.is_settled(&job.record()) {
                unsettled_at = Instant::now();
            } else if unsettled_at.elapsed() > SETTLED_AFTER {
                job.until(|record| !record.is_ready()).await;
                (pause, unsettled_at) = (FIRST_LOOK, Instant::now());
                continue;
            }
            let longest = match self.with(job.id(), |known| known.forwarded().count()) {
                Some(1..) => LAST_LOOK_WHILE_SERVING,
                _ => LAST_LOOK,
            };
            pause = due.unwrap_or(pause + pause / 4).clamp(FIRST_LOOK, longest);
        }
    }

    /// Whether a job has said which port it has, by an option or by its entry, and all is well with its ports.
    fn is_settled(&self, record: &Record) -> bool {
        let has_said = record
            .job()
            .is_some_and(|job| job.port.is_some() || job.entry.is_some());
        let all_forwarded = self.with(record.id(), |known| {
            known.ports.values().all(Standing::is_forwarded)
        });
        has_said && record.is_ready() && all_forwarded == Some(true)
    }

    fn with<T>(&self, job: WorkId, use_it: impl FnOnce(&mut Known) -> T) -> Option<T> {
        self.jobs.0.lock().get_mut(&job).map(use_it)
    }

    /// Tries to forward a port. `taken` says who has it on the machine. Returns the outcome, if that is news.
    fn forward(&self, record: &Record, port: u16, taken: Option<String>) -> Option<Port> {
        let mut all = self.jobs.0.lock();
        let known = all.get_mut(&record.id())?;
        if known.ports.get(&port).is_some_and(Standing::is_forwarded) {
            return None;
        }
        known.make_room();
        let standing = match self.obstacle(record.id(), port, &all).or(taken) {
            Some(reason) => Standing::Refused(reason),
            None => match Relay::open(Arc::clone(&self.runner), record.clone(), port) {
                Ok(relay) => Standing::Forwarded(relay),
                Err(error) => Standing::Refused(Error::because("listen on it", error).message),
            },
        };
        let (known, outcome) = (all.get_mut(&record.id())?, standing.port(port));
        known.ports.insert(port, standing);
        let is_news = known.told.len() < MAX_NOTICES_PER_JOB
            && known.told.iter().rfind(|earlier| earlier.port == port) != Some(&outcome);
        is_news.then(|| known.told.push_mut(outcome).clone())
    }

    /// Which of our own rules keeps a port from being forwarded.
    fn obstacle(&self, job: WorkId, port: u16, all: &BTreeMap<WorkId, Known>) -> Option<String> {
        let other = all
            .iter()
            .find(|(_, known)| known.forwarded().any(|forwarded| forwarded == port));
        if port < 1024 {
            Some("it is below 1024".to_owned())
        } else if self
            .settings
            .last_good_config()
            .jobs
            .never_forward
            .contains(&port)
        {
            Some("clients of this port begin by sending a secret (jobs.never_forward)".to_owned())
        } else if let Some((other, _)) = other {
            Some(format!("job {other} holds it"))
        } else if all.get(&job)?.forwarded().count() >= MAX_PER_JOB {
            Some(format!("a job gets at most {MAX_PER_JOB} forwards"))
        } else if all.values().flat_map(Known::forwarded).count() >= MAX_IN_ALL {
            Some(format!("there are at most {MAX_IN_ALL} forwards in all"))
        } else {
            None
        }
    }

    /// The user gets a line, and the model a notice.
    fn tell(&self, job: &Tracked, port: Port) -> Result<()> {
        self.table.announce(JobEvent::Changed(job));
        let record = job.record().clone();
        let told = self
            .with(record.id(), |known| known.told.clone())
            .unwrap_or_default();
        let news = JobNews::Port(phrases::forwarding(&record.label(), &port));
        let notice = Change::raise(&record, Event::Port(port), self.clock.now());
        self.store.write(|db| {
            db.set_ports(record.run.id, &told)?;
            news.store(db, &record)?;
            notice.map_or(Ok(()), |notice| notice.store(db, &record))
        })?;
        self.notices.announce(&record);
        Ok(())
    }
}
