//! Reading a job's output, and blocking until there is more.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::agent::Asks;
use mw_protocol::board::{AwaitLines, Lines, Pen, Place};
use mw_protocol::request::{self, Deadline, Range, Read, ReadOptions, Screen};
use mw_protocol::{Context, Error, JobRef, NoticeKind, OsText, Result};
use mw_store::RunState;
use mw_sys::clock::Clock;
use mw_text::Ends;
use mw_text::log::{self, Excerpt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::files;
use crate::queues::Queues;
use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};
use crate::waiting::{in_bulk, within};

/// Reading less than this takes less time than handing it to another thread.
const SMALL_READ_BYTES: u64 = 64 << 10;
const EMPTIED: &str =
    "[meanwhile: the log begins with zero bytes, as it does once it has been emptied]\n";
const MAX_SEARCH_CHARS: usize = 90;
/// What a followed job prints within this long shares a reply.
const FRAME: Duration = Duration::from_millis(50);
const FRAME_IN_A_FLOOD: Duration = Duration::from_millis(250);
const FLOOD_BYTES: u64 = 16 << 10;
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;

/// The right to have a whole log in memory. One reader has it at a time.
pub type WholeLogPermit = SemaphorePermit<'static>;

/// Reads the logs and screens of jobs and calls.
pub struct Output {
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) queues: Arc<Queues>,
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
    /// Reads a range of a job's output. A reader that takes no pages gets all of a long range, with
    /// a permit that the next such reader waits for. Keep that until the reply has been sent.
    pub async fn read(
        &self,
        requester: &Requester,
        read: Read,
    ) -> Result<(request::Output, Option<WholeLogPermit>)> {
        static WHOLE_READS: Semaphore = Semaphore::const_new(1);
        let job = self.table.find(requester, &read.job)?;
        requester.attend(&job.record(), NoticeKind::Ended);
        let mut output = self
            .read_until(&job, read.range, &read.form, read.deadline)
            .await?;
        if read.form.paged || !output.has_more {
            return Ok((output, None));
        }
        let (permit, mut text) = (WHOLE_READS.acquire().await.ok(), Vec::new());
        self.read_on(&job, &mut output, &read.form, |page| text.extend(page))
            .await?;
        output.text = OsText::from_bytes(text);
        Ok((output, permit))
    }

    /// Reads all of a range as it is now, and keeps the ends of its text.
    pub(crate) async fn read_ends(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
    ) -> Result<(request::Output, Ends)> {
        let (mut output, mut ends) = (self.read_now(job, range, options).await?, Ends::default());
        self.read_on(job, &mut output, options, |page| {
            ends.push(&String::from_utf8_lossy(page));
        })
        .await?;
        Ok((output, ends))
    }

    /// Hands `take` the text of a first page and of those after it, up to where the output was at first.
    async fn read_on(
        &self,
        job: &Tracked,
        output: &mut request::Output,
        options: &ReadOptions,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        take(output.text.as_bytes());
        while output.has_more && output.cursor < output.job.output_bytes {
            let page = self
                .excerpt(
                    job,
                    Range::Since(output.cursor),
                    options,
                    output.job.has_ended(),
                )
                .await?;
            take(&page.text);
            output.dropped_bytes += page.dropped_bytes;
            (output.cursor, output.has_more) = (page.cursor, page.has_more);
        }
        output.has_more = false;
        Ok(())
    }

    /// A job's screen, while it is a full-screen program.
    pub async fn screen(&self, requester: &Requester, job: &JobRef) -> Result<Option<Screen>> {
        self.runner.screen(&self.table.find(requester, job)?).await
    }

    /// Reads the first page of a range as it is now.
    pub(crate) async fn read_now(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
    ) -> Result<request::Output> {
        self.read_until(job, range, options, Deadline::Now).await
    }

    /// Reads the first page of a range, and waits until the deadline while it is empty.
    pub(crate) async fn read_until(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
        deadline: Deadline,
    ) -> Result<request::Output> {
        let (mut view, mut excerpt);
        loop {
            job.started().await;

            // The state is taken before the text, so that "ended" implies that the text is whole.
            view = self.queues.view(&job.record());
            excerpt = self.excerpt(job, range, options, view.has_ended()).await?;
            let is_empty = match range {
                Range::Since(from) => {
                    from == excerpt.cursor || (excerpt.text.is_empty() && !options.following)
                }
                Range::Tail(_) => false,
            };
            if view.has_ended() || !is_empty || excerpt.has_more {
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
            has_more: excerpt.has_more,
            dropped_bytes: excerpt.dropped_bytes,
            skipped_bytes: excerpt.skipped_bytes,
            job: view,
        })
    }

    /// The last lines or the screen as text, or nothing if the log is gone.
    pub(crate) async fn last_lines(&self, job: &Tracked, lines: usize, max_bytes: usize) -> String {
        job.started().await;
        if let Ok(Some(screen)) = self.runner.screen(job).await {
            return mw_text::keep_end(&screen.text, max_bytes);
        }
        let (is_whole, Ok(log)) = (job.has_ended(), self.open(job).await) else {
            return String::new();
        };
        let is_small = log.end() <= SMALL_READ_BYTES;
        let read = move || log::last_lines(&log, lines, max_bytes, is_whole).unwrap_or_default();
        if is_small {
            read()
        } else {
            in_bulk(read).await
        }
    }

    /// Returns once a job has printed beyond a position, or has ended.
    pub async fn until_more(&self, job: &Tracked, position: u64) {
        if self.runner.until_output(job, position).await.is_err() {
            job.ended().await;
        }
    }

    /// Like [`Self::until_more`], and then lets what follows at once arrive too.
    pub(super) async fn until_next_frame(&self, job: &Tracked, position: u64) {
        self.until_more(job, position).await;
        let is_a_flood = job.view().output_bytes > position.saturating_add(FLOOD_BYTES);
        tokio::select! {
            () = tokio::time::sleep(if is_a_flood { FRAME_IN_A_FLOOD } else { FRAME }) => {}
            () = job.ended() => {}
        }
    }

    /// A job's next lines with their colours, for a viewer that follows it.
    pub async fn next_lines(&self, requester: &Requester, request: AwaitLines) -> Result<Lines> {
        let AwaitLines { job, after, search } = request;
        let search = search_for(search.as_deref())?;
        let job = self.table.find(requester, &job.into())?;
        job.started().await;
        if let Some(after) = after {
            self.until_next_frame(&job, after.end).await;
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
        let has_no_log_yet =
            job.record().is_queued() || job.record().run.state == RunState::Starting;
        let from = after.map_or(0, |after| after.line);
        let read = move || match log::Reader::open(&path) {
            Err(error) if is_missing(&error) && (is_last || has_no_log_yet) => Ok(Lines {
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
            let last = log.read_before(log.end(), TAIL_BYTES).ok()?;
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
    pub async fn transcript(&self, call: &Tracked) -> Result<(Ends, u64)> {
        let (output, text) = self
            .read_ends(call, Range::Since(0), &ReadOptions::default())
            .await?;
        Ok((text, output.cursor))
    }

    /// Opens a log. One that was deleted under a running job is put back first.
    pub(super) async fn open(&self, job: &Tracked) -> io::Result<log::Reader> {
        let open = || files::open_log(&job.record());
        match open() {
            Err(error) if is_missing(&error) => {
                self.runner
                    .restore_log(job)
                    .await
                    .map_err(io::Error::other)?;
                open()
            }
            opened => opened,
        }
    }

    async fn excerpt(
        &self,
        job: &Tracked,
        range: Range,
        options: &ReadOptions,
        is_whole: bool,
    ) -> Result<Excerpt> {
        if !job.record().has_had_a_turn() {
            return Ok(Excerpt::default());
        }
        let from = match range {
            Range::Since(position) => position,
            Range::Tail(_) => 0,
        };
        let mut opened = self.open(job).await;
        // It may have been emptied. Then its keeper gives it its length again.
        let is_short =
            |log: &log::Reader| log.end() < from || (log.end() == 0 && !options.following);
        if !is_whole && opened.as_ref().is_ok_and(is_short) {
            self.runner.restore_log(job).await?;
            opened = self.open(job).await;
        }
        let length = job
            .record()
            .end()
            .filter(|_| is_whole)
            .map(|end| end.output_bytes);
        let gone_from =
            |kept: u64| length.filter(|&length| kept < length && kept <= from && from <= length);
        let kept = opened.as_ref().map_or(0, log::Reader::end);
        if let Some(end) = gone_from(kept).filter(|_| opened.as_ref().err().is_none_or(is_missing))
        {
            return Ok(Excerpt {
                cursor: end,
                seen_to: end,
                dropped_bytes: end - from,
                ..Excerpt::default()
            });
        }
        let log = match opened {
            Err(error) if is_missing(&error) && (length == Some(0) || job.record().is_queued()) => {
                return Ok(Excerpt::default());
            }
            opened => opened.cannot(format_args!("read {}", job.record().log.display()))?,
        };
        let was_emptied = !is_whole
            && from == 0
            && !options.raw
            && options.grep.is_none()
            && log.begins_with_zeros();
        let mut excerpt = if kept.saturating_sub(from) <= SMALL_READ_BYTES && options.grep.is_none()
        {
            log::excerpt(&log, range, options, is_whole)?
        } else {
            let options = options.clone();
            in_bulk(move || log::excerpt(&log, range, &options, is_whole)).await?
        };
        // The next page says what is missing from a log that was cut short.
        excerpt.has_more |= length.is_some_and(|length| kept < length);
        if was_emptied && excerpt.skipped_bytes == 0 {
            excerpt.text.splice(..0, EMPTIED.bytes());
        }
        Ok(excerpt)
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
