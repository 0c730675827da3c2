//! What starts: whether a start goes ahead, and that a repeated request starts nothing twice.

mod admission;
mod namesakes;
mod restart;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mw_config::Settings;
use mw_protocol::request::{Start, Started};
use mw_protocol::{
    CallId, ConversationId, Error, HumanDuration, JobId, JobSpec, Lifetime, NoticeKind, PortChoice,
    RequestId, Result, WorkId,
};
use mw_store::{Call, Job, Member, Record, Role, Starter, Store, Work, Writer};
use rustix::process::{Resource, getrlimit};

pub use self::admission::agent_time_limit;
use self::namesakes::Namesake;
use crate::control::{Control, bound_watch};
use crate::conversations::Conversations;
use crate::files::SpecFile;
use crate::forwards::{Guest, Mirrors};
use crate::judge::{Judges, Standard};
use crate::observe::check_condition;
use crate::policy::{lines_to_judge, plain_context};
use crate::ports::Ports;
use crate::requester::Requester;
use crate::runner::{Prepared, Runner};
use crate::supervisor::{Launching, Supervisors};
use crate::table::{JobTable, Tracked};
use crate::variables::{self, FromFiles};
use crate::workspace;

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
    pub(crate) ports: Arc<Ports>,
    pub(crate) mirrors: Arc<Mirrors>,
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

/// A start that has passed every check that does not depend on other jobs.
struct Checked {
    spec: JobSpec,
    workspace: PathBuf,
    /// Other conversations will be able to join it.
    is_shared: bool,
    limit: Option<HumanDuration>,
    from_files: FromFiles,
    prepared: Box<dyn Prepared>,
    guest: Option<Arc<Guest>>,
}

impl Checked {
    /// The start with the variables that its command will see, but for the number of its port.
    fn spec_with_variables(&self) -> Result<JobSpec> {
        let mut spec = self.spec.clone();
        spec.process_env.env.extend(variables::all(
            &self.spec,
            self.from_files.clone(),
            some_port(&self.spec),
        )?);
        Ok(spec)
    }
}

/// The job that a request is answered with.
pub(crate) struct Answer {
    pub job: Tracked,
    already_running: bool,
    warnings: Vec<String>,
}

