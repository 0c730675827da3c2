//! Jobs as the interfaces show them: lists, details, and what one uses.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mw_protocol::board::{Measure, Usage};
use mw_protocol::request::{BriefListing, Details, ListMatching, Listing, QueueView, Scope};
use mw_protocol::{ConversationId, HumanDuration, JobRef, JobView, Result, State, WorkId};
use mw_store::{Record, Store};
use mw_sys::clock::Clock;
use tokio::time::Instant;

use crate::forwards::Forwards;
use crate::queues::{Outline, Queues};
use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};

/// How long a failure is shown to the other conversations of its workspace, and how many are.
const RECENT: HumanDuration = HumanDuration::seconds(24 * 3600);
const MAX_FAILURES: u32 = 5;
/// A brief listing has no more of the queued jobs.
const MAX_QUEUED: usize = 50;
const MAX_DIAGNOSED: usize = 8;
/// How long a job's use of the processors is measured.
const MEASUREMENT: Duration = Duration::from_secs(1);
const QUICK_MEASUREMENT: Duration = Duration::from_millis(150);

/// Joins records with what changes too often to be recorded.
pub struct Views {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) forwards: Arc<Forwards>,
    pub(crate) queues: Arc<Queues>,
}

impl Views {
    /// The requester's own jobs, or everyone's.
    pub async fn list(&self, requester: &Requester, all: bool) -> Result<Listing> {
        // As for the queues.
        self.queues.note_change();
        let records = match (all, requester.conversation()) {
            (true, _) => self.table.jobs(None)?,
            (false, Ok(conversation)) => self.table.jobs(Some(conversation.id))?,
            (false, Err(_)) => Vec::new(),
        };
        Ok(self.listing(records).await)
    }

    /// The jobs of the requester's workspace, whoever's they are.
    pub async fn list_here(&self, requester: &Requester) -> Result<Listing> {
        let workspace = requester.workspace()?;
        let records = self.store.read(|db| db.jobs_at(workspace))?;
        Ok(self.listing(self.table.up_to_date(records)).await)
    }

    /// The jobs that meet some conditions.
    pub async fn list_matching(
        &self,
        requester: &Requester,
        ListMatching {
            scope,
            failed,
            period,
        }: ListMatching,
    ) -> Result<Listing> {
        let mut records = match scope {
            Scope::Conversation => self.table.jobs(Some(requester.conversation()?.id))?,
            Scope::Workspace => {
                let workspace = requester.workspace()?;
                self.table
                    .up_to_date(self.store.read(|db| db.jobs_at(workspace))?)
            }
            Scope::All => self.table.jobs(None)?,
        };
        let now = self.clock.now();
        records.retain(|record| {
            period.overlaps(
                record.run.started_at,
                record.end().map_or(now, |end| end.at),
            ) && (!failed || record.has_failed())
        });
        Ok(Listing {
            running_elsewhere: 0,
            ..self.listing(records).await
        })
    }

    /// The newest jobs that have each word of a text in their command or their name.
    pub fn search(&self, text: &str) -> Result<Vec<JobView>> {
        let records = self.store.read(|db| db.search_jobs(text))?;
        Ok(self
            .table
            .up_to_date(records)
            .iter()
            .map(|record| self.queues.view(record))
            .collect())
    }

    /// The running jobs and the recent failures that other conversations have in the requester's workspace.
    pub(crate) async fn nearby(&self, requester: &Requester) -> Result<Vec<JobView>> {
        let (Ok(workspace), is_own) = (requester.workspace(), self.table.own_of(requester)?) else {
            return Ok(Vec::new());
        };
        let mut records = records_of(
            &self
                .table
                .unfinished_jobs(|record| requester.is_near(record)),
        );
        records.reverse();
        let since = RECENT.before(self.clock.now());
        records.extend(
            self.store
                .read(|db| db.failures_at(workspace, since, MAX_FAILURES))?,
        );
        records.retain(|record| !is_own(record));
        Ok(self.with_ports(records).await)
    }

    /// Like [`Self::list`], with only what a table shows of the ended jobs.
    pub async fn glance(&self, requester: &Requester, all: bool) -> Result<BriefListing> {
        let is_own = self.table.own_of(requester)?;
        let is_listed = |record: &Record| record.job().is_some() && (all || is_own(record));
        let mut records = records_of(&self.table.in_memory(is_listed));
        let scope = requester
            .conversation()
            .ok()
            .filter(|_| !all)
            .map(|own| own.id);
        let queued = self.table.queued_jobs(scope, MAX_QUEUED);
        let more_queued = self.table.count_queued(scope) - queued.len();
        records.extend(records_of(&queued).into_iter().filter(is_listed));
        let here = requester.workspace().ok().filter(|_| !all);
        let (ended, ended_in) = match (all, requester.conversation()) {
            (true, _) => self.store.read(|db| db.ended_jobs(None, None))?,
            (false, Ok(conversation)) => self
                .store
                .read(|db| db.ended_jobs(Some(conversation.id), here))?,
            (false, Err(_)) => Default::default(),
        };
        let mut unfinished = Listing {
            more_queued,
            ..self.listing(records).await
        };
        let nearby = if all {
            Vec::new()
        } else {
            self.nearby(requester).await?
        };
        let running_nearby = nearby.iter().filter(|job| !job.has_ended()).count();
        unfinished.running_elsewhere = unfinished.running_elsewhere.saturating_sub(running_nearby);
        Ok(BriefListing {
            unfinished,
            ended,
            here: here.map(|here| here.display().to_string()),
            ended_in,
            nearby,
        })
    }

