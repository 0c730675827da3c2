//! The four directories, and every well-known path below them.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mw_protocol::{Context, ConversationId, Error, Result, WorkId};
use mw_sys::system;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    pub name: &'static str,
    pub path: PathBuf,
    /// The variable that decided the path, or `default`.
    pub decided_by: &'static str,
    /// The variable that moves this root alone.
    pub variable: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roots {
    pub config: Root,
    pub data: Root,
    pub state: Root,
    pub runtime: Root,
}

impl Roots {
    pub fn from_env() -> Result<Self> {
        let uid = rustix::process::geteuid().as_raw();
        let is_ours = |path: &Path| {
            fs::metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == uid)
        };
        let login_runtime =
            || Some(PathBuf::from(format!("/run/user/{uid}"))).filter(|path| is_ours(path));
        let local = PathBuf::from(format!("/var/tmp/meanwhile-{uid}"));
        let resolve = |is_local: bool| {
            let var = |name: &str| match name {
                // After `su` it is someone else's, and after a logout it is gone.
                "XDG_RUNTIME_DIR" => std::env::var_os(name).filter(|path| is_ours(path.as_ref())),
                "XDG_DATA_HOME" if is_local => Some(local.join("data").into()),
                "XDG_STATE_HOME" if is_local => Some(local.join("state").into()),
                _ => std::env::var_os(name),
            };
            Self::resolve(var, std::env::home_dir, login_runtime)
        };
        let usual = resolve(false)?;
        if !usual.is_for_other_machines() {
            return Ok(usual);
        }
        // Anyone may make a name in /var/tmp, so it must be no link, and ours.
        let is_safe = create_private_dir(&local).is_ok() && !local.is_symlink() && is_ours(&local);
        if !is_safe {
            let message = format!(
                "your home is on a network file system, and {} cannot be used instead: it is not a private directory of yours",
                local.display()
            );
            return Err(Error::failed(message).hint("set MW_HOME to a directory on a local disk"));
        }
        let mut roots = resolve(true)?;
        for root in [&mut roots.data, &mut roots.state]
            .into_iter()
            .filter(|root| root.path.starts_with(&local))
        {
            root.decided_by = "a home on the network";
        }
        Ok(roots)
    }

    /// Whether the data root, which the user has not chosen, is on a network file system. A database
    /// that is there already stays in use, on the first machine that has claimed it.
    fn is_for_other_machines(&self) -> bool {
        let is_claimed_elsewhere = || {
            fs::read_to_string(self.machine_file()).is_ok_and(|claim| claim != system::machine())
        };
        !self.data.decided_by.starts_with("MW_")
            && system::is_on_the_network(&self.data.path)
            && (!self.database().exists() || is_claimed_elsewhere())
    }

    /// Four roots in one directory, as `MW_HOME` gives them.
    pub fn under(home: &Path) -> Result<Self> {
        Self::resolve(
            |name| (name == "MW_HOME").then(|| home.into()),
            || None,
            || None,
        )
    }

    fn resolve(
        var: impl Fn(&str) -> Option<OsString>,
        home: impl Fn() -> Option<PathBuf>,
        login_runtime: impl Fn() -> Option<PathBuf>,
    ) -> Result<Self> {
        let path_in = |name| {
            var(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let root = |name, variable, xdg, default: &dyn Fn() -> Option<PathBuf>| -> Result<Root> {
            let (path, decided_by) = if let Some(path) = path_in(variable) {
                (path, variable)
            } else if let Some(all) = path_in("MW_HOME") {
                (all.join(name), "MW_HOME")
            } else if let Some(base) = path_in(xdg).filter(|base| base.is_absolute()) {
                (base.join("meanwhile"), xdg)
            } else {
                let homeless =
                    || Error::failed("cannot find your home directory").hint("set HOME or MW_HOME");
                (default().ok_or_else(homeless)?, "default")
            };
            let path = match (path.strip_prefix("~"), home()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => std::path::absolute(&path).cannot(format_args!("resolve {decided_by}"))?,
            };
            Ok(Root {
                name,
                path,
                decided_by,
                variable,
            })
        };
        let under_home = |path| Some(home()?.join(path).join("meanwhile"));
        let state = root("state", "MW_STATE_DIR", "XDG_STATE_HOME", &|| {
            under_home(".local/state")
        })?;
        Ok(Self {
            config: root("config", "MW_CONFIG_DIR", "XDG_CONFIG_HOME", &|| {
                under_home(".config")
            })?,
            data: root("data", "MW_DATA_DIR", "XDG_DATA_HOME", &|| {
                under_home(".local/share")
            })?,
            // Never /tmp, where another user could take the name first.
            runtime: root("runtime", "MW_RUNTIME_DIR", "XDG_RUNTIME_DIR", &|| {
                Some(
                    login_runtime()
                        .map_or_else(|| state.path.join("runtime"), |base| base.join("meanwhile")),
                )
            })?,
            state,
        })
    }

    pub fn all(&self) -> [&Root; 4] {
        [&self.config, &self.data, &self.state, &self.runtime]
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.path.join("config.toml")
    }

    pub fn projects_file(&self) -> PathBuf {
        self.config.path.join("projects.toml")
    }

    pub fn logins_file(&self) -> PathBuf {
        self.data.path.join("logins.json")
    }

    pub fn models_cache(&self) -> PathBuf {
        self.state.path.join("models.json")
    }

    /// What the providers' lists have said about their models.
    pub fn model_facts_cache(&self) -> PathBuf {
        self.state.path.join("model-facts.json")
    }

    /// The tools that MCP servers had when they were last asked.
    pub fn server_tools_cache(&self) -> PathBuf {
        self.state.path.join("server-tools.json")
    }

    /// The state of a conversation's hidden shell.
    pub fn shell_dir(&self, conversation: ConversationId) -> PathBuf {
        self.runtime.path.join(format!("shells/{conversation}"))
    }

    /// Holds a file for each terminal that has lines waiting, named by its session's id.
    pub fn terminals_dir(&self) -> PathBuf {
        self.runtime.path.join("terminals")
    }

    /// Holds the current session of each other agent that tells only its hooks.
    pub fn sessions_dir(&self) -> PathBuf {
        self.runtime.path.join("sessions")
    }

    /// Holds what the hooks of other agents remember from one run to the next.
    pub fn hooks_dir(&self) -> PathBuf {
        self.runtime.path.join("hooks")
    }

    pub fn database(&self) -> PathBuf {
        self.data.path.join("meanwhile.db")
    }

    /// Locked by the daemon of this data root, whose identity it holds.
    pub fn daemon_lock(&self) -> PathBuf {
        self.data.path.join("daemon.lock")
    }

    /// Names the machine that uses a data root on a network file system.
    pub fn machine_file(&self) -> PathBuf {
        self.data.path.join("machine")
    }

    /// Holds the highest id that a job has had.
    pub fn last_job_file(&self) -> PathBuf {
        self.data.path.join("last-job")
    }

    /// Takes up disk space, which is given back when the disk is full.
    pub fn reserve_file(&self) -> PathBuf {
        self.data.path.join("reserve")
    }

    /// Locked by the process that keeps a login open for the jobs.
    pub fn login_lock(&self) -> PathBuf {
        self.runtime.path.join("login.lock")
    }

    /// Locked by a client while it starts the daemon.
    pub fn start_lock(&self) -> PathBuf {
        self.data.path.join("start.lock")
    }

    /// A link to the daemon's socket, for clients that disagree with it about the runtime root.
    /// It outlives a crash or restart, and goes with `mw daemon stop`.
    pub fn socket_link(&self) -> PathBuf {
        self.data.path.join("daemon.sock")
    }

    /// Each job's journal, script and start request.
    pub fn jobs_dir(&self) -> PathBuf {
        self.data.path.join("jobs")
    }

    /// The files of the ready commands that are being tried.
    pub fn probes_dir(&self) -> PathBuf {
        self.data.path.join("probes")
    }

    /// A plan for each `mw up` that is under way.
    pub fn plans_dir(&self) -> PathBuf {
        self.data.path.join("plans")
    }

    /// What files held before and after each turn.
    pub fn undo_dir(&self) -> PathBuf {
        self.data.path.join("undo")
    }

    pub fn scratches_dir(&self) -> PathBuf {
        self.data.path.join("scratch")
    }

    pub fn scratch(&self, conversation: ConversationId) -> PathBuf {
        self.data.path.join(format!("scratch/{conversation}"))
    }

    pub fn job_log(&self, conversation: ConversationId, job: WorkId) -> PathBuf {
        self.data
            .path
            .join(format!("scratch/{conversation}/jobs/{job}.out"))
    }

    /// Holds each conversation's `/tmp` and overlays, in a directory named by its id.
    pub fn sandboxes_dir(&self) -> PathBuf {
        self.state.path.join("sandboxes")
    }

    pub fn namespaces_dir(&self) -> PathBuf {
        self.runtime.path.join("holders")
    }

    /// Says which daemon crashed last, so that a client can tell a crash from a kill.
    pub fn last_crash(&self) -> PathBuf {
        self.state.path.join("last-crash")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.state.path.join("daemon.log")
    }

    /// The web page's address and token, while it is on.
    pub fn web_file(&self) -> PathBuf {
        self.runtime.path.join("web.json")
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime.path.join("daemon.sock")
    }

    /// The sockets of the links to other machines.
    pub fn links_dir(&self) -> PathBuf {
        self.runtime.path.join("links")
    }

    /// For each workspace that was copied to another machine: the names of the files that were sent.
    pub fn copies_dir(&self) -> PathBuf {
        self.data.path.join("copies")
    }

    pub fn keepers_dir(&self) -> PathBuf {
        self.runtime.path.join("keepers")
    }
}

impl Root {
    /// Creates the root if it is missing, and makes it private to this user.
    pub fn prepare(&self) -> Result<()> {
        let prepare = || {
            create_private_dir(&self.path)?;
            let found = fs::metadata(&self.path)?;
            if found.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other("it belongs to another user"));
            }
            // The sticky bit marks a directory such as /tmp, which is not ours to close to others.
            if found.mode() & 0o1000 != 0 {
                return Err(io::Error::other("it is shared with other users"));
            }
            rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK)?;
            if found.mode() & 0o077 != 0 {
                fs::set_permissions(&self.path, Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        prepare()
            .cannot(format_args!(
                "use {} as the {} directory",
                self.path.display(),
                self.name
            ))
            .map_err(|error| {
                error.hint(format!("fix it, or choose another with {}", self.variable))
            })
    }
}

/// Creates a directory and its missing parents, for this user alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a 0600 file so that a reader finds the old content or the new, never a part.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    // Hooks of several agents may write one file at once.
    let next = path.with_added_extension(format!("{}.next", std::process::id()));
    let replace = || {
        path.parent().map(create_private_dir).transpose()?;
        fs::OpenOptions::new()
            .create(true)
            .write(true)
            .truncate(true)
            .mode(0o600)
            .open(&next)?
            .write_all(bytes)?;
        fs::rename(&next, path)
    };
    replace()
        .inspect_err(|_| drop(fs::remove_file(&next)))
        .cannot(format_args!("write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(vars: &[(&str, &str)], login: Option<&str>) -> [String; 4] {
        let var = |name: &str| {
            vars.iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.into())
        };
        let roots = Roots::resolve(var, || Some("/h".into()), || login.map(PathBuf::from)).unwrap();
        roots
            .all()
            .map(|root| format!("{} {}", root.path.display(), root.decided_by))
    }

    #[test]
    fn defaults_follow_xdg() {
        let vars = [
            ("XDG_DATA_HOME", "/d"),
            ("XDG_CONFIG_HOME", "relative"),
            ("MW_HOME", ""),
        ];
        assert_eq!(
            resolve(&vars, Some("/run/user/7")),
            [
                "/h/.config/meanwhile default",
                "/d/meanwhile XDG_DATA_HOME",
                "/h/.local/state/meanwhile default",
                "/run/user/7/meanwhile default",
            ]
        );
        assert_eq!(
            resolve(&[], None)[3],
            "/h/.local/state/meanwhile/runtime default"
        );
    }

    #[test]
    fn one_roots_variable_beats_mw_home_which_beats_xdg() {
        let vars = [
            ("MW_HOME", "~/mw"),
            ("MW_STATE_DIR", "/s"),
            ("XDG_RUNTIME_DIR", "/r"),
        ];
        assert_eq!(
            resolve(&vars, None),
            [
                "/h/mw/config MW_HOME",
                "/h/mw/data MW_HOME",
                "/s MW_STATE_DIR",
                "/h/mw/runtime MW_HOME"
            ]
        );
    }
}
