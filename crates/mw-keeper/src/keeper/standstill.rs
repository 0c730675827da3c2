//! Noticing that the job stands still by itself: it waits for input, is suspended, or has stalled.

use std::time::{Duration, Instant};

use super::Keeper;
use crate::journal::JournalEntry;
use crate::stall::Stall;

/// A shorter suspension is not reported. Some tools throttle a program by suspending it again and again.
const SUSPENDED_AFTER: Duration = Duration::from_millis(250);

impl Keeper {
    pub(super) fn next_look_for_a_stall(&self) -> Option<Instant> {
        let may_work = self.life.is_running()
            && self.pause.is_none()
            && !self.is_reported_suspended
            && !self.is_reported_waiting;
        self.stall.as_ref().filter(|_| may_work).map(Stall::alarm)
    }

    /// Notes that the job waits for input, or no longer does. A job that waits has not stalled.
    pub(super) fn report_input(&mut self, entry: &JournalEntry, now: Instant) {
        self.is_reported_waiting = matches!(entry, JournalEntry::WaitsForInput(_));
        self.note_life(now);
        self.journal.push(entry);
    }

    /// Begins the wait for a stall anew.
    pub(super) fn note_life(&mut self, now: Instant) {
        if let Some(entry) = self.stall.as_mut().and_then(|stall| stall.on_life(now)) {
            self.journal.push(&entry);
        }
    }

    pub(super) fn notice_suspension(&mut self, is_suspended: bool) {
        if let Some(pause) = &mut self.pause {
            // If someone else has continued it, its limits must hold again.
            if std::mem::replace(&mut pause.has_halted, is_suspended) && !is_suspended {
                self.end_the_pause();
            }
            return;
        }
        if !is_suspended && self.is_reported_suspended {
            self.report_suspension(JournalEntry::Resumed);
        }
        let due = self
            .suspension_due
            .unwrap_or(Instant::now() + SUSPENDED_AFTER);
        self.suspension_due = (is_suspended && !self.is_reported_suspended).then_some(due);
    }

    /// The entry replaces what was said about a wait for input.
    pub(super) fn report_suspension(&mut self, entry: JournalEntry) {
        self.is_reported_suspended = entry == JournalEntry::Suspended;
        self.is_reported_waiting = false;
        self.note_life(Instant::now());
        self.journal.push(&entry);
        if let Some(terminal) = &mut self.command.terminal {
            terminal.look_afresh(Instant::now());
        }
        if let Some(input) = &mut self.command.piped_input {
            input.look_afresh(Instant::now());
        }
    }
}
