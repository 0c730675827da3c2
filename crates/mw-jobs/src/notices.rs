//! Notices: raised when a journal is applied, and pending until their receiver acknowledges them.

mod messages;
mod raising;
mod text;

use std::sync::Arc;

use mw_config::Settings;
use mw_protocol::request::{self, Deadline, DeliveryMode};
use mw_protocol::{Context, ConversationId, Delivery, JobId, Notice, NoticeKind, Receipt, Result};
use mw_store::{Budget, ConversationOwner, Pending, Reader, Record, Store, Topic, Writer};
use mw_sys::clock::Clock;
use tokio::sync::watch;

pub(crate) use self::raising::{Change, alert_lines, last_lines, lines_to_show};
use crate::alerts::Alerts;
use crate::claims::{Claims, Presence};
use crate::requester::Requester;
use crate::waiting::within;

const MAX_NOTICES: usize = 10;
/// Less than 32 KiB by enough for the line that counts the rest.
const MAX_BYTES: usize = (32 << 10) - 64;

/// Hands pending notices out, and takes their receipts.
pub struct Notices {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) claims: Arc<Claims>,
}

impl Notices {
    /// A new receiver: a connection, or one turn of our own agent.
    pub fn presence(&self) -> Presence {
        Presence::new(&self.claims)
    }

    /// Waits for the requester's next notices. Returns an empty delivery at the deadline.
    pub async fn next(&self, requester: &Requester, request: request::Notices) -> Result<Delivery> {
        let request::Notices {
            delivery_mode,
            deadline,
            ..
        } = request;
        let conversation = requester.conversation()?.id;
        // Asking again without a receipt gives the last delivery up.
        requester.presence.release();
        let mut changes = self.subscribe();
        loop {
            let allowed = match delivery_mode {
                DeliveryMode::Push => self.next_push(conversation)?,
                DeliveryMode::Take | DeliveryMode::Peek => Deadline::Now,
            };
            let budget_returns = if matches!(allowed, Deadline::Now) {
                let delivery = self.deliver(requester, delivery_mode, 0)?;
                if !delivery.notices.is_empty() || deadline.has_run_out(self.clock.now()) {
                    return Ok(request.adapt(delivery));
                }
                Deadline::Never
            } else {
                allowed
            };
            let next_chance = within(&self.clock, budget_returns, changes.changed());
            if within(&self.clock, deadline, next_chance).await.is_none() {
                return Ok(Delivery::default());
            }
        }
    }

    /// Returns once the requester's next result would carry a notice of a kind that `counts`.
    pub(crate) async fn until_one(
        &self,
        requester: &Requester,
        counts: impl Fn(NoticeKind) -> bool,
    ) -> Result<()> {
        let conversation = requester.conversation()?.id;
        requester.presence.listen(conversation);
        let mut changes = self.subscribe();
        while self.is_delivering(conversation)
            || !self
                .deliverable(conversation)?
                .iter()
                .any(|notice| counts(notice.kind))
        {
            changes.changed().await.cannot("wait for a notice")?;
        }
        Ok(())
    }

    /// What can be delivered right now, in a message that holds `bytes` already.
    pub fn deliver(
        &self,
        requester: &Requester,
        mode: DeliveryMode,
        bytes: usize,
    ) -> Result<Delivery> {
        let conversation = requester.conversation()?.id;
        let mut pending = self.deliverable(conversation)?;
        let is_held_back = match mode {
            DeliveryMode::Peek => false,
            DeliveryMode::Take => self.is_delivering(conversation),
            DeliveryMode::Push => {
                self.is_delivering(conversation) || self.claims.is_listening(conversation)
            }
        };
        if !is_held_back {
            self.drop_unreadable(conversation, &mut pending)?;
        }
        let notices = if is_held_back {
            Vec::new()
        } else {
            self.store
                .read(|db| render_what_fits(db, &pending, bytes))?
        };
        if mode != DeliveryMode::Peek && !notices.is_empty() {
            self.store.write(|db| {
                if mode == DeliveryMode::Push {
                    db.spend(Budget::Pushes, conversation)?;
                }
                notices
                    .iter()
                    .try_for_each(|notice| db.mark_delivered(notice.id))
            })?;
            requester.presence.begin_delivery(conversation);
        }
        Ok(Delivery {
            more: pending.len() - notices.len(),
            notices,
        })
    }

    /// Takes a receipt. Repeating one does no harm.
    pub fn acknowledge(&self, requester: &Requester, receipt: &Receipt) -> Result<()> {
        self.acknowledge_with(requester, receipt, |_| Ok(()))
    }

