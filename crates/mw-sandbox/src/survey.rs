//! What a directory holds that needs protecting.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use mw_policy::places;

/// Large, and made by tools.
const SKIPPED: &str = "node_modules target .venv venv .tox __pycache__ .next .gradle";

#[derive(Debug, Default)]
pub struct Survey {
    /// Files such as `.env`.
    pub secrets: Vec<PathBuf>,
    /// What runs code later, apart from git's own files.
    pub startup: Vec<PathBuf>,
    /// Git directories, bare ones too.
    pub repositories: Vec<PathBuf>,
    /// A `.git` that only points to one.
    pub pointers: Vec<PathBuf>,
}

/// Goes breadth first, so what lies beyond the limit is deep. Follows no link.
pub fn survey<'a>(roots: impl Iterator<Item = &'a Path>, max_directories: usize) -> Survey {
    let (mut found, mut queue) = (
        Survey::default(),
        roots.map(Path::to_owned).collect::<VecDeque<_>>(),
    );
    for _ in 0..max_directories {
        let Some(directory) = queue.pop_front() else {
            break;
        };
        let entries: Vec<_> = std::fs::read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| {
                (
                    entry.file_name(),
                    entry.file_type().is_ok_and(|kind| kind.is_dir()),
                )
            })
            .collect();
        let has = |wanted| entries.iter().any(|(name, _)| name == wanted);
        if has("HEAD") && (has("objects") || has("commondir")) {
            found.repositories.push(directory.clone());
        }
        for (name, is_directory) in &entries {
            let (text, path) = (name.to_string_lossy(), || directory.join(name));
            match is_directory {
                true if text == ".git" => found.repositories.push(path()),
                false if text == ".git" => found.pointers.push(path()),
                _ if places::is_startup_name(&text) => found.startup.push(path()),
                true if places::among(&text, SKIPPED) => {}
                true => queue.push_back(path()),
                false if places::has_masked_name(&text) => found.secrets.push(path()),
                false if places::has_startup_ending(&directory, &text) => {
                    found.startup.push(path());
                }
                false => {}
            }
        }
    }
    found
}
