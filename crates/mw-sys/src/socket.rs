//! Unix sockets at paths of any length.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

/// Asks a daemon or keeper to bind its socket again, after the runtime directory was deleted.
/// Its default action is nothing, so it is safe to send to a process that is still starting.
pub const REBIND_SIGNAL: Signal = Signal::URG;

const MAX_PATH_BYTES: usize = 107;

/// Connects to the socket at `path`.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    through_directory(path, |path| UnixStream::connect(path))
}

/// Listens at `path`, replacing a stale socket. The socket is 0600 and does not block.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    // If one is there and cannot be removed, binding says so.
    let _ = std::fs::remove_file(path);
    let listener = through_directory(path, |path| UnixListener::bind(path))?;
    rustix::fs::chmod(path, Mode::RUSR | Mode::WUSR)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn through_directory<T>(path: &Path, action: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let directory =
                rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            action(&crate::paths::of_descriptor(&directory).join(name))
        }
        _ => action(path),
    }
}
