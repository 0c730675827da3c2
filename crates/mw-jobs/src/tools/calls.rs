//! What each tool does, but for waiting.

use std::future::pending;
use std::time::Duration;

use mw_protocol::request::{
    AddWatch, Deadline, Grep, Input, Range, ReadOptions, Start, Started, Stop, Wait,
};
use mw_protocol::{
    Command, Error, HumanDuration, JobRef, JobSpec, Kind, Limits, Receipt, Result, Retries,
    Scheduling, State, Watch, words,
};

use super::arguments::{
    JobInput, JobList, JobOutput, JobStart, JobStop, Monitor, Ready, Variables, minutes, seconds,
};
use super::context::{Context, JobTool};
use super::results::{self, About, ToolOutput};
use crate::observe::Skip;
use crate::table::Tracked;
use crate::wording::MAX_OUTPUT_BYTES;

/// Hosts cut a call at 60 seconds.
pub const USUAL_WAIT_SECONDS: u32 = 45;
pub const MAX_WAIT_SECONDS: u32 = 8 * 3600;
const USUAL_READ_SECONDS: u32 = 30;
const MAX_READ_SECONDS: u32 = 600;
/// How long a job gets to answer its input before the model is shown what there is.
const REPLY_TIMEOUT: HumanDuration = HumanDuration::seconds(3);
const MAX_TAIL_LINES: usize = 2000;
const GREP_CONTEXT_LINES: usize = 2;
const MAX_ENDED_LISTED: usize = 20;
pub const MAX_WAITED: usize = 64;
/// Output comes in bursts, and a job often ends right after one. A model should get it all at once.
const BURST: Duration = Duration::from_millis(50);

impl JobStart {
    /// The job that the arguments ask for.
    pub fn spec(&self, context: &Context<'_>) -> Result<JobSpec> {
        let watch = self.watch.as_ref().map(|watch| Watch::Pattern {
            pattern: watch.pattern.clone(),
            max_wakes: watch.max_wakes.unwrap_or(1),
        });
        let env = self
            .env
            .clone()
            .map(Variables::pairs)
            .transpose()?
            .unwrap_or_default();
        let plain = context.spec(self.command.clone());
        let env_file = self
            .env_file
            .as_ref()
            .map(|file| plain.process_env.cwd.as_path().join(file).into());
        Ok(JobSpec {
            name: self.name.clone(),
            kind: if self.service {
                Kind::Service
            } else {
                Kind::Job
            },
            limit: minutes(self.max_minutes)?,
            lifetime: self.lifetime,
            tty: self.tty,
            stop_signal: self.stop_signal.unwrap_or_default(),
            stop_order: self.stop_order.unwrap_or_default(),
            stop_command: self.stop_command.as_ref().map(Into::into),
            port: self.port.map(|port| port.0),
            restart: self.restart.unwrap_or_default(),
            env: env
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            env_files: env_file.into_iter().collect(),
            scheduling: Scheduling {
                queue: self.queue.clone(),
                priority: self.priority.unwrap_or(0),
                after: self.after.clone(),
                retries: self.retry.filter(|&retries| retries != Retries::Times(0)),
                retry_delay: self.retry_delay.filter(|_| self.retry.is_some()),
                delay: self.delay,
                at: self.at.clone(),
                every: self.every,
                cron: self.cron.clone(),
            },
            limits: Limits {
                memory: self.memory,
                cpus: self.cpus,
                pids: self.pids,
            },
            watches: watch.into_iter().collect(),
            ready: self
                .ready
                .clone()
                .map(Ready::condition)
                .transpose()?
                .flatten(),
            ..plain
        })
    }
}

impl JobTool for JobStart {
    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let spec = self.spec(context)?;
        let usual_wait = if spec.ready.is_some() || spec.port.is_some() {
            USUAL_WAIT_SECONDS
        } else {
            0
        };
        let wait = seconds(
            "wait_seconds",
            self.wait_seconds,
            usual_wait,
            MAX_WAIT_SECONDS,
        )?;
        let started = context.launch(spec).await?;
        let intro = results::started(&started);
        let is_queued = started.job.state == State::Queued;
        if started.job.has_ended() && started.job.started_at.is_none() {
            let receipt = Receipt::for_states([&started.job]);
            return Ok(ToolOutput {
                receipt,
                ..ToolOutput::about_job(intro, &started.job)
            });
        }
        if wait == HumanDuration::ZERO || (is_queued && self.wait_seconds.is_none()) {
            return Ok(ToolOutput::about_job(intro, &started.job));
        }
        let job = JobRef::Id(started.job.id);
        let mut result = if started.ready.is_some() {
            let wait = Wait {
                jobs: vec![job],
                until: started.ready,
                any: false,
                deadline: context.deadline(wait),
            };
            let skip = if started.already_running {
                Skip::Nothing
            } else {
                Skip::NewJob
            };
            let mut waited = context.wait_and_report(wait, &skip, pending()).await?;
            if let About::Jobs(jobs) = &mut waited.about
                && let Some(job) = jobs.pop()
            {
                waited.about = About::Job(Box::new(job));
            }
            waited
        } else {
            let job = context.attend(&job)?;
            context.within(context.deadline(wait), job.prompted()).await;
            context.read(&job, None, None).await?
        };
        result.text.insert_str(0, &intro);
        Ok(result)
    }
}

