//! Whether a file is still as the model last saw it, so that a file tool overwrites nobody's save.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_jobs::waiting::off_thread;
use mw_protocol::agent::KnownFile;
use mw_protocol::{Error, Result};

use super::tool::Context;
use crate::disk::{self, changed_at};

/// What the model knows of a file as it is now.
#[derive(Clone, Copy, PartialEq)]
pub enum Knowledge {
    /// All of it, or else nothing in it is from after the conversation began.
    Current,
    /// Enough for an edit, which must match, but not to replace the file.
    Partial,
    /// It has seen another version.
    Outdated,
}

/// A file as it is now.
pub struct Version {
    pub content: Vec<u8>,
    hash: String,
    lines: usize,
    changed_at: Option<Timestamp>,
}

impl Version {
    /// Loads a file. None if there is none.
    pub async fn load(path: PathBuf) -> Result<Option<Self>> {
        off_thread(move || {
            Ok(disk::load(&path)?.map(|content| Self {
                hash: disk::hash(&content),
                lines: String::from_utf8_lossy(&content).lines().count(),
                changed_at: changed_at(&path),
                content,
            }))
        })
        .await
    }
}

/// What the model knows of this version of a file.
pub fn knowledge(context: &Context, path: &Path, version: &Version) -> Result<Knowledge> {
    let seen: Vec<&KnownFile> = context
        .history
        .iter()
        .flat_map(|entry| entry.event.known_files())
        .filter(|file| file.path.as_path() == path)
        .collect();
    let Version {
        hash,
        lines: total,
        changed_at,
        ..
    } = version;
    let is_its_own_change = changed_at.is_some_and(|at| context.changes.made_by_a_call(path, at));
    if seen.last().is_some_and(|last| last.hash != *hash) {
        // The model's own command may have built on a save that the model never saw.
        return Ok(if is_its_own_change {
            Knowledge::Partial
        } else {
            Knowledge::Outdated
        });
    }
    let of_this_version = seen.iter().filter(|file| file.hash == *hash);
    let mut parts: Vec<_> = of_this_version
        .map(|file| file.lines.clone().unwrap_or(0..*total))
        .collect();
    parts.sort_by_key(|part| part.start);
    let seen_to = parts.iter().fold(0, |to, part| {
        if part.start <= to {
            to.max(part.end)
        } else {
            to
        }
    });
    // The model may have seen the file through the shell, or before a summary.
    let began_at = context.session.began_at()?;
    let is_current =
        seen_to >= *total || *changed_at < began_at || (seen.is_empty() && is_its_own_change);
    Ok(if is_current {
        Knowledge::Current
    } else {
        Knowledge::Partial
    })
}

/// The refusal of a change to a file that the model does not know well enough.
pub fn changed(path: &Path) -> Error {
    Error::conflict(format!(
        "{} has changed since you last saw all of it, so it was left alone",
        path.display()
    ))
    .hint("the user may have edited it; read it with read_file, and keep their changes")
}
