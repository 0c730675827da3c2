//! The runner that the daemon has: it hands each run to the runner of its place.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use mw_protocol::remote::Venue;
use mw_protocol::request::{Input, Screen};
use mw_protocol::{
    Activity, ConversationId, Enforcement, HumanDuration, JobSpec, RequestId, Result, Size, State,
    Watch, WorkId,
};
use mw_store::{Place, Record};
use mw_sys::listeners::Listeners;
use rustix::process::Signal;
use tokio::net::TcpStream;

use super::{Feed, Inspection, LineSearch, Move, Prepared, Runner, Stopping, TreeUsage};
use crate::table::Tracked;

/// One runner for each kind of place.
pub struct Places {
    pub local: Arc<dyn Runner>,
    pub elsewhere: Arc<dyn Runner>,
}

impl Places {
    fn of(&self, record: &Record) -> &dyn Runner {
        match record.run.place {
            Place::Local(_) => &*self.local,
            Place::Elsewhere(_) => &*self.elsewhere,
        }
    }

    fn of_job(&self, job: &Tracked) -> &dyn Runner {
        self.of(&job.record())
    }

    fn of_start(&self, spec: &JobSpec) -> &dyn Runner {
        if spec.venue() != Venue::Local {
            &*self.elsewhere
        } else {
            &*self.local
        }
    }
}

#[async_trait]
impl Runner for Places {
    async fn prepare(
        &self,
        conversation: ConversationId,
        spec: &mut JobSpec,
    ) -> Result<Box<dyn Prepared>> {
        self.of_start(spec).prepare(conversation, spec).await
    }

    fn enforcement(&self) -> Enforcement {
        self.local.enforcement()
    }

    async fn check_program(&self, spec: &JobSpec) -> Result<()> {
        self.of_start(spec).check_program(spec).await
    }

    fn reattach(&self, record: &mut Record) -> Result<Box<dyn Feed>> {
        self.of(record).reattach(record)
    }

    async fn recall_runs(&self) -> Vec<WorkId> {
        self.local.recall_runs().await
    }

    fn rediscover(&self, began_as: WorkId, spec: &JobSpec) -> (Place, WorkId) {
        self.of_start(spec).rediscover(began_as, spec)
    }

    fn disk_bytes(&self, began_as: WorkId) -> u64 {
        self.local.disk_bytes(began_as)
    }

    fn was_executed(&self, record: &Record) -> bool {
        self.of(record).was_executed(record)
    }

    fn last_sign_of_life(&self, record: &Record) -> Option<Timestamp> {
        self.of(record).last_sign_of_life(record)
    }

    fn has_asked_for_a_secret(&self, record: &Record) -> bool {
        self.of(record).has_asked_for_a_secret(record)
    }

    fn remove_files(&self, began_as: WorkId) {
        self.local.remove_files(began_as);
        self.elsewhere.remove_files(began_as);
    }

    async fn stop(&self, job: &Tracked, stopping: Stopping) -> Result<()> {
        self.of_job(job).stop(job, stopping).await
    }

    async fn pause(&self, job: &Tracked, is_paused: bool) -> Result<()> {
        self.of_job(job).pause(job, is_paused).await
    }

    async fn set_deadline(
        &self,
        job: &Tracked,
        request: RequestId,
        deadline: Option<Timestamp>,
        warn_ahead: Option<HumanDuration>,
    ) -> Result<()> {
        self.of_job(job)
            .set_deadline(job, request, deadline, warn_ahead)
            .await
    }

    async fn signal(&self, job: &Tracked, request: RequestId, signal: Signal) -> Result<()> {
        self.of_job(job).signal(job, request, signal).await
    }

    async fn mark_ready(&self, job: &Tracked, attempt: u32) -> Result<()> {
        self.of_job(job).mark_ready(job, attempt).await
    }

    async fn try_beside(&self, job: &Tracked, spec: JobSpec) -> Result<(State, String)> {
        self.of_job(job).try_beside(job, spec).await
    }

    async fn input(&self, job: &Tracked, input: Input) -> Result<()> {
        self.of_job(job).input(job, input).await
    }

    async fn resize(&self, job: &Tracked, size: Size) -> Result<()> {
        self.of_job(job).resize(job, size).await
    }

    async fn watch(&self, job: &Tracked, request: RequestId, watch: Watch) -> Result<()> {
        self.of_job(job).watch(job, request, watch).await
    }

    async fn move_to_job(&self, call: &Tracked, to: Move) -> Result<()> {
        self.of_job(call).move_to_job(call, to).await
    }

    async fn screen(&self, job: &Tracked) -> Result<Option<Screen>> {
        self.of_job(job).screen(job).await
    }

    async fn until_output(&self, job: &Tracked, position: u64) -> Result<()> {
        self.of_job(job).until_output(job, position).await
    }

    async fn restore_log(&self, job: &Tracked) -> Result<()> {
        self.of_job(job).restore_log(job).await
    }

    async fn look_for_line(&self, job: &Tracked, pattern: &str) -> Result<Box<dyn LineSearch>> {
        self.of_job(job).look_for_line(job, pattern).await
    }

    async fn usage(&self, record: &Record) -> Option<TreeUsage> {
        self.of(record).usage(record).await
    }

    async fn activity(&self, record: &Record) -> Option<Activity> {
        self.of(record).activity(record).await
    }

    async fn inspect(&self, records: &[Record]) -> Vec<Inspection> {
        let is_local = |record: &Record| record.run.place.local().is_some();
        if records.iter().all(is_local) {
            return self.local.inspect(records).await;
        }
        let (local, elsewhere): (Vec<_>, Vec<_>) = records.iter().cloned().partition(is_local);
        let mut local = self.local.inspect(&local).await.into_iter();
        let mut elsewhere = self.elsewhere.inspect(&elsewhere).await.into_iter();
        records
            .iter()
            .filter_map(|record| {
                if is_local(record) {
                    local.next()
                } else {
                    elsewhere.next()
                }
            })
            .collect()
    }

    async fn listeners_around(&self, record: &Record) -> io::Result<Listeners> {
        self.of(record).listeners_around(record).await
    }

    async fn own_listeners(&self, record: &Record, listeners: Listeners) -> Listeners {
        self.of(record).own_listeners(record, listeners).await
    }

    async fn connect(&self, record: &Record, address: SocketAddr) -> io::Result<TcpStream> {
        self.of(record).connect(record, address).await
    }
}
