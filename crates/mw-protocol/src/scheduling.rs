//! What a start can ask about when its job runs: a queue, other jobs, retries and times.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::written::Written;
use crate::{Error, HumanDuration, JobRef};

/// The queue that has no slots, and goes by what its jobs have needed before.
pub const HEAVY: &str = "heavy";

/// When a job is to run. The default is at once, and once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduling {
    pub queue: Option<String>,
    /// Higher goes first.
    pub priority: i32,
    /// The jobs that must have succeeded, or the services that must be ready.
    pub after: Vec<JobRef>,
    pub retries: Option<Retries>,
    pub retry_delay: Option<HumanDuration>,
    /// How long to wait before the first run.
    pub delay: Option<HumanDuration>,
    /// When the first run is due, as its starter wrote it.
    pub at: Option<String>,
    pub every: Option<HumanDuration>,
    pub cron: Option<String>,
}

impl Scheduling {
    /// Whether it asks for runs at an interval, or by a cron line.
    pub fn has_a_schedule(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }

    /// Whether it asks for retries or a schedule.
    pub fn may_run_again(&self) -> bool {
        self.retries.is_some() || self.has_a_schedule()
    }

    /// Whether it asks for nothing.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// How often a job is run again after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "Written")]
pub enum Retries {
    Times(u32),
    Forever,
}

impl FromStr for Retries {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("forever") => Ok(Self::Forever),
            number => number
                .parse()
                .map(Self::Times)
                .map_err(|_| Error::invalid("expected a number of retries, or `forever`")),
        }
    }
}

impl TryFrom<Written> for Retries {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self, Error> {
        written.parse()
    }
}

impl fmt::Display for Retries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Times(times) => times.fmt(f),
            Self::Forever => f.write_str("forever"),
        }
    }
}

impl From<Retries> for String {
    fn from(retries: Retries) -> Self {
        retries.to_string()
    }
}
