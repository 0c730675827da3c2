//! A job as every interface shows it. The JSON field names are a contract.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activity, CallId, HumanDuration, JobId, Limits, WorkId};

/// A job, as every interface shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Job")]
pub struct JobView {
    #[schemars(with = "JobId")]
    pub id: WorkId,
    pub name: Option<String>,
    pub command: String,
    pub cwd: String,
    /// The git worktree, or else the project or directory, that it belongs to.
    #[serde(default)]
    pub workspace: String,
    /// The machine that it runs on, unless that is this one. `cwd` and `pid` are then that machine's.
    #[serde(default)]
    pub host: Option<String>,
    /// While its host, or Slurm, cannot be reached: when the job was last heard of. Its state is from then.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub unreachable_since: Option<Timestamp>,
    /// Such as `412`, or `412_7` for a task of an array.
    #[serde(default)]
    pub slurm_job_id: Option<String>,
    /// The node that Slurm has given it.
    #[serde(default)]
    pub node: Option<String>,
    /// The set that it is one job of.
    #[serde(default)]
    pub set: Option<JobId>,
    pub kind: Kind,
    #[serde(flatten)]
    pub state: State,
    /// Why meanwhile stopped it, where `stopped_by` does not say enough.
    pub stop_reason: Option<String>,
    pub pid: Option<u32>,
    pub log: String,
    /// The length of the whole stream, including what was cut from the log.
    pub output_bytes: u64,
    /// Output that could not be written, as on a full disk. It is not part of the stream.
    pub lost_bytes: u64,
    /// Null while it is queued, and if it never started.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// If its state is `unknown`: when it was last known to run. `ended_at` is then when it was found to be gone.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub last_alive_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub deadline: Option<Timestamp>,
    /// The key that `--conversation` takes.
    pub conversation: String,
    pub started_by: String,
    pub lifetime: Lifetime,
    pub tty: bool,
    pub waiting_for_input: bool,
    /// A signal such as SIGSTOP has halted it. Its state is still `running`.
    #[serde(default)]
    pub suspended: bool,
    pub sandboxed: bool,
    /// It runs, and has met its ready condition if it has one.
    #[serde(default)]
    pub ready: bool,
    /// How often its command has been run. Retries, a schedule or a restart policy make this more than 1.
    #[serde(default)]
    pub attempt: u32,
    /// `mw pause` has frozen it. Its state is still `running`.
    #[serde(default)]
    pub paused: bool,
    /// It has printed nothing, and used next to no processor time, for as long as its stall limit.
    #[serde(default)]
    pub stalled: bool,
    /// A person is told of its end.
    #[serde(default)]
    pub notify: bool,
    /// Only after a wait or a read has timed out: what it is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    #[serde(default)]
    pub queue: Option<String>,
    /// While it is queued: why, in words.
    #[serde(default)]
    pub waiting_for: Option<String>,
    /// While it waits for a time: that time.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub due_at: Option<Timestamp>,
    /// For a job that runs again and again: `every 10m`, or `cron 0 2 * * *`.
    #[serde(default)]
    pub schedule: Option<String>,
    /// Until it has ended: how long its command usually takes in this repository.
    #[serde(default)]
    pub usual_seconds: Option<f64>,
    #[serde(default)]
    pub limits: Option<Limits>,
    /// Known once it has ended.
    #[serde(default)]
    pub peak_memory_bytes: Option<u64>,
    /// Of the whole tree. While it runs, only its details have this.
    #[serde(default)]
    pub cpu_seconds: Option<f64>,
    /// The port that it was given in `$PORT`.
    #[serde(default)]
    pub port: Option<u16>,
    /// The ports that it listens on.
    pub ports: Vec<Port>,
    pub leftovers: Vec<Leftover>,
    /// What else meanwhile has to say about how it went.
    pub notes: Vec<String>,
}

impl JobView {
    /// The value of `started_by` for a job that a person started.
    pub const USER: &str = "user";

    /// The value of `started_by` for a job of our own agent.
    pub const OUR_AGENT: &str = "agent";

    /// Whether it is over, in whatever way.
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, State::Queued | State::Running)
    }

    pub fn is_an_agents(&self) -> bool {
        self.started_by != Self::USER
    }

    /// `j3`, or `j3 (build)`.
    pub fn label(&self) -> String {
        Self::label_of(self.id, self.name.as_deref())
    }

    /// The label of the job or call that has this id and name.
    pub fn label_of(id: WorkId, name: Option<&str>) -> String {
        match (id, name) {
            (WorkId::Call(_), _) => CallId::NAME.to_owned(),
            (WorkId::Job(id), Some(name)) => format!("{id} ({name})"),
            (WorkId::Job(id), None) => id.to_string(),
        }
    }

    /// How long it has been since its first start, or until its end.
    pub fn run_time(&self) -> HumanDuration {
        let until = self
            .last_alive_at
            .or(self.ended_at)
            .unwrap_or_else(Timestamp::now);
        HumanDuration::between(self.started_at.unwrap_or(until), until).rough()
    }

    /// The time from its first start to its deadline.
    pub fn time_limit(&self) -> Option<HumanDuration> {
        Some(HumanDuration::between(self.started_at?, self.deadline?))
    }

    /// How long its command usually takes.
    pub fn usual_time(&self) -> Option<HumanDuration> {
        Some(
            HumanDuration::from_seconds(self.usual_seconds?)
                .ok()?
                .rough(),
        )
    }
}

