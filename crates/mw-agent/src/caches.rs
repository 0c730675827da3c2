//! Small JSON files with what a server has said. One that is missing or damaged counts as empty.

use std::path::Path;

use mw_protocol::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a file holds.
pub fn load<T: DeserializeOwned + Default>(file: &Path) -> T {
    std::fs::read(file)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

/// Replaces a file.
pub fn store(file: &Path, content: &impl Serialize) -> Result<()> {
    mw_config::replace_file(file, &serde_json::to_vec(content).cannot("encode a cache")?)
}
