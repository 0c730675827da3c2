//! Copying a workspace to a host, and results back, with `rsync`.
//!
//! Names travel in a file or in rsync's own protocol, and never through a shell. rsync replaces a link that stands where a
//! directory should be, and so writes through none.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use mw_config::Roots;
use mw_protocol::{Context, Error, OsText, Result};

use super::session::{Failure, Session};
use super::ssh::{ANY_NAME, THROUGH_THE_LINK, quoted};
use crate::best_effort::unless_missing;
use crate::files;
use crate::waiting::in_bulk;

/// The repository's own settings must not make git run a program.
const LIST_FILES: &str =
    "git -c core.fsmonitor=false ls-files -z --cached --others --exclude-standard";
/// A file that has vanished since it was listed is no failure.
const VANISHED: u8 = 24;

/// A directory on the host and one here, and the path below both from which patterns count.
pub struct Ends<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
    pub below: &'a Path,
}

impl Session {
    /// Brings a workspace's copy up to date. A file is deleted there only if an earlier copy sent it, so what jobs have built stays.
    pub async fn send(&self, roots: &Roots, workspace: &Path, copy: &Path) -> Result<(), Failure> {
        let _turn = self.sending.lock().await;
        let present = self.list(workspace).await.map_err(Failure::Refused)?;
        let name = copy.file_name().unwrap_or_default().to_string_lossy();
        let manifest = roots
            .copies_dir()
            .join(format!("{name}@{}", self.ssh.host.name));
        let (skeleton, gone_list, list) = (
            self.ssh.directory.join("skeleton"),
            self.ssh.directory.join("gone"),
            self.ssh.directory.join("list"),
        );
        let (root, paths) = (
            workspace.to_owned(),
            [&manifest, &skeleton, &gone_list, &list].map(PathBuf::clone),
        );
        let write_the_lists = move || {
            let [manifest, skeleton, gone_list, list] = paths;
            let earlier = split(&std::fs::read(&manifest).unwrap_or_default());
            let present: BTreeSet<PathBuf> = present
                .into_iter()
                .filter(|path| is_inside(&root, path))
                .collect();
            let gone: BTreeSet<PathBuf> = earlier
                .iter()
                .filter(|path| !present.contains(*path) && !is_inside(&root, path))
                .cloned()
                .collect();
            // rsync deletes a file that is missing here only if its directory is there, so that is made, empty.
            unless_missing(std::fs::remove_dir_all(&skeleton))
                .and_then(|()| {
                    gone.iter()
                        .try_for_each(|path| files::create_parent(&skeleton.join(path)))
                })
                .cannot("list the deleted files")?;
            files::write(&gone_list, &join(&gone))?;
            files::write(&list, &join(&present))?;
            // If the copy is cut short, any of these may be there.
            files::write(&manifest, &join(&(&present | &gone)))
                .map(|()| (present, !gone.is_empty()))
        };
        let (present, has_deletions) = in_bulk(write_the_lists).await.map_err(Failure::Refused)?;
        let pass = async |options: [&str; 2], list: &Path, source: &Path| {
            let mut options = [options[0], options[1], "--from0", "--files-from"]
                .map(OsText::from)
                .to_vec();
            options.extend([
                list.to_owned().into(),
                source.join("").into(),
                format!("{ANY_NAME}:./").into(),
            ]);
            self.rsync(
                "copy the workspace to",
                format!("mkdir -p {0} && cd {0}", quoted(copy)),
                options,
            )
            .await
        };
        if has_deletions {
            pass(["-d", "--delete-missing-args"], &gone_list, &skeleton).await?;
        }
        pass(["-lptz", "--force"], &list, workspace).await?;
        files::write(&manifest, &join(&present)).map_err(Failure::Refused)
    }

    /// Copies the regular files that match from a directory of the host to one here.
    pub async fn fetch(
        &self,
        patterns: &[String],
        Ends { from, to, below }: Ends<'_>,
        by_agent: bool,
    ) -> Result<(), Failure> {
        let _turn = self.fetching.acquire().await;
        // Hidden files are where settings and hooks are, which would run outside any sandbox.
        let barred = if by_agent {
            "--exclude=.*"
        } else {
            "--exclude=.git"
        };
        let mut options = [
            "-rtEz",
            "--prune-empty-dirs",
            "-ii",
            "--out-format=%i",
            barred,
        ]
        .map(OsText::from)
        .to_vec();
        let literal = |c: char| match c {
            '*' | '?' | '[' | '\\' => format!("[\\{c}]"),
            _ => c.to_string(),
        };
        let below: String = below
            .join("")
            .to_string_lossy()
            .chars()
            .map(literal)
            .collect();
        for pattern in patterns {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let at_the_top = pattern.trim_start_matches("**/");
            for rule in [
                pattern.to_owned(),
                format!("{pattern}/**"),
                at_the_top.to_owned(),
            ] {
                options.push(format!("--include=/{below}{rule}").into());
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
        .and_then(|listed| {
            // Each file that matches has a line such as `>f+++++++++`, also if it has not changed.
            if listed.lines().any(|line| line.get(1..2) == Some("f")) {
                return Ok(());
            }
            let patterns: Vec<String> = patterns
                .iter()
                .map(|pattern| mw_protocol::words::quoted(pattern))
                .collect();
            Err(Failure::Refused(Error::failed(format!(
                "nothing was fetched, since no file matches {}",
                patterns.join(" or ")
            ))))
        })
    }

    /// Returns what rsync has printed. `first` is a line that goes to the right directory on the host.
    async fn rsync(
        &self,
        action: &str,
        first: String,
        options: Vec<OsText>,
    ) -> Result<String, Failure> {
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
                &mw_protocol::words::one_line(
                    text.lines()
                        .find(|line| line.contains(": "))
                        .unwrap_or_default(),
                ),
                300,
            ),
        );
        match printed.status {
            Some(0 | VANISHED) => Ok(text.into_owned()),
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

/// Whether a path exists, and not behind a link that has taken a directory's place. What is behind one may be outside.
fn is_inside(root: &Path, path: &Path) -> bool {
    let found = |path: &Path| root.join(path).symlink_metadata();
    let mut directories = path
        .ancestors()
        .skip(1)
        .filter(|above| !above.as_os_str().is_empty());
    found(path).is_ok() && directories.all(|above| found(above).is_ok_and(|above| above.is_dir()))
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
