//! Taking a call as its model meant it. Models write what they know from other agents' tools.
//!
//! What has only one meaning is put into our spelling. What has several is refused, with the change to make.

use mw_protocol::{Error, HumanDuration, Result, words};
use serde_json::{Map, Value, json};

/// The advice for a wait on something that is no job's.
pub const WAIT_AS_A_JOB: &str =
    "for what is no job's, start a job that runs `mw wait` with --file, --pid, --port or --http";

/// Other names for a directory.
const DIRECTORY_NAMES: [&str; 6] = [
    "workdir",
    "directory",
    "dir_path",
    "dir",
    "working_directory",
    "working_dir",
];

/// Other names, each with ours in order of likelihood. A tool that has an argument of that very name keeps it.
const OTHER_NAMES: &[(&[&str], &[&str])] = &[
    (&DIRECTORY_NAMES, &["cwd"]),
    (&["cmd"], &["command"]),
    (
        &[
            "id",
            "ids",
            "job",
            "jobs",
            "job_id",
            "job_ids",
            "name",
            "task_id",
            "shell_id",
            "bash_id",
            "session_id",
        ],
        &["id", "ids"],
    ),
    (&["name", "services"], &["names"]),
    (
        &["timeout_seconds", "wait_seconds"],
        &["wait_seconds", "timeout_seconds"],
    ),
    (&["run_in_background", "is_background"], &["background"]),
    (&["lines", "tail_lines"], &["tail"]),
    (
        &["filter", "pattern", "regex"],
        &["grep", "line", "pattern"],
    ),
    (&["url"], &["http"]),
    (&["times"], &["timestamps"]),
    (&["force"], &["now"]),
    (&["input", "chars"], &["text"]),
    (&["file_path", "filePath"], &["path"]),
    (&["oldString"], &["old_string"]),
    (&["newString"], &["new_string"]),
];

/// These say nothing that a tool of ours could act on, unless it has such an argument.
const IGNORED: [&str; 8] = [
    "description",
    "justification",
    "run_in_background",
    "is_background",
    "background",
    "max_output_tokens",
    "login",
    "prefix_rule",
];

/// How long to wait, in milliseconds. On a start, `timeout_ms` could also be a time limit.
const MILLISECONDS: [&str; 3] = ["yield_time_ms", "delay_ms", "timeout_ms"];

/// The arguments in the spelling of a tool's schema. What is not understood stays, for the parser to refuse.
pub fn respell(given: &Value, schema: &Value) -> Result<Value> {
    let Value::Object(given) = given else {
        return Ok(given.clone());
    };
    let has = |name: &str| schema["properties"].get(name).is_some();
    let (wait, is_a_start) = (
        ["wait_seconds", "timeout_seconds"]
            .into_iter()
            .find(|name| has(name)),
        has("command"),
    );
    let does_not_block = given.get("block") == Some(&Value::Bool(false));
    let mut ours = Map::new();
    for (name, value) in given {
        let name = name.as_str();
        let others = OTHER_NAMES
            .iter()
            .filter(|(others, _)| others.contains(&name));
        let mut candidates = [name]
            .into_iter()
            .chain(others.flat_map(|(_, ours)| ours.iter().copied()));
        let (our_name, value) = match (candidates.find(|name| has(name)), wait) {
            (Some(our_name), _) => (
                our_name,
                convert(our_name, value.clone(), &schema["properties"][our_name])?,
            ),
            (None, _) if IGNORED.contains(&name) || is_blank(value) => continue,
            (None, _) if is_a_start && ["timeout", "timeout_ms"].contains(&name) => {
                return Err(two_meanings(name, wait));
            }
            (None, Some(_)) if name == "timeout" && does_not_block => continue,
            (None, Some(wait)) if name == "timeout" => (wait, with_a_unit(value, wait)?),
            (None, Some(wait))
                if let Some(length) = number(value).filter(|_| MILLISECONDS.contains(&name)) =>
            {
                (wait, json!(length / 1000.0))
            }
            (None, Some(wait)) if name == "block" && value == false => {
                ours.insert(wait.to_owned(), json!(0));
                continue;
            }
            (None, Some(_)) if name == "block" => continue,
            // Every result comes as soon as there is one.
            (None, None) if name == "yield_time_ms" => continue,
            (None, _) => (name, value.clone()),
        };
        let is_decided = Some(our_name) == wait && does_not_block;
        match ours.get(our_name).filter(|earlier| !is_blank(earlier)) {
            Some(_) if is_blank(&value) || is_decided => {}
            Some(earlier) if *earlier != value => {
                return Err(Error::invalid(format!(
                    "`{our_name}` is given twice, under two names and with two values"
                ))
                .hint(format!("give only `{our_name}`")));
            }
            _ => drop(ours.insert(our_name.to_owned(), value)),
        }
    }
    // Codex sends these bytes as they are.
    if given.contains_key("chars") && has("enter") {
        ours.entry("enter").or_insert(false.into());
    }
    Ok(ours.into())
}