/// What a job's end depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Ends with its command.
    #[default]
    Job,
    /// Ends with its last process.
    Service,
}

/// How long a job may outlast its conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    #[default]
    Daemon,
    /// Stopped when its conversation closes.
    Conversation,
}

/// Whether a job waits or runs, or else how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "StateFields", try_from = "StateFields")]
pub enum State {
    /// It waits for its first run, or its next.
    Queued,
    Running,
    Exited(Exit),
    Stopped(StoppedBy),
    /// Its turn came, and its command could not be started.
    Failed,
    /// Its keeper was killed, or the machine restarted.
    Unknown,
}

/// How a command ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Who or what stopped a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StoppedBy {
    User,
    Agent,
    #[strum(to_string = "time limit")]
    TimeLimit,
    Daemon,
    Conversation,
    Sandbox,
    /// A job that it was to come after did not succeed.
    Dependency,
    #[strum(to_string = "memory limit")]
    MemoryLimit,
    #[strum(to_string = "process limit")]
    ProcessLimit,
}

impl State {
    /// Whether a job has ended badly. A stop that someone asked for is no failure.
    pub fn is_a_failure(self) -> bool {
        !matches!(
            self,
            Self::Queued
                | Self::Running
                | Self::Exited(Exit::Code(0))
                | Self::Stopped(StoppedBy::User | StoppedBy::Agent | StoppedBy::Conversation)
        )
    }

    /// What a command that waited for the job exits with; none until the job has ended.
    pub fn exit_status(self) -> Option<u8> {
        match self {
            Self::Queued | Self::Running => None,
            Self::Exited(Exit::Code(code)) => Some(code as u8),
            Self::Exited(Exit::Signal(signal)) => Some(128 | signal as u8),
            Self::Stopped(_) => Some(143),
            Self::Failed | Self::Unknown => Some(125),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queued => f.write_str("queued"),
            Self::Running => f.write_str("running"),
            Self::Exited(Exit::Code(code)) => write!(f, "exited {code}"),
            Self::Exited(Exit::Signal(signal)) => write!(f, "killed by signal {signal}"),
            Self::Stopped(by) => write!(f, "stopped by {by}"),
            Self::Failed => f.write_str("failed to start"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

/// A [`State`] as four flat fields, all always present, which is what `jq` users want.
#[derive(Serialize, Deserialize, JsonSchema)]
struct StateFields {
    state: StateName,
    exit_code: Option<i32>,
    signal: Option<i32>,
    stopped_by: Option<StoppedBy>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StateName {
    Queued,
    Running,
    Exited,
    Stopped,
    Failed,
    Unknown,
}

impl From<State> for StateFields {
    fn from(state: State) -> Self {
        let named = |state| Self {
            state,
            exit_code: None,
            signal: None,
            stopped_by: None,
        };
        match state {
            State::Queued => named(StateName::Queued),
            State::Running => named(StateName::Running),
            State::Exited(Exit::Code(code)) => Self {
                exit_code: Some(code),
                ..named(StateName::Exited)
            },
            State::Exited(Exit::Signal(signal)) => Self {
                signal: Some(signal),
                ..named(StateName::Exited)
            },
            State::Stopped(by) => Self {
                stopped_by: Some(by),
                ..named(StateName::Stopped)
            },
            State::Failed => named(StateName::Failed),
            State::Unknown => named(StateName::Unknown),
        }
    }
}

impl TryFrom<StateFields> for State {
    type Error = &'static str;

    fn try_from(fields: StateFields) -> Result<Self, Self::Error> {
        let exit = fields
            .exit_code
            .map(Exit::Code)
            .or(fields.signal.map(Exit::Signal));
        match fields.state {
            StateName::Queued => Ok(Self::Queued),
            StateName::Running => Ok(Self::Running),
            StateName::Exited => exit
                .map(Self::Exited)
                .ok_or("exited without a code or signal"),
            StateName::Stopped => fields
                .stopped_by
                .map(Self::Stopped)
                .ok_or("stopped by nobody"),
            StateName::Failed => Ok(Self::Failed),
            StateName::Unknown => Ok(Self::Unknown),
        }
    }
}

/// A TCP port that one of the job's processes listens on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    pub port: u16,
    pub forwarded: bool,
    /// Why a port that needs a forward has none.
    pub reason: Option<String>,
}

/// A process that was still there when its job's command ended, or that a stop could not end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Leftover {
    pub pid: u32,
    pub command: String,
    pub fate: Fate,
}

/// What became of a process that a job left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Stopped,
    /// A shared helper that `jobs.keep_daemons` names, or one of git's.
    Kept,
    /// It belongs to another user, or is stuck in the kernel.
    Survived,
}

/// One process of a running job.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub command: String,
    pub cpu_seconds: f64,
    /// Resident, so shared pages count for each process that has them.
    pub memory_bytes: u64,
}
