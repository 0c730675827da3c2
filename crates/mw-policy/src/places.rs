//! What kind of place a path leads to.

use std::cell::OnceCell;
use std::path::{Component, Path, PathBuf};

use crate::PolicyContext;

const MAX_LINKS: usize = 40;

/// Keys, credentials and histories, below the home directory.
const MASKED_IN_HOME: &str = ".ssh .gnupg .aws .azure .kube .docker/config.json .netrc .git-credentials .npmrc .pypirc \
    .pgpass .vault-token .password-store .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml \
    .gradle/gradle.properties .terraform.d/credentials.tfrc.json .cache/huggingface/token .config/gcloud .config/gh \
    .config/glab-cli .config/op .config/rclone .config/git/credentials .claude/.credentials.json .codex/auth.json \
    .gemini/oauth_creds.json .local/share/keyrings .local/share/opencode/auth.json .mozilla .thunderbird .config/chromium \
    .config/google-chrome .config/BraveSoftware .bash_history .zsh_history .histfile .python_history .psql_history \
    .local/share/fish/fish_history .claude.json .pi/agent/auth.json .yarnrc.yml .my.cnf .s3cfg .boto .Xauthority .pki .config/hub \
.config/pip/pip.conf .config/containers/auth.json .config/microsoft-edge .var/app snap/firefox snap/chromium";
const MASKED_IN_SYSTEM: &str = "/etc/shadow /etc/gshadow /etc/ssl/private /run/secrets";
const MASKED_NAMES: &str = ".env .netrc .git-credentials id_rsa id_dsa id_ecdsa id_ed25519";
const ENV_TEMPLATES: &str = "example sample template dist defaults";

/// What runs code later, below the home directory.
const STARTUP_IN_HOME: &str = ".gitconfig .config/git .config/autostart .config/systemd .config/environment.d .config/fish \
    .config/zsh .config/nvim .config/direnv .vimrc .tmux.conf .xinitrc .xprofile .pam_environment .local/bin bin .cargo/bin \
    .cargo/env .local/share/applications";
const STARTUP_IN_SYSTEM: &str = "/etc /var/spool/cron";
/// The same, wherever these occur in a path.
const STARTUP_NAMES: &str = ".git .githooks .husky .envrc .pre-commit-config.yaml .mcp.json .claude .codex .gemini .opencode \
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin .zlogout";
const STARTUP_ENDINGS: &str =
    ".cargo/config .cargo/config.toml .vscode/tasks.json .vscode/settings.json .vscode/launch.json";

/// Whether a word is in a list that spaces separate.
pub fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|item| item == word)
}

/// The absolute path without links, `.` or `..`. What does not exist is kept as written, so a
/// dangling link leads to the file that writing through it would create.
pub fn resolve(path: &Path) -> PathBuf {
    let parts = |path: &Path| {
        path.components()
            .rev()
            .map(|part| PathBuf::from(part.as_os_str()))
            .collect::<Vec<_>>()
    };
    let (mut resolved, mut remaining, mut links) = (PathBuf::from("/"), parts(path), 0);
    while let Some(part) = remaining.pop() {
        match part.components().next() {
            Some(Component::ParentDir) if !is_process_relative(&resolved) => drop(resolved.pop()),
            Some(Component::CurDir) | None => {}
            _ => resolved.push(part),
        }
        if links < MAX_LINKS
            && !is_process_relative(&resolved)
            && let Ok(target) = std::fs::read_link(&resolved)
        {
            links += 1;
            resolved.pop();
            remaining.extend(parts(&target));
        }
    }
    resolved
}

/// Where a path leads as it was written: from `home` if it begins with `~`, and otherwise from `base`.
pub fn absolute(written: &Path, base: &Path, home: &Path) -> PathBuf {
    match written.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => base.join(written),
    }
}

/// Such links lead elsewhere for the command than they do for us.
fn is_process_relative(path: &Path) -> bool {
    [
        "/proc/self",
        "/proc/thread-self",
        "/dev/fd",
        "/dev/stdin",
        "/dev/stdout",
        "/dev/stderr",
    ]
    .iter()
    .any(|base| path.starts_with(base))
}

pub fn has_masked_name(name: &str) -> bool {
    among(name, MASKED_NAMES)
        || name
            .strip_prefix(".env.")
            .is_some_and(|rest| !rest.split('.').any(|part| among(part, ENV_TEMPLATES)))
}

pub fn is_startup_name(name: &str) -> bool {
    name.starts_with('.') && among(name, STARTUP_NAMES)
}

pub fn has_startup_ending(directory: &Path, name: &str) -> bool {
    STARTUP_ENDINGS
        .split(' ')
        .filter_map(|ending| ending.split_once('/'))
        .any(|(parent, file)| file == name && directory.ends_with(parent))
}

/// The masked paths that are known by their place, and not only by their name. They need not exist.
pub fn masked_places(home: &Path) -> Vec<PathBuf> {
    listed(home, &[MASKED_IN_HOME, MASKED_IN_SYSTEM])
}

/// A start-up file is often a link into a directory of dotfiles, where it has another name.
pub fn startup_places(home: &Path) -> Vec<PathBuf> {
    listed(home, &[STARTUP_IN_HOME, STARTUP_IN_SYSTEM, STARTUP_NAMES])
}

