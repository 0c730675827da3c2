//! Conversations, their modes, and the processes that hold them open.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::{ConversationId, EntryId, Mode};
use mw_sys::process::ProcessId;

use crate::column::{Row, Text, bytes};
use crate::handle::{Reader, Result, Writer};

/// The tables whose rows keep a conversation. Each comes before those that it refers to.
const REFERRING: [&str; 13] = [
    "jobs",
    "calls",
    "undoable",
    "entries",
    "turns",
    "notices",
    "holders",
    "members",
    "bulletins",
    "callouts",
    "spending",
    "read_positions",
    "shown_lines",
];

/// The jobs, notices and transcript of one terminal or one agent's session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversation {
    pub id: ConversationId,
    pub owner: ConversationOwner,
    pub project: Option<PathBuf>,
    pub is_closed: bool,
    /// The last entry that the user has been shown.
    pub seen: EntryId,
    /// For a subagent's.
    pub parent: Option<ConversationId>,
}

/// The terminal or the key that a conversation belongs to. An owner has one conversation at a time, or for a terminal,
/// one for each project and one outside them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConversationOwner {
    /// Empty for callers that have no terminal.
    Terminal(String),
    Key(String),
}

impl Conversation {
    /// Begins the keys that we make, so that no agent's key can collide with one.
    pub const OWN_KEY_PREFIX: char = '@';

    /// The conversation that the user is in: this one, or for a subagent its parent.
    pub fn parent_or_own_id(&self) -> ConversationId {
        self.parent.unwrap_or(self.id)
    }

    /// What `--conversation` takes: the owning agent's key, or `@c3` for a terminal's.
    pub fn key(&self) -> String {
        Self::key_of(self.id, self.owner.columns().0.map(String::from))
    }

    /// The same for any conversation. Without a key of its own it is the short one, which always works.
    pub fn key_of(id: ConversationId, key: Option<String>) -> String {
        key.unwrap_or_else(|| format!("{}{id}", Self::OWN_KEY_PREFIX))
    }
}

impl ConversationOwner {
    /// The key and the terminal.
    fn columns(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Self::Key(key) => (Some(key), None),
            Self::Terminal(terminal) => (None, Some(terminal)),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Key(key) => format!("key {key}"),
            Self::Terminal(terminal) => format!("terminal {terminal}"),
        }
    }
}

macro_rules! select_newest {
    ($condition:literal) => {
        concat!(
            "SELECT id, key, terminal, project, closed, seen, parent FROM conversations WHERE ",
            $condition,
            " ORDER BY seated DESC, id DESC LIMIT 1"
        )
    };
}

impl Reader {
    /// The conversation that has this id.
    pub fn conversation(&self, id: ConversationId) -> Result<Option<Conversation>> {
        self.one_conversation(select_newest!("id = ?"), [id.0])
    }

    /// The newest, open or closed.
    pub fn conversation_at(
        &self,
        owner: &ConversationOwner,
        project: Option<&Path>,
    ) -> Result<Option<Conversation>> {
        match owner {
            ConversationOwner::Key(key) => self.one_conversation(select_newest!("key = ?"), [key]),
            ConversationOwner::Terminal(terminal) => self.one_conversation(
                select_newest!("terminal = ? AND project IS ?"),
                (terminal, project.map(bytes)),
            ),
        }
    }

    /// The conversations that have no job or call on record.
    pub fn conversations_without_work(&self) -> Result<Vec<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE conversation = conversations.id)
                   AND NOT EXISTS (SELECT 1 FROM calls WHERE conversation = conversations.id)";
        self.values(sql, [])
    }

    /// Whether it has a job or a call on record.
    pub fn has_work(&self, conversation: ConversationId) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs WHERE conversation = ?1 UNION ALL SELECT 1 FROM calls WHERE conversation = ?1";
        self.exists(sql, [conversation.0])
    }

    /// When a conversation's last entry was made.
    pub fn last_entry_at(&self, conversation: ConversationId) -> Result<Option<Timestamp>> {
        self.value(
            "SELECT at FROM entries WHERE conversation = ? ORDER BY id DESC LIMIT 1",
            [conversation.0],
        )
    }

    /// The subagents' conversations that have not been closed.
    pub fn open_subagents(&self) -> Result<Vec<Conversation>> {
        let sql = "SELECT * FROM conversations WHERE parent IS NOT NULL AND NOT closed";
        self.query(sql, [], read_conversation)
    }

    /// A conversation's subagents. Closed ones count too, since their jobs may still be stopping.
    pub fn subagents_of(&self, parent: ConversationId) -> Result<Vec<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE parent = ?";
        self.values(sql, [parent.0])
    }

    /// The mode that a terminal or key has chosen.
    pub fn mode(&self, owner: &ConversationOwner) -> Result<Option<Mode>> {
        Ok(self
            .value::<Text<Mode>>("SELECT mode FROM modes WHERE seat = ?", [owner.name()])?
            .map(|mode| mode.0))
    }

    /// Each process that keeps a conversation open.
    pub fn leases(&self) -> Result<Vec<(ConversationId, ProcessId)>> {
        self.query("SELECT conversation, process FROM holders", [], |row| {
            Ok((row.get("conversation")?, row.text("process")?))
        })
    }

    fn one_conversation(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> Result<Option<Conversation>> {
        Ok(self.query(sql, params, read_conversation)?.pop())
    }
}

