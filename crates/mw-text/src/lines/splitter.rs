//! Cuts a stream into clean lines, in bounded space.

use std::time::{Duration, Instant};

use memchr::{memchr, memrchr};

use crate::clean;

/// Raw bytes: room for the 4 KiB that are matched, and their escape sequences.
const MAX_OPEN_BYTES: usize = 16 << 10;
/// A line that stays unfinished for this long may be a prompt.
const PROMPT_AFTER: Duration = Duration::from_millis(250);

/// Clean text, without a final line feed.
#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    /// The line that is still being written. It may come again, longer.
    Open(&'a str),
    /// The line that was open, now finished.
    Closed(&'a str),
    /// One or more lines that have not been seen before.
    Whole(&'a str),
}

impl<'a> Piece<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Open(text) | Self::Closed(text) | Self::Whole(text)) = self;
        text
    }
}

/// Splits a stream of output into lines.
#[derive(Default)]
pub struct Splitter {
    open: Vec<u8>,
    /// When the open line first differed from what was last offered of it.
    changed_at: Option<Instant>,
}

impl Splitter {
    /// Takes in more output.
    ///
    /// Without a `listener` this only keeps track of the open line, which costs next to nothing.
    pub fn feed(&mut self, bytes: &[u8], now: Instant, listener: Option<impl FnMut(Piece)>) {
        let mut rest = bytes;
        if let (Some(first), Some(last)) = (memchr(b'\n', bytes), memrchr(b'\n', bytes)) {
            if let Some(mut listener) = listener {
                self.extend(&bytes[..first]);
                listener(Piece::Closed(&clean::clean_line(&self.open)));
                if first < last {
                    listener(Piece::Whole(&clean::clean(&bytes[first + 1..last])));
                }
            }
            self.open.clear();
            self.changed_at = None;
            rest = &bytes[last + 1..];
        }
        if !rest.is_empty() {
            self.extend(rest);
            self.changed_at.get_or_insert(now);
        }
    }

    /// When [`Self::offer_open`] is due.
    pub fn alarm(&self) -> Option<Instant> {
        self.changed_at.map(|changed| changed + PROMPT_AFTER)
    }

    pub fn offer_open(&mut self, listener: impl FnOnce(Piece)) {
        if self.changed_at.take().is_some() {
            listener(Piece::Open(&self.open_line()));
        }
    }

    pub fn open_line(&self) -> String {
        clean::clean_line(clean::whole_characters(&self.open)).into_owned()
    }

    fn extend(&mut self, mut bytes: &[u8]) {
        // Of an endless progress bar, the newest state matters. Of any other line, the start.
        if self.open.len() + bytes.len() > MAX_OPEN_BYTES {
            let last_redraw =
                |bytes: &[u8]| memrchr(b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes));
            if let Some(redraw) = last_redraw(bytes) {
                self.open.clear();
                bytes = &bytes[redraw..];
            } else {
                self.open.drain(..last_redraw(&self.open).unwrap_or(0));
            }
        }
        self.open
            .extend_from_slice(&bytes[..bytes.len().min(MAX_OPEN_BYTES - self.open.len())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_stream_is_cut() {
        let stream = format!(
            "a\r\n\n\x1b[1m€\x1b[0m\n{}\rdone!\nopen",
            "\r12%".repeat(9000)
        );
        for size in [1, 2, 3, 7, 5000, 100_000] {
            let (mut splitter, mut lines) = (Splitter::default(), String::new());
            let mut listener = |piece: Piece| lines += &format!("{}\n", piece.text());
            for chunk in stream.as_bytes().chunks(size) {
                splitter.feed(chunk, Instant::now(), Some(&mut listener));
                assert!(splitter.open.len() <= MAX_OPEN_BYTES);
            }
            splitter.offer_open(&mut listener);
            splitter.offer_open(&mut listener);
            assert_eq!(lines, "a\n\n€\ndone!\nopen\n", "{size}");
        }
    }
}
