//! Whether a call may run: what the policy says, then the reviewer, then the user.

mod needs;
mod questions;
mod reviewer;
mod route;

use std::path::PathBuf;
use std::sync::Arc;

use mw_config::{Project, Settings};
use mw_jobs::Services;
use mw_jobs::tether::Tethers;
use mw_jobs::waiting::off_thread;
use mw_model::Model;
use mw_policy::{Case, Judgement, Policy, PolicyContext, Purpose, Verdict};
use mw_protocol::agent::Question;
use mw_protocol::{Mode, Result, Rule, Subject, TurnId};
use mw_store::Store;

pub use self::needs::Declared;
use self::route::Action;
pub use self::route::Route;
use crate::error::{Refusal, ToolError};
use crate::ledger::Ledger;
use crate::models::Models;
use crate::session::Session;
use crate::shell::HiddenShell;

/// Decides on the calls of one turn.
pub struct Approver {
    pub settings: Settings,
    pub store: Store,
    pub jobs: Services,
    pub tethers: Tethers,
    pub models: Arc<Models>,
    pub session: Arc<Session>,
    /// The conversation that the user is in: for a subagent, its parent's.
    pub with_the_user: Arc<Session>,
    pub turn: TurnId,
    pub mode: Mode,
    pub project: Option<PathBuf>,
    /// Its keys are kept out of questions.
    pub model: Model,
    pub ledger: Ledger,
}

/// How a call came to be allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowed {
    /// By the mode, a rule or the reviewer.
    Unasked,
    ByTheUser,
}

/// What a file tool wants of a file.
pub enum FileUse {
    Read,
    /// With the diff that the user is shown.
    Write(Option<String>),
}

impl Approver {
    /// The mode and the rules as they stand now. A rule that was remembered a moment ago counts.
    pub async fn policy(&self, shell: &HiddenShell) -> Result<Policy> {
        let setting = shell.policy_context().await?;
        let projects = self.settings.projects()?;
        let project = projects
            .projects
            .iter()
            .find(|project| Some(&project.path) == self.project.as_ref());
        policy_in(&self.settings, project, self.mode, setting)
    }

    /// Judges a line for a purpose, and returns the policy that it was judged by too.
    pub async fn judge(
        &self,
        shell: &HiddenShell,
        line: &str,
        purpose: Purpose,
    ) -> Result<(Judgement, Policy)> {
        let mut policy = self.policy(shell).await?;
        // Finding the ports takes a look at every listener.
        if self.mode != Mode::Auto && line.contains("curl") {
            policy.setting.own_ports = self.jobs.views.agents_ports(self.session.id()).await;
        }
        let case = Case {
            policy,
            line: line.to_owned(),
            purpose,
        };
        Ok((
            self.jobs.judges.judge(self.session.id(), &case).await?,
            case.policy,
        ))
    }

    /// Fails unless the verdict or the user allows what `question` asks about `subject`.
    pub async fn permit(
        &self,
        verdict: Verdict,
        question: &str,
        subject: &str,
        diff: Option<String>,
    ) -> Result<Allowed, ToolError> {
        match verdict {
            Verdict::Allow => Ok(Allowed::Unasked),
            Verdict::Deny { reason } => Err(Refusal::Policy { reason }.into()),
            Verdict::Ask { reason, remember } => {
                let rules = if self.project.is_some() {
                    remember
                } else {
                    Vec::new()
                };
                self.ask(Question {
                    text: format!("{question} It {reason}."),
                    subject: subject.to_owned(),
                    diff,
                    remember: match &rules[..] {
                        [
                            Rule {
                                subject: Subject::Command(words),
                                ..
                            },
                        ] => Some(words.clone()),
                        _ => None,
                    },
                    rules,
                    grants: None,
                })
                .await
            }
        }
    }

    /// Fails unless a file tool may use this file.
    pub async fn permit_file(
        &self,
        shell: &HiddenShell,
        path: PathBuf,
        file_use: FileUse,
        question: &str,
    ) -> Result<Allowed, ToolError> {
        let (policy, subject) = (self.policy(shell).await?, &path.display().to_string());
        let (writes, diff) = match file_use {
            FileUse::Read => (false, None),
            FileUse::Write(diff) => (true, diff),
        };
        if self.mode == Mode::Auto {
            let needs = off_thread(move || policy.needs_of_file(&path, writes)).await;
            let action = Action {
                question,
                subject,
                diff,
                lasts: "for one change of that file",
                reason: None,
            };
            return self.permit_needs(&needs, action).await;
        }
        let verdict = off_thread(move || {
            if writes {
                policy.write(&path)
            } else {
                policy.read(&path)
            }
        });
        self.permit(verdict.await, question, subject, diff).await
    }
}

/// The policy in a project, or outside any. The project's rules come last, so they overrule the configured ones.
pub fn policy_in(
    settings: &Settings,
    project: Option<&Project>,
    mode: Mode,
    mut setting: PolicyContext,
) -> Result<Policy> {
    setting.project = project.map(|project| project.path.clone());
    let mut rules = settings.config()?.permissions.rules.clone();
    rules.extend(project.iter().flat_map(|project| project.rules.clone()));
    Ok(Policy {
        mode,
        rules,
        setting,
    })
}
