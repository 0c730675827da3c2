//! What a person has yet to be told outside any view: by a bell, on their desktop, or through their own command.

use jiff::Timestamp;
use mw_protocol::{CalloutKind, ConversationId, JobId};

use crate::column::{Micros, Text};
use crate::handle::{Reader, Result, Writer};

/// While none can be sent, only this many of the newest are kept.
const MAX_KEPT: u32 = 1000;

/// One event that asks for a person's attention.
#[derive(Clone, Debug, PartialEq)]
pub struct Callout {
    pub conversation: ConversationId,
    pub kind: CalloutKind,
    pub job: Option<JobId>,
    /// One line. It holds nothing that a job has printed or a model has written, but for the job's name.
    pub summary: String,
    /// It is needless once the job's agent has had its own notice.
    pub if_unheard: bool,
}

impl Callout {
    pub fn new(
        conversation: ConversationId,
        kind: CalloutKind,
        job: Option<JobId>,
        summary: String,
    ) -> Self {
        Self {
            conversation,
            kind,
            job,
            summary,
            if_unheard: false,
        }
    }
}

/// A callout that has been stored.
pub struct Waiting {
    pub id: u64,
    pub at: Timestamp,
    pub callout: Callout,
}

impl Reader {
    /// The callouts that wait, oldest first.
    pub fn callouts(&self) -> Result<Vec<Waiting>> {
        self.query("SELECT * FROM callouts ORDER BY id", [], |row| {
            let callout = Callout {
                conversation: row.get("conversation")?,
                kind: row.text("kind")?,
                job: row.get("job")?,
                summary: row.get("summary")?,
                if_unheard: row.get("if_unheard")?,
            };
            Ok(Waiting {
                id: row.get("id")?,
                at: row.get("at")?,
                callout,
            })
        })
    }
}

impl Writer<'_> {
    /// Adds a callout.
    pub fn add_callout(&self, callout: &Callout) -> Result<()> {
        let Callout {
            conversation,
            kind,
            job,
            summary,
            if_unheard,
        } = callout;
        self.execute(
            "INSERT INTO callouts (conversation, job, kind, at, summary, if_unheard) VALUES (?, ?, ?, ?, ?, ?)",
            (conversation.0, job.map(|job| job.0), Text(kind), Micros(self.clock.now()), summary, if_unheard),
        )?;
        self.delete_callouts_to((self.last_row() as u64).saturating_sub(MAX_KEPT.into()))
    }

    /// Deletes the callouts about a job.
    pub fn withdraw_callouts(&self, job: JobId) -> Result<()> {
        self.execute("DELETE FROM callouts WHERE job = ?", [job.0])
    }

    /// Deletes the callouts which say that a job cannot go on.
    pub fn withdraw_needs(&self, job: JobId) -> Result<()> {
        self.execute(
            "DELETE FROM callouts WHERE job = ? AND kind != ?",
            (job.0, Text(CalloutKind::Ended)),
        )
    }

    /// Deletes a conversation's callouts about questions.
    pub fn withdraw_questions(&self, conversation: ConversationId) -> Result<()> {
        self.execute(
            "DELETE FROM callouts WHERE conversation = ? AND kind = ?",
            (conversation.0, Text(CalloutKind::Question)),
        )
    }

    /// Deletes the callouts up to this one.
    pub fn delete_callouts_to(&self, id: u64) -> Result<()> {
        self.execute("DELETE FROM callouts WHERE id <= ?", [id as i64])
    }
}
