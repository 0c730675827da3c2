//! The API's routes. One table makes both the router and the OpenAPI document.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use mw_jobs::{Requester, Services};
use mw_protocol::board::{AwaitChanges, AwaitLines, Changes, Lines, Measure, Place, Usage};
use mw_protocol::request::{Caller, Deadline, Details, Range, Read, ReadOptions, Restart, Stop};
use mw_protocol::{Context, Error, ErrorKind, JobId, JobView, RequestId, WorkId, words};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::failure::{Failure, Problem};
use super::openapi::{self, Handler, Operation};

const BODY_PIECE_BYTES: usize = 64 << 10;
const USUAL_TAIL: usize = 100;

type Reply<T> = Result<Json<T>, Failure>;

pub fn operations() -> Vec<(Operation, Handler)> {
    use openapi::{events, json};
    vec![
        json::<Nothing, Listing, _>(
            Method::GET,
            "/api/jobs",
            "Every job, running first and newest first",
            list,
        ),
        json::<Nothing, Details, _>(
            Method::GET,
            "/api/jobs/{id}",
            "One job, with its processes",
            show,
        ),
        json::<OutputQuery, Output, _>(
            Method::GET,
            "/api/jobs/{id}/output",
            "A job's output as text; by default its last 100 lines",
            output,
        ),
        json::<Nothing, JobView, _>(
            Method::POST,
            "/api/jobs/{id}/stop",
            "Stops a job, and answers once it has ended",
            stop,
        ),
        json::<Nothing, JobView, _>(
            Method::POST,
            "/api/jobs/{id}/restart",
            "Runs a job's command again, and answers with the new job",
            restart,
        ),
        events::<Nothing, Changes, _>("/api/events", "Every job, and then each change", changes),
        events::<LinesQuery, Lines, _>(
            "/api/jobs/{id}/lines",
            "A job's output with its colours, as it comes",
            lines,
        ),
        events::<Nothing, Usage, _>(
            "/api/jobs/{id}/usage",
            "What a job uses, each second while it runs",
            usage,
        ),
        json::<Nothing, Value, _>(
            Method::GET,
            "/api/openapi.json",
            "This document",
            async || Json(openapi::document(operations())),
        ),
    ]
}

