//! The variables that Codex's own shell has. Its MCP servers get only a few of them.
//!
//! They are those of Codex's process, then those of the user's profile, as far as `shell_environment_policy` lets them through.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mw_config::{Projects, workspace};
use mw_protocol::{Context, OsText, ProcessEnv, Result};
use mw_sys::process;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::{Host, session};

const CORE: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR",
    "USER",
];
const SECRETS: [&str; 3] = ["*KEY*", "*SECRET*", "*TOKEN*"];

type Variables = BTreeMap<OsText, OsText>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    shell_environment_policy: Policy,
    projects: BTreeMap<PathBuf, Project>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    trust_level: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    inherit: Option<String>,
    ignore_default_excludes: Option<bool>,
    exclude: Option<Vec<String>>,
    include_only: Option<Vec<String>>,
    /// A pattern, and `include` or `exclude`.
    filters: BTreeMap<String, String>,
    set: BTreeMap<String, String>,
}

/// What a job of this thread inherits. `own` is what the server has.
pub fn of_the_shell(own: &ProcessEnv, thread: &str) -> Result<ProcessEnv> {
    let home = Host::Codex.directory()?;
    let policy = Policy::in_force(&home, own.cwd.as_path())?;
    let codex = session::agent_process()
        .and_then(|codex| process::surroundings(&process::stat(codex.pid)?));
    let mut variables = codex.map_or_else(
        || own.env.clone(),
        |(_, variables)| variables.into_iter().collect(),
    );
    let withheld: Variables = variables
        .extract_if(.., |name, _| !policy.inherits(&name.to_string()))
        .collect();
    // What the user has given this server by name is meant for its jobs.
    variables.extend(own.env.clone());
    if let Some(with_profile) =
        snapshot(&home, thread).and_then(|file| after_sourcing(&file, &variables, own))
    {
        variables.extend(with_profile.into_iter().filter(|(name, value)| {
            withheld.get(name) != Some(value) && !policy.excludes(&name.to_string())
        }));
    }
    variables.extend(
        policy
            .set
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    variables.retain(|name, _| own.env.contains_key(name) || policy.includes(&name.to_string()));
    Ok(ProcessEnv {
        env: variables,
        ..own.clone()
    })
}

impl Policy {
    /// The user's, under those of the project if the user trusts it.
    fn in_force(home: &Path, directory: &Path) -> Result<Self> {
        let Settings {
            shell_environment_policy: mut policy,
            projects,
        } = Settings::load(home)?;
        // A linked worktree is trusted if its repository is.
        let root = workspace::of(directory, &Projects::default());
        let repository = workspace::repository(&root);
        let nearest = directory
            .ancestors()
            .chain(repository.ancestors())
            .find_map(|level| projects.get(level));
        if nearest.is_some_and(|project| project.trust_level == "trusted") {
            let inside = Vec::from_iter(
                directory
                    .ancestors()
                    .take_while(|level| level.starts_with(&root)),
            );
            for level in inside.into_iter().rev() {
                policy.overlay(Settings::load(&level.join(".codex"))?.shell_environment_policy);
            }
        }
        Ok(policy)
    }

    fn overlay(&mut self, nearer: Self) {
        self.inherit = nearer.inherit.or(self.inherit.take());
        self.ignore_default_excludes = nearer
            .ignore_default_excludes
            .or(self.ignore_default_excludes);
        self.exclude = nearer.exclude.or(self.exclude.take());
        self.include_only = nearer.include_only.or(self.include_only.take());
        self.filters.extend(nearer.filters);
        self.set.extend(nearer.set);
    }

    fn inherits(&self, name: &str) -> bool {
        let is_offered = match self.inherit.as_deref() {
            None | Some("all") => true,
            Some("core") => CORE.contains(&name),
            Some(_) => false,
        };
        is_offered && !self.excludes(name)
    }

    fn excludes(&self, name: &str) -> bool {
        let secrets = SECRETS
            .into_iter()
            .filter(|_| self.ignore_default_excludes == Some(false));
        self.patterns(self.exclude.as_deref(), "exclude")
            .chain(secrets)
            .any(|pattern| matches(pattern, name))
    }

    fn includes(&self, name: &str) -> bool {
        let mut only = self
            .patterns(self.include_only.as_deref(), "include")
            .peekable();
        only.peek().is_none() || only.any(|pattern| matches(pattern, name))
    }

    fn patterns<'a>(
        &'a self,
        listed: Option<&'a [String]>,
        action: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let filters = self.filters.iter().filter(move |(_, its)| *its == action);
        listed
            .into_iter()
            .flatten()
            .chain(filters.map(|(pattern, _)| pattern))
            .map(String::as_str)
    }
}

impl Settings {
    /// A file that cannot be read is an error, since it may keep a secret from jobs.
    fn load(directory: &Path) -> Result<Self> {
        let file = directory.join("config.toml");
        if !file.exists() {
            return Ok(Self::default());
        }
        let text =
            std::fs::read_to_string(&file).cannot(format_args!("read {}", file.display()))?;
        toml::from_str(&text).cannot(format_args!("parse {}", file.display()))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(name)
}

/// Codex runs the user's profile once for each thread, and saves what that did as a script.
fn snapshot(home: &Path, thread: &str) -> Option<PathBuf> {
    let files = std::fs::read_dir(home.join("shell_snapshots"))
        .ok()?
        .flatten();
    let is_its = |file: &PathBuf| {
        file.file_prefix().is_some_and(|id| id == thread)
            && file.extension().is_some_and(|ending| ending == "sh")
    };
    files.map(|file| file.path()).filter(is_its).max()
}

fn after_sourcing(script: &Path, variables: &Variables, own: &ProcessEnv) -> Option<Variables> {
    let shell = own
        .text("SHELL")
        .filter(|shell| shell.ends_with("zsh"))
        .unwrap_or("bash".to_owned());
    let printed = Command::new("/usr/bin/timeout")
        .args(["--signal=KILL", "5", &shell])
        .args(["-c", r#". "$1" >/dev/null 2>&1; /usr/bin/env -0"#, "sh"])
        .arg(script)
        .env_clear()
        .envs(variables)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let pair = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((
            OsText::from_bytes(name.to_vec()),
            OsText::from_bytes(value[1..].to_vec()),
        ))
    };
    Some(
        printed
            .stdout
            .split(|&byte| byte == 0)
            .filter_map(pair)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_keeps_out_what_it_keeps_from_the_shell() {
        for (policy, expected) in [
            ("", "HOME API_KEY aws_region VIRTUAL_ENV"),
            ("inherit = 'core'", "HOME"),
            ("inherit = 'none'", ""),
            (
                "ignore_default_excludes = false",
                "HOME aws_region VIRTUAL_ENV",
            ),
            ("exclude = ['AWS_*']", "HOME API_KEY VIRTUAL_ENV"),
            ("include_only = ['HOME', 'V*']", "HOME VIRTUAL_ENV"),
            (
                "filters = {'A*' = 'include', '*key' = 'exclude'}",
                "aws_region",
            ),
        ] {
            let parsed: Policy = toml::from_str(policy).unwrap();
            let names = ["HOME", "API_KEY", "aws_region", "VIRTUAL_ENV"].into_iter();
            let kept =
                Vec::from_iter(names.filter(|name| parsed.inherits(name) && parsed.includes(name)));
            assert_eq!(kept.join(" "), expected, "{policy}");
        }
    }
}
