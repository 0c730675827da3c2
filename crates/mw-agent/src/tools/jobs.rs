//! The job tools, as our agent has them: behind the permission mode, and with waits that the user can release.

use mw_jobs::Tracked;
use mw_jobs::tools::arguments::{
    self, JobControl, JobInput, JobList, JobOutput, JobRestart, JobStop, JobUpdate, JobWait,
    Monitor, Queue,
};
use mw_jobs::tools::{self, About, Describe, JobTool, ToolOutput};
use mw_policy::{Purpose, Verdict};
use mw_protocol::{
    CallId, Error, JobRef, JobSpec, JobView, Kind, LimitChange, Mode, Result, Sandbox, words,
};
use mw_text::phrases;

use super::tool::{Context, Output, Part, Tool};
use crate::approval::Declared;
use crate::error::ToolError;
use crate::session::Awaited;

const RELEASED: &str = "The user released this wait. Nothing was stopped. Do not wait again: a notice will report the end.\n";
const STEERED: &str =
    "This wait ended early, since the user has said something. Their words follow.\n";

impl Tool for JobList {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        Ok(job_context(context).await.call(self).await?.into())
    }
}

impl Tool for JobOutput {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        wait_for_jobs(context, self).await
    }
}

impl Tool for JobWait {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        wait_for_jobs(context, self).await
    }
}

impl Tool for JobStop {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let job_context = job_context(context).await;
        let jobs = self.jobs().iter().map(|job| job_context.find(job));
        permit_stop(context, &jobs.collect::<Result<Vec<_>>>()?).await?;
        Ok(job_context.call(self).await?.into())
    }
}

impl Tool for JobRestart {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let mut job_context = job_context(context).await;
        let old = job_context.find(&self.id)?;
        let job = old.view();
        if job.sandboxed && context.approver.mode == Mode::Auto {
            let limit = job.time_limit().unwrap_or_default().rough().to_string();
            job_context.sandbox = context
                .approver
                .route(
                    context.shell,
                    &job.command,
                    &Declared::default(),
                    Some(&limit),
                )
                .await?
                .sandbox;
        }
        let is_confined = job_context.is_confined(&old)?;
        job_context.sandbox.take_if(|_| !is_confined);
        // Unless the sandbox holds it, its command is judged like typed text.
        let question = if job.sandboxed && !is_confined {
            "Run this job again, with all that its sandbox let through before?"
        } else {
            "Run this job again?"
        };
        if is_its_own(context, &old)
            && !job.sandboxed
            && could_start_unasked(context, &job.command).await?
        {
            permit_own(context, Self::NAME, question, &described(&job)).await?;
        } else {
            permit_control(
                context,
                Self::NAME,
                is_confined,
                &job.command,
                question,
                &described(&job),
            )
            .await?;
        }
        Ok(of_a_start(
            wait(context, self, job_context, Awaited::Jobs).await?,
        ))
    }
}

impl Tool for JobUpdate {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let job_context = job_context(context).await;
        let job = job_context.find(&self.id)?.view();
        let question = match self.change()? {
            LimitChange::Add(more) => format!("Give this job {more} more?"),
            LimitChange::Set(total) => format!("Let this job run for {total} in all?"),
            LimitChange::Remove => "Let this job run for ever?".to_owned(),
        };
        permit_control(
            context,
            Self::NAME,
            job.sandboxed,
            "",
            &question,
            &described(&job),
        )
        .await?;
        Ok(job_context.call(self).await?.into())
    }
}

impl Tool for JobControl {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let job_context = job_context(context).await;
        let job = job_context.find(&self.id)?.view();
        let signal = self
            .signal
            .as_ref()
            .map(|name| format!(", with {}", words::quoted(name)))
            .unwrap_or_default();
        let question = format!("{} this job{signal}?", self.action);
        permit_control(
            context,
            Self::NAME,
            job.sandboxed,
            "",
            &question,
            &described(&job),
        )
        .await?;
        Ok(job_context.call(self).await?.into())
    }
}

