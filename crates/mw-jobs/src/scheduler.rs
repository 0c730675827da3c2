//! What starts: whether a start or restart goes ahead, and that a repeated request starts nothing twice.

mod admission;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mw_config::Settings;
use mw_protocol::request::{Restart, Start, Started};
use mw_protocol::{
    CallId, Context, ConversationId, Error, HumanDuration, JobId, JobSpec, Lifetime, NoticeKind,
    RequestId, Result, WorkId,
};
use mw_store::{Call, Job, Record, Role, Starter, Store, Work, Writer};
use rustix::process::{Resource, getrlimit};

pub use self::admission::agent_time_limit;
use crate::control::{Control, bound_watch};
use crate::conversations::Conversations;
use crate::files::SpecFile;
use crate::judge::Judges;
use crate::observe::check_condition;
use crate::policy::plain_context;
use crate::requester::Requester;
use crate::runner::{Prepared, Runner};
use crate::supervisor::{Launching, Supervisors};
use crate::table::{JobTable, Tracked};

/// A quick job that is waited for then takes one round trip.
const LINGER: Duration = Duration::from_millis(20);
/// For a call that was left running at its timeout.
const CALL_LIMIT: HumanDuration = HumanDuration::seconds(60 * 60);

/// Decides what starts, and has it recorded and launched.
pub struct Scheduler {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) judges: Arc<Judges>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) control: Arc<Control>,
    pub(crate) is_closed: AtomicBool,
}

/// A start that has passed every check that does not depend on other jobs.
struct Checked {
    spec: JobSpec,
    limit: Option<HumanDuration>,
    prepared: Box<dyn Prepared>,
}

/// What became of a checked start.
enum Admitted {
    Launching(Launching),
    /// This job has the name, and runs the same command.
    AlreadyRunning(Tracked),
}

impl Scheduler {
    /// Starts a job, and returns once its command runs. Repeating a request gives the job that it started.
    pub async fn start(&self, requester: &Requester, start: Start) -> Result<Started> {
        let role = start.spec.kind.into();
        self.start_as(requester, start, role).await
    }

    /// Like [`Self::start`], for a job that has a role of its own.
    pub async fn start_as(
        &self,
        requester: &Requester,
        start: Start,
        role: Role,
    ) -> Result<Started> {
        let Start {
            request_id,
            spec,
            lingers,
        } = start;
        let (ready, ready_timeout) = (spec.ready.clone(), spec.ready_timeout);
        let mut warnings = Vec::new();
        let (job, already_running) = self
            .find_or_start(requester, &request_id, spec, role, &mut warnings)
            .await?;
        job.started().await;
        if lingers && !already_running {
            tokio::select! {
                () = job.ended() => {}
                () = tokio::time::sleep(LINGER) => {}
            }
        }
        Ok(Started {
            warnings,
            job: job.view(),
            already_running,
            ready,
            ready_timeout,
        })
    }

    /// Starts a foreground call of our agent, and returns once its command runs.
    pub async fn start_call(
        &self,
        requester: &Requester,
        id: CallId,
        mut spec: JobSpec,
    ) -> Result<Tracked> {
        self.settings.config()?;
        admission::check_spec(&spec)?;
        let prepared = self
            .runner
            .prepare(requester.conversation()?.id, &mut spec)
            .await?;
        let call = Work::Call(Call {
            id,
            command: spec.command.to_line(),
            cwd: spec.process_env.cwd.to_string(),
            sandboxed: spec.sandbox.is_some(),
        });
        let checked = Checked {
            spec,
            limit: Some(CALL_LIMIT),
            prepared,
        };
        let request = RequestId(id.to_string());
        self.launch(requester, &request, checked, |_, _| Ok(call))?
            .started()
            .await
    }

