//! Ending turns: those that are over, those that were cut short, and those of a daemon that is gone.

use std::sync::Arc;
use std::time::Duration;

use mw_jobs::Tracked;
use mw_jobs::best_effort::OrWarn;
use mw_jobs::wording::{MAX_OUTPUT_BYTES, quote_ends};
use mw_protocol::agent::{Answer, Event, Outcome, TranscriptEntry, Usage, Viewer};
use mw_protocol::request::PromptAlert;
use mw_protocol::{CallId, CalloutKind, Receipt, Result, TurnId, words};

use mw_text::phrases;

use super::Driver;
use crate::session::{Script, Session};
use crate::turn::Turns;
use crate::undo::Changes;
use crate::{access, secrets, shell, tools};

const STORE_RETRY: Duration = Duration::from_secs(1);

/// A shell call that its turn was still waiting for.
struct Unanswered {
    call: Tracked,
    /// The model's id for it.
    call_id: Option<String>,
}

impl Driver {
    /// Ends the last daemon's turns. None resumes by itself: its last call may or may not have run,
    /// and only the user can say whether they still want it.
    pub(super) fn recover(&self) -> Result<()> {
        let Turns {
            store,
            sessions,
            jobs,
            ..
        } = &self.turns;
        for turn in store.read(|db| db.unended_turns())? {
            let session = sessions.get(turn.conversation);
            let outcome = match turn.prompt {
                Some(prompt) if session.entries_of(turn.id)?.is_empty() => {
                    Outcome::Dropped { prompt }
                }
                _ => Outcome::Cancelled,
            };
            if let Some(Unanswered { call, .. }) = self.unanswered_call(&session, turn.id)? {
                let calls = Arc::clone(&jobs.calls);
                tokio::spawn(
                    async move { calls.stop(&call).await.or_warn("stop a cancelled call") },
                );
            }
            // On a full disk the jobs must still be served. The next daemon will try again.
            let end = Event::End {
                outcome,
                usage: Usage::default(),
                context: None,
            };
            self.store_end(&session, turn.id, end)
                .or_warn(format_args!("end {}", turn.id));
        }
        for conversation in store.read(|db| db.unsettled_conversations())? {
            let session = sessions.get(conversation);
            session.set_script(Some(Script::default()));
            sessions.drive(&session);
        }
        Ok(())
    }

    /// Stops what a turn has left half done, and records what it has changed.
    pub(super) async fn clean_up(&self, session: &Arc<Session>, turn: TurnId, outcome: &Outcome) {
        let Turns { jobs, undo, .. } = &self.turns;
        session.discard_draft();
        if *outcome != Outcome::Done
            && let Ok(Some(unanswered)) = self.unanswered_call(session, turn)
        {
            jobs.calls
                .stop(&unanswered.call)
                .await
                .or_warn("stop an abandoned call");
            if *outcome == Outcome::Interrupted {
                self.record_interruption(session, turn, unanswered)
                    .await
                    .or_warn("keep an interrupted call's output");
            }
        }
        if let Ok(Some(conversation)) = jobs.conversations.get(session.id()) {
            Changes::new(undo, &conversation).end().await;
        }
        session.end_wait();
        undo.end_turn(session, turn).await;
    }

    /// Records a turn's end. Followers wait for this entry, so it is tried until the disk takes it.
    pub(super) async fn record_end(
        &self,
        session: &Session,
        turn: TurnId,
        outcome: Outcome,
        usage: Usage,
    ) {
        let end = Event::End {
            outcome,
            usage,
            context: usage.context,
        };
        while self.store_end(session, turn, end.clone()).is_err()
            && !self.turns.sessions.is_halted()
        {
            tokio::time::sleep(STORE_RETRY).await;
        }
        session.announce();
    }

