//! The commands for jobs. These comments are the help text.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand, ValueEnum, ValueHint};
use clap_complete::ArgValueCompleter;
use mw_protocol::{HumanDuration, JobRef, MemorySize, OsText, PortChoice, Retries, StopSignal};

use super::complete::{CommandLine, job_ids};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum JobCommand {
    /// Start a job
    Run(Box<Run>),
    /// Start the services in this workspace's meanwhile.toml or Procfile, and wait until they are ready
    Up(Up),
    /// Stop this workspace's stack, dependants first
    Down {
        /// Only these entries, and those that depend on them
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print this workspace's ports as shell exports; load them with eval "$(mw env)"
    Env,
    /// List this conversation's jobs, and what else runs in this workspace
    Jobs {
        /// List every conversation's
        #[arg(short, long)]
        all: bool,
        /// List this workspace's, whoever started them
        #[arg(long, conflicts_with = "all")]
        here: bool,
    },
    /// Show everything about a job
    Show {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
    },
    /// Print a job's output
    Logs(Logs),
    /// Wait for jobs to end, or for a line, a port or a URL
    Wait(Wait),
    /// Stop jobs, with every process that they started
    Stop {
        /// Ids or names
        #[arg(required_unless_present = "all", value_name = "ID", add = job_ids())]
        ids: Vec<JobRef>,
        /// Stop every job of this workspace
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// Kill at once, without a grace period
        #[arg(long)]
        now: bool,
    },
    /// Show what runs and what waits in the queues, or change one
    Queue(Queue),
    /// Start queued jobs now, whatever they wait for
    Start(Jobs),
    /// Freeze jobs, and their time limits
    Pause(Jobs),
    /// Let paused jobs go on
    Unpause(Jobs),
    /// Send a signal to a job
    Signal {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
        /// Such as HUP, USR1 or 15
        signal: String,
    },
    /// Run a job's command again, stopping the job first if it runs
    Restart(Restart),
    /// Get a notice when a running job prints a line that matches
    Watch(Watch),
    /// Print this conversation's pending notices, which acknowledges them
    Notices(Notices),
    /// Type a line into a service, or a job that was started with --tty
    Send {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
        /// What to type; - reads it from stdin, which keeps it out of `ps`
        #[arg(allow_hyphen_values = true)]
        text: OsString,
        /// Do not press Enter after it
        #[arg(long)]
        no_newline: bool,
    },
    /// Connect this terminal to a job that was started with --tty; Ctrl+] detaches
    Attach {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
    },
    /// Remove ended jobs and their logs
    Clean(Clean),
}

impl JobCommand {
    /// The jobs that it is about.
    pub fn jobs(&self) -> &[JobRef] {
        match self {
            Self::Show { id }
            | Self::Signal { id, .. }
            | Self::Send { id, .. }
            | Self::Attach { id }
            | Self::Logs(Logs { id, .. })
            | Self::Watch(Watch { id, .. }) => std::slice::from_ref(id),
            Self::Stop { ids, .. }
            | Self::Start(Jobs { ids })
            | Self::Pause(Jobs { ids })
            | Self::Unpause(Jobs { ids })
            | Self::Wait(Wait { ids, .. })
            | Self::Restart(Restart { ids, .. })
            | Self::Clean(Clean { ids, .. }) => ids,
            Self::Run(_)
            | Self::Queue(_)
            | Self::Up(_)
            | Self::Down { .. }
            | Self::Env
            | Self::Jobs { .. }
            | Self::Notices(_) => &[],
        }
    }
}

#[derive(Args)]
pub struct Jobs {
    /// Ids or names
    #[arg(required = true, value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
}

#[derive(Args)]
pub struct Queue {
    /// [default: every queue that is in use]
    pub name: Option<String>,
    /// How many of its jobs may run at once
    #[arg(long, value_name = "N", requires = "name")]
    pub slots: Option<u32>,
    /// Start no more of its jobs; those that run go on
    #[arg(long, requires = "name")]
    pub pause: bool,
    /// Start its jobs again
    #[arg(long, requires = "name", conflicts_with = "pause")]
    pub unpause: bool,
}

#[derive(Args)]
pub struct Up {
    /// Only these entries, and what they need [default: every service]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Confine the entries: they write only in this workspace, reach only each other, and see no secrets but those in their env_file
    #[arg(long)]
    pub sandbox: bool,
    /// Print the JSON schema of meanwhile.toml instead
    #[arg(long, conflicts_with_all = ["names", "sandbox"])]
    pub schema: bool,
}

#[derive(Args)]
pub struct Restart {
    /// Ids or names
    #[arg(required_unless_present = "lost", value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
    /// Restart the services that a reboot ended, in every workspace
    #[arg(long, conflicts_with = "ids")]
    pub lost: bool,
    /// Use your present environment, and not the one that the job was started with
    #[arg(long)]
    pub fresh_env: bool,
}

#[derive(Args)]
pub struct Clean {
    /// Ids or names [default: every ended job]
    #[arg(value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
    /// Only jobs that ended more than this long ago, such as 1d or 2h
    #[arg(long, value_name = "DURATION")]
    pub older: Option<HumanDuration>,
    /// Do not ask about jobs whose agent has not heard of their end
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true), group = ArgGroup::new("ready"))]
#[command(group = ArgGroup::new("waits").args(["wait", "ready_line", "ready_port", "ready_http", "ready_command", "port"]).multiple(true), override_usage = "mw run [OPTIONS] (-c LINE | [--] PROGRAM [ARG]...)")]
pub struct Run {
    /// A line for bash; - reads it from stdin, which keeps it out of `ps`
    #[arg(
        short = 'c',
        value_name = "LINE",
        group = "what",
        allow_hyphen_values = true
    )]
    pub line: Option<OsString>,
    /// A program and its arguments
    #[arg(value_name = "PROGRAM", group = "what", trailing_var_arg = true, add = ArgValueCompleter::new(CommandLine))]
    pub argv: Vec<OsString>,
    /// Show the output and exit with the job's status; Ctrl+C leaves it running
    #[arg(short, long)]
    pub wait: bool,
    /// A name to use in place of the id; starting it again returns the running job
    #[arg(short, long)]
    pub name: Option<String>,
    /// A server or watcher: normal priority, and it ends with its last process
    #[arg(long)]
    pub service: bool,
    /// Give it a terminal, so that it can take input from `mw send` and `mw attach`
    #[arg(short, long)]
    pub tty: bool,
    /// Confine it: it writes only in this project or directory, sees no secrets, and has no network
    #[arg(long)]
    pub sandbox: bool,
    /// Run in this directory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub cwd: Option<PathBuf>,
    /// Set a variable
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(assignment))]
    pub env: Vec<(OsText, OsText)>,
    /// Set the variables in a file such as .env, which is read again at each restart
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub env_file: Vec<PathBuf>,
    /// Give it a port in $PORT, and return once it listens there; with auto, a name keeps its port in this workspace
    #[arg(long, value_name = "auto|N")]
    pub port: Option<PortChoice>,
    /// When to run its command again, in the same job
    #[arg(long, value_name = "WHEN", ignore_case = true, default_value = "never")]
    pub restart: RestartPolicy,
    /// Stop the job after this long, such as 90s, 1.5m or 1h30m
    #[arg(long, value_name = "DURATION")]
    pub limit: Option<HumanDuration>,
    /// From 0 (normal priority) to 19 [default: 19, or 0 for a service]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=19), allow_negative_numbers = true)]
    pub nice: Option<u8>,
    /// How long a stop waits between its first signal and SIGKILL [default: 3s]
    #[arg(long, value_name = "DURATION")]
    pub grace: Option<HumanDuration>,
    /// The signal that a stop begins with, such as INT or QUIT
    #[arg(long, value_name = "SIGNAL", default_value_t)]
    pub stop_signal: StopSignal,
    /// Which processes get that signal first
    #[arg(long, value_name = "ORDER", ignore_case = true, default_value = "all")]
    pub stop_order: StopOrder,
    /// A line for bash that a stop runs before it sends any signal
    #[arg(long, value_name = "LINE", conflicts_with = "sandbox")]
    pub stop_command: Option<OsString>,
    /// Whether the job outlasts its conversation
    #[arg(long, ignore_case = true)]
    pub lifetime: Option<Lifetime>,
    /// Raise a notice when a line matches
    #[arg(
        long,
        value_name = "REGEX",
        help_heading = "Notices",
        allow_hyphen_values = true
    )]
    pub watch: Vec<String>,
    /// How often each watch may fire
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        help_heading = "Notices",
        requires = "watch"
    )]
    pub max_wakes: u32,
    /// Raise a notice for every line that is not blank, or that matches
    #[arg(
        long,
        value_name = "REGEX",
        help_heading = "Notices",
        require_equals = true
    )]
    pub monitor: Option<Option<String>>,
    /// Return once it has printed a line that matches
    #[arg(
        long,
        value_name = "REGEX",
        group = "ready",
        help_heading = "Readiness",
        allow_hyphen_values = true
    )]
    pub ready_line: Option<String>,
    /// Return once it listens on this TCP port
    #[arg(long, value_name = "N", group = "ready", help_heading = "Readiness")]
    pub ready_port: Option<u16>,
    /// Return once this URL, on a port of the job's, answers 2xx or 3xx; with --port, a path will do
    #[arg(long, value_name = "URL", group = "ready", help_heading = "Readiness")]
    pub ready_http: Option<String>,
    /// Return once this line for bash succeeds
    #[arg(long, value_name = "LINE", group = "ready", help_heading = "Readiness")]
    pub ready_command: Option<String>,
    /// How long to wait for that, or with only --wait for the end; nothing is stopped [default: 60s, or for ever]
    #[arg(
        long,
        value_name = "DURATION",
        help_heading = "Readiness",
        requires = "waits"
    )]
    pub timeout: Option<HumanDuration>,
    /// Take turns in this queue, which all your conversations share; `heavy` learns what fits side by side
    #[arg(short, long, value_name = "NAME", help_heading = "When it runs")]
    pub queue: Option<String>,
    /// Higher goes first in its queue
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        allow_negative_numbers = true,
        help_heading = "When it runs"
    )]
    pub priority: i32,
    /// Start once this job has succeeded, or this service is ready
    #[arg(long, value_name = "JOB", add = job_ids(), help_heading = "When it runs")]
    pub after: Vec<JobRef>,
    /// Run it again after a failure, this often
    #[arg(long, value_name = "N|forever", help_heading = "When it runs")]
    pub retry: Option<Retries>,
    /// How long to wait before each retry [default: 1s]
    #[arg(
        long,
        value_name = "DURATION",
        requires = "retry",
        help_heading = "When it runs"
    )]
    pub retry_delay: Option<HumanDuration>,
    /// Start after this long
    #[arg(
        long = "in",
        value_name = "DURATION",
        conflicts_with = "at",
        help_heading = "When it runs"
    )]
    pub delay: Option<HumanDuration>,
    /// Start at this time, such as 02:00 or '2031-05-17 14:30'
    #[arg(long, value_name = "TIME", help_heading = "When it runs")]
    pub at: Option<String>,
    /// Run it again and again at this interval, until it is stopped
    #[arg(
        long,
        value_name = "DURATION",
        conflicts_with = "cron",
        help_heading = "When it runs"
    )]
    pub every: Option<HumanDuration>,
    /// The same at the times of a cron line, such as '0 2 * * *'
    #[arg(long, value_name = "LINE", help_heading = "When it runs")]
    pub cron: Option<String>,
    /// Stop it if its processes together need more memory than this, such as 2G
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub memory: Option<MemorySize>,
    /// Let it keep at most this many cores busy
    #[arg(long, value_name = "N", help_heading = "Limits", value_parser = finite)]
    pub cpus: Option<f64>,
    /// Let it have at most this many processes and threads
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub pids: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RestartPolicy {
    Never,
    OnFailure,
    Always,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StopOrder {
    All,
    Parent,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Lifetime {
    Daemon,
    Conversation,
}

#[derive(Args)]
#[command(group = ArgGroup::new("range"))]
pub struct Logs {
    /// The job's id or name
    #[arg(add = job_ids())]
    pub id: JobRef,
    /// The last N lines [default: 100, or all with --grep or --raw]
    #[arg(short = 'n', long, value_name = "N", group = "range")]
    pub tail: Option<usize>,
    /// What came after a cursor from `mw logs --json`
    #[arg(long, value_name = "CURSOR", group = "range")]
    pub since: Option<u64>,
    /// All that the log holds
    #[arg(short, long, group = "range")]
    pub all: bool,
    /// Only the lines that match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub grep: Option<String>,
    /// Lines to show around each match
    #[arg(
        short = 'C',
        long,
        value_name = "N",
        default_value_t = 0,
        requires = "grep",
        conflicts_with = "follow"
    )]
    pub context: usize,
    /// Go on printing until the job ends
    #[arg(short, long)]
    pub follow: bool,
    /// The bytes as the job wrote them, escape sequences included
    #[arg(long, conflicts_with = "grep")]
    pub raw: bool,
}

