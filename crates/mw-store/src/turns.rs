//! Our agent's turns, and the entries that they are made of.

use jiff::Timestamp;
use mw_protocol::agent::{Event, Provider, TranscriptEntry};
use mw_protocol::{ConversationId, EntryId, RequestId, TurnId};

use crate::column::{Json, Micros, Row, Text};
use crate::handle::{Reader, Result, Writer};

/// A turn of our agent.
pub struct Turn {
    pub id: TurnId,
    pub conversation: ConversationId,
    /// None for a wake turn.
    pub prompt: Option<String>,
}

/// What a turn needed to reach its model. A wake needs the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reliance {
    pub provider: Option<Provider>,
    pub any_key: bool,
    /// The key came from the prompt's environment.
    pub given_key: bool,
    /// The prompt's environment named the server, as `OPENAI_BASE_URL` does.
    pub given_server: bool,
}

impl Reader {
    /// What the conversation's last turn relied on.
    pub fn reliance(&self, conversation: ConversationId) -> Result<Reliance> {
        let sql = "SELECT keyed, given_key, given_server, provider FROM turns
                   WHERE conversation = ? ORDER BY id DESC LIMIT 1";
        let read = |row: &Row| {
            Ok(Reliance {
                provider: row
                    .get::<Option<Text<_>>>("provider")?
                    .map(|provider| provider.0),
                any_key: row.get("keyed")?,
                given_key: row.get("given_key")?,
                given_server: row.get("given_server")?,
            })
        };
        Ok(self
            .query(sql, [conversation.0], read)?
            .pop()
            .unwrap_or_default())
    }

    /// Whether our own agent has been spoken to in this conversation.
    pub fn has_turns(&self, conversation: ConversationId) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM turns WHERE conversation = ? LIMIT 1",
            [conversation.0],
        )
    }

    /// The turn that this request queued, or the one that its prompt has joined.
    pub fn turn_started_by(&self, request: &RequestId) -> Result<Option<Turn>> {
        Ok(self
            .query(
                "SELECT coalesce(joined, id) AS id, conversation, prompt FROM turns WHERE request_id = ?",
                [&request.0],
                read_turn,
            )?
            .pop())
    }

    /// The prompt of a turn. A wake turn has none.
    pub fn prompt_of(&self, turn: TurnId) -> Result<Option<String>> {
        self.value("SELECT prompt FROM turns WHERE id = ?", [turn.0])
    }

    /// A turn's own prompt, and those that have joined it.
    pub fn prompts_of(&self, conversation: ConversationId, turn: TurnId) -> Result<Vec<String>> {
        let sql = "SELECT prompt FROM turns WHERE conversation = ?1 AND ?2 IN (id, joined)
                   AND prompt IS NOT NULL ORDER BY id";
        self.values(sql, [conversation.0, turn.0])
    }

    /// The turns that run or are queued, oldest first.
    pub fn unended_turns(&self) -> Result<Vec<Turn>> {
        self.query(
            "SELECT id, conversation, prompt FROM turns WHERE NOT ended ORDER BY id",
            [],
            read_turn,
        )
    }

    /// Open conversations that were to close once they had settled.
    pub fn unsettled_conversations(&self) -> Result<Vec<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE NOT closed
                   AND EXISTS (SELECT 1 FROM turns WHERE conversation = conversations.id AND once)";
        self.values(sql, [])
    }

    /// Our agent's open conversations that have a notice which may start a turn.
    pub fn conversations_to_wake(&self) -> Result<Vec<ConversationId>> {
        // This hops from one conversation to the next in the index, however many notices each has.
        let sql = "WITH RECURSIVE waiting (conversation) AS (
                       SELECT 0 UNION ALL
                       SELECT (SELECT min(conversation) FROM notices WHERE by_agent AND conversation > waiting.conversation)
                       FROM waiting WHERE conversation IS NOT NULL
                   )
                   SELECT id FROM conversations WHERE id IN waiting AND NOT closed
                   AND EXISTS (SELECT 1 FROM turns WHERE conversation = conversations.id)";
        self.values(sql, [])
    }

    /// When the conversation's first entry was made.
    pub fn began_at(&self, conversation: ConversationId) -> Result<Option<Timestamp>> {
        let sql = "SELECT at FROM entries WHERE conversation = ? ORDER BY id LIMIT 1";
        self.value(sql, [conversation.0])
    }

    /// A conversation's entries from its last summary on.
    pub fn entries_for_the_model(
        &self,
        conversation: ConversationId,
    ) -> Result<Vec<TranscriptEntry>> {
        let summary: Option<EntryId> = self.value(
            "SELECT summary FROM conversations WHERE id = ?",
            [conversation.0],
        )?;
        self.entries_after(
            conversation,
            EntryId(summary.map_or(0, |summary| summary.0 - 1)),
        )
    }

    /// A conversation's entries after this one.
    pub fn entries_after(
        &self,
        conversation: ConversationId,
        after: EntryId,
    ) -> Result<Vec<TranscriptEntry>> {
        let sql =
            "SELECT id, turn, at, event FROM entries WHERE conversation = ? AND id > ? ORDER BY id";
        self.query(sql, [conversation.0, after.0], |row| {
            Ok(TranscriptEntry {
                id: row.get("id")?,
                turn: row.get("turn")?,
                at: row.get("at")?,
                event: row.json("event")?,
            })
        })
    }

    /// The last entry before a turn began, or the last of all if it has not.
    pub fn entry_before(&self, conversation: ConversationId, turn: TurnId) -> Result<EntryId> {
        let sql = "SELECT coalesce((SELECT min(id) - 1 FROM entries WHERE turn = ?), (SELECT max(id) FROM entries WHERE conversation = ?))";
        Ok(self
            .value(sql, [turn.0, conversation.0])?
            .unwrap_or(EntryId(0)))
    }
}