    fn store_end(&self, session: &Session, turn: TurnId, end: Event) -> Result<()> {
        let (id, entries) = (session.id(), session.entries_of(turn)?);
        let alert = alert(&entries, &end);
        let was_woken = matches!(
            entries.first(),
            Some(TranscriptEntry {
                event: Event::Wake { .. },
                ..
            })
        );
        let is_a_subagent = self
            .turns
            .jobs
            .conversations
            .get(id)?
            .is_some_and(|own| own.parent.is_some());
        let is_unseen =
            !is_a_subagent && session.script().is_none() && !session.has(Viewer::Reader);
        let end = self.turns.store.write(|db| {
            // A question that is still open expires with its turn.
            if let Some(last) = entries
                .last()
                .filter(|last| matches!(last.event, Event::Question(_)))
            {
                db.add_entry(
                    id,
                    Some(turn),
                    Event::Answer {
                        question: last.id,
                        answer: Answer::Expired,
                    },
                )?;
            }
            db.end_turn(turn)?;
            db.add_entry(id, Some(turn), end)
        })?;
        let alerts = &self.turns.jobs.alerts;
        if session.open_question().is_none() {
            alerts.withdraw_question(id);
        }
        if let Some(alert) = alert {
            alerts.post(id, None, Some(end.id), &alert);
            if was_woken && is_unseen {
                let how = if matches!(
                    end.event,
                    Event::End {
                        outcome: Outcome::Done,
                        ..
                    }
                ) {
                    "finished"
                } else {
                    "not been able to finish"
                };
                alerts.call_out(
                    id,
                    CalloutKind::Wake,
                    &format!("A notice woke the agent, which has {how}"),
                );
            }
        }
        Ok(())
    }

    fn unanswered_call(&self, session: &Session, turn: TurnId) -> Result<Option<Unanswered>> {
        let is_of_a_call =
            |entry: &TranscriptEntry| matches!(entry.event, Event::Call { .. } | Event::Result(_));
        let last = session.entries_of(turn)?.into_iter().rfind(is_of_a_call);
        let Some(TranscriptEntry {
            id,
            event: Event::Call { call_id, .. },
            ..
        }) = last
        else {
            return Ok(None);
        };
        let call = self.turns.jobs.table.get(CallId::of(id).into())?;
        Ok(call
            .filter(|call| call.id().is_call())
            .map(|call| Unanswered { call, call_id }))
    }

    /// Gives a call that the user has interrupted a result, so that they and the model keep its output.
    async fn record_interruption(
        &self,
        session: &Session,
        turn: TurnId,
        Unanswered { call, call_id }: Unanswered,
    ) -> Result<()> {
        let Turns {
            settings,
            jobs,
            models,
            ..
        } = &self.turns;
        let (output, cursor) = jobs.output.transcript(&call).await?;
        let mut text =
            "The user interrupted this call. It may have done part of its work.\n".to_owned();
        text += &quote_ends(&output, MAX_OUTPUT_BYTES - text.len());
        let model = models
            .choose(
                &access::of(settings, session),
                &models.choice_of(session.id())?,
            )
            .ok();
        let terminal = shell::last_terminal(settings, session.id());
        let (result, _) = tools::Output::failure(text).into_result(
            call_id,
            |text| {
                model
                    .as_ref()
                    .map_or_else(|| text.to_owned(), |model| model.redact(text))
            },
            |text| secrets::blank_output(text, &terminal),
        );
        let receipt = Receipt {
            cursors: vec![(call.id(), cursor)],
            ..Receipt::default()
        };
        jobs.notices
            .acknowledge_with(&self.turns.requester(session.id())?, &receipt, |db| {
                db.add_entry(session.id(), Some(turn), Event::Result(result))
            })?;
        Ok(())
    }
}

/// What to tell a user who did not see the turn end.
fn alert(entries: &[TranscriptEntry], end: &Event) -> Option<PromptAlert> {
    let Event::End { outcome, .. } = end else {
        return None;
    };
    let last_words = entries.iter().rev().find_map(|entry| match &entry.event {
        Event::Reply(reply) => reply.text.lines().find(|line| !line.trim().is_empty()),
        _ => None,
    });
    let (mark, lead) = match (outcome, &entries.first().map(|entry| &entry.event)) {
        (Outcome::Interrupted, _) | (Outcome::Done, None) => return None,
        (Outcome::Done, Some(Event::Wake { .. })) => ('↻', "A job woke the agent"),
        (Outcome::Done, Some(_)) => ('◆', "The agent has finished"),
        (outcome, _) => {
            return Some(PromptAlert {
                mark: '✗',
                text: phrases::turn_outcome(outcome),
            });
        }
    };
    let said = last_words
        .map(|line| format!(": {}", words::shorten(line, 160)))
        .unwrap_or_default();
    Some(PromptAlert {
        mark,
        text: format!("{lead} (`,` shows it){said}"),
    })
}
