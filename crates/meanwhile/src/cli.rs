//! The command line. These comments are the help text.

pub mod complete;
mod groups;
mod jobs;
mod observing;
mod run;

use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use mw_hosts::Host;
use mw_protocol::Mode;
use mw_protocol::agent::{Dollars, Effort, Provider};

pub use self::jobs::{Clean, JobCommand, Queue, Restart, Up};
pub use self::observing::{List, Logs, Notices, Wait, Watch};
pub use self::run::{Lifetime, RestartPolicy, Run, StopOrder};

/// clap takes time for every command that it knows, so those for jobs get a parser that knows no others.
pub fn parse() -> Cli {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    if !first.to_str().is_some_and(JobCommand::has_subcommand) {
        let matches = groups::apply(<Cli>::command()).try_get_matches();
        return matches
            .and_then(|matches| Cli::from_arg_matches(&matches))
            .unwrap_or_else(|error| refuse(&error));
    }
    let Cli {
        json,
        conversation,
        command,
    } = Cli::<JobCommand>::try_parse().unwrap_or_else(|error| refuse(&error));
    if let JobCommand::Logs(logs) = &command
        && logs.cursor().is_some()
        && (logs.tail.is_some() || logs.all)
    {
        let message = "a cursor for '--since' cannot be used with '--tail' or '--all'\n";
        refuse(&clap::Error::raw(
            clap::error::ErrorKind::ArgumentConflict,
            message,
        ));
    }
    Cli {
        json,
        conversation,
        command: Command::Job(command),
    }
}

/// clap quotes a bad argument as it is, and that may hold an escape sequence.
fn refuse(error: &clap::Error) -> ! {
    let is_harmless = |argument: std::ffi::OsString| {
        !argument
            .to_string_lossy()
            .contains(mw_protocol::words::is_disruptive)
    };
    if !error.use_stderr() || std::env::args_os().all(is_harmless) {
        error.exit();
    }
    eprint!("{}", mw_protocol::words::printable(&error.to_string()));
    std::process::exit(error.exit_code())
}

