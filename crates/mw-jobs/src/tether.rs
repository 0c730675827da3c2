//! Running a helper of the daemon's own, such as an MCP server, so that nothing of it outlives its use.
//!
//! [`mw_keeper::tether`] is the process that sees to that.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use mw_keeper::tether::ARGUMENT;
use mw_protocol::{OsText, ProcessEnv};
use mw_sys::process::ProcessId;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::processes::{identify, reap};

/// Starts helpers.
#[derive(Clone)]
pub struct Tethers {
    pub keeper_program: PathBuf,
}

/// A helper that runs. Dropping this ends it.
pub struct Tethered(ProcessId);

impl Tethers {
    /// Starts a helper whose stdin and stdout are the socket that this returns.
    pub fn spawn(
        &self,
        argv: &[OsText],
        process_env: &ProcessEnv,
    ) -> io::Result<(Tethered, UnixStream)> {
        self.start(argv, process_env, |socket| Ok(socket.try_clone()?.into()))
    }

    /// What a helper prints, up to `max_bytes`. It gets no input.
    pub async fn output(
        &self,
        argv: &[OsText],
        process_env: &ProcessEnv,
        max_bytes: u64,
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        let (_helper, socket) = self.start(argv, process_env, |_| Ok(Stdio::null()))?;
        let mut printed = Vec::new();
        tokio::time::timeout(timeout, socket.take(max_bytes).read_to_end(&mut printed)).await??;
        Ok(printed)
    }

    /// Call it on the daemon's own thread, since the tether ends with the thread that has started it.
    fn start(
        &self,
        argv: &[OsText],
        process_env: &ProcessEnv,
        stdin: impl FnOnce(&OwnedFd) -> io::Result<Stdio>,
    ) -> io::Result<(Tethered, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let theirs = OwnedFd::from(theirs);
        // The tether changes the directory itself, since a network file system may not answer.
        let child = Command::new(&self.keeper_program)
            .arg0("mw-tether")
            .args([
                ARGUMENT,
                &std::process::id().to_string(),
                &process_env.umask.to_string(),
            ])
            .arg(&process_env.cwd)
            .args(argv)
            .env_clear()
            .envs(&process_env.env)
            .stdin(stdin(&theirs)?)
            .stdout(theirs)
            .stderr(Stdio::null())
            .spawn()?;
        let tether = identify(&child)?;
        tokio::spawn(reap(tether));
        Ok((Tethered(tether), UnixStream::from_std(ours)?))
    }
}

impl Tethered {
    /// Whether anything of the helper is left.
    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// Ends the helper, and returns when nothing of it is left.
    pub async fn end(self) {
        let tether = self.0;
        drop(self);
        reap(tether).await;
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // This fails only if it has ended already.
        let _ = self.0.signal(Signal::TERM);
    }
}
