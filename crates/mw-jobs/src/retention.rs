//! Removing ended jobs: by age, by disk use, or on request.

mod scratch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_config::Settings;
use mw_protocol::request::{Cleaned, Deadline, Remove};
use mw_protocol::{ConversationId, Error, HumanDuration, Result};
use mw_store::{Ended, Record, Store};
use mw_sys::clock::Clock;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::alerts::Alerts;
use crate::best_effort::OrWarn;
use crate::conversations::Conversations;
use crate::requester::Requester;
use crate::sandboxes::Sandboxes;
use crate::supervisor::Supervisors;
use crate::table::{JobEvent, JobTable};
use crate::waiting::{off_thread, within};
use crate::{files, reserve};

/// Whoever waited for a job gets at least this long to read its output.
const MIN_AGE: HumanDuration = HumanDuration::seconds(1);
/// How long a notice waits for an agent that never comes back, once its job has been removed.
const NOTICE_LIFE: HumanDuration = HumanDuration::seconds(30 * 24 * 3600);
/// The least time that a `$SCRATCH` stays untouched before it goes.
const MIN_SCRATCH_LIFE: HumanDuration = HumanDuration::seconds(24 * 3600);
/// Conversations are looked at no more often than this.
const TIDY_EVERY: Duration = Duration::from_secs(600);
/// For the ends that a full disk has kept out of the database.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
const BATCH: u32 = 256;

/// What becomes of one ended job.
enum Choice {
    Remove,
    Keep,
    /// Keep it, and all that ended later.
    KeepTheRest,
}

/// Keeps what ended jobs and idle sandboxes leave on the disk within its bounds.
pub struct Retention {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) wake: Arc<Notify>,
}

impl Retention {
    /// Removes the ended jobs that a person has chosen. Choosing all also removes idle overlays.
    pub async fn clean(&self, requester: &Requester, remove: Remove) -> Result<Cleaned> {
        let roots = self.settings.roots();
        reserve::release_if_full(roots);
        self.settle_ends().await;
        let mut named = HashSet::new();
        for job in &remove.jobs {
            let job = self.table.find(requester, job)?;
            if !job.has_ended() {
                let label = job.record().label();
                return Err(Error::conflict(format!(
                    "{label} is {}, so nothing was removed",
                    job.view().state
                ))
                .hint(format!("`mw stop {}` stops it", job.id())));
            }
            named.insert(job.id());
        }
        let unread_ends: HashSet<_> = self
            .store
            .read(|db| db.unread_ends())?
            .into_iter()
            .collect();
        let mut unread = Vec::new();
        let choose = |ended: &Ended| {
            if remove.before.is_some_and(|before| ended.at >= before) {
                return Choice::KeepTheRest;
            }
            if !named.is_empty() && !named.contains(&ended.id) {
                return Choice::Keep;
            }
            if let Some(job) = ended.id.job().filter(|job| unread_ends.contains(job)) {
                unread.push(job);
                if remove.keep_unread {
                    return Choice::Keep;
                }
            }
            Choice::Remove
        };
        let mut cleaned = self.remove_chosen(choose).await?;
        cleaned.unread = unread;
        if named.is_empty() && remove.before.is_none() {
            for leftovers in self.sandboxes.leftovers().await {
                if self
                    .sandboxes
                    .remove_leftovers(leftovers.conversation)
                    .await
                {
                    cleaned.bytes_freed += leftovers.disk_bytes;
                }
            }
            self.tidy_conversations().await?;
        }
        reserve::keep(roots);
        Ok(cleaned)
    }

    /// Removes a conversation's ended jobs and calls, its `$SCRATCH` and its sandbox's files. Returns how many jobs it had.
    pub async fn remove_all_of(&self, conversation: ConversationId) -> Result<u64> {
        self.settle_ends().await;
        let mut jobs = 0;
        self.remove_chosen(|ended| {
            if ended.conversation != conversation {
                return Choice::Keep;
            }
            jobs += u64::from(ended.id.job().is_some());
            Choice::Remove
        })
        .await?;
        self.sandboxes.remove_leftovers(conversation).await;
        scratch::set_aside(&self.settings.roots().scratch(conversation)).await;
        Ok(jobs)
    }

    /// Has the database take the ends that only memory has, since nothing else can be removed.
    async fn settle_ends(&self) {
        let has_unsettled = || !self.table.in_memory(Record::has_ended).is_empty();
        let settled = async {
            while has_unsettled() {
                self.supervisors.retry_now.notify_waiters();
                tokio::time::sleep(SETTLE_TIMEOUT / 100).await;
            }
        };
        if tokio::time::timeout(SETTLE_TIMEOUT, settled).await.is_err() {
            tracing::warn!("some ended jobs are not in the database yet, and are not removed");
        }
    }

