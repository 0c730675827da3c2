//! `mw diff`, `mw undo` and `mw redo`.

use std::sync::Arc;
use std::time::Duration;

use mw_jobs::waiting::in_bulk;
use mw_jobs::{Requester, Tracked};
use mw_protocol::agent::{self, ChangedFile, Event, TurnChanges};
use mw_protocol::{Context, Error, Result, words};
use mw_store::{Change, Content, Conversation, UndoState, Undoable};

use super::blobs::Blobs;
use super::checks::{self, is_covered};
use super::{Undo, restore, scan};

const MAX_DIFF_BYTES: usize = 4 << 20;

impl Undo {
    /// What the last turn that changed files has changed.
    pub async fn diff(&self, requester: &Requester) -> Result<TurnChanges> {
        self.close_if_settled(&mut self.snapshots.lock(requester.conversation()?.id).await)
            .await?;
        self.describe(
            self.choose(requester.conversation()?, false)?,
            MAX_DIFF_BYTES,
        )
        .await
    }

    /// Takes that turn's changes back, or the last undo.
    pub async fn undo(
        self: &Arc<Self>,
        requester: &Requester,
        request: agent::Undo,
    ) -> Result<TurnChanges> {
        let (conversation, undo) = (requester.conversation()?.clone(), Arc::clone(self));
        // In a task of its own, so that it is carried through even if the client leaves.
        let turn = tokio::spawn(async move { undo.take_back(&conversation, request).await })
            .await
            .cannot("undo")??;
        self.describe(turn, 0).await
    }

    async fn take_back(
        &self,
        own: &Conversation,
        agent::Undo {
            request_id,
            redo,
            force,
        }: agent::Undo,
    ) -> Result<Undoable> {
        let conversation = own.id;
        let (mut open, session) = (
            self.snapshots.lock(conversation).await,
            self.sessions.get(conversation),
        );
        let (verb, under_way, finished) = if redo {
            ("redo", UndoState::Redoing, UndoState::Done)
        } else {
            ("undo", UndoState::Undoing, UndoState::Undone)
        };
        let turns = self.store.read(|db| db.undoable(Some(conversation)))?;
        if let Some(done) = turns
            .into_iter()
            .find(|turn| turn.state == finished && turn.request.as_ref() == Some(&request_id))
        {
            return Ok(done);
        }
        if let Some(job) = self.unfinished_in(conversation).first().map(Tracked::view) {
            let id = if job.id.is_call() {
                job.label()
            } else {
                job.id.to_string()
            };
            return Err(Error::conflict(format!(
                "cannot {verb} while {} runs {}",
                job.label(),
                words::quoted(&job.command)
            ))
            .hint(format!("`mw stop {id}` stops it")));
        }
        if session.running_turn().is_some() {
            return Err(Error::conflict(format!("cannot {verb} while a turn runs"))
                .hint("`mw ask --interrupt` ends it"));
        }
        self.close_if_settled(&mut open).await?;
        let (turn, blobs) = (self.choose(own, redo)?, self.snapshots.blobs.clone());
        let _alone = self
            .snapshots
            .undoing
            .lock(turn.project.as_path().to_owned())
            .await;
        let checked = in_bulk(move || {
            if turn.state == UndoState::Done && !force {
                if let Some(force_reason) = turn.force_reason {
                    return Err(Error::conflict(force_reason).hint(
                        "`mw diff` shows what is on record, and `mw undo --force` takes that back",
                    ));
                }
                checks::no_only_copy(&turn)?;
            }
            checks::unaltered(turn, redo, force, &blobs)
        })
        .await?;
        let (mut turn, blobs) = (
            Undoable {
                state: under_way,
                request: Some(request_id),
                ..checked
            },
            self.snapshots.blobs.clone(),
        );
        self.store.write(|db| db.put_undoable(&turn))?;
        mw_sys::fail_point::reach("undo-recorded");
        turn = in_bulk(move || {
            let covered: Vec<_> = turn
                .changes
                .iter()
                .filter(|change| is_covered(change))
                .map(|change| {
                    (
                        turn.project.as_path().join(change.path.as_path()),
                        if redo { &change.after } else { &change.before },
                    )
                })
                .collect();
            let targets: Vec<_> = covered
                .iter()
                .map(|(path, target)| (path.as_path(), target.as_ref()))
                .collect();
            restore::restore(&targets, &blobs).map_err(|error| {
                error.hint(format!("fix that, then run `mw {verb}` again to finish"))
            })?;
            Result::<_>::Ok(Undoable {
                state: finished,
                ..turn
            })
        })
        .await?;

        let files: Vec<String> = turn
            .changes
            .iter()
            .take(20)
            .map(|change| words::quoted(&change.path.to_string()))
            .chain(
                (turn.changes.len() > 20).then(|| format!("and {} more", turn.changes.len() - 20)),
            )
            .collect();
        let summary = format!(
            "The user ran `mw {verb}`, for {}",
            words::count(turn.changes.len(), "path")
        );
        let text = format!(
            "[meanwhile: automatic, no person wrote this. {summary}. The files are now as they were {} the turn {}, so read these again before you rely on them: {}]\n",
            if redo { "after" } else { "before" },
            self.store.read(|db| db.prompt_of(turn.turn))?.map_or(
                "that a notice started".to_owned(),
                |prompt| format!("for {}", words::quoted(&prompt))
            ),
            files.join(", ")
        );
        self.store.write(|db| {
            db.put_undoable(&turn)?;
            db.add_entry(
                conversation,
                None,
                Event::Notices {
                    text,
                    summaries: vec![summary],
                },
            )
        })?;
        session.announce();
        Ok(turn)
    }

