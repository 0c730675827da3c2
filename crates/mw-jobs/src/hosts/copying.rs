//! Copying a workspace to a host, and results back, with `rsync`.
//!
//! Names travel in a file or in rsync's own protocol, and never through a shell. rsync replaces a link that stands where a
//! directory should be, and so writes through none.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use mw_config::Roots;
use mw_protocol::{Error, OsText, Result};

use super::session::{Failure, Session};
use super::ssh::{ANY_NAME, THROUGH_THE_LINK};
use crate::files;
use crate::waiting::in_bulk;

/// The repository's own settings must not make git run a program.
const LIST_FILES: &str =
    "git -c core.fsmonitor=false ls-files -z --cached --others --exclude-standard";
/// A file that has vanished since it was listed is no failure.
const VANISHED: u8 = 24;

impl Session {
    /// Brings a workspace's copy up to date. A file is deleted there only if an earlier copy sent it, so what jobs have built stays.
    pub async fn send(&self, roots: &Roots, workspace: &Path, copy: &Path) -> Result<(), Failure> {
        let _turn = self.sending.lock().await;
        let present = self.list(workspace).await.map_err(Failure::Refused)?;
        let name = copy.file_name().unwrap_or_default().to_string_lossy();
        let manifest = roots
            .copies_dir()
            .join(format!("{name}@{}", self.ssh.host.name));
        let (root, file) = (workspace.to_owned(), manifest.clone());
        let write_the_list = move || {
            let earlier = split(&std::fs::read(&file).unwrap_or_default());
            let listed = to_send(&root, &present, &earlier);
            files::write(&file, &join(&listed)).map(|()| present)
        };
        let present = in_bulk(write_the_list).await.map_err(Failure::Refused)?;
        let mut options = [
            "-lptz",
            "--from0",
            "--delete-missing-args",
            "--force",
            "--files-from",
        ]
        .map(OsText::from)
        .to_vec();
        options.extend([
            manifest.clone().into(),
            workspace.join("").into(),
            format!("{ANY_NAME}:./").into(),
        ]);
        let copy = quoted(copy);
        self.rsync(
            "copy the workspace to",
            format!("mkdir -p {copy} && cd {copy}"),
            options,
        )
        .await?;
        files::write(&manifest, &join(&present)).map_err(Failure::Refused)
    }

    /// Copies the regular files that match from a directory of the host to one here.
    pub async fn fetch(
        &self,
        patterns: &[String],
        from: &Path,
        to: &Path,
        by_agent: bool,
    ) -> Result<(), Failure> {
        let _turn = self.fetching.acquire().await;
        // Hidden files are where settings and hooks are, which would run outside any sandbox.
        let barred = if by_agent {
            "--exclude=.*"
        } else {
            "--exclude=.git"
        };
        let mut options = ["-rtEz", "--prune-empty-dirs", "--info=nonreg0", barred]
            .map(OsText::from)
            .to_vec();
        for pattern in patterns {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let at_the_top = pattern.trim_start_matches("**/");
            for rule in [
                pattern.to_owned(),
                format!("{pattern}/**"),
                at_the_top.to_owned(),
            ] {
                options.push(format!("--include=/{rule}").into());
            }
        }
        options.extend([
            "--include=*/".into(),
            "--exclude=*".into(),
            format!("{ANY_NAME}:./").into(),
            to.join("").into(),
        ]);
        self.rsync(
            "fetch the results from",
            format!("cd {}", quoted(from)),
            options,
        )
        .await
    }

