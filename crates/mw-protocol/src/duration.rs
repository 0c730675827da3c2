//! Lengths of time as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// A length of time, to the millisecond. It is short enough to add to any clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HumanDuration {
    millis: u64,
}

impl HumanDuration {
    pub const ZERO: Self = Self::seconds(0);
    /// The least that is more than zero.
    pub const LEAST: Self = Self { millis: 1 };
    const MAX: Self = Self::seconds(10 * 365 * 24 * 3600);

    pub const fn seconds(seconds: u32) -> Self {
        Self {
            millis: seconds as u64 * 1000,
        }
    }

    pub fn from_seconds(seconds: f64) -> Result<Self, Error> {
        if (0.0..=Self::MAX.duration().as_secs_f64()).contains(&seconds) {
            Ok(Self {
                millis: (seconds * 1000.0).round() as u64,
            })
        } else {
            Err(Error::invalid(
                "a duration must lie between zero and ten years",
            ))
        }
    }

    /// The time from one instant to another, or zero if they are in the wrong order.
    pub fn between(from: Timestamp, to: Timestamp) -> Self {
        let millis = to.as_millisecond().saturating_sub(from.as_millisecond());
        Self {
            millis: u64::try_from(millis).unwrap_or(0),
        }
        .min(Self::MAX)
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    pub fn after(self, instant: Timestamp) -> Timestamp {
        instant
            .checked_add(self.duration())
            .unwrap_or(Timestamp::MAX)
    }

    pub fn before(self, instant: Timestamp) -> Timestamp {
        instant
            .checked_sub(self.duration())
            .unwrap_or(Timestamp::MIN)
    }

    pub fn from_now(self) -> Timestamp {
        self.after(Timestamp::now())
    }

    /// Rounded to about two units, for listings: `0.4s`, `12s`, `3m5s`, `2h10m`.
    #[must_use]
    pub fn rough(self) -> Self {
        let step = match self.millis {
            0..100 => 1,
            100..10_000 => 100,
            10_000..600_000 => 1000,
            600_000..86_400_000 => 60_000,
            _ => 3_600_000,
        };
        Self {
            millis: (self.millis + step / 2) / step * step,
        }
    }
}

impl FromStr for HumanDuration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_lowercase();
        let with_units = || {
            // "1,500s" would be read as a fraction.
            let span: jiff::Span = text.replace(", ", " ").replace(',', "?").parse().ok()?;
            Some(
                span.to_duration(SpanRelativeTo::days_are_24_hours())
                    .ok()?
                    .as_secs_f64(),
            )
        };
        let seconds = text.parse().ok().or_else(with_units).ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a duration such as 90, 90s, 1.5m, 2h or 1h30m"
            ))
        })?;
        Self::from_seconds(seconds)
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.millis;
        for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)] {
            if rest >= millis {
                write!(f, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        match rest {
            0 if self.millis > 0 => Ok(()),
            _ if rest.is_multiple_of(1000) => write!(f, "{}s", rest / 1000),
            _ => write!(f, "{}s", rest as f64 / 1000.0),
        }
    }
}

impl Serialize for HumanDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for HumanDuration {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"title": "duration", "type": ["string", "number"]})
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "expected seconds or a duration such as \"1h30m\""
        )]
        enum Written {
            Seconds(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Seconds(seconds) => Self::from_seconds(seconds),
            Written::Text(text) => text.parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write_and_writes_what_it_reads() {
        for (text, shown) in [
            ("90", "1m30s"),
            ("90s", "1m30s"),
            ("1.5m", "1m30s"),
            ("2H", "2h"),
            ("1h30M", "1h30m"),
            ("0", "0s"),
            ("0.25", "0.25s"),
            ("200ms", "0.2s"),
            (" 3 minutes ", "3m"),
            ("49h0.5s", "2d1h0.5s"),
        ] {
            let span: HumanDuration = text.parse().unwrap();
            assert_eq!(span.to_string(), shown, "{text}");
            assert_eq!(shown.parse(), Ok(span));
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "", "soon", "-1", "-1s", "1x", "nan", "inf", "1e30", "1h ago", "1 month",
        ] {
            assert!(text.parse::<HumanDuration>().is_err(), "{text}");
        }
    }
}
