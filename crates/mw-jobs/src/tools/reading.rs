//! `job_output`, and the reads of other tools.

use std::time::Duration;

use mw_protocol::request::{Deadline, Grep, LineFilter, Range, ReadLines, ReadOptions};
use mw_protocol::{Error, HumanDuration, JobRef, Receipt, Result};
use mw_text::{Ends, phrases};

use super::arguments::{JobOutput, seconds};
use super::context::{Context, JobTool};
use super::results::{self, ToolOutput};
use crate::period;
use crate::table::Tracked;
use crate::wording::{MAX_OUTPUT_BYTES, quote_ends};

const USUAL_READ_SECONDS: u32 = 30;
const MAX_READ_SECONDS: u32 = 600;
const MAX_TAIL_LINES: usize = 2000;
const USUAL_TIMED_LINES: usize = 100;
const MAX_MERGED: usize = 16;
const GREP_CONTEXT_LINES: usize = 2;
/// Output comes in bursts, and a job often ends right after one. A model should get it all at once.
const BURST: Duration = Duration::from_millis(50);

impl JobTool for JobOutput {
    fn jobs(&self) -> &[JobRef] {
        self.id.as_slice()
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

            (Some(lines @ ..=MAX_TAIL_LINES), _) => Some(Range::Tail(lines)),
            (Some(_), _) => {
                return Err(Error::invalid(format!(
                    "`tail` must be at most {MAX_TAIL_LINES}"
                )));
            }
            (None, true) => Some(Range::Since(0)),
            (None, false) => None,
        };
        let job = match self.id.as_slice() {
            [only] if !has_a_period && !self.timestamps => context.attend(only)?,
            jobs => {
                let period = period::parse(
                    self.since.as_deref(),
                    self.until.as_deref(),
                    &context.zone()?,
                    context.tools.clock.now(),
                )?;
                let tail = self
                    .tail
                    .or((range.is_none() && !has_a_period).then_some(USUAL_TIMED_LINES));
                return context
                    .read_by_time(jobs, LineFilter { period, grep, tail })
                    .await;
            }
        };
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

    /// Reads lines with their times, merged if they are of several jobs. That does not count as having read up to there.
    async fn read_by_time(&self, jobs: &[JobRef], filter: LineFilter) -> Result<ToolOutput> {
        if jobs.len() > MAX_MERGED {
            return Err(Error::invalid(format!(
                "`id` may name at most {MAX_MERGED} jobs"
            )));
        }
        let views = jobs
            .iter()
            .map(|job| Ok(self.attend(job)?.view()))
            .collect::<Result<Vec<_>>>()?;
        let (zone, period) = (self.zone()?, filter.period);
        let (mut text, mut lines) = (
            views.iter().map(results::state).collect::<String>(),
            Ends::default(),
        );
        let mut read = ReadLines {
            workspace: None,
            jobs: jobs.to_vec(),
            filter,
            follows: false,
            bookmark: None,
        };
        loop {
            let page = self
                .tools
                .merged_logs
                .read(&self.requester, read.clone(), None)
                .await?;
            text.extend(
                page.warnings
                    .iter()
                    .map(|warning| format!("Note: {warning}.\n")),
            );
            for line in page.lines {
                lines.push(&format!(
                    "{} {} {}\n",
                    phrases::line_time(line.at, &zone),
                    line.job,
                    line.text
                ));
            }
            read.bookmark = page.next;
            if read.bookmark.is_none() {
                break;
            }
        }
        let heading = if lines.as_str().is_empty() {
            "No such line"
        } else {
            "The lines, each behind its time and its job,"
        };
        let (period, now) = (
            phrases::period(period, &zone),
            phrases::time(self.tools.clock.now(), &zone),
        );
        text = mw_text::keep_both_ends(&text, MAX_OUTPUT_BYTES / 4)
            + &format!(
                "{}. It is now {now}.\n",
                format!("{heading}{period}").trim_end_matches(',')
            );
        text += &quote_ends(&lines, MAX_OUTPUT_BYTES - text.len() - 2048);
        Ok(ToolOutput {
            receipt: Receipt::for_states(&views),
            ..ToolOutput::about(text, views)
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
