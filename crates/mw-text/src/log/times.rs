//! When each part of a log was printed. The times are in a file beside the log, which stays plain output.
//!
//! The file is a row of *marks*, each a position in the stream and the time at which the output got
//! there. It is made of blocks, so that a reader can search it by halving. A block begins with one
//! whole mark, as two numbers of 8 bytes. Each further mark is the step from the one before, as two
//! numbers of 7 bits to a byte. Zeros fill the rest of the block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::request::Period;
use rustix::fs::OFlags;

use super::{create_private, open_own, put_back};

const BLOCK_BYTES: u64 = 512;
/// Output that comes within this long of a mark shares that mark.
const GRAIN_MILLISECONDS: u64 = 10;
/// While the disk is full, this many marks wait in memory.
const MAX_UNWRITTEN: usize = 1024;
/// More than the marks of a full log can take.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The file that has the times of this log.
pub fn times_path(log: &Path) -> PathBuf {
    log.with_extension("times")
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Mark {
    position: u64,
    /// Since the Unix epoch.
    milliseconds: i64,
}

impl Mark {
    fn time(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.milliseconds).ok()
    }

    fn whole(self) -> Vec<u8> {
        [self.position.to_le_bytes(), self.milliseconds.to_le_bytes()].concat()
    }

    /// The step to this mark. It never begins with a zero. The clock may have been set back, so the lowest bit of the time is its sign.
    fn step_from(self, last: Self) -> Vec<u8> {
        let (mut bytes, elapsed) = (
            Vec::new(),
            self.milliseconds.wrapping_sub(last.milliseconds),
        );
        for mut number in [
            self.position.saturating_sub(last.position) + 1,
            (elapsed << 1 ^ elapsed >> 63).cast_unsigned(),
        ] {
            while number >= 0x80 {
                bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            bytes.push(number as u8);
        }
        bytes
    }

    /// The mark that the step at the start of `bytes` leads to, and the bytes after that step.
    fn next(self, mut bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut take = || {
            let length = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
            let digits = bytes.split_off(..length)?.iter().rev();
            Some(digits.fold(0, |number: u64, &digit| {
                number << 7 | u64::from(digit & 0x7f)
            }))
        };
        let (advance, elapsed) = (take()?.checked_sub(1)?, take()?);
        let elapsed = (elapsed >> 1).cast_signed() ^ -(elapsed & 1).cast_signed();
        let mark = Self {
            position: self.position.checked_add(advance)?,
            milliseconds: self.milliseconds.checked_add(elapsed)?,
        };
        Some((mark, bytes))
    }
}

/// The marks of one block, and how many of its bytes they take. A block that cannot be read has none.
fn read_block(file: &File, index: u64) -> (Vec<Mark>, u64) {
    let mut block = [0; BLOCK_BYTES as usize];
    let length = file.read_at(&mut block, index * BLOCK_BYTES).unwrap_or(0);
    let ([position, milliseconds, ..], _) = block[..length].as_chunks() else {
        return (Vec::new(), 0);
    };
    let mut last = Mark {
        position: u64::from_le_bytes(*position),
        milliseconds: i64::from_le_bytes(*milliseconds),
    };
    // A power cut can leave a block of zeros.
    if last.milliseconds == 0 {
        return (Vec::new(), 0);
    }
    let (mut marks, mut rest) = (vec![last], &block[16..length]);
    while let Some(next) = last.next(rest) {
        (last, rest) = next;
        marks.push(last);
    }
    (marks, (length - rest.len()) as u64)
}

fn count_blocks(file: &File) -> u64 {
    let length = file.metadata().map_or(0, |file| file.len());
    length.min(MAX_FILE_BYTES).div_ceil(BLOCK_BYTES)
}

/// How many blocks begin at or before a position.
fn blocks_up_to(file: &File, position: u64) -> u64 {
    let (mut low, mut high) = (0, count_blocks(file));
    while low < high {
        let middle = low.midpoint(high);
        if read_block(file, middle)
            .0
            .first()
            .is_some_and(|first| first.position <= position)
        {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// Writes the times of one log. The file is made with the first output.
pub(super) struct Recorder {
    path: PathBuf,
    file: Option<File>,
    length: u64,
    last_written: Option<Mark>,
    unwritten: Vec<Mark>,
}

impl Recorder {
    pub fn new(log: &Path) -> Self {
        Self {
            path: times_path(log),
            file: None,
            length: 0,
            last_written: None,
            unwritten: Vec::new(),
        }
    }

    /// Goes on with the times of an earlier run, if there are any.
    pub fn resume(log: &Path) -> Self {
        let mut recorder = Self::new(log);
        if let Ok(file) = open_own(&recorder.path, MAX_FILE_BYTES) {
            let index = count_blocks(&file).saturating_sub(1);
            let (marks, used) = read_block(&file, index);
            (recorder.length, recorder.last_written) =
                (index * BLOCK_BYTES + used, marks.last().copied());
            recorder.file = Some(file);
        }
        recorder
    }

    /// Notes that the output from this position on has come now. [`Self::flush`] writes that.
    pub fn note(&mut self, position: u64, now: Timestamp) {
        let mark = Mark {
            position,
            milliseconds: now.as_millisecond(),
        };
        let last = self.unwritten.last().or(self.last_written.as_ref());
        if last
            .is_none_or(|last| last.milliseconds.abs_diff(mark.milliseconds) >= GRAIN_MILLISECONDS)
        {
            // Without a byte in between, as on a full disk, the earlier mark says nothing.
            self.unwritten.pop_if(|last| last.position == position);
            self.unwritten.truncate(MAX_UNWRITTEN - 1);
            self.unwritten.push(mark);
        }
    }

    /// Forgets the marks of output that was lost.
    pub fn forget_from(&mut self, position: u64) {
        self.unwritten.retain(|mark| mark.position < position);
    }

    /// Writes the marks that wait. Those that the disk does not take wait on.
    pub fn flush(&mut self) {
        while let Some(&mark) = self.unwritten.first()
            && self.write(mark).is_ok()
        {
            self.unwritten.remove(0);
        }
    }

    fn write(&mut self, mark: Mark) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(create_private(&self.path)?),
        };
        let next_block = self.length.next_multiple_of(BLOCK_BYTES);
        let (offset, bytes) = match self.last_written.map(|last| mark.step_from(last)) {
            Some(step) if self.length + step.len() as u64 <= next_block => (self.length, step),
            _ => (next_block, mark.whole()),
        };
        file.write_all_at(&bytes, offset)?;
        (self.length, self.last_written) = (offset + bytes.len() as u64, Some(mark));
        Ok(())
    }

    /// Drops the blocks that are only about a range that has been cut from the log.
    pub fn cut(&mut self, gone: Range<u64>) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else {
            return Ok(());
        };
        let head_blocks = blocks_up_to(file, gone.start);
        let first_of_the_tail = blocks_up_to(file, gone.end).saturating_sub(1);
        if first_of_the_tail <= head_blocks {
            return Ok(());
        }
        let next_path = self.path.with_added_extension("next");
        let mut next = create_private(&next_path)?;
        file.rewind()?;
        io::copy(&mut file.take(head_blocks * BLOCK_BYTES), &mut next)?;
        file.seek(SeekFrom::Start(first_of_the_tail * BLOCK_BYTES))?;
        io::copy(&mut file, &mut next)?;
        std::fs::rename(next_path, &self.path)?;
        self.length -= (first_of_the_tail - head_blocks) * BLOCK_BYTES;
        self.file = Some(next);
        Ok(())
    }

    /// Puts the file back if it has been deleted.
    pub fn restore(&mut self) -> io::Result<()> {
        self.file
            .as_mut()
            .map_or(Ok(()), |file| put_back(file, &self.path))
    }

    /// Goes on beside a log that has another name.
    pub fn rename(&mut self, log: &Path) -> io::Result<()> {
        let earlier = std::mem::replace(&mut self.path, times_path(log));
        self.file
            .as_ref()
            .map_or(Ok(()), |_| std::fs::rename(earlier, &self.path))
    }
}

/// Reads the times of one log.
pub struct Times {
    file: File,
    /// The marks of the block that was read last, and the positions that they are about.
    marks: Vec<Mark>,
    covered: Range<u64>,
}

impl Times {
    /// None if the log has no times.
    pub fn open(log: &Path) -> Option<Self> {
        let file = super::open_without_following(&times_path(log), OFlags::RDONLY).ok()?;
        Some(Self {
            file,
            marks: Vec::new(),
            covered: 0..0,
        })
    }

    /// When the byte at this position was printed.
    pub fn at(&mut self, position: u64) -> Option<Timestamp> {
        if !self.covered.contains(&position) {
            let after = blocks_up_to(&self.file, position);
            let end = read_block(&self.file, after)
                .0
                .first()
                .map_or(u64::MAX, |next| next.position);
            self.marks = read_block(&self.file, after.checked_sub(1)?).0;
            self.covered = self.marks.first()?.position..end;
        }
        let count = self.marks.partition_point(|mark| mark.position <= position);
        self.marks[..count].last()?.time()
    }

    /// When the newest output was printed.
    pub fn last(&self) -> Option<Timestamp> {
        read_block(&self.file, count_blocks(&self.file).checked_sub(1)?)
            .0
            .last()?
            .time()
    }

    /// The first position whose byte was printed within a period. None if there is none yet.
    pub fn first_within(&self, period: Period, from: u64) -> Option<u64> {
        let first_block = blocks_up_to(&self.file, from).saturating_sub(1);
        let mut marks = (first_block..count_blocks(&self.file))
            .flat_map(|index| read_block(&self.file, index).0)
            .peekable();
        while let Some(mark) = marks.next() {
            let is_passed = marks.peek().is_some_and(|next| next.position <= from);
            if !is_passed && mark.time().is_some_and(|time| period.contains(time)) {
                return Some(mark.position.max(from));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
