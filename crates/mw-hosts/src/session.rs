//! Claude Code and Gemini CLI tell only their hooks which session is the current one. A hook writes
//! it down under the agent's process, where that agent's other children find it.

use std::path::PathBuf;

use mw_config::Roots;
use mw_protocol::Result;
use mw_sys::process::{self, ProcessId};

use crate::Host;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "fish", "ash", "ksh"];

/// The agent that started us, perhaps through a shell.
pub fn agent_process() -> Option<ProcessId> {
    process::ancestors(std::process::id())
        .find(|stat| !SHELLS.contains(&stat.comm.as_str()))
        .map(|stat| (&stat).into())
}

/// What is written down about an agent's process.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Fact {
    /// Its session's.
    Id,
    /// The file that it writes the session to.
    Transcript,
    /// [`UNDER_WAY`], or empty while it is idle.
    Turn,
    /// Empty. The bell that is to ring next holds a lock on it.
    Bell,
}

pub const UNDER_WAY: &str = "under way";

pub fn file(roots: &Roots, fact: Fact) -> Option<PathBuf> {
    let name = match (agent_process()?, fact) {
        (agent, Fact::Id) => agent.to_string(),
        (agent, _) => format!("{agent}+{}", <&str>::from(fact)),
    };
    Some(roots.sessions_dir().join(name))
}

pub fn read(roots: &Roots, fact: Fact) -> Option<String> {
    std::fs::read_to_string(file(roots, fact)?)
        .ok()
        .filter(|text| !text.is_empty())
}

pub fn current(roots: &Roots, host: Host) -> Option<String> {
    let from_variable = || {
        std::env::var(mw_client::caller::CLAUDE_SESSION)
            .ok()
            .filter(|_| host == Host::Claude)
    };
    read(roots, Fact::Id)
        .or_else(from_variable)
        .filter(|id| !id.is_empty())
}

pub fn record(roots: &Roots, fact: Fact, text: &str) -> Result<()> {
    let Some(file) =
        file(roots, fact).filter(|file| std::fs::read_to_string(file).unwrap_or_default() != text)
    else {
        return Ok(());
    };
    let has_exited = |name: String| {
        let agent = name.split('+').next().unwrap_or_default().to_owned();
        ProcessId::try_from(agent).is_ok_and(|agent| !agent.is_alive())
    };
    for other in std::fs::read_dir(roots.sessions_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        if other.file_name().into_string().is_ok_and(has_exited) {
            // At worst a needless file stays.
            let _ = std::fs::remove_file(other.path());
        }
    }
    mw_config::replace_file(&file, text.as_bytes())
}