impl Writer<'_> {
    /// Stores a new turn. Without a prompt it is a wake turn.
    pub fn insert_turn(
        &self,
        conversation: ConversationId,
        prompt: Option<(&RequestId, &str)>,
        once: bool,
        Reliance {
            provider,
            any_key,
            given_key,
            given_server,
        }: Reliance,
    ) -> Result<TurnId> {
        let (request, prompt) = prompt.map(|(request, prompt)| (&request.0, prompt)).unzip();
        self.execute(
            "INSERT INTO turns (conversation, request_id, prompt, once, keyed, given_key, given_server, provider)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (conversation.0, request, prompt, once, any_key, given_key, given_server, provider.map(Text)),
        )?;
        Ok(TurnId(self.last_row()))
    }

    /// Notes that a queued prompt has become part of the running turn, and needs no turn of its own.
    pub fn join_turn(&self, queued: TurnId, running: TurnId) -> Result<()> {
        self.execute(
            "UPDATE turns SET ended = 1, joined = ? WHERE id = ?",
            [running.0, queued.0],
        )
    }

    /// Marks a turn as ended.
    pub fn end_turn(&self, turn: TurnId) -> Result<()> {
        self.execute("UPDATE turns SET ended = 1 WHERE id = ?", [turn.0])
    }

    /// Appends to a conversation's transcript.
    pub fn add_entry(
        &self,
        conversation: ConversationId,
        turn: Option<TurnId>,
        event: Event,
    ) -> Result<TranscriptEntry> {
        let at = self.clock.now();
        let sql = "INSERT INTO entries (conversation, turn, at, event) VALUES (?, ?, ?, ?)";
        self.execute(
            sql,
            (
                conversation.0,
                turn.map(|turn| turn.0),
                Micros(at),
                Json(&event),
            ),
        )?;
        let id = EntryId(self.last_row());
        if let Event::Summary { .. } = event {
            self.execute(
                "UPDATE conversations SET summary = ? WHERE id = ?",
                [id.0, conversation.0],
            )?;
        }
        Ok(TranscriptEntry {
            id,
            turn,
            at,
            event,
        })
    }
}

fn read_turn(row: &Row) -> Result<Turn> {
    Ok(Turn {
        id: row.get("id")?,
        conversation: row.get("conversation")?,
        prompt: row.get("prompt")?,
    })
}
