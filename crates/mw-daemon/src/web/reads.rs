//! The routes that answer at once, and change nothing.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use mw_jobs::period;
use mw_protocol::log_page::{LogPage, ReadPage, Seek};
use mw_protocol::request::{Deadline, Details, QueueView, Range, Read, ReadOptions, ReadTimeline};
use mw_protocol::timeline::Timeline;
use mw_protocol::{Context, Error, JobView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Checked, Id, Nothing, User};
use super::failure::{Failure, Reply};

const BODY_PIECE_BYTES: usize = 64 << 10;
const USUAL_TAIL: usize = 100;

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    jobs: Vec<JobView>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputQuery {
    /// The last lines.
    tail: Option<usize>,
    /// What came after an earlier reply's cursor.
    since: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    text: String,
    cursor: u64,
    dropped_bytes: u64,
    skipped_bytes: u64,
    job: JobView,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The page that begins at this position, such as a reply's `next`.
    from: Option<u64>,
    /// The page that ends at this position. With neither, the reply is the last page.
    before: Option<u64>,
    /// With `from`: give the last page if more than one page has come since.
    #[serde(default)]
    keep_up: bool,
    /// This text is marked, in any case.
    search: Option<String>,
    /// Only the lines that have that text, each with three lines on either side.
    #[serde(default)]
    only_matches: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PeriodQuery {
    /// As for `mw timeline`: such as `2h`, `22:00` or `2031-05-17T14:30:00Z`. By default an hour before `until`.
    since: Option<String>,
    /// By default now.
    until: Option<String>,
}

pub async fn list(User(jobs, requester): User, _: Checked<Nothing>) -> Reply<Listing> {
    Ok(Json(Listing {
        jobs: jobs.views.list(&requester, true).await?.jobs,
    }))
}

pub async fn show(User(jobs, requester): User, Id(id): Id, _: Checked<Nothing>) -> Reply<Details> {
    Ok(Json(jobs.views.show(&requester, &id.into()).await?))
}

pub async fn output(
    User(jobs, requester): User,
    Id(id): Id,
    Checked(query): Checked<OutputQuery>,
) -> Result<Response, Failure> {
    let range = match (query.tail, query.since) {
        (tail, None) => Range::Tail(tail.unwrap_or(USUAL_TAIL)),
        (None, Some(cursor)) => Range::Since(cursor),
        (Some(_), Some(_)) => return Err(Error::invalid("give `tail` or `since`, not both").into()),
    };
    let (read, permit) = jobs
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
    // In pieces, so that the permit lasts until the client has taken the last.
    let pieces = (0..body.len()).step_by(BODY_PIECE_BYTES).map(move |start| {
        let _permit = &permit;
        Ok::<_, Infallible>(body[start..body.len().min(start + BODY_PIECE_BYTES)].to_vec())
    });
    Ok((
        [(CONTENT_TYPE, "application/json")],
        Body::from_stream(stream::iter(pieces)),
    )
        .into_response())
}

pub async fn page(
    User(jobs, requester): User,
    Id(job): Id,
    Checked(query): Checked<PageQuery>,
) -> Reply<LogPage> {
    let seek = match (query.from, query.before) {
        (Some(from), None) if query.keep_up => Seek::KeepUp(from),
        (Some(from), None) => Seek::From(from),
        (None, before) => before.map_or(Seek::END, Seek::Before),
        (Some(_), Some(_)) => {
            return Err(Error::invalid("give `from` or `before`, not both").into());
        }
    };
    let read = ReadPage {
        job,
        seek,
        search: query.search,
        only_matches: query.only_matches,
        waits_beyond: None,
    };
    Ok(Json(jobs.output.page(&requester, read).await?))
}

pub async fn download(
    User(jobs, requester): User,
    Id(job): Id,
    _: Checked<Nothing>,
) -> Result<Response, Failure> {
    let pieces = jobs.output.download(&requester, job).await?;
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{job}.log\""),
        ),
    ];
    Ok((headers, Body::from_stream(stream::iter(pieces))).into_response())
}

pub async fn queues(User(jobs, _): User, _: Checked<Nothing>) -> Reply<Vec<QueueView>> {
    Ok(Json(jobs.views.queues(None).await?))
}

pub async fn timeline(
    User(jobs, _): User,
    Checked(query): Checked<PeriodQuery>,
) -> Reply<Timeline> {
    let period = period::parse(
        query.since.as_deref(),
        query.until.as_deref(),
        &jiff::tz::TimeZone::system(),
        jiff::Timestamp::now(),
    )?;
    Ok(Json(jobs.timelines.read(ReadTimeline { period })?))
}
