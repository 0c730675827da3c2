//! One task for each live run. It applies the run's journal to the table whenever the runner says
//! that there is more, and ends the run if its keeper dies.

mod advice;
mod journal_entry;
mod queued;
mod sequel;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mw_config::Settings;
use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::{
    Consumption, Error, Exit, HumanDuration, JobSpec, Leftover, OsText, Result, State, WorkId,
    words,
};
use mw_store::{HabitKey, Milestone, Record, RunState};
use mw_sys::clock::Clock;
use mw_sys::fail_point;
use tokio::sync::{Notify, oneshot};

pub use self::queued::QueuedEnd;
use crate::alerts::JobNews;
use crate::best_effort::{OrWarn, discard};
use crate::files::{self, SpecFile};
use crate::notices::{self, Change, Notices};
use crate::queues::{Queues, demand};
use crate::runner::{Feed, Prepared, Runner};
use crate::table::{JobTable, Publisher, Tracked};

/// About what a job takes in the database, beside its command.
const ROW_BYTES: u64 = 1 << 10;
const MAX_NAMED: usize = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// Gives each run its supervisor.
pub struct Supervisors {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) queues: Arc<Queues>,
    /// Cuts short the waits after a failure of the database.
    pub(crate) retry_now: Notify,
}

/// A run that is being started. The start goes on if this is dropped.
pub struct Launching {
    pub job: Tracked,
    /// Gets the reason if the command cannot be run, and is closed once it runs.
    refusal: oneshot::Receiver<Error>,
}

impl Launching {
    /// Returns once the command runs.
    pub async fn started(self) -> Result<Tracked> {
        self.refusal.await.map_or(Ok(self.job), Err)
    }
}

struct Supervisor {
    shared: Arc<Supervisors>,
    /// Ahead of the database while that cannot be written.
    record: Record,
    publisher: Publisher,
    /// What the entries that the database has yet to take do to the notices.
    pending_notices: Vec<Change>,
    /// What they mean to the user.
    pending_alerts: Vec<JobNews>,
    /// What its end teaches about its command.
    pending_lesson: Option<(HabitKey, Consumption, State)>,
    /// The attempts that they begin and end.
    pending_milestones: Vec<Milestone>,
    /// How long to wait before doing what has failed, or was put off.
    retry: Option<Duration>,
}

impl Supervisors {
    /// Starts a run that has just been recorded. If it cannot start, the record is taken back, or a job that was queued fails.
    /// The command gets `variables` in place of those in `spec`, and they are stored nowhere.
    pub fn launch(
        self: &Arc<Self>,
        record: Record,
        prepared: Box<dyn Prepared>,
        mut spec: JobSpec,
        variables: Vec<(OsText, OsText)>,
        limit: Option<HumanDuration>,
    ) -> Launching {
        tracing::debug!("{} is recorded in {}", record.id(), record.conversation);
        fail_point::reach("run-recorded");
        // A call needs its start request only if it is moved, and then only for its sandbox. A queued job has saved it.
        let saved =
            if record.terms().is_none() && (record.job().is_some() || spec.sandbox.is_some()) {
                SpecFile::new(self.settings.roots(), record.id()).write(&spec)
            } else {
                Ok(())
            };
        spec.env = variables;
        let (mut supervisor, job) = self.supervise(record);
        let (refuse, refusal) = oneshot::channel();
        tokio::spawn(async move {
            let started = match saved {
                Ok(()) => prepared.start(&supervisor.record, spec, limit).await,
                Err(error) => Err(error),
            };
            match started {
                Ok(mut feed) => {
                    let is_sound = supervisor.first_look(&mut *feed).await;
                    drop(refuse);
                    supervisor.run(feed, is_sound).await;
                }
                Err(error) if supervisor.record.terms().is_some() => supervisor.fail(&error).await,
                Err(error) => {
                    supervisor.withdraw();
                    // The starter may have left.
                    let _ = refuse.send(error);
                }
            }
        });
        Launching { job, refusal }
    }

    /// Picks up a run that an earlier daemon started. Returns once its record is up to date.
    pub async fn resume(self: &Arc<Self>, mut record: Record) -> Result<()> {
        tracing::debug!("{} is taken over", record.id());
        let mut feed = self.runner.reattach(&mut record)?;
        let (mut supervisor, _) = self.supervise(record);
        let is_sound = supervisor.first_look(&mut *feed).await;
        tokio::spawn(supervisor.run(feed, is_sound));
        Ok(())
    }

    /// Removes the files of an ended job or call. Do that before its record is deleted: it makes
    /// room on a full disk, and a crash leaves no file without a record.
    pub fn remove_files(&self, log: &std::path::Path, began_as: WorkId) {
        files::remove_log(log);
        SpecFile::new(self.settings.roots(), began_as).remove();
        self.runner.remove_files(began_as);
    }

    /// Removes an ended job or call, with its files.
    pub fn remove(&self, record: &Record) -> Result<()> {
        self.remove_files(&record.log, record.run.began_as);
        self.table.delete(&[record.id()])
    }

