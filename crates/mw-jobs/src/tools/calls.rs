//! The tools that start, list, feed and stop jobs.

use std::future::pending;

use mw_protocol::remote::{Each, Remote, Slurm};
use mw_protocol::request::{
    AddWatch, Deadline, Input, ListMatching, Restart, Scope, Start, Started, Stop, Stopped, Wait,
};
use mw_protocol::{
    Command, Error, HumanDuration, JobRef, JobSpec, JobView, Kind, Limits, Receipt, Result,
    Retries, Scheduling, Watch, words,
};

use super::arguments::{
    JobInput, JobList, JobRestart, JobStart, JobStop, Monitor, Ready, Variables, minutes, seconds,
};
use super::context::{Context, JobTool};
use super::results::{self, About, ToolOutput};
use crate::observe::Skip;
use crate::period;
use crate::table::Tracked;
use crate::wording::MAX_OUTPUT_BYTES;

/// Hosts cut a call at 60 seconds.
pub const USUAL_WAIT_SECONDS: u32 = 45;
pub const MAX_WAIT_SECONDS: u32 = 8 * 3600;
/// How long a job gets to answer its input before the model is shown what there is.
const REPLY_TIMEOUT: HumanDuration = HumanDuration::seconds(3);
const MAX_ENDED_LISTED: usize = 20;
pub const MAX_WAITED: usize = 64;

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
        if self.host.is_none() && !self.fetch.is_empty() {
            return Err(Error::invalid("`fetch` needs a `host`"));
        }
        let remote = self.host.clone().map(|host| Remote {
            host,
            sync: true,
            fetch: self.fetch.clone(),
            ..Remote::default()
        });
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
                retry_delay: self.retry_delay.filter(|_| {
                    self.retry
                        .is_some_and(|retries| retries != Retries::Times(0))
                }),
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
            stall: self.stall,
            notify: self.notify,
            remote: remote.map(Box::new),
            slurm: (self.slurm || self.sbatch.is_some())
                .then(|| Slurm::with_options(self.sbatch.as_deref().unwrap_or_default()))
                .transpose()?
                .map(Box::new),
            each: (!self.each.is_empty()).then(|| {
                Box::new(Each {
                    lines: self.each.clone(),
                    ..Each::default()
                })
            }),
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
        let wait = self
            .wait_seconds
            .map(|given| seconds("wait_seconds", Some(given), 0, MAX_WAIT_SECONDS))
            .transpose()?;
        let started = context.launch(spec).await?;
        context.report_start(started, wait).await
    }
}

