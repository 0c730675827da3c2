//! One daemon for each data root.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use mw_config::Roots;
use mw_protocol::{Context, Error, Result};
use mw_sys::process::ProcessId;
use mw_sys::{socket, system};

/// The waits between attempts double up to a second, and add up to about twenty.
const ATTEMPTS: u32 = 30;
const ATTEMPTS_BEFORE_GIVING_WAY: u32 = 9;

/// Takes the lock, or returns none once its owner is seen to answer.
///
/// The directory is locked too, since the file could be deleted under a daemon that is not able to notice.
pub fn acquire(roots: &Roots) -> Result<Option<[File; 2]>> {
    let directory =
        File::open(&roots.data.path).cannot(format_args!("open {}", roots.data.path.display()))?;
    let path = roots.daemon_lock();
    let open = OpenOptions::new()
        .create(true)
        .write(true)
        .truncate(false)
        .mode(0o600)
        .open(&path);
    let file = open.cannot(format_args!("open {}", path.display()))?;
    for attempt in 0..ATTEMPTS {
        // A network file system locks no directories.
        let lock_directory = || {
            directory.try_lock().or_else(|error| match error {
                TryLockError::WouldBlock => Err(error),
                TryLockError::Error(_) => Ok(()),
            })
        };
        match file.try_lock().and_then(|()| lock_directory()) {
            Ok(()) => {
                // Padded rather than truncated, so that it can be rewritten on a full disk.
                let identity = ProcessId::of(std::process::id())
                    .map(String::from)
                    .unwrap_or_default();
                // The lock holds without it. It only names us to others.
                let _ = file.write_all_at(format!("{identity:<47}\n").as_bytes(), 0);
                if system::is_on_the_network(&roots.data.path) {
                    mw_config::replace_file(&roots.machine_file(), system::machine().as_bytes())?;
                }
                return Ok(Some([file, directory]));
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
            // A daemon that has just taken the lock has yet to replace its predecessor's name.
            if attempt >= ATTEMPTS_BEFORE_GIVING_WAY && !owner.is_of_this_boot() {
                let message = format!(
                    "a daemon on another machine is using {}",
                    roots.data.path.display()
                );
                return Err(
                    Error::conflict(message).hint("set MW_HOME to a directory on a local disk")
                );
            }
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