    /// `first` is a line that goes to the right directory on the host.
    async fn rsync(
        &self,
        action: &str,
        first: String,
        options: Vec<OsText>,
    ) -> Result<(), Failure> {
        let far_side = format!("--rsync-path={first} && rsync");
        let argv = ["rsync", "-e", THROUGH_THE_LINK, &far_side]
            .into_iter()
            .map(OsText::from)
            .chain(options);
        let printed = self
            .ssh
            .run(argv.collect())
            .await
            .map_err(Failure::Refused)?;
        let host = &self.ssh.host.name;
        let text = String::from_utf8_lossy(&printed.bytes);
        let error = Error::because(
            format_args!("{action} {host}"),
            mw_protocol::words::shorten(
                &mw_protocol::words::one_line(text.lines().next().unwrap_or_default()),
                300,
            ),
        );
        match printed.status {
            Some(0 | VANISHED) => Ok(()),
            _ if text.contains("rsync: not found") || text.contains("rsync: command not found") => {
                Err(Failure::Refused(
                    error.hint(format!("install rsync here and on {host}")),
                ))
            }
            // rsync's status does not tell a cut link from a failure on the host, but the next request does.
            _ => {
                let caller = mw_protocol::request::Caller::User {
                    terminal: None,
                    cwd: "/".into(),
                };
                self.call(&caller, &mw_protocol::request::Status {}).await?;
                Err(Failure::Refused(error))
            }
        }
    }

    /// What git tracks or does not ignore, also in submodules.
    async fn list(&self, workspace: &Path) -> Result<BTreeSet<PathBuf>> {
        let (mut files, mut repositories) = (BTreeSet::new(), vec![PathBuf::new()]);
        while let Some(below) = repositories.pop() {
            let directory = workspace.join(&below);
            let printed = self
                .ssh
                .read(
                    LIST_FILES.split(' ').map(OsText::from).collect(),
                    &directory,
                )
                .await?;
            if printed.status != Some(0) {
                return Err(Error::invalid(format!("cannot copy {}: git does not list its files", directory.display()))
                    .hint("only a git checkout is copied; `git init` makes one, and `git status` shows what else is wrong"));
            }
            let root = workspace.to_owned();
            let sort = move || {
                let paths = split(&printed.bytes)
                    .into_iter()
                    .map(|path| below.join(path));
                paths.partition::<Vec<_>, _>(|path| {
                    root.join(path).join(".git").exists() && !root.join(path).is_symlink()
                })
            };
            let (nested, plain) = in_bulk(sort).await;
            repositories.extend(nested);
            files.extend(plain);
        }
        Ok(files)
    }
}

/// The paths to give rsync, which deletes those that are missing here.
fn to_send(
    root: &Path,
    present: &BTreeSet<PathBuf>,
    earlier: &BTreeSet<PathBuf>,
) -> BTreeSet<PathBuf> {
    let entry = |path: &PathBuf| {
        let mut so_far = PathBuf::new();
        for part in path {
            so_far.push(part);
            match root.join(&so_far).symlink_metadata() {
                // rsync can delete a missing path only if its parent is there.
                Err(error) => return (error.kind() == io::ErrorKind::NotFound).then_some(so_far),
                // A link has taken a directory's place, and what is behind it may be outside.
                Ok(found) if so_far != *path && !found.is_dir() => return None,
                Ok(_) => {}
            }
        }
        present.contains(path).then_some(so_far)
    };
    present.union(earlier).filter_map(entry).collect()
}

fn split(list: &[u8]) -> BTreeSet<PathBuf> {
    let paths = list
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(|name| Path::new(OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name))));
    paths
        .filter(|path| {
            path.components()
                .all(|part| matches!(part, Component::Normal(_)))
        })
        .map(Path::to_owned)
        .collect()
}

/// The `./` keeps rsync from taking a name that begins with `#` or `;` for a comment.
fn join(paths: &BTreeSet<PathBuf>) -> Vec<u8> {
    paths
        .iter()
        .flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat())
        .collect()
}

/// One word for the host's login shell. fish reads a backslash even between single quotes, so that goes outside them.
fn quoted(path: &Path) -> String {
    let escape = |c: char| match c {
        '\'' | '\\' => format!("'\\{c}'"),
        _ => c.to_string(),
    };
    format!(
        "'{}'",
        path.to_string_lossy()
            .chars()
            .map(escape)
            .collect::<String>()
    )
}
