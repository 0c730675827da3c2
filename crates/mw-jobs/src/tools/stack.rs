//! The `stack` tool.

use std::path::Path;

use mw_config::stack::Stack as StackFile;
use mw_protocol::request::{Progress, Stage};
use mw_protocol::{Condition, HumanDuration, JobView, NoticeKind, Receipt, Result, words};
use mw_text::phrases;

use super::arguments::{Stack, StackAction, seconds};
use super::calls::{MAX_WAIT_SECONDS, USUAL_WAIT_SECONDS};
use super::context::{Context, JobTool};
use super::results::{self, ToolOutput};
use crate::stacks::{Origin, Plan, Rollout};
use crate::table::Tracked;
use crate::wording::{MAX_OUTPUT_BYTES, quote};

impl JobTool for Stack {
    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        match self.action {
            StackAction::Up => {
                self.wait()?;
                let rollout = match context.tools.stacks.rollout(&context.request_id) {
                    Some(earlier) => earlier,
                    None => context.tools.stacks.begin(self.plan(context).await?)?,
                };
                self.follow(context, &rollout).await
            }
            StackAction::Down => self.down(context).await,
            StackAction::Status => status(context).await,
        }
    }
}

/// An `up` whose plan has been approved.
pub struct ApprovedUp(pub Stack, pub Plan);

impl JobTool for ApprovedUp {
    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let rollout = context.tools.stacks.begin(self.1)?;
        self.0.follow(context, &rollout).await
    }
}

impl Stack {
    /// What `up` would do. Nothing is started.
    pub async fn plan(&self, context: &Context<'_>) -> Result<Plan> {
        self.wait()?;
        context
            .tools
            .stacks
            .plan(origin(context), context.request_id.clone(), &self.names)
            .await
    }

    /// The jobs that `down` would stop.
    pub async fn to_take_down(&self, context: &Context<'_>) -> Result<Vec<Tracked>> {
        context
            .tools
            .stacks
            .to_take_down(&context.requester, Some(origin(context)), &self.names)
            .await
    }

    fn wait(&self) -> Result<HumanDuration> {
        seconds(
            "wait_seconds",
            self.wait_seconds,
            USUAL_WAIT_SECONDS,
            MAX_WAIT_SECONDS,
        )
    }

    async fn follow(&self, context: &Context<'_>, rollout: &Rollout) -> Result<ToolOutput> {
        let jobs_of = |progress: &Progress| -> Vec<Tracked> {
            let ids = progress.entries.iter().filter_map(|entry| entry.job);
            ids.filter_map(|id| context.tools.table.get(id.into()).ok()?)
                .collect()
        };
        let until_over = async {
            loop {
                let progress = rollout.progress();
                for job in jobs_of(&progress) {
                    for kind in [NoticeKind::Ended, NoticeKind::Port] {
                        context.requester.attend(&job.record(), kind);
                    }
                }
                if progress.is_over {
                    return;
                }
                rollout.after(Some(progress.version)).await;
            }
        };
        context
            .within(context.deadline(self.wait()?), until_over)
            .await;
        let progress = rollout.progress();
        let jobs = context.tools.views.of(&jobs_of(&progress)).await;
        // An end that the text does not tell must still come as a notice.
        let is_told = |job: &&JobView| {
            let entry = progress
                .entries
                .iter()
                .find(|entry| entry.job == job.id.job());
            entry.is_some_and(|entry| {
                matches!(entry.stage, Stage::Failed { .. })
                    || (entry.is_task && entry.stage.is_up())
            })
        };
        let mut receipt = Receipt::for_states(jobs.iter().filter(is_told));
        let is_only_its_port = |job: &&JobView| matches!(&job.ports[..], [only] if only.forwarded && Some(only.port) == job.port);
        if progress.has_succeeded() {
            receipt.known.extend(
                jobs.iter()
                    .filter(is_only_its_port)
                    .map(|job| (job.id, NoticeKind::Port)),
            );
        }
        Ok(ToolOutput {
            receipt,
            ..ToolOutput::about_jobs(
                describe(context.requester.workspace()?, &progress, &jobs),
                jobs.clone(),
            )
        })
    }

