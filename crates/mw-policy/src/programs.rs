//! What each simple command does, by its program.

mod builtins;
mod environments;
mod git;
mod hazards;
mod own_servers;
mod packages;
mod readers;
mod scripts;
mod wrappers;
mod writers;

use std::path::{Path, PathBuf};

use self::environments::Installed;
pub use self::environments::is_installed;
pub use self::git::MAY_DISCARD;
pub use self::hazards::is_powerful_socket;
use crate::act::{Act, Arg, Step};
use crate::line::Walker;
use crate::places::among;
use crate::resolve;

const SYSTEM_DIRECTORIES: &str = "/bin /usr/bin /usr/local/bin /sbin /usr/sbin";

impl Walker<'_> {
    pub fn command(&mut self, words: &[Arg]) {
        self.nested(|walker| walker.classify(words));
    }

    fn classify(&mut self, words: &[Arg]) {
        let Some((program, args)) = words.split_first() else {
            return;
        };
        if !program.known {
            return self.unclear("runs a program whose name cannot be known");
        }
        let (directory, name) = program
            .text
            .rsplit_once('/')
            .map_or((None, &*program.text), |(directory, name)| {
                (Some(directory), name)
            });
        let mut call = Call {
            walker: self,
            name,
            args,
            acts: Vec::new(),
        };
        let own = match directory {
            Some(directory) if among(directory, SYSTEM_DIRECTORIES) => None,
            Some(_) => call.check_path(program),
            None => call.check_shadowing(),
        };
        if let Some(own) = own.as_ref().filter(|own| !own.only_inspects(&call)) {
            call.acts
                .push(Act::Run(format!("runs the project's {}", own.shown)));
        }
        packages::predict_hosts(&mut call);
        hazards::check(&mut call);
        let is_wrapper = wrappers::unwrap(&mut call);
        if !(is_wrapper
            || environments::activate(&mut call)
            || packages::only_lists(&call)
            || own_servers::only_gets(&mut call)
            || builtins::check(&mut call)
            || readers::check(&mut call)
            || git::check(&mut call)
            || writers::check(&mut call))
        {
            call.runs();
            call.may_read_any();
        }
        let acts = call.acts;
        self.steps.push(Step {
            words: words.to_vec(),
            alias: match name {
                "." => Some("source".to_owned()),
                _ => own.as_ref().map(|_| name.to_owned()),
            },
            is_of_a_venv: own.is_some_and(|own| own.is_of_a_venv),
            acts,
            is_wrapper,
            is_guess: false,
        });
    }
}

/// One command, while its acts are collected.
struct Call<'a, 'w> {
    walker: &'a mut Walker<'w>,
    name: &'a str,
    args: &'a [Arg],
    acts: Vec<Act>,
}

