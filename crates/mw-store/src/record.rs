//! Jobs, calls and their runs, as the daemon knows them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_keeper::journal::Prompt;
use mw_protocol::remote::{Afar, Venue};
use mw_protocol::{
    CallId, Condition, Consumption, ConversationId, Exit, JobId, JobView, Kind, Leftover, Lifetime,
    Limits, RunId, StackEntry, State, StoppedBy, WorkId,
};
use mw_sys::process::ProcessId;
use serde::{Deserialize, Serialize};

use crate::terms::{HabitKey, Series, Terms, Wait};

/// A job or a call, with its latest run.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub work: Work,
    pub run: Run,
    pub conversation: ConversationId,
    /// What `--conversation` takes.
    pub conversation_key: String,
    /// Its path is not stored, so that the data root can be moved.
    pub log: PathBuf,
}

/// What a run is for.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly all records are of jobs")]
pub enum Work {
    Job(Job),
    Call(Call),
}

/// A command that was asked to run in the background.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub name: Option<String>,
    pub command: String,
    pub cwd: String,
    /// Empty in a job that is about to be stored, if it has yet to be found.
    pub workspace: PathBuf,
    pub role: Role,
    pub lifetime: Lifetime,
    pub started_by: Starter,
    pub tty: bool,
    pub sandboxed: bool,
    /// What it got in `$PORT`.
    pub port: Option<u16>,
    pub ready: Option<Condition>,
    pub entry: Option<Box<StackEntry>>,
    /// None for a job that started at once, and runs once.
    pub terms: Option<Box<Terms>>,
    pub limits: Limits,
    /// None for a service, a subagent, or a job without a keeper here. Those have no usual time.
    pub habit: Option<HabitKey>,
    /// A person is told of its end.
    pub notify: bool,
    /// The host that it was sent to, if any.
    pub host: Option<String>,
    pub venue: Venue,
    /// The set that it is one job of. That speaks for it, so it raises no notice.
    pub set: Option<JobId>,
}

/// A shell line that a turn of our agent waits for. It is not listed, counts toward no limit and raises no notice.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: CallId,
    pub command: String,
    pub cwd: String,
    pub workspace: PathBuf,
    pub sandboxed: bool,
}

/// What a job is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It ends with its command.
    Command,
    /// It ends with its last process.
    Service,
    /// It follows this conversation until that closes.
    Subagent(ConversationId),
}

/// Who starts a job, or makes any other request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Starter {
    User,
    /// An agent, with its name.
    Agent(String),
}

/// One process tree, or the wait for one. A job that is run again has one of these after another, under one id.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: RunId,
    /// How often the job's command has been run, this time included.
    pub attempt: u32,
    /// Where in the log this attempt's output begins.
    pub attempt_position: u64,
    pub readiness: Readiness,
    /// The id that it was started under, which names its files. A call that becomes a job keeps it.
    pub began_as: WorkId,
    pub place: Place,
    pub state: RunState,
    pub series: Series,
    /// The job's first start. Until then, when it was queued.
    pub started_at: Timestamp,
    pub deadline: Option<Timestamp>,
    /// The command's own process, if the command got as far as running.
    pub pid: Option<u32>,
    /// Output that could not be written.
    pub lost_bytes: u64,
    /// How much of its journal this reflects.
    pub journal_offset: u64,
    /// It has printed nothing, and done next to nothing, for as long as its stall limit.
    pub is_stalled: bool,
}

/// How an attempt stands to its job's ready condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// It is not known to have met it. A job without a condition stays so.
    Unmet,
    Met,
    /// It has ended, and the next attempt has yet to begin.
    Restarting,
}

/// How far a run has got.
#[derive(Clone, Debug, PartialEq)]
pub enum RunState {
    /// It has no place yet.
    Queued(Wait),
    /// It is on record, and its command is not known to run yet.
    Starting,
    Running,
    WaitingForInput(Prompt),
    /// A signal has halted its command.
    Suspended,
    /// Someone has frozen it, and its time limit.
    Paused,
    Ended(End),
}

/// How a run ended, and what it left.
#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub at: Timestamp,
    pub cause: EndCause,
    /// Why meanwhile stopped it, where the cause does not say enough.
    pub stop_reason: Option<String>,
    /// The length of all its output, including what was cut from the log.
    pub output_bytes: u64,
    /// What its files and its rows take of the disk.
    pub disk_bytes: u64,
    pub leftovers: Vec<Leftover>,
    /// What else there is to say about how it went.
    pub notes: Vec<String>,
    pub consumption: Option<Consumption>,
    /// If nobody saw it end: when it was last known to run.
    pub last_alive_at: Option<Timestamp>,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    Exited(Exit),
    Stopped(StoppedBy),
    FailedToStart,
    /// Its keeper was killed, or the machine restarted.
    Lost,
}

