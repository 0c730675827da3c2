//! The job tools, as our agent has them: behind the permission mode, and with waits that the user can release.

use mw_jobs::tools::arguments::{self, JobInput, JobList, JobOutput, JobStop, JobWait, Monitor};
use mw_jobs::tools::{self, About, Describe, JobTool, ToolOutput};
use mw_policy::Purpose;
use mw_protocol::{CallId, Error, JobRef, Kind, Mode, Result, Sandbox, words};

use super::tool::{Context, Output, Part, Tool};
use crate::approval::Declared;
use crate::error::ToolError;
use crate::session::Awaited;

const RELEASED: &str =
    "The user released this wait. Do not wait again: a notice will report the end.\n";

impl Tool for JobList {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        Ok(JobTool::run(self, &job_context(context)).await?.into())
    }
}

impl Tool for JobOutput {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let awaited = awaited(std::slice::from_ref(&self.id));
        Ok(wait(context, self, job_context(context), awaited)
            .await?
            .into())
    }
}

impl Tool for JobWait {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let awaited = awaited(&self.ids);
        Ok(wait(context, self, job_context(context), awaited)
            .await?
            .into())
    }
}

impl Tool for JobStop {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        permit_control(context, Self::NAME, &self.id, None).await?;
        Ok(JobTool::run(self, &job_context(context)).await?.into())
    }
}

impl Tool for JobInput {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        permit_control(context, Self::NAME, &self.id, Some(&self.text)).await?;
        Ok(JobTool::run(self, &job_context(context)).await?.into())
    }
}

impl Tool for Monitor {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        if self.cwd.is_some() {
            return Err(Error::invalid("unknown argument \"cwd\"")
                .hint("begin the command with `cd`")
                .into());
        }
        let Some(line) = &self.command else {
            return Ok(JobTool::run(self, &job_context(context)).await?.into());
        };
        let sandbox = route_job(
            context,
            line,
            &Declared::default(),
            Kind::Job,
            self.max_minutes,
        )
        .await?;
        Ok(of_a_start(
            JobTool::run(self, &start_context(context, sandbox)).await?,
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
pub fn job_context<'a>(context: &Context<'a>) -> tools::Context<'a> {
    context
        .jobs
        .tools
        .context(context.requester, context.shell.process_env())
}

/// The context for a job tool that starts a job, from the hidden shell's state.
pub fn start_context<'a>(context: &Context<'a>, sandbox: Option<Sandbox>) -> tools::Context<'a> {
    let mut job_context = job_context(context);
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
    let mut output = tool.run(&job_context).await?;
    if job_context.release.is_cancelled() {
        output.text.insert_str(0, RELEASED);
    }
    Ok(output)
}

/// Fails unless a line may start as a job. Returns its sandbox.
pub async fn route_job(
    context: &mut Context<'_>,
    line: &str,
    needs: &Declared,
    kind: Kind,
    max_minutes: Option<f64>,
) -> Result<Option<Sandbox>, ToolError> {
    let asked = arguments::minutes(max_minutes)?;
    let limit = mw_jobs::agent_time_limit(kind, asked, &context.settings.config()?.jobs)?;
    Ok(context
        .approver
        .route(context.shell, line, needs, Some(limit))
        .await?
        .sandbox)
}

fn awaited(jobs: &[JobRef]) -> Awaited {
    if jobs
        .iter()
        .any(|job| matches!(job, JobRef::Name(name) if name == CallId::NAME))
    {
        Awaited::JobsAndCall
    } else {
        Awaited::Jobs
    }
}

/// Fails unless the agent may type this into the job, or stop the job if nothing is typed.
async fn permit_control(
    context: &Context<'_>,
    tool: &str,
    job: &JobRef,
    typed: Option<&str>,
) -> Result<(), ToolError> {
    let (approver, job) = (
        context.approver,
        context.jobs.table.find(context.requester, job)?.view(),
    );
    let described = format!(
        "{}, which runs {}",
        job.label(),
        words::quoted(&job.command)
    );
    let (question, subject) = match typed {
        None => ("Stop this job?".to_owned(), described),
        Some(typed) => (format!("Type this into {described}?"), typed.to_owned()),
    };
    let (line, purpose) = if approver.mode == Mode::Auto && job.sandboxed {
        (tool, Purpose::Sandboxed(Vec::new()))
    } else {
        (
            typed.unwrap_or_default(),
            Purpose::Typed {
                tool: tool.to_owned(),
            },
        )
    };
    let (judgement, _) = approver.judge(context.shell, line, purpose).await?;
    approver
        .permit(judgement.needs.verdict, &question, &subject, None)
        .await?;
    Ok(())
}
