//! The files of one local run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use mw_config::Roots;
use mw_protocol::{Command, JobSpec, Result, StopSignal, WorkId};
use mw_store::{LocalRun, Record};

use crate::best_effort::{OrWarn, discard, unless_missing};
use crate::files::{disk_bytes, write};

/// The paths of one run's files.
///
/// They are named after the id that the run began under, as 0.1.0's keepers expect.
pub struct RunFiles {
    pub script: PathBuf,
    pub prelude: PathBuf,
    pub journal: PathBuf,
    /// A directory, for the stand-ins of container engines.
    pub stand_ins: PathBuf,
}

impl RunFiles {
    pub fn new(roots: &Roots, began_as: WorkId) -> Self {
        Self::named(&roots.jobs_dir(), began_as)
    }

    /// The files that have this name in a directory.
    pub fn named(directory: &Path, name: impl std::fmt::Display) -> Self {
        let file = |extension| directory.join(format!("{name}.{extension}"));
        Self {
            script: file("sh"),
            prelude: file("prelude"),
            journal: file("journal"),
            stand_ins: file("bin"),
        }
    }

    /// Writes what must be there before the keeper starts.
    pub fn prepare(&self, spec: &JobSpec) -> Result<()> {
        if let Some(shell) = &spec.shell {
            write(&self.prelude, shell.prelude.as_bytes())?;
        }
        if let Command::Line(line) = &spec.command {
            // A shell outlives these if its child handles them, and would go on to the line's next command.
            let trap = match spec.stop_signal {
                StopSignal::Int | StopSignal::Quit | StopSignal::Winch => {
                    format!("trap 'exit 1' {}; ", spec.stop_signal)
                }
                StopSignal::Term | StopSignal::Hup | StopSignal::Usr1 | StopSignal::Usr2 => {
                    String::new()
                }
            };
            write(&self.script, &[trap.as_bytes(), line.as_bytes()].concat())?;
        }
        Ok(())
    }

    pub fn disk_bytes(&self) -> u64 {
        [&self.script, &self.prelude, &self.journal]
            .into_iter()
            .map(|path| disk_bytes(path))
            .sum()
    }

    pub fn remove(&self) {
        for path in [&self.script, &self.prelude, &self.journal] {
            discard(path);
        }
        discard(mw_keeper::control::second_socket(&self.journal));
        unless_missing(std::fs::remove_dir_all(&self.stand_ins))
            .or_warn("remove a job's stand-ins");
    }
}

/// Where a run's keeper listens.
pub fn socket(keepers_dir: &Path, began_as: WorkId) -> PathBuf {
    keepers_dir.join(format!("{began_as}.sock"))
}

/// The part of a record that is the local runner's.
pub fn local(record: &Record) -> &LocalRun {
    static NOWHERE: LazyLock<LocalRun> = LazyLock::new(LocalRun::default);
    record.run.place.local().unwrap_or(&NOWHERE)
}

/// Where a run's journal is.
pub fn journal(roots: &Roots, began_as: WorkId) -> PathBuf {
    RunFiles::new(roots, began_as).journal
}
