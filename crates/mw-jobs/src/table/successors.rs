//! Which job takes over the name of one that is restarted.

use std::collections::HashMap;

use mw_protocol::{Result, WorkId};
use tokio::sync::watch;

use super::{JobTable, Tracked};

/// The jobs that are being replaced. Each channel closes when its replacement is over.
pub(super) type Replacements = HashMap<WorkId, watch::Receiver<()>>;

impl JobTable {
    /// Notes that a job is about to be stopped, and another to be started under its name. Drop the result once that is over.
    pub(crate) fn begin_to_replace(&self, job: WorkId) -> impl Send + use<> {
        let (under_way, over) = watch::channel(());
        let mut replacements = self.replacements.lock();
        replacements.retain(|_, over| over.has_changed().is_ok());
        replacements.insert(job, over);
        under_way
    }

    /// The next job that has the name of an ended one, in the same workspace.
    pub async fn successor(&self, job: WorkId) -> Result<Option<Tracked>> {
        let replacement = self.replacements.lock().get(&job).cloned();
        if let Some(mut over) = replacement {
            // Nothing is ever sent, so this returns when the channel closes.
            let _ = over.changed().await;
        }
        let Some(old) = self.get(job)?.map(|old| old.record().clone()) else {
            return Ok(None);
        };
        let Some(name) = old.name() else {
            return Ok(None);
        };
        let later = self
            .store
            .read(|db| db.jobs_at_after(old.work.workspace(), Some(name), job))?;
        later
            .iter()
            .find(|new| {
                new.conversation == old.conversation || new.is_shared() || !old.work.is_an_agents()
            })
            .map_or(Ok(None), |new| self.get(new.id()))
    }
}
