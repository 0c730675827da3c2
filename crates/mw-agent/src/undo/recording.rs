//! Recording an interval's changes, with the reason if only `--force` may undo them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use mw_protocol::{ConversationId, Error};
use mw_store::{Change, Result, UndoState, Undoable, Writer};

use super::saves::{self, Window};
use super::scan::{self, Tree};
use super::snapshots::Interval;

const AFTER_ITS_END: &str =
    "some of that turn's changes came after its end, from a job or from you";

/// What has changed in an interval.
pub struct Found {
    changes: Vec<Change>,
    /// Why only `--force` may take the changes back.
    force_reason: Option<String>,
}

/// Finds an interval's changes. It looks at the changed files, so it may block.
pub fn compare(interval: &Interval, now: &Tree, calls: &[Window]) -> Found {
    let changes = scan::changes(&interval.tree, now);
    let force_reason = if interval.is_mixed {
        Some(AFTER_ITS_END.to_owned())
    } else {
        let changed = changes.iter().map(|change| change.path.as_path());
        let at_the_end = || saves::force_reason_about(interval, changed, calls);
        interval.force_reason.clone().or_else(at_the_end)
    };
    Found {
        changes,
        force_reason,
    }
}

/// Adds the changes to the record of the interval's turn.
pub fn record_changes(
    db: &Writer,
    conversation: ConversationId,
    interval: &Interval,
    Found {
        mut changes,
        force_reason,
    }: Found,
) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let mut later = if interval.is_mixed {
        db.undoable(Some(conversation))?
    } else {
        Vec::new()
    };
    later.retain(|turn| turn.turn > interval.turn && turn.project == interval.project);
    // Turns are taken back newest first, so each file's changes must be recorded in that order.
    for turn in later {
        let paths: HashSet<&Path> = turn.changes.iter().map(|old| old.path.as_path()).collect();
        let is_its = |new: &mut Change| paths.contains(new.path.as_path());
        let its: Vec<Change> = changes.extract_if(.., is_its).collect();
        if !its.is_empty() {
            db.put_undoable(&extended(turn, its, force_reason.clone()))?;
        }
    }
    let own = db
        .undoable_turn(interval.turn)?
        .unwrap_or_else(|| interval.blank());
    db.put_undoable(&extended(own, changes, force_reason))
}

/// Records that a turn's changes are unknown, so that `mw undo` does not pass over this turn and take back the one before.
pub fn record_failure(db: &Writer, blank: Undoable, cause: &Error) -> Result<()> {
    let own = db.undoable_turn(blank.turn)?.unwrap_or(blank);
    let force_reason = Some(format!(
        "that turn's changes could not be recorded: {}",
        cause.message
    ));
    db.put_undoable(&Undoable {
        force_reason,
        ..own
    })
}

fn extended(turn: Undoable, new: Vec<Change>, force_reason: Option<String>) -> Undoable {
    if new.is_empty() {
        return turn;
    }
    let path = |change: &Change| change.path.as_path().to_owned();
    let mut by_path: BTreeMap<PathBuf, Change> = turn
        .changes
        .into_iter()
        .map(|change| (path(&change), change))
        .collect();
    for change in new {
        by_path
            .entry(path(&change))
            .and_modify(|earlier| earlier.after.clone_from(&change.after))
            .or_insert(change);
    }
    let changes: Vec<Change> = by_path
        .into_values()
        .filter(|change| change.before != change.after)
        .collect();
    let force_reason = force_reason.filter(|_| !changes.is_empty());
    Undoable {
        force_reason,
        state: UndoState::Done,
        request: None,
        changes,
        ..turn
    }
}
