//! New keepers. One is kept ready, which takes loading a program out of every start.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::{Context, Result, WorkId};
use mw_sys::cgroup::Cgroup;
use mw_sys::process::ProcessId;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use super::scope::Scope;
use crate::processes::{identify, reap};
use crate::wire::Framed;

/// A quick job gets the processors to itself.
const REPLACE_AFTER: Duration = Duration::from_millis(25);

/// Together they take a quarter of what the kernel allows a user by default. Past that allowance, all of the user's new pipes are tiny.
const MAX_LARGE_PIPES: usize = 16;

pub struct Keepers {
    program: PathBuf,
    data_root: PathBuf,
    scope: Option<Scope>,
    spare: Mutex<Option<(ProcessId, Framed)>>,
    replacing: Mutex<Option<JoinHandle<()>>>,
    large_pipes: Arc<Semaphore>,
}

impl Keepers {
    pub fn new(program: PathBuf, data_root: PathBuf, scope: Option<Scope>) -> Arc<Self> {
        tokio::spawn(continue_suspended_keepers());
        Arc::new(Self {
            large_pipes: Arc::new(Semaphore::new(MAX_LARGE_PIPES)),
            program,
            data_root,
            scope,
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

    /// The cgroup that a keeper is to make for its job, if jobs have any.
    pub fn cgroup_for(&self, job: WorkId, keeper: ProcessId) -> Option<Cgroup> {
        Some(
            self.scope
                .as_ref()?
                .cgroup
                .child(&format!("{job}-{}", keeper.pid)),
        )
    }

    /// Leave to give one more job a large pipe.
    pub fn large_pipe(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.large_pipes).try_acquire_owned().ok()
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
            .args(self.scope.as_ref().map(|scope| scope.cgroup.path()))
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let keeper = identify(&keeper)?;
        Ok((keeper, link))
    }
}

/// A job can suspend its own keeper, which would then see neither its output nor its end.
async fn continue_suspended_keepers() {
    let Ok(mut children_changed) = signal(SignalKind::child()) else {
        return;
    };
    while children_changed.recv().await.is_some() {
        while let Some(child) = mw_sys::signals::next_suspended_child() {
            if let Some(keeper) =
                mw_sys::process::stat(child).filter(|stat| stat.comm == mw_keeper::PROGRAM)
            {
                // It may have been killed meanwhile.
                let _ = ProcessId::from(&keeper).signal(rustix::process::Signal::CONT);
            }
        }
    }
}