#[derive(Args)]
pub struct Watch {
    /// The job's id or name
    #[arg(add = job_ids())]
    pub id: JobRef,
    /// Up to 200 characters
    #[arg(value_name = "REGEX", required_unless_present = "monitor")]
    pub pattern: Option<String>,
    /// How often it may fire
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        conflicts_with = "monitor"
    )]
    pub max_wakes: u32,
    /// Fire for every line that matches, or that is not blank
    #[arg(long)]
    pub monitor: bool,
}

#[derive(Args)]
pub struct Notices {
    /// If there is none, wait this long for one
    #[arg(long, value_name = "DURATION")]
    pub wait: Option<HumanDuration>,
    /// Go on printing them as they come
    #[arg(short, long, conflicts_with_all = ["wait", "peek"])]
    pub follow: bool,
    /// Leave them pending
    #[arg(long)]
    pub peek: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("until"))]
pub struct Wait {
    /// Ids or names
    #[arg(required = true, value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
    /// One of the jobs is enough
    #[arg(long)]
    pub any: bool,
    /// Wait for a line that matches, printed earlier or later
    #[arg(
        long,
        value_name = "REGEX",
        group = "until",
        allow_hyphen_values = true
    )]
    pub line: Option<String>,
    /// With --line, count only what is printed from now on
    #[arg(long, requires = "line", conflicts_with_all = ["port", "http"])]
    pub new: bool,
    /// Wait until the job listens on this TCP port
    #[arg(long, value_name = "N", group = "until")]
    pub port: Option<u16>,
    /// Wait until this URL, on a port of the job's, answers 2xx or 3xx
    #[arg(long, value_name = "URL", group = "until")]
    pub http: Option<String>,
    /// Give up after this long and exit 124; nothing is stopped
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<HumanDuration>,
}

fn assignment(text: OsString) -> Result<(OsText, OsText), &'static str> {
    let bytes = text.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        Some(at @ 1..) => Ok((
            OsText::from_bytes(bytes[..at].to_vec()),
            OsText::from_bytes(bytes[at + 1..].to_vec()),
        )),
        _ => Err("expected NAME=VALUE"),
    }
}

/// JSON has no other numbers.
fn finite(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or("expected a number, such as 2 or 0.5")
}
