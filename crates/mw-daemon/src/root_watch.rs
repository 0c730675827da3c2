//! Noticing that the data root has been taken from under the daemon.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mw_config::Roots;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// Returns once the lock or the database is no longer the file that it is now. No client could
/// find this daemon then, and another could start beside it.
pub async fn until_lost(roots: &Roots) {
    if let Err(error) = watch(roots).await {
        tracing::warn!("cannot watch the data root: {error}");
        std::future::pending::<()>().await;
    }
}

async fn watch(roots: &Roots) -> io::Result<()> {
    let inode = |path: &Path| match path.metadata() {
        Ok(file) => Ok(Some(file.ino())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    };
    let files = || io::Result::Ok([inode(&roots.daemon_lock())?, inode(&roots.database())?]);
    let (ours, events) = (
        files()?,
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
    );
    let leaving =
        WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO | WatchFlags::MOVE_SELF;
    inotify::add_watch(&events, &roots.data.path, leaving)?;
    if let Some(home) = roots.data.path.parent() {
        inotify::add_watch(&events, home, WatchFlags::MOVE_SELF)?;
    }
    let (mut events, mut unread) = (Receiver::from_owned_fd_unchecked(events)?, [0; 1024]);
    while !ours.contains(&None) && files()? == ours && events.read(&mut unread).await? > 0 {}
    Ok(())
}
