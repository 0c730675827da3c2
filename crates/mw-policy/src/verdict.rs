//! From acts to a verdict, by mode and rules.

mod remembering;
mod rules;

use std::path::{Path, PathBuf};

use mw_protocol::{Effect, Mode, Rule, Subject};
use serde::{Deserialize, Serialize};

use crate::act::{Act, Arg, Step};
use crate::places::{Places, absolute};
use crate::programs::is_installed;
use crate::{PolicyContext, resolve};

/// A reason completes the sentence "It …".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Allow,
    Ask {
        reason: String,
        /// The rules that would have settled it, if there are sensible ones.
        remember: Vec<Rule>,
    },
    Deny {
        reason: String,
    },
}

/// What one act needs, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    /// Only a rule of the user's can allow it in `manual`.
    Look,
    /// A rule allows it, but it changes something.
    Allowed,
    WriteInside,
    /// `full` is enough.
    Trust,
    Consent,
    Forbidden,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub mode: Mode,
    pub rules: Vec<Rule>,
    pub setting: PolicyContext,
}

impl Policy {
    pub(crate) fn call(&self, steps: &[Step], places: &Places) -> Verdict {
        let mut verdict = self.judge(steps, places);
        if let Verdict::Ask { remember, .. } = &mut verdict {
            *remember = self.rules_that_settle(steps, places);
        }
        verdict
    }

    /// A job holds its rights beyond the turn, so short of `full` only rules for jobs let it start unasked.
    /// What is never a job is [`crate::Obstacles`]' to say.
    pub(crate) fn job(&self, steps: &[Step], places: &Places) -> Verdict {
        let reason = match (self.mode, self.judge(steps, places)) {
            (_, denied @ Verdict::Deny { .. }) => return denied,
            (Mode::Plan, _) => {
                return Verdict::Deny {
                    reason: "starts a job, which plan mode does not allow".to_owned(),
                };
            }
            (_, Verdict::Ask { reason, .. }) => reason,
            (Mode::Full, Verdict::Allow) => return Verdict::Allow,
            (_, Verdict::Allow) if self.for_jobs().allows_by_a_rule(steps, places) => {
                return Verdict::Allow;
            }
            (_, Verdict::Allow) => "is allowed by no rule for jobs".to_owned(),
        };
        Verdict::Ask {
            reason,
            remember: self.for_jobs().job_rules_that_settle(steps, places),
        }
    }

    /// Judges a call of another server's tool, which counts as a command of its name. A rule for `alias` covers it too.
    /// `texts` are its arguments, any of which may name a file.
    pub fn server_tool(&self, tool: &str, alias: &str, texts: &[&str]) -> Verdict {
        let places = &Places::new(&self.setting);
        let locate = |text: &&str| {
            let path = Path::new(text.strip_prefix("file://").unwrap_or(text));
            resolve(&absolute(path, &self.setting.cwd, &self.setting.home))
        };
        let is_guarded = |path: &PathBuf| {
            path.exists() && (places.is_masked(path) || self.rule_for_path(path, false).is_some())
        };
        let mut acts = vec![Act::Run(
            "runs with all the rights of its server".to_owned(),
        )];
        acts.extend(texts.iter().map(locate).filter(is_guarded).map(Act::Read));
        self.call(
            &[Step {
                words: vec![Arg::known(tool)],
                alias: Some(alias.to_owned()),
                acts,
                ..Step::default()
            }],
            places,
        )
    }

    pub fn read(&self, path: &Path) -> Verdict {
        self.judge(
            &[Step {
                acts: vec![Act::Read(path.to_owned())],
                ..Step::default()
            }],
            &Places::new(&self.setting),
        )
    }

    pub fn write(&self, path: &Path) -> Verdict {
        self.judge(
            &[Step {
                acts: vec![Act::Write(path.to_owned())],
                ..Step::default()
            }],
            &Places::new(&self.setting),
        )
    }

    /// A tool that acts on a job counts as a command of its name. What it types may reach a shell.
    pub(crate) fn job_control(&self, tool: &str, typed: &[Step], places: &Places) -> Verdict {
        let mut steps = typed.to_vec();
        for step in &mut steps {
            step.is_guess = true;
        }
        steps.push(Step {
            words: vec![Arg::known(tool)],
            acts: vec![Act::Run("acts on a running job".to_owned())],
            ..Step::default()
        });
        self.judge(&steps, places)
    }

