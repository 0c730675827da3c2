//! The options of the commands that list, read and wait. These comments are the help text.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueHint};
use mw_protocol::{HumanDuration, JobRef};

use super::complete::job_ids;

#[derive(Args)]
pub struct List {
    /// List the jobs of every conversation
    #[arg(short, long)]
    pub all: bool,
    /// List this workspace's jobs, whoever started them
    #[arg(long, conflicts_with = "all")]
    pub here: bool,
    /// Only jobs that have failed, not those that someone stopped
    #[arg(long)]
    pub failed: bool,
    /// Only jobs that ran at or after this time, such as 12h, 08:30 or '2031-05-17 14:30'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<String>,
    /// Only jobs that ran at or before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("range"))]
pub struct Logs {
    /// Ids or names; several jobs' lines are merged, each prefixed with its job's name
    #[arg(required_unless_present_any = ["here", "since", "until"], value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
    /// Merge the logs of this workspace's jobs; giving a time and no ids does the same
    #[arg(long, conflicts_with = "ids")]
    pub here: bool,
    /// The last N lines of each job [default: 100, or all with --grep, --raw or a time]
    #[arg(short = 'n', long, value_name = "N", group = "range")]
    pub tail: Option<usize>,
    /// Start at this time, such as 10m, 08:30 or '2031-05-17 14:30'; a bare number is a cursor from `mw logs --json`
    #[arg(long, value_name = "TIME|CURSOR", allow_hyphen_values = true)]
    pub since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<String>,
    /// Print the whole log
    #[arg(short, long, group = "range")]
    pub all: bool,
    /// Prefix each line with its time
    #[arg(short, long, alias = "times")]
    pub timestamps: bool,
    /// Only the lines that match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub grep: Option<String>,
    /// Ignore case when matching
    #[arg(short, long, requires = "grep")]
    pub ignore_case: bool,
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
    /// Keep printing until the job ends; a job given by name is followed across restarts
    #[arg(short, long)]
    pub follow: bool,
    /// The bytes as the job wrote them, escape sequences included
    #[arg(long, conflicts_with = "grep")]
    pub raw: bool,
}

impl Logs {
    /// What `--since` is if it is a bare number.
    pub fn cursor(&self) -> Option<u64> {
        self.since.as_ref()?.parse().ok()
    }
}

#[derive(Args)]
pub struct Watch {
    /// The job's id or name
    #[arg(add = job_ids())]
    pub id: JobRef,
    /// A regex of up to 200 characters
    #[arg(value_name = "REGEX", required_unless_present = "monitor")]
    pub pattern: Option<String>,
    /// How many times the watch may fire
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        conflicts_with = "monitor"
    )]
    pub max_wakes: u32,
    /// Fire for every matching line; without a pattern, for every line that is not blank
    #[arg(long)]
    pub monitor: bool,
}

#[derive(Args)]
pub struct Notices {
    /// If no notice is pending, wait this long for one
    #[arg(long, value_name = "DURATION")]
    pub wait: Option<HumanDuration>,
    /// Keep printing notices as they arrive
    #[arg(short, long, conflicts_with_all = ["wait", "peek"])]
    pub follow: bool,
    /// Leave the notices pending
    #[arg(long)]
    pub peek: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("until"))]
pub struct Wait {
    /// Ids or names
    #[arg(required_unless_present_any = ["port", "http", "file", "pid"], value_name = "ID", add = job_ids())]
    pub ids: Vec<JobRef>,
    /// Wait for any one of the jobs, not for all
    #[arg(long, requires = "ids")]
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
    #[arg(long, requires = "line", conflicts_with_all = ["port", "http", "file", "pid"])]
    pub new: bool,
    /// Wait until the job listens on this TCP port, or without a job, until anything does
    #[arg(long, value_name = "N", group = "until")]
    pub port: Option<u16>,
    /// Wait until this URL answers 2xx or 3xx; with a job, the URL must be on one of the job's ports
    #[arg(long, value_name = "URL", group = "until", alias = "url")]
    pub http: Option<String>,
    /// Wait until this path is created, changed or removed
    #[arg(long, value_name = "PATH", group = "until", conflicts_with = "ids", value_hint = ValueHint::AnyPath)]
    pub file: Option<PathBuf>,
    /// Wait until this process has ended, whoever started it
    #[arg(long, value_name = "N", group = "until", conflicts_with = "ids", value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// Give up after this long and exit 124; nothing is stopped
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<HumanDuration>,
}
