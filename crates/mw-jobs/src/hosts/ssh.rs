//! Running the system's `ssh`, and saying what its failures mean.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mw_config::create_private_dir;
use mw_protocol::{Context, Error, ErrorKind, OsText, ProcessEnv, RequestId, Result, words};
use mw_store::Host;
use tokio::net::UnixStream;

use crate::best_effort::{OrWarn, unless_missing};
use crate::helper::{Errors, Printed, in_a_shell, with_status};
use crate::tether::{Tethered, Tethers};

/// Below the home directory of a host that lacked our programs.
const INSTALL_DIR: &str = ".local/lib/meanwhile";
/// Nobody could answer a question, and the forwards and commands of the user's own sessions are not wanted.
const OPTIONS: [&str; 8] = [
    "-T",
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",
    "-oRemoteCommand=none",
    "-oControlPersist=no",
    "-oConnectTimeout=10",
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=2",
];
/// An `ssh` that goes through the open connection, or fails. It needs no name, so it is given [`ANY_NAME`].
pub const THROUGH_THE_LINK: &str =
    "ssh -F /dev/null -S ./control -oProxyCommand=false -oBatchMode=yes";
pub const ANY_NAME: &str = "link";
/// A copy may take long, and `ssh` ends it if the link is cut.
const HELPER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Runs helpers for one connection, in a private directory. Sockets there are named by relative paths, which are
/// short and need no quoting.
pub struct Ssh {
    tethers: Tethers,
    pub host: Host,
    pub directory: PathBuf,
}

impl Ssh {
    pub fn new(tethers: Tethers, host: Host, links_dir: &Path) -> Result<Self> {
        let directory = links_dir.join(RequestId::fresh().0);
        create_private_dir(&directory).cannot(format_args!("create {}", directory.display()))?;
        Ok(Self {
            tethers,
            host,
            directory,
        })
    }

    /// Logs in, and runs `mw link` in a login shell. All else goes through this connection.
    pub fn connect(&self) -> Result<(Tethered, UnixStream)> {
        let script = format!(
            r#"MW_PROGRAM=$HOME/{INSTALL_DIR}/mw; [ -x "$MW_PROGRAM" ] || MW_PROGRAM=mw; export MW_PROGRAM; case $SHELL in *csh|"") shell=sh;; *) shell=$SHELL;; esac; exec "$shell" -l -c "exec env \"\$MW_PROGRAM\" link""#
        );
        let argv = self.login(&["-oControlMaster=yes", "-S./control"], &script);
        self.tethers
            .spawn(
                &with_status(Errors::Included, argv),
                &self.process_env(&self.directory),
            )
            .cannot("run ssh")
    }

    /// Runs a helper in the connection's directory.
    pub async fn run(&self, argv: Vec<OsText>) -> Result<Printed> {
        self.output(Errors::Included, argv, &self.directory).await
    }

    /// Runs a helper whose output is data, and so must not be mixed with its warnings.
    pub async fn read(&self, argv: Vec<OsText>, directory: &Path) -> Result<Printed> {
        self.output(Errors::Dropped, argv, directory).await
    }

    /// Fails unless our programs were built for a machine like the host.
    pub async fn check_architecture(&self) -> Result<()> {
        let printed = self.run(self.login(&["-Snone"], "uname -sm")).await?;
        if printed.status != Some(0) {
            return Err(self.failure(&printed));
        }
        let ours = format!(
            "Linux {}",
            rustix::system::uname().machine().to_string_lossy()
        );
        if printed.detail().ends_with(&ours) {
            return Ok(());
        }
        Err(Error::conflict(format!("{} has no mw that is new enough, and this machine's cannot be copied there: it is built for {ours}, and the host says {}", self.host.name, words::quoted(&printed.detail())))
            .hint("install meanwhile there, so that a login shell finds `mw`"))
    }