/// Where a run's processes are.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Local(LocalRun),
    /// At the job's venue.
    Elsewhere(Afar),
}

/// A run under a keeper on this machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalRun {
    /// None while it is queued, and if it was lost with an earlier database.
    pub keeper: Option<ProcessId>,
    /// Where its keeper listens. The runtime root may have moved since.
    pub keepers_dir: PathBuf,
    /// It is on its conversation's network, and not on the machine's.
    pub own_network: bool,
    /// The keeper's child.
    pub process: Option<ProcessId>,
}

impl Place {
    /// The place of a run that has none.
    pub fn nowhere() -> Self {
        Self::Local(LocalRun::default())
    }

    /// The run on this machine, if it is one.
    pub fn local(&self) -> Option<&LocalRun> {
        match self {
            Self::Local(local) => Some(local),
            Self::Elsewhere(_) => None,
        }
    }

    /// How the run last stood at its venue, if that is not a keeper here.
    pub fn elsewhere(&self) -> Option<&Afar> {
        match self {
            Self::Elsewhere(afar) => Some(afar),
            Self::Local(_) => None,
        }
    }

    /// The run's keeper, if it has one on this machine.
    pub fn keeper(&self) -> Option<ProcessId> {
        self.local()?.keeper
    }
}

impl Record {
    /// The id of the job, or of the call.
    pub fn id(&self) -> WorkId {
        self.work.id()
    }

    /// The job, unless this is a call.
    pub fn job(&self) -> Option<&Job> {
        match &self.work {
            Work::Job(job) => Some(job),
            Work::Call(_) => None,
        }
    }

    /// How it ended, once it has.
    pub fn end(&self) -> Option<&End> {
        match &self.run.state {
            RunState::Ended(end) => Some(end),
            RunState::Queued(_)
            | RunState::Starting
            | RunState::Running
            | RunState::Suspended
            | RunState::Paused
            | RunState::WaitingForInput(_) => None,
        }
    }

    /// Whether it is over, in whatever way.
    pub fn has_ended(&self) -> bool {
        self.end().is_some()
    }

    /// Whether it has failed, or crashed before a restart. A schedule never ends, so its last run stands for it.
    pub fn has_failed(&self) -> bool {
        let (series, end) = (&self.run.series, self.end().map(|end| end.cause.into()));
        series.has_crashed || end.or(series.last_result).is_some_and(State::is_a_failure)
    }

    /// What it waits for, while it is queued.
    pub fn wait(&self) -> Option<&Wait> {
        if let RunState::Queued(wait) = &self.run.state {
            Some(wait)
        } else {
            None
        }
    }

    /// Whether it waits for its first run, or its next.
    pub fn is_queued(&self) -> bool {
        self.wait().is_some()
    }

    /// Whether it has processes, or is about to.
    pub fn is_under_way(&self) -> bool {
        !self.is_queued() && !self.has_ended()
    }

    /// Whether its turn has ever come.
    pub fn has_had_a_turn(&self) -> bool {
        self.run.attempt > 0
    }

    /// When and how often the job runs, unless that is at once and once.
    pub fn terms(&self) -> Option<&Terms> {
        self.job()?.terms.as_deref()
    }

    /// Whether its command runs, and has met its ready condition if it has one.
    pub fn is_ready(&self) -> bool {
        self.is_under_way()
            && !self.has_yet_to_run_afar()
            && match self.run.readiness {
                Readiness::Unmet => self.job().is_none_or(|job| job.ready.is_none()),
                Readiness::Met => true,
                Readiness::Restarting => false,
            }
    }

    /// Whether it is a job that runs until it is stopped.
    pub fn is_a_service(&self) -> bool {
        self.job().is_some_and(|job| job.role == Role::Service)
    }

    /// Whether it is a job that other conversations can join. See [`Job::is_shared`].
    pub fn is_shared(&self) -> bool {
        self.job().is_some_and(Job::is_shared)
    }

