//! What each turn changed in its project, and whether that has been taken back.

use jiff::Timestamp;
use mw_protocol::{ConversationId, OsText, RequestId, TurnId};
use serde::{Deserialize, Serialize};

use crate::column::{Json, Micros, Row, Text};
use crate::handle::{Reader, Result, Writer};

/// What one turn has changed in its project.
#[derive(Clone, Debug)]
pub struct Undoable {
    pub turn: TurnId,
    pub project: OsText,
    pub began_at: Timestamp,
    /// Why the changes may not be all of the turn's, or not only the turn's.
    pub force_reason: Option<String>,
    pub state: UndoState,
    pub request: Option<RequestId>,
    /// By path, so each directory comes before what it holds.
    pub changes: Vec<Change>,
}

/// Whether a turn's changes are in place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UndoState {
    Done,
    Undoing,
    Undone,
    Redoing,
}

/// What a path held before a turn and after it. None means that there was nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: OsText,
    pub before: Option<Content>,
    pub after: Option<Content>,
}

/// What a path holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File {
        blob: String,
        mode: u32,
    },
    Link(OsText),
    Directory {
        mode: u32,
    },
    Ignored,
    /// Too large, unreadable, or no ordinary file. This tells one such from another.
    Uncovered(String),
}

impl Reader {
    /// The recorded turns of one conversation or of all, newest first.
    pub fn undoable(&self, conversation: Option<ConversationId>) -> Result<Vec<Undoable>> {
        let sql = "SELECT * FROM undoable WHERE ?1 IS NULL OR conversation = ?1 ORDER BY turn DESC";
        self.query(sql, [conversation.map(|id| id.0)], read)
    }

    /// What a turn has changed.
    pub fn undoable_turn(&self, turn: TurnId) -> Result<Option<Undoable>> {
        Ok(self
            .query("SELECT * FROM undoable WHERE turn = ?", [turn.0], read)?
            .pop())
    }

    /// The turn that a conversation took back last.
    pub fn last_undone(&self, conversation: ConversationId) -> Result<Option<TurnId>> {
        let sql = "SELECT turn FROM undoable WHERE conversation = ? AND state = 'undone' ORDER BY at DESC LIMIT 1";
        self.value(sql, [conversation.0])
    }
}

impl Writer<'_> {
    /// Stores what a turn has changed.
    pub fn put_undoable(&self, undoable: &Undoable) -> Result<()> {
        let Undoable {
            turn,
            project,
            began_at,
            force_reason,
            state,
            request,
            changes,
        } = undoable;
        let sql = "INSERT OR REPLACE INTO undoable SELECT id, conversation,
                max(?2, (SELECT coalesce(max(at), 0) + 1 FROM undoable WHERE conversation = turns.conversation)),
                ?3, ?4, ?5, ?6, ?7, ?8
            FROM turns WHERE id = ?1";
        self.execute(
            sql,
            (
                turn.0,
                Micros(self.clock.now()),
                Json(project),
                Micros(*began_at),
                force_reason,
                Text(state),
                request.as_ref().map(|request| &request.0),
                Json(changes),
            ),
        )
    }

    /// Forgets the changes from before an instant, or up to a turn.
    ///
    /// One that is half taken back stays.
    pub fn forget_undoable(&self, before: Timestamp, up_to: TurnId) -> Result<()> {
        self.execute(
            "DELETE FROM undoable WHERE (at < ? OR turn <= ?) AND state IN ('done', 'undone')",
            (Micros(before), up_to.0),
        )
    }
}

fn read(row: &Row) -> Result<Undoable> {
    Ok(Undoable {
        turn: row.get("turn")?,
        project: row.json("project")?,
        began_at: row.get("began_at")?,
        force_reason: row.get("doubt")?,
        state: row.text("state")?,
        request: row.get::<Option<String>>("request_id")?.map(RequestId),
        changes: row.json("changes")?,
    })
}