impl JobTool for Monitor {
    fn jobs(&self) -> &[JobRef] {
        self.id.as_slice()
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let (pattern, limit) = (self.pattern, minutes(self.max_minutes)?);
        match (self.command, self.id) {
            (Some(command), None) => {
                let watches = vec![Watch::Monitor {
                    pattern,
                    limit: None,
                }];
                let spec = JobSpec {
                    limit,
                    watches,
                    ..context.spec(command)
                };
                let started = context.launch(spec).await?;
                Ok(ToolOutput::about_job(
                    results::started(&started) + "Its lines will come as notices.\n",
                    &started.job,
                ))
            }
            (None, Some(job)) => {
                let add = AddWatch {
                    request_id: context.request_id.clone(),
                    job,
                    watch: Watch::Monitor { pattern, limit },
                };
                let job = context
                    .tools
                    .control
                    .add_watch(&context.requester, add)
                    .await?
                    .job;
                Ok(ToolOutput::about_job(
                    format!(
                        "From now on, the lines of {} will come as notices.\n",
                        job.label()
                    ),
                    &job,
                ))
            }
            _ => Err(Error::invalid("give either `command` or `id`")),
        }
    }
}

impl JobTool for JobList {
    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let mut jobs = context
            .tools
            .views
            .list(&context.requester, self.all)
            .await?
            .jobs;
        let (total, running) = (
            jobs.len(),
            jobs.iter().filter(|job| !job.has_ended()).count(),
        );
        jobs.truncate(running.min(MAX_WAITED) + MAX_ENDED_LISTED);
        let now = context.tools.clock.now();
        let (mut text, mut listed) = (String::new(), 0);
        for line in jobs.iter().map(|job| results::listed(job, now)) {
            if text.len() + line.len() > MAX_OUTPUT_BYTES / 2 {
                break;
            }
            text += &line;
            listed += 1;
        }
        jobs.truncate(listed);
        match total - jobs.len() {
            0 if jobs.is_empty() => text += "No jobs.\n",
            0 => {}
            older => text += &format!("Not listed: {}.\n", words::count(older, "older job")),
        }
        let nearby = if self.all {
            Vec::new()
        } else {
            context.tools.views.nearby(&context.requester).await?
        };
        if !nearby.is_empty() {
            if jobs.is_empty() {
                text = "This conversation has no jobs.\n".to_owned();
            }
            text += "Also in this workspace, from other conversations:\n";
            for job in nearby.iter().take(MAX_ENDED_LISTED) {
                text += &results::listed(job, now);
            }
            if let more @ 1.. = nearby.len().saturating_sub(MAX_ENDED_LISTED) {
                text += &format!("Not listed: {more} more.\n");
            }
            if nearby
                .iter()
                .any(|job| job.kind == Kind::Service && !job.has_ended())
            {
                text += "To get a service's notices or to stop it, join it: start it with the same name and command, or bring its stack up.\n";
            }
        }
        Ok(ToolOutput::about_jobs(text, jobs))
    }
}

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
        let range = match (self.tail, self.all || self.grep.is_some()) {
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
        let job = context.attend(&self.id)?;
        if range.is_none() && wait > HumanDuration::ZERO {
            let (options, unread) = (ReadOptions::default(), context.unread(&job)?);
            let more =
                context
                    .tools
                    .output
                    .read_until(&job, unread, &options, context.deadline(wait));
            tokio::select! {
                read = more => drop(read?),
                () = context.needs_input(&job, true) => {}
                () = context.release.cancelled() => {}
            }
            tokio::select! {
                () = job.prompted() => {}
                () = tokio::time::sleep(BURST) => {}
            }
        }
        context
            .read(
                &job,
                range,
                self.grep.map(|pattern| Grep {
                    pattern,
                    context: GREP_CONTEXT_LINES,
                }),
            )
            .await
    }
}

impl JobTool for JobInput {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let job = context.attend(&self.id)?;
        // Another conversation's sandbox may be wider than this one.
        if context.sandbox.is_some() && !context.requester.is_in(job.record().conversation) {
            let label = job.record().label();
            return Err(Error::denied(format!(
                "a sandboxed agent can type only into its own jobs, and another conversation has started {label}"
            )));
        }
        let bytes = self.keys().into();
        let input = Input {
            request_id: context.request_id.clone(),
            job: job.id().into(),
            bytes,
            attached: false,
            secret: false,
        };
        context
            .tools
            .control
            .input(&context.requester, input)
            .await?;
        context
            .within(
                Deadline::At(REPLY_TIMEOUT.after(context.tools.clock.now())),
                job.prompted(),
            )
            .await;
        context.read(&job, None, None).await
    }
}

impl JobTool for JobStop {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let job = context.attend(&self.id)?.id().into();
        let stopped = context
            .tools
            .control
            .stop(
                &context.requester,
                Stop {
                    jobs: vec![job],
                    now: self.now,
                },
            )
            .await?;
        let stopped = stopped
            .first()
            .ok_or_else(|| Error::failed("no job was stopped"))?;
        let text =
            results::after_own_stop(&stopped.job) + &results::last_lines(&stopped.last_lines);
        Ok(ToolOutput {
            receipt: Receipt::for_states([&stopped.job]),
            ..ToolOutput::about_job(text, &stopped.job)
        })
    }
}

impl Context<'_> {
    fn spec(&self, line: String) -> JobSpec {
        JobSpec {
            shell: self.shell.clone(),
            sandbox: self.sandbox.clone(),
            ..JobSpec::new(Command::Line(line.into()), self.process_env.clone())
        }
    }

    async fn launch(&self, spec: JobSpec) -> Result<Started> {
        self.tools
            .scheduler
            .start(
                &self.requester,
                Start {
                    request_id: self.request_id.clone(),
                    spec,
                    lingers: false,
                },
            )
            .await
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
    async fn read(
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
