//! A log's newest lines with their colours, for someone who watches it.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;

use memchr::memrchr;
use mw_protocol::board::{Line, Lines, Pen, Place};
use regex::Regex;

use super::Reader;
use crate::clean;

/// Nobody reads more at once, and a flood must not cost more.
const MAX_LINES: usize = 2000;
const MAX_BYTES: usize = 256 << 10;
const MAX_RAW_LINE_BYTES: usize = 16 << 10;

/// How far a reply looks back for the colours that its first line inherits.
const LOOK_BACK_BYTES: u64 = 4 << 10;

/// `from` is the start of a line. `complete` says that the job has ended.
pub fn lines(log: &Reader, from: u64, search: Option<&Regex>, complete: bool) -> io::Result<Lines> {
    let start = if search.is_some() {
        from
    } else {
        from.max(log.end().saturating_sub(MAX_BYTES as u64))
    };
    let is_wanted = |raw: &[u8]| {
        search.is_none_or(|search| {
            search.is_match(&clean::clean_line(raw.strip_suffix(b"\n").unwrap_or(raw)))
        })
    };
    let (mut kept, mut bytes) = (VecDeque::<(u64, Vec<u8>)>::new(), 0);
    let (mut open, mut line_start, mut read_to, mut first_shown) = (Vec::new(), start, from, from);
    // A line whose start is not here.
    let mut is_a_fragment = false;
    log.for_each_line(start, |position, raw| {
        if position != read_to {
            (open, line_start, is_a_fragment) = (Vec::new(), position, true);
        }
        read_to = position + raw.len() as u64;
        // Of a line that comes in pieces the first is shown, unless a later one redraws it or has the match.
        if open.is_empty() || raw.starts_with(b"\r") || !is_wanted(&open) {
            open = raw.to_vec();
        }
        if raw.ends_with(b"\n") {
            let line = std::mem::take(&mut open);
            if std::mem::take(&mut is_a_fragment) {
                first_shown = if kept.is_empty() {
                    read_to
                } else {
                    first_shown
                };
            } else if is_wanted(&line) {
                bytes += line.len();
                kept.push_back((read_to, line));
            }
            while (kept.len() > MAX_LINES || bytes > MAX_BYTES)
                && let Some((end, oldest)) = kept.pop_front()
            {
                (bytes, first_shown) = (bytes - oldest.len(), end);
            }
            line_start = read_to;
        }
        ControlFlow::Continue(())
    })?;
    let next = Place {
        line: line_start.min(log.end()),
        end: log.end(),
    };
    if is_a_fragment && kept.is_empty() {
        first_shown = line_start;
    }
    let mut pen = if search.is_none() && first_shown == from {
        pen_at(log, from)?
    } else {
        Pen::default()
    };
    let mut paint = |raw: &[u8]| paint_line(raw, &mut pen, search);
    let finished = kept.iter().map(|(_, raw)| paint(raw)).collect();
    let open = if complete {
        &open
    } else {
        clean::whole_characters(&open)
    };
    let unfinished = Vec::from_iter((!open.is_empty() && is_wanted(open)).then(|| paint(open)));
    Ok(Lines {
        skipped_bytes: first_shown.saturating_sub(from),
        finished,
        unfinished,
        next,
        is_last: complete,
    })
}

/// The colours that the line at this position inherits.
pub(super) fn pen_at(log: &Reader, position: u64) -> io::Result<Pen> {
    let mut pen = Pen::default();
    clean::paint(
        &log.read_before(position, LOOK_BACK_BYTES)?.bytes,
        &mut pen,
        None,
    );
    Ok(pen)
}

/// One line with its colours. A long one that is redrawn has its last state at its end.
pub(super) fn paint_line(raw: &[u8], pen: &mut Pen, search: Option<&Regex>) -> Line {
    let raw = raw.trim_ascii_end();
    let redrawn_from = if raw.len() > MAX_RAW_LINE_BYTES {
        memrchr(b'\r', raw).unwrap_or(0)
    } else {
        0
    };
    // A match may lie anywhere in it.
    let most = if search.is_some() {
        raw.len()
    } else {
        MAX_RAW_LINE_BYTES
    };
    clean::paint(
        &raw[redrawn_from..raw.len().min(redrawn_from + most)],
        pen,
        search,
    )
}
