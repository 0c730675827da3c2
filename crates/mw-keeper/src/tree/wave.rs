//! Whose turn it is to be asked to end.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use mw_sys::process::{ProcessId, Stat};
use rustix::process::Signal;

use super::plumbing::Plumbing;

/// How long a pipe's reader gets to finish by itself, once its writers have gone.
const TIME_TO_READ: Duration = Duration::from_secs(1);
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LAST_LOOK: Duration = Duration::from_secs(1);

/// One grace period of a job's processes.
pub struct Wave {
    pub signal: Signal,
    /// Those that have had the signal, and when.
    pub signalled: HashMap<ProcessId, Instant>,
    /// A process has its turn only once its parent has gone.
    parents_first: bool,
    /// Those that were there at the start. Later children of theirs are a handler's clean-up, and are left alone.
    known: HashSet<ProcessId>,
    /// The readers of pipes, each with the time at which its writers were seen to be gone.
    readers: HashMap<ProcessId, Option<Instant>>,
    time_to_read: Duration,
    began_at: Instant,
    /// Set while a process is held back, since the death of a grandchild is not announced.
    pub next_look: Option<Instant>,
}

impl Wave {
    pub fn new(signal: Signal, parents_first: bool, grace: Duration, members: &[Stat]) -> Self {
        let readers = Plumbing::of(members).readers();
        let readers = members.iter().filter(|stat| readers.contains(&stat.pid));
        Self {
            signal,
            signalled: HashMap::new(),
            parents_first,
            known: members.iter().map(ProcessId::from).collect(),
            readers: readers.map(|stat| (stat.into(), None)).collect(),
            time_to_read: TIME_TO_READ.min(grace / 2),
            began_at: Instant::now(),
            next_look: None,
        }
    }

    /// The processes that are to get the signal now.
    pub fn take_due<'a>(&mut self, members: &'a [Stat], now: Instant) -> Vec<&'a Stat> {
        let still_fed = if self.readers.is_empty() {
            HashSet::new()
        } else {
            Plumbing::of(members).readers()
        };
        let by_pid: HashMap<i32, &Stat> = members.iter().map(|stat| (stat.pid, stat)).collect();
        let (mut due, mut is_holding_back) = (Vec::new(), false);
        for stat in members {
            let process = ProcessId::from(stat);
            let (is_known, parent) = (self.known.contains(&process), by_pid.get(&stat.ppid));
            if self.signalled.contains_key(&process)
                || (!is_known && parent.is_some() && !self.parents_first)
            {
                continue;
            }
            let waits_for_its_parent = self.parents_first
                && parent.is_some_and(|parent| !(is_known && self.only_waits(parent)));
            let is_reading = self.readers.get_mut(&process).is_some_and(|alone_since| {
                still_fed.contains(&stat.pid)
                    || now < *alone_since.get_or_insert(now) + self.time_to_read
            });
            if waits_for_its_parent || is_reading {
                is_holding_back = true;
            } else {
                self.signalled.insert(process, now);
                due.push(stat);
            }
        }
        self.next_look =
            is_holding_back.then(|| now + ((now - self.began_at) / 4).clamp(FIRST_LOOK, LAST_LOOK));
        due
    }

    /// Whether a process was held back, and so has had less of the grace period than the rest.
    pub fn was_late(&self, process: ProcessId) -> bool {
        let signalled_at = self.signalled.get(&process);
        self.known.contains(&process)
            && signalled_at.is_some_and(|&at| at > self.began_at + self.time_to_read / 2)
    }

    /// A shell does not act on these signals until its child has ended.
    fn only_waits(&self, parent: &Stat) -> bool {
        [Signal::INT, Signal::QUIT, Signal::WINCH].contains(&self.signal)
            && is_a_shell(parent)
            && self.signalled.contains_key(&parent.into())
    }
}

/// Whether a process is one of the shells that run lines.
pub fn is_a_shell(stat: &Stat) -> bool {
    ["bash", "zsh", "sh", "dash"].contains(&stat.comm.as_str())
}
