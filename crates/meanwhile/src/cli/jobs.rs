//! The commands for jobs. These comments are the help text.

use std::ffi::OsString;

use clap::{Args, Subcommand};
use mw_protocol::{HumanDuration, JobRef, LimitChange};

use super::complete::job_ids;
use super::observing::{List, Logs, Notices, Wait, Watch};
use super::run::Run;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum JobCommand {
    /// Start a job
    Run(Box<Run>),
    /// Start the services in this workspace's meanwhile.toml or Procfile, and wait until they are ready
    Up(Up),
    /// Stop what `mw up` started in this workspace, dependants first
    Down {
        /// Only these entries, and those that depend on them
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print this workspace's ports as shell exports; load them with eval "$(mw env)"
    Env,
    /// List this conversation's jobs, and what else runs in this workspace
    #[command(aliases = ["ls", "ps", "list"])]
    Jobs(List),
    /// Show everything about a job
    Show {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
    },
    /// Print a job's output, or merge several jobs' output by time
    #[command(aliases = ["tail", "log"])]
    Logs(Logs),
    /// Wait for jobs to end, or for a line, a port, a URL, a file or a process
    Wait(Wait),
    /// Stop jobs, with every process that they started
    #[command(alias = "kill")]
    Stop {
        /// Ids or names
        #[arg(required_unless_present = "all", value_name = "ID", add = job_ids())]
        ids: Vec<JobRef>,
        /// Stop every job of this workspace
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// Kill at once, without a grace period
        #[arg(long, short_alias = '9')]
        now: bool,
    },
    /// Show what runs and what waits in the queues, or change one
    Queue(Queue),
    /// Start queued jobs now, whatever they wait for
    Start {
        #[command(flatten)]
        jobs: Jobs,
        /// Only move them to the front of their queue; the one named last goes first
        #[arg(long)]
        next: bool,
    },
    /// Freeze jobs; their time limits stop counting too
    Pause(Jobs),
    /// Let paused jobs continue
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
    /// Print this conversation's pending notices, and acknowledge them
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
    /// Remove these ended jobs and their logs
    #[command(hide = true)]
    Rm(Jobs),
    /// Change a job's time limit
    Limit {
        /// The job's id or name
        #[arg(add = job_ids())]
        id: JobRef,
        /// +30m adds time, 2h sets the total since the job's start, and none removes the limit
        #[arg(value_name = "LIMIT")]
        change: LimitChange,
    },
    /// Send a notice to an agent, or without --conversation to yourself
    Notify {
        /// What to say; - reads it from stdin
        #[arg(required = true, value_name = "TEXT")]
        words: Vec<OsString>,
    },
}

impl JobCommand {
    /// The jobs that it is about.
    pub fn jobs(&self) -> &[JobRef] {
        match self {
            Self::Show { id }
            | Self::Signal { id, .. }
            | Self::Send { id, .. }
            | Self::Attach { id }
            | Self::Limit { id, .. }
            | Self::Watch(Watch { id, .. }) => std::slice::from_ref(id),
            Self::Stop { ids, .. }
            | Self::Logs(Logs { ids, .. })
            | Self::Rm(Jobs { ids })
            | Self::Start {
                jobs: Jobs { ids }, ..
            }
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
            | Self::Jobs(_)
            | Self::Notify { .. }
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
    /// Start no more jobs from the queue; running jobs continue
    #[arg(long, requires = "name")]
    pub pause: bool,
    /// Let the queue start jobs again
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
    /// Do not ask before removing a job whose agent has not been told that it ended
    #[arg(short, long)]
    pub yes: bool,
}