pub fn router() -> Router<Services> {
    operations()
        .into_iter()
        .fold(Router::new(), |router, (operation, handler)| {
            router.route(operation.path, handler)
        })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct Listing {
    jobs: Vec<JobView>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OutputQuery {
    /// The last lines.
    tail: Option<usize>,
    /// What came after an earlier reply's cursor.
    since: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Output {
    text: String,
    cursor: u64,
    dropped_bytes: u64,
    skipped_bytes: u64,
    job: JobView,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LinesQuery {
    /// Only the lines that have this text, in any case.
    search: Option<String>,
}

async fn list(User(jobs, requester): User, _: Checked<Nothing>) -> Reply<Listing> {
    Ok(Json(Listing {
        jobs: jobs.views.list(&requester, true).await?.jobs,
    }))
}

async fn show(User(jobs, requester): User, Id(id): Id, _: Checked<Nothing>) -> Reply<Details> {
    Ok(Json(jobs.views.show(&requester, &id.into()).await?))
}

async fn output(
    User(jobs, requester): User,
    Id(id): Id,
    Checked(query): Checked<OutputQuery>,
) -> Result<Response, Failure> {
    let range = match (query.tail, query.since) {
        (tail, None) => Range::Tail(tail.unwrap_or(USUAL_TAIL)),
        (None, Some(cursor)) => Range::Since(cursor),
        (Some(_), Some(_)) => return Err(Error::invalid("give `tail` or `since`, not both").into()),
    };
    let (read, turn) = jobs
        .output
        .read(
            &requester,
            Read {
                job: id.into(),
                range,
                form: ReadOptions::default(),
                deadline: Deadline::Now,
            },
        )
        .await?;
    let body = serde_json::to_vec(&Output {
        text: read.text.to_string(),
        cursor: read.cursor,
        dropped_bytes: read.dropped_bytes,
        skipped_bytes: read.skipped_bytes,
        job: read.job,
    })
    .cannot("encode the reply")?;
    // In pieces, so that the turn lasts until the client has taken the last.
    let pieces = (0..body.len()).step_by(BODY_PIECE_BYTES).map(move |start| {
        let _turn = &turn;
        Ok::<_, Infallible>(body[start..body.len().min(start + BODY_PIECE_BYTES)].to_vec())
    });
    Ok((
        [(CONTENT_TYPE, "application/json")],
        Body::from_stream(stream::iter(pieces)),
    )
        .into_response())
}

async fn stop(User(jobs, requester): User, Id(id): Id, _: Checked<Nothing>) -> Reply<JobView> {
    Ok(Json(
        jobs.control
            .stop(
                &requester,
                Stop {
                    jobs: vec![id.into()],
                    now: false,
                },
            )
            .await?
            .swap_remove(0)
            .job,
    ))
}

async fn restart(User(jobs, requester): User, Id(id): Id, _: Checked<Nothing>) -> Reply<JobView> {
    Ok(Json(
        jobs.scheduler
            .restart(
                &requester,
                Restart {
                    request_id: RequestId::fresh(),
                    job: id.into(),
                },
                None,
            )
            .await?
            .job,
    ))
}

async fn changes(user: User, headers: HeaderMap, _: Checked<Nothing>) -> Response {
    push(Some(last_event_id(&headers)), move |after| {
        let User(jobs, requester) = user.clone();
        async move {
            let changes = jobs
                .change_feed
                .next(&requester, AwaitChanges { after })
                .await?;
            Ok((
                event("jobs", &changes).id(&changes.cursor),
                Some(Some(changes.cursor)),
            ))
        }
    })
}

async fn lines(
    user: User,
    Id(job): Id,
    headers: HeaderMap,
    Checked(query): Checked<LinesQuery>,
) -> Result<Response, Failure> {
    let place = |id: String| {
        let parsed = id.split_once('-').and_then(|(line, end)| {
            Some(Place {
                line: line.parse().ok()?,
                end: end.parse().ok()?,
            })
        });
        parsed.ok_or_else(|| Error::invalid("the Last-Event-ID is not one of this stream's"))
    };
    let after = last_event_id(&headers).map(place).transpose()?;
    // What would fail in the stream fails here, with a status.
    user.0.table.find(&user.1, &job.into())?;
    mw_jobs::search_for(query.search.as_deref())?;
    Ok(push(Some(after), move |after| {
        let (User(jobs, requester), search) = (user.clone(), query.search.clone());
        async move {
            let lines = jobs
                .output
                .next_lines(&requester, AwaitLines { job, after, search })
                .await?;
            Ok((
                event("lines", &lines).id(format!("{}-{}", lines.next.line, lines.next.end)),
                (!lines.is_last).then_some(Some(lines.next)),
            ))
        }
    }))
}

async fn usage(user: User, Id(job): Id, _: Checked<Nothing>) -> Result<Response, Failure> {
    user.0.table.find(&user.1, &job.into())?;
    Ok(push(Some(true), move |quickly| {
        let User(jobs, requester) = user.clone();
        async move {
            let usage = jobs
                .views
                .measure(&requester, Measure { job, quickly })
                .await?;
            Ok((event("usage", &usage), (!usage.is_last).then_some(false)))
        }
    }))
}

/// Each event is made only once the client has taken the last, so nothing queues up for a slow one.
fn push<S, F>(first: Option<S>, mut next: impl FnMut(S) -> F + Send + 'static) -> Response
where
    S: Send + 'static,
    F: Future<Output = Result<(Event, Option<S>), Error>> + Send + 'static,
{
    fn sse(events: impl Stream<Item = Event> + Send + 'static) -> Response {
        Sse::new(events.map(Ok::<_, Infallible>)).into_response()
    }
    sse(stream::unfold(first, move |state| {
        let step = state.map(&mut next);
        async move {
            Some(
                step?
                    .await
                    .unwrap_or_else(|error| (event("error", &Problem::from(error)), None)),
            )
        }
    }))
}

fn event(name: &str, data: &impl Serialize) -> Event {
    Event::default()
        .event(name)
        .data(serde_json::to_string(data).unwrap_or_default())
}

fn last_event_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("last-event-id")?.to_str().ok()?.to_owned())
}

/// The person at the page, who has no terminal.
#[derive(Clone)]
struct User(Services, Requester);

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

struct Id(WorkId);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let text = Path::<String>::from_request_parts(parts, state)
            .await
            .map(|path| path.0)
            .unwrap_or_default();
        let id = text.parse::<JobId>().ok().map(WorkId::Job);
        Ok(Self(id.ok_or_else(|| {
            Error::invalid(format!("{} is not an id like j1", words::quoted(&text)))
        })?))
    }
}

struct Checked<T>(T);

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

pub async fn no_such_route() -> Failure {
    Error::new(ErrorKind::NotFound, "there is no such route")
        .hint("see /api/openapi.json")
        .into()
}

pub async fn no_such_method() -> Failure {
    Failure(
        StatusCode::METHOD_NOT_ALLOWED,
        Error::invalid("this route does not take that method"),
    )
}
