//! What a new process inherits: descriptors, a session and priorities.

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::FdFlags;

use crate::cgroup::Cgroup;
use crate::{check, memory};

/// Runs `prepare` in the child, between `fork` and `exec`. Call it only while there is one thread.
pub fn before_exec(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: the keeper and the sandbox's stages spawn before they start any thread, so no lock can be held in the child.
    unsafe { command.pre_exec(prepare) };
}

/// Puts a command into its cgroup, and has the kernel kill it before its parent if memory runs out. See [`before_exec`].
pub fn answer_for_its_memory(command: &mut Command, cgroup: Option<Cgroup>) {
    // The parent works this out, since the same code would cost the forked child page faults.
    let score = memory::oom_score_of_a_child();
    before_exec(command, move || {
        memory::set_oom_score(&score);
        cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.admit(0))
    });
}

/// Between `fork` and `exec`: lets the new program have a descriptor, under this number.
pub fn pass_on(fd: BorrowedFd, number: i32) -> io::Result<()> {
    // SAFETY: whatever had the number is never used again, since `exec` or `_exit` comes next.
    unsafe {
        check(libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&fd), number))?;
        check(libc::fcntl(number, libc::F_SETFD, 0)).map(drop)
    }
}

/// Takes over a descriptor that this process was started with. Call it once, first thing.
pub fn inherited(number: i32) -> io::Result<OwnedFd> {
    std::fs::symlink_metadata(format!("/proc/self/fd/{number}"))?;
    // SAFETY: it is open, and at the start of `main` no value owns a descriptor.
    let fd = unsafe { OwnedFd::from_raw_fd(number) };
    rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// Keeps every descriptor but the standard three from the programs that this process starts.
pub fn seal_descriptors() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed.
    let result = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Carries on as an orphan in a new session, without the descriptors that were inherited beyond
/// the standard three. The original process exits. Call it first in `main`.
pub fn detach() -> io::Result<()> {
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    // SAFETY: at the start of `main` there is one thread, and no value owns a descriptor.
    unsafe {
        for fd in open.into_iter().filter(|&fd| fd > 2) {
            libc::close(fd);
        }
        if check(libc::fork())? != 0 {
            libc::_exit(0);
        }
    }
    rustix::process::setsid()?;
    Ok(())
}

/// Lets this process use the disk only when nobody else wants it. Best effort.
pub fn idle_disk_priority() {
    const CLASS_IDLE: libc::c_long = 3 << 13;
    set_disk_priority(0, CLASS_IDLE);
}

/// Takes that back, for any thread of ours. Best effort.
pub fn normal_disk_priority(thread: i32) {
    set_disk_priority(thread, 0);
}

fn set_disk_priority(thread: i32, priority: libc::c_long) {
    const WHO_PROCESS: libc::c_long = 1;
    // SAFETY: the call takes only integers.
    unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, thread, priority) };
}
