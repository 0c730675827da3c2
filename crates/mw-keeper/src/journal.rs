//! The journal: what happened to a job, as lines of JSON that only its keeper appends.
//!
//! The file is created before the command runs, and removed again if it could not be run. So a
//! dead keeper without a journal never ran its command.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::remote::Afar;
use mw_protocol::{Activity, Consumption, Exit, JobId, Leftover, Lifetime, State};
use mw_sys::process::ProcessId;
use mw_text::lines::Matches;
use rustix::fs::FallocateFlags;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// Disk space kept ahead of the last entry, so that a full disk still has room for the end.
const RESERVE_BYTES: u64 = 3 << 10;
/// While the disk is full, entries wait in memory up to this size. Beyond it only the end does.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;
/// What stays of the part that the database has taken. A power cut can undo its last transactions.
const KEPT_BEHIND_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalEntry {
    /// The first line.
    Version(u32),
    Started {
        at: Timestamp,
        pid: u32,
        process: Option<ProcessId>,
        /// So that it can be found after the loss of the database.
        keeper: Option<ProcessId>,
        deadline: Option<Timestamp>,
    },
    /// The first write to the log failed. The end has the total.
    OutputLost {
        bytes: u64,
    },
    Lines(Matches),
    WaitsForInput(Prompt),
    /// A signal has halted the command.
    Suspended,
    /// It no longer waits for input, or is no longer suspended.
    Resumed,
    Paused,
    /// The time limit has moved by as long as the pause was.
    Unpaused {
        deadline: Option<Timestamp>,
    },
    /// It has printed nothing, and done next to nothing, for as long as its stall limit.
    Stalled(Activity),
    /// It prints or computes again.
    Unstalled,
    /// It has little of its time limit left.
    NearLimit,
    LimitChanged {
        deadline: Option<Timestamp>,
    },
    /// The call is this job from now on.
    Moved {
        at: Timestamp,
        job: JobId,
        deadline: Timestamp,
        lifetime: Lifetime,
    },
    /// The command has met its ready condition.
    Ready,
    /// The command has ended, and will be run again after a pause.
    Restarting {
        at: Timestamp,
        exit: Exit,
    },
    Restarted {
        at: Timestamp,
        attempt: u32,
        pid: u32,
        process: Option<ProcessId>,
        /// Where in the log this attempt's output begins.
        position: u64,
    },
    /// How a run stands that has no keeper on this machine. The daemon makes this entry, and no journal file has it.
    Afar(Afar),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Timestamp,
    #[serde(flatten)]
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    pub output_bytes: u64,
    pub lost_bytes: u64,
    pub leftovers: Vec<Leftover>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumption: Option<Consumption>,
    /// Only in the end that a daemon makes for a keeper that is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_alive_at: Option<Timestamp>,
}

impl Ending {
    /// An end of which nothing else is known.
    pub fn new(at: Timestamp, state: State) -> Self {
        Self {
            at,
            state,
            stop_reason: None,
            output_bytes: 0,
            lost_bytes: 0,
            leftovers: Vec::new(),
            notes: Vec::new(),
            consumption: None,
            last_alive_at: None,
        }
    }
}

/// How a command waits for input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    /// The terminal does not echo, as for a password.
    pub secret: bool,
    /// It can do nothing else meanwhile. A program that only listens may be at work all the same.
    pub blocks: bool,
    /// A person has just typed at the terminal, and sees it.
    pub attended: bool,
    /// It takes single keys, as a watch mode does, and not lines.
    #[serde(default)]
    pub takes_keys: bool,
}

