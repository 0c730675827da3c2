//! What each conversation's model has been shown of a job's output.

use jiff::Timestamp;
use mw_protocol::{ConversationId, Shown, WorkId};

use crate::column::{Micros, Row};
use crate::handle::{Reader, Result, Writer};

/// For one job in one conversation. Older ones are forgotten.
const MAX_SHOWINGS: u32 = 1000;
const MAX_SHOWN_BYTES: u32 = 512 << 10;
/// Long lines are cut when they are shown, so only their starts are compared.
const COMPARED_BYTES: usize = 200;

/// An occasion on which a model was shown output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Showing {
    /// How far the output had got.
    pub position: u64,
    pub at: Option<Timestamp>,
}

impl Reader {
    /// How far the conversation has read a log.
    pub fn cursor(&self, of: WorkId, conversation: ConversationId) -> Result<u64> {
        let run = self.first_run(of)?.map(|run| run.0);
        let sql = "SELECT position FROM read_positions WHERE run = ? AND conversation = ?";
        Ok(self.value(sql, (run, conversation.0))?.unwrap_or(0))
    }

    /// The furthest showing that covers a line with this text.
    pub fn last_showing(
        &self,
        of: WorkId,
        conversation: ConversationId,
        line: &str,
    ) -> Result<Option<Showing>> {
        let key = (self.first_run(of)?.map(|run| run.0), conversation.0);
        let sql = "SELECT position, at, lines FROM shown_lines WHERE run = ? AND conversation = ?";
        let holding = self.query(sql, key, |row| {
            let lines: String = row.get("lines")?;
            let holds = lines.lines().any(|shown| start(shown) == start(line));
            holds.then(|| read_showing(row)).transpose()
        })?;
        let sql = "SELECT position, NULL AS at FROM read_positions
                   WHERE run = ? AND conversation = ? AND NOT is_in_shown";
        let read_past = self.query(sql, key, read_showing)?;
        Ok(holding.into_iter().flatten().chain(read_past).max())
    }
}

impl Writer<'_> {
    /// Moves a conversation's cursor in a log, but never back. `is_in_shown` says that the read's lines are recorded too.
    pub fn advance_cursor(
        &self,
        of: WorkId,
        conversation: ConversationId,
        position: u64,
        is_in_shown: bool,
    ) -> Result<()> {
        let Some(run) = self.first_run(of)? else {
            return Ok(());
        };
        let sql = "INSERT INTO read_positions VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET position = ?3, is_in_shown = ?4 WHERE position < ?3";
        self.execute(sql, (run.0, conversation.0, position as i64, is_in_shown))
    }

    /// Records lines that the conversation's model has been shown.
    pub fn add_shown(&self, conversation: ConversationId, shown: &Shown) -> Result<()> {
        let Some(run) = self
            .first_run(shown.job)?
            .filter(|_| !shown.lines.is_empty())
        else {
            return Ok(());
        };
        self.execute(
            "INSERT INTO shown_lines (run, conversation, position, at, lines) VALUES (?, ?, ?, ?, ?)",
            (run.0, conversation.0, shown.position as i64, Micros(self.clock.now()), &shown.lines),
        )?;
        let sql = "DELETE FROM shown_lines WHERE id IN (
                       SELECT id FROM (
                           SELECT id, count(*) OVER newer AS showings,
                                  sum(octet_length(lines)) OVER newer AS bytes
                           FROM shown_lines WHERE run = ? AND conversation = ?
                           WINDOW newer AS (ORDER BY id DESC))
                       WHERE showings > ? OR bytes > ?)";
        self.execute(sql, (run.0, conversation.0, MAX_SHOWINGS, MAX_SHOWN_BYTES))
    }
}

fn read_showing(row: &Row) -> Result<Showing> {
    Ok(Showing {
        position: row.get("position")?,
        at: row.get("at")?,
    })
}

fn start(line: &str) -> &str {
    line[..line.floor_char_boundary(COMPARED_BYTES)].trim()
}
