//! The queue of pending notices, and the hourly budgets for delivering them.

use jiff::Timestamp;
use mw_protocol::request::Deadline;
use mw_protocol::{
    Activity, ConversationId, HumanDuration, JobId, NoticeId, NoticeKind, RequestId, Shown,
};
use mw_text::lines::Matches;
use serde::{Deserialize, Serialize};

use crate::column::{Json, Micros, Text};
use crate::handle::{Reader, Result, Writer};

const BUDGET_PERIOD: HumanDuration = HumanDuration::seconds(3600);

/// Everything that a notice says, complete without its job's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub job: JobId,
    pub label: String,
    pub command: String,
    pub log: String,
    pub by_agent: bool,
    pub at: Timestamp,
    pub run_time: HumanDuration,
    pub event: Event,
    /// How far the job's output had got.
    #[serde(default)]
    pub position: u64,
}

impl Report {
    /// The lines of output that the notice quotes.
    pub fn shown(&self) -> Option<Shown> {
        let lines = match &self.event {
            Event::Ended { last_lines, .. }
            | Event::Result { last_lines, .. }
            | Event::Input { last_lines, .. }
            | Event::Stalled { last_lines, .. } => last_lines.clone(),
            Event::Lines(Matches { first, last, .. }) => first
                .iter()
                .chain(last)
                .flat_map(|line| [line, "\n"])
                .collect(),
            Event::Port(_)
            | Event::Suspended { .. }
            | Event::NearLimit { .. }
            | Event::Message(_) => String::new(),
        };
        (!lines.is_empty()).then_some(Shown {
            job: self.job.into(),
            position: self.position,
            lines,
        })
    }
}

/// What a notice reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Ended {
        state: mw_protocol::State,
        caveats: Vec<String>,
        last_lines: String,
    },
    /// A run of a scheduled job has ended, and the job goes on.
    Result {
        state: mw_protocol::State,
        caveats: Vec<String>,
        last_lines: String,
    },
    Lines(Matches),
    Port(mw_protocol::Port),
    Input {
        secret: bool,
        last_lines: String,
    },
    Suspended {
        /// The process that SIGCONT must go to, where that is known.
        pid: Option<u32>,
    },
    Stalled {
        activity: Activity,
        last_lines: String,
    },
    NearLimit {
        left: HumanDuration,
    },
    /// Its report is about [`JobId::NONE`].
    Message(String),
}

impl Event {
    /// The kind of notice that this makes.
    pub fn kind(&self) -> NoticeKind {
        match self {
            Self::Ended { .. } => NoticeKind::Ended,
            Self::Result { .. } => NoticeKind::Result,
            Self::Lines(_) => NoticeKind::Lines,
            Self::Port(_) => NoticeKind::Port,
            Self::Stalled { .. } => NoticeKind::Stalled,
            Self::NearLimit { .. } => NoticeKind::Limit,
            Self::Message(_) => NoticeKind::Message,
            Self::Input { .. } | Self::Suspended { .. } => NoticeKind::Input,
        }
    }
}

/// A pending notice, without its content.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub id: NoticeId,
    pub job: JobId,
    pub kind: NoticeKind,
    pub by_agent: bool,
}

/// Something that may happen only so often in an hour.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Budget {
    Pushes,
    Wakes,
}

impl Reader {
    /// A conversation's newest notice of this job and kind, if nobody can have seen it yet.
    pub fn undelivered_notice(
        &self,
        conversation: ConversationId,
        job: JobId,
        kind: NoticeKind,
    ) -> Result<Option<NoticeId>> {
        let sql = "SELECT max(id) FROM notices WHERE job = ? AND kind = ? AND conversation = ? AND NOT delivered";
        self.value(sql, (job.0, Text(kind), conversation.0))
    }

    /// How many notices of this job and kind a conversation has yet to acknowledge.
    pub fn count_notices(
        &self,
        conversation: ConversationId,
        job: JobId,
        kind: NoticeKind,
    ) -> Result<u32> {
        let sql = "SELECT count(*) FROM notices WHERE job = ? AND kind = ? AND conversation = ?";
        Ok(self
            .value(sql, (job.0, Text(kind), conversation.0))?
            .unwrap_or(0))
    }

    /// The pending message that this request has raised.
    pub fn message_of(
        &self,
        conversation: ConversationId,
        request: &RequestId,
    ) -> Result<Option<NoticeId>> {
        self.value(
            "SELECT id FROM notices WHERE conversation = ? AND request_id = ?",
            (conversation.0, &request.0),
        )
    }

    /// What a pending notice says.
    pub fn report(&self, notice: NoticeId) -> Result<Option<Report>> {
        Ok(self
            .value::<Json<Report>>("SELECT report FROM notices WHERE id = ?", [notice.0])?
            .map(|report| report.0))
    }

    /// A conversation's pending notices, oldest first.
    pub fn pending_notices(&self, conversation: ConversationId) -> Result<Vec<Pending>> {
        self.query(
            "SELECT id, job, kind, by_agent FROM notices WHERE conversation = ? ORDER BY id",
            [conversation.0],
            |row| {
                Ok(Pending {
                    id: row.get("id")?,
                    job: row.get("job")?,
                    kind: row.text("kind")?,
                    by_agent: row.get("by_agent")?,
                })
            },
        )
    }

