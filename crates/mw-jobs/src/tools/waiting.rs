//! `job_wait`, and the waits of other tools: what ends one, and what the model is told of it.

use std::future::pending;

use mw_protocol::request::{Deadline, Verdict, Wait};
use mw_protocol::{Error, JobRef, NoticeKind, Receipt, Result};
use mw_store::Record;
use tokio::task::JoinSet;

use super::arguments::{JobWait, Ready, seconds};
use super::calls::{MAX_WAIT_SECONDS, MAX_WAITED, USUAL_WAIT_SECONDS};
use super::context::{Context, JobTool};
use super::results::{self, ToolOutput};
use super::spelling::WAIT_AS_A_JOB;
use crate::notices;
use crate::observe::Skip;
use crate::table::Tracked;
use crate::wording::{LAST_LINES_BYTES, MAX_OUTPUT_BYTES};

const ENDED_BY_A_NOTICE: &str =
    "The wait ended early, because a notice came. Nothing was stopped.\n";

impl JobTool for JobWait {
    fn jobs(&self) -> &[JobRef] {
        &self.ids
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let Self {
            ids,
            any,
            line,
            new,
            port,
            http,
            timeout_seconds,
        } = self;
        let timeout = seconds(
            "timeout_seconds",
            timeout_seconds,
            USUAL_WAIT_SECONDS,
            MAX_WAIT_SECONDS,
        )?;
        let (until, deadline) = (
            Ready { line, port, http }.condition()?,
            context.deadline(timeout),
        );
        match (ids.len(), &until) {
            (0, None) => return context.wait_for_a_notice(deadline).await,
            (0, Some(_)) => {
                return Err(
                    Error::invalid("`line`, `port` and `http` need `ids`").hint(WAIT_AS_A_JOB)
                );
            }
            (..=MAX_WAITED, _) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "`ids` may name at most {MAX_WAITED} jobs"
                )));
            }
        }
        let skip = match new {
            None | Some(true) => Skip::Shown(context.requester.conversation()?.id),
            Some(false) => Skip::Nothing,
        };
        let a_notice = async {
            // Past the deadline there is no wait to cut short, only one check.
            if context.outlasts_notices || deadline.has_run_out(context.tools.clock.now()) {
                pending::<()>().await;
            }
            context
                .tools
                .notices
                .until_one(&context.requester, |kind| kind != NoticeKind::Port)
                .await
        };
        context
            .wait_and_report(
                Wait {
                    jobs: ids,
                    until,
                    any,
                    deadline,
                },
                &skip,
                a_notice,
            )
            .await
    }
}

