//! `mw hook`: what Claude Code and Gemini CLI run at points of a turn, with an event on stdin.

use std::path::{Path, PathBuf};

use mw_client::Client;
use mw_client::print::{self, Outcome};
use mw_config::Roots;
use mw_jobs::tools::spelling::take_directory;
use mw_protocol::request::{Acknowledge, Caller, Deadline, DeliveryMode, Notices};
use mw_protocol::{Context, Delivery};
use mw_text::phrases;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Host, session};

#[derive(Deserialize)]
struct Event {
    session_id: String,
    hook_event_name: String,
    /// Where the session works now.
    cwd: Option<PathBuf>,
    #[serde(default)]
    tool_input: Value,
}

/// Claude Code's server stays in the directory that it was started in, while the session moves on with
/// `cd` or into a worktree. So each call is told the directory. This decides no permission.
fn with_directory(mut input: Value, session: Option<PathBuf>) -> Value {
    let Some(session) = session.filter(|_| input.is_object()) else {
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

pub fn hook(roots: &Roots, host: Host) -> Outcome {
    let Event {
        session_id,
        hook_event_name: event,
        cwd,
        tool_input,
    } = serde_json::from_reader(std::io::stdin().lock()).cannot("read the hook's event")?;
    if event == "PreToolUse" {
        return print::json(&with_directory(tool_input, cwd));
    }
    session::record(roots, &session_id)?;
    let mut client = Client::new(
        roots.clone(),
        Caller::Agent {
            name: host.name().to_owned(),
            key: session_id,
            cwd: None,
        },
    );
    // Forcing another turn is a wake, and draws on the budget for those.
    let forces_a_turn = event == "AfterAgent";
    let request = Notices::new(
        if forces_a_turn {
            DeliveryMode::Push
        } else {
            DeliveryMode::Take
        },
        Deadline::Now,
    );
    // Someone who has never started a job should not get a daemon from a hook.
    let delivery = if roots.database().exists() && event != "SessionStart" {
        client.call(&request)?
    } else {
        Delivery::default()
    };
    if delivery.notices.is_empty() {
        return print::line("{}");
    }
    print::json(&if forces_a_turn {
        json!({"decision": "deny", "reason": phrases::notices(&delivery)})
    } else {
        json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": phrases::notices(&delivery)}})
    })?;
    Ok(client.call(&Acknowledge {
        receipt: delivery.receipt(),
    })?)
}
