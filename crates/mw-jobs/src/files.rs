//! The files that a job has wherever it runs: its start request and its log.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_config::{Roots, create_private_dir};
use mw_protocol::{Context, JobSpec, Result, WorkId};
use mw_store::Record;
use mw_text::log::{self, create_private};

use crate::best_effort::discard;

/// The start request, from which a queued job is started and any job restarted. It has the environment, which the database never gets.
pub struct SpecFile(PathBuf);

impl SpecFile {
    pub fn new(roots: &Roots, began_as: WorkId) -> Self {
        Self(roots.jobs_dir().join(format!("{began_as}.json")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, spec: &JobSpec) -> Result<()> {
        write(&self.0, &serde_json::to_vec(spec).cannot("encode the job")?)
    }

    /// Leaves the old one whole if it fails, since a queued job cannot run without.
    pub fn replace(&self, spec: &JobSpec) -> Result<()> {
        let next = Self(self.0.with_extension("next"));
        let rename = |()| {
            std::fs::rename(&next.0, &self.0).cannot(format_args!("replace {}", self.0.display()))
        };
        next.write(spec)
            .and_then(rename)
            .inspect_err(|_| next.remove())
    }

    pub fn read(&self) -> Result<JobSpec> {
        let read = || Ok::<_, io::Error>(serde_json::from_slice(&std::fs::read(&self.0)?)?);
        read().cannot(format_args!("read {}", self.0.display()))
    }

    pub fn remove(&self) {
        discard(&self.0);
    }
}

/// What came of opening or reading a file. None if the file does not exist.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Opens a log for reading it as text.
pub fn open_log(record: &Record) -> io::Result<log::Reader> {
    Ok(log::Reader::open(&record.log)?.with_tty(record.work.has_tty()))
}

/// The length of all the output so far, including what was cut from the log.
pub fn output_bytes(log: &Path) -> u64 {
    log::Reader::open(log).map_or(0, |log| log.end())
}

/// How much of the disk a file takes, which is whole blocks.
pub fn disk_bytes(file: &Path) -> u64 {
    std::fs::metadata(file).map_or(0, |file| file.blocks() * 512)
}

/// How much of the disk a log takes, with its times.
pub fn log_disk_bytes(log: &Path) -> u64 {
    match disk_bytes(log) {
        0 => 0,
        bytes => bytes + disk_bytes(&log::times_path(log)),
    }
}

/// When a job last printed something. None if it has not, or if its log has no times.
pub fn last_output_at(log: &Path) -> Option<Timestamp> {
    log::Times::open(log)?.last()
}

/// Removes a log and its times, and the files that may have been about to replace them.
pub fn remove_log(log: &Path) {
    for extension in ["out", "next", "times", "times.next"] {
        discard(log.with_extension(extension));
    }
}

/// Writes a file that only the user can read, and makes its directory if need be.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let file =
        create_private(path).or_else(|_| create_parent(path).and_then(|()| create_private(path)));
    file.and_then(|mut file| file.write_all(bytes))
        .cannot(format_args!("write {}", path.display()))
}

/// Makes the directory that a file is to be in.
pub fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private_dir)
}