impl<'a> Call<'a, '_> {
    fn is(&self, names: &str) -> bool {
        among(self.name, names)
    }

    fn runs(&mut self) {
        self.acts.push(Act::Run(format!(
            "runs {}, which is not known to be read-only",
            self.name
        )));
    }

    fn does(&mut self, what: &str) {
        self.acts
            .push(Act::Run(format!("has {} {what}", self.name)));
    }

    /// An argument that cannot be known may be any file, or any option.
    fn needs_known_args(&mut self) {
        if !self.args.iter().all(|arg| arg.known) {
            self.does("take arguments that cannot be known");
        }
    }

    /// Whether one of these letters is in a cluster of short options, or one of these long
    /// options is given, perhaps abbreviated.
    fn has(&self, short: &str, long: &str) -> bool {
        self.args.iter().any(|arg| {
            match (arg.text.strip_prefix("--"), arg.text.strip_prefix('-')) {
                (Some(given), _) => {
                    let given = given.split('=').next().unwrap_or_default();
                    !given.is_empty()
                        && long
                            .split_ascii_whitespace()
                            .any(|option| option.starts_with(given))
                }
                (None, Some(cluster)) => cluster.contains(|letter| short.contains(letter)),
                (None, None) => false,
            }
        })
    }

    /// The arguments that are not options. An option's separate value is among them, unless the
    /// option is one of `with_value`.
    fn operands(&self, with_value: &str) -> Vec<&'a Arg> {
        let (mut operands, mut rest) = (Vec::new(), self.args.iter());
        while let Some(arg) = rest.next() {
            match arg.text.as_str() {
                "--" => operands.extend(&mut rest),
                option if among(option, with_value) => drop(rest.next()),
                option if option.starts_with('-') && option.len() > 1 => {}
                _ => operands.push(arg),
            }
        }
        operands
    }

    /// The values of a long option, given after `=` or as the next argument, or of a short one.
    fn values(&self, options: &str) -> Vec<&'a str> {
        let separate = self
            .args
            .windows(2)
            .filter(|pair| among(&pair[0].text, options))
            .map(|pair| pair[1].text.as_str());
        let attached = self.args.iter().filter_map(|arg| {
            arg.text
                .split_once('=')
                .filter(|(option, _)| among(option, options))
        });
        separate.chain(attached.map(|(_, value)| value)).collect()
    }

    fn paths(&self, arg: &Arg) -> Vec<PathBuf> {
        if arg.text.is_empty() || arg.text == "-" {
            Vec::new()
        } else {
            self.walker.paths(arg)
        }
    }

    fn reads(&mut self, arg: &Arg) {
        self.acts.extend(self.paths(arg).into_iter().map(Act::Read));
    }

    fn writes(&mut self, arg: &Arg) {
        self.acts
            .extend(self.paths(arg).into_iter().map(Act::Write));
    }

    /// Counts a masked file as read if any argument names it, also as in `--file=X`, `-fX` or `@X`.
    fn may_read_any(&mut self) {
        for arg in self.args {
            self.may_read(&arg.text);
        }
        self.may_read_in_options();
    }

    fn may_read_in_options(&mut self) {
        for Arg { text, .. } in self.args {
            let attached = text.strip_prefix('-').and_then(|cluster| cluster.get(1..));
            let values = [text.split_once('='), text.split_once('@')]
                .into_iter()
                .flatten()
                .map(|(_, value)| value);
            if !(text.starts_with("--exclude")
                || text.starts_with("--ignore=")
                || text.starts_with("--glob="))
            {
                values
                    .chain(attached)
                    .for_each(|value| self.may_read(value));
            }
        }
    }

    fn may_read(&mut self, text: &str) {
        let paths = if text.len() < 4096 {
            self.paths(&Arg::known(text))
        } else {
            Vec::new()
        };
        let is_meant = |path: &PathBuf| {
            (text.contains('/') && !text.contains(' ') && !text.starts_with("/dev/"))
                || path.is_file()
        };
        let masked = paths
            .into_iter()
            .filter(is_meant)
            .filter(|path| self.walker.places.is_masked(&resolve(path)));
        self.acts.extend(masked.map(Act::Read).collect::<Vec<_>>());
    }

    /// Checks a program that is named by its path. Returns it if it is one that the project has installed.
    fn check_path(&mut self, program: &Arg) -> Option<Installed> {
        let own = match &self.paths(program)[..] {
            [only] => Installed::at(only, self.walker.setting, false),
            _ => None,
        };
        if own.is_none() {
            self.runs();
        }
        own
    }

    /// Checks what a bare name leads to. Returns the program if it is one that the project has installed.
    fn check_shadowing(&mut self) -> Option<Installed> {
        let (setting, name) = (self.walker.setting, self.name);
        let find = |search_path: &str| {
            let directories = search_path
                .split(':')
                .flat_map(|directory| self.walker.paths(&Arg::known(directory)));
            directories
                .map(|directory| directory.join(name))
                .find(|path| is_program(path))
        };
        let activated = self
            .walker
            .scope
            .activated
            .as_ref()
            .map(|bin| bin.join(name));
        let found = activated
            .filter(|path| is_program(path))
            .or_else(|| find(setting.variables.get("PATH").map_or("", String::as_str)));
        let own = found
            .as_ref()
            .and_then(|path| Installed::at(path, setting, true));
        if setting.inherited.contains(name) {
            self.acts.push(Act::Run(format!(
                "runs {name}, a function or an alias of the user's"
            )));
        } else if setting.defined.contains(name) {
            self.acts.push(Act::Unclear(format!(
                "runs {name}, which is now a function or an alias"
            )));
        } else if own.is_some() {
            return own;
        } else if found != find(&setting.trusted_path) {
            let now = found.map_or("not found".to_owned(), |path| path.display().to_string());
            self.acts.push(Act::Unclear(format!(
                "runs {name}, which after a change of PATH is {now}"
            )));
        } else if found.is_some_and(|path| self.walker.places.is_workspace(&resolve(&path))) {
            self.does("come from the project");
        }
        None
    }
}

fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
