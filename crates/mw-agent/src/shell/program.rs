//! Which shell runs the lines, and what a new one runs first.

use std::path::{Path, PathBuf};

use mw_protocol::{Context, Error, OsText, ProcessEnv, Result, words};

/// Whether a program is this shell, in any version.
pub fn is_named(program: &Path, shell: &str) -> bool {
    program
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(shell.as_bytes()))
}

/// The configured shell, else the user's own, else bash.
pub fn choose_program(configured: Option<&Path>, terminal: &ProcessEnv) -> Result<PathBuf> {
    let usable = |program: &Path| {
        (is_named(program, "zsh") || is_named(program, "bash"))
            .then(|| mw_sys::programs::find(program, terminal))?
    };
    if let Some(program) = configured {
        return usable(program).ok_or_else(|| {
            Error::invalid(format!(
                "shell.program must be an installed zsh or bash, and {} is not",
                program.display()
            ))
        });
    }
    let own = terminal.var("SHELL").map(OsText::as_path);
    own.into_iter()
        .chain(["bash", "/bin/bash", "zsh"].map(Path::new))
        .find_map(usable)
        .ok_or_else(|| Error::invalid("the agent needs bash or zsh, and finds neither"))
}

/// What a new shell runs before its first line.
pub fn first_script(is_zsh: bool, init: Option<&Path>) -> Result<OsText> {
    // Models write for bash, where an unmatched glob and a word such as `===` are just words.
    let mut script = if is_zsh {
        "setopt no_nomatch no_equals\n"
    } else {
        "shopt -s expand_aliases\n"
    }
    .to_owned();
    if let Some(init) = init {
        init.metadata()
            .cannot(format_args!("read shell.init, {}", init.display()))?;
        let init = words::command_line(&[init.display()]);
        script += &if is_zsh {
            format!("__mw_init={init}\n{}", include_str!("init.zsh"))
        } else {
            format!(". {init}\n")
        };
    }
    // In bash a variable is split into words too, and `echo` leaves backslashes alone. A file for zsh expects neither.
    if is_zsh {
        script += "setopt sh_word_split bsd_echo no_multios\n";
    }
    Ok(script.into())
}
