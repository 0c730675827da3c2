//! Running the command again, as the job's restart policy says.

use std::time::Instant;

use mw_protocol::{HumanDuration, State};
use mw_sys::process::ProcessId;

use super::{Keeper, session_nice};
use crate::journal::JournalEntry;
use crate::life::{Event, SETTLE};
use crate::restarts::{Decision, MAX_SHORT_RUNS, SHORT_RUN};

impl Keeper {
    /// Takes back an end that the policy does not accept.
    pub(super) fn plan_a_rerun(&mut self) {
        let (Some(exit), now) = (self.life.own_exit(), Instant::now()) else {
            return;
        };
        // If the command could not be run again, this is the end that was taken back before.
        if self.cannot_rerun || self.resources.killed_for().is_some() {
            return;
        }
        match self.restarts.after(exit, now) {
            Decision::End => {}
            Decision::GiveUp => self.notes.push(format!(
                "it is in a crash loop, and is not restarted again: {MAX_SHORT_RUNS} runs in a row each ended within {}s",
                SHORT_RUN.as_secs()
            )),
            Decision::RunAgainAfter(pause) => {
                self.life.run_again_at(now + pause);
                self.drain_output();
                self.notice_suspension(false);
                let line_break = if self.splitter.open_line().is_empty() { "" } else { "\n" };
                let marker = format!(
                    "{line_break}[meanwhile: {}; attempt {} begins in {}]\n",
                    State::Exited(exit),
                    self.restarts.attempt() + 1,
                    HumanDuration::from_seconds(pause.as_secs_f64()).unwrap_or_default()
                );
                self.write_own_line(&marker);
                self.journal.push(&JournalEntry::Restarting { at: jiff::Timestamp::now(), exit });
                self.clear_containers();
            }
        }
    }

    /// Runs the command again, now that the pause is over.
    pub(super) fn rerun(&mut self) {
        if !self.errands.is_idle() {
            return self.life.run_again_at(Instant::now() + SETTLE);
        }
        if let Err(error) =
            self.command
                .execute(&self.launch, self.identity, self.resources.cgroup())
        {
            self.notes.push(format!("it was not restarted: {error}"));
            self.cannot_rerun = true;
            return self.step(Event::TreeEmpty);
        }
        let pid = self.command.pid;
        self.tree.renew(pid, &self.launch);
        self.restarts.begin(Instant::now());
        self.is_reported_waiting = false;
        self.note_life(Instant::now());
        (self.has_reported_end, self.session_nice) = (false, session_nice(&self.launch));
        self.journal.push(&JournalEntry::Restarted {
            at: jiff::Timestamp::now(),
            attempt: self.restarts.attempt(),
            pid,
            process: ProcessId::of(pid),
            position: self.log.end(),
        });
    }

    /// Adds a line to the log that no watch sees.
    fn write_own_line(&mut self, line: &str) {
        let line = match self.command.terminal {
            Some(_) => line.replace('\n', "\r\n"),
            None => line.to_owned(),
        };
        self.log.append(line.as_bytes());
        self.splitter.feed(
            line.as_bytes(),
            Instant::now(),
            None::<fn(mw_text::lines::Piece)>,
        );
    }
}
