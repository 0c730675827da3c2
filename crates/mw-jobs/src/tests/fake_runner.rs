//! A runner that executes nothing. A test writes each run's journal itself.

use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::request::{Input, Screen};
use mw_protocol::{
    Command, ConversationId, Enforcement, Error, Grants, HumanDuration, JobSpec, Leftover,
    RequestId, Result, Size, State, Watch, WorkId,
};
use mw_store::{LocalRun, Place, Record};
use mw_sys::clock::Clock;
use mw_sys::listeners::Listeners;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::runner::{Feed, Inspection, LineSearch, Move, Prepared, Runner, Stopping, TreeUsage};
use crate::table::Tracked;

/// A line that cannot be started.
pub const MISSING: &str = "missing";

#[derive(Clone)]
pub struct FakeRunner {
    clock: Clock,
    runs: Arc<Mutex<HashMap<WorkId, watch::Sender<Journal>>>>,
}

#[derive(Default)]
pub struct Journal {
    pub entries: Vec<JournalEntry>,
    /// Its keeper is gone.
    pub is_finished: bool,
    /// Reading it panics, unless that is from the start.
    pub is_poisoned: bool,
}

impl FakeRunner {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            runs: Arc::default(),
        }
    }

    /// How many commands have been executed.
    pub fn executed(&self) -> usize {
        self.runs.lock().len()
    }

    pub fn change(&self, began_as: WorkId, change: impl FnOnce(&mut Journal)) {
        self.runs.lock()[&began_as].send_modify(change);
    }

    pub fn end(&self, began_as: WorkId, state: State) {
        self.change(began_as, |journal| {
            journal
                .entries
                .push(JournalEntry::Ended(Ending::new(self.clock.now(), state)));
            journal.is_finished = true;
        });
    }
}

#[async_trait]
impl Runner for FakeRunner {
    async fn prepare(&self, _: ConversationId, _: &mut JobSpec) -> Result<Box<dyn Prepared>> {
        // As a real one does, so that other starts get their turn.
        tokio::task::yield_now().await;
        Ok(Box::new(self.clone()))
    }

    fn enforcement(&self) -> Enforcement {
        Enforcement::default()
    }

    async fn pause(&self, _: &Tracked, _: bool) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn signal(&self, _: &Tracked, _: RequestId, _: Signal) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn check_program(&self, _: &JobSpec) -> Result<()> {
        Ok(())
    }

    fn reattach(&self, record: &mut Record) -> Result<Box<dyn Feed>> {
        Ok(Box::new(self.runs.lock()[&record.run.began_as].subscribe()))
    }

    fn was_executed(&self, record: &Record) -> bool {
        self.runs.lock().contains_key(&record.run.began_as)
    }

    fn last_sign_of_life(&self, _: &Record) -> Option<jiff::Timestamp> {
        None
    }

    async fn activity(&self, _: &Record) -> Option<mw_protocol::Activity> {
        None
    }

    async fn set_deadline(
        &self,
        job: &Tracked,
        _: RequestId,
        deadline: Option<jiff::Timestamp>,
        _: Option<HumanDuration>,
    ) -> Result<()> {
        self.change(job.id(), |journal| {
            journal
                .entries
                .push(JournalEntry::LimitChanged { deadline });
        });
        job.until(|record| record.run.deadline == deadline).await;
        Ok(())
    }

    fn remove_files(&self, _: WorkId) {}

    async fn stop(&self, job: &Tracked, stopping: Stopping) -> Result<()> {
        self.end(job.record().run.began_as, State::Stopped(stopping.by));
        Ok(())
    }

    async fn mark_ready(&self, _: &Tracked, _: u32) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn try_beside(&self, _: &Tracked, _: JobSpec) -> Result<(State, String)> {
        unreachable!("no test here needs this")
    }

