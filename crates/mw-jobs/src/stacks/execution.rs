//! Carrying out a plan. Every step can be repeated, so a new daemon simply begins a stored plan again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mw_protocol::request::{Deadline, Progress, Stage};
use mw_protocol::{Error, Exit, Result, State};
use mw_store::Starter;
use mw_sys::fail_point;
use mw_text::phrases;

use super::plan::{Plan, Step};
use super::rollout::Rollout;
use super::{Stacks, reuse};
use crate::control::Intent;
use crate::requester::Requester;
use crate::scheduler::Order;
use crate::table::Tracked;
use crate::waiting::within;

/// A service without a ready condition gets this long to show that it cannot run at all, as after a typo.
const FIRST_MOMENT: Duration = Duration::from_millis(30);

/// One plan, in the task that carries it out.
struct Execution {
    stacks: Arc<Stacks>,
    plan: Plan,
    requester: Requester,
    rollout: Arc<Rollout>,
}

impl Stacks {
    /// Stores a plan, and begins to carry it out.
    pub(crate) fn begin(self: &Arc<Self>, plan: Plan) -> Result<Arc<Rollout>> {
        // The same request may have come on another connection while this plan was made.
        if let Some(rollout) = self.rollout(&plan.request) {
            return Ok(rollout);
        }
        plan.store(self.settings.roots())?;
        fail_point::reach("plan-stored");
        for earlier in self.rollouts.at(plan.workspace.as_path()) {
            earlier.cancel("a later `up` has a newer version of it", |name, entry| {
                plan.steps
                    .iter()
                    .any(|step| step.name == name && !reuse::is_current(entry, &step.entry))
            });
        }
        self.execute(plan)
    }

    /// Goes on with the plans that the last daemon left.
    pub(crate) fn resume(self: &Arc<Self>) {
        for plan in Plan::stored(self.settings.roots()) {
            let file = plan.file(self.settings.roots());
            if let Err(error) = self.execute(plan) {
                tracing::warn!("cannot go on with a stack: {error}");
                crate::best_effort::discard(file);
            }
        }
    }

    /// The job that an entry has: the workspace's running service of that name, or else the entry's newest job.
    pub(crate) fn job_of(&self, workspace: &Path, name: &str) -> Result<Option<Tracked>> {
        let running = self.table.unfinished_jobs(|record| {
            record.name() == Some(name)
                && record.work.workspace() == workspace
                && record.is_shared()
        });
        if let Some(job) = running
            .into_iter()
            .max_by_key(|job| job.record().entry().is_some())
        {
            return Ok(Some(job));
        }
        let latest = self.store.read(|db| db.latest_of_entry(workspace, name))?;
        latest.map_or(Ok(None), |record| self.table.get(record.id()))
    }

    fn execute(self: &Arc<Self>, plan: Plan) -> Result<Arc<Rollout>> {
        if let Some(step) = plan.steps.iter().find(|step| !step.is_kept) {
            let is_sandboxed = step.spec.sandbox.is_some();
            self.store
                .write(|db| db.set_stack_sandboxed(plan.workspace.as_path(), is_sandboxed))?;
        }
        let who = plan.agent.clone().map_or(Starter::User, Starter::Agent);
        let requester =
            self.conversations
                .requester_in(plan.conversation, who, self.notices.presence())?;
        let rollout = self.rollouts.add(&plan, plan.file(self.settings.roots()));
        let execution = Execution {
            stacks: Arc::clone(self),
            plan,
            requester,
            rollout: Arc::clone(&rollout),
        };
        tokio::spawn(execution.run());
        Ok(rollout)
    }
}

impl Execution {
    async fn run(self) {
        let indices = 0..self.plan.steps.len();
        let jobs = join_all(indices.clone().map(|index| self.take_step(index))).await;
        join_all(
            indices
                .zip(&jobs)
                .map(|(index, job)| self.confirm(index, job.as_ref())),
        )
        .await;
        let jobs: Vec<Tracked> = jobs.into_iter().flatten().collect();
        let jobs = self.stacks.views.of(&jobs).await;
        self.rollout.forget_plan();
        self.rollout
            .change(|progress| (progress.is_over, progress.jobs) = (true, jobs));
    }

