//! Foreground calls of our own agent. A call is a run without a job, and moving it gives that run one.

use std::sync::Arc;

use mw_config::Settings;
use mw_policy::PolicyContext;
use mw_protocol::{Error, Grants, HumanDuration, JobId, JobSpec, Kind, Result, Sandbox, StoppedBy};
use mw_store::Store;

use crate::control::Control;
use crate::files::SpecFile;
use crate::judge::{Judges, Standard};
use crate::observe::Output;
use crate::patience;
use crate::runner::{Move, Runner, Stopping};
use crate::scheduler::{Scheduler, agent_time_limit};
use crate::supervisor::Supervisors;
use crate::table::Tracked;

/// What can be done with a call once [`Scheduler::start_call`] has started it.
pub struct Calls {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) judges: Arc<Judges>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) output: Arc<Output>,
    pub(crate) control: Arc<Control>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl Calls {
    /// Fails with the reason if a call cannot become a job now. Returns the time limit that it would get.
    pub async fn may_move(
        &self,
        call: &Tracked,
        context: PolicyContext,
        standard: Standard,
    ) -> Result<HumanDuration> {
        let record = call.record().clone();
        let line = record.work.command().to_owned();
        let judgement = self
            .judges
            .judge_job(record.conversation, line, context, standard)
            .await?;
        if self
            .sandbox_of(call)?
            .is_some_and(|sandbox| is_too_much_for_a_job(&sandbox.grants))
        {
            return Err(Error::denied(
                "it has a sandbox permission that no job may have",
            ));
        }
        let tail = self.output.terminal_tail(call).await;
        let full_screen = tail
            .is_full_screen
            .then(|| "a full-screen program".to_owned());
        if let Some(reader) = judgement.terminal_reader.or(full_screen) {
            return Err(Error::conflict(format!(
                "it runs {reader}, which needs its terminal"
            )));
        }
        if tail.asks.is_some() {
            return Err(Error::conflict("it is waiting for input"));
        }
        self.scheduler
            .check_limits(Some(record.conversation), None)?;
        agent_time_limit(Kind::Job, None, &self.settings.config()?.jobs)
    }

    /// Gives a call's run to a new job. `spec` is what a restart of that job will run.
    ///
    /// No process is touched. The move goes into the run's journal, and is applied like any other entry.
    pub async fn move_to_job(
        &self,
        call: &Tracked,
        spec: JobSpec,
        limit: HumanDuration,
    ) -> Result<JobId> {
        if call.id().is_call() {
            let (roots, conversation) = (self.settings.roots(), call.record().conversation);
            let spec = JobSpec {
                sandbox: self.sandbox_of(call)?,
                ..spec
            };
            let config = self.settings.config()?;
            self.spec_file(call).write(&spec)?;
            let job = self.store.write(|db| db.take_job_id())?;
            let to = Move {
                job,
                log: roots.job_log(conversation, job.into()),
                limit,
                lifetime: config.jobs.default_lifetime,
                stall: patience::stall_limit(&spec, true, &config.jobs)?,
            };
            self.runner.move_to_job(call, to).await?;
        }
        call.id().job().ok_or_else(|| {
            Error::failed("its keeper has not recorded the move; the disk may be full")
        })
    }

    /// Whether the call has ever asked for a secret, also under an earlier daemon.
    pub fn has_asked_for_a_secret(&self, call: &Tracked) -> bool {
        self.runner.has_asked_for_a_secret(&call.record())
    }

    /// Stops a call, and returns when no process of it is left.
    pub async fn stop(&self, call: &Tracked) -> Result<()> {
        self.control
            .stop_all(std::slice::from_ref(call), Stopping::by(StoppedBy::Agent))
            .await
    }

    /// Removes an ended call with its log.
    pub fn forget(&self, call: &Tracked) -> Result<()> {
        self.supervisors.remove(&call.record())
    }

    fn sandbox_of(&self, call: &Tracked) -> Result<Option<Sandbox>> {
        if !call.record().work.is_sandboxed() {
            return Ok(None);
        }
        Ok(self.spec_file(call).read()?.sandbox)
    }

    fn spec_file(&self, call: &Tracked) -> SpecFile {
        SpecFile::new(self.settings.roots(), call.record().run.began_as)
    }
}

fn is_too_much_for_a_job(grants: &Grants) -> bool {
    !grants.unmask.is_empty()
        || grants
            .sockets
            .iter()
            .any(|socket| mw_policy::is_powerful_socket(socket))
}
