//! What a job tool is, and what it gets to work with.

use std::sync::Arc;

use jiff::Timestamp;
use mw_protocol::request::Deadline;
use mw_protocol::{
    HumanDuration, JobRef, NoticeKind, ProcessEnv, RequestId, Result, Sandbox, Shell,
};
use mw_store::Store;
use mw_sys::clock::Clock;
use tokio_util::sync::CancellationToken;

use super::describe::Describe;
use super::results::ToolOutput;
use crate::control::Control;
use crate::notices::Notices;
use crate::observe::{Output, Views, Waits};
use crate::requester::Requester;
use crate::scheduler::Scheduler;
use crate::table::{JobTable, Tracked};

/// A tool that every agent gets. The type is its arguments.
pub trait JobTool: Describe + Send {
    /// Does what the arguments say.
    fn run(self, context: &Context<'_>) -> impl Future<Output = Result<ToolOutput>> + Send;
}

/// The parts that the job tools use.
pub struct JobTools {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) views: Arc<Views>,
    pub(crate) output: Arc<Output>,
    pub(crate) waits: Arc<Waits>,
    pub(crate) control: Arc<Control>,
    pub(crate) scheduler: Arc<Scheduler>,
}

/// One call of a job tool, but for its arguments.
pub struct Context<'a> {
    pub(super) tools: &'a JobTools,
    pub(super) requester: &'a Requester,
    /// Repeating a call under the same id starts and types nothing twice.
    pub request_id: RequestId,
    /// Its timeouts count from here.
    pub called_at: Timestamp,
    /// What a job that it starts inherits.
    pub process_env: ProcessEnv,
    pub sandbox: Option<Sandbox>,
    /// What runs that job's line, if not plain bash.
    pub shell: Option<Shell>,
    /// Cancelling this ends the call's wait as its timeout would.
    pub release: CancellationToken,
    /// A notice does not end its wait, since the model did not ask for it as one.
    pub outlasts_notices: bool,
}

impl JobTools {
    /// The context of a call that is made now.
    pub fn context<'a>(&'a self, requester: &'a Requester, process_env: ProcessEnv) -> Context<'a> {
        Context {
            tools: self,
            requester,
            request_id: RequestId::fresh(),
            called_at: self.clock.now(),
            process_env,
            sandbox: None,
            shell: None,
            release: CancellationToken::new(),
            outlasts_notices: false,
        }
    }
}

impl Context<'_> {
    /// Finds a job whose state the result will tell, so that no notice tells it too.
    pub(super) fn attend(&self, job: &JobRef) -> Result<Tracked> {
        let job = self.tools.table.find(self.requester, job)?;
        for kind in [NoticeKind::Ended, NoticeKind::Input] {
            self.requester.attend(&job.record(), kind);
        }
        Ok(job)
    }

    /// When a timeout of this length runs out.
    pub(super) fn deadline(&self, timeout: HumanDuration) -> Deadline {
        if timeout == HumanDuration::ZERO {
            Deadline::Now
        } else {
            Deadline::At(timeout.after(self.called_at))
        }
    }

    /// The work's result, unless the deadline comes or the wait is released first.
    pub(super) async fn within<T>(
        &self,
        deadline: Deadline,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let waiting = crate::waiting::within(&self.tools.clock, deadline, work);
        self.release.run_until_cancelled(waiting).await?
    }
}
