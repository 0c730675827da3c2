//! Getting the queue onto the disk soon after each change, so that a power cut neither loses a job nor runs one twice.
//! No start waits for that.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mw_config::{Roots, Settings};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::best_effort::{OrWarn, unless_missing};
use crate::waiting::off_thread;

/// What changes within this long shares a flush.
const PAUSE: Duration = Duration::from_millis(200);
/// With more files than this, it is quicker to flush their whole file system.
const MAX_FILES: usize = 64;

/// Flushes the database, and the start requests of queued jobs.
pub struct Flusher {
    pub(crate) settings: Settings,
    pub(crate) pending: Pending,
}

#[derive(Default)]
pub(crate) struct Pending {
    files: Mutex<Vec<PathBuf>>,
    is_due: Notify,
}

impl Flusher {
    /// Has the database flushed, and a file before it.
    pub(crate) fn flush_soon(&self, file: Option<&Path>) {
        let mut files = self.pending.files.lock();
        if files.len() <= MAX_FILES {
            files.extend(file.map(Path::to_owned));
        }
        self.pending.is_due.notify_one();
    }

    /// Runs for as long as the daemon does.
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            self.pending.is_due.notified().await;
            tokio::time::sleep(PAUSE).await;
            let (roots, files) = (
                self.settings.roots().clone(),
                std::mem::take(&mut *self.pending.files.lock()),
            );
            off_thread(move || flush(&roots, &files))
                .await
                .or_warn("flush the queue to the disk");
        }
    }
}

fn flush(roots: &Roots, files: &[PathBuf]) -> io::Result<()> {
    if files.len() > MAX_FILES {
        return Ok(rustix::fs::syncfs(File::open(roots.jobs_dir())?)?);
    }
    // Never the database's own file: closing that would drop SQLite's locks.
    let write_ahead_log = roots.database().with_extension("db-wal");
    let directory = (!files.is_empty()).then(|| roots.jobs_dir());
    let mut paths = files.iter().chain(&directory).chain([&write_ahead_log]);
    paths.try_for_each(|path| unless_missing(File::open(path).and_then(|file| file.sync_all())))
}
