//! The runner for jobs that have no keeper on this machine: those on a host, those on Slurm, and sets.
//!
//! Each has a [courier], which keeps its log here and hands its journal's entries to the supervisor.

pub mod courier;
mod host;
pub mod slurm;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use mw_config::Settings;
use mw_keeper::journal::Ending;
use mw_protocol::remote::Venue;
use mw_protocol::request::{
    Action, AddWatch, Call, Diagnose, Input, Look, Resize, Screen, Show, Steer,
};
use mw_protocol::{
    Activity, Context, ConversationId, Enforcement, Error, Grants, HumanDuration, JobRef, JobSpec,
    LimitChange, RequestId, Result, Size, State, Watch, WorkId,
};
use mw_store::{Place, Record, RunState};
use mw_sys::listeners::Listeners;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::net::TcpStream;

use self::courier::{Courier, CourierFeed, Handle, StopFile};
use self::slurm::Clusters;
use super::{Feed, Inspection, LineSearch, Move, Prepared, Runner, Stopping, TreeUsage};
use crate::files::SpecFile;
use crate::hosts::Hosts;
use crate::table::Tracked;
use crate::waiting::off_thread;

/// How long a start waits to hear that its venue has taken the job. After that the job is reported as queued.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// For what a listing can do without, and for the record to show what the host has done.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
/// A search reads the whole log again, so a flood must not cause one for each page.
const SEARCH_PAUSE: Duration = Duration::from_millis(50);

/// Sees a set to its end. That starts jobs, and so is made after the runner.
pub type FollowSet = Box<dyn Fn(Courier) -> BoxFuture<'static, Result<Ending>> + Send + Sync>;

/// Hands runs to their venues.
#[derive(Clone)]
pub struct ElsewhereRunner {
    pub settings: Settings,
    pub hosts: Arc<Hosts>,
    pub clusters: Arc<Clusters>,
    pub follow_set: Arc<OnceLock<FollowSet>>,
    pub couriers: Arc<Mutex<HashMap<WorkId, Weak<Handle>>>>,
}

impl ElsewhereRunner {
    /// Starts a run's courier. `is_new` says that its venue cannot have heard of it.
    fn follow(&self, record: &Record, spec: Result<JobSpec>, is_new: bool) -> CourierFeed {
        let follow = |courier: Courier| match (courier.spec.venue(), self.follow_set.get()) {
            (Venue::Host, _) => host::follow(Arc::clone(&self.hosts), courier).boxed(),
            (Venue::Slurm, _) => slurm::follow(Arc::clone(&self.clusters), courier).boxed(),
            (Venue::Set, Some(follow_set)) => follow_set(courier),
            (Venue::Set | Venue::Local, _) => async {
                Err(Error::failed(
                    "its start request does not say where to run it",
                ))
            }
            .boxed(),
        };
        let feed = courier::spawn(self.settings.clone(), record, spec, is_new, follow);
        let mut couriers = self.couriers.lock();
        couriers.retain(|_, handle| handle.strong_count() > 0);
        couriers.insert(record.id(), Arc::downgrade(&feed.handle));
        feed
    }

    fn handle(&self, job: WorkId) -> Option<Arc<Handle>> {
        self.couriers.lock().get(&job)?.upgrade()
    }

    /// Makes a request about a job, under the id that it has on its host. It never waits for a link to come back.
    async fn ask<C: Call>(
        &self,
        record: &Record,
        request: impl FnOnce(JobRef) -> C,
    ) -> Result<C::Reply> {
        let (label, host) = (record.label(), record.host().unwrap_or_default());
        let handle = self
            .handle(record.id())
            .filter(|_| !record.has_ended())
            .ok_or_else(|| Error::conflict(format!("{label} has ended")))?;
        let Some(there) = handle.there.get() else {
            let what = if record.venue() == Venue::Set {
                "is a set"
            } else {
                "runs on Slurm"
            };
            return Err(Error::conflict(format!(
                "{label} {what}, so it can only be read, awaited, stopped and restarted"
            )));
        };
        let session = self.hosts.open_session(host).ok_or_else(|| {
            Error::failed(format!("{label} is on {host}, which cannot be reached now"))
                .hint("`mw hosts` says why")
        })?;
        let (id, _) = (*there.known.lock())
            .ok_or_else(|| Error::conflict(format!("{label} has not reached {host} yet")))?;
        Ok(session.call(&there.caller, &request(id.into())).await?)
    }

    /// Like [`Self::ask`], and returns once the record shows the effect.
    async fn tell<C: Call>(
        &self,
        job: &Tracked,
        request: impl FnOnce(JobRef) -> C,
        shows: impl Fn(&Record) -> bool,
    ) -> Result<()> {
        let record = job.record().clone();
        self.ask(&record, request).await?;
        // It has been done, whether or not the news of that gets through.
        let _ = tokio::time::timeout(SHORT_PATIENCE, job.until(shows)).await;
        Ok(())
    }

