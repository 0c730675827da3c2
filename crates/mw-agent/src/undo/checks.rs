//! What an undo or redo would destroy, found out before it begins.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mw_protocol::{Error, Result, words};
use mw_store::{Change, Content, UndoState, Undoable};

use super::blobs::Blobs;
use super::{restore, scan};

/// Some file systems keep times no finer.
const STAMP_GRAIN_SECONDS: i64 = 2;

pub fn is_covered(change: &Change) -> bool {
    restore::is_covered(change.before.as_ref()) && restore::is_covered(change.after.as_ref())
}

fn name(change: &Change) -> String {
    words::quoted(&change.path.to_string())
}

/// Fails if a file that undo would remove may have been moved there from where snapshots do not reach.
pub fn no_only_copy(turn: &Undoable) -> Result<()> {
    fn blob(content: &Option<Content>) -> Option<&str> {
        content.as_ref().and_then(scan::blob_of)
    }
    let coming_back: HashSet<&str> = turn
        .changes
        .iter()
        .filter_map(|change| blob(&change.before))
        .collect();
    let mut going = turn.changes.iter().filter(|change| {
        is_covered(change) && blob(&change.after).is_some_and(|blob| !coming_back.contains(blob))
    });
    let is_older_than_the_turn = |change: &&Change| {
        let about = turn
            .project
            .as_path()
            .join(change.path.as_path())
            .symlink_metadata();
        about.is_ok_and(|about| about.mtime() + STAMP_GRAIN_SECONDS < turn.began_at.as_second())
    };
    let vanished = turn
        .changes
        .iter()
        .find(|change| !is_covered(change) && change.after.is_none());
    let fear = match vanished {
        Some(gone) => going.next().map(|made| {
            format!("that turn removed {}, which undo does not cover, so a file such as {} may be its only copy", name(gone), name(made))
        }),
        None => going.find(is_older_than_the_turn).map(|old| {
            format!("{} is older than that turn, which may have moved its only copy there", name(old))
        }),
    };
    fear.map_or(Ok(()), |fear| {
        Err(Error::conflict(fear).hint("copy what you need, and then run `mw undo --force`"))
    })
}

/// Fails if a file is not as the turn, or its undo, has left it. With `force`, what it holds now takes
/// that place in the record, so that going the other way brings it back.
pub fn unaltered(mut turn: Undoable, redo: bool, force: bool, blobs: &Blobs) -> Result<Undoable> {
    let was_cut_short = matches!(turn.state, UndoState::Undoing | UndoState::Redoing);
    let path_of = |change: &Change| turn.project.as_path().join(change.path.as_path());
    let recorded: HashSet<_> = turn
        .changes
        .iter()
        .filter(|change| is_covered(change))
        .map(path_of)
        .collect();
    let mut altered = Vec::new();
    for change in turn.changes.iter_mut().filter(|change| is_covered(change)) {
        let (path, name) = (path_of(change), name(change));
        let now = restore::current(&path, blobs)?;
        let is_a_directory = matches!(now, Some(Content::Directory { .. }));
        let target = if redo { &change.after } else { &change.before };
        let in_the_way = |what: &str| {
            Error::conflict(format!("{name} is now {what}, so nothing was changed"))
                .hint("move it away first")
        };
        if is_a_directory
            && !was_cut_short
            && matches!(target, Some(Content::File { .. } | Content::Link(_)))
            && holds_others(&path, &|path| recorded.contains(path))
        {
            return Err(in_the_way("a directory with other files in it"));
        }
        let holds_nothing = is_a_directory || (now.is_none() && was_cut_short);
        if now == change.before || now == change.after || holds_nothing {
            continue;
        }
        if !restore::is_covered(now.as_ref()) {
            return Err(in_the_way("too large or too special to be kept"));
        }
        altered.push(name);
        *(if redo {
            &mut change.before
        } else {
            &mut change.after
        }) = now;
    }
    if altered.is_empty() || force {
        return Ok(turn);
    }
    Err(Error::conflict(format!(
        "{} changed in the meantime, so nothing was overwritten: {}",
        words::count(altered.len(), "file"),
        altered[..altered.len().min(10)].join(", ")
    ))
    .hint(format!(
        "--force goes ahead, and `mw {}` then brings your version back",
        if redo { "undo" } else { "redo" }
    )))
}

fn holds_others(directory: &Path, is_recorded: &dyn Fn(&Path) -> bool) -> bool {
    directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| {
            let is_a_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            !is_recorded(&entry.path())
                || (is_a_directory && holds_others(&entry.path(), is_recorded))
        })
}
