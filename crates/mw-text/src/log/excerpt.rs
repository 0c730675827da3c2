//! Answers a read: picks a range of the log and turns its first page into text.

use std::io;

use memchr::{memrchr, memrchr_iter};
use mw_protocol::request::{Range, ReadOptions};
use mw_protocol::{Context, Error, Result};

use super::PAGE_BYTES;
use super::grep::Search;
use super::reader::{Reader, Segment};
use crate::clean::{self, Ends, Frames, has_frames};

/// How far a read looks back for the start of the line that it begins in.
const LOOK_BACK_BYTES: u64 = 16 << 10;
/// Enough to see that the first of the last lines ends a long run of blank ones.
const RUN_BYTES: u64 = 32;
/// How far the last lines are looked for, behind frames that have been drawn over.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// A part of a log, with what was left out around it.
#[derive(Debug, Default)]
pub struct Excerpt {
    /// UTF-8, unless the raw form was asked for.
    pub text: Vec<u8>,
    pub cursor: u64,
    /// The range goes on from the cursor.
    pub has_more: bool,
    /// The end of the log. The cursor is behind it when something was held back.
    pub seen_to: u64,
    pub dropped_bytes: u64,
    pub skipped_bytes: u64,
}

/// The first page of a range. `complete` says that the job has ended, so that nothing unfinished will be finished.
pub fn excerpt(log: &Reader, range: Range, form: &ReadOptions, complete: bool) -> Result<Excerpt> {
    if let Range::Since(position) = range
        && position > log.end()
    {
        return Err(Error::invalid(format!(
            "cursor {position} is past the end of the output, at {}",
            log.end()
        ))
        .hint("a time is written like 10m or 08:30"));
    }
    let search = form
        .grep
        .as_ref()
        .map(|grep| Search::new(log, grep))
        .transpose()?;
    let read = || {
        let from = match (range, &search) {
            (Range::Since(position), _) => position,
            (Range::Tail(matches), Some(search)) => search.start_of_last(matches)?,
            (Range::Tail(lines), None) => start_of_last(log, lines)?,
        };
        let end = if complete || form.raw {
            log.end()
        } else {
            settled_end(log, form)?.max(from)
        };
        let (mut start, mut folded) = (from, None);
        if let (Range::Tail(lines), None, false) = (range, &search, form.raw) {
            folded = last_frames(log, from, end, lines)?;
        }
        let (text, cursor) = match (folded, &search) {
            (Some((position, text)), _) => {
                start = position;
                (text.into(), end)
            }
            (None, Some(search)) => {
                // A page can end inside a longer line, and the next must not give that part again.
                let begun = Some(line_before(log, from)?.len() as u64)
                    .filter(|&length| length < LOOK_BACK_BYTES / 2);
                search.page(
                    if from < end {
                        from - begun.unwrap_or(0)
                    } else {
                        end
                    },
                    end,
                )?
            }
            (None, None) if form.raw => {
                let page = log.read(from, PAGE_BYTES)?;
                let cursor = page.end();
                (page.bytes, cursor)
            }
            (None, None) => {
                page(log, from, end, form).map(|(text, cursor)| (text.into(), cursor))?
            }
        };
        io::Result::Ok(Excerpt {
            text,
            cursor,
            has_more: cursor < end,
            seen_to: log.end(),
            dropped_bytes: log.cut_between(start, cursor),
            skipped_bytes: if matches!(range, Range::Tail(_)) {
                start
            } else {
                0
            },
        })
    };
    read().cannot("read the log")
}

/// The last lines as text, within `max_bytes`. However long they are, only their end is read.
pub fn last_lines(
    log: &Reader,
    lines: usize,
    max_bytes: usize,
    complete: bool,
) -> io::Result<String> {
    let form = ReadOptions::default();
    let (start, end) = (
        start_of_last(log, lines)?,
        if complete {
            log.end()
        } else {
            settled_end(log, &form)?
        },
    );
    if let Some((_, text)) = last_frames(log, start, end, lines)? {
        return Ok(clean::keep_end(&text, max_bytes));
    }
    let from = start.max(end.saturating_sub(4 * PAGE_BYTES));
    let (mut text, mut position) = (Ends::default(), from);
    while position < end {
        let more;
        (more, position) = page(log, position, end, &form)?;
        text.push(&more);
    }
    Ok(text.end_within((from - start) as usize, max_bytes))
}

pub(super) fn start_of_last(log: &Reader, mut lines: usize) -> io::Result<u64> {
    let (mut position, mut step) = (log.end(), 4 << 10);
    while position > 0 && lines > 0 {
        let Segment {
            position: first,
            bytes,
        } = log.read_before(position, step)?;
        let starts = memrchr_iter(b'\n', &bytes).map(|index| first + index as u64 + 1);
        for start in starts.filter(|&start| start < log.end()) {
            lines -= 1;
            if lines == 0 {
                return Ok(start);
            }
        }
        (position, step) = (first, PAGE_BYTES);
    }
    Ok(position)
}

