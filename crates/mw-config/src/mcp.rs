//! The `[mcp.servers.NAME]` tables of `config.toml`. Their comments are the reference.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mw_protocol::HumanDuration;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::toml_file::web_address;

/// A tool's name, which begins with its server's, has at most 64 characters.
const MAX_NAME_CHARS: usize = 32;
const MAX_SERVERS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct McpConfig {
    /// By the name with which their tools' names begin.
    #[serde(deserialize_with = "servers")]
    pub servers: BTreeMap<String, ServerConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ServerConfig {
    /// The program and its arguments, for a server on stdin and stdout.
    pub command: Vec<String>,
    /// Variables for that program, beside those of your terminal.
    pub env: BTreeMap<String, String>,
    /// The directory that the program starts in. A relative path starts at the top of the checkout. By default your home.
    pub cwd: Option<PathBuf>,
    /// The address of a server that speaks Streamable HTTP.
    #[serde(deserialize_with = "web_address")]
    pub url: Option<String>,
    /// Headers for each request to `url`.
    pub headers: BTreeMap<String, String>,
    /// The environment variable in your terminal that holds the server's bearer token.
    pub token_variable: Option<String>,
    /// The tools that the agent gets, by the server's own names for them. By default all.
    pub tools: Vec<String>,
    /// How long one call may take.
    pub timeout: HumanDuration,
    /// How long a prompt waits for a server whose tools are not known yet.
    pub first_wait: HumanDuration,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            env: BTreeMap::new(),
            cwd: None,
            url: None,
            headers: BTreeMap::new(),
            token_variable: None,
            tools: Vec::new(),
            timeout: HumanDuration::seconds(120),
            first_wait: HumanDuration::seconds(5),
        }
    }
}

impl ServerConfig {
    fn mistake(&self, name: &str) -> Option<String> {
        let is_a_name = name.len() <= MAX_NAME_CHARS
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            && !name.contains("__");
        let mistake = match (self.command.is_empty(), &self.url) {
            _ if !is_a_name => &format!(
                "needs another name: a letter, and then letters, digits, - and single _, up to {MAX_NAME_CHARS} in all"
            ),
            (true, None) | (false, Some(_)) => "needs exactly one of `command` and `url`",
            (true, Some(_)) if !self.env.is_empty() || self.cwd.is_some() => {
                "has a `url`, but `env` and `cwd` work only with a `command`"
            }
            (false, None) if !self.headers.is_empty() || self.token_variable.is_some() => {
                "has a `command`, but `headers` and `token_variable` work only with a `url`"
            }
            _ => return None,
        };
        Some(format!("the server {name:?} {mistake}"))
    }
}

fn servers<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, ServerConfig>, D::Error> {
    let servers = BTreeMap::<String, ServerConfig>::deserialize(from)?;
    if servers.len() > MAX_SERVERS {
        return Err(D::Error::custom(format!(
            "there may be at most {MAX_SERVERS} servers"
        )));
    }
    match servers
        .iter()
        .find_map(|(name, server)| server.mistake(name))
    {
        Some(mistake) => Err(D::Error::custom(mistake)),
        None => Ok(servers),
    }
}
