//! The lines of one or more logs, with their times and in the order of those.
//!
//! A merge goes in pages, and keeps nothing between them but one [`LineCursor`] for each log. Within a
//! page it holds only a few lines of each log, and has one log open at a time.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::request::{LineCursor, LineFilter, Period, TimedLine};
use mw_protocol::{Context, HumanDuration, Result, WorkId};
use regex::Regex;

use super::excerpt::{line_before, start_of_last};
use super::grep::{self, MAX_CONTEXT_LINES, Search};
use super::{PAGE_BYTES, Reader, Times};
use crate::clean;

/// About what a line takes beside its text, in memory and in a reply.
const LINE_OVERHEAD_BYTES: usize = 64;
/// What is read ahead of all logs together, and at least of each.
const AHEAD_BYTES: usize = 256 << 10;
const LEAST_AHEAD_BYTES: usize = 4 << 10;

/// One log of a merge.
pub struct Source {
    pub job: WorkId,
    pub log: PathBuf,
    /// None before the first page.
    pub cursor: Option<LineCursor>,
    /// No line that begins here or later is given.
    pub end: Option<u64>,
    /// An unfinished last line is given too.
    pub is_complete: bool,
    /// When the job began and ended. That is all that is known of a line that has no time.
    pub life: (Timestamp, Timestamp),
}

/// Which lines are wanted.
pub struct Selection {
    filter: LineFilter,
    regex: Option<Regex>,
    context: usize,
}

impl Selection {
    /// Fails if the pattern is bad.
    pub fn new(filter: LineFilter) -> Result<Self> {
        let grep = filter.grep.as_ref();
        Ok(Self {
            regex: grep.map(|grep| clean::pattern(&grep.pattern)).transpose()?,
            context: grep.map_or(0, |grep| grep.context.min(MAX_CONTEXT_LINES)),
            filter,
        })
    }

    /// Where the reading of a log begins.
    fn start_in(&self, path: &Path, times: Option<&Times>) -> Result<u64> {
        let Some(count) = self.filter.tail else {
            return Ok(0);
        };
        let mut log = Reader::open(path).cannot("read the log")?;
        let after = self.filter.period.until.map(|until| Period {
            since: Some(HumanDuration::LEAST.after(until)),
            until: None,
        });
        if let Some(end) = after
            .zip(times)
            .and_then(|(after, times)| times.first_within(after, 0))
        {
            let unfinished = line_before(&log, end).cannot("read the log")?.len() as u64;
            log = log.up_to(end - unfinished);
        }
        match &self.filter.grep {
            None => start_of_last(&log, count),
            Some(grep) => Search::new(&log, grep)?.start_of_last(count),
        }
        .cannot("read the log")
    }
}

/// One page of a merge.
#[derive(Default)]
pub struct Merged {
    pub lines: Vec<TimedLine>,
    /// For each source: where the next page goes on, and how far its log had got.
    pub cursors: Vec<(LineCursor, u64)>,
    pub has_more: bool,
    /// The jobs whose logs have no times.
    pub untimed: Vec<WorkId>,
    /// The jobs whose logs have lost some of the period to a cut.
    pub cut: Vec<WorkId>,
}

/// The next page of the lines that a selection wants.
pub fn merge(sources: &[Source], selection: &Selection) -> Result<Merged> {
    let ahead_bytes = LEAST_AHEAD_BYTES.max(AHEAD_BYTES / sources.len().max(1));
    let mut scans: Vec<Scan> = sources
        .iter()
        .map(|source| Scan::new(source, selection, ahead_bytes))
        .collect();
    let (mut merged, mut bytes) = (Merged::default(), 0);
    loop {
        for scan in scans
            .iter_mut()
            .filter(|scan| scan.ahead.is_empty() && !scan.is_at_the_end)
        {
            scan.read_ahead()?;
        }
        let waiting = scans.iter_mut().filter(|scan| !scan.ahead.is_empty());
        let Some(earliest) =
            waiting.min_by_key(|scan| scan.ahead[0].1.at.unwrap_or(scan.source.life.0))
        else {
            break;
        };
        if bytes >= PAGE_BYTES as usize {
            merged.has_more = true;
            break;
        }
        if let Some((_, line)) = earliest.ahead.pop_front() {
            bytes += line.text.len() + LINE_OVERHEAD_BYTES;
            merged.lines.push(line);
        }
    }
    for scan in scans {
        let cursor = scan
            .ahead
            .front()
            .map_or(scan.cursor.unwrap_or_default(), |(before, _)| *before);
        merged.cursors.push((cursor, scan.seen_to));
        merged
            .untimed
            .extend(scan.is_untimed.then_some(scan.source.job));
        merged.cut.extend(scan.is_cut.then_some(scan.source.job));
    }
    Ok(merged)
}

/// The reading of one log.
struct Scan<'a> {
    source: &'a Source,
    selection: &'a Selection,
    ahead_bytes: usize,
    /// The wanted lines that have been read, each with the cursor that would give it again.
    ahead: VecDeque<(LineCursor, TimedLine)>,
    /// Where the reading goes on after those.
    cursor: Option<LineCursor>,
    seen_to: u64,
    is_at_the_end: bool,
    is_untimed: bool,
    is_cut: bool,
}