    /// Brings one entry to a final stage, unless that is cancelled. Returns its job.
    async fn take_step(&self, index: usize) -> Option<Tracked> {
        let mut job = None;
        let is_cancelled =
            |progress: &Progress| progress.entries[index].stage.is_final().then_some(());
        tokio::select! {
            biased;
            () = self.rollout.until(is_cancelled) => {}
            stage = self.bring_up(index, &mut job) => self.set_stage(index, stage.unwrap_or_else(failed_to_start)),
        }
        job
    }

    async fn bring_up(&self, index: usize, found: &mut Option<Tracked>) -> Result<Stage> {
        let step = &self.plan.steps[index];
        let job = found.insert(match step.latest.filter(|_| step.is_kept) {
            Some(id) => self.join(self.stacks.table.get(id.into())?)?,
            None => match self
                .rollout
                .until(|progress| obstacle(progress, step))
                .await
            {
                Some(name) => {
                    return Ok(Stage::Skipped(format!("it needs {name}, which is not up")));
                }
                None => self.start(index).await?,
            },
        });
        let is_up = if step.is_task() {
            job.has_ended()
        } else {
            job.record().is_ready()
        };
        let is_unchanged = step.is_kept && is_up;
        self.rollout
            .change(|progress| progress.entries[index].job = job.id().job());
        if !is_unchanged {
            self.set_stage(index, Stage::Starting);
        }
        Ok(match self.failure(step, job).await {
            Some(failure) => failure,
            None if is_unchanged => Stage::Unchanged,
            None => Stage::Up,
        })
    }

    /// Gives an entry a job that is up to date.
    async fn start(&self, index: usize) -> Result<Tracked> {
        let (stacks, step, workspace) = (
            &self.stacks,
            &self.plan.steps[index],
            self.plan.workspace.as_path(),
        );
        let _turn = stacks.rollouts.take_turn(workspace, &step.name).await;
        let mut order = Order::new(self.plan.request_for(step), step.spec.clone());
        if let Some(earlier) = stacks.scheduler.started_earlier(&order.request).await? {
            return Ok(earlier.job);
        }
        let mut _replacing = None;
        if let Some(job) = stacks
            .job_of(workspace, &step.name)?
            .filter(|job| job.record().entry().is_some())
        {
            let record = job.record().clone();
            if step.spec.sandbox.is_some() && !record.work.is_sandboxed() && !record.has_ended() {
                return Err(Error::conflict(format!(
                    "{} runs outside the sandbox",
                    record.label()
                )));
            }
            // Another plan has started it since this one was made.
            if record.id().job() != step.latest
                && record
                    .entry()
                    .is_some_and(|entry| reuse::is_current(entry, &step.entry))
            {
                return self.join(Some(job));
            }
            if !record.has_ended() {
                self.set_stage(index, Stage::Replacing);
                _replacing = Some(stacks.table.begin_to_replace(record.id()));
                stacks.table.join(&self.requester, &record)?;
                order.members = stacks.table.members(&record)?;
                stacks
                    .control
                    .stop_for(&self.requester, &[job], Intent::Restart)
                    .await?;
            }
        }
        let started = stacks
            .scheduler
            .carry_out(&self.requester.detached(), order)
            .await?;
        fail_point::reach("entry-started");
        self.rollout.change(|progress| {
            let new: Vec<String> = started
                .warnings
                .into_iter()
                .filter(|warning| !progress.warnings.contains(warning))
                .collect();
            progress.warnings.extend(new);
        });
        stacks.table.get(started.job.id)?.ok_or_else(removed)
    }

    fn join(&self, job: Option<Tracked>) -> Result<Tracked> {
        let job = job.ok_or_else(removed)?;
        if !job.has_ended() {
            self.stacks.table.join(&self.requester, &job.record())?;
        }
        Ok(job)
    }