    /// Like writing in the project, this is refused in `plan`, asks in `manual`, and else only if a rule says so.
    pub(crate) fn own_job_control(&self, tool: &str, places: &Places) -> Verdict {
        match self.mode {
            Mode::Plan | Mode::Manual => self.job_control(tool, &[], places),
            _ => self.judge(
                &[Step {
                    words: vec![Arg::known(tool)],
                    ..Step::default()
                }],
                places,
            ),
        }
    }

    /// What the user's own rules say about a line, whatever it does.
    pub(crate) fn by_rules(&self, steps: &[Step], places: &Places) -> Verdict {
        let is_ruled = |act: &Act| match act {
            Act::Read(path) | Act::Write(path) => {
                let (path, writes) = (resolve(path), matches!(act, Act::Write(_)));
                self.rule_for_path(&path, writes)
                    .is_some_and(|(effect, _)| effect != Effect::Allow)
                    || (writes && places.is_job_log(&path))
            }
            _ => false,
        };
        let ruled = |step: &Step| Step {
            acts: step
                .acts
                .iter()
                .filter(|act| is_ruled(act))
                .cloned()
                .collect(),
            ..step.clone()
        };
        self.judge(&steps.iter().map(ruled).collect::<Vec<_>>(), places)
    }

    /// The paths that a rule denies reading, or else writing.
    pub fn denied(&self, writes: bool) -> Vec<PathBuf> {
        let named = self
            .rules
            .iter()
            .filter_map(|rule| match (&rule.subject, writes) {
                (Subject::Read(written), false) | (Subject::Write(written), true) => {
                    Some(self.locate(written))
                }
                _ => None,
            });
        named
            .filter(|path| {
                self.rule_for_path(path, writes)
                    .is_some_and(|(effect, _)| effect == Effect::Deny)
            })
            .collect()
    }

    fn judge(&self, steps: &[Step], places: &Places) -> Verdict {
        let runs_the_venv = steps.iter().any(|step| {
            step.is_of_a_venv && !step.is_guess && self.rule_for(step) == Some(Effect::Allow)
        });
        // Of equal needs the first is named, since `max_by_key` takes the last.
        let needs = steps
            .iter()
            .flat_map(|step| self.needs(step, runs_the_venv, places))
            .collect::<Vec<_>>();
        let (need, reason) = needs
            .iter()
            .rev()
            .max_by_key(|(need, _)| *need)
            .cloned()
            .unwrap_or((Need::Nothing, String::new()));
        let ask = |reason| Verdict::Ask {
            reason,
            remember: Vec::new(),
        };
        match (self.mode, need) {
            (_, Need::Forbidden) => Verdict::Deny { reason },
            (Mode::Plan, need) if need >= Need::Allowed => Verdict::Deny {
                reason: format!("{reason}, and plan mode only reads"),
            },
            (Mode::Manual, _) => {
                let unruled = needs
                    .into_iter()
                    .rev()
                    .filter(|(need, _)| ![Need::Nothing, Need::Allowed].contains(need));
                unruled
                    .max_by_key(|(need, _)| *need)
                    .map_or(Verdict::Allow, |(_, reason)| ask(reason))
            }
            (Mode::Cautious | Mode::Auto, Need::Trust) | (_, Need::Consent) => ask(reason),
            _ => Verdict::Allow,
        }
    }

