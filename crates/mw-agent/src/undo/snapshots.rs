//! Snapshots of projects, and the locks that keep work on them apart.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use mw_jobs::waiting::in_bulk;
use mw_protocol::{Context, ConversationId, OsText, Result, TurnId};
use mw_store::{UndoState, Undoable};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedMutexGuard, RwLock, RwLockReadGuard};

use super::blobs::Blobs;
use super::locks::Locks;
use super::scan::{self, Tree};

const REMEMBERED_PROJECTS: usize = 3;

/// The stored contents, and each conversation's open interval.
pub struct Snapshots {
    pub directory: PathBuf,
    pub blobs: Blobs,
    /// Each is held for the whole of a snapshot or an undo in its conversation.
    pub open: Locks<ConversationId, Interval>,
    /// Each is held for the whole of an undo in its project.
    pub undoing: Locks<PathBuf, ()>,
    /// Written to by a clean-up, which removes the blobs that it finds no use for.
    pub blobs_in_use: RwLock<()>,
    /// The latest trees, which save reading the files that have not changed.
    pub recent: Mutex<Vec<(PathBuf, Arc<Tree>)>>,
}

/// One conversation's open interval, locked.
pub struct Open<'a> {
    pub conversation: ConversationId,
    pub interval: OwnedMutexGuard<Option<Interval>>,
    _blobs: RwLockReadGuard<'a, ()>,
}

/// A stretch of time whose changes belong to one turn, with the project as it was at its start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Interval {
    pub project: OsText,
    pub turn: TurnId,
    /// The turn is over, so the user may be at work too.
    pub is_mixed: bool,
    /// The turn that the jobs which ran at its start came from.
    pub jobs_of: Option<TurnId>,
    pub began_at: Timestamp,
    /// Why only `--force` takes it back, if that was found while the turn ran.
    #[serde(skip)]
    pub force_reason: Option<String>,
    pub tree: Arc<Tree>,
}

impl Interval {
    pub fn blank(&self) -> Undoable {
        blank(self.project.as_path(), self.turn, self.began_at)
    }
}

impl Snapshots {
    pub fn new(directory: PathBuf) -> Self {
        let files = std::fs::read_dir(directory.join("open"))
            .into_iter()
            .flatten()
            .flatten();
        let read = |file: std::fs::DirEntry| {
            let interval: Interval =
                serde_json::from_slice(&std::fs::read(file.path()).ok()?).ok()?;
            Some((
                file.file_name().to_str()?.parse().ok()?,
                Interval {
                    is_mixed: true,
                    ..interval
                },
            ))
        };
        Self {
            open: Locks::new(files.filter_map(read)),
            undoing: Locks::new([]),
            blobs_in_use: RwLock::default(),
            recent: Mutex::default(),
            blobs: Blobs::new(directory.join("blobs")),
            directory,
        }
    }

    pub async fn lock(&self, conversation: ConversationId) -> Open<'_> {
        let _blobs = self.blobs_in_use.read().await;
        Open {
            conversation,
            interval: self.open.lock(conversation).await,
            _blobs,
        }
    }

    pub fn file(&self, conversation: ConversationId) -> PathBuf {
        self.directory.join(format!("open/{conversation}"))
    }

    /// The project as it is now.
    ///
    /// Call it while holding an [`Open`].
    pub async fn scan(&self, project: &Path) -> Result<Arc<Tree>> {
        let known = self
            .recent
            .lock()
            .iter()
            .find(|(known, _)| known == project)
            .cloned();
        let earlier = known.map(|(_, tree)| tree).unwrap_or_default();
        let (root, blobs) = (project.to_owned(), self.blobs.clone());
        let tree = Arc::new(in_bulk(move || scan::scan(&root, &earlier, &blobs)).await?);
        let mut recent = self.recent.lock();
        recent.retain(|(known, _)| known != project);
        recent.insert(0, (project.to_owned(), Arc::clone(&tree)));
        recent.truncate(REMEMBERED_PROJECTS);
        Ok(tree)
    }

    /// Opens an interval.
    ///
    /// It is on disk before any file is changed, so that a turn that a crash cuts short can be undone.
    pub async fn begin(&self, open: &mut Open<'_>, interval: Interval) -> Result<()> {
        let (file, copy) = (self.file(open.conversation), interval.clone());
        *open.interval = Some(interval);
        in_bulk(move || {
            mw_config::replace_file(
                &file,
                &serde_json::to_vec(&copy).cannot("encode a snapshot")?,
            )
        })
        .await
    }
}

/// The record of a turn that has changed nothing yet.
pub fn blank(project: &Path, turn: TurnId, began_at: Timestamp) -> Undoable {
    Undoable {
        turn,
        project: project.to_owned().into(),
        began_at,
        force_reason: None,
        state: UndoState::Done,
        request: None,
        changes: Vec::new(),
    }
}
