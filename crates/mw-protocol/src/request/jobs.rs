//! The requests about jobs, each beside its reply.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Condition, HumanDuration, JobId, JobRef, JobSpec, JobView, LimitChange, OsText, Process,
    ProcessEnv, RequestId, Size, State, Watch, WorkId,
};

/// Starts a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub request_id: RequestId,
    pub spec: JobSpec,
    /// The caller will wait for its end, so the reply may wait a moment for that too.
    #[serde(default)]
    pub lingers: bool,
}

/// A [`Start`] with options that 0.1.0 would ignore. Its daemon does not know this request, and so is replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartExtended(pub Start);

/// A [`Start`] on another machine, on Slurm or of a set. A daemon that would simply run it does not know this request, and so is replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartRemote(pub Start);

/// A [`Start`] on behalf of another machine's daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lodge(pub Start);

/// Stops a job if it runs, and starts what it was started with as a new job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub request_id: RequestId,
    pub job: JobRef,
}

/// A [`Restart`] in which the new job inherits from the caller, and not from the old job's starter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestartAfresh {
    pub restart: Restart,
    pub process_env: ProcessEnv,
}

/// The job that a start or a restart was answered with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Started {
    pub job: JobView,
    /// The same command already ran under this name, so nothing was started.
    pub already_running: bool,
    /// The ready condition that the job was started with, for the caller to wait for.
    pub ready: Option<Condition>,
    pub ready_timeout: Option<HumanDuration>,
    /// Where the job differs from a command that its starter would run itself.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Lists jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List {
    /// Every conversation's jobs, not only the caller's.
    pub all: bool,
}

/// A list of jobs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    /// Those that run, newest first. Then those that wait, oldest first. Then those that have ended, newest first.
    pub jobs: Vec<JobView>,
    pub running_elsewhere: usize,
    /// The queued jobs that a brief listing leaves out.
    #[serde(default)]
    pub more_queued: usize,
}

/// Like [`List`], with only what a table shows of ended jobs, of which there may be thousands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Glance {
    pub all: bool,
}

/// A list of jobs, with less about the ended ones.
#[derive(Debug, Serialize, Deserialize)]
pub struct BriefListing {
    pub unfinished: Listing,
    /// Newest first.
    pub ended: Vec<EndedJob>,
    /// For a conversation's listing: the caller's workspace.
    #[serde(default)]
    pub here: Option<String>,
    /// The workspace of each ended job that is not `here`.
    #[serde(default)]
    pub ended_in: BTreeMap<JobId, String>,
    /// For a conversation's listing: the workspace's other running jobs, and its recent failures.
    #[serde(default)]
    pub nearby: Vec<JobView>,
}

/// Id, name, state, end, bytes of output, starter, and the start of the command.
pub type EndedJob = (JobId, Option<String>, State, Timestamp, u64, String, String);

/// Asks for all about one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Show {
    pub job: JobRef,
}

/// A job, with its processes.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Details {
    #[serde(flatten)]
    pub job: JobView,
    /// Each parent comes before its children.
    pub processes: Vec<Process>,
    /// Known only while the job runs.
    pub memory_bytes: Option<u64>,
}

/// Asks what some jobs are doing. The reply has the first few that run, each with its activity, and takes a moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnose {
    pub jobs: Vec<JobRef>,
}

/// Reads a job's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub job: JobRef,
    pub range: Range,
    pub form: ReadOptions,
    /// With [`Range::Since`]: how long to block while there is nothing new and the job runs.
    #[serde(rename = "patience")]
    pub deadline: Deadline,
}

/// Which part of a job's output is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Range {
    /// From a position in the stream. From 0 is all that is kept.
    Since(u64),
    /// The last lines; with a pattern, the last that match.
    Tail(usize),
}

/// How output is to be given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The bytes as printed, rather than text.
    pub raw: bool,
    /// The reader will go on from the cursor and cannot take back what it has shown, so a line
    /// that may still change is held back.
    pub following: bool,
    /// The follower can draw its last line again. A carriage return in the text asks for that.
    pub repaints: bool,
    /// While the job is a full-screen program, give its screen in place of the range.
    pub screen: bool,
    pub grep: Option<Grep>,
    /// The reader takes a long range in pages. See [`Output::has_more`].
    #[serde(default)]
    pub paged: bool,
}

/// Keeps only the lines that match a pattern.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    /// Lines to show before and after each match.
    pub context: usize,
}

