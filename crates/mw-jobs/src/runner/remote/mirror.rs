//! One task for each remote run. It gets the start and any stop to the host, copies the log, and hands the journal's
//! entries to the supervisor. Each step can be repeated, so after a cut link or a crash it simply begins again.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use mw_config::{Roots, Settings};
use mw_keeper::journal::{Afar, Ending, JournalEntry};
use mw_protocol::remote::{self, Lodge, Mirrored, Remote};
use mw_protocol::request::{Caller, Start, Stop};
use mw_protocol::{
    Context, Error, ErrorKind, JobId, JobSpec, Leftover, Port, PortChoice, RequestId, Result,
    State, StoppedBy, WorkId,
};
use mw_store::Record;
use mw_sys::fail_point;
use mw_text::log::Writer;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{port, start, translate};
use crate::best_effort::discard;
use crate::files;
use crate::hosts::{Failure, Hosts, SILENCE, Session};
use crate::runner::{Feed, Stopping};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LAST_PAUSE: Duration = Duration::from_secs(30);
/// Some hosts ban whoever keeps failing to log in.
const PAUSE_AFTER_A_REFUSED_LOGIN: Duration = Duration::from_secs(600);
/// Output that trickles is gathered for this long.
const GATHERING: Duration = Duration::from_millis(10);

/// What the mirror shares with the runner and the feed.
pub struct Handle {
    pub caller: Caller,
    pub port: Option<Port>,
    pub stop: watch::Sender<Option<Stopping>>,
    /// How far readers can see in the log here.
    pub log_end: watch::Sender<u64>,
    /// The job's id and port on the host.
    there: Mutex<Option<(JobId, Option<u16>)>>,
    /// Whether the host has taken the start, once there is something to tell its starter.
    answer: watch::Sender<Option<Result<()>>>,
    /// Entries that the supervisor has yet to read, and the offset after them in the host's journal.
    unread: Mutex<(Vec<JournalEntry>, u64)>,
    news: Notify,
}

impl Handle {
    pub fn id_there(&self) -> Option<JobId> {
        self.there.lock().map(|(id, _)| id)
    }

    /// Fails if the host has refused the start.
    pub async fn first_answer(&self) -> Result<()> {
        let mut answer = self.answer.subscribe();
        answer
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|answer| answer.clone())
            .unwrap_or(Ok(()))
    }

    fn settle(&self, answer: Result<()>) {
        if self.answer.borrow().is_none() {
            self.answer.send_replace(Some(answer));
        }
    }

    fn push(&self, entries: impl IntoIterator<Item = JournalEntry>) {
        self.unread.lock().0.extend(entries);
        self.news.notify_one();
    }
}

/// A stop that its host may not have yet.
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

/// Dropping it ends the mirror, and not the job.
pub struct MirrorFeed {
    pub handle: Arc<Handle>,
    _task: AbortOnDropHandle<()>,
}

#[async_trait]
impl Feed for MirrorFeed {
    async fn changed(&mut self) {
        self.handle.news.notified().await;
    }

    fn read(&self, _: u64) -> Result<(Vec<JournalEntry>, u64)> {
        let (entries, offset) = &mut *self.handle.unread.lock();
        Ok((std::mem::take(entries), *offset))
    }

    /// A mirror always gives an end. Silence is never taken for one.
    fn is_finished(&self) -> bool {
        false
    }

    async fn kill_remains(&mut self, _: &Record) -> Vec<Leftover> {
        Vec::new()
    }

    fn release(&self, _: u64) {}

    async fn finished(&mut self) {}
}

