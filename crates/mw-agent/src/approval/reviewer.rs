//! The model that judges a way out of the sandbox. It sees the user's own words, the action and what
//! it needs. It never sees output, files, notices or the agent's own account, so none can argue with it.

use mw_policy::PermissionRequest;
use mw_protocol::{Error, Result, words};
use serde_json::json;

use super::Approver;
use crate::access;
use crate::models::Consultation;

const MAX_MESSAGES: u32 = 20;
const MAX_MESSAGE_CHARS: usize = 4000;
const MAX_ACTION_BYTES: usize = 16 << 10;

/// The reviewer's verdict, with its reason.
#[derive(Debug, PartialEq)]
pub enum Review {
    Allow(String),
    Deny(String),
    ToTheUser(String),
}

impl Approver {
    /// Asks the reviewer whether an action may have what it needs, for as long as `lasts` says.
    pub(super) async fn review(
        &self,
        action: &str,
        needs: &[PermissionRequest],
        lasts: &str,
    ) -> Review {
        match self.consult_reviewer(action, needs, lasts).await {
            Ok(answer) => read(&answer),
            Err(error) => Review::ToTheUser(error.message),
        }
    }

    async fn consult_reviewer(
        &self,
        action: &str,
        needs: &[PermissionRequest],
        lasts: &str,
    ) -> Result<String> {
        if action.len() > MAX_ACTION_BYTES {
            return Err(Error::invalid("it is too long to review"));
        }
        let model = self.models.choose_reviewer(
            &access::of(&self.settings, &self.session),
            &self.models.choice_of(self.session.id())?,
        )?;
        let timeout = self.settings.config()?.reviewer.timeout;
        // A subagent's task is its parent's word, and not the user's.
        let prompts = self
            .store
            .read(|db| db.last_prompts(self.with_the_user.id(), MAX_MESSAGES))?;
        let messages: Vec<String> = prompts
            .iter()
            .map(|prompt| words::shorten(prompt, MAX_MESSAGE_CHARS))
            .collect();
        let case = json!({
            "user_messages": messages,
            "action": action,
            "openings": needs.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "openings_last": lasts,
        })
        .to_string();
        let answer = self.models.consult(
            &model,
            Consultation {
                system: include_str!("reviewer.md"),
                heading: "The case:",
                text: &case,
            },
            &self.ledger,
            drop,
        );
        match tokio::time::timeout(timeout.duration(), answer).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(Error::failed(format!("it gave no answer in {timeout}"))),
        }
    }
}

fn read(answer: &str) -> Review {
    let (verdict, reason) = answer
        .trim()
        .split_once([':', '\n'])
        .unwrap_or((answer.trim(), "no reason given"));
    let reason = words::shorten(&words::one_line(reason.trim().trim_end_matches('.')), 300);
    match verdict
        .trim_matches(['*', '.', ' '])
        .to_uppercase()
        .as_str()
    {
        "ALLOW" if !reason.contains("DENY") && !reason.contains("ASK") => Review::Allow(reason),
        "DENY" => Review::Deny(reason),
        "ASK" => Review::ToTheUser(reason),
        _ => Review::ToTheUser("its answer was unclear".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_allow_allows() {
        assert_eq!(
            read("**Allow**: they asked for it.\n"),
            Review::Allow("they asked for it".into())
        );
        for unclear in [
            "",
            "I would not ALLOW: this",
            "ALLOW or DENY",
            "ALLOW: no wait, DENY",
            "ALLOWED?",
        ] {
            assert!(matches!(read(unclear), Review::ToTheUser(_)), "{unclear}");
        }
    }
}
