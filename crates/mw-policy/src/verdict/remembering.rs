//! The rules that the answer "always" would add.

use mw_protocol::{Effect, Rule, Subject};

use super::{Policy, Verdict};
use crate::act::Step;
use crate::places::Places;
use crate::prefix;

/// A question cannot show more rules than this well enough for one answer.
const MAX_REMEMBERED: usize = 4;

impl Policy {
    /// For a call. Empty if no sensible rules would let it run.
    pub(super) fn rules_that_settle(&self, steps: &[Step], places: &Places) -> Vec<Rule> {
        self.rules_for(self.asking(steps, places), Subject::Command, steps, places)
            .unwrap_or_default()
    }

    /// A job that only reads, such as `tail -f`, is known by its last command.
    pub(super) fn job_rules_that_settle(&self, steps: &[Step], places: &Places) -> Vec<Rule> {
        let mut asking = self.asking(steps, places);
        if asking.is_empty() {
            asking.extend(
                steps
                    .iter()
                    .rfind(|step| !step.words.is_empty() && !step.is_wrapper && !step.is_guess),
            );
        }
        self.rules_for(asking, Subject::Job, steps, places)
            .unwrap_or_default()
    }

    /// The steps that would each ask by themselves.
    fn asking<'a>(&self, steps: &'a [Step], places: &Places) -> Vec<&'a Step> {
        steps
            .iter()
            .filter(|step| self.judge(std::slice::from_ref(step), places) != Verdict::Allow)
            .collect()
    }

    /// A rule for each of the steps that ask, if these together would let the whole line run.
    fn rules_for(
        &self,
        asking: Vec<&Step>,
        subject: fn(Vec<String>) -> Subject,
        line: &[Step],
        places: &Places,
    ) -> Option<Vec<Rule>> {
        let mut added = Vec::new();
        for step in asking {
            // One answer must not overrule a rule that the user has written.
            if self
                .rule_for(step)
                .is_some_and(|effect| effect != Effect::Allow)
            {
                return None;
            }
            let rule = Rule {
                effect: Effect::Allow,
                subject: subject(prefix::of(step)?),
            };
            if !added.contains(&rule) {
                added.push(rule);
            }
        }
        let with_them = Self {
            rules: [&self.rules[..], &added].concat(),
            ..self.clone()
        };
        (added.len() <= MAX_REMEMBERED && with_them.judge(line, places) == Verdict::Allow)
            .then_some(added)
    }
}
