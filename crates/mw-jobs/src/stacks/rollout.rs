//! How far each plan has got.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use mw_protocol::request::{EntryProgress, Progress, Stage};
use mw_protocol::{ConversationId, RequestId, StackEntry, WorkId};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, watch};

use super::plan::Plan;
use crate::best_effort::{OrWarn, discard};
use crate::per_key::PerKey;
use crate::table::Tracked;

/// A client that was between two requests when its plan ended must still find it.
const MAX_FINISHED: usize = 16;

/// A workspace, and the name of one of its entries.
type EntryKey = (PathBuf, String);

/// The plans that are under way, and the last few that have ended.
#[derive(Default)]
pub(crate) struct Rollouts {
    all: Mutex<Vec<Arc<Rollout>>>,
    /// The jobs that a `down` has stopped or is yet to stop, until it is done.
    stopping: Mutex<Vec<Weak<Vec<Tracked>>>>,
    /// Held by the plan that is deciding about an entry, and starting it.
    turns: PerKey<EntryKey, AsyncMutex<()>>,
}

/// One plan that is being carried out.
pub(crate) struct Rollout {
    request: RequestId,
    pub(super) conversation: ConversationId,
    workspace: PathBuf,
    /// Where the plan is stored.
    file: PathBuf,
    /// What each step starts.
    entries: Vec<StackEntry>,
    progress: watch::Sender<Progress>,
}

impl Rollouts {
    pub fn find(&self, request: &RequestId) -> Option<Arc<Rollout>> {
        self.all
            .lock()
            .iter()
            .find(|rollout| rollout.request == *request)
            .cloned()
    }

    /// Adds a plan, none of whose steps has begun.
    pub fn add(&self, plan: &Plan, file: PathBuf) -> Arc<Rollout> {
        let entries = plan.steps.iter().map(|step| EntryProgress {
            name: step.name.clone(),
            is_task: step.is_task(),
            ready: step
                .spec
                .ready_condition(step.entry.ports.get(&step.name).copied()),
            job: step.latest.filter(|_| step.is_kept),
            stage: step.skipped.clone().map_or(Stage::Waiting, Stage::Skipped),
        });
        let rollout = Arc::new(Rollout {
            request: plan.request.clone(),
            conversation: plan.conversation,
            workspace: plan.workspace.as_path().to_owned(),
            file,
            entries: plan.steps.iter().map(|step| step.entry.clone()).collect(),
            progress: watch::Sender::new(Progress {
                entries: entries.collect(),
                warnings: plan.warnings.clone(),
                ..Progress::default()
            }),
        });
        let mut all = self.all.lock();
        if all.iter().filter(|rollout| rollout.is_over()).count() >= MAX_FINISHED
            && let Some(oldest) = all.iter().position(|rollout| rollout.is_over())
        {
            all.remove(oldest);
        }
        all.push(Arc::clone(&rollout));
        rollout
    }

    /// Those that are under way in a workspace.
    pub fn at(&self, workspace: &Path) -> Vec<Arc<Rollout>> {
        let all = self.all.lock();
        all.iter()
            .filter(|rollout| rollout.workspace == workspace && !rollout.is_over())
            .cloned()
            .collect()
    }

    /// Whether a plan that is under way has this job for one of its entries.
    pub fn is_using(&self, job: WorkId) -> bool {
        self.all.lock().iter().any(|rollout| {
            let progress = rollout.progress.borrow();
            !progress.is_over
                && progress
                    .entries
                    .iter()
                    .any(|entry| entry.job.map(WorkId::from) == Some(job))
        })
    }

    /// Notes that these jobs are being stopped, for as long as the result is kept.
    pub fn begin_stop(&self, jobs: Vec<Tracked>) -> Arc<Vec<Tracked>> {
        let (jobs, mut stopping) = (Arc::new(jobs), self.stopping.lock());
        stopping.retain(|jobs| jobs.strong_count() > 0);
        stopping.push(Arc::downgrade(&jobs));
        jobs
    }

    /// A workspace's jobs that a `down` is about to stop.
    pub fn being_stopped(&self, workspace: &Path) -> Vec<Tracked> {
        let mut jobs: Vec<Tracked> = self
            .stopping
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .flat_map(|jobs| jobs.to_vec())
            .collect();
        jobs.retain(|job| job.record().work.workspace() == workspace);
        jobs
    }

    /// Waits until no other plan is busy with this entry.
    pub async fn take_turn(&self, workspace: &Path, name: &str) -> OwnedMutexGuard<()> {
        let turn = self.turns.get((workspace.to_owned(), name.to_owned()));
        turn.lock_owned().await
    }
}

impl Rollout {
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Returns once it is over, or has another version than the one that was seen.
    pub async fn after(&self, seen: Option<u64>) {
        self.until(|progress| (progress.is_over || Some(progress.version) != seen).then_some(()))
            .await;
    }

    /// Returns the first result that `test` gives, now or after a change.
    pub(super) async fn until<T>(&self, test: impl Fn(&Progress) -> Option<T>) -> T {
        let mut changes = self.progress.subscribe();
        loop {
            if let Some(result) = test(&changes.borrow_and_update()) {
                return result;
            }
            // This has the sender, so the channel cannot close.
            let _ = changes.changed().await;
        }
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_modify(|progress| {
            change(progress);
            progress.version += 1;
        });
    }

    /// Gives up on the steps that match. This stops no job.
    pub(super) fn cancel(&self, reason: &str, matches: impl Fn(&str, &StackEntry) -> bool) {
        let mut cancelled = Vec::new();
        self.change(|progress| {
            for (step, entry) in progress.entries.iter_mut().zip(&self.entries) {
                // A service that was up is about to be stopped.
                let is_done = step.stage.is_final() && (step.is_task || !step.stage.is_up());
                if !is_done && matches(&step.name, entry) {
                    step.stage = Stage::Skipped(reason.to_owned());
                    cancelled.push(step.name.clone());
                }
            }
        });
        if !cancelled.is_empty() {
            Plan::skip_stored(&self.file, &cancelled, reason)
                .or_warn("store that a step is cancelled");
        }
    }

    pub(super) fn forget_plan(&self) {
        discard(&self.file);
    }

    fn is_over(&self) -> bool {
        self.progress.borrow().is_over
    }
}