/// If what lies from `from` on is drawn again and again, the last lines that are left of it and of
/// what came before, and where they begin.
fn last_frames(
    log: &Reader,
    from: u64,
    end: u64,
    lines: usize,
) -> io::Result<Option<(u64, String)>> {
    if end.saturating_sub(from) > PAGE_BYTES
        || !has_frames(
            &log.read_before(end, end.saturating_sub(from) + RUN_BYTES)?
                .bytes,
        )
    {
        return Ok(None);
    }
    let mut window = log.read_before(end, MAX_FRAME_BYTES)?;
    if window.position > 0 {
        let fragment = memchr::memchr(b'\n', &window.bytes).map_or(0, |at| at + 1);
        window.position += window.bytes.drain(..fragment).len() as u64;
    }
    let (mut frames, mut position) = (Frames::new(log.columns), window.position);
    for line in window.bytes.split_inclusive(|&byte| byte == b'\n') {
        frames.feed(position, line);
        position += line.len() as u64;
        // These are not frames that replace each other, but a flood.
        if frames.bytes() as u64 > 4 * PAGE_BYTES && position + PAGE_BYTES < end {
            frames = Frames::new(log.columns);
        }
    }
    let (start, text) = frames.finish(lines);
    Ok(Some((start.unwrap_or(from), text)))
}

/// How far the output can be shown without having to take it back.
fn settled_end(log: &Reader, form: &ReadOptions) -> io::Result<u64> {
    let newest = log.read_before(log.end(), if form.following { LOOK_BACK_BYTES } else { 4 })?;
    let line_start = memrchr(b'\n', &newest.bytes).map_or(0, |index| index + 1);
    let line = &newest.bytes[line_start..];
    let may_change = || form.grep.is_some() || (!form.repaints && clean::is_redrawn(line));
    let is_held_back = form.following && (line.len() as u64) < LOOK_BACK_BYTES && may_change();
    Ok(newest.position
        + if is_held_back {
            line_start
        } else {
            clean::whole_characters(&newest.bytes).len()
        } as u64)
}

/// What comes before a position in its line, as far as is looked back.
pub(super) fn line_before(log: &Reader, position: u64) -> io::Result<Vec<u8>> {
    let mut before = log.read_before(position, LOOK_BACK_BYTES)?;
    if before.end() != position {
        return Ok(Vec::new());
    }
    let start =
        memrchr(b'\n', &before.bytes).map_or_else(|| character_start(&before), |index| index + 1);
    Ok(before.bytes.split_off(start))
}

/// Passes over the rest of a character that began before the segment.
fn character_start(segment: &Segment) -> usize {
    let rest = segment
        .bytes
        .iter()
        .take(3)
        .take_while(|&&byte| clean::is_continuation(byte));
    if segment.position == 0 {
        0
    } else {
        rest.count()
    }
}

/// The text from `from` on, up to `end`, a cut or a page's worth. Also returns how far that is.
fn page(log: &Reader, from: u64, end: u64, form: &ReadOptions) -> io::Result<(String, u64)> {
    let piece_at = |position| {
        let mut piece = log.piece(position)?;
        piece
            .bytes
            .truncate(end.saturating_sub(piece.position) as usize);
        io::Result::Ok(piece)
    };
    if from >= end {
        return Ok((String::new(), from));
    }
    let (mut piece, mut seen, mut out) = (piece_at(from)?, line_before(log, from)?, String::new());
    if piece.position > from {
        let line_is_open = !seen.is_empty() || (form.following && log.cut_between(0, from) > 0);
        out = format!(
            "{}[meanwhile: {} bytes cut here]\n",
            if line_is_open { "\n" } else { "" },
            piece.position - from
        );
        seen.clear();
        piece.position += piece.bytes.drain(..character_start(&piece)).len() as u64;
    }
    let is_plain = |bytes| clean::as_plain(bytes).filter(|_| form.following || !has_frames(bytes));
    if let (Some(_), Some(plain)) = (is_plain(&seen), is_plain(&piece.bytes)) {
        return Ok((out + plain, piece.end()));
    }
    let mut frames = Frames::new(log.columns);
    let before = frames.feed_seen(from, &seen);
    let mut unfinished = seen.split_off(clean::whole_characters(&seen).len());
    let mut cursor;
    loop {
        cursor = piece.end();
        let is_before_a_cut = log.cut_between(cursor, cursor + 1) > 0;
        unfinished.append(&mut piece.bytes);
        frames.feed(
            piece.position,
            if is_before_a_cut {
                clean::whole_characters(&unfinished)
            } else {
                &unfinished
            },
        );
        unfinished.clear();
        if cursor >= end || is_before_a_cut || frames.bytes() as u64 >= PAGE_BYTES / 2 {
            break;
        }
        piece = piece_at(cursor)?;
    }
    let (_, text) = frames.finish(usize::MAX);
    // The reader has part of the first line. Give the rest, or all of it if it was redrawn since.
    match text.strip_prefix(&before) {
        Some(added) => out += added,
        None if form.repaints => out += &format!("\r{text}"),
        None => out += &format!("{}{text}", if form.following { "\n" } else { "" }),
    }
    Ok((out, cursor))
}
