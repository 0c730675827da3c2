//! A run's processes, and what they use.

use std::time::{Duration, Instant};

use mw_protocol::{Activity, Process};
use mw_sys::doing::Sample;
use mw_sys::process::{self, ProcessId, Stat, resident_bytes, seconds};

use crate::runner::TreeUsage;

const MAX_LISTED: usize = 500;
/// The kernel counts processor time in steps of 10 ms, so this tells it to 5% of a core.
const MOMENT: Duration = Duration::from_millis(200);

/// What the processes below a keeper use. None if the keeper is gone.
pub fn below(keeper: ProcessId) -> Option<TreeUsage> {
    let keeper = process::stat(keeper.pid).filter(|stat| ProcessId::from(stat) == keeper)?;
    let members = process::descendants(keeper.pid as u32);
    let own = |stat: &Stat| stat.utime + stat.stime;
    // The time of an ended process is booked to whoever reaped it.
    let reaped = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
    let describe = |stat: &Stat| Process {
        pid: stat.pid as u32,
        parent: stat.ppid as u32,
        command: process::describe(stat),
        cpu_seconds: seconds(own(stat)),
        memory_bytes: resident_bytes(stat),
    };
    let ticks: u64 = members.iter().map(|stat| own(stat) + reaped(stat)).sum();
    let alive = members.iter().filter(|stat| !process::is_dead(stat));
    Some(TreeUsage {
        processes: alive.take(MAX_LISTED).map(describe).collect(),
        cpu_seconds: seconds(reaped(&keeper) + ticks),
        memory_bytes: members.iter().map(resident_bytes).sum(),
        held_bytes: members.iter().map(mw_sys::usage::held_bytes).sum(),
    })
}

/// What the processes below a keeper do over the next moment. It blocks for that long.
pub fn activity_below(keeper: ProcessId) -> Activity {
    let (before, since) = (Sample::below(keeper.pid), Instant::now());
    std::thread::sleep(MOMENT);
    let after = Sample::below(keeper.pid);
    Activity {
        silent_seconds: None,
        cpu_percent: (100.0 * after.seconds_since(&before) / since.elapsed().as_secs_f64()).round(),
        busiest: after.busiest_since(&before),
    }
}
