//! Whose a job is: the conversation that started it, and those that have joined it.

use mw_protocol::{ConversationId, Error, Result, words};
use mw_store::{Member, Record};

use super::JobTable;
use crate::requester::Requester;

impl JobTable {
    /// The conversation that started a job, and then those that have joined it.
    pub fn members(&self, record: &Record) -> Result<Vec<Member>> {
        self.store.read(|db| db.members(record))
    }

    /// A test for whether a conversation has started or joined a job.
    pub fn owned_by(
        &self,
        conversation: ConversationId,
    ) -> Result<impl Fn(&Record) -> bool + use<>> {
        let joined = self.store.read(|db| db.joined_jobs(conversation))?;
        Ok(move |record: &Record| {
            record.conversation == conversation
                || record.id().job().is_some_and(|id| joined.contains(&id))
        })
    }

    /// Like [`Self::owned_by`]. A requester whose conversation could not be made has no jobs.
    pub(crate) fn own_of(&self, requester: &Requester) -> Result<impl Fn(&Record) -> bool + use<>> {
        let conversation = requester.conversation().ok();
        let is_own = conversation.map(|own| self.owned_by(own.id)).transpose()?;
        Ok(move |record: &Record| is_own.as_ref().is_some_and(|is_own| is_own(record)))
    }

    /// Makes the requester's conversation a member of a job, if that is one of its workspace's.
    pub(crate) fn join(&self, requester: &Requester, record: &Record) -> Result<()> {
        let member = requester.as_member()?;
        match record.job().filter(|job| job.is_shared()) {
            Some(job) if !self.members(record)?.contains(&member) => {
                self.store.write(|db| db.join(job.id, member))
            }
            _ => Ok(()),
        }
    }

    /// Anyone may look at any job. An agent changes only those that its conversation has started or joined.
    pub(crate) fn may_change(&self, requester: &Requester, record: &Record) -> Result<()> {
        if !requester.is_agent() || self.own_of(requester)?(record) {
            return Ok(());
        }
        let refusal = Error::denied(format!(
            "{} belongs to another conversation",
            record.label()
        ));
        Err(match record.job().filter(|job| job.is_shared() && !record.has_ended()) {
            None => refusal,
            Some(job) if job.entry.is_some() => {
                refusal.hint("to join it, bring its stack up; that leaves alone what runs unchanged")
            }
            Some(job) => refusal.hint(format!(
                "to join it, start a service with the same name and command, in {}; that starts no second one",
                words::quoted(&job.cwd)
            )),
        })
    }
}
