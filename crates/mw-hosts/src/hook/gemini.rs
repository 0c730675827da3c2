//! Gemini CLI's hooks, which also set its bells.
//!
//! Only the end of a background command of its own shell can wake Gemini CLI. A bell is such a command, and rings once.
//! A hook can start one only in place of a tool's result, so the hook after the bell's start gives that result back.

use mw_protocol::request::{DeliveryMode, Glance};
use mw_protocol::{RequestId, Result};
use mw_sys::process;
use serde_json::{Value, json};

use super::event::Hook;
use super::{memory, shell};
use crate::session::{self, Fact};
use crate::{Host, plan};

/// The tools whose short results a bell may go with.
const SET_A_BELL: [&str; 5] = ["job_start", "monitor", "stack", "job_restart", "job_list"];
const MAX_BELLS: usize = 16;
const BRIEFING_DUE: &str = "a briefing is due";

pub fn answer(hook: &mut Hook) -> Result<Value> {
    let mut text = String::new();
    match &*hook.event.hook_event_name.clone() {
        "SessionStart" => {
            session::record(hook.roots(), Fact::Turn, "")?;
            // It would drop a text that this gives after `/clear`.
            memory::keep(hook, BRIEFING_DUE, "")?;
        }
        // It announces each look at the history's length as automatic, also those that lead to no summary.
        "PreCompress" if hook.event.trigger.as_deref() == Some("manual") => {
            memory::keep(hook, BRIEFING_DUE, "")?;
        }
        "BeforeAgent" => {
            session::record(hook.roots(), Fact::Turn, session::UNDER_WAY)?;
            if memory::take(hook, BRIEFING_DUE).is_some() {
                text = hook.briefing()?;
            }
            text += &hook.notices(DeliveryMode::Take)?;
            if !text.is_empty() && bells() == 0 && lacks_a_bell(hook)? {
                text += &format!(
                    "Other jobs still run. To be woken for them, call {} before you end this turn.\n",
                    Host::Gemini.tool("job_list")
                );
            }
        }
        "AfterTool" => return after_a_tool(hook),
        "AfterAgent" => {
            // Forcing another turn is a wake, and draws on the budget for those.
            let notices = hook.notices(DeliveryMode::Push);
            match notices {
                Ok(reason) if !reason.is_empty() => {
                    return Ok(json!({"decision": "deny", "reason": reason}));
                }
                _ => session::record(hook.roots(), Fact::Turn, "")?,
            }
        }
        "PreCompress" => {}
        _ => text = hook.notices(DeliveryMode::Take)?,
    }
    Ok(hook.context(&text))
}

fn after_a_tool(hook: &mut Hook) -> Result<Value> {
    let event = hook.event.clone();
    let is_a_start = SET_A_BELL
        .iter()
        .any(|tool| Host::Gemini.tool(tool) == event.tool_name);
    if is_a_start && event.tool_response["error"].is_null() && lacks_a_bell(hook)? {
        let description = format!("Wakes this session for its jobs ({})", RequestId::fresh().0);
        memory::keep(
            hook,
            &description,
            &texts_in(&event.tool_response["llmContent"]),
        )?;
        let arguments = json!({"command": plan::bell_command()?, "is_background": true, "description": description});
        return Ok(json!({"hookSpecificOutput": {
            "hookEventName": "AfterTool", "tailToolCallRequest": {"name": "run_shell_command", "args": arguments},
        }}));
    }
    let replaced = event.tool_input["description"]
        .as_str()
        .and_then(|subject| memory::take(hook, subject));
    let text = match (replaced, event.shell_line()) {
        (Some(result), _) => format!(
            "meanwhile started that background command itself, to wake you. Leave it alone. The result of your call is:\n{result}"
        ),
        (None, Some(line)) => shell::after(hook, line).unwrap_or_default(),
        (None, None) => String::new(),
    };
    // The result must get through even if the daemon has gone.
    let notices = hook.notices(DeliveryMode::Take).unwrap_or_default();
    Ok(hook.context(&(text + &notices)))
}

/// Each unfinished job may need a wake of its own.
fn lacks_a_bell(hook: &mut Hook) -> Result<bool> {
    if !plan::allows_bells() || !hook.is_in_use() {
        return Ok(false);
    }
    let jobs = hook.client.call(&Glance { all: false })?.unfinished.jobs;
    Ok(bells()
        < jobs
            .iter()
            .filter(|job| !job.has_ended())
            .count()
            .min(MAX_BELLS))
}

fn bells() -> usize {
    let below = session::agent_process().map(|agent| process::descendants(agent.pid));
    let is_a_bell = |stat: &process::Stat| {
        process::arguments(stat.pid as u32)
            .get(1..)
            .is_some_and(|rest| rest == plan::BELL_ARGUMENTS)
    };
    below
        .unwrap_or_default()
        .iter()
        .filter(|stat| is_a_bell(stat))
        .count()
}

/// A result is a text, a part with a text, or a list of those.
fn texts_in(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().map(texts_in).collect(),
        Value::Object(part) => part.get("text").map(texts_in).unwrap_or_default(),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}
