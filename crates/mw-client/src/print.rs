//! Writing to stdout and stderr. Data goes to the first and messages to the second.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use mw_protocol::{Error, Exit, JobView, State, words};
use mw_text::phrases;
use serde::Serialize;

/// Why a command stops early.
pub enum Failure {
    Error(Error),
    /// Whoever read our output has had enough.
    ClosedPipe,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// The result of a step that may print.
pub type Outcome<T = ()> = Result<T, Failure>;

pub fn data(bytes: impl AsRef<[u8]>) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(bytes.as_ref())
        .and_then(|()| stdout.flush())
        .map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Error::because("write to stdout", error).into(),
        })
}

pub fn line(text: impl Display) -> Outcome {
    data(format!("{text}\n"))
}

pub fn json(value: &impl Serialize) -> Outcome {
    data(json_line(value)?)
}

pub fn json_line(value: &impl Serialize) -> Result<String, Error> {
    let text = serde_json::to_string(value).map_err(|error| Error::because("write JSON", error))?;
    // JSON lets C1 controls stand unescaped, and some terminals obey them.
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if words::is_disruptive(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe.push('\n');
    Ok(safe)
}

pub fn note(text: impl Display) {
    styled_note(Style::Dim, &text.to_string());
}

pub fn styled_note(style: Style, text: &str) {
    message(&style.on(&io::stderr(), &words::printable(text)));
}

pub fn warning(text: impl Display) {
    labelled(Style::Yellow, "warning:", &text.to_string());
}

pub fn error(error: &Error) {
    labelled(Style::Red, "error:", &error.message);
    if let Some(hint) = &error.hint {
        labelled(Style::Cyan, "hint:", hint);
    }
}

/// Warns of leftovers and lost output.
pub fn caveats(job: &JobView) {
    for caveat in phrases::caveats(job) {
        warning(format_args!("{}: {caveat}", job.id));
    }
}

/// The job's mark and how it stands, on stdout.
pub fn outcome(job: &JobView) -> Outcome {
    line(format_args!(
        "{} {}{}",
        mark(job.state),
        phrases::outcome(job),
        phrases::listening(job)
    ))
}

pub fn mark(state: State) -> String {
    Style::of(state).paint(&phrases::mark(state).to_string())
}

fn labelled(style: Style, label: &str, text: &str) {
    message(&format!(
        "{} {}",
        style.on(&io::stderr(), label),
        words::printable(text)
    ));
}

fn message(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// A colour or an attribute of text, as its SGR code.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Italic = 3,
    Reverse = 7,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
    Magenta = 35,
    Cyan = 36,
}

impl Style {
    pub fn of(state: State) -> Self {
        match state {
            State::Running => Self::Green,
            State::Exited(Exit::Code(0)) => Self::Plain,
            State::Queued => Self::Cyan,
            State::Exited(_) | State::Failed => Self::Red,
            State::Stopped(_) | State::Unknown => Self::Yellow,
        }
    }

    pub fn of_diff(line: &str) -> Self {
        match line.chars().next() {
            Some('+') => Self::Green,
            Some('-') => Self::Red,
            _ => Self::Dim,
        }
    }

    /// The text in this style, if stdout takes colours.
    pub fn paint(self, text: &str) -> String {
        self.when(*STDOUT_HAS_COLOUR, text)
    }

    /// Adds to `out` what [`Self::paint`] returns.
    pub fn append(self, out: &mut String, text: &str) {
        if *STDOUT_HAS_COLOUR {
            *out += &self.paint(text);
        } else {
            *out += text;
        }
    }

    fn on(self, stream: &impl IsTerminal, text: &str) -> String {
        self.when(has_colour(stream), text)
    }

    pub fn when(self, colour: bool, text: &str) -> String {
        if colour && self != Self::Plain {
            format!("\x1b[{}m{text}\x1b[0m", self as u8)
        } else {
            text.to_owned()
        }
    }
}

static STDOUT_HAS_COLOUR: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| has_colour(&io::stdout()));

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let var = |name| std::env::var_os(name).unwrap_or_default();
    stream.is_terminal() && var("NO_COLOR").is_empty() && var("TERM") != "dumb"
}
