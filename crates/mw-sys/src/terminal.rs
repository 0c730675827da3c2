//! Reaching the terminal that another process is at.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Mode, OFlags};

use crate::process::{self, Stat};

/// Opens a process's controlling terminal for writing that never blocks. None unless it has one, which is this user's.
pub fn open_for_writing(stat: &Stat) -> Option<File> {
    let (major, minor) = stat.tty_nr();
    let path = match major {
        136 => format!("/dev/pts/{minor}"),
        4 => format!("/dev/tty{minor}"),
        _ => return None,
    };
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    // In another mount namespace, the same number is another terminal.
    let ours = file.metadata().ok()?;
    let is_theirs = |descriptor| {
        std::fs::metadata(format!("/proc/{}/fd/{descriptor}", stat.pid))
            .is_ok_and(|theirs| (theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino()))
    };
    (0..3).any(is_theirs).then_some(file)
}

/// The process that leads the foreground of a process's terminal.
pub fn foreground(stat: &Stat) -> Option<Stat> {
    process::stat(stat.tpgid.try_into().ok()?)
}
