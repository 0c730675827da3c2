//! Claude Code and Gemini CLI tell only their hooks which session is the current one. A hook writes
//! it down under the agent's process, where that agent's other children find it.

use std::path::PathBuf;

use mw_config::Roots;
use mw_protocol::Result;
use mw_sys::process::{self, ProcessId};

use crate::Host;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "fish", "ash", "ksh"];
/// It is right until `/clear`.
pub const CLAUDE_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";

/// The agent that started us, perhaps through a shell.
pub fn agent_process() -> Option<ProcessId> {
    process::ancestors(std::process::id())
        .find(|stat| !SHELLS.contains(&stat.comm.as_str()))
        .map(|stat| (&stat).into())
}

fn file(roots: &Roots) -> Option<PathBuf> {
    Some(roots.sessions_dir().join(agent_process()?.to_string()))
}

pub fn current(roots: &Roots, host: Host) -> Option<String> {
    let from_variable = || {
        std::env::var(CLAUDE_VARIABLE)
            .ok()
            .filter(|_| host == Host::Claude)
    };
    file(roots)
        .and_then(|file| std::fs::read_to_string(file).ok())
        .or_else(from_variable)
        .filter(|id| !id.is_empty())
}

pub fn record(roots: &Roots, id: &str) -> Result<()> {
    let Some(file) =
        file(roots).filter(|file| !std::fs::read_to_string(file).is_ok_and(|known| known == id))
    else {
        return Ok(());
    };
    let has_exited = |name: String| ProcessId::try_from(name).is_ok_and(|agent| !agent.is_alive());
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
    mw_config::replace_file(&file, id.as_bytes())
}
