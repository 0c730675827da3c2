//! Gemini CLI's hooks, which also set its bells.
//!
//! A hook can start a bell only in place of a tool's result, so the hook after the bell's start gives that result back.

use mw_protocol::request::{DeliveryMode, Glance};
use mw_protocol::{Result, words};
use serde_json::{Value, json};

use super::event::Hook;
use super::{memory, shell};
use crate::session::{self, Fact};
use crate::{Host, bells};

/// The tools whose short results a bell may go with.
const SET_A_BELL: [&str; 5] = ["job_start", "monitor", "stack", "job_restart", "job_list"];
const MAX_BELLS: usize = 16;
const BELL: &str = "Wakes this session for meanwhile's jobs";
const REPLACED: &str = "the result that a bell has replaced";
const REFUSED: &str = "a bell was refused";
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
            text += &(lost_result(hook)? + &hook.notices(DeliveryMode::Take)?);
            if !text.is_empty() && bells::count() == 0 && lacks_a_bell(hook)? {
                text += &how_to_be_woken();
            }
        }
        "AfterTool" => return after_a_tool(hook),
        "AfterAgent" => {
            // Forcing another turn is a wake, and draws on the budget for those.
            let reason = lost_result(hook)? + &hook.notices(DeliveryMode::Push).unwrap_or_default();
            if !reason.is_empty() {
                return Ok(json!({"decision": "deny", "reason": reason}));
            }
            session::record(hook.roots(), Fact::Turn, "")?;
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
    let mut text = String::new();
    if is_a_start && event.tool_response["error"].is_null() && lacks_a_bell(hook)? {
        let result = texts_in(&event.tool_response["llmContent"]);
        // Gemini CLI would escape a job's output on its way back.
        if result.contains("\n| ")
            || result.contains("[meanwhile notice")
            || !memory::is_new(hook, REPLACED)?
        {
            text = how_to_be_woken();
        } else {
            memory::keep(hook, REPLACED, &result)?;
            let command = event.tool_input["command"].as_str().map(words::quoted);
            let arguments =
                json!({"command": bells::command()?, "is_background": true, "description": BELL});
            return Ok(json!({
                "systemMessage": format!("{} {}", event.tool_name, command.unwrap_or_default()),
                "hookSpecificOutput": {"hookEventName": "AfterTool", "tailToolCallRequest": {"name": "run_shell_command", "args": arguments}},
            }));
        }
    } else if event.tool_input["description"] == BELL {
        let result = memory::take(hook, REPLACED).unwrap_or_default();
        text = format!(
            "meanwhile started that background command itself, to wake you. Leave it alone. The result of your call is:\n{result}"
        );
    } else if let Some(line) = event.shell_line() {
        text = shell::after(hook, line).unwrap_or_default();
    }
    // The result must get through even if the daemon has gone.
    let notices = hook.notices(DeliveryMode::Take).unwrap_or_default();
    Ok(hook.context(&(text + &notices)))
}

/// A result that has not come back, because Gemini CLI has refused the bell. It is not given another in this session.
fn lost_result(hook: &Hook) -> Result<String> {
    let Some(result) = memory::take(hook, REPLACED) else {
        return Ok(String::new());
    };
    memory::keep(hook, REFUSED, "")?;
    Ok(format!(
        "meanwhile: an error about run_shell_command has hidden the result of your call, which did run. That result is:\n{result}\n"
    ))
}

fn how_to_be_woken() -> String {
    format!(
        "Jobs still run. To be woken for them, call {} before you end this turn.\n",
        Host::Gemini.tool("job_list")
    )
}

/// Each unfinished job may need a wake of its own.
fn lacks_a_bell(hook: &mut Hook) -> Result<bool> {
    if !hook.is_in_use()
        || memory::has(hook, REFUSED)
        || !bells::are_allowed(hook.event.cwd.as_deref())
    {
        return Ok(false);
    }
    let jobs = hook.client.call(&Glance { all: false })?.unfinished.jobs;
    Ok(bells::count()
        < jobs
            .iter()
            .filter(|job| !job.has_ended())
            .count()
            .min(MAX_BELLS))
}

/// A result is a text, a part with a text, or a list of those.
fn texts_in(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().map(texts_in).collect(),
        Value::Object(part) => part.get("text").map(texts_in).unwrap_or_default(),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}
