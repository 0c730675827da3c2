//! Skills: directories with a `SKILL.md`, which a model reads when a task calls for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mw_policy::Policy;
use mw_protocol::words;
use serde::Deserialize;

use super::{left_out, read_markdown};

const IN_A_PROJECT: &str =
    ".agents/skills .claude/skills .codex/skills .gemini/skills .opencode/skills .pi/skills";
const IN_THE_HOME: &str = ".agents/skills .claude/skills .codex/skills .gemini/skills .config/opencode/skills .pi/agent/skills";
const MAX_SKILLS: usize = 200;
const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// The YAML at the top of a `SKILL.md`.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "kebab-case")]
struct Head {
    name: Option<String>,
    description: Option<String>,
    disable_model_invocation: bool,
}

/// The directories that hold skills. Of two skills with one name, that of the earlier directory counts.
pub fn places(chain: &[PathBuf], config_root: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let below = |base: &Path, names: &str| {
        names
            .split(' ')
            .map(|name| base.join(name))
            .collect::<Vec<_>>()
    };
    let mut places: Vec<PathBuf> = chain
        .iter()
        .rev()
        .flat_map(|directory| below(directory, IN_A_PROJECT))
        .collect();
    places.push(config_root.join("skills"));
    places.extend(home.into_iter().flat_map(|home| below(home, IN_THE_HOME)));
    places
}

/// One line for each skill, by name. `notes` gets a line for each that cannot be used. It may block.
pub fn list(places: &[PathBuf], policy: &Policy, notes: &mut Vec<String>) -> String {
    let mut skills = BTreeMap::new();
    for place in places {
        let entries = place
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(10 * MAX_SKILLS);
        let mut directories: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        directories.sort();
        for directory in directories {
            let file = directory.join("SKILL.md");
            if skills.len() == MAX_SKILLS {
                notes.push(format!(
                    "The agent is told of the first {MAX_SKILLS} skills only."
                ));
                return skills.into_values().collect();
            }
            match read_markdown(&file, MAX_HEAD_BYTES, policy).map(|read| head(&read?.0)) {
                Some(Ok(Head {
                    disable_model_invocation: true,
                    ..
                }))
                | None => {}
                Some(Ok(Head {
                    name,
                    description: Some(description),
                    ..
                })) => {
                    let name = name.unwrap_or_else(|| {
                        directory
                            .file_name()
                            .unwrap_or_default()
                            .to_string_lossy()
                            .into_owned()
                    });
                    let (name, description) = (
                        plain(&name, MAX_NAME_CHARS),
                        plain(&description, MAX_DESCRIPTION_CHARS),
                    );
                    let line = format!(
                        "- {name} ({}): {description}\n",
                        words::one_line(&file.to_string_lossy())
                    );
                    skills.entry(name).or_insert(line);
                }
                Some(Ok(_)) => notes.push(left_out(&file, "it has no `description`")),
                Some(Err(reason)) => notes.push(left_out(&file, &reason)),
            }
        }
    }
    skills.into_values().collect()
}

fn plain(text: &str, max_chars: usize) -> String {
    words::one_line(&words::shorten(
        &text.split_whitespace().collect::<Vec<_>>().join(" "),
        max_chars,
    ))
}

fn head(text: &str) -> Result<Head, String> {
    let is_a_fence = |line: &&str| line.trim_end() == "---";
    let mut lines = text.trim_start().lines();
    if !lines.next().is_some_and(|first| is_a_fence(&first))
        || !lines.clone().any(|line| is_a_fence(&line))
    {
        return Err(
            "it does not begin with `name` and `description` between two lines of ---".to_owned(),
        );
    }
    // The first line keeps the numbers in errors right.
    let yaml: String = std::iter::once("")
        .chain(lines.take_while(|line| !is_a_fence(line)))
        .map(as_yaml)
        .collect();
    Ok(yaml_serde::from_str::<Option<Head>>(&yaml)
        .map_err(|error| error.to_string())?
        .unwrap_or_default())
}

/// Many descriptions have a colon and no quotes. YAML forbids that, and other agents take it.
fn as_yaml(line: &str) -> String {
    match line.split_once(": ") {
        Some((key, value))
            if !key.contains(' ')
                && value.contains(": ")
                && !value
                    .trim_start()
                    .starts_with(['"', '\'', '{', '[', '|', '>']) =>
        {
            format!("{key}: >-\n {}\n", value.trim())
        }
        _ => format!("{line}\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_read_however_it_is_written() {
        for (yaml, expected) in [
            ("description: Fills forms", "Fills forms"),
            ("description: 'Use it: always'", "Use it: always"),
            (
                "description: Use when: a form is to be filled",
                "Use when: a form is to be filled",
            ),
            (
                "description: >\n  Fills\n  forms\nmetadata:\n  version: 2",
                "Fills forms\n",
            ),
            ("allowed-tools: [Bash]\ndescription: 42", "42"),
        ] {
            let read = head(&format!("\n--- \nname: pdf\n{yaml}\n---\n# Body\n---\n")).unwrap();
            assert_eq!(
                (read.name.as_deref(), read.description.as_deref()),
                (Some("pdf"), Some(expected))
            );
        }
        assert!(head("# No head").unwrap_err().contains("---"));
        assert!(
            head("---\nname: x\ndescription: [a]\n---")
                .unwrap_err()
                .contains("line 3")
        );
    }
}
