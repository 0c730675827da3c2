//! What the routes take from a request. Each mistake in it gets a JSON error.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use mw_jobs::{Requester, Services};
use mw_protocol::request::Caller;
use mw_protocol::{Error, JobId, WorkId, words};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::failure::Failure;

/// The query of a route that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// The person at the page, who has no terminal.
#[derive(Clone)]
pub struct User(pub Services, pub Requester);

impl FromRequestParts<Services> for User {
    type Rejection = Failure;

    async fn from_request_parts(_: &mut Parts, jobs: &Services) -> Result<Self, Failure> {
        Ok(Self(
            jobs.clone(),
            jobs.conversations.requester(
                &Caller::User {
                    terminal: None,
                    cwd: "/".into(),
                },
                jobs.notices.presence(),
            )?,
        ))
    }
}

/// The part of the path that varies.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(
            path.map_err(|rejection| Error::invalid(rejection.body_text()))?
                .0,
        ))
    }
}

/// The job that the path names.
pub struct Id(pub WorkId);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Name(text) = Name::from_request_parts(parts, state).await?;
        let id = text.parse::<JobId>().ok().map(WorkId::Job);
        Ok(Self(id.ok_or_else(|| {
            Error::invalid(format!("{} is not an id like j1", words::quoted(&text)))
        })?))
    }
}

/// The query.
pub struct Checked<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Checked<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        // One without a value, as a form sends it, counts as not given.
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given = pairs.filter(|pair| !matches!(pair.split_once('='), Some((_, ""))));
        let uri = format!("/?{}", Vec::from_iter(given).join("&")).parse();
        let query = Query::try_from_uri(uri.as_ref().unwrap_or(&parts.uri))
            .map_err(|rejection| Error::invalid(words::shorten(&rejection.body_text(), 300)))?;
        Ok(Self(query.0))
    }
}

/// A body of JSON.
pub struct Sent<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Sent<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(rejection) => Err(Failure(
                rejection.status(),
                Error::invalid(words::shorten(&rejection.body_text(), 300)),
            )),
        }
    }
}
