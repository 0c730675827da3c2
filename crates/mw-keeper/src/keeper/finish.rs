//! What a keeper does once its job's processes are gone.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mw_protocol::State;
use mw_sys::process::{self, ProcessId, Stat};
use rustix::fs::OFlags;

use super::{JOURNAL_RETRY, Keeper, line_listener};
use crate::containers;
use crate::journal::{Ending, JournalEntry};
use crate::resources::KILLED;

/// More than a pipe holds. A spared helper may write on for ever.
const LAST_DRAIN_BYTES: usize = 2 << 20;
/// Taking a process down takes time, which is better spent on whoever waits for the job.
const LINGER: Duration = Duration::from_millis(3);
/// How long systemd may take to get from a command to its keeper, as it kills all of a user's processes.
const SHUTDOWN_SWEEP: Duration = Duration::from_millis(250);

impl Keeper {
    /// Waits a moment after a `SIGKILL`, in case the machine is shutting down and the keeper is killed next.
    /// The job is then `unknown`, and does not pass for one that failed by itself.
    pub(super) fn wait_out_a_shutdown(&self) {
        let own_end = self.life.own_exit().map(State::Exited);
        if own_end.is_some_and(|state| KILLED.contains(&state)) {
            std::thread::sleep(SHUTDOWN_SWEEP);
        }
    }

    /// Records the end. Returns the output if a helper may still write to it.
    pub(super) fn finish(mut self, mut state: State) -> Option<OwnedFd> {
        self.drain_output();
        if let (State::Exited(_), Some(excess)) = (state, self.resources.killed_for()) {
            (state, self.stop_reason) = (State::Stopped(excess.by), Some(excess.reason));
        }
        self.notes.extend(self.resources.notes(state));
        self.notes.append(&mut self.errands.failures);
        containers::remove_stand_ins(&self.launch);
        self.release_servers();
        self.restore_files();
        if self.log.was_emptied() {
            self.notes.push(
                "its log was emptied while it ran, so the output from before that is lost"
                    .to_owned(),
            );
        }
        self.log.cut();
        self.splitter.offer_open(line_listener(
            &mut self.watches,
            &mut self.peers,
            Instant::now(),
        ));
        if let Some(matches) = self.watches.finish() {
            self.journal.push(&JournalEntry::Lines(matches));
        }
        let leftovers = self.tree.report();
        if self.tree.unnamed > 0 {
            self.notes.push(format!(
                "it left {} more processes than those named",
                self.tree.unnamed
            ));
        }
        self.journal.push(&JournalEntry::Ended(Ending {
            at: Timestamp::now(),
            state,
            stop_reason: self.stop_reason.take(),
            output_bytes: self.log.end(),
            lost_bytes: self.log.lost_bytes(),
            leftovers,
            notes: std::mem::take(&mut self.notes),
            consumption: Some(self.resources.consumption(self.began_at.elapsed())),
            last_alive_at: None,
        }));
        // The exit code exists nowhere else, so stay until the disk takes it.
        while self.journal.flush().is_err() {
            std::thread::sleep(JOURNAL_RETRY);
        }
        // The keeper of the job's next run will listen at the same path.
        self.peers.unlink();
        self.peers.journal_grew();
        std::thread::sleep(LINGER);
        self.tree.has_spared().then_some(self.command.output)
    }

    /// Reads what the processes that are gone have left unread.
    pub(super) fn drain_output(&mut self) {
        let mut drained = 0;
        while drained < LAST_DRAIN_BYTES
            && let length @ 1.. = self.read_output()
        {
            drained += length;
        }
    }

    /// Takes the job's low priority off the helpers that later commands will use, and says what stays on them.
    fn release_servers(&mut self) {
        let mut inherited = Vec::new();
        let is_slow = |server: &&ProcessId| {
            process::stat(server.pid).is_some_and(|stat| stat.nice > 0)
                && !mw_sys::priority::restore(server.pid)
        };
        if self.tree.servers.iter().filter(is_slow).count() > 0 {
            inherited.push("its low priority");
        }
        for (name, value, setting) in [
            ("EDITOR", "false", "EDITOR=false"),
            ("PAGER", "cat", "PAGER=cat"),
        ] {
            let mut multiplexers = self
                .tree
                .servers
                .iter()
                .filter_map(|server| process::stat(server.pid))
                .filter(starts_shells);
            if multiplexers
                .any(|stat| process::variable(&stat, name).is_some_and(|found| found == value))
            {
                inherited.push(setting);
            }
        }
        if !inherited.is_empty() {
            self.notes.push(format!(
                "the helper that was kept passes {} on to your own work; to avoid that, end it and start it yourself",
                inherited.join(" and ")
            ));
        }
    }
}

/// Discards what helpers write until none has the output open. Without a reader they would die of SIGPIPE.
pub fn discard_until_closed(output: OwnedFd) {
    mw_sys::signals::reset_signals();
    // Whatever ends this, there is nothing more to do.
    let _ = rustix::fs::fcntl_setfl(&output, OFlags::empty())
        .map(|()| std::io::copy(&mut File::from(output), &mut std::io::sink()));
}

fn starts_shells(stat: &Stat) -> bool {
    ["tmux", "screen", "zellij"]
        .iter()
        .any(|name| stat.comm.starts_with(name))
}