impl Tool for Queue {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        if let Some(change) = self.change()? {
            let slots = change.slots.map(|slots| format!(" --slots {slots}"));
            let pause = change
                .paused
                .map(|paused| if paused { " --pause" } else { " --unpause" });
            let subject = format!(
                "mw queue {}{}{}",
                words::one_line(&change.name),
                slots.unwrap_or_default(),
                pause.unwrap_or_default()
            );
            permit_control(
                context,
                Self::NAME,
                false,
                "",
                "Change this queue, which all your agents share?",
                &subject,
            )
            .await?;
        }
        Ok(job_context(context).await.call(self).await?.into())
    }
}

impl Tool for JobInput {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let mut job_context = job_context(context).await;
        let job = job_context.find(&self.id)?.view();
        job_context.sandbox =
            (job.sandboxed && context.approver.mode == Mode::Auto).then(|| context.shell.sandbox());
        let question = format!("Type this into {}?", described(&job));
        permit_control(
            context,
            Self::NAME,
            job.sandboxed,
            &self.text,
            &question,
            &self.text,
        )
        .await?;
        Ok(job_context.call(self).await?.into())
    }
}

impl Tool for Monitor {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        refuse_cwd(self.cwd.as_deref(), "begin the command with `cd`")?;
        let Some(line) = &self.command else {
            return Ok(job_context(context).await.call(self).await?.into());
        };
        let asked = arguments::minutes(self.max_minutes)?;
        let limit = mw_jobs::agent_time_limit(Kind::Job, asked, &context.settings.config()?.jobs)?;
        let route = context
            .approver
            .route(
                context.shell,
                line,
                &Declared::default(),
                Some(&limit.to_string()),
            )
            .await?;
        Ok(of_a_start(
            start_context(context, route.sandbox)
                .await
                .call(self)
                .await?,
        ))
    }
}

impl From<ToolOutput> for Output {
    fn from(ToolOutput { text, receipt, .. }: ToolOutput) -> Self {
        Self {
            receipt,
            ..Self::of([Part::Text(text)])
        }
    }
}

/// The output of a job tool that has started a job.
pub fn of_a_start(started: ToolOutput) -> Output {
    let job = match &started.about {
        About::Job(job) => job.id.job(),
        About::Jobs(_) => None,
    };
    let mut output = Output::from(started);
    output.parts.extend(job.map(Part::Job));
    output
}

/// The context for a job tool that starts nothing.
pub async fn job_context<'a>(context: &Context<'a>) -> tools::Context<'a> {
    context
        .jobs
        .tools
        .context(context.requester, context.shell.process_env())
        .await
}

/// The context for a job tool that starts a job, from the hidden shell's state.
pub async fn start_context<'a>(
    context: &Context<'a>,
    sandbox: Option<Sandbox>,
) -> tools::Context<'a> {
    let mut job_context = job_context(context).await;
    (job_context.shell, job_context.sandbox) = (Some(context.shell.for_job()), sandbox);
    job_context
}

/// Runs a job tool that waits, and lets the user end that wait.
pub async fn wait(
    context: &Context<'_>,
    tool: impl JobTool,
    mut job_context: tools::Context<'_>,
    awaited: Awaited,
) -> Result<ToolOutput> {
    job_context.release = context.session.begin_wait(awaited);
    let mut output = job_context.call(tool).await?;
    if job_context.release.is_cancelled() {
        output.text.insert_str(
            0,
            if context.session.is_steered() {
                STEERED
            } else {
                RELEASED
            },
        );
    }
    Ok(output)
}

/// Fails unless each of a job's `lines` may run. Returns the sandbox of the first, which is its command's.
pub async fn route_spec(
    context: &mut Context<'_>,
    spec: &JobSpec,
    lines: &[String],
    needs: &Declared,
) -> Result<Option<Sandbox>, ToolError> {
    let limit = mw_jobs::agent_limit_for(spec, &context.settings.config()?.jobs)?;
    let host = spec
        .host()
        .map(|host| format!(", on the host {}", mw_protocol::words::quoted(host)))
        .unwrap_or_default();
    let limit = format!("{limit}{}{host}", phrases::scheduling(&spec.scheduling));
    let mut sandboxes = Vec::new();
    for line in lines {
        sandboxes.push(
            context
                .approver
                .route(context.shell, line, needs, Some(&limit))
                .await?
                .sandbox,
        );
    }
    if sandboxes
        .windows(2)
        .any(|pair| pair[0].is_some() != pair[1].is_some())
    {
        return Err(cannot_leave_the_sandbox("one of a job's commands"));
    }
    Ok(sandboxes.into_iter().next().flatten())
}