impl<'a> Scan<'a> {
    fn new(source: &'a Source, selection: &'a Selection, ahead_bytes: usize) -> Self {
        Self {
            source,
            selection,
            ahead_bytes,
            ahead: VecDeque::new(),
            cursor: source.cursor,
            seen_to: 0,
            is_at_the_end: false,
            is_untimed: false,
            is_cut: false,
        }
    }

    /// Reads until there are some wanted lines, or the log ends.
    fn read_ahead(&mut self) -> Result<()> {
        let path = &self.source.log;
        let log = match Reader::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.is_at_the_end = true;
                return Ok(());
            }
            opened => opened.cannot(format_args!("read {}", path.display()))?,
        };
        let mut times = Times::open(path);
        (self.seen_to, self.is_untimed) = (log.end(), times.is_none() && log.end() > 0);
        if let (Some(cut), Some(times)) = (log.cut(), &mut times)
            && let Some((from, to)) = times.at(cut.start).zip(times.at(cut.end))
        {
            let period = self.selection.filter.period;
            self.is_cut = period != Period::default() && period.overlaps(from, to);
        }
        let mut cursor = match self.cursor {
            Some(cursor) => cursor,
            None => LineCursor {
                position: self.selection.start_in(path, times.as_ref())?,
                owed: 0,
            },
        };
        while self.ahead.is_empty() && !self.is_at_the_end {
            self.read_some(&log, &mut times, &mut cursor)
                .cannot(format_args!("read {}", path.display()))?;
        }
        self.cursor = Some(cursor);
        Ok(())
    }

    fn read_some(
        &mut self,
        log: &Reader,
        times: &mut Option<Times>,
        cursor: &mut LineCursor,
    ) -> io::Result<()> {
        let (period, (began, ended)) = (self.selection.filter.period, self.source.life);
        let is_life_within = period.contains(began) && period.contains(ended);
        let first_wanted = match times {
            _ if period == Period::default() => Some(cursor.position),
            Some(times) => times.first_within(period, cursor.position),
            None => is_life_within.then_some(cursor.position),
        };
        // A line has the time of its end, so it may begin before that position.
        let from = first_wanted.unwrap_or(log.end()).min(log.end());
        let line_start = if from > cursor.position {
            from - line_before(log, from)?.len() as u64
        } else {
            0
        };
        if line_start > cursor.position {
            *cursor = LineCursor {
                position: line_start,
                owed: 0,
            };
        }
        self.is_at_the_end = true;
        if first_wanted.is_none() {
            return Ok(());
        }
        let (mut before, mut bytes) = (VecDeque::new(), 0);
        log.for_each_line(cursor.position, |position, raw| {
            let end = position + raw.len() as u64;
            let is_unfinished =
                end == log.end() && !raw.ends_with(b"\n") && !self.source.is_complete;
            if is_unfinished || self.source.end.is_some_and(|last| position >= last) {
                return Break(());
            }
            let at = times.as_mut().and_then(|times| times.at(end - 1));
            if !at.map_or(is_life_within, |at| period.contains(at)) {
                (*cursor, self.is_at_the_end) = (
                    LineCursor {
                        position: end,
                        owed: 0,
                    },
                    false,
                );
                return if at.is_some() && end > from {
                    Break(())
                } else {
                    Continue(())
                };
            }
            let Selection { regex, context, .. } = self.selection;
            let (text, mut resumes_at) = (grep::text(log, position, raw), *cursor);
            let is_a_match = regex.as_ref().is_none_or(|regex| regex.is_match(&text));
            if is_a_match && let Some(&start) = before.front() {
                // Go back for the lines before the match.
                (*cursor, self.is_at_the_end) = (
                    LineCursor {
                        position: start,
                        owed: before.len() + 1,
                    },
                    false,
                );
                return Break(());
            }
            let is_wanted = is_a_match || cursor.owed > 0;
            let owed = cursor
                .owed
                .saturating_sub(1)
                .max(if is_a_match { *context } else { 0 });
            *cursor = LineCursor {
                position: end,
                owed,
            };
            let mut give = |resumes_at, text: String| {
                bytes += text.len() + LINE_OVERHEAD_BYTES;
                self.ahead.push_back((
                    resumes_at,
                    TimedLine {
                        job: self.source.job,
                        at,
                        text,
                    },
                ));
            };
            if let cut @ 1.. = log.cut_between(resumes_at.position, position) {
                give(resumes_at, format!("[meanwhile: {cut} bytes cut here]"));
                resumes_at.position = position;
            }
            if is_wanted {
                give(resumes_at, text.into_owned());
            } else if *context > 0 {
                before.push_back(position);
                before.drain(..before.len().saturating_sub(*context));
            }
            // Only after a line that is given, since `before` does not outlast this call.
            if is_wanted && bytes >= self.ahead_bytes {
                self.is_at_the_end = false;
                return Break(());
            }
            Continue(())
        })
    }
}

#[cfg(test)]
mod tests;
