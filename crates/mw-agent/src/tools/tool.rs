//! What a tool is, what it gets to work with, and what it gives back.

use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::tools::Describe;
use mw_jobs::{Requester, Services};
use mw_protocol::agent::{CallResult, KnownFile, PlanStep, TranscriptEntry};
use mw_protocol::{CallId, Error, JobId, Receipt};

use crate::approval::Approver;
use crate::error::{Refusal, ToolError};
use crate::images::Picture;
use crate::servers::{OfferedTool, Servers};
use crate::session::Session;
use crate::shell::HiddenShell;
use crate::subagents::Subagents;
use crate::undo::Changes;

/// A tool of our agent. The type is its arguments.
pub trait Tool: Describe + Send {
    /// Whether a subagent is offered it too.
    const IS_FOR_SUBAGENTS: bool = true;

    /// Asks for permission if it must, and does what the arguments say.
    fn run(
        self,
        context: &mut Context<'_>,
    ) -> impl Future<Output = Result<Output, ToolError>> + Send;
}

/// What one call of a tool may use. It can neither ask the model nor change the history.
pub struct Context<'a> {
    /// Its id, if it runs a shell line in the foreground.
    pub call: CallId,
    pub settings: &'a Settings,
    pub jobs: &'a Services,
    pub subagents: &'a Arc<Subagents>,
    pub servers: &'a Arc<Servers>,
    /// The tools of those servers.
    pub offered: &'a [OfferedTool],
    pub requester: &'a Requester,
    pub session: &'a Session,
    pub approver: &'a Approver,
    pub changes: &'a Changes,
    pub shell: &'a mut HiddenShell,
    /// What the model has been sent so far.
    pub history: &'a [TranscriptEntry],
}

/// What a call gave.
#[derive(Default)]
pub struct Output {
    pub parts: Vec<Part>,
    pub is_error: bool,
    /// The user was asked about the call, and said no.
    pub is_declined: bool,
    /// What the model will know once this is in its history.
    pub receipt: Receipt,
}

/// One piece of a call's output.
pub enum Part {
    /// Text for the model. It may quote a command's output, so the user's secrets are blanked in it.
    Text(String),
    /// Lines of a file. The model may write them back, so only API keys are taken out.
    FileText(String),
    /// A change to a file, for the user.
    Diff(String),
    /// A file that the model knows from now on.
    Known(KnownFile),
    /// The job that the call started.
    Job(JobId),
    /// An image for the model.
    Image(Picture),
    /// The model's plan from now on.
    Plan(Vec<PlanStep>),
}

impl Output {
    /// A success that is made of these parts.
    pub fn of(parts: impl IntoIterator<Item = Part>) -> Self {
        Self {
            parts: parts.into_iter().collect(),
            ..Self::default()
        }
    }

    /// A failure that says this.
    pub fn failure(text: String) -> Self {
        Self {
            is_error: true,
            ..Self::of([Part::Text(text)])
        }
    }

    /// What the transcript stores for the call that has this id, and the receipt to store with it.
    /// `redact` takes the API keys out of a text, and `blank` the user's other secrets.
    pub fn into_result(
        self,
        call_id: Option<String>,
        redact: impl Fn(&str) -> String,
        blank: impl Fn(&str) -> String,
    ) -> (CallResult, Receipt) {
        let mut result = CallResult {
            call_id,
            is_error: self.is_error,
            ..CallResult::default()
        };
        for part in self.parts {
            match part {
                Part::Text(text) => result.text += &blank(&redact(&text)),
                Part::FileText(text) => result.text += &redact(&text),
                Part::Diff(diff) => result.diff = Some(redact(&diff)),
                Part::Known(file) => result.file = Some(file),
                Part::Job(job) => result.job = Some(job),
                Part::Image(picture) => result.images.push(picture.image),
                Part::Plan(steps) => result.plan = Some(steps),
            }
        }
        (result, self.receipt)
    }
}

impl From<ToolError> for Output {
    fn from(error: ToolError) -> Self {
        Self {
            is_declined: error == ToolError::Refused(Refusal::User),
            ..Self::failure(mw_jobs::tools::failure(&Error::from(error)).text)
        }
    }
}
