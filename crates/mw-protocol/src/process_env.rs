//! What a process inherits from its parent.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::OsText;

/// What a job inherits from whoever starts it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessEnv {
    pub cwd: OsText,
    #[serde(with = "pairs")]
    pub env: BTreeMap<OsText, OsText>,
    pub umask: u32,
    /// The soft limit on descriptors. The daemon raises its own, which jobs must not inherit.
    pub open_files: Option<u64>,
    /// Empty if 0.1.0 wrote it.
    #[serde(default)]
    pub state: ProcessState,
}

/// What else the kernel hands from a process to its children.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessState {
    /// The soft and the hard value of each resource limit, by its letter in `ulimit`. None is unlimited.
    pub limits: BTreeMap<char, (Option<u64>, Option<u64>)>,
    /// The processors that it may run on.
    pub cpus: Vec<usize>,
    pub groups: Vec<u32>,
    /// The inode of its mount namespace.
    pub mounts: Option<u64>,
}

impl ProcessEnv {
    /// The value of a variable.
    pub fn var(&self, name: &str) -> Option<&OsText> {
        self.env.get(&name.into())
    }

    /// A variable's value without the white space around it, unless that leaves nothing.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.var(name)?.to_string().trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn set_var(&mut self, name: &str, value: impl Into<OsText>) {
        self.env.insert(name.into(), value.into());
    }
}

/// Leaves the environment out, so that it cannot reach a log by accident.
impl fmt::Debug for ProcessEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessEnv")
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}

/// A map as a list of pairs, since a variable's name need not be a valid JSON key.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, OsText};

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<OsText, OsText>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<OsText, OsText>, D::Error> {
        Vec::<(OsText, OsText)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