    /// Takes a receipt in one transaction with the receiver's own record of what it has got.
    pub fn acknowledge_with<T>(
        &self,
        requester: &Requester,
        receipt: &Receipt,
        record: impl FnOnce(&Writer) -> mw_store::Result<T>,
    ) -> Result<T> {
        let conversation = requester.conversation()?.id;
        let is_at_a_terminal = matches!(&requester.conversation()?.owner, ConversationOwner::Terminal(leader) if !leader.is_empty());
        let recorded = self.store.write(|db| {
            delete_delivered(db, conversation, receipt)?;
            // What a person has seen, the agent has not.
            if requester.is_agent() {
                record_what_was_shown(db, conversation, receipt)?;
            } else {
                for job in receipt.known.iter().filter_map(|(id, _)| id.job()) {
                    db.withdraw_alert(conversation, Topic::Job(job))?;
                    // Only a terminal shows that a person has seen it, and is not a script.
                    if is_at_a_terminal {
                        db.withdraw_callouts(job)?;
                    }
                }
            }
            record(db)
        })?;
        if !requester.is_agent() {
            self.alerts.flag_terminal(conversation);
        }
        requester.presence.release();
        Ok(recorded)
    }

    /// A signal that changes whenever a notice may have become deliverable, or a job has ended.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.claims.subscribe()
    }

    /// Tells receivers and terminals that notices or alerts about a job have been stored.
    pub(crate) fn announce(&self, record: &Record) {
        for member in self.store.read(|db| db.members(record)).unwrap_or_default() {
            self.alerts.announce(member.conversation);
        }
        self.claims.announce();
    }

    /// Whether a receiver has some of the conversation's notices, and has sent no receipt yet.
    pub fn is_delivering(&self, conversation: ConversationId) -> bool {
        self.claims.is_delivering(conversation)
    }

    /// The conversation's pending notices, but for those that a wait is about to make needless.
    pub fn deliverable(&self, conversation: ConversationId) -> Result<Vec<Pending>> {
        let mut pending = self.store.read(|db| db.pending_notices(conversation))?;
        pending.retain(|notice| {
            !self
                .claims
                .is_attended(conversation, notice.job, notice.kind)
        });
        Ok(pending)
    }

    /// Whether the job has such a notice that nobody can have seen yet.
    pub(crate) fn is_undelivered(
        &self,
        requester: &Requester,
        job: JobId,
        kind: NoticeKind,
    ) -> Result<bool> {
        let conversation = requester.conversation()?.id;
        Ok(self
            .store
            .read(|db| db.undelivered_notice(conversation, job, kind))?
            .is_some())
    }

    /// Deletes the damaged notices among the next ones, which would otherwise be pending for ever.
    fn drop_unreadable(
        &self,
        conversation: ConversationId,
        pending: &mut Vec<Pending>,
    ) -> Result<()> {
        for Pending { id, .. } in pending
            .iter()
            .take(MAX_NOTICES)
            .copied()
            .collect::<Vec<_>>()
        {
            if self.store.read(|db| db.report(id))?.is_none() {
                self.store.write(|db| db.delete_notice(conversation, id))?;
                pending.retain(|notice| notice.id != id);
            }
        }
        Ok(())
    }

    /// How long a follower must wait for its budget.
    fn next_push(&self, conversation: ConversationId) -> Result<Deadline> {
        let most = self.settings.last_good_config().jobs.max_pushes_per_hour;
        self.store
            .read(|db| db.budget_returns(Budget::Pushes, Some(conversation), most))
    }
}

/// The oldest notices that fit into a message with `bytes` in it. An empty message takes one of any size.
fn render_what_fits(
    db: &Reader,
    pending: &[Pending],
    mut bytes: usize,
) -> mw_store::Result<Vec<Notice>> {
    let (mut notices, is_alone) = (Vec::new(), bytes == 0);
    for Pending { id, .. } in pending.iter().take(MAX_NOTICES) {
        let Some(report) = db.report(*id)? else {
            continue;
        };
        let notice = text::render(*id, &report, db.has_job(report.job)?);
        bytes += notice.text.len();
        if bytes > MAX_BYTES && !(is_alone && notices.is_empty()) {
            break;
        }
        notices.push(notice);
    }
    Ok(notices)
}

fn delete_delivered(
    db: &Writer,
    conversation: ConversationId,
    receipt: &Receipt,
) -> mw_store::Result<()> {
    for &notice in &receipt.notices {
        if let Some(mut shown) = db.report(notice)?.and_then(|report| report.shown()) {
            if let Some(gist) = &receipt.gist {
                let lines = shown.lines.split_inclusive('\n');
                shown.lines = lines
                    .filter(|line| gist.contains(line.trim_end()))
                    .collect();
            }
            db.add_shown(conversation, &shown)?;
        }
        db.delete_notice(conversation, notice)?;
    }
    Ok(())
}

fn record_what_was_shown(
    db: &Writer,
    conversation: ConversationId,
    receipt: &Receipt,
) -> mw_store::Result<()> {
    for &(id, kind) in &receipt.known {
        if let Some(job) = id.job() {
            db.delete_notices_of_kind(conversation, job, kind)?;
        }
    }
    for &(id, position) in &receipt.cursors {
        let is_in_shown = receipt.shown.iter().any(|shown| shown.job == id);
        db.advance_cursor(id, conversation, position, is_in_shown)?;
    }
    receipt
        .shown
        .iter()
        .try_for_each(|shown| db.add_shown(conversation, shown))
}