/// Takes the directory out of a call's arguments, under whichever name it is. Two that differ are left, and so are refused.
pub fn take_directory(arguments: &mut Value) -> Option<String> {
    let arguments = arguments.as_object_mut()?;
    let is_a_directory = |name: &str| name == "cwd" || DIRECTORY_NAMES.contains(&name);
    let mut given = arguments
        .iter()
        .filter(|(name, value)| is_a_directory(name) && !is_blank(value))
        .map(|(_, value)| value);
    let directory = given.next()?.as_str()?.to_owned();
    if given.any(|other| *other != directory) {
        return None;
    }
    arguments.retain(|name, _| !is_a_directory(name));
    Some(directory)
}

/// The error for an argument that a tool does not have.
pub fn unknown_argument(wrong: &str, known: &[&str]) -> Error {
    let hint = match wrong {
        "file" | "path" | "pid" if known.contains(&"http") => WAIT_AS_A_JOB.to_owned(),
        "pid" if known.contains(&"id") || known.contains(&"ids") => {
            "name the job by its id, which job_list shows beside its pid".to_owned()
        }
        "signal" if known.contains(&"now") => {
            "leave it out; `now` kills at once, and job_control sends any signal".to_owned()
        }
        "args" | "arguments" if known.contains(&"command") => {
            "put them into `command`, which is a whole line".to_owned()
        }
        "ignore_case" | "case_insensitive" => {
            "leave it out, and begin the regex with (?i)".to_owned()
        }
        "limit" if known.contains(&"add_minutes") => {
            "use `add_minutes` for more time, or `max_minutes` for the time in all".to_owned()
        }
        "persistent" => "leave it out, and set `max_minutes`".to_owned(),
        "shell" => "leave it out; for another shell, name that in the command".to_owned(),
        "sandbox_permissions" | "with_escalated_permissions" | "dangerouslyDisableSandbox" => {
            match known.contains(&"needs") {
                true => "use `needs`".to_owned(),
                false => "leave it out; a call cannot change its sandbox".to_owned(),
            }
        }
        _ if (wrong == "cwd" || DIRECTORY_NAMES.contains(&wrong)) && known.contains(&"command") => {
            "leave it out, and begin the command with `cd`".to_owned()
        }
        _ => match mw_config::nearest(wrong, known) {
            Some(right) => format!("use `{right}`"),
            None => format!("leave it out; the arguments are: {}", known.join(", ")),
        },
    };
    Error::invalid(format!("unknown argument {}", words::quoted(wrong))).hint(hint)
}

fn two_meanings(name: &str, wait: Option<&str>) -> Error {
    let to_wait = wait
        .map(|wait| format!(", or `{wait}` for how long this call waits"))
        .unwrap_or_default();
    Error::invalid(format!(
        "`{name}` has more than one meaning here, so nothing was started"
    ))
    .hint(format!(
        "use `max_minutes` for the time after which the job is stopped{to_wait}"
    ))
}

