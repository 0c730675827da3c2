//! Who serves a model, and the key for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;

/// An API that serves models.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
pub enum Provider {
    Anthropic,
    /// The Responses API.
    Openai,
    /// Chat Completions, as most other servers speak it.
    OpenaiChat,
    Gemini,
    Ollama,
}

impl Provider {
    pub const ALL: [Self; 5] = [
        Self::Anthropic,
        Self::Openai,
        Self::OpenaiChat,
        Self::Gemini,
        Self::Ollama,
    ];

    /// What users call it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Where its key usually is.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["ANTHROPIC_API_KEY"],
            Self::Openai | Self::OpenaiChat => &["OPENAI_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::Ollama => &["OLLAMA_API_KEY"],
        }
    }

    fn unknown(_: &str) -> Error {
        Error::invalid(format!(
            "the providers are {}",
            Self::ALL.map(Self::name).join(", ")
        ))
    }
}

/// An API key. It does not show in debug output.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub String);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(…)")
    }
}