/// Starts the mirror of a run.
pub fn spawn(
    settings: Settings,
    hosts: Arc<Hosts>,
    record: &Record,
    spec: Result<JobSpec>,
    is_new: bool,
) -> MirrorFeed {
    let number = record.job().and_then(|job| job.port);
    let listener = number.map(port::listen);
    let refusal = listener
        .as_ref()
        .and_then(|listener| listener.as_ref().err())
        .map(|error| Error::because("listen on it", error).message);
    let handle = Arc::new(Handle {
        caller: start::caller(record),
        port: number.map(|port| Port {
            port,
            forwarded: refusal.is_none(),
            reason: refusal,
        }),
        stop: watch::Sender::new(StopFile::new(settings.roots(), record.run.began_as).read()),
        log_end: watch::Sender::new(files::output_bytes(&record.log)),
        there: Mutex::default(),
        answer: watch::Sender::new(None),
        unread: Mutex::new((Vec::new(), record.run.journal_offset)),
        news: Notify::new(),
    });
    let (record, shared) = (record.clone(), Arc::clone(&handle));
    let host = record.host().unwrap_or_default().to_owned();
    let afar = Afar {
        waiting_for: format!("it is on its way to {host}"),
        unreachable_since: None,
    };
    handle.push([JournalEntry::Afar(afar.clone())]);
    // Readers expect a log from the start.
    let log = files::create_parent(&record.log)
        .and_then(|()| Writer::resume(&record.log))
        .cannot("create the job's log");
    let task = async move {
        let forward = async {
            match listener.and_then(Result::ok) {
                Some(listener) => {
                    port::serve(listener, &hosts, &host, || (*shared.there.lock())?.1).await
                }
                None => pending().await,
            }
        };
        let follow = async {
            let mut spec = spec?;
            let mirror = Mirror {
                remote: *spec
                    .remote
                    .take()
                    .ok_or_else(|| Error::failed("its start request names no host"))?,
                has_begun: record.run.pid.is_some(),
                heard_at: files::last_output_at(&record.log).unwrap_or(record.run.started_at),
                log: log?,
                settings,
                hosts: Arc::clone(&hosts),
                handle: Arc::clone(&shared),
                record: record.clone(),
                spec,
                is_new,
                afar,
            };
            Result::<_>::Ok(mirror.run().await)
        };
        let outcome = tokio::select! { outcome = follow => outcome, never = forward => never };
        let ending = outcome.unwrap_or_else(|error| {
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
            output_bytes: files::output_bytes(&record.log),
            ..ending
        })]);
        shared.settle(Ok(()));
    };
    MirrorFeed {
        handle,
        _task: AbortOnDropHandle::new(tokio::spawn(task)),
    }
}

fn made_here(state: State, note: String) -> Ending {
    Ending {
        notes: vec![note],
        ..Ending::new(Timestamp::now(), state)
    }
}

struct Mirror {
    settings: Settings,
    hosts: Arc<Hosts>,
    handle: Arc<Handle>,
    /// As it was when the mirror began.
    record: Record,
    spec: JobSpec,
    remote: Remote,
    log: Writer,
    /// The start has never been sent.
    is_new: bool,
    /// The host has had the job, so it must never be sent again.
    has_begun: bool,
    afar: Afar,
    heard_at: Timestamp,
}

impl Mirror {
    async fn run(mut self) -> Ending {
        let (hosts, host, mut pause) = (
            Arc::clone(&self.hosts),
            self.remote.host.clone(),
            Duration::ZERO,
        );
        loop {
            let (changed, heard_before) = (hosts.changed(), self.heard_at);
            let failure = match hosts.session(&host, pause).await {
                Ok(session) => match self.follow(&session).await {
                    Ok(ending) => return ending,
                    // The first attempt to connect again comes at once, and only its failure is news.
                    Err(_) if self.heard_at != heard_before && !session.is_open() => {
                        self.heard_at = self.heard_at.max(Timestamp::now() - SILENCE);
                        pause = Duration::ZERO;
                        tokio::time::sleep(GATHERING).await;
                        continue;
                    }
                    Err(failure) => failure.into(),
                },
                Err(_) if hosts.was_removed(&host) => {
                    return made_here(
                        State::Unknown,
                        format!("its host {host} was removed here, and it may still run there"),
                    );
                }
                Err(error) => error,
            };
            tracing::debug!(
                "{} cannot be mirrored: {:?}",
                self.record.id(),
                failure.kind
            );
            self.report(Afar {
                unreachable_since: Some(self.heard_at),
                ..self.afar.clone()
            });
            self.handle.settle(Ok(()));
            pause = match failure.kind {
                ErrorKind::Denied => PAUSE_AFTER_A_REFUSED_LOGIN,
                _ => (pause * 2).clamp(FIRST_PAUSE, LAST_PAUSE),
            };
            // Either way it is time for the next attempt.
            let _ = tokio::time::timeout(pause, changed).await;
        }
    }

