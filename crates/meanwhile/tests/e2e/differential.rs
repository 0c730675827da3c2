//! Lines that must do the same at a shell prompt, as a job, as a service and as a call.
//!
//! A line in `differential.txt` may end in `#differs: NAME`. NAME is a row of the manual's page of
//! differences, which says where it differs. It must then differ in exactly those ways.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use mw_testkit::{Agent, FULL, Home, PATH, Running, Terminal, id, system_program};
use regex::Regex;
use serde_json::json;

const CORPUS: &str = include_str!("differential.txt");
const MANUAL: &str = include_str!("../../../../docs/differences.md");
const WAYS: [&str; 4] = ["job", "service", "bash call", "zsh call"];
const SHARES: usize = 4;

/// What the prompt's shell reads first. It exits when it would show its second prompt.
const RC_FILE: &str = "stty -echo; PS1=; unset HISTFILE; set +H
PROMPT_COMMAND='_status=$?; [[ ${_is_second-} ]] && exit $_status; _is_second=1; echo READY'";

#[derive(Debug, PartialEq)]
struct Outcome {
    output: String,
    status: i64,
    files: BTreeMap<PathBuf, (u32, String)>,
}

impl Outcome {
    fn new(output: &str, status: i64, directory: &Path) -> Self {
        // Colours, what an interactive shell says of its jobs, and the name by which a shell calls itself in an error.
        static NOISE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)\r|\x1b\[[0-9;]*[mK]|^\[\d+\][-+ ].*\n|^exit\r?\n|^(bash|\S+\.sh: line \d+): ").unwrap()
        });
        let output = NOISE
            .replace_all(output, "")
            .replace(directory.to_str().unwrap(), "DIR");
        let (mut files, mut pending) = (BTreeMap::new(), vec![directory.to_owned()]);
        while let Some(next) = pending.pop() {
            for path in next.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let found = path.symlink_metadata().unwrap();
                // These hold times or random keys.
                if found.is_dir()
                    && ![".git", "target", "private"]
                        .iter()
                        .any(|name| path.ends_with(name))
                {
                    pending.push(path.clone());
                }
                let bytes = if found.is_file() {
                    std::fs::read(&path).unwrap()
                } else {
                    Vec::new()
                };
                let content = mw_text::keep_both_ends(&String::from_utf8_lossy(&bytes), 300);
                files.insert(
                    path.strip_prefix(directory).unwrap().to_owned(),
                    (found.permissions().mode(), content),
                );
            }
        }
        Self {
            output: output.trim_end().to_owned(),
            status,
            files,
        }
    }
}

/// Runs the rest of a command line in a new directory, with all the tools at hand.
fn enter(home: &Home, name: &str) -> (PathBuf, String) {
    let directory = home.base().join(name.replace(' ', "-"));
    std::fs::create_dir(&directory).unwrap();
    let rust = Path::new(env!("CARGO")).parent().unwrap().display();
    let git = "GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.com GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z";
    let prefix = format!(
        "cd {}; unset OLDPWD; export PATH={PATH}:{rust}:$PATH {git};",
        directory.display()
    );
    (directory, prefix)
}

fn at_a_prompt(home: &Home, number: usize, line: &str) -> Outcome {
    let (directory, prefix) = enter(home, &format!("{number} prompt"));
    home.write("rc", RC_FILE);
    // The pipe keeps the terminal open until all that the line has started is done.
    let shell = format!("bash --noediting --rcfile {}/rc -i", home.work.display());
    let mut terminal = Terminal::open(
        home,
        &format!("{prefix} set -o pipefail; {{ {shell} 8>&1 >&9 9>&- | cat; }} 9>&1"),
    );
    terminal.read_until("READY\r\n");
    terminal.type_in(&format!("{line}\n"));
    let (status, output) = terminal.finish();
    Outcome::new(&output, status.into(), &directory)
}

fn in_this_way(agents: &[Agent; 2], way: &str, number: usize, line: &str) -> Outcome {
    let agent = &agents[usize::from(way == "zsh call")];
    let (directory, prefix) = enter(&agent.home, &format!("{number} {way}"));
    let mut mw = agent.home.command("bash");
    mw.args(["-c", &format!("{prefix} exec mw \"$@\""), "mw"]);
    if way.ends_with("call") {
        let client = Running::new(mw.args(["--conversation", &number.to_string(), "ask", "go"]));
        let result = agent
            .turn_by(client, &[("shell", json!({"command": line}))])
            .0
            .remove(0);
        let number_after = |start: &str| {
            result
                .strip_prefix(start)?
                .split('.')
                .next()?
                .parse::<i64>()
                .ok()
        };
        let status = number_after("Exit code ")
            .or(number_after("Killed by signal ").map(|signal| 128 + signal));
        let output: String = result
            .split_inclusive('\n')
            .filter_map(|line| line.strip_prefix("| "))
            .collect();
        return Outcome::new(
            if status.is_some() { &output } else { &result },
            status.unwrap_or(-1),
            &directory,
        );
    }
    mw.args(["--json", "run", "--wait", "--limit", "20", "-c", line])
        .args((way == "service").then_some("--service"));
    let ran = mw.output().unwrap();
    let job = serde_json::from_slice(&ran.stdout).unwrap();
    Outcome::new(
        &agent.home.log(id(&job)),
        ran.status.code().unwrap().into(),
        &directory,
    )
}

/// Each line, with the name of its difference.
fn corpus() -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    let lines = CORPUS
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        line.split_once(" #differs: ")
            .map_or((line, None), |(line, name)| (line, Some(name)))
    })
}

/// The ways that each difference holds for.
fn differences() -> BTreeMap<&'static str, BTreeSet<&'static str>> {
    let rows = MANUAL
        .lines()
        .filter_map(|row| row.strip_prefix("| **")?.split_once("** | "));
    rows.map(|(name, rest)| {
        (
            name,
            rest.split(" | ").next().unwrap().split(", ").collect(),
        )
    })
    .collect()
}

fn check_a_share(share: usize) {
    for tool in [
        "git",
        "make",
        "cc",
        "node",
        "python3",
        "ssh",
        "/usr/sbin/sshd",
        "tmux",
        "zsh",
    ] {
        system_program(tool);
    }
    let agents =
        ["bash", "zsh"].map(|shell| Agent::new(&format!("{FULL}[shell]\nprogram = '{shell}'\n")));
    let (differences, mut failures) = (differences(), Vec::new());
    for (number, (line, difference)) in corpus().enumerate().skip(share).step_by(SHARES) {
        eprintln!("{line}");
        let expected = at_a_prompt(&agents[0].home, number, line);
        for way in WAYS {
            let found = in_this_way(&agents, way, number, line);
            if (found != expected) != difference.is_some_and(|name| differences[name].contains(way))
            {
                failures.push(format!(
                    "{line}\n  prompt: {expected:?}\n  {way}: {found:?}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_first_share_of_the_lines_does_as_at_a_prompt() {
    check_a_share(0);
}

#[test]
fn the_second_share_does() {
    check_a_share(1);
}

#[test]
fn the_third_share_does() {
    check_a_share(2);
}

#[test]
fn the_fourth_share_does() {
    check_a_share(3);
}

#[test]
fn each_difference_in_the_manual_has_a_line_that_shows_it() {
    let shown: BTreeSet<&str> = corpus().filter_map(|(_, name)| name).collect();
    assert_eq!(shown, differences().into_keys().collect());
    assert!(corpus().count() >= 150);
}
