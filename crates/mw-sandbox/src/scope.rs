//! What a sandbox may reach, as the daemon has decided it.

use std::path::{Path, PathBuf};

use mw_protocol::{Grants, OsText, ProcessEnv, Proxies};
use serde::{Deserialize, Serialize};

const USUAL_CACHES: &str = ".cache .cargo .npm .yarn .bun/install/cache .local/share/pnpm .gradle .m2 .ivy2 .nuget go/pkg .gem .bundle";

/// Everything that a guard needs.
#[derive(Serialize, Deserialize)]
pub struct SandboxLaunch {
    #[serde(rename = "bounds")]
    pub scope: SandboxScope,
    pub argv: Vec<OsText>,
    /// For the command alone. What runs outside must not get an environment that was made inside.
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    pub nice: u8,
    pub bwrap: PathBuf,
    pub landlock: bool,
    #[serde(rename = "holder")]
    pub namespaces: PathBuf,
    /// The job's cgroup, if its keeper could make that. The guard stays outside.
    #[serde(default)]
    pub cgroup: Option<PathBuf>,
}

/// Paths are absolute and without links.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SandboxScope {
    pub home: PathBuf,
    pub workspace: Option<PathBuf>,
    pub scratch: PathBuf,
    /// The conversation's `/tmp` and overlays are in here.
    pub directory: PathBuf,
    pub moved_caches: Vec<PathBuf>,
    /// Beside the usual masks: our own roots, and what a rule denies reading.
    pub hidden: Vec<PathBuf>,
    /// What a rule denies writing.
    pub frozen: Vec<PathBuf>,
    /// Shown, though it may lie in something hidden, and never writable.
    pub read_only: Vec<PathBuf>,
    /// Where the hidden shell saves its state.
    pub own_file: Option<PathBuf>,
    /// A foreground call may write to git's own directory. A job may not.
    pub may_commit: bool,
    pub grants: Grants,
    /// The user's own, through which granted hosts are reached.
    #[serde(default)]
    pub proxies: Proxies,
}

impl SandboxScope {
    pub fn tmp(&self) -> PathBuf {
        self.directory.join("tmp")
    }

    /// What is written there really changes, as opposed to an overlay.
    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        self.workspace
            .as_deref()
            .into_iter()
            .chain(self.grants.write.iter().map(Path::new))
    }

    /// The user's caches that exist.
    pub fn caches(&self) -> Vec<PathBuf> {
        let usual = USUAL_CACHES.split(' ').map(|name| self.home.join(name));
        let mut caches: Vec<PathBuf> = usual
            .chain(self.moved_caches.clone())
            .filter(|cache| cache.is_dir())
            .map(|cache| mw_policy::resolve(&cache))
            .collect();
        caches.retain(|cache| {
            !self.home.starts_with(cache)
                && !self.writable().any(|writable| cache.starts_with(writable))
        });
        caches.sort();
        caches.dedup_by(|inner, outer| inner.starts_with(outer));
        caches
    }

    /// Where the machine has what a sandbox knows by this path. They differ only in `/tmp`.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        let mut shown = self
            .writable()
            .chain([&*self.home, &self.scratch, &self.directory]);
        match path.strip_prefix("/tmp") {
            Ok(rest) if !shown.any(|place| path.starts_with(place)) => self.tmp().join(rest),
            _ => path.to_owned(),
        }
    }
}
