//! What a start does about a running job that has its name.

use mw_protocol::{Result, words};
use mw_store::Record;

use super::{Checked, Scheduler, admission};
use crate::requester::Requester;
use crate::table::Tracked;

/// How a start stands to the running jobs of its name in its workspace.
pub enum Namesake {
    None,
    /// This job is the same work, so nothing is started.
    Same(Tracked),
    /// Another conversation's service has the name, and both may run. This is the warning.
    Rival(String),
}

impl Scheduler {
    /// Fails if the name is taken. `replaces` is a job that will have been stopped by then.
    pub(super) fn namesake(
        &self,
        requester: &Requester,
        checked: &Checked,
        replaces: Option<&Tracked>,
    ) -> Result<Namesake> {
        let Checked {
            spec, workspace, ..
        } = checked;
        let Some(name) = spec.name.as_deref() else {
            return Ok(Namesake::None);
        };
        let replaces = replaces.map(Tracked::id);
        let is_a_namesake = |other: &Record| {
            other.name() == Some(name)
                && other.work.workspace() == workspace
                && Some(other.id()) != replaces
        };
        let mut queued = self.store.read(|db| db.queued_named(name))?;
        queued.retain(is_a_namesake);
        let named = [
            self.table.unfinished_jobs(is_a_namesake),
            self.table.follow_all(queued),
        ]
        .concat();
        let is_own = self.table.own_of(requester)?;
        if let Some(own) = named.iter().find(|job| is_own(&job.record())) {
            admission::check_namesake(spec, &own.record())?;
            return Ok(Namesake::Same(own.clone()));
        }
        let shared: Vec<&Tracked> = named
            .iter()
            .filter(|job| checked.is_shared && job.record().is_shared())
            .collect();
        let is_the_same = |job: &&&Tracked| admission::check_namesake(spec, &job.record()).is_ok();
        if let Some(&same) = shared.iter().find(is_the_same) {
            return Ok(Namesake::Same(same.clone()));
        }
        let Some(rival) = shared.first().map(|rival| rival.record()) else {
            return Ok(Namesake::None);
        };
        // A name has one port, and a stack one job for each entry.
        if spec.port.is_some() || spec.entry.is_some() || rival.entry().is_some() {
            admission::check_namesake(spec, &rival)?;
        }
        Ok(Namesake::Rival(format!(
            "{} of another conversation has this name too, and runs {}",
            rival.label(),
            words::quoted(rival.work.command())
        )))
    }
}
