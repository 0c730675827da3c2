//! Who is asking, once their conversation is known.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mw_protocol::{ConversationId, Error, NoticeKind, Result, StoppedBy};
use mw_store::{Conversation, Member, Record, Starter};

use crate::claims::Presence;

/// The person or agent behind a request, in their conversation.
#[derive(Clone)]
pub struct Requester {
    /// A conversation that could not be created, as on a full disk, matters only to what needs it.
    pub(crate) conversation: Result<Conversation>,
    pub(crate) who: Starter,
    pub(crate) presence: Presence,
    /// Known only where the request needs it. See `Conversations::located`.
    pub(crate) workspace: Option<PathBuf>,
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
        if let (Some(job), Ok(own)) = (record.job(), &self.conversation)
            && self.is_agent()
        {
            self.presence.attend(own.id, job.id, kind);
        }
    }

    pub(crate) fn stopped_by(&self) -> StoppedBy {
        match self.who {
            Starter::User => StoppedBy::User,
            Starter::Agent(_) => StoppedBy::Agent,
        }
    }

    /// The workspace that the requester is in.
    pub(crate) fn workspace(&self) -> Result<&Path> {
        self.workspace.as_deref().ok_or_else(|| {
            Error::failed("the current directory has been deleted, or does not answer, so its workspace is not known")
        })
    }

    /// The same requester, as if they were in this workspace.
    pub(crate) fn at(&self, workspace: impl Into<PathBuf>) -> Self {
        Self {
            workspace: Some(workspace.into()),
            ..self.clone()
        }
    }

    /// Whether a job is in the requester's workspace.
    pub(crate) fn is_near(&self, record: &Record) -> bool {
        self.workspace.as_deref() == Some(record.work.workspace())
    }

    pub(crate) fn as_member(&self) -> Result<Member> {
        Ok(Member {
            conversation: self.conversation()?.id,
            is_agent: self.is_agent(),
        })
    }

    /// The same requester for work that outlasts the request, and so must hold none of its claims.
    pub(crate) fn detached(&self) -> Self {
        Self {
            presence: self.presence.another(),
            ..self.clone()
        }
    }
}
