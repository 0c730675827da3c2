//! The daemon's part in sandboxes: whether they work, and each conversation's namespaces and overlays.

mod namespaces;
mod scope;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use mw_config::Settings;
use mw_protocol::request::SandboxStatus;
use mw_protocol::{ConversationId, Error, RequestId, Result, Sandbox};
use mw_sandbox::namespaces::{SocketKind, disk_bytes, remove_tree};
use mw_sandbox::{SandboxScope, probe};
use mw_store::Record;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use self::namespaces::NamespaceProcess;
pub use self::scope::scope;
use crate::best_effort::OrWarn;
use crate::table::JobTable;
use crate::waiting::off_thread;

/// The namespaces and overlays of every conversation that has used the sandbox.
pub struct Sandboxes {
    settings: Settings,
    table: Arc<JobTable>,
    keeper_program: PathBuf,
    /// The bubblewrap that has passed the probe.
    probed: Mutex<Option<(PathBuf, SandboxStatus)>>,
    in_use: Mutex<HashMap<ConversationId, Use>>,
}

/// Who is busy with one conversation's namespaces.
#[derive(Clone, Default)]
struct Use {
    /// Held while they are made or ended.
    changing: Arc<tokio::sync::Mutex<()>>,
    /// Counts the starts that are under way: each [`ReadySandbox`] has a clone.
    starts: Arc<()>,
}

/// All that a sandbox needs to start. Its namespaces stay for as long as this does.
pub(crate) struct ReadySandbox {
    pub scope: SandboxScope,
    pub bwrap: PathBuf,
    pub namespaces_socket: PathBuf,
    _start: Arc<()>,
}

/// A conversation's `/tmp` and overlays.
pub(crate) struct Leftovers {
    pub conversation: ConversationId,
    pub used_at: SystemTime,
    pub disk_bytes: u64,
}

impl Sandboxes {
    /// `keeper_program` has the sandbox's stages too.
    pub fn new(settings: Settings, table: Arc<JobTable>, keeper_program: PathBuf) -> Self {
        Self {
            settings,
            table,
            keeper_program,
            probed: Mutex::default(),
            in_use: Mutex::default(),
        }
    }

    /// Whether sandboxes work here. A failure is tried again each time, since the user may just have mended it.
    pub async fn status(self: &Arc<Self>) -> SandboxStatus {
        let sandboxes = Arc::clone(self);
        off_thread(move || sandboxes.probe().1).await
    }

    /// Readies a sandbox. Fails unless it can start now: nothing ever runs unsandboxed in its place.
    pub(crate) async fn prepare(
        self: &Arc<Self>,
        conversation: ConversationId,
        sandbox: Sandbox,
    ) -> Result<ReadySandbox> {
        let (sandboxes, in_use) = (Arc::clone(self), self.use_of(conversation));
        let changing = in_use.changing.lock_owned().await;
        off_thread(move || {
            let _changing = changing;
            let (bwrap, status) = sandboxes.probe();
            if let Some(reason) = status.reason {
                return Err(
                    Error::failed(format!("the sandbox does not work here: {reason}"))
                        .hint("`mw doctor` says what to do"),
                );
            }
            let scope = scope(&sandboxes.settings, conversation, &sandbox)?;
            let namespaces = NamespaceProcess::of(sandboxes.settings.roots(), conversation);
            namespaces.expect(&scope, &sandboxes.keeper_program)?;
            std::fs::File::open(&scope.directory)
                .and_then(|directory| directory.set_modified(SystemTime::now()))
                .or_warn("mark a sandbox as used");
            Ok(ReadySandbox {
                scope,
                bwrap: bwrap.unwrap_or_default(),
                namespaces_socket: namespaces.socket,
                _start: in_use.starts,
            })
        })
        .await
    }

    /// A new socket in a conversation's network.
    pub(crate) async fn socket(
        &self,
        conversation: ConversationId,
        kind: SocketKind,
    ) -> io::Result<OwnedFd> {
        let namespaces = NamespaceProcess::of(self.settings.roots(), conversation);
        off_thread(move || namespaces.link()?.socket(kind)).await
    }

