//! Values that people and models write as a number or as a text, such as `3` and `"forever"`.

use std::str::FromStr;

use serde::Deserialize;

/// Such a value, before it has been parsed.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a text")]
pub enum Written {
    Number(i64),
    Text(String),
}

impl Written {
    /// Parses it as if it had been typed on the command line.
    pub fn parse<T: FromStr>(self) -> Result<T, T::Err> {
        match self {
            Self::Number(number) => number.to_string().parse(),
            Self::Text(text) => text.parse(),
        }
    }
}
