//! Whether a line may run, and where. Outside the sandbox the mode decides. Inside, what it needs beyond it does.

use std::path::{Path, PathBuf};

use mw_jobs::judge::{Standard, may_be_a_job};
use mw_jobs::waiting::off_thread;
use mw_policy::{Needs, PermissionRequest, Policy, Purpose, Verdict};
use mw_protocol::agent::Question;
use mw_protocol::{Context, Error, Grants, Mode, Result, Sandbox, words};

use super::needs::Declared;
use super::reviewer::Review;
use super::{Allowed, Approver};
use crate::error::{Refusal, ToolError};
use crate::shell::HiddenShell;
use crate::undo::Reach;

/// How a line that was allowed is to run.
pub struct Route {
    pub sandbox: Option<Sandbox>,
    pub allowed: Allowed,
    /// The same line could have started as a job without a question.
    pub may_be_a_job: bool,
    pub reach: Reach,
}

/// Something that needs more than the sandbox gives, as the reviewer and the user are shown it.
pub struct Action<'a> {
    pub question: &'a str,
    pub subject: &'a str,
    pub diff: Option<String>,
    pub lasts: &'a str,
    /// The agent's own. The user reads it, and the reviewer does not.
    pub reason: Option<&'a str>,
}

impl Approver {
    /// Fails unless a line may run. With a time limit, in words, it is for a job. Leaves the shell on the side where the line is to run.
    pub async fn route(
        &self,
        shell: &mut HiddenShell,
        line: &str,
        declared: &Declared,
        limit: Option<&str>,
    ) -> Result<Route, ToolError> {
        if let Some(note) = shell.inherit(&self.jobs, &self.tethers).await? {
            self.session.note(self.turn, note);
        }
        let purpose = match (self.mode, limit) {
            (Mode::Auto, _) => Purpose::Sandboxed(declared.requests(shell)?),
            (_, None) => Purpose::Call,
            (_, Some(_)) => Purpose::Job,
        };
        let (mut judgement, policy) = self.judge(shell, line, purpose).await?;
        if limit.is_some() {
            let is_auto = self.mode == Mode::Auto;
            may_be_a_job(
                &judgement,
                if is_auto {
                    Standard::Strict
                } else {
                    Standard::WithConsent
                },
            )?;
            // Not even `full` starts such a job unasked.
            if let Some(reason) = judgement.obstacles.unasked.take()
                && !matches!(judgement.needs.verdict, Verdict::Deny { .. })
            {
                judgement.needs.verdict = Verdict::Ask {
                    reason,
                    remember: Vec::new(),
                };
            }
        }
        let reach = Reach {
            named: judgement.files_written,
            names_every_file: judgement.is_fully_known,
        };
        let needs = judgement.needs;
        if self.mode != Mode::Auto {
            let question = question(
                limit,
                "keeps your full rights for that long, also after this turn",
            );
            let allowed = self.permit(needs.verdict, &question, line, None).await?;
            let may_be_a_job = self.mode == Mode::Full && allowed == Allowed::Unasked;
            return Ok(Route {
                sandbox: None,
                allowed,
                may_be_a_job,
                reach,
            });
        }
        let allowed = self.permit_sandboxed(line, &needs, declared, limit).await?;
        let sandbox = if needs.exits.contains(&PermissionRequest::Outside) {
            shell.switch(false);
            shell.check_directory().await?;
            None
        } else {
            let sandbox = Sandbox {
                grants: grants(&needs.exits),
                ..shell.sandbox()
            };
            let written = reach.named.clone();
            Some(off_thread(move || complete(sandbox, &policy, &written)).await?)
        };
        let may_be_a_job = needs.exits.is_empty() && allowed == Allowed::Unasked;
        Ok(Route {
            sandbox,
            allowed,
            may_be_a_job,
            reach,
        })
    }

    async fn permit_sandboxed(
        &self,
        line: &str,
        needs: &Needs,
        declared: &Declared,
        limit: Option<&str>,
    ) -> Result<Allowed, ToolError> {
        if let Some(need) = needs.not_for_jobs.as_ref().filter(|_| limit.is_some()) {
            let hint = "do that piece as a normal call; for a project's .env, the user can set sandbox.unmask";
            return Err(Error::denied(format!("a background job can never {need}"))
                .hint(hint)
                .into());
        }
        let leaves_its_network = |need: &_| {
            matches!(
                need,
                PermissionRequest::Network | PermissionRequest::Outside
            )
        };
        if needs.exits.iter().any(leaves_its_network) {
            self.check_ports(line).await?;
        }
        let action = Action {
            question: &question(limit, "its grants stay open for that long"),
            subject: line,
            diff: None,
            lasts: &match limit {
                None => "for this one command".to_owned(),
                Some(limit) => format!("for a background job of up to {limit}"),
            },
            reason: declared.reason.as_deref(),
        };
        self.permit_needs(needs, action).await
    }

