//! Whether a notice starts a turn.

use std::sync::Arc;

use mw_jobs::Dependents;
use mw_jobs::best_effort::OrWarn;
use mw_protocol::agent::Event;
use mw_protocol::request::{Deadline, PromptAlert};
use mw_protocol::{NoticeKind, Result, TurnId};
use mw_store::Budget;

use super::Driver;
use crate::{access, ledger, wake_budget};

use crate::session::Session;
use crate::turn::Turns;

/// What a conversation's pending notices call for.
pub enum Wake {
    /// The turn is stored, and paid for.
    Now(TurnId),
    /// A notice waits, for the next prompt or until then.
    Later(Deadline),
    Nothing,
}

impl Driver {
    /// Has each conversation looked at that gets a notice, for as long as the daemon runs.
    pub(super) async fn wake_on_notices(self: Arc<Self>) {
        let mut changes = self.turns.jobs.notices.subscribe();
        loop {
            self.look_for_work()
                .or_warn("look for conversations to wake");
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn look_for_work(self: &Arc<Self>) -> Result<()> {
        let Turns {
            store,
            sessions,
            subagents,
            ..
        } = &self.turns;
        for child in subagents.stopped()? {
            let (driver, session) = (Arc::clone(self), sessions.get(child));
            tokio::spawn(async move {
                driver
                    .close(&session, Dependents::Everything)
                    .await
                    .or_warn(format_args!("close {child}"));
            });
        }
        for conversation in store.read(|db| db.conversations_to_wake())? {
            sessions.drive(&sessions.get(conversation));
        }
        Ok(())
    }

    /// Decides whether a conversation's notices start a turn now.
    pub(super) fn wake(&self, session: &Session) -> Result<Wake> {
        let Turns {
            settings,
            store,
            jobs,
            models,
            ..
        } = &self.turns;
        let (id, waking) = (session.id(), access::waking_notices(jobs, session.id())?);
        if waking.is_empty() || jobs.notices.is_delivering(id) {
            session.set_blocked_reason(None);
            return Ok(Wake::Nothing);
        }
        let reliance = store.read(|db| db.reliance(id))?;
        let payer = jobs
            .conversations
            .get(id)?
            .map_or(id, |own| own.parent_or_own_id());
        let allowance = store.read(|db| db.agent_state(payer))?.allowance;
        let model = access::check_for_a_wake(settings, models, session, reliance);
        if let Err(error) = model.and_then(|model| ledger::check(allowance, &model)) {
            self.explain_wait(session, &format!("for your next prompt: {error}"))?;
            return Ok(Wake::Later(Deadline::Never));
        }

        let has_only_lines = waking
            .iter()
            .all(|notice| matches!(notice.kind, NoticeKind::Lines | NoticeKind::Message));
        if let Some(spent) = wake_budget::spent(settings, store, id, has_only_lines)? {
            let or = if spent.until().is_empty() { "" } else { ", or" };
            let what_for = format!(
                "for your next prompt{or}{}: the budget of wake turns is spent ({})",
                spent.until(),
                spent.key
            );
            self.explain_wait(session, &what_for)?;
            return Ok(Wake::Later(spent.returns));
        }
        let turn = store.write(|db| {
            db.spend(Budget::Wakes, id)?;
            db.insert_turn(id, None, false, reliance)
        })?;
        Ok(Wake::Now(turn))
    }

    /// Tells the user, once, what a notice waits for.
    fn explain_wait(&self, session: &Session, what_for: &str) -> Result<()> {
        let text = format!("A job's notice waits {what_for}");
        if session.set_blocked_reason(Some(text.clone())) {
            let entry = session.record(None, Event::Note { text: text.clone() })?;
            let alert = PromptAlert { mark: '!', text };
            self.turns
                .jobs
                .alerts
                .post(session.id(), None, Some(entry.id), &alert);
        }
        Ok(())
    }
}
