//! Which model a conversation uses, how hard that thinks, and what it costs.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Provider;
use crate::{Error, ProcessEnv};

const MICROS_PER_DOLLAR: f64 = 1e6;

/// How much a model reasons before it answers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
pub enum Effort {
    // The provider decides.
    Default,
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 8] = [
        Self::Default,
        Self::None,
        Self::Minimal,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::Xhigh,
        Self::Max,
    ];

    /// What users and providers call it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn unknown(_: &str) -> Error {
        Error::invalid(format!(
            "the efforts are {}",
            Self::ALL.map(Self::name).join(", ")
        ))
    }
}

/// What the user has chosen for one conversation. What is `None` comes from the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// As they wrote it.
    pub model: Option<String>,
    pub effort: Option<Effort>,
}

impl Choice {
    /// The name that stands for the configured model.
    pub const CONFIGURED: &str = "default";

    /// This choice, but for what a later one says.
    pub fn then(&self, later: &Self) -> Self {
        let model = later.model.as_ref().or(self.model.as_ref());
        Self {
            model: model.filter(|name| *name != Self::CONFIGURED).cloned(),
            effort: later.effort.or(self.effort),
        }
    }
}

/// Switches the model or the effort of the caller's conversation. With an empty choice it only asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choose {
    pub choice: Choice,
    pub process_env: ProcessEnv,
}

/// The model that takes a conversation's next turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModelInForce {
    pub provider: Provider,
    pub name: String,
    pub effort: Effort,
    pub context_window: u64,
    pub output_limit: Option<u64>,
    /// None if nothing is known of it, and then it is tried.
    pub takes_images: Option<bool>,
    pub price: Option<Price>,
    /// How much of the context the conversation has filled.
    pub context_tokens: u64,
    /// What the conversation has cost so far.
    pub cost_usd: Option<Dollars>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `input` and `output`")]
pub struct Price {
    pub input: Dollars,
    pub output: Dollars,
    /// For input that is read from the cache. By default as `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Dollars>,
    /// For input that is written to the cache. By default as `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Dollars>,
}

/// How full a model's context was after a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContextUse {
    pub tokens: u64,
    pub window: u64,
}

impl ContextUse {
    /// Rounded up, so that it is 0 only for an empty context.
    pub fn percent(self) -> u64 {
        (self.tokens * 100).div_ceil(self.window.max(1))
    }
}

/// An amount of US dollars, exact to a millionth. In JSON and TOML it is a number of dollars.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(into = "f64", try_from = "f64")]
pub struct Dollars {
    pub micros: u64,
}

impl Dollars {
    /// The sum of those that are known.
    pub fn sum(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(Add::add)
    }
}

impl Add for Dollars {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            micros: self.micros.saturating_add(other.micros),
        }
    }
}

impl From<Dollars> for f64 {
    fn from(amount: Dollars) -> Self {
        amount.micros as Self / MICROS_PER_DOLLAR
    }
}

impl TryFrom<f64> for Dollars {
    type Error = Error;

    fn try_from(dollars: f64) -> Result<Self, Error> {
        if !(0.0..=1e6).contains(&dollars) {
            return Err(Error::invalid(
                "expected a number of dollars, such as 2 or 0.50",
            ));
        }
        Ok(Self {
            micros: (dollars * MICROS_PER_DOLLAR).round() as u64,
        })
    }
}

impl FromStr for Dollars {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim_start_matches('$')
            .parse()
            .unwrap_or(f64::NAN)
            .try_into()
    }
}

/// In cents, or for less than ten of those, as finely as it takes.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.micros {
            micros if micros >= 100_000 || micros % 10_000 == 0 => 2,
            10_000.. => 3,
            100.. => 4,
            _ => 6,
        };
        write!(f, "${:.decimals$}", f64::from(*self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_read_and_shown() {
        for (written, shown) in [
            ("2", "$2.00"),
            ("$0.5", "$0.50"),
            ("0.0314", "$0.031"),
            ("0.00042", "$0.0004"),
            ("0", "$0.00"),
        ] {
            assert_eq!(written.parse::<Dollars>().unwrap().to_string(), shown);
        }
        for wrong in ["", "-1", "NaN", "inf", "5 dollars"] {
            assert!(wrong.parse::<Dollars>().is_err(), "{wrong}");
        }
    }
}
