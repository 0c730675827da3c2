//! One task for each remote run. It gets the start and any stop to the host, copies the log, and hands the journal's
//! entries to the supervisor. Each step can be repeated, so after a cut link or a crash it simply begins again.

mod port;
mod start;
mod translate;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::remote::{self, Afar, Mirrored, Remote};
use mw_protocol::request::{Caller, Lodge, Start, Stop};
use mw_protocol::{Error, ErrorKind, JobId, Port, PortChoice, RequestId, Result, State, StoppedBy};
use mw_sys::fail_point;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::courier::{Courier, Handle, There, made_here, stopped_here};
use crate::files;
use crate::hosts::{Ends, Failure, Hosts, SILENCE, Session};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LAST_PAUSE: Duration = Duration::from_secs(30);
/// Some hosts ban whoever keeps failing to log in.
const PAUSE_AFTER_A_REFUSED_LOGIN: Duration = Duration::from_secs(600);
/// A link that fails sooner than this may fail each time, so the pauses go on growing.
const SETTLED: Duration = Duration::from_secs(5);
/// Output that trickles is gathered for this long.
const GATHERING: Duration = Duration::from_millis(10);

/// Opens a run's port here. Returns the work that sees the run to its end.
pub fn follow(hosts: Arc<Hosts>, courier: Courier) -> impl Future<Output = Result<Ending>> + use<> {
    let number = courier.record.job().and_then(|job| job.port);
    let listener = number.map(port::listen);
    let refusal = listener
        .as_ref()
        .and_then(|listener| listener.as_ref().err())
        .map(|error| Error::because("listen on it", error).message);
    let there = Arc::clone(courier.handle.there.get_or_init(|| {
        Arc::new(There {
            caller: start::caller(&courier.record),
            port: number.map(|port| Port {
                port,
                forwarded: refusal.is_none(),
                reason: refusal,
            }),
            known: Mutex::default(),
        })
    }));
    async move {
        let remote = *courier
            .spec
            .remote
            .clone()
            .ok_or_else(|| Error::failed("its start request names no host"))?;
        let host = remote.host.clone();
        let forward = async {
            match listener.and_then(Result::ok) {
                Some(listener) => {
                    port::serve(listener, &hosts, &host, || (*there.known.lock())?.1).await
                }
                None => pending().await,
            }
        };
        let record = &courier.record;
        let mirror = Mirror {
            has_begun: record.run.pid.is_some() || courier.afar.is_lodged,
            heard_at: files::last_output_at(&record.log).unwrap_or(record.run.started_at),
            hosts: Arc::clone(&hosts),
            there: Arc::clone(&there),
            known: None,
            remote,
            courier,
        };
        tokio::select! { ending = mirror.run() => Ok(ending), never = forward => never }
    }
}

struct Mirror {
    courier: Courier,
    hosts: Arc<Hosts>,
    there: Arc<There>,
    remote: Remote,
    /// The host has had the job, so it must never be sent again.
    has_begun: bool,
    /// How the host has said that the job stands at a venue of its own.
    known: Option<Afar>,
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
            let (session, began) = (hosts.session(&host, pause).await, Instant::now());
            let failure = match session {
                Ok(session) if session.machine() != self.remote.placement.machine => {
                    Error::failed("the host's name now leads to a different machine")
                }
                Ok(session) => match self.follow(&session).await {
                    Ok(ending) => return ending,
                    // The first attempt to connect again comes at once, and only its failure is news.
                    Err(_) if began.elapsed() >= SETTLED && !session.is_open() => {
                        self.heard_at = self.heard_at.max(Timestamp::now() - SILENCE);
                        pause = Duration::ZERO;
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
                self.courier.record.id(),
                failure.kind
            );
            self.courier.report(Afar {
                unreachable_since: Some(self.heard_at),
                ..self.courier.afar.clone()
            });
            self.courier.handle.settle(Ok(()));
            pause = match failure.kind {
                ErrorKind::Denied => PAUSE_AFTER_A_REFUSED_LOGIN,
                _ => (pause * 2).clamp(FIRST_PAUSE, LAST_PAUSE),
            };
            // Either way it is time for the next attempt.
            let _ = tokio::time::timeout(pause, hosts.changed()).await;
        }
    }

