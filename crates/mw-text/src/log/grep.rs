//! The lines of a log that match a pattern, with their context, as `grep -C` prints them.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow::{Break, Continue};

use mw_protocol::Result;
use mw_protocol::request::Grep;
use regex::Regex;

use super::{PAGE_BYTES, Reader};
use crate::clean;

pub(super) const MAX_CONTEXT_LINES: usize = 1000;
/// On either side of a match.
const MAX_CONTEXT_BYTES: u64 = 2 * PAGE_BYTES;
/// Whoever asks for more of the last matches gets them all.
const MAX_LAST_MATCHES: usize = 100_000;

pub struct Search<'a> {
    log: &'a Reader,
    regex: Regex,
    context: usize,
}

impl<'a> Search<'a> {
    pub fn new(log: &'a Reader, grep: &Grep) -> Result<Self> {
        Ok(Self {
            log,
            regex: clean::pattern(&grep.pattern)?,
            context: grep.context.min(MAX_CONTEXT_LINES),
        })
    }

    /// Where a search must begin to find only the last so many matches.
    pub fn start_of_last(&self, matches: usize) -> io::Result<u64> {
        let (mut starts, mut before) = (VecDeque::new(), VecDeque::new());
        if matches == 0 || matches > MAX_LAST_MATCHES {
            return Ok(if matches == 0 { self.log.end() } else { 0 });
        }
        self.log.for_each_line(0, |position, raw| {
            before.push_back(position);
            before.drain(..before.len().saturating_sub(self.context + 1));
            if self.regex.is_match(&text(self.log, position, raw)) {
                starts.extend(before.drain(..).next());
                starts.drain(..starts.len().saturating_sub(matches + 1));
            }
            Continue(())
        })?;
        Ok(if starts.len() > matches { starts[1] } else { 0 })
    }

    /// What is found from a line's start up to `end`, or a page of that. Also returns where the next page begins.
    pub fn page(&self, from: u64, end: u64) -> io::Result<(Vec<u8>, u64)> {
        let (mut out, mut cursor) = (String::new(), end);
        let mut before: VecDeque<(u64, String)> = VecDeque::new();
        let (mut lines_after, mut matched_at, mut printed_to) = (0, 0, 0);
        self.log.for_each_line(from, |position, raw| {
            if position >= end {
                return Break(());
            }
            let text = self::text(self.log, position, raw);
            if self.regex.is_match(&text) {
                let start = before.front().map_or(position, |(first, _)| *first);
                if self.context > 0 && !out.is_empty() && start != printed_to {
                    out += "--\n";
                }
                if out.len() as u64 >= PAGE_BYTES {
                    cursor = start;
                    return Break(());
                }
                out.extend(before.drain(..).map(|(_, line)| line + "\n"));
                (lines_after, matched_at) = (self.context, position);
            } else if lines_after > 0 && position - matched_at <= MAX_CONTEXT_BYTES {
                lines_after -= 1;
            } else {
                if self.context > 0 {
                    before.push_back((position, text.into_owned()));
                    while before.len() > self.context || position - before[0].0 > MAX_CONTEXT_BYTES
                    {
                        before.pop_front();
                    }
                }
                return Continue(());
            }
            out.extend([&text, "\n"]);
            printed_to = position + raw.len() as u64;
            Continue(())
        })?;
        Ok((out.into(), cursor))
    }
}

/// A line that begins at this position, as clean text.
pub(super) fn text<'b>(log: &Reader, position: u64, raw: &'b [u8]) -> std::borrow::Cow<'b, str> {
    let end = position + raw.len() as u64;
    match raw.strip_suffix(b"\n") {
        Some(line) => clean::clean_line(line),
        // A line that the log's cut has halved must not pass for a whole one.
        None if log.cut_between(end, end + 1) > 0 => {
            clean::clean_line(clean::whole_characters(raw)) + "…"
        }
        None => clean::clean_line(raw),
    }
}
