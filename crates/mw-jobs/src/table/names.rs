//! Which job a name means. A pure decision.

use mw_protocol::WorkId;

/// A job that has the name, as the caller stands to it.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub id: WorkId,
    /// The caller's conversation has started or joined it.
    pub is_own: bool,
    /// It is in the caller's workspace.
    pub is_here: bool,
    pub is_running: bool,
}

/// The jobs that a name may mean. More than one means that it is ambiguous.
pub fn choose(candidates: &[Candidate]) -> Vec<WorkId> {
    let all = |test: fn(&Candidate) -> bool| -> Vec<WorkId> {
        candidates
            .iter()
            .filter(|job| test(job))
            .map(|job| job.id)
            .collect()
    };
    let newest = |test: fn(&Candidate) -> bool| -> Vec<WorkId> {
        let matching = candidates.iter().filter(|job| test(job));
        matching
            .max_by_key(|job| (job.is_running, job.id))
            .map(|job| job.id)
            .into_iter()
            .collect()
    };
    let in_order = [
        newest(|job| job.is_own && job.is_here),
        all(|job| job.is_here && job.is_running),
        newest(|job| job.is_own),
        newest(|job| job.is_here),
        all(|job| job.is_running),
        all(|_| true),
    ];
    in_order
        .into_iter()
        .find(|ids| !ids.is_empty())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use mw_protocol::JobId;

    use super::*;

    #[test]
    fn a_name_means_the_nearest_job() {
        // The jobs are j1, j2 and so on.
        for (jobs, expected) in [
            (&["own here", "here running", "own running"][..], &[1][..]),
            (&["own here running", "own here"], &[1]),
            (&["here running", "own running", "here"], &[1]),
            (&["here running", "here running", "own"], &[1, 2]),
            (&["own running", "own", "here"], &[1]),
            (&["here", "here", "running"], &[2]),
            (&["running", ""], &[1]),
            (&[""], &[1]),
            (&["running", "running"], &[1, 2]),
            (&[], &[]),
        ] {
            let candidate = |(traits, id): (&&str, i64)| Candidate {
                id: JobId(id).into(),
                is_own: traits.contains("own"),
                is_here: traits.contains("here"),
                is_running: traits.contains("running"),
            };
            let candidates: Vec<Candidate> = jobs.iter().zip(1..).map(candidate).collect();
            let expected: Vec<WorkId> = expected.iter().map(|&id| JobId(id).into()).collect();
            assert_eq!(choose(&candidates), expected, "{jobs:?}");
        }
    }
}
