//! Whether a notice starts a turn.

use std::sync::Arc;

use mw_jobs::Dependents;
use mw_jobs::best_effort::OrWarn;
use mw_protocol::agent::Event;
use mw_protocol::request::{Deadline, PromptAlert};
use mw_protocol::{NoticeKind, Result, TurnId};
use mw_store::Budget;

use super::Driver;
use crate::access;
use crate::session::Session;
use crate::turn::Turns;

/// Two of each hour's wake turns are kept for jobs that finish. Watched lines and messages cannot use them.
const KEPT_FOR_ENDS: u32 = 2;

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
        if let Err(error) = access::check_for_a_wake(settings, models, session, reliance) {
            self.explain_wait(session, &format!("for your next prompt: {error}"))?;
            return Ok(Wake::Later(Deadline::Never));
        }
        let config = &settings.config()?.jobs;
        let has_only_lines = waking
            .iter()
            .all(|notice| matches!(notice.kind, NoticeKind::Lines | NoticeKind::Message));
        let reserved = if has_only_lines { KEPT_FOR_ENDS } else { 0 };
        let budgets = [
            (
                "max_wakes_per_hour",
                Some(id),
                config.max_wakes_per_hour.saturating_sub(reserved),
            ),
            (
                "max_wakes_per_hour_daemon",
                None,
                config.max_wakes_per_hour_daemon,
            ),
        ];
        for (key, by, most) in budgets {
            let returns = store.read(|db| db.budget_returns(Budget::Wakes, by, most))?;
            if !matches!(returns, Deadline::Now) {
                self.explain_wait(
                    session,
                    &format!("for your next prompt, or for the budget of wake turns (jobs.{key})"),
                )?;
                return Ok(Wake::Later(returns));
            }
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
