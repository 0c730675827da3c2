//! How much memory the machine has, or the container that this process is in.

use std::fs;

use procfs::{Current, Meminfo};

use crate::cgroup::{Cgroup, count_in};

/// How much more readily the kernel kills a job than its keeper, in thousandths of all memory.
const OOM_HANDICAP: i32 = 100;
const OOM_SCORE_FILE: &str = "/proc/self/oom_score_adj";
#[cfg(target_env = "gnu")]
const SPARE_BYTES: i32 = 2 << 20;

/// The files of a cgroup that have its limit and its use, and the word for the cache that it can drop.
const VERSION_2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];
const VERSION_1: [&str; 3] = [
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
];

/// Memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub total: u64,
    /// What programs could take without swapping.
    pub available: u64,
}

impl Memory {
    /// As it is now. Where nothing can be read, there is no end to it.
    pub fn now() -> Self {
        let machine = Meminfo::current().ok().map(|info| Self {
            total: info.mem_total,
            available: info.mem_available.unwrap_or(info.mem_free),
        });
        let own = Cgroup::of(std::process::id());
        let groups = own
            .iter()
            .flat_map(Cgroup::ancestry)
            .map(|group| (group, VERSION_2));
        let groups = groups.chain([(Cgroup::at("/sys/fs/cgroup/memory"), VERSION_1)]);
        let bounds = groups
            .filter_map(|(group, files)| Self::of(&group, files))
            .chain(machine);
        let endless = Self {
            total: u64::MAX,
            available: u64::MAX,
        };
        bounds.fold(endless, |least, bound| Self {
            total: least.total.min(bound.total),
            available: least.available.min(bound.available),
        })
    }

    fn of(group: &Cgroup, [limit, in_use, cache]: [&str; 3]) -> Option<Self> {
        let total = group.number(limit)?;
        let needed = group
            .number(in_use)?
            .saturating_sub(group.count("memory.stat", cache)?);
        Some(Self {
            total,
            available: total.saturating_sub(needed),
        })
    }
}

/// How many processes the kernel has killed for lack of memory since the boot.
pub fn oom_kills() -> Option<u64> {
    count_in(&fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

/// An OOM score that is higher than this process's own, so that the kernel kills the child first if memory runs out.
pub(crate) fn oom_score_of_a_child() -> String {
    let own = fs::read_to_string(OOM_SCORE_FILE)
        .ok()
        .and_then(|text| text.trim().parse::<i32>().ok());
    (own.unwrap_or(0) + OOM_HANDICAP).min(1000).to_string()
}

/// Raises this process's score, which its children inherit. Best effort.
pub(crate) fn set_oom_score(score: &str) {
    // Raising it is always allowed, so this fails only where `/proc` is read-only.
    let _ = fs::write(OOM_SCORE_FILE, score);
}

/// Has the allocator keep a little freed memory. Some queries make SQLite grow the heap and shrink it again,
/// and each growth would cost page faults.
pub fn keep_a_little_spare() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take only integers.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES);
        libc::mallopt(libc::M_MMAP_THRESHOLD, SPARE_BYTES / 2);
    }
}
