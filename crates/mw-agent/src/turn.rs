//! One turn: ask the model, do what it calls for, and again, until it has no more calls.

mod prompt;
mod summary;

use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::waiting::off_thread;
use mw_jobs::{Requester, Services};
use mw_model::{Cache, Failure, Model, Progress, Request, Tool};
use mw_protocol::agent::{Ask, Event, Outcome, Reply, ToolCall, TranscriptEntry, Usage};
use mw_protocol::request::DeliveryMode;
use mw_protocol::{CallId, ConversationId, EntryId, Mode, Receipt, Result, TurnId, words};
use mw_store::{Conversation, Record, Starter, Store};
use mw_sys::clock::Clock;
use mw_text::phrases;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::approval::Approver;
use crate::models::Models;
use crate::modes::Modes;
use crate::session::{Session, Sessions};
use crate::shell::HiddenShell;
use crate::subagents::Subagents;
use crate::undo::{Changes, Undo};
use crate::{access, secrets, tools};

const MAX_WAKE_CALLS: usize = 20;
/// A model can get stuck in a loop while nobody watches.
const MAX_CALLS: usize = 500;
/// The model is warned once it has no more calls left than this.
const FEW_CALLS: usize = 5;
const NO_CALLS_LEFT: &str = "Not run: this turn has made all the tool calls that it may.\n";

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
    /// What went before its prompt.
    context: String,
    /// The tokens of the last request, as the provider has counted them.
    counted: u64,
    /// Its first snapshot for undo, while that is still being taken.
    snapshot: Option<JoinHandle<Result<()>>>,
    /// What it has cost. That is kept outside, since it must outlast an interrupt.
    usage: &'a Mutex<Usage>,
}

impl Turns {
    /// Our agent in a conversation, as the jobs know it. Its claims on notices end when this is dropped.
    pub fn requester(&self, conversation: ConversationId) -> Result<Requester> {
        let presence = self.jobs.notices.presence();
        self.jobs
            .conversations
            .requester_in(conversation, Starter::our_agent(), presence)
    }

    /// Takes one turn. Without an `ask` it is a wake turn. An interrupt takes effect once its prompt is in the transcript.
    pub async fn run(
        &self,
        session: Arc<Session>,
        id: TurnId,
        ask: Option<Ask>,
        interrupt: CancellationToken,
        usage: &Mutex<Usage>,
    ) -> Result<Outcome> {
        let (mut turn, mode_note) = self.prepare(session, id, ask.as_ref(), usage).await?;
        let mode = turn.approver.mode;
        let (first, most_calls) = match ask {
            Some(ask) => (
                Event::Prompt {
                    context: turn.context.clone(),
                    text: ask.prompt,
                    mode,
                },
                MAX_CALLS,
            ),
            // Another receiver has taken the notices since this turn was decided on.
            None if self.jobs.notices.deliverable(turn.session.id())?.is_empty() => {
                return Ok(Outcome::Done);
            }
            None => (Event::Wake { mode }, MAX_WAKE_CALLS),
        };
        turn.record(first)?;
        if let Some(text) = mode_note {
            turn.record(Event::Note { text })?;
        }
        if turn.shell.is_bare {
            let summary =
                "The shell's state was lost with the runtime directory, as after a logout";
            let text = format!(
                "[meanwhile: automatic, no person wrote this. {summary}. Until the user's next prompt the shell \
                 lacks their variables, such as PATH, and whatever you had set. It is in {}.]\n",
                words::one_line(&turn.shell.cwd().to_string_lossy())
            );
            turn.record(Event::Notices {
                text,
                summaries: vec![summary.to_owned()],
            })?;
        }
        let conversing = interrupt.run_until_cancelled(Box::pin(turn.converse(most_calls)));
        conversing.await.unwrap_or(Ok(Outcome::Interrupted))
    }

