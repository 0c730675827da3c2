//! The processes below this keeper: reaping them, signalling them, and naming what was left.

mod helpers;
mod plumbing;
mod steering;
mod wave;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use mw_protocol::{Exit, Fate, Leftover, StopOrder, StopSignal};
use mw_sys::process::{self, ProcessId, Stat};
use mw_sys::signals;
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, WaitStatus};

use self::plumbing::Plumbing;
use self::wave::Wave;
use crate::control::Launch;

/// For each fate. The whole list must fit in the space that the journal keeps in reserve.
const MAX_NAMED: usize = 6;
/// Leftovers that do nothing for this long are not draining the command's output.
const MAX_IDLE: Duration = Duration::from_secs(5);

pub struct Tree {
    command: u32,
    childless: bool,
    /// It is never signalled, since it has work to do once the rest is gone.
    guard: Option<i32>,
    pub guard_is_done: bool,
    /// Whether a signal has halted the command.
    pub is_suspended: bool,
    helper_names: Vec<String>,
    stop_signal: Signal,
    stop_order: StopOrder,
    grace: Duration,
    /// How much the draining processes had done when that last changed.
    progress: Option<(u64, Instant)>,
    /// Those that were draining at the last look. One may close its input, and still have its result to write.
    draining: HashSet<ProcessId>,
    wave: Option<Wave>,
    is_killing: bool,
    /// Shared helpers, with what they need.
    spared: HashSet<ProcessId>,
    /// Those of them that serve later commands.
    pub servers: Vec<ProcessId>,
    /// Processes that we may not signal.
    forbidden: HashSet<ProcessId>,
    /// The ending began with a stop, so what dies was not left behind.
    was_stopped: bool,
    leftovers: Vec<Leftover>,
    /// How many more leftovers there were.
    pub unnamed: usize,
}

impl Tree {
    pub fn new(command: u32, launch: &Launch) -> Self {
        Self {
            command,
            childless: false,
            guard: launch.brief.is_some().then_some(command as i32),
            guard_is_done: false,
            is_suspended: false,
            helper_names: launch.keep_daemons.clone(),
            stop_signal: match launch.stop_signal {
                StopSignal::Term => Signal::TERM,
                StopSignal::Int => Signal::INT,
                StopSignal::Hup => Signal::HUP,
                StopSignal::Quit => Signal::QUIT,
                StopSignal::Usr1 => Signal::USR1,
                StopSignal::Usr2 => Signal::USR2,
                StopSignal::Winch => Signal::WINCH,
            },
            stop_order: launch.stop_order,
            grace: launch.grace.duration(),
            progress: None,
            draining: HashSet::new(),
            wave: None,
            is_killing: false,
            spared: HashSet::new(),
            servers: Vec::new(),
            forbidden: HashSet::new(),
            was_stopped: false,
            leftovers: Vec::new(),
            unnamed: 0,
        }
    }

    /// The tree of the command's next run. The helpers that were spared stay so.
    pub fn renew(&mut self, command: u32, launch: &Launch) {
        let earlier = std::mem::replace(self, Self::new(command, launch));
        (self.spared, self.servers, self.forbidden) =
            (earlier.spared, earlier.servers, earlier.forbidden);
    }

    /// The command's pid, until it has been reaped.
    pub fn command(&self) -> Option<u32> {
        Some(self.command).filter(|&pid| pid != 0)
    }

    /// Collects dead children, and returns the command's exit if it was among them. `on_other` gets the other children's.
    pub fn reap(&mut self, mut on_other: impl FnMut(u32, Exit)) -> Option<Exit> {
        let mut exit = None;
        loop {
            match rustix::process::wait(
                WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED,
            ) {
                Ok(Some((pid, status))) if pid.as_raw_pid() as u32 == self.command => {
                    self.is_suspended = status.stopped() && !signals::undo_ctrl_z(pid, status);
                    if let Some(ended) = exit_of(status) {
                        (exit, self.command) = (Some(ended), 0);
                    }
                }
                Ok(Some((pid, status))) => {
                    if let Some(ended) = exit_of(status) {
                        on_other(pid.as_raw_pid() as u32, ended);
                    }
                }
                Err(Errno::INTR) => {}
                Ok(None) => {
                    // An errand may have been started since there were none.
                    self.childless = false;
                    break;
                }
                Err(_) => {
                    self.childless = true;
                    return exit;
                }
            }
        }
        // An orphan may have been forked just as its parent was signalled.
        self.advance();
        exit
    }

