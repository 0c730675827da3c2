//! The files through which a daemon and a keeper in a batch job deal with each other, on a shared file system.

use std::io;
use std::path::{Path, PathBuf};

use mw_protocol::{Context, Result};

use crate::control::{Launch, Versioned};

/// The argument of `mw-keeper` before the directory of these files.
pub const ARGUMENT: &str = "--batch";

/// The files of one run.
pub struct Files {
    pub directory: PathBuf,
    /// A [`Launch`], with only the variables that go on top of the batch job's own.
    pub launch: PathBuf,
    /// The launch, once a keeper has claimed it.
    pub taken: PathBuf,
    /// Why the command could not be run.
    pub refusal: PathBuf,
    pub script: PathBuf,
    pub journal: PathBuf,
    pub log: PathBuf,
}

impl Files {
    pub fn new(directory: &Path) -> Self {
        let file = |name| directory.join(name);
        Self {
            directory: directory.to_owned(),
            launch: file("launch"),
            taken: file("taken"),
            refusal: file("refusal"),
            script: file("line.sh"),
            journal: file("journal"),
            log: file("log.out"),
        }
    }

    /// Claims the launch, and fits it to this node. None if it was withdrawn, or if another keeper has it: a command runs once,
    /// however often it was submitted.
    pub(crate) fn take_launch(&self) -> Result<Option<Launch>> {
        match std::fs::rename(&self.launch, &self.taken) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.directory.exists() => {
                return Ok(None);
            }
            claimed => claimed.cannot(format_args!(
                "read {} from this node, so slurm.directory may not be shared with it",
                self.launch.display()
            ))?,
        }
        let read = || {
            io::Result::Ok(
                serde_json::from_slice::<Versioned<Launch>>(&std::fs::read(&self.taken)?)?.body,
            )
        };
        let mut launch = read().cannot(format_args!("read {}", self.taken.display()))?;
        // Slurm has chosen the processors, the limits and the devices.
        let mut inherited = mw_sys::process::own_env(launch.process_env.cwd.clone());
        inherited.env.append(&mut launch.process_env.env);
        inherited.umask = launch.process_env.umask;
        launch.process_env = inherited;
        launch.socket = std::env::temp_dir()
            .join(format!(
                "mw-keeper-{}.sock",
                mw_protocol::RequestId::fresh().0
            ))
            .into();
        Ok(Some(launch))
    }
}
