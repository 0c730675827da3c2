//! How an installed adapter stands with this build, and with the version of its host.

use std::process::{Command, Stdio};

use mw_protocol::{Error, Result};

use crate::Host;
use crate::plan::{self, Goal};

/// How things stand with one agent.
pub enum Health {
    Well(String),
    /// It works, or may.
    Doubtful(Error),
    Broken(Error),
}

type Version = [u32; 3];

/// One for each major version that the adapter serves.
fn tried(host: Host) -> &'static [Version] {
    match host {
        Host::Claude => &[[2, 1, 358]],
        Host::Codex => &[[0, 177, 3]],
        Host::Pi => &[[1, 10, 0]],
        Host::Opencode => &[[1, 19, 5], [2, 2, 5]],
        Host::Gemini => &[[0, 72, 0]],
    }
}

pub fn of(host: Host) -> Result<Health> {
    let mend = |error: Error| error.hint(format!("run `mw setup {}`", host.name()));
    let goal @ Goal::Installed { sandboxed } = plan::current(host)? else {
        return Ok(Health::Doubtful(mend(Error::failed(
            "it is installed, and not set up",
        ))));
    };
    let (version, changes) = (installed_version(host), plan::changes(host, goal)?);
    if let Some(change) = changes.first() {
        let file = change.path.display();
        let is_for_opencode_1 = change
            .before
            .as_ref()
            .is_some_and(|plugin| !plugin.contains("export default"));
        return Ok(if !plan::names_this_program(host)? {
            Health::Broken(mend(Error::failed(format!(
                "{file} is out of date, or names another mw"
            ))))
        } else if host == Host::Opencode && is_for_opencode_1 && version >= Some([2, 0, 0]) {
            Health::Broken(mend(Error::failed(format!(
                "{file} is for opencode 1, and opencode 2 does not load it"
            ))))
        } else {
            Health::Doubtful(mend(Error::failed(format!(
                "it works, but {file} is missing or out of date"
            ))))
        });
    }
    let setup = format!(
        "set up, {} the sandbox",
        if sandboxed { "with" } else { "without" }
    );
    Ok(match version {
        None => Health::Well(format!("{setup}; its version is not known")),
        Some(version) => doubt(host, version).map_or_else(
            || Health::Well(format!("{setup}; version {}", show(version))),
            Health::Doubtful,
        ),
    })
}

fn doubt(host: Host, version: Version) -> Option<Error> {
    let (found, tried) = (show(version), tried(host));
    let nearest = *tried
        .iter()
        .find(|tried| tried[0] >= version[0])
        .or(tried.last())?;
    let (how, whose) = match version {
        _ if version < nearest => ("older than", host.name()),
        [major, ..] if major > nearest[0] => ("a major version after", "meanwhile"),
        _ => return None,
    };
    let message = format!(
        "its version {found} is {how} {}, which the adapter was tested with",
        show(nearest)
    );
    Some(Error::failed(message).hint(format!("if tools or wakes are missing, upgrade {whose}")))
}

fn installed_version(host: Host) -> Option<Version> {
    let mut asking = Command::new("timeout");
    let printed = asking
        .args(["--signal=KILL", "10", host.name(), "--version"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    version_in(&String::from_utf8_lossy(&printed.stdout))
}

fn version_in(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .find_map(|word| {
            let numbers: Option<Vec<u32>> =
                word.split('.').map(|number| number.parse().ok()).collect();
            numbers?.try_into().ok()
        })
}

fn show([major, minor, patch]: Version) -> String {
    format!("{major}.{minor}.{patch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_doubted_if_it_is_older_or_of_a_later_major() {
        for (host, printed, expected) in [
            (Host::Claude, "2.1.358 (Claude Code)", ""),
            (Host::Claude, "2.2.0 (Claude Code)", ""),
            (
                Host::Claude,
                "3.0.1 (Claude Code)",
                "a major version after 2.1.358",
            ),
            (
                Host::Codex,
                "codex-cli 0.98.0-alpha.2",
                "older than 0.177.3",
            ),
            (Host::Opencode, "1.20.0", ""),
            (Host::Opencode, "opencode v2.0.1", "older than 2.2.5"),
        ] {
            let doubt = doubt(host, version_in(printed).unwrap())
                .map(|error| error.message)
                .unwrap_or_default();
            assert!(
                doubt.contains(expected) && doubt.is_empty() == expected.is_empty(),
                "{printed}: {doubt}"
            );
        }
    }

    #[test]
    fn the_tried_versions_are_those_that_the_checks_install_and_the_manual_names() {
        use clap::ValueEnum;
        for &version in Host::value_variants().iter().flat_map(|&host| tried(host)) {
            assert!(
                include_str!("../../../integrations/check/package.json").contains(&show(version))
            );
            assert!(include_str!("../../../docs/agents/README.md").contains(&show(version)));
        }
    }
}
