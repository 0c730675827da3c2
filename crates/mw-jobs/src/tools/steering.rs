//! The tools `job_control`, `job_update` and `queue`.

use mw_protocol::request::{Action, SetQueue, Steer};
use mw_protocol::{Error, JobRef, JobView, LimitChange, Result};
use mw_text::phrases;

use super::arguments::{ControlAction, JobControl, JobUpdate, Queue, QueueAction, minutes};
use super::context::{Context, JobTool};
use super::results::{self, ToolOutput};
use crate::wording::MAX_OUTPUT_BYTES;

impl JobTool for JobControl {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let (action, intro) = match (self.action, self.signal) {
            (ControlAction::Signal, Some(name)) => (Action::Signal(name), "The signal was sent.\n"),
            (ControlAction::Signal, None) => {
                return Err(Error::invalid("the argument `signal` is missing"));
            }
            (ControlAction::Pause, _) => (Action::Pause, ""),
            (ControlAction::Unpause, _) => (Action::Unpause, ""),
            (ControlAction::Start, _) => (Action::Start, ""),
            (ControlAction::Next, _) => (Action::Next, ""),
        };
        if context.sandbox.is_some()
            && matches!(action, Action::Start | Action::Next | Action::Pause)
            && let Some(queue) = context.find(&self.id)?.view().queue
        {
            return Err(Error::denied(format!("a sandboxed agent cannot skip or hold up the queue {queue}, which other agents share"))
    .hint("ask the user"));
        }
        let job = steer(context, self.id, action).await?;
        Ok(ToolOutput::about_job(
            intro.to_owned() + &results::state(&job),
            &job,
        ))
    }
}

async fn steer(context: &Context<'_>, job: JobRef, action: Action) -> Result<JobView> {
    let request = Steer {
        request_id: context.request_id.clone(),
        jobs: vec![job],
        action,
    };
    let steering = &context.tools.steering;
    Ok(steering
        .steer(&context.requester, request)
        .await?
        .swap_remove(0))
}

impl JobUpdate {
    /// What the arguments ask for.
    pub fn change(&self) -> Result<LimitChange> {
        match (minutes(self.max_minutes)?, minutes(self.add_minutes)?) {
            (Some(total), None) => Ok(LimitChange::Set(total)),
            (None, Some(more)) => Ok(LimitChange::Add(more)),
            _ => Err(Error::invalid("give either `max_minutes` or `add_minutes`")),
        }
    }
}

impl JobTool for JobUpdate {
    fn jobs(&self) -> &[JobRef] {
        std::slice::from_ref(&self.id)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let action = Action::Limit(self.change()?);
        let job = steer(context, self.id, action).await?;
        Ok(ToolOutput::about_job(
            format!("{}.\n", phrases::time_limit(&job)),
            &job,
        ))
    }
}

impl Queue {
    /// What the arguments would change, if anything.
    pub fn change(&self) -> Result<Option<SetQueue>> {
        let paused = self
            .action
            .filter(|&action| action != QueueAction::Show)
            .map(|action| action == QueueAction::Pause);
        if self.slots.is_none() && paused.is_none() {
            return Ok(None);
        }
        let name = self
            .name
            .clone()
            .ok_or_else(|| Error::invalid("a change needs the queue's `name`"))?;
        Ok(Some(SetQueue {
            name,
            slots: self.slots,
            paused,
        }))
    }
}

impl JobTool for Queue {
    async fn run(self, context: &Context<'_>) -> Result<ToolOutput> {
        let queues = match self.change()? {
            Some(_) if context.sandbox.is_some() => {
                return Err(Error::denied(
                    "a sandboxed agent cannot change a queue, which other agents share",
                )
                .hint("ask the user to run `mw queue`"));
            }
            Some(change) => vec![context.tools.steering.set_queue(&change).await?],
            None => context.tools.views.queues(self.name.as_deref()).await?,
        };
        let (now, mut text) = (context.tools.clock.now(), String::new());
        for queue in &queues {
            text += &format!("{}.\n", phrases::queue(queue));
            text.extend(
                queue
                    .running
                    .iter()
                    .chain(&queue.waiting)
                    .map(|job| results::listed(job, now)),
            );
        }
        Ok(ToolOutput::about_jobs(
            mw_text::keep_both_ends(&text, MAX_OUTPUT_BYTES / 2),
            Vec::new(),
        ))
    }
}