    /// Sees the run to its end on one session.
    async fn follow(&mut self, session: &Session) -> Result<Ending, Failure> {
        let (handle, mut stop) = (
            Arc::clone(&self.courier.handle),
            self.courier.handle.stop.subscribe(),
        );
        let there = Arc::clone(&self.there);
        let first = loop {
            let stopping = stop.borrow_and_update().clone();
            if !self.courier.is_new
                && let Some(page) = self.ask(session, false, stopping.is_some()).await?
            {
                break page;
            }
            if self.has_begun {
                return Ok(self.forgotten());
            }
            if let Some(stopping) = stopping {
                return Ok(stopped_here(stopping));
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
        (self.has_begun, *self.there.known.lock()) = (true, Some((id, first.port)));
        let mut ending = tokio::select! {
            ending = self.copy(session, first) => ending?,
            failure = deliver_stops(session, &handle, &there.caller, id) => return Err(failure),
        };
        // The host knows only that someone here has asked.
        if let (State::Stopped(StoppedBy::User | StoppedBy::Agent), Some(ours)) =
            (ending.state, &*stop.borrow())
        {
            (ending.state, ending.stop_reason) = (State::Stopped(ours.by), ours.reason.clone());
        }
        if !self.remote.fetch.is_empty() {
            let (here, workspace) = (
                self.courier.spec.process_env.cwd.as_path(),
                self.courier.record.work.workspace(),
            );
            // A sandboxed job could put a link in the place of any directory but these two roots.
            let ends = match (&self.remote.placement.copy, here.strip_prefix(workspace)) {
                (Some(copy), Ok(below)) if self.remote.cwd.is_none() => Ends {
                    from: copy.as_path(),
                    to: workspace,
                    below,
                },
                _ => Ends {
                    from: self.remote.placement.directory.as_path(),
                    to: here,
                    below: "".as_ref(),
                },
            };
            match session
                .fetch(
                    &self.remote.fetch,
                    ends,
                    self.courier.record.work.is_an_agents(),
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
            self.courier.report(Afar {
                waiting_for: format!("the workspace is being copied to {}", self.remote.host),
                ..Afar::default()
            });
            session
                .send(
                    self.courier.settings.roots(),
                    self.courier.record.work.workspace(),
                    copy.as_path(),
                )
                .await?;
        }
        let spec = start::spec_for_the_host(
            &self.courier.record,
            &self.courier.spec,
            &self.remote,
            session.login(),
        );
        let mut lodge = Lodge(Start {
            request_id: self.request(),
            spec,
            lingers: false,
        });
        self.courier.is_new = false;
        let mut started = session.call(&self.there.caller, &lodge).await;
        if matches!(started, Err(Failure::Refused(_)))
            && self.courier.spec.port == Some(PortChoice::Auto)
        {
            // Our number may be taken there.
            lodge.0.spec.port = self.courier.spec.port;
            started = session.call(&self.there.caller, &lodge).await;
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
            self.courier.handle.settle(Ok(()));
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
        let mut entries = translate::entries(page.entries, page.now, Timestamp::now());
        let ending = entries
            .iter()
            .position(|entry| matches!(entry, JournalEntry::Ended(_)))
            .and_then(|at| entries.drain(at..).next());
        self.courier
            .copy_output(page.log_position, page.output.as_bytes())?;
        if !page.has_more {
            self.courier.show_output();
        }
        self.courier.report(translate::standing(
            &self.remote.host,
            page.queue.as_deref(),
            page.afar.clone(),
            page.now,
        ));
        self.known = page.afar;
        self.courier.handle.push_up_to(entries, page.journal_offset);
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
        let journal_offset = self.courier.handle.offset();
        let request = remote::Mirror {
            start: self.request(),
            journal_offset,
            log_position: self.courier.log.position(),
            waits,
            is_withdrawn,
            known: self.known.clone(),
        };
        let page = session.call(&self.there.caller, &request).await?;
        self.heard_at = Timestamp::now();
        Ok(page)
    }

    fn request(&self) -> RequestId {
        RequestId(self.remote.placement.request.clone())
    }

    fn forgotten(&self) -> Ending {
        made_here(
            State::Unknown,
            format!(
                "{} no longer has it: it was removed there before its result reached this machine",
                self.remote.host
            ),
        )
    }
}

/// Sends the host each stop. A later one may skip the grace period of an earlier one. Returns only if that fails.
async fn deliver_stops(session: &Session, handle: &Handle, caller: &Caller, id: JobId) -> Failure {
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
                        caller,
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
