//! `mw wait` for something that is no job's: a file, a process, a port or a URL.
//!
//! The client waits by itself. So it sees the files, processes and network that its caller does, also in a sandbox.

mod file;
pub mod url;

use std::time::{Duration, Instant};

use jiff::Timestamp;
use mw_client::print::{self, Outcome};
use mw_protocol::{Context, Error, HumanDuration, Result};
use mw_sys::listeners::Listeners;
use mw_sys::poll::await_readable;
use mw_sys::process;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Serialize;

use crate::cli;

/// The exit status of any wait that has timed out.
pub const TIMED_OUT: u8 = 124;

/// How a wait went.
#[derive(Serialize)]
pub struct Waited {
    /// Such as `created` or `timed_out`.
    event: &'static str,
    summary: String,
}

impl Waited {
    const TIMED_OUT: &str = "timed_out";

    fn timed_out(awaited: &str) -> Self {
        Self {
            event: Self::TIMED_OUT,
            summary: format!("timed out waiting for {awaited}"),
        }
    }

    /// Prints it, and returns the exit status.
    fn report(&self, as_json: bool) -> Outcome<u8> {
        let has_timed_out = self.event == Self::TIMED_OUT;
        if as_json {
            print::json(self)?;
        } else if has_timed_out {
            print::warning(&self.summary);
        } else {
            print::line(&self.summary)?;
        }
        Ok(if has_timed_out { TIMED_OUT } else { 0 })
    }
}

pub fn wait(options: &cli::Wait, as_json: bool) -> Outcome<u8> {
    let until = options.timeout.map(HumanDuration::from_now);
    match options {
        cli::Wait {
            file: Some(path), ..
        } => file::wait(path, until),
        cli::Wait { pid: Some(pid), .. } => for_a_process(*pid, until),
        cli::Wait {
            port: Some(port), ..
        } => for_a_port(*port, until),
        cli::Wait {
            http: Some(url), ..
        } => Err(url::hand_over(url, options.timeout, as_json)),
        _ => Err(Error::invalid("name at least one job")),
    }?
    .report(as_json)
}

fn for_a_process(pid: i32, until: Option<Timestamp>) -> Result<Waited> {
    let pidfd = match Pid::from_raw(pid)
        .ok_or(Errno::SRCH)
        .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()))
    {
        // It may have ended just before the wait began, which must not make that fail.
        Err(Errno::SRCH) => {
            let summary = format!(
                "no process has the pid {pid}: it has ended already, or cannot be seen from here"
            );
            return Ok(Waited {
                event: "absent",
                summary,
            });
        }
        Err(Errno::INVAL | Errno::NOENT) => {
            return Err(Error::invalid(format!(
                "{pid} is a thread, and not a process"
            )));
        }
        opened => opened.cannot(format_args!("watch the process {pid}"))?,
    };
    let command = process::stat(pid as u32)
        .map(|stat| format!(" ({})", mw_protocol::words::quoted(&stat.comm)));
    let process = format!("process {pid}{}", command.unwrap_or_default());
    Ok(match await_readable(&pidfd, until) {
        true => Waited {
            event: "ended",
            summary: format!("{process} has ended"),
        },
        false => Waited::timed_out(&format!("the end of {process}")),
    })
}

fn for_a_port(port: u16, until: Option<Timestamp>) -> Result<Waited> {
    if port == 0 {
        return Err(Error::invalid("a port must lie between 1 and 65535"));
    }
    let pace = Pace::new(until, Duration::from_millis(500));
    while Listeners::now()
        .cannot("list the listening ports")?
        .on(port)
        .is_empty()
    {
        if !pace.pause() {
            return Ok(Waited::timed_out(&format!("a listener on port {port}")));
        }
    }
    Ok(Waited {
        event: "listening",
        summary: format!("something listens on port {port}"),
    })
}

/// Pauses that grow with the wait, for what the kernel does not announce.
struct Pace {
    began_at: Instant,
    until: Option<Timestamp>,
    longest: Duration,
}

impl Pace {
    fn new(until: Option<Timestamp>, longest: Duration) -> Self {
        Self {
            began_at: Instant::now(),
            until,
            longest,
        }
    }

    fn time_left(&self) -> Duration {
        self.until.map_or(Duration::MAX, |until| {
            HumanDuration::between(Timestamp::now(), until).duration()
        })
    }

    /// Returns false at once if there is no time for another look.
    fn pause(&self) -> bool {
        let (pause, left) = (
            (self.began_at.elapsed() / 8).clamp(self.longest / 50, self.longest),
            self.time_left(),
        );
        std::thread::sleep(pause.min(left));
        !left.is_zero()
    }
}
