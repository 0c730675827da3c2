//! The tools' arguments, and parsing them.

use std::collections::BTreeMap;

use mw_protocol::{
    Condition, Error, HumanDuration, JobRef, Lifetime, MemorySize, RestartPolicy, Result, Retries,
    StopOrder, StopSignal, WrittenPort, words,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::spelling::unknown_argument;

/// Arguments for which an empty text is a value.
const MAY_BE_EMPTY: [&str; 4] = ["text", "content", "old_string", "new_string"];
/// Arguments for which 0 is no value.
const NEVER_ZERO: [&str; 17] = [
    "since",
    "until",
    "port",
    "add_minutes",
    "stall",
    "max_minutes",
    "max_wakes",
    "tail",
    "limit",
    "retry",
    "retry_delay",
    "in",
    "every",
    "memory",
    "cpus",
    "pids",
    "slots",
];

// The comments on these fields are what models read. A `cwd` is taken out, and applied to the call, before they are parsed.

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobStart {
    pub command: String,
    pub cwd: Option<String>,
    /// Starting a name that already runs returns that job
    pub name: Option<String>,
    /// A server or watcher, which runs until stopped
    #[serde(default)]
    pub service: bool,
    /// Time limit; default 60, or 480 for a service
    pub max_minutes: Option<f64>,
    /// conversation: stop it when this session ends
    #[schemars(with = "Option<String>", extend("enum" = ["daemon", "conversation"]))]
    pub lifetime: Option<Lifetime>,
    /// A notice when a line matches; once, or up to 3 times
    pub watch: Option<WatchOption>,
    /// Return only when one of these holds
    pub ready: Option<Ready>,
    /// Give it a terminal, for job_input
    #[serde(default)]
    pub tty: bool,
    /// Default TERM
    #[schemars(with = "Option<String>")]
    pub stop_signal: Option<StopSignal>,
    /// parent: a stop lets it end its own children first
    #[schemars(with = "Option<String>", extend("enum" = ["all", "parent"]))]
    pub stop_order: Option<StopOrder>,
    /// "auto" or a number: it gets $PORT, and is ready once it listens
    #[schemars(with = "Option<String>")]
    pub port: Option<WrittenPort>,
    #[schemars(with = "Option<String>", extend("enum" = ["never", "on-failure", "always"]))]
    pub restart: Option<RestartPolicy>,
    /// NAME=VALUE
    #[schemars(with = "Option<Vec<String>>")]
    pub env: Option<Variables>,
    pub env_file: Option<String>,
    /// Run when it is stopped
    pub stop_command: Option<String>,
    /// Take turns with all agents' jobs there. Use "heavy" for builds and tests
    pub queue: Option<String>,
    pub priority: Option<i32>,
    /// Jobs that must succeed, or be ready, first
    #[schemars(with = "Vec<String>")]
    #[serde(default)]
    pub after: Vec<JobRef>,
    /// After a failure: a number, or "forever"
    #[schemars(with = "Option<String>")]
    pub retry: Option<Retries>,
    #[schemars(with = "Option<String>")]
    pub retry_delay: Option<HumanDuration>,
    /// Start later, such as 10m
    #[serde(rename = "in")]
    #[schemars(with = "Option<String>")]
    pub delay: Option<HumanDuration>,
    /// Such as 02:00
    pub at: Option<String>,
    /// Repeat; a notice when the exit code changes
    #[schemars(with = "Option<String>")]
    pub every: Option<HumanDuration>,
    pub cron: Option<String>,
    /// Limit, such as 2G
    #[schemars(with = "Option<String>")]
    pub memory: Option<MemorySize>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    /// A notice when silent and idle this long; default 10m
    #[schemars(with = "Option<String>")]
    pub stall: Option<HumanDuration>,
    /// Tell the user of its end
    #[serde(default)]
    pub notify: bool,
    /// Run there, in a copy of the workspace
    pub host: Option<String>,
    /// Globs to copy back from host
    #[serde(default)]
    pub fetch: Vec<String>,
    #[serde(default)]
    pub slurm: bool,
    /// Slurm options
    pub sbatch: Option<String>,
    /// One job for each, in place of {}; one notice
    #[serde(default)]
    pub each: Vec<String>,
    /// Wait this long for its end, or for ready (default 45)
    pub wait_seconds: Option<f64>,
}

/// The schema offers a list, since some providers refuse an object with free keys. Models send objects all the same.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of NAME=VALUE")]
pub enum Variables {
    List(Vec<String>),
    Object(BTreeMap<String, Value>),
}

impl Variables {
    /// Each name with its value.
    pub fn pairs(self) -> Result<Vec<(String, String)>> {
        let split = |setting: &String| {
            let (name, value) = setting
                .split_once('=')
                .ok_or_else(|| Error::invalid("each item of `env` must be NAME=VALUE"))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let as_text = |(name, value): (String, Value)| {
            (
                name,
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from),
            )
        };
        match self {
            Self::List(settings) => settings.iter().map(split).collect(),
            Self::Object(values) => Ok(values.into_iter().map(as_text).collect()),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `pattern`")]
pub struct WatchOption {
    pub pattern: String,
    pub max_wakes: Option<u32>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with `line`, `port` or `http`"
)]
pub struct Ready {
    /// Regex for a line
    pub line: Option<String>,
    /// The job listens on this TCP port
    pub port: Option<u16>,
    /// This localhost URL of the job answers 2xx or 3xx
    pub http: Option<String>,
}

impl Ready {
    pub fn condition(self) -> Result<Option<Condition>> {
        let given = [
            self.line.map(Condition::Line),
            self.port.map(Condition::Port),
            self.http.map(Condition::Http),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (only, None) => Ok(only),
            _ => Err(Error::invalid("give only one of `line`, `port` and `http`")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Monitor {
    pub command: Option<String>,
    pub cwd: Option<String>,
    /// Job id or name
    #[schemars(with = "Option<String>")]
    pub id: Option<JobRef>,
    /// Only lines that match this regex
    pub pattern: Option<String>,
    pub max_minutes: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobInput {
    /// Job id or name
    #[schemars(with = "String")]
    pub id: JobRef,
    /// \u0003 is Ctrl+C, \u0004 Ctrl+D
    pub text: String,
    /// Press Enter after it; default true, but not after a control key
    pub enter: Option<bool>,
}

impl JobInput {
    /// What to type. Enter follows by default, but not a control key or an escape sequence.
    pub fn keys(&self) -> String {
        let is_a_key = self.text.starts_with('\x1b') || self.text.ends_with(char::is_control);
        let enter = if self.enter.unwrap_or(!is_a_key) {
            "\r"
        } else {
            ""
        };
        self.text.replace("\r\n", "\r").replace('\n', "\r") + enter
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobList {
    /// Include other conversations
    #[serde(default)]
    pub all: bool,
    #[serde(default)]
    pub failed: bool,
    /// Such as 12h
    pub since: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobOutput {
    /// Job id or name
    #[schemars(with = "String")]
    pub id: OneOrMore,
    /// The last N lines, up to 2000
    pub tail: Option<usize>,
    /// Everything, cut in the middle to 32 KiB
    #[serde(default)]
    pub all: bool,
    /// Lines that match this regex, with context
    pub grep: Option<String>,
    /// Such as 10m or 08:30
    pub since: Option<String>,
    pub until: Option<String>,
    #[serde(default)]
    pub timestamps: bool,
    /// Default 30, up to 600; 0 to peek
    pub wait_seconds: Option<f64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobWait {
    /// None: wait for any notice
    #[schemars(with = "Vec<String>")]
    #[serde(default)]
    pub ids: Vec<JobRef>,
    /// One job is enough
    #[serde(default)]
    pub any: bool,
    /// Regex for a line
    pub line: Option<String>,
    /// false: a line that you have seen counts too
    pub new: Option<bool>,
    /// The job listens on this TCP port
    pub port: Option<u16>,
    /// This localhost URL of the job answers 2xx or 3xx
    pub http: Option<String>,
    /// Default 45
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobStop {
    /// Job id or name
    #[schemars(with = "String")]
    pub id: OneOrMore,
    /// Kill without a grace period
    #[serde(default)]
    pub now: bool,
}

/// The schema offers one job. Models send a list all the same.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a job's id or name")]
pub enum OneOrMore {
    One(JobRef),
    More(Vec<JobRef>),
}

impl OneOrMore {
    pub fn as_slice(&self) -> &[JobRef] {
        match self {
            Self::One(job) => std::slice::from_ref(job),
            Self::More(jobs) => jobs,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRestart {
    #[schemars(with = "String")]
    pub id: JobRef,
    pub wait_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobUpdate {
    #[schemars(with = "String")]
    pub id: JobRef,
    /// In all, from its start
    pub max_minutes: Option<f64>,
    pub add_minutes: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobControl {
    #[schemars(with = "String")]
    pub id: JobRef,
    pub action: ControlAction,
    /// Such as HUP
    pub signal: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum ControlAction {
    Pause,
    #[serde(alias = "resume", alias = "continue")]
    Unpause,
    Signal,
    Start,
    #[serde(alias = "front")]
    Next,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub name: Option<String>,
    pub slots: Option<u32>,
    pub action: Option<QueueAction>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueAction {
    #[serde(alias = "list", alias = "status")]
    Show,
    Pause,
    #[serde(alias = "resume")]
    Unpause,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub action: StackAction,
    pub cwd: Option<String>,
    /// Entries; default all
    #[serde(default)]
    pub names: Vec<String>,
    /// For up; default 45
    pub wait_seconds: Option<f64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StackAction {
    Up,
    Down,
    Status,
}

pub fn parse<T: DeserializeOwned>(arguments: &Value) -> Result<T> {
    let mut arguments = match arguments {
        Value::Object(arguments) => arguments.clone(),
        Value::Null => serde_json::Map::new(),
        _ => return Err(Error::invalid("the arguments must be a JSON object")),
    };
    drop_blanks(&mut arguments);
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        let message = error.inner().to_string();
        let mut names = message.split('`').skip(1).step_by(2);
        match (message.split(" `").next(), names.next()) {
            (Some("unknown field"), Some(wrong)) => {
                unknown_argument(wrong, &names.collect::<Vec<_>>())
            }
            (Some("missing field"), Some(name)) => {
                Error::invalid(format!("the argument `{name}` is missing"))
            }
            _ if message.starts_with("invalid type: sequence")
                && error.path().to_string() == "id" =>
            {
                Error::invalid("this tool takes one job").hint("call it once for each `id`")
            }
            _ => Error::invalid(format!(
                "bad `{}`: {}",
                error.path(),
                words::shorten(&message, 200)
            )),
        }
    })
}

/// Removes the arguments that say nothing. Some models, and every host that makes all arguments
/// required, spell out what they leave out.
fn drop_blanks(arguments: &mut serde_json::Map<String, Value>) {
    arguments.retain(|name, value| match value {
        Value::Null => false,
        Value::Bool(_) => true,
        Value::Number(number) => number.as_f64() != Some(0.0) || !NEVER_ZERO.contains(&&**name),
        Value::String(text) => !text.is_empty() || MAY_BE_EMPTY.contains(&&**name),
        Value::Array(items) => {
            items.retain(|item| item != "" && !item.is_null());
            !items.is_empty()
        }
        // These are the model's own names, and an empty value is a value.
        Value::Object(fields) if name == "env" => !fields.is_empty(),
        Value::Object(fields) => {
            // An empty pattern means no watch, however often that may fire.
            let has_no_pattern = fields
                .get("pattern")
                .is_some_and(|pattern| pattern == "" || pattern.is_null());
            drop_blanks(fields);
            !fields.is_empty() && !has_no_pattern
        }
    });
}

/// A number of seconds from an argument, within its bounds.
pub fn seconds(name: &str, given: Option<f64>, default: u32, most: u32) -> Result<HumanDuration> {
    match given {
        None => Ok(HumanDuration::seconds(default)),
        Some(seconds) if (0.0..=most.into()).contains(&seconds) => {
            HumanDuration::from_seconds(seconds)
        }
        Some(_) => Err(Error::invalid(format!(
            "`{name}` must lie between 0 and {most}"
        ))),
    }
}

pub fn minutes(given: Option<f64>) -> Result<Option<HumanDuration>> {
    given
        .map(|minutes| HumanDuration::from_seconds(minutes * 60.0))
        .transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wrong_argument_names_the_right_one() {
        let error = |arguments| {
            let error = parse::<JobWait>(&arguments).err().unwrap();
            format!("{error}; {}", error.hint.as_deref().unwrap_or("-"))
        };
        assert_eq!(
            error(json!({"timeout_secs": 1})),
            "unknown argument \"timeout_secs\"; use `timeout_seconds`"
        );
        let missing = parse::<JobStop>(&json!({"id": ""})).err().unwrap();
        assert_eq!(missing.message, "the argument `id` is missing");
        assert!(error(json!({"ids": [1]})).starts_with("bad `ids[0]`: invalid type"));
    }

    #[test]
    fn blank_arguments_count_as_absent() {
        let without_blanks = |mut arguments: Value| {
            drop_blanks(arguments.as_object_mut().unwrap());
            arguments
        };
        let blanks = json!({
            "name": "", "cwd": null, "max_minutes": 0, "tail": 0.0, "ids": [""],
            "ready": {"line": "", "port": 0, "http": null},
            "watch": {"pattern": "", "max_wakes": 1},
        });
        assert_eq!(without_blanks(blanks), json!({}));
        assert_eq!(
            without_blanks(json!({"ready": {"line": "", "port": 80}})),
            json!({"ready": {"port": 80}})
        );
        let values = json!({"text": "", "content": "", "wait_seconds": 0, "new": false});
        assert_eq!(without_blanks(values.clone()), values);
    }
}
