//! What the daemon inherited from its starter, cannot shed, and hands to every job.

use procfs::process::Process;

/// One sentence for each restriction that the machine's first process does not have too.
pub fn warnings() -> Vec<String> {
    let status =
        |process: procfs::ProcResult<Process>| process.and_then(|process| process.status()).ok();
    let (ours, init) = (status(Process::myself()), status(Process::new(1)));
    let added = |field: fn(&procfs::process::Status) -> Option<u64>| {
        ours.as_ref().and_then(field).unwrap_or(0) > init.as_ref().and_then(field).unwrap_or(0)
    };
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);

    let mut inherited = Vec::new();
    if added(|status| status.nonewprivs) {
        inherited.push("no_new_privs, so sudo and similar programs fail".to_owned());
    }
    if added(|status| status.seccomp.map(u64::from)) {
        inherited.push("a seccomp filter".to_owned());
    }
    if nice > 0 {
        inherited.push(format!("nice {nice}"));
    }
    inherited.extend(cgroup_limit());
    let warn = |what| {
        format!(
            "the daemon, and so every job, inherited {what}; run `mw daemon restart` from a plain terminal"
        )
    };
    inherited.into_iter().map(warn).collect()
}

fn cgroup_limit() -> Option<String> {
    let group = crate::process::cgroup(std::process::id()).filter(|group| group != "/")?;
    let is_limited = |file: &&str| {
        std::fs::read_to_string(format!("/sys/fs/cgroup{group}/{file}"))
            .is_ok_and(|limit| !limit.starts_with("max"))
    };
    ["memory.max", "cpu.max"]
        .into_iter()
        .find(is_limited)
        .map(|file| format!("the {file} of the cgroup {group}"))
}
