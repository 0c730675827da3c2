//! One turn: ask the model, do what it calls for, and again, until it has no more calls.

mod calls;
mod guiding;
mod prompt;
mod replies;
mod setup;
mod summary;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::tether::Tethers;
use mw_jobs::{Requester, Services};
use mw_model::{Failure, Images, Model};
use mw_protocol::agent::{AskKind, Event, Outcome, TranscriptEntry, Usage};
use mw_protocol::request::DeliveryMode;
use mw_protocol::{ConversationId, EntryId, Receipt, Result, TurnId, words};
use mw_store::{Conversation, Opening, Starter, Store};
use mw_sys::clock::Clock;
use mw_text::phrases;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::approval::Approver;
use crate::models::Models;
use crate::modes::Modes;
use crate::servers::{OfferedTool, Servers};
use crate::session::{Queued, Session, Sessions};
use crate::shell::HiddenShell;
use crate::subagents::Subagents;
use crate::undo::{Changes, Undo};
use crate::{secrets, wake_budget};

const MAX_WAKE_CALLS: usize = 100;
/// A model can get stuck in a loop while nobody watches.
const MAX_CALLS: usize = 500;
/// The model is warned once it has no more calls left than this.
const FEW_CALLS: usize = 5;
const NO_CALLS_LEFT: &str = "Not run: this turn has made all the tool calls that it may.\n";
const REDIRECTED: &str = "Not run: the user refused an earlier call, and their words follow.\n";

/// What every turn uses, and what outlives it.
pub struct Turns {
    pub settings: Settings,
    pub store: Store,
    pub clock: Clock,
    pub jobs: Services,
    pub sessions: Arc<Sessions>,
    pub models: Arc<Models>,
    pub modes: Arc<Modes>,
    pub undo: Arc<Undo>,
    pub subagents: Arc<Subagents>,
    pub servers: Arc<Servers>,
    pub tethers: Tethers,
}

struct Turn<'a> {
    shared: &'a Turns,
    id: TurnId,
    session: Arc<Session>,
    conversation: Conversation,
    requester: Requester,
    model: Model,
    approver: Approver,
    changes: Changes,
    shell: HiddenShell,
    history: Vec<TranscriptEntry>,
    /// Those that the history names.
    images: Images,
    /// The tools of MCP servers. They stay the same for the whole turn.
    offered: Vec<OfferedTool>,
    opening: Opening,
    /// The directories whose instructions the model has, or that have none.
    instructed: HashSet<PathBuf>,
    /// What went before its prompt.
    context: String,
    /// The tokens of the last request, as the provider has counted them.
    counted: u64,
    /// Its first snapshot for undo, while that is still being taken.
    snapshot: Option<JoinHandle<Result<()>>>,
}

impl Turns {
    /// Our agent in a conversation, as the jobs know it. Its claims on notices end when this is dropped.
    pub fn requester(&self, conversation: ConversationId) -> Result<Requester> {
        let presence = self.jobs.notices.presence();
        self.jobs
            .conversations
            .requester_in(conversation, Starter::our_agent(), presence)
    }

    /// Takes one turn. Without a prompt it is a wake turn. An interrupt takes effect once the prompt is in the transcript.
    ///
    /// What the turn costs is added to `usage`.
    pub async fn run(
        &self,
        session: Arc<Session>,
        id: TurnId,
        prompt: Option<Queued>,
        interrupt: CancellationToken,
        usage: Arc<Mutex<Usage>>,
    ) -> Result<Outcome> {
        let (mut turn, notes) = self
            .prepare(
                session,
                id,
                prompt.as_ref().map(|prompt| &prompt.ask),
                usage,
            )
            .await?;
        let mode = turn.approver.mode;
        let (first, most_calls) = match prompt {
            Some(Queued { ask, .. }) if ask.kind == AskKind::Compact => {
                let compacting = interrupt.run_until_cancelled(Box::pin(turn.compact()));
                return compacting.await.unwrap_or(Ok(Outcome::Interrupted));
            }
            Some(Queued {
                ask, attachments, ..
            }) => (
                Event::Prompt {
                    context: turn.context.clone(),
                    text: ask.prompt,
                    mode,
                    queued_as: None,
                    attachments,
                },
                MAX_CALLS,
            ),
            // Another receiver has taken the notices since this turn was decided on.
            None if self.jobs.notices.deliverable(turn.session.id())?.is_empty() => {
                return Ok(Outcome::Done);
            }
            None => (Event::Wake { mode }, MAX_WAKE_CALLS),
        };
        let is_woken = matches!(first, Event::Wake { .. });
        turn.record(first)?;
        for text in notes {
            turn.record(Event::Note { text })?;
        }
        if turn.shell.is_bare {
            let advice = format!(
                "Until the user's next prompt the shell lacks their variables, such as PATH, and whatever you had set. It is in {}.",
                words::one_line(&turn.shell.cwd().to_string_lossy())
            );
            turn.tell(
                "The shell's state was lost with the runtime directory, as after a logout"
                    .to_owned(),
                &advice,
            )?;
        }
        if is_woken
            && turn.has_jobs()
            && let Some(spent) =
                wake_budget::spent(&self.settings, &self.store, turn.session.id(), false)?
        {
            turn.tell(
                "This is the last wake turn for now".to_owned(),
                &spent.warning(),
            )?;
        }
        let conversing = interrupt.run_until_cancelled(Box::pin(turn.converse(most_calls)));
        conversing.await.unwrap_or(Ok(Outcome::Interrupted))
    }
}

