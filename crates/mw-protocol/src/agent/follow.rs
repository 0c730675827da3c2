//! How a view keeps up with a conversation.

use serde::{Deserialize, Serialize};

use super::{ContextUse, Dollars, TranscriptEntry};
use crate::{CallId, ConversationId, EntryId, JobId, TurnId};

/// How far a follower has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub conversation: ConversationId,
    pub after: EntryId,
    /// Which attempt at a reply is being streamed, and how many bytes of it are known.
    pub draft: (u64, usize),
    /// A hash of the last live status.
    #[serde(rename = "scene")]
    pub live_status: u64,
}

impl Bookmark {
    pub fn after(conversation: ConversationId, after: EntryId) -> Self {
        Self {
            conversation,
            after,
            draft: (0, 0),
            live_status: 0,
        }
    }
}

/// Blocks until the conversation has moved on. Without a bookmark it answers at once, with what
/// nobody has seen of the caller's conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow {
    pub from: Option<Bookmark>,
    pub viewer: Viewer,
}

/// Who follows. They count as being there for as long as their connection lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Viewer {
    Script,
    /// A person who can answer questions, so those do not expire.
    Reader,
    /// One who also sees the live status, and can type into a command that asks.
    Typist,
}

/// How things stand at this moment. Unlike an entry it is not stored, and each replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LiveStatus {
    pub turn: Option<TurnId>,
    pub queued: usize,
    /// Oldest first.
    pub jobs: Vec<RunningJob>,
    pub call: Option<RunningCall>,
    /// The turn is blocked in a wait for jobs.
    pub waits: bool,
    /// The prompts that the running turn has yet to take in.
    #[serde(default)]
    pub steering: Vec<String>,
    #[serde(default)]
    pub reasoning: Option<Reasoning>,
    #[serde(default)]
    pub meter: Meter,
}

/// The two ends of the reasoning for the reply that is being streamed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reasoning {
    pub start: String,
    pub end: String,
}

/// What a conversation has used up, as of its last reply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Meter {
    pub model: Option<String>,
    pub context: Option<ContextUse>,
    pub cost: Option<Dollars>,
}

/// A job, as the live status lists it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunningJob {
    pub id: JobId,
    pub label: String,
    pub command: String,
    /// For a subagent: what it is doing.
    #[serde(default)]
    pub progress: Option<String>,
}

/// The foreground call that runs now.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunningCall {
    pub id: CallId,
    /// The last of what its terminal shows. None once it has been left running at its timeout.
    pub tail: Option<String>,
    pub asks: Option<Asks>,
}

/// What a command waits for on its terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asks {
    Keys,
    Secret,
}

/// What is new in a conversation since a bookmark.
#[derive(Debug, Serialize, Deserialize)]
pub struct News {
    pub entries: Vec<TranscriptEntry>,
    /// More of the reply that is being streamed. It comes after the entries.
    pub text: String,
    pub next: Bookmark,
    /// The question that waits for an answer now.
    pub open_question: Option<EntryId>,
    pub is_closed: bool,
    /// Empty but for a [`Viewer::Typist`].
    #[serde(rename = "scene")]
    pub live_status: LiveStatus,
}

/// Tells the daemon that the user has been shown the conversation up to here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkSeen {
    pub to: Bookmark,
}
