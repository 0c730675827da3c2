//! A handle on one job or call, as it changes.

use mw_protocol::{JobView, WorkId};
use mw_store::{Record, RunState};
use tokio::sync::watch;

use crate::files;

/// The record of one job or call, as it changes. It stays readable after the job has been removed.
#[derive(Clone)]
pub struct Tracked(pub(super) watch::Receiver<Record>);

impl Tracked {
    /// The record as it is now. Never hold this across an `await`.
    pub fn record(&self) -> watch::Ref<'_, Record> {
        self.0.borrow()
    }

    /// Its id now. A call's changes when it is moved to the background.
    pub fn id(&self) -> WorkId {
        self.record().id()
    }

    /// Whether it is over, in whatever way.
    pub fn has_ended(&self) -> bool {
        self.record().has_ended()
    }

    /// What the interfaces show of it now, but for its ports, which take longer to find.
    pub fn view(&self) -> JobView {
        current_view(&self.record())
    }

    /// Returns once the condition holds, or it has ended.
    pub async fn until(&self, condition: impl Fn(&Record) -> bool) {
        let mut record = self.0.clone();
        // An error says that the record will change no more.
        let _ = record
            .wait_for(|record| condition(record) || record.has_ended())
            .await;
    }

    /// Returns once it is no longer being started: its command runs, or it is queued or has ended.
    pub async fn started(&self) {
        self.until(|record| record.run.state != RunState::Starting)
            .await;
    }

    /// Returns once its command runs, or it has ended. A queued job may take long.
    pub async fn running(&self) {
        self.until(|record| !record.is_queued() && record.run.state != RunState::Starting)
            .await;
    }

    /// Returns once a queued job's next run has begun, even if it is awaited later. That run may be over by then.
    pub fn next_run(&self) -> impl Future<Output = ()> + use<> {
        let (job, attempt) = (self.clone(), self.record().run.attempt);
        async move {
            job.until(|record| {
                record.run.attempt > attempt && record.run.state != RunState::Starting
            })
            .await;
        }
    }

    /// Returns once the run that is under way now is over, even if it is awaited later. The job may go on with another.
    pub fn run_over(&self) -> impl Future<Output = ()> + use<> {
        let keeper_of = |record: &Record| record.run.place.keeper();
        let (job, keeper) = (self.clone(), keeper_of(&self.record()));
        async move {
            job.until(|record| record.is_queued() || keeper_of(record) != keeper)
                .await;
        }
    }

    /// Returns once it waits for input, or has ended.
    pub async fn prompted(&self) {
        self.until(|record| record.prompt().is_some()).await;
    }

    /// Returns once it has ended.
    pub async fn ended(&self) {
        self.until(|_| false).await;
    }

    /// Returns at the first change after this call, even if it is awaited later.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let mut record = self.0.clone();
        record.mark_unchanged();
        async move { drop(record.changed().await) }
    }
}

/// A record's view, with the length that its output has now.
pub fn current_view(record: &Record) -> JobView {
    let mut view = record.view();
    if !record.has_ended() && record.has_had_a_turn() {
        view.output_bytes = files::output_bytes(&record.log);
    }
    view
}
