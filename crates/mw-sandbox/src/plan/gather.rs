//! From a scope and the state of the machine to a plan.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use mw_policy::{places, resolve};

use super::{Mount, Plan};
use crate::SandboxScope;
use crate::git::{self, Repository};
use crate::survey::{Survey, survey};

/// How many directories are searched in what is writable, and in the rest of the repository.
const MAX_WRITABLE_DIRECTORIES: usize = 5000;
const MAX_NEARBY_DIRECTORIES: usize = 500;
/// Each costs a mount, and bubblewrap takes 9000 arguments.
const MAX_HOME_ENTRIES: usize = 1000;
/// Their tools replace the masked file in them all the time, so these are hidden whole.
const HIDDEN_WHOLE: &str = ".docker .claude .codex .gemini .terraform.d .local/share/fish .local/share/opencode .local/share/atuin";
/// Programs live here on NixOS and Guix.
const KEPT_OF_RUN: [&str; 2] = ["/run/current-system", "/run/opengl-driver"];

pub struct Findings {
    pub plan: Plan,
    /// Files whose mounts come off if someone outside replaces them.
    pub fragile: Vec<PathBuf>,
    pub git_settings: BTreeSet<PathBuf>,
    /// To be removed afterwards.
    pub temporary_file: Option<PathBuf>,
}

/// `overlays` pairs each cache with the namespace process's overlay of it. It waits for those to be
/// mounted, so it is called only after the slow looks at the machine.
pub fn gather(
    scope: &SandboxScope,
    overlays: impl FnOnce() -> io::Result<Vec<(PathBuf, PathBuf)>>,
) -> io::Result<Findings> {
    let mut plan = Plan::default();
    plan.mount("/tmp", Mount::Own(scope.tmp()));
    for (place, mount) in [("/var/tmp", Mount::Temporary), ("/run", Mount::Hidden)] {
        if let Ok(place) = Path::new(place).canonicalize() {
            plan.mount(place, mount);
        }
    }
    // Root may write to these without any capability.
    if rustix::process::geteuid().is_root() {
        for path in ["/proc/sys", "/proc/sysrq-trigger"].into_iter() {
            plan.mount(path, Mount::ReadOnly);
        }
    }
    let resolver = Some(resolve("/etc/resolv.conf".as_ref()))
        .filter(|file| scope.grants.network && file.starts_with("/run"));
    KEPT_OF_RUN
        .iter()
        .map(PathBuf::from)
        .chain(resolver)
        .filter(|path| path.exists())
        .for_each(|path| plan.mount(path, Mount::ReadOnly));
    let masks = masks(scope);
    list_home(&mut plan, &scope.home, &masks);
    let (found, sockets) = (git_survey(scope), listening_sockets());
    let repository = scope
        .workspace
        .as_ref()
        .and_then(|workspace| Repository::of(workspace, &scope.home));
    let (beside, in_other_worktrees) = repository
        .as_ref()
        .map(|own| nearby_secrets(scope, own))
        .unwrap_or_default();
    let git_settings = git::settings(&found);
    let startup = places::startup_places(&scope.home);
    for (cache, overlay) in overlays()? {
        plan.mount(cache, Mount::Own(overlay));
    }
    for path in scope.writable().chain([&*scope.scratch]) {
        // A file that is a mount point cannot be replaced, which is how git and editors write.
        if path.exists() && !plan.is_writable(path) {
            plan.mount(path, Mount::Writable);
        }
    }

    if let Some(Repository { directory, .. }) = repository
        .as_ref()
        .filter(|own| !plan.is_writable(&own.directory))
    {
        plan.mount(
            directory,
            if scope.may_commit {
                Mount::Writable
            } else {
                Mount::ReadOnly
            },
        );
    }
    let frozen_git = found
        .repositories
        .iter()
        .filter(|directory| !scope.may_commit && directory.ends_with(".git"))
        .chain(&git_settings);
    let elsewhere = repository.iter().flat_map(Repository::settings_elsewhere);
    // A project may itself be such a place, as `~/.config/nvim` is.
    let startup = startup
        .into_iter()
        .filter(|place| Some(place) != scope.workspace.as_ref());
    let mut fragile = Vec::new();
    for path in frozen_git
        .chain(&found.startup)
        .map(|path| resolve(path))
        .chain(elsewhere)
        .chain(scope.frozen.clone())
        .chain(startup)
    {
        // Only the user can grant such a place. A grant of a directory above it was not meant for it.
        let covers = |granted: &Path| {
            path == granted || (granted.ends_with(".git") && path.starts_with(granted))
        };
        let is_granted = scope
            .grants
            .write
            .iter()
            .any(|granted| covers(granted.as_ref()));
        if plan.is_writable(&path) && path.exists() && !is_granted {
            fragile.extend(git_settings.get(&path).cloned());
            plan.mount(path, Mount::ReadOnly);
        }
    }

    let secrets = BTreeSet::from_iter(found.secrets.into_iter().chain(beside));
    let secrets = untracked(scope, &secrets, repository.as_ref())?;
    for path in masks.iter().chain(&secrets) {
        fragile.extend(cover(&mut plan, scope, path).then(|| path.clone()));
    }
    // These are not watched, or an edit in one worktree would stop the sandboxes of all others.
    for path in in_other_worktrees.into_iter().chain(sockets) {
        cover(&mut plan, scope, &path);
    }
    let opened = scope
        .grants
        .unmask
        .iter()
        .chain(&scope.grants.sockets)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute() && path.exists());
    for path in opened
        .filter(|path| {
            !is_shown(&plan, path) || path.starts_with("/tmp") && !plan.is_writable(path)
        })
        .collect::<Vec<_>>()
    {
        plan.mount(path, Mount::ReadOnly);
    }
    scope
        .read_only
        .iter()
        .filter(|path| path.exists())
        .for_each(|path| plan.mount(path, Mount::ReadOnly));

    if let Some(file) = &scope.own_file {
        mw_text::log::create_private(file)?;
        plan.mount(file, Mount::Writable);
    }

    let mut temporary_file = None;
    if let Some((file, text)) = repository
        .filter(|_| scope.may_commit)
        .and_then(|own| own.excluding(&secrets))
    {
        let ours = scope
            .directory
            .join(format!("exclude-{}", std::process::id()));
        fs::write(&ours, text)?;
        plan.mount(file, Mount::Cover(ours.clone()));
        temporary_file = Some(ours);
    }
    check_mount_points(&plan, scope)?;
    Ok(Findings {
        plan,
        fragile,
        git_settings,
        temporary_file,
    })
}

