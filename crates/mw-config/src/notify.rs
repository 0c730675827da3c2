//! The `[notify]` table of `config.toml`. Its comments are the reference.

use mw_protocol::HumanDuration;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct NotifyConfig {
    /// Whether the terminal that an event belongs to gets a bell and a notification.
    pub terminal: bool,
    /// Whether your desktop gets a notification.
    pub desktop: bool,
    /// A program and its arguments. It is run for each event, and gets the event as JSON on stdin.
    #[serde(deserialize_with = "arguments")]
    pub command: Vec<String>,
    /// How long `command` may run before it is killed.
    #[serde(deserialize_with = "timeout")]
    pub timeout: HumanDuration,
}

impl Default for NotifyConfig {
    fn default() -> Self {
        Self {
            terminal: true,
            desktop: true,
            command: Vec::new(),
            timeout: HumanDuration::seconds(10),
        }
    }
}

fn arguments<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let is_usable = |words: &Vec<String>| {
        words
            .first()
            .is_none_or(|program| !program.trim().is_empty())
            && !words.iter().any(|word| word.contains('\0'))
    };
    Vec::deserialize(from).ok().filter(is_usable).ok_or_else(|| {
        D::Error::custom(r#"expected a list with a program and its arguments, such as ["sh", "-c", "cat >>~/events"]"#)
    })
}

fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<HumanDuration, D::Error> {
    Some(HumanDuration::deserialize(from)?)
        .filter(|timeout| (HumanDuration::LEAST..=HumanDuration::seconds(300)).contains(timeout))
        .ok_or_else(|| D::Error::custom("expected a duration of more than zero, and at most 5m"))
}