/// One agent counts a `timeout` in seconds, and another in milliseconds.
fn with_a_unit(value: &Value, wait: &str) -> Result<Value> {
    match (number(value), value.as_str().and_then(seconds_in)) {
        (Some(0.0), _) => Ok(json!(0)),
        (None, Some(seconds)) => Ok(seconds),
        _ => Err(
            Error::invalid("`timeout` could be in seconds or in milliseconds")
                .hint(format!("use `{wait}`")),
        ),
    }
}

fn seconds_in(text: &str) -> Option<Value> {
    Some(json!(
        text.parse::<HumanDuration>().ok()?.duration().as_secs_f64()
    ))
}

fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// A value in the type that its schema has, if it plainly stands for one.
fn convert(name: &str, value: Value, schema: &Value) -> Result<Value> {
    let kind = schema["type"].as_str().unwrap_or_default();
    // Some hosts pass every value on as text.
    let value = match value
        .as_str()
        .filter(|_| kind != "string")
        .and_then(|text| serde_json::from_str(text).ok())
    {
        Some(Value::Array(_) | Value::Bool(_) | Value::Null) if kind == "object" => value,
        Some(Value::Number(_)) if name == "watch" => value,
        Some(parsed) => parsed,
        None => value,
    };
    Ok(match (name, kind, value) {
        (.., value) if is_blank(&value) => value,
        ("command", _, Value::Array(parts)) if let Some(line) = as_a_line(&parts) => line.into(),
        ("id", _, Value::Array(mut ids)) if ids.len() == 1 => as_text(ids.swap_remove(0)),
        ("id", _, Value::Array(ids)) => ids.into_iter().map(as_text).collect(),
        ("id" | "name" | "text" | "signal", "string", value) => as_text(value),
        ("watch", _, Value::String(pattern)) => json!({"pattern": pattern}),
        ("ready", _, port @ Value::Number(_)) => json!({"port": port}),
        ("ready", _, Value::String(text)) => {
            let is_a_url = ["http://", "https://", "localhost:", "127.0.0.1:"]
                .iter()
                .any(|start| text.starts_with(start));
            let is_a_path = text.starts_with('/')
                && !text[1..].ends_with('/')
                && !text.contains([' ', '|', '\\']);
            json!({if is_a_url || is_a_path { "http" } else { "line" }: text})
        }
        ("env", _, variables @ Value::Object(_)) => variables,
        (_, "object", fields @ Value::Object(_)) => respell(&fields, schema)?,
        (_, "array", Value::Array(items)) => items.into_iter().map(as_text).collect(),
        (_, "array", one) => json!([as_text(one)]),
        (_, "number", Value::String(text)) if let Some(seconds) = seconds_in(&text) => {
            match name.rsplit('_').next() {
                Some("seconds") => seconds,
                Some("minutes") => json!(seconds.as_f64().unwrap_or_default() / 60.0),
                _ => text.into(),
            }
        }
        (_, "integer", Value::Number(number))
            if let Some(whole) = number
                .as_f64()
                .filter(|number| number.fract() == 0.0 && number.abs() < 1e15) =>
        {
            json!(whole as i64)
        }
        (.., value) => value,
    })
}

/// A program with its arguments, as a line for bash.
fn as_a_line(parts: &[Value]) -> Option<String> {
    let parts: Vec<&str> = parts.iter().map(Value::as_str).collect::<Option<_>>()?;
    Some(match parts[..] {
        [line] | ["bash" | "sh" | "/bin/bash", "-c" | "-lc", line] => line.to_owned(),
        _ => words::command_line(&parts),
    })
}

fn as_text(value: Value) -> Value {
    if value.is_number() {
        value.to_string().into()
    } else {
        value
    }
}
