//! What a user can ask of a conversation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::waiting::off_thread;
use mw_jobs::{Dependents, Requester, Services};
use mw_model::Access;
use mw_protocol::agent::{
    Ask, Asked, Background, Backgrounded, Bookmark, Event, Found, GiveAnswer, Outcome, Overview,
    Recent, ShellAccess, TranscriptEntry,
};
use mw_protocol::{Context, ConversationId, EntryId, Error, ProcessEnv, Result, words};
use mw_store::{Conversation, ConversationOwner, Store};
use mw_sys::inheritance;
use mw_text::phrases;

use crate::driver::Driver;
use crate::models::Models;
use crate::modes::Modes;
use crate::session::{Script, Session, Sessions};
use crate::shell::HiddenShell;
use crate::{access, background, secrets};

const MAX_QUEUED: usize = 16;
const MAX_QUERY_BYTES: usize = 1 << 10;
const MAX_PROMPT_BYTES: usize = 1 << 20;

/// Takes a user's requests about their conversation with our agent.
pub struct Requests {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) jobs: Services,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) models: Arc<Models>,
    pub(crate) modes: Arc<Modes>,
    pub(crate) driver: Arc<Driver>,
}

/// Where a prompt was typed.
struct Directory {
    path: PathBuf,
    /// The top of the git checkout that it lies in.
    checkout: Option<PathBuf>,
}

impl Directory {
    fn find(cwd: &Path) -> Result<Self> {
        let path = cwd.canonicalize().cannot("use the current directory")?;
        let checkout = path
            .ancestors()
            .find(|directory| directory.join(".git").exists());
        Ok(Self {
            checkout: checkout.map(Path::to_owned),
            path,
        })
    }
}

impl Requests {
    /// Queues a prompt. Whatever would make its turn fail at once fails here instead, and stores nothing.
    pub async fn ask(&self, requester: &Requester, ask: Ask) -> Result<Asked> {
        let cwd = ask.process_env.cwd.clone();
        let directory = off_thread(move || Directory::find(cwd.as_path())).await;
        match self.store.read(|db| db.turn_started_by(&ask.request_id))? {
            Some(earlier) => {
                let before = self
                    .sessions
                    .get(earlier.conversation)
                    .entry_before(earlier.id)?;
                let from = Bookmark::after(earlier.conversation, before);
                Ok(Asked {
                    turn: earlier.id,
                    from,
                    ahead: 0,
                    notes: Vec::new(),
                })
            }
            None => self.enqueue(requester, ask, directory?),
        }
    }

    fn enqueue(&self, requester: &Requester, mut ask: Ask, directory: Directory) -> Result<Asked> {
        if ask.prompt.trim().is_empty() || ask.prompt.len() > MAX_PROMPT_BYTES {
            return Err(Error::invalid(
                "a prompt must have some text, and at most 1 MiB",
            ));
        }
        if self.sessions.is_halted() {
            return Err(Error::conflict("the daemon is stopping"));
        }
        ask.recent = if self.settings.config()?.shell.recent_commands {
            secrets::blank_recent(ask.recent, &ask.process_env)
        } else {
            Recent::default()
        };
        let access = Access::take_from(&mut ask.process_env);
        let model = self.models.choose(&access)?;
        ask.prompt = model.redact(&ask.prompt);
        if let Some(mode) = ask.mode {
            self.modes.check(mode)?;
        }
        let projects = self.settings.projects()?;
        let project = projects
            .holding(&directory.path)
            .map(|project| project.path.as_path());
        let conversation = self.conversation_for(requester, ask.once)?;
        let session = self.sessions.get(conversation.id);
        let mut notes = self.unseen_trouble(&conversation)?;
        notes.extend(inheritance::shortfalls(
            &ask.process_env.state,
            &inheritance::own(),
        ));
        if session.queued() >= MAX_QUEUED {
            return Err(
                Error::conflict(format!("{MAX_QUEUED} prompts are waiting already"))
                    .hint("`mw ask --interrupt` ends the running turn"),
            );
        }
        let turn = self.store.write(|db| {
            // A key, unlike a terminal, has one conversation wherever it is used.
            if matches!(conversation.owner, ConversationOwner::Key(_)) {
                db.set_project(conversation.id, project)?;
            }
            let prompt = Some((&ask.request_id, ask.prompt.as_str()));
            db.insert_turn(conversation.id, prompt, ask.once, access::reliance(&model))
        })?;
        // From the start of the turn ahead, whose question may have to be answered first.
        let running = session.running_turn();
        let from = Bookmark::after(
            conversation.id,
            session.entry_before(running.unwrap_or(turn))?,
        );
        if project.is_none() && from.after == EntryId(0) && running.is_none() {
            notes.extend(directory.checkout.as_deref().map(unlisted_checkout));
        }
        let ahead = session.queued() + usize::from(running.is_some());
        if ask.once {
            session.set_script(Some(Script { mode: ask.mode }));
        }
        session.enqueue(turn, ask);
        access::hold(&self.jobs, &session, &conversation.owner, access);
        self.sessions.drive(&session);
        Ok(Asked {
            turn,
            from,
            ahead,
            notes,
        })
    }

