//! The functions and aliases of the user's own rc file, such as `nvm` and `conda`.
//!
//! The file is written for an interactive shell, so one of those reads it and prints what it then has.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mw_jobs::tether::Tethers;
use mw_jobs::waiting::off_thread;
use mw_protocol::{Error, OsText, ProcessEnv, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PRINTED_BYTES: u64 = 16 << 20;
/// The state is loaded and saved by every call.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// The shell calls these by itself.
const HOOKS: &str = "chpwd periodic precmd preexec zshaddhistory zshexit zsh_directory_name command_not_found_handle command_not_found_handler";
/// The script is `$1`. It is read only once the user's aliases are off.
const BASH_DRIVER: &str = r#"\builtin shopt -u expand_aliases; \builtin eval "$1""#;
const ZSH_DRIVER: &str = r#"\builtin setopt no_aliases; \builtin eval "$1""#;

/// What a hidden shell takes over.
#[derive(Default)]
pub struct Inherited {
    pub names: BTreeSet<String>,
    pub script: Vec<u8>,
}

struct Definition<'a> {
    is_an_alias: bool,
    name: &'a str,
    text: &'a [u8],
}

/// Reads the rc file of this shell, if the user has one.
pub async fn read(
    tethers: &Tethers,
    program: &Path,
    is_zsh: bool,
    terminal: &ProcessEnv,
) -> Result<Inherited> {
    let Some(home) = terminal.var("HOME") else {
        return Ok(Inherited::default());
    };
    let (file, driver, script) = match is_zsh {
        true => (
            terminal
                .var("ZDOTDIR")
                .unwrap_or(home)
                .as_path()
                .join(".zshrc"),
            ZSH_DRIVER,
            include_str!("rc.zsh"),
        ),
        false => (
            home.as_path().join(".bashrc"),
            BASH_DRIVER,
            include_str!("rc.bash"),
        ),
    };
    let looked_for = file.clone();
    if !off_thread(move || looked_for.is_file()).await {
        return Ok(Inherited::default());
    }
    // At home, so that no hook of the user's runs a project's code.
    let mut process_env = ProcessEnv {
        cwd: home.clone(),
        ..terminal.clone()
    };
    process_env.set_var("TERM", "dumb");
    let argv = [
        OsText::from(program),
        "-i".into(),
        "-c".into(),
        driver.into(),
        "mw".into(),
        script.into(),
    ];
    let printed = tethers
        .output(&argv, &process_env, MAX_PRINTED_BYTES, TIMEOUT)
        .await;
    let path: Vec<PathBuf> = terminal
        .var("PATH")
        .iter()
        .flat_map(std::env::split_paths)
        .collect();
    let chosen = match printed {
        Ok(printed) => off_thread(move || choose(&printed, &path)).await,
        Err(error) if error.kind() == std::io::ErrorKind::TimedOut => {
            Err("did not finish within 10 s")
        }
        Err(error) => {
            return Err(Error::because(
                format_args!("read {}", file.display()),
                error,
            ));
        }
    };
    chosen.map_err(|reason| Error::failed(format!("{} {reason}", file.display())))
}

/// Keeps what changes no standard command. It may block.
fn choose(printed: &[u8], path: &[PathBuf]) -> Result<Inherited, &'static str> {
    let fields: Vec<&[u8]> = printed
        .split(|&byte| byte == 0)
        .skip_while(|field| *field != b"meanwhile")
        .collect();
    let [_, builtins, options, records @ .., b"end", _] = &fields[..] else {
        return Err("ended the shell");
    };
    let builtins = String::from_utf8_lossy(builtins);
    let reserved: HashSet<&str> = builtins
        .split_whitespace()
        .chain(HOOKS.split(' '))
        .collect();
    let is_safe = |Definition {
                       is_an_alias, name, ..
                   }: &Definition| {
        // `conda` and `pyenv` are functions around programs of their own name, which is what they are wanted for.
        let mut directories = [Path::new("/usr/bin"), Path::new("/bin")]
            .into_iter()
            .chain(path.iter().map(PathBuf::as_path).filter(|_| *is_an_alias));
        !reserved.contains(name)
            && !["_mw", "__mw", ",", "TRAP", "-"]
                .iter()
                .any(|start| name.starts_with(start))
            && !directories.any(|directory| directory.join(name).is_file())
    };
    let definitions = records
        .as_chunks()
        .0
        .iter()
        .filter_map(|[kind, name, text]| {
            Some(Definition {
                is_an_alias: *kind == b"alias",
                name: str::from_utf8(name).ok()?,
                text,
            })
        });
    // Most names that begin with `_` are for completion. Those that a kept function uses are kept too.
    let (mut helpers, mut kept): (Vec<_>, Vec<_>) = definitions
        .filter(is_safe)
        .partition(|definition| definition.name.starts_with('_'));
    let mut looked_at = 0;
    while let Some(user) = kept.get(looked_at) {
        let text = String::from_utf8_lossy(user.text);
        let used: HashSet<&str> = text
            .split(|c: char| !c.is_alphanumeric() && !"_-:.".contains(c))
            .collect();
        kept.extend(helpers.extract_if(.., |helper| used.contains(helper.name)));
        looked_at += 1;
    }
    // An alias would change the functions that are read after it.
    kept.sort_by_key(|definition| definition.is_an_alias);
    let script: Vec<u8> = std::iter::once(*options)
        .chain(kept.iter().map(|definition| definition.text))
        .flatten()
        .copied()
        .collect();
    if script.len() > MAX_KEPT_BYTES {
        return Err("defines over 1 MiB of functions");
    }
    Ok(Inherited {
        names: kept
            .iter()
            .map(|definition| definition.name.to_owned())
            .collect(),
        script,
    })
}
