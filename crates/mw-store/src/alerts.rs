//! Lines that wait for a terminal's next shell prompt.

use mw_protocol::request::PromptAlert;
use mw_protocol::{ConversationId, EntryId, JobId};

use crate::column::Text;
use crate::handle::{Reader, Result, Writer};

/// What a line is about. A conversation has at most one line for each.
#[derive(Clone, Copy)]
pub enum Topic {
    Job(JobId),
    Ports(JobId),
    Question,
}

impl Topic {
    fn name(self) -> String {
        match self {
            Self::Job(job) => job.to_string(),
            Self::Ports(job) => format!("{job} ports"),
            Self::Question => "question".to_owned(),
        }
    }
}

impl Reader {
    /// The lines that wait for a terminal, oldest first.
    pub fn alerts(&self, terminal: &str) -> Result<Vec<(ConversationId, PromptAlert)>> {
        let sql = "SELECT conversation, mark, text FROM bulletins WHERE terminal = ? ORDER BY id";
        self.query(sql, [terminal], |row| {
            let alert = PromptAlert {
                mark: row.text("mark")?,
                text: row.get("text")?,
            };
            Ok((row.get("conversation")?, alert))
        })
    }

    /// Whether any line waits for a terminal.
    pub fn has_alerts(&self, terminal: &str) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM bulletins WHERE terminal = ? LIMIT 1",
            [terminal],
        )
    }

    /// The terminals for which lines wait.
    pub fn terminals_with_alerts(&self) -> Result<Vec<String>> {
        self.values("SELECT DISTINCT terminal FROM bulletins", [])
    }
}

impl Writer<'_> {
    /// Adds a line.
    ///
    /// Does nothing for a conversation that has no terminal.
    pub fn add_alert(
        &self,
        conversation: ConversationId,
        topic: Option<Topic>,
        entry: Option<EntryId>,
        alert: &PromptAlert,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO bulletins (terminal, conversation, topic, entry, mark, text)
                   SELECT terminal, id, ?2, ?3, ?4, ?5 FROM conversations WHERE id = ?1 AND terminal != ''";
        let (topic, entry) = (topic.map(Topic::name), entry.map(|entry| entry.0));
        self.execute(
            sql,
            (conversation.0, topic, entry, Text(alert.mark), &alert.text),
        )
    }

    /// Deletes the line about a topic.
    pub fn withdraw_alert(&self, conversation: ConversationId, topic: Topic) -> Result<()> {
        let sql = "DELETE FROM bulletins WHERE conversation = ? AND topic = ?";
        self.execute(sql, (conversation.0, topic.name()))
    }

    pub(crate) fn withdraw_alerts_to(
        &self,
        conversation: ConversationId,
        entry: EntryId,
    ) -> Result<()> {
        let sql = "DELETE FROM bulletins WHERE conversation = ? AND entry <= ?";
        self.execute(sql, [conversation.0, entry.0])
    }

    /// Deletes all of a terminal's lines.
    pub fn delete_alerts(&self, terminal: &str) -> Result<()> {
        self.execute("DELETE FROM bulletins WHERE terminal = ?", [terminal])
    }
}
