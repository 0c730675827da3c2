//! What all venues have in common. A **courier** is the task that gets one run to its venue and follows it there.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use mw_config::{Roots, Settings};
use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::remote::Afar;
use mw_protocol::request::Caller;
use mw_protocol::{
    Context, Error, JobId, JobSpec, Leftover, Port, Result, State, StoppedBy, WorkId,
};
use mw_store::Record;
use mw_text::log::Writer;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::best_effort::{OrWarn, discard, unless_missing};
use crate::files;
use crate::runner::{Feed, Stopping, local};
use crate::waiting::off_thread;

/// What a venue's code is given. It returns the run's end, and an error if it cannot even follow the run.
pub struct Courier {
    pub settings: Settings,
    /// As it was when the courier began.
    pub record: Record,
    pub spec: JobSpec,
    pub handle: Arc<Handle>,
    pub log: Writer,
    /// No earlier courier can have passed the start on.
    pub is_new: bool,
    pub afar: Afar,
}

impl Courier {
    /// Tells the supervisor how the run stands, if that is news.
    pub fn report(&mut self, afar: Afar) {
        if afar != self.afar {
            self.afar = afar.clone();
            self.handle.push([JournalEntry::Afar(afar)]);
        }
    }

    /// Adds the next piece of the venue's log to the one here.
    pub fn copy_output(&mut self, position: u64, bytes: &[u8]) -> Result<()> {
        self.log
            .restore()
            .and_then(|()| self.log.skip_to(position))
            .cannot("write the job's log")?;
        let expected = self.log.position() + bytes.len() as u64;
        if !bytes.is_empty() {
            self.log.append(bytes);
        }
        self.handle.log_end.send_replace(self.log.end());
        if self.log.position() != expected {
            return Err(Error::failed(
                "the disk is full, so its output stays where it is for now",
            ));
        }
        Ok(())
    }

    /// Lets readers see all of the log. Call it only when the copy has caught up.
    pub fn show_output(&mut self) {
        if self.log.alarm().is_some() {
            self.log.cut();
        }
        self.handle.log_end.send_replace(self.log.end());
    }

    /// Passes entries on, and keeps them in a journal here, in case another machine mirrors this job.
    pub fn publish(&self, entries: Vec<JournalEntry>, offset: u64) {
        let append = || {
            let path = local::journal_path(self.settings.roots(), self.record.run.began_as);
            let mut file = std::fs::File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)?;
            entries.iter().try_for_each(|entry| {
                file.write_all(&[serde_json::to_vec(entry)?, vec![b'\n']].concat())
            })
        };
        if !entries.is_empty() {
            append().or_warn("keep a job's journal");
        }
        self.handle.push_up_to(entries, offset);
    }

    pub fn stopping(&self) -> Option<Stopping> {
        self.handle.stop.borrow().clone()
    }
}

/// Starts a run's courier.
pub fn spawn(
    settings: Settings,
    record: &Record,
    spec: Result<JobSpec>,
    is_new: bool,
    follow: impl FnOnce(Courier) -> BoxFuture<'static, Result<Ending>>,
) -> CourierFeed {
    let handle = Arc::new(Handle {
        stop: watch::Sender::new(StopFile::new(settings.roots(), record.run.began_as).read()),
        log_end: watch::Sender::new(files::output_bytes(&record.log)),
        there: OnceLock::new(),
        leaves: OnceLock::new(),
        answer: watch::Sender::new(None),
        unread: Mutex::new((Vec::new(), record.run.journal_offset)),
        news: Notify::new(),
    });
    let mut afar = Afar {
        unreachable_since: None,
        ..record.afar().cloned().unwrap_or_default()
    };
    if afar.waiting_for.is_empty() {
        "it is about to start".clone_into(&mut afar.waiting_for);
    }
    handle.push([JournalEntry::Afar(afar.clone())]);
    let work = spec.and_then(|spec| {
        // Readers expect a log from the start.
        let log = files::create_parent(&record.log)
            .and_then(|()| Writer::resume(&record.log))
            .cannot("create the job's log")?;
        Ok(follow(Courier {
            settings,
            record: record.clone(),
            spec,
            handle: Arc::clone(&handle),
            log,
            is_new,
            afar,
        }))
    });
    let (shared, log) = (Arc::clone(&handle), record.log.clone());
    let task = async move {
        let ending = async { work?.await }.await.unwrap_or_else(|error| {
            shared.settle(Err(error.clone()));
            made_here(
                if is_new {
                    State::Failed
                } else {
                    State::Unknown
                },
                error.message,
            )
        });
        shared.push([JournalEntry::Ended(Ending {
            output_bytes: files::output_bytes(&log),
            ..ending
        })]);
        shared.settle(Ok(()));
    };
    CourierFeed {
        handle,
        _task: AbortOnDropHandle::new(tokio::spawn(task)),
    }
}

