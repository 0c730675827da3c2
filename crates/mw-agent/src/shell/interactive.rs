//! The hidden shell with a person in it: the same state, loaded by an interactive shell that runs
//! on their own terminal.

use mw_protocol::agent::ShellAccess;
use mw_protocol::{Context, OsText, ProcessEnv, Result};

use super::HiddenShell;

/// Where it leaves its state, in the shell's directory.
pub const DUMP: &str = "interactive";
/// They say how a shell was started, so they carry over neither to it nor from it.
const OWN_OPTIONS: &str = "emacs vi history histexpand monitor interactive shinstdin zle norcs noglobalrcs nohashdirs \
    nohup nonotify nocheckjobs nobgnice";
/// A line that begins with `set -euo pipefail` means that for itself.
const OPTIONS_OF_ONE_CALL: &str = "errexit nounset pipefail";

impl HiddenShell {
    /// How a person at this terminal gets into the shell.
    pub fn for_a_person(&self, terminal: &ProcessEnv) -> Result<ShellAccess> {
        let scratch = self.scratch();
        mw_config::create_private_dir(&scratch)
            .cannot(format_args!("create {}", scratch.display()))?;
        let mut process_env = self.saved.process_env.clone();
        process_env.set_var("SCRATCH", scratch);
        process_env.set_var("TERM", terminal.var("TERM").cloned().unwrap_or_default());
        let rc_file = self.directory.join(".zshrc");
        let (options, own_part): (Vec<OsText>, _) = if self.saved.is_zsh {
            process_env.set_var("ZDOTDIR", self.directory.clone());
            (
                vec!["--no-globalrcs".into()],
                "unset ZDOTDIR; setopt interactive_comments; PS1='(agent) %~ %# '",
            )
        } else {
            (
                vec!["--rcfile".into(), rc_file.clone().into()],
                r"unset HISTFILE; PS1='(agent) \w \$ '",
            )
        };
        let prelude = self.saving_to(&self.directory.join(DUMP))?.prelude;
        // The agent's `set -e` would end the shell at the first typo.
        mw_config::replace_file(
            &rc_file,
            &[prelude.as_bytes(), b"set +e\n", own_part.as_bytes(), b"\n"].concat(),
        )?;
        let argv = [
            vec![self.program.clone().into()],
            options,
            vec!["-i".into()],
        ]
        .concat();
        Ok(ShellAccess::Run { argv, process_env })
    }
}

/// Takes lines that each end in an option's name.
pub fn without_its_options(options: &[u8]) -> Vec<u8> {
    let is_carried = |line: &&[u8]| {
        let name = line
            .trim_ascii_end()
            .rsplit(|&byte| byte == b' ')
            .next()
            .unwrap_or_default();
        // That is how bash starts anyway, and in 4.4 saying so turns aliases off.
        *line != b"set +o posix\n"
            && !OWN_OPTIONS
                .split(' ')
                .chain(OPTIONS_OF_ONE_CALL.split(' '))
                .any(|own| own.as_bytes() == name)
    };
    options
        .split_inclusive(|&byte| byte == b'\n')
        .filter(is_carried)
        .flatten()
        .copied()
        .collect()
}