impl JobTool for JobRestart {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let wait = self
            .wait_seconds
            .map(|given| seconds("wait_seconds", Some(given), 0, MAX_WAIT_SECONDS))
            .transpose()?;
        let old = context.attend(&self.id)?;
        let (record, was_running) = (old.record().clone(), !old.has_ended());
        if context.sandbox.is_some() && !context.is_confined(&old)? {
            return Err(Error::denied(format!(
                "a sandboxed agent can restart only its own sandboxed jobs, and {} is none",
                record.label()
            ))
            .hint("ask the user to run `mw restart`"));
        }
        let restart = Restart {
            request_id: context.request_id.clone(),
            job: old.id().into(),
        };
        let started = context
            .tools
            .scheduler
            .restart(&context.requester, restart, None)
            .await?;
        let is_replaced = was_running && old.has_ended();
        let mut result = context.report_start(started, wait).await?;
        if is_replaced {
            result
                .text
                .insert_str(0, &results::after_own_stop(&old.view()));
            result.receipt.add(Receipt::for_states([&old.view()]));
        }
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
        let (views, is_filtered) = (&context.tools.views, self.failed || self.since.is_some());
        let mut jobs = if is_filtered {
            let period = period::parse(
                self.since.as_deref(),
                None,
                &context.zone()?,
                context.tools.clock.now(),
            )?;
            let scope = if self.all {
                Scope::All
            } else {
                Scope::Conversation
            };
            views
                .list_matching(
                    &context.requester,
                    ListMatching {
                        scope,
                        failed: self.failed,
                        period,
                    },
                )
                .await?
                .jobs
        } else {
            views.list(&context.requester, self.all).await?.jobs
        };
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
        let nearby = if self.all || is_filtered {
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
        self.id.as_slice()
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        if self.jobs().len() > MAX_WAITED {
            return Err(Error::invalid(format!(
                "`id` may name at most {MAX_WAITED} jobs"
            )));
        }
        let jobs = self
            .jobs()
            .iter()
            .map(|job| Ok(context.attend(job)?.id().into()))
            .collect::<Result<_>>()?;
        let stopped = context
            .tools
            .control
            .stop(
                &context.requester,
                Stop {
                    jobs,
                    now: self.now,
                },
            )
            .await?;
        let (mut text, room_each) = (String::new(), MAX_OUTPUT_BYTES / 2 / stopped.len().max(1));
        for Stopped { job, last_lines } in &stopped {
            text += &(results::after_own_stop(job)
                + &results::last_lines(&mw_text::keep_end(last_lines, room_each)));
        }
        let jobs: Vec<JobView> = stopped.into_iter().map(|stopped| stopped.job).collect();
        let receipt = Receipt::for_states(&jobs);
        Ok(ToolOutput {
            receipt,
            ..ToolOutput::about(text, jobs)
        })
    }
}

impl Context<'_> {
    /// Whether a job is this conversation's, and a restart of it would get the sandbox that this call gives. A grant is for one job only.
    pub fn is_confined(&self, job: &Tracked) -> Result<bool> {
        let (Some(now), Some(then)) = (&self.sandbox, self.tools.scheduler.sandbox_of(job)?) else {
            return Ok(false);
        };
        Ok(self.requester.is_in(job.record().conversation)
            && (&now.anchor, &now.grants, &now.hidden, &now.frozen)
                == (&then.anchor, &then.grants, &then.hidden, &then.frozen))
    }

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

    /// Waits as long as was asked, or by default until a job with a ready condition is ready, and tells of the start.
    async fn report_start(
        &self,
        started: Started,
        asked: Option<HumanDuration>,
    ) -> Result<ToolOutput> {
        let intro = results::started(&started);
        if started.job.has_ended() && started.job.started_at.is_none() {
            let receipt = Receipt::for_states([&started.job]);
            return Ok(ToolOutput {
                receipt,
                ..ToolOutput::about_job(intro, &started.job)
            });
        }
        let usual = started
            .ready
            .as_ref()
            .map(|_| HumanDuration::seconds(USUAL_WAIT_SECONDS));
        let Some(wait) = asked.or(usual).filter(|&wait| wait != HumanDuration::ZERO) else {
            return Ok(ToolOutput::about_job(intro, &started.job));
        };
        let (job, deadline) = (JobRef::Id(started.job.id), self.deadline(wait));
        let mut result = if started.ready.is_some() {
            let wait = Wait {
                jobs: vec![job],
                until: started.ready,
                any: false,
                deadline,
            };
            let skip = if started.already_running {
                Skip::Nothing
            } else {
                Skip::NewJob
            };
            let mut waited = self.wait_and_report(wait, &skip, pending()).await?;
            if let About::Jobs(jobs) = &mut waited.about
                && let Some(job) = jobs.pop()
            {
                waited.about = About::Job(Box::new(job));
            }
            waited
        } else {
            let job = self.attend(&job)?;
            self.within(deadline, job.prompted()).await;
            let diagnosis = self.diagnosis(deadline, std::slice::from_ref(&job)).await;
            let mut read = self.read(&job, None, None).await?;
            read.text += &diagnosis;
            read
        };
        result.text.insert_str(0, &intro);
        Ok(result)
    }
}
