//! Which lines do not belong in an agent's own shell, and the jobs that they should be. A pure decision.
//!
//! A miss costs nothing, and a false alarm costs the model a call. So whatever is in doubt is ordinary.

mod programs;
mod walker;

use brush_parser::ast::SeparatorOperator;

pub use self::programs::Linger;
use self::walker::Walker;
use crate::line::parse::{MAX_NESTING, parse};

/// What was found in a line.
#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    /// The jobs to start in its place. None for an ordinary line.
    pub jobs: Vec<Replacement>,
    /// It has commands that none of those jobs would run.
    pub has_more: bool,
    /// Each simple command, without its variables and redirections.
    pub commands: Vec<String>,
}

/// A part of a line, as a job.
#[derive(Debug, PartialEq)]
pub struct Replacement {
    pub reason: Linger,
    /// Without what a job does not need: `&`, `nohup`, and the redirection of its output.
    pub command: String,
}

/// Looks for servers, watchers, processes that are left behind, and polling. A line that cannot be parsed has none.
pub fn survey(line: &str) -> Survey {
    survey_at(line, 0)
}

fn survey_at(line: &str, depth: usize) -> Survey {
    let Some(program) = parse(line).filter(|_| depth < MAX_NESTING) else {
        return Survey::default();
    };
    let items = Vec::from_iter(program.complete_commands.into_iter().flat_map(|all| all.0));
    let inner = |line: &str| as_one_job(line, &survey_at(line, depth + 1));
    let mut whole = Walker::new(&inner, false);
    for item in &items {
        whole.item(&mut item.clone());
    }

    let (mut jobs, mut has_more, mut set_up) = (Vec::new(), false, String::new());
    for mut item in items.iter().cloned() {
        let mut walker = Walker::new(&inner, whole.collects_its_children);
        walker.top_item(&mut item);
        let is_alone = items.len() == 1 && !walker.has_rewritten;
        match walker.found {
            Some(Linger::Polls) if !jobs.is_empty() => has_more = true,
            // What follows a wait is what was waited for, so that line stays whole too.
            Some(reason) if reason == Linger::Polls || is_alone || !whole.is_printable => {
                let wait = if whole.has_forked && reason != Linger::Polls {
                    "\nwait"
                } else {
                    ""
                };
                (jobs, has_more) = (
                    vec![Replacement::new(reason, &format!("{}{wait}", line.trim()))],
                    false,
                );
                break;
            }
            Some(reason) => {
                let wait = if walker.has_children { "\nwait" } else { "" };
                jobs.push(Replacement::new(
                    reason,
                    &format!("{set_up}{}{wait}", item.0),
                ));
            }
            None if walker.sets_up && matches!(item.1, SeparatorOperator::Sequence) => {
                set_up += &format!("{}; ", item.0);
            }
            None => has_more |= walker.commands.iter().any(|it| !it.starts_with("disown")),
        }
    }
    Survey {
        jobs,
        has_more,
        commands: whole.commands,
    }
}

/// For the line of a `sh -c`, which cannot be split.
fn as_one_job(line: &str, survey: &Survey) -> Option<(Linger, String)> {
    let reason = survey.jobs.iter().map(|job| job.reason).max()?;
    Some(match &survey.jobs[..] {
        [only] if !survey.has_more => (reason, only.command.clone()),
        _ => (reason, format!("{line}\nwait")),
    })
}

impl Replacement {
    fn new(reason: Linger, command: &str) -> Self {
        Self {
            reason,
            command: command.trim().to_owned(),
        }
    }
}
