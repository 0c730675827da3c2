//! Running the programs that pass a callout on. Each of these blocks, for a bounded time.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use mw_protocol::{Context, Error, HumanDuration, Result, words};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::burst::Burst;

const DESKTOP_TIMEOUT: HumanDuration = HumanDuration::seconds(5);
const NOTIFICATIONS: &str = "org.freedesktop.Notifications";

/// Shows a notification. `bus` is the session bus, if not the daemon's own.
pub fn notify_the_desktop(summary: &str, bus: Option<OsString>) -> Result<()> {
    // The body of a notification is markup.
    let body = summary
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let mut command = bounded(DESKTOP_TIMEOUT);
    command.args([
        "busctl",
        "--user",
        "call",
        "--",
        NOTIFICATIONS,
        "/org/freedesktop/Notifications",
        NOTIFICATIONS,
        "Notify",
    ]);
    // The application, no notification to replace, no icon, the title, the body, no actions, no hints, and the usual time.
    command.args([
        "susssasa{sv}i",
        "meanwhile",
        "0",
        "",
        "meanwhile",
        &body,
        "0",
        "0",
        "-1",
    ]);
    command
        .envs(bus.map(|bus| ("DBUS_SESSION_BUS_ADDRESS", bus)))
        .stdin(Stdio::null());
    run(&mut command, DESKTOP_TIMEOUT)
}

/// Runs `notify.command`, with a burst as a line of JSON on its stdin.
pub fn run_the_users(argv: &[String], timeout: HumanDuration, burst: &Burst) -> Result<()> {
    // A file, so that a program which does not read blocks nobody.
    let write = || {
        let mut input = File::from(rustix::fs::memfd_create("event", MemfdFlags::CLOEXEC)?);
        input.write_all(&[serde_json::to_vec(burst)?, b"\n".to_vec()].concat())?;
        input.rewind()?;
        io::Result::Ok(input)
    };
    let home = std::env::home_dir()
        .filter(|home| home.is_dir())
        .unwrap_or_else(|| "/".into());
    let program = argv.first().map(|program| {
        program
            .strip_prefix("~/")
            .map_or(program.into(), |rest| home.join(rest))
    });
    let mut command = bounded(timeout);
    command
        .args(program)
        .args(argv.iter().skip(1))
        .current_dir(home);
    run(command.stdin(write().cannot("write the event")?), timeout)
}

/// The start of a command that ends in time, also if the daemon dies meanwhile.
fn bounded(timeout: HumanDuration) -> Command {
    let mut command = Command::new("timeout");
    command.args([
        "-s",
        "KILL",
        "--",
        &timeout.duration().as_secs_f64().to_string(),
    ]);
    command
}

/// Runs a command in a process group of its own, and leaves nothing of that group.
fn run(command: &mut Command, timeout: HumanDuration) -> Result<()> {
    let mut child = command
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .cannot("run `timeout`")?;
    let group = Pid::from_child(&child);
    // Until it has been reaped, no other group can have its number.
    rustix::io::retry_on_intr(|| {
        rustix::process::waitid(
            WaitId::Pid(group),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )
    })
    .cannot("wait for it")?;
    // There may be nothing left.
    let _ = rustix::process::kill_process_group(group, Signal::KILL);
    let mut said = Vec::new();
    if let Some(stderr) = child
        .stderr
        .take()
        .filter(|stderr| rustix::fs::fcntl_setfl(stderr, OFlags::NONBLOCK).is_ok())
    {
        // This fails if a process that has left the group holds the pipe open, and keeps what it has read.
        let _ = stderr.take(64 << 10).read_to_end(&mut said);
    }
    let status = child.wait().cannot("wait for it")?;
    let said = mw_text::clean(&said)
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map(words::quoted);
    let said = said
        .map(|line| format!(", and said {line}"))
        .unwrap_or_default();
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(Error::failed(format!("it exited with code {code}{said}"))),
        (None, Some(9)) => Err(Error::failed(format!(
            "it was killed, probably at its timeout of {timeout}{said}"
        ))),
        (None, signal) => Err(Error::failed(format!(
            "it was ended by signal {}{said}",
            signal.unwrap_or(0)
        ))),
    }
}