    /// Ends a conversation's namespaces, unless a sandbox runs or is about to.
    pub(crate) async fn retire(&self, conversation: ConversationId) {
        if scope::directory(self.settings.roots(), conversation).exists() {
            self.end_namespaces(conversation).await;
        }
    }

    /// Ends all namespaces that are not in use.
    pub(crate) async fn retire_all(&self) {
        for conversation in self.conversations() {
            self.retire(conversation).await;
        }
    }

    /// What each conversation's sandboxes have left on the disk, the longest unused first.
    pub(crate) async fn leftovers(&self) -> Vec<Leftovers> {
        let (conversations, roots) = (self.conversations(), self.settings.roots().clone());
        if conversations.is_empty() {
            return Vec::new();
        }
        let measure = move |conversation| {
            let directory = scope::directory(&roots, conversation);
            Some(Leftovers {
                conversation,
                used_at: directory.metadata().ok()?.modified().ok()?,
                disk_bytes: disk_bytes(&directory),
            })
        };
        let mut all: Vec<_> =
            off_thread(move || conversations.into_iter().filter_map(measure).collect()).await;
        all.sort_by_key(|leftovers| leftovers.used_at);
        all
    }

    /// Removes a conversation's leftovers. Returns whether they could go, which they cannot under a running sandbox.
    pub(crate) async fn remove_leftovers(&self, conversation: ConversationId) -> bool {
        let Some(changing) = self.end_namespaces(conversation).await else {
            return false;
        };
        let roots = self.settings.roots();
        let (directory, trash) = (
            scope::directory(roots, conversation),
            roots.sandboxes_dir().join("trash"),
        );
        let is_moved = mw_config::create_private_dir(&trash)
            .and_then(|()| std::fs::rename(directory, trash.join(RequestId::fresh().0)))
            .is_ok();
        drop(changing);
        if is_moved {
            off_thread(move || remove_tree(&trash)).await;
        }
        is_moved
    }

    /// Ends a conversation's namespaces if it can. No new ones are made while the guard is held.
    async fn end_namespaces(&self, conversation: ConversationId) -> Option<OwnedMutexGuard<()>> {
        let Use { changing, starts } = self.use_of(conversation);
        drop(starts);
        let changing = changing.lock_owned().await;
        let is_inside =
            |record: &Record| record.conversation == conversation && record.work.is_sandboxed();
        let is_starting = Arc::strong_count(&self.in_use.lock().get(&conversation)?.starts) > 1;
        if is_starting || !self.table.unfinished(is_inside).is_empty() {
            return None;
        }
        let namespaces = NamespaceProcess::of(self.settings.roots(), conversation);
        off_thread(move || namespaces.retire().then_some(changing)).await
    }

    fn use_of(&self, conversation: ConversationId) -> Use {
        let mut all = self.in_use.lock();
        all.retain(|_, in_use| {
            Arc::strong_count(&in_use.changing) > 1 || Arc::strong_count(&in_use.starts) > 1
        });
        all.entry(conversation).or_default().clone()
    }

    /// The bubblewrap in use, and whether it works. It may run that program, so it blocks.
    fn probe(&self) -> (Option<PathBuf>, SandboxStatus) {
        let config = self.settings.last_good_config();
        let bwrap = probe::find_bwrap(config.sandbox.bwrap.as_deref());
        let mut probed = self.probed.lock();
        let mut status = match probed.take() {
            Some((passed, status)) if Some(&passed) == bwrap.as_ref() => status,
            _ => probe::probe(&self.keeper_program, bwrap.as_deref()),
        };
        if status.available {
            *probed = bwrap.clone().map(|bwrap| (bwrap, status.clone()));
        }
        status.landlock_files &= config.sandbox.landlock;
        status.landlock_sockets &= config.sandbox.landlock;
        (bwrap, status)
    }

    fn conversations(&self) -> Vec<ConversationId> {
        let directories = std::fs::read_dir(self.settings.roots().sandboxes_dir());
        directories
            .into_iter()
            .flatten()
            .filter_map(|directory| directory.ok()?.file_name().to_str()?.parse().ok())
            .collect()
    }
}
