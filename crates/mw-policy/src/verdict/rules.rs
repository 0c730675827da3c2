//! Which of the user's rules covers a command or a path.

use std::path::{Path, PathBuf};

use mw_protocol::{Effect, Rule, Subject};

use super::Policy;
use crate::act::{Arg, Step};
use crate::places::absolute;
use crate::resolve;

impl Policy {
    /// The effect of the last rule that covers a command.
    pub(super) fn rule_for(
        &self,
        Step {
            words,
            alias,
            is_of_a_venv,
            ..
        }: &Step,
    ) -> Option<Effect> {
        let matches = |rule: &&Rule| {
            let (Subject::Command(prefix) | Subject::Job(prefix)) = &rule.subject else {
                return false;
            };
            let is_same = |(index, (wanted, word)): (usize, (&String, &Arg))| match rule.effect {
                _ if index == 0 && alias.as_ref() == Some(wanted) => true,
                // There `python` and `python3` are one program.
                _ if index == 0
                    && *is_of_a_venv
                    && alias.as_ref().is_some_and(|alias| {
                        alias.trim_end_matches('3') == wanted.trim_end_matches('3')
                    }) =>
                {
                    true
                }
                Effect::Allow => word.known && word.text == *wanted,
                // A path to the program, or a word that cannot be known, is no way around a rule.
                Effect::Ask | Effect::Deny => {
                    !word.known
                        || word.text == *wanted
                        || (index == 0 && word.text.rsplit('/').next() == Some(wanted))
                }
            };
            // Nor are options before the subcommand, each of which may have a value.
            let is_option = |index: usize| index > 0 && words[index].text.starts_with('-');
            let skippable = (1..words.len()).take_while(|&index| {
                rule.effect != Effect::Allow && (is_option(index) || is_option(index - 1))
            });
            std::iter::once(0).chain(skippable).any(|skipped| {
                let kept = words.iter().take(1).chain(words.iter().skip(1 + skipped));
                prefix.len() + skipped <= words.len()
                    && prefix.iter().zip(kept).enumerate().all(is_same)
            })
        };
        self.rules.iter().rfind(matches).map(|rule| rule.effect)
    }

    /// The last rule that covers the path, and whether it names exactly that path.
    pub(super) fn rule_for_path(&self, path: &Path, writes: bool) -> Option<(Effect, bool)> {
        self.rules.iter().rev().find_map(|rule| {
            let ((Subject::Read(written), false) | (Subject::Write(written), true)) =
                (&rule.subject, writes)
            else {
                return None;
            };
            let covered = self.locate(written);
            path.starts_with(&covered)
                .then(|| (rule.effect, covered == path))
        })
    }

    /// A path below this directory that may not be read unasked.
    pub(super) fn guarded_below(&self, directory: &Path) -> Option<PathBuf> {
        let directory = resolve(directory);
        let mut named = self.rules.iter().filter_map(|rule| match &rule.subject {
            Subject::Read(written) => Some(self.locate(written)),
            _ => None,
        });
        let is_guarded = |path: &Path| {
            self.rule_for_path(path, false)
                .is_some_and(|(effect, _)| effect != Effect::Allow)
        };
        named.find(|path| path.starts_with(&directory) && path.exists() && is_guarded(path))
    }

    /// The path that a rule names. A relative one counts from the project.
    pub(super) fn locate(&self, written: &str) -> PathBuf {
        let base = self.setting.project.as_ref().unwrap_or(&self.setting.cwd);
        resolve(&absolute(Path::new(written), base, &self.setting.home))
    }
}
