//! A **tether** holds a helper of the daemon's own, such as an MCP server.
//!
//! A job is to outlast the daemon, and a helper is not. So a tether is a subreaper that ends all processes
//! below it when the helper exits, when it gets SIGTERM, or when the daemon dies.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use mw_sys::process::{self, ProcessId};
use mw_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitOptions};

/// The argument that makes `mw-keeper` a tether.
pub const ARGUMENT: &str = "--tether";
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// A process that was forked while the last signals went out gets its own after this long.
const SWEEP_AFTER: Duration = Duration::from_millis(50);

/// Runs as a tether, if this process was started as one.
pub fn run_stage() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    Some(ExitCode::from(u8::from(
        serve(&Vec::from_iter(arguments)).is_err(),
    )))
}

/// A tether's whole life. The arguments are the daemon's pid, a umask, a directory and the helper's command.
fn serve(arguments: &[OsString]) -> io::Result<()> {
    let number = |text: &OsString| {
        text.to_string_lossy()
            .parse::<u32>()
            .map_err(io::Error::other)
    };
    let [daemon, umask, directory, program, arguments @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    rustix::thread::set_name(c"mw-tether")?;
    let signals = Signals::block(&[Signal::CHILD, Signal::TERM, Signal::HUP, Signal::INT])?;
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
    if std::os::unix::process::parent_id() != number(daemon)? {
        return Ok(());
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::process::setsid()?;
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(number(umask)?));

    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(directory)
        .process_group(0);
    mw_sys::exec::before_exec(&mut command, || {
        mw_sys::signals::reset_signals();
        Ok(())
    });
    let helper = Pid::from_child(&command.spawn()?);
    // Otherwise the daemon would not see the helper close its socket.
    if let Ok(nothing) = File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing));
    }
    while next_signal(&signals, None).is_none_or(|signal| signal == Signal::CHILD)
        && reap_children().is_some_and(|ended| !ended.contains(&helper))
    {}
    end_descendants(&signals);
    Ok(())
}

fn next_signal(signals: &Signals, timeout: Option<Duration>) -> Option<Signal> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // If this is interrupted, there is no signal to take, and the caller waits again.
    let _ = rustix::event::poll(&mut [PollFd::new(signals, PollFlags::IN)], timeout.as_ref());
    signals.take()
}

/// The children that have ended. None if no child is left.
fn reap_children() -> Option<Vec<Pid>> {
    let mut ended = Vec::new();
    while let Some((child, _)) = rustix::process::wait(WaitOptions::NOHANG).ok()? {
        ended.push(child);
    }
    Some(ended)
}

fn end_descendants(signals: &Signals) {
    let signal_all = |signal| {
        for below in process::descendants(std::process::id()) {
            // It may have ended meanwhile.
            let _ = ProcessId::from(&below).signal(signal);
        }
    };
    if reap_children().is_some() {
        signal_all(Signal::TERM);
    }
    let began = Instant::now();
    // What has gained other rights cannot be killed, and is not waited for.
    while reap_children().is_some() && began.elapsed() < 5 * GRACE {
        if began.elapsed() >= GRACE {
            signal_all(Signal::KILL);
        }
        next_signal(signals, Some(SWEEP_AFTER));
    }
}