    /// Sees the run to its end on one session.
    async fn follow(&mut self, session: &Session) -> Result<Ending, Failure> {
        let (handle, mut stop) = (Arc::clone(&self.handle), self.handle.stop.subscribe());
        let first = loop {
            let stopping = stop.borrow_and_update().clone();
            if !self.is_new
                && let Some(page) = self.ask(session, false, stopping.is_some()).await?
            {
                break page;
            }
            if self.has_begun {
                return Ok(self.forgotten());
            }
            if let Some(Stopping { by, reason, .. }) = stopping {
                return Ok(Ending {
                    stop_reason: reason,
                    ..Ending::new(Timestamp::now(), State::Stopped(by))
                });
            }
            tokio::select! {
                _ = stop.changed() => {}
                delivered = self.deliver(session) => match delivered {
                    Ok(()) => self.has_begun = true,
                    Err(Failure::Refused(error)) => {
                        handle.settle(Err(error.clone()));
                        return Ok(made_here(State::Failed, error.message));
                    }
                    Err(lost) => return Err(lost),
                },
            }
        };
        let id = first.id;
        (self.has_begun, *handle.there.lock()) = (true, Some((id, first.port)));
        let host = &self.remote.host;
        let waiting_for =
            first
                .queue
                .as_ref()
                .map_or(format!("it is starting on {host}"), |queue| {
                    format!(
                        "it waits in the queue {} on {host}",
                        mw_protocol::words::quoted(queue)
                    )
                });
        self.report(Afar {
            waiting_for,
            unreachable_since: None,
        });
        let mut ending = tokio::select! {
            ending = self.copy(session, first) => ending?,
            failure = deliver_stops(session, &handle, id) => return Err(failure),
        };
        // The host knows only that someone here has asked.
        if let (State::Stopped(StoppedBy::User | StoppedBy::Agent), Some(ours)) =
            (ending.state, &*stop.borrow())
        {
            (ending.state, ending.stop_reason) = (State::Stopped(ours.by), ours.reason.clone());
        }
        if !self.remote.fetch.is_empty() {
            let (from, to) = (
                self.remote.placement.directory.as_path(),
                self.spec.process_env.cwd.as_path(),
            );
            match session
                .fetch(
                    &self.remote.fetch,
                    from,
                    to,
                    self.record.work.is_an_agents(),
                )
                .await
            {
                Err(Failure::Refused(error)) => ending.notes.push(error.message),
                fetched => fetched?,
            }
        }
        Ok(ending)
    }

    /// Copies the workspace if that was asked for, and sends the start.
    async fn deliver(&mut self, session: &Session) -> Result<(), Failure> {
        if let Some(copy) = self
            .remote
            .placement
            .copy
            .clone()
            .filter(|_| self.remote.sync)
        {
            self.report(Afar {
                waiting_for: format!("the workspace is being copied to {}", self.remote.host),
                unreachable_since: None,
            });
            session
                .send(
                    self.settings.roots(),
                    self.record.work.workspace(),
                    copy.as_path(),
                )
                .await?;
        }
        let spec =
            start::spec_for_the_host(&self.record, &self.spec, &self.remote, session.login());
        let mut lodge = Lodge(Start {
            request_id: self.request(),
            spec,
            lingers: false,
        });
        self.is_new = false;
        let mut started = session.call(&self.handle.caller, &lodge).await;
        if matches!(started, Err(Failure::Refused(_))) && self.spec.port == Some(PortChoice::Auto) {
            // Our number may be taken there.
            lodge.0.spec.port = self.spec.port;
            started = session.call(&self.handle.caller, &lodge).await;
        }
        fail_point::reach("job-lodged");
        started.map(drop)
    }

