//! Which lines do not belong in an agent's own shell, and the jobs that they should be. A pure decision.
//!
//! A miss costs nothing, and a false alarm costs the model a call. So whatever is in doubt is ordinary.

mod programs;

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundListItem,
    IoFileRedirectKind, IoRedirect, SeparatorOperator,
};

pub use self::programs::Linger;
use self::programs::{Invocation, seconds};
use crate::line::parse::{MAX_NESTING, parse};
use crate::places::among;

/// A shorter `sleep` lets something settle, and a longer one waits for it.
const LONG_SLEEP_SECONDS: f64 = 10.0;
/// What these do to a shell must also be done in the job's.
const SET_UP: &str = "cd pushd export source . set unset ulimit umask nvm conda";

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
    let mut first_pass = Walker::new(depth, false);
    for item in &items {
        first_pass.item(&mut item.clone());
    }

    let (mut survey, mut set_up) = (Survey::default(), String::new());
    for mut item in items.iter().cloned() {
        let mut walker = Walker::new(depth, first_pass.collects_its_children);
        walker.item(&mut item);
        match walker.found {
            // What follows a wait is what was waited for, so the line stays whole.
            Some(Linger::Polls) if survey.jobs.is_empty() => {
                (survey.has_more, survey.jobs) = (false, vec![Linger::Polls.of(line)]);
                break;
            }
            Some(Linger::Polls) => survey.has_more = true,
            Some(reason) if items.len() == 1 && !walker.has_rewritten => {
                survey.jobs.push(reason.of(line));
            }
            Some(reason) => survey.jobs.push(reason.of(&format!("{set_up}{}", item.0))),
            None if walker.only_sets_up => set_up += &format!("{}; ", item.0),
            None => survey.has_more |= walker.commands.iter().any(|it| !it.starts_with("disown")),
        }
    }
    Survey {
        commands: first_pass.commands,
        ..survey
    }
}

impl Linger {
    fn of(self, command: &str) -> Replacement {
        Replacement {
            reason: self,
            command: command.trim().to_owned(),
        }
    }
}

/// Walks a line, and rewrites its tree into what a job would run.
#[derive(Default)]
struct Walker {
    depth: usize,
    /// The line has a `wait` or a `kill`, so it answers for what it puts into the background.
    collects_its_children: bool,
    is_in_the_background: bool,
    found: Option<Linger>,
    has_rewritten: bool,
    only_sets_up: bool,
    /// In the loop that is being walked.
    sleeps: bool,
    leaves: bool,
    commands: Vec<String>,
}

impl Walker {
    fn new(depth: usize, collects_its_children: bool) -> Self {
        Self {
            depth,
            collects_its_children,
            only_sets_up: true,
            ..Self::default()
        }
    }

    fn note(&mut self, reason: Linger) {
        if !(self.is_in_the_background && self.collects_its_children) {
            self.found = self.found.max(Some(reason));
        }
    }

    fn list(&mut self, list: &mut ast::CompoundList) {
        list.0.iter_mut().for_each(|item| self.item(item));
    }

    fn item(&mut self, CompoundListItem(chain, separator): &mut CompoundListItem) {
        let outside = self.is_in_the_background;
        if matches!(separator, SeparatorOperator::Async) {
            self.is_in_the_background = true;
            self.note(Linger::StaysBehind);
            if !self.collects_its_children {
                (*separator, self.has_rewritten) = (SeparatorOperator::Sequence, true);
            }
        }
        self.pipeline(&mut chain.first);
        for AndOr::And(pipeline) | AndOr::Or(pipeline) in &mut chain.additional {
            self.pipeline(pipeline);
        }
        self.is_in_the_background = outside;
    }

    fn pipeline(&mut self, pipeline: &mut ast::Pipeline) {
        for element in &mut pipeline.seq {
            match element {
                ast::Command::Simple(simple) => self.simple(simple),
                ast::Command::Compound(compound, _) => self.compound(compound),
                ast::Command::Function(_) | ast::Command::ExtendedTest(..) => {}
            }
        }
    }