    /// Stops a job if it runs, and starts what it was started with as a new job.
    pub async fn restart(
        self: &Arc<Self>,
        requester: &Requester,
        restart: Restart,
    ) -> Result<Started> {
        let Restart { request_id, job } = restart;
        if let Some((earlier, already_running)) = self.started_earlier(&request_id).await? {
            let JobSpec {
                ready,
                ready_timeout,
                ..
            } = self.spec_of(&earlier.record())?;
            return Ok(Started {
                warnings: Vec::new(),
                job: earlier.view(),
                already_running,
                ready,
                ready_timeout,
            });
        }
        let old = self.table.find(requester, &job)?;
        let record = old.record().clone();
        requester.may_change(&record)?;
        let spec = self.spec_of(&record)?;
        let is_a_subagent = record
            .job()
            .is_some_and(|job| matches!(job.role, Role::Subagent(_)));
        // A job that was rebuilt from its files has lost its role, but still has its title.
        if is_a_subagent || spec.title.is_some() {
            return Err(Error::conflict(format!(
                "{} is a subagent, and only its agent can start another",
                record.label()
            )));
        }
        let starter = self.restarter(requester, &record)?;
        // Do not stop a job for a start that is sure to fail.
        let Checked { spec, .. } = self.check(&starter, spec).await?;
        let conversation = starter.conversation()?.id;
        match self
            .namesake(conversation, &spec)
            .filter(|namesake| namesake.id() != old.id())
        {
            Some(namesake) => admission::check_namesake(&spec, &namesake.record())?,
            None => self.check_room(conversation, Some(old.id()))?,
        }
        self.runner.check_program(&spec).await?;
        let (scheduler, by) = (Arc::clone(self), requester.stopped_by());
        // In a task of its own, so that a client that leaves does not get only the stop.
        let both_halves = tokio::spawn(async move {
            let was_stopped = !old.has_ended();
            scheduler.control.stop_all(&[old], by, false).await?;
            let start = Start {
                request_id,
                spec,
                lingers: false,
            };
            scheduler.start(&starter, start).await.map_err(|mut error| {
                if was_stopped {
                    error.message = format!("{} was stopped, but: {error}", record.label());
                }
                error
            })
        });
        both_halves.await.cannot("restart the job")?
    }

    /// The umask that a conversation's newest job was started with.
    pub fn latest_umask(&self, conversation: ConversationId) -> Result<Option<u32>> {
        let newest = self
            .table
            .jobs(Some(conversation))?
            .into_iter()
            .max_by_key(Record::id);
        Ok(newest
            .and_then(|job| self.spec_of(&job).ok())
            .map(|spec| spec.process_env.umask))
    }

    /// Lets nothing start from now on.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// Fails unless one more job may run, once the job that it `replaces` has been stopped.
    pub(crate) fn check_room(
        &self,
        conversation: ConversationId,
        replaces: Option<WorkId>,
    ) -> Result<()> {
        let others = self
            .table
            .unfinished_jobs(|record| Some(record.id()) != replaces);
        let running: Vec<_> = others.iter().map(|job| job.record().conversation).collect();
        admission::check_descriptors(running.len(), getrlimit(Resource::Nofile).current)?;
        admission::check_room(
            conversation,
            &running,
            &self.settings.config()?.jobs,
            |only| {
                let records = others.iter().map(|job| job.record().clone());
                records
                    .filter(|record| only.is_none_or(|id| id == record.conversation))
                    .collect()
            },
        )
    }

    /// Returns the request's job, and whether that was running already.
    async fn find_or_start(
        &self,
        requester: &Requester,
        request: &RequestId,
        spec: JobSpec,
        role: Role,
        warnings: &mut Vec<String>,
    ) -> Result<(Tracked, bool)> {
        if let Some(earlier) = self.started_earlier(request).await? {
            return Ok(earlier);
        }
        let checked = self.check(requester, spec).await?;
        *warnings = checked.prepared.warnings();
        // The same request may have come on another connection meanwhile.
        if let Some(earlier) = self.started_earlier(request).await? {
            return Ok(earlier);
        }
        Ok(match self.admit(requester, request, checked, role)? {
            Admitted::Launching(launching) => (launching.started().await?, false),
            Admitted::AlreadyRunning(job) => (job, true),
        })
    }

    async fn check(&self, requester: &Requester, mut spec: JobSpec) -> Result<Checked> {
        let (config, conversation) = (self.settings.config()?, requester.conversation()?.id);
        admission::check_spec(&spec)?;
        if let Some(condition) = &spec.ready {
            check_condition(condition).await?;
        }
        for watch in &mut spec.watches {
            bound_watch(watch, &config.jobs).await?;
        }
        let limit = admission::time_limit(&spec, requester.is_agent(), &config.jobs)?;
        let prepared = self.runner.prepare(conversation, &mut spec).await?;
        if requester.is_agent() {
            let mut context = plain_context(self.settings.roots(), conversation, &spec.process_env);
            context.grants = prepared.grants();
            self.judges
                .judge_job(conversation, spec.command.to_line(), context)
                .await?;
        }
        Ok(Checked {
            spec,
            limit,
            prepared,
        })
    }

