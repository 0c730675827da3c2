//! Processes as `/proc` shows them, told apart by more than their pid.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use mw_protocol::{Error, OsText, ProcessEnv};
use procfs::FromRead;
pub use procfs::process::Stat;
use procfs::process::{Process, StatFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Signal, getrlimit, pidfd_open, pidfd_send_signal, umask,
};
use serde::{Deserialize, Serialize};

/// The start of the kernel's random boot id. Start times count from boot, so they repeat.
static BOOT: LazyLock<u32> = LazyLock::new(|| {
    let id = crate::system::boot_id().unwrap_or_default();
    id.get(..8)
        .and_then(|hex| u32::from_str_radix(hex, 16).ok())
        .unwrap_or(0)
});

/// One process for all time: a pid is reused, but not with the same start time in the same boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ProcessId {
    pub pid: u32,
    start_ticks: u64,
    boot: u32,
}

impl ProcessId {
    /// Whoever is at the other end of a Unix socket.
    pub fn of_peer(socket: impl AsFd) -> Option<Self> {
        Self::of(
            rustix::net::sockopt::socket_peercred(socket)
                .ok()?
                .pid
                .as_raw_pid() as u32,
        )
    }

    /// Whoever has this pid now.
    pub fn of(pid: u32) -> Option<Self> {
        stat(pid).as_ref().map(Self::from)
    }

    /// The process that a file names. It may be gone.
    pub fn named_in(file: &Path) -> Option<Self> {
        std::fs::read_to_string(file).ok()?.trim().parse().ok()
    }

    /// Whether it still runs.
    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| Self::from(&stat) == self && !is_dead(&stat))
    }

    /// Whether it was started since this machine's last boot, and not before or on another machine.
    pub fn is_of_this_boot(self) -> bool {
        self.boot == *BOOT
    }

    /// Whether a signal such as SIGSTOP, or a debugger, has halted it.
    pub fn is_suspended(self) -> bool {
        stat(self.pid)
            .is_some_and(|stat| Self::from(&stat) == self && matches!(stat.state, 'T' | 't'))
    }

    /// Whether `other` could descend from this process.
    pub fn is_no_younger_than(self, other: Self) -> bool {
        self.boot == other.boot && self.start_ticks <= other.start_ticks
    }

    /// Fails with `SRCH` if the process is gone, whoever has its pid now.
    pub fn pidfd(self) -> Result<OwnedFd, Errno> {
        let pid = Pid::from_raw(self.pid as i32).ok_or(Errno::SRCH)?;
        // The descriptor is pinned first, so the check cannot be outrun by a reuse of the pid.
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).map_err(|errno| match errno {
            // The number now belongs to a thread.
            Errno::INVAL | Errno::NOENT => Errno::SRCH,
            other => other,
        })?;
        match read_stat(self.pid)? {
            Some(stat) if Self::from(&stat) == self => Ok(pidfd),
            _ => Err(Errno::SRCH),
        }
    }

    /// Sends a signal, and never to another process that has the pid now.
    pub fn signal(self, signal: Signal) -> Result<(), Errno> {
        pidfd_send_signal(self.pidfd()?, signal)
    }
}

impl From<&Stat> for ProcessId {
    fn from(stat: &Stat) -> Self {
        Self {
            pid: stat.pid as u32,
            start_ticks: stat.starttime,
            boot: *BOOT,
        }
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:08x}", self.pid, self.start_ticks, self.boot)
    }
}

impl FromStr for ProcessId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.splitn(3, '-');
        let mut parse = || {
            Some(Self {
                pid: parts.next()?.parse().ok()?,
                start_ticks: parts.next()?.parse().ok()?,
                boot: u32::from_str_radix(parts.next()?, 16).ok()?,
            })
        };
        parse().ok_or_else(|| Error::invalid(format!("{text:?} does not identify a process")))
    }
}

impl From<ProcessId> for String {
    fn from(identity: ProcessId) -> Self {
        identity.to_string()
    }
}

impl TryFrom<String> for ProcessId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// This process's environment, umask and limits, in a directory. Call it before starting threads: reading the umask briefly changes it.
pub fn own_env(cwd: OsText) -> ProcessEnv {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    ProcessEnv {
        cwd,
        env: std::env::vars_os()
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        umask: mask.bits(),
        open_files: getrlimit(Resource::Nofile).current,
        state: crate::inheritance::own(),
    }
}

/// How a process stands. None if it is gone.
pub fn stat(pid: u32) -> Option<Stat> {
    read_stat(pid).ok()?
}

