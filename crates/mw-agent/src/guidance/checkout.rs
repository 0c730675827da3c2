//! The git checkout in which a prompt is typed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mw_config::text_file::{self, Links};
use mw_jobs::tether::Tethers;
use mw_protocol::{OsText, ProcessEnv, words};

/// A repository that the agent has written could otherwise make a plain `git status` run a command.
pub const CAREFUL_GIT: (&str, &str) = (
    "GIT_CONFIG_PARAMETERS",
    "'safe.bareRepository=explicit' 'core.fsmonitor=false'",
);
/// In a checkout that takes longer, the model does without.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STATUS_BYTES: u64 = 16 << 10;
const MAX_STATUS_LINES: usize = 30;

/// Where a prompt was typed.
pub struct Directory {
    /// Without links.
    pub path: PathBuf,
    /// The top of the checkout that it lies in.
    pub checkout: Option<PathBuf>,
}

impl Directory {
    /// It may block.
    pub fn find(cwd: &Path) -> std::io::Result<Self> {
        let path = cwd.canonicalize()?;
        let checkout = path
            .ancestors()
            .find(|directory| directory.join(".git").exists());
        Ok(Self {
            checkout: checkout.map(Path::to_owned),
            path,
        })
    }

    /// The top of its checkout or of its project, whichever is higher. Otherwise the directory itself.
    pub fn root<'a>(&'a self, project: Option<&'a Path>) -> &'a Path {
        let tops = [self.checkout.as_deref(), project]
            .into_iter()
            .flatten()
            .filter(|top| self.path.starts_with(top));
        tops.min_by_key(|top| top.as_os_str().len())
            .unwrap_or(&self.path)
    }

    /// The branch that is checked out. It reads git's own file, which takes far less than running git. It may block.
    pub fn branch(&self) -> Option<String> {
        let read = |file: &Path| text_file::read(file, Links::Follow).ok().flatten();
        let checkout = self.checkout.as_ref()?;
        // In a worktree, `.git` is a file that names the directory.
        let named = read(&checkout.join(".git"))
            .and_then(|text| Some(text.strip_prefix("gitdir:")?.trim().to_owned()));
        let head = read(
            &checkout
                .join(named.as_deref().unwrap_or(".git"))
                .join("HEAD"),
        )?;
        // A repository that keeps its references in tables has only a placeholder there.
        Some(head.trim().strip_prefix("ref: refs/heads/")?.to_owned())
            .filter(|branch| branch != ".invalid")
    }

    /// The start of what `git status` says. None outside a checkout, and if git fails or is slow.
    pub async fn status(&self, tethers: &Tethers, terminal: &ProcessEnv) -> Option<String> {
        let mut process_env = ProcessEnv {
            cwd: self.checkout.clone()?.into(),
            ..terminal.clone()
        };
        process_env.set_var(CAREFUL_GIT.0, CAREFUL_GIT.1);
        let command = "git --no-optional-locks status --porcelain --branch --no-ahead-behind --ignore-submodules=dirty";
        let argv: Vec<OsText> = command.split(' ').map(OsText::from).collect();
        let printed = tethers
            .output(&argv, &process_env, MAX_STATUS_BYTES, STATUS_TIMEOUT)
            .await
            .ok()?;
        let printed = String::from_utf8_lossy(&printed);
        let mut lines: Vec<String> = printed
            .lines()
            .map(|line| words::one_line(&words::shorten(line, 200)))
            .collect();
        if lines.len() > MAX_STATUS_LINES {
            lines.splice(MAX_STATUS_LINES.., ["… and more".to_owned()]);
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
