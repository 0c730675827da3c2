//! Turns raw output into text: escapes removed, a redrawn line in its last state, bad bytes replaced.
//!
//! Each line is parsed by itself. So a read can begin at any line, and a broken escape sequence
//! spoils no more than its own line.

mod ends;
mod frames;
mod paint;

use std::borrow::Cow;

use mw_protocol::words::is_disruptive;
use mw_protocol::{Error, Result};
use regex::{Regex, RegexBuilder};

const MAX_PATTERN_CHARS: usize = 200;
/// Unicode classes are large: `\w{50}` alone compiles to 5 MiB.
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_MATCH_CACHE_BYTES: usize = 256 << 10;
/// The most spaces that one cursor move adds, so that short output cannot become huge text.
const MAX_GAP: usize = 32;

pub use ends::{Ends, keep_both_ends, keep_end};
pub(crate) use frames::{Frames, has_frames};
pub use paint::paint;

/// Compiles a pattern for matching lines, within limits that keep a keeper small.
pub fn pattern(pattern: &str) -> Result<Regex> {
    let length = pattern.chars().count();
    if length > MAX_PATTERN_CHARS {
        return Err(Error::invalid(format!(
            "the regex has {length} characters, over the limit of {MAX_PATTERN_CHARS}"
        )));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder
        .multi_line(true)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_MATCH_CACHE_BYTES);
    builder.build().map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => {
            Error::invalid("the regex is too large: it compiles to over 1 MiB")
                .hint(r"repeat less, or use ASCII classes such as [a-z] in place of \w")
        }
        error => {
            let explanation = error.to_string();
            let cause = explanation.rsplit("error: ").next().unwrap_or_default();
            Error::invalid(format!(
                "bad regex {}: {cause}",
                mw_protocol::words::quoted(pattern)
            ))
        }
    })
}

/// A pattern for this very text, in any case.
pub fn literal(text: &str) -> Result<Regex> {
    pattern(&format!("(?i){}", regex::escape(text)))
}

/// Cleans any number of lines. The last may be unfinished.
pub fn clean(raw: &[u8]) -> Cow<'_, str> {
    as_plain(raw).map_or_else(
        || {
            let mut text = String::with_capacity(raw.len());
            for line in raw.split(|&byte| byte == b'\n') {
                text.push_str(&clean_line(line));
                text.push('\n');
            }
            text.pop();
            Cow::Owned(text)
        },
        Cow::Borrowed,
    )
}

/// Like [`clean`], but of several lines that are redrawn together only the last frame is left.
pub fn render(raw: &[u8]) -> String {
    let mut frames = Frames::new(crate::FIRST_SIZE.columns);
    frames.feed(0, raw);
    frames.finish(usize::MAX).1
}

/// Cleans one line, given without its line feed.
pub fn clean_line(raw: &[u8]) -> Cow<'_, str> {
    let raw = raw.strip_suffix(b"\r").unwrap_or(raw);
    as_plain(raw).map_or_else(|| Cow::Owned(Line::draw(raw).into_text()), Cow::Borrowed)
}

/// Whether the cursor has moved back in this line, as in a progress bar.
pub fn is_redrawn(raw: &[u8]) -> bool {
    as_plain(raw).is_none() && Line::draw(raw).moved_back
}

/// The bytes without a last character that is not complete yet.
pub fn whole_characters(bytes: &[u8]) -> &[u8] {
    let last_start = bytes
        .iter()
        .rev()
        .take(3)
        .position(|&byte| !is_continuation(byte));
    match last_start.map(|back| bytes.split_at(bytes.len() - 1 - back)) {
        Some((before, last))
            if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) =>
        {
            before
        }
        _ => bytes,
    }
}

pub fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The first number of a control sequence, such as the 3 in `ESC [ 3 A`. It is 0 if there is none.
pub fn first_parameter(params: &vte::Params) -> usize {
    let first = params.iter().next().and_then(|values| values.first());
    first.map_or(0, |&value| usize::from(value))
}

/// The text itself, if cleaning would not change it.
pub(crate) fn as_plain(raw: &[u8]) -> Option<&str> {
    // Without an early exit inside a block, the compiler checks many bytes at a time.
    let is_control = |byte: u8| (byte < b' ' && byte != b'\n' && byte != b'\t') | (byte == 0x7f);
    if raw.chunks(256).any(|block| {
        block
            .iter()
            .fold(false, |found, &byte| found | is_control(byte))
    }) {
        return None;
    }
    let text = str::from_utf8(raw).ok()?;
    (text.is_ascii() || !text.contains(|c: char| !c.is_ascii() && is_disruptive(c))).then_some(text)
}

