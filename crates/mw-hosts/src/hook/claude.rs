//! What only Claude Code needs of its hooks.

use std::io::Write;
use std::path::Path;

use mw_jobs::tools::spelling::take_directory;
use mw_protocol::{Context, Result, words};
use serde_json::{Value, json};

use super::event::{Event, Hook};
use crate::session::{self, Fact};

/// Claude Code's server stays in the directory that it was started in, while the session moves on with
/// `cd` or into a worktree. So each call is told the directory. This decides no permission.
pub fn with_directory(event: &Event) -> Value {
    let mut input = event.tool_input.clone();
    let Some(session) = event.cwd.as_ref().filter(|_| input.is_object()) else {
        return json!({});
    };
    input["cwd"] = match take_directory(&mut input) {
        Some(given) if Path::new(&given).starts_with("~") => given.into(),
        Some(given) => session.join(given).to_string_lossy().into(),
        None if input["cwd"].is_null() || input["cwd"] == "" => session.to_string_lossy().into(),
        None => return json!({}),
    };
    json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": input}})
}

/// Tells the monitor where to look for receipts, and `mw` in Claude Code's own shell whose jobs it starts.
pub fn note_the_session(hook: &Hook) -> Result<()> {
    let Event {
        session_id,
        hook_event_name,
        transcript_path,
        ..
    } = &hook.event;
    session::record(
        hook.roots(),
        Fact::Transcript,
        transcript_path.as_deref().unwrap_or_default(),
    )?;
    let Some(file) =
        std::env::var_os("CLAUDE_ENV_FILE").filter(|_| hook_event_name == "SessionStart")
    else {
        return Ok(());
    };
    let line = format!(
        "export MW_CONVERSATION={}\n",
        words::command_line(&[session_id])
    );
    let opened = std::fs::OpenOptions::new()
        .create(true)
        .append(true)
        .open(file);
    opened
        .and_then(|mut file| file.write_all(line.as_bytes()))
        .cannot("write CLAUDE_ENV_FILE")
}