    /// Whether no process is left.
    ///
    /// Only the kernel's word that we, or the sandbox's first process, have no children is free of
    /// races. So a listing decides only when something is known to stay.
    pub fn is_empty(&self) -> bool {
        let stays = |stat: &Stat| self.forbidden.contains(&stat.into()) || process::is_dead(stat);
        let something_stays = self
            .spared
            .iter()
            .chain(&self.forbidden)
            .any(|process| process.is_alive());
        self.childless
            || self.guard_is_done
            || (something_stays && self.members().iter().all(stays))
    }

    /// Whether some process has a claim to more time than it has had.
    pub fn needs_more_time(&mut self) -> bool {
        if self.wave.is_some() || self.is_killing {
            self.advance();
            let was_late = |stat: &Stat| {
                self.wave
                    .as_ref()
                    .is_some_and(|wave| wave.was_late(stat.into()))
            };
            return self.alarm().is_some() || self.working().iter().any(was_late);
        }
        let (mut members, now) = (self.working(), Instant::now());
        let helpers = self.helpers_among(&members);
        members.retain(|stat| !helpers.contains(&stat.pid));
        // Only a sandbox has chores here, since nothing can outlive that.
        let known = members
            .iter()
            .filter(|&stat| helpers::is_chore(stat) || self.draining.contains(&stat.into()));
        let draining = Plumbing::of(&members).draining(known.map(|stat| stat.pid).collect());
        members.retain(|stat| draining.contains(&stat.pid));
        self.draining = members.iter().map(ProcessId::from).collect();
        let done = members
            .iter()
            .map(|stat| stat.pid as u64 + process::activity(stat))
            .sum();
        self.progress.take_if(|(before, _)| *before != done);
        let (_, since) = *self.progress.get_or_insert((done, now));
        !members.is_empty() && now < since + MAX_IDLE
    }

    /// Whether there are shared helpers, and nothing else.
    pub fn has_only_helpers(&self) -> bool {
        let members = self.working();
        !members.is_empty() && self.helpers_among(&members).len() == members.len()
    }

    /// Whether it has spared any process.
    pub fn has_spared(&self) -> bool {
        !self.spared.is_empty()
    }

    /// Spares the shared helpers, and terminates and names whatever else the command left running.
    pub fn sweep(&mut self) {
        self.spare_engine_helpers();
        let members = self.working();
        let helpers = self.helpers_among(&members);
        for stat in members.iter().filter(|stat| helpers.contains(&stat.pid)) {
            self.spared.insert(stat.into());
            if !helpers.contains(&stat.ppid) {
                self.name(stat.pid, || process::describe(stat), Fate::Kept);
                self.servers
                    .extend((!helpers::is_chore(stat)).then(|| ProcessId::from(stat)));
            }
        }
        self.begin_wave(Signal::TERM, false);
    }

    /// Begins a stop.
    pub fn terminate(&mut self) {
        self.was_stopped = true;
        self.spare_engine_helpers();
        self.begin_wave(self.stop_signal, self.stop_order == StopOrder::Parent);
    }

    /// Kills the processes that have had their grace period, and begins that of the others.
    pub fn second_wave(&mut self) {
        let Some(first) = self.wave.take() else {
            return;
        };
        // Before the kill, so that a reader is still seen to have a writer.
        let mut wave = Wave::new(first.signal, false, self.grace, &self.working());
        for &process in first
            .signalled
            .keys()
            .filter(|&&process| !first.was_late(process))
        {
            self.send(process, Signal::KILL);
        }
        wave.signalled = first.signalled;
        self.wave = Some(wave);
        self.advance();
    }

    pub fn kill(&mut self) {
        self.was_stopped |= self.wave.take().is_none() && !self.is_killing;
        self.is_killing = true;
        self.spare_engine_helpers();
        self.advance();
    }

    /// Sends no more signals, so that errands can run.
    pub fn cease(&mut self) {
        (self.wave, self.is_killing) = (None, false);
    }