/// One row of a terminal of unlimited width.
#[derive(Clone, Default)]
struct Line {
    cells: Vec<char>,
    column: usize,
    saved_column: usize,
    moved_back: bool,
    overwritten: bool,
    /// Something has been printed or erased.
    is_changed: bool,
}

impl Line {
    fn draw(raw: &[u8]) -> Self {
        let mut line = Self::default();
        vte::Parser::new().advance(&mut line, String::from_utf8_lossy(raw).as_bytes());
        line
    }

    fn into_text(self) -> String {
        let mut text: String = self.cells.into_iter().collect();
        if self.overwritten {
            // Spaces are how a program without escape sequences rubs out a longer line.
            text.truncate(text.trim_end_matches(' ').len());
        }
        text
    }

    fn move_to(&mut self, column: usize) {
        self.moved_back |= column < self.column || column == 0;
        self.column = column.min(self.cells.len() + MAX_GAP);
    }
}

impl vte::Perform for Line {
    fn print(&mut self, c: char) {
        if c != '\t' && is_disruptive(c) {
            return;
        }
        if let Some(cell) = self.cells.get_mut(self.column) {
            *cell = c;
            self.overwritten = true;
        } else {
            self.cells.resize(self.column, ' ');
            self.cells.push(c);
        }
        self.column += 1;
        self.is_changed = true;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.move_to(0),
            0x08 => self.move_to(self.column.saturating_sub(1)),
            b'\t' => self.print('\t'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        let parameter = first_parameter(params);
        let count = parameter.max(1);
        self.is_changed |= matches!(action, 'K' | 'J');
        match (intermediates, action, parameter) {
            ([], 'G', _) => self.move_to(count - 1),
            ([], 'C', _) => self.move_to(self.column + count),
            ([], 'D', _) => self.move_to(self.column.saturating_sub(count)),
            ([], 'K' | 'J', 0) => self.cells.truncate(self.column),
            ([], 'K' | 'J', 2) => {
                self.cells.clear();
                self.move_to(self.column);
            }
            ([], 'K', 1) if self.column + 1 >= self.cells.len() => {
                self.cells.clear();
                self.move_to(self.column);
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            ([], b'7') => self.saved_column = self.column,
            ([], b'8') => self.move_to(self.saved_column),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_becomes_what_a_terminal_would_show() {
        for (raw, text) in [
            (&b"plain\n\ttext "[..], "plain\n\ttext "),
            (b"\x1b[1;31merror\x1b[0m: x\r\n", "error: x\n"),
            (b"\r\x1b[2K1\r\x1b[2K22\r\x1b[2K3\nok\n", "3\nok\n"),
            (b"downloading\r           \rdone", "done"),
            (b"12345\rab", "ab345"),
            (b"12345\x1b[3G\x1b[K", "12"),
            (b"a-\x08\\\x08|", "a|"),
            (b"a\x1b[2Cb", "a  b"),
            (b"a\xff\0b\nend\n", "a\u{fffd}b\nend\n"),
            (b"\x1b]8;;http://x\x1b\\link\x1b]8;;\x07", "link"),
            (b"\x1b]0;never closed\nnext", "\nnext"),
            ("a\u{9b}\u{202e}\u{2028}\x7fb".as_bytes(), "ab"),
        ] {
            assert_eq!(clean(raw), text, "{:?}", String::from_utf8_lossy(raw));
        }
    }

    #[test]
    fn cursor_moves_cannot_inflate_the_text() {
        assert_eq!(clean(b"\x1b[65535Cx").len(), MAX_GAP + 1);
    }

    #[test]
    fn shortened_text_fits_and_says_what_is_missing() {
        let lines: String = (0..100).map(|number| format!("€{number:02}\n")).collect();
        assert_eq!(
            keep_end(&lines, 80),
            "[meanwhile: 588 bytes left out here]\n€98\n€99\n"
        );
        assert_eq!(
            keep_both_ends(&lines, 96),
            "€00\n€01\n[meanwhile: 577 bytes left out here]\n€98\n€99\n"
        );
        assert_eq!(
            keep_both_ends(&"€".repeat(99), 72),
            "€\n[meanwhile: 291 bytes left out here]\n€"
        );
        assert_eq!(keep_both_ends(&lines, 600), lines);
    }

    #[test]
    fn patterns_are_bounded() {
        assert!(pattern(&"a".repeat(200)).is_ok());
        assert!(pattern(r"\w+@\w+ error \d{1,5}").is_ok());
        for (bad, cause) in [
            (&*"a".repeat(201), "201 characters"),
            (r"\w{90}", "too large"),
            ("(", "unclosed group"),
        ] {
            let error = pattern(bad).unwrap_err().message;
            assert!(error.contains(cause), "{error}");
        }
    }
}
