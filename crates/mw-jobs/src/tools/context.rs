//! What a job tool is, and what it gets to work with.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_protocol::request::Deadline;
use mw_protocol::{
    HumanDuration, JobRef, NoticeKind, ProcessEnv, RequestId, Result, Sandbox, Shell,
};
use mw_store::Store;
use mw_sys::clock::Clock;
use tokio_util::sync::CancellationToken;

use super::results::ToolOutput;
use crate::control::Control;
use crate::conversations::Conversations;
use crate::notices::Notices;
use crate::observe::{MergedLogs, Output, Views, Waits};
use crate::requester::Requester;
use crate::scheduler::Scheduler;
use crate::stacks::Stacks;
use crate::steering::Steering;
use crate::table::{JobTable, Tracked};

/// A tool that every agent gets. The type is its arguments.
pub trait JobTool: Send {
    /// The jobs that the arguments name.
    fn jobs(&self) -> &[JobRef] {
        &[]
    }

    /// Does what the arguments say. [`Context::call`] adds what every tool's result has.
    fn run(self, context: &Context<'_>) -> impl Future<Output = Result<ToolOutput>> + Send;
}

/// The parts that the job tools use.
pub struct JobTools {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) views: Arc<Views>,
    pub(crate) output: Arc<Output>,
    pub(crate) merged_logs: Arc<MergedLogs>,
    pub(crate) waits: Arc<Waits>,
    pub(crate) control: Arc<Control>,
    pub(crate) steering: Arc<Steering>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) stacks: Arc<Stacks>,
}

/// One call of a job tool, but for its arguments.
pub struct Context<'a> {
    pub(super) tools: &'a JobTools,
    /// Its workspace is known.
    pub(super) requester: Requester,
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
    pub async fn context(&self, requester: &Requester, process_env: ProcessEnv) -> Context<'_> {
        Context {
            tools: self,
            requester: self
                .conversations
                .located(requester, process_env.cwd.as_path())
                .await,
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
    /// Runs a tool. If it has named a job in another workspace, the result says so.
    pub async fn call(&self, tool: impl JobTool) -> Result<ToolOutput> {
        let names = tool
            .jobs()
            .iter()
            .filter_map(JobRef::name)
            .map(String::from)
            .collect::<Vec<_>>();
        let notes = self.tools.table.locate(&self.requester, &names);
        let mut output = Box::pin(tool.run(self)).await?;
        output.text.insert_str(
            0,
            &notes
                .iter()
                .map(|note| format!("Note: {note}.\n"))
                .collect::<String>(),
        );
        Ok(output)
    }

    /// The job that the model means by an id or a name.
    pub fn find(&self, job: &JobRef) -> Result<Tracked> {
        self.tools.table.find(&self.requester, job)
    }

    /// Finds a job whose state the result will tell, so that no notice tells it too.
    pub(super) fn attend(&self, job: &JobRef) -> Result<Tracked> {
        let job = self.find(job)?;
        for kind in [NoticeKind::Ended, NoticeKind::Input] {
            self.requester.attend(&job.record(), kind);
        }
        Ok(job)
    }

    /// The time zone that the model's times are in.
    pub(super) fn zone(&self) -> Result<TimeZone> {
        crate::calendar::zone(self.process_env.text("TZ").as_deref())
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
