//! How much of the machine a job may use, and how much it has used.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HumanDuration;
use crate::written::Written;
use crate::{Error, words};

/// Bounds on a job's whole process tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    #[serde(rename = "memory_bytes")]
    #[schemars(with = "Option<u64>")]
    pub memory: Option<MemorySize>,
    /// In cores.
    pub cpus: Option<f64>,
    /// Processes and threads together.
    pub pids: Option<u32>,
}

impl Limits {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These limits, and `others` where there is none.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self {
            memory: self.memory.or(others.memory),
            cpus: self.cpus.or(others.cpus),
            pids: self.pids.or(others.pids),
        }
    }
}

/// An amount of memory in bytes. `2G` is 2 GiB, as for systemd and Docker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u64", try_from = "Written")]
pub struct MemorySize(pub u64);

impl MemorySize {
    /// A shell needs about this much. Less is likely a forgotten unit.
    const LEAST: u64 = 4 << 20;
}

impl FromStr for MemorySize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut text = text.trim().to_ascii_uppercase();
        if text.ends_with(['K', 'M', 'G', 'T']) {
            text += "IB";
        }
        match text.parse() {
            Ok(ByteSize(bytes @ Self::LEAST..)) => Ok(Self(bytes)),
            _ => Err(Error::invalid(
                "expected an amount of memory from 4M up, such as 500M or 2G",
            )),
        }
    }
}

impl TryFrom<Written> for MemorySize {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self, Error> {
        written.parse()
    }
}

impl From<MemorySize> for u64 {
    fn from(size: MemorySize) -> Self {
        size.0
    }
}

impl fmt::Display for MemorySize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&words::size(self.0))
    }
}

/// What one run has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    /// How long it ran, without its pauses.
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// The peak comes from samples of the whole tree, and so says what the command needs.
    pub is_sampled: bool,
}

/// How limits are enforced on this machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enforcement {
    /// Each job has a cgroup, so the kernel enforces its limits on memory and processes. Otherwise its keeper takes samples.
    pub cgroups: bool,
    /// Whether a limit on cores holds. Only a cgroup can enforce that.
    pub cpus: bool,
    /// Why there are no cgroups.
    pub reason: Option<String>,
}

/// A change to a job's time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitChange {
    /// This much more than it has.
    Add(HumanDuration),
    /// This long from its first start.
    Set(HumanDuration),
    Remove,
}

impl FromStr for LimitChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let change = match text.trim() {
            text if text.eq_ignore_ascii_case("none") => Ok(Self::Remove),
            text => text.strip_prefix('+').map_or_else(
                || text.parse().map(Self::Set),
                |more| more.parse().map(Self::Add),
            ),
        };
        change.map_err(|_| Error::invalid("expected a limit such as +30m, 2h or none"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_letter_is_a_binary_unit_and_a_forgotten_unit_is_refused() {
        for (text, bytes) in [
            ("2G", Some(2 << 30)),
            (" 1.5 g ", Some(3 << 29)),
            ("500MiB", Some(500 << 20)),
            ("500MB", Some(500_000_000)),
            ("8388608", Some(8 << 20)),
            ("512", None),
            ("-1G", None),
            ("much", None),
        ] {
            assert_eq!(text.parse().ok(), bytes.map(MemorySize), "{text}");
        }
    }
}
