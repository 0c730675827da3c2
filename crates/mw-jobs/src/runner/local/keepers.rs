//! New keepers. One is kept ready, which takes loading a program out of every start.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::{Context, Result};
use mw_sys::process::ProcessId;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::wire::{Framed, reap};

/// A quick job gets the processors to itself.
const REPLACE_AFTER: Duration = Duration::from_millis(25);

pub struct Keepers {
    program: PathBuf,
    data_root: PathBuf,
    spare: Mutex<Option<(ProcessId, Framed)>>,
    replacing: Mutex<Option<JoinHandle<()>>>,
}

impl Keepers {
    pub fn new(program: PathBuf, data_root: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            program,
            data_root,
            spare: Mutex::default(),
            replacing: Mutex::default(),
        })
    }

    /// A keeper that waits for its launch on this link, and exits if the link closes first.
    pub fn take(self: &Arc<Self>) -> Result<(ProcessId, Framed)> {
        let keepers = Arc::clone(self);
        let replacing = tokio::spawn(async move {
            tokio::time::sleep(REPLACE_AFTER).await;
            keepers.replenish();
        });
        if let Some(earlier) = self.replacing.lock().replace(replacing) {
            earlier.abort();
        }
        match self.spare.lock().take() {
            Some(spare) if spare.0.is_alive() => return Ok(spare),
            Some((dead, _)) => drop(tokio::spawn(reap(dead))),
            None => {}
        }
        self.spawn()
            .cannot(format_args!("start {}", self.program.display()))
    }

    pub fn replenish(&self) {
        let mut spare = self.spare.lock();
        if spare.is_none() {
            *spare = self.spawn().ok();
        }
    }

    fn spawn(&self) -> io::Result<(ProcessId, Framed)> {
        let (ours, theirs) = UnixStream::pair()?;
        let link = Framed::from_std(ours)?;
        let keeper = Command::new(&self.program)
            // Not read by the keeper. It tells a client below it whose keeper this is.
            .arg(&self.data_root)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let keeper =
            ProcessId::of(keeper.id()).ok_or_else(|| io::Error::other("/proc does not show it"))?;
        Ok((keeper, link))
    }
}
