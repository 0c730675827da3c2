//! The agents that `mw setup` knows.

use std::path::PathBuf;

use clap::ValueEnum;
use mw_protocol::{Error, Result};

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

    pub fn how_it_hears(self) -> &'static str {
        match self {
            Self::Gemini => {
                "It cannot be woken while idle. It hears of its jobs after a tool call, at the end of a turn, and with your next prompt."
            }
            Self::Opencode => {
                "A job can wake it. The plugin is for opencode 1; opencode 2 does not load it."
            }
            Self::Claude | Self::Codex | Self::Pi => "A job can wake it.",
        }
    }
}
