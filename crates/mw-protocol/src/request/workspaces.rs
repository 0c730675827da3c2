//! The requests about the caller's workspace and its stack, each beside its reply.

use serde::{Deserialize, Serialize};

use super::Deadline;
use crate::{Condition, JobId, JobView, ProcessEnv, RequestId};

/// Lists the jobs of the caller's workspace, whoever started them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListHere {}

/// Asks which of these names mean a job in another workspace. The reply has a sentence for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locate {
    pub names: Vec<String>,
}

/// Asks for a few lines that tell a model what runs in the caller's workspace. They are empty if nothing does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {}

/// Asks for the first of these commands that is known to be long or heavy in this directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usual {
    pub directory: crate::OsText,
    pub commands: Vec<String>,
}

/// What a command has needed when it ran as a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usually {
    pub command: String,
    pub seconds: f64,
    /// It takes enough of the machine to belong in the queue `heavy`.
    pub is_heavy: bool,
}

/// Stops the jobs of the caller's workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopHere {
    /// Skip the grace period.
    pub now: bool,
}

/// Lists the services that a reboot has ended, each after those that it needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListLost {}

/// Asks for the workspace's ports, by the names of their variables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListPorts {}

/// Brings a stack up, and tells how far that has got. The client repeats it until the stack is up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Up {
    pub request_id: RequestId,
    /// Empty means every service.
    pub names: Vec<String>,
    pub process_env: ProcessEnv,
    pub sandboxed: bool,
    /// The reply waits until the progress has another [`Progress::version`] than this.
    pub seen: Option<u64>,
    pub deadline: Deadline,
}

/// Stops a stack's entries, and those that depend on them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Down {
    /// Empty means all.
    pub names: Vec<String>,
}

/// How far an [`Up`] has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub version: u64,
    /// Each comes after those that it needs.
    pub entries: Vec<EntryProgress>,
    pub warnings: Vec<String>,
    /// Every entry is up, or is known not to come up.
    pub is_over: bool,
    /// The entries' jobs, once it is over.
    pub jobs: Vec<JobView>,
}

impl Progress {
    /// Whether every entry is up.
    pub fn has_succeeded(&self) -> bool {
        self.entries.iter().all(|entry| entry.stage.is_up())
    }
}

/// How far one entry has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryProgress {
    pub name: String,
    pub is_task: bool,
    pub ready: Option<Condition>,
    pub job: Option<JobId>,
    pub stage: Stage,
}

/// A step on an entry's way up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// For the entries that it comes after.
    Waiting,
    /// Its running job is out of date, and is being stopped.
    Replacing,
    Starting,
    /// A service is ready, or a task has succeeded.
    Up,
    /// It was up already.
    Unchanged,
    Failed {
        reason: String,
        last_lines: String,
    },
    /// It was not started, for this reason.
    Skipped(String),
}

impl Stage {
    /// Whether the entries that come after it may start.
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up | Self::Unchanged)
    }

    /// Whether no other stage follows.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Waiting | Self::Replacing | Self::Starting)
    }
}
