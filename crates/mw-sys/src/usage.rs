//! What processes use of the machine.

use std::fs;

use crate::process::Stat;

/// The processor time of all the descendants that have been waited for, and the peak memory of the largest.
pub fn of_ended_children() -> (f64, u64) {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
        usage.ru_maxrss as u64 * 1024,
    )
}

/// The memory of a process that the kernel cannot drop, as it can files. What a fork shares counts for both.
pub fn held_bytes(stat: &Stat) -> u64 {
    sum_of(stat, "status", ["RssAnon:", "RssShmem:"]).unwrap_or(0)
}

/// Like [`held_bytes`], with shared pages split among their users. That takes some milliseconds for each GiB.
pub fn own_share_bytes(stat: &Stat) -> u64 {
    sum_of(stat, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or_else(|| held_bytes(stat))
}

/// Adds up lines such as `RssAnon:   120 kB`.
fn sum_of(stat: &Stat, file: &str, names: [&str; 2]) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{}/{file}", stat.pid)).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let kibibytes = |name| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some(names.into_iter().map(kibibytes).sum::<Option<u64>>()? * 1024)
}
