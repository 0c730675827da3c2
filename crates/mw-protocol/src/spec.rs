//! What to run, where and how: everything that a start carries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::remote::{Each, InSet, Remote, Slurm, Venue};
use crate::{
    HumanDuration, Kind, Lifetime, Limits, OsText, PortChoice, ProcessEnv, RestartPolicy, Sandbox,
    Scheduling, StackEntry, StopOrder, StopSignal, words,
};

/// A request for a job. What is `None` comes from the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub command: Command,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    pub name: Option<String>,
    pub kind: Kind,
    pub limit: Option<HumanDuration>,
    pub nice: Option<u8>,
    pub grace: Option<HumanDuration>,
    #[serde(default)]
    pub stop_signal: StopSignal,
    #[serde(default)]
    pub stop_order: StopOrder,
    /// The directory as it was asked for, before its links were followed. A restart follows them anew.
    #[serde(default)]
    pub given_cwd: Option<OsText>,
    pub lifetime: Option<Lifetime>,
    /// Give it a controlling terminal, so that it can take input.
    #[serde(default)]
    pub tty: bool,
    #[serde(default)]
    pub watches: Vec<Watch>,
    /// Variables that were asked for by name. They beat those that every job gets.
    #[serde(default)]
    pub env: Vec<(OsText, OsText)>,
    /// What runs a line, if not plain bash.
    pub shell: Option<Shell>,
    /// What its starter will wait for next.
    pub ready: Option<Condition>,
    pub ready_timeout: Option<HumanDuration>,
    pub sandbox: Option<Sandbox>,
    /// What listings show in place of the command.
    pub title: Option<String>,
    pub port: Option<PortChoice>,
    #[serde(default)]
    pub restart: RestartPolicy,
    /// Absolute paths of files with variables, which are read at each start. `env` beats them.
    #[serde(default)]
    pub env_files: Vec<OsText>,
    /// A stack entry's `env`. Its values refer to other variables, and are expanded at each start.
    #[serde(default)]
    pub env_templates: BTreeMap<String, String>,
    /// A line that a stop runs before it sends any signal.
    pub stop_command: Option<OsText>,
    pub entry: Option<StackEntry>,
    #[serde(default, skip_serializing_if = "Scheduling::is_plain")]
    pub scheduling: Scheduling,
    #[serde(default, skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    /// How long it may be silent and idle before that raises a notice. Zero means for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<HumanDuration>,
    /// Tell a person of its end.
    #[serde(default)]
    pub notify: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Remote>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm: Option<Box<Slurm>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub each: Option<Box<Each>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_set: Option<InSet>,
}

/// A shell that runs a job's line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shell {
    /// It gets two more arguments: a file with the prelude, and one with the line.
    pub argv: Vec<OsText>,
    /// Takes the place of `argv` for a line that needs job control.
    #[serde(default)]
    pub argv_with_job_control: Option<Vec<OsText>>,
    pub prelude: OsText,
    /// A file that it writes as it exits, which a sandbox must let it.
    pub saves_to: Option<OsText>,
}

/// Which of a job's lines raise notices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// For one event, or a few.
    Pattern { pattern: String, max_wakes: u32 },
    /// Every line that matches, or every line that is not blank.
    Monitor {
        pattern: Option<String>,
        limit: Option<HumanDuration>,
    },
}

impl Watch {
    /// Watches and monitors together, for one job.
    pub const MAX_PER_JOB: usize = 8;

    pub fn pattern(&self) -> Option<&str> {
        match self {
            Self::Pattern { pattern, .. } => Some(pattern),
            Self::Monitor { pattern, .. } => pattern.as_deref(),
        }
    }
}

/// Something to wait for, short of a job's end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// A line that matches this regex, printed before the wait began or after.
    Line(String),
    /// The job itself listens on this TCP port.
    Port(u16),
    /// This URL, on a port of the job's, answers 2xx or 3xx.
    Http(String),
    /// This line succeeds. Only a job's own ready condition is ever run.
    Command(String),
}

impl Condition {
    /// The condition for a job that has this port: a path such as `/health` becomes a URL, and `$PORT` in a URL the number.
    pub fn on_port(&self, port: Option<u16>) -> Self {
        match (self, port) {
            (Self::Http(path), Some(port)) if path.starts_with('/') => {
                Self::Http(format!("http://localhost:{port}{path}"))
            }
            (Self::Http(url), Some(port)) => {
                let port = port.to_string();
                Self::Http(url.replace("${PORT}", &port).replace("$PORT", &port))
            }
            _ => self.clone(),
        }
    }
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl JobSpec {
    pub fn new(command: Command, process_env: ProcessEnv) -> Self {
        Self {
            command,
            process_env,
            name: None,
            kind: Kind::Job,
            limit: None,
            nice: None,
            grace: None,
            stop_signal: StopSignal::default(),
            stop_order: StopOrder::default(),
            given_cwd: None,
            lifetime: None,
            tty: false,
            watches: Vec::new(),
            env: Vec::new(),
            shell: None,
            ready: None,
            ready_timeout: None,
            sandbox: None,
            title: None,
            port: None,
            restart: RestartPolicy::Never,
            env_files: Vec::new(),
            env_templates: BTreeMap::new(),
            stop_command: None,
            entry: None,
            scheduling: Scheduling::default(),
            limits: Limits::default(),
            stall: None,
            notify: false,
            remote: None,
            slurm: None,
            each: None,
            in_set: None,
        }
    }

    /// What this daemon hands it to. A host makes the set, and a set's jobs go to Slurm.
    pub fn venue(&self) -> Venue {
        match (&self.remote, &self.each, &self.slurm) {
            (Some(_), ..) => Venue::Host,
            (None, Some(_), _) => Venue::Set,
            (None, None, Some(_)) => Venue::Slurm,
            (None, None, None) => Venue::Local,
        }
    }

    /// The machine that it runs on, unless that is this one.
    pub fn host(&self) -> Option<&str> {
        Some(&self.remote.as_ref()?.host)
    }

    /// Where its command starts, on whichever machine that runs.
    pub fn directory(&self) -> &OsText {
        self.remote
            .as_ref()
            .map_or(&self.process_env.cwd, |remote| &remote.placement.directory)
    }

    /// What makes the job ready, given its port.
    pub fn ready_condition(&self, port: Option<u16>) -> Option<Condition> {
        let must_listen = matches!(self.port, Some(PortChoice::Auto | PortChoice::Fixed(_)));
        let own = self.ready.as_ref().map(|condition| condition.on_port(port));
        own.or(port.filter(|_| must_listen).map(Condition::Port))
    }

    /// Whether a daemon of 0.1.0 would pass over part of this without a word.
    pub fn needs_a_new_daemon(&self) -> bool {
        self.port.is_some()
            || self.restart != RestartPolicy::Never
            || !self.env_files.is_empty()
            || self.stop_command.is_some()
            || !self.scheduling.is_plain()
            || !self.limits.is_empty()
            || self.stall.is_some()
            || self.notify
            || matches!(self.ready, Some(Condition::Command(_)))
    }
}

/// What a job runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Run by a shell, from a file, so that it shows in no process's arguments.
    Line(OsText),
    Argv(Vec<OsText>),
}

impl Command {
    /// The command as one would type it.
    pub fn to_line(&self) -> String {
        match self {
            Self::Line(line) => line.to_string().trim_end_matches('\n').to_owned(),
            Self::Argv(argv) => words::command_line(argv),
        }
    }
}
