//! What a process tree is doing, in words.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use mw_protocol::{BusiestProcess, words};
use procfs::Lock;
use procfs::net::TcpState;
use procfs::process::Process;

use crate::listeners::sockets_of;
use crate::pipes::{self, Pipe};
use crate::process::{self, Stat};

const MAX_PEERS: usize = 3;
/// The pipes of no more processes than this are looked at.
const MAX_PIPED: usize = 256;
const FOR_A_LOCK: &str = "waits for a lock on a file";

/// Parts of the names of the kernel's functions that a process can sleep in, each with its meaning. The first match counts.
const SLEEPS: [(&[&str], &str); 11] = [
    (&["nanosleep"], "sleeps on a timer"),
    (&["lock_inode_wait", "setlk", "flock"], FOR_A_LOCK),
    (
        &["futex"],
        "waits for a lock, or for another of its threads",
    ),
    (&["pipe_write"], "waits for someone to read its pipe"),
    (&["pipe_read"], "waits to read from a pipe"),
    (
        &["wait_for_partner", "fifo_open"],
        "waits for someone to open a named pipe",
    ),
    (&["accept"], "waits for a connection"),
    (&["connect"], "waits for an answer to its connection"),
    (
        &[
            "wait_woken",
            "sk_wait",
            "unix_stream",
            "skb_wait",
            "tty_read",
        ],
        "waits for a socket or a terminal",
    ),
    (&["poll", "select"], "waits for input, a socket or a timer"),
    (
        &["do_wait", "sigsuspend", "sigtimedwait", "pause"],
        "waits for a child or a signal",
    ),
];

/// The processor time that the processes below one have used so far.
pub struct Sample {
    members: Vec<Stat>,
    ticks: u64,
}

impl Sample {
    pub fn below(root: u32) -> Self {
        // The time of an ended process is booked to whoever reaped it.
        let reaped = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
        let members = process::descendants(root);
        let alive: u64 = members
            .iter()
            .map(|stat| own_ticks(stat) + reaped(stat))
            .sum();
        Self {
            ticks: alive + process::stat(root).as_ref().map_or(0, reaped),
            members,
        }
    }

    /// The processor time since an earlier sample.
    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        process::seconds(self.ticks.saturating_sub(earlier.ticks))
    }

    /// The process that has computed the most since an earlier sample. If none has, the one that the others
    /// seem to wait for: the newest that has no child, and is first in its pipeline.
    pub fn busiest_since(&self, earlier: &Self) -> Option<BusiestProcess> {
        let before: HashMap<i32, u64> = earlier
            .members
            .iter()
            .map(|stat| (stat.pid, own_ticks(stat)))
            .collect();
        let alive = || self.members.iter().filter(|stat| !process::is_dead(stat));
        let parents: HashSet<i32> = alive().map(|stat| stat.ppid).collect();
        let ends_of = |stat: &Stat| pipes::of(stat.pid as u32);
        let written: HashSet<Pipe> = alive()
            .take(MAX_PIPED)
            .flat_map(ends_of)
            .filter(|end| end.writes)
            .map(|end| end.pipe)
            .collect();
        let is_fed = |stat: &Stat| {
            Pipe::at(stat.pid as u32, 0).is_some_and(|input| written.contains(&input))
        };
        let busiest = alive().max_by_key(|stat| {
            let used = own_ticks(stat).saturating_sub(before.get(&stat.pid).copied().unwrap_or(0));
            (
                used,
                !parents.contains(&stat.pid),
                !is_fed(stat),
                stat.starttime,
                stat.pid,
            )
        })?;
        Some(BusiestProcess {
            pid: busiest.pid as u32,
            command: process::describe(busiest),
            doing: doing(busiest),
        })
    }
}

fn own_ticks(stat: &Stat) -> u64 {
    stat.utime + stat.stime
}

/// Completes a sentence that begins with the process.
fn doing(stat: &Stat) -> String {
    let threads = Process::new(stat.pid)
        .and_then(|process| process.tasks())
        .into_iter()
        .flatten();
    let states: Vec<char> = threads
        .filter_map(|thread| Some(thread.ok()?.stat().ok()?.state))
        .collect();
    let mut text = if states.contains(&'R') {
        return "is computing".to_owned();
    } else if states.contains(&'D') {
        "waits for a disk or a network file system"
    } else if matches!(stat.state, 'T' | 't') {
        "has been halted by a signal or a debugger"
    } else {
        let function =
            std::fs::read_to_string(format!("/proc/{}/wchan", stat.pid)).unwrap_or_default();
        let known = SLEEPS
            .iter()
            .find(|(parts, _)| parts.iter().any(|part| function.contains(part)));
        known.map_or("is asleep", |(_, meaning)| meaning)
    }
    .to_owned();
    if text == FOR_A_LOCK {
        return awaited_lock(stat).unwrap_or(text);
    }
    let peers = peers_of(stat);
    if !peers.is_empty() {
        let named: Vec<String> = peers
            .iter()
            .take(MAX_PEERS)
            .map(ToString::to_string)
            .collect();
        let more = if peers.len() > MAX_PEERS { ", …" } else { "" };
        text += &format!(" (it has TCP connections to {}{more})", named.join(", "));
    }
    text
}

/// Names the file whose lock a process waits for, and who has that.
fn awaited_lock(stat: &Stat) -> Option<String> {
    // Each waiter is listed after the lock that it waits for.
    let locks = procfs::locks().ok()?;
    let file_of = |lock: &Lock| (lock.devmaj, lock.devmin, lock.inode);
    let (own, holder) = locks
        .iter()
        .filter(|lock| lock.pid == Some(stat.pid))
        .find_map(|own| {
            let holder = locks
                .iter()
                .find(|lock| file_of(lock) == file_of(own))?
                .pid?;
            (holder != stat.pid).then_some((own, holder))
        })?;
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", stat.pid))
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    let mut files =
        descriptors.filter(|link| link.metadata().is_ok_and(|file| file.ino() == own.inode));
    let file = words::quoted(&files.next()?.read_link().ok()?.to_string_lossy());
    let command = process::stat(holder as u32)
        .map(|holder| format!(" {}", words::quoted(&process::describe(&holder))));
    Some(format!(
        "waits for a lock on {file}, which pid {holder}{} has",
        command.unwrap_or_default()
    ))
}

fn peers_of(stat: &Stat) -> BTreeSet<SocketAddr> {
    let sockets: HashSet<u64> = sockets_of(stat).collect();
    let Some(process) = Process::new(stat.pid).ok().filter(|_| !sockets.is_empty()) else {
        return BTreeSet::new();
    };
    let connections = [process.tcp(), process.tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    connections
        .filter(|connection| {
            connection.state != TcpState::Listen && sockets.contains(&connection.inode)
        })
        .map(|connection| connection.remote_address)
        .collect()
}
