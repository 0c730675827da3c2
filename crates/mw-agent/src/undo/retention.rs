//! Keeping what undo stores within its bounds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mw_jobs::best_effort::discard;
use mw_jobs::waiting::in_bulk;
use mw_protocol::{ConversationId, HumanDuration, Result, TurnId};
use mw_store::UndoState;

use super::Undo;
use super::scan::{self, Tree};

const CLEAN_EVERY: Duration = Duration::from_secs(600);
/// Of what only undo needs, beside the projects' current files.
const MAX_HISTORY_BYTES: u64 = 1 << 30;

impl Undo {
    /// Forgets turns that are old or over the cap, and then the blobs that nothing needs.
    pub(super) async fn clean_up(&self, cleaned_at: &mut Option<Instant>) -> Result<()> {
        if cleaned_at.is_some_and(|at| at.elapsed() < CLEAN_EVERY)
            || !self.snapshots.directory.exists()
        {
            return Ok(());
        }
        // Waiting for this lock would hold up every project behind the slowest.
        let Ok(_alone) = self.snapshots.blobs_in_use.try_write() else {
            return Ok(());
        };
        *cleaned_at = Some(Instant::now());
        self.remove_unneeded().await
    }

    /// Removes the copies of files that only a deleted conversation has needed.
    pub(crate) async fn forget(&self, conversation: ConversationId) -> Result<()> {
        *self.snapshots.lock(conversation).await.interval = None;
        discard(self.snapshots.file(conversation));
        let _alone = self.snapshots.blobs_in_use.write().await;
        self.snapshots.recent.lock().clear();
        self.remove_unneeded().await
    }

    /// Call it while no snapshot is being taken.
    async fn remove_unneeded(&self) -> Result<()> {
        let cutoff =
            HumanDuration::seconds(self.settings.config()?.jobs.keep_days.max(1) * 24 * 3600)
                .before(Timestamp::now());
        self.store
            .write(|db| db.forget_undoable(cutoff, TurnId(0)))?;
        let (turns, blobs) = (
            self.store.read(|db| db.undoable(None))?,
            self.snapshots.blobs.clone(),
        );
        let mut trees: Vec<Arc<Tree>> = self
            .snapshots
            .recent
            .lock()
            .iter()
            .map(|(_, tree)| Arc::clone(tree))
            .collect();
        for conversation in self.snapshots.open.keys() {
            let interval = self.snapshots.open.lock(conversation).await;
            trees.extend(interval.as_ref().map(|interval| Arc::clone(&interval.tree)));
        }
        let newest_dropped = in_bulk(move || {
            let mut needed: HashSet<&str> = trees.iter().flat_map(|tree| tree.blobs()).collect();
            let (mut bytes, mut newest_dropped) = (0, None);
            for turn in &turns {
                if bytes > MAX_HISTORY_BYTES
                    && matches!(turn.state, UndoState::Done | UndoState::Undone)
                {
                    newest_dropped = newest_dropped.or(Some(turn.turn));
                    continue;
                }
                let own = turn
                    .changes
                    .iter()
                    .flat_map(|change| [&change.before, &change.after])
                    .flatten()
                    .filter_map(scan::blob_of);
                bytes += own
                    .filter(|blob| needed.insert(blob))
                    .map(|blob| blobs.size(blob))
                    .sum::<u64>();
            }
            blobs.keep_only(&needed);
            newest_dropped
        })
        .await;
        self.store
            .write(|db| db.forget_undoable(cutoff, newest_dropped.unwrap_or(TurnId(0))))
    }
}
