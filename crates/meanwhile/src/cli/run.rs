//! The options of `mw run`. These comments are the help text.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use clap_complete::ArgValueCompleter;
use mw_protocol::{HumanDuration, JobRef, MemorySize, OsText, PortChoice, Retries, StopSignal};

use super::complete::{CommandLine, job_ids};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true), group = ArgGroup::new("ready"))]
#[command(group = ArgGroup::new("waits").args(["wait", "ready_line", "ready_port", "ready_http", "ready_command", "port"]).multiple(true), override_usage = "mw run [OPTIONS] (-c LINE | [--] PROGRAM [ARG]...)")]
pub struct Run {
    /// A bash command line; - reads it from stdin, which keeps it out of `ps`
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
    /// Start a set: one job for each line of this file, with the line in place of {}
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub each: Option<PathBuf>,
    /// Show the output and exit with the job's status; Ctrl+C leaves it running
    #[arg(short, long)]
    pub wait: bool,
    /// A name to use in place of the id; starting the same name again returns the running job
    #[arg(short, long)]
    pub name: Option<String>,
    /// Run a server or watcher: it gets normal priority, and ends when its last process does
    #[arg(long)]
    pub service: bool,
    /// Give it a terminal, so that it can take input from `mw send` and `mw attach`
    #[arg(short, long)]
    pub tty: bool,
    /// Confine it: it writes only in this project or directory, has no network, and the usual secrets are hidden from it
    #[arg(long)]
    pub sandbox: bool,
    /// Run in this directory; with --host, a directory on that machine
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub cwd: Option<PathBuf>,
    /// Set an environment variable
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(assignment))]
    pub env: Vec<(OsText, OsText)>,
    /// Set the variables in a file such as .env, which is read again at each restart
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub env_file: Vec<PathBuf>,
    /// Give it a port in $PORT, and return once it listens there; with auto, a named job gets the same port each time in this workspace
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
    /// When stopping the job, how long to wait between the first signal and SIGKILL [default: 3s]
    #[arg(long, value_name = "DURATION")]
    pub grace: Option<HumanDuration>,
    /// The first signal to send when stopping the job, such as INT or QUIT
    #[arg(long, value_name = "SIGNAL", default_value_t)]
    pub stop_signal: StopSignal,
    /// Which processes get the stop signal first
    #[arg(long, value_name = "ORDER", ignore_case = true, default_value = "all")]
    pub stop_order: StopOrder,
    /// A bash command to run when stopping the job, before any signal is sent
    #[arg(long, value_name = "LINE", conflicts_with = "sandbox")]
    pub stop_command: Option<OsString>,
    /// Whether the job outlasts its conversation
    #[arg(long, ignore_case = true)]
    pub lifetime: Option<Lifetime>,
    /// Raise a notice when a line of output matches
    #[arg(
        long,
        value_name = "REGEX",
        help_heading = "Notices",
        allow_hyphen_values = true
    )]
    pub watch: Vec<String>,
    /// How many times each watch may fire
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        help_heading = "Notices",
        requires = "watch"
    )]
    pub max_wakes: u32,
    /// Raise a notice for every matching line; without a pattern, for every line that is not blank
    #[arg(
        long,
        value_name = "REGEX",
        help_heading = "Notices",
        require_equals = true
    )]
    pub monitor: Option<Option<String>>,
    /// Raise a notice once it has printed nothing, and used next to no CPU, for this long; 0 means never [default: 10m for an agent's job]
    #[arg(long, value_name = "DURATION", help_heading = "Notices")]
    pub stall: Option<HumanDuration>,
    /// Tell you when it ends: with a bell, on your desktop, and through notify.command
    #[arg(long, help_heading = "Notices")]
    pub notify: bool,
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
    /// Return once this URL, on one of the job's ports, answers 2xx or 3xx; with --port, a path is enough
    #[arg(long, value_name = "URL", group = "ready", help_heading = "Readiness")]
    pub ready_http: Option<String>,
    /// Return once this bash command succeeds
    #[arg(long, value_name = "LINE", group = "ready", help_heading = "Readiness")]
    pub ready_command: Option<String>,
    /// How long to wait for the job to be ready [default: 60s] or, with only --wait, to end [default: for ever]; the job is not stopped
    #[arg(
        long,
        value_name = "DURATION",
        help_heading = "Readiness",
        requires = "waits"
    )]
    pub timeout: Option<HumanDuration>,
    /// Wait in this queue, which all your conversations share; `heavy` learns which jobs can run together
    #[arg(short, long, value_name = "NAME", help_heading = "When it runs")]
    pub queue: Option<String>,
    /// A job with a higher number goes first in its queue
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
    /// Run it again after a failure, up to this many times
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
    /// Run it repeatedly on this cron schedule, such as '0 2 * * *'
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
    /// Run it on another machine, one added with `mw hosts add`
    #[arg(long, value_name = "NAME", help_heading = "Another machine")]
    pub host: Option<String>,
    /// Copy this workspace to the host, except what git ignores, and run the job in the copy
    #[arg(long, requires = "host", help_heading = "Another machine")]
    pub sync: bool,
    /// When the job ends, copy the matching files from the host into this directory
    #[arg(
        long,
        value_name = "GLOB",
        requires = "host",
        help_heading = "Another machine"
    )]
    pub fetch: Vec<String>,
    /// Run it as a Slurm batch job that requests the given --cpus, --memory and --limit
    #[arg(long, help_heading = "Another machine")]
    pub slurm: bool,
    /// More options for sbatch, such as '--partition=gpu --gpus=1'
    #[arg(
        long,
        value_name = "OPTIONS",
        requires = "slurm",
        allow_hyphen_values = true,
        help_heading = "Another machine"
    )]
    pub sbatch: Vec<String>,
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
