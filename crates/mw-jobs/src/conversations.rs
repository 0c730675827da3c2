//! Finding, making and closing conversations.

use std::path::Path;
use std::sync::Arc;

use mw_config::Settings;
use mw_protocol::request::Caller;
use mw_protocol::{ConversationId, Error, ErrorKind, JobView, Result, words};
use mw_store::{Conversation, ConversationOwner, Starter, Store};

use crate::claims::Presence;
use crate::per_key::PerKey;
use crate::requester::Requester;

const MAX_KEY_BYTES: usize = 8 << 10;

/// Decides which conversation a caller is in.
pub struct Conversations {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    /// Each [`Requester`] has a clone of its conversation's.
    pub(crate) in_use: PerKey<ConversationId, ()>,
}

impl Conversations {
    /// The caller in their conversation. That may be a closed one, which can still be looked at.
    pub fn requester(&self, caller: &Caller, presence: Presence) -> Result<Requester> {
        let (owner, project, who) = match caller {
            Caller::User { terminal, cwd } => {
                let projects = self.settings.last_good_projects();
                let project = projects.holding(cwd.as_path());
                (
                    ConversationOwner::Terminal(terminal.clone().unwrap_or_default()),
                    project.map(|project| project.path.clone()),
                    Starter::User,
                )
            }
            Caller::Agent { key, .. } if key.is_empty() || key.len() > MAX_KEY_BYTES => {
                return Err(Error::invalid(format!(
                    "a conversation key must have 1 to {MAX_KEY_BYTES} bytes"
                )));
            }
            Caller::Agent { name, key, .. } => {
                let who = Starter::Agent(agent_name(name));
                if let Some(id) = key.strip_prefix(Conversation::OWN_KEY_PREFIX) {
                    let id = id.parse().map_err(|_| no_such_key(key))?;
                    return self.requester_in(id, who, presence);
                }
                (ConversationOwner::Key(key.clone()), None, who)
            }
        };
        let project = project.as_deref();
        let conversation = match self.store.read(|db| db.conversation_at(&owner, project))? {
            Some(found) => Ok(found),
            None => self
                .store
                .write(|db| db.create_conversation(&owner, project)),
        };
        Ok(self.enter(conversation, who, presence))
    }

    /// The same requester, knowing the workspace of the directory that they are in.
    pub async fn located(&self, requester: &Requester, directory: &Path) -> Requester {
        let workspace = match directory.is_absolute() {
            true => crate::workspace::try_find(&self.settings, directory).await,
            false => None,
        };
        Requester {
            workspace,
            ..requester.clone()
        }
    }

    /// Someone in a conversation that is known by its id.
    pub fn requester_in(
        &self,
        id: ConversationId,
        who: Starter,
        presence: Presence,
    ) -> Result<Requester> {
        let conversation = self
            .get(id)?
            .ok_or_else(|| no_such_key(&format!("@{id}")))?;
        Ok(self.enter(Ok(conversation), who, presence))
    }

    /// The conversation that has this id.
    pub fn get(&self, id: ConversationId) -> Result<Option<Conversation>> {
        self.store.read(|db| db.conversation(id))
    }

    /// Whether no new work may begin in it.
    pub fn is_closed(&self, id: ConversationId) -> Result<bool> {
        Ok(self
            .get(id)?
            .is_none_or(|conversation| conversation.is_closed))
    }

    /// Marks a conversation as closed. This stops none of its jobs.
    pub fn close(&self, id: ConversationId) -> Result<()> {
        self.store.write(|db| db.close_conversation(id))
    }

    /// The same requester in an open conversation, as new work needs.
    pub fn reopened(&self, requester: &Requester) -> Result<Requester> {
        let own = requester.conversation()?;
        if !self.is_closed(own.id)? {
            return Ok(requester.clone());
        }
        let successor = self
            .store
            .read(|db| db.conversation_at(&own.owner, own.project.as_deref()))?;
        match successor.filter(|successor| !successor.is_closed) {
            Some(successor) => Ok(self.enter(
                Ok(successor),
                requester.who.clone(),
                requester.presence.clone(),
            )),
            None => self.in_new_conversation(requester),
        }
    }

    /// The same requester in a new conversation, which gets the old one's terminal or key.
    pub fn in_new_conversation(&self, requester: &Requester) -> Result<Requester> {
        let Conversation { owner, project, .. } = requester.conversation()?;
        let new = self
            .store
            .write(|db| db.create_conversation(owner, project.as_deref()))?;
        Ok(self.enter(Ok(new), requester.who.clone(), requester.presence.clone()))
    }

    /// Whether a request is under way in it.
    pub(crate) fn is_in_use(&self, id: ConversationId) -> bool {
        self.in_use.is_held(&id)
    }

    fn enter(
        &self,
        conversation: Result<Conversation>,
        who: Starter,
        presence: Presence,
    ) -> Requester {
        let token = match &conversation {
            Ok(own) => self.in_use.get(own.id),
            Err(_) => Arc::default(),
        };
        Requester {
            conversation,
            who,
            presence,
            workspace: None,
            _use: token,
        }
    }
}

fn no_such_key(key: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no conversation {}", words::quoted(key)),
    )
    .hint("keys that begin with @ are made by meanwhile; choose another for a new conversation")
}

/// Another program's name for itself, kept from passing as a person or as our own agent.
fn agent_name(name: &str) -> String {
    match words::shorten(&words::one_line(name), 64) {
        name if ["", JobView::USER, JobView::OUR_AGENT].contains(&name.as_str()) => {
            "external".to_owned()
        }
        name => name,
    }
}