    /// The jobs whose end an agent has yet to hear of, in conversations that are still open.
    pub fn unread_ends(&self) -> Result<Vec<JobId>> {
        let sql =
            "SELECT notices.job FROM notices JOIN conversations ON conversations.id = conversation
                   WHERE by_agent AND kind = ? AND NOT closed";
        self.values(sql, [Text(NoticeKind::Ended)])
    }

    /// How long it takes until one conversation, or all together, has drawn on a budget fewer than `most` times in an hour.
    pub fn budget_returns(
        &self,
        budget: Budget,
        by: Option<ConversationId>,
        most: u32,
    ) -> Result<Deadline> {
        let now = self.clock.now();
        // What lies ahead is from before the clock was set back, and must not count until it has caught up.
        let sql = "SELECT at FROM spending WHERE budget = ?1 AND (?2 IS NULL OR conversation = ?2)
                   AND at > ?3 AND at <= ?4 ORDER BY at";
        let params = (
            Text(budget),
            by.map(|id| id.0),
            Micros(BUDGET_PERIOD.before(now)),
            Micros(now),
        );
        let spent = self.values::<Timestamp>(sql, params)?;
        Ok(match spent.len().checked_sub(most as usize) {
            None => Deadline::Now,
            Some(excess) => spent
                .get(excess)
                .map_or(Deadline::Never, |&at| Deadline::At(BUDGET_PERIOD.after(at))),
        })
    }
}

impl Writer<'_> {
    /// Gives back all that a conversation has spent of a budget.
    pub fn renew(&self, budget: Budget, conversation: ConversationId) -> Result<()> {
        self.execute(
            "DELETE FROM spending WHERE budget = ? AND conversation = ?",
            (Text(budget), conversation.0),
        )
    }

    /// Adds a pending notice.
    pub fn add_notice(&self, conversation: ConversationId, report: &Report) -> Result<()> {
        let sql = "INSERT INTO notices (conversation, job, kind, at, report, by_agent) VALUES (?, ?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (
                conversation.0,
                report.job.0,
                Text(report.event.kind()),
                Micros(report.at),
                Json(report),
                report.by_agent,
            ),
        )
    }

    /// Adds a pending notice, and remembers the request that has raised it.
    pub fn add_message(
        &self,
        conversation: ConversationId,
        request: &RequestId,
        report: &Report,
    ) -> Result<NoticeId> {
        self.add_notice(conversation, report)?;
        let id = NoticeId(self.last_row());
        self.execute(
            "UPDATE notices SET request_id = ? WHERE id = ?",
            (&request.0, id.0),
        )
        .map(|()| id)
    }

    /// Deletes all but so many of the messages to a conversation's user.
    pub fn keep_newest_messages(&self, conversation: ConversationId, count: u32) -> Result<()> {
        let sql = "DELETE FROM notices WHERE id IN (SELECT id FROM notices WHERE conversation = ? AND job = 0 AND NOT by_agent
                                                    ORDER BY id DESC LIMIT -1 OFFSET ?)";
        self.execute(sql, (conversation.0, count))
    }

    /// Changes what a pending notice says.
    pub fn replace_report(&self, notice: NoticeId, report: &Report) -> Result<()> {
        self.execute(
            "UPDATE notices SET report = ? WHERE id = ?",
            (Json(report), notice.0),
        )
    }

    /// Notes that someone may have seen a notice, so that it no longer changes.
    pub fn mark_delivered(&self, notice: NoticeId) -> Result<()> {
        self.execute(
            "UPDATE notices SET delivered = 1 WHERE id = ? AND NOT delivered",
            [notice.0],
        )
    }

    /// Deletes one of a conversation's notices.
    pub fn delete_notice(&self, conversation: ConversationId, notice: NoticeId) -> Result<()> {
        self.execute(
            "DELETE FROM notices WHERE id = ? AND conversation = ?",
            [notice.0, conversation.0],
        )
    }

    /// Deletes a job's notices of one kind.
    pub fn delete_notices_of_kind(
        &self,
        conversation: ConversationId,
        job: JobId,
        kind: NoticeKind,
    ) -> Result<()> {
        let sql = "DELETE FROM notices WHERE job = ? AND kind = ? AND conversation = ?";
        self.execute(sql, (job.0, Text(kind), conversation.0))
    }

    /// Deletes the notices from before `cutoff` whose jobs are gone.
    pub fn delete_abandoned_notices(&self, cutoff: Timestamp) -> Result<()> {
        let sql = "DELETE FROM notices WHERE at < ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job)";
        self.execute(sql, [Micros(cutoff)])
    }

    /// Draws on a budget once.
    pub fn spend(&self, budget: Budget, conversation: ConversationId) -> Result<()> {
        let now = self.clock.now();
        self.execute(
            "DELETE FROM spending WHERE at <= ?",
            [Micros(BUDGET_PERIOD.before(now))],
        )?;
        self.execute(
            "INSERT INTO spending VALUES (?, ?, ?)",
            (Text(budget), conversation.0, Micros(now)),
        )
    }
}