impl Turn<'_> {
    async fn converse(&mut self, mut most_calls: usize) -> Result<Outcome> {
        let system = self.begin_guided().await?;
        let (mut calls_left, mut is_warned) = (most_calls, false);
        // It is taken while the model thinks.
        let snapshot = Arc::clone(&self.shared.undo).begin_turn(self.conversation.clone(), self.id);
        self.snapshot = Some(tokio::spawn(snapshot));
        loop {
            self.approver.ledger.check(&self.model)?;
            if self.is_near_the_limit() {
                self.summarise().await?;
            }
            self.follow_into_directories().await?;
            // A person is watching, so this is no loop that nobody sees.
            if self.session.is_steered() {
                (most_calls, calls_left, is_warned) = (MAX_CALLS, MAX_CALLS, false);
            }
            // Notices that the model could not act on are kept for the next turn.
            if calls_left > 0 {
                self.take_notices()?;
            }
            if calls_left == 0 || (calls_left <= FEW_CALLS && !is_warned) {
                is_warned = true;
                self.warn_of_the_limit(calls_left)?;
            }
            self.take_steering()?;
            let may_call = calls_left > 0;
            let calls = match self.next_reply(&system, may_call).await {
                Err(Failure::Overflow(_)) if self.can_be_summarised() => {
                    self.summarise().await?;
                    self.next_reply(&system, may_call).await?.calls
                }
                reply => reply?.calls,
            };
            let mut is_redirected = false;
            for call in &calls {
                let obstacle = (calls_left == 0)
                    .then_some(NO_CALLS_LEFT)
                    .or(is_redirected.then_some(REDIRECTED));
                let is_declined = self.make_call(call, obstacle).await?;
                is_redirected |= is_declined && self.session.is_steered();
                calls_left = calls_left.saturating_sub(1);
            }
            if !may_call {
                return Ok(Outcome::OutOfCalls { limit: most_calls });
            }
            if calls.is_empty() && !self.session.is_steered() {
                return Ok(Outcome::Done);
            }
            self.shared.undo.scan_ahead(self.session.id());
        }
    }

    /// Puts what the user has typed meanwhile into the history, as their words.
    fn take_steering(&mut self) -> Result<()> {
        let take = |Queued {
                        turn,
                        ask,
                        attachments,
                    }: &Queued| {
            let event = Event::Prompt {
                text: ask.prompt.clone(),
                context: self.model.redact(&prompt::steering(ask)),
                mode: self.approver.mode,
                queued_as: Some(*turn),
                attachments: attachments.clone(),
            };
            self.shared.store.write(|db| {
                db.join_turn(*turn, self.id)?;
                db.add_entry(self.conversation.id, Some(self.id), event)
            })
        };
        while let Some(entry) = self.session.take_steering(take)? {
            self.history.push(entry);
            self.session.announce();
        }
        Ok(())
    }

    /// Whether one of the agent's jobs has yet to end.
    fn has_jobs(&self) -> bool {
        !self
            .shared
            .jobs
            .table
            .outstanding(self.session.id(), |record| record.work.is_an_agents())
            .is_empty()
    }

    /// Output without the values of the user's secret variables.
    fn blank(&self, output: &str) -> String {
        secrets::blank_output(output, self.shell.terminal())
    }

    fn warn_of_the_limit(&mut self, calls_left: usize) -> Result<()> {
        match calls_left {
            0 => self.tell(
                "This turn has reached its limit of tool calls".to_owned(),
                "This is your last reply: tell the user what is done, what is not, and what still runs.",
            ),
            left => self.tell(format!("This turn has {} left before its limit", words::count(left, "tool call")), "Finish what matters most."),
        }
    }

    /// Tells the model something of our own. The user sees `summary`.
    fn tell(&mut self, summary: String, advice: &str) -> Result<()> {
        let text = format!("[meanwhile: automatic, no person wrote this. {summary}. {advice}]\n");
        self.record(Event::Notices {
            text,
            summaries: vec![summary],
        })
        .map(drop)
    }

    /// Tells the user something, unless this conversation has done so before.
    fn note_once(&mut self, text: String) -> Result<()> {
        let note = Event::Note { text };
        if self.history.iter().all(|entry| entry.event != note) {
            self.record(note)?;
        }
        Ok(())
    }

    /// Puts the pending notices into the history, and acknowledges them in the same transaction.
    fn take_notices(&mut self) -> Result<()> {
        let delivery = self
            .shared
            .jobs
            .notices
            .deliver(&self.requester, DeliveryMode::Take, 0)?;
        if delivery.notices.is_empty() {
            return Ok(());
        }
        let text = self.blank(&self.model.redact(&phrases::notices(&delivery)));
        let summaries = delivery
            .notices
            .iter()
            .map(|notice| notice.summary.clone())
            .collect();
        self.record_with(Event::Notices { text, summaries }, &delivery.receipt())
    }

    fn record(&mut self, event: Event) -> Result<EntryId> {
        let entry = self.session.record(Some(self.id), event)?;
        Ok(self.history.push_mut(entry).id)
    }

    /// Records an entry in one transaction with the receipt for what it holds.
    fn record_with(&mut self, event: Event, receipt: &Receipt) -> Result<()> {
        let entry = self
            .shared
            .jobs
            .notices
            .acknowledge_with(&self.requester, receipt, |db| {
                db.add_entry(self.session.id(), Some(self.id), event)
            })?;
        self.history.push(entry);
        self.session.announce();
        Ok(())
    }
}