    /// A conversation that a script is to close is nobody else's, and a script takes none that is busy.
    fn conversation_for(&self, requester: &Requester, is_a_script: bool) -> Result<Conversation> {
        let mut requester = self.jobs.conversations.reopened(requester)?;
        let session = self.session_of(&requester)?;
        if session.script().is_some() || (is_a_script && session.is_busy()) {
            requester = self.jobs.conversations.in_new_conversation(&requester)?;
        }
        requester.conversation().cloned()
    }

    /// What happened while nobody looked, unless a shell plugin has said so.
    fn unseen_trouble(&self, conversation: &Conversation) -> Result<Vec<String>> {
        if let ConversationOwner::Terminal(terminal) = &conversation.owner
            && !terminal.is_empty()
            && !self.store.read(|db| db.has_alerts(terminal))?
        {
            return Ok(Vec::new());
        }
        let unseen = self
            .store
            .read(|db| db.entries_after(conversation.id, conversation.seen))?;
        let trouble = |entry: TranscriptEntry| match entry.event {
            Event::Note { text } if entry.turn.is_none() => Some(text),
            Event::Wake { .. } => {
                Some("Earlier, a job woke the agent; `mw history` shows that turn.".to_owned())
            }
            Event::End {
                outcome: Outcome::Done | Outcome::Interrupted,
                ..
            } => None,
            Event::End { outcome, .. } => {
                Some(format!("Earlier, {}", phrases::turn_outcome(&outcome)))
            }
            _ => None,
        };
        let mut notes: Vec<String> = unseen.into_iter().filter_map(trouble).collect();
        notes.dedup();
        Ok(notes)
    }

    /// Whether some conversation is in a turn, or has one queued.
    pub fn is_any_turn_running(&self) -> bool {
        self.sessions.all().iter().any(|session| session.is_busy())
    }

    /// Answers a question, if it is still open.
    pub fn answer(&self, given: &GiveAnswer) {
        for session in self.sessions.all() {
            session.answer(given);
        }
    }

    /// Ends the running turn, and says whether there was one.
    pub async fn interrupt(&self, requester: &Requester) -> Result<bool> {
        Ok(self.session_of(requester)?.interrupt().await)
    }

    /// Makes a job of the running call, or releases a wait for jobs.
    pub async fn background(
        &self,
        requester: &Requester,
        request: Background,
    ) -> Result<Backgrounded> {
        let (conversation, session) = (requester.conversation()?, self.session_of(requester)?);
        let mode = self.modes.in_force(&conversation.owner, None).await?.mode;
        background::free_turn(
            &self.settings,
            &self.jobs,
            conversation,
            &session,
            mode,
            request,
        )
        .await
    }

