//! Reading a job's output, and blocking until there is more.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::agent::Asks;
use mw_protocol::board::{AwaitLines, Lines, Pen, Place};
use mw_protocol::request::{self, Deadline, Range, Read, ReadOptions, Screen};
use mw_protocol::{Context, Error, JobRef, NoticeKind, OsText, Result};
use mw_sys::clock::Clock;
use mw_text::log::{self, Excerpt};

use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};
use crate::waiting::{in_bulk, within};

/// Reading less than this takes less time than handing it to another thread.
const SMALL_READ_BYTES: u64 = 64 << 10;
const MAX_SEARCH_CHARS: usize = 90;
/// What a followed job prints within this long shares a reply.
const FRAME: Duration = Duration::from_millis(50);
const FRAME_IN_A_FLOOD: Duration = Duration::from_millis(250);
const FLOOD_BYTES: u64 = 16 << 10;
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;

/// Reads the logs and screens of jobs and calls.
pub struct Output {
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
}

/// What a call's terminal shows last.
pub struct TerminalTail {
    pub tail: String,
    pub asks: Option<Asks>,
    pub is_full_screen: bool,
    /// How far the output had got.
    pub position: u64,
}

impl Output {
    /// Reads a range of a job's output.
    pub async fn read(&self, requester: &Requester, read: Read) -> Result<request::Output> {
        let job = self.table.find(requester, &read.job)?;
        requester.attend(&job.record(), NoticeKind::Ended);
        self.read_until(&job, read.range, &read.form, read.deadline)
            .await
    }

    /// A job's screen, while it is a full-screen program.
    pub async fn screen(&self, requester: &Requester, job: &JobRef) -> Result<Option<Screen>> {
        self.runner.screen(&self.table.find(requester, job)?).await
    }

    /// Reads a range as it is now.
    pub(crate) async fn read_now(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
    ) -> Result<request::Output> {
        self.read_until(job, range, options, Deadline::Now).await
    }

    /// Reads a range, and waits until the deadline while it is empty.
    pub(crate) async fn read_until(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
        deadline: Deadline,
    ) -> Result<request::Output> {
        job.started().await;
        let (mut view, mut excerpt);
        loop {
            // The state is taken before the text, so that "ended" implies that the text is whole.
            view = job.record().view();
            excerpt = self.excerpt(job, range, options, view.has_ended()).await?;
            let is_empty = match range {
                Range::Since(from) => {
                    from == excerpt.cursor || (excerpt.text.is_empty() && !options.following)
                }
                Range::Tail(_) => false,
            };
            if view.has_ended() || !is_empty {
                break;
            }
            let news = async {
                tokio::select! {
                    more = self.runner.until_output(job, excerpt.seen_to) => more,
                    () = job.ended() => Ok(()),
                }
            };
            match within(&self.clock, deadline, news).await {
                Some(news) => news?,
                None => break,
            }
        }
        if !view.has_ended() {
            view.output_bytes = excerpt.seen_to;
        }
        let screen = if options.screen {
            self.runner.screen(job).await?
        } else {
            None
        };
        let is_screen = screen.is_some();
        if let Some(Screen { text, position, .. }) = screen {
            excerpt = Excerpt {
                text: text.into(),
                cursor: position,
                ..Excerpt::default()
            };
        }
        Ok(request::Output {
            text: OsText::from_bytes(excerpt.text),
            is_screen,
            cursor: excerpt.cursor,
            dropped_bytes: excerpt.dropped_bytes,
            skipped_bytes: excerpt.skipped_bytes,
            job: view,
        })
    }

    /// The last lines or the screen as text, or nothing if the log is gone.
    pub(crate) async fn last_lines(&self, job: &Tracked, lines: usize, max_bytes: usize) -> String {
        let options = ReadOptions {
            screen: true,
            ..ReadOptions::default()
        };
        match self.read_now(job, Range::Tail(lines), &options).await {
            Ok(output) => mw_text::keep_end(&output.text.to_string(), max_bytes),
            Err(_) => String::new(),
        }
    }

    /// Returns once a job has printed beyond a position, or has ended.
    pub async fn until_more(&self, job: &Tracked, position: u64) {
        if self.runner.until_output(job, position).await.is_err() {
            job.ended().await;
        }
    }

