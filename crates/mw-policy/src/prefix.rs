//! The first words by which a command is remembered when the user answers "always".

use crate::act::Step;
use crate::places::among;
use crate::programs::MAY_DISCARD;

/// They run the file or the module that follows. A rule for the name alone would allow everything.
const INTERPRETERS: &str = "sh bash zsh dash python node perl ruby php source";
/// The same for a command that follows.
const RUNNERS: &str = "npx bunx uvx";
/// With the subcommands below, these run a program of the project. Others, such as `docker`, reach further.
const MANAGERS: &str = "npm pnpm yarn bun uv poetry pdm pipenv hatch bundle";
/// After these subcommands, the next word says what really runs.
const RUNNING: &str = "run exec dlx x";
/// Their arguments only say what to check, so the name alone will do.
const CHECKERS: &str = "pytest py.test unittest tox nox mypy pyright pylint flake8 tsc vue-tsc eslint jest mocha vitest \
    py_compile compileall";
/// A rule holds for whatever follows its words, and one more operand changes what these destroy or send.
const NEVER_REMEMBERED: &str =
    "rm rmdir unlink shred mv cp ln chmod chown truncate dd rsync kill pkill find xargs sed awk";

/// The words of a rule for this command and those like it. None if no rule would be safe.
pub fn of(step: &Step) -> Option<Vec<String>> {
    let mut words: Vec<&str> = step.words.iter().map(|word| word.text.as_str()).collect();
    if let Some(alias) = step.alias.as_ref().filter(|alias| {
        words
            .first()
            .is_some_and(|name| *name == "." || name.ends_with(&format!("/{alias}")))
    }) {
        words[0] = alias;
    }
    let prefix = &words[..length(&words)?];
    (!prefix.iter().any(|word| word.contains(['\n', '*'])))
        .then(|| prefix.iter().map(|&word| word.to_owned()).collect())
}

/// How many of a command's words say what it does.
fn length(words: &[&str]) -> Option<usize> {
    let (program, args) = words.split_first()?;
    let name = program.rsplit('/').next()?;
    // As in `python3.12`.
    let is_an_interpreter = among(
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
        INTERPRETERS,
    );
    let is_an_option = |word: &str| word.starts_with('-');
    let then = |skipped: usize| Some(skipped + length(&words[skipped..])?);
    match args {
        _ if among(name, NEVER_REMEMBERED)
            || (name == "git" && args.iter().any(|word| among(word, MAY_DISCARD))) =>
        {
            None
        }
        _ if among(name, CHECKERS) => Some(1),
        _ if name == "venv" => Some(words.len()),
        ["-m", _, ..] if is_an_interpreter => then(2),
        // As in `python manage.py test`.
        [script, subcommand, ..]
            if is_an_interpreter && !is_an_option(script) && is_a_subcommand(subcommand) =>
        {
            Some(3)
        }
        [script, ..] if is_an_interpreter && !is_an_option(script) => Some(2),
        // The code may be on its stdin, or in a word that follows.
        _ if is_an_interpreter => None,
        [command, ..] if among(name, RUNNERS) && !is_an_option(command) => then(1),
        [] if among(name, RUNNERS) || name == "uv" => None,
        ["run", script, ..] if among(name, "npm pnpm yarn bun") && !is_an_option(script) => Some(3),
        [subcommand, command, ..]
            if among(name, MANAGERS) && among(subcommand, RUNNING) && !is_an_option(command) =>
        {
            then(2)
        }
        ["pip", ..] if name == "uv" => then(1),
        [subcommand, ..] if is_a_subcommand(subcommand) && !among(subcommand, RUNNING) => Some(2),
        _ => Some(words.len()),
    }
}

fn is_a_subcommand(word: &str) -> bool {
    word.starts_with(char::is_alphabetic)
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "-:".contains(c))
        && !word.starts_with("localhost")
}
