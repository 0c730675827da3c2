//! Stopping the services of a worktree that has been deleted.
//!
//! The kernel reports no deletion of a directory that some process is still in. So it is the
//! directory's parent that is watched. A dev server may write into the directory while it is being
//! deleted, which leaves part of it. So the links of a linked worktree are watched too.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mw_config::workspace;
use mw_protocol::StoppedBy;
use mw_store::{Record, Store};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Notify;

use crate::best_effort::OrWarn;
use crate::control::Control;
use crate::runner::Stopping;
use crate::table::{JobEvent, JobTable};
use crate::waiting::off_thread;

/// Watches the workspaces in which services run.
pub struct Deletions {
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) control: Arc<Control>,
    /// A service has started or ended.
    pub(crate) changed: Arc<Notify>,
}

/// Each workspace with services. A plain directory, which a build may delete and make again, has no [`Watch`].
type Watched = BTreeMap<PathBuf, Option<Watch>>;

struct Watch {
    descriptors: Vec<i32>,
    inode: u64,
    /// For a linked worktree: its directory in the repository.
    git_directory: Option<PathBuf>,
}

impl Watch {
    fn begin(instance: &OwnedFd, workspace: &Path) -> Option<Self> {
        let parent = workspace
            .parent()
            .filter(|_| workspace::is_marked(workspace))?;
        let (inode, git_directory) = (
            workspace.metadata().ok()?.ino(),
            workspace::git_directory(workspace),
        );
        let mut places = vec![(
            parent.to_owned(),
            WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVE_SELF,
        )];
        if let Some(directory) = &git_directory {
            places.extend(
                [workspace.join(".git"), directory.clone()]
                    .map(|link| (link, WatchFlags::DELETE_SELF)),
            );
        }
        let add = |(path, flags): (PathBuf, WatchFlags)| {
            let added = inotify::add_watch(instance, &path, flags);
            added
                .inspect_err(|error| tracing::warn!("cannot watch {}: {error}", path.display()))
                .ok()
        };
        Some(Self {
            descriptors: places.into_iter().filter_map(add).collect(),
            inode,
            git_directory,
        })
    }

    /// Whether git no longer has this worktree. A repository that has been moved away does not count.
    fn is_unlinked(&self, workspace: &Path) -> bool {
        let is_missing = |path: &Path| matches!(path.try_exists(), Ok(false));
        self.git_directory.as_deref().is_some_and(|directory| {
            let repository = directory.ancestors().nth(2);
            is_missing(&workspace.join(".git"))
                || (is_missing(directory) && repository.is_some_and(Path::exists))
        })
    }
}

impl Deletions {
    /// Runs for as long as the daemon does.
    pub(crate) async fn watch(self: Arc<Self>) {
        let changed = Arc::clone(&self.changed);
        self.table.listen(move |event| {
            if matches!(event, JobEvent::Changed(job) if job.record().is_a_service()) {
                changed.notify_one();
            }
        });
        // A user has few inotify instances, so a daemon without services takes none.
        while self.workspaces().is_empty() {
            self.changed.notified().await;
        }
        self.follow().await.or_warn("watch for deleted worktrees");
    }

    async fn follow(&self) -> io::Result<()> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let instance = Arc::new(events.try_clone()?);
        let (mut events, mut unread) = (Receiver::from_owned_fd_unchecked(events)?, vec![0; 4096]);
        let (mut watched, mut has_events) = (Watched::new(), false);
        let mut stored = self
            .store
            .read(|db| db.watched_workspaces())
            .unwrap_or_default();
        loop {
            let wanted = self.workspaces();
            if has_events || !wanted.iter().eq(watched.keys()) {
                let (instance, marked) = (Arc::clone(&instance), stored.clone());
                let gone;
                (watched, gone) =
                    off_thread(move || review(&instance, watched, wanted, &marked)).await;
                for workspace in &gone {
                    self.stop_services(workspace);
                }
                let marked = watched
                    .iter()
                    .filter(|(_, watch)| watch.is_some())
                    .map(|(workspace, _)| workspace.clone());
                let marked: BTreeSet<PathBuf> = marked.chain(gone).collect();
                if marked != stored {
                    self.store
                        .write(|db| db.set_watched_workspaces(&marked))
                        .or_warn("store the watched worktrees");
                    stored = marked;
                }
            }
            has_events = tokio::select! {
                () = self.changed.notified() => false,
                length = events.read(&mut unread) => length? > 0,
            };
        }
    }

    fn workspaces(&self) -> BTreeSet<PathBuf> {
        let services = self.table.unfinished_jobs(Record::is_a_service);
        services
            .iter()
            .map(|job| job.record().work.workspace().to_owned())
            .collect()
    }

    fn stop_services(&self, workspace: &Path) {
        let services = self.table.unfinished_jobs(|record| {
            record.is_a_service() && record.work.workspace() == workspace
        });
        let reason = format!(
            "its worktree {} was deleted or moved",
            mw_protocol::words::quoted(&workspace.to_string_lossy())
        );
        let stopping = Stopping {
            reason: Some(reason),
            ..Stopping::by(StoppedBy::Daemon)
        };
        let control = Arc::clone(&self.control);
        tokio::spawn(async move {
            control
                .stop_all(&services, stopping)
                .await
                .or_warn("stop the services of a deleted worktree");
        });
    }
}

/// Watches the `wanted` workspaces and no others. Returns them, and those of them that are gone.
/// `marked` are those that were watched before, perhaps by the last daemon.
fn review(
    instance: &OwnedFd,
    mut earlier: Watched,
    wanted: BTreeSet<PathBuf>,
    marked: &BTreeSet<PathBuf>,
) -> (Watched, Vec<PathBuf>) {
    let (mut watched, mut gone) = (Watched::new(), Vec::new());
    for workspace in wanted {
        let known = earlier.remove(&workspace);
        let mut watch = known.unwrap_or_else(|| Watch::begin(instance, &workspace));
        let is_gone = match workspace.metadata() {
            Ok(now) => watch
                .as_ref()
                .is_some_and(|watch| watch.inode != now.ino() || watch.is_unlinked(&workspace)),
            Err(error) => {
                error.kind() == io::ErrorKind::NotFound
                    && (watch.is_some() || marked.contains(&workspace))
            }
        };
        if is_gone {
            gone.push(workspace.clone());
            // It may have been made again, and get new services before the old ones have ended.
            let renewed =
                Watch::begin(instance, &workspace).filter(|watch| !watch.is_unlinked(&workspace));
            earlier.insert(workspace.clone(), std::mem::replace(&mut watch, renewed));
        }
        watched.insert(workspace, watch);
    }
    let in_use: BTreeSet<i32> = watched
        .values()
        .flatten()
        .flat_map(|watch| watch.descriptors.clone())
        .collect();
    for unused in earlier
        .into_values()
        .flatten()
        .flat_map(|watch| watch.descriptors)
    {
        if !in_use.contains(&unused) {
            // The kernel has removed it already if its file is gone.
            let _ = inotify::remove_watch(instance.as_fd(), unused);
        }
    }
    (watched, gone)
}