    /// Gives a start its name and its room. This is not `async`, so no other start can take either meanwhile.
    fn admit(
        &self,
        requester: &Requester,
        request: &RequestId,
        checked: Checked,
        role: Role,
    ) -> Result<Admitted> {
        let conversation = requester.conversation()?.id;
        if let Some(namesake) = self.namesake(conversation, &checked.spec)
            && let Some(id) = namesake.id().job()
        {
            admission::check_namesake(&checked.spec, &namesake.record())?;
            // Otherwise a repeat of this request would start the command again, once this job has ended.
            self.store.write(|db| db.join_start(request, id))?;
            return Ok(Admitted::AlreadyRunning(namesake));
        }
        self.check_room(conversation, None)?;
        let lifetime = self.settings.config()?.jobs.default_lifetime;
        let launching = self.launch(requester, request, checked, |db, spec| {
            let job = new_job(db.take_job_id()?, spec, requester.who.clone(), lifetime);
            Ok(Work::Job(Job { role, ..job }))
        })?;
        // A starter that goes on to wait must not be overtaken by the notice of a quick end.
        requester.attend(&launching.job.record(), NoticeKind::Ended);
        Ok(Admitted::Launching(launching))
    }

    /// Reserves a place, records the run there, and only then has it executed.
    fn launch(
        &self,
        requester: &Requester,
        request: &RequestId,
        Checked {
            spec,
            limit,
            mut prepared,
        }: Checked,
        work: impl FnOnce(&Writer, &JobSpec) -> mw_store::Result<Work>,
    ) -> Result<Launching> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::conflict("the daemon is stopping"));
        }
        let (conversation, place) = (requester.conversation()?, prepared.reserve()?);
        let record = self
            .table
            .insert(conversation, request, place, |db| work(db, &spec))?;
        Ok(self.supervisors.launch(record, prepared, spec, limit))
    }

    /// Who starts the new job of a restart. An agent does that itself, so that the job has a time
    /// limit. For a person it is the old job's starter, in its conversation unless that is closed.
    fn restarter(&self, requester: &Requester, old: &Record) -> Result<Requester> {
        if requester.is_agent() {
            return self.conversations.reopened(requester);
        }
        let conversation = if self.conversations.is_closed(old.conversation)? {
            self.conversations.reopened(requester)?.conversation()?.id
        } else {
            old.conversation
        };
        let who = old
            .job()
            .map_or_else(Starter::our_agent, |job| job.started_by.clone());
        self.conversations
            .requester_in(conversation, who, requester.presence.another())
    }

    /// The conversation's unfinished job that has the name which `spec` asks for.
    fn namesake(&self, conversation: ConversationId, spec: &JobSpec) -> Option<Tracked> {
        let name = spec.name.as_ref()?;
        let has_it = |other: &Record| {
            other.conversation == conversation
                && other
                    .job()
                    .is_some_and(|job| job.name.as_ref() == Some(name))
        };
        self.table.unfinished(has_it).into_iter().next()
    }

    /// The job that this request was answered with before, and whether that was running already.
    async fn started_earlier(&self, request: &RequestId) -> Result<Option<(Tracked, bool)>> {
        let (joined, started) = self
            .store
            .read(|db| Ok((db.job_joined_by(request)?, db.job_started_by(request)?)))?;
        let Some(id) = joined.or(started) else {
            return Ok(None);
        };
        let Some(job) = self.table.get(id.into())? else {
            return Ok(None);
        };
        job.started().await;
        let record = job.record().clone();
        if !self.runner.was_executed(&record) {
            // The last daemon died between the record and the launch. This time it will run.
            self.supervisors.remove(&record)?;
            return Ok(None);
        }
        Ok(Some((job, joined.is_some())))
    }

    fn spec_of(&self, record: &Record) -> Result<JobSpec> {
        SpecFile::new(self.settings.roots(), record.run.began_as).read()
    }
}

/// The job that a start asks for.
pub(crate) fn new_job(
    id: JobId,
    spec: &JobSpec,
    started_by: Starter,
    usual_lifetime: Lifetime,
) -> Job {
    Job {
        id,
        name: spec.name.clone(),
        command: spec.title.clone().unwrap_or_else(|| spec.command.to_line()),
        cwd: spec.process_env.cwd.to_string(),
        role: spec.kind.into(),
        lifetime: spec.lifetime.unwrap_or(usual_lifetime),
        started_by,
        tty: spec.tty,
        sandboxed: spec.sandbox.is_some(),
    }
}
