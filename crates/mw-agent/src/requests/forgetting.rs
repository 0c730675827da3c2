//! `mw forget`: deleting a conversation and all that it has stored.

use std::sync::Arc;

use mw_jobs::Dependents;
use mw_protocol::agent::Forgotten;
use mw_protocol::{Context, ConversationId, Error, ErrorKind, Result, words};
use mw_store::{Conversation, ConversationOwner};

use super::Requests;

impl Requests {
    /// Deletes a conversation with its subagents. If that is cut short, the conversation is still there to be deleted again.
    pub async fn forget(&self, name: &str) -> Result<Forgotten> {
        let conversation = self.find(name)?;
        let (id, mut family) = (conversation.id, Vec::new());
        for child in self.store.read(|db| db.subagents_of(id))? {
            family.extend(self.jobs.conversations.get(child)?);
        }
        family.push(conversation);
        family
            .iter()
            .try_for_each(|member| self.check_at_rest(member.id))?;

        let (driver, undo, jobs, store) = (
            Arc::clone(&self.driver),
            Arc::clone(&self.undo),
            self.jobs.clone(),
            self.store.clone(),
        );
        let sessions: Vec<_> = family
            .iter()
            .map(|member| self.sessions.get(member.id))
            .collect();
        // In a task of its own, so that it is carried through even if the client leaves.
        let forgetting = tokio::spawn(async move {
            let mut forgotten = Forgotten {
                conversation: id,
                turns: 0,
                jobs: 0,
            };
            for session in &sessions {
                driver.close(session, Dependents::Everything).await?;
                forgotten.jobs += jobs.retention.remove_all_of(session.id()).await?;
            }
            forgotten.turns = store.write(|db| {
                family
                    .iter()
                    .map(|member| db.delete_conversation(member))
                    .sum()
            })?;
            undo.forget(id).await?;
            store.purge().map(|()| forgotten)
        });
        forgetting.await.cannot("forget the conversation")?
    }

    /// The conversation that has this id, or else the newest that has this key.
    fn find(&self, name: &str) -> Result<Conversation> {
        let found = match name
            .trim_start_matches(Conversation::OWN_KEY_PREFIX)
            .parse::<ConversationId>()
        {
            Ok(id) => self.jobs.conversations.get(id)?,
            Err(_) => self
                .store
                .read(|db| db.conversation_at(&ConversationOwner::Key(name.to_owned()), None))?,
        };
        match found {
            Some(Conversation {
                id,
                parent: Some(parent),
                ..
            }) => Err(Error::invalid(format!("{id} is a subagent of {parent}"))
                .hint(format!("`mw forget {parent}` deletes both"))),
            Some(found) => Ok(found),
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no conversation {}", words::quoted(name)),
            )
            .hint("`mw resume` lists them")),
        }
    }

    fn check_at_rest(&self, id: ConversationId) -> Result<()> {
        let mut work = self
            .jobs
            .table
            .unfinished(|record| record.conversation == id);
        work.extend(self.jobs.table.outstanding(id, mw_store::Record::is_queued));
        if self.sessions.get(id).is_busy() {
            let hint = format!("`mw --conversation @{id} ask --interrupt` ends it");
            return Err(
                Error::conflict(format!("{id} is in a turn, so nothing was deleted")).hint(hint),
            );
        }
        match work.first().map(|job| job.record().clone()) {
            Some(job) => Err(Error::conflict(format!(
                "{} of {id} has not ended, so nothing was deleted",
                job.label()
            ))
            .hint(format!("`mw stop {}` stops it", job.id()))),
            None => Ok(()),
        }
    }
}
