//! Finding a directory's workspace without holding up the daemon.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mw_config::{Settings, workspace};
use mw_protocol::{JobSpec, Result};
use mw_store::{HabitKey, Store};

use crate::waiting::off_thread;

/// A network file system may not answer, and a stop must still get through.
const PATIENCE: Duration = Duration::from_secs(3);

/// The workspace that holds a directory.
pub async fn find(settings: &Settings, directory: &Path) -> PathBuf {
    let (projects, directory) = (settings.last_good_projects(), directory.to_owned());
    off_thread(move || workspace::of(&directory, &projects)).await
}

/// The workspace of a start's directory, and the key under which its command's needs are remembered.
pub async fn find_with_habit(settings: &Settings, spec: &JobSpec) -> (PathBuf, HabitKey) {
    let (projects, directory, command) = (
        settings.last_good_projects(),
        spec.process_env.cwd.clone(),
        spec.command.to_line(),
    );
    off_thread(move || {
        let own = workspace::of(directory.as_path(), &projects);
        let key = habit_key(&own, directory.as_path(), &command);
        (own, key)
    })
    .await
}

/// The same command in the same place of any worktree has the same key. This reads the workspace's files.
pub fn habit_key(workspace: &Path, directory: &Path, command: &str) -> HabitKey {
    let repository = workspace::repository(workspace);
    let inside = directory.strip_prefix(workspace).unwrap_or(directory);
    let parts = [
        repository.as_os_str().as_encoded_bytes(),
        inside.as_os_str().as_encoded_bytes(),
        command.as_bytes(),
    ];
    let mut key = [0; 8];
    blake3::Hasher::new()
        .update(&parts.join(&0))
        .finalize_xof()
        .fill(&mut key);
    HabitKey(i64::from_le_bytes(key))
}

/// Like [`find`], but gives up on a file system that does not answer.
pub async fn try_find(settings: &Settings, directory: &Path) -> Option<PathBuf> {
    tokio::time::timeout(PATIENCE, find(settings, directory))
        .await
        .ok()
}

/// Gives a workspace to the jobs that were migrated or rebuilt. After a directory that does not
/// answer, the rest are left to the next daemon.
pub async fn fill_in(settings: &Settings, store: &Store) -> Result<()> {
    let mut found = Vec::new();
    for directory in store.read(|db| db.directories_without_workspace())? {
        let Some(workspace) = try_find(settings, Path::new(&directory)).await else {
            break;
        };
        found.push((directory, workspace));
    }
    store.write(|db| {
        found
            .iter()
            .try_for_each(|(directory, workspace)| db.fill_in_workspace(directory, workspace))
    })
}