    /// Closes the requester's conversation. Returns the key of the one that takes its place.
    pub async fn begin_anew(&self, requester: &Requester) -> Result<String> {
        let (driver, session) = (Arc::clone(&self.driver), self.session_of(requester)?);
        let successor = self.jobs.conversations.in_new_conversation(requester)?;
        // In a task of its own, so that it is carried through even if the client leaves.
        let closing =
            tokio::spawn(async move { driver.close(&session, Dependents::ByLifetime).await });
        closing.await.cannot("close the conversation")??;
        Ok(successor.conversation()?.key())
    }

    /// Says how a person at this terminal gets into the hidden shell.
    pub async fn open_shell(
        &self,
        requester: &Requester,
        mut terminal: ProcessEnv,
    ) -> Result<ShellAccess> {
        let requester = self.jobs.conversations.reopened(requester)?;
        let conversation = requester.conversation()?;
        let running = self.jobs.table.unfinished_call(conversation.id);
        if let Some(call) = running.and_then(|call| call.id().call()) {
            return Ok(ShellAccess::Attach(call));
        }
        Access::take_from(&mut terminal);
        let mut shell =
            HiddenShell::open(&self.settings, &self.jobs, conversation, Some(&terminal)).await?;
        // If its directory is gone, this moves the shell up. The error is meant for a model.
        let _ = shell.check_directory().await;
        shell.for_a_person(&terminal)
    }

    /// The conversations that a terminal can take up.
    pub fn resumable(&self) -> Result<Vec<Overview>> {
        self.store.read(|db| db.overviews())
    }

    /// Makes a conversation the requester's terminal's. Returns its project, if that is not the requester's.
    pub fn resume(&self, requester: &Requester, id: ConversationId) -> Result<Option<String>> {
        let own = requester.conversation()?;
        let found = self
            .jobs
            .conversations
            .get(id)?
            .filter(|found| matches!(found.owner, ConversationOwner::Terminal(_)));
        let found = found.ok_or_else(|| {
            Error::invalid(format!("there is no conversation {id} to take up"))
                .hint("`mw resume` lists them")
        })?;
        let ConversationOwner::Terminal(terminal) = &own.owner else {
            return Err(Error::invalid(
                "only a terminal can take up a conversation, not a key",
            ));
        };
        let session = self.sessions.get(id);
        if session.script().is_some() && !found.is_closed {
            return Err(
                Error::conflict(format!("{id} is in use by `mw ask --once`"))
                    .hint("take it up once that has returned"),
            );
        }
        self.store.write(|db| db.give_to_terminal(id, terminal))?;
        session.set_script(None);
        self.sessions.drive(&session);
        Ok((found.project != own.project).then(|| {
            found
                .project
                .map_or("a directory outside any project".to_owned(), |project| {
                    project.display().to_string()
                })
        }))
    }

    /// The entries of any conversation that have each of these words.
    pub fn search(&self, text: &str) -> Result<Vec<Found>> {
        if text.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid("a search may have at most 1 KiB"));
        }
        self.store.read(|db| db.search(text))
    }

    /// The whole transcript of the requester's conversation.
    pub fn history(&self, requester: &Requester) -> Result<Vec<TranscriptEntry>> {
        self.session_of(requester)?.entries_after(EntryId(0))
    }

    /// Ends every turn and starts no more, so that stopping the jobs wakes nobody.
    pub async fn halt(&self) {
        self.driver.halt().await;
    }

    fn session_of(&self, requester: &Requester) -> Result<Arc<Session>> {
        Ok(self.sessions.get(requester.conversation()?.id))
    }
}

fn unlisted_checkout(checkout: &Path) -> String {
    let command = words::command_line(&["mw", "project", "add", &checkout.to_string_lossy()]);
    format!("This checkout is not a project, so every write to it asks. To list it: {command}")
}
