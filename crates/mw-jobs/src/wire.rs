//! Frames and process exits, for async code.

use std::io;
use std::os::fd::OwnedFd;

use mw_protocol::frame;
use mw_sys::process::ProcessId;
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// A Unix socket that carries frames.
pub struct Framed {
    stream: UnixStream,
    received: Vec<u8>,
}

impl Framed {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            received: Vec::new(),
        }
    }

    pub fn from_std(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self::new)
    }

    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.stream.write_all(&frame::encode(value)?).await
    }

    pub async fn send_json(&mut self, body: &str) -> io::Result<()> {
        self.stream
            .write_all(&frame::around(body.as_bytes())?)
            .await
    }

    /// Loses nothing when cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(value) = frame::take(&mut self.received)? {
                return Ok(value);
            }
            self.fill().await?;
        }
    }

    /// Returns when the other side hangs up, or sends far more than it should before an answer.
    pub async fn closed(&mut self) {
        while self.received.len() <= frame::MAX_BYTES && self.fill().await.is_ok() {}
    }

    async fn fill(&mut self) -> io::Result<()> {
        // Memory is taken only once there is something to read: most connections are idle.
        self.stream.readable().await?;
        self.received.reserve(1 << 10);
        match self.stream.read_buf(&mut self.received).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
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
    pub fn was_long_ago(&self) -> bool {
        self.0.is_none()
    }

    /// Also reaps the process, if it is our child.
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
