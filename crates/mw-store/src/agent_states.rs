//! What our agent keeps beside a conversation's entries: the user's choices, the cost, and images.

use std::path::Path;

use mw_protocol::agent::{Choice, ContextUse, Dollars};
use mw_protocol::{ConversationId, OsText};
use serde::{Deserialize, Serialize};

use crate::column::{Json, bytes};
use crate::handle::{Reader, Result, Writer};

/// How one conversation of our agent stands. It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentState {
    pub choice: Choice,
    /// The model that wrote the last reply.
    pub last_model: Option<String>,
    pub context: Option<ContextUse>,
    /// What it has cost, with its subagents. None until a request has had a known price.
    pub cost: Option<Dollars>,
    pub allowance: Option<Allowance>,
    pub opening: Option<Opening>,
}

/// What the last prompt, and the wake turns after it, may cost together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub limit: Dollars,
    pub spent: Dollars,
}

/// Where a conversation began. Its system prompt is made for this place, so that it stays the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    /// The top of the checkout or the project, or else `directory`.
    pub root: OsText,
    pub directory: OsText,
    /// What `git status` said then.
    pub git_status: Option<String>,
}

impl Reader {
    /// How a conversation stands.
    pub fn agent_state(&self, conversation: ConversationId) -> Result<AgentState> {
        let sql = "SELECT conversation, state FROM agent_states WHERE conversation = ?";
        Ok(self
            .query(sql, [conversation.0], |row| Ok(row.json("state")?))?
            .pop()
            .unwrap_or_default())
    }

    /// An image of a conversation, in base64.
    pub fn image(&self, conversation: ConversationId, hash: &str) -> Result<Option<String>> {
        self.value(
            "SELECT base64 FROM images WHERE conversation = ? AND hash = ?",
            (conversation.0, hash),
        )
    }

    /// Whether the user has chosen not to make this checkout a project.
    pub fn is_declined(&self, checkout: &Path) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM declined_checkouts WHERE path = ?",
            [bytes(checkout)],
        )
    }
}

impl Writer<'_> {
    /// Changes how a conversation stands, and returns the result.
    pub fn change_agent_state(
        &self,
        conversation: ConversationId,
        change: impl FnOnce(&mut AgentState),
    ) -> Result<AgentState> {
        let before = self.agent_state(conversation)?;
        let mut state = before.clone();
        change(&mut state);
        if state != before {
            self.execute(
                "INSERT OR REPLACE INTO agent_states VALUES (?, ?)",
                (conversation.0, Json(&state)),
            )?;
        }
        Ok(state)
    }

    /// Keeps an image for as long as its conversation.
    pub fn add_image(&self, conversation: ConversationId, hash: &str, base64: &str) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO images VALUES (?, ?, ?)",
            (conversation.0, hash, base64),
        )
    }

    /// Notes that the user is not to be asked about this checkout again.
    pub fn decline(&self, checkout: &Path) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO declined_checkouts VALUES (?)",
            [bytes(checkout)],
        )
    }
}
