//! `job_output`, and the reads of other tools.

use std::time::Duration;

use mw_protocol::request::{Deadline, Grep, LineFilter, Range, ReadLines, ReadOptions};
use mw_protocol::{Error, HumanDuration, JobRef, Receipt, Result};
use mw_text::{Ends, phrases};

use super::arguments::{JobOutput, seconds};
use super::context::{Context, JobTool};
use super::results::{self, ToolOutput};
use crate::table::Tracked;
use crate::wording::{MAX_OUTPUT_BYTES, quote_ends};
use crate::{calendar, period};

const USUAL_READ_SECONDS: u32 = 30;
const MAX_READ_SECONDS: u32 = 600;
const MAX_TAIL_LINES: usize = 2000;
const GREP_CONTEXT_LINES: usize = 2;
/// Output comes in bursts, and a job often ends right after one. A model should get it all at once.
const BURST: Duration = Duration::from_millis(50);

impl JobTool for JobOutput {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let wait = seconds(
            "wait_seconds",
            self.wait_seconds,
            USUAL_READ_SECONDS,
            MAX_READ_SECONDS,
        )?;
        let grep = self.grep.map(|pattern| Grep {
            pattern,
            context: GREP_CONTEXT_LINES,
        });
        let has_a_period = self.since.is_some() || self.until.is_some();
        let range = match (self.tail, self.all || grep.is_some()) {
            (Some(_), _) if self.all => {
                return Err(Error::invalid("give `tail` or `all`, not both"));
            }
            (Some(_), _) if self.until.is_some() => {
                return Err(Error::invalid("give `tail` or `until`, not both"));
            }
            (Some(lines @ ..=MAX_TAIL_LINES), _) => Some(Range::Tail(lines)),
            (Some(_), _) => {
                return Err(Error::invalid(format!(
                    "`tail` must be at most {MAX_TAIL_LINES}"
                )));
            }
            (None, true) => Some(Range::Since(0)),
            (None, false) => None,
        };
        let job = context.attend(&self.id)?;
        if has_a_period {
            return context
                .read_period(
                    &job,
                    self.since.as_deref(),
                    self.until.as_deref(),
                    grep,
                    self.tail,
                )
                .await;
        }
        let mut diagnosis = String::new();
        if range.is_none() && wait > HumanDuration::ZERO {
            let (options, unread, deadline) = (
                ReadOptions::default(),
                context.unread(&job)?,
                context.deadline(wait),
            );
            tokio::select! {
                read = context.tools.output.read_until(&job, unread, &options, deadline) => drop(read?),
                () = context.needs_input(&job, true) => {}
                () = context.release.cancelled() => {}
            }
            diagnosis = context
                .diagnosis(deadline, std::slice::from_ref(&job))
                .await;
            tokio::select! {
                () = job.prompted() => {}
                () = tokio::time::sleep(BURST) => {}
            }
        }
        let mut read = context.read(&job, range, grep).await?;
        read.text += &diagnosis;
        Ok(read)
    }
}

impl Context<'_> {
    /// If a wait for these jobs has timed out: what those that run are doing.
    pub(super) async fn diagnosis(&self, deadline: Deadline, jobs: &[Tracked]) -> String {
        // A timer may fire a little before the time of day has come.
        let soon = HumanDuration::from_seconds(0.01)
            .unwrap_or_default()
            .after(self.tools.clock.now());
        if !matches!(deadline, Deadline::At(at) if at <= soon) {
            return String::new();
        }
        let jobs = self.tools.views.diagnose(jobs).await;
        let notes = jobs.iter().filter_map(|job| {
            Some(format!(
                "Note on {}: {}.\n",
                job.id,
                phrases::activity(job.activity.as_ref()?)
            ))
        });
        notes.collect()
    }

    /// Reads the lines of a period, with their times. That does not count as having read up to there.
    async fn read_period(
        &self,
        job: &Tracked,
        since: Option<&str>,
        until: Option<&str>,
        grep: Option<Grep>,
        tail: Option<usize>,
    ) -> Result<ToolOutput> {
        let (zone, now) = (
            calendar::zone(self.process_env.text("TZ").as_deref())?,
            self.tools.clock.now(),
        );
        let period = period::parse(since, until, &zone, now)?;
        let view = job.view();
        let (mut text, mut lines) = (results::state(&view), Ends::default());
        let mut read = ReadLines {
            jobs: vec![job.id().into()],
            filter: LineFilter { period, grep, tail },
            follows: false,
            bookmark: None,
        };
        loop {
            let page = self
                .tools
                .timeline
                .read(&self.requester, read.clone(), None)
                .await?;
            text.extend(
                page.warnings
                    .iter()
                    .map(|warning| format!("Note: {warning}.\n")),
            );
            for line in page.lines {
                lines.push(&format!(
                    "{} {}\n",
                    phrases::line_time(line.at, &zone),
                    line.text
                ));
            }
            read.bookmark = page.next;
            if read.bookmark.is_none() {
                break;
            }
        }
        let heading = if lines.as_str().is_empty() {
            "It has no such line"
        } else {
            "Its lines, each behind its time"
        };
        text += &format!("{heading}. It is now {}.\n", calendar::in_words(now, &zone));
        text += &quote_ends(&lines, MAX_OUTPUT_BYTES - text.len() - 2048);
        Ok(ToolOutput {
            receipt: Receipt::for_states([&view]),
            ..ToolOutput::about_job(text, &view)
        })
    }

    fn unread(&self, job: &Tracked) -> Result<Range> {
        let conversation = self.requester.conversation()?.id;
        let cursor = self
            .tools
            .store
            .read(|db| db.cursor(job.id(), conversation))?;
        Ok(Range::Since(cursor))
    }

    /// Reads a range, or else what is new to this conversation.
    pub(super) async fn read(
        &self,
        job: &Tracked,
        range: Option<Range>,
        grep: Option<Grep>,
    ) -> Result<ToolOutput> {
        let heading = match range {
            _ if grep.is_some() => "matching lines, and those around them",
            None => "new output",
            Some(_) => "output",
        };
        let options = ReadOptions {
            screen: grep.is_none() && range != Some(Range::Since(0)),
            grep,
            ..ReadOptions::default()
        };
        let range = range.map_or_else(|| self.unread(job), Ok)?;
        let (output, ends) = self.tools.output.read_ends(job, range, &options).await?;
        let mut receipt = Receipt::for_states([&output.job]);
        let leaves_a_gap = options.grep.is_some()
            || matches!(self.unread(job)?, Range::Since(read) if read < output.skipped_bytes);
        let text = results::output(
            &output,
            &ends,
            if output.is_screen { "screen" } else { heading },
        );
        receipt
            .shown
            .push(results::shown(job.id(), output.cursor, &text));
        receipt
            .cursors
            .extend((!leaves_a_gap).then_some((job.id(), output.cursor)));
        Ok(ToolOutput {
            receipt,
            ..ToolOutput::about_job(text, &output.job)
        })
    }
}