impl Writer<'_> {
    /// Makes a conversation, which is its owner's newest from now on.
    pub fn create_conversation(
        &self,
        owner: &ConversationOwner,
        project: Option<&Path>,
    ) -> Result<Conversation> {
        let (key, terminal) = owner.columns();
        self.execute(
            "INSERT INTO conversations (key, terminal, project, seated)
             VALUES (?1, ?2, ?3, (SELECT coalesce(max(seated), 0) FROM conversations WHERE terminal = ?2))",
            (key, terminal, project.map(bytes)),
        )?;
        let id = ConversationId(self.last_row());
        Ok(Conversation {
            id,
            owner: owner.clone(),
            project: project.map(Path::to_owned),
            is_closed: false,
            seen: EntryId(0),
            parent: None,
        })
    }

    /// Stands in for one that went with an earlier database. It is closed, and no terminal's.
    pub fn add_lost_conversation(&self, id: ConversationId) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO conversations (id, terminal, closed) VALUES (?, 'lost', 1)",
            [id.0],
        )
    }

    /// Deletes a conversation if nothing refers to it. An open one stays while its owner has an
    /// earlier one, which would otherwise take its place.
    pub fn delete_conversation_if_empty(&self, id: ConversationId) -> Result<()> {
        let is_unused = REFERRING
            .map(|table| format!("NOT EXISTS (SELECT 1 FROM {table} WHERE conversation = ?1)"))
            .join(" AND ");
        let sql = format!(
            "DELETE FROM conversations AS own WHERE id = ?1 AND parent IS NULL AND {is_unused}
             AND NOT EXISTS (SELECT 1 FROM conversations WHERE parent = ?1)
             AND (closed OR NOT EXISTS (SELECT 1 FROM conversations
                 WHERE id != ?1 AND (key = own.key OR terminal = own.terminal AND project IS own.project)))"
        );
        self.execute(&sql, [id.0])
    }

    /// Deletes a conversation that has no jobs or subagents left, with all its rows. Returns how many turns it had.
    pub fn delete_conversation(
        &self,
        Conversation { id, owner, .. }: &Conversation,
    ) -> Result<u64> {
        let turns = self.value(
            "SELECT count(*) FROM turns WHERE conversation = ? AND joined IS NULL",
            [id.0],
        )?;
        self.execute(
            "DELETE FROM words WHERE rowid IN (SELECT id FROM entries WHERE conversation = ?)",
            [id.0],
        )?;
        for table in REFERRING.iter().filter(|table| **table != "jobs") {
            self.execute(
                &format!("DELETE FROM {table} WHERE conversation = ?"),
                [id.0],
            )?;
        }
        self.execute("DELETE FROM conversations WHERE id = ?", [id.0])?;
        if let ConversationOwner::Key(key) = owner {
            let sql = "DELETE FROM modes WHERE seat = ? AND NOT EXISTS (SELECT 1 FROM conversations WHERE key = ?)";
            self.execute(sql, (owner.name(), key))?;
        }
        Ok(turns.unwrap_or(0))
    }

    /// Makes one conversation the subagent of another.
    pub fn make_subagent(&self, child: ConversationId, parent: ConversationId) -> Result<()> {
        self.execute(
            "UPDATE conversations SET parent = ? WHERE id = ?",
            [parent.0, child.0],
        )
    }

    /// Changes which project a conversation is about.
    pub fn set_project(&self, conversation: ConversationId, project: Option<&Path>) -> Result<()> {
        self.execute(
            "UPDATE conversations SET project = ? WHERE id = ?",
            (project.map(bytes), conversation.0),
        )
    }

    /// Makes a conversation this terminal's, and opens it again if it was closed.
    pub fn give_to_terminal(&self, conversation: ConversationId, terminal: &str) -> Result<()> {
        self.execute(
            "UPDATE turns SET once = 0 WHERE conversation = ? AND once",
            [conversation.0],
        )?;
        let sql = "UPDATE conversations SET terminal = ?2, closed = 0,
                       seated = (SELECT coalesce(max(seated), 0) + 1 FROM conversations WHERE terminal = ?2) WHERE id = ?1";
        self.execute(sql, (conversation.0, terminal))
    }

    /// Marks a conversation as closed.
    pub fn close_conversation(&self, conversation: ConversationId) -> Result<()> {
        self.execute(
            "UPDATE conversations SET closed = 1 WHERE id = ?",
            [conversation.0],
        )
    }

    /// Notes that the user has seen a conversation up to an entry.
    pub fn mark_seen(&self, conversation: ConversationId, entry: EntryId) -> Result<()> {
        self.withdraw_alerts_to(conversation, entry)?;
        self.execute(
            "UPDATE conversations SET seen = ?1 WHERE id = ?2 AND seen < ?1",
            [entry.0, conversation.0],
        )
    }

    /// Stores the mode that a terminal or key has chosen.
    pub fn set_mode(&self, owner: &ConversationOwner, mode: Mode) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO modes VALUES (?, ?)",
            (owner.name(), Text(mode)),
        )
    }

    /// Notes that a process keeps a conversation open.
    pub fn add_lease(&self, conversation: ConversationId, process: ProcessId) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO holders VALUES (?, ?)",
            (conversation.0, Text(process)),
        )
    }

    /// Forgets a lease.
    pub fn remove_lease(&self, conversation: ConversationId, process: ProcessId) -> Result<()> {
        let sql = "DELETE FROM holders WHERE conversation = ? AND process = ?";
        self.execute(sql, (conversation.0, Text(process)))
    }
}

fn read_conversation(row: &Row) -> Result<Conversation> {
    Ok(Conversation {
        id: row.get("id")?,
        owner: match row.get("key")? {
            Some(key) => ConversationOwner::Key(key),
            None => ConversationOwner::Terminal(row.get("terminal")?),
        },
        project: row.get("project")?,
        is_closed: row.get("closed")?,
        seen: row.get("seen")?,
        parent: row.get("parent")?,
    })
}