    /// Adds to an end what its journal does not have: advice, what it means for other jobs, and the size of its other files.
    fn complete_the_end(&self, record: &mut Record, tells_of_dependants: bool) {
        let (began_as, state) = (record.run.began_as, record.view().state);
        let mut notes = advice::on(record);
        notes.extend(sequel::note_on_retries(&record.run.series, state));
        if let Some(job) = record
            .id()
            .job()
            .filter(|_| tells_of_dependants && state != State::Exited(Exit::Code(0)))
        {
            let dependants = self.queues.downstream(job);
            let mut named: Vec<String> = dependants
                .iter()
                .take(MAX_NAMED)
                .map(ToString::to_string)
                .collect();
            named.extend((dependants.len() > MAX_NAMED).then(|| "…".to_owned()));
            let count = words::count(dependants.len(), "job");
            notes.extend((!named.is_empty()).then(|| {
                format!(
                    "{count} that came after it will not run: {}",
                    named.join(", ")
                )
            }));
        }
        let spec = SpecFile::new(self.settings.roots(), began_as);
        let rows = ROW_BYTES + record.work.command().len() as u64;
        if let RunState::Ended(end) = &mut record.run.state {
            // A host has given its own advice.
            notes.retain(|note| !end.notes.contains(note));
            end.notes.extend(notes);
            end.disk_bytes +=
                rows + files::disk_bytes(spec.path()) + self.runner.disk_bytes(began_as);
        }
    }

    fn supervise(self: &Arc<Self>, record: Record) -> (Supervisor, Tracked) {
        let (publisher, tracked) = self.table.track(record.clone());
        let supervisor = Supervisor {
            shared: Arc::clone(self),
            record,
            publisher,
            pending_notices: Vec::new(),
            pending_alerts: Vec::new(),
            pending_lesson: None,
            pending_milestones: Vec::new(),
            retry: None,
        };
        (supervisor, tracked)
    }
}

impl Supervisor {
    /// Applies what has happened so far. Returns false if that panicked.
    async fn first_look(&mut self, feed: &mut dyn Feed) -> bool {
        completes(self.catch_up(feed)).await
    }

    /// Sees the run to its end, even after a panic.
    async fn run(mut self, mut feed: Box<dyn Feed>, is_sound: bool) {
        if !(is_sound && completes(self.follow(&mut *feed)).await) {
            tracing::error!(
                "{}: following it failed; only its end will be seen",
                self.record.id()
            );
            feed.finished().await;
            self.record_only_the_end(&mut *feed).await;
        }
        if !self.record.is_queued() {
            self.shared.table.untrack(self.record.id());
        }
        feed.finished().await;
    }

    async fn follow(&mut self, feed: &mut dyn Feed) {
        while self.record.is_under_way() || self.retry.is_some() {
            tokio::select! {
                biased;
                () = feed.changed() => {}
                () = tokio::time::sleep(self.retry.unwrap_or_default()), if self.retry.is_some() => {}
                () = self.shared.retry_now.notified(), if self.retry.is_some() => {}
            }
            self.catch_up(feed).await;
        }
    }

    async fn catch_up(&mut self, feed: &mut dyn Feed) {
        if self.record.is_queued() {
            return self.apply(&[], None);
        }
        let entries;
        (entries, self.record.run.journal_offset) = match feed.read(self.record.run.journal_offset)
        {
            Ok(read) => read,
            Err(error) => return self.plan_retry(Err(error)),
        };
        self.apply(&entries, Some(feed));
        if feed.is_finished() && self.record.is_under_way() {
            tracing::warn!("{}: its keeper is gone", self.record.id());
            let leftovers = feed.kill_remains(&self.record).await;
            self.apply(&[self.unknown_end(leftovers)], Some(feed));
        }
    }

    /// Takes the end from the journal and raises its notice. It reads no output, which is the
    /// likeliest cause of a panic.
    async fn record_only_the_end(&mut self, feed: &mut dyn Feed) {
        for entry in &feed.read(0).map(|(entries, _)| entries).unwrap_or_default() {
            journal_entry::apply(&mut self.record, entry);
        }
        if !self.record.has_ended() {
            let leftovers = feed.kill_remains(&self.record).await;
            let end = self.unknown_end(leftovers);
            journal_entry::apply(&mut self.record, &end);
        }
        self.pending_notices
            .extend(Change::bare_end(&self.record, self.shared.clock.now()));
        self.retry = Some(Duration::ZERO);
        self.until_saved().await;
    }

    /// Ends a queued job whose command could not be run at its turn.
    async fn fail(mut self, error: &Error) {
        self.record.run.attempt -= 1;
        let ending = Ending {
            output_bytes: files::output_bytes(&self.record.log),
            notes: vec![error.message.clone()],
            ..Ending::new(self.shared.clock.now(), State::Failed)
        };
        self.apply(&[JournalEntry::Ended(ending)], None);
        self.until_saved().await;
        self.shared.table.untrack(self.record.id());
    }