    fn compound(&mut self, compound: &mut Compound) {
        self.only_sets_up = false;
        match compound {
            Compound::BraceGroup(group) => self.list(&mut group.list),
            Compound::Subshell(subshell) => self.list(&mut subshell.list),
            Compound::IfClause(clause) => {
                self.list(&mut clause.condition);
                self.list(&mut clause.then);
                for branch in clause.elses.iter_mut().flatten() {
                    self.list(&mut branch.body);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                let before = self.commands.len();
                self.list(&mut clause.0);
                let condition = self.commands.get(before).cloned().unwrap_or_default();
                let (sleeps, leaves) = self.body(&mut clause.1.list);
                match condition.split(' ').next() {
                    _ if !sleeps => {}
                    // It works through its input, and the sleep sets its pace.
                    Some("read") => {}
                    Some("true" | ":") if !leaves => self.note(Linger::Follows),
                    _ => self.note(Linger::Polls),
                }
            }
            Compound::ForClause(ast::ForClauseCommand { body, .. })
            | Compound::ArithmeticForClause(ast::ArithmeticForClauseCommand { body, .. }) => {
                if self.body(&mut body.list) == (true, true) {
                    self.note(Linger::Polls);
                }
            }
            Compound::Arithmetic(_) | Compound::CaseClause(_) | Compound::Coprocess(_) => {}
        }
    }

    /// Whether a loop's body sleeps, and whether it can leave the loop.
    fn body(&mut self, body: &mut ast::CompoundList) -> (bool, bool) {
        let outer = (self.sleeps, self.leaves);
        (self.sleeps, self.leaves) = (false, false);
        self.list(body);
        let inner = (self.sleeps, self.leaves);
        (self.sleeps, self.leaves) = outer;
        inner
    }

    fn simple(&mut self, simple: &mut ast::SimpleCommand) {
        let words = words_of(simple);
        let Some(invocation) = Invocation::of(&words) else {
            return;
        };
        let (program, arguments) = (invocation.program, invocation.arguments);
        self.commands.push(words.join(" "));
        self.only_sets_up &= among(program, SET_UP);
        self.collects_its_children |= among(program, "wait kill trap");
        self.leaves |= among(program, "break exit return");
        if invocation.is_brief {
            return;
        }
        if program == "sleep" {
            self.sleeps = true;
            if arguments
                .iter()
                .filter_map(|time| seconds(time))
                .sum::<f64>()
                >= LONG_SLEEP_SECONDS
            {
                self.note(Linger::Polls);
            }
        } else if let Some(inner) = invocation.inner_line() {
            let inner = survey_at(inner, self.depth + 1).jobs;
            for job in &inner {
                self.note(job.reason);
            }
            if let ([only], Some(word)) = (&inner[..], last_word(simple)) {
                word.value = mw_protocol::words::command_line(&[&only.command]);
            }
        } else if let Some(reason) = invocation.linger() {
            self.note(reason);
        }
        if invocation.is_detached {
            self.note(Linger::StaysBehind);
        }
        if self.found.is_some() && (self.is_in_the_background || invocation.is_detached) {
            attach(simple);
            self.has_rewritten = true;
        }
    }
}

/// The command's words, without their quotes. Nothing is expanded.
fn words_of(simple: &ast::SimpleCommand) -> Vec<String> {
    let items = simple.suffix.iter().flat_map(|suffix| &suffix.0);
    let arguments = items.filter_map(|item| match item {
        Item::Word(word) | Item::AssignmentWord(_, word) => Some(word),
        Item::IoRedirect(_) | Item::ProcessSubstitution(..) => None,
    });
    let words = simple.word_or_name.iter().chain(arguments);
    words
        .map(|word| brush_parser::unquote_str(&word.value))
        .collect()
}

fn last_word(simple: &mut ast::SimpleCommand) -> Option<&mut ast::Word> {
    let items = &mut simple.suffix.as_mut()?.0;
    items.iter_mut().rev().find_map(|item| match item {
        Item::Word(word) => Some(word),
        _ => None,
    })
}

/// Takes out `nohup` and `setsid`, and sends the output to the job's log.
fn attach(simple: &mut ast::SimpleCommand) {
    let Some(items) = simple.suffix.as_mut().map(|suffix| &mut suffix.0) else {
        return;
    };
    let is_errors = |item: &Item| {
        matches!(
            item,
            Item::IoRedirect(IoRedirect::OutputAndError(..) | IoRedirect::File(Some(2), ..))
        )
    };
    // Output that is kept apart from the errors is a result, and not a log.
    if items.iter().any(is_errors) {
        use IoFileRedirectKind::{Append, Write};
        items.retain(|item| {
            !is_errors(item)
                && !matches!(
                    item,
                    Item::IoRedirect(IoRedirect::File(None | Some(1), Write | Append, _))
                )
        });
    }
    while let (Some(name), Some(Item::Word(next))) = (&mut simple.word_or_name, items.first())
        && among(&name.value, "nohup setsid -f --fork")
    {
        *name = next.clone();
        items.remove(0);
    }
}
