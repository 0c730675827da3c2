//! Whether the sandbox works on this machine, found out by trying it, and what to do if not.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mw_keeper::control::Report;
use mw_protocol::request::SandboxStatus;
use mw_protocol::{Error, Exit, Result};

use crate::guard::Running;
use crate::init::Orders;
use crate::lockdown::{self, Fence};
use crate::plan::Plan;

pub(crate) const STAGE: &str = "--probe";

/// A setting, the value that rules the sandbox out, and the way round it.
const SWITCHES: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor stops programs from creating user namespaces. As root, put `profile mw-keeper KEEPER flags=(unconfined) { userns, }` \
        after a line `abi <abi/4.0>,` into /etc/apparmor.d/mw-keeper, and run `apparmor_parser -r` on that file",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "as root, run `sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "as root, run `sysctl user.max_user_namespaces=15000`",
    ),
];

/// The configured bubblewrap, or else the system's. The user's `PATH` could name one that a sandbox has planted.
pub fn find_bwrap(configured: Option<&Path>) -> Option<PathBuf> {
    match configured {
        Some(path) => path.is_file().then(|| path.to_owned()),
        None => which::which_in("bwrap", Some(mw_sys::programs::SYSTEM_PATH), "/").ok(),
    }
}

pub fn probe(keeper_program: &Path, bwrap: Option<&Path>) -> SandboxStatus {
    let failure = |reason: &str, fix: String| SandboxStatus {
        reason: Some(reason.to_owned()),
        fix: Some(fix),
        ..SandboxStatus::default()
    };
    let Some(bwrap) = bwrap else {
        return failure(
            "bubblewrap is not installed, or not where sandbox.bwrap says",
            "install the package bubblewrap, or name the program in sandbox.bwrap".to_owned(),
        );
    };
    let complaint = match Command::new(keeper_program)
        .arg(STAGE)
        .arg(bwrap)
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::null())
        .output()
    {
        Ok(output) if output.status.success() => {
            return SandboxStatus {
                available: true,
                landlock_files: lockdown::can_fence_files(),
                landlock_sockets: lockdown::can_fence_sockets(),
                ..SandboxStatus::default()
            };
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => {
            Error::because(format_args!("run {}", keeper_program.display()), error).message
        }
    };
    let is_set = |(name, value, _): &&(&str, &str, &str)| {
        mw_sys::system::setting(name).is_some_and(|now| now == *value)
    };
    let otherwise = "it needs bubblewrap 0.6 or later, and user namespaces, which a container or another sandbox may forbid; \
        if the daemon was started from inside one, run `mw daemon restart` in a plain terminal";
    let fix = SWITCHES
        .iter()
        .find(is_set)
        .map_or(otherwise, |(_, _, fix)| fix);
    failure(
        &complaint,
        fix.replace("KEEPER", &keeper_program.to_string_lossy()),
    )
}

/// The same steps as for a real sandbox, with this process as its own namespace process.
pub(crate) fn try_it(bwrap: &Path) -> Result<()> {
    crate::namespaces::create_namespaces()?;
    let orders = Orders {
        argv: ["/bin/sh", "-c", ":"].map(Into::into).into(),
        process_env: mw_sys::process::own_env("/".into()),
        nice: 0,
        fence: Some(Fence::default()),
    };
    let mut outcome = Ok(());
    Running::start(bwrap, Plan::default().arguments(), None, None, &orders)?.finish(|report| {
        if let Report::CommandEnded(exit) = report
            && exit != Exit::Code(0)
        {
            outcome = Err(Error::failed(format!(
                "a shell in the sandbox {}",
                mw_protocol::State::Exited(exit)
            )));
        }
    });
    outcome
}
