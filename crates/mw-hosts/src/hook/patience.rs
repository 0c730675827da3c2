//! Giving up on work that a host is waiting for.

use std::sync::mpsc;
use std::time::Duration;

use mw_protocol::{Context, Error, Result};

/// Work that is late is abandoned, and ends with the process. Its stack has room for the shell's parser.
pub fn within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, done) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(64 << 20);
    worker
        .spawn(move || drop(sender.send(work())))
        .cannot("start a thread")?;
    done.recv_timeout(patience)
        .map_err(|_| Error::failed("the hook took too long, so it has nothing to say"))?
}
