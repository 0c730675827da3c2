//! Trying a job's ready command. It runs under a keeper of its own, so nothing of it escapes, but it gets no record.

use std::path::{Path, PathBuf};

use mw_config::{Roots, create_private_dir};
use mw_keeper::journal::{self, JournalEntry};
use mw_protocol::{Context, JobSpec, RequestId, Result, State};
use mw_text::log;
use rustix::process::Signal;

use super::files::RunFiles;
use super::launch::LocalStart;
use crate::best_effort::{OrWarn, unless_missing};
use crate::runner::Prepared;
use crate::table::Tracked;

/// Of a probe's files. It must not read as a job's id.
const NAME: &str = "probe";
const LAST_LINE_BYTES: usize = 1 << 10;

/// Runs a command to its end, or to the job's. Returns how it ended, and its last line.
pub async fn run(
    roots: &Roots,
    start: LocalStart,
    job: &Tracked,
    spec: JobSpec,
) -> Result<(State, String)> {
    let (directory, job) = (roots.probes_dir().join(RequestId::fresh().0), job.clone());
    // In a task of its own, so that its keeper is reaped and its files are removed in any case.
    let trying = tokio::spawn(async move {
        let outcome = run_in(directory.clone(), start, &job, spec).await;
        remove(&directory);
        outcome
    });
    trying.await.cannot("try the ready command")?
}

/// Ends the probes that the last daemon left, and removes their files.
pub fn end_earlier(roots: &Roots) {
    for directory in std::fs::read_dir(roots.probes_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let read = journal::read(&RunFiles::named(&directory.path(), NAME).journal, 0);
        for entry in read.map(|(entries, _)| entries).unwrap_or_default() {
            if let JournalEntry::Started {
                keeper: Some(keeper),
                ..
            } = entry
            {
                // Most have ended long ago.
                let _ = keeper.signal(Signal::TERM);
            }
        }
        remove(&directory.path());
    }
}

fn remove(directory: &Path) {
    unless_missing(std::fs::remove_dir_all(directory)).or_warn("remove a ready command's files");
}

async fn run_in(
    directory: PathBuf,
    mut start: LocalStart,
    job: &Tracked,
    spec: JobSpec,
) -> Result<(State, String)> {
    create_private_dir(&directory).cannot(format_args!("create {}", directory.display()))?;
    let (record, output, limit) = (
        job.record().clone(),
        directory.join("probe.out"),
        spec.limit,
    );
    let place = start.reserve()?;
    let files = RunFiles::named(&directory, NAME);
    let mut launch = start.launch(&record, &files, spec, limit)?;
    (launch.warn_ahead, launch.stall) = (None, None);
    launch.log = output.clone().into();
    (
        launch.limits,
        launch.cgroup,
        launch.is_sampled,
        launch.marker,
    ) = Default::default();
    (launch.socket, launch.spec, launch.stand_ins) =
        (directory.join("probe.sock").into(), None, None);
    let mut feed = start.hand_over(launch, files).await?;
    tokio::select! {
        () = feed.finished() => {}
        () = job.ended() => {
            // It may have ended just now.
            let _ = place.keeper().map(|keeper| keeper.signal(Signal::TERM));
            feed.finished().await;
        }
    }
    let ends = feed.read(0)?.0.into_iter().find_map(|entry| match entry {
        JournalEntry::Ended(ending) => Some(ending.state),
        _ => None,
    });
    let last_line =
        log::Reader::open(&output).and_then(|log| log::last_lines(&log, 1, LAST_LINE_BYTES, true));
    Ok((
        ends.unwrap_or(State::Unknown),
        last_line.unwrap_or_default(),
    ))
}
