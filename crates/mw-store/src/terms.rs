//! What is kept of a job that waits, or runs more than once. These are stored as JSON, so fields may only be added.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mw_protocol::{HumanDuration, JobId, RequestId, Retries, State, Watch};
use serde::{Deserialize, Serialize};

/// When and how often a job runs. They are fixed when it is queued, except for the time limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub queue: Option<String>,
    pub priority: i32,
    pub retry: Option<Retry>,
    pub schedule: Option<Schedule>,
    /// When it was first due, if that was not at once. Intervals count from then, however late it started.
    pub first_due: Option<Timestamp>,
    /// Its starter's `TZ`.
    pub zone: Option<String>,
    /// It counts from the first start, and covers all runs.
    pub time_limit: Option<HumanDuration>,
    /// What its starter has said that it needs, in place of what was learned.
    pub memory_bytes: Option<u64>,
    pub cores: Option<f64>,
}

/// What follows a failure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub times: Retries,
    pub delay: HumanDuration,
}

/// When a job runs again, however its last run has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    #[strum(to_string = "every {0}")]
    Every(HumanDuration),
    #[strum(to_string = "cron {0}")]
    Cron(String),
}

/// What a queued job waits for before it may take its turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub due: Option<Due>,
    /// The jobs that it comes after, and that have yet to succeed or to be ready.
    pub needs: Vec<JobId>,
    /// Its turn came, and a crash or a full disk kept it from starting. So it goes to the front.
    pub is_owed_a_turn: bool,
    /// When someone moved it to the front of its queue. The one that was moved last goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_up_at: Option<Timestamp>,
}

/// The time from which a job may run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub at: Timestamp,
    /// When that was worked out. A clock that shows an earlier time has been set back.
    pub since: Timestamp,
    /// It was given as a length of time, and not as a time of day.
    pub is_relative: bool,
}

/// What a job's earlier runs mean for its next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Series {
    /// How the last run ended.
    pub last_end: Option<State>,
    /// The retries that have been used, since the start or since a schedule's last result.
    pub retries: u32,
    /// The last result of a schedule, of which its conversation has been told.
    pub last_result: Option<State>,
    /// How often the watch for each pattern has fired.
    pub fired: BTreeMap<String, u32>,
    /// Its agent has been told that its time limit is near.
    pub was_warned: bool,
    /// Its restart policy has taken back a failure.
    pub has_crashed: bool,
    /// The last request that changed its time limit while it was queued.
    pub limit_request: Option<RequestId>,
}

impl Series {
    /// What is left of a watch for the next run.
    pub fn rest_of(&self, mut watch: Watch) -> Option<Watch> {
        if let Watch::Pattern { pattern, max_wakes } = &mut watch {
            let fired = self.fired.get(pattern).copied().unwrap_or(0);
            *max_wakes = max_wakes.checked_sub(fired).filter(|&left| left > 0)?;
        }
        Some(watch)
    }
}

/// Stands for one command in one directory of one repository, whichever worktree that is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HabitKey(pub i64);

/// What a command usually needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Habit {
    pub seconds: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub cores: Option<f64>,
}
