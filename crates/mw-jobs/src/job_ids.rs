//! The highest id that a job has had, in a file of its own, so that no damage to the database has an id given out twice.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use mw_config::Roots;
use mw_protocol::{Context, JobId, Result};
use mw_sys::process::ProcessId;

use crate::best_effort::OrWarn;
use crate::waiting::off_thread;

/// No start waits for the disk, so the file is flushed only once in so many ids.
const FLUSH_EVERY: i64 = 20;
/// After a power cut, this many are passed over, since they may have been given out.
const MARGIN: i64 = 200;
/// Stands in the file in place of a daemon that has exited in good order.
const NOBODY: &str = "-";

/// The file holds the id, and the daemon that gives out the next ones.
pub struct JobIds {
    file: Arc<File>,
    highest: AtomicI64,
    daemon: String,
}

impl JobIds {
    pub fn open(roots: &Roots) -> Result<Self> {
        let path = roots.last_job_file();
        let file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .mode(0o600)
            .open(&path);
        let file = file.cannot(format_args!("open {}", path.display()))?;
        let ids = Self {
            file: Arc::new(file),
            highest: highest_given(&std::fs::read_to_string(&path).unwrap_or_default()).into(),
            daemon: ProcessId::of(std::process::id())
                .map(String::from)
                .unwrap_or_default(),
        };
        ids.write(&ids.daemon);
        ids.flush();
        Ok(ids)
    }

    /// No id above this has been given out.
    pub fn highest(&self) -> JobId {
        JobId(self.highest.load(Relaxed))
    }

    /// Notes that an id is in use.
    pub fn note(&self, id: JobId) {
        let before = self.highest.fetch_max(id.0, Relaxed);
        if before < id.0 {
            self.write(&self.daemon);
            if before / FLUSH_EVERY != id.0 / FLUSH_EVERY {
                self.flush();
            }
        }
    }

    /// Notes that this daemon gives out no more.
    pub fn close(&self) {
        self.write(NOBODY);
    }

    /// In place and at one length, so that it works on a full disk.
    fn write(&self, daemon: &str) {
        let line = format!("{:<20} {daemon:<47}\n", self.highest().to_string());
        self.file
            .write_all_at(line.as_bytes(), 0)
            .or_warn("note the last job's id");
    }

    fn flush(&self) {
        let file = Arc::clone(&self.file);
        tokio::spawn(off_thread(move || {
            file.sync_data().or_warn("flush the last job's id");
        }));
    }
}

fn highest_given(line: &str) -> i64 {
    let mut words = line.split_whitespace();
    let noted = words.next().and_then(|id| id.parse::<JobId>().ok());
    let daemon = words
        .next()
        .and_then(|daemon| daemon.parse::<ProcessId>().ok());
    let was_cut_off = daemon.is_some_and(|daemon| !daemon.is_of_this_boot());
    noted.map_or(0, |id| id.0) + if was_cut_off { MARGIN } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_passed_over_only_if_the_machine_went_down_under_a_daemon() {
        let ours = ProcessId::of(std::process::id()).unwrap();
        for (line, highest) in [
            ("", 0),
            ("j7 -", 7),
            (&format!("j7 {ours}"), 7),
            ("j7 9-9-00000000", 207),
            ("\0\0", 0),
        ] {
            assert_eq!(highest_given(line), highest, "{line}");
        }
    }
}
