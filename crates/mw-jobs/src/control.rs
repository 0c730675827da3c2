//! Acting on jobs that run: stopping them, typing into them, and adding watches.

use std::cmp::Reverse;
use std::sync::Arc;

use mw_config::{JobsConfig, Settings};
use mw_protocol::request::{AddWatch, Input, Resize, Stop, Stopped, Watching};
use mw_protocol::{Error, JobRef, JobView, Result, State, Watch, words};
use mw_store::{Record, Starter, Store};

use crate::best_effort::OrWarn;
use crate::files::SpecFile;
use crate::flusher::Flusher;
use crate::observe::{Output, check_pattern};
use crate::requester::Requester;
use crate::runner::{Runner, Stopping};
use crate::supervisor::{QueuedEnd, Supervisors};
use crate::table::{JobTable, Tracked};

const LAST_LINES: usize = 10;
const LAST_LINES_BYTES: usize = 4 << 10;
/// This many queued jobs are stopped in one transaction, and then other requests get their turn.
const BATCH: usize = 256;

/// Passes requests on to the runner, for those who may make them.
pub struct Control {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) output: Arc<Output>,
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) flusher: Arc<Flusher>,
}

/// Why someone stops a job.
#[derive(Clone, Copy)]
pub(crate) enum Intent {
    /// `now` skips the grace period.
    Stop {
        now: bool,
    },
    Restart,
}

impl Control {
    /// Stops jobs, and returns when no process of theirs is left.
    pub async fn stop(&self, requester: &Requester, stop: Stop) -> Result<Vec<Stopped>> {
        let jobs = self.table.find_all(requester, &stop.jobs)?;
        jobs.iter()
            .try_for_each(|job| self.table.may_change(requester, &job.record()))?;
        self.stop_for(requester, &jobs, Intent::Stop { now: stop.now })
            .await?;
        Ok(self.report_stopped(&jobs).await)
    }

    /// Types into a job's terminal, or a service's stdin. The job that this returns no longer waits for that input.
    pub async fn input(&self, requester: &Requester, input: Input) -> Result<JobView> {
        let job = match self.table.find(requester, &input.job)? {
            job if job.record().is_a_service() => job,
            _ => self.find_terminal(requester, &input.job)?,
        };
        self.table.may_change(requester, &job.record())?;
        self.runner.input(&job, input).await?;
        Ok(job.view())
    }

    /// Sets the size of a job's terminal.
    pub async fn resize(&self, requester: &Requester, resize: Resize) -> Result<()> {
        let job = self.find_terminal(requester, &resize.job)?;
        self.runner.resize(&job, resize.size).await
    }

    /// Adds a watch or a monitor, which sees the lines from now on.
    pub async fn add_watch(&self, requester: &Requester, add: AddWatch) -> Result<Watching> {
        let AddWatch {
            request_id,
            job,
            mut watch,
        } = add;
        bound_watch(&mut watch, &self.settings.config()?.jobs).await?;
        let job = self.table.find(requester, &job)?;
        self.table.may_change(requester, &job.record())?;
        if !job.record().is_queued() {
            self.runner.watch(&job, request_id, watch.clone()).await?;
        }
        self.keep_watch(&job.record(), watch.clone())?;
        Ok(Watching {
            job: job.view(),
            watch,
        })
    }

    /// Stops jobs that the requester may change. Their other members are told who did.
    pub(crate) async fn stop_for(
        &self,
        requester: &Requester,
        jobs: &[Tracked],
        intent: Intent,
    ) -> Result<()> {
        self.stop_each(jobs, |record| Stopping {
            by: requester.stopped_by(),
            now: matches!(intent, Intent::Stop { now: true }),
            reason: self.account_for(requester, record, intent),
        })
        .await
    }

    /// Stops jobs or calls, whoever's they are.
    pub(crate) async fn stop_all(&self, jobs: &[Tracked], stopping: Stopping) -> Result<()> {
        self.stop_each(jobs, |_| stopping.clone()).await
    }

    /// Adds a watch to a job's start request, so that a later run or a restart has it too.
    fn keep_watch(&self, record: &Record, mut watch: Watch) -> Result<()> {
        let file = SpecFile::new(self.settings.roots(), record.run.began_as);
        let Ok(mut spec) = file.read() else {
            return Ok(());
        };
        if let Watch::Pattern { pattern, max_wakes } = &mut watch
            && let Some(fired) = record.run.series.fired.get(pattern)
        {
            *max_wakes += fired;
            spec.watches.retain(
                |old| !matches!(old, Watch::Pattern { pattern: same, .. } if same == pattern),
            );
        }
        if spec.watches.len() < Watch::MAX_PER_JOB && !spec.watches.contains(&watch) {
            spec.watches.push(watch);
            file.replace(&spec)?;
        }
        Ok(())
    }

