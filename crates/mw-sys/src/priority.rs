//! The priorities of processes that run already.

use std::io;

use procfs::process::Process;
use rustix::process::Pid;

/// Sets the nice value of a process's whole session, which is what counts where the kernel shares
/// the processors out by sessions. Users other than root get one turn in 0.1 s, all of them
/// together. Out of turn it fails with `WouldBlock`.
pub fn set_for_session(pid: u32, nice: u8) -> io::Result<()> {
    std::fs::write(format!("/proc/{pid}/autogroup"), nice.to_string())
}

/// Gives every thread of a process normal priority again, as far as we may.
/// Returns whether that includes the processor, which by default only root may do.
pub fn restore(pid: u32) -> bool {
    let threads = Process::new(pid as i32).and_then(|process| process.tasks());
    let mut is_restored = true;
    for thread in threads.into_iter().flatten().flatten() {
        crate::exec::normal_disk_priority(thread.tid);
        is_restored &= rustix::process::setpriority_process(Pid::from_raw(thread.tid), 0).is_ok();
    }
    is_restored
}