    async fn down(&self, context: &Context<'_>) -> Result<ToolOutput> {
        let jobs = self.to_take_down(context).await?;
        let stopped = context
            .tools
            .stacks
            .take_down(&context.requester, &self.names, jobs)
            .await?;
        let jobs: Vec<JobView> = stopped.into_iter().map(|stopped| stopped.job).collect();
        let text = match jobs.as_slice() {
            [] => "Nothing was running.\n".to_owned(),
            jobs => jobs.iter().map(results::after_own_stop).collect(),
        };
        Ok(ToolOutput {
            receipt: Receipt::for_states(&jobs),
            ..ToolOutput::about_jobs(text, jobs)
        })
    }
}

fn origin<'a>(context: &'a Context) -> Origin<'a> {
    Origin {
        requester: &context.requester,
        process_env: &context.process_env,
        sandbox: context.sandbox.as_ref(),
    }
}

async fn status(context: &Context<'_>) -> Result<ToolOutput> {
    let (stacks, workspace) = (&context.tools.stacks, context.requester.workspace()?);
    let stack = stacks
        .load(&context.requester, Some(origin(context)))
        .await?;
    let stack =
        stack.ok_or_else(|| StackFile::missing(workspace, context.process_env.cwd.as_path()))?;
    let mut found = Vec::new();
    for entry in &stack.entries {
        found.extend(stacks.job_of(workspace, &entry.name)?);
    }
    let jobs = context.tools.views.of(&found).await;
    let mut text = format!(
        "The entries of {}:\n",
        words::one_line(&stack.file.to_string_lossy())
    );
    for entry in &stack.entries {
        let (name, kind) = (
            words::one_line(&entry.name),
            if entry.is_task { "task" } else { "service" },
        );
        text += &match jobs
            .iter()
            .find(|job| job.name.as_ref() == Some(&entry.name))
        {
            Some(job) => format!(
                "{name}, a {kind}: {}, {}{}\n",
                job.id,
                phrases::standing(job),
                address(job, entry.ready.as_ref().map(|ready| &ready.value))
            ),
            None => format!("{name}, a {kind}: not started\n"),
        };
    }
    Ok(ToolOutput::about_jobs(text, jobs))
}

fn describe(workspace: &Path, progress: &Progress, jobs: &[JobView]) -> String {
    let place = words::quoted(&workspace.to_string_lossy());
    let mut text = match (progress.is_over, progress.has_succeeded()) {
        (true, true) => format!("The stack is up in {place}.\n"),
        (true, false) => {
            format!("Failed: the stack is not up in {place}. What did come up still runs.\n")
        }
        (false, _) => format!(
            "The stack is still coming up in {place}, and goes on by itself. To wait for it, call up again.\n"
        ),
    };
    let failures = progress
        .entries
        .iter()
        .filter(|entry| matches!(entry.stage, Stage::Failed { .. }));
    let room_each = MAX_OUTPUT_BYTES / 4 / failures.count().max(1);
    for entry in &progress.entries {
        let job = jobs.iter().find(|job| job.id.job() == entry.job);
        let label = job.map_or_else(|| words::one_line(&entry.name), JobView::label);
        let address = job
            .filter(|_| entry.stage.is_up())
            .map(|job| address(job, entry.ready.as_ref()))
            .unwrap_or_default();
        text += &format!("{label}: {}{address}.\n", phrases::stage(entry));
        if let Stage::Failed { last_lines, .. } = &entry.stage {
            text += &quote(last_lines, room_each);
        }
    }
    for job in jobs {
        for port in job.ports.iter().filter(|port| port.reason.is_some()) {
            text += &format!("Note: {}.\n", phrases::forwarding(&job.label(), port));
        }
    }
    for warning in &progress.warnings {
        text += &format!("Note: {warning}.\n");
    }
    text
}

fn address(job: &JobView, ready: Option<&Condition>) -> String {
    phrases::address(job, ready)
        .map(|address| format!(", at {address}"))
        .unwrap_or_default()
}
