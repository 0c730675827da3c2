//! A **set** is a job without a process. Its courier starts an ordinary job for each line, and ends when they all have.
//!
//! The set's log has one line for each job that has ended, and is all that it remembers. Each start's request id is made from the
//! set's, so a new daemon begins from the top, and gets the jobs that were started before.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::remote::{Afar, Each, InSet};
use mw_protocol::{Error, Exit, JobId, RequestId, Result, State, StoppedBy, words};
use mw_store::Starter;

use crate::control::Control;
use crate::conversations::Conversations;
use crate::notices::{self, Notices};
use crate::requester::Requester;
use crate::runner::Stopping;
use crate::runner::elsewhere::courier::Courier;
use crate::runner::elsewhere::slurm::{Batch, Clusters};
use crate::scheduler::{Order, Scheduler};
use crate::table::Tracked;
use crate::{each, files};

const MAX_FAILURES_NAMED: usize = 5;
const SUCCEEDED: &str = "ok";
const FAILED: &str = "FAILED";

/// Sees sets to their end.
pub struct Sets {
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) control: Arc<Control>,
    pub(crate) clusters: Arc<Clusters>,
}

struct Set {
    courier: Courier,
    each: Each,
    /// The log's line for each job that has ended, by the index of its own line.
    results: BTreeMap<usize, String>,
    jobs: Vec<(usize, Tracked)>,
}

impl Sets {
    /// A set's courier.
    pub async fn follow(self: Arc<Self>, mut courier: Courier) -> Result<Ending> {
        let each = *courier
            .spec
            .each
            .take()
            .ok_or_else(|| Error::failed("its start request has no lines"))?;
        let batch = courier
            .spec
            .slurm
            .is_some()
            .then(|| Batch::of(&self.clusters, &courier.spec))
            .transpose()?;
        let mut set = Set {
            results: earlier_results(&courier),
            courier,
            each,
            jobs: Vec::new(),
        };
        if let Some(batch) = &batch {
            let _ = set.courier.handle.leaves.set(batch.directory.clone());
        }
        let refusal = match self.start_all(&mut set, batch.as_ref()).await {
            Err(error) if set.jobs.is_empty() => return Err(error),
            started => started.err(),
        };
        let (handle, afar) = (Arc::clone(&set.courier.handle), set.courier.afar.clone());
        let gives_up = refusal.as_ref().map(|error| Stopping {
            reason: Some(error.message.clone()),
            ..Stopping::by(StoppedBy::Daemon)
        });
        let jobs: Vec<Tracked> = set.jobs.iter().map(|(_, job)| job.clone()).collect();
        let pass_on_stops = async {
            let mut stop = handle.stop.subscribe();
            loop {
                let stopping = stop.borrow_and_update().clone().or(gives_up.clone());
                let pass_on = async {
                    if let Some(stopping) = stopping {
                        if let Some(batch) = &batch {
                            batch.cancel(None).await;
                        }
                        // Each job remembers a stop that has not got through, and whoever waits for the set must hear of that.
                        if self.control.stop_all(&jobs, stopping).await.is_err() && batch.is_some()
                        {
                            handle.push([JournalEntry::Afar(Afar {
                                unreachable_since: Some(Timestamp::now()),
                                ..afar.clone()
                            })]);
                        }
                    }
                    std::future::pending::<()>().await;
                };
                tokio::select! { () = pass_on => {} _ = stop.changed() => {} }
            }
        };
        tokio::select! { () = set.collect() => {} () = pass_on_stops => {} }
        Ok(set.ending(gives_up))
    }

    /// Starts each job that has no result yet. On Slurm they only get their files, and are then submitted as one array.
    async fn start_all(&self, set: &mut Set, batch: Option<&Batch>) -> Result<()> {
        let (record, total) = (set.courier.record.clone(), set.each.lines.len());
        let who = record
            .job()
            .map_or(Starter::User, |job| job.started_by.clone());
        let requester =
            self.conversations
                .requester_in(record.conversation, who, self.notices.presence())?;
        if let Some(batch) = batch.filter(|_| set.courier.is_new) {
            batch
                .rehearse(&set.courier.spec, total)
                .await
                .inspect_err(|_| drop(std::fs::remove_dir_all(&batch.directory)))?;
        }
        for index in (0..total)
            .filter(|index| !set.results.contains_key(index))
            .collect::<Vec<_>>()
        {
            match self.find_or_start(&requester, set, index).await {
                Ok(Some(job)) => set.jobs.push((index, job)),
                Ok(None) => {}
                // The next daemon goes on from here, unless this one stops all jobs.
                Err(_) if self.scheduler.check_open().is_err() => drop(
                    set.courier
                        .handle
                        .stop
                        .subscribe()
                        .wait_for(Option::is_some)
                        .await,
                ),
                // What keeps the first from starting is the starter's mistake.
                Err(error) if index == 0 && set.courier.is_new => return Err(error),
                Err(error) => set.note(index, FAILED, &format!("not started: {error}")),
            }
            if index == 0 && record.run.pid.is_none() {
                let started = JournalEntry::Started {
                    at: Timestamp::now(),
                    pid: 0,
                    process: None,
                    keeper: None,
                    deadline: None,
                };
                set.courier.publish(vec![started], 0);
            }
            set.courier.handle.settle(Ok(()));
        }
        if let Some(batch) =
            batch.filter(|_| set.courier.stopping().is_none() && !set.jobs.is_empty())
        {
            let id = batch
                .submit_once(&set.courier.spec, Some(total), set.courier.is_new)
                .await?;
            set.courier.report(Afar {
                slurm_job_id: id.or(set.courier.afar.slurm_job_id.clone()),
                ..set.courier.afar.clone()
            });
        }
        Ok(())
    }