    /// Waits for a task to succeed, or for a service to be ready. Returns the stage for one that does not.
    async fn failure(&self, step: &Step, job: &Tracked) -> Option<Stage> {
        let Stacks { clock, waits, .. } = &*self.stacks;
        let deadline = step.timeout.map_or(Deadline::Never, |timeout| {
            Deadline::At(timeout.after(clock.now()))
        });
        let mut findings = if step.is_task() {
            within(clock, deadline, job.ended()).await;
            Vec::new()
        } else {
            waits.for_readiness(job, deadline).await?
        };
        for running in self.stacks.views.diagnose(std::slice::from_ref(job)).await {
            findings.extend(running.activity.as_ref().map(phrases::activity));
        }
        let (view, record) = (job.view(), job.record().clone());
        let unmet = record
            .job()
            .and_then(|job| job.ready.as_ref())
            .filter(|_| record.run.readiness != mw_store::Readiness::Met);
        let mut reason = match (view.state, unmet.map(phrases::condition)) {
            (State::Exited(Exit::Code(0)), None) => return None,
            (State::Running, Some(unmet)) => format!(
                "{}, without {unmet}; nothing was stopped",
                phrases::outcome(&view)
            ),
            (State::Running, None) => format!("{}; nothing was stopped", phrases::outcome(&view)),
            (_, Some(unmet)) => format!("{}, without {unmet}", phrases::outcome(&view)),
            (_, None) => phrases::outcome(&view),
        };
        for more in findings.into_iter().chain(phrases::caveats(&view)) {
            reason += &format!("; {more}");
        }
        Some(Stage::Failed {
            reason,
            last_lines: waits.last_lines(job).await,
        })
    }

    /// A service that came up may have failed since, while others were still on their way.
    async fn confirm(&self, index: usize, job: Option<&Tracked>) {
        let (step, is_new) = (
            &self.plan.steps[index],
            self.rollout.progress().entries[index].stage == Stage::Up,
        );
        let Some(job) = job.filter(|_| is_new && !step.is_task()) else {
            return;
        };
        let has_no_condition = job.record().job().is_some_and(|job| job.ready.is_none());
        // A restart policy takes this round again, until an attempt lasts or the keeper gives up.
        loop {
            if has_no_condition {
                // The next test tells which came first.
                let _ = tokio::time::timeout(FIRST_MOMENT, job.until(|record| !record.is_ready()))
                    .await;
            }
            if job.record().is_ready() {
                return;
            }
            match self.failure(step, job).await {
                Some(failure) => return self.set_stage(index, failure),
                None if job.has_ended() => return,
                None => {}
            }
        }
    }

    fn set_stage(&self, index: usize, stage: Stage) {
        self.rollout.change(|progress| {
            let entry = &mut progress.entries[index];
            if !matches!(entry.stage, Stage::Skipped(_)) {
                entry.stage = stage;
            }
        });
    }
}

/// Once it is known whether a step can be taken: the entry that keeps it from that, if there is one.
fn obstacle(progress: &Progress, step: &Step) -> Option<Option<String>> {
    let mut needed = progress
        .entries
        .iter()
        .filter(|entry| step.entry.needs.contains(&entry.name));
    match needed
        .clone()
        .find(|entry| entry.stage.is_final() && !entry.stage.is_up())
    {
        Some(failed) => Some(Some(failed.name.clone())),
        None => needed.all(|entry| entry.stage.is_up()).then_some(None),
    }
}

fn failed_to_start(error: Error) -> Stage {
    let hint = error
        .hint
        .as_ref()
        .map(|hint| format!("; {hint}"))
        .unwrap_or_default();
    Stage::Failed {
        reason: format!("{error}{hint}"),
        last_lines: String::new(),
    }
}

fn removed() -> Error {
    Error::conflict("its job has been removed in the meantime")
}
