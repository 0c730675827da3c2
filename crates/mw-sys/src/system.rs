//! What the kernel says about the machine as a whole.

use std::path::Path;
use std::{fs, io};

use procfs::CurrentSI;

/// The random id that the kernel makes at each boot.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

/// The value of a kernel setting such as `user/max_user_namespaces`. None if there is no such setting.
pub fn setting(name: &str) -> Option<String> {
    let value = fs::read_to_string(format!("/proc/sys/{name}")).ok()?;
    Some(value.trim().to_owned())
}

/// The paths that this network's Unix sockets are bound to. A path is there once for each of its connections.
pub fn unix_socket_paths() -> Vec<String> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| Some(line[line.find(" /")? + 1..].to_owned()))
        .collect()
}

/// What tells this machine from others, also after a reboot.
pub fn machine() -> String {
    let id = fs::read_to_string("/etc/machine-id")
        .ok()
        .map(|id| id.trim().to_owned());
    id.filter(|id| !id.is_empty())
        .or_else(|| setting("kernel/hostname"))
        .unwrap_or_default()
}

/// Whether a path, or the nearest directory above it that exists, is on a file system that other machines may share.
pub fn is_on_the_network(path: &Path) -> bool {
    /// NFS, SMB, SMB2, CIFS, AFS twice, Ceph, Lustre, GPFS and BeeGFS.
    const SHARED: [u32; 10] = [
        0x6969,
        0x517b,
        0xfe53_4d42,
        0xff53_4d42,
        0x5346_414f,
        0x6b41_4653,
        0x00c3_6400,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
    ];
    let found = path
        .ancestors()
        .find_map(|path| rustix::fs::statfs(path).ok());
    found.is_some_and(|found| SHARED.contains(&(found.f_type as u32)))
}

/// How many cores this process may use.
pub fn cores() -> f64 {
    std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64)
}

/// The time that all processors have spent since the boot, in the kernel's ticks.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessorTimes {
    busy: u64,
    idle: u64,
}

impl ProcessorTimes {
    pub fn now() -> Option<Self> {
        let times = procfs::KernelStats::current().ok()?.total;
        let others = [times.irq, times.softirq, times.steal];
        Some(Self {
            busy: times.user
                + times.nice
                + times.system
                + others.into_iter().flatten().sum::<u64>(),
            idle: times.idle + times.iowait.unwrap_or(0),
        })
    }

    /// How busy they have been since an earlier reading. 100 is all of them, all the time.
    pub fn percent_since(self, earlier: Self) -> u8 {
        let busy = self.busy.saturating_sub(earlier.busy);
        let all = busy + self.idle.saturating_sub(earlier.idle);
        (100 * busy / all.max(1)) as u8
    }
}