/// A failure is ours, such as a lack of descriptors. This takes three system calls where procfs takes twelve.
fn read_stat(pid: u32) -> Result<Option<Stat>, Errno> {
    let mut line = [0; 2048];
    let file = rustix::fs::open(
        format!("/proc/{pid}/stat"),
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    match file.and_then(|file| rustix::io::read(file, &mut line)) {
        Ok(length) => Ok(Stat::from_read(&line[..length]).ok()),
        Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// Whether it has ended and only waits to be reaped. A zombie leader may still have live threads.
pub fn is_dead(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// Whether it has begun to exit. It has closed its files then, and is not yet dead.
pub fn is_exiting(stat: &Stat) -> bool {
    stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.num_threads <= 1
}

/// The first 64 KiB of a process's arguments.
pub fn arguments(pid: u32) -> Vec<String> {
    let mut bytes = Vec::new();
    if let Ok(file) = std::fs::File::open(format!("/proc/{pid}/cmdline")) {
        // A process that ends meanwhile has no arguments.
        let _ = file.take(64 << 10).read_to_end(&mut bytes);
    }
    let words = bytes
        .split(|&byte| byte == 0)
        .filter(|word| !word.is_empty());
    words
        .map(|word| String::from_utf8_lossy(word).into_owned())
        .collect()
}

/// A short command line that tells a person which process this is.
pub fn describe(stat: &Stat) -> String {
    match arguments(stat.pid as u32).join(" ") {
        line if line.is_empty() => stat.comm.clone(),
        line => mw_protocol::words::shorten(&line, 120),
    }
}

/// The value that a variable had when the process began its program.
pub fn variable(stat: &Stat, name: &str) -> Option<OsString> {
    Process::new(stat.pid)
        .ok()?
        .environ()
        .ok()?
        .remove(OsStr::new(name))
}

/// The directory that a process is in, and the variables that it began its program with.
pub fn surroundings(stat: &Stat) -> Option<(std::path::PathBuf, Vec<(OsText, OsText)>)> {
    let process = Process::new(stat.pid).ok()?;
    let variables = process.environ().ok()?.into_iter();
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    Some((process.cwd().ok()?, variables.collect()))
}

/// Converts a processor time of [`Stat`] to seconds.
pub fn seconds(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

/// A number that grows whenever a process computes, reads or writes.
pub fn activity(stat: &Stat) -> u64 {
    let io = Process::new(stat.pid).and_then(|process| process.io());
    stat.utime + stat.stime + io.map_or(0, |io| io.rchar + io.wchar)
}

/// Whether a signal has halted all the work below `root`: every process there that has no children.
pub fn is_suspended_below(root: u32) -> bool {
    let mut members = descendants(root);
    members.retain(|stat| !is_dead(stat));
    let parents: HashSet<i32> = members.iter().map(|stat| stat.ppid).collect();
    members.retain(|stat| !parents.contains(&stat.pid));
    !members.is_empty() && members.iter().all(|stat| stat.state == 'T')
}

/// What a process's descriptors lead to.
pub fn open_files(pid: u32) -> Vec<std::path::PathBuf> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    descriptors
        .filter_map(|descriptor| descriptor.ok()?.path().read_link().ok())
        .collect()
}

/// The path of a process's cgroup, in the unified hierarchy.
pub fn cgroup(pid: u32) -> Option<String> {
    let groups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    groups
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .map(String::from)
}

/// How much of a process is in memory.
pub fn resident_bytes(stat: &Stat) -> u64 {
    stat.rss * procfs::page_size()
}

/// Every process that can be seen.
pub fn all() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes
        .filter_map(|process| process.ok()?.stat().ok())
        .collect()
}

/// The parent of a process, its parent, and so on.
pub fn ancestors(pid: u32) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid), |child| stat(child.ppid as u32)).skip(1)
}

/// Everything below `root`, each parent before its children. A process that moves in the tree
/// meanwhile may be missed; a process from outside it is never included.
pub fn descendants(root: u32) -> Vec<Stat> {
    static KERNEL_LISTS_CHILDREN: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *KERNEL_LISTS_CHILDREN {
        walk(root, listed_children)
    } else {
        walk_by_scanning(root)
    }
}

fn walk_by_scanning(root: u32) -> Vec<Stat> {
    let mut by_parent: HashMap<i32, Vec<Stat>> = HashMap::new();
    for stat in all() {
        by_parent.entry(stat.ppid).or_default().push(stat);
    }
    walk(root, |parent| by_parent.remove(&parent).unwrap_or_default())
}

fn listed_children(parent: i32) -> Vec<Stat> {
    let tasks = Process::new(parent)
        .and_then(|process| process.tasks())
        .into_iter()
        .flatten();
    tasks
        .filter_map(|task| task.ok()?.children().ok())
        .flatten()
        .filter_map(stat)
        .collect()
}

fn walk(root: u32, mut children: impl FnMut(i32) -> Vec<Stat>) -> Vec<Stat> {
    let mut found: Vec<Stat> = Vec::new();
    let mut inside = HashSet::from([root as i32]);
    let mut parent = Some(root as i32);
    let mut visited = 0;
    while let Some(pid) = parent {
        // A listed child may have died and its pid been reused, so ask each who its parent is.
        found.extend(
            children(pid)
                .into_iter()
                .filter(|child| inside.contains(&child.ppid) && inside.insert(child.pid)),
        );
        parent = found.get(visited).map(|stat| stat.pid);
        visited += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_saved_pid_that_now_belongs_to_another_process_is_never_signalled() {
        let mut other = Command::new("sleep").arg("300").spawn().unwrap();
        let real = ProcessId::of(other.id()).unwrap();
        let earlier_owner = ProcessId {
            start_ticks: real.start_ticks - 1,
            ..real
        };
        let earlier_boot = ProcessId {
            boot: !real.boot,
            ..real
        };
        assert_eq!(earlier_owner.signal(Signal::KILL), Err(Errno::SRCH));
        assert_eq!(earlier_boot.signal(Signal::KILL), Err(Errno::SRCH));
        assert_eq!(
            real.to_string()
                .parse::<ProcessId>()
                .unwrap()
                .signal(Signal::TERM),
            Ok(())
        );
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&other.wait().unwrap()),
            Some(15)
        );
    }

    #[test]
    fn both_ways_to_find_descendants_agree() {
        let mut shell = Command::new("sh")
            .args(["-c", "sh -c '(echo up; read x); :'; :"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(shell.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let pids = |found: Vec<Stat>| found.iter().map(|stat| stat.pid).collect::<Vec<_>>();
        let scanned = pids(walk_by_scanning(shell.id()));
        assert_eq!(scanned.len(), 2);
        assert_eq!(pids(descendants(shell.id())), scanned);
        shell.wait().unwrap();
    }
}
