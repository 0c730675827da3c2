//! Only the end of a background command of its own shell can wake Gemini CLI. A bell is such a command, and rings once.

use std::fs;
use std::path::Path;

use mw_protocol::{Result, words};
use mw_sys::process;
use serde_json::{Value, json};

use crate::host::program;
use crate::{Host, merge, session};

/// Our file that allows bells, in Gemini CLI's directory.
pub const POLICY: &str = "policies/meanwhile.toml";
const ARGUMENTS: [&str; 3] = ["relay", "--host", "gemini"];
const SHELL: &str = "run_shell_command";

pub fn command() -> Result<String> {
    Ok(format!(
        "{} {}",
        words::command_line(&[program()?]),
        ARGUMENTS.join(" ")
    ))
}

/// Those of the agent that has started us.
pub fn count() -> usize {
    let below = session::agent_process().map(|agent| process::descendants(agent.pid));
    let is_a_bell = |stat: &process::Stat| {
        process::arguments(stat.pid as u32)
            .get(1..)
            .is_some_and(|rest| rest == ARGUMENTS)
    };
    below
        .unwrap_or_default()
        .iter()
        .filter(|stat| is_a_bell(stat))
        .count()
}

/// Whether Gemini CLI would start a bell unasked, and be woken by it, as far as the user's and the project's files tell.
pub fn are_allowed(project: Option<&Path>) -> bool {
    let (Ok(home), Ok(command)) = (Host::Gemini.directory(), command()) else {
        return false;
    };
    let text = |file: &Path| fs::read_to_string(file).unwrap_or_default();
    let keys = json!({"experimental.modelSteering": 0, "tools.exclude": 0, "tools.core": 0});
    let settings =
        |directory: &Path| merge::values_in(&text(&directory.join("settings.json")), &keys);
    let forbids = |directory: &Path| {
        let mut policies = fs::read_dir(directory.join("policies"))
            .into_iter()
            .flatten()
            .flatten();
        hides_the_shell(&settings(directory))
            || policies.any(|file| denies_the_shell(&text(&file.path())))
    };
    text(&home.join(POLICY)).contains(&json!(command).to_string())
        && settings(&home)["experimental.modelSteering"] == true
        && !forbids(&home)
        && !project.is_some_and(|project| forbids(&project.join(".gemini")))
}

fn hides_the_shell(settings: &Value) -> bool {
    settings["experimental.modelSteering"] == false
        || names_the_shell(&settings["tools.exclude"])
        || (settings["tools.core"].is_array() && !names_the_shell(&settings["tools.core"]))
}

fn denies_the_shell(policy: &str) -> bool {
    let policy: Value = toml::from_str(policy).unwrap_or_default();
    policy["rule"].as_array().into_iter().flatten().any(|rule| {
        let is_narrow = ["commandPrefix", "commandRegex", "argsPattern", "mcpName"]
            .iter()
            .any(|key| !rule[key].is_null());
        rule["decision"] == "deny" && names_the_shell(&rule["toolName"]) && !is_narrow
    })
}

fn names_the_shell(tools: &Value) -> bool {
    match tools {
        Value::Array(each) => each.iter().any(names_the_shell),
        one => [SHELL, "ShellTool", "*"].iter().any(|name| one == name),
    }
}
