//! Errors as the API gives them.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use mw_protocol::{Error, ErrorKind};
use schemars::JsonSchema;
use serde::Serialize;

pub type Reply<T> = Result<Json<T>, Failure>;

#[derive(Serialize, JsonSchema)]
pub struct Problem {
    error: String,
    hint: Option<String>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self {
            error: error.message,
            hint: error.hint,
        }
    }
}

/// An error with its status.
pub struct Failure(pub StatusCode, pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Denied | ErrorKind::Refused => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::NoDaemon | ErrorKind::TimedOut | ErrorKind::Failed => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(Problem::from(self.1))).into_response()
    }
}
