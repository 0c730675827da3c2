//! Acting on the queues: starting the jobs whose turn has come, and ending those that can no longer run.
//! It sleeps until the queues change or a job is due.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_protocol::{ConversationId, Error, JobId, Result, State, StoppedBy};
use mw_store::{Record, RunState, Wait};
use mw_sys::clock::Clock;
use mw_text::phrases;

use crate::calendar;
use crate::queues::{Queues, lets_others_start};
use crate::runner::Runner;
use crate::scheduler::{NotStarted, Scheduler};
use crate::supervisor::{QueuedEnd, Supervisors};
use crate::table::JobTable;
use crate::waiting::until_instant;

/// While a job waits for other programs to free memory. The kernel does not announce that.
const LOOK_AT_MEMORY: Duration = Duration::from_secs(2);
/// After the database, or the machine, has failed to take a change.
const TRY_AGAIN: Duration = Duration::from_secs(2);
/// This many jobs share a transaction, and then other requests get their turn.
pub const BATCH: usize = 256;

/// Starts queued jobs.
pub struct Dispatcher {
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl Dispatcher {
    /// Runs for as long as the daemon does.
    pub(crate) async fn run(self: Arc<Self>) {
        let (mut changes, mut last_pass) = (self.queues.changes(), None);
        loop {
            let (count, now) = (*changes.borrow_and_update(), self.clock.now());
            let outcome = self.pass(last_pass, now).await;
            self.queues.note_handled(count);
            last_pass = outcome.is_ok().then(|| self.clock.now().max(now));
            let (alarm, look_again) = match outcome {
                Ok(()) => (
                    self.queues.alarm(),
                    self.queues.is_short_of_memory().then_some(LOOK_AT_MEMORY),
                ),
                Err(error) => {
                    tracing::warn!("the queues are held up: {error}");
                    (None, Some(TRY_AGAIN))
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = until_instant(&self.clock, alarm.unwrap_or(now)), if alarm.is_some() => {}
                () = tokio::time::sleep(look_again.unwrap_or_default()), if look_again.is_some() => {}
            }
        }
    }

    /// Starts a queued job now, whatever it waits for, if one more job may run.
    pub(crate) fn start_out_of_turn(
        self: &Arc<Self>,
        id: JobId,
        conversation: ConversationId,
    ) -> Result<()> {
        self.scheduler.check_limits(Some(conversation), None)?;
        if self.queues.take_out_of_turn(id) {
            tokio::spawn(Arc::clone(self).start(id));
        }
        Ok(())
    }

    /// `last_pass` is none after a crash or a failure, either of which may have left something undone.
    async fn pass(self: &Arc<Self>, last_pass: Option<Timestamp>, now: Timestamp) -> Result<()> {
        if last_pass.is_none() {
            self.catch_up().await?;
        }
        if last_pass.is_none_or(|last| now < last) {
            self.follow_the_clock_back(now).await?;
        }
        let resolved = self.queues.take_resolved();
        for record in &resolved {
            if let Some(id) = record.id().job() {
                self.settle_dependants(id, Some(record)).await?;
            }
        }
        // A job may have been added to a chain while that was being ended.
        if !resolved.iter().all(lets_others_start) {
            self.settle_the_stranded().await?;
        }
        self.end_all(&self.queues.advance(now), |record| {
            QueuedEnd::new(record, State::Stopped(StoppedBy::TimeLimit))
        })
        .await?;
        let held_bytes = self
            .memory_of(self.queues.competing_for_memory().unwrap_or_default())
            .await?;
        for id in self
            .queues
            .take_all(self.scheduler.most_at_once(), held_bytes)
        {
            tokio::spawn(Arc::clone(self).start(id));
        }
        Ok(())
    }

    async fn catch_up(&self) -> Result<()> {
        for job in self.table.unfinished_jobs(|_| true) {
            self.queues.follow(&job.record());
        }
        self.settle_the_stranded().await
    }

    async fn settle_the_stranded(&self) -> Result<()> {
        for id in self.queues.needed_and_absent() {
            let record = self.table.get(id.into())?.map(|job| job.record().clone());
            if record.as_ref().is_none_or(Record::has_ended) {
                self.settle_dependants(id, record.as_ref()).await?;
            }
        }
        Ok(())
    }

    async fn follow_the_clock_back(&self, now: Timestamp) -> Result<()> {
        self.change_all(&self.queues.waiting_since_after(now), |record, wait| {
            let moved = record
                .terms()
                .zip(wait.due)
                .and_then(|(terms, due)| calendar::after_a_setback(terms, due, now));
            wait.due = moved.or(wait.due);
        })
        .await
    }

    /// Lets the jobs that come after this one go on, or ends them all. `cause` is none if its record is gone.
    async fn settle_dependants(&self, id: JobId, cause: Option<&Record>) -> Result<()> {
        if cause.is_some_and(lets_others_start) {
            return self
                .change_all(&self.queues.dependants(id), |_, wait| {
                    wait.needs.retain(|&needed| needed != id);
                })
                .await;
        }
        let reason = cause.map_or(format!("{id} is no longer on record"), |cause| {
            phrases::outcome(&cause.view())
        });
        // One notice is enough for each who waits, and the cause has its own.
        let audience = |record: &Record| (record.conversation, record.work.is_an_agents());
        let mut told: HashSet<_> = cause.map(audience).into_iter().collect();
        self.end_all(&Vec::from_iter(self.queues.downstream(id)), |record| {
            QueuedEnd {
                stop_reason: Some(reason.clone()),
                is_silent: !told.insert(audience(&record)),
                ..QueuedEnd::new(record, State::Stopped(StoppedBy::Dependency))
            }
        })
        .await
    }

    async fn change_all(&self, ids: &[JobId], change: impl Fn(&Record, &mut Wait)) -> Result<()> {
        for (index, batch) in ids.chunks(BATCH).enumerate() {
            if index > 0 {
                tokio::task::yield_now().await;
            }
            let mut records = self.still_waiting(batch)?;
            for record in &mut records {
                let mut wait = record.wait().cloned().unwrap_or_default();
                change(record, &mut wait);
                record.run.state = RunState::Queued(wait);
            }
            self.table.save_queued(&records, |_| Ok(()))?;
        }
        Ok(())
    }

    async fn end_all(&self, ids: &[JobId], mut end: impl FnMut(Record) -> QueuedEnd) -> Result<()> {
        for batch in ids.chunks(BATCH) {
            self.supervisors.end_queued(
                self.still_waiting(batch)?
                    .into_iter()
                    .map(&mut end)
                    .collect(),
            )?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn still_waiting(&self, ids: &[JobId]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for &id in ids {
            match self.table.get(id.into())? {
                Some(job) => records.extend(Some(job.record().clone()).filter(Record::is_queued)),
                None => self.queues.forget(id),
            }
        }
        Ok(records)
    }

    async fn memory_of(&self, ids: Vec<JobId>) -> Result<u64> {
        let mut bytes = 0;
        for id in ids {
            if let Some(record) = self.table.get(id.into())?.map(|job| job.record().clone()) {
                bytes += self
                    .runner
                    .usage(&record)
                    .await
                    .map_or(0, |usage| usage.held_bytes);
            }
        }
        Ok(bytes)
    }

    /// Starts a job that has been chosen. It keeps its place for as long as nothing can be started.
    async fn start(self: Arc<Self>, id: JobId) {
        while let Err(error) = self.try_to_start(id).await {
            tracing::warn!("{id} cannot be started yet: {error}");
            tokio::time::sleep(TRY_AGAIN).await;
        }
    }

    async fn try_to_start(&self, id: JobId) -> Result<(), Error> {
        let Some(job) = self.table.get(id.into())? else {
            self.queues.forget(id);
            return Ok(());
        };
        match self.scheduler.start_queued(&job).await {
            Ok(()) => Ok(()),
            Err(NotStarted::Later(error)) => Err(error),
            Err(NotStarted::Impossible(error)) => {
                let failure = QueuedEnd::new(job.record().clone(), State::Failed);
                self.supervisors.end_queued(vec![QueuedEnd {
                    note: Some(error.message),
                    ..failure
                }])
            }
        }
    }
}
