//! What Tab makes of an `@path` or a `/command` that has been begun.

use std::path::Path;

use super::commands::COMMANDS;

/// More entries of a directory are not looked at.
const MAX_ENTRIES: usize = 20_000;

/// What can follow the text before the cursor.
#[derive(Debug, PartialEq)]
pub struct Completion {
    /// What all the candidates have next.
    pub addition: String,
    /// The candidates, unless there is just one.
    pub choices: Vec<String>,
}

/// None if the text ends in neither. Relative paths count from `cwd`.
pub fn complete(before: &str, cwd: &Path, home: Option<&Path>) -> Option<Completion> {
    if let Some(begun) = before
        .strip_prefix('/')
        .filter(|begun| begun.chars().all(char::is_alphabetic))
    {
        return Some(among(
            COMMANDS.iter().map(|command| command.0.to_owned()),
            begun,
        ));
    }
    let is_a_break = |(at, mark): &(usize, &str)| !before[..*at].ends_with('\\') || *mark == "\n";
    let start = before
        .match_indices([' ', '\n'])
        .rfind(is_a_break)
        .map_or(0, |(at, _)| at + 1);
    let written = before[start..]
        .trim_start_matches('(')
        .strip_prefix('@')?
        .replace("\\ ", " ");
    let (directory, begun) = written.split_at(written.rfind('/').map_or(0, |last| last + 1));
    let directory = directory
        .strip_prefix("~/")
        .zip(home)
        .map_or_else(|| cwd.join(directory), |(rest, home)| home.join(rest));
    let names = directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_ENTRIES)
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let is_offered = name.starts_with(begun)
                && (!name.starts_with('.') || !begun.is_empty())
                && !name.contains(char::is_control);
            is_offered.then(|| {
                if entry.path().is_dir() {
                    name + "/"
                } else {
                    name
                }
            })
        });
    Some(among(names, begun))
}

fn among(names: impl Iterator<Item = String>, begun: &str) -> Completion {
    let mut choices: Vec<String> = names.filter(|name| name.starts_with(begun)).collect();
    choices.sort();
    // In a sorted list, the first and the last have the least in common.
    let rests = choices
        .first()
        .zip(choices.last())
        .map(|(first, last)| (&first[begun.len()..], &last[begun.len()..]));
    let (first, last) = rests.unwrap_or_default();
    let common: String = first
        .chars()
        .zip(last.chars())
        .take_while(|(one, other)| one == other)
        .map(|(one, _)| one)
        .collect();
    let mut addition = common.replace('\\', "\\\\").replace(' ', "\\ ");
    if let [only] = &choices[..] {
        addition += if only.ends_with('/') { "" } else { " " };
        choices.clear();
    }
    Completion { addition, choices }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_certain_is_added_and_the_rest_listed() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir(top.path().join("my src")).unwrap();
        for file in ["main.rs", "main.py", ".env", "my src/größe.rs"] {
            std::fs::write(top.path().join(file), "").unwrap();
        }
        for (before, expected) in [
            ("see @ma", Some(("in.", "main.py main.rs"))),
            ("see @my", Some(("\\ src/", ""))),
            ("see @my\\ src/gr", Some(("öße.rs ", ""))),
            ("@~/main.r", Some(("s ", ""))),
            ("@", Some(("m", "main.py main.rs my src/"))),
            ("@none", Some(("", ""))),
            ("/mo", Some(("de", "mode model"))),
            ("see @main.rs now", None),
            ("me@ma", None),
        ] {
            let found = complete(before, top.path(), Some(top.path()))
                .map(|found| (found.addition, found.choices.join(" ")));
            assert_eq!(
                found,
                expected.map(|(addition, choices)| (addition.to_owned(), choices.to_owned())),
                "{before}"
            );
        }
    }
}
