//! The processes below this keeper: reaping them, signalling them, and naming what was left.

use std::collections::HashSet;

use mw_protocol::{Exit, Fate, Leftover};
use mw_sys::process::{self, ProcessId, Stat};
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};

/// For each fate. The whole list must fit in the space that the journal keeps in reserve.
const MAX_NAMED: usize = 6;

pub struct Tree {
    command: u32,
    childless: bool,
    /// It is never signalled, since it has work to do once the rest is gone.
    guard: Option<i32>,
    pub guard_is_done: bool,
    /// The last signal sent to the tree. Processes that turn up later get it too.
    ending_with: Option<Signal>,
    terminated: HashSet<ProcessId>,
    /// Shared helpers, with what they had started.
    spared: HashSet<ProcessId>,
    /// Processes that we may not signal.
    forbidden: HashSet<ProcessId>,
    /// The ending began with a stop, so what dies was not left behind.
    was_stopped: bool,
    leftovers: Vec<Leftover>,
    /// How many more leftovers there were.
    pub unnamed: usize,
}

impl Tree {
    pub fn new(command: u32, is_a_guard: bool) -> Self {
        Self {
            guard: is_a_guard.then_some(command as i32),
            guard_is_done: false,
            command,
            childless: false,
            ending_with: None,
            terminated: HashSet::new(),
            spared: HashSet::new(),
            forbidden: HashSet::new(),
            was_stopped: false,
            leftovers: Vec::new(),
            unnamed: 0,
        }
    }

    /// Collects dead children, and returns the command's exit if it was among them.
    pub fn reap(&mut self) -> Option<Exit> {
        let mut exit = None;
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() as u32 == self.command => {
                    exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                    self.command = 0;
                }
                // The kernel does this to a terminal's foreground when the command, its session's leader, ends.
                Ok(Some((pid, status)))
                    if status.terminating_signal() == Some(Signal::HUP.as_raw())
                        && !self.was_stopped =>
                {
                    let command = || "(hung up with its terminal)".to_owned();
                    self.name(pid.as_raw_pid(), command, Fate::Stopped);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(_) => {
                    self.childless = true;
                    return exit;
                }
            }
        }
        match self.ending_with {
            Some(Signal::KILL) => self.kill(),
            // An orphan may have been forked just as its parent was terminated. Deeper newcomers
            // are left alone: they are a handler's clean-up.
            Some(_) => self.terminate_where(|stat| stat.ppid as u32 == std::process::id()),
            None => {}
        }
        exit
    }

    /// Whether no process is left.
    ///
    /// Only the kernel's word that we have no children is free of races, so a listing decides
    /// only when something is known to stay.
    pub fn is_empty(&self) -> bool {
        let stays = |stat: &Stat| self.forbidden.contains(&stat.into()) || process::is_dead(stat);
        let something_stays = self
            .spared
            .iter()
            .chain(&self.forbidden)
            .any(|process| process.is_alive());
        self.childless
            || ((something_stays || self.guard_is_done) && self.members().iter().all(stays))
    }

    /// Notes what the command left running, and terminates it but for the named helpers.
    pub fn sweep(&mut self, helpers: &[String]) {
        let (mut spared_pids, members) = (HashSet::new(), self.members());
        // Below a guard come bubblewrap and the sandbox's first process, which end with the rest.
        let bwrap = members
            .iter()
            .find(|stat| Some(stat.ppid) == self.guard)
            .map(|stat| stat.pid);
        let is_scaffolding =
            |stat: &Stat| bwrap.is_some_and(|bwrap| [stat.pid, stat.ppid].contains(&bwrap));
        for stat in members
            .iter()
            .filter(|stat| !process::is_dead(stat) && !is_scaffolding(stat))
        {
            let below_helper = spared_pids.contains(&stat.ppid);
            if below_helper || is_helper(&stat.comm, &process::arguments(stat.pid as u32), helpers)
            {
                spared_pids.insert(stat.pid);
                self.spared.insert(stat.into());
            }
            if !below_helper {
                self.name(
                    stat.pid,
                    || process::describe(stat),
                    if spared_pids.contains(&stat.pid) {
                        Fate::Kept
                    } else {
                        Fate::Stopped
                    },
                );
            }
        }
        self.ending_with = Some(Signal::TERM);
        self.terminate_where(|_| true);
    }

    pub fn terminate(&mut self) {
        self.was_stopped |= self.ending_with.is_none();
        self.ending_with = Some(Signal::TERM);
        self.terminate_where(|_| true);
    }

    pub fn kill(&mut self) {
        self.was_stopped |= self.ending_with.is_none();
        self.ending_with = Some(Signal::KILL);
        for stat in self.members() {
            self.send((&stat).into(), Signal::KILL);
        }
    }

    /// What was left running, and what became of it.
    pub fn report(&mut self) -> Vec<Leftover> {
        if !self.childless {
            for stat in self.members().iter().filter(|stat| !process::is_dead(stat)) {
                self.leftovers
                    .retain(|leftover| leftover.pid != stat.pid as u32);
                self.name(stat.pid, || process::describe(stat), Fate::Survived);
            }
        }
        std::mem::take(&mut self.leftovers)
    }

    fn terminate_where(&mut self, chosen: impl Fn(&Stat) -> bool) {
        for process in self
            .members()
            .iter()
            .filter(|stat| chosen(stat))
            .map(ProcessId::from)
        {
            if self.terminated.insert(process) {
                // A stopped process handles nothing until it is continued.
                self.send(process, Signal::TERM);
                self.send(process, Signal::CONT);
            }
        }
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

/// A helper's name must be the first word of the process's name, as in `tmux: server` and
/// `bazel(workspace)`, or a package of the class that a JVM runs, as in `org.gradle.launcher.…`.
fn is_helper(comm: &str, arguments: &[String], helpers: &[String]) -> bool {
    let title = arguments
        .first()
        .and_then(|first| first.split(' ').next()?.rsplit('/').next())
        .unwrap_or(comm);
    helpers.iter().any(|helper| {
        let begins = |name: &str| {
            name.strip_prefix(helper)
                .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        let is_daemon_class = |word: &String| {
            word.contains("Daemon")
                && !word.starts_with('-')
                && word.split('.').any(|package| package == helper)
        };
        begins(comm) || begins(title) || (comm == "java" && arguments.iter().any(is_daemon_class))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_are_known_by_program_not_by_argument() {
        let helpers = ["gradle", "tmux", "bazel", "ssh:", "adb"].map(String::from);
        for (comm, arguments, expected) in [
            ("tmux: server", &["tmux", "new", "-d"][..], true),
            ("java", &["bazel(app)", "-jar", "server.jar"], true),
            (
                "java",
                &[
                    "/usr/bin/java",
                    "org.gradle.launcher.daemon.bootstrap.GradleDaemon",
                ],
                true,
            ),
            ("ssh", &["ssh: /run/user/1/cm [mux]"], true),
            ("adb", &["/opt/sdk/adb", "fork-server"], true),
            ("ssh", &["ssh", "-NL", "80:a:80", "host"], false),
            (
                "java",
                &["java", "-Dorg.gradle.appname=x", "app.Main"],
                false,
            ),
            ("sleep", &["sleep", "tmux"], false),
            ("adbench", &["adbench"], false),
        ] {
            let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
            assert_eq!(
                is_helper(comm, &arguments, &helpers),
                expected,
                "{arguments:?}"
            );
        }
    }
}