    /// Fails unless the sandbox is enough, or the reviewer or the user allows what is needed beyond it.
    pub(super) async fn permit_needs(
        &self,
        needs: &Needs,
        action: Action<'_>,
    ) -> Result<Allowed, ToolError> {
        if needs.exits.is_empty() || matches!(needs.verdict, Verdict::Deny { .. }) {
            return self
                .permit(
                    needs.verdict.clone(),
                    action.question,
                    action.subject,
                    action.diff,
                )
                .await;
        }
        let each: Vec<String> = needs.exits.iter().map(ToString::to_string).collect();
        let needed = words::one_line(&each.join(", and to "));
        let mut text = format!("{} It needs to {needed}.", action.question);
        if !needs.is_for_the_user && needs.verdict == Verdict::Allow {
            match self
                .review(action.subject, &needs.exits, action.lasts)
                .await
            {
                Review::Allow(reason) => {
                    let text = format!("The reviewer allows it to {needed}: {reason}.");
                    self.session
                        .record(Some(self.turn), mw_protocol::agent::Event::Note { text })?;
                    return Ok(Allowed::Unasked);
                }
                Review::Deny(reason) => {
                    return Err(Refusal::Reviewer {
                        needs: needed,
                        reason,
                    }
                    .into());
                }
                Review::ToTheUser(reason) => {
                    text += &format!(" The reviewer leaves the decision to you: {reason}.");
                }
            }
        }
        if let Some(reason) = action.reason {
            text += &format!(" The agent says: {}", words::quoted(reason));
        }
        let may_stand = |need: &_| {
            matches!(
                need,
                PermissionRequest::Host(_) | PermissionRequest::Write(_)
            )
        };
        let can_remember =
            !needs.is_for_the_user && self.project.is_some() && needs.exits.iter().all(may_stand);
        self.ask(Question {
            text,
            subject: action.subject.to_owned(),
            diff: action.diff,
            remember: None,
            rules: Vec::new(),
            grants: can_remember.then(|| grants(&needs.exits)),
        })
        .await
    }

    /// Outside the conversation's network, a port that is not forwarded is some other program's, or nobody's.
    async fn check_ports(&self, line: &str) -> Result<()> {
        for (job, port) in self.jobs.views.unforwarded_ports(self.session.id()).await {
            if line
                .split(|c: char| !c.is_ascii_digit())
                .any(|number| number == port.to_string())
            {
                return Err(Error::conflict(format!(
                    "port {port} of {job} is not forwarded, so on the machine's own network it is some other program's, or nobody's"
                ))
                .hint("reach it from a call without `needs.network` and `needs.outside`"));
            }
        }
        Ok(())
    }
}

/// What the user is asked about a line. `consequence` says what starting it as a job means.
fn question(limit: Option<&str>, consequence: &str) -> String {
    match limit {
        None => "Run this?".to_owned(),
        Some(limit) => {
            format!("Start this as a job? It may run for up to {limit}, and {consequence}.")
        }
    }
}

/// Adds to a sandbox what the rules deny, and makes the paths that it was granted. It may block.
fn complete(mut sandbox: Sandbox, policy: &Policy, written_files: &[PathBuf]) -> Result<Sandbox> {
    let denied = |writes| policy.denied(writes).into_iter().map(Into::into).collect();
    (sandbox.hidden, sandbox.frozen) = (denied(false), denied(true));
    for path in &sandbox.grants.write {
        make_mountable(Path::new(path), written_files)?;
    }
    Ok(sandbox)
}

fn grants(needs: &[PermissionRequest]) -> Grants {
    let mut grants = Grants::default();
    for need in needs {
        match need {
            PermissionRequest::Write(path) => grants.write.push(path.display().to_string()),
            PermissionRequest::Host(host) => grants.hosts.push(host.clone()),
            PermissionRequest::Network => grants.network = true,
            PermissionRequest::Socket(path) => grants.sockets.push(path.display().to_string()),
            PermissionRequest::Unmask(path) => grants.unmask.push(path.display().to_string()),
            PermissionRequest::Outside | PermissionRequest::Discard(_) => {}
        }
    }
    grants
}

/// Only what exists can be mounted. It is taken for a directory, unless the line writes a file of that name.
fn make_mountable(path: &Path, written_files: &[PathBuf]) -> Result<()> {
    let is_a_file = written_files.iter().any(|file| file == path);
    let make = || {
        std::fs::create_dir_all(path.parent().filter(|_| is_a_file).unwrap_or(path))?;
        if is_a_file {
            std::fs::File::create_new(path).map(drop)
        } else {
            Ok(())
        }
    };
    if path.exists() || mw_policy::resolve(path) != path {
        Ok(())
    } else {
        make().cannot(format_args!("create {}", path.display()))
    }
}
