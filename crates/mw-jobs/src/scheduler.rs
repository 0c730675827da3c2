//! What starts: whether a start goes ahead, and that a repeated request starts nothing twice.

mod admission;
mod auto_queue;
mod checking;
mod namesakes;
mod queueing;
mod resources;
mod restart;
mod terms;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mw_config::Settings;
use mw_protocol::remote::Venue;
use mw_protocol::request::{Start, Started};
use mw_protocol::{
    CallId, ConversationId, Error, HumanDuration, JobId, JobSpec, Lifetime, NoticeKind, RequestId,
    Result, State, WorkId,
};
use mw_store::{Call, Job, Member, Record, Role, Starter, Store, Work, Writer};
use mw_sys::clock::Clock;
use rustix::process::{Resource, getrlimit};

pub use self::admission::{agent_limit_for, agent_time_limit};
pub use self::auto_queue::queue_for;
use self::checking::Checked;
use self::namesakes::Namesake;
pub(crate) use self::queueing::NotStarted;
use crate::control::Control;
use crate::conversations::Conversations;
use crate::files::SpecFile;
use crate::flusher::Flusher;
use crate::forwards::Mirrors;
use crate::hosts::Hosts;
use crate::judge::Judges;
use crate::ports::Ports;
use crate::queues::Queues;
use crate::requester::Requester;
use crate::runner::Runner;
use crate::supervisor::{Launching, Supervisors};
use crate::table::{Beginning, JobTable, Tracked};
use crate::variables;

/// A quick job that is waited for then takes one round trip.
const LINGER: Duration = Duration::from_millis(20);
/// For a call that was left running at its timeout.
const CALL_LIMIT: HumanDuration = HumanDuration::seconds(60 * 60);

/// Decides what starts, and has it recorded and launched.
pub struct Scheduler {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) judges: Arc<Judges>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) control: Arc<Control>,
    pub(crate) ports: Arc<Ports>,
    pub(crate) mirrors: Arc<Mirrors>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) flusher: Arc<Flusher>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) is_closed: AtomicBool,
}

/// A request for a job, with what only the daemon can add to one.
pub(crate) struct Order {
    pub request: RequestId,
    pub spec: JobSpec,
    pub role: Role,
    /// Those of the job that it replaces.
    pub members: Vec<Member>,
    /// See [`Start::lingers`].
    pub lingers: bool,
}

impl Order {
    pub fn new(request: RequestId, spec: JobSpec) -> Self {
        Self {
            request,
            role: spec.kind.into(),
            spec,
            members: Vec::new(),
            lingers: false,
        }
    }
}

/// The job that a request is answered with.
pub(crate) struct Answer {
    pub job: Tracked,
    already_running: bool,
    warnings: Vec<String>,
}

impl Answer {
    fn into_reply(self, spec: &JobSpec, queues: &Queues) -> Started {
        let job = queues.view(&self.job.record());
        // The start of a job that waits returns at once.
        let has_started = job.state != State::Queued && job.started_at.is_some();
        Started {
            ready: spec.ready_condition(job.port).filter(|_| has_started),
            ready_timeout: spec.ready_timeout,
            already_running: self.already_running,
            warnings: self.warnings,
            job,
        }
    }
}

/// What became of a checked start.
enum Admitted {
    Launching(Launching),
    Queued(Tracked),
    /// This job has the name, and runs the same command.
    AlreadyRunning(Tracked),
}

