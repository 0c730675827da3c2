//! Stopping the jobs that were to last only as long as their conversation, or as the daemon.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::request::{RunningJobs, Stopped};
use mw_protocol::{ConversationId, Error, Lifetime, Result, StoppedBy, words};
use mw_store::{Record, Store};
use mw_sys::process::ProcessId;
use parking_lot::Mutex;

use crate::best_effort::OrWarn;
use crate::control::Control;
use crate::processes::ProcessEnd;
use crate::retention::Retention;
use crate::runner::Stopping;
use crate::sandboxes::Sandboxes;
use crate::scheduler::Scheduler;
use crate::table::JobTable;

/// Long enough for a host to restart its MCP server.
const LINGER: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 20;

/// Owns the leases, and ends what depends on a conversation or on the daemon.
pub struct Lifetimes {
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) control: Arc<Control>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) retention: Arc<Retention>,
    pub(crate) leases: Mutex<HashSet<(ConversationId, ProcessId)>>,
}

/// Which jobs are stopped with their conversation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dependents {
    /// Its calls, and the jobs that asked for that lifetime.
    ByLifetime,
    /// Its agent's services too.
    WithServices,
    Everything,
}

impl Lifetimes {
    /// Keeps a conversation's jobs for as long as a process lives. The lease outlasts the daemon.
    pub fn lease(self: &Arc<Self>, conversation: ConversationId, process: ProcessId) -> Result<()> {
        if !self.leases.lock().contains(&(conversation, process)) {
            self.watch_lease(conversation, process);
            self.store.write(|db| db.add_lease(conversation, process))?;
        }
        Ok(())
    }

    /// Watches the leases that earlier daemons gave out.
    pub(crate) fn resume_leases(self: &Arc<Self>) -> Result<()> {
        for (conversation, process) in self.store.read(|db| db.leases())? {
            self.watch_lease(conversation, process);
        }
        Ok(())
    }

    /// Stops what was to last only as long as a conversation.
    pub async fn end_conversation(
        &self,
        conversation: ConversationId,
        dependents: Dependents,
    ) -> Result<()> {
        let is_bound = |record: &Record| {
            dependents == Dependents::Everything
                || record.work.lifetime() == Lifetime::Conversation
                || (dependents == Dependents::WithServices
                    && record.is_a_service()
                    && record.work.is_an_agents())
        };
        let mut jobs = self
            .table
            .unfinished(|record| record.conversation == conversation && is_bound(record));
        let queued = self.table.queued_jobs(Some(conversation), usize::MAX);
        jobs.extend(queued.into_iter().filter(|job| is_bound(&job.record())));
        // A service that another conversation has joined is no longer this one's alone.
        jobs.retain(|job| {
            !self
                .table
                .members(&job.record())
                .is_ok_and(|members| members.len() > 1)
        });
        self.control
            .stop_all(&jobs, Stopping::by(StoppedBy::Conversation))
            .await?;
        self.sandboxes.retire(conversation).await;
        // A closed conversation's overlays can go now.
        self.retention.look_again();
        Ok(())
    }

    /// Fails if the daemon is to stop only when idle, and is not.
    pub fn may_shut_down(&self, policy: RunningJobs) -> Result<()> {
        let running = self.table.unfinished(|_| policy == RunningJobs::Refuse);
        if running.is_empty() {
            return Ok(());
        }
        let labels: Vec<String> = running
            .iter()
            .take(MAX_NAMED)
            .map(|job| job.record().label())
            .collect();
        let count = words::count(running.len(), "running job");
        Err(
            Error::conflict(format!("the daemon has {count}: {}", labels.join(", ")))
                .hint("--force stops them first, and --keep-jobs leaves them running"),
        )
    }

    /// Lets no job start from now on, and stops the running ones if the policy says so. Queued jobs wait for the next daemon.
    pub async fn shut_down(&self, policy: RunningJobs) -> Result<Vec<Stopped>> {
        self.scheduler.close();
        let running = self.table.unfinished(|_| policy == RunningJobs::Stop);
        self.control
            .stop_runs(&running, |_| Stopping::by(StoppedBy::Daemon))
            .await?;
        self.sandboxes.retire_all().await;
        Ok(self.control.report_stopped(&running).await)
    }

    fn watch_lease(self: &Arc<Self>, conversation: ConversationId, process: ProcessId) {
        let Ok(end) = ProcessEnd::of(process) else {
            return;
        };
        self.leases.lock().insert((conversation, process));
        let lifetimes = Arc::clone(self);
        tokio::spawn(async move {
            end.reached().await;
            tokio::time::sleep(LINGER).await;
            lifetimes.end_lease(conversation, process).await;
        });
    }

    async fn end_lease(&self, conversation: ConversationId, process: ProcessId) {
        self.leases.lock().remove(&(conversation, process));
        if !self
            .leases
            .lock()
            .iter()
            .any(|(leased, _)| *leased == conversation)
        {
            let ended = self
                .end_conversation(conversation, Dependents::ByLifetime)
                .await;
            ended.or_warn(format_args!("stop the jobs of {conversation}"));
        }
        // Only now, so that the next daemon finishes what a crash cuts short.
        self.store
            .write(|db| db.remove_lease(conversation, process))
            .or_warn("remove a lease");
    }
}
