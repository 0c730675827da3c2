//! Restarting a job: stopping it if it runs, and starting what it was started with as a new job.

use std::sync::Arc;

use mw_protocol::request::{Restart, Started};
use mw_protocol::{Context, Error, JobRef, JobSpec, ProcessEnv, Result, Sandbox, WorkId};
use mw_store::{Record, Role, Starter};
use mw_text::phrases;

use super::namesakes::Namesake;
use super::{Order, Scheduler};
use crate::control::Intent;
use crate::queues::lets_others_start;
use crate::requester::Requester;
use crate::table::Tracked;

impl Scheduler {
    /// Restarts a job. With `fresh`, the new job inherits that, and not what the old one did.
    pub async fn restart(
        self: &Arc<Self>,
        requester: &Requester,
        restart: Restart,
        fresh: Option<ProcessEnv>,
    ) -> Result<Started> {
        let Restart { request_id, job } = restart;
        if let Some(earlier) = self.started_earlier(&request_id).await? {
            let spec = self.spec_of(&earlier.job.record())?;
            return Ok(earlier.into_reply(&spec, &self.queues));
        }
        let old = self.table.find(requester, &job)?;
        let record = old.record().clone();
        self.table.may_change(requester, &record)?;
        // The new job stands alone, since the set has its result.
        let mut spec = JobSpec {
            in_set: None,
            ..self.spec_of(&record)?
        };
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
        if record.is_queued() && !record.has_had_a_turn() {
            let hint = format!("`mw start {}` starts it now", record.id());
            return Err(
                Error::conflict(format!("{} has not started yet", record.label())).hint(hint),
            );
        }
        // Its time was about the first start. Its queue, retries and schedule stay.
        let first = &mut spec.scheduling;
        let after = self.comes_after_again(requester, &record, &first.after)?;
        (first.after, first.delay, first.at) = (after, None, None);
        if let Some(fresh) = fresh {
            inherit(&mut spec, fresh);
        }
        if let Some(entry) = &mut spec.entry {
            self.ports.refresh(entry)?;
        }
        let starter = self.restarter(requester, &record)?;
        // Do not stop a job for a start that is sure to fail.
        let checked = Box::pin(self.check(&starter, spec)).await?;
        if !matches!(
            self.namesake(&starter, &checked, Some(&old))?,
            Namesake::Same(_)
        ) {
            self.check_room(starter.conversation()?.id, &checked.spec, Some(old.id()))?;
        }
        self.runner
            .check_program(&checked.spec_with_variables()?)
            .await?;
        let order = Order {
            members: self.table.members(&record)?,
            ..Order::new(request_id, checked.spec)
        };
        let (scheduler, stopper) = (Arc::clone(self), requester.detached());
        // In a task of its own, so that a client that leaves does not get only the stop.
        let both_halves = tokio::spawn(async move {
            let was_stopped = !old.has_ended();
            let _replacing = scheduler.table.begin_to_replace(old.id());
            scheduler
                .control
                .stop_for(&stopper, &[old], Intent::Restart)
                .await?;
            scheduler
                .carry_out(&starter, order)
                .await
                .map_err(|mut error| {
                    if was_stopped {
                        error.message = format!("{} was stopped, but: {error}", record.label());
                    }
                    error
                })
        });
        both_halves.await.cannot("restart the job")?
    }

    /// The sandbox that a restart of a job would get.
    pub(crate) fn sandbox_of(&self, job: &Tracked) -> Result<Option<Sandbox>> {
        Ok(self.spec_of(&job.record())?.sandbox)
    }

    /// What a restarted job comes after: for each job that the old one came after, the newest with that command.
    fn comes_after_again(
        &self,
        requester: &Requester,
        old: &Record,
        after: &[JobRef],
    ) -> Result<Vec<JobRef>> {
        let mut newest = Vec::new();
        for job in after {
            let earlier = match self.table.find(requester, job) {
                Ok(earlier) => earlier.id(),
                // It must have succeeded, and has been removed since.
                Err(_) if old.has_had_a_turn() => continue,
                Err(error) => return Err(error),
            };
            let id = self
                .store
                .read(|db| db.newest_like(earlier))?
                .map_or(earlier, WorkId::from);
            let record = self.table.find(requester, &id.into())?.record().clone();
            if record.has_ended() && !lets_others_start(&record) {
                let cause = phrases::outcome(&record.view());
                return Err(Error::conflict(format!(
                    "{} comes after {}, and {cause}",
                    old.label(),
                    record.label()
                ))
                .hint(
                    "restart the job that it depends on first, or start the command as a new job",
                ));
            }
            newest.push(id.into());
        }
        Ok(newest)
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
}

/// Makes a start inherit from another process. Its directory stays.
fn inherit(spec: &mut JobSpec, fresh: ProcessEnv) {
    let cwd = std::mem::take(&mut spec.process_env.cwd);
    spec.process_env = ProcessEnv { cwd, ..fresh };
    if let Some(sandbox) = &mut spec.sandbox {
        sandbox.is_vetted = false;
    }
}
