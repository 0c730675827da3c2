//! Answers a read: picks a range of the log and turns it into text.

use std::collections::VecDeque;
use std::io::Write;

use memchr::{memchr, memrchr, memrchr_iter};
use mw_protocol::request::{Range, ReadOptions};
use mw_protocol::{Context, Error, Result};
use regex::Regex;

use super::reader::{Reader, Segment};
use crate::clean;

/// How far a read looks back for the start of the line that it begins in.
const LOOK_BACK_BYTES: u64 = 16 << 10;
const MAX_CONTEXT_LINES: usize = 1000;

/// A part of a log, with what was left out around it.
#[derive(Debug, Default)]
pub struct Excerpt {
    /// UTF-8, unless the raw form was asked for.
    pub text: Vec<u8>,
    pub cursor: u64,
    /// The end of the log. The cursor is behind it when something was held back.
    pub seen_to: u64,
    pub dropped_bytes: u64,
    pub skipped_bytes: u64,
}

/// `complete` says that the job has ended, so that nothing unfinished will be finished.
pub fn excerpt(log: &Reader, range: Range, form: &ReadOptions, complete: bool) -> Result<Excerpt> {
    let grep = form
        .grep
        .as_ref()
        .map(|grep| clean::pattern(&grep.pattern).map(|regex| (regex, grep.context)));
    let grep = grep.transpose()?;
    let (from, skipped_bytes) = match range {
        Range::Since(position) if position > log.end() => {
            return Err(Error::invalid(format!(
                "cursor {position} is past the end of the output, at {}",
                log.end()
            )));
        }
        Range::Since(position) => (position, 0),
        Range::Tail(_) if grep.is_some() => (0, 0),
        Range::Tail(lines) => start_of_last(log, lines)
            .map(|start| (start, start))
            .cannot("read the log")?,
    };

    let look_back = if form.raw { 0 } else { LOOK_BACK_BYTES };
    let mut segments = log
        .read(from.saturating_sub(look_back))
        .cannot("read the log")?;
    segments.retain(|segment| segment.end() > from);
    let kept: u64 = segments
        .iter()
        .map(|segment| segment.end() - segment.position.max(from))
        .sum();
    let mut excerpt = Excerpt {
        text: Vec::new(),
        cursor: log.end(),
        seen_to: log.end(),
        dropped_bytes: log.end() - from - kept,
        skipped_bytes,
    };
    if form.raw {
        excerpt.text = segments
            .into_iter()
            .map(|segment| segment.bytes)
            .collect::<Vec<_>>()
            .concat();
        return Ok(excerpt);
    }

    if !complete && let Some(last) = segments.last_mut() {
        let settled =
            settled_length(&last.bytes, form).max(from.saturating_sub(last.position) as usize);
        last.bytes.truncate(settled);
        excerpt.cursor = last.end();
    }
    excerpt.text = match grep {
        None => render(&segments, from, form),
        Some((regex, context)) => {
            let (mut found, earlier) = search(
                &segments,
                from,
                &regex,
                context.min(MAX_CONTEXT_LINES),
                range,
            );
            excerpt.skipped_bytes = earlier as u64;
            found.split_off(earlier)
        }
    };
    Ok(excerpt)
}

fn start_of_last(log: &Reader, lines: usize) -> std::io::Result<u64> {
    let Some(breaks_to_pass) = lines.checked_sub(1) else {
        return Ok(log.end());
    };
    for window in [16 << 10, 1 << 20, u64::MAX] {
        let from = log.end().saturating_sub(window);
        let segments = log.read(from)?;
        let starts = segments.iter().rev().flat_map(|segment| {
            memrchr_iter(b'\n', &segment.bytes).map(|index| segment.position + index as u64 + 1)
        });
        match starts
            .filter(|&start| start < log.end())
            .nth(breaks_to_pass)
        {
            Some(start) => return Ok(start),
            None if from == 0 => break,
            None => {}
        }
    }
    Ok(0)
}

