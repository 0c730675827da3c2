//! One daemon for each data root.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use mw_config::Roots;
use mw_protocol::{Context, Error, Result};
use mw_sys::process::ProcessId;
use mw_sys::socket;

/// The waits between attempts double up to a second, and add up to about twenty.
const ATTEMPTS: u32 = 30;

/// Takes the lock, or returns none once its owner is seen to answer.
pub fn acquire(roots: &Roots) -> Result<Option<File>> {
    let path = roots.daemon_lock();
    let open = OpenOptions::new()
        .create(true)
        .write(true)
        .truncate(false)
        .mode(0o600)
        .open(&path);
    let file = open.cannot(format_args!("open {}", path.display()))?;
    for attempt in 0..ATTEMPTS {
        match file.try_lock() {
            Ok(()) => {
                // Padded rather than truncated, so that it can be rewritten on a full disk.
                let identity = ProcessId::of(std::process::id())
                    .map(String::from)
                    .unwrap_or_default();
                // The lock holds without it. It only names us to others.
                let _ = file.write_all_at(format!("{identity:<47}\n").as_bytes(), 0);
                return Ok(Some(file));
            }
            Err(TryLockError::WouldBlock) if socket::connect(&roots.socket_link()).is_ok() => {
                return Ok(None);
            }
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => {
                return Err(Error::because(
                    format_args!("lock {}", path.display()),
                    error,
                ));
            }
        }
        // The owner is starting, or stopping, or has lost its socket.
        if let Some(owner) = ProcessId::named_in(&roots.daemon_lock()) {
            // It may have ended already.
            let _ = owner.signal(socket::REBIND_SIGNAL);
        }
        std::thread::sleep(Duration::from_millis(1 << attempt.min(10)));
    }
    let owner = ProcessId::named_in(&roots.daemon_lock())
        .map_or("another process".to_owned(), |owner| {
            format!("process {}", owner.pid)
        });
    Err(Error::failed(format!(
        "{owner} holds {} but does not answer",
        path.display()
    ))
    .hint("end that process; running jobs carry on"))
}