    /// One job, with its processes.
    pub async fn show(&self, requester: &Requester, job: &JobRef) -> Result<Details> {
        let record = self.table.find(requester, job)?.record().clone();
        let usage = self.runner.usage(&record).await;
        let mut job = self.with_ports(vec![record]).await.swap_remove(0);
        job.cpu_seconds = usage
            .as_ref()
            .map(|usage| usage.cpu_seconds)
            .or(job.cpu_seconds);
        Ok(Details {
            job,
            memory_bytes: usage.as_ref().map(|usage| usage.memory_bytes),
            processes: usage.map(|usage| usage.processes).unwrap_or_default(),
        })
    }

    /// What runs and what waits, in one queue or in all that are in use.
    pub async fn queues(&self, only: Option<&str>) -> Result<Vec<QueueView>> {
        // The configuration may have changed, which nothing announces.
        self.queues.note_change();
        self.queues.until_handled().await;
        let views = |ids: Vec<mw_protocol::JobId>| {
            let jobs = ids
                .into_iter()
                .filter_map(|id| self.table.get(id.into()).ok()?);
            jobs.map(|job| {
                let record = job.record().clone();
                self.queues.view(&record)
            })
            .collect()
        };
        let filled = |Outline {
                          view,
                          running,
                          waiting,
                      }| QueueView {
            running: views(running),
            waiting: views(waiting),
            ..view
        };
        Ok(self
            .queues
            .outlines(only)?
            .into_iter()
            .map(filled)
            .collect())
    }

    /// The first few of these jobs that run, each with what it does over the next moment.
    pub async fn diagnose(&self, jobs: &[Tracked]) -> Vec<JobView> {
        let records = records_of(jobs);
        let looks = records
            .iter()
            .filter(|record| record.is_under_way())
            .take(MAX_DIAGNOSED)
            .map(async |record| {
                let activity = Some(self.runner.activity(record).await?);
                Some(JobView {
                    activity,
                    ..self.queues.view(record)
                })
            });
        join_all(looks).await.into_iter().flatten().collect()
    }

    /// What a job uses over the next moment.
    pub async fn measure(
        &self,
        requester: &Requester,
        Measure { job, quickly }: Measure,
    ) -> Result<Usage> {
        let job = self.table.find(requester, &job.into())?;
        let record = job.record().clone();
        let (before, since) = (self.runner.usage(&record).await, Instant::now());
        let moment = if quickly {
            QUICK_MEASUREMENT
        } else {
            MEASUREMENT
        };
        let is_last = tokio::time::timeout(moment, job.ended()).await.is_ok();
        let record = job.record().clone();
        let now = self.runner.usage(&record).await;
        let busy = match (&before, &now) {
            (Some(before), Some(now)) => (now.cpu_seconds - before.cpu_seconds).max(0.0),
            _ => 0.0,
        };
        Ok(Usage {
            cpu_percent: (100.0 * busy / since.elapsed().as_secs_f64().max(0.001)).round(),
            memory_bytes: now.as_ref().map_or(0, |now| now.memory_bytes),
            processes: now.map(|now| now.processes).unwrap_or_default(),
            is_last,
        })
    }

    /// The ports of a conversation's jobs that the machine's own loopback does not lead to.
    pub async fn unforwarded_ports(&self, conversation: ConversationId) -> Vec<(WorkId, u16)> {
        let is_inside =
            |record: &Record| record.conversation == conversation && record.has_own_network();
        let mut found = Vec::new();
        for job in self.of(&self.table.unfinished_jobs(is_inside)).await {
            let ports = job.ports.iter().filter(|port| !port.forwarded);
            found.extend(ports.map(|port| (job.id, port.port)));
        }
        found
    }

    /// The ports of this machine on which the jobs of a conversation's agent listen.
    pub async fn agents_ports(&self, conversation: ConversationId) -> Vec<u16> {
        let is_its = |record: &Record| {
            record.conversation == conversation
                && record.work.is_an_agents()
                && !record.has_own_network()
        };
        let jobs = self.of(&self.table.unfinished_jobs(is_its)).await;
        jobs.iter()
            .flat_map(|job| &job.ports)
            .map(|port| port.port)
            .collect()
    }

    /// The views of these jobs, with their ports.
    pub(crate) async fn of(&self, jobs: &[Tracked]) -> Vec<JobView> {
        self.with_ports(records_of(jobs)).await
    }

    /// The views of these records, with their ports.
    pub(crate) async fn with_ports(&self, mut records: Vec<Record>) -> Vec<JobView> {
        let mut views: Vec<JobView> = records
            .iter()
            .map(|record| self.queues.view(record))
            .collect();
        records.retain(|record| record.is_under_way() && !record.has_yet_to_run_afar());
        if !records.is_empty() {
            let found = self.runner.inspect(&records).await;
            for (view, found) in views
                .iter_mut()
                .filter(|view| view.state == State::Running)
                .zip(found)
            {
                view.ports = found.ports;
                view.suspended |= found.is_suspended && !view.paused;
                self.forwards.describe(view.id, &mut view.ports);
            }
        }
        views
    }

    async fn listing(&self, mut records: Vec<Record>) -> Listing {
        records.sort_by_key(|record| {
            (
                record.has_ended(),
                record.is_queued().then(|| record.id()),
                Reverse(record.id()),
            )
        });
        let listed = records
            .iter()
            .filter(|record| record.is_under_way())
            .count();
        let running_elsewhere = self
            .table
            .unfinished_jobs(|_| true)
            .len()
            .saturating_sub(listed);
        Listing {
            jobs: self.with_ports(records).await,
            running_elsewhere,
            more_queued: 0,
        }
    }
}

fn records_of(jobs: &[Tracked]) -> Vec<Record> {
    jobs.iter().map(|job| job.record().clone()).collect()
}
