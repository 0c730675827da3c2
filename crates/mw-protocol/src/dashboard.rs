//! What `mw ui` and the web page list: jobs, queues and stacks, each in brief.
//! The daemon chooses the words, so that both views say the same.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Exit, JobId, Port, ProcessEnv, RequestId, State};

/// Waits until a job or a queue has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitDashboard {
    /// From the last reply. Without one, or with one that is too old, the reply has everything.
    pub after: Option<String>,
}

/// Everything, or what has changed.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dashboard {
    pub cursor: String,
    /// These are all the jobs and workspaces, and not only those that have changed.
    pub is_whole: bool,
    pub jobs: Vec<Card>,
    pub removed: Vec<JobId>,
    /// If `is_whole`: how many jobs there was no room for.
    pub left_out: usize,
    /// Always all that are in use.
    pub queues: Vec<QueueCard>,
    pub workspaces: Vec<WorkspaceCard>,
    /// The caller's own, such as `@c3`.
    pub conversation: String,
    /// The caller's workspace, if that is known.
    pub here: Option<String>,
    /// The user's home directory.
    pub home: Option<String>,
}

/// A job, as a list shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    pub id: JobId,
    /// Only its first 500 characters.
    pub command: String,
    pub workspace: String,
    /// Such as `@c3`, which `--conversation` takes.
    pub conversation: String,
    pub started_by: String,
    pub phase: Phase,
    /// Its state in words, such as `exited 2` or `stopping`.
    pub standing: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The set that it is one job of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<JobId>,
    /// Why it needs a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need: Option<Need>,
    /// What it waits for. Its queue's card says more, if it is among the first there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub deadline: Option<Timestamp>,
    /// While its first attempt runs: how long its command usually takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// It has failed. Or it goes on, and has crashed before or failed in its last scheduled run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
    /// It runs, and can be typed into.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_input: bool,
}

/// A job's state, as far as a colour or a filter tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Queued,
    Running,
    Succeeded,
    Failed,
    /// Someone asked for its end.
    Stopped,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl From<State> for Phase {
    fn from(state: State) -> Self {
        match state {
            State::Queued => Self::Queued,
            State::Running => Self::Running,
            State::Exited(Exit::Code(0)) => Self::Succeeded,
            _ if state.is_a_failure() => Self::Failed,
            _ => Self::Stopped,
        }
    }
}

/// Why a job will not get on by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Input,
    /// Input that its terminal does not show, such as a password.
    Secret,
    Stalled,
    Suspended,
    Unreachable,
    /// It is a service or a stack's task, and has failed. No later job has its name.
    Crashed,
}

/// A queue, as a list shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueCard {
    /// None for the jobs that wait and name no queue.
    pub name: Option<String>,
    /// Such as `db: 1 of 2 slots in use, 3 waiting`.
    pub summary: String,
    pub paused: bool,
    /// Something runs or waits in it.
    pub is_busy: bool,
    /// The first of those that wait, in the order of their turns.
    pub waiting: Vec<Waiter>,
}

/// Why one job waits. The words stay true until the next change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiter {
    pub job: JobId,
    pub reason: String,
}

/// A workspace's stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkspaceCard {
    pub path: String,
    /// Empty if it has no stack.
    pub entries: Vec<EntryCard>,
    /// Why its stack's file cannot be read.
    pub problem: Option<String>,
}

/// One service or task of a stack.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EntryCard {
    pub name: String,
    /// Its latest job.
    pub job: Option<JobId>,
    pub health: Health,
    /// Where it is reached while it runs. It begins with `http://` if it is taken to speak HTTP.
    pub address: Option<String>,
}

/// How an entry stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    Down,
    Starting,
    Ready,
    /// Its restart policy is bringing it back.
    Restarting,
    Stopping,
    /// A task that has succeeded.
    Done,
    Failed,
}

/// Brings up the stack of any workspace, with the environment and the sandbox that it last had.
/// The reply comes once it is up, and is an error if an entry has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpAt {
    pub request_id: RequestId,
    pub workspace: String,
    /// For a stack that has not been up. Without it, that of the user's latest job there is taken.
    pub process_env: Option<ProcessEnv>,
}

/// Takes down the stack of any workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DownAt {
    pub workspace: String,
}
