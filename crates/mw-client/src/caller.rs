//! Who this process speaks for.

use mw_protocol::request::Caller;
use mw_protocol::{Context, OsText, ProcessEnv, Result};
use mw_sys::process::{self, ProcessId};

/// What Claude Code tells its children. For one that outlives `/clear`, it is right only until then.
pub const CLAUDE_SESSION: &str = "CLAUDE_CODE_SESSION_ID";

/// The agent that owns `key`, or else the person at this terminal.
pub fn identify(key: Option<&str>) -> Caller {
    let cwd = std::env::current_dir().unwrap_or_default().into();
    match key.filter(|key| !key.is_empty()) {
        Some(key) => Caller::Agent {
            name: agent_of(key).to_owned(),
            key: key.to_owned(),
            cwd: Some(cwd),
        },
        None => Caller::User {
            terminal: terminal(),
            cwd,
        },
    }
}

/// Keys often read "agent:session". In Claude Code's shell the key is the bare id of its session.
fn agent_of(key: &str) -> &str {
    match std::env::var_os(CLAUDE_SESSION) {
        Some(session) if session == key => "claude",
        _ => key.split(':').next().unwrap_or(key),
    }
}

/// A terminal's number is reused by the next window, but its session's leader is not.
fn terminal() -> Option<String> {
    let this = process::stat(std::process::id()).filter(|this| this.tty_nr != 0)?;
    ProcessId::of(this.session as u32).map(String::from)
}

/// This process's environment, in `directory` if one is given.
pub fn process_env(directory: Option<&std::path::Path>) -> Result<ProcessEnv> {
    let cwd = directory.map_or_else(std::env::current_dir, std::path::absolute);
    Ok(mw_sys::process::own_env(OsText::from(
        cwd.cannot("find the current directory")?,
    )))
}
