//! The systemd scope in which each job gets a cgroup of its own.
//!
//! It is not the daemon's own unit, since systemd cannot restart a unit that has delegated cgroups with processes in them.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mw_keeper::SHARED_CGROUP;
use mw_protocol::{Context, Enforcement, Error, RequestId, Result};
use mw_sys::cgroup::Cgroup;

use crate::waiting::off_thread;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A scope whose cgroup is ours to divide. It lasts until the daemon and all its jobs have ended.
pub struct Scope {
    pub cgroup: Cgroup,
    limits_cpus: bool,
    /// A scope needs a process. This one ends when its input closes, which is with the daemon.
    _anchor: Child,
}

impl Scope {
    /// Asks the user's manager for one. Fails with the reason if there can be none.
    pub async fn open() -> Result<Self> {
        let own = mw_sys::process::cgroup(std::process::id()).unwrap_or_default();
        if !own.contains("/user@") || std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            return Err(Error::failed(
                "the daemon does not run under a systemd user manager with cgroup v2",
            ));
        }
        let opening = tokio::time::timeout(TIMEOUT, off_thread(Self::start));
        opening.await.unwrap_or_else(|_| {
            Err(Error::failed(
                "systemd did not answer when it was asked for a scope",
            ))
        })
    }

    /// What holds with this scope, or without one.
    pub fn enforcement(scope: &Result<Self>) -> Enforcement {
        match scope {
            Ok(scope) => Enforcement {
                cgroups: true,
                cpus: scope.limits_cpus,
                reason: None,
            },
            Err(error) => Enforcement {
                cgroups: false,
                cpus: false,
                reason: Some(error.message.clone()),
            },
        }
    }

    fn start() -> Result<Self> {
        let mut anchor = Command::new("systemd-run")
            .args([
                "--user",
                "--scope",
                "--quiet",
                "--collect",
                "--description=meanwhile's jobs",
            ])
            .arg(format!("--unit=meanwhile-jobs-{}", RequestId::fresh().0))
            // At a shutdown, systemd must not signal a job before its keeper.
            .args([
                "--property=Delegate=yes",
                "--property=KillMode=process",
                "cat",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .cannot("run systemd-run")?;
        match divide(&mut anchor) {
            Ok((cgroup, limits_cpus)) => Ok(Self {
                cgroup,
                limits_cpus,
                _anchor: anchor,
            }),
            // This closes its input, and reaps it.
            Err(error) => anchor.wait().cannot("wait for systemd-run").and(Err(error)),
        }
    }
}

/// Readies the anchor's scope for children. Returns it, and whether they can have limits on cores.
fn divide(anchor: &mut Child) -> Result<(Cgroup, bool)> {
    // `cat` answers only once it is in the scope.
    let mut echo = || {
        anchor.stdin.as_mut()?.write_all(b"\n").ok()?;
        anchor.stdout.take()?.read_exact(&mut [0]).ok()
    };
    let cgroup = echo()
        .and_then(|()| Cgroup::of(anchor.id()))
        .ok_or_else(|| Error::failed("systemd-run could not make a scope"))?;
    let shared = cgroup.child(SHARED_CGROUP);
    shared
        .create()
        .and_then(|()| shared.admit(anchor.id()))
        .cannot("divide the scope's cgroup")?;
    for controller in ["memory", "pids"] {
        cgroup.hand_down(controller).map_err(|_| {
            Error::failed(format!(
                "systemd does not delegate the {controller} controller to this user"
            ))
        })?;
    }
    let limits_cpus = cgroup.hand_down("cpu").is_ok();
    Ok((cgroup, limits_cpus))
}