    /// Removes the `$SCRATCH` that is empty or has expired, and then the conversations that have nothing left.
    async fn tidy_conversations(&self) -> Result<()> {
        let days = self.settings.last_good_config().jobs.keep_days;
        let cutoff = HumanDuration::seconds(days * 24 * 3600)
            .max(MIN_SCRATCH_LIFE)
            .before(self.clock.now());
        let roots = self.settings.roots();
        for id in self.store.read(|db| db.conversations_without_work())? {
            let directory = roots.scratch(id);
            let last_entry_at = self.store.read(|db| db.last_entry_at(id))?;
            if last_entry_at.is_some_and(|at| at > cutoff) {
                continue;
            }
            let looked_at = directory.clone();
            let is_due = !directory.exists()
                || off_thread(move || scratch::is_empty_or_older(&looked_at, cutoff)).await;
            // Only now, since work may have begun meanwhile.
            if is_due
                && !self.conversations.is_in_use(id)
                && !self.store.read(|db| db.has_work(id))?
            {
                let removal = scratch::set_aside(&directory);
                if !roots.sandboxes_dir().join(id.to_string()).exists() {
                    self.store.write(|db| db.delete_conversation_if_empty(id))?;
                }
                removal.await;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Has the limits checked again soon.
    pub(crate) fn look_again(&self) {
        self.wake.notify_one();
    }

    /// Enforces the limits for ever. It sleeps until a job ends or the oldest one expires.
    pub(crate) async fn enforce(self: Arc<Self>) {
        let wake = Arc::clone(&self.wake);
        self.table.listen(move |event| {
            if matches!(event, JobEvent::Settled) {
                wake.notify_one();
            }
        });
        let mut tidied_at = None::<Instant>;
        loop {
            let next_expiry = self.remove_expired().await.unwrap_or_else(|error| {
                tracing::warn!("cannot remove old jobs: {error}");
                None
            });
            if tidied_at.is_none_or(|at| at.elapsed() > TIDY_EVERY) {
                tidied_at = Some(Instant::now());
                self.tidy_conversations()
                    .await
                    .or_warn("remove old conversations");
            }
            let deadline = next_expiry.map_or(Deadline::Never, Deadline::At);
            within(&self.clock, deadline, self.wake.notified()).await;
            tokio::time::sleep(MIN_AGE.duration()).await;
        }
    }

    /// Returns when the next job will expire.
    async fn remove_expired(&self) -> Result<Option<Timestamp>> {
        self.alerts.review()?;
        let config = self.settings.last_good_config();
        let keep = HumanDuration::seconds(config.jobs.keep_days * 24 * 3600).max(MIN_AGE);
        let running = self.table.unfinished_jobs(|_| true);
        let running_bytes: u64 = running
            .iter()
            .map(|job| files::log_disk_bytes(&job.record().log))
            .sum();
        let ended_bytes = self.store.read(|db| db.disk_bytes())?;
        let all_leftovers = self.sandboxes.leftovers().await;
        let sandbox_bytes: u64 = all_leftovers
            .iter()
            .map(|leftovers| leftovers.disk_bytes)
            .sum();
        let mut excess =
            (running_bytes + ended_bytes + sandbox_bytes).saturating_sub(config.jobs.max_disk.0);
        // A cache can be filled again, and a log cannot, so overlays go first.
        for leftovers in all_leftovers {
            let unused_for = leftovers.used_at.elapsed().unwrap_or(Duration::ZERO);
            let is_due = excess > 0
                || unused_for > keep.duration()
                || self.conversations.is_closed(leftovers.conversation)?;
            if is_due
                && self
                    .sandboxes
                    .remove_leftovers(leftovers.conversation)
                    .await
            {
                excess = excess.saturating_sub(leftovers.disk_bytes);
            }
        }
        let now = self.clock.now();
        self.remove_chosen(|ended| {
            let is_due =
                keep.after(ended.at) <= now || (excess > 0 && MIN_AGE.after(ended.at) <= now);
            excess = excess.saturating_sub(ended.disk_bytes);
            if is_due {
                Choice::Remove
            } else {
                Choice::KeepTheRest
            }
        })
        .await?;
        let oldest = self.store.read(|db| db.oldest_ended(0, 1))?.pop();
        Ok(oldest.map(|oldest| keep.after(oldest.at)))
    }

    /// Offers each ended job to `choose`, oldest first.
    async fn remove_chosen(&self, mut choose: impl FnMut(&Ended) -> Choice) -> Result<Cleaned> {
        let (mut cleaned, mut kept) = (Cleaned::default(), 0);
        loop {
            let offered = self.store.read(|db| db.oldest_ended(kept, BATCH))?;
            let (mut batch, mut is_last) = (Vec::new(), offered.len() < BATCH as usize);
            for ended in offered {
                match choose(&ended) {
                    Choice::Remove => batch.push(ended),
                    Choice::Keep => kept += 1,
                    Choice::KeepTheRest => {
                        is_last = true;
                        break;
                    }
                }
            }
            if !batch.is_empty() {
                self.remove(&batch)?;
            }
            cleaned.jobs_removed += batch.len() as u64;
            cleaned.bytes_freed += batch.iter().map(|ended| ended.disk_bytes).sum::<u64>();
            if is_last {
                return Ok(cleaned);
            }
            tokio::task::yield_now().await;
        }
    }

    fn remove(&self, batch: &[Ended]) -> Result<()> {
        for ended in batch {
            let log = self.settings.roots().job_log(ended.conversation, ended.id);
            self.supervisors.remove_files(&log, ended.began_as);
        }
        self.table
            .delete(&Vec::from_iter(batch.iter().map(|ended| ended.id)))?;
        let cutoff = NOTICE_LIFE.before(self.clock.now());
        self.store.write(|db| db.delete_abandoned_notices(cutoff))
    }
}
