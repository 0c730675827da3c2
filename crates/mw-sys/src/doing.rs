//! What a process tree is doing, in words.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use mw_protocol::BusiestProcess;
use procfs::net::TcpState;
use procfs::process::Process;

use crate::listeners::sockets_of;
use crate::process::{self, Stat};

const MAX_PEERS: usize = 3;

/// Parts of the names of the kernel's functions that a process can sleep in, each with its meaning. The first match counts.
const SLEEPS: [(&[&str], &str); 11] = [
    (&["nanosleep"], "sleeps on a timer"),
    (
        &["lock_inode_wait", "setlk", "flock"],
        "waits for a lock on a file",
    ),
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

    /// The process that has computed the most since an earlier sample. If none has, the newest without a child, for which the others wait.
    pub fn busiest_since(&self, earlier: &Self) -> Option<BusiestProcess> {
        let before: HashMap<i32, u64> = earlier
            .members
            .iter()
            .map(|stat| (stat.pid, own_ticks(stat)))
            .collect();
        let alive = || self.members.iter().filter(|stat| !process::is_dead(stat));
        let parents: HashSet<i32> = alive().map(|stat| stat.ppid).collect();
        let busiest = alive().max_by_key(|stat| {
            let used = own_ticks(stat).saturating_sub(before.get(&stat.pid).copied().unwrap_or(0));
            (used, !parents.contains(&stat.pid), stat.starttime, stat.pid)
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
