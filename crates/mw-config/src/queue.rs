//! The `[queue]` table of `config.toml`. Its comments are the reference.

use mw_protocol::{Error, MemorySize, Result};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_NAME_CHARS: usize = 64;
/// The kernel gives no smaller share of a core.
pub const MIN_CORES: f64 = 0.01;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct QueueConfig {
    /// How much memory the jobs in `heavy` may use together. By default three quarters of the machine's, or of its container's.
    #[serde(serialize_with = "show_size", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub memory: Option<MemorySize>,
    /// How many cores the jobs in `heavy` may keep busy. By default all.
    #[serde(deserialize_with = "some_cores")]
    pub cores: Option<f64>,
    /// Whether an agent's builds and test runs go to `heavy` automatically.
    pub auto: bool,
    /// Extra rules for `auto`. Each has a `command`, which is a command's first words, and a `queue`. The last match wins.
    pub rules: Vec<QueueRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `command` and `queue`")]
pub struct QueueRule {
    #[serde(deserialize_with = "first_words")]
    pub command: String,
    #[serde(deserialize_with = "queue_name")]
    pub queue: String,
}

/// Refuses a text that cannot be a queue's name.
pub fn check_queue_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.:/".contains(c);
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} cannot be a queue's name, which has 1 to {MAX_NAME_CHARS} letters, digits and -_.:/",
        mw_protocol::words::quoted(name)
    )))
}

fn queue_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    check_queue_name(&name)
        .map(|()| name)
        .map_err(D::Error::custom)
}

fn first_words<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let words = Some(String::deserialize(from)?)
        .filter(|words| !words.trim().is_empty() && !words.contains('*'));
    words
        .ok_or_else(|| D::Error::custom("expected the first words of a command, without wildcards"))
}

pub(crate) fn some_cores<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let cores = f64::deserialize(from)
        .ok()
        .filter(|cores| (MIN_CORES..=100_000.0).contains(cores));
    cores
        .map(Some)
        .ok_or_else(|| D::Error::custom("expected a number of cores, such as 2 or 0.5"))
}

pub(crate) fn show_size<S: Serializer>(
    size: &Option<MemorySize>,
    to: S,
) -> Result<S::Ok, S::Error> {
    size.map(|size| size.to_string()).serialize(to)
}

pub(crate) fn size_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"title": "size", "type": ["string", "integer"]})
}