    /// The job's name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.job()?.name.as_deref()
    }

    /// The stack entry that the job was started for.
    pub fn entry(&self) -> Option<&StackEntry> {
        self.job()?.entry.as_deref()
    }

    /// What it waits for on its terminal, while it does.
    pub fn prompt(&self) -> Option<&Prompt> {
        match &self.run.state {
            RunState::WaitingForInput(prompt) => Some(prompt),
            RunState::Queued(_)
            | RunState::Starting
            | RunState::Running
            | RunState::Suspended
            | RunState::Paused
            | RunState::Ended(_) => None,
        }
    }

    /// Whether it waits for input and can do nothing until it has it.
    pub fn is_blocked(&self) -> bool {
        self.prompt().is_some_and(|prompt| prompt.blocks)
    }

    /// Whether a signal has halted its command.
    pub fn is_suspended(&self) -> bool {
        self.run.state == RunState::Suspended
    }

    /// Whether its ports can only be reached through a forward.
    pub fn has_own_network(&self) -> bool {
        self.run
            .place
            .local()
            .is_some_and(|local| local.own_network)
    }

    /// The machine that the job runs on, unless that is this one.
    pub fn host(&self) -> Option<&str> {
        self.job()?.host.as_deref()
    }

    /// What carries it out.
    pub fn venue(&self) -> Venue {
        self.job().map_or(Venue::Local, |job| job.venue)
    }

    /// How a run without a keeper here stands, until it has ended.
    pub fn afar(&self) -> Option<&Afar> {
        match &self.run.place {
            Place::Elsewhere(afar) if self.is_under_way() => Some(afar),
            Place::Elsewhere(_) | Place::Local(_) => None,
        }
    }

    /// Whether its turn has come here, and its command has never run at its venue.
    pub fn has_yet_to_run_afar(&self) -> bool {
        matches!(self.run.place, Place::Elsewhere(_)) && self.run.pid.is_none()
    }

    /// `j3`, `j3 (build)`, or `shell` for a call.
    pub fn label(&self) -> String {
        JobView::label_of(self.id(), self.name())
    }

    /// What the interfaces show of it, short of what changes too often to be recorded: its ports,
    /// the length of its output while it runs, and its place in its queue.
    pub fn view(&self) -> JobView {
        let (work, run, end) = (&self.work, &self.run, self.end());
        let consumption = end.and_then(|end| end.consumption);
        let is_waiting = self.is_queued() || self.has_yet_to_run_afar();
        let last_stood = run.place.elsewhere();
        JobView {
            id: self.id(),
            name: self.job().and_then(|job| job.name.clone()),
            command: work.command().to_owned(),
            cwd: work.cwd().to_owned(),
            workspace: work.workspace().display().to_string(),
            host: self.host().map(String::from),
            slurm_job_id: last_stood.and_then(|afar| afar.slurm_job_id.clone()),
            node: last_stood.and_then(|afar| afar.node.clone()),
            set: self.job().and_then(|job| job.set),
            unreachable_since: self.afar().and_then(|afar| afar.unreachable_since),
            kind: self.job().map_or(Kind::Job, |job| job.role.kind()),
            state: match end {
                Some(end) => end.cause.into(),
                None if is_waiting => State::Queued,
                None => State::Running,
            },
            stop_reason: end.and_then(|end| end.stop_reason.clone()),
            // A set has no process.
            pid: run.pid.filter(|&pid| pid != 0),
            log: self.log.display().to_string(),
            output_bytes: end.map_or(0, |end| end.output_bytes),
            lost_bytes: run.lost_bytes,
            started_at: (self.has_had_a_turn() && !is_waiting).then_some(run.started_at),
            ended_at: end.map(|end| end.at),
            last_alive_at: end.and_then(|end| end.last_alive_at),
            stalled: run.is_stalled,
            notify: self.job().is_some_and(|job| job.notify),
            activity: None,
            deadline: run.deadline,
            conversation: self.conversation_key.clone(),
            started_by: self
                .job()
                .map_or(JobView::OUR_AGENT, |job| job.started_by.name())
                .to_owned(),
            lifetime: work.lifetime(),
            tty: work.has_tty(),
            waiting_for_input: self.prompt().is_some(),
            suspended: self.is_suspended(),
            sandboxed: work.is_sandboxed(),
            ready: self.is_ready(),
            attempt: run.attempt,
            paused: run.state == RunState::Paused,
            queue: self.terms().and_then(|terms| terms.queue.clone()),
            waiting_for: self
                .afar()
                .filter(|_| is_waiting)
                .map(|afar| afar.waiting_for.clone()),
            due_at: self.wait().and_then(|wait| wait.due).map(|due| due.at),
            schedule: self
                .terms()
                .and_then(|terms| terms.schedule.as_ref())
                .map(ToString::to_string),
            usual_seconds: None,
            limits: self
                .job()
                .map(|job| job.limits)
                .filter(|limits| !limits.is_empty()),
            peak_memory_bytes: consumption.map(|used| used.peak_memory_bytes),
            cpu_seconds: consumption.map(|used| used.cpu_seconds),
            port: self.job().and_then(|job| job.port),
            ports: Vec::new(),
            leftovers: end.map(|end| end.leftovers.clone()).unwrap_or_default(),
            notes: end.map(|end| end.notes.clone()).unwrap_or_default(),
        }
    }
}

