//! Git's own files. Some of them make the user's next `git status` run a command.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mw_policy::resolve;
use mw_protocol::words;

use crate::survey::Survey;

const SETTINGS: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// What `git init` and `git clone` write. A subsection's name is left out.
const HARMLESS_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks \
    core.worktree extensions.objectformat remote.url remote.fetch remote.tagopt branch.remote branch.merge user.name user.email \
    core.autocrlf core.sparsecheckout core.sparsecheckoutcone extensions.worktreeconfig index.sparse init.defaultbranch pull.rebase \
    pull.ff push.default commit.gpgsign submodule.url submodule.active";
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_NAMED: usize = 5;

/// The repository that a workspace belongs to.
pub struct Repository {
    pub top: PathBuf,
    /// For a worktree, the directory that it shares with the others. It may lie outside the workspace.
    pub directory: PathBuf,
}

impl Repository {
    /// A sandbox may have written the pointer, so the directory that it names must point back.
    pub fn of(workspace: &Path, home: &Path) -> Option<Self> {
        let top = workspace
            .ancestors()
            .take_while(|top| !home.starts_with(top))
            .find(|top| top.join(".git").symlink_metadata().is_ok())?;
        let own = top.join(".git");
        let found = |directory: &Path| {
            Some(Self {
                top: top.to_owned(),
                directory: directory.to_owned(),
            })
        };
        if own.symlink_metadata().ok()?.is_dir() {
            return found(&own);
        }
        let target = target_of(&own).filter(|target| !target.starts_with(workspace))?;
        if target.parent()?.ends_with("worktrees")
            && resolve(&target.join(read(&target.join("gitdir"))?.trim())) == own
        {
            return found(target.parent()?.parent()?);
        }
        let is_its_submodule = entries(&read(&target.join("config"))?)
            .any(|(key, value)| key == "core.worktree" && resolve(&target.join(value)) == top);
        found(&target).filter(|_| is_its_submodule)
    }

    /// The top directories of all its worktrees, its own among them.
    pub fn checkouts(&self) -> BTreeSet<PathBuf> {
        let pointer = |entry: fs::DirEntry| {
            let own = entry.path();
            Some(resolve(&own.join(read(&own.join("gitdir"))?.trim())))
        };
        let linked = fs::read_dir(self.directory.join("worktrees"))
            .into_iter()
            .flatten()
            .filter_map(|entry| pointer(entry.ok()?));
        linked
            .chain([self.directory.clone()])
            .filter(|git| git.ends_with(".git"))
            .filter_map(|git| Some(git.parent()?.to_owned()))
            .chain([self.top.clone()])
            .collect()
    }

    /// Those of these files that are in the index, with some content.
    pub fn tracked(&self, files: &[PathBuf]) -> Vec<PathBuf> {
        let listed = Command::new("git")
            .args([
                "-c",
                "core.fsmonitor=false",
                "--literal-pathspecs",
                "ls-files",
                "-z",
                "--stage",
                "--",
            ])
            .args(files.iter().filter(|file| file.starts_with(&self.top)))
            .current_dir(&self.top)
            .env("PATH", mw_sys::programs::SYSTEM_PATH)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .output();
        // The empty blob, by SHA-1 and by SHA-256, is what `git add` makes of a masked file.
        let has_content =
            |about: &str| !about.contains(" e69de29bb2d1") && !about.contains(" 473a0f4c3be8");
        let listed =
            String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default())
                .into_owned();
        listed
            .split('\0')
            .filter_map(|line| line.split_once('\t'))
            .filter(|(about, _)| has_content(about))
            .map(|(_, name)| self.top.join(name))
            .collect()
    }

    /// Its `info/exclude`, and a text for it that keeps `git add` from committing masked files as empty ones.
    pub fn excluding(&self, masked: &[PathBuf]) -> Option<(PathBuf, String)> {
        let escaped = |c: char| {
            [(!c.is_alphanumeric() && c != '/').then_some('\\'), Some(c)]
                .into_iter()
                .flatten()
        };
        let names = masked
            .iter()
            .filter_map(|file| file.strip_prefix(&self.top).ok()?.to_str());
        let added: String = names
            .map(|name| format!("\n/{}", name.chars().flat_map(escaped).collect::<String>()))
            .collect();
        let file = Some(self.directory.join("info/exclude"))
            .filter(|file| !added.is_empty() && resolve(file) == *file)?;
        read(&file).map(|own| (file, own + &added))
    }

    /// Hooks and further configuration that it keeps among the project's own files.
    pub fn settings_elsewhere(&self) -> Vec<PathBuf> {
        let place = |(key, value): (String, &str)| match key.as_str() {
            "core.hookspath" => Some(resolve(&self.top.join(value))),
            "include.path" | "includeif.path" => Some(resolve(&self.directory.join(value))),
            _ => None,
        };
        entries(&read(&self.directory.join("config")).unwrap_or_default())
            .filter_map(place)
            .collect()
    }
}