    async fn glance<C: Call>(
        &self,
        record: &Record,
        request: impl FnOnce(JobRef) -> C,
    ) -> Option<C::Reply> {
        tokio::time::timeout(SHORT_PATIENCE, self.ask(record, request))
            .await
            .ok()?
            .ok()
    }

    fn output_after(&self, job: &Tracked, position: u64) -> BoxFuture<'static, ()> {
        let (job, log_end) = (
            job.clone(),
            self.handle(job.id())
                .map(|handle| handle.log_end.subscribe()),
        );
        async move {
            let Some(mut log_end) = log_end else {
                return job.started().await;
            };
            tokio::select! {
                () = job.ended() => {}
                true = log_end.wait_for(|&end| end > position).map(|reached| reached.is_ok()) => {}
            }
        }
        .boxed()
    }
}

fn steer(request_id: RequestId, action: Action) -> impl FnOnce(JobRef) -> Steer {
    |job| Steer {
        request_id,
        jobs: vec![job],
        action,
    }
}

fn only_here() -> io::Error {
    io::Error::other(
        "the job does not run on this machine; on a host, give it a ready condition when you start it",
    )
}

#[async_trait]
impl Runner for ElsewhereRunner {
    async fn prepare(&self, _: ConversationId, spec: &mut JobSpec) -> Result<Box<dyn Prepared>> {
        let cwd = spec.process_env.cwd.as_path().to_owned();
        spec.process_env.cwd = off_thread(move || {
            cwd.canonicalize()
                .cannot(format_args!("find {}", cwd.display()))
        })
        .await?
        .into();
        Ok(Box::new(self.clone()))
    }

    fn enforcement(&self) -> Enforcement {
        Enforcement::default()
    }

    async fn check_program(&self, _: &JobSpec) -> Result<()> {
        Ok(())
    }

    fn reattach(&self, record: &mut Record) -> Result<Box<dyn Feed>> {
        let spec = SpecFile::new(self.settings.roots(), record.run.began_as).read();
        Ok(Box::new(self.follow(record, spec, false)))
    }

    async fn recall_runs(&self) -> Vec<WorkId> {
        Vec::new()
    }

    fn rediscover(&self, began_as: WorkId, _: &JobSpec) -> (Place, WorkId) {
        (Place::Elsewhere(Default::default()), began_as)
    }

    fn disk_bytes(&self, _: WorkId) -> u64 {
        0
    }

    /// Once its start request is stored, a courier delivers that, under whichever daemon.
    fn was_executed(&self, record: &Record) -> bool {
        record.run.pid.is_some()
            || SpecFile::new(self.settings.roots(), record.run.began_as)
                .path()
                .exists()
    }

    fn last_sign_of_life(&self, _: &Record) -> Option<Timestamp> {
        None
    }

    fn has_asked_for_a_secret(&self, _: &Record) -> bool {
        false
    }

    fn remove_files(&self, began_as: WorkId) {
        StopFile::new(self.settings.roots(), began_as).remove();
    }

    async fn stop(&self, job: &Tracked, stopping: Stopping) -> Result<()> {
        let began_as = job.record().run.began_as;
        let remembered = StopFile::new(self.settings.roots(), began_as).write(&stopping);
        match self.handle(job.id()) {
            // On a full disk, only this daemon remembers it.
            Some(handle) => {
                handle.stop.send_replace(Some(stopping));
                Ok(())
            }
            None => remembered,
        }
    }

    async fn pause(&self, job: &Tracked, is_paused: bool) -> Result<()> {
        let action = if is_paused {
            Action::Pause
        } else {
            Action::Unpause
        };
        self.tell(job, steer(RequestId::fresh(), action), |record| {
            (record.run.state == RunState::Paused) == is_paused
        })
        .await
    }

    async fn set_deadline(
        &self,
        job: &Tracked,
        request: RequestId,
        deadline: Option<Timestamp>,
        _: Option<HumanDuration>,
    ) -> Result<()> {
        let run = job.record().run.clone();
        if run.pid.is_none() && job.record().host().is_some() {
            return Err(Error::conflict(format!(
                "{} has not started on its host, so its limit cannot be changed yet",
                job.id()
            )));
        }
        // A length, since the host's clock may differ.
        let change = deadline.map_or(LimitChange::Remove, |at| {
            LimitChange::Set(HumanDuration::between(run.started_at, at))
        });
        self.tell(job, steer(request, Action::Limit(change)), |record| {
            record.run.journal_offset != run.journal_offset
        })
        .await
    }

