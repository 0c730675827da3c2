//! Walks a line's tree for what lingers, and rewrites it into what a job would run.

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundListItem,
    IoFileRedirectKind as Kind, IoRedirect, SeparatorOperator,
};

use super::programs::{Invocation, Linger, seconds};
use crate::line::parse::parse;
use crate::places::among;

/// A shorter `sleep` lets something settle, and a longer one waits for it.
const LONG_SLEEP_SECONDS: f64 = 10.0;
/// What these do to a shell must also be done in the job's.
const SET_UP: &str = "cd pushd popd export declare source . eval set unset ulimit umask nvm conda";

/// From the line of a `sh -c` to why it lingers, and the line that a job would have there.
type Inner<'a> = &'a dyn Fn(&str) -> Option<(Linger, String)>;

#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding")]
pub struct Walker<'a> {
    inner: Inner<'a>,
    pub found: Option<Linger>,
    pub commands: Vec<String>,
    /// It waits for or kills what it has put into the background, and so answers for that.
    pub collects_its_children: bool,
    pub has_forked: bool,
    /// A `&` has stayed, and nothing waits for it yet.
    pub has_children: bool,
    pub has_rewritten: bool,
    /// The parser's printer garbles here-documents, and the redirections of a compound command.
    pub is_printable: bool,
    pub sets_up: bool,
    is_in_the_background: bool,
    body: Body,
}

/// What the body of a loop does.
#[derive(Clone, Copy, Default)]
struct Body {
    sleeps: bool,
    leaves: bool,
    /// It can leave for another reason than a failure.
    finishes: bool,
}

impl<'a> Walker<'a> {
    pub fn new(inner: Inner<'a>, collects_its_children: bool) -> Self {
        Self {
            inner,
            found: None,
            commands: Vec::new(),
            collects_its_children,
            has_forked: false,
            has_children: false,
            has_rewritten: false,
            is_printable: true,
            sets_up: false,
            is_in_the_background: false,
            body: Body::default(),
        }
    }

    /// An item that would be a job by itself, and so needs neither its `&` nor a log of its own.
    pub fn top_item(&mut self, item: &mut CompoundListItem) {
        let is_async = self.chain(item);
        let chain = &mut item.0;
        let last = chain
            .additional
            .last_mut()
            .map_or(&mut chain.first, |(AndOr::And(last) | AndOr::Or(last))| {
                last
            });
        self.has_rewritten |= is_async;
        if let [ast::Command::Simple(simple)] = &mut last.seq[..]
            && self.has_rewritten
        {
            drop_the_log(simple);
        }
    }

    pub fn item(&mut self, item: &mut CompoundListItem) {
        let is_async = self.chain(item);
        self.has_children |= is_async;
        self.has_rewritten |= is_async;
    }

    /// Returns whether it ends with `&`.
    fn chain(&mut self, CompoundListItem(chain, separator): &mut CompoundListItem) -> bool {
        let (outside, is_async) = (
            self.is_in_the_background,
            matches!(separator, SeparatorOperator::Async),
        );
        if is_async {
            self.is_in_the_background = true;
            self.note(Linger::StaysBehind);
        }
        self.pipeline(&mut chain.first);
        for AndOr::And(pipeline) | AndOr::Or(pipeline) in &mut chain.additional {
            self.pipeline(pipeline);
        }
        self.is_in_the_background = outside;
        self.has_forked |= is_async;
        is_async
    }

    fn note(&mut self, reason: Linger) {
        if !(self.is_in_the_background && self.collects_its_children) {
            self.found = self.found.max(Some(reason));
        }
    }

    fn list(&mut self, list: &mut ast::CompoundList) {
        list.0.iter_mut().for_each(|item| self.item(item));
    }

    fn pipeline(&mut self, pipeline: &mut ast::Pipeline) {
        for element in &mut pipeline.seq {
            match element {
                ast::Command::Simple(simple) => self.simple(simple),
                ast::Command::Compound(compound, redirects) => {
                    self.is_printable &= redirects.is_none();
                    self.compound(compound);
                }
                ast::Command::Function(_) => (self.sets_up, self.is_printable) = (true, false),
                ast::Command::ExtendedTest(test, redirects) => {
                    self.is_printable &= redirects.is_none();
                    self.commands.push(format!("[[ {test} ]]"));
                }
            }
        }
    }