/// When a request stops waiting.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Deadline {
    #[serde(rename = "none")]
    Now,
    #[serde(rename = "until")]
    At(Timestamp),
    #[serde(rename = "forever")]
    Never,
}

impl Deadline {
    /// Whether no time is left at this instant.
    pub fn has_run_out(self, now: Timestamp) -> bool {
        match self {
            Self::Now => true,
            Self::At(at) => at <= now,
            Self::Never => false,
        }
    }
}

/// Some of a job's output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    pub text: OsText,
    pub is_screen: bool,
    /// Where the next read should begin.
    pub cursor: u64,
    /// Bytes inside the range that the log no longer holds.
    pub dropped_bytes: u64,
    /// Bytes before the last lines, when only those were asked for.
    pub skipped_bytes: u64,
    /// This is a page, and the next begins at the cursor.
    #[serde(default)]
    pub has_more: bool,
    /// If this says that the job has ended, the last page reaches the end of its output.
    pub job: JobView,
}

/// Waits for jobs to end, or to be ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub jobs: Vec<JobRef>,
    /// What to wait for, if not the end.
    pub until: Option<Condition>,
    /// One job is enough.
    pub any: bool,
    #[serde(rename = "patience")]
    pub deadline: Deadline,
}

/// A wait for a line that only output after a position can end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitAfter {
    pub wait: Wait,
    /// One for each of the wait's jobs.
    pub positions: Vec<u64>,
}

/// How a wait went.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waited {
    /// In the order asked for.
    pub jobs: Vec<JobView>,
    pub verdict: Verdict,
    /// What else is known about the condition, such as who holds the port, or how old the line is.
    pub findings: Vec<String>,
    /// From the job: the lines that matched, or its last lines if the condition failed.
    pub lines: String,
    /// The lines that matched, each with its job.
    #[serde(default)]
    pub matches: Vec<(WorkId, String)>,
}

/// Why a wait is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    /// A job ended before its condition held.
    EndedFirst,
    TimedOut,
}

/// Adds a watch or a monitor to a running job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddWatch {
    pub request_id: RequestId,
    pub job: JobRef,
    pub watch: Watch,
}

/// A job, with the watch that was added to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watching {
    pub job: JobView,
    /// As it was set, within the configured bounds.
    pub watch: Watch,
}

/// Types into a job's terminal, or a service's stdin. The bytes are stored nowhere, unless the terminal echoes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub request_id: RequestId,
    pub job: JobRef,
    pub bytes: OsText,
    /// A person is attached and sees the next prompt, so it needs no notice.
    pub attached: bool,
    /// Refuse it if the terminal would echo it.
    #[serde(default)]
    pub secret: bool,
}

/// Sets the size of a job's terminal, and has its program draw itself again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resize {
    pub job: JobRef,
    pub size: Size,
}

/// Asks for the screen of a job, which has one while it is a full-screen program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    pub job: JobRef,
}

/// What a full-screen program shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Screen {
    pub text: String,
    /// Row and column, from 0.
    pub cursor: (usize, usize),
    /// The DEC private modes that are on and that decide what a terminal sends.
    pub input_modes: Vec<u16>,
    /// The position in the stream that the screen has reached.
    pub position: u64,
}

/// Stops jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub jobs: Vec<JobRef>,
    /// Skip the grace period.
    pub now: bool,
}

/// Acts on jobs without ending them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steer {
    pub request_id: RequestId,
    pub jobs: Vec<JobRef>,
    pub action: Action,
}

/// What a [`Steer`] does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Starts a queued job now, whatever it waits for.
    Start,
    /// Moves a queued job to the front of its queue.
    Next,
    Pause,
    Unpause,
    /// Sends the signal that has this name or number.
    Signal(String),
    Limit(LimitChange),
}

/// A job that was stopped, with its last lines.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stopped {
    #[serde(flatten)]
    pub job: JobView,
    pub last_lines: String,
}

/// Removes every ended job and its log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clean {}

/// Removes ended jobs and their logs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remove {
    /// Only these. Empty means all.
    pub jobs: Vec<JobRef>,
    /// Only those that ended before this.
    pub before: Option<Timestamp>,
    /// Keep a job while its agent has yet to hear of its end.
    pub keep_unread: bool,
}

/// What a clean-up has removed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cleaned {
    pub jobs_removed: u64,
    pub bytes_freed: u64,
    /// Of the jobs that were chosen, those whose agent has yet to hear of their end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<JobId>,
}
