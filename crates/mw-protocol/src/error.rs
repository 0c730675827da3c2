//! The one error that reaches people and models: what failed, and what to do next.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// A result whose failure can be shown to a person or a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

/// What sort of failure an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request itself is wrong.
    Invalid,
    NotFound,
    /// The request is well formed, but not possible as things stand.
    Conflict,
    /// This caller may not do that.
    Denied,
    /// A model, or its provider's filter, declined to answer.
    Refused,
    NoDaemon,
    /// A wait's timeout has passed, and the daemon has not said how things stand.
    TimedOut,
    /// The machine, the database or another process failed.
    #[serde(other)]
    Failed,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// "cannot {action}: {cause}".
    pub fn because(action: impl Display, cause: impl Display) -> Self {
        let cause = cause.to_string();
        let cause = cause.split(" (os error ").next().unwrap_or_default();
        Self::failed(format!("cannot {action}: {cause}"))
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }
}

/// Turns a low-level error into an [`Error`] that says what was being attempted.
pub trait Context<T> {
    /// See [`Error::because`].
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::because(action, cause))
    }
}
