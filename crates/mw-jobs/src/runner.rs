//! The seam between jobs and how they are executed.
//!
//! Everything above it knows a run by its record, its journal entries and its log. Only a runner
//! knows where the processes are.

pub mod elsewhere;
pub mod local;
pub mod places;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;
use mw_keeper::journal::JournalEntry;
use mw_protocol::request::{Input, Screen};
use mw_protocol::{
    Activity, ConversationId, Enforcement, Grants, HumanDuration, JobId, JobSpec, Leftover,
    Lifetime, Port, Process, RequestId, Result, Size, State, StoppedBy, Watch, WorkId,
};
use mw_store::{Place, Record};
use mw_sys::listeners::Listeners;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use crate::table::Tracked;

/// Executes runs in one kind of place.
#[async_trait]
pub trait Runner: Send + Sync {
    /// Checks a start and readies what it needs. Nothing runs yet. The directory in `spec` is made canonical.
    async fn prepare(
        &self,
        conversation: ConversationId,
        spec: &mut JobSpec,
    ) -> Result<Box<dyn Prepared>>;

    /// Which limits it can enforce, and how.
    fn enforcement(&self) -> Enforcement;

    /// Fails if the start would not find its program.
    async fn check_program(&self, spec: &JobSpec) -> Result<()>;

    /// Picks up a run that an earlier daemon started, and adds to its record what the database does not keep.
    fn reattach(&self, record: &mut Record) -> Result<Box<dyn Feed>>;

    /// Finds the runs that still run, by the ids that they began under, and has them put back files that were deleted.
    async fn recall_runs(&self) -> Vec<WorkId>;

    /// Finds the place of a run whose record was lost, and the id that it has now.
    fn rediscover(&self, began_as: WorkId, spec: &JobSpec) -> (Place, WorkId);

    /// How much of the disk the runner's own files of a run take.
    fn disk_bytes(&self, began_as: WorkId) -> u64;

    /// Whether the command of an ended run was ever executed. A crash of the daemon can prevent that.
    fn was_executed(&self, record: &Record) -> bool;

    /// When a run that ended with its machine was last known to live. None if the machine has not restarted since.
    fn last_sign_of_life(&self, record: &Record) -> Option<Timestamp>;

    /// Whether the command has ever asked for a secret, also under an earlier daemon.
    fn has_asked_for_a_secret(&self, record: &Record) -> bool;

    /// Removes the runner's own files of an ended run.
    fn remove_files(&self, began_as: WorkId);

    /// Begins to stop a run, and does not wait for its end.
    async fn stop(&self, job: &Tracked, stopping: Stopping) -> Result<()>;

    /// Freezes a run and its time limit, or lets them go on. Returns once the record shows that.
    async fn pause(&self, job: &Tracked, is_paused: bool) -> Result<()>;

    /// Moves a run's time limit, or removes it. Returns once the record shows that. A request that is repeated changes nothing.
    async fn set_deadline(
        &self,
        job: &Tracked,
        request: RequestId,
        deadline: Option<Timestamp>,
        warn_ahead: Option<HumanDuration>,
    ) -> Result<()>;

    /// Sends a signal. A request that is repeated sends none.
    async fn signal(&self, job: &Tracked, request: RequestId, signal: Signal) -> Result<()>;

    /// Puts into its journal that this attempt has met the job's ready condition. Returns once the record shows that.
    async fn mark_ready(&self, job: &Tracked, attempt: u32) -> Result<()>;

    /// Runs a short command where the job runs, without a record. Returns how it ended, and its last line.
    async fn try_beside(&self, job: &Tracked, spec: JobSpec) -> Result<(State, String)>;

    /// Types into its terminal. Returns once the record no longer waits for that input.
    async fn input(&self, job: &Tracked, input: Input) -> Result<()>;

    /// Sets the size of its terminal.
    async fn resize(&self, job: &Tracked, size: Size) -> Result<()>;

    /// Adds a watch, which sees the lines from now on.
    async fn watch(&self, job: &Tracked, request: RequestId, watch: Watch) -> Result<()>;

    /// Gives a call's run to a new job. Returns once the record shows that.
    async fn move_to_job(&self, call: &Tracked, to: Move) -> Result<()>;

