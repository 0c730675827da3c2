//! Any part of a log as numbered lines with their colours, or the lines that match with those around them.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};

use memchr::{memchr, memchr_iter};
use mw_protocol::board::Pen;
use mw_protocol::log_page::{LogPage, NumberedLine, Seek};
use regex::Regex;

use super::lines::{paint_line, pen_at};
use super::{PAGE_BYTES, Reader, grep};
use crate::clean;

const MAX_LINES: usize = 500;
const MAX_BYTES: u64 = 2 * PAGE_BYTES;
/// On either side of a match.
const CONTEXT_LINES: usize = 3;
/// The line that stands for the cut in the file has a line break before it and one after it.
const CUT_LINES: u64 = 2;

/// What is looked for.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    pub regex: &'a Regex,
    /// The other lines are left out, but for those near a match.
    pub only_matches: bool,
}

/// Where a line is.
#[derive(Clone, Copy)]
struct Spot {
    position: u64,
    length: u64,
    number: u64,
}

/// Is offered lines in their order, and keeps those of one page.
struct Window {
    seek: Seek,
    kept: VecDeque<Spot>,
    bytes: u64,
    has_earlier: bool,
    has_later: bool,
}

impl Window {
    fn offer(&mut self, line: Spot) {
        let is_full = self.has_later || self.kept.len() >= MAX_LINES || self.bytes >= MAX_BYTES;
        match self.seek {
            Seek::From(from) | Seek::KeepUp(from) if line.position < from => {
                self.has_earlier = true;
            }
            Seek::From(_) | Seek::KeepUp(_) if is_full => self.has_later = true,
            Seek::Before(before) if line.position >= before => self.has_later = true,
            _ => {
                self.kept.push_back(line);
                self.bytes += line.length;
                while matches!(self.seek, Seek::Before(_))
                    && (self.kept.len() > MAX_LINES || self.bytes > MAX_BYTES)
                    && let Some(oldest) = self.kept.pop_front()
                {
                    (self.bytes, self.has_earlier) = (self.bytes - oldest.length, true);
                }
            }
        }
    }
}

/// One page. `has_ended` says that the log will not grow.
pub fn page(
    log: &Reader,
    seek: Seek,
    sought: Option<Sought>,
    has_ended: bool,
) -> io::Result<LogPage> {
    let mut window = Window {
        seek,
        kept: VecDeque::new(),
        bytes: 0,
        has_earlier: false,
        has_later: false,
    };
    let matches = match sought.filter(|sought| sought.only_matches) {
        Some(sought) => Some(offer_matches(log, sought.regex, &mut window)?),
        None => offer_all(log, &mut window).map(|()| None)?,
    };
    let mut next = match seek {
        Seek::KeepUp(_) if window.has_later => return page(log, Seek::END, sought, has_ended),
        Seek::From(from) | Seek::KeepUp(from) => from,
        Seek::Before(_) => 0,
    };
    let (mut lines, mut pen) = (Vec::new(), Pen::default());
    for Spot {
        position,
        length,
        number,
    } in window.kept
    {
        if lines.is_empty() || position != next {
            pen = pen_at(log, position)?;
        }
        let raw = log.read(position, length)?;
        let is_open = !has_ended && raw.end() == log.end() && !raw.bytes.ends_with(b"\n");
        let shown = if is_open {
            clean::whole_characters(&raw.bytes)
        } else {
            &raw.bytes
        };
        lines.push(NumberedLine {
            position,
            number,
            runs: paint_line(shown, &mut pen, sought.map(|sought| sought.regex)),
            follows_the_cut: log.cut().is_some_and(|cut| cut.end == position),
        });
        next = if is_open { position } else { raw.end() };
    }
    Ok(LogPage {
        lines,
        is_contiguous: seek != Seek::END,
        has_earlier: window.has_earlier,
        has_later: window.has_later,
        next,
        end: log.end(),
        cut_bytes: log.cut_between(0, log.end()),
        matches,
        screen: None,
        has_ended,
    })
}

fn offer_all(log: &Reader, window: &mut Window) -> io::Result<()> {
    let start = match window.seek {
        Seek::From(from) | Seek::KeepUp(from) => from,
        Seek::Before(before) => {
            let earlier = log.read_before(before, MAX_BYTES)?;
            let begins_a_stretch =
                earlier.position == 0 || log.cut().is_some_and(|cut| cut.end == earlier.position);
            // It may begin in the middle of a line. If that is its only one, it must do.
            let line_break = memchr(b'\n', &earlier.bytes)
                .filter(|at| !begins_a_stretch && at + 1 < earlier.bytes.len());
            earlier.position + line_break.map_or(0, |at| at as u64 + 1)
        }
    };
    window.has_earlier = start > 0;
    each_numbered(log, start, |line, _| {
        window.offer(line);
        if window.has_later {
            Break(())
        } else {
            Continue(())
        }
    })
}

/// Returns how many lines match.
fn offer_matches(log: &Reader, regex: &Regex, window: &mut Window) -> io::Result<u64> {
    let (mut before, mut owed, mut count) = (VecDeque::new(), 0, 0);
    each_numbered(log, 0, |line, raw| {
        if regex.is_match(&grep::text(log, line.position, raw)) {
            for line in before.drain(..).chain([line]) {
                window.offer(line);
            }
            (owed, count) = (CONTEXT_LINES, count + 1);
        } else if owed > 0 {
            window.offer(line);
            owed -= 1;
        } else {
            before.push_back(line);
            before.drain(..before.len().saturating_sub(CONTEXT_LINES));
        }
        Continue(())
    })?;
    Ok(count)
}

/// Calls `each` with every line from a position on, until that breaks.
fn each_numbered(
    log: &Reader,
    start: u64,
    mut each: impl FnMut(Spot, &[u8]) -> ControlFlow<()>,
) -> io::Result<()> {
    let (mut line_breaks, mut counted_to) = (0, 0);
    while counted_to < start.min(log.end()) {
        let piece = log.read(counted_to, PAGE_BYTES)?;
        let wanted = start
            .saturating_sub(piece.position)
            .min(piece.bytes.len() as u64);
        line_breaks += memchr_iter(b'\n', &piece.bytes[..wanted as usize]).count() as u64;
        counted_to = piece.end();
    }
    log.for_each_line(start, |position, raw| {
        let is_after_the_cut = log.cut().is_some_and(|cut| cut.end <= position);
        let number = line_breaks + 1 + if is_after_the_cut { CUT_LINES } else { 0 };
        line_breaks += u64::from(raw.ends_with(b"\n"));
        let length = raw.len() as u64;
        each(
            Spot {
                position,
                length,
                number,
            },
            raw,
        )
    })
}

#[cfg(test)]
mod tests;
