//! Writes the log. No failure of the disk reaches the job: it costs output, which is counted.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags};

use super::times::Recorder;
use super::{LIMITS, Limits, Reader, create_private, cut_line, open_own, put_back};

/// How long a full log may lag behind the job; and for how long, if a whole tail goes by in that time.
const CUT_DELAY: Duration = Duration::from_millis(100);
const CUT_DELAY_IN_A_FLOOD: Duration = Duration::from_secs(1);

/// Writes one log, and keeps it within its bounds.
pub struct Writer {
    path: PathBuf,
    limits: Limits,
    file: File,
    file_bytes: u64,
    end: u64,
    overflow: Option<Overflow>,
    lost_bytes: u64,
    first_byte: Option<u8>,
    times: Recorder,
}

/// A cut copies head and tail to a new file, which a flood would need hundreds of times a
/// second. So once the log is full, output circles in an unnamed file of the tail's size for a
/// moment, and one cut then keeps whatever is newest.
struct Overflow {
    ring: File,
    bytes: u64,
    began_at: Instant,
    lap_began_at: Instant,
}

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::with_limits(path, LIMITS)
    }

    /// Goes on with the log of an earlier run. If that is gone, or is not ours any more, a new one takes its place.
    pub fn resume(path: &Path) -> io::Result<Self> {
        let reopen = || {
            let file = open_own(path, LIMITS.most)?;
            let mut first = [0];
            io::Result::Ok(Self {
                file_bytes: file.metadata()?.len(),
                times: Recorder::resume(path),
                end: Reader::open(path)?.end(),
                first_byte: file.read_exact_at(&mut first, 0).ok().map(|()| first[0]),
                ..Self::around(file, path, LIMITS)
            })
        };
        reopen().or_else(|_| Self::create(path))
    }

    pub(super) fn with_limits(path: &Path, limits: Limits) -> io::Result<Self> {
        Ok(Self::around(create_private(path)?, path, limits))
    }

    fn around(file: File, path: &Path, limits: Limits) -> Self {
        Self {
            path: path.to_owned(),
            limits,
            file,
            file_bytes: 0,
            end: 0,
            overflow: None,
            lost_bytes: 0,
            first_byte: None,
            times: Recorder::new(path),
        }
    }

    /// Whether the last line has no line break yet.
    pub fn is_in_mid_line(&self) -> bool {
        let mut last = [0];
        self.file_bytes > 0
            && self
                .file
                .read_exact_at(&mut last, self.file_bytes - 1)
                .is_ok()
            && last != *b"\n"
    }

    /// The position up to which readers can see.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn lost_bytes(&self) -> u64 {
        self.lost_bytes
    }

    /// Whether someone has emptied the file. Call [`Self::restore`] first.
    pub fn was_emptied(&self) -> bool {
        let mut found = [0];
        self.file.read_exact_at(&mut found, 0).is_ok() && found == [0] && self.first_byte != Some(0)
    }

    /// When [`Self::cut`] is due.
    pub fn alarm(&self) -> Option<Instant> {
        self.overflow.as_ref().map(|overflow| {
            (overflow.lap_began_at + CUT_DELAY).min(overflow.began_at + CUT_DELAY_IN_A_FLOOD)
        })
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.append_at(bytes, Timestamp::now());
    }

    pub(super) fn append_at(&mut self, mut bytes: &[u8], now: Timestamp) {
        let in_the_overflow = self.overflow.as_ref().map(|overflow| overflow.bytes);
        self.times
            .note(self.end + in_the_overflow.unwrap_or(0), now);
        // The time comes first, so that no reader finds output without one. The overflow may yet be lost.
        if in_the_overflow.is_none() {
            self.times.flush();
        }
        while !bytes.is_empty() {
            match self.write_some(bytes) {
                Ok(written @ 1..) => bytes = &bytes[written..],
                Ok(0) | Err(_) => return self.lost_bytes += bytes.len() as u64,
            }
        }
    }

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let at_most = |room: u64| &bytes[..bytes.len().min(room as usize)];
        if self.overflow.is_none() && self.file_bytes < self.limits.most {
            let written = self
                .file
                .write_at(at_most(self.limits.most - self.file_bytes), self.file_bytes)?;
            self.first_byte = self.first_byte.or(bytes.first().copied());
            self.file_bytes += written as u64;
            self.end += written as u64;
            return Ok(written);
        }
        let tail = self.limits.tail;
        let overflow = self.overflow()?;
        let offset = overflow.bytes % tail;
        if offset == 0 {
            overflow.lap_began_at = Instant::now();
        }
        let written = overflow.ring.write_at(at_most(tail - offset), offset)?;
        overflow.bytes += written as u64;
        Ok(written)
    }

    fn overflow(&mut self) -> io::Result<&mut Overflow> {
        match &mut self.overflow {
            Some(overflow) => Ok(overflow),
            none => {
                let path = self.path.with_extension("next");
                let ring = create_private(&path)?;
                std::fs::remove_file(path)?;
                let now = Instant::now();
                Ok(none.insert(Overflow {
                    ring,
                    bytes: 0,
                    began_at: now,
                    lap_began_at: now,
                }))
            }
        }
    }

    /// The position of the next byte. Readers may not see that far until the next cut.
    pub fn position(&self) -> u64 {
        self.end + self.overflow.as_ref().map_or(0, |overflow| overflow.bytes)
    }

    /// For a copy of another log: leaves out what was cut from that one. Append that log's whole tail before the next cut.
    pub fn skip_to(&mut self, position: u64) -> io::Result<()> {
        let (gap, tail) = (position.saturating_sub(self.position()), self.limits.tail);
        if gap == 0 {
            return Ok(());
        }
        if self.end < self.limits.head || position >= 1 << 62 {
            return Err(io::Error::other("no log is cut there"));
        }
        let overflow = self.overflow()?;
        overflow.ring.set_len(tail)?;
        overflow.bytes += gap;
        Ok(())
    }

    /// Puts the log back if it has been deleted or moved, as by a job that empties its scratch directory.
    pub fn restore(&mut self) -> io::Result<()> {
        let found = self.file.metadata()?;
        // If it was emptied, zeros keep the later output at its position.
        if found.len() < self.file_bytes {
            self.file.set_len(self.file_bytes)?;
        }
        if found.nlink() == 0 {
            // Whatever has its name now is not the log. There may be nothing.
            let _ = std::fs::remove_file(&self.path);
        }
        // The log matters more than its times.
        let _ = self.times.restore();
        put_back(&mut self.file, &self.path)
    }

    /// Goes on under another name. The old one stays readable, but falls behind.
    pub fn rename(&mut self, path: &Path) -> io::Result<()> {
        self.restore()?;
        // If one is there and stays, the next step reports that.
        let _ = std::fs::remove_file(path);
        std::fs::hard_link(&self.path, path)?;
        path.clone_into(&mut self.path);
        // If this fails, they are put back under the new name.
        let _ = self.times.rename(path);
        // The line that marks a cut names its file.
        self.cut();
        Ok(())
    }

    /// Brings the file down to head and tail, if that leaves anything out.
    pub fn cut(&mut self) {
        // If it cannot be put back, the next step reports that.
        let _ = self.restore();
        let overflow = self.overflow.take();
        let new_bytes = overflow.as_ref().map_or(0, |overflow| overflow.bytes);
        let cut_bytes = (self.end + new_bytes).saturating_sub(self.limits.head + self.limits.tail);
        if cut_bytes == 0 {
            return;
        }
        let next = self.path.with_extension("next");
        let written = self.write_cut(&next, cut_bytes, overflow);
        if written.is_ok() {
            self.times.flush();
        }
        match written.and_then(|cut| self.swap_in(&next).map(|()| cut)) {
            Ok((file, file_bytes)) => {
                (self.file, self.file_bytes, self.end) = (file, file_bytes, self.end + new_bytes);
                // If this fails, the next cut drops them.
                let _ = self
                    .times
                    .cut(self.limits.head..self.limits.head + cut_bytes);
            }
            Err(_) => {
                self.lost_bytes += new_bytes;
                self.times.forget_from(self.end);
            }
        }
        // At worst a needless file stays.
        let _ = std::fs::remove_file(next);
    }

    fn write_cut(
        &self,
        path: &Path,
        cut_bytes: u64,
        overflow: Option<Overflow>,
    ) -> io::Result<(File, u64)> {
        let Limits { head, tail, .. } = self.limits;
        let mut next = create_private(path)?;
        copy(&self.file, 0, head, &mut next)?;
        next.write_all(cut_line(&self.path, cut_bytes).as_bytes())?;
        let from_file = tail.saturating_sub(overflow.as_ref().map_or(0, |overflow| overflow.bytes));
        copy(
            &self.file,
            self.file_bytes - from_file,
            from_file,
            &mut next,
        )?;
        if let Some(Overflow { ring, bytes, .. }) = overflow {
            let newest_end = bytes % tail;
            copy(&ring, newest_end, bytes.min(tail) - newest_end, &mut next)?;
            copy(&ring, 0, newest_end, &mut next)?;
        }
        let length = next.stream_position()?;
        Ok((next, length))
    }

    /// ext4 starts writing a file to disk when it is renamed over another, but not when exchanged.
    fn swap_in(&self, next: &Path) -> io::Result<()> {
        rustix::fs::renameat_with(CWD, next, CWD, &self.path, RenameFlags::EXCHANGE)
            .or_else(|_| std::fs::rename(next, &self.path))
    }
}

fn copy(mut from: &File, offset: u64, length: u64, to: &mut File) -> io::Result<()> {
    from.seek(SeekFrom::Start(offset))?;
    let copied = io::copy(&mut from.take(length), to)?;
    if copied == length {
        Ok(())
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
