//! Acting on jobs and queues without ending anything: skipping the line, pausing, sending signals, and changing time limits.

use std::sync::Arc;

use mw_config::Settings;
use mw_protocol::remote::Venue;
use mw_protocol::request::{Action, QueueView, SetQueue, Steer};
use mw_protocol::{Error, HumanDuration, JobSpec, JobView, LimitChange, RequestId, Result, WorkId};
use mw_store::{RunState, Work};
use mw_sys::clock::Clock;
use mw_sys::signals;

use crate::dispatcher::Dispatcher;
use crate::files::SpecFile;
use crate::observe::Views;
use crate::patience;
use crate::per_key::PerKey;
use crate::queues::Queues;
use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};

/// Passes such requests on, for those who may make them.
pub struct Steering {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) views: Arc<Views>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    /// A change of a limit starts from the one before, so those of one job take turns.
    pub(crate) turns: PerKey<WorkId, tokio::sync::Mutex<()>>,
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
            self.act(requester, job, &action, &request_id).await?;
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

    async fn change_limit(
        &self,
        requester: &Requester,
        job: &Tracked,
        change: LimitChange,
        request: &RequestId,
    ) -> Result<()> {
        let turn = self.turns.get(job.id());
        let _turn = turn.lock().await;
        job.started().await;
        let mut record = job.record().clone();
        if record.run.series.limit_request.as_ref() == Some(request) {
            return Ok(());
        }
        let most = HumanDuration::seconds(self.settings.config()?.jobs.max_minutes * 60);
        let (started_at, has_started) = (record.run.started_at, record.has_had_a_turn());
        // Only its keeper knows when a pause began, and that checks the limit itself.
        let is_counting = has_started && record.run.state != RunState::Paused;
        let used = HumanDuration::between(
            started_at,
            if is_counting {
                self.clock.now()
            } else {
                started_at
            },
        );
        let limit = patience::changed_limit(
            patience::limit_of(&record),
            change,
            used,
            requester.is_agent().then_some(most),
        )
        .map_err(|error| Error {
            message: format!(
                "cannot change the limit of {}: {}",
                record.label(),
                error.message
            ),
            ..error
        })?;
        let deadline = limit
            .filter(|_| has_started)
            .map(|limit| limit.after(started_at));
        if !record.is_queued() {
            // Whoever sets a limit that is near knows that.
            let is_ahead = |ahead: &HumanDuration| deadline > Some(ahead.after(self.clock.now()));
            let warning = limit
                .and_then(patience::warning_for)
                .filter(is_ahead)
                .filter(|_| record.work.is_an_agents());
            return self
                .runner
                .set_deadline(job, request.clone(), deadline, warning)
                .await;
        }
        let run = &mut record.run;
        (
            run.deadline,
            run.series.was_warned,
            run.series.limit_request,
        ) = (deadline, false, Some(request.clone()));
        let Work::Job(queued) = &mut record.work else {
            return Ok(());
        };
        queued.terms.get_or_insert_default().time_limit = limit;
        let queued = queued.clone();
        if queued.venue != Venue::Local {
            // A venue gets its limit from the start request.
            let file = SpecFile::new(self.settings.roots(), record.run.began_as);
            file.replace(&JobSpec {
                limit,
                ..file.read()?
            })?;
        }
        self.table
            .save_queued(&[record], |db| db.set_terms(&queued))
    }

    async fn act(
        &self,
        requester: &Requester,
        job: &Tracked,
        action: &Action,
        request: &RequestId,
    ) -> Result<()> {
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
            Action::Next => {
                let mut record = job.record().clone();
                // One that has been chosen is about to start, and must not be queued anew.
                let waits = record
                    .id()
                    .job()
                    .is_some_and(|id| self.queues.is_waiting(id));
                match &mut record.run.state {
                    RunState::Queued(wait) if waits => wait.moved_up_at = Some(self.clock.now()),
                    _ => return Ok(()),
                }
                self.table.save_queued(&[record], |_| Ok(()))
            }
            Action::Limit(change) => self.change_limit(requester, job, *change, request).await,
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
        Action::Next if record.is_queued() && view.queue.is_none() => Err(Error::conflict(
            format!("{} is not waiting in a queue", view.label()),
        )
        .hint(format!("`mw start {}` starts it now", view.id))),
        Action::Start | Action::Next if record.is_under_way() && record.has_yet_to_run_afar() => {
            Err(Error::conflict(format!(
                "{} waits on its host or in Slurm, whose order cannot be changed from here",
                view.label()
            )))
        }
        // The request may be a repeat, so a job that has had its turn is no mistake.
        Action::Start | Action::Next
            if record.is_queued() || (record.terms().is_some() && record.has_had_a_turn()) =>
        {
            Ok(())
        }
        Action::Start if view.paused => Err(Error::conflict(format!(
            "{} is paused, and not queued",
            view.label()
        ))
        .hint("unpause it")),
        Action::Start | Action::Next => Err(Error::conflict(format!(
            "{} is not queued: it is {}",
            view.label(),
            if view.has_ended() { "over" } else { "running" }
        ))
        .hint("a restart runs it again")),
        Action::Limit(_) if record.is_queued() => Ok(()),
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