impl Scheduler {
    /// Starts a job, and returns once its command runs or it is queued. Repeating a request gives the job that it started.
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
        let order = Order {
            role,
            lingers: start.lingers,
            ..Order::new(
                start.request_id,
                JobSpec {
                    in_set: None,
                    ..start.spec
                },
            )
        };
        self.carry_out(requester, order).await
    }

    pub(crate) async fn carry_out(&self, requester: &Requester, order: Order) -> Result<Started> {
        let answer = Box::pin(self.find_or_start(requester, &order)).await?;
        answer.job.started().await;
        if order.lingers && !answer.already_running && !answer.job.record().is_queued() {
            tokio::select! {
                () = answer.job.ended() => {}
                () = tokio::time::sleep(LINGER) => {}
            }
        }
        Ok(answer.into_reply(&order.spec, &self.queues))
    }

    /// Starts a foreground call of our agent, and returns once its command runs.
    pub async fn start_call(
        &self,
        requester: &Requester,
        id: CallId,
        spec: JobSpec,
    ) -> Result<Tracked> {
        self.settings.config()?;
        admission::check_spec(&spec)?;
        let checked = Checked {
            limit: Some(CALL_LIMIT),
            ..self.prepare(requester, spec).await?
        };
        let call = Work::Call(Call {
            id,
            command: checked.spec.command.to_line(),
            cwd: checked.spec.process_env.cwd.to_string(),
            workspace: checked.workspace.clone(),
            sandboxed: checked.spec.sandbox.is_some(),
        });
        let request = RequestId(id.to_string());
        self.launch(requester, &request, checked, None, &[], |_| Ok(call))?
            .started()
            .await
    }

    /// Fails if a start would, whatever other jobs run. It starts nothing.
    pub(crate) async fn rehearse(&self, requester: &Requester, spec: JobSpec) -> Result<()> {
        self.check(requester, spec).await.map(drop)
    }

    /// The umask that a conversation's newest job was started with.
    pub fn latest_umask(&self, conversation: ConversationId) -> Result<Option<u32>> {
        let newest = self
            .table
            .jobs(Some(conversation))?
            .into_iter()
            .filter(|record| record.conversation == conversation)
            .max_by_key(Record::id);
        Ok(newest
            .and_then(|job| self.spec_of(&job).ok())
            .map(|spec| spec.process_env.umask))
    }

    /// Lets nothing start from now on.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// How many jobs may run at once, as things stand.
    pub(crate) fn most_at_once(&self) -> usize {
        let most = self.settings.last_good_config().jobs.max_running_daemon;
        self.check_open().map_or(0, |()| {
            most.min(admission::jobs_for(getrlimit(Resource::Nofile).current))
        })
    }

    /// Fails once the daemon is stopping.
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::conflict("the daemon is stopping"));
        }
        Ok(())
    }

    /// Fails unless one more job may run, once the job that it `replaces` has been stopped.
    /// A stack's entries belong to no one conversation, so only the daemon's limit holds for them.
    pub(crate) fn check_limits(
        &self,
        conversation: Option<ConversationId>,
        replaces: Option<WorkId>,
    ) -> Result<()> {
        let others = self.table.unfinished_jobs(|record| {
            Some(record.id()) != replaces && record.venue() == Venue::Local
        });
        let counts_for = |record: &Record| record.entry().is_none().then_some(record.conversation);
        let running: Vec<_> = others.iter().map(|job| counts_for(&job.record())).collect();
        admission::check_descriptors(running.len(), getrlimit(Resource::Nofile).current)?;
        admission::check_room(
            conversation,
            &running,
            &self.settings.config()?.jobs,
            |only| {
                let records = others.iter().map(|job| job.record().clone());
                records
                    .filter(|record| only.is_none() || only == counts_for(record))
                    .collect()
            },
        )
    }

    fn check_room(
        &self,
        conversation: ConversationId,
        spec: &JobSpec,
        replaces: Option<WorkId>,
    ) -> Result<()> {
        if !spec.scheduling.is_plain() {
            return self.queues.check_room();
        }
        if spec.venue() != Venue::Local {
            let others = self
                .table
                .unfinished_jobs(|record| record.venue() == spec.venue());
            return admission::check_room_elsewhere(
                spec.venue(),
                others.len(),
                getrlimit(Resource::Nofile).current,
            );
        }
        self.check_limits(spec.entry.is_none().then_some(conversation), replaces)
    }

    async fn find_or_start(&self, requester: &Requester, order: &Order) -> Result<Answer> {
        if let Some(earlier) = self.started_earlier(&order.request).await? {
            return Ok(earlier);
        }
        let checked = self.check(requester, order.spec.clone()).await?;
        let mut warnings = checked.prepared.warnings();
        if checked.limits.cpus.is_some()
            && checked.spec.venue() == Venue::Local
            && !self.runner.enforcement().cpus
        {
            warnings.push(
                "its limit on cores cannot be enforced here; `mw doctor` says why".to_owned(),
            );
        }
        // A later step may have to make the program, so only a job that could start now is held to having one.
        if checked.terms.as_ref().is_some_and(|(_, due)| due.is_none())
            && checked.spec.scheduling.after.is_empty()
        {
            self.runner
                .check_program(&checked.spec_with_variables()?)
                .await?;
        }
        // The same request may have come on another connection meanwhile.
        if let Some(earlier) = self.started_earlier(&order.request).await? {
            return Ok(earlier);
        }
        if let Some(choice) = checked.spec.port
            && checked.terms.is_none()
            && !matches!(self.namesake(requester, &checked, None)?, Namesake::Same(_))
        {
            self.ports
                .check(&checked.workspace, choice, checked.spec.sandbox.is_some())
                .await?;
        }
        let (job, already_running) = match self.admit(requester, order, checked, &mut warnings)? {
            Admitted::Launching(launching) => (launching.started().await?, false),
            Admitted::Queued(job) => {
                self.until_placed(&job).await;
                (job, false)
            }
            Admitted::AlreadyRunning(job) => (job, true),
        };
        Ok(Answer {
            job,
            already_running,
            warnings,
        })
    }

    /// Gives a start its name, its room and its port. This is not `async`, so no other start can take one of them meanwhile.
    fn admit(
        &self,
        requester: &Requester,
        order: &Order,
        mut checked: Checked,
        warnings: &mut Vec<String>,
    ) -> Result<Admitted> {
        match self.namesake(requester, &checked, None)? {
            Namesake::None => {}
            Namesake::Rival(warning) => warnings.push(warning),
            Namesake::Same(job) => {
                self.table.join(requester, &job.record())?;
                if let Some(id) = job.id().job() {
                    // Otherwise a repeat of this request would start the command again, once this job has ended.
                    self.store.write(|db| db.join_start(&order.request, id))?;
                }
                return Ok(Admitted::AlreadyRunning(job));
            }
        }
        if let Some(terms) = checked.terms.take() {
            let job = self.enqueue(requester, order, checked, terms)?;
            requester.attend(&job.record(), NoticeKind::Ended);
            return Ok(Admitted::Queued(job));
        }
        let Checked {
            spec, workspace, ..
        } = &checked;
        self.check_room(requester.conversation()?.id, spec, None)?;
        let assigned = spec
            .port
            .map(|choice| {
                self.ports
                    .for_start(workspace, spec.name.as_deref(), checked.is_shared, choice)
            })
            .transpose()?;
        let port = assigned.as_ref().map(|assigned| assigned.port);
        if let Some(moved) = assigned.and_then(|assigned| assigned.warning) {
            let for_a_stack = spec
                .entry
                .as_ref()
                .map(|_| "; `mw up` gives the other entries that port");
            warnings.push(moved + for_a_stack.unwrap_or_default());
        }
        let job = Job {
            port,
            ready: spec.ready_condition(port),
            ..self.job_for(requester, order, &checked)
        };
        let launching = self.launch(
            requester,
            &order.request,
            checked,
            port,
            &order.members,
            |db| {
                Ok(Work::Job(Job {
                    id: db.take_job_id()?,
                    ..job
                }))
            },
        )?;
        // A starter that goes on to wait must not be overtaken by the notice of a quick end.
        requester.attend(&launching.job.record(), NoticeKind::Ended);
        Ok(Admitted::Launching(launching))
    }

    /// The job that a checked start makes, before it has an id and a port.
    fn job_for(&self, requester: &Requester, order: &Order, checked: &Checked) -> Job {
        let lifetime = self.settings.last_good_config().jobs.default_lifetime;
        Job {
            role: order.role,
            workspace: checked.workspace.clone(),
            limits: checked.limits,
            habit: checked.habit.filter(|_| order.role == Role::Command),
            ..new_job(JobId(0), &checked.spec, requester.who.clone(), lifetime)
        }
    }

    /// Reserves a place, records the run there, and only then has it executed.
    fn launch(
        &self,
        requester: &Requester,
        request: &RequestId,
        checked: Checked,
        port: Option<u16>,
        members: &[Member],
        work: impl FnOnce(&Writer) -> mw_store::Result<Work>,
    ) -> Result<Launching> {
        self.check_open()?;
        let Checked {
            spec,
            limit,
            from_files,
            mut prepared,
            guest,
            ..
        } = checked;
        let variables = variables::all(&spec, from_files, port)?;
        let (conversation, place) = (requester.conversation()?, prepared.reserve()?);
        let record =
            self.table
                .insert(conversation, request, Beginning::At(place), members, work)?;
        let launching = self
            .supervisors
            .launch(record, prepared, spec, variables, limit);
        if let Some(guest) = guest {
            self.mirrors.keep(guest, launching.job.clone());
        }
        Ok(launching)
    }

    /// The job that this request was answered with before.
    pub(crate) async fn started_earlier(&self, request: &RequestId) -> Result<Option<Answer>> {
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
        if record.terms().is_none() && !self.runner.was_executed(&record) {
            // The last daemon died between the record and the launch. This time it will run.
            self.supervisors.remove(&record)?;
            return Ok(None);
        }
        Ok(Some(Answer {
            job,
            already_running: joined.is_some(),
            warnings: Vec::new(),
        }))
    }

    fn spec_of(&self, record: &Record) -> Result<JobSpec> {
        SpecFile::new(self.settings.roots(), record.run.began_as).read()
    }
}

/// The job that a start asks for, before it has a workspace and a port.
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
        cwd: spec.directory().to_string(),
        role: spec.kind.into(),
        lifetime: spec.lifetime.unwrap_or(usual_lifetime),
        started_by,
        tty: spec.tty,
        sandboxed: spec.sandbox.is_some(),
        workspace: spec
            .entry
            .as_ref()
            .map(|entry| entry.workspace.as_path().to_owned())
            .unwrap_or_default(),
        port: None,
        ready: None,
        entry: spec.entry.clone().map(Box::new),
        terms: None,
        limits: spec.limits,
        habit: None,
        notify: spec.notify,
        host: spec.host().map(String::from),
        venue: spec.venue(),
        set: spec.in_set.map(|place| place.set),
    }
}
