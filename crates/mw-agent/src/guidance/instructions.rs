//! `AGENTS.md` and `CLAUDE.md`.

use std::path::{Path, PathBuf};

use mw_policy::Policy;
use mw_protocol::words;

use super::{left_out, read_markdown};

/// The first that a directory has counts.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const MAX_BYTES: usize = 32 << 10;
/// What lies below these was written for other projects.
const FOREIGN: [&str; 2] = ["node_modules", "site-packages"];

/// One directory's instructions.
pub struct Instructions {
    /// On one line.
    pub path: String,
    pub text: String,
}

/// The directories from `root` down to `directory`. None if that lies elsewhere.
pub fn down_to(root: &Path, directory: &Path) -> Vec<PathBuf> {
    let mut chain: Vec<&Path> = directory
        .ancestors()
        .take_while(|above| above.starts_with(root))
        .collect();
    chain.reverse();
    let is_own =
        |below: &&Path| *below == root || !FOREIGN.iter().any(|name| below.ends_with(name));
    chain
        .into_iter()
        .take_while(is_own)
        .map(Path::to_owned)
        .collect()
}

/// The instructions of these directories. `notes` gets a line for each file that cannot be used. It may block.
pub fn of(directories: &[PathBuf], policy: &Policy, notes: &mut Vec<String>) -> Vec<Instructions> {
    let mut found = Vec::new();
    for directory in directories {
        let read = |name| {
            let path = directory.join(name);
            read_markdown(&path, MAX_BYTES, policy).map(|text| (path, text))
        };
        match NAMES.into_iter().find_map(read) {
            Some((path, Ok((mut text, is_cut)))) => {
                if is_cut {
                    text += "\n(It was cut here, at 32 KiB. Read the file for the rest.)";
                }
                found.push(Instructions {
                    path: words::one_line(&path.to_string_lossy()),
                    text: text.trim_end().to_owned(),
                });
            }
            Some((path, Err(reason))) => notes.push(left_out(&path, &reason)),
            None => {}
        }
    }
    found
}
