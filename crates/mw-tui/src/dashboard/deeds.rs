//! What the inspector can have the daemon do.

use mw_client::{Client, caller};
use mw_protocol::request::{Action, DownAt, Input, Restart, SetQueue, Steer, Stop, UpAt};
use mw_protocol::{JobId, JobView, RequestId, Result, WorkId};
use mw_text::phrases;

/// It names its target, so a change of the list between a question and its answer cannot turn it on another.
#[derive(Clone)]
pub enum Deed {
    Stop(JobId),
    Restart(JobId),
    Steer(JobId, Action),
    Type {
        job: JobId,
        text: String,
        is_secret: bool,
    },
    PauseQueue {
        name: String,
        paused: bool,
    },
    /// `is_here` says that it is the workspace that the inspector was opened in.
    Up {
        workspace: String,
        is_here: bool,
    },
    Down(String),
}

/// What has come of a deed.
pub struct Done {
    pub message: String,
    /// The job that has replaced this other one.
    pub successor: Option<(JobId, JobId)>,
}

impl Deed {
    /// What is asked before one that ends something.
    pub fn question(&self) -> String {
        match self {
            Self::Stop(job) => format!("Stop {job}?"),
            Self::Restart(job) => format!("Restart {job}?"),
            Self::Down(workspace) => format!(
                "Take down the stack in {}?",
                workspace.rsplit('/').next().unwrap_or_default()
            ),
            _ => String::new(),
        }
    }

    /// What is shown while it is under way.
    pub fn progress(&self) -> String {
        match self {
            Self::Stop(job) => format!("Stopping {job}…"),
            Self::Restart(job) => format!("Restarting {job}…"),
            Self::Up { .. } => "Bringing the stack up…".to_owned(),
            Self::Down(_) => "Taking the stack down…".to_owned(),
            Self::Steer(..) | Self::Type { .. } | Self::PauseQueue { .. } => String::new(),
        }
    }

    pub fn carry_out(self, client: &mut Client) -> Result<Done> {
        let (request_id, named) = (RequestId::fresh(), |job: JobId| WorkId::from(job).into());
        let mut done = Done {
            message: String::new(),
            successor: None,
        };
        match self {
            Self::Stop(job) => drop(client.call(&Stop {
                jobs: vec![named(job)],
                now: false,
            })?),
            Self::Restart(job) => {
                let started = client.call(&Restart {
                    request_id,
                    job: named(job),
                })?;
                done.successor = started.job.id.job().map(|new| (new, job));
            }
            Self::Steer(job, action) => {
                let tell: fn(&JobView) -> String = match action {
                    Action::Limit(_) => phrases::time_limit,
                    _ => phrases::outcome,
                };
                done.message = client
                    .call(&Steer {
                        request_id,
                        jobs: vec![named(job)],
                        action,
                    })?
                    .iter()
                    .map(tell)
                    .collect();
            }
            Self::Type {
                job,
                text,
                is_secret,
            } => {
                let bytes = text.as_str().into();
                client.call(&Input {
                    request_id,
                    job: named(job),
                    bytes,
                    attached: false,
                    secret: is_secret,
                })?;
            }
            Self::PauseQueue { name, paused } => drop(client.call(&SetQueue {
                name,
                slots: None,
                paused: Some(paused),
            })?),
            Self::Up { workspace, is_here } => {
                let process_env = is_here.then(|| caller::process_env(None)).transpose()?;
                client.call(&UpAt {
                    request_id,
                    workspace,
                    process_env,
                })?;
                "The stack is up.".clone_into(&mut done.message);
            }
            Self::Down(workspace) => {
                client.call(&DownAt { workspace })?;
                "The stack is down.".clone_into(&mut done.message);
            }
        }
        Ok(done)
    }
}
