//! `mw hook`: what other agents run at points of a turn, with an event on stdin and the answer on stdout.
//!
//! A hook never stands in its host's way. If it fails or is late, it answers with nothing, and succeeds.

mod claude;
mod event;
mod gemini;
mod memory;
mod patience;
mod shell;

use std::time::Duration;

use mw_client::Client;
use mw_client::print::{self, Failure, Outcome};
use mw_config::Roots;
use mw_protocol::request::{Acknowledge, DeliveryMode};
use mw_protocol::{Context, Receipt, Result};
use serde_json::{Value, json};

use self::event::{Event, Hook};
use self::patience::within;
use crate::Host;
use crate::session::{self, Fact};

/// Long enough for a daemon to start.
const PATIENCE: Duration = Duration::from_secs(5);
/// The shell's parser may backtrack without end.
const PATIENCE_BEFORE_A_SHELL: Duration = Duration::from_secs(1);

/// Answers the event on stdin.
pub fn hook(roots: Result<Roots>, host: Host) -> Outcome {
    let (answer, hook) = match answer(roots, host) {
        Ok((answer, hook)) => (answer, Some(hook)),
        Err(error) => {
            print::error(&error);
            (json!({}), None)
        }
    };
    match (print::json(&answer), hook) {
        (
            Ok(()),
            Some(Hook {
                mut client,
                receipt,
                ..
            }),
        ) if !receipt.is_empty() => {
            // At worst the notices come again.
            let _ = within(PATIENCE, move || client.call(&Acknowledge { receipt }));
        }
        (Err(Failure::Error(error)), _) => print::error(&error),
        _ => {}
    }
    Ok(())
}

fn answer(roots: Result<Roots>, host: Host) -> Result<(Value, Hook)> {
    let event: Event =
        serde_json::from_reader(std::io::stdin().lock()).cannot("read the hook's event")?;
    let patience = match &*event.hook_event_name {
        "PreToolUse" | "BeforeTool" => PATIENCE_BEFORE_A_SHELL,
        _ => PATIENCE,
    };
    let mut hook = Hook {
        host,
        client: Client::new(roots?, event.caller(host)),
        event,
        receipt: Receipt::default(),
    };
    within(patience, move || Ok((dispatch(&mut hook)?, hook)))
}

fn dispatch(hook: &mut Hook) -> Result<Value> {
    let name = hook.event.hook_event_name.clone();
    if name == "PreToolUse" || name == "BeforeTool" {
        return match hook.event.shell_line() {
            Some(line) => shell::before(hook, line),
            None if hook.event.tool_name == "Bash" || hook.host != Host::Claude => Ok(json!({})),
            None => Ok(claude::with_directory(&hook.event)),
        };
    }
    // The other hosts serve many sessions from one process, or follow the session in their adapter.
    if matches!(hook.host, Host::Claude | Host::Gemini) {
        session::record(hook.roots(), Fact::Id, &hook.event.session_id)?;
    }
    if hook.host == Host::Claude {
        claude::note_the_session(hook)?;
    }
    let text = match &*name {
        _ if hook.host == Host::Gemini => return gemini::answer(hook),
        "SessionStart" => hook.briefing()?,
        // A subagent must not take the news that its parent waits for.
        _ if hook.event.agent_id.is_some() => String::new(),
        _ => hook.notices(DeliveryMode::Take)?,
    };
    Ok(hook.context(&text))
}
