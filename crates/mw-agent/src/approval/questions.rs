//! Asking the user. No notice and no output can answer.

use std::time::Duration;

use mw_config::Projects;
use mw_jobs::Alerts;
use mw_protocol::agent::{Answer, Event, Question, Viewer};
use mw_protocol::request::PromptAlert;
use mw_protocol::{CalloutKind, ConversationId, Grants, Result, Rule, words};
use mw_store::Topic;

use super::{Allowed, Approver};
use crate::error::{Refusal, ToolError};

/// Withdraws a question's prompt alert, also when its turn is interrupted.
struct Posted<'a>(&'a Alerts, ConversationId);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.withdraw_question(self.1);
    }
}

impl Approver {
    /// Fails unless the user says yes.
    pub(super) async fn ask(&self, mut question: Question) -> Result<Allowed, ToolError> {
        let (rules, grants) = (question.rules.clone(), question.grants.clone());
        question.diff = question.diff.map(|diff| self.model.redact(&diff));
        match self.put(question).await? {
            Answer::Yes => {}
            Answer::Always => {
                if let Err(error) = self.remember(&rules, grants) {
                    self.session.note(
                        self.turn,
                        format!("The answer could not be remembered: {error}"),
                    );
                }
            }
            Answer::No => return Err(Refusal::User.into()),
            Answer::Expired => return Err(Refusal::NobodyThere.into()),
        }
        Ok(Allowed::ByTheUser)
    }

    fn remember(&self, rules: &[Rule], grants: Option<Grants>) -> Result<()> {
        let (Some(project), file) = (&self.project, self.settings.roots().projects_file()) else {
            return Ok(());
        };
        match grants {
            Some(grants) => Projects::grant(&file, project, &grants),
            None if rules.is_empty() => Ok(()),
            None => Projects::allow(&file, project, rules),
        }
    }

    async fn put(&self, mut question: Question) -> Result<Answer> {
        let session = &self.with_the_user;
        let turn = (session.id() == self.session.id()).then_some(self.turn);
        if turn.is_none() {
            question.text.insert_str(0, "A subagent asks: ");
        }
        let floor = session.floor().await;
        let timeout = self.settings.config()?.permissions.question_timeout;
        let text = format!(
            "The agent waits for your answer (`,` shows the question): {}",
            words::shorten(&question.subject, 160)
        );
        let question = session.record(turn, Event::Question(question))?.id;
        let answer = if session.script().is_some() {
            Answer::Expired
        } else {
            self.jobs.alerts.post(
                session.id(),
                Some(Topic::Question),
                None,
                &PromptAlert { mark: '?', text },
            );
            let _posted = Posted(&self.jobs.alerts, session.id());
            let call_out = async {
                // A view that is open shows the question. It may be closed without an answer.
                session.deserted(Viewer::Reader, Duration::ZERO).await;
                self.jobs.alerts.call_out(
                    session.id(),
                    CalloutKind::Question,
                    "The agent waits for your answer",
                );
                std::future::pending().await
            };
            tokio::select! {
             answer = floor.answer_to(question, timeout.duration()) => answer,
             never = call_out => never,
            }
        };
        session.record(turn, Event::Answer { question, answer })?;
        Ok(answer)
    }
}
