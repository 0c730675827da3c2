//! Keeping jobs alive over a logout.
//!
//! systemd ends a user's manager, and the daemon and jobs under it, soon after their last session.
//! A session lasts until its last process has gone, which is why `nohup` works. So one idle process
//! stays in the session for as long as the daemon has work.

use std::fs::File;
use std::process::{Command, Stdio};

use mw_config::Roots;
use mw_protocol::request::{AwaitIdle, Caller, Deadline};
use mw_protocol::{Context, Result};
use mw_sys::process::{self, ProcessId};

use crate::{CallError, Connection, launcher};

/// The hidden command of `mw` that runs [`stay`].
pub const COMMAND: &str = "keep-login";

/// Leaves such a process behind, if this is a login session and none does that job yet. Call it once work has begun.
pub fn outlast(roots: &Roots) {
    let is_in = |pid, part| process::cgroup(pid).is_some_and(|group| group.contains(part));
    let is_needed = is_in(std::process::id(), "/session-")
        && lock(roots).is_some()
        && ProcessId::named_in(&roots.daemon_lock())
            .is_some_and(|daemon| is_in(daemon.pid, "/user@"));
    if is_needed && let Ok(program) = launcher::sibling("mw") {
        let mut command = Command::new(program);
        command
            .arg(COMMAND)
            .env_clear()
            .envs(launcher::environment(roots))
            .current_dir("/");
        // The work has begun either way, and lasts until the logout.
        let _ = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
    }
}

/// Goes into the background, and returns there once the daemon is idle or has been stopped.
pub fn stay(roots: &Roots) -> Result<()> {
    mw_sys::exec::detach().cannot("detach")?;
    let Some(_lock) = lock(roots) else {
        return Ok(());
    };
    let caller = Caller::User {
        terminal: None,
        cwd: "/".into(),
    };
    while roots.socket_link().is_symlink() {
        let mut connection = Connection::new(launcher::await_daemon(roots, None)?);
        match connection.call_until(&caller, &AwaitIdle {}, Deadline::Never) {
            Ok(()) | Err(CallError::Outdated(_)) => break,
            Err(CallError::Lost(_) | CallError::Refused(_)) => {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        }
    }
    Ok(())
}

fn lock(roots: &Roots) -> Option<File> {
    let file = File::create(roots.login_lock()).ok()?;
    file.try_lock().ok().map(|()| file)
}
