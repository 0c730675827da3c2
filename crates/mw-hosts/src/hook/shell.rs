//! The host's own shell. A line that should be a job is turned away once, and a slow one gets advice.
//!
//! No line is rewritten or allowed, since the host would then check the user's rules against another line, or not at all.

use std::time::Duration;

use mw_client::{Connection, launcher};
use mw_config::Config;
use mw_policy::{Linger, Replacement, Survey};
use mw_protocol::request::{Usual, Usually};
use mw_protocol::{HumanDuration, Result, words};
use serde_json::{Value, json};

use super::event::Hook;
use super::memory;
use super::patience::within;
use crate::Host;

const MAX_CALLS: usize = 4;
/// Every ordinary line waits for this if the daemon is busy.
const PATIENCE_FOR_ADVICE: Duration = Duration::from_millis(25);

pub fn before(hook: &Hook, line: &str) -> Result<Value> {
    if !is_on(hook)? {
        return Ok(json!({}));
    }
    let survey = mw_policy::survey(line);
    if survey.jobs.is_empty() {
        // Gemini CLI takes advice only after a call.
        let advice = (hook.host != Host::Gemini).then(|| advice_on(hook, line, survey));
        return Ok(hook.context(&advice.transpose()?.unwrap_or_default()));
    }
    // If that cannot be remembered, the line would be turned away for ever. So it goes through.
    if !memory::is_new(hook, &format!("denied {}", line.trim()))? {
        return Ok(json!({}));
    }
    let reason = denial(hook, &survey);
    Ok(match hook.host {
        Host::Gemini => json!({"decision": "deny", "reason": reason}),
        _ => json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
        }}),
    })
}

/// The advice on a line that has run.
pub fn after(hook: &Hook, line: &str) -> Result<String> {
    match is_on(hook)? {
        true => advice_on(hook, line, mw_policy::survey(line)),
        false => Ok(String::new()),
    }
}

fn is_on(hook: &Hook) -> Result<bool> {
    Ok(Config::load(&hook.roots().config_file())?.agents.shell_hook)
}

fn denial(hook: &Hook, survey: &Survey) -> String {
    let why = match survey.jobs.iter().map(|job| job.reason).max() {
        Some(Linger::Serves) => {
            "starts a server or a watcher, which would block your shell or be left behind"
        }
        Some(Linger::Follows) => "never ends. A monitor sends you each line as a notice",
        Some(Linger::StaysBehind) => "leaves a process behind that nobody would watch or stop",
        Some(Linger::Polls) | None => {
            "sleeps until something happens. As a job it leaves you free, and a notice reports its end"
        }
    };
    let mut text =
        format!("meanwhile: this line was not run, since it {why}. Call this instead:\n");
    for Replacement { reason, command } in survey.jobs.iter().take(MAX_CALLS) {
        text += &match reason {
            Linger::Serves => call(hook, "job_start", command, json!({"service": true})),
            Linger::Follows => call(hook, "monitor", command, json!({})),
            Linger::StaysBehind | Linger::Polls => call(hook, "job_start", command, json!({})),
        };
    }
    if survey.jobs.len() > MAX_CALLS {
        text += "Start the others likewise.\n";
    }
    if survey.has_more {
        text += "The line's other commands were not run either.\n";
    }
    if survey.jobs.iter().any(|job| job.reason == Linger::Polls) {
        text += &format!(
            "If you are waiting for a job, call {} in place of that.\n",
            hook.host.tool("job_wait")
        );
    }
    text + "If the line must run in your shell, send it again unchanged, and meanwhile will not stop it."
}

fn call(hook: &Hook, tool: &str, command: &str, mut arguments: Value) -> String {
    arguments["command"] = command.into();
    if let Some(directory) = directory(hook) {
        arguments["cwd"] = directory.into();
    }
    format!("{} {arguments}\n", hook.host.tool(tool))
}

/// Where the call asks to run, in the words of Codex, opencode or Gemini CLI.
fn directory(hook: &Hook) -> Option<&str> {
    ["workdir", "dir_path"]
        .iter()
        .find_map(|key| hook.event.tool_input[key].as_str())
}

/// Asks a daemon that runs already. Without one, nothing is known.
fn advice_on(hook: &Hook, line: &str, survey: Survey) -> Result<String> {
    let Some(cwd) = &hook.event.cwd else {
        return Ok(String::new());
    };
    let request = Usual {
        directory: directory(hook)
            .map_or(cwd.clone(), |below| cwd.join(below))
            .into(),
        commands: std::iter::once(line.to_owned())
            .chain(survey.commands)
            .collect(),
    };
    let (roots, caller) = (hook.roots().clone(), hook.client.caller.clone());
    let ask = move || {
        Connection::new(launcher::find(&roots)?)
            .call(&caller, &request)
            .ok()?
    };
    let Ok(Some(Usually {
        command,
        seconds,
        is_heavy,
    })) = within(PATIENCE_FOR_ADVICE, move || Ok(ask()))
    else {
        return Ok(String::new());
    };
    if !memory::is_new(hook, &format!("advised {command}"))? {
        return Ok(String::new());
    }
    let (load, arguments) = match is_heavy {
        true => (
            " and much of this machine, which other agents share",
            json!({"queue": "heavy"}),
        ),
        false => ("", json!({})),
    };
    Ok(format!(
        "meanwhile: {} usually takes {}{load}. Next time make it a job, and work on until its notice comes:\n{}",
        words::quoted(&command),
        HumanDuration::seconds(seconds.round() as u32),
        call(hook, "job_start", line, arguments),
    ))
}
