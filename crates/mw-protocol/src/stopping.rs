//! How a job asks to be stopped.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The signal that asks a job to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(into = "String", try_from = "String")]
#[strum(serialize_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    Term,
    Int,
    Hup,
    Quit,
    Usr1,
    Usr2,
    Winch,
}

impl StopSignal {
    const ALL: [Self; 7] = [
        Self::Term,
        Self::Int,
        Self::Hup,
        Self::Quit,
        Self::Usr1,
        Self::Usr2,
        Self::Winch,
    ];
}

impl FromStr for StopSignal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        let found = Self::ALL
            .into_iter()
            .find(|signal| signal.to_string() == name);
        found.ok_or_else(|| {
            Error::invalid(format!(
                "the signals are {}",
                Self::ALL.map(String::from).join(", ")
            ))
        })
    }
}

impl From<StopSignal> for String {
    fn from(signal: StopSignal) -> Self {
        signal.to_string()
    }
}

impl TryFrom<String> for StopSignal {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// Which of a job's processes get its stop signal first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopOrder {
    #[default]
    All,
    /// Only those at the top, which then have the grace period to end their children.
    Parent,
}
