//! The daemon's socket, and the link by which clients find it.

use std::fs::{self, File};
use std::io;
use std::time::SystemTime;

use mw_config::Roots;
use mw_jobs::best_effort::{OrWarn, discard};
use mw_protocol::{Context, Error, Result};
use mw_sys::socket;
use tokio::net::{UnixListener, UnixStream};

pub struct Listener {
    roots: Roots,
    socket: UnixListener,
    /// Locked, so that the daemon of another data root cannot take our sockets' names.
    runtime_dir: File,
}

impl Listener {
    pub fn open(roots: &Roots) -> Result<Self> {
        roots.runtime.prepare()?;
        let runtime_dir = lock_runtime_root(roots)?;
        let (path, link) = (roots.socket(), roots.socket_link());
        let socket = socket::bind(&path)
            .and_then(UnixListener::from_std)
            .cannot(format_args!("listen at {}", path.display()))?;
        if roots.data.path != roots.runtime.path
            && fs::read_link(&link).ok().as_ref() != Some(&path)
        {
            discard(&link);
            std::os::unix::fs::symlink(&path, &link)
                .cannot(format_args!("create {}", link.display()))?;
        }
        // Clients that wait for a daemon, but may not start one, watch for this.
        File::open(roots.daemon_lock())
            .and_then(|lock| {
                lock.set_times(
                    fs::FileTimes::new()
                        .set_modified(SystemTime::now())
                        .set_accessed(SystemTime::now()),
                )
            })
            .or_warn("touch the lock file");
        Ok(Self {
            roots: roots.clone(),
            socket,
            runtime_dir,
        })
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.socket.accept().await?.0)
    }

    /// Makes the socket reachable again, if it has been deleted.
    pub fn reopen(&mut self) -> Result<()> {
        if !self.roots.socket_link().exists() {
            self.runtime_dir.unlock().or_warn("unlock the runtime root");
            *self = Self::open(&self.roots)?;
        }
        Ok(())
    }

    /// Removes socket and link, which tells waiting clients not to start another daemon.
    pub fn retire(self) {
        discard(self.roots.socket_link());
        discard(self.roots.socket());
    }
}

/// Fails if the daemon of another data root has the runtime root.
pub fn lock_runtime_root(roots: &Roots) -> Result<File> {
    let runtime = roots.runtime.path.display();
    let runtime_dir = File::open(&roots.runtime.path).cannot(format_args!("open {runtime}"))?;
    // The data root is locked already, by this very process.
    let is_the_data_root =
        roots.runtime.path.canonicalize().ok() == roots.data.path.canonicalize().ok();
    if !is_the_data_root && runtime_dir.try_lock().is_err() {
        return Err(Error::conflict(format!(
            "the daemon of another data directory is using {runtime}"
        ))
        .hint("give this one a runtime directory of its own, with MW_RUNTIME_DIR or MW_HOME"));
    }
    Ok(runtime_dir)
}
