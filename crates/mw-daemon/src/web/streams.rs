//! The routes that send events, as they come.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::http::HeaderMap;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use mw_protocol::board::{AwaitChanges, AwaitLines, Measure, Place, Usage};
use mw_protocol::dashboard::{AwaitDashboard, Dashboard};
use mw_protocol::log_page::Growth;
use mw_protocol::request::{ReadLines, TimedLine};
use mw_protocol::{Error, JobId, WorkId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::extract::{Checked, Id, Nothing, User};
use super::failure::{Failure, Problem};

/// Between two pages of a merged log, so that a flood leaves the browser time for its user.
const MERGED_PAUSE: Duration = Duration::from_millis(50);

type Events = BoxStream<'static, Event>;

/// Becomes true just before the server is switched off.
#[derive(Clone)]
pub struct Farewell(pub watch::Receiver<bool>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinesQuery {
    /// Only the lines that have this text, in any case.
    search: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DashboardQuery {
    /// Adds `growth` events for this job's log.
    job: Option<JobId>,
    /// Adds `usage` events for that job.
    #[serde(default)]
    usage: bool,
    /// Adds `merged` events, with the lines of all jobs of this workspace.
    workspace: Option<String>,
    /// Of those lines, only the ones that have this text, in any case.
    search: Option<String>,
    /// From a `merged` event, to go on after it.
    bookmark: Option<String>,
}

/// An event of the dashboard's stream. Its name is that of its variant.
#[derive(Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "snake_case")]
pub enum News {
    /// `dashboard`: everything at first, and then each change.
    Dashboard(Dashboard),
    /// `growth`: there is more in the log, to be read from its pages.
    Growth(Growth),
    /// `usage`: each second, while the job runs.
    Usage(Usage),
    /// `merged`: lines in the order of their times. The last event has no bookmark.
    Merged {
        lines: Vec<TimedLine>,
        /// By id, the names of the jobs that are new to this log.
        names: BTreeMap<String, String>,
        warnings: Vec<String>,
        bookmark: Option<String>,
    },
    /// `off`: the server is being switched off.
    Off {},
}

impl News {
    fn into_event(self) -> Event {
        event((&self).into(), &self)
    }
}

/// All that one page follows shares this stream, since a browser has only six connections to a server.
pub async fn dashboard(
    user: User,
    Extension(Farewell(mut farewell)): Extension<Farewell>,
    headers: HeaderMap,
    Checked(query): Checked<DashboardQuery>,
) -> Result<Response, Failure> {
    let mut parts = vec![cards(user.clone(), last_event_id(&headers))];
    // A job that has been removed is no reason to withhold the rest.
    if let Some(job) = query.job.map(WorkId::Job)
        && user.0.table.get(job)?.is_some()
    {
        parts.push(growth(user.clone(), job));
        parts.extend(query.usage.then(|| measurements(user.clone(), job)));
    }
    if let Some(workspace) = query.workspace {
        parts.push(merged(
            user,
            workspace,
            query.search.as_deref(),
            query.bookmark.as_deref(),
        )?);
    }
    let off = async move {
        // Without a sender the server is gone too.
        let _ = farewell.wait_for(|&is_off| is_off).await;
        News::Off {}.into_event()
    };
    parts.push(stream::once(off).boxed());
    Ok(respond(stream::select_all(parts).boxed()))
}

fn cards(user: User, after: Option<String>) -> Events {
    push(Some(after), move |after| {
        let User(jobs, requester) = user.clone();
        async move {
            let dashboard = jobs
                .dashboards
                .next(&requester, AwaitDashboard { after })
                .await?;
            let cursor = dashboard.cursor.clone();
            Ok((
                News::Dashboard(dashboard).into_event().id(&cursor),
                Some(Some(cursor)),
            ))
        }
    })
}

fn growth(user: User, job: WorkId) -> Events {
    push(Some(None), move |beyond| {
        let User(jobs, requester) = user.clone();
        async move {
            let growth = jobs.output.growth(&requester, job, beyond).await?;
            Ok((
                News::Growth(growth).into_event(),
                (!growth.has_ended).then_some(Some(growth.end)),
            ))
        }
    })
}

fn measurements(user: User, job: WorkId) -> Events {
    push(Some(true), move |quickly| {
        let User(jobs, requester) = user.clone();
        async move {
            let usage = jobs
                .views
                .measure(&requester, Measure { job, quickly })
                .await?;
            let next = (!usage.is_last).then_some(false);
            Ok((News::Usage(usage).into_event(), next))
        }
    })
}

fn merged(
    user: User,
    workspace: String,
    search: Option<&str>,
    bookmark: Option<&str>,
) -> Result<Events, Error> {
    let bookmark = bookmark.map(serde_json::from_str).transpose();
    let first = ReadLines {
        bookmark: bookmark
            .map_err(|_| Error::invalid("the bookmark does not belong to this stream"))?,
        ..ReadLines::for_a_viewer(
            workspace,
            mw_jobs::search_for(search)?.map(|regex| regex.to_string()),
        )
    };
    Ok(push(Some(first), move |read: ReadLines| {
        let User(jobs, requester) = user.clone();
        async move {
            tokio::time::sleep(MERGED_PAUSE).await;
            let page = jobs
                .merged_logs
                .read(&requester, read.clone(), None)
                .await?;
            let news = News::Merged {
                lines: page.lines,
                names: page
                    .jobs
                    .into_iter()
                    .filter_map(|job| Some((job.id.to_string(), job.name?)))
                    .collect(),
                warnings: page.warnings,
                bookmark: page
                    .next
                    .as_ref()
                    .and_then(|next| serde_json::to_string(next).ok()),
            };
            let next = page.next.map(|next| ReadLines {
                bookmark: Some(next),
                ..read
            });
            Ok((news.into_event(), next))
        }
    }))
}

pub async fn changes(user: User, headers: HeaderMap, _: Checked<Nothing>) -> Response {
    respond(push(Some(last_event_id(&headers)), move |after| {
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
    }))
}

pub async fn lines(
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
        parsed.ok_or_else(|| Error::invalid("the Last-Event-ID does not belong to this stream"))
    };
    let after = last_event_id(&headers).map(place).transpose()?;
    // What would fail in the stream fails here, with a status.
    user.0.table.find(&user.1, &job.into())?;
    mw_jobs::search_for(query.search.as_deref())?;
    Ok(respond(push(Some(after), move |after| {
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
    })))
}

pub async fn usage(user: User, Id(job): Id, _: Checked<Nothing>) -> Result<Response, Failure> {
    user.0.table.find(&user.1, &job.into())?;
    Ok(respond(measurements(user, job)))
}

fn respond(events: Events) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>)).into_response()
}

/// Each event is made only once the client has taken the last, so nothing queues up for a slow one.
fn push<S, F>(first: Option<S>, mut next: impl FnMut(S) -> F + Send + 'static) -> Events
where
    S: Send + 'static,
    F: Future<Output = Result<(Event, Option<S>), Error>> + Send + 'static,
{
    let failed = |error| (event("error", &Problem::from(error)), None);
    let events = stream::unfold(first, move |state| {
        let step = state.map(&mut next);
        async move { Some(step?.await.unwrap_or_else(failed)) }
    });
    events.boxed()
}

fn event(name: &str, data: &impl Serialize) -> Event {
    Event::default()
        .event(name)
        .data(serde_json::to_string(data).unwrap_or_default())
}

fn last_event_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("last-event-id")?.to_str().ok()?.to_owned())
}
