//! The host's side of a remote job. A **lodger** is an ordinary job here, which another machine's daemon has started and mirrors.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use mw_config::Settings;
use mw_keeper::journal::{self, Ending, JournalEntry};
use mw_protocol::remote::{Mirror, Mirrored};
use mw_protocol::request::{Start, Started};
use mw_protocol::{Context, Error, JobId, OsText, RequestId, Result, StoppedBy};
use mw_store::{End, Record};
use mw_sys::clock::Clock;
use mw_text::log::Reader;
use parking_lot::Mutex;

use crate::control::Control;
use crate::files::if_present;
use crate::observe::Output;
use crate::requester::Requester;
use crate::runner::{Stopping, local};
use crate::scheduler::Scheduler;
use crate::waiting::in_bulk;

/// In base64 too, this fits one frame.
const PAGE_BYTES: u64 = 512 << 10;
const MAX_WITHDRAWN: usize = 4096;

/// Answers the requests of other machines' daemons.
pub struct Lodgers {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) control: Arc<Control>,
    pub(crate) output: Arc<Output>,
    /// Starts that were stopped before they arrived. A link does not outlast this daemon, so memory will do.
    pub(crate) withdrawn: Mutex<VecDeque<RequestId>>,
}

impl Lodgers {
    /// Starts a job, unless its starter has withdrawn it.
    pub async fn lodge(self: &Arc<Self>, requester: &Requester, start: Start) -> Result<Started> {
        let (lodgers, requester) = (Arc::clone(self), requester.detached());
        // In a task of its own, so that a cut link does not leave out the second look.
        let start_it = tokio::spawn(async move {
            let request = start.request_id.clone();
            let is_withdrawn = || lodgers.withdrawn.lock().contains(&request);
            if is_withdrawn() {
                return Err(Error::conflict("it was stopped before it started"));
            }
            let started = lodgers.scheduler.start(&requester, start).await?;
            if is_withdrawn()
                && let Some(earlier) = lodgers.scheduler.started_earlier(&request).await?
            {
                lodgers
                    .control
                    .stop_all(&[earlier.job], Stopping::by(StoppedBy::User))
                    .await?;
            }
            Ok(started)
        });
        start_it.await.cannot("start the job")?
    }

    /// What is new of a job. None if no job here was started by that request.
    pub async fn mirror(&self, mirror: Mirror) -> Result<Option<Mirrored>> {
        if mirror.is_withdrawn {
            let mut withdrawn = self.withdrawn.lock();
            withdrawn.truncate(MAX_WITHDRAWN - 1);
            withdrawn.push_front(mirror.start.clone());
        }
        let Some(job) = self
            .scheduler
            .started_earlier(&mirror.start)
            .await?
            .map(|earlier| earlier.job)
        else {
            return Ok(None);
        };
        loop {
            let (changed, record) = (job.next_change(), job.record().clone());
            let (settings, clock, asked) =
                (self.settings.clone(), self.clock.clone(), mirror.clone());
            let page = in_bulk(move || read_page(&settings, &clock, &record, &asked))
                .await
                .cannot("read the job's files")?;
            if !mirror.waits
                || page.afar != mirror.known
                || !page.entries.is_empty()
                || !page.output.as_bytes().is_empty()
            {
                return Ok(Some(page));
            }
            tokio::select! {
                () = changed => {}
                () = self.output.until_more(&job, mirror.log_position) => {}
            }
        }
    }
}

fn read_page(
    settings: &Settings,
    clock: &Clock,
    record: &Record,
    asked: &Mirror,
) -> io::Result<Mirrored> {
    // The journal comes first, so that the log has all that its entries speak of.
    let path = local::journal_path(settings.roots(), record.run.began_as);
    let (mut entries, journal_offset) = if_present(journal::read(&path, asked.journal_offset))?
        .unwrap_or((Vec::new(), asked.journal_offset));
    let (log_position, output, has_more) = match if_present(Reader::open(&record.log))? {
        None => (asked.log_position, Vec::new(), false),
        Some(log) => {
            let piece = log.read(asked.log_position, PAGE_BYTES)?;
            let has_more = piece.end() < log.end();
            (piece.position, piece.bytes, has_more)
        }
    };
    // The record has the end also of a job that never ran, or whose keeper was killed.
    entries.retain(|entry| !matches!(entry, JournalEntry::Ended(_)));
    entries.extend(
        record
            .end()
            .filter(|_| !has_more)
            .map(|end| ending(end, record.run.lost_bytes)),
    );
    Ok(Mirrored {
        id: record.id().job().unwrap_or(JobId::NONE),
        port: record.job().and_then(|job| job.port),
        queue: record.terms().and_then(|terms| terms.queue.clone()),
        afar: record.run.place.elsewhere().cloned(),
        entries: entries
            .iter()
            .map(serde_json::to_value)
            .collect::<Result<_, _>>()?,
        journal_offset,
        log_position,
        output: OsText::from_bytes(output),
        has_more,
        now: clock.now(),
    })
}

fn ending(end: &End, lost_bytes: u64) -> JournalEntry {
    JournalEntry::Ended(Ending {
        stop_reason: end.stop_reason.clone(),
        output_bytes: end.output_bytes,
        lost_bytes,
        leftovers: end.leftovers.clone(),
        notes: end.notes.clone(),
        consumption: end.consumption,
        last_alive_at: end.last_alive_at,
        ..Ending::new(end.at, end.cause.into())
    })
}