/// Surveys git's files in all that is writable, and in the workspace's own repository wherever that is.
pub fn git_survey(scope: &SandboxScope) -> Survey {
    let mut found = survey(scope.writable(), MAX_WRITABLE_DIRECTORIES);
    found.repositories.extend(
        scope
            .workspace
            .as_ref()
            .and_then(|workspace| Repository::of(workspace, &scope.home))
            .map(|own| own.directory),
    );
    found
}

/// The secrets in the read-only parts of a repository: those of its own checkout, and those of its other worktrees.
fn nearby_secrets(scope: &SandboxScope, repository: &Repository) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut checkouts = repository.checkouts();
    checkouts.retain(|top| {
        !scope.home.starts_with(top) && !scope.writable().any(|place| top.starts_with(place))
    });
    let found = survey(
        checkouts.iter().map(PathBuf::as_path),
        MAX_NEARBY_DIRECTORIES,
    );
    found
        .secrets
        .into_iter()
        .map(|path| resolve(&path))
        .filter(|path| path.is_file())
        .partition(|path| path.starts_with(&repository.top))
}

fn masks(scope: &SandboxScope) -> Vec<PathBuf> {
    let whole = HIDDEN_WHOLE
        .split(' ')
        .map(|name| resolve(&scope.home.join(name)));
    let mut masks: Vec<PathBuf> = places::masked_places(&scope.home)
        .into_iter()
        .chain(whole)
        .chain(scope.hidden.clone())
        .collect();
    masks.retain(|path| !is_opened(scope, path));
    masks.sort();
    masks
}

fn is_opened(scope: &SandboxScope, path: &Path) -> bool {
    scope
        .grants
        .unmask
        .iter()
        .chain(&scope.grants.sockets)
        .any(|granted| path == Path::new(granted))
}

/// The home directory is made of its entries, less the masked ones. A mount over a file would come
/// off whenever the shell saves its history, and could not cover a key that is made later.
fn list_home(plan: &mut Plan, home: &Path, masks: &[PathBuf]) {
    let Some(entries) = fs::read_dir(home).ok().filter(|_| home != Path::new("/")) else {
        return;
    };
    plan.mount(home, Mount::Hidden);
    let mut entries: Vec<_> = entries
        .flatten()
        .filter_map(|entry| Some((entry.file_type().ok()?, entry.file_name(), entry.path())))
        .collect();
    entries.sort_by_key(|(kind, name, _)| {
        !kind.is_dir() && !name.as_encoded_bytes().starts_with(b".")
    });
    for (kind, name, path) in entries.into_iter().take(MAX_HOME_ENTRIES) {
        let name = name.to_string_lossy();
        let is_a_secret = kind.is_file()
            && (places::has_masked_name(&name)
                || name.starts_with('.') && name.contains("history"));
        match fs::read_link(&path) {
            _ if is_a_secret || masks.contains(&path) => {}
            Ok(target) => plan.mount(path, Mount::Link(target)),
            Err(_) if kind.is_dir() || kind.is_file() => plan.mount(path, Mount::ReadOnly),
            Err(_) => {}
        }
    }
}

