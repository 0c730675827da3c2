//! Telling a person's saves from a turn's own changes, by when each file was changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mw_jobs::waiting::off_thread;
use mw_protocol::{ConversationId, words};
use mw_store::Conversation;

use super::snapshots::Interval;
use super::{TurnActivity, Undo, scan};
use crate::disk::changed_at;

/// The kernel stamps files with a clock that lags.
const STAMP_LAG: SignedDuration = SignedDuration::from_millis(100);
/// The kernel does not say who changed a file. In a longer call, a person has had time to save one.
const TOO_QUICK_FOR_A_SAVE: SignedDuration = SignedDuration::from_secs(2);

/// Which files a call can change.
#[derive(Clone)]
pub struct Reach {
    pub named: Vec<PathBuf>,
    /// If not, it runs a program that may change any other too.
    pub names_every_file: bool,
}

/// The time in which one call could change files.
#[derive(Clone)]
pub struct Window {
    start: Timestamp,
    /// None while the call runs.
    end: Option<Timestamp>,
    reach: Reach,
    /// Whose call it was: a subagent's calls count for its parent.
    of: ConversationId,
}

impl Window {
    /// Whether a change of this file at this time can be taken for the call's work.
    fn explains(&self, path: &Path, at: Timestamp, is_new: bool) -> bool {
        let end = self.end.unwrap_or_else(Timestamp::now);
        let is_quick = end.duration_since(self.start) < TOO_QUICK_FOR_A_SAVE;
        (self.start - STAMP_LAG..=end).contains(&at)
            && (self.reach.named.iter().any(|named| named == path)
                || (!self.reach.names_every_file && (is_new || is_quick)))
    }
}

/// Why only `--force` may undo these files of the project, if one of them was changed by none of the calls.
pub fn force_reason_about<'a>(
    interval: &Interval,
    changed: impl IntoIterator<Item = &'a Path>,
    calls: &[Window],
) -> Option<String> {
    let is_foreign = |name: &&Path| {
        let (path, is_new) = (
            interval.project.as_path().join(name),
            !interval.tree.has(name),
        );
        // A file in a directory that was moved keeps its time.
        let during_the_turn = changed_at(&path).filter(|at| *at >= interval.began_at);
        during_the_turn.is_some_and(|at| !calls.iter().any(|call| call.explains(&path, at, is_new)))
    };
    let name = words::quoted(&changed.into_iter().find(is_foreign)?.to_string_lossy());
    Some(format!(
        "{name} was changed between that turn's calls or during a long one, perhaps by you or by a job"
    ))
}

/// Where one conversation's calls say which files they may change, and when.
#[derive(Clone)]
pub struct Changes {
    undo: Arc<Undo>,
    conversation: ConversationId,
    /// Whose turn the changes count for: its own, or for a subagent its parent's.
    counts_for: ConversationId,
}

impl Changes {
    /// The place for this conversation's calls.
    pub fn new(undo: &Arc<Undo>, conversation: &Conversation) -> Self {
        Self {
            undo: Arc::clone(undo),
            conversation: conversation.id,
            counts_for: conversation.parent_or_own_id(),
        }
    }

    /// Notes that a call is about to change these files.
    pub async fn begin(&self, reach: Reach) {
        self.look_for_saves(reach.clone()).await;
        let window = Window {
            start: Timestamp::now(),
            end: None,
            reach,
            of: self.conversation,
        };
        self.activity(|activity| activity.calls.push(window));
    }

    /// Changes a file on another thread. If the turn is interrupted meanwhile, [`Self::end`] waits for that.
    pub async fn write<T: Send + 'static>(
        &self,
        file: PathBuf,
        change: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let writing = self.activity(|activity| Arc::clone(&activity.writing));
        let locks = (writing.lock_owned().await, self.undo.files.lock(file).await);
        off_thread(move || {
            let _locks = locks;
            change()
        })
        .await
    }

    /// Notes that a call has returned, or has been stopped.
    pub async fn end(&self) {
        let writing = self
            .undo
            .turns
            .lock()
            .get(&self.counts_for)
            .map(|activity| Arc::clone(&activity.writing));
        let Some(writing) = writing else { return };
        drop(writing.lock().await);
        self.activity(|activity| {
            for call in activity
                .calls
                .iter_mut()
                .filter(|call| call.of == self.conversation)
            {
                call.end.get_or_insert_with(Timestamp::now);
            }
        });
    }

    /// Whether one of this turn's own calls explains that a file was changed at this time.
    pub fn made_by_a_call(&self, path: &Path, at: Timestamp) -> bool {
        self.activity(|activity| {
            activity
                .calls
                .iter()
                .any(|call| call.explains(path, at, false))
        })
    }

    fn activity<T>(&self, use_it: impl FnOnce(&mut TurnActivity) -> T) -> T {
        use_it(self.undo.turns.lock().entry(self.counts_for).or_default())
    }

    /// A file has one change time only, so a save must be found before a call changes that file again.
    async fn look_for_saves(&self, reach: Reach) {
        let calls = self.activity(|activity| activity.calls.clone());
        let mut open = self.undo.snapshots.lock(self.counts_for).await;
        let is_clear =
            |interval: &&mut Interval| !interval.is_mixed && interval.force_reason.is_none();
        let Some(interval) = open.interval.as_mut().filter(is_clear) else {
            return;
        };
        let copy = interval.clone();
        interval.force_reason = if reach.names_every_file {
            off_thread(move || {
                let named = reach
                    .named
                    .iter()
                    .filter_map(|path| path.strip_prefix(copy.project.as_path()).ok());
                force_reason_about(&copy, named, &calls)
            })
            .await
        } else {
            // If this scan fails, the one at the turn's end reports that.
            let Ok(now) = self.undo.snapshots.scan(copy.project.as_path()).await else {
                return;
            };
            off_thread(move || {
                let changes = scan::changes(&copy.tree, &now);
                force_reason_about(
                    &copy,
                    changes.iter().map(|change| change.path.as_path()),
                    &calls,
                )
            })
            .await
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_explains_what_it_names_and_other_old_files_only_if_it_was_quick() {
        let second = |second| Timestamp::from_second(second).unwrap();
        for (names_every_file, end, path, at, is_new, expected) in [
            (true, 60, "/named", 30, false, true),
            (true, 60, "/named", 61, false, false),
            (true, 11, "/other", 10, true, false),
            (false, 11, "/other", 10, false, true),
            (false, 60, "/other", 30, true, true),
            (false, 60, "/other", 30, false, false),
        ] {
            let reach = Reach {
                named: vec!["/named".into()],
                names_every_file,
            };
            let call = Window {
                start: second(10),
                end: Some(second(end)),
                reach,
                of: ConversationId(1),
            };
            assert_eq!(
                call.explains(Path::new(path), second(at), is_new),
                expected,
                "{names_every_file} {end} {path} {at}"
            );
        }
    }
}
