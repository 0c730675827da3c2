//! The job table: the only owner of the records of jobs and calls.

mod members;
mod names;
mod queued;
mod successors;
mod tracked;

use std::collections::BTreeMap;

use mw_protocol::{
    CallId, ConversationId, Error, ErrorKind, JobRef, RequestId, Result, WorkId, words,
};
use mw_store::{Conversation, Member, Place, Record, RunState, Store, Wait, Work, Writer};
use mw_sys::process::{self, ProcessId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use self::names::Candidate;
use self::queued::Queued;
pub use self::tracked::{Tracked, current_view};
use crate::requester::Requester;

/// The records of all jobs and calls. Those that are under way are in memory, and the rest in the database.
pub struct JobTable {
    store: Store,
    /// What is under way, or whose end the database has yet to take. These override their rows.
    live: Mutex<BTreeMap<WorkId, Tracked>>,
    queued: Mutex<Queued>,
    replacements: Mutex<successors::Replacements>,
    /// The runs that have been asked to stop, with their attempts. Only the views need this, so it is not stored.
    stopping: Mutex<BTreeMap<WorkId, u32>>,
    listeners: RwLock<Vec<Listener>>,
    changed: watch::Sender<()>,
}

type Listener = Box<dyn Fn(JobEvent) + Send + Sync>;

/// Something that has happened in the table.
#[derive(Clone, Copy)]
pub enum JobEvent<'a> {
    /// The record has changed, or the ports have.
    Changed(&'a Tracked),
    /// An end has reached the database.
    Settled,
    Removed(WorkId),
    /// A queue's settings have changed, and with them what its jobs wait for.
    QueueChanged,
}

/// How a new job or call begins.
pub(crate) enum Beginning {
    At(Place),
    Queued(Wait),
}

/// The right to change one live record.
pub struct Publisher(watch::Sender<Record>);

/// The job or call inside which a client runs.
#[derive(Clone, Copy)]
pub struct Enclosing {
    pub id: WorkId,
    pub conversation: ConversationId,
    pub is_an_agents: bool,
}

impl JobTable {
    /// A table that tracks nothing yet.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            live: Mutex::default(),
            queued: Mutex::default(),
            replacements: Mutex::default(),
            stopping: Mutex::default(),
            listeners: RwLock::default(),
            changed: watch::Sender::default(),
        }
    }

    /// Has `listener` called with each event, as it happens.
    pub fn listen(&self, listener: impl Fn(JobEvent) + Send + Sync + 'static) {
        self.listeners.write().push(Box::new(listener));
    }

    /// A signal that changes with each event from now on.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn announce(&self, event: JobEvent) {
        self.changed.send_replace(());
        for listener in self.listeners.read().iter() {
            listener(event);
        }
    }

    /// Stores a new job or call with its first run, or else with what it waits for. `work` makes it, and may take an id for it.
    pub(crate) fn insert(
        &self,
        conversation: &Conversation,
        request: &RequestId,
        beginning: Beginning,
        members: &[Member],
        work: impl FnOnce(&Writer) -> mw_store::Result<Work>,
    ) -> Result<Record> {
        self.store.write(|db| {
            let record = match beginning {
                Beginning::At(place) => db.insert(conversation, request, work(db)?, place)?,
                Beginning::Queued(wait) => {
                    let mut record =
                        db.insert(conversation, request, work(db)?, Place::nowhere())?;
                    (record.run.attempt, record.run.state) = (0, RunState::Queued(wait));
                    db.update(&record).map(|()| record)?
                }
            };
            if let Some(job) = record.job().filter(|job| job.is_shared()) {
                members
                    .iter()
                    .try_for_each(|&member| db.join(job.id, member))?;
            }
            Ok(record)
        })
    }

    /// Begins to keep a stored record in memory.
    pub(crate) fn track(&self, record: Record) -> (Publisher, Tracked) {
        let earlier = self.queued.lock().take(&record);
        let sender = match earlier {
            Some(sender) => {
                sender.send_replace(record);
                sender
            }
            None => watch::Sender::new(record),
        };
        let tracked = Tracked(sender.subscribe());
        self.live.lock().insert(tracked.id(), tracked.clone());
        (Publisher(sender), tracked)
    }

    /// Shows a changed record to everyone, before the database has it. So a full disk delays no waiter.
    pub(crate) fn publish(&self, Publisher(sender): &Publisher, record: &Record) {
        let (before, tracked) = (
            sender.send_replace(record.clone()),
            Tracked(sender.subscribe()),
        );
        if before.id() != record.id() {
            let mut live = self.live.lock();
            live.remove(&before.id());
            live.insert(record.id(), tracked.clone());
        }
        self.announce(JobEvent::Changed(&tracked));
    }

    /// Stores a changed record, in one transaction with what follows from the change.
    pub(crate) fn save(
        &self,
        record: &Record,
        consequences: impl FnOnce(&Writer) -> mw_store::Result<()>,
    ) -> Result<()> {
        self.store
            .write(|db| db.update(record).and_then(|()| consequences(db)))
    }

    /// Drops from memory a record whose end the database has.
    pub(crate) fn untrack(&self, id: WorkId) {
        self.live.lock().remove(&id);
        self.announce(JobEvent::Settled);
    }

    /// Notes that a run has been asked to stop.
    pub(crate) fn note_stopping(&self, job: &Tracked) {
        let attempt = job.record().run.attempt;
        {
            let (live, mut stopping) = (self.live.lock(), self.stopping.lock());
            stopping.retain(|id, _| live.contains_key(id));
            stopping.insert(job.id(), attempt);
        }
        self.announce(JobEvent::Changed(job));
    }

    /// Whether a run has been asked to stop, and has yet to end.
    pub(crate) fn is_stopping(&self, record: &Record) -> bool {
        record.is_under_way() && self.stopping.lock().get(&record.id()) == Some(&record.run.attempt)
    }

    /// Deletes the records of ended jobs or calls.
    pub(crate) fn delete(&self, ids: &[WorkId]) -> Result<()> {
        self.store
            .write(|db| ids.iter().try_for_each(|&id| db.delete(id)))?;
        for id in ids {
            self.live.lock().remove(id);
            self.announce(JobEvent::Removed(*id));
        }
        Ok(())
    }

    /// The jobs that are under way and that match, oldest first.
    pub fn unfinished_jobs(&self, matches: impl Fn(&Record) -> bool) -> Vec<Tracked> {
        self.unfinished(|record| record.job().is_some() && matches(record))
    }

    /// Like [`Self::unfinished_jobs`], with the calls too.
    pub fn unfinished(&self, matches: impl Fn(&Record) -> bool) -> Vec<Tracked> {
        self.in_memory(|record| !record.has_ended() && matches(record))
    }

    /// Like [`Self::unfinished`], with those whose end the database has yet to take.
    pub(crate) fn in_memory(&self, matches: impl Fn(&Record) -> bool) -> Vec<Tracked> {
        let live = self.live.lock();
        live.values()
            .filter(|job| matches(&job.record()))
            .cloned()
            .collect()
    }

    /// How many jobs and calls are running, or have only just ended.
    pub fn count_in_memory(&self) -> usize {
        self.live.lock().len()
    }

    /// The jobs of one conversation, or of all.
    pub(crate) fn jobs(&self, conversation: Option<ConversationId>) -> Result<Vec<Record>> {
        let records = self.store.read(|db| match conversation {
            Some(conversation) => db.jobs_in(conversation),
            None => db.all_jobs(),
        })?;
        Ok(self.up_to_date(records))
    }

    /// Replaces rows of the database with what is known in memory.
    pub(crate) fn up_to_date(&self, mut records: Vec<Record>) -> Vec<Record> {
        for record in records.iter_mut().filter(|record| !record.has_ended()) {
            if let Some(live) = self.live.lock().get(&record.id()) {
                record.clone_from(&live.record());
            }
        }
        records
    }

    /// The job or call that has this id.
    pub fn get(&self, id: WorkId) -> Result<Option<Tracked>> {
        if let Some(live) = self.live.lock().get(&id) {
            return Ok(Some(live.clone()));
        }
        let record = self.store.read(|db| db.record(id))?;
        Ok(record.map(|record| self.handle_on(record)))
    }

    /// The job or call that a requester means by an id or a name.
    pub fn find(&self, requester: &Requester, job: &JobRef) -> Result<Tracked> {
        let (found, wanted) = match job {
            JobRef::Id(id) => (self.get(*id)?, id.to_string()),
            JobRef::Name(name) => (
                match (self.find_name(requester, name)?, format!("j{name}").parse()) {
                    // `3` means j3, unless a job has that name.
                    (None, Ok(id)) => self.get(id)?,
                    (found, _) => found,
                },
                format!("named {}", words::quoted(name)),
            ),
        };
        if let (None, JobRef::Id(WorkId::Job(id))) = (&found, job)
            && self.store.read(|db| db.has_job(*id))?
        {
            return Err(
                Error::failed(format!("the record of {id} is damaged")).hint(mw_store::REBUILD)
            );
        }
        let hint = if requester.is_agent() {
            "list the jobs to see their ids"
        } else {
            "`mw jobs --all` lists every job"
        };
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no job {wanted}")).hint(hint)
        })
    }

    /// Finds several, and fails if one is unknown.
    pub fn find_all(&self, requester: &Requester, jobs: &[JobRef]) -> Result<Vec<Tracked>> {
        if jobs.is_empty() {
            return Err(Error::invalid("name at least one job"));
        }
        jobs.iter().map(|job| self.find(requester, job)).collect()
    }

    /// The conversation's latest call, or the job that it has become. None once it has been removed.
    pub fn latest_call(&self, conversation: ConversationId) -> Result<Option<Tracked>> {
        match self.store.read(|db| db.latest_call(conversation))? {
            Some(id) => self.get(id),
            None => Ok(None),
        }
    }

    /// The conversation's call that has not ended.
    pub fn unfinished_call(&self, conversation: ConversationId) -> Option<Tracked> {
        self.unfinished(|record| record.conversation == conversation && record.job().is_none())
            .pop()
    }

    /// The job or call that a process on this machine descends from.
    pub fn above(&self, pid: u32) -> Option<Tracked> {
        if self.live.lock().is_empty() {
            return None;
        }
        let ancestors: Vec<ProcessId> =
            process::ancestors(pid).map(|stat| (&stat).into()).collect();
        let is_above = |record: &Record| {
            record
                .run
                .place
                .keeper()
                .is_some_and(|keeper| ancestors.contains(&keeper))
        };
        self.in_memory(is_above).into_iter().next()
    }

    /// The job or call inside which a client runs.
    pub fn enclosing(&self, pid: u32) -> Option<Enclosing> {
        let job = self.above(pid).or_else(|| {
            // A client that has gone already cannot show that it was no agent's.
            let agents = self.in_memory(|record| record.work.is_an_agents());
            agents
                .into_iter()
                .next()
                .filter(|_| process::stat(pid).is_none())
        })?;
        let record = job.record();
        Some(Enclosing {
            id: record.id(),
            conversation: record.conversation,
            is_an_agents: record.work.is_an_agents(),
        })
    }

    /// A sentence for each of these names that means a job in another workspace than the requester's.
    pub fn locate(&self, requester: &Requester, names: &[String]) -> Vec<String> {
        let found = names
            .iter()
            .filter_map(|name| self.find_name(requester, name).ok()?);
        let is_elsewhere = |job: &Tracked| {
            !job.id().is_call()
                && requester.workspace.is_some()
                && !requester.is_near(&job.record())
        };
        found
            .filter(is_elsewhere)
            .map(|job| mw_text::phrases::elsewhere(&job.view()))
            .collect()
    }

    fn find_name(&self, requester: &Requester, name: &str) -> Result<Option<Tracked>> {
        if name == CallId::NAME {
            return self.latest_call(requester.conversation()?.id);
        }
        let is_own = self.own_of(requester)?;
        let candidate = |record: &Record| Candidate {
            id: record.id(),
            // A stack belongs to whoever is in its workspace, also while it is down.
            is_own: is_own(record) || (requester.is_near(record) && record.entry().is_some()),
            is_here: requester.is_near(record),
            is_running: !record.has_ended(),
        };
        let named = self.up_to_date(self.store.read(|db| db.jobs_named(name))?);
        match &names::choose(&named.iter().map(candidate).collect::<Vec<_>>())[..] {
            [] => Ok(None),
            [only] => self.get(*only),
            several => {
                let described = |record: &Record| {
                    format!("{} in {}", record.id(), words::quoted(record.work.cwd()))
                };
                let meant = named.iter().filter(|record| several.contains(&record.id()));
                let ids: Vec<String> = meant.take(10).map(described).collect();
                let name = words::quoted(name);
                Err(Error::conflict(format!(
                    "several conversations or workspaces have a job named {name}"
                ))
                .hint(format!("use an id: {}", ids.join(", "))))
            }
        }
    }
}
