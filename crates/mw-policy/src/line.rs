//! Collects a line's steps, keeping track of its directory and variables.

pub mod parse;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

pub use self::parse::parsed;
use self::parse::{MAX_NESTING, parse};
use crate::act::{Act, Arg, Hazard, Step};
use crate::places::{Places, among};
use crate::{PolicyContext, Reading};

const MAX_STEPS: usize = 5000;
const MAX_DIRECTORIES: usize = 16;

/// Variables that change which code a harmless command runs, or where a path leads.
const STEERING_NAMES: &str = "ENV IFS HOME PWD OLDPWD SHELL SCRATCH EDITOR VISUAL CC CXX PS4 PROMPT4 NULLCMD READNULLCMD ZDOTDIR \
    POSIXLY_CORRECT GLOBIGNORE EXECIGNORE ARGV0 STTY path fpath cdpath module_path commands functions aliases galiases saliases options";
const STEERING_STARTS: &str = "LD_ GIT_ BASH XDG_ MW_ LESS PYTHON NODE_OPT PERL RUBY RUSTC RUSTUP CARGO_BUILD GCONV TMP JAVA_TOOL __";
const STEERING_PARTS: &str =
    "PATH PAGER CONFIG OPTS OPTIONS WRAPPER RUNNER PROXY proxy ASKPASS _functions";

pub fn steps(line: &str, reading: Reading, places: &Places, setting: &PolicyContext) -> Vec<Step> {
    if reading == Reading::Unread {
        let why = "is too large or too complex to be judged";
        let acts = vec![
            Act::Grave(why.to_owned()),
            Act::NotForJobs(Hazard::Other, why.to_owned()),
        ];
        return vec![Step {
            acts,
            ..Step::default()
        }];
    }
    let scope = Scope {
        directories: vec![setting.cwd.clone()],
        activated: None,
        variables: BTreeMap::new(),
        is_certain: true,
        in_loop: false,
    };
    let mut walker = Walker {
        setting,
        places,
        scope,
        steps: Vec::new(),
        globs: HashMap::new(),
        reading,
        depth: 0,
        work: 0,
    };
    walker.line(line);
    if walker.work > MAX_STEPS {
        walker.work = 0;
        walker.skim(line);
    }
    walker.steps
}

pub struct Walker<'a> {
    pub setting: &'a PolicyContext,
    pub places: &'a Places<'a>,
    pub scope: Scope,
    pub steps: Vec<Step>,
    /// What each pattern has matched in each directory. A loop comes to the same one many times.
    pub globs: HashMap<(PathBuf, String), Option<Vec<String>>>,
    reading: Reading,
    depth: usize,
    /// Lines and commands walked so far. Loops and wrappers multiply them.
    work: usize,
}

#[derive(Clone)]
pub struct Scope {
    /// Every directory that the shell may be in.
    pub directories: Vec<PathBuf>,
    /// The `bin` of the virtual environment that the line has activated.
    pub activated: Option<PathBuf>,
    /// What the line has assigned; none for a value that cannot be known.
    variables: BTreeMap<String, Option<String>>,
    /// Whatever is walked now is sure to run, once, before what follows.
    is_certain: bool,
    in_loop: bool,
}