    async fn move_to_job(&self, call: &Tracked, to: Move) -> Result<()> {
        let (
            at,
            Move {
                job,
                limit,
                lifetime,
                ..
            },
        ) = (self.clock.now(), to);
        let moved = JournalEntry::Moved {
            at,
            job,
            deadline: limit.after(at),
            lifetime,
        };
        self.change(call.id(), |journal| journal.entries.push(moved));
        call.until(|record| record.job().is_some()).await;
        Ok(())
    }

    async fn inspect(&self, records: &[Record]) -> Vec<Inspection> {
        vec![Inspection::default(); records.len()]
    }

    async fn recall_runs(&self) -> Vec<WorkId> {
        Vec::new()
    }

    fn disk_bytes(&self, _: WorkId) -> u64 {
        0
    }

    async fn screen(&self, _: &Tracked) -> Result<Option<Screen>> {
        Ok(None)
    }

    async fn restore_log(&self, _: &Tracked) -> Result<()> {
        Ok(())
    }

    fn rediscover(&self, _: WorkId, _: &JobSpec) -> (Place, WorkId) {
        unreachable!("no test here needs this")
    }

    fn has_asked_for_a_secret(&self, _: &Record) -> bool {
        unreachable!("no test here needs this")
    }

    async fn input(&self, _: &Tracked, _: Input) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn resize(&self, _: &Tracked, _: Size) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn watch(&self, _: &Tracked, _: RequestId, _: Watch) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn until_output(&self, _: &Tracked, _: u64) -> Result<()> {
        unreachable!("no test here needs this")
    }

    async fn look_for_line(&self, _: &Tracked, _: &str) -> Result<Box<dyn LineSearch>> {
        unreachable!("no test here needs this")
    }

    async fn usage(&self, _: &Record) -> Option<TreeUsage> {
        unreachable!("no test here needs this")
    }

    async fn listeners_around(&self, _: &Record) -> io::Result<Listeners> {
        unreachable!("no test here needs this")
    }

    async fn own_listeners(&self, _: &Record, _: Listeners) -> Listeners {
        unreachable!("no test here needs this")
    }

    async fn connect(&self, _: &Record, _: SocketAddr) -> io::Result<TcpStream> {
        unreachable!("no test here needs this")
    }
}

#[async_trait]
impl Prepared for FakeRunner {
    fn grants(&self) -> Grants {
        Grants::default()
    }

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    fn reserve(&mut self) -> Result<Place> {
        Ok(Place::Local(LocalRun {
            keeper: None,
            keepers_dir: "/".into(),
            own_network: false,
            process: None,
        }))
    }

    async fn start(
        self: Box<Self>,
        record: &Record,
        spec: JobSpec,
        _: Option<HumanDuration>,
    ) -> Result<Box<dyn Feed>> {
        if spec.command == Command::Line(MISSING.into()) {
            return Err(Error::invalid("no such program"));
        }
        let started = JournalEntry::Started {
            at: self.clock.now(),
            pid: 1,
            process: None,
            keeper: None,
            deadline: None,
        };
        let (journal, feed) = watch::channel(Journal {
            entries: vec![JournalEntry::Version(1), started],
            ..Journal::default()
        });
        self.runs.lock().insert(record.id(), journal);
        Ok(Box::new(feed))
    }
}

#[async_trait]
impl Feed for watch::Receiver<Journal> {
    async fn changed(&mut self) {
        if Self::changed(self).await.is_err() {
            pending::<()>().await;
        }
    }

    fn read(&self, offset: u64) -> Result<(Vec<JournalEntry>, u64)> {
        let journal = self.borrow();
        assert!(!journal.is_poisoned || offset == 0, "a bug");
        Ok((
            journal.entries[offset as usize..].to_vec(),
            journal.entries.len() as u64,
        ))
    }

    fn is_finished(&self) -> bool {
        self.borrow().is_finished
    }

    async fn kill_remains(&mut self, _: &Record) -> Vec<Leftover> {
        Vec::new()
    }

    fn release(&self, _: u64) {}

    async fn finished(&mut self) {
        self.wait_for(|journal| journal.is_finished).await.unwrap();
    }
}