    /// When [`Self::advance`] is due.
    pub fn alarm(&self) -> Option<Instant> {
        self.wave.as_ref()?.next_look
    }

    /// Signals the processes whose turn has come.
    pub fn advance(&mut self) {
        if self.is_killing {
            for stat in self.members() {
                self.send((&stat).into(), Signal::KILL);
            }
        } else if let Some(mut wave) = self.wave.take() {
            for stat in wave.take_due(&self.working(), Instant::now()) {
                if !self.was_stopped && !process::is_exiting(stat) {
                    self.name(stat.pid, || process::describe(stat), Fate::Stopped);
                }
                // A suspended process handles nothing until it is continued.
                self.send(stat.into(), wave.signal);
                self.send(stat.into(), Signal::CONT);
            }
            self.wave = Some(wave);
        }
    }

    /// What was left running, and what became of it.
    pub fn report(&mut self) -> Vec<Leftover> {
        if !self.childless && !self.guard_is_done {
            self.spare_engine_helpers();
            for stat in self.members().iter().filter(|stat| !process::is_dead(stat)) {
                self.leftovers
                    .retain(|leftover| leftover.pid != stat.pid as u32);
                self.name(stat.pid, || process::describe(stat), Fate::Survived);
            }
        }
        std::mem::take(&mut self.leftovers)
    }

    /// Other jobs' containers depend on these, so not even a stop ends them.
    fn spare_engine_helpers(&mut self) {
        if self.guard.is_none() {
            let members = self.members();
            let helpers = members
                .iter()
                .filter(|stat| helpers::serves_containers(stat));
            self.spared.extend(helpers.map(ProcessId::from));
        }
    }

    fn begin_wave(&mut self, signal: Signal, parents_first: bool) {
        self.wave = Some(Wave::new(
            signal,
            parents_first,
            self.grace,
            &self.working(),
        ));
        self.advance();
    }

    /// The shared helpers, with what they need. Nothing can outlive a sandbox.
    fn helpers_among(&self, members: &[Stat]) -> HashSet<i32> {
        let is_shared =
            |stat: &&Stat| self.guard.is_none() && helpers::is_shared(stat, &self.helper_names);
        let helpers: HashSet<i32> = members
            .iter()
            .filter(is_shared)
            .map(|stat| stat.pid)
            .collect();
        if helpers.is_empty() {
            helpers
        } else {
            Plumbing::of(members).needed_by(helpers)
        }
    }

    /// The members that live, without bubblewrap and the sandbox's first process, which end with the rest.
    pub fn working(&self) -> Vec<Stat> {
        let mut members = self.members();
        let bwrap = members
            .iter()
            .find(|stat| Some(stat.ppid) == self.guard)
            .map(|stat| stat.pid);
        members.retain(|stat| {
            !process::is_dead(stat)
                && bwrap.is_none_or(|bwrap| ![stat.pid, stat.ppid].contains(&bwrap))
        });
        members
    }

    fn send(&mut self, process: ProcessId, signal: Signal) {
        if process.signal(signal) == Err(Errno::PERM) {
            self.forbidden.insert(process);
        }
    }

    /// Every descendant that is not a spared helper or below one, parents first.
    fn members(&self) -> Vec<Stat> {
        let mut spared_pids = HashSet::new();
        let mut members = process::descendants(std::process::id());
        members.retain(|stat| {
            let spared = self.spared.contains(&stat.into()) || spared_pids.contains(&stat.ppid);
            !(spared && spared_pids.insert(stat.pid)) && Some(stat.pid) != self.guard
        });
        members
    }

    fn name(&mut self, pid: i32, command: impl FnOnce() -> String, fate: Fate) {
        if self
            .leftovers
            .iter()
            .filter(|leftover| leftover.fate == fate)
            .count()
            < MAX_NAMED
        {
            self.leftovers.push(Leftover {
                pid: pid as u32,
                command: command(),
                fate,
            });
        } else {
            self.unnamed += 1;
        }
    }
}

/// None for a process that was only suspended or continued.
fn exit_of(status: WaitStatus) -> Option<Exit> {
    let code = status.exit_status().map(Exit::Code);
    code.or(status.terminating_signal().map(Exit::Signal))
}