    /// None if the set was stopped before this job's turn.
    async fn find_or_start(
        &self,
        requester: &Requester,
        set: &Set,
        index: usize,
    ) -> Result<Option<Tracked>> {
        let request = RequestId(format!("{}-{index}", set.each.request));
        if set.courier.stopping().is_none() {
            let place = InSet {
                set: set.courier.record.id().job().unwrap_or(JobId::NONE),
                index,
            };
            let order = Order::new(
                request.clone(),
                each::member(&set.courier.spec, &set.each, place),
            );
            Box::pin(self.scheduler.carry_out(requester, order)).await?;
        }
        Ok(self
            .scheduler
            .started_earlier(&request)
            .await?
            .map(|answer| answer.job))
    }
}

impl Set {
    /// Notes each job's result as it ends.
    async fn collect(&mut self) {
        let mut ends: FuturesUnordered<_> = std::mem::take(&mut self.jobs)
            .into_iter()
            .map(|(index, job)| async move {
                job.ended().await;
                (index, job)
            })
            .collect();
        while let Some((index, job)) = ends.next().await {
            let record = job.record().clone();
            let view = record.view();
            let verdict = match view.state {
                State::Exited(Exit::Code(0)) => SUCCEEDED,
                state if state.is_a_failure() || self.courier.stopping().is_none() => FAILED,
                _ => "stopped",
            };
            let host = self
                .each
                .host
                .as_ref()
                .map(|host| format!("{host}:"))
                .unwrap_or_default();
            let mut text = format!("{host}{} {}", view.id, view.state);
            if verdict == FAILED {
                let printed = Some(notices::alert_lines(&record)).and_then(|lines| {
                    lines
                        .lines()
                        .rfind(|line| !line.trim().is_empty())
                        .map(|last| format!("it printed {}", words::quoted(last)))
                });
                text.extend(
                    view.stop_reason
                        .or(view.notes.into_iter().next())
                        .or(printed)
                        .map(|why| format!("; {why}")),
                );
            }
            self.note(index, verdict, &text);
        }
    }

    /// `3/100 ok "seed-3": j7 exited 0`.
    fn note(&mut self, index: usize, verdict: &str, text: &str) {
        let line = format!(
            "{}/{} {verdict} {}: {}",
            index + 1,
            self.each.lines.len(),
            words::quoted(&self.each.lines[index]),
            words::shorten(&words::one_line(text), 300)
        );
        // If the disk is full, the next daemon gets the result from the job itself.
        let _ = self.courier.copy_output(0, format!("{line}\n").as_bytes());
        self.results.insert(index, line);
    }

    fn ending(&self, gave_up: Option<Stopping>) -> Ending {
        let with = |verdict| {
            self.results
                .values()
                .filter(move |line| line.split(' ').nth(1) == Some(verdict))
        };
        let (total, succeeded) = (self.each.lines.len(), with(SUCCEEDED).count());
        let mut notes = vec![format!(
            "of its {}, {succeeded} succeeded and {} did not",
            words::count(total, "job"),
            total - succeeded
        )];
        notes.extend(with(FAILED).take(MAX_FAILURES_NAMED).cloned());
        let (state, stop_reason) = match self.courier.stopping().or(gave_up) {
            Some(Stopping { by, reason, .. }) => (State::Stopped(by), reason),
            None => (State::Exited(Exit::Code((succeeded < total).into())), None),
        };
        Ending {
            notes,
            stop_reason,
            ..Ending::new(Timestamp::now(), state)
        }
    }
}

/// What an earlier daemon has noted. Those jobs may have been cleaned away since, and must not be started again.
fn earlier_results(courier: &Courier) -> BTreeMap<usize, String> {
    let mut results = BTreeMap::new();
    let read = |_, line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        let index = line
            .split('/')
            .next()
            .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        results.extend(index.zip(line.strip_suffix('\n').map(String::from)));
        ControlFlow::Continue(())
    };
    // Without the log, the jobs' own records tell the same.
    let _ = files::open_log(&courier.record).and_then(|log| log.for_each_line(0, read));
    results
}