    fn compound(&mut self, compound: &mut Compound) {
        match compound {
            Compound::BraceGroup(group) => self.list(&mut group.list),
            Compound::Subshell(subshell) => {
                let outside = (std::mem::take(&mut self.has_children), self.sets_up);
                self.list(&mut subshell.list);
                let wait = parse("wait")
                    .filter(|_| self.has_children)
                    .map(|wait| wait.complete_commands);
                subshell
                    .list
                    .0
                    .extend(wait.into_iter().flatten().flat_map(|list| list.0));
                (self.has_children, self.sets_up) = outside;
            }
            Compound::IfClause(clause) => {
                self.list(&mut clause.condition);
                self.list(&mut clause.then);
                for branch in clause.elses.iter_mut().flatten() {
                    self.list(&mut branch.body);
                }
            }
            Compound::CaseClause(clause) => {
                for list in clause.cases.iter_mut().filter_map(|case| case.cmd.as_mut()) {
                    self.list(list);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                let before = self.commands.len();
                self.list(&mut clause.0);
                let condition = self.commands[before..].join(" ");
                let body = self.body(&mut clause.1.list);
                let counts = condition.is_empty()
                    || condition
                        .split(' ')
                        .any(|word| among(word, "-lt -le -gt -ge"));
                match condition.split(' ').next() {
                    _ if !body.sleeps => {}
                    // It works through its input or its rounds, and the sleep sets its pace.
                    Some("read") => {}
                    _ if counts && !body.finishes => {}
                    Some("true" | ":") if !body.leaves => self.note(Linger::Follows),
                    _ => self.note(Linger::Polls),
                }
            }
            Compound::ForClause(ast::ForClauseCommand { body, .. })
            | Compound::ArithmeticForClause(ast::ArithmeticForClauseCommand { body, .. }) => {
                if matches!(
                    self.body(&mut body.list),
                    Body {
                        sleeps: true,
                        finishes: true,
                        ..
                    }
                ) {
                    self.note(Linger::Polls);
                }
            }
            Compound::Arithmetic(_) | Compound::Coprocess(_) => {}
        }
    }

    fn body(&mut self, list: &mut ast::CompoundList) -> Body {
        let outer = std::mem::take(&mut self.body);
        self.list(list);
        std::mem::replace(&mut self.body, outer)
    }

    fn simple(&mut self, simple: &mut ast::SimpleCommand) {
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        let mut items = prefix.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0));
        self.is_printable &= !items.any(|item| {
            matches!(
                item,
                Item::IoRedirect(IoRedirect::HereDocument(..)) | Item::ProcessSubstitution(..)
            )
        });
        self.sets_up |= simple.word_or_name.is_none();
        let words = words_of(simple);
        let Some(invocation) = Invocation::of(&words) else {
            return;
        };
        let (program, arguments) = (invocation.program, invocation.arguments);
        let first = arguments.first().map_or("", String::as_str);
        self.commands.push(words.join(" "));
        self.sets_up |= among(program, SET_UP);
        self.collects_its_children |= program == "trap"
            || (self.has_forked && among(program, "wait kill pkill killall") && first != "-0");
        self.body.leaves |= among(program, "break exit return");
        self.body.finishes |=
            program == "break" || (among(program, "exit return") && matches!(first, "" | "0"));
        if invocation.is_brief {
            return;
        }
        if program == "sleep" {
            self.body.sleeps = true;
            if arguments
                .iter()
                .filter_map(|time| seconds(time))
                .sum::<f64>()
                >= LONG_SLEEP_SECONDS
            {
                self.note(Linger::Polls);
            }
        } else if let Some(line) = invocation.inner_line() {
            self.line_of_a_shell(line, simple);
        } else if let Some(reason) = invocation.linger() {
            self.note(reason);
        }
        if invocation.is_detached {
            self.note(Linger::StaysBehind);
            attach(simple);
            self.has_rewritten = true;
        }
    }

    fn line_of_a_shell(&mut self, line: &str, simple: &mut ast::SimpleCommand) {
        let Some((reason, as_a_job)) = (self.inner)(line) else {
            return;
        };
        self.note(reason);
        if let Some(word) = last_word(simple).filter(|_| as_a_job != line) {
            word.value = mw_protocol::words::command_line(&[as_a_job]);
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

/// Takes out `nohup` and `setsid`.
fn attach(simple: &mut ast::SimpleCommand) {
    let Some(items) = simple.suffix.as_mut().map(|suffix| &mut suffix.0) else {
        return;
    };
    while let (Some(name), Some(Item::Word(next))) = (&mut simple.word_or_name, items.first())
        && among(&name.value, "nohup setsid -f --fork")
    {
        *name = next.clone();
        items.remove(0);
    }
}

/// Output that goes to one file with the errors is a log, and the job has its own. Output that is kept apart is a result.
fn drop_the_log(simple: &mut ast::SimpleCommand) {
    let Some(items) = simple.suffix.as_mut().map(|suffix| &mut suffix.0) else {
        return;
    };
    let is_log = |item: &Item| {
        matches!(
            item,
            Item::IoRedirect(
                IoRedirect::OutputAndError(..)
                    | IoRedirect::File(Some(2), Kind::DuplicateOutput, _)
            )
        )
    };
    let is_output = |item: &Item| {
        matches!(
            item,
            Item::IoRedirect(IoRedirect::File(
                None | Some(1),
                Kind::Write | Kind::Append,
                _
            ))
        )
    };
    if items
        .iter()
        .rfind(|item| is_log(item) || is_output(item))
        .is_some_and(is_log)
    {
        items.retain(|item| !is_log(item) && !is_output(item));
    }
}