/// How much of the newest output can be shown without having to take it back.
fn settled_length(bytes: &[u8], form: &ReadOptions) -> usize {
    let line_start = memrchr(b'\n', bytes).map_or(0, |index| index + 1);
    let line = &bytes[line_start..];
    let may_change = || form.grep.is_some() || (!form.repaints && clean::is_redrawn(line));
    if form.following && (line.len() as u64) < LOOK_BACK_BYTES && may_change() {
        line_start
    } else {
        clean::whole_characters(bytes).len()
    }
}

/// The segment from the start of the line that `from` lies in, and how much of that lies before `from`.
fn from_line_start(segment: &Segment, from: u64) -> (&[u8], usize) {
    let split = from.saturating_sub(segment.position) as usize;
    let mut start = memrchr(b'\n', &segment.bytes[..split]).map_or(0, |index| index + 1);
    if start == 0 && segment.position > 0 {
        start = segment
            .bytes
            .iter()
            .take(3)
            .take_while(|&&byte| clean::is_continuation(byte))
            .count();
    }
    (&segment.bytes[start..], split.saturating_sub(start))
}

fn render(
    segments: &[Segment],
    from: u64,
    &ReadOptions {
        following,
        repaints,
        ..
    }: &ReadOptions,
) -> Vec<u8> {
    let mut out = Vec::new();
    let mut position = from;
    for (index, segment) in segments.iter().enumerate() {
        if segment.position > position {
            let line_is_open = out.last().map_or(following, |&last| last != b'\n');
            let cut = segment.position - position;
            // Writing to memory cannot fail.
            let _ = writeln!(
                out,
                "{}[meanwhile: {cut} bytes cut here]",
                if line_is_open { "\n" } else { "" }
            );
        }
        position = segment.end();
        let (mut bytes, seen) = from_line_start(segment, from);
        if index + 1 < segments.len() {
            bytes = clean::whole_characters(bytes);
        }
        if seen > 0 {
            // The reader has part of this line. Give the rest, or all of it if it was redrawn since.
            let (line, rest) = bytes.split_at(memchr(b'\n', bytes).unwrap_or(bytes.len()));
            let before = clean::clean_line(clean::whole_characters(&line[..seen.min(line.len())]));
            let now = clean::clean_line(line);
            // Writing to memory cannot fail.
            let _ = match now.strip_prefix(&*before) {
                Some(added) => write!(out, "{added}"),
                None if repaints => write!(out, "\r{now}"),
                None => write!(out, "{}{now}", if following { "\n" } else { "" }),
            };
            bytes = rest;
        }
        out.extend_from_slice(clean::clean(bytes).as_bytes());
    }
    out
}

/// The matching lines with their context, as `grep -C` prints them, and how much of that comes before `range`.
fn search(
    segments: &[Segment],
    from: u64,
    regex: &Regex,
    context: usize,
    range: Range,
) -> (Vec<u8>, usize) {
    let most = match range {
        Range::Tail(matches) => matches,
        Range::Since(_) => usize::MAX,
    };
    let mut out = Vec::new();
    // Where each of the last `most` matches begins in `out`, with its leading context.
    let mut starts = VecDeque::new();
    for (index, segment) in segments.iter().enumerate() {
        let mut text = clean::clean(from_line_start(segment, from).0);
        // A line that the log's cut has halved must not pass for a whole one.
        if index + 1 < segments.len() && !text.ends_with('\n') {
            text.to_mut().push('…');
        }
        let mut before = VecDeque::new();
        let (mut after, mut adjacent) = (0, false);
        for line in text.lines() {
            if regex.is_match(line) {
                if context > 0 && !adjacent && !out.is_empty() {
                    out.extend_from_slice(b"--\n");
                }
                if most < usize::MAX {
                    starts.push_back(out.len());
                    starts.drain(..starts.len().saturating_sub(most));
                }
                for line in before.drain(..).chain([line]) {
                    // Writing to memory cannot fail.
                    let _ = writeln!(out, "{line}");
                }
                (after, adjacent) = (context, true);
            } else if after > 0 {
                // Writing to memory cannot fail.
                let _ = writeln!(out, "{line}");
                after -= 1;
            } else {
                before.push_back(line);
                if before.len() > context {
                    before.pop_front();
                    adjacent = false;
                }
            }
        }
    }
    let earlier = if most < usize::MAX {
        starts.front().copied().unwrap_or(out.len())
    } else {
        0
    };
    (out, earlier)
}
