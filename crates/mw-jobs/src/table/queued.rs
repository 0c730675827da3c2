//! The records of queued jobs. There may be very many, so they stay in the database, but for those that someone follows.

use std::collections::{BTreeSet, HashMap};

use mw_protocol::{ConversationId, JobId, Result};
use mw_store::{Record, Writer};
use tokio::sync::watch;

use super::{JobEvent, JobTable, Publisher, Tracked};

/// This many of a conversation's queued jobs stand for all, where it is only asked what is yet to come.
const SAMPLE: usize = 64;

#[derive(Default)]
pub(super) struct Queued {
    ids: BTreeSet<(ConversationId, JobId)>,
    followed: HashMap<JobId, watch::Sender<Record>>,
    /// How many were followed when the others were last dropped.
    followed_before: usize,
}

impl Queued {
    /// A handle that gets every later change of a queued job.
    pub fn follow(&mut self, id: JobId, record: Record) -> Tracked {
        self.drop_the_unfollowed();
        Tracked(
            self.followed
                .entry(id)
                .or_insert_with(|| watch::Sender::new(record))
                .subscribe(),
        )
    }

    fn drop_the_unfollowed(&mut self) {
        if self.followed.len() > 2 * self.followed_before + SAMPLE {
            self.followed
                .retain(|_, sender| sender.receiver_count() > 0);
            self.followed_before = self.followed.len();
        }
    }

    /// Takes out a job that no longer waits. Returns the way to those who follow it.
    pub fn take(&mut self, record: &Record) -> Option<watch::Sender<Record>> {
        let id = record.id().job()?;
        self.ids.remove(&(record.conversation, id));
        self.followed.remove(&id)
    }
}

impl JobTable {
    /// Notes which jobs an earlier daemon has left queued.
    pub(crate) fn note_queued(&self, ids: Vec<(ConversationId, JobId)>) {
        self.queued.lock().ids.extend(ids);
    }

    /// Stores changes to jobs that have no run under way, in one transaction with what follows from them. Then it shows them to everyone.
    pub(crate) fn save_queued(
        &self,
        records: &[Record],
        consequences: impl FnOnce(&Writer) -> mw_store::Result<()>,
    ) -> Result<()> {
        self.store.write(|db| {
            records.iter().try_for_each(|record| db.update(record))?;
            consequences(db)
        })?;
        for record in records {
            self.publish_queued(record);
        }
        if records.iter().any(Record::has_ended) {
            self.announce(JobEvent::Settled);
        }
        Ok(())
    }

    /// Shows a stored record that is queued, or has ended while it was.
    pub(crate) fn publish_queued(&self, record: &Record) -> Tracked {
        let earlier = self.queued.lock().take(record);
        self.pass_on(
            earlier.unwrap_or_else(|| watch::Sender::new(record.clone())),
            record,
        )
    }

    /// Drops from memory a job whose run is over, and that the database has as queued again.
    pub(crate) fn park(&self, Publisher(sender): &Publisher, record: &Record) {
        self.live.lock().remove(&record.id());
        self.pass_on(sender.clone(), record);
    }

    /// The queued jobs of one conversation or of all, the oldest of each conversation first.
    pub fn queued_jobs(&self, conversation: Option<ConversationId>, most: usize) -> Vec<Tracked> {
        let ids: Vec<JobId> = self
            .queued
            .lock()
            .ids
            .range(span(conversation))
            .take(most)
            .map(|(_, id)| *id)
            .collect();
        ids.into_iter()
            .filter_map(|id| self.get(id.into()).ok()?)
            .collect()
    }

    /// How many jobs are queued, in one conversation or in all.
    pub fn count_queued(&self, conversation: Option<ConversationId>) -> usize {
        let ids = &self.queued.lock().ids;
        conversation.map_or(ids.len(), |_| ids.range(span(conversation)).count())
    }

    /// A conversation's jobs that match, and that run or are among the first that wait.
    pub fn outstanding(
        &self,
        conversation: ConversationId,
        matches: impl Fn(&Record) -> bool,
    ) -> Vec<Tracked> {
        let mut jobs = self.unfinished_jobs(|record| record.conversation == conversation);
        jobs.extend(self.queued_jobs(Some(conversation), SAMPLE));
        jobs.retain(|job| matches(&job.record()));
        jobs
    }

    /// A handle on each of these records, which have just been read from the database.
    pub(crate) fn follow_all(&self, records: Vec<Record>) -> Vec<Tracked> {
        records
            .into_iter()
            .map(|record| self.handle_on(record))
            .collect()
    }

    pub(super) fn handle_on(&self, stored: Record) -> Tracked {
        match stored.id().job().filter(|_| stored.is_queued()) {
            Some(id) => self.queued.lock().follow(id, stored),
            None => Tracked(watch::channel(stored).1),
        }
    }

    fn pass_on(&self, sender: watch::Sender<Record>, record: &Record) -> Tracked {
        sender.send_replace(record.clone());
        let tracked = Tracked(sender.subscribe());
        if let Some(id) = record.id().job().filter(|_| record.is_queued()) {
            let mut queued = self.queued.lock();
            queued.ids.insert((record.conversation, id));
            queued.followed.insert(id, sender);
            queued.drop_the_unfollowed();
        }
        self.announce(JobEvent::Changed(&tracked));
        tracked
    }
}

fn span(conversation: Option<ConversationId>) -> std::ops::RangeInclusive<(ConversationId, JobId)> {
    let (first, last) = conversation.map_or(
        (ConversationId(i64::MIN), ConversationId(i64::MAX)),
        |only| (only, only),
    );
    (first, JobId(i64::MIN))..=(last, JobId(i64::MAX))
}
