//! Pausing the job with its time limit, and changing that limit.

use std::time::Instant;

use jiff::Timestamp;
use mw_protocol::{Context, Error, HumanDuration, Result};

use super::Keeper;
use crate::deadline::Deadline;
use crate::journal::JournalEntry;

/// A pause that is under way.
pub struct Pause {
    since: Instant,
    /// What was left of the time limit.
    time_left: Option<HumanDuration>,
    /// The kernel has reported that the command is halted.
    pub has_halted: bool,
}

impl Keeper {
    /// Freezes every process. It does nothing if they are frozen already.
    pub(super) fn pause(&mut self) -> Result<()> {
        if !self.life.is_running() {
            return Err(Error::conflict(
                "its command is ending, or about to be restarted",
            ));
        }
        if self.pause.is_none() {
            let time_left = self.deadline.left();
            self.deadline = Deadline::after(None, None).cannot("hold the time limit")?;
            self.pause = Some(Pause {
                since: Instant::now(),
                time_left,
                has_halted: self.is_reported_suspended || self.suspension_due.is_some(),
            });
            self.tree.freeze();
            (self.suspension_due, self.is_reported_suspended) = (None, false);
            self.note_life(Instant::now());
            self.journal.push(&JournalEntry::Paused);
        }
        Ok(())
    }

    /// Lets every process go on, whatever has halted it.
    pub(super) fn unpause(&mut self) -> Result<()> {
        if let Some(&Pause {
            since, time_left, ..
        }) = self.pause.as_ref()
        {
            self.deadline =
                Deadline::after(time_left, self.warn_ahead).cannot("set the time limit")?;
            self.began_at += since.elapsed();
            self.pause = None;
            let deadline = time_left.map(HumanDuration::from_now);
            self.report_suspension(JournalEntry::Unpaused { deadline });
        }
        self.tree.thaw();
        Ok(())
    }

    /// Moves the time limit, or removes it. During a pause, `deadline` is what it would be if the pause took no time.
    pub(super) fn change_limit(
        &mut self,
        deadline: Option<Timestamp>,
        warn_ahead: Option<HumanDuration>,
    ) -> Result<()> {
        if self.life.was_asked_to_stop() {
            return Err(Error::conflict("too late: it is being stopped"));
        }
        let paused_for = self.pause.as_ref().map(|pause| pause.since.elapsed());
        let from = Timestamp::now() - paused_for.unwrap_or_default();
        if paused_for.is_some() && deadline.is_some_and(|deadline| deadline <= from) {
            return Err(Error::invalid(
                "it has run for longer than that already, so that limit would stop it",
            ));
        }
        let left = deadline
            .map(|deadline| HumanDuration::between(from, deadline).max(HumanDuration::LEAST));
        match &mut self.pause {
            Some(pause) => pause.time_left = left,
            None => {
                self.deadline = Deadline::after(left, warn_ahead).cannot("set the time limit")?;
            }
        }
        self.warn_ahead = warn_ahead;
        self.journal.push(&JournalEntry::LimitChanged { deadline });
        Ok(())
    }

    /// Ends a pause, when nobody waits for the answer. A job that is ending cannot clean up while it is frozen.
    pub(super) fn end_the_pause(&mut self) {
        if self.pause.is_some()
            && let Err(error) = self.unpause()
        {
            self.notes.push(error.message);
        }
    }
}
