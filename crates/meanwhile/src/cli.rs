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
        /// Start with the jobs of every conversation shown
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
    /// Serve the daemon of another machine, which runs this command through ssh
    #[command(hide = true)]
    Link,
    /// Give the agent a prompt; without a prompt, follow the conversation
    Ask(Ask),
    /// Print the plugin that makes `, TEXT` a prompt; load it with eval "$(mw init zsh)"
    Init { shell: Shell },
    /// Print the messages waiting for this terminal; the shell plugins run this
    #[command(hide = true)]
    Bulletins,
    /// Keep this login session open while jobs run; `mw` starts this itself
    #[command(hide = true, name = mw_client::login::COMMAND)]
    KeepLogin,
    /// Enter the agent's shell, or attach to the command still running there
    Shell,
    /// Close this conversation and begin another
    New,
    /// Show this conversation
    History {
        /// Also show what the tools returned
        #[arg(short, long)]
        verbose: bool,
    },
    /// Summarise this conversation now, to free the model's context
    Compact,
    /// Delete a conversation, with its jobs, logs, images and undo history
    Forget {
        /// An id from `mw resume`, such as c3, or a conversation key
        #[arg(value_name = "CONVERSATION")]
        id: String,
    },
    /// Continue an earlier conversation in this terminal
    Resume {
        /// Such as c3 [default: choose from a list]
        id: Option<String>,
    },
    /// Find what was said or run in any conversation
    Search {
        /// Words that must all occur; the start of a word is enough
        #[arg(required = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Show what the last turn changed in the project
    Diff,
    /// Undo the last turn's changes; repeat to undo the turn before
    Undo {
        /// Also overwrite files that you or a job have changed since that turn
        #[arg(long)]
        force: bool,
    },
    /// Reverse the last undo
    Redo {
        /// Also overwrite files that you have changed since the undo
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
        /// How much the model reasons: default, none, minimal, low, medium, high, xhigh or max
        #[arg(long, value_name = "LEVEL")]
        effort: Option<Effort>,
    },
    /// List the provider's models
    Models,
    /// Store a provider's API key, from a hidden prompt or from stdin
    Login {
        /// anthropic, openai, openai-chat, gemini or ollama [default: the configured one]
        provider: Option<Provider>,
    },
    /// Forget a stored API key
    Logout {
        /// [default: all]
        provider: Option<Provider>,
    },
    /// List the projects: directories that the agent may write in without asking
    #[command(subcommand)]
    Project(Project),
    /// Serve the job tools to another agent, over MCP on stdin and stdout
    Mcp {
        /// Confine every job to this project or directory, with no network
        #[arg(long)]
        sandbox: bool,
        /// The agent that runs this server; `mw setup` sets this option
        #[arg(long, hide = true)]
        host: Option<Host>,
    },
    /// Set up another agent to run jobs and be woken by them
    Setup(Setup),
    /// Answer another agent's hook
    #[command(hide = true)]
    Hook { host: Host },
    /// Pass notices to an adapter as lines of JSON; the adapter acknowledges each with a line
    #[command(hide = true)]
    Relay {
        /// Print plain lines for this agent's current session instead
        #[arg(long)]
        host: Option<Host>,
    },
    /// Check that everything works on this machine, and say how to fix what does not
    Doctor,
    /// Show the daemon's state
    Status,
    /// Show where files are kept, and why there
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
    /// Switch the conversation to this effort: default, none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// Stop once this turn, and later turns that jobs start, have cost this many US dollars
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<Dollars>,
    /// Attach what is piped in, as text or as an image
    #[arg(long)]
    pub stdin: bool,
    /// If a turn is running, add the prompt to that turn's next model request [default at a terminal]
    #[arg(long, conflicts_with_all = ["mode", "model", "effort", "max_cost", "once"])]
    pub steer: bool,
    /// If a turn is running, wait until it ends [default in a pipe]
    #[arg(long, conflicts_with = "steer")]
    pub queue: bool,
    /// For scripts: wait for the agent's jobs and the turns they start, refuse all questions, then close the conversation
    #[arg(long)]
    pub once: bool,
    /// End the running turn; its jobs keep running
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
    /// Switch the web page and the HTTP API off
    #[arg(long, conflicts_with_all = ["port", "no_open"])]
    pub stop: bool,
}

#[derive(Args)]
pub struct Setup {
    /// [default: every installed agent]
    #[arg(ignore_case = true)]
    pub agent: Option<Host>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Remove meanwhile from the agent's configuration
    #[arg(long, conflicts_with_all = ["sandbox", "no_sandbox"])]
    pub remove: bool,
    /// Confine the agent's jobs to the project, with no network; later setups keep this choice
    #[arg(long)]
    pub sandbox: bool,
    /// Undo an earlier --sandbox
    #[arg(long, conflicts_with = "sandbox")]
    pub no_sandbox: bool,
    /// Also queue your agents' builds and test runs, by setting queue.auto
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
    /// Remove a key or a table, so that its default applies
    Unset { key: String },
}

#[derive(Subcommand)]
pub enum HostsChange {
    /// Add a machine or change its options, after checking the connection
    Add {
        /// Any name that `ssh NAME` reaches
        name: String,
        /// Let agents start jobs there
        #[arg(long)]
        agents: bool,
        /// The ssh config file to use for this machine, if not the usual one
        #[arg(long, value_name = "FILE")]
        ssh_config: Option<PathBuf>,
        /// If the machine lacks meanwhile's programs, copy them there without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// Run an mw command on a machine, such as `mw hosts exec big queue each --slots 8`
    Exec {
        name: String,
        /// The arguments for `mw` on that machine
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Take a machine off the list; nothing on it changes
    Remove {
        name: String,
        /// Stop tracking its unfinished jobs, which may keep running there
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
    /// Make a project an ordinary directory again, and forget its rules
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
    /// Stop the daemon, unless jobs are running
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
    /// Run the daemon as a systemd user service that starts at login; jobs carry on
    Install {
        /// Uninstall the service
        #[arg(long)]
        remove: bool,
    },
}