/// Whether the machine's own file is what a sandbox would find at this path.
fn is_shown(plan: &Plan, path: &Path) -> bool {
    match plan.over(path) {
        None | Some((_, Mount::ReadOnly | Mount::Writable)) => true,
        Some((place, Mount::Own(_))) => place != Path::new("/tmp"),
        Some(_) => false,
    }
}

/// Returns whether it took a mount over a file. What does not exist is left alone, since its mount
/// point would be made in the real directory.
fn cover(plan: &mut Plan, scope: &SandboxScope, path: &Path) -> bool {
    let Some(found) = path
        .symlink_metadata()
        .ok()
        .filter(|_| is_shown(plan, path) && !is_opened(scope, path) && is_within_reach(path))
    else {
        return false;
    };
    plan.mount(
        path,
        if found.is_dir() {
            Mount::Hidden
        } else {
            Mount::Cover(scope.directory.join(crate::namespaces::EMPTY_FILE))
        },
    );
    !found.is_dir()
}

/// Root can look into other users' directories out here. Inside it cannot, nor can it mount anything there.
fn is_within_reach(path: &Path) -> bool {
    if !rustix::process::geteuid().is_root() {
        return true;
    }
    let mut groups = rustix::process::getgroups().unwrap_or_default();
    groups.push(rustix::process::getegid());
    let may_search = |found: fs::Metadata| {
        let is_our_group = groups.iter().any(|group| group.as_raw() == found.gid());
        found.uid() == 0 || found.mode() & if is_our_group { 0o010 } else { 0o001 } != 0
    };
    path.ancestors()
        .skip(1)
        .all(|directory| directory.metadata().map_or(true, may_search))
}

/// A file that has been masked stays so, since a sandbox can add it to the index.
fn untracked(
    scope: &SandboxScope,
    secrets: &BTreeSet<PathBuf>,
    repository: Option<&Repository>,
) -> io::Result<Vec<PathBuf>> {
    let mut secrets: Vec<PathBuf> = secrets
        .iter()
        .filter(|path| !is_opened(scope, path))
        .map(|path| resolve(path))
        .filter(|path| path.is_file() && !is_opened(scope, path))
        .collect();
    if secrets.is_empty() {
        return Ok(secrets);
    }
    let list = scope.directory.join("masked");
    let earlier = fs::read(&list).unwrap_or_default();
    let is_new = |path: &&PathBuf| {
        !earlier
            .split(|&byte| byte == 0)
            .any(|known| known == path.as_os_str().as_encoded_bytes())
    };
    let new: Vec<PathBuf> = secrets.iter().filter(is_new).cloned().collect();
    let tracked = repository
        .filter(|_| !new.is_empty())
        .map(|own| own.tracked(&new))
        .unwrap_or_default();
    secrets.retain(|path| !(tracked.contains(path) && new.contains(path)));
    let added: Vec<u8> = new
        .iter()
        .filter(|path| !tracked.contains(path))
        .flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat())
        .collect();
    fs::File::options()
        .create(true)
        .append(true)
        .open(list)?
        .write_all(&added)?;
    Ok(secrets)
}

/// A socket on a read-only mount still accepts connections.
fn listening_sockets() -> BTreeSet<PathBuf> {
    let paths: BTreeSet<String> = mw_sys::system::unix_socket_paths()
        .into_iter()
        .filter(|path| !path.starts_with("/run/") && !path.starts_with("/proc/"))
        .collect();
    paths
        .into_iter()
        .map(|path| resolve(path.as_ref()))
        .filter(|path| {
            path.metadata()
                .is_ok_and(|found| found.file_type().is_socket())
        })
        .collect()
}

/// bubblewrap makes missing mount points, and older versions follow links as they do.
fn check_mount_points(plan: &Plan, scope: &SandboxScope) -> io::Result<()> {
    let tmp = resolve(&scope.tmp());
    let is_in_tmp = |path: &&PathBuf| {
        path.parent()
            .and_then(|parent| plan.over(parent))
            .is_some_and(|(place, _)| place == Path::new("/tmp"))
    };
    for rest in plan
        .iter()
        .map(|(path, _)| path)
        .filter(is_in_tmp)
        .filter_map(|path| path.strip_prefix("/tmp").ok())
    {
        rest.ancestors()
            .map(|part| tmp.join(part))
            .filter(|place| place.is_symlink())
            .take(1)
            .try_for_each(fs::remove_file)?;
        if resolve(&tmp.join(rest)) != tmp.join(rest) {
            return Err(io::Error::other(format!(
                "a link is in the way of /tmp/{}",
                rest.display()
            )));
        }
    }
    Ok(())
}
