//! The `subagent` tool.

use mw_jobs::tools::Describe;
use mw_jobs::tools::arguments::JobWait;
use mw_jobs::wording::{MAX_OUTPUT_BYTES, quote};
use mw_protocol::words;
use schemars::JsonSchema;
use serde::Deserialize;

use super::jobs;
use super::tool::{Context, Output, Part, Tool};
use crate::access;
use crate::error::ToolError;
use crate::session::Awaited;
use crate::subagents::Assignment;

const LONGEST_WAIT_SECONDS: f64 = 8.0 * 3600.0;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subagent {
    task: String,
    #[serde(default)]
    background: bool,
}

impl Describe for Subagent {
    const NAME: &str = "subagent";
    const DESCRIPTION: &str = "Hand a self-contained task to another agent, which has your shell, file and job tools, your permissions, and none of this conversation, and get its answer. \
            In the background it is a job, whose notice comes once it and its own jobs are done, and job_output has its whole answer. \
            Its services end with it. Five run at once at most.";
    const IS_READ_ONLY: bool = false;
}

impl Tool for Subagent {
    const IS_FOR_SUBAGENTS: bool = false;

    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let assignment = Assignment {
            task: self.task,
            mode: context.approver.mode,
            process_env: context.shell.for_a_subagent(),
            reliance: access::reliance(&context.approver.model),
        };
        let mut subagent = context
            .subagents
            .start(context.requester, assignment)
            .await?;
        let job = subagent.job;
        if self.background {
            subagent.detach();
            let text = format!(
                "Started {job}. It is a subagent. A notice will report its end, with the last lines of its answer; job_output has all of it. Do not poll.\n"
            );
            let mut output = Output::of([Part::Text(text)]);
            output.parts.extend(job.job().map(Part::Job));
            return Ok(output);
        }
        let wait = JobWait {
            ids: vec![job.into()],
            timeout_seconds: Some(LONGEST_WAIT_SECONDS),
            ..JobWait::default()
        };
        let mut job_context = jobs::job_context(context).await;
        job_context.outlasts_notices = true;
        let waited = jobs::wait(context, wait, job_context, Awaited::Jobs).await;
        subagent.detach();
        let mut waited = waited?;
        let state = context
            .jobs
            .table
            .find(context.requester, &job.into())?
            .view()
            .state;
        if state.exit_status() == Some(0) {
            let answer =
                words::printable(context.subagents.last_words(subagent.conversation)?.trim());
            let answer = quote(&format!("{answer}\n"), MAX_OUTPUT_BYTES - 64);
            waited.text = format!("The subagent is done. Its answer:\n{answer}");
        }
        Ok(waited.into())
    }
}
