//! What the policy is told beside the line itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::any_path;

/// Where a line would run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyContext {
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    #[serde(with = "any_path")]
    pub home: PathBuf,
    #[serde(with = "any_path")]
    pub project: Option<PathBuf>,
    #[serde(with = "any_path")]
    pub scratch: PathBuf,
    /// meanwhile's own configuration directory.
    #[serde(with = "any_path")]
    pub own_config: PathBuf,
    /// meanwhile's other roots, which hold keys and environments.
    #[serde(with = "any_path")]
    pub own_roots: Vec<PathBuf>,
    /// The shell's exported variables. Any other has an unknown value.
    pub variables: BTreeMap<String, String>,
    /// The `PATH` of the user's own terminal.
    pub trusted_path: String,
    /// The shell's functions and aliases.
    pub defined: BTreeSet<String>,
    /// Those of them that come from the user's own rc file.
    pub inherited: BTreeSet<String>,
    /// The ports on which the agent's own jobs listen.
    pub own_ports: Vec<u16>,
    pub is_zsh: bool,
    /// In a sandbox: where its `/tmp` really is, and its overlays.
    #[serde(with = "any_path")]
    pub tmp: Option<PathBuf>,
    #[serde(with = "any_path")]
    pub caches: Vec<PathBuf>,
    /// Standing grants.
    pub grants: mw_protocol::Grants,
}

/// How closely a line is read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// With the shell parser. For some lines that takes time, memory or stack without limit.
    Parsed,
    /// Split at punctuation. The line counts as not understood, but a `sudo` in it is still seen.
    Skimmed,
    /// Not at all. The line asks in every mode, and can be no job.
    Unread,
}
