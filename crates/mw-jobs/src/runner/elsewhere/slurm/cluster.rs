//! One `squeue` for all of our jobs on a cluster: seldom, and never while there are none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_protocol::{Error, OsText, ProcessEnv, Result, words};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::helper::{self, Errors, Printed};
use crate::tether::Tethers;

/// What the names of our jobs in Slurm begin with.
pub const NAME_PREFIX: &str = "mw-";
const LEAST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Lets a quick job end, and the rest of a burst be submitted, before the first look.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(120);
const STATES_AT_THE_END: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// The clusters that jobs have gone to, by the variables with which their starters choose one.
pub struct Clusters {
    pub(super) tethers: Tethers,
    known: Mutex<HashMap<[Option<String>; 2], Arc<Cluster>>>,
}

impl Clusters {
    pub fn new(tethers: Tethers) -> Self {
        Self {
            tethers,
            known: Mutex::default(),
        }
    }

    pub(super) fn of(&self, starter: &ProcessEnv) -> Arc<Cluster> {
        let mut known = self.known.lock();
        let cluster = known
            .entry(["SLURM_CONF", "SLURM_CLUSTERS"].map(|name| starter.text(name)))
            .or_insert_with(|| {
                let cluster = Arc::new(Cluster {
                    tethers: self.tethers.clone(),
                    process_env: Mutex::new(for_looking(starter)),
                    looks: watch::Sender::new(None),
                    hurried: Notify::new(),
                });
                tokio::spawn(Arc::clone(&cluster).keep_looking());
                cluster
            });

        Arc::clone(cluster)
    }
}

pub struct Cluster {
    tethers: Tethers,
    /// That of the latest starter whose `sbatch` has worked.
    process_env: Mutex<ProcessEnv>,
    looks: watch::Sender<Option<Arc<Look>>>,
    hurried: Notify,
}

/// One answer of `squeue`.
pub struct Look {
    pub began_at: Timestamp,
    /// By a job's name, and its index in an array.
    pub rows: Result<HashMap<(String, Option<usize>), Row>>,
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub id: String,
    pub state: String,
    pub node: String,
    reason: String,
}

impl Row {
    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn is_over(&self) -> bool {
        STATES_AT_THE_END.contains(&self.state.as_str())
    }

    pub fn waiting_for(&self) -> String {
        match self.reason.as_str() {
            _ if !self.is_pending() => "Slurm is starting it".to_owned(),
            "None" | "" => "it is pending in Slurm".to_owned(),
            reason => format!(
                "it is pending in Slurm, for the reason {}",
                words::shorten(&words::one_line(reason), 200)
            ),
        }
    }
}

/// Slurm is asked for as long as one of these exists.
pub struct Looks(watch::Receiver<Option<Arc<Look>>>);

impl Looks {
    /// Loses nothing when cancelled.
    pub async fn next(&mut self) -> Arc<Look> {
        loop {
            // The sender lasts as long as the daemon.
            if self.0.changed().await.is_err() {
                return std::future::pending().await;
            }
            if let Some(look) = &*self.0.borrow_and_update() {
                return Arc::clone(look);
            }
        }
    }
}

impl Cluster {
    pub fn subscribe(&self) -> Looks {
        self.hurry();
        Looks(self.looks.subscribe())
    }

    pub fn adopt(&self, starter: &ProcessEnv) {
        *self.process_env.lock() = for_looking(starter);
    }

    /// Has the next look come as soon as is polite.
    pub fn hurry(&self) {
        self.hurried.notify_one();
    }

    /// Runs one of Slurm's programs, for all of this user's jobs that meet its arguments.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<Printed> {
        let user = format!("--user={}", rustix::process::geteuid().as_raw());
        let argv = [&[program, &user], arguments]
            .concat()
            .into_iter()
            .map(OsText::from)
            .collect();
        let process_env = self.process_env.lock().clone();
        let printed =
            helper::run(&self.tethers, Errors::Included, argv, &process_env, TIMEOUT).await?;
        if printed.status == Some(0) {
            Ok(printed)
        } else {
            Err(Error::failed(printed.detail()))
        }
    }

    async fn keep_looking(self: Arc<Self>) {
        let (mut pause, mut next_at) = (LEAST_PAUSE, Instant::now());
        loop {
            if self.looks.receiver_count() == 0 {
                self.hurried.notified().await;
                (pause, next_at) = (LEAST_PAUSE, next_at.max(Instant::now() + FIRST_PAUSE));
            }
            tokio::time::sleep_until(next_at).await;
            if self.looks.receiver_count() == 0 {
                continue;
            }
            let began_at = Timestamp::now();
            let printed = self
                .run(
                    "squeue",
                    &[
                        "--noheader",
                        "--all",
                        "--states=all",
                        "--array",
                        "--format=%i|%T|%N|%j|%r",
                    ],
                )
                .await;
            let look = Look {
                began_at,
                rows: printed.map(|printed| parse(&String::from_utf8_lossy(&printed.bytes))),
            };
            let is_the_same = self
                .looks
                .borrow()
                .as_ref()
                .is_some_and(|last| last.rows.as_ref().ok() == look.rows.as_ref().ok());
            self.looks.send_replace(Some(Arc::new(look)));
            pause = if is_the_same {
                (pause * 3 / 2).min(LONGEST_PAUSE)
            } else {
                LEAST_PAUSE
            };
            next_at = Instant::now() + LEAST_PAUSE;
            if tokio::time::timeout(pause, self.hurried.notified())
                .await
                .is_ok()
            {
                pause = LEAST_PAUSE;
            }
        }
    }
}

/// Without the variables that would narrow what Slurm's programs list and cancel.
fn for_looking(starter: &ProcessEnv) -> ProcessEnv {
    let mut process_env = ProcessEnv {
        cwd: "/".into(),
        ..starter.clone()
    };
    process_env.env.retain(|name, _| {
        !name.as_bytes().starts_with(b"SQUEUE_") && !name.as_bytes().starts_with(b"SCANCEL_")
    });
    process_env
}

/// The rows of our jobs. The user's other jobs can have any name, and are passed over.
fn parse(text: &str) -> HashMap<(String, Option<usize>), Row> {
    let mut rows = HashMap::<_, Row>::new();
    for line in text.lines() {
        let [id, state, node, name, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..] else {
            continue;
        };
        let index = id.split_once('_').and_then(|(_, index)| index.parse().ok());
        let key = (name.to_owned(), index);
        // A crash can leave a second submission, which ends at once.
        if name.starts_with(NAME_PREFIX) && rows.get(&key).is_none_or(Row::is_over) {
            rows.insert(
                key,
                Row {
                    id: id.into(),
                    state: state.into(),
                    node: node.into(),
                    reason: reason.into(),
                },
            );
        }
    }
    rows
}
