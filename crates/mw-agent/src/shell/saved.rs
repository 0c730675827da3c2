//! A shell's state between two calls.

use std::collections::BTreeSet;

use mw_protocol::{OsText, ProcessEnv};
use serde::{Deserialize, Serialize};

use super::interactive;

/// What belongs to one process, or to the user's own terminal, and is not carried along.
const TRANSIENT: &str = "_ SHLVL COLUMNS LINES TERM BASH_ENV ENV SHELLOPTS BASHOPTS GIT_CONFIG_PARAMETERS MW_JOB_ID MW_KEEPER MW_CONVERSATION NOTIFY_SOCKET";
/// The kernel starts no program that has a longer variable, and so no call that could unset it.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub is_zsh: bool,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    /// Sets the unexported variables, functions, aliases and options.
    pub script: OsText,
    /// The names of the functions and aliases.
    pub defined: BTreeSet<String>,
    /// Those of them that came from the user's rc file. None until that has been read.
    #[serde(default)]
    pub inherited: Option<BTreeSet<String>>,
    /// The user's terminal as it was at their last prompt.
    pub terminal: ProcessEnv,
}

impl Saved {
    /// What the user has changed since their last prompt overrides what the agent has set.
    pub fn follow(&mut self, now: ProcessEnv) {
        let (before, own) = (&self.terminal, &mut self.process_env);
        own.env
            .retain(|name, _| now.env.contains_key(name) || !before.env.contains_key(name));
        own.env.extend(
            now.env
                .clone()
                .into_iter()
                .filter(|(name, value)| before.env.get(name) != Some(value)),
        );
        if now.cwd != before.cwd {
            own.cwd = now.cwd.clone();
        }
        if now.umask != before.umask {
            own.umask = now.umask;
        }
        (own.open_files, own.state) = (now.open_files, now.state.clone());
        self.terminal = now;
    }

    pub fn moved_to(&self, cwd: OsText) -> Self {
        Self {
            process_env: ProcessEnv {
                cwd,
                ..self.process_env.clone()
            },
            ..self.clone()
        }
    }

    /// Takes back what a grant and the proxy put into one sandboxed call's environment.
    pub fn drop_grants(&mut self, unmasked_terminal: &ProcessEnv) {
        let is_of_the_proxy = |name: &OsText| name.to_string().to_lowercase().ends_with("_proxy");
        let terminal = &self.terminal.env;
        let own = &mut self.process_env.env;
        own.retain(|name, value| {
            !is_of_the_proxy(name)
                && (terminal.contains_key(name) || unmasked_terminal.env.get(name) != Some(value))
        });
        own.extend(
            terminal
                .clone()
                .into_iter()
                .filter(|(name, _)| is_of_the_proxy(name)),
        );
    }

    /// Reads what `save.bash` or `save.zsh` wrote. None if the shell did not get to the end of that.
    pub fn after(&self, dump: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = dump.split(|&byte| byte == 0).collect();
        let [
            _,
            options,
            cwd,
            umask,
            defined,
            script,
            variables @ ..,
            b"end",
        ] = &fields[..]
        else {
            return None;
        };
        let variables = variables
            .iter()
            .filter(|variable| variable.len() <= MAX_VARIABLE_BYTES)
            .filter_map(|variable| {
                let (name, value) =
                    variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
                Some((
                    OsText::from_bytes(name.to_vec()),
                    OsText::from_bytes(value[1..].to_vec()),
                ))
            });
        Some(Self {
            process_env: ProcessEnv {
                cwd: Some(OsText::from_bytes(cwd.to_vec()))
                    .filter(|cwd| cwd.as_path().is_absolute())?,
                env: variables.filter(|(name, _)| is_carried(name)).collect(),
                umask: u32::from_str_radix(str::from_utf8(umask).ok()?.trim(), 8).ok()?,
                open_files: self.process_env.open_files,
                state: self.process_env.state.clone(),
            },
            // Options come last, so that `set -e` cannot cut the rest short.
            script: OsText::from_bytes(
                [*script, b"\n", &interactive::without_its_options(options)].concat(),
            ),
            defined: String::from_utf8_lossy(defined)
                .lines()
                .filter(|name| !name.starts_with("__mw"))
                .map(String::from)
                .collect(),
            ..self.clone()
        })
    }
}

pub fn is_carried(name: &OsText) -> bool {
    let name = name.to_string();
    !TRANSIENT.split(' ').any(|transient| transient == name)
        && !name.starts_with("BASH_FUNC_")
        && !name.starts_with("__mw")
}