impl Work {
    /// The id of the job, or of the call.
    pub fn id(&self) -> WorkId {
        match self {
            Self::Job(job) => job.id.into(),
            Self::Call(call) => call.id.into(),
        }
    }

    /// The command, as one would type it.
    pub fn command(&self) -> &str {
        match self {
            Self::Job(Job { command, .. }) | Self::Call(Call { command, .. }) => command,
        }
    }

    /// The directory in which it starts.
    pub fn cwd(&self) -> &str {
        match self {
            Self::Job(Job { cwd, .. }) | Self::Call(Call { cwd, .. }) => cwd,
        }
    }

    /// The git worktree, or else the project or directory, that it belongs to.
    pub fn workspace(&self) -> &Path {
        match self {
            Self::Job(Job { workspace, .. }) | Self::Call(Call { workspace, .. }) => workspace,
        }
    }

    /// Whether it runs in the sandbox.
    pub fn is_sandboxed(&self) -> bool {
        match self {
            Self::Job(Job { sandboxed, .. }) | Self::Call(Call { sandboxed, .. }) => *sandboxed,
        }
    }

    /// Whether it has a terminal, and so can take input.
    pub fn has_tty(&self) -> bool {
        match self {
            Self::Job(job) => job.tty,
            Self::Call(_) => true,
        }
    }

    /// How long it may outlast its conversation.
    pub fn lifetime(&self) -> Lifetime {
        match self {
            Self::Job(job) => job.lifetime,
            Self::Call(_) => Lifetime::Conversation,
        }
    }

    /// Whether an agent started it, and not a person.
    pub fn is_an_agents(&self) -> bool {
        match self {
            Self::Job(job) => job.started_by != Starter::User,
            Self::Call(_) => true,
        }
    }
}

impl Job {
    /// Whether it belongs to its workspace, so that other conversations can join it.
    pub fn is_shared(&self) -> bool {
        let is_a_lasting_service = self.role == Role::Service && self.lifetime == Lifetime::Daemon;
        self.entry.is_some() || (is_a_lasting_service && self.name.is_some())
    }
}

impl Call {
    /// The job that this call becomes when it is moved to the background.
    pub fn to_job(&self, id: JobId, lifetime: Lifetime) -> Job {
        Job {
            id,
            name: None,
            command: self.command.clone(),
            cwd: self.cwd.clone(),
            workspace: self.workspace.clone(),
            role: Role::Command,
            lifetime,
            started_by: Starter::our_agent(),
            tty: true,
            sandboxed: self.sandboxed,
            port: None,
            ready: None,
            entry: None,
            terms: None,
            limits: Limits::default(),
            habit: None,
            notify: false,
            host: None,
            venue: Venue::Local,
            set: None,
        }
    }
}

impl Role {
    /// What the interfaces call it.
    pub fn kind(self) -> Kind {
        match self {
            Self::Command | Self::Subagent(_) => Kind::Job,
            Self::Service => Kind::Service,
        }
    }
}

impl From<Kind> for Role {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Job => Self::Command,
            Kind::Service => Self::Service,
        }
    }
}

impl Starter {
    /// meanwhile's own agent.
    pub fn our_agent() -> Self {
        Self::Agent(JobView::OUR_AGENT.to_owned())
    }

    /// The value of `started_by`.
    pub fn name(&self) -> &str {
        match self {
            Self::User => JobView::USER,
            Self::Agent(name) => name,
        }
    }

    pub(crate) fn named(name: String) -> Self {
        if name == JobView::USER {
            Self::User
        } else {
            Self::Agent(name)
        }
    }
}

impl EndCause {
    /// The cause that the state in a journal's or a row's end stands for.
    pub fn of(state: State) -> Self {
        match state {
            State::Exited(exit) => Self::Exited(exit),
            State::Stopped(by) => Self::Stopped(by),
            State::Failed => Self::FailedToStart,
            State::Queued | State::Running | State::Unknown => Self::Lost,
        }
    }
}

impl From<EndCause> for State {
    fn from(cause: EndCause) -> Self {
        match cause {
            EndCause::Exited(exit) => Self::Exited(exit),
            EndCause::Stopped(by) => Self::Stopped(by),
            EndCause::FailedToStart => Self::Failed,
            EndCause::Lost => Self::Unknown,
        }
    }
}