fn listed(home: &Path, lists: &[&str]) -> Vec<PathBuf> {
    let home = resolve(home);
    let place = |name: &str| {
        // The links above the home directory are resolved once, and most places have none of their own.
        let mut path = home.clone();
        for part in Path::new(name) {
            path.push(part);
            match path.symlink_metadata() {
                Ok(found) if found.is_symlink() => return resolve(&home.join(name)),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        home.join(name)
    };
    lists
        .iter()
        .flat_map(|list| list.split_ascii_whitespace())
        .map(place)
        .collect()
}

/// What kind of place a path is, for one line. Every method takes a resolved path.
pub(crate) struct Places<'a> {
    setting: &'a PolicyContext,
    masked: OnceCell<Vec<PathBuf>>,
    startup: OnceCell<Vec<PathBuf>>,
}

impl<'a> Places<'a> {
    pub fn new(setting: &'a PolicyContext) -> Self {
        Self {
            setting,
            masked: OnceCell::new(),
            startup: OnceCell::new(),
        }
    }

    /// Reading or writing it touches no file.
    pub fn is_stream(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        among(
            &text,
            "/dev/null /dev/zero /dev/random /dev/urandom /dev/tty /dev/stdin /dev/stdout /dev/stderr",
        ) || text
            .strip_prefix("/dev/fd/")
            .is_some_and(|fd| fd.parse::<u32>().is_ok())
    }

    pub fn is_masked(&self, path: &Path) -> bool {
        if self
            .setting
            .grants
            .unmask
            .iter()
            .any(|granted| path.starts_with(granted))
        {
            return false;
        }
        let in_proc = path.starts_with("/proc")
            && path
                .iter()
                .any(|part| among(&part.to_string_lossy(), "environ mem root cwd fd .."));
        // A Python environment is often a directory named .env.
        let by_name = has_masked_name(&path.file_name().unwrap_or_default().to_string_lossy())
            && !path.is_dir();
        let by_place =
            !self.is_scratch(path) && self.masked().iter().any(|masked| path.starts_with(masked));
        by_name
            || by_place
            || in_proc
            || (path.starts_with("/dev") && !path.starts_with("/dev/shm") && !self.is_stream(path))
    }

    /// Whether it is masked only for being named like `.env`.
    pub fn is_an_env_file(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(".env") && !self.is_masked(&path.with_file_name("plain"))
    }

    /// A masked place somewhere below this directory.
    pub fn masked_below(&self, directory: &Path) -> Option<&PathBuf> {
        self.masked()
            .iter()
            .find(|masked| masked.starts_with(directory) && masked.exists())
    }

    fn startup(&self) -> &[PathBuf] {
        self.startup.get_or_init(|| {
            [
                startup_places(&self.setting.home),
                vec![resolve(&self.setting.own_config)],
            ]
            .concat()
        })
    }

    /// Whether a place that is masked or runs code later lies, or could come to lie, below this directory.
    pub fn has_guarded_below(&self, directory: &Path) -> bool {
        self.masked()
            .iter()
            .chain(self.startup())
            .any(|place| place.starts_with(directory))
    }

    pub fn runs_later(&self, path: &Path) -> bool {
        // A project may itself lie below such a name, as an agent's worktrees do.
        let is_a_worktree = |place: &&Path| {
            place
                .parent()
                .is_some_and(|above| above.ends_with(".claude/worktrees"))
        };
        let project = self.setting.project.as_deref().or(self
            .setting
            .cwd
            .ancestors()
            .find(is_a_worktree));
        let project = project.filter(|project| path.starts_with(project));
        let own_part = project
            .and_then(|project| path.strip_prefix(project).ok())
            .unwrap_or(path);
        own_part
            .iter()
            .any(|part| among(&part.to_string_lossy(), STARTUP_NAMES))
            || STARTUP_ENDINGS
                .split(' ')
                .any(|ending| path.ends_with(ending))
            || self.startup().iter().any(|place| {
                path.starts_with(place)
                    && !project.is_some_and(|project| project.starts_with(place))
            })
    }

    pub fn is_job_log(&self, path: &Path) -> bool {
        path.starts_with(resolve(&self.setting.scratch).join("jobs"))
    }

    /// Whether a path is in the project or in `$SCRATCH`.
    pub fn is_workspace(&self, path: &Path) -> bool {
        self.is_scratch(path)
            || self
                .setting
                .project
                .as_ref()
                .is_some_and(|project| path.starts_with(project))
    }

    /// Whether a path is in the workspace, or below a standing grant to write.
    pub fn is_workspace_or_granted(&self, path: &Path) -> bool {
        let granted = &self.setting.grants.write;
        self.is_workspace(path) || granted.iter().any(|granted| path.starts_with(granted))
    }

    /// Losing it would cost the user far more than a project: the home directory, what is
    /// directly in it or above it, and the system's own directories.
    pub fn is_vital(&self, path: &Path) -> bool {
        let home = resolve(&self.setting.home);
        let is_system = ["/bin", "/boot", "/etc", "/lib", "/sbin", "/usr"]
            .iter()
            .any(|system| path.starts_with(system));
        home.starts_with(path)
            || path.components().count() <= 2
            || (path.parent() == Some(&home) && path.is_dir())
            || is_system
    }

    fn is_scratch(&self, path: &Path) -> bool {
        self.setting
            .tmp
            .iter()
            .chain([&self.setting.scratch])
            .any(|own| path.starts_with(resolve(own)))
    }

    fn masked(&self) -> &[PathBuf] {
        self.masked.get_or_init(|| {
            let mut places = masked_places(&self.setting.home);
            places.extend(self.setting.own_roots.iter().map(|root| resolve(root)));
            places
        })
    }
}