    /// Also returns why the turn's mode is not the one that was chosen, if it is not.
    async fn prepare<'a>(
        &'a self,
        session: Arc<Session>,
        id: TurnId,
        ask: Option<&Ask>,
        usage: &'a Mutex<Usage>,
    ) -> Result<(Turn<'a>, Option<String>)> {
        let requester = self.requester(session.id())?;
        let conversation = requester.conversation()?.clone();
        let access = access::of(&self.settings, &session);
        let chosen = ask.map_or_else(|| session.script()?.mode, |ask| ask.mode);
        let in_force = self.modes.in_force(&conversation.owner, chosen).await?;
        let terminal = ask.map(|ask| &ask.process_env);
        let mut shell =
            HiddenShell::open(&self.settings, &self.jobs, &conversation, terminal).await?;
        let (model, mode) = (self.models.choose(&access)?, in_force.mode);
        shell.switch(mode == Mode::Auto);
        let is_a_subagent = conversation.parent.is_some();
        let history = self
            .store
            .read(|db| db.entries_for_the_model(session.id()))?;
        let mut context =
            ask.map(|ask| prompt::context(ask, self.clock.now(), mode, shell.cwd(), is_a_subagent));
        if let Some(context) = context.as_mut().filter(|_| history.is_empty()) {
            let here = self
                .jobs
                .conversations
                .located(&requester, shell.cwd())
                .await;
            *context += &self.jobs.briefing.of_workspace(&here).await?;
        }
        let approver = Approver {
            settings: self.settings.clone(),
            store: self.store.clone(),
            alerts: Arc::clone(&self.jobs.alerts),
            judges: Arc::clone(&self.jobs.judges),
            views: Arc::clone(&self.jobs.views),
            models: Arc::clone(&self.models),
            session: Arc::clone(&session),
            with_the_user: self
                .sessions
                .get(conversation.parent.unwrap_or(conversation.id)),
            turn: id,
            mode,
            project: conversation.project.clone(),
            model: model.clone(),
        };
        let turn = Turn {
            shared: self,
            id,
            history,
            context: model.redact(&context.unwrap_or_default()),
            changes: Changes::new(&self.undo, &conversation),
            session,
            conversation,
            requester,
            model,
            approver,
            shell,
            counted: 0,
            snapshot: None,
            usage,
        };
        Ok((turn, in_force.note))
    }
}

