//! One service or task, whichever kind of file it was read from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mw_protocol::{HumanDuration, Limits, PortChoice, RestartPolicy, StopOrder, StopSignal};
use serde::Serialize;

use super::template::Template;
use crate::text_file::Place;

/// The most that a stack may have. A daemon runs as many jobs at once by default.
pub(super) const MAX_ENTRIES: usize = 64;

/// A service or a task. Its paths are as written, and so may be relative to the workspace.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(skip)]
    pub place: Place,
    pub is_task: bool,
    pub run: String,
    pub cwd: Option<Placed<PathBuf>>,
    #[serde(skip)]
    pub after: Vec<Placed<String>>,
    /// The entries that it comes after, directly or not.
    #[serde(skip)]
    pub needs: Vec<String>,
    /// Later files beat earlier ones.
    #[serde(skip)]
    pub env_files: Vec<Placed<EnvFile>>,
    pub env: BTreeMap<String, Placed<Template>>,
    pub ready: Option<Placed<mw_protocol::Condition>>,
    pub watches: Vec<Placed<String>>,
    /// How long `mw up` waits for it.
    #[serde(skip)]
    pub timeout: Option<HumanDuration>,
    pub options: Options,
}

/// The options that an entry shares with `mw run`, and that mean the same.
#[derive(Debug, Default, Serialize)]
pub struct Options {
    pub port: Option<PortChoice>,
    pub restart: RestartPolicy,
    pub limit: Option<HumanDuration>,
    pub nice: Option<u8>,
    pub grace: Option<HumanDuration>,
    pub stop_signal: StopSignal,
    pub stop_order: StopOrder,
    pub stop_command: Option<String>,
    pub tty: bool,
    pub max_wakes: Option<u32>,
    pub limits: Limits,
    pub stall: Option<HumanDuration>,
    pub notify: bool,
}

/// A file with variables.
#[derive(Clone, Debug)]
pub struct EnvFile {
    pub path: PathBuf,
    /// A Procfile's `.env` may be missing.
    pub is_optional: bool,
}

/// A value, with the line that it was written on.
#[derive(Clone, Debug, Serialize)]
pub struct Placed<T> {
    pub value: T,
    #[serde(skip)]
    pub place: Place,
}

impl Entry {
    /// An entry that only runs a line.
    pub(super) fn new(name: String, run: String, place: Place) -> Self {
        Self {
            name,
            place,
            is_task: false,
            run,
            cwd: None,
            after: Vec::new(),
            needs: Vec::new(),
            env_files: Vec::new(),
            env: BTreeMap::new(),
            ready: None,
            watches: Vec::new(),
            timeout: None,
            options: Options::default(),
        }
    }

    /// Changes when the entry's job would, given the variables from its files. Layout, comments and `after` do not count.
    pub fn digest(&self, from_files: &BTreeMap<String, String>) -> String {
        let mut hasher = blake3::Hasher::new();
        // Both are made of strings and numbers, and a hasher takes any bytes.
        let _ = serde_json::to_writer(&mut hasher, &(self, from_files));
        hasher.finalize().to_hex()[..32].to_owned()
    }
}
