//! Queueing a job that is not to start at once, and starting it when its turn has come.

use std::time::Duration;

use mw_protocol::{Error, HumanDuration, JobRef, Result};
use mw_store::{Due, Job, Record, RunState, Terms, Wait, Work};

use super::{Checked, Order, Scheduler};
use crate::files::{self, SpecFile};
use crate::queues::lets_others_start;
use crate::requester::Requester;
use crate::table::{Beginning, Tracked};
use crate::{patience, variables};

/// How long a starter waits to hear that a job which was chosen at once is running.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a queued job was not started at its turn.
pub(crate) enum NotStarted {
    /// It cannot run.
    Impossible(Error),
    /// Nothing can be started now, as on a full disk.
    Later(Error),
}

impl Scheduler {
    /// Stores a job as queued. Whoever starts it later needs only its record and its start request.
    pub(super) fn enqueue(
        &self,
        requester: &Requester,
        order: &Order,
        checked: Checked,
        (terms, due): (Terms, Option<Due>),
    ) -> Result<Tracked> {
        self.check_open()?;
        self.queues.check_room()?;
        let needed = self.find_needed(requester, &checked.spec.scheduling.after)?;
        let wait = Wait {
            due,
            needs: needed
                .iter()
                .filter_map(|record| record.id().job())
                .collect(),
            ..Wait::default()
        };
        let job = Job {
            terms: Some(Box::new(terms)),
            ..self.job_for(requester, order, &checked)
        };
        let record = self.table.insert(
            requester.conversation()?,
            &order.request,
            Beginning::Queued(wait),
            &order.members,
            |db| {
                Ok(Work::Job(Job {
                    id: db.take_job_id()?,
                    ..job
                }))
            },
        )?;
        mw_sys::fail_point::reach("job-queued");
        let file = SpecFile::new(self.settings.roots(), record.id());
        if let Err(error) = file.write(&checked.spec) {
            return self.supervisors.remove(&record).and(Err(error));
        }
        self.flusher.flush_soon(Some(file.path()));
        let job = self.table.publish_queued(&record);
        for failed in needed.into_iter().filter(Record::has_ended) {
            self.queues.resolve(failed);
        }
        Ok(job)
    }

    /// Returns once a job that has just been queued runs, or is known to wait.
    pub(super) async fn until_placed(&self, job: &Tracked) {
        let id = job.id().job();
        if let Some(id) = id
            && self.queues.has_chosen(id).await
        {
            // After that it is reported as queued, which it is.
            let _ = tokio::time::timeout(START_TIMEOUT, job.until(Record::has_had_a_turn)).await;
        }
    }

    /// Takes back the last job if the daemon died while it queued that. Its starter asks again.
    pub(crate) fn forget_a_half_queued_job(&self) -> Result<()> {
        let newest = self
            .store
            .read(|db| db.newest_job()?.map_or(Ok(None), |id| db.record(id.into())))?;
        match newest.filter(|record| {
            record.is_queued() && !record.has_had_a_turn() && self.spec_of(record).is_err()
        }) {
            Some(record) => self.supervisors.remove(&record),
            None => Ok(()),
        }
    }

