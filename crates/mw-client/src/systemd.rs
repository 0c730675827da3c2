//! The daemon under systemd's user manager, where it inherits nothing from whoever needed it first.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mw_config::Roots;
use mw_protocol::{Context, Error, Result};
use mw_sys::socket;

pub const UNIT: &str = "meanwhile.service";
/// Keepers stay in the daemon's cgroup. Neither a restart nor a job that runs out of memory may end the others.
const PROPERTIES: [&str; 3] = ["Type=notify", "KillMode=process", "OOMPolicy=continue"];
const HEADER: &str =
    "# Written by `mw daemon install`. To change it, use `systemctl --user edit meanwhile`.\n";

/// The variables that a daemon is started with.
pub type Environment = [(&'static str, OsString)];

/// The user's systemd manager.
pub struct Manager {
    runtime_dir: PathBuf,
}

impl Manager {
    /// Finds the manager.
    ///
    /// None unless one answers, and would start the daemon where this process lives.
    pub fn find(roots: &Roots) -> Option<Self> {
        let is_set =
            |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
        if is_set("MW_NO_SYSTEMD") || is_set("container") {
            return None;
        }
        let of_the_login = || {
            roots
                .runtime
                .path
                .parent()
                .filter(|_| roots.runtime.decided_by == "default")
        };
        let runtime_dir = std::env::var_os("XDG_RUNTIME_DIR")
            .map(PathBuf::from)
            .filter(|path| {
                path.metadata()
                    .is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
            })
            .or_else(|| of_the_login().map(Path::to_owned))?;
        socket::connect(&runtime_dir.join("systemd/private"))
            .ok()
            .map(|_| Self { runtime_dir })
    }

    /// Returns once the daemon is ready. Unless the installed unit is for these roots, it gets a unit of its own.
    pub fn start(&self, roots: &Roots, daemon: &Path, environment: &Environment) -> Result<()> {
        if is_installed_for(roots) {
            // The manager refuses a unit that has failed several times in a row.
            let _ = self.control(&["reset-failed", UNIT]);
            return self.control(&["start", UNIT]);
        }
        // An earlier daemon's unit lasts as long as its jobs do, so the name must be new.
        let unit = format!("--unit=meanwhile-{}", mw_protocol::RequestId::fresh().0);
        let mut arguments: Vec<OsString> = ["--quiet", "--collect", "--working-directory=/", &unit]
            .map(OsString::from)
            .into();
        arguments.extend(PROPERTIES.map(|property| format!("--property={property}").into()));
        arguments.extend(environment.iter().map(|(name, value)| {
            [OsStr::new(&format!("--setenv={name}=")), value].join(OsStr::new(""))
        }));
        arguments.push(daemon.into());
        self.run("systemd-run", &arguments)
    }

    pub fn control(&self, arguments: &[&str]) -> Result<()> {
        self.run("systemctl", arguments)
    }

    fn run(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<()> {
        let ran = Command::new(program)
            .arg("--user")
            .args(arguments)
            .env("XDG_RUNTIME_DIR", &self.runtime_dir)
            .stdin(Stdio::null())
            .output()
            .cannot(format_args!("run {program}"))?;
        if ran.status.success() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{program} failed: {}",
            String::from_utf8_lossy(&ran.stderr).trim()
        )))
    }
}

pub fn unit_file() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|base| base.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".config")));
    Ok(base
        .ok_or_else(|| Error::failed("cannot find your home directory"))?
        .join("systemd/user")
        .join(UNIT))
}

/// Fails if something that we did not write has the unit's name.
pub fn check_ours(file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok()
        && !std::fs::read(file).is_ok_and(|text| text.starts_with(HEADER.as_bytes()))
    {
        return Err(Error::conflict(format!(
            "{} was not written by meanwhile, so it was left alone",
            file.display()
        ))
        .hint("move it away first"));
    }
    Ok(())
}

pub fn unit(daemon: &Path, roots: &Roots) -> Result<String> {
    let environment: Result<String> = roots.all().into_iter().map(setting).collect();
    Ok(format!(
        "{HEADER}[Unit]\nDescription=meanwhile, background jobs for coding agents\nDocumentation=man:mwd(1)\n\n\
         [Service]\nExecStart={}\n{}\nRestart=on-failure\nWorkingDirectory=/\n{}\n[Install]\nWantedBy=default.target\n",
        quote("", daemon)?,
        PROPERTIES.join("\n"),
        environment?,
    ))
}

fn is_installed_for(roots: &Roots) -> bool {
    let installed = unit_file()
        .ok()
        .and_then(|file| std::fs::read_to_string(file).ok());
    installed
        .zip(setting(&roots.data).ok())
        .is_some_and(|(unit, ours)| unit.contains(&ours))
}

fn setting(root: &mw_config::Root) -> Result<String> {
    Ok(format!(
        "Environment={}\n",
        quote(&format!("{}=", root.variable), &root.path)?
    ))
}

fn quote(prefix: &str, path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .filter(|text| !text.contains(char::is_control));
    let text = text.ok_or_else(|| {
        Error::invalid(format!(
            "a systemd unit cannot contain the path {}",
            mw_protocol::words::quoted(&path.to_string_lossy())
        ))
    })?;
    Ok(format!(
        "\"{prefix}{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    ))
}
