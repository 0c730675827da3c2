//! What a start can ask for that matters to a server: a port, restarts, and a place in a stack.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Error, Exit, OsText};

/// Which port a job gets in `$PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortChoice {
    /// The one that its name has in its workspace.
    Auto,
    /// The same, but the job need not listen there, as with a Procfile's worker.
    Offered,
    Fixed(u16),
}

impl FromStr for PortChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            number => number
                .parse::<NonZeroU16>()
                .map(|port| Self::Fixed(port.get()))
                .map_err(|_| Error::invalid("a port is `auto`, or a number from 1 to 65535")),
        }
    }
}

/// A [`PortChoice`] as people and models write it: `"auto"`, `5173` or `"5173"`.
#[derive(Clone, Copy, Debug)]
pub struct WrittenPort(pub PortChoice);

impl<'de> Deserialize<'de> for WrittenPort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

/// When a job's command is run again after it has ended by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RestartPolicy {
    #[default]
    Never,
    OnFailure,
    Always,
}

impl RestartPolicy {
    /// Whether a command that has ended in this way is run again.
    pub fn applies_to(self, exit: Exit) -> bool {
        match self {
            Self::Never => false,
            Self::OnFailure => exit != Exit::Code(0),
            Self::Always => true,
        }
    }
}

/// What a job remembers of the stack entry that it was started for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackEntry {
    /// The workspace whose file has the entry. The job's directory may lie outside it.
    pub workspace: OsText,
    /// Changes when the entry or one of its environment files does.
    pub digest: String,
    /// The entries that it comes after, directly or not.
    pub needs: Vec<String>,
    /// The stack's ports as it was given them, by entry.
    pub ports: BTreeMap<String, u16>,
}

/// The variable that holds the port of the service with this name: `WEB_UI_PORT` for `web-ui`.
pub fn port_variable(name: &str) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_uppercase()
        } else {
            '_'
        }
    };
    let lead = name.starts_with(|c: char| c.is_ascii_digit());
    let stem: String = name.chars().map(letter).collect();
    format!("{}{stem}_PORT", if lead { "_" } else { "" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_is_auto_or_a_number_however_it_is_written() {
        let read = |value| {
            serde_json::from_value(value)
                .ok()
                .map(|WrittenPort(port)| port)
        };
        assert_eq!(read(json!("Auto")), Some(PortChoice::Auto));
        assert_eq!(read(json!(5173)), Some(PortChoice::Fixed(5173)));
        assert_eq!(read(json!(" 80")), Some(PortChoice::Fixed(80)));
        for bad in [json!(0), json!(65536), json!("any"), json!(true)] {
            assert_eq!(read(bad), None);
        }
    }

    #[test]
    fn every_name_gives_a_variable_that_a_shell_accepts() {
        assert_eq!(port_variable("web-ui"), "WEB_UI_PORT");
        assert_eq!(port_variable("3d view"), "_3D_VIEW_PORT");
        assert_eq!(port_variable("café;"), "CAF___PORT");
    }
}
