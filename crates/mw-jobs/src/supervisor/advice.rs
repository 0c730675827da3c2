//! What a job's last lines show of meanwhile having been in its way.

use mw_protocol::Exit;
use mw_store::{EndCause, Record, Role};

use crate::notices;

/// What programs say when their question gets no answer, in lower case.
const NO_ANSWER: [&str; 12] = [
    "eoferror",
    "eof when reading",
    "not a tty",
    "not a terminal",
    "no tty",
    "/dev/tty",
    "terminal is required",
    "inappropriate ioctl",
    "could not read username",
    "could not read password",
    "no line found",
    "[y/n]",
];

/// The notes for an ended run.
pub fn on(record: &Record) -> Vec<String> {
    let Some(cause @ EndCause::Exited(Exit::Code(code))) = record.end().map(|end| end.cause) else {
        return Vec::new();
    };
    let has_no_input = record
        .job()
        .is_some_and(|job| !job.tty && job.role == Role::Command);
    let was_not_run = matches!(code, 126 | 127);
    if !(record.work.is_sandboxed() || was_not_run || (has_no_input && code != 0)) {
        return Vec::new();
    }
    let last_lines = notices::last_lines(record, notices::lines_to_show(cause.into()));
    let mut notes = Vec::new();
    if record.work.is_sandboxed() {
        notes.extend(mw_sandbox::advice(&last_lines, code != 0));
    }
    if was_not_run && lacks_an_interpreter(&last_lines) {
        notes.push("the interpreter on a script's #! line was not found; if it is installed, the script has Windows line endings (CRLF)".to_owned());
    }
    if has_no_input && code != 0 && has_asked(record.work.command(), &last_lines) {
        notes.push("it seems to have asked a question, and had no input; to answer it, start it with the tty option (`--tty`)".to_owned());
    }
    notes
}

/// Whether bash, zsh or `env` has said so.
fn lacks_an_interpreter(last_lines: &str) -> bool {
    let signs = [
        "cannot execute: required file not found",
        "bad interpreter",
        "\\r': No such file",
        "\\r’: No such file",
    ];
    signs.iter().any(|sign| last_lines.contains(sign))
}

/// The kernel does not tell of a read from `/dev/null`, so this goes by the words.
fn has_asked(command: &str, last_lines: &str) -> bool {
    let text = last_lines.to_lowercase();
    let words: Vec<&str> = command.split_whitespace().collect();
    // A shell shows that question only to a terminal.
    let prompts =
        |pair: &[&str]| pair[0] == "read" && pair[1].starts_with('-') && pair[1].contains('p');
    NO_ANSWER.iter().any(|words| text.contains(words))
        || text.trim_end_matches(' ').ends_with(['?', ':'])
        || words.windows(2).any(prompts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_told_from_other_failures() {
        for (command, last_lines, expected) in [
            (
                "./setup",
                "Name? Traceback\nEOFError: EOF when reading a line\n",
                true,
            ),
            ("apt install x", "Continue? [Y/n] Abort.\n", true),
            ("rm -i x; false", "rm: remove regular file 'x'? ", true),
            ("read -rp 'Go? ' answer", "", true),
            ("while read -r line; do :; done <list; false", "", false),
            ("make", "error: did you mean `x`?\n", false),
        ] {
            assert_eq!(has_asked(command, last_lines), expected, "{command}");
        }
    }
}
