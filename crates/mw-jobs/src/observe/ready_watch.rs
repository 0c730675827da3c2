//! Looks after each job that has a ready condition, until the condition is met. The job's record then says so.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;

use mw_config::Settings;
use mw_protocol::{Command, Condition, Exit, HumanDuration, JobSpec, Result, State, WorkId, words};
use mw_store::{Readiness, Record, RunState, Store};
use parking_lot::Mutex;

use super::line_wait::{LineWait, Skip};
use super::output::Output;
use super::pace::{Look, Pace};
use super::readiness::{Finding, until_served};
use crate::files::SpecFile;
use crate::forwards::Forwards;
use crate::runner::Runner;
use crate::table::{JobEvent, JobTable, Tracked};
use crate::variables;

/// How long one try of a ready command may take.
const COMMAND_LIMIT: HumanDuration = HumanDuration::seconds(30);

/// Checks the ready conditions of all jobs.
pub struct ReadyWatch {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) forwards: Arc<Forwards>,
    pub(crate) output: Arc<Output>,
    pub(crate) checks: Checks,
}

#[derive(Default)]
pub(crate) struct Checks(Mutex<HashMap<WorkId, Arc<Check>>>);

/// The checking of one job.
#[derive(Default)]
struct Check {
    pace: Pace,
    finding: Finding,
}

impl ReadyWatch {
    /// Looks after the jobs that run, and from now on after those that start.
    pub(crate) fn start(self: &Arc<Self>) {
        let watch = Arc::downgrade(self);
        self.table.listen(move |event| {
            if let (JobEvent::Changed(job), Some(watch)) = (event, watch.upgrade()) {
                watch.follow(job);
            }
        });
        for job in self.table.unfinished_jobs(|_| true) {
            self.follow(&job);
        }
    }

    /// Returns once the job is ready or has ended. If it does not get ready, `finding` gets what the last check found.
    pub(crate) async fn until_ready(&self, job: &Tracked, finding: &Finding) {
        /// Also a wait that is cancelled at its deadline gets the finding.
        struct Waiter<'a>(Arc<Check>, &'a Finding);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.1.lock().clone_from(&self.0.finding.lock());
            }
        }
        job.running().await;
        let check = self.checks.0.lock().get(&job.id()).cloned();
        let _waiting = check.map(|check| (check.pace.hurry(), Waiter(check, finding)));
        job.until(Record::is_ready).await;
    }

    fn follow(self: &Arc<Self>, job: &Tracked) {
        let record = job.record();
        // A host checks its own jobs.
        if record
            .job()
            .is_none_or(|job| job.ready.is_none() || job.host.is_some())
        {
            return;
        }
        let mut checks = self.checks.0.lock();
        if record.has_ended() {
            checks.remove(&record.id());
        } else if !checks.contains_key(&record.id()) {
            let check = Arc::clone(checks.entry(record.id()).or_default());
            tokio::spawn(Arc::clone(self).check_each_attempt(job.clone(), check));
        }
    }

    async fn check_each_attempt(self: Arc<Self>, job: Tracked, check: Arc<Check>) {
        let is_unmet = |record: &Record| {
            record.run.readiness == Readiness::Unmet
                && !record.is_queued()
                && record.run.state != RunState::Starting
        };
        loop {
            job.until(is_unmet).await;
            let record = job.record().clone();
            let Some(condition) = record
                .job()
                .and_then(|job| job.ready.as_ref())
                .filter(|_| !record.has_ended())
            else {
                return;
            };
            check.pace.reset();
            let meet = async {
                while let Err(error) = self.meet(&job, &record, condition, &check).await {
                    *check.finding.lock() =
                        Some(format!("its ready condition could not be checked: {error}"));
                    check.pace.pause(Look::Command).await;
                }
                pending::<()>().await;
            };
            tokio::select! {
                biased;
                () = job.until(|now| !is_unmet(now) || now.run.attempt != record.run.attempt) => {}
                () = meet => {}
            }
        }
    }

    /// Waits for one attempt to meet the condition, and has that recorded.
    async fn meet(
        &self,
        job: &Tracked,
        record: &Record,
        condition: &Condition,
        check: &Check,
    ) -> Result<()> {
        match condition {
            Condition::Line(pattern) => {
                let skip = match record.run.attempt_position {
                    0 => Skip::NewJob,
                    position => Skip::Before(vec![position]),
                };
                let (output, store) = (&*self.output, &self.store);
                let wait = LineWait {
                    output,
                    store,
                    job,
                    index: 0,
                    pattern,
                    skip: &skip,
                };
                wait.run(&Finding::default()).await?;
            }
            Condition::Port(_) | Condition::Http(_) => {
                until_served(
                    &*self.runner,
                    record,
                    condition,
                    &check.pace,
                    &check.finding,
                )
                .await?;
            }
            Condition::Command(line) => self.until_success(job, record, line, check).await?,
        }
        // Whoever hears that it is ready may connect at once.
        let ports = super::readiness::port_of(condition)
            .into_iter()
            .chain(record.job().and_then(|job| job.port));
        self.forwards.review(job, &ports.collect::<Vec<_>>()).await;
        *check.finding.lock() = None;
        self.runner.mark_ready(job, record.run.attempt).await
    }

    async fn until_success(
        &self,
        job: &Tracked,
        record: &Record,
        line: &str,
        check: &Check,
    ) -> Result<()> {
        let own = SpecFile::new(self.settings.roots(), record.run.began_as).read()?;
        let from_files = variables::read_files(
            &self.settings,
            record.conversation,
            &own,
            record.work.is_an_agents(),
        )
        .await?;
        let spec = JobSpec {
            env: variables::all(&own, from_files, record.job().and_then(|job| job.port))?,
            sandbox: own.sandbox,
            nice: Some(0),
            limit: Some(COMMAND_LIMIT),
            grace: Some(HumanDuration::ZERO),
            ..JobSpec::new(Command::Line(line.into()), own.process_env)
        };
        loop {
            let (state, last_line) = self.runner.try_beside(job, spec.clone()).await?;
            if state == State::Exited(Exit::Code(0)) {
                return Ok(());
            }
            *check.finding.lock() = Some(match last_line.trim() {
                "" => format!("the last try of its ready command: {state}"),
                line => format!(
                    "the last try of its ready command: {state}, and printed {}",
                    words::quoted(line)
                ),
            });
            check.pace.pause(Look::Command).await;
        }
    }
}