    /// Copies our programs to the host. `mw` goes last, since it is the one that is looked for.
    pub async fn install(&self) -> Result<()> {
        for program in [mw_keeper::PROGRAM, "mwd", "mw"] {
            let script = format!(
                r#"mkdir -p "$HOME/{INSTALL_DIR}" && cd "$HOME/{INSTALL_DIR}" && cat >{program}.new && chmod 755 {program}.new && [ "$(wc -c <{program}.new)" -eq SIZE ] && mv {program}.new {program}"#
            );
            let file = self.tethers.keeper_program.with_file_name(program);
            let size = file
                .metadata()
                .cannot(format_args!("read {}", file.display()))?
                .len();
            let mut argv = vec![file.into()];
            argv.extend(self.login(&["-Snone"], &script.replace("SIZE", &size.to_string())));
            let printed = self
                .run(in_a_shell(r#"file=$1; shift; exec "$@" <"$file""#, argv))
                .await?;
            if printed.status != Some(0) {
                return Err(Error::because(
                    format_args!("copy {program} to {}", self.host.name),
                    printed.detail(),
                ));
            }
        }
        Ok(())
    }

    /// Why a login has ended before it was of use.
    pub fn failure(&self, printed: &Printed) -> Error {
        explain(&self.host.name, printed)
    }

    /// An `ssh` that logs in itself. `script` has no single quote, so that any login shell passes it to `sh` as it is.
    fn login(&self, options: &[&str], script: &str) -> Vec<OsText> {
        invocation(
            &self.host,
            &[&OPTIONS, options].concat(),
            &format!("sh -c '{script}'"),
        )
    }

    async fn output(&self, errors: Errors, argv: Vec<OsText>, directory: &Path) -> Result<Printed> {
        crate::helper::run(
            &self.tethers,
            errors,
            argv,
            &self.process_env(directory),
            HELPER_TIMEOUT,
        )
        .await
    }

    fn process_env(&self, directory: &Path) -> ProcessEnv {
        ProcessEnv {
            cwd: directory.to_owned().into(),
            env: self.host.variables.iter().cloned().collect(),
            umask: 0o022,
            open_files: None,
            state: Default::default(),
        }
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        unless_missing(std::fs::remove_dir_all(&self.directory)).or_warn("remove a link's sockets");
    }
}

/// A command line that runs the host's `mw` with these arguments, in a login of its own.
pub fn running_mw(host: &Host, arguments: &[String], with_a_terminal: bool) -> Vec<OsText> {
    let script = format!(
        r#"mw=$HOME/{INSTALL_DIR}/mw; PATH=$PATH:$HOME/.local/bin:$HOME/.cargo/bin; [ -x "$mw" ] || mw=mw; exec "$mw" "$@""#
    );
    let words: Vec<String> = arguments.iter().map(|word| quoted(word.as_ref())).collect();
    let options = [
        "-oRemoteCommand=none",
        if with_a_terminal { "-t" } else { "-T" },
    ];
    invocation(
        host,
        &options,
        &format!("sh -c '{script}' sh {}", words.join(" ")),
    )
}

fn invocation(host: &Host, options: &[&str], command: &str) -> Vec<OsText> {
    let config = host
        .ssh_config
        .iter()
        .flat_map(|file| ["-F".into(), file.clone()]);
    let rest = [options, &["--", &host.name, command]].concat();
    [OsText::from("ssh")]
        .into_iter()
        .chain(config)
        .chain(rest.into_iter().map(OsText::from))
        .collect()
}

/// One word for the host's login shell. fish reads a backslash even between single quotes, so that goes outside them.
pub fn quoted(path: &Path) -> String {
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

/// Refuses what `ssh` could take for an option, or would pass to a shell in a `ProxyCommand`.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:".contains(c);
    if name.len() > 255
        || !name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        || !name.chars().all(is_plain)
    {
        return Err(Error::invalid(format!("{} is not a valid host name", words::quoted(name)))
            .hint("use a name such as big or me@big.example; a port or a jump host goes into your ssh config"));
    }
    Ok(())
}

/// The kind is `NotFound` if the host lacks our programs, and `Denied` if trying again is unlikely to help.
fn explain(host: &str, printed: &Printed) -> Error {
    let (text, detail) = (String::from_utf8_lossy(&printed.bytes), printed.detail());
    let lacks = |what: &str| {
        Error::new(ErrorKind::NotFound, format!("{host} {what}"))
            .hint(format!("`mw hosts add {host}` can copy the programs there"))
    };
    let unreachable = Error::because(format_args!("reach {host}"), &detail);
    match printed.status {
        Some(127) if text.contains("ssh: not found") || text.contains("ssh: command not found") => Error::failed("there is no `ssh` on this machine").hint("install OpenSSH's client"),
        Some(127) => lacks("has no mw"),
        Some(2) if text.contains("link") => lacks("has an mw that is too old"),
        Some(255) if text.contains("HOST IDENTIFICATION HAS CHANGED") => Error::denied(format!("the host key of {host} has changed"))
            .hint(format!("find out why before you trust it; `ssh {host}` shows the new key, and how to forget the old one")),
        Some(255) if text.contains("Host key verification failed") => Error::denied(format!("the host key of {host} is not known yet"))
            .hint(format!("run `ssh {host}` once, and check the key that it shows")),
        Some(255) if text.contains("Permission denied (") || text.contains("Too many authentication failures") => Error::denied(format!("{host} has refused the login: {detail}"))
            .hint(format!("meanwhile cannot type a password or a passphrase; use `ssh-add` or `ssh-copy-id`, until `ssh -o BatchMode=yes {host} true` works")),
        Some(255) | None => unreachable.hint(format!("check that `ssh {host}` works")),
        Some(_) => Error::because(format_args!("run mw on {host}"), &detail).hint("run `mw doctor` there"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_be_an_option_or_reach_a_shell() {
        for name in ["big", "me@big.example", "10.0.0.7", "gpu_2"] {
            assert_eq!(check_name(name), Ok(()));
        }
        for name in [
            "",
            "-oProxyCommand=x",
            "a b",
            "a;b",
            "$(x)",
            "a`x`",
            "a\n",
            "../a",
            "a'b",
        ] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn what_a_host_prints_reaches_an_error_as_one_short_line() {
        let printed = Printed::parse(
            format!("\x1b]0;title\x07{}\nlast\x1b[2J\n\n255", "x".repeat(9000)).into_bytes(),
        );
        let error = explain("big", &printed);
        assert_eq!(printed.status, Some(255));
        assert!(
            error.message.len() < 500 && !error.message.contains(char::is_control),
            "{error}"
        );
    }
}