    /// `runs_the_venv` says that a rule lets the step's line run a program of the project's virtual environment.
    fn needs(&self, step: &Step, runs_the_venv: bool, places: &Places) -> Vec<(Need, String)> {
        let name = step.words.first().map_or("", |name| name.text.as_str());
        let is_implied = runs_the_venv && step.acts == [Act::Activate];
        let rule = self.rule_for(step).or(is_implied.then_some(Effect::Allow));
        let mut needs = vec![match rule {
            Some(Effect::Deny) => (
                Need::Forbidden,
                format!("runs {name} in a way that a rule of the user's denies"),
            ),
            Some(Effect::Ask) => (
                Need::Consent,
                format!("runs {name}, which a rule says to ask about"),
            ),
            None if !name.is_empty() && !step.is_wrapper => {
                (Need::Look, format!("runs {name}, which no rule allows"))
            }
            Some(Effect::Allow) | None => (Need::Nothing, String::new()),
        }];
        let is_allowed = rule == Some(Effect::Allow);
        needs.extend(step.acts.iter().map(|act| match act {
            Act::Read(path) | Act::Meet(path) => self.need_of_path(path, false, is_allowed, places),
            Act::Write(path) => self.need_of_path(path, true, is_allowed, places),
            Act::Search(directory) => self.guarded_below(directory).map_or(
                (Need::Nothing, String::new()),
                |path| {
                    (
                        Need::Consent,
                        format!(
                            "may read {}, which a rule of the user's guards",
                            path.display()
                        ),
                    )
                },
            ),
            Act::Run(reason) | Act::NotForJobs(_, reason) => (
                if is_allowed {
                    Need::Allowed
                } else {
                    Need::Trust
                },
                reason.clone(),
            ),
            Act::Activate if is_allowed => {
                (Need::Allowed, "activates a virtual environment".to_owned())
            }
            Act::Activate => (
                Need::Trust,
                "runs the script that activates a virtual environment".to_owned(),
            ),
            Act::Discard(_) | Act::Fetch(_) => (Need::Nothing, String::new()),
            Act::Unclear(reason) => (Need::Trust, reason.clone()),
            Act::Grave(reason) => (Need::Consent, reason.clone()),
        }));
        needs.retain(|(need, _)| !step.is_guess || *need >= Need::Consent);
        needs
    }

    fn need_of_path(
        &self,
        path: &Path,
        writes: bool,
        command_is_allowed: bool,
        places: &Places,
    ) -> (Need, String) {
        let path = resolve(path);
        let is_inside = places.is_workspace(&path);
        let guarded = if is_inside {
            Need::Trust
        } else {
            Need::Consent
        };
        let allowed = if writes { Need::Allowed } else { Need::Nothing };
        let rule = self.rule_for_path(&path, writes);
        let is_masked = places.is_masked(&path);
        // A rule for a directory was not written with the secrets inside it in mind.
        let is_named = rule.is_some_and(|(_, target)| target);
        let (need, why) = match rule.map(|(effect, _)| effect) {
            _ if places.is_stream(&path) => (Need::Nothing, ""),
            _ if writes && places.is_job_log(&path) => (Need::Forbidden, ", a job's log"),
            Some(Effect::Deny) => (Need::Forbidden, ", which a rule of the user's denies"),
            Some(Effect::Ask) => (Need::Consent, ", which a rule says to ask about"),
            Some(Effect::Allow) if is_named => (allowed, ""),
            _ if is_masked => (guarded, ", which may hold secrets"),
            _ if writes && places.runs_later(&path) => (guarded, ", which runs code later"),
            Some(Effect::Allow) => (allowed, ""),
            None if !writes => (
                if command_is_allowed {
                    Need::Nothing
                } else {
                    Need::Look
                },
                "",
            ),
            None if !command_is_allowed && is_installed(&path, &self.setting) => {
                (Need::Trust, ", among the installed packages")
            }
            // A glob would hand such a name to the next program as an option.
            None if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"-")) =>
            {
                (Need::Trust, ", whose name looks like an option")
            }
            None if is_inside => (
                if command_is_allowed {
                    Need::Allowed
                } else {
                    Need::WriteInside
                },
                "",
            ),
            None => (Need::Trust, ", outside the project"),
        };
        (
            need,
            format!(
                "{} {}{why}",
                if writes { "writes" } else { "reads" },
                path.display()
            ),
        )
    }

    /// The same policy without the rules that allow a command only in the foreground.
    fn for_jobs(&self) -> Self {
        let mut policy = self.clone();
        policy.rules.retain(|rule| {
            !(rule.effect == Effect::Allow && matches!(rule.subject, Subject::Command(_)))
        });
        policy
    }

    fn allows_by_a_rule(&self, steps: &[Step], places: &Places) -> bool {
        steps
            .iter()
            .any(|step| !step.is_guess && self.rule_for(step) == Some(Effect::Allow))
            && self.judge(steps, places) == Verdict::Allow
    }
}
