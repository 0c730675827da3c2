//! The `stack` tool, as our agent has it: each command that would start is judged as if the agent had typed it.

use mw_jobs::tools::ApprovedUp;
use mw_jobs::tools::arguments::{Stack, StackAction};
use mw_protocol::Mode;

use super::jobs;
use super::tool::{Context, Output, Tool};
use crate::approval::Declared;
use crate::error::ToolError;
use crate::session::Awaited;

impl Tool for Stack {
    /// A stack outlasts the task that a subagent is given.
    const IS_FOR_SUBAGENTS: bool = false;

    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        jobs::refuse_cwd(self.cwd.as_deref(), "`cd` there with the shell first")?;
        let mut job_context = jobs::job_context(context).await;
        job_context.sandbox =
            (context.approver.mode == Mode::Auto).then(|| context.shell.sandbox());
        match self.action {
            StackAction::Status => {}
            StackAction::Down => {
                let running = self.to_take_down(&job_context).await?;

                jobs::permit_stop(context, &running).await?;
            }
            StackAction::Up => {
                let mut plan = self.plan(&job_context).await?;
                for step in plan.steps.iter_mut().filter(|step| !step.is_kept) {
                    step.spec.sandbox =
                        jobs::route_spec(context, &step.spec, &step.lines, &Declared::default())
                            .await?;
                    if job_context.sandbox.is_some() && step.spec.sandbox.is_none() {
                        return Err(jobs::cannot_leave_the_sandbox("a stack's entry"));
                    }
                }
                return Ok(
                    jobs::wait(context, ApprovedUp(self, plan), job_context, Awaited::Jobs)
                        .await?
                        .into(),
                );
            }
        }
        Ok(job_context.call(self).await?.into())
    }
}