impl Walker<'_> {
    pub fn line(&mut self, line: &str) {
        let parses = self.reading == Reading::Parsed;
        self.nested(|walker| match parses.then(|| parse(line)).flatten() {
            Some(program) => program
                .complete_commands
                .iter()
                .for_each(|list| walker.list(list)),
            None => walker.skim(line),
        });
    }

    /// Walks a line or a command that lies inside another.
    pub fn nested(&mut self, walk: impl FnOnce(&mut Self)) {
        self.work += 1;
        if self.depth > 0 && (self.depth >= 2 * MAX_NESTING || self.work > MAX_STEPS) {
            return self.unclear("is too long or too deeply nested to follow");
        }
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// For a line that cannot be parsed. It asks wherever anything does, but a `sudo` or a guarded file must still be seen.
    fn skim(&mut self, line: &str) {
        self.unclear("could not be parsed");
        let (home, mut seen) = (
            self.variable("HOME").unwrap_or_default(),
            std::collections::HashSet::new(),
        );
        for command in line
            .split([';', '|', '&', '(', ')', '{', '}', '`', '\n'])
            .filter(|command| seen.insert(*command))
            .take(MAX_STEPS)
        {
            let spaced = command.replace('<', " < ").replace('>', " > ");
            let unquoted = spaced
                .split_whitespace()
                .map(|word| word.replace(['\'', '"', '\\'], "").replace("$HOME", "~"));
            let (mut words, mut redirects) = (Vec::new(), None::<fn(PathBuf) -> Act>);
            for word in unquoted {
                let arg = Arg::known(
                    word.strip_prefix('~')
                        .map_or(word.clone(), |rest| format!("{home}{rest}")),
                );
                let is_a_prefix =
                    among(&word, "if then else elif do while until !") || word.contains('=');
                match (word.as_str(), redirects.take()) {
                    ("<", _) => redirects = Some(Act::Read),
                    (">", _) => redirects = Some(Act::Write),
                    (_, Some(act)) => self
                        .paths(&arg)
                        .into_iter()
                        .for_each(|path| self.act(act(path))),
                    _ if words.is_empty() && is_a_prefix => {}
                    _ => words.push(arg),
                }
            }
            self.command(&words);
        }
    }

    pub fn act(&mut self, act: Act) {
        self.steps.push(Step {
            acts: vec![act],
            ..Step::default()
        });
    }

    pub fn unclear(&mut self, why: &str) {
        self.act(Act::Unclear(why.to_owned()));
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        match (name, &self.scope.directories[..]) {
            ("PWD", [only]) => only.to_str().map(String::from),
            ("PWD" | "OLDPWD" | "_", _) => None,
            _ => self
                .scope
                .variables
                .get(name)
                .cloned()
                .unwrap_or_else(|| self.setting.variables.get(name).cloned()),
        }
    }

    pub fn assign(&mut self, name: &str, value: Option<String>) {
        self.check_variable(name);
        self.scope
            .variables
            .insert(name.to_owned(), value.filter(|_| self.scope.is_certain));
    }

    pub fn check_variable(&mut self, name: &str) {
        let steers = among(name, STEERING_NAMES)
            || STEERING_STARTS
                .split(' ')
                .any(|start| name.starts_with(start))
            || STEERING_PARTS.split(' ').any(|part| name.contains(part));
        if steers || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            self.unclear(&format!(
                "changes {name}, which decides what other commands do"
            ));
        }
    }

    pub fn change_directory(&mut self, target: &Arg) {
        if !target.known
            || target.text.starts_with(['-', '+'])
            || self.scope.in_loop
            || self.scope.directories.len() >= MAX_DIRECTORIES
        {
            return self.unclear("changes to a directory that cannot be known");
        }
        // After a link, the shell takes `..` by name, and the kernel by where the link led.
        let mut reached: Vec<PathBuf> = self
            .paths(target)
            .iter()
            .flat_map(|path| [by_name(path), crate::resolve(path)])
            .collect();
        reached.dedup_by(|later, earlier| crate::resolve(later) == crate::resolve(earlier));
        if self.scope.is_certain && reached.iter().all(|path| path.is_dir()) {
            self.scope.directories.clear();
        }
        self.scope.directories.extend(reached);
    }

    /// Where an argument leads from each directory that the shell may be in.
    pub fn paths(&self, arg: &Arg) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self
            .scope
            .directories
            .iter()
            .map(|cwd| cwd.join(&arg.text))
            .collect();
        paths.dedup();
        paths
    }

    pub fn in_subshell(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = self.scope.clone();
        (self.scope.is_certain, self.scope.in_loop) = (true, false);
        walk(self);
        self.scope = outer;
    }

    /// What the line has assigned may not have been exported.
    pub fn in_new_shell(&mut self, walk: impl FnOnce(&mut Self)) {
        self.in_subshell(|walker| {
            walker
                .scope
                .variables
                .values_mut()
                .for_each(|value| *value = None);
            walk(walker);
        });
    }

    fn perhaps(&mut self, walk: impl FnOnce(&mut Self)) {
        let was_certain = std::mem::replace(&mut self.scope.is_certain, false);
        walk(self);
        self.scope.is_certain = was_certain;
    }

    /// A second round sees what the first has assigned.
    fn repeatedly(&mut self, walk: impl Fn(&mut Self)) {
        let was_in_loop = std::mem::replace(&mut self.scope.in_loop, true);
        for _ in 0..2 {
            self.perhaps(&walk);
        }
        self.scope.in_loop = was_in_loop;
    }
}

/// The path with each `..` taken to undo the name before it.
fn by_name(path: &std::path::Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        if part == std::path::Component::ParentDir {
            _ = path.pop();
        } else {
            path.push(part);
        }
        path
    })
}