/// Every file and directory that decides what git runs, in these repositories and their submodules and worktrees.
pub fn settings(survey: &Survey) -> BTreeSet<PathBuf> {
    let (mut found, mut queue) = (
        BTreeSet::from_iter(survey.pointers.clone()),
        survey.repositories.clone(),
    );
    let below = |directory: PathBuf| {
        fs::read_dir(directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.path())
    };
    for _ in 0..1000 {
        let Some(directory) = queue.pop() else { break };
        if directory.join("HEAD").exists() || survey.repositories.contains(&directory) {
            found.extend(
                SETTINGS
                    .iter()
                    .map(|name| directory.join(name))
                    .filter(|path| path.symlink_metadata().is_ok()),
            );
            queue
                .extend(below(directory.join("modules")).chain(below(directory.join("worktrees"))));
        } else {
            // A submodule's name may have slashes.
            queue.extend(below(directory));
        }
    }
    found
}

/// Renames the settings that are new and could run something. Returns a note if there were any.
pub fn quarantine(before: &BTreeSet<PathBuf>, now: &Survey) -> Option<String> {
    let put_aside = |path: &&PathBuf| {
        let free = (0..100).map(|number| {
            path.with_added_extension(format!(
                "quarantined{}",
                if number > 0 {
                    number.to_string()
                } else {
                    String::new()
                }
            ))
        });
        free.into_iter()
            .find(|name| name.symlink_metadata().is_err())
            .is_some_and(|name| fs::rename(path, name).is_ok())
    };
    let planted: Vec<String> = settings(now)
        .difference(before)
        .filter(|path| !is_harmless(path, now))
        .filter(put_aside)
        .map(|path| words::quoted(&path.to_string_lossy()))
        .collect();
    let named = planted[..planted.len().min(MAX_NAMED)].join(", ");
    (!planted.is_empty()).then(|| format!("it left {} that could run code outside the sandbox, now renamed to *.quarantined: {named}", words::count(planted.len(), "git setting")))
}

fn is_harmless(path: &Path, survey: &Survey) -> bool {
    let is_surveyed = |directory: &Path| {
        survey.repositories.iter().any(|repository| {
            directory.strip_prefix(repository).is_ok_and(|rest| {
                rest.iter()
                    .next()
                    .is_none_or(|first| first == "modules" || first == "worktrees")
            })
        })
    };
    match path.file_name().and_then(|name| name.to_str()) {
        _ if path.is_symlink() => false,
        Some("hooks") => fs::read_dir(path).is_ok_and(|hooks| {
            hooks.flatten().all(|hook| {
                hook.path()
                    .extension()
                    .is_some_and(|ending| ending == "sample")
            })
        }),
        Some("commondir") => {
            path.ancestors()
                .nth(2)
                .is_some_and(|above| above.ends_with("worktrees") && is_surveyed(above))
                && read(path).is_some_and(|text| text.trim() == "../..")
        }
        Some(".git") => target_of(path).is_some_and(|target| is_surveyed(&target)),
        _ => read(path).is_some_and(|text| {
            !text.contains("::")
                && entries(&text).all(|(key, _)| mw_policy::places::among(&key, HARMLESS_KEYS))
        }),
    }
}

fn target_of(pointer: &Path) -> Option<PathBuf> {
    Some(resolve(
        &pointer
            .parent()?
            .join(read(pointer)?.strip_prefix("gitdir:")?.trim()),
    ))
}

/// A configuration's keys and values. A line that is not plain gives a key that matches nothing.
fn entries(config: &str) -> impl Iterator<Item = (String, &str)> {
    let mut section = String::new();
    config
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        .filter_map(move |line| {
            match line
                .strip_prefix('[')
                .and_then(|line| line.strip_suffix(']'))
                .filter(|header| !header.contains(']'))
            {
                Some(header) => {
                    section = header.split(' ').next().unwrap_or_default().to_lowercase();
                    None
                }
                None if line.ends_with('\\') => Some((String::new(), line)),
                None => {
                    let (key, value) = line.split_once('=').unwrap_or((line, ""));
                    Some((
                        format!("{section}.{}", key.trim().to_lowercase()),
                        value.trim().trim_matches('"'),
                    ))
                }
            }
        })
}

/// None for a link, a FIFO and whatever else a sandbox may have put there, and for a file that is too long.
fn read(path: &Path) -> Option<String> {
    let file = fs::File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    file.metadata()
        .ok()
        .filter(|about| about.is_file() && about.len() <= MAX_FILE_BYTES)?;
    let mut text = String::new();
    file.take(MAX_FILE_BYTES)
        .read_to_string(&mut text)
        .ok()
        .map(|_| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_git_itself_writes_is_harmless() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config");
        for (text, expected) in [
            (
                "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = /a\n",
                true,
            ),
            ("[core]\n\tFsMonitor = x\n", false),
            ("[core] fsmonitor = x [user]\n", false),
            ("[core]\nbare = \\\n[remote]\nurl = x\n", false),
            ("[remote \"a\"]\nurl = ext::sh\n", false),
            ("[include]\npath = x\n", false),
        ] {
            fs::write(&path, text).unwrap();
            assert_eq!(is_harmless(&path, &Survey::default()), expected, "{text}");
        }
    }
}