    /// Takes in page after page, up to the end.
    async fn copy(&mut self, session: &Session, mut page: Mirrored) -> Result<Ending, Failure> {
        loop {
            let is_a_trickle = !page.has_more && !page.output.as_bytes().is_empty();
            if let Some(ending) = self.take_in(page).map_err(Failure::Refused)? {
                return Ok(ending);
            }
            self.handle.settle(Ok(()));
            if is_a_trickle {
                tokio::time::sleep(GATHERING).await;
            }
            match self.ask(session, true, false).await? {
                Some(next) => page = next,
                None => return Ok(self.forgotten()),
            }
        }
    }

    /// Writes a page's output, and only then passes on its entries. Returns the end, if that is among them.
    fn take_in(&mut self, page: Mirrored) -> Result<Option<Ending>> {
        self.log
            .restore()
            .and_then(|()| self.log.skip_to(page.log_position))
            .cannot("write the job's log")?;
        let (output, expected) = (
            page.output.as_bytes(),
            self.log.position() + page.output.as_bytes().len() as u64,
        );
        if !output.is_empty() {
            self.log.append(output);
        }
        let mut entries = translate::entries(page.entries, page.now, Timestamp::now());
        let ending = entries
            .iter()
            .position(|entry| matches!(entry, JournalEntry::Ended(_)))
            .and_then(|at| entries.drain(at..).next());
        if !page.has_more && (ending.is_some() || self.log.alarm().is_some()) {
            self.log.cut();
        }
        self.handle.log_end.send_replace(self.log.end());
        if self.log.position() != expected {
            return Err(Error::failed(
                "the disk is full, so the output stays on the host for now",
            ));
        }
        self.handle.unread.lock().1 = page.journal_offset;
        self.handle.push(entries);
        Ok(if let Some(JournalEntry::Ended(ending)) = ending {
            Some(ending)
        } else {
            None
        })
    }

    async fn ask(
        &mut self,
        session: &Session,
        waits: bool,
        is_withdrawn: bool,
    ) -> Result<Option<Mirrored>, Failure> {
        let journal_offset = self.handle.unread.lock().1;
        let request = remote::Mirror {
            start: self.request(),
            journal_offset,
            log_position: self.log.position(),
            waits,
            is_withdrawn,
        };
        let page = session.call(&self.handle.caller, &request).await?;
        self.heard_at = Timestamp::now();
        Ok(page)
    }

    fn request(&self) -> RequestId {
        RequestId(self.remote.placement.request.clone())
    }

    fn report(&mut self, afar: Afar) {
        if afar != self.afar {
            self.afar = afar.clone();
            self.handle.push([JournalEntry::Afar(afar)]);
        }
    }

    fn forgotten(&self) -> Ending {
        made_here(
            State::Unknown,
            format!(
                "{} no longer has it: it was cleaned away there before its end was heard here",
                self.remote.host
            ),
        )
    }
}

/// Sends the host each stop. A later one may skip the grace period of an earlier one. Returns only if that fails.
async fn deliver_stops(session: &Session, handle: &Handle, id: JobId) -> Failure {
    let mut stop = handle.stop.subscribe();
    loop {
        let now = stop
            .borrow_and_update()
            .as_ref()
            .map(|stopping| stopping.now);
        let send = async {
            if let Some(now) = now {
                session
                    .call(
                        &handle.caller,
                        &Stop {
                            jobs: vec![id.into()],
                            now,
                        },
                    )
                    .await?;
            }
            pending::<Result<std::convert::Infallible, Failure>>().await
        };
        tokio::select! {
            Err(failure) = send => return failure,
            _ = stop.changed() => {}
        }
    }
}