    /// Its screen, while it is a full-screen program.
    async fn screen(&self, job: &Tracked) -> Result<Option<Screen>>;

    /// Returns once its output reaches beyond a position, or it has ended.
    async fn until_output(&self, job: &Tracked, position: u64) -> Result<()>;

    /// Puts its log back if that was deleted while it runs.
    async fn restore_log(&self, job: &Tracked) -> Result<()>;

    /// Begins to look for a line. No line that is printed after this returns is missed.
    async fn look_for_line(&self, job: &Tracked, pattern: &str) -> Result<Box<dyn LineSearch>>;

    /// Its processes and what they use. None once it has ended.
    async fn usage(&self, record: &Record) -> Option<TreeUsage>;

    /// What it does over the next moment. None unless it runs.
    async fn activity(&self, record: &Record) -> Option<Activity>;

    /// What each of these runs is doing that no journal tells.
    async fn inspect(&self, records: &[Record]) -> Vec<Inspection>;

    /// All that listens in the network that it is on.
    async fn listeners_around(&self, record: &Record) -> io::Result<Listeners>;

    /// Those of the listeners that its own processes have open.
    async fn own_listeners(&self, record: &Record, listeners: Listeners) -> Listeners;

    /// Connects to an address in the network that it is on.
    async fn connect(&self, record: &Record, address: SocketAddr) -> io::Result<TcpStream>;
}

/// A start that has been checked. Dropping it starts nothing.
#[async_trait]
pub trait Prepared: Send {
    /// What its sandbox would let through.
    fn grants(&self) -> Grants;

    /// Where the command will differ from one that its starter would run itself.
    fn warnings(&self) -> Vec<String>;

    /// Takes a place for the run, so that its record can name that before anything is executed.
    fn reserve(&mut self) -> Result<Place>;

    /// Executes the command in the reserved place. After a failure it has not run, and never will.
    async fn start(
        self: Box<Self>,
        record: &Record,
        spec: JobSpec,
        limit: Option<HumanDuration>,
    ) -> Result<Box<dyn Feed>>;
}

/// What happens to one run.
#[async_trait]
pub trait Feed: Send {
    /// Returns when there may be new entries. It loses nothing when cancelled.
    async fn changed(&mut self);

    /// The entries from an offset on, and the offset after them.
    fn read(&self, offset: u64) -> Result<(Vec<JournalEntry>, u64)>;

    /// Whether no entry will be added. If there is no end among them then, the run is lost.
    fn is_finished(&self) -> bool;

    /// Ends what is left of a lost run, and names those processes.
    async fn kill_remains(&mut self, record: &Record) -> Vec<Leftover>;

    /// Says that the database has the entries before this offset.
    fn release(&self, offset: u64);

    /// Returns once the feed is finished.
    async fn finished(&mut self);
}

/// A search for one line of a run's output.
#[async_trait]
pub trait LineSearch: Send {
    /// The first line that matches, or none if the run ends first.
    async fn found(self: Box<Self>) -> Result<Option<String>>;
}

/// How a run is to be stopped.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stopping {
    pub by: StoppedBy,
    /// Skip the grace period.
    pub now: bool,
    /// Completes the sentence "It was stopped because …".
    pub reason: Option<String>,
}

impl Stopping {
    /// A stop with the grace period, that needs no explanation.
    pub fn by(by: StoppedBy) -> Self {
        Self {
            by,
            now: false,
            reason: None,
        }
    }
}

/// The job that a call is to become.
pub struct Move {
    pub job: JobId,
    pub log: PathBuf,
    pub limit: HumanDuration,
    pub lifetime: Lifetime,
    pub stall: Option<HumanDuration>,
}

/// What can be seen of a run only by looking at its processes.
#[derive(Clone, Default)]
pub struct Inspection {
    /// Those that it listens on.
    pub ports: Vec<Port>,
    /// Signals have halted all its work. Its journal tells that only of the command itself.
    pub is_suspended: bool,
}

/// What a process tree uses.
pub struct TreeUsage {
    /// Each parent comes before its children.
    pub processes: Vec<Process>,
    /// Ended processes included.
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    /// The part of that which the kernel cannot drop.
    pub held_bytes: u64,
}
