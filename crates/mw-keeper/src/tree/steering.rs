//! Signals that someone has asked for: freezing the tree, thawing it, and any other.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use mw_sys::process::{self, ProcessId, Stat};
use rustix::process::Signal;

use super::Tree;
use super::wave::is_a_shell;

/// A tree that forks faster than it can be listed this often is left as it is.
const MAX_ROUNDS: usize = 100;
/// How long all the parents of a tree get to act on SIGSTOP.
const TIME_TO_HALT: Duration = Duration::from_secs(2);
/// These end or halt a process, so they go to all, as `kill %1` would send them.
const FOR_EVERY_PROCESS: [Signal; 6] = [
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::KILL,
    Signal::STOP,
    Signal::CONT,
];

impl Tree {
    /// Halts every process. Parents come first, so that none sees its child halt.
    pub fn freeze(&mut self) {
        let mut frozen: HashSet<ProcessId> = HashSet::new();
        let give_up = Instant::now() + TIME_TO_HALT;
        for _ in 0..MAX_ROUNDS {
            let mut found = self.working();
            found.retain(|stat| frozen.insert(stat.into()));
            if found.is_empty() {
                break;
            }
            let parents: HashSet<i32> = found.iter().map(|stat| stat.ppid).collect();
            for stat in &found {
                self.send(stat.into(), Signal::STOP);
                while parents.contains(&stat.pid)
                    && may_be_waiting(stat)
                    && Instant::now() < give_up
                {
                    std::thread::sleep(Duration::from_micros(200));
                }
            }
        }
    }

    /// Continues every process, children first.
    pub fn thaw(&mut self) {
        for stat in self.working().iter().rev() {
            self.send(stat.into(), Signal::CONT);
        }
    }

    /// Sends a signal. One such as SIGHUP is for the program, and not for its workers or for the shell that runs its line.
    pub fn signal(&mut self, signal: Signal) {
        let members = self.working();
        let mut wrappers = HashSet::new();
        for stat in &members {
            let is_at_the_top =
                wrappers.contains(&stat.ppid) || members.iter().all(|other| other.pid != stat.ppid);
            if FOR_EVERY_PROCESS.contains(&signal) {
                self.send(stat.into(), signal);
            } else if is_at_the_top && only_wraps(stat, &members, signal) {
                wrappers.insert(stat.pid);
            } else if is_at_the_top {
                self.send(stat.into(), signal);
            }
        }
    }
}

/// Whether a process has yet to halt. If it is in `wait`, it would still learn that its child has, and a shell would go on to its next command.
fn may_be_waiting(stat: &Stat) -> bool {
    process::stat(stat.pid as u32).is_some_and(|now| matches!(now.state, 'R' | 'S'))
}

/// Whether a process is a shell that waits for a child, and has no trap for this signal.
fn only_wraps(stat: &Stat, members: &[Stat], signal: Signal) -> bool {
    let has_a_trap = stat.sigcatch >> (signal.as_raw() - 1) & 1 == 1;
    is_a_shell(stat) && !has_a_trap && members.iter().any(|other| other.ppid == stat.pid)
}