impl Turn<'_> {
    async fn converse(&mut self, most_calls: usize) -> Result<Outcome> {
        let (shell, project, scratch) = (
            self.shell.name(),
            self.conversation.project.clone(),
            self.shell.scratch(),
        );
        let system = off_thread(move || prompt::system(shell, project.as_deref(), &scratch)).await;
        let system = self.model.redact(&system);
        let (mut calls_left, mut is_warned) = (most_calls, false);
        // It is taken while the model thinks.
        let snapshot = Arc::clone(&self.shared.undo).begin_turn(self.conversation.clone(), self.id);
        self.snapshot = Some(tokio::spawn(snapshot));
        loop {
            if self.is_near_the_limit() {
                self.summarise().await?;
            }
            // Notices that the model could not act on are kept for the next turn.
            if calls_left > 0 {
                self.take_notices()?;
            }
            if calls_left == 0 || (calls_left <= FEW_CALLS && !is_warned) {
                is_warned = true;
                self.warn_of_the_limit(calls_left)?;
            }
            let may_call = calls_left > 0;
            let calls = match self.next_reply(&system, may_call).await {
                Err(Failure::Overflow(_)) if self.can_be_summarised() => {
                    self.summarise().await?;
                    self.next_reply(&system, may_call).await?.calls
                }
                reply => reply?.calls,
            };
            for call in &calls {
                self.make_call(call, calls_left > 0).await?;
                calls_left = calls_left.saturating_sub(1);
            }
            if !may_call {
                return Ok(Outcome::OutOfCalls { limit: most_calls });
            }
            if calls.is_empty() {
                return Ok(Outcome::Done);
            }
            self.shared.undo.scan_ahead(self.session.id());
        }
    }

    async fn make_call(&mut self, call: &ToolCall, may_run: bool) -> Result<()> {
        if may_run && tools::may_change_files(call) {
            self.expect_change().await?;
        }
        let call_id = Some(call.id.clone());
        let entry = self.record(Event::Call {
            tool: call.tool.clone(),
            summary: tools::summary(call),
            call_id: call_id.clone(),
        })?;
        let output = if may_run {
            let mut context = tools::Context {
                call: CallId::of(entry),
                settings: &self.shared.settings,
                jobs: &self.shared.jobs,
                subagents: &self.shared.subagents,
                requester: &self.requester,
                session: &self.session,
                approver: &self.approver,
                changes: &self.changes,
                shell: &mut self.shell,
                history: &self.history,
            };
            tools::call(&mut context, call).await
        } else {
            tools::Output::failure(NO_CALLS_LEFT.to_owned())
        };
        self.changes.end().await;
        self.session.end_wait();
        self.shell.switch(self.approver.mode == Mode::Auto);
        let (result, receipt) = output.into_result(
            call_id,
            |text| self.model.redact(text),
            |text| self.blank(text),
        );
        self.record_with(Event::Result(result), &receipt)
    }

    /// Waits for the turn's first snapshot, so that what comes next can be undone.
    async fn expect_change(&mut self) -> Result<()> {
        self.shared.undo.expect_change(self.session.id());
        if let Some(snapshot) = self.snapshot.take()
            && let Ok(Err(error)) = snapshot.await
        {
            if let Some(project) = &self.conversation.project {
                self.shared
                    .undo
                    .record_lost_turn(project, self.id, &error)?;
            }
            self.record(Event::Note {
                text: format!("This turn cannot be undone: {error}."),
            })?;
        }
        Ok(())
    }

    /// Output without the values of the user's secret variables.
    fn blank(&self, output: &str) -> String {
        secrets::blank_output(output, self.shell.terminal())
    }

    fn warn_of_the_limit(&mut self, calls_left: usize) -> Result<()> {
        let (summary, advice) = match calls_left {
            0 => (
                "This turn has reached its limit of tool calls".to_owned(),
                "This is your last reply: tell the user what is done, what is not, and what still runs.",
            ),
            left => (
                format!(
                    "This turn has {} left before its limit",
                    words::count(left, "tool call")
                ),
                "Finish what matters most.",
            ),
        };
        let text = format!("[meanwhile: automatic, no person wrote this. {summary}. {advice}]\n");
        self.record(Event::Notices {
            text,
            summaries: vec![summary],
        })
        .map(drop)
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

    async fn next_reply(&mut self, system: &str, may_call: bool) -> Result<Reply, Failure> {
        let tools: Vec<Tool> = tools::definitions(self.conversation.parent.is_some())
            .map(|tool| Tool {
                name: tool.name,
                description: tool.description,
                schema: &tool.schema,
            })
            .collect();
        // It stands for this conversation, and tells the provider nothing about it.
        let key = blake3::hash(self.shell.scratch().as_os_str().as_encoded_bytes()).to_hex();
        // No reply says beforehand that it will end the turn, so any that may be the last before a wake counts.
        let may_wake = |record: &Record| record.work.is_an_agents();
        let is_for_long = !self
            .shared
            .jobs
            .table
            .outstanding(self.session.id(), may_wake)
            .is_empty();
        let request = Request {
            system,
            history: &self.history,
            tools: &tools,
            may_call,
            cache: Some(Cache {
                key: &key[..32],
                is_for_long,
            }),
        };
        let on_progress = |progress: Progress| match progress {
            Progress::Text(text) => self.session.extend_draft(text),
            Progress::Retry(text) => {
                self.session.discard_draft();
                self.session.note(self.id, text);
            }
        };
        let clients = self.shared.models.clients();
        let answer = clients.reply(&self.model, &request, on_progress).await?;
        self.counted = answer.usage.input_tokens + answer.usage.output_tokens;
        let mut total = self.usage.lock();
        total.input_tokens += answer.usage.input_tokens;
        total.cached_tokens += answer.usage.cached_tokens;
        total.output_tokens += answer.usage.output_tokens;
        self.session.discard_draft();
        self.record(Event::Reply(answer.reply.clone()))?;
        if answer.is_cut_off {
            let text = "The reply was cut off at the model's output limit.".to_owned();
            self.record(Event::Note { text })?;
        }
        Ok(answer.reply)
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
