//! Finding the daemon, starting it, and waiting for it to come or go.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use mw_config::{Config, Roots};
use mw_protocol::{Context, Error, ErrorKind, HumanDuration, Result};
use mw_sys::poll::await_readable;
use mw_sys::process::{self, ProcessId};
use mw_sys::socket;
use rustix::fs::inotify;
use rustix::process::Signal;

use crate::systemd::{Environment, Manager};

/// All that the daemon keeps of its starter's environment, beside the roots.
const INHERITED: &str = "HOME LANG MW_LOG PATH TZ DBUS_SESSION_BUS_ADDRESS SSL_CERT_FILE SSL_CERT_DIR HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy NO_PROXY no_proxy";
/// A daemon that is killed while it starts is started again.
const START_ATTEMPTS: u32 = 20;
const EXIT_TIMEOUT: HumanDuration = HumanDuration::seconds(10);

pub fn find(roots: &Roots) -> Option<UnixStream> {
    // A client that has lost XDG_DATA_HOME, as under an MCP host, may still know the runtime root.
    let by_runtime_root =
        || (roots.data.decided_by == "default").then(|| socket::connect(&roots.socket()).ok())?;
    socket::connect(&roots.socket_link())
        .ok()
        .or_else(by_runtime_root)
}

/// Fails with the reason if this process must not start a daemon unasked.
pub fn may_autostart(roots: &Roots) -> Result<()> {
    if std::env::var_os("MW_NO_AUTOSTART").is_some_and(|value| !value.is_empty() && value != "0") {
        return Err(Error::new(
            ErrorKind::NoDaemon,
            "the daemon is not running, and MW_NO_AUTOSTART is set",
        )
        .hint("start it with `mw daemon start`"));
    }
    may_start(roots)
}

/// A daemon started from inside a job would be that job's process, and be stopped with it.
pub fn may_start(roots: &Roots) -> Result<()> {
    let ours = roots.data.path.canonicalize().ok();
    let is_our_keeper = |stat: process::Stat| {
        let data_root = || {
            PathBuf::from(process::arguments(stat.pid as u32).get(1)?)
                .canonicalize()
                .ok()
        };
        stat.comm == mw_keeper::PROGRAM && ours.is_some() && data_root() == ours
    };
    if process::ancestors(std::process::id()).any(is_our_keeper) {
        return Err(Error::new(
            ErrorKind::NoDaemon,
            "the daemon cannot be started from inside one of its own jobs",
        )
        .hint("run `mw daemon start` in a terminal"));
    }
    Ok(())
}

/// Connects to the daemon, starting it unless another client gets there first.
pub fn start(roots: &Roots) -> Result<UnixStream> {
    roots.data.prepare()?;
    let path = roots.start_lock();
    let lock = OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(&path);
    let _lock = lock
        .and_then(|lock| lock.lock().map(|()| lock))
        .cannot(format_args!("lock {}", path.display()))?;
    let (daemon, environment, mut manager) =
        (sibling("mwd")?, environment(roots), Manager::find(roots));
    for _ in 0..START_ATTEMPTS {
        if let Some(stream) = find(roots) {
            return Ok(stream);
        }
        // Should the manager fail, a daemon of our own either works or says why not.
        if manager
            .take()
            .is_none_or(|manager| manager.start(roots, &daemon, &environment).is_err())
        {
            spawn(&daemon, &environment)?;
        }
    }
    find(roots).ok_or_else(|| {
        Error::new(
            ErrorKind::NoDaemon,
            "the daemon ended as soon as it started",
        )
        .hint(format!("see {}", roots.daemon_log().display()))
    })
}

pub(crate) fn environment(roots: &Roots) -> Vec<(&'static str, OsString)> {
    let inherited = INHERITED
        .split(' ')
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    inherited
        .chain(
            roots
                .all()
                .map(|root| (root.variable, root.path.clone().into())),
        )
        .collect()
}

/// Uses a signal and no request, so that it works on a daemon of any build.
pub fn restart(roots: &Roots) -> Result<()> {
    // Do not end a daemon that works for one that cannot start.
    may_start(roots)?;
    let next = sibling("mwd")?;
    Config::load(&roots.config_file())?;
    mw_config::log_level()?;
    let running = find(roots)
        .and_then(ProcessId::of_peer)
        .or_else(|| ProcessId::named_in(&roots.daemon_lock()));
    if let Some(daemon) = running {
        if daemon.is_alive() {
            check(&next, roots)?;
        }
        // It may have ended already.
        let _ = daemon.signal(Signal::TERM).and(daemon.signal(Signal::CONT));
        if !await_exit(daemon) {
            daemon.signal(Signal::KILL).cannot("end the daemon")?;
        }
    }
    start(roots).map(drop)
}

/// Has a daemon's program check that it could start.
fn check(program: &Path, roots: &Roots) -> Result<()> {
    let run = || {
        let mut command = Command::new(program);
        let ran = command
            .arg("--check")
            .env_clear()
            .envs(environment(roots))
            .stdin(Stdio::null())
            .output();
        let ran = ran.cannot(format_args!("run {}", program.display()))?;
        let failed = || Error::failed(format!("{} failed, with {}", program.display(), ran.status));
        serde_json::from_slice::<Result<()>>(&ran.stdout).unwrap_or_else(|_| Err(failed()))
    };
    run().map_err(|error| Error {
        message: format!("the running daemon was kept, since a new one could not start: {error}"),
        ..error
    })
}

/// Returns when the daemon listens, or has failed.
fn spawn(program: &Path, environment: &Environment) -> Result<()> {
    let mut daemon = Command::new(program)
        .arg("--detach")
        .env_clear()
        .envs(environment.iter().cloned())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .cannot(format_args!("start {}", program.display()))?;
    let report = daemon
        .stdout
        .take()
        .and_then(|stdout| BufReader::new(stdout).lines().next()?.ok());
    // This only reaps it. Its report says how the start went.
    let _ = daemon.wait();
    report
        .and_then(|report| serde_json::from_str(&report).ok())
        .unwrap_or(Ok(()))
}

/// One of our programs, beside this one.
pub fn sibling(program: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()
        .cannot("find this program's own file")?
        .with_file_name(program);
    if !path.exists() {
        return Err(Error::new(
            ErrorKind::NoDaemon,
            format!("{} is missing", path.display()),
        )
        .hint("mw, mwd and mw-keeper must be installed in one directory"));
    }
    Ok(path)
}

/// Sleeps until someone else has started a daemon.
pub fn await_daemon(roots: &Roots, until: Option<Timestamp>) -> Result<UnixStream> {
    let gone = || {
        Error::new(ErrorKind::NoDaemon, "the daemon has stopped")
            .hint("start it with `mw daemon start`")
    };
    loop {
        // A daemon touches its lock once it listens. Deleting the lock counts as a touch too.
        let watcher = inotify::init(inotify::CreateFlags::CLOEXEC).map_err(|_| gone())?;
        inotify::add_watch(&watcher, roots.daemon_lock(), inotify::WatchFlags::ATTRIB)
            .map_err(|_| gone())?;
        if let Some(stream) = find(roots) {
            return Ok(stream);
        }
        if !await_readable(&watcher, until) {
            return Err(gone());
        }
    }
}

/// Whether the process ended in time.
pub fn await_exit(process: ProcessId) -> bool {
    process.pidfd().map_or(true, |pidfd| {
        await_readable(&pidfd, Some(EXIT_TIMEOUT.from_now()))
    })
}