/// A line is judged for the shell's directory, so our agent's tools take no other.
pub fn refuse_cwd(cwd: Option<&str>, hint: &str) -> Result<()> {
    cwd.map_or(Ok(()), |_| {
        Err(Error::invalid("unknown argument \"cwd\"").hint(hint))
    })
}

/// The error for something that needs to run outside the sandbox, while the rest is inside.
pub fn cannot_leave_the_sandbox(what: &str) -> ToolError {
    Error::denied(format!(
        "{what} needs to run outside the sandbox, and the rest inside"
    ))
    .hint("ask the user to start it")
    .into()
}

/// Fails unless the agent may stop these jobs.
pub async fn permit_stop(context: &Context<'_>, tracked: &[Tracked]) -> Result<(), ToolError> {
    let jobs: Vec<JobView> = tracked.iter().map(Tracked::view).collect();
    let question = match jobs.len() {
        0 => return Ok(()),
        1 => "Stop this job?",
        _ => "Stop these jobs?",
    };
    let (subject, are_sandboxed) = (
        jobs.iter().map(described).collect::<Vec<_>>().join("\n"),
        jobs.iter().all(|job| job.sandboxed),
    );
    if tracked.iter().all(|job| is_its_own(context, job)) && !are_sandboxed {
        return permit_own(context, JobStop::NAME, question, &subject).await;
    }
    permit_control(
        context,
        JobStop::NAME,
        are_sandboxed,
        "",
        question,
        &subject,
    )
    .await
}

async fn wait_for_jobs(context: &Context<'_>, tool: impl JobTool) -> Result<Output, ToolError> {
    let awaited = if tool
        .jobs()
        .iter()
        .any(|job: &JobRef| job.name() == Some(CallId::NAME))
    {
        Awaited::JobsAndCall
    } else {
        Awaited::Jobs
    };
    Ok(wait(context, tool, job_context(context).await, awaited)
        .await?
        .into())
}

fn described(job: &JobView) -> String {
    format!(
        "{}, which runs {}",
        job.label(),
        words::quoted(&job.command)
    )
}

/// Whether the agent has started this job itself, and no other conversation has joined it.
fn is_its_own(context: &Context<'_>, job: &Tracked) -> bool {
    let record = job.record().clone();
    record.conversation == context.session.id()
        && record.work.is_an_agents()
        && context
            .jobs
            .table
            .members(&record)
            .is_ok_and(|members| members.len() <= 1)
}

/// Whether a rule of the user's lets this line start as a job.
async fn could_start_unasked(context: &Context<'_>, line: &str) -> Result<bool> {
    if context.approver.mode != Mode::Cautious {
        return Ok(false);
    }
    let (judgement, _) = context
        .approver
        .judge(context.shell, line, Purpose::Job)
        .await?;
    Ok(judgement.needs.verdict == Verdict::Allow && judgement.obstacles.unasked.is_none())
}

/// Fails unless the agent may use a tool on jobs of its own.
async fn permit_own(
    context: &Context<'_>,
    tool: &str,
    question: &str,
    subject: &str,
) -> Result<(), ToolError> {
    let purpose = Purpose::OwnJob {
        tool: tool.to_owned(),
    };
    let (judgement, _) = context.approver.judge(context.shell, "", purpose).await?;
    context
        .approver
        .permit(judgement.needs.verdict, question, subject, None)
        .await
        .map(drop)
}

/// Fails unless the agent may use a tool on a running job, and type this into it.
async fn permit_control(
    context: &Context<'_>,
    tool: &str,
    is_sandboxed: bool,
    typed: &str,
    question: &str,
    subject: &str,
) -> Result<(), ToolError> {
    let approver = context.approver;
    let (line, purpose) = if approver.mode == Mode::Auto && is_sandboxed {
        (tool, Purpose::Sandboxed(Vec::new()))
    } else {
        (
            typed,
            Purpose::Typed {
                tool: tool.to_owned(),
            },
        )
    };
    let (judgement, _) = approver.judge(context.shell, line, purpose).await?;
    approver
        .permit(judgement.needs.verdict, question, subject, None)
        .await?;
    Ok(())
}
