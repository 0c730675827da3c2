//! `mw status` and `mw daemon`.

use jiff::Timestamp;
use mw_client::CallError;
use mw_client::Connection;
use mw_client::launcher;
use mw_client::print::{self, Outcome};
use mw_client::systemd::{self, Manager};
use mw_config::Roots;
use mw_protocol::request::{RunningJobs, Shutdown, Status};
use mw_protocol::{Context, Error, HumanDuration, Result, words};
use mw_sys::process::ProcessId;

use super::{App, jobs};
use crate::cli;

pub fn status(app: &mut App) -> Outcome {
    let status = app.client.call(&Status {})?;
    app.present(&status, |status| {
        let up = HumanDuration::between(status.started_at, Timestamp::now()).rough();
        let jobs = words::count(status.jobs_running, "job");
        let queued = if status.jobs_queued > 0 {
            format!(", {} queued", status.jobs_queued)
        } else {
            String::new()
        };
        print::line(format_args!(
            "meanwhile {}: daemon pid {}, up {up}, {jobs} running{queued}",
            status.version, status.pid
        ))?;
        status.warnings.iter().for_each(print::warning);
        Ok(())
    })
}

pub fn control(app: &mut App, action: &cli::Daemon) -> Outcome {
    let roots = &app.client.roots;
    match *action {
        cli::Daemon::Stop { force: true, .. } => return stop(app, RunningJobs::Stop),
        cli::Daemon::Stop {
            keep_jobs: true, ..
        } => return stop(app, RunningJobs::Keep),
        cli::Daemon::Stop { .. } => return stop(app, RunningJobs::Refuse),
        cli::Daemon::Start if launcher::find(roots).is_some() => {}
        cli::Daemon::Start => {
            drop(launcher::may_start(roots).and_then(|()| launcher::start(roots))?);
        }
        cli::Daemon::Restart => launcher::restart(roots)?,
        cli::Daemon::Install { remove: false } => install(roots)?,
        cli::Daemon::Install { remove: true } => return Ok(uninstall(roots)?),
    }
    status(app)
}

fn install(roots: &Roots) -> Result<()> {
    let (file, manager) = (systemd::unit_file()?, Manager::find(roots));
    systemd::check_ours(&file)?;
    mw_config::replace_file(
        &file,
        systemd::unit(&launcher::sibling("mwd")?, roots)?.as_bytes(),
    )?;
    print::note(format_args!("Wrote {}.", file.display()));
    let manager = manager.ok_or_else(|| {
        Error::failed("no systemd user manager answers, so the unit is not enabled")
            .hint("run this again in a login session; meanwhile works without it too")
    })?;
    manager.control(&["daemon-reload"])?;
    manager.control(&["enable", systemd::UNIT])?;
    print::note("Enabled it. For jobs to outlast your last logout, run `loginctl enable-linger`.");
    launcher::restart(roots)
}

fn uninstall(roots: &Roots) -> Result<()> {
    let (file, manager) = (systemd::unit_file()?, Manager::find(roots));
    systemd::check_ours(&file)?;
    if !file.exists() {
        print::note("The service is not installed.");
        return Ok(());
    }
    manager
        .iter()
        .try_for_each(|manager| manager.control(&["disable", "--now", systemd::UNIT]))?;
    std::fs::remove_file(&file).cannot(format_args!("remove {}", file.display()))?;
    print::note(format_args!(
        "Removed {}. Jobs carry on, and the daemon starts when it is needed.",
        file.display()
    ));
    manager
        .iter()
        .try_for_each(|manager| manager.control(&["daemon-reload"]))
}

fn stop(app: &App, jobs: RunningJobs) -> Outcome {
    let roots = &app.client.roots;
    // Jobs outlive a crashed daemon, and it takes a daemon to stop them. One may also be running
    // whose socket was deleted.
    let may_have_left_work = || {
        let keepers = std::fs::read_dir(roots.keepers_dir())
            .is_ok_and(|mut sockets| sockets.next().is_some());
        (jobs == RunningJobs::Stop && keepers)
            || ProcessId::named_in(&roots.daemon_lock()).is_some_and(ProcessId::is_alive)
    };
    let greet = |stream| {
        let (daemon, mut connection) = (ProcessId::of_peer(&stream), Connection::new(stream));
        let status = connection.call(&app.client.caller, &Status {});
        (daemon, connection, status)
    };
    // For a moment after a crash, a keeper that was just being started still holds the socket.
    let found = launcher::find(roots)
        .map(greet)
        .filter(|(.., status)| !matches!(status, Err(CallError::Lost(_))));
    let (daemon, mut connection, status) = match found {
        Some(found) => found,
        None if may_have_left_work() => {
            greet(launcher::may_start(roots).and_then(|()| launcher::start(roots))?)
        }
        None => {
            print::note("The daemon is not running.");
            return app.present(&[(); 0], |_| Ok(()));
        }
    };
    // One that cannot say may still be able to stop.
    let queued = status.map_or(0, |status| status.jobs_queued);
    let stopped = connection
        .call(&app.client.caller, &Shutdown { jobs })
        .map_err(|error| match error {
            CallError::Refused(error) | CallError::Outdated(error) => error,
            CallError::Lost(cause) => Error::because("stop the daemon", cause),
        })?;
    if daemon.is_some_and(|daemon| !launcher::await_exit(daemon)) {
        return Err(Error::failed("the daemon agreed to stop, but has not exited").into());
    }
    app.present(&stopped, |stopped| jobs::show_stopped(stopped))?;
    print::note("The daemon has stopped.");
    if queued > 0 {
        // A job that is stopped takes with it those of its set, and those that come after it.
        let which = if stopped.is_empty() {
            words::count(queued, "queued job")
        } else {
            "Any job that is still queued".to_owned()
        };
        print::note(format_args!(
            "{which} will wait until a command starts the daemon again."
        ));
    }
    Ok(())
}