    async fn until_saved(&mut self) {
        while let Some(pause) = self.retry {
            tokio::time::sleep(pause).await;
            self.apply(&[], None);
        }
    }

    fn unknown_end(&self, leftovers: Vec<Leftover>) -> JournalEntry {
        JournalEntry::Ended(Ending {
            output_bytes: files::output_bytes(&self.record.log),
            lost_bytes: self.record.run.lost_bytes,
            last_alive_at: self.shared.runner.last_sign_of_life(&self.record),
            leftovers,
            ..Ending::new(self.shared.clock.now(), State::Unknown)
        })
    }

    fn apply(&mut self, entries: &[JournalEntry], feed: Option<&dyn Feed>) {
        if entries.is_empty() && self.retry.is_none() {
            return;
        }
        for entry in entries {
            self.apply_one(entry);
        }
        // Its next run must not begin before the database has the end of this one.
        if !self.record.is_queued() {
            self.shared.table.publish(&self.publisher, &self.record);
        }
        // The journal has the start, so the database can take it along with a quick job's end.
        if matches!(
            entries,
            [JournalEntry::Version(_), JournalEntry::Started { .. }]
        ) {
            self.retry = Some(FIRST_RETRY);
            return;
        }
        let saved = self.save();
        if saved.is_ok() && self.record.is_queued() {
            self.shared.table.park(&self.publisher, &self.record);
        } else if let (Ok(()), Some(feed)) = (&saved, feed) {
            feed.release(self.record.run.journal_offset);
        }
        self.plan_retry(saved);
    }

    fn apply_one(&mut self, entry: &JournalEntry) {
        if let Some(change) = journal_entry::describe(entry) {
            tracing::debug!("{} {change}", self.record.id());
        }
        let log_before = self.record.log.clone();
        journal_entry::apply(&mut self.record, entry);
        // Its starter asks again and gets another id, so nobody must hear of this one.
        if self.record.terms().is_none() && !self.shared.runner.was_executed(&self.record) {
            return;
        }
        if self.record.log != log_before {
            discard(log_before);
        }
        self.pending_milestones
            .extend(journal_entry::milestone(entry, self.record.run.attempt));
        if let JournalEntry::Ended(Ending {
            consumption, state, ..
        }) = *entry
        {
            let habit = self.record.job().and_then(|job| job.habit);
            let used = consumption.filter(|&used| demand::is_instructive(used));
            self.pending_lesson = habit.zip(used).map(|(habit, used)| (habit, used, state));
            if self.queue_again(entry) {
                return;
            }
            self.shared.complete_the_end(&mut self.record, true);
        }
        let record = &self.record;
        let last_lines = || notices::alert_lines(record);
        self.pending_alerts
            .extend(JobNews::of(entry, record, last_lines));
        self.pending_notices
            .extend(Change::all_for(entry, record, self.shared.clock.now()));
    }

    /// The offset and the notices go in together, so that no entry is lost or raised twice.
    fn save(&mut self) -> Result<()> {
        let record = &self.record;
        if record.has_ended() {
            fail_point::reach("end-applied");
        }
        self.shared.table.save(record, |db| {
            if let Some((key, used, end)) = self.pending_lesson {
                let habit = db.habit(key)?;
                db.set_usual(record.run.id, habit.seconds)?;
                db.set_habit(key, demand::learn(habit, used, end))?;
            }
            for &milestone in &self.pending_milestones {
                db.add_milestone(record.run.id, milestone)?;
            }
            self.pending_alerts
                .iter()
                .try_for_each(|news| news.store(db, record))?;
            self.pending_notices
                .iter()
                .try_for_each(|change| change.store(db, record))
        })?;
        self.pending_lesson = None;
        self.pending_milestones.clear();
        if record.has_ended() {
            fail_point::reach("end-saved");
        }
        if !(self.pending_notices.is_empty() && self.pending_alerts.is_empty()) {
            self.pending_notices.clear();
            self.pending_alerts.clear();
            self.shared.notices.announce(record);
        }
        Ok(())
    }

    fn plan_retry(&mut self, outcome: Result<()>) {
        self.retry = match (outcome, self.retry) {
            (Ok(()), _) => None,
            (Err(_), Some(last)) => Some((last * 2).clamp(FIRST_RETRY, LAST_RETRY)),
            (Err(error), None) => {
                tracing::warn!("{}: {error}; will keep trying", self.record.id());
                Some(FIRST_RETRY)
            }
        };
    }

    /// Takes back the record of a command that could not be run.
    fn withdraw(mut self) {
        tracing::debug!("{} could not be run, and is withdrawn", self.record.id());
        let end = self.unknown_end(Vec::new());
        journal_entry::apply(&mut self.record, &end);
        self.shared.table.publish(&self.publisher, &self.record);
        // If the row cannot be removed, the record stays in memory to say that the job does not run.
        self.shared.remove(&self.record).or_warn("withdraw a job");
    }
}

/// Whether the work gets to its end without a panic.
async fn completes(work: impl Future<Output = ()>) -> bool {
    AssertUnwindSafe(work).catch_unwind().await.is_ok()
}
