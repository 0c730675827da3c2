//! Acting on jobs and queues without ending anything: skipping the line, pausing, and sending signals.

use std::sync::Arc;

use mw_protocol::request::{Action, QueueView, SetQueue, Steer};
use mw_protocol::{Error, JobView, RequestId, Result};
use mw_sys::signals;

use crate::dispatcher::Dispatcher;
use crate::observe::Views;
use crate::queues::Queues;
use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};

/// Passes such requests on, for those who may make them.
pub struct Steering {
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) views: Arc<Views>,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

impl Steering {
    /// Does one thing to each of some jobs. It does nothing if one of them is in no state for it.
    pub async fn steer(
        &self,
        requester: &Requester,
        Steer {
            request_id,
            jobs,
            action,
        }: Steer,
    ) -> Result<Vec<JobView>> {
        let jobs = self.table.find_all(requester, &jobs)?;
        for job in &jobs {
            self.table.may_change(requester, &job.record())?;
            check(job, &action)?;
        }
        for job in &jobs {
            self.act(job, &action, &request_id).await?;
        }
        Ok(self.views.of(&jobs).await)
    }

    /// Changes a queue, and shows it once the jobs that this lets start have been chosen.
    pub async fn set_queue(&self, change: &SetQueue) -> Result<QueueView> {
        self.queues.set(change)?;
        let mut shown = self.views.queues(Some(&change.name)).await?;
        shown
            .pop()
            .ok_or_else(|| Error::failed("the queue is not listed"))
    }

    async fn act(&self, job: &Tracked, action: &Action, request: &RequestId) -> Result<()> {
        match action {
            Action::Start => {
                let (id, attempt) = (job.id().job(), job.record().run.attempt);
                let conversation = job.record().conversation;
                if let Some(id) = id.filter(|_| job.record().is_queued()) {
                    self.dispatcher.start_out_of_turn(id, conversation)?;
                    job.until(|record| record.run.attempt != attempt).await;
                    job.started().await;
                }
                Ok(())
            }
            Action::Pause => self.runner.pause(job, true).await,
            Action::Unpause => self.runner.pause(job, false).await,
            Action::Signal(name) => {
                self.runner
                    .signal(job, request.clone(), signals::named(name)?)
                    .await
            }
        }
    }
}

fn check(job: &Tracked, action: &Action) -> Result<()> {
    if let Action::Signal(name) = action {
        signals::named(name)?;
    }
    let (record, view) = (job.record(), job.view());
    match action {
        _ if view.id.is_call() => Err(Error::invalid("that is a shell call, and not a job")),
        // The request may be a repeat, so a job that has had its turn is no mistake.
        Action::Start
            if record.is_queued() || (record.terms().is_some() && record.has_had_a_turn()) =>
        {
            Ok(())
        }
        Action::Start if view.paused => Err(Error::conflict(format!(
            "{} is paused, and not queued",
            view.label()
        ))
        .hint("unpause it")),
        Action::Start => Err(Error::conflict(format!(
            "{} is not queued: it is {}",
            view.label(),
            if view.has_ended() { "over" } else { "running" }
        ))
        .hint("a restart runs it again")),
        _ if record.is_queued() => {
            let error = Error::conflict(format!(
                "{} is queued, so it has no processes",
                view.label()
            ));
            Err(error.hint(match view.queue {
                Some(queue) => format!("`mw queue {queue} --pause` holds its queue"),
                None => "only a job in a queue can be held back, by pausing that queue".to_owned(),
            }))
        }
        _ if record.has_ended() => Err(Error::conflict(format!(
            "too late: {}",
            mw_text::phrases::outcome(&view)
        ))),
        _ => Ok(()),
    }
}