    /// One that was cut short comes first.
    fn choose(&self, conversation: &Conversation, redo: bool) -> Result<Undoable> {
        let mut turns = self.store.read(|db| db.undoable(Some(conversation.id)))?;
        turns.retain(|turn| !turn.changes.is_empty() || turn.force_reason.is_some());
        let last_undone = self.store.read(|db| db.last_undone(conversation.id))?;
        let undone = turns
            .iter()
            .take_while(|turn| turn.state == UndoState::Undone)
            .count();
        let next = if redo {
            turns[..undone]
                .iter()
                .position(|turn| Some(turn.turn) == last_undone)
        } else {
            Some(undone).filter(|&index| index < turns.len())
        };
        let is_cut_short =
            |turn: &Undoable| matches!(turn.state, UndoState::Undoing | UndoState::Redoing);
        match turns.iter().position(is_cut_short).or(next) {
            Some(index) => Ok(turns.swap_remove(index)),
            None if conversation.project.is_none() => {
                Err(Error::invalid("changes are recorded only in a project")
                    .hint("`mw project add` makes this directory one"))
            }
            None if redo => Err(Error::conflict("there is nothing to redo")),
            None => Err(Error::conflict(
                "no turn of this conversation has changes left to undo",
            )),
        }
    }

    async fn describe(
        &self,
        Undoable { turn, changes, .. }: Undoable,
        mut room: usize,
    ) -> Result<TurnChanges> {
        let (prompt, blobs) = (
            self.store.read(|db| db.prompt_of(turn))?,
            self.snapshots.blobs.clone(),
        );
        in_bulk(move || {
            let (covered, others): (Vec<_>, Vec<_>) = changes.into_iter().partition(is_covered);
            let wants_diffs = room > 0;
            let mut file = |change: &Change| {
                let diff = match room {
                    0 if wants_diffs => "(left out: the whole diff is over 4 MiB)\n".to_owned(),
                    0 => String::new(),
                    _ => diff(change, &blobs)?,
                };
                room = room.saturating_sub(diff.len());
                Ok(ChangedFile {
                    path: change.path.to_string(),
                    change: kind_of(change),
                    diff,
                })
            };
            Ok(TurnChanges {
                turn,
                prompt,
                files: covered.iter().map(&mut file).collect::<Result<_>>()?,
                not_covered: others
                    .iter()
                    .map(|change| change.path.to_string())
                    .collect(),
            })
        })
        .await
    }
}

fn kind_of(Change { before, after, .. }: &Change) -> String {
    let mode = |content: &Content| match content {
        Content::File { mode, .. } | Content::Directory { mode } => Some(*mode),
        _ => None,
    };
    match (before, after) {
        (None, _) => "created".to_owned(),
        (_, None) => "deleted".to_owned(),
        (Some(before), Some(after)) => {
            match mode(before)
                .zip(mode(after))
                .filter(|(before, after)| before != after)
            {
                Some((before, after)) => format!("changed, mode {before:o} to {after:o}"),
                None => "changed".to_owned(),
            }
        }
    }
}

fn diff(change: &Change, blobs: &Blobs) -> Result<String> {
    let bytes = |content: &Option<Content>| match content {
        Some(Content::Link(target)) => Ok(format!("a link to {target}\n").into_bytes()),
        content => content
            .as_ref()
            .and_then(scan::blob_of)
            .map_or(Ok(Vec::new()), |blob| blobs.get(blob)),
    };
    let (before, after) = (bytes(&change.before)?, bytes(&change.after)?);
    let text = |bytes| {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
    };
    Ok(match text(&before).zip(text(&after)) {
        Some((before, after)) => similar::TextDiff::configure()
            .timeout(Duration::from_millis(500))
            .diff_lines(before, after)
            .unified_diff()
            .to_string(),
        None => format!(
            "(binary: {} before, {} after)\n",
            words::size(before.len() as u64),
            words::size(after.len() as u64)
        ),
    })
}
