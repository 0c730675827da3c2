//! The conversations that have joined a job which another one started.

use mw_protocol::{ConversationId, JobId};

use crate::handle::{Reader, Result, Writer};
use crate::record::Record;

/// A conversation that hears of a job, and may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub conversation: ConversationId,
    /// Its agent asked for the job, and so is woken by the job's notices.
    pub is_agent: bool,
}

impl Reader {
    /// The conversation that started a job or call, and then those that have joined it.
    pub fn members(&self, record: &Record) -> Result<Vec<Member>> {
        let mut members = vec![Member {
            conversation: record.conversation,
            is_agent: record.work.is_an_agents(),
        }];
        let Some(job) = record.job().filter(|job| job.is_shared()) else {
            return Ok(members);
        };
        let sql = "SELECT conversation, is_agent FROM members WHERE job = ?";
        for joined in self.query(sql, [job.id.0], |row| {
            Ok(Member {
                conversation: row.get("conversation")?,
                is_agent: row.get("is_agent")?,
            })
        })? {
            // An agent can join a job that its user has started in the same conversation.
            if joined.conversation == record.conversation {
                members[0].is_agent |= joined.is_agent;
            } else {
                members.push(joined);
            }
        }
        Ok(members)
    }

    /// The jobs that a conversation has joined.
    pub fn joined_jobs(&self, conversation: ConversationId) -> Result<Vec<JobId>> {
        self.values(
            "SELECT job FROM members WHERE conversation = ?",
            [conversation.0],
        )
    }

    /// Which of a job's several members has stopped it.
    pub fn stopped_from(&self, job: JobId) -> Result<Option<ConversationId>> {
        self.value("SELECT stopped_from FROM jobs WHERE id = ?", [job.0])
    }
}

impl Writer<'_> {
    /// Makes a conversation a member of a job.
    pub fn join(&self, job: JobId, member: Member) -> Result<()> {
        let sql = "INSERT INTO members VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET is_agent = is_agent OR ?3";
        self.execute(sql, (job.0, member.conversation.0, member.is_agent))
    }

    /// Notes which conversation stops a job. The first one counts.
    pub fn set_stopped_from(&self, job: JobId, conversation: ConversationId) -> Result<()> {
        let sql = "UPDATE jobs SET stopped_from = ? WHERE id = ? AND stopped_from IS NULL";
        self.execute(sql, [conversation.0, job.0])
    }
}
