//! The command line and the prelude with which a fresh shell loads the state, runs a line and saves the state.

use std::path::Path;

use mw_protocol::{CallId, Command, Context, JobSpec, OsText, Result, Shell, words};

use super::{HiddenShell, quote_inside};

/// `$1` is the prelude and `$2` the line. Sourcing the line lets the prelude's aliases apply.
const DRIVER: &str = r#"__mw_line=$2; . "$1"; builtin set --; . "$__mw_line""#;
/// The prelude saves at exit as well, but the line may have replaced that trap with its own.
const THEN_SAVE: &str =
    r#"; { __mw_status=$?; __mw_save; builtin exit "$__mw_status"; } 2>/dev/null"#;

/// zsh ties names such as `path` and `status` to its own workings, unless it starts as another shell.
const ZSH: [&str; 3] = ["--emulate", "ksh", "-f"];
const BECOME_ZSH: &str =
    "emulate -R zsh; zmodload zsh/parameter; zmodload -ab zsh/zutil zformat zparseopts zstyle; ";
/// zsh has job control only when it is interactive. This takes back the rest of what that means.
const BE_QUIET: &str = "setopt no_hup no_notify no_check_jobs no_bg_nice; trap 'exit 143' TERM; ";

impl HiddenShell {
    /// A job starts from the state, and leaves it as it was.
    pub fn for_job(&self) -> Shell {
        self.shell(DRIVER.to_owned(), Vec::new())
    }

    /// How a foreground call runs, and so also the job that restarts a call that was moved.
    pub fn spec_of_a_call(&self, line: String, shell: Shell) -> JobSpec {
        JobSpec {
            tty: true,
            nice: Some(0),
            shell: Some(shell),
            ..JobSpec::new(Command::Line(line.into()), self.process_env())
        }
    }

    /// A call starts from the state, and writes its own to a file as it exits.
    pub fn for_call(&self, call: CallId) -> Result<Shell> {
        self.saving_to(&self.dump_file(call))
    }

    pub(super) fn saving_to(&self, dump: &Path) -> Result<Shell> {
        mw_config::create_private_dir(&self.directory)
            .cannot(format_args!("create {}", self.directory.display()))?;
        let saver = if self.saved.is_zsh {
            include_str!("save.zsh")
        } else {
            include_str!("save.bash")
        };
        let prelude = format!(
            "__mw_state={}\n{saver}",
            words::command_line(&[dump.display()])
        );
        Ok(Shell {
            saves_to: Some(dump.into()),
            ..self.shell(format!("{DRIVER}{THEN_SAVE}"), prelude.into_bytes())
        })
    }

    fn shell(&self, driver: String, mut prelude: Vec<u8>) -> Shell {
        prelude.extend(
            [
                b"{ builtin eval '",
                &quote_inside(self.saved.script.as_bytes())[..],
                b"'; } >/dev/null 2>&1\n",
            ]
            .concat(),
        );
        // zsh, unlike bash, does not take the target of `cd -` from its environment.
        if let Some(previous) = self
            .saved
            .process_env
            .var("OLDPWD")
            .filter(|_| self.saved.is_zsh)
        {
            prelude.extend(
                [
                    b"{ builtin cd -q '",
                    &quote_inside(previous.as_bytes())[..],
                    b"' && builtin cd -q - } >/dev/null 2>&1\n",
                ]
                .concat(),
            );
        }
        let argv = |options: &[&str], first: &str| {
            let options = options.iter().copied().chain(["-c"]).map(OsText::from);
            let script = [format!("{first}{driver}").into(), self.name().into()];
            [self.program.clone().into()]
                .into_iter()
                .chain(options)
                .chain(script)
                .collect()
        };
        let (argv, with_job_control) = if self.saved.is_zsh {
            (
                argv(&ZSH, BECOME_ZSH),
                argv(
                    &[&ZSH[..], &["-i", "+o", "zle"]].concat(),
                    &format!("{BECOME_ZSH}setopt monitor; {BE_QUIET}"),
                ),
            )
        } else {
            (
                argv(&["--norc", "--noprofile"], ""),
                argv(&["--norc", "--noprofile", "-m"], ""),
            )
        };
        Shell {
            argv,
            argv_with_job_control: Some(with_job_control),
            prelude: OsText::from_bytes(prelude),
            saves_to: None,
        }
    }
}