/// An end that no keeper has written.
pub fn made_here(state: State, note: String) -> Ending {
    Ending {
        notes: vec![note],
        ..Ending::new(Timestamp::now(), state)
    }
}

/// The end of a run that no keeper had to stop.
pub fn stopped_here(Stopping { by, reason, .. }: Stopping) -> Ending {
    Ending {
        stop_reason: reason,
        ..Ending::new(Timestamp::now(), State::Stopped(by))
    }
}

/// What the runner needs to know of a run on a host.
pub struct There {
    pub caller: Caller,
    pub port: Option<Port>,
    /// The job's id and port on the host, once they are known.
    pub known: Mutex<Option<(JobId, Option<u16>)>>,
}

/// What a courier shares with the runner and the feed.
pub struct Handle {
    pub stop: watch::Sender<Option<Stopping>>,
    /// How far readers can see in the log here.
    pub log_end: watch::Sender<u64>,
    pub there: OnceLock<Arc<There>>,
    /// A directory of the venue's that is of no use once the run's end is stored.
    pub leaves: OnceLock<PathBuf>,
    /// Whether the venue has taken the start, once there is something to tell its starter.
    answer: watch::Sender<Option<Result<()>>>,
    /// Entries that the supervisor has yet to read, and the offset after them in the venue's journal.
    unread: Mutex<(Vec<JournalEntry>, u64)>,
    news: Notify,
}

impl Handle {
    /// How far the venue's journal has been passed on.
    pub fn offset(&self) -> u64 {
        self.unread.lock().1
    }

    pub fn push_up_to(&self, entries: Vec<JournalEntry>, offset: u64) {
        self.unread.lock().1 = offset;
        self.push(entries);
    }

    /// Fails if the venue has refused the start.
    pub async fn first_answer(&self) -> Result<()> {
        let mut answer = self.answer.subscribe();
        answer
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|answer| answer.clone())
            .unwrap_or(Ok(()))
    }

    /// Answers the starter. Only the first answer counts.
    pub fn settle(&self, answer: Result<()>) {
        if self.answer.borrow().is_none() {
            self.answer.send_replace(Some(answer));
        }
    }

    pub fn push(&self, entries: impl IntoIterator<Item = JournalEntry>) {
        self.unread.lock().0.extend(entries);
        self.news.notify_one();
    }
}

/// A stop that may not have got to the job yet.
pub struct StopFile(PathBuf);

impl StopFile {
    pub fn new(roots: &Roots, began_as: WorkId) -> Self {
        Self(roots.jobs_dir().join(format!("{began_as}.stop")))
    }

    pub fn write(&self, stopping: &Stopping) -> Result<()> {
        files::write(
            &self.0,
            &serde_json::to_vec(stopping).cannot("encode the stop")?,
        )
    }

    /// One that a crash has left half written is a stop all the same.
    fn read(&self) -> Option<Stopping> {
        Some(
            serde_json::from_slice(&std::fs::read(&self.0).ok()?)
                .unwrap_or(Stopping::by(StoppedBy::User)),
        )
    }

    pub fn remove(&self) {
        discard(&self.0);
    }
}

/// Dropping it ends the courier, and not the job.
pub struct CourierFeed {
    pub handle: Arc<Handle>,
    _task: AbortOnDropHandle<()>,
}

#[async_trait]
impl Feed for CourierFeed {
    async fn changed(&mut self) {
        self.handle.news.notified().await;
    }

    fn read(&self, _: u64) -> Result<(Vec<JournalEntry>, u64)> {
        let (entries, offset) = &mut *self.handle.unread.lock();
        Ok((std::mem::take(entries), *offset))
    }

    /// A courier always gives an end. Silence is never taken for one.
    fn is_finished(&self) -> bool {
        false
    }

    async fn kill_remains(&mut self, _: &Record) -> Vec<Leftover> {
        Vec::new()
    }

    fn release(&self, _: u64) {}

    async fn finished(&mut self) {
        if let Some(directory) = self.handle.leaves.get().cloned() {
            off_thread(move || unless_missing(std::fs::remove_dir_all(directory)))
                .await
                .or_warn("remove a batch job's files");
        }
    }
}