    async fn signal(&self, job: &Tracked, request: RequestId, signal: Signal) -> Result<()> {
        self.tell(
            job,
            steer(request, Action::Signal(signal.as_raw().to_string())),
            |_| true,
        )
        .await
    }

    async fn mark_ready(&self, _: &Tracked, _: u32) -> Result<()> {
        Err(only_here()).cannot("mark it as ready")
    }

    async fn try_beside(&self, _: &Tracked, _: JobSpec) -> Result<(State, String)> {
        Err(only_here()).cannot("try a command")
    }

    async fn input(&self, job: &Tracked, input: Input) -> Result<()> {
        let offset = job.record().run.journal_offset;
        self.tell(
            job,
            |job| Input { job, ..input },
            |record| record.prompt().is_none() || record.run.journal_offset != offset,
        )
        .await
    }

    async fn resize(&self, job: &Tracked, size: Size) -> Result<()> {
        self.tell(job, |job| Resize { job, size }, |_| true).await
    }

    async fn watch(&self, job: &Tracked, request_id: RequestId, watch: Watch) -> Result<()> {
        self.tell(
            job,
            |job| AddWatch {
                request_id,
                job,
                watch,
            },
            |_| true,
        )
        .await
    }

    async fn move_to_job(&self, _: &Tracked, _: Move) -> Result<()> {
        Err(Error::invalid("that is not a shell call"))
    }

    async fn screen(&self, job: &Tracked) -> Result<Option<Screen>> {
        let record = job.record().clone();
        Ok(if record.work.has_tty() {
            self.glance(&record, |job| Look { job }).await.flatten()
        } else {
            None
        })
    }

    async fn until_output(&self, job: &Tracked, position: u64) -> Result<()> {
        self.output_after(job, position).await;
        Ok(())
    }

    async fn restore_log(&self, _: &Tracked) -> Result<()> {
        Ok(())
    }

    async fn look_for_line(&self, job: &Tracked, _: &str) -> Result<Box<dyn LineSearch>> {
        Ok(Box::new(SearchInTheCopy(
            self.output_after(job, job.view().output_bytes),
        )))
    }

    async fn usage(&self, record: &Record) -> Option<TreeUsage> {
        let details = self.glance(record, |job| Show { job }).await?;
        let memory_bytes = details.memory_bytes?;
        Some(TreeUsage {
            processes: details.processes,
            cpu_seconds: details.job.cpu_seconds.unwrap_or_default(),
            memory_bytes,
            held_bytes: 0,
        })
    }

    async fn activity(&self, record: &Record) -> Option<Activity> {
        self.glance(record, |job| Diagnose { jobs: vec![job] })
            .await?
            .pop()?
            .activity
    }

    async fn inspect(&self, records: &[Record]) -> Vec<Inspection> {
        let port = |record: &Record| {
            self.handle(record.id())
                .filter(|_| record.is_ready())?
                .there
                .get()?
                .port
                .clone()
        };
        records
            .iter()
            .map(|record| Inspection {
                ports: port(record).into_iter().collect(),
                is_suspended: false,
            })
            .collect()
    }

    async fn listeners_around(&self, _: &Record) -> io::Result<Listeners> {
        Err(only_here())
    }

    async fn own_listeners(&self, _: &Record, _: Listeners) -> Listeners {
        Listeners::default()
    }

    async fn connect(&self, _: &Record, _: SocketAddr) -> io::Result<TcpStream> {
        Err(only_here())
    }
}

/// Such a start holds nothing here.
#[async_trait]
impl Prepared for ElsewhereRunner {
    fn grants(&self) -> Grants {
        Grants::default()
    }

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    fn reserve(&mut self) -> Result<Place> {
        Ok(Place::Elsewhere(Default::default()))
    }

    async fn start(
        self: Box<Self>,
        record: &Record,
        spec: JobSpec,
        _: Option<HumanDuration>,
    ) -> Result<Box<dyn Feed>> {
        let feed = self.follow(record, Ok(spec), true);
        match tokio::time::timeout(START_PATIENCE, feed.handle.first_answer()).await {
            Ok(Err(refusal)) => Err(refusal),
            Ok(Ok(())) | Err(_) => Ok(Box::new(feed)),
        }
    }
}

/// It finds nothing itself. It returns when the log here has grown, and its caller searches that.
struct SearchInTheCopy(BoxFuture<'static, ()>);

#[async_trait]
impl LineSearch for SearchInTheCopy {
    async fn found(self: Box<Self>) -> Result<Option<String>> {
        self.0.await;
        tokio::time::sleep(SEARCH_PAUSE).await;
        Ok(None)
    }
}
