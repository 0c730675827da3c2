//! The agents that `mw setup` knows.

use std::path::PathBuf;

use clap::ValueEnum;
use mw_protocol::{Context, Error, Result};

/// What each of them calls our server.
pub const NAME: &str = "meanwhile";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Host {
    Claude,
    Codex,
    Pi,
    Opencode,
    Gemini,
}

impl Host {
    /// Its name, which is that of its program too.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Where it keeps its settings.
    pub fn directory(self) -> Result<PathBuf> {
        let (variable, below_it, below_home) = match self {
            Self::Claude => ("CLAUDE_CONFIG_DIR", "", ".claude"),
            Self::Codex => ("CODEX_HOME", "", ".codex"),
            Self::Pi => ("PI_CODING_AGENT_DIR", "", ".pi/agent"),
            Self::Opencode => ("XDG_CONFIG_HOME", "opencode", ".config/opencode"),
            Self::Gemini => ("GEMINI_CLI_HOME", ".gemini", ".gemini"),
        };
        let moved = std::env::var_os(variable)
            .filter(|path| !path.is_empty())
            .map(|path| PathBuf::from(path).join(below_it));
        moved
            .or_else(|| Some(std::env::home_dir()?.join(below_home)))
            .ok_or_else(|| Error::failed("cannot find your home directory").hint("set HOME"))
    }

    /// Whether it has settings here, or its program is on the `PATH`.
    pub fn is_installed(self) -> bool {
        self.directory().is_ok_and(|directory| directory.is_dir())
            || which::which(self.name()).is_ok()
    }

    /// The name under which its model knows one of our tools.
    pub fn tool(self, name: &str) -> String {
        let prefix = match self {
            Self::Claude => "mcp__plugin_meanwhile_meanwhile__",
            Self::Codex | Self::Pi => "mcp__meanwhile__",
            Self::Opencode => "meanwhile_",
            Self::Gemini => "mcp_meanwhile_",
        };
        format!("{prefix}{name}")
    }

    /// What its user should know before it is set up.
    pub fn remarks(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[
                "Your Bash(…) rules do not apply to jobs. Once you allow job_start, it can run what they deny.",
            ],
            Self::Codex => &[
                "At its next start Codex asks you to trust the new hooks. The tools and wakes work without them.",
            ],
            Self::Gemini => &[
                "So that a job can wake it, this switches on the experimental setting experimental.modelSteering, and sets tools.shell.backgroundCompletionBehavior to inject.",
                "With those, what you type during a turn steers it, and its own background commands wake it too.",
            ],
            Self::Pi | Self::Opencode => &[],
        }
    }
}

/// The whole path of `mw`, as an adapter names it.
pub fn program() -> Result<String> {
    let program = std::env::current_exe().cannot("find mw")?.into_os_string();
    program
        .into_string()
        .map_err(|_| Error::invalid("the path of mw must be UTF-8"))
}
