//! The task that takes one conversation's turns, one after another, for as long as there are any.

mod ending;
mod wake;

use std::sync::Arc;

use mw_jobs::Dependents;
use mw_jobs::best_effort::{OrWarn, unless_missing};
use mw_jobs::waiting::within;
use mw_protocol::agent::{Outcome, Usage};
use mw_protocol::request::Deadline;
use mw_protocol::{Error, Result, TurnId};
use mw_store::{Record, Role};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::wake::Wake;
use crate::session::{Queued, Session};
use crate::turn::Turns;

/// Decides when each conversation takes a turn, and sees every turn to a recorded end.
pub struct Driver {
    turns: Turns,
}

impl Driver {
    /// Ends the turns that the last daemon left unfinished, and from then on drives each session that `to_drive` gets.
    pub fn start(
        turns: Turns,
        mut to_drive: mpsc::UnboundedReceiver<Arc<Session>>,
    ) -> Result<Arc<Self>> {
        let driver = Arc::new(Self { turns });
        driver.recover()?;
        tokio::spawn(Arc::clone(&driver).wake_on_notices());
        let shared = Arc::clone(&driver);
        tokio::spawn(async move {
            while let Some(session) = to_drive.recv().await {
                tokio::spawn(Arc::clone(&shared).drive(session));
            }
        });
        Ok(driver)
    }

    /// Closes a conversation, and stops what is bound to it. Its notices stay pending, and start no turn.
    pub async fn close(&self, session: &Session, dependents: Dependents) -> Result<()> {
        let (jobs, id) = (&self.turns.jobs, session.id());
        jobs.conversations.close(id)?;
        self.cancel_turns(session).await;
        let is_a_subagent = jobs
            .conversations
            .get(id)?
            .is_some_and(|own| own.parent.is_some());
        let dependents = if is_a_subagent {
            Dependents::Everything
        } else {
            dependents
        };
        jobs.lifetimes.end_conversation(id, dependents).await?;
        self.turns.servers.close(Some(id)).await;
        let shell_state = self.turns.settings.roots().shell_dir(id);
        unless_missing(std::fs::remove_dir_all(shell_state)).or_warn("remove a shell's state");
        session.forget_access();
        session.set_script(None);
        session.set_blocked_reason(None);
        session.announce();
        Ok(())
    }

    /// Ends every turn and starts no more, so that stopping the jobs wakes nobody.
    pub async fn halt(&self) {
        self.turns.sessions.halt();
        for session in self.turns.sessions.all() {
            self.cancel_turns(&session).await;
        }
        self.turns.servers.close(None).await;
    }

    /// Drops the prompts that wait, and interrupts the turn that runs.
    async fn cancel_turns(&self, session: &Session) {
        for Queued { turn, ask, .. } in Vec::from_iter(std::iter::from_fn(|| session.dequeue())) {
            self.record_end(
                session,
                turn,
                Outcome::Dropped { prompt: ask.prompt },
                Usage::default(),
            )
            .await;
        }
        session.interrupt().await;
    }

    async fn drive(self: Arc<Self>, session: Arc<Session>) {
        self.take_turns(&session)
            .await
            .or_warn(format_args!("take the turns of {}", session.id()));
        session.set_driven(false);
        session.announce();
    }

    async fn take_turns(self: &Arc<Self>, session: &Arc<Session>) -> Result<()> {
        let Turns {
            jobs,
            sessions,
            clock,
            ..
        } = &self.turns;
        let (mut own_changes, mut job_changes) = (session.subscribe(), jobs.notices.subscribe());
        while !sessions.is_halted() {
            if let Some(prompt) = session.dequeue() {
                self.take_turn(session, prompt.turn, Some(prompt)).await;
                continue;
            }
            if jobs.conversations.is_closed(session.id())? {
                break;
            }
            let next_chance = match self.wake(session)? {
                Wake::Now(turn) => {
                    self.take_turn(session, turn, None).await;
                    continue;
                }
                Wake::Later(when) => Some(when),
                Wake::Nothing => None,
            };
            let is_a_script = session.script().is_some();
            if is_a_script && self.has_settled(session) {
                return self.close(session, Dependents::WithServices).await;
            }
            if !is_a_script && next_chance.is_none() {
                break;
            }
            own_changes.mark_unchanged();
            let something_changes = async {
                tokio::select! {
                    _ = own_changes.changed() => {}
                    _ = job_changes.changed() => {}
                }
            };
            within(
                clock,
                next_chance.unwrap_or(Deadline::Never),
                something_changes,
            )
            .await;
        }
        Ok(())
    }

    /// Whether no job is left whose end could start a turn. A service or a schedule has no end to wait for.
    fn has_settled(&self, session: &Session) -> bool {
        let will_end = |record: &Record| {
            record.work.is_an_agents()
                && record.terms().is_none_or(|terms| terms.schedule.is_none())
                && record.job().is_some_and(|job| job.role != Role::Service)
        };
        self.turns
            .jobs
            .table
            .outstanding(session.id(), will_end)
            .is_empty()
    }

    async fn take_turn(
        self: &Arc<Self>,
        session: &Arc<Session>,
        turn: TurnId,
        prompt: Option<Queued>,
    ) {
        let interrupt = session.begin_turn(turn);
        tracing::debug!("{} begins a turn", session.id());
        let usage = Arc::new(Mutex::default());
        // In a task of its own, so that even a panic ends only the turn.
        let task = tokio::spawn({
            let (driver, session, usage) =
                (Arc::clone(self), Arc::clone(session), Arc::clone(&usage));
            async move {
                driver
                    .turns
                    .run(session, turn, prompt, interrupt, usage)
                    .await
            }
        });
        let outcome = match task.await {
            Ok(ended) => ended.unwrap_or_else(Outcome::Failed),
            Err(panic) => Outcome::Failed(Error::because("finish the turn", panic)),
        };
        tracing::debug!("{} ends its turn", session.id());
        self.clean_up(session, turn, &outcome).await;
        let usage = *usage.lock();
        self.record_end(session, turn, outcome, usage).await;
        session.end_turn();
    }
}
