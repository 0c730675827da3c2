//! Stopping a workspace's jobs in order, and finding those that a reboot has stopped.
//!
//! The order comes from the jobs' own records, so a stack can be taken down while its file is broken.

use std::sync::Arc;

use futures_util::future::join_all;
use mw_protocol::request::Stopped;
use mw_protocol::{Context, JobId, Lifetime, Result, StackEntry, StoppedBy};
use mw_store::{EndCause, Record};

use super::{Origin, Rollout, Stacks};
use crate::control::Intent;
use crate::requester::Requester;
use crate::table::Tracked;
use crate::waiting::off_thread;

impl Stacks {
    /// Stops these entries, or all, and those that depend on them.
    pub async fn down(
        self: &Arc<Self>,
        requester: &Requester,
        names: &[String],
    ) -> Result<Vec<Stopped>> {
        let jobs = self.to_take_down(requester, None, names).await?;
        self.take_down(requester, names, jobs).await
    }

    /// Stops the jobs of the requester's workspace. An agent stops only those that it may.
    pub async fn stop_here(
        self: &Arc<Self>,
        requester: &Requester,
        now: bool,
    ) -> Result<Vec<Stopped>> {
        let mut jobs = self
            .table
            .unfinished_jobs(|record| requester.is_near(record));
        let workspace = requester.workspace()?;
        let mut queued = self
            .table
            .follow_all(self.store.read(|db| db.queued_at(workspace))?);
        queued.retain(|job| self.table.may_change(requester, &job.record()).is_ok());
        // First, so that none of them takes the place of a job that is stopped.
        self.control
            .stop_for(requester, &queued, Intent::Stop { now })
            .await?;
        let count = jobs.len();
        jobs.retain(|job| self.table.may_change(requester, &job.record()).is_ok());
        for rollout in self.to_cancel(requester, count > 0 && jobs.len() == count)? {
            rollout.cancel("the workspace's jobs were stopped", |_, _| true);
        }
        let mut stopped = self.stop_in_order(requester, jobs, now).await?;
        stopped.extend(self.control.report_stopped(&queued).await);
        Ok(stopped)
    }

    /// The services that a reboot, or the death of their keeper, has ended. Each comes after those that it needs.
    pub async fn lost(&self, requester: &Requester) -> Result<Vec<JobId>> {
        let mut lost = self
            .table
            .up_to_date(self.store.read(|db| db.latest_services())?);
        lost.retain(|record| is_lost(record) && self.table.may_change(requester, record).is_ok());
        // What an entry needs includes all that those need.
        lost.sort_by_key(|record| {
            (
                record.entry().map_or(0, |entry| entry.needs.len()),
                record.id(),
            )
        });
        Ok(off_thread(move || {
            lost.retain(|record| record.work.workspace().exists());
            lost.iter().filter_map(|record| record.id().job()).collect()
        })
        .await)
    }

    /// The running jobs that a `down` would stop. Fails if the requester may not, or has named no entry.
    pub(crate) async fn to_take_down(
        &self,
        requester: &Requester,
        origin: Option<Origin<'_>>,
        names: &[String],
    ) -> Result<Vec<Tracked>> {
        let (workspace, loaded) = (requester.workspace()?, self.load(requester, origin).await);
        let entries = loaded.iter().flatten().flat_map(|stack| &stack.entries);
        let is_listed = |record: &Record| {
            record.is_shared()
                && entries
                    .clone()
                    .any(|entry| record.name() == Some(&entry.name))
        };
        let mut jobs = self.table.unfinished_jobs(|record| {
            requester.is_near(record) && (record.entry().is_some() || is_listed(record))
        });
        let is_running = |name: &&String| jobs.iter().any(|job| job.record().name() == Some(name));
        let not_running: Vec<String> = names
            .iter()
            .filter(|name| !is_running(name))
            .cloned()
            .collect();
        match &loaded {
            Ok(Some(stack)) if !not_running.is_empty() => drop(stack.select(&not_running)?),
            Ok(None) if jobs.is_empty() || !not_running.is_empty() => {
                return Err(mw_config::stack::Stack::missing(workspace, workspace));
            }
            Ok(_) | Err(_) => {}
        }
        jobs.retain(|job| {
            let record = job.record();
            is_affected(names, record.name().unwrap_or_default(), record.entry())
        });
        jobs.iter()
            .try_for_each(|job| self.table.may_change(requester, &job.record()))?;
        Ok(jobs)
    }

