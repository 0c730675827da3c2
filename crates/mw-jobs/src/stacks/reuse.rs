//! Which entries an `up` leaves alone. A pure decision.

use mw_protocol::StackEntry;

/// How an entry's newest job stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Latest {
    /// There is none, or it has failed or was stopped, or the entry has changed since.
    Useless,
    Running,
    Succeeded,
    /// It has succeeded for another `up`, which is still under way.
    JustSucceeded,
}

/// An entry that an `up` needs.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub is_task: bool,
    /// The caller has asked for it by name.
    pub is_named: bool,
    pub after: Vec<&'a str>,
    pub latest: Latest,
}

/// Whether a job that was started for one version of an entry will do for another. A port that is new to the stack changes nothing.
pub fn is_current(started_for: &StackEntry, wanted: &StackEntry) -> bool {
    let has_moved = |(name, port)| wanted.ports.get(name).is_some_and(|now| now != port);
    started_for.digest == wanted.digest && !started_for.ports.iter().any(has_moved)
}

/// For each entry, whether its newest job is kept. Each entry comes after those that it needs.
///
/// A task that has succeeded runs again if it is named, or if it comes directly after or before something that starts.
pub fn kept(entries: &[Wanted]) -> Vec<bool> {
    let is_in_doubt = |entry: &Wanted| entry.is_task && entry.latest == Latest::Succeeded;
    let mut kept: Vec<bool> = Vec::new();
    for entry in entries {
        let follows_a_start = entries
            .iter()
            .zip(&kept)
            .any(|(earlier, kept)| !kept && entry.after.contains(&earlier.name));
        kept.push(match entry.latest {
            Latest::Useless => false,
            Latest::Running => true,
            Latest::JustSucceeded => entry.is_task,
            Latest::Succeeded => entry.is_task && !entry.is_named && !follows_a_start,
        });
    }
    for (index, entry) in entries
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, entry)| is_in_doubt(entry))
    {
        let precedes_a_start = entries
            .iter()
            .zip(&kept)
            .any(|(later, kept)| !kept && later.after.contains(&entry.name));
        kept[index] &= !precedes_a_start;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::Latest::{JustSucceeded, Running, Succeeded, Useless};
    use super::*;

    const CHAIN: [&str; 5] = ["init", "db", "migrate", "api", "web"];

    /// The entries that start, in a chain where `init` and `migrate` are tasks.
    fn started(latest: [Latest; 5], named: &str) -> Vec<&'static str> {
        let entry = |index: usize| Wanted {
            name: CHAIN[index],
            is_task: [0, 2].contains(&index),
            is_named: CHAIN[index] == named,
            after: CHAIN[..index].last().copied().into_iter().collect(),
            latest: latest[index],
        };
        let kept = kept(&[0, 1, 2, 3, 4].map(entry));
        CHAIN
            .into_iter()
            .zip(kept)
            .filter(|(_, kept)| !kept)
            .map(|(name, _)| name)
            .collect()
    }

    #[test]
    fn a_task_runs_again_only_beside_a_start_or_when_named() {
        for (latest, named, expected) in [
            ([Useless; 5], "", &CHAIN[..]),
            (
                [Succeeded, Running, Succeeded, Running, Running],
                "api",
                &[],
            ),
            (
                [Succeeded, Running, Succeeded, Running, Running],
                "migrate",
                &["migrate"],
            ),
            (
                [Succeeded, Running, Useless, Running, Running],
                "",
                &["migrate"],
            ),
            (
                [Succeeded, Running, Succeeded, Running, Succeeded],
                "",
                &["web"],
            ),
            (
                [Succeeded, Running, Succeeded, Useless, Running],
                "",
                &["migrate", "api"],
            ),
            (
                [Succeeded, Useless, Succeeded, Running, Running],
                "",
                &["init", "db", "migrate"],
            ),
            (
                [JustSucceeded, Running, JustSucceeded, Useless, Useless],
                "migrate",
                &["api", "web"],
            ),
        ] {
            assert_eq!(started(latest, named), expected, "{latest:?}");
        }
    }

    #[test]
    fn a_port_that_has_moved_outdates_a_job_and_a_new_one_does_not() {
        let with = |ports: &[(&str, u16)]| StackEntry {
            workspace: "/".into(),
            digest: String::new(),
            needs: Vec::new(),
            ports: ports
                .iter()
                .map(|&(name, port)| (name.to_owned(), port))
                .collect(),
        };
        assert!(is_current(
            &with(&[("db", 1), ("old", 2)]),
            &with(&[("db", 1), ("new", 3)])
        ));
        assert!(!is_current(&with(&[("db", 1)]), &with(&[("db", 2)])));
    }
}
