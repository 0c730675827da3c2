//! The daemon's start-up and its socket. Wiring only: what a request means is decided elsewhere.

#![forbid(unsafe_code)]

mod connection;
mod crowding;
mod daemon;
mod listener;
mod lock;
mod logging;
mod root_watch;
mod routes;
mod web;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mw_config::{Roots, Settings, log_level};
use mw_jobs::Foundation;
use mw_jobs::best_effort::OrWarn;
use mw_protocol::{Context, Result};
use mw_store::Store;
use mw_sys::clock::Clock;
use mw_sys::socket;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{Signal, SignalKind};
use tokio::task::JoinSet;

use crate::daemon::Daemon;
use crate::listener::Listener;

/// After a forced stop, how long clients get to collect the ends of their jobs.
const FAREWELL: Duration = Duration::from_millis(500);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Why the daemon has returned.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Stopped,
    /// Another daemon serves this data root.
    AlreadyRunning,
}

/// Fails if a daemon could not start, once the one that runs has gone. It changes nothing that is stored.
pub fn check(roots: &Roots) -> Result<()> {
    for root in [&roots.data, &roots.state, &roots.runtime] {
        root.prepare()?;
    }
    Settings::new(roots.clone()).config()?;
    log_level()?;
    if std::fs::read_link(roots.socket_link())
        .is_ok_and(|ours| ours.canonicalize().ok() != roots.socket().canonicalize().ok())
        && roots.socket().exists()
    {
        listener::lock_runtime_root(roots)?;
    }
    Store::check_opening(roots)
}

/// Runs the daemon until it is stopped. `ready` is called once clients can connect.
pub fn run(roots: Roots, keeper_program: PathBuf, ready: impl FnOnce()) -> Result<Outcome> {
    roots.data.prepare()?;
    mw_jobs::reserve::release_if_full(&roots);
    let Some(_lock) = lock::acquire(&roots)? else {
        return Ok(Outcome::AlreadyRunning);
    };
    let settings = Settings::new(roots.clone());
    settings.config()?;
    roots.state.prepare()?;
    logging::init(roots.daemon_log(), log_level()?);
    mw_sys::signals::report_crashes(&roots.daemon_log(), &roots.last_crash())
        .cannot("handle signals")?;
    mw_sys::memory::keep_a_little_spare();
    let clock = Clock::system();
    let store = Store::open(&roots, clock.clone())?;

    // Each running job takes two descriptors, and each waiting client one or two.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .or_warn("raise the limit on open files");
    // One thread runs all the logic, so nothing changes between two `await`s. Others only wait, read and compute.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        .thread_keep_alive(Duration::from_millis(500))
        .build()
        .cannot("start the runtime")?;
    let served = runtime.block_on(async {
        let daemon = Arc::new(
            Daemon::recover(Foundation {
                settings,
                store,
                clock,
                keeper_program,
            })
            .await?,
        );
        let served = serve(&daemon, &roots, ready).await;
        daemon.jobs.job_ids.close();
        served
    });
    runtime.shutdown_background();
    served.map(|()| Outcome::Stopped)
}

async fn serve(daemon: &Arc<Daemon>, roots: &Roots, ready: impl FnOnce()) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut rebind = signal(SignalKind::from_raw(socket::REBIND_SIGNAL.as_raw()))?;
    let mut listener = Listener::open(roots)?;
    tracing::info!(
        "meanwhile {} is listening at {}",
        mw_protocol::VERSION,
        roots.socket().display()
    );
    ready();

    let (mut connections, mut brief) = (JoinSet::new(), JoinSet::new());
    let mut root_lost = std::pin::pin!(root_watch::until_lost(roots));
    let has_room = |clients: usize| {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current;
        clients < crowding::MIN_CLIENTS
            || clients < crowding::room(descriptors, daemon.jobs.table.count_in_memory())
    };
    loop {
        tokio::select! {
            accepted = listener.accept(), if brief.len() < crowding::MAX_BRIEF_CLIENTS => match accepted {
                Ok(stream) => {
                    while connections.try_join_next().is_some() {}
                    let is_brief = !has_room(connections.len());
                    let set = if is_brief { &mut brief } else { &mut connections };
                    set.spawn(connection::serve(Arc::clone(daemon), stream, is_brief));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a client: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            },
            Some(_) = connections.join_next() => {}
            Some(_) = brief.join_next() => {}
            // The next daemon chooses a runtime root that works.
            _ = rebind.recv() => listener.reopen().inspect_err(|error| tracing::warn!("{error}; leaving the jobs to the next daemon"))?,
            () = &mut root_lost => {
                tracing::warn!("the lock or the database was removed; leaving the jobs to the next daemon");
                return Ok(());
            }
            // Jobs carry on, and waiting clients start the next daemon. This is how a restart works.
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            () = daemon.stop_requested.notified() => break,
        }
    }
    tracing::info!("stopping, as requested");
    listener.retire();
    if tokio::time::timeout(
        FAREWELL,
        futures_util::future::join(connections.join_all(), brief.join_all()),
    )
    .await
    .is_err()
    {
        tracing::debug!("some clients are still connected");
    }
    Ok(())
}

fn signal(kind: SignalKind) -> Result<Signal> {
    tokio::signal::unix::signal(kind).cannot("handle signals")
}
