//! Identifying a child process, and waiting for a process to end, for async code.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Child;

use mw_sys::process::ProcessId;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The identity of a child that has just been started.
pub(crate) fn identify(child: &Child) -> io::Result<ProcessId> {
    ProcessId::of(child.id()).ok_or_else(|| io::Error::other("the new process is not in /proc"))
}

/// The end of a process, as something to wait for.
pub struct ProcessEnd(Option<AsyncFd<OwnedFd>>);

impl ProcessEnd {
    #[allow(
        deprecated,
        reason = "the unsoundness needs a type that swaps its descriptor, which OwnedFd does not"
    )]
    pub fn of(process: ProcessId) -> io::Result<Self> {
        match process.pidfd() {
            Ok(pidfd) => AsyncFd::with_interest(pidfd, Interest::READABLE)
                .map(Some)
                .map(Self),
            Err(Errno::SRCH) => Ok(Self(None)),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The end of a process that is known to be gone.
    pub fn past() -> Self {
        Self(None)
    }

    /// Whether the process was gone before this was made.
    pub fn was_already_gone(&self) -> bool {
        self.0.is_none()
    }

    /// Returns once the process has ended, and reaps it if it is our child.
    pub async fn reached(&self) {
        use rustix::process::{WaitId, WaitIdOptions, waitid};
        if let Some(pidfd) = &self.0 {
            // This fails only when the runtime shuts down.
            let _ = pidfd.readable().await;
            // This fails if it is no child of ours, and then there is nothing to reap.
            let _ = waitid(
                WaitId::PidFd(std::os::fd::AsFd::as_fd(pidfd)),
                WaitIdOptions::EXITED | WaitIdOptions::NOHANG,
            );
        }
    }
}

/// Waits for a child to exit, and reaps it.
pub async fn reap(child: ProcessId) {
    if let Ok(end) = ProcessEnd::of(child) {
        end.reached().await;
    }
}
