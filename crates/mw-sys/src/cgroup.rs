//! Control groups, version 2: the kernel's way to bound a process tree and to count what it uses.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use mw_protocol::Limits;

const ROOT: &str = "/sys/fs/cgroup";
/// The length of one round of `cpu.max`.
const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// One cgroup, by its directory.
#[derive(Clone, Debug)]
pub struct Cgroup(PathBuf);

/// How often the kernel has acted on a cgroup's memory.
#[derive(Clone, Copy, Default)]
pub struct MemoryEvents {
    /// It has passed the mark that [`Cgroup::set_limits`] puts below its limit.
    pub near_limit: u64,
    /// It has needed more than its limit.
    pub over_limit: u64,
    /// Its processes that the kernel has killed, for its own limit or for the machine's.
    pub killed: u64,
}

impl Cgroup {
    /// The cgroup that has this directory, which need not exist yet.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    /// The cgroup that a process is in.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self(
            format!("{ROOT}{}", crate::process::cgroup(pid)?).into(),
        ))
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The child that has this name, which need not exist yet.
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Itself, and each cgroup above it.
    pub fn ancestry(&self) -> impl Iterator<Item = Self> {
        self.0
            .ancestors()
            .take_while(|above| above.starts_with(ROOT))
            .map(Self::at)
    }

    /// Makes it. It is no failure if it exists.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir(&self.0).or_else(|error| if self.0.is_dir() { Ok(()) } else { Err(error) })
    }

    /// Removes it. The processes that it still has go into `shelter`.
    pub fn remove(&self, shelter: &Self) -> io::Result<()> {
        fs::remove_dir(&self.0).or_else(|_| {
            for pid in self.read("cgroup.procs").lines() {
                // It may have ended meanwhile.
                let _ = shelter.write("cgroup.procs", pid);
            }
            fs::remove_dir(&self.0)
        })
    }

    /// Moves a process in. 0 means this one.
    pub fn admit(&self, pid: u32) -> io::Result<()> {
        self.write("cgroup.procs", &pid.to_string())
    }

    /// Lets its children have a controller such as `memory`. That fails while it has processes of its own.
    pub fn hand_down(&self, controller: &str) -> io::Result<()> {
        self.write("cgroup.subtree_control", &format!("+{controller}"))
    }

    /// Has the kernel enforce these limits, and kill all of its processes if it kills one for lack of memory.
    pub fn set_limits(&self, limits: &Limits) -> io::Result<()> {
        self.write("memory.oom.group", "1")?;
        if let Some(memory) = limits.memory {
            self.write("memory.max", &memory.0.to_string())?;
            // The kernel slows it down at this mark, and says so. That is the time to see what is large.
            self.write("memory.high", &(memory.0 / 8 * 7).to_string())?;
            // It would otherwise swap for ever. A kernel without swap has no such file.
            let _ = self.write("memory.swap.max", "0");
        }
        if let Some(pids) = limits.pids {
            self.write("pids.max", &pids.to_string())?;
        }
        match limits.cpus {
            Some(cpus) if self.0.join("cpu.max").exists() => {
                let quota = (cpus * PERIOD_MICROSECONDS).round();
                self.write("cpu.max", &format!("{quota} {PERIOD_MICROSECONDS}"))
            }
            _ => Ok(()),
        }
    }

    /// Takes away the mark below its memory limit.
    pub fn lift_the_mark(&self) -> io::Result<()> {
        self.write("memory.high", "max")
    }

    /// A file for [`MemoryEvents::read`]. `poll` reports `POLLPRI` on it when they have changed.
    pub fn open_memory_events(&self) -> io::Result<File> {
        File::open(self.0.join("memory.events"))
    }

    /// Whether systemd-oomd has killed it.
    pub fn was_killed_by_oomd(&self) -> bool {
        rustix::fs::getxattr(&self.0, "user.oomd_ooms", &mut [0; 32]).is_ok()
    }

    /// The number in a file such as `memory.peak`. None if there is no such file, or it says `max`.
    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    /// The number after a word in a file such as `cpu.stat`.
    pub fn count(&self, file: &str, word: &str) -> Option<u64> {
        count_in(&self.read(file), word)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        File::options()
            .write(true)
            .open(self.0.join(file))?
            .write_all_at(value.as_bytes(), 0)
    }
}

impl MemoryEvents {
    /// Reads the file from [`Cgroup::open_memory_events`].
    pub fn read(file: &File) -> Self {
        let mut bytes = [0; 256];
        let length = file.read_at(&mut bytes, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        let count = |word| count_in(&text, word).unwrap_or(0);
        Self {
            near_limit: count("high"),
            over_limit: count("oom"),
            killed: count("oom_kill"),
        }
    }
}

/// The number after a word, in lines such as `oom_kill 3`.
pub(crate) fn count_in(text: &str, word: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(word)?.strip_prefix(' ')?.parse().ok())
}
