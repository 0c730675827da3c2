//! What a user can ask of a conversation.

mod forgetting;
mod offers;
mod prompts;

use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::tether::Tethers;
use mw_jobs::{Dependents, Requester, Services};
use mw_model::Access;
use mw_protocol::agent::{
    Background, Backgrounded, Choose, Found, GiveAnswer, ModelInForce, Overview, ShellAccess,
    TranscriptEntry,
};
use mw_protocol::{Context, ConversationId, EntryId, Error, ProcessEnv, Result};
use mw_store::{ConversationOwner, Store};

use crate::background;
use crate::driver::Driver;
use crate::models::Models;
use crate::modes::Modes;
use crate::session::{Session, Sessions};
use crate::shell::HiddenShell;
use crate::undo::Undo;

const MAX_QUERY_BYTES: usize = 1 << 10;
const MAX_PAST_PROMPTS: u32 = 200;

/// Takes a user's requests about their conversation with our agent.
pub struct Requests {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) jobs: Services,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) models: Arc<Models>,
    pub(crate) modes: Arc<Modes>,
    pub(crate) undo: Arc<Undo>,
    pub(crate) tethers: Tethers,
    pub(crate) driver: Arc<Driver>,
}

impl Requests {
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
        let mode = self.modes.in_force(conversation, None).await?.mode;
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

    /// Switches the model or the effort of the requester's conversation, from its next turn on.
    pub fn choose(&self, requester: &Requester, choose: Choose) -> Result<ModelInForce> {
        self.models.switch(
            self.jobs
                .conversations
                .reopened(requester)?
                .conversation()?
                .id,
            choose,
        )
    }

    /// The last prompts that were typed in the requester's project, the newest first.
    pub fn past_prompts(&self, requester: &Requester) -> Result<Vec<String>> {
        let project = requester.conversation()?.project.as_deref();
        self.store
            .read(|db| db.prompts_in(project, MAX_PAST_PROMPTS))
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
        shell.inherit(&self.jobs, &self.tethers).await?;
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
            Error::invalid(format!("there is no conversation {id} to resume"))
                .hint("`mw resume` lists them")
        })?;
        let ConversationOwner::Terminal(terminal) = &own.owner else {
            return Err(Error::invalid(
                "a conversation can be resumed only in a terminal, and not with --conversation",
            ));
        };
        let session = self.sessions.get(id);
        if session.script().is_some() && !found.is_closed {
            return Err(
                Error::conflict(format!("{id} is in use by `mw ask --once`"))
                    .hint("resume it once that command has ended"),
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
