//! Jobs that have no keeper on this machine: what a start says about its host, Slurm or its set, the user's list of hosts, and what two daemons say to each other.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, JobId, OsText, ProcessEnv, RequestId, Scheduling};

/// What `mw link` prints before its [`Greeting`], since a login shell may print anything first.
pub const GREETING_PREFIX: &str = "meanwhile link 1 ";

/// What carries a job out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Venue {
    /// A keeper on this machine.
    #[default]
    Local,
    /// The daemon of another machine.
    Host,
    /// A keeper in a batch job.
    Slurm,
    /// Other jobs, one for each line.
    Set,
}

/// How a job stands that has no keeper on this machine, beside what its journal says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Afar {
    /// Until its command runs: why it does not yet.
    pub waiting_for: String,
    /// While its host or Slurm does not answer: when it was last heard of.
    pub unreachable_since: Option<Timestamp>,
    /// Its host has had it, so it must never be sent again.
    pub is_lodged: bool,
    pub slurm_job_id: Option<String>,
    pub node: Option<String>,
}

/// Asks for a job to run as a batch job of Slurm's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slurm {
    /// More arguments for `sbatch`.
    pub options: Vec<String>,
    /// The daemon's choice: its files on the shared file system. The last part of this is its name in Slurm.
    pub directory: OsText,
}

impl Slurm {
    /// With the options in a line, which is split as a shell would.
    pub fn with_options(line: &str) -> Result<Self, Error> {
        let options = crate::words::split(line).ok_or_else(|| {
            Error::invalid("the options for sbatch have a quote that is not closed")
        })?;
        Ok(Self {
            options,
            ..Self::default()
        })
    }
}

/// Asks for a set: one job for each line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Each {
    pub lines: Vec<String>,
    /// The name by which its starter knows this machine, if that is on another. Ids in its log begin with this.
    pub host: Option<String>,
    /// The queue and the retries of its jobs. The daemon moves them here from the start's scheduling.
    pub scheduling: Scheduling,
    /// The daemon's choice: what the ids of its jobs' start requests begin with.
    pub request: String,
}

/// A job's place in a set. Only the daemon gives it one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSet {
    pub set: JobId,
    /// Of its line, from 0.
    pub index: usize,
}

/// Asks for a job to run on another machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remote {
    pub host: String,
    /// A directory on the host, as its starter wrote it.
    pub cwd: Option<OsText>,
    /// Copy the workspace there first.
    pub sync: bool,
    /// Patterns of the files to bring back at its end.
    pub fetch: Vec<String>,
    /// The host's queue in which it waits. The daemon moves this here from the start's scheduling.
    pub queue: Option<String>,
    pub priority: i32,
    /// What the daemon has decided. Each start and restart decides it anew.
    pub placement: Placement,
}

/// Where on its host a job runs, and under which request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The host gets the start under this id however often it is sent, so the job runs once.
    pub request: String,
    /// Absolute.
    pub directory: OsText,
    /// What the host called itself. One name can lead to several login nodes, and only this one has the job.
    pub machine: String,
    /// The workspace's copy on the host, if the job works in that.
    pub copy: Option<OsText>,
}

/// Adds a host, or changes one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddHost {
    pub name: String,
    /// Absolute.
    pub ssh_config: Option<OsText>,
    /// Agents may start jobs there.
    pub agents: bool,
    /// Copy our programs there if it lacks them.
    pub may_install: bool,
    pub process_env: ProcessEnv,
}

/// How far an [`AddHost`] has got.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Added {
    Host(HostView),
    /// Nothing was changed. This says what the host lacks.
    NeedsPrograms(String),
}

/// Lists the hosts, after trying to reach each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListHosts {}

/// Asks for the `ssh` command that runs `mw` on a host. Only the user gets it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandOnHost {
    pub name: String,
    pub arguments: Vec<String>,
    pub with_a_terminal: bool,
}

/// Takes a host off the list. Nothing on the host changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveHost {
    pub name: String,
    /// Give up its unfinished jobs.
    pub force: bool,
}

/// A host, as `mw hosts --json` shows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostView {
    pub name: String,
    pub agents: bool,
    pub ssh_config: Option<String>,
    pub reachable: bool,
    /// Of its `mw`, if it is reachable.
    pub version: Option<String>,
    /// Why it is not reachable.
    pub error: Option<Error>,
    pub unfinished_jobs: usize,
}

/// What a host says first on a new link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    /// Its own name for itself.
    pub machine: String,
    /// The process of `mw link`. Its working directory has the daemon's socket.
    pub pid: u32,
    /// What a login there gets. Its directory is the home directory.
    pub login: ProcessEnv,
}

/// Asks what is new of a job that was lodged. The reply is none if the host has no such job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirror {
    pub start: RequestId,
    pub journal_offset: u64,
    pub log_position: u64,
    /// Block while nothing is new.
    pub waits: bool,
    /// How it stood at the last reply.
    pub known: Option<Afar>,
    /// If the start has not arrived yet, it must never run. It may still be on its way through a link that was cut.
    pub is_withdrawn: bool,
}

/// The next part of a lodged job's journal and log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mirrored {
    /// Its id on the host.
    pub id: JobId,
    /// What it got in `$PORT` there.
    pub port: Option<u16>,
    pub queue: Option<String>,
    /// If the host has passed it on, as to Slurm.
    pub afar: Option<Afar>,
    /// Journal entries. The end comes last, and only with the last of the output.
    pub entries: Vec<Value>,
    pub journal_offset: u64,
    /// Where `output` begins. It is later than was asked for if the host's log was cut there.
    pub log_position: u64,
    pub output: OsText,
    pub has_more: bool,
    /// By the host's clock, which may be wrong.
    pub now: Timestamp,
}