impl Context<'_> {
    async fn wait_for_a_notice(&self, deadline: Deadline) -> Result<ToolOutput> {
        let conversation = self.requester.conversation()?.id;
        let is_own = self.tools.table.owned_by(conversation)?;
        let table = &self.tools.table;
        let running = || {
            [
                table.unfinished_jobs(&is_own),
                table.queued_jobs(Some(conversation), MAX_WAITED),
            ]
            .concat()
        };
        let text = if !self.tools.notices.deliverable(conversation)?.is_empty() {
            "A notice came.\n"
        } else if running().is_empty() {
            "No job is running, so no notice can come.\n"
        } else {
            match self
                .within(
                    deadline,
                    self.tools.notices.until_one(&self.requester, |_| true),
                )
                .await
            {
                Some(came) => came.map(|()| "A notice came.\n")?,
                None if self.release.is_cancelled() => "",
                None => "The wait timed out without a notice. Nothing was stopped.\n",
            }
        };
        let mut jobs = running();
        jobs.truncate(MAX_WAITED);
        let text = text.to_owned() + &self.diagnosis(deadline, &jobs).await;
        Ok(ToolOutput::about_jobs(
            text,
            jobs.iter().map(Tracked::view).collect(),
        ))
    }

    /// Waits, unless a job needs input or `a_notice` returns first.
    pub(super) async fn wait_and_report(
        &self,
        wait: Wait,
        skip: &Skip,
        a_notice: impl Future<Output = Result<()>>,
    ) -> Result<ToolOutput> {
        let tracked: Vec<Tracked> = wait
            .jobs
            .iter()
            .map(|job| self.attend(job))
            .collect::<Result<_>>()?;
        let for_the_end = wait.until.is_none();
        let mut prompts: JoinSet<()> = tracked
            .iter()
            .map(|job| self.needs_input(job, for_the_end))
            .collect();
        let wait_until = async |deadline, until| {
            let wait = Wait {
                deadline,
                until,
                ..wait.clone()
            };
            self.tools.waits.wait(&self.requester, wait, skip).await
        };
        let verdict = |waited| {
            let text = results::verdict(&waited, wait.until.as_ref());
            (waited, text)
        };
        let (waited, mut text) = tokio::select! {
                    biased;
                    waited = wait_until(wait.deadline, wait.until.clone()) => verdict(waited?),
                    _ = prompts.join_next() => (wait_until(Deadline::Now, None).await?, String::new()),
                    () = self.release.cancelled() => {
                        let now = Deadline::At(self.tools.clock.now());
                        match wait_until(now, wait.until.clone()).await? {
        // It has not timed out, and whoever has released it says why.
        waited if waited.verdict == Verdict::TimedOut => (waited, String::new()),
        waited => verdict(waited),
        }
                    }
                    came = a_notice => {
                        came?;
                        // The line that raised the notice may be the very one that was awaited.
                        let waited = wait_until(Deadline::Now, wait.until.clone()).await?;
                        match waited.verdict {
                            Verdict::TimedOut => (waited, ENDED_BY_A_NOTICE.to_owned()),
                            Verdict::Met | Verdict::EndedFirst => verdict(waited),
                        }
                    }
                };
        if waited.verdict == Verdict::TimedOut {
            text += &self.diagnosis(wait.deadline, &tracked).await;
        }
        let mut receipt = Receipt::for_states(&waited.jobs);
        let room_each = (MAX_OUTPUT_BYTES / 2 / tracked.len()).min(LAST_LINES_BYTES);
        for (job, tracked) in waited.jobs.iter().zip(&tracked) {
            let mut own = results::state(job);
            if job.attempt > 0 && (for_the_end || job.has_ended() || waited.verdict != Verdict::Met)
            {
                let lines = notices::lines_to_show(job.state);
                own += &results::last_lines(
                    &self
                        .tools
                        .output
                        .last_lines(tracked, lines, room_each)
                        .await,
                );
            }
            text += &own;
            let mut shown = results::shown(job.id, job.output_bytes, &own);
            let matches = waited.matches.iter().filter(|(id, _)| *id == job.id);
            shown.lines.extend(matches.map(|(_, line)| line.as_str()));
            receipt.shown.push(shown);
        }
        Ok(ToolOutput {
            receipt,
            ..ToolOutput::about_jobs(text, waited.jobs)
        })
    }

    /// Returns when a wait on this job would be in vain, or would keep a new prompt from the model.
    /// A program that merely listens for keys can be waited for, once the model knows of that.
    pub(super) fn needs_input(
        &self,
        job: &Tracked,
        prompts_count: bool,
    ) -> impl Future<Output = ()> + use<> {
        let is_undelivered = |job| {
            self.tools
                .notices
                .is_undelivered(&self.requester, job, NoticeKind::Input)
                == Ok(true)
        };
        let known_to = if job.id().job().is_some_and(is_undelivered) {
            0
        } else {
            job.record().run.journal_offset
        };
        let job = job.clone();
        async move {
            let is_new = |record: &Record| {
                (record.prompt().is_some() || record.is_suspended())
                    && record.run.journal_offset > known_to
            };
            job.until(|record| record.is_blocked() || (prompts_count && is_new(record)))
                .await;
            if job.has_ended() {
                pending::<()>().await;
            }
        }
    }
}
