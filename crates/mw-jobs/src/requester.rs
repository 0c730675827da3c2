//! Who is asking, once their conversation is known.

use std::sync::Arc;

use mw_protocol::{ConversationId, Error, NoticeKind, Result, StoppedBy};
use mw_store::{Conversation, Record, Starter};

use crate::claims::Presence;

/// The person or agent behind a request, in their conversation.
#[derive(Clone)]
pub struct Requester {
    /// A conversation that could not be created, as on a full disk, matters only to what needs it.
    pub(crate) conversation: Result<Conversation>,
    pub(crate) who: Starter,
    pub(crate) presence: Presence,
    /// Keeps an empty conversation from being removed.
    pub(crate) _use: Arc<()>,
}

impl Requester {
    /// The conversation as it was when the request came.
    pub fn conversation(&self) -> Result<&Conversation> {
        self.conversation.as_ref().map_err(Clone::clone)
    }

    /// Whether this is the requester's own conversation.
    pub fn is_in(&self, conversation: ConversationId) -> bool {
        self.conversation
            .as_ref()
            .is_ok_and(|own| own.id == conversation)
    }

    /// Whether it is an agent, and not a person.
    pub fn is_agent(&self) -> bool {
        self.who != Starter::User
    }

    /// Holds back this kind of notice while an agent is about to learn the same from a reply.
    pub(crate) fn attend(&self, record: &Record, kind: NoticeKind) {
        if let Some(job) = record.job()
            && self.is_agent()
            && self.is_in(record.conversation)
        {
            self.presence.attend(job.id, kind);
        }
    }

    pub(crate) fn stopped_by(&self) -> StoppedBy {
        match self.who {
            Starter::User => StoppedBy::User,
            Starter::Agent(_) => StoppedBy::Agent,
        }
    }

    /// Anyone may look at any job. An agent changes only those of its own conversation.
    pub(crate) fn may_change(&self, record: &Record) -> Result<()> {
        if self.is_agent() && !self.is_in(record.conversation) {
            let label = record.label();
            return Err(Error::denied(format!(
                "{label} belongs to another conversation"
            )));
        }
        Ok(())
    }
}