/// Run long commands as background jobs, and hear when something happens.
#[derive(Parser)]
#[command(
    name = "mw",
    version,
    after_help = "Start with:  mw run -- cargo build"
)]
pub struct Cli<C: Subcommand = Command> {
    /// Print JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Act as the agent that owns this conversation, not as this terminal
    #[arg(
        long,
        global = true,
        value_name = "KEY",
        env = "MW_CONVERSATION",
        hide_env_values = true,
        help_heading = "Global options"
    )]
    pub conversation: Option<String>,
    #[command(subcommand)]
    pub command: C,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(flatten)]
    Job(JobCommand),
    /// Watch the jobs and their output, full-screen
    Ui {
        /// Begin with every conversation's
        #[arg(short, long)]
        all: bool,
    },
    /// Draw when each job waited and ran, and how busy the machine was
    Timeline {
        /// Such as 8h, 22:00 or yesterday [default: an hour before --until]
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// [default: now]
        #[arg(long, value_name = "TIME")]
        until: Option<String>,
    },
    /// Open the jobs in your browser, and switch the HTTP API on
    Web(Web),
    /// List the other machines that jobs can run on, or add one
    Hosts {
        #[command(subcommand)]
        change: Option<HostsChange>,
    },
    /// Serve another machine's daemon; that runs this through ssh
    #[command(hide = true)]
    Link,
    /// Give the agent a prompt, or with none, follow the conversation
    Ask(Ask),
    /// Print the plugin that makes `, TEXT` a prompt; load it with eval "$(mw init zsh)"
    Init { shell: Shell },
    /// Print the lines that wait for this terminal; the plugins run this
    #[command(hide = true)]
    Bulletins,
    /// Keep this login session open while jobs run; `mw` starts this itself
    #[command(hide = true, name = mw_client::login::COMMAND)]
    KeepLogin,
    /// Step into the agent's shell, or attach to the call that still runs there
    Shell,
    /// Close this conversation and begin another
    New,
    /// Show this conversation
    History {
        /// Add what the tools returned
        #[arg(short, long)]
        verbose: bool,
    },
    /// Summarise this conversation now, to free the model's context
    Compact,
    /// Delete a conversation, with its jobs, logs, images and undo history
    Forget {
        /// Such as c3, as `mw resume` lists it, or a key
        #[arg(value_name = "CONVERSATION")]
        id: String,
    },
    /// Take up an earlier conversation in this terminal
    Resume {
        /// Such as c3 [default: choose from a list]
        id: Option<String>,
    },
    /// Find what was said or run in any conversation
    Search {
        /// Each word must occur, or begin a word
        #[arg(required = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Show what the last turn changed in the project
    Diff,
    /// Take back what the last turn changed; again for the turn before
    Undo {
        /// Also where you or a job have changed files since
        #[arg(long)]
        force: bool,
    },
    /// Take the last undo back
    Redo {
        /// Also where you have changed files since
        #[arg(long)]
        force: bool,
    },
    /// Show or set this terminal's permission mode
    Mode {
        /// plan, manual, cautious, auto or full
        #[arg(add = complete::modes())]
        mode: Option<Mode>,
    },
    /// Show or switch this conversation's model
    Model {
        /// A model, PROVIDER:MODEL, a name from [models] in config.toml, or `default`
        name: Option<String>,
        /// How much it reasons: default, none, minimal, low, medium, high, xhigh or max
        #[arg(long, value_name = "LEVEL")]
        effort: Option<Effort>,
    },
    /// List the provider's models
    Models,
    /// Store a provider's API key, typed unseen or read from stdin
    Login {
        /// anthropic, openai, openai-chat, gemini or ollama [default: the configured one]
        provider: Option<Provider>,
    },
    /// Forget a stored API key
    Logout {
        /// [default: all]
        provider: Option<Provider>,
    },
    /// List the directories that the agent may write in unasked
    #[command(subcommand)]
    Project(Project),
    /// Serve the job tools to another agent, over MCP on stdin and stdout
    Mcp {
        /// Confine every job to this project or directory, with no network
        #[arg(long)]
        sandbox: bool,
        /// The agent that `mw setup` has installed this in
        #[arg(long, hide = true)]
        host: Option<Host>,
    },
    /// Give another agent these jobs, and let them wake it
    Setup(Setup),
    /// Answer another agent's hook
    #[command(hide = true)]
    Hook { host: Host },
    /// Pass notices to an adapter, which answers each line of JSON with a line once it has taken it
    #[command(hide = true)]
    Relay {
        /// Print plain lines for this agent's current session instead
        #[arg(long)]
        host: Option<Host>,
    },
    /// Check that everything works on this machine, and say how to mend what does not
    Doctor,
    /// Show the daemon's state
    Status,
    /// Show where files are kept, and what decided that
    Paths,
    /// Check config.toml and print the settings in force, or change one
    #[command(args_conflicts_with_subcommands = true)]
    Config {
        /// Print the file's JSON schema instead
        #[arg(long)]
        schema: bool,
        #[command(subcommand)]
        change: Option<ConfigChange>,
    },
    /// Print the script that completes commands, options and job ids
    Completions { shell: Shell },
    /// Write the man pages into a directory
    Man {
        /// Such as ~/.local/share/man/man1
        directory: PathBuf,
    },
    /// Start, stop, restart or install the daemon
    #[command(subcommand)]
    Daemon(Daemon),
}