impl Answer {
    fn into_reply(self, spec: &JobSpec) -> Started {
        let job = self.job.view();
        Started {
            ready: spec.ready_condition(job.port),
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
        let order = Order {
            role,
            lingers: start.lingers,
            ..Order::new(start.request_id, start.spec)
        };
        self.carry_out(requester, order).await
    }

    pub(crate) async fn carry_out(&self, requester: &Requester, order: Order) -> Result<Started> {
        let answer = self.find_or_start(requester, &order).await?;
        answer.job.started().await;
        if order.lingers && !answer.already_running {
            tokio::select! {
                () = answer.job.ended() => {}
                () = tokio::time::sleep(LINGER) => {}
            }
        }
        Ok(answer.into_reply(&order.spec))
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
        let checked = self.prepare(requester, spec, Some(CALL_LIMIT)).await?;
        let call = Work::Call(Call {
            id,
            command: checked.spec.command.to_line(),
            cwd: checked.spec.process_env.cwd.to_string(),
            workspace: checked.workspace.clone(),
            sandboxed: checked.spec.sandbox.is_some(),
        });
        let request = RequestId(id.to_string());
        self.launch(requester, &request, checked, None, &[], |_, _| Ok(call))?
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

    /// Fails unless one more job may run, once the job that it `replaces` has been stopped.
    /// A stack's entries belong to no one conversation, so only the daemon's limit holds for them.
    pub(crate) fn check_limits(
        &self,
        conversation: Option<ConversationId>,
        replaces: Option<WorkId>,
    ) -> Result<()> {
        let others = self
            .table
            .unfinished_jobs(|record| Some(record.id()) != replaces);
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
        self.check_limits(spec.entry.is_none().then_some(conversation), replaces)
    }

    async fn find_or_start(&self, requester: &Requester, order: &Order) -> Result<Answer> {
        if let Some(earlier) = self.started_earlier(&order.request).await? {
            return Ok(earlier);
        }
        let checked = self.check(requester, order.spec.clone()).await?;
        let mut warnings = checked.prepared.warnings();
        // The same request may have come on another connection meanwhile.
        if let Some(earlier) = self.started_earlier(&order.request).await? {
            return Ok(earlier);
        }
        if let Some(choice) = checked.spec.port
            && !matches!(self.namesake(requester, &checked, None)?, Namesake::Same(_))
        {
            self.ports
                .check(&checked.workspace, choice, checked.spec.sandbox.is_some())
                .await?;
        }
        let (job, already_running) = match self.admit(requester, order, checked, &mut warnings)? {
            Admitted::Launching(launching) => (launching.started().await?, false),
            Admitted::AlreadyRunning(job) => (job, true),
        };
        Ok(Answer {
            job,
            already_running,
            warnings,
        })
    }

    async fn check(&self, requester: &Requester, mut spec: JobSpec) -> Result<Checked> {
        let (config, conversation) = (self.settings.config()?, requester.conversation()?.id);
        admission::check_spec(&spec)?;
        if let Some(condition) = spec.ready_condition(some_port(&spec)) {
            check_condition(&condition).await?;
        }
        for watch in &mut spec.watches {
            bound_watch(watch, &config.jobs).await?;
        }
        let limit = admission::time_limit(&spec, requester.is_agent(), &config.jobs)?;
        let mut checked = self.prepare(requester, spec, limit).await?;
        checked.from_files = variables::read_files(
            &self.settings,
            conversation,
            &checked.spec,
            requester.is_agent(),
        )
        .await?;
        checked.is_shared = new_job(
            JobId(0),
            &checked.spec,
            Starter::User,
            config.jobs.default_lifetime,
        )
        .is_shared();
        if requester.is_agent() {
            self.judge(
                conversation,
                &checked.spec_with_variables()?,
                checked.prepared.grants(),
            )
            .await?;
        }
        Ok(checked)
    }

    /// Looks up all that a run needs in the user's file systems.
    async fn prepare(
        &self,
        requester: &Requester,
        mut spec: JobSpec,
        limit: Option<HumanDuration>,
    ) -> Result<Checked> {
        let conversation = requester.conversation()?.id;
        let prepared = self.runner.prepare(conversation, &mut spec).await?;
        let workspace = self.workspace_of(conversation, &spec).await;
        let guest = match &spec.sandbox {
            Some(sandbox) => self.mirrors.admit(conversation, sandbox).await,
            None => None,
        };
        Ok(Checked {
            spec,
            workspace,
            is_shared: false,
            limit,
            from_files: FromFiles::new(),
            prepared,
            guest,
        })
    }

    async fn workspace_of(&self, conversation: ConversationId, spec: &JobSpec) -> PathBuf {
        if let Some(entry) = &spec.entry {
            return entry.workspace.as_path().to_owned();
        }
        let own = workspace::find(&self.settings, spec.process_env.cwd.as_path()).await;
        // A sandbox can run a command in any directory, and must not get another workspace's names and ports that way.
        let home = match spec.sandbox.as_ref().map(|sandbox| &sandbox.anchor) {
            None => return own,
            Some(Some(anchor)) => workspace::find(&self.settings, anchor.as_path()).await,
            Some(None) => self.settings.roots().scratch(conversation),
        };
        if own.starts_with(&home) { own } else { home }
    }

    /// Refuses what no agent's job may do in the sandbox, or what could not work outside it.
    async fn judge(
        &self,
        conversation: ConversationId,
        spec: &JobSpec,
        grants: mw_protocol::Grants,
    ) -> Result<()> {
        let standard = match spec.sandbox {
            Some(_) => Standard::Strict,
            None if spec.tty => return Ok(()),
            None => Standard::Workable,
        };
        let mut context = plain_context(self.settings.roots(), conversation, &spec.process_env);
        context.grants = grants;
        for line in lines_to_judge(spec, &context.cwd, std::iter::empty()) {
            self.judges
                .judge_job(conversation, line, context.clone(), standard)
                .await?;
        }
        Ok(())
    }

    /// Gives a start its name, its room and its port. This is not `async`, so no other start can take one of them meanwhile.
    fn admit(
        &self,
        requester: &Requester,
        order: &Order,
        checked: Checked,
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
        let (port, workspace) = (
            assigned.as_ref().map(|assigned| assigned.port),
            workspace.clone(),
        );
        if let Some(moved) = assigned.and_then(|assigned| assigned.warning) {
            let for_a_stack = spec
                .entry
                .as_ref()
                .map(|_| "; `mw up` gives the other entries that port");
            warnings.push(moved + for_a_stack.unwrap_or_default());
        }
        let lifetime = self.settings.config()?.jobs.default_lifetime;
        let launching = self.launch(
            requester,
            &order.request,
            checked,
            port,
            &order.members,
            |db, spec| {
                let job = new_job(db.take_job_id()?, spec, requester.who.clone(), lifetime);
                let (role, ready) = (order.role, spec.ready_condition(port));
                Ok(Work::Job(Job {
                    role,
                    workspace,
                    port,
                    ready,
                    ..job
                }))
            },
        )?;
        // A starter that goes on to wait must not be overtaken by the notice of a quick end.
        requester.attend(&launching.job.record(), NoticeKind::Ended);
        Ok(Admitted::Launching(launching))
    }

    /// Reserves a place, records the run there, and only then has it executed.
    fn launch(
        &self,
        requester: &Requester,
        request: &RequestId,
        checked: Checked,
        port: Option<u16>,
        members: &[Member],
        work: impl FnOnce(&Writer, &JobSpec) -> mw_store::Result<Work>,
    ) -> Result<Launching> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::conflict("the daemon is stopping"));
        }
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
        let record = self
            .table
            .insert(conversation, request, place, members, |db| work(db, &spec))?;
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
        if !self.runner.was_executed(&record) {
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

/// A port to check a start with, before it is given one.
fn some_port(spec: &JobSpec) -> Option<u16> {
    spec.port.map(|choice| match choice {
        PortChoice::Fixed(port) => port,
        PortChoice::Auto | PortChoice::Offered => u16::MAX,
    })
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
        cwd: spec.process_env.cwd.to_string(),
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
    }
}
