//! Why a tool call did not do its work.

use mw_protocol::Error;

/// Why a tool call did not do its work. The model gets either kind as a result, and the turn goes on.
#[derive(Debug, PartialEq)]
pub enum ToolError {
    /// It was not permitted, so nothing was done.
    Refused(Refusal),
    Failed(Error),
}

/// Who or what did not permit a call.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The mode or a rule. The reason completes "it …".
    Policy {
        reason: String,
    },
    Reviewer {
        needs: String,
        reason: String,
    },
    User,
    /// The question expired.
    NobodyThere,
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for ToolError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ToolError> for Error {
    fn from(error: ToolError) -> Self {
        match error {
            ToolError::Failed(error) => error,
            ToolError::Refused(Refusal::Policy { reason }) => Self::denied(format!("refused: it {reason}")),
            ToolError::Refused(Refusal::Reviewer { needs, reason }) => {
                Self::denied(format!("the reviewer does not allow it to {needs}: {reason}"))
                    .hint("do not try to get the same done in another way; carry on without it, or ask the user")
            }
            ToolError::Refused(Refusal::User) => Self::denied("the user said no")
                .hint("do not try to get the same done in another way; do as they say next, or ask what they want"),
            ToolError::Refused(Refusal::NobodyThere) => {
                Self::denied("this needs the user's permission, and nobody was there to give it")
            }
        }
    }
}