impl Command {
    pub fn relays_a_status(&self) -> bool {
        matches!(self, Self::Job(JobCommand::Wait(_)))
            || matches!(self, Self::Job(JobCommand::Run(run)) if run.wait)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Zsh,
    Bash,
    Fish,
}

#[derive(Args)]
pub struct Ask {
    /// @path attaches a file. Every user of this machine can read arguments; a prompt on stdin or in MW_PROMPT stays private
    #[arg(trailing_var_arg = true)]
    pub prompt: Vec<String>,
    /// The permission mode for this turn: plan, manual, cautious, auto or full
    #[arg(long, add = complete::modes())]
    pub mode: Option<Mode>,
    /// Switch the conversation to this model, as `mw model` does
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Switch it to this effort: default, none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// Stop once this turn and the wake turns after it have cost this many US dollars
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<Dollars>,
    /// Attach what is piped in, as text or as an image
    #[arg(long)]
    pub stdin: bool,
    /// If a turn runs, give it the prompt before its next request [default at a terminal]
    #[arg(long, conflicts_with_all = ["mode", "model", "effort", "max_cost", "once"])]
    pub steer: bool,
    /// If a turn runs, wait for its end [default in a pipe]
    #[arg(long, conflicts_with = "steer")]
    pub queue: bool,
    /// For scripts: wait for the agent's jobs and wake turns, refuse all questions, then close the conversation
    #[arg(long)]
    pub once: bool,
    /// End the running turn; its jobs run on
    #[arg(long, conflicts_with_all = ["prompt", "mode", "once", "model", "effort", "max_cost", "stdin", "steer", "queue"])]
    pub interrupt: bool,
    /// Follow this conversation until it closes; a subagent's job runs this
    #[arg(long, hide = true, value_name = "KEY")]
    pub follow_to_close: Option<String>,
}

#[derive(Args)]
pub struct Web {
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    pub no_open: bool,
    /// Switch it off again
    #[arg(long, conflicts_with_all = ["port", "no_open"])]
    pub stop: bool,
}

#[derive(Args)]
pub struct Setup {
    /// [default: each that is installed]
    #[arg(ignore_case = true)]
    pub agent: Option<Host>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Take meanwhile out again
    #[arg(long, conflicts_with_all = ["sandbox", "no_sandbox"])]
    pub remove: bool,
    /// Confine its jobs to the project, with no network; a later setup keeps that
    #[arg(long)]
    pub sandbox: bool,
    /// Undo an earlier --sandbox
    #[arg(long, conflicts_with = "sandbox")]
    pub no_sandbox: bool,
    /// Also have your agents' builds and test runs take turns, by setting queue.auto
    #[arg(long, conflicts_with = "remove")]
    pub auto_queue: bool,
    /// Also let Claude Code list, read and wait for jobs without asking you
    #[arg(long, conflicts_with = "remove")]
    pub allow_reading: bool,
}

#[derive(Subcommand)]
pub enum ConfigChange {
    /// Set a key, and leave the rest of the file as it is
    Set {
        /// Such as model.name
        key: String,
        /// Plain text, or TOML such as true, 30 or '["a", "b"]'
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove a key or a table, so that its default holds
    Unset { key: String },
}

#[derive(Subcommand)]
pub enum HostsChange {
    /// Check the connection to a machine and add it, or change one
    Add {
        /// Any name that `ssh NAME` reaches
        name: String,
        /// Let agents start jobs there
        #[arg(long)]
        agents: bool,
        /// The ssh configuration that knows it, if not the usual one
        #[arg(long, value_name = "FILE")]
        ssh_config: Option<PathBuf>,
        /// Copy meanwhile's programs there without asking, if it lacks them
        #[arg(short, long)]
        yes: bool,
    },
    /// Run an mw command on a machine, such as `mw hosts exec big queue each --slots 8`
    Exec {
        name: String,
        /// What follows `mw` there
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Take a machine off the list; nothing on it changes
    Remove {
        name: String,
        /// Give up its unfinished jobs, which may run on there
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum Project {
    /// Make a directory a project
    Add {
        #[arg(default_value = ".")]
        directory: PathBuf,
    },
    /// Make it an ordinary directory again, and forget its rules
    Remove {
        #[arg(default_value = ".")]
        directory: PathBuf,
    },
    /// List the projects
    List,
}

#[derive(Subcommand)]
pub enum Daemon {
    /// Start the daemon; any other command does so too
    Start,
    /// Stop the daemon, unless jobs run
    Stop {
        /// Stop the running jobs first
        #[arg(long, conflicts_with = "keep_jobs")]
        force: bool,
        /// Leave the jobs running, for the next daemon to take over
        #[arg(long)]
        keep_jobs: bool,
    },
    /// Replace the daemon; jobs carry on
    Restart,
    /// Run it as a systemd user service, from each login on; jobs carry on
    Install {
        /// Take the service out again
        #[arg(long)]
        remove: bool,
    },
}