    /// Starts a queued job's next run. It does nothing if the job is stopped meanwhile.
    pub(crate) async fn start_queued(&self, job: &Tracked) -> Result<(), NotStarted> {
        let before = job.record().clone();
        let is_unchanged =
            || job.record().is_queued() && job.record().run.attempt == before.run.attempt;
        let Some(queued) = before.job().filter(|_| before.is_queued()) else {
            return Ok(());
        };
        if !before.has_had_a_turn() && self.runner.was_executed(&before) {
            return self.take_over(before).await.map_err(NotStarted::Later);
        }
        self.queues
            .check_settings(&before)
            .map_err(NotStarted::Later)?;
        let prepared = self.prepare_again(&before, queued).await;
        if !is_unchanged() {
            return Ok(());
        }
        let Checked {
            mut spec,
            from_files,
            mut prepared,
            guest,
            ..
        } = prepared.map_err(NotStarted::Impossible)?;
        let port = spec.port.map(|choice| {
            self.ports.for_start(
                &queued.workspace,
                queued.name.as_deref(),
                queued.is_shared(),
                choice,
            )
        });
        let port = port
            .transpose()
            .map_err(NotStarted::Impossible)?
            .map(|assigned| assigned.port);
        let variables = variables::all(&spec, from_files, port)
            .map_err(|error| NotStarted::Impossible(error.into()))?;
        self.check_open().map_err(NotStarted::Later)?;

        let (mut record, now) = (before.clone(), self.clock.now());
        let run = &mut record.run;
        if before.has_had_a_turn() {
            // From here on, a journal shows that this run has begun.
            self.runner.remove_files(run.began_as);
            run.attempt_position = files::output_bytes(&record.log);
        } else {
            run.started_at = now;
        }
        (run.attempt, run.state) = (run.attempt + 1, RunState::Starting);
        run.place = prepared.reserve().map_err(NotStarted::Later)?;
        let time_left = run
            .deadline
            .map(|deadline| HumanDuration::between(now, deadline).max(HumanDuration::LEAST));
        let limit = if before.has_had_a_turn() {
            time_left
        } else {
            patience::limit_of(&before)
        };
        spec.watches = spec
            .watches
            .into_iter()
            .filter_map(|watch| run.series.rest_of(watch))
            .collect();
        let job = Job {
            port,
            ready: spec.ready_condition(port),
            ..queued.clone()
        };
        record.work = Work::Job(job.clone());
        let saved = self.table.save(&record, |db| {
            if job == *queued {
                Ok(())
            } else {
                db.set_port(&job)
            }
        });
        saved.map_err(NotStarted::Later)?;
        self.flusher.flush_soon(None);
        let launching = self
            .supervisors
            .launch(record, prepared, spec, variables, limit);
        if let Some(guest) = guest {
            self.mirrors.keep(guest, launching.job);
        }
        Ok(())
    }

    /// Looks up again what may have changed while a job waited: its directory, its files and its port.
    async fn prepare_again(&self, record: &Record, job: &Job) -> Result<Checked> {
        let mut spec = self.spec_of(record)?;
        let prepared = self.runner.prepare(record.conversation, &mut spec).await?;
        let mut checked = self
            .readied(record.conversation, spec, prepared, job.workspace.clone())
            .await;
        let (spec, is_an_agents) = (&checked.spec, record.work.is_an_agents());
        checked.from_files =
            variables::read_files(&self.settings, record.conversation, spec, is_an_agents).await?;
        if let Some(choice) = spec.port {
            self.ports
                .check(&job.workspace, choice, spec.sandbox.is_some())
                .await?;
        }
        Ok(checked)
    }

    /// Picks up a job that has been started, though a power cut has undone the record of that.
    async fn take_over(&self, mut record: Record) -> Result<()> {
        let (place, _) = self
            .runner
            .rediscover(record.run.began_as, &self.spec_of(&record)?);
        (record.run.attempt, record.run.state, record.run.place) = (1, RunState::Starting, place);
        self.table.save(&record, |_| Ok(()))?;
        self.supervisors.resume(record).await
    }

    /// The jobs that a start is to come after, but for those that have succeeded or are ready.
    fn find_needed(&self, requester: &Requester, after: &[JobRef]) -> Result<Vec<Record>> {
        let mut needed: Vec<Record> = Vec::new();
        for job in after {
            let record = self.table.find(requester, job)?.record().clone();
            if record.job().is_none() {
                return Err(Error::invalid(
                    "a job can come only after other jobs, and not after a shell call",
                ));
            }
            if record.terms().is_some_and(|terms| terms.schedule.is_some()) {
                return Err(Error::invalid(format!(
                    "{} runs on a schedule and has no final success, so nothing can come after it",
                    record.label()
                )));
            }
            if !lets_others_start(&record) && needed.iter().all(|known| known.id() != record.id()) {
                needed.push(record);
            }
        }
        Ok(needed)
    }
}
