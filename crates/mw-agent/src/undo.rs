//! Undo: which changes to a project belong to which turn.
//!
//! A conversation has at most one open interval, with the state of the project at its start: that of
//! its running turn, or after that, of the jobs that still run. Closing it records what has changed since.

mod blobs;
mod checks;
mod commands;
mod locks;
mod recording;
mod restore;
mod retention;
mod saves;
mod scan;
mod snapshots;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use mw_config::Settings;
use mw_jobs::best_effort::{OrWarn, discard};
use mw_jobs::waiting::off_thread;
use mw_jobs::{JobTable, Tracked};
use mw_protocol::{ConversationId, Error, Result, TurnId};
use mw_store::{Conversation, Record, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::locks::Locks;
use self::saves::Window;
pub use self::saves::{Changes, Reach};
use self::scan::Tree;
use self::snapshots::{Interval, Open, Snapshots};
use crate::session::{Session, Sessions};

/// Records what each turn changes, and takes that back.
pub struct Undo {
    settings: Settings,
    store: Store,
    table: Arc<JobTable>,
    sessions: Arc<Sessions>,
    snapshots: Snapshots,
    /// Of each conversation whose turn has made a call that may change files.
    turns: Mutex<HashMap<ConversationId, TurnActivity>>,
    /// Each is held while a file tool compares and replaces that file, in whichever conversation.
    files: Locks<PathBuf, ()>,
}

/// What a running turn may have done to its project.
#[derive(Default)]
struct TurnActivity {
    last_scan: LastScan,
    /// When its calls could change files, and those of its subagents.
    calls: Vec<Window>,
    /// Held while a file tool writes, which an interrupt cannot stop halfway.
    writing: Arc<tokio::sync::Mutex<()>>,
}

/// How far the scan has got that finds the project as the turn leaves it.
#[derive(Default)]
enum LastScan {
    /// No call can have changed a file.
    #[default]
    Needless,
    Due,
    /// It counts unless another call follows.
    Scanning(AbortOnDropHandle<Option<Arc<Tree>>>),
}

// Files are stamped by the machine's own clock, so undo reads that and no injected one.
impl Undo {
    pub(crate) fn new(
        settings: Settings,
        store: Store,
        table: Arc<JobTable>,
        sessions: Arc<Sessions>,
    ) -> Self {
        let snapshots = Snapshots::new(settings.roots().undo_dir());
        Self {
            settings,
            store,
            table,
            sessions,
            snapshots,
            turns: Mutex::default(),
            files: Locks::new([]),
        }
    }

    /// Takes a turn's first snapshot. A subagent's changes are its parent's, so it takes none.
    pub(crate) async fn begin_turn(
        self: Arc<Self>,
        conversation: Conversation,
        turn: TurnId,
    ) -> Result<()> {
        let Some(project) = conversation
            .project
            .filter(|_| conversation.parent.is_none())
        else {
            return Ok(());
        };
        let (mut open, began_at) = (self.snapshots.lock(conversation.id).await, Timestamp::now());
        let jobs_of = open.interval.as_ref().map(|earlier| earlier.turn);
        let tree = match self.close_interval(&mut open, None, Vec::new()).await {
            Ok(Some((closed, tree))) if closed.project.as_path() == project => tree,
            _ => self.snapshots.scan(&project).await?,
        };
        let interval = Interval {
            project: project.into(),
            turn,
            is_mixed: false,
            jobs_of,
            began_at,
            force_reason: None,
            tree,
        };
        self.snapshots.begin(&mut open, interval).await
    }

    /// For a turn that is about to change files although its first snapshot has failed.
    pub(crate) fn record_lost_turn(
        &self,
        project: &Path,
        turn: TurnId,
        cause: &Error,
    ) -> Result<()> {
        let blank = snapshots::blank(project, turn, Timestamp::now());
        self.store
            .write(|db| recording::record_failure(db, blank, cause))
    }

    /// Notes that a turn is about to make a call that may change a file.
    pub(crate) fn expect_change(&self, conversation: ConversationId) {
        self.turns.lock().entry(conversation).or_default().last_scan = LastScan::Due;
    }

    /// Scans while the model thinks about a step's results, unless a job may change more meanwhile.
    pub(crate) fn scan_ahead(self: &Arc<Self>, conversation: ConversationId) {
        if let Some(TurnActivity {
            last_scan: last_scan @ LastScan::Due,
            ..
        }) = self.turns.lock().get_mut(&conversation)
            && self.agents_work(conversation).is_empty()
        {
            let undo = Arc::clone(self);
            *last_scan = LastScan::Scanning(AbortOnDropHandle::new(tokio::spawn(async move {
                let open = undo.snapshots.lock(conversation).await;
                let project = open.interval.as_ref()?.project.as_path();
                undo.snapshots.scan(project).await.ok()
            })));
        }
    }

    /// Records what a turn has changed.
    pub(crate) async fn end_turn(self: &Arc<Self>, session: &Arc<Session>, turn: TurnId) {
        let activity = self.turns.lock().remove(&session.id()).unwrap_or_default();
        let has_acted = !matches!(activity.last_scan, LastScan::Needless);
        let (undo, session) = (Arc::clone(self), Arc::clone(session));
        let ending = tokio::spawn(async move {
            if let Err(error) = undo.end_interval(session.id(), turn, activity).await {
                session.note(turn, format!("This turn cannot be undone: {error}."));
            }
        });
        // What the user changes from now on must not be taken for the turn's work.
        if has_acted {
            ending.await.or_warn("end a turn's snapshots");
        }
    }

    async fn end_interval(
        &self,
        conversation: ConversationId,
        turn: TurnId,
        TurnActivity {
            last_scan, calls, ..
        }: TurnActivity,
    ) -> Result<()> {
        let has_acted = !matches!(last_scan, LastScan::Needless);
        let scanned = match last_scan {
            LastScan::Scanning(scan) => scan.await.ok().flatten(),
            LastScan::Needless | LastScan::Due => None,
        };
        let mut open = self.snapshots.lock(conversation).await;
        let Some(interval) = open
            .interval
            .clone()
            .filter(|interval| interval.turn == turn)
        else {
            return Ok(());
        };
        let closed = if has_acted {
            self.close_interval(&mut open, scanned, calls).await?
        } else {
            None
        };
        *open.interval = None;
        discard(self.snapshots.file(conversation));
        let work = self.agents_work(conversation);
        let newest = work.iter().map(|job| job.record().run.started_at).max();
        let origin = match newest {
            Some(started) if started >= interval.began_at => Some(turn),
            Some(_) => interval.jobs_of.or(Some(turn)),
            // A job that ended during a turn which only read has yet to be recorded.
            None => interval.jobs_of.filter(|_| !has_acted),
        };
        let Some(turn) = origin else { return Ok(()) };
        let tree = closed.map_or_else(|| Arc::clone(&interval.tree), |(_, tree)| tree);
        let of_its_jobs = Interval {
            turn,
            is_mixed: true,
            tree,
            ..interval
        };
        self.snapshots.begin(&mut open, of_its_jobs).await?;
        if newest.is_none() {
            self.close_interval(&mut open, None, Vec::new()).await?;
        }
        Ok(())
    }

    /// The jobs of a conversation and of its subagents, and the calls that they left running.
    ///
    /// Services are not among them. One runs all day, so what changes meanwhile is the user's work.
    fn unfinished_in(&self, conversation: ConversationId) -> Vec<Tracked> {
        let mut family = self
            .store
            .read(|db| db.subagents_of(conversation))
            .unwrap_or_default();
        family.push(conversation);
        let mut work = self
            .table
            .unfinished(|record| family.contains(&record.conversation));
        work.extend(
            family
                .iter()
                .flat_map(|&member| self.table.outstanding(member, Record::is_queued)),
        );
        work.retain(|job| !job.record().is_a_service());
        work
    }

    /// Those of them that an agent started.
    fn agents_work(&self, conversation: ConversationId) -> Vec<Tracked> {
        let mut work = self.unfinished_in(conversation);
        work.retain(|job| job.record().work.is_an_agents());
        work
    }

    /// Records the open interval's changes, and returns it with the project as it is now. `calls` are its turn's.
    async fn close_interval(
        &self,
        open: &mut Open<'_>,
        scanned: Option<Arc<Tree>>,
        calls: Vec<Window>,
    ) -> Result<Option<(Interval, Arc<Tree>)>> {
        let Some(interval) = open.interval.take() else {
            return Ok(None);
        };
        let conversation = open.conversation;
        let now = match scanned {
            Some(tree) => Ok(tree),
            None => self.snapshots.scan(interval.project.as_path()).await,
        };
        let recorded = match now.clone() {
            Ok(now) => {
                let copy = interval.clone();
                let found = off_thread(move || recording::compare(&copy, &now, &calls)).await;
                self.store
                    .write(|db| recording::record_changes(db, conversation, &interval, found))
            }
            Err(cause) => self
                .store
                .write(|db| recording::record_failure(db, interval.blank(), &cause)),
        };
        discard(self.snapshots.file(conversation));
        Ok(Some((interval, recorded.and(now)?)))
    }

    /// Records what jobs change after their turns, for as long as the daemon runs. `changes` signals each job's end.
    pub(crate) async fn follow_jobs(self: Arc<Self>, mut changes: watch::Receiver<()>) {
        let mut cleaned_at = None;
        loop {
            let record = async |conversation| {
                let mut open = self.snapshots.lock(conversation).await;
                self.close_if_settled(&mut open)
                    .await
                    .or_warn("record what jobs have changed");
            };
            futures_util::future::join_all(self.snapshots.open.keys().into_iter().map(record))
                .await;
            self.clean_up(&mut cleaned_at)
                .await
                .or_warn("remove old snapshots");
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Records what a conversation's jobs have changed, if the last of them has ended.
    async fn close_if_settled(&self, open: &mut Open<'_>) -> Result<()> {
        let is_mixed = open
            .interval
            .as_ref()
            .is_some_and(|interval| interval.is_mixed);
        if is_mixed && self.agents_work(open.conversation).is_empty() {
            self.close_interval(open, None, Vec::new()).await?;
        }
        Ok(())
    }
}