    /// A job's next lines with their colours, for a viewer that follows it.
    pub async fn next_lines(&self, requester: &Requester, request: AwaitLines) -> Result<Lines> {
        let AwaitLines { job, after, search } = request;
        let search = search_for(search.as_deref())?;
        let job = self.table.find(requester, &job.into())?;
        job.started().await;
        if let Some(after) = after {
            self.until_more(&job, after.end).await;
            let is_a_flood = job.view().output_bytes > after.end.saturating_add(FLOOD_BYTES);
            tokio::select! {
                () = tokio::time::sleep(if is_a_flood { FRAME_IN_A_FLOOD } else { FRAME }) => {}
                () = job.ended() => {}
            }
        }
        if let Some(screen) = self.runner.screen(&job).await?.filter(|_| search.is_none()) {
            let paint = |row: &str| mw_text::paint(row.as_bytes(), &mut Pen::default(), None);
            return Ok(Lines {
                unfinished: screen.text.lines().map(paint).collect(),
                next: Place {
                    line: screen.position,
                    end: screen.position,
                },
                ..Lines::default()
            });
        }
        let (is_last, path) = (job.has_ended(), job.record().log.clone());
        let from = after.map_or(0, |after| after.line);
        let read = move || match log::Reader::open(&path) {
            Err(error) if is_missing(&error) && is_last => Ok(Lines {
                is_last,
                ..Lines::default()
            }),
            log => log::lines(&log?, from, search.as_ref(), is_last),
        };
        in_bulk(read).await.cannot("read the log")
    }

    /// What a call's terminal shows last, and whether it asks for something.
    pub async fn terminal_tail(&self, call: &Tracked) -> TerminalTail {
        let screen = self.runner.screen(call).await.ok().flatten();
        let record = call.record();
        let read_end = |log: log::Reader| {
            let last = log.read(log.end().saturating_sub(TAIL_BYTES)).ok()?.pop()?;
            Some((last.bytes, log.end()))
        };
        let (raw, position) = log::Reader::open(&record.log)
            .ok()
            .and_then(read_end)
            .unwrap_or_default();
        let is_full_screen = screen.is_some();
        let shown = screen.map_or_else(|| mw_text::render(&raw), |screen| screen.text);
        let lines: Vec<&str> = shown.lines().collect();
        // A dev server listens for keys too, but does not leave its cursor behind a question.
        let last_line = raw.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_in_mid_line = !mw_text::clean(last_line).is_empty();
        let asks = match record.prompt() {
            Some(prompt) if prompt.secret => Some(Asks::Secret),
            Some(prompt) if prompt.blocks || is_in_mid_line || is_full_screen => Some(Asks::Keys),
            _ => None,
        };
        TerminalTail {
            tail: lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"),
            asks,
            is_full_screen,
            position,
        }
    }

    /// All that a call's terminal has shown, and the position that it has reached.
    pub async fn transcript(&self, call: &Tracked) -> Result<(String, u64)> {
        let raw = call.view().output_bytes <= mw_text::MAX_RENDERED_BYTES;
        let options = ReadOptions {
            raw,
            ..ReadOptions::default()
        };
        let request::Output { text, cursor, .. } =
            self.read_now(call, Range::Since(0), &options).await?;
        let text = match text.as_bytes().len() as u64 {
            _ if !raw => text.to_string(),
            ..=SMALL_READ_BYTES => mw_text::render(text.as_bytes()),
            _ => in_bulk(move || mw_text::render(text.as_bytes())).await,
        };
        Ok((text, cursor))
    }

    async fn excerpt(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
        is_whole: bool,
    ) -> Result<Excerpt> {
        let path = job.record().log.clone();
        let mut opened = log::Reader::open(&path);
        if opened.as_ref().is_err_and(is_missing) {
            self.runner.restore_log(job).await?;
            opened = log::Reader::open(&path);
        }
        let length_at_the_end = job.record().end().map(|end| end.output_bytes);
        let log = match (opened, length_at_the_end) {
            (Err(error), Some(end)) if is_missing(&error) => {
                return Ok(Excerpt {
                    cursor: end,
                    seen_to: end,
                    dropped_bytes: end,
                    ..Excerpt::default()
                });
            }
            (opened, _) => opened.cannot(format_args!("read {}", path.display()))?,
        };
        let from = match range {
            Range::Since(position) => position,
            Range::Tail(_) => 0,
        };
        if log.end().saturating_sub(from) <= SMALL_READ_BYTES && options.grep.is_none() {
            return log::excerpt(&log, range, options, is_whole);
        }
        let options = options.clone();
        in_bulk(move || log::excerpt(&log, range, &options, is_whole)).await
    }
}

/// The pattern for a viewer's search. None if there is nothing to search for.
pub fn search_for(text: Option<&str>) -> Result<Option<regex::Regex>> {
    if text.is_some_and(|text| text.chars().count() > MAX_SEARCH_CHARS) {
        return Err(Error::invalid(format!(
            "a search may have at most {MAX_SEARCH_CHARS} characters"
        )));
    }
    text.filter(|text| !text.is_empty())
        .map(mw_text::literal)
        .transpose()
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}