    /// If a job has several members, notes which one stops it, and returns the reason that the others get.
    fn account_for(
        &self,
        requester: &Requester,
        record: &Record,
        intent: Intent,
    ) -> Option<String> {
        let (job, own) = (record.id().job()?, requester.conversation().ok()?);
        self.table
            .members(record)
            .ok()
            .filter(|members| members.len() > 1)?;
        self.store
            .write(|db| db.set_stopped_from(job, own.id))
            .or_warn("note who stops a job");
        let who = match &requester.who {
            Starter::User => "the user".to_owned(),
            Starter::Agent(name) => {
                format!("{name}, in the conversation {},", words::quoted(&own.key()))
            }
        };
        match intent {
            Intent::Restart => Some(format!("{who} restarted it")),
            Intent::Stop { .. } => requester
                .is_agent()
                .then(|| format!("{who} asked for that")),
        }
    }

    async fn stop_each(&self, jobs: &[Tracked], how: impl Fn(&Record) -> Stopping) -> Result<()> {
        // The newest first, so that none gets its turn because one ahead of it has been stopped.
        let mut left = jobs.to_vec();
        left.sort_by_key(|job| Reverse(job.id()));
        left.dedup_by_key(|job| job.id());
        // A run may end by itself just now, and its job be queued for the next.
        while !left.is_empty() {
            self.cancel(&left, &how).await?;
            self.stop_runs(&left, &how).await?;
            left.retain(|job| !job.has_ended());
        }
        Ok(())
    }

    /// Ends those of the jobs that are queued.
    async fn cancel(&self, jobs: &[Tracked], how: impl Fn(&Record) -> Stopping) -> Result<()> {
        for batch in jobs.chunks(BATCH) {
            let end = |job: &Tracked| {
                let record = Some(job.record().clone()).filter(Record::is_queued)?;
                let Stopping { by, reason, .. } = how(&record);
                Some(QueuedEnd {
                    stop_reason: reason,
                    ..QueuedEnd::new(record, State::Stopped(by))
                })
            };
            let ends: Vec<QueuedEnd> = batch.iter().filter_map(end).collect();
            if !ends.is_empty() {
                self.supervisors.end_queued(ends)?;
                self.flusher.flush_soon(None);
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Stops the runs that are under way. A job with retries or a schedule may be queued again afterwards.
    pub(crate) async fn stop_runs(
        &self,
        jobs: &[Tracked],
        how: impl Fn(&Record) -> Stopping,
    ) -> Result<()> {
        // All are asked before any is waited for, so that their grace periods overlap.
        let (mut outcome, mut ends) = (Ok(()), Vec::new());
        for job in jobs.iter().filter(|job| job.record().is_under_way()) {
            let stopping = how(&job.record());
            ends.push((job, job.run_over()));
            self.table.note_stopping(job);
            outcome = outcome.and(self.runner.stop(job, stopping).await);
        }
        outcome?;
        let mut out_of_reach = None;
        for (job, end) in ends {
            tokio::select! {
                biased;
                () = end => {}
                () = job.until(|record| record.view().unreachable_since.is_some()) => out_of_reach = Some(job),
            }
        }
        out_of_reach.map_or(Ok(()), |job| Err(stop_is_pending(&job.record())))
    }

    pub(crate) async fn report_stopped(&self, jobs: &[Tracked]) -> Vec<Stopped> {
        let mut stopped = Vec::new();
        for job in jobs {
            let last_lines = self
                .output
                .last_lines(job, LAST_LINES, LAST_LINES_BYTES)
                .await;
            stopped.push(Stopped {
                job: job.view(),
                last_lines,
            });
        }
        stopped
    }

    fn find_terminal(&self, requester: &Requester, job: &JobRef) -> Result<Tracked> {
        let job = self.table.find(requester, job)?;
        self.table.may_change(requester, &job.record())?;
        if !job.record().work.has_tty() {
            let label = job.record().label();
            return Err(
                Error::conflict(format!("{label} has no terminal, so it takes no input"))
                    .hint("start it with the tty option (`--tty`)"),
            );
        }
        Ok(job)
    }
}

fn stop_is_pending(record: &Record) -> Error {
    let (label, host) = (record.label(), record.host().unwrap_or("Slurm"));
    Error::conflict(format!("{label} has not been stopped yet, since {host} cannot be reached. The stop is remembered, and is sent once {host} is back"))
.hint(if record.host().is_some() { "`mw hosts` says what is wrong" } else { "`squeue` says what is wrong" })
}

/// Refuses a bad pattern, and brings the number of wakes within the configured bound.
pub(crate) async fn bound_watch(watch: &mut Watch, config: &JobsConfig) -> Result<()> {
    if let Some(pattern) = watch.pattern() {
        check_pattern(pattern).await?;
    }
    match watch {
        Watch::Pattern { max_wakes: 0, .. } => {
            return Err(Error::invalid(
                "a watch must be allowed to fire at least once",
            ));
        }
        Watch::Pattern { max_wakes, .. } => *max_wakes = config.max_wakes_per_watch.min(*max_wakes),
        Watch::Monitor { .. } => {}
    }
    Ok(())
}