    /// Stops the jobs from [`Self::to_take_down`], and starts none of those entries that were still to come.
    pub(crate) async fn take_down(
        self: &Arc<Self>,
        requester: &Requester,
        names: &[String],
        jobs: Vec<Tracked>,
    ) -> Result<Vec<Stopped>> {
        for rollout in self.to_cancel(requester, !jobs.is_empty())? {
            rollout.cancel("the stack was taken down", |name, entry| {
                is_affected(names, name, Some(entry))
            });
        }
        self.stop_in_order(requester, jobs, false).await
    }

    /// The `up`s that the requester may cancel. For an agent that is no member of the stack's jobs, those are only its own.
    fn to_cancel(&self, requester: &Requester, is_a_member: bool) -> Result<Vec<Arc<Rollout>>> {
        let mut rollouts = self.rollouts.at(requester.workspace()?);
        rollouts.retain(|rollout| {
            !requester.is_agent() || is_a_member || requester.is_in(rollout.conversation)
        });
        Ok(rollouts)
    }

    /// Stops each job once those that need it have ended. The reply has them in that order.
    async fn stop_in_order(
        self: &Arc<Self>,
        requester: &Requester,
        mut jobs: Vec<Tracked>,
        now: bool,
    ) -> Result<Vec<Stopped>> {
        let needs = |job: &Tracked| {
            job.record()
                .entry()
                .map(|entry| entry.needs.clone())
                .unwrap_or_default()
        };
        jobs.sort_by_key(|job| std::cmp::Reverse(needs(job).len()));
        let jobs = self.rollouts.begin_stop(jobs);
        let (stacks, requester) = (Arc::clone(self), requester.detached());
        // In a task of its own, so that a client that leaves does not leave half of a stack.
        let stopping = tokio::spawn(async move {
            let stop = async |(index, job): (usize, &Tracked)| {
                let name = job.record().name().unwrap_or_default().to_owned();
                // Only earlier ones are awaited, so that jobs from two versions of a file cannot wait for each other.
                for dependant in jobs[..index]
                    .iter()
                    .filter(|other| !now && needs(other).contains(&name))
                {
                    dependant.ended().await;
                }
                stacks
                    .control
                    .stop_for(&requester, std::slice::from_ref(job), Intent::Stop { now })
                    .await
            };
            let stops: Vec<_> = jobs.iter().enumerate().map(|job| stop(job)).collect();
            join_all(stops).await.into_iter().collect::<Result<()>>()?;
            Ok(stacks.control.report_stopped(&jobs).await)
        });
        stopping.await.cannot("stop the jobs")?
    }
}

/// Whether taking down these entries, or all, takes down the one that has this name.
fn is_affected(names: &[String], name: &str, entry: Option<&StackEntry>) -> bool {
    let needs = |asked: &String| entry.is_some_and(|entry| entry.needs.contains(asked));
    names.is_empty() || names.iter().any(|asked| asked == name || needs(asked))
}

/// A shutdown sends each keeper SIGTERM, which its job's record shows as a stop by the daemon.
fn is_lost(record: &Record) -> bool {
    let is_from_before = record
        .run
        .place
        .keeper()
        .is_some_and(|keeper| !keeper.is_of_this_boot());
    record.work.lifetime() == Lifetime::Daemon
        && record.end().is_some_and(|end| match end.cause {
            EndCause::Lost => true,
            EndCause::Stopped(StoppedBy::Daemon) => is_from_before && end.stop_reason.is_none(),
            EndCause::Stopped(_) | EndCause::Exited(_) | EndCause::FailedToStart => false,
        })
}