pub(crate) struct Writer {
    path: PathBuf,
    file: File,
    length: u64,
    unwritten: Vec<u8>,
}

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut writer = Self {
            path: path.to_owned(),
            file: mw_text::log::create_private(path)?,
            length: 0,
            unwritten: Vec::new(),
        };
        writer.push(&JournalEntry::Version(VERSION));
        writer.flush().map(|()| writer)
    }

    /// Puts the file back if it has been deleted.
    pub fn restore(&mut self) -> io::Result<()> {
        mw_text::log::put_back(&mut self.file, &self.path)
    }

    /// Queues an entry for the next [`Self::flush`].
    pub fn push(&mut self, entry: &JournalEntry) {
        if self.unwritten.len() > MAX_UNWRITTEN_BYTES && !matches!(entry, JournalEntry::Ended(_)) {
            return;
        }
        if serde_json::to_writer(&mut self.unwritten, entry).is_ok() {
            self.unwritten.push(b'\n');
        }
    }

    /// The offset after everything pushed so far.
    pub fn end(&self) -> u64 {
        self.length + self.unwritten.len() as u64
    }

    pub fn is_behind(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// Writes the queued entries.
    ///
    /// After a failure the same bytes go to the same place next time, so nothing is doubled.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.unwritten, self.length)?;
        self.length += self.unwritten.len() as u64;
        self.unwritten.clear();
        // The first block comes with the first write, and most journals never need a second.
        if self.length + RESERVE_BYTES > 4096 {
            // Without the reserve, the end waits until the disk has room.
            let _ = rustix::fs::fallocate(
                &self.file,
                FallocateFlags::KEEP_SIZE,
                self.length,
                RESERVE_BYTES,
            );
        }
        Ok(())
    }
}

/// The entries from `offset` on, and the offset after them.
pub fn read(path: &Path, offset: u64) -> io::Result<(Vec<JournalEntry>, u64)> {
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(offset))?;
    parse(file).map(|(entries, length)| (entries, offset + length))
}

/// Reads entries, and returns them with their length. An unfinished last line is left for next time, and a damaged line is passed over.
pub fn parse(mut file: impl BufRead) -> io::Result<(Vec<JournalEntry>, u64)> {
    let (mut entries, mut line, mut offset) = (Vec::new(), Vec::new(), 0);
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        offset += line.len() as u64;
        // Where the file was truncated under its keeper, zeros come before the next entry.
        let whole = line.rsplit(|&byte| byte == 0).next().unwrap_or_default();
        entries.extend(serde_json::from_slice::<JournalEntry>(whole));
        line.clear();
    }
    Ok((entries, offset))
}

/// What the job last waited for, if its journal can be read and still says so.
pub fn last_prompt(path: &Path) -> Option<Prompt> {
    let from = path
        .metadata()
        .ok()?
        .len()
        .saturating_sub(KEPT_BEHIND_BYTES);
    read(path, from)
        .ok()?
        .0
        .into_iter()
        .rev()
        .find_map(|entry| match entry {
            JournalEntry::WaitsForInput(prompt) => Some(prompt),
            _ => None,
        })
}

/// Gives back the disk space of entries that were stored long ago. Offsets stay as they are.
pub fn release(path: &Path, stored_offset: u64) {
    if let Some(length @ 1..) = stored_offset.checked_sub(KEPT_BEHIND_BYTES)
        && let Ok(file) = File::options().write(true).open(path)
    {
        // A file system that has no holes keeps the entries.
        let _ = rustix::fs::fallocate(
            file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            4096,
            length,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_sees_each_whole_entry_once_wherever_the_file_ends() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let mut writer = Writer::create(&path).unwrap();
        writer.push(&JournalEntry::OutputLost { bytes: 7 });
        writer.flush().unwrap();
        let whole = std::fs::read(&path).unwrap();
        for length in 0..whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            let (mut entries, offset) = read(&path, 0).unwrap();
            std::fs::write(&path, &whole).unwrap();
            entries.extend(read(&path, offset).unwrap().0);
            assert_eq!(
                entries,
                [
                    JournalEntry::Version(VERSION),
                    JournalEntry::OutputLost { bytes: 7 }
                ]
            );
        }
    }
}
