//! What a line would do, in the terms that modes and rules speak of.

use std::path::PathBuf;

/// One word of a command, after expansion.
#[derive(Clone, Debug, PartialEq)]
pub struct Arg {
    /// Parts that cannot be known are left out.
    pub text: String,
    pub known: bool,
}

impl Arg {
    pub fn known(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            known: true,
        }
    }

    pub fn unknown() -> Self {
        Self {
            text: String::new(),
            known: false,
        }
    }
}

/// Paths are absolute, and their links are not resolved yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Read(PathBuf),
    /// Shows the content of files anywhere below this directory.
    Search(PathBuf),
    /// A masked file that a search would come to, but that the line does not name.
    Meet(PathBuf),
    Write(PathBuf),
    /// Runs a program whose effects we do not know. A rule for the command can allow that.
    Run(String),
    /// Activates a virtual environment of the project. That is a `Run`, unless the line then runs a
    /// program from there that a rule allows, and so runs that environment's code anyway.
    Activate,
    /// Throws away work that git cannot give back, with this command. The `Run` beside it decides outside the sandbox.
    Discard(String),
    /// Gets packages from this host. The `Run` beside it decides outside the sandbox.
    Fetch(String),
    /// Does something that no rule for a command could have meant to allow.
    Unclear(String),
    /// Asks even in `full`.
    Grave(String),
    NotForJobs(Hazard, String),
}

/// Why a program is kept from jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    /// It asks for a password, for which it needs a terminal.
    Password,
    Containers,
    Other,
}

/// One simple command, or with no words something around one, such as a redirection.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub words: Vec<Arg>,
    /// A second name by which rules know its program, such as `pytest` for `.venv/bin/pytest`.
    pub alias: Option<String>,
    /// Its program is one of the project's virtual environment.
    pub is_of_a_venv: bool,
    pub acts: Vec<Act>,
    /// It only runs another command, which has a step of its own.
    pub is_wrapper: bool,
    /// It may not be a command at all, and counts only for what is denied, grave or no job.
    pub is_guess: bool,
}
