//! Reads bytes from a log by their position in the stream.

use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memrchr;
use rustix::fs::OFlags;

use super::{CUT_PREFIX, LIMITS, Limits, PAGE_BYTES, cut_line, open_without_following};
use crate::clean::whole_characters;

/// The log as it was when it was opened.
pub struct Reader {
    file: File,
    /// One stretch, or head and tail.
    stretches: Vec<Stretch>,
    /// The width of the terminal that the job has printed to.
    pub(super) columns: u16,
}

struct Stretch {
    position: u64,
    offset: u64,
    length: u64,
}

/// Bytes that follow one another in the stream.
#[derive(Debug, PartialEq)]
pub struct Segment {
    pub position: u64,
    pub bytes: Vec<u8>,
}

impl Segment {
    pub fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::with_limits(path, LIMITS)
    }

    pub(super) fn with_limits(path: &Path, limits: Limits) -> io::Result<Self> {
        let file = open_without_following(path, OFlags::RDONLY)?;
        let length = file.metadata()?.len().min(limits.most);
        let cut = if length > limits.head + limits.tail {
            find_cut(&file, path, limits.head)
        } else {
            None
        };
        let stretches = match cut {
            None => vec![Stretch {
                position: 0,
                offset: 0,
                length,
            }],
            Some((cut_bytes, offset)) => vec![
                Stretch {
                    position: 0,
                    offset: 0,
                    length: limits.head,
                },
                Stretch {
                    position: limits.head + cut_bytes,
                    offset,
                    length: length - offset,
                },
            ],
        };
        Ok(Self {
            file,
            stretches,
            columns: crate::WIDE_SIZE.columns,
        })
    }

    /// The same log, of a job that has a controlling terminal or has none.
    #[must_use]
    pub fn with_tty(self, has_tty: bool) -> Self {
        let size = if has_tty {
            crate::FIRST_SIZE
        } else {
            crate::WIDE_SIZE
        };
        Self {
            columns: size.columns,
            ..self
        }
    }

    /// The same log, as it was when it had got to this position.
    #[must_use]
    pub fn up_to(mut self, end: u64) -> Self {
        self.stretches
            .retain(|stretch| stretch.position == 0 || stretch.position < end);
        for stretch in &mut self.stretches {
            stretch.length = stretch.length.min(end.saturating_sub(stretch.position));
        }
        self
    }

    /// The file's own bytes in pieces, with the line that stands for a cut.
    pub fn into_pieces(self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let length = self
            .stretches
            .last()
            .map_or(0, |last| last.offset + last.length);
        (0..length).step_by(PAGE_BYTES as usize).map(move |offset| {
            let mut piece = vec![0; PAGE_BYTES.min(length - offset) as usize];
            self.file.read_exact_at(&mut piece, offset).map(|()| piece)
        })
    }

    /// The length of the stream so far.
    pub fn end(&self) -> u64 {
        self.stretches
            .last()
            .map_or(0, |last| last.position + last.length)
    }

    /// Up to `max_bytes` of what is kept from `position` on. They begin later if a cut lies there, and end at a cut.
    pub fn read(&self, position: u64, max_bytes: u64) -> io::Result<Segment> {
        let Some(stretch) = self
            .stretches
            .iter()
            .find(|stretch| position < stretch.position + stretch.length)
        else {
            return Ok(Segment {
                position: self.end(),
                bytes: Vec::new(),
            });
        };
        let skip = position.saturating_sub(stretch.position);
        let mut bytes = vec![0; max_bytes.min(stretch.length - skip) as usize];
        self.file.read_exact_at(&mut bytes, stretch.offset + skip)?;
        Ok(Segment {
            position: stretch.position + skip,
            bytes,
        })
    }

    /// Up to `max_bytes` that end at `position`, or else at the cut in which that lies.
    pub fn read_before(&self, position: u64, max_bytes: u64) -> io::Result<Segment> {
        let Some(stretch) = self
            .stretches
            .iter()
            .rfind(|stretch| stretch.position < position)
        else {
            return self.read(0, 0);
        };
        let end = position.min(stretch.position + stretch.length);
        let start = end.saturating_sub(max_bytes).max(stretch.position);
        self.read(start, end - start)
    }

    /// The next piece from `position` on. It ends with a line if it can, else before a redraw, else with a character.
    pub fn piece(&self, position: u64) -> io::Result<Segment> {
        let mut piece = self.read(position, PAGE_BYTES)?;
        if piece.bytes.len() as u64 == PAGE_BYTES && piece.end() < self.end() {
            let bytes = &piece.bytes;
            let end = memrchr(b'\n', bytes)
                .map(|at| at + 1)
                .or(memrchr(b'\r', bytes).filter(|&at| at > 0));
            piece
                .bytes
                .truncate(end.unwrap_or(whole_characters(bytes).len()));
        }
        Ok(piece)
    }

    /// Calls `each` with every line from `position` on and its position, until that breaks.
    /// A line that is longer than a page comes in pieces.
    pub fn for_each_line(
        &self,
        mut position: u64,
        mut each: impl FnMut(u64, &[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        while position < self.end() {
            let piece = self.piece(position)?;
            position = piece.position;
            for line in piece.bytes.split_inclusive(|&byte| byte == b'\n') {
                if each(position, line).is_break() {
                    return Ok(());
                }
                position += line.len() as u64;
            }
        }
        Ok(())
    }

    /// The positions that have been cut, if any.
    pub fn cut(&self) -> Option<Range<u64>> {
        match &self.stretches[..] {
            [head, tail] => Some(head.length..tail.position),
            _ => None,
        }
    }

    /// How much of a range has been cut.
    pub fn cut_between(&self, from: u64, to: u64) -> u64 {
        self.cut()
            .map_or(0, |cut| to.min(cut.end).saturating_sub(from.max(cut.start)))
    }

    /// Whether it begins with zeros, as it does if it was emptied under its keeper.
    pub fn begins_with_zeros(&self) -> bool {
        self.read(0, 1).is_ok_and(|first| first.bytes == [0])
    }
}

/// The number of bytes cut, and the offset of the tail in the file.
fn find_cut(file: &File, path: &Path, head: u64) -> Option<(u64, u64)> {
    let mut buffer = [0; 128];
    file.read_at(&mut buffer, head).ok()?;
    let digits = buffer
        .strip_prefix(CUT_PREFIX.as_bytes())?
        .split(|&byte| byte == b' ')
        .next()?;
    let bytes = str::from_utf8(digits)
        .ok()?
        .parse()
        .ok()
        .filter(|&bytes| bytes < 1 << 62)?;
    let line = cut_line(path, bytes);
    buffer
        .starts_with(line.as_bytes())
        .then_some((bytes, head + line.len() as u64))
}
