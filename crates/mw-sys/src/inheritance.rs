//! Giving a command the resource limits and processors of a process that is not its parent.

use std::os::unix::fs::MetadataExt;

use mw_protocol::ProcessState;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CpuSet;

/// Each resource, by its letter in bash's `ulimit`.
const RESOURCES: [(char, Resource); 16] = [
    ('c', Resource::Core),
    ('d', Resource::Data),
    ('e', Resource::Nice),
    ('f', Resource::Fsize),
    ('i', Resource::Sigpending),
    ('l', Resource::Memlock),
    ('m', Resource::Rss),
    ('n', Resource::Nofile),
    ('q', Resource::Msgqueue),
    ('r', Resource::Rtprio),
    ('R', Resource::Rttime),
    ('s', Resource::Stack),
    ('t', Resource::Cpu),
    ('u', Resource::Nproc),
    ('v', Resource::As),
    ('x', Resource::Locks),
];

/// This process's state.
pub fn own() -> ProcessState {
    let limit = |(letter, resource)| {
        let Rlimit { current, maximum } = getrlimit(resource);
        (letter, (current, maximum))
    };
    let cpus = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    let groups = rustix::process::getgroups()
        .unwrap_or_default()
        .into_iter()
        .chain([rustix::process::getegid()]);
    ProcessState {
        limits: RESOURCES.into_iter().map(limit).collect(),
        cpus: (0..CpuSet::MAX_CPU)
            .filter(|&cpu| cpus.is_set(cpu))
            .take(cpus.count() as usize)
            .collect(),
        groups: groups.map(|group| group.as_raw()).collect(),
        mounts: std::fs::metadata("/proc/self/ns/mnt")
            .ok()
            .map(|namespace| namespace.ino()),
    }
}

/// Takes on as much of a state as this process may. [`shortfalls`] names the rest.
pub fn adopt(state: &ProcessState) {
    for (letter, resource) in RESOURCES {
        if let Some(&(soft, hard)) = state.limits.get(&letter) {
            let most = getrlimit(resource).maximum;
            let limit = Rlimit {
                current: lower(soft, most),
                maximum: lower(hard, most),
            };
            // Lowering a limit fails only if the soft one is above the hard one.
            let _ = setrlimit(resource, limit);
        }
    }
    let mut cpus = CpuSet::new();
    for &cpu in state.cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU) {
        cpus.set(cpu);
    }
    // If we may use none of those, we keep the ones that we have.
    let _ = rustix::thread::sched_setaffinity(None, &cpus);
}

/// What a command lacks if it is started from `ours` for a caller that has `theirs`, a sentence each.
pub fn shortfalls(theirs: &ProcessState, ours: &ProcessState) -> Vec<String> {
    let mut sentences = Vec::new();
    for (letter, &(soft, _)) in &theirs.limits {
        if let Some(&(_, most)) = ours.limits.get(letter)
            && lower(soft, most) != soft
        {
            sentences.push(format!("jobs get a lower `ulimit -{letter}` than you have, since the daemon's hard limit is lower"));
        }
    }
    let missing = theirs
        .groups
        .iter()
        .filter(|group| !ours.groups.contains(group));
    if let missing @ [_, ..] = &missing.map(ToString::to_string).collect::<Vec<_>>()[..] {
        sentences.push(format!(
            "jobs are not in your group {}, since the daemon is not; run `MW_NO_SYSTEMD=1 mw daemon restart` here",
            missing.join(", ")
        ));
    }
    if theirs.mounts.is_some() && theirs.mounts != ours.mounts {
        sentences.push(
            "you are in another mount namespace than the daemon, such as a container's, so jobs may see other files; \
             set MW_HOME to have a daemon in here".to_owned(),
        );
    }
    sentences
}

fn lower(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_daemon_cannot_give_is_a_shortfall() {
        let state = |stack, groups: &[u32], mounts| ProcessState {
            limits: [('s', stack)].into(),
            cpus: Vec::new(),
            groups: groups.into(),
            mounts,
        };
        let ours = state((Some(8), Some(64)), &[1, 2], Some(7));
        for (theirs, expected) in [
            (ProcessState::default(), None),
            (state((Some(64), None), &[2], Some(7)), None),
            (state((None, None), &[2], Some(7)), Some("`ulimit -s`")),
            (state((Some(8), None), &[2, 3], Some(7)), Some("group 3")),
            (
                state((Some(8), None), &[2], Some(8)),
                Some("mount namespace"),
            ),
        ] {
            let found = shortfalls(&theirs, &ours);
            assert_eq!(found.len(), expected.iter().count(), "{found:?}");
            assert!(
                found
                    .iter()
                    .zip(expected)
                    .all(|(found, part)| found.contains(part))
            );
        }
    }
}
