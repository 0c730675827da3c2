//! The routes that change something.

use axum::Json;
use mw_protocol::dashboard::{DownAt, UpAt};
use mw_protocol::request::{Action, Input, QueueView, Restart, SetQueue, Steer, Stop};
use mw_protocol::{JobView, RequestId, WorkId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::{Checked, Id, Name, Nothing, Sent, User};
use super::failure::Reply;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Typed {
    /// Exactly what is typed. Enter is `\r`.
    text: String,
    /// Refuse it if the job's terminal would show it.
    #[serde(default)]
    secret: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLimit {
    /// Such as `+30m` for more, `2h` for that long since its start, or `none`.
    limit: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InWorkspace {
    /// Its path, as a job's `workspace` has it.
    workspace: String,
}

pub async fn stop(User(jobs, requester): User, Id(id): Id, _: Checked<Nothing>) -> Reply<JobView> {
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

pub async fn restart(
    User(jobs, requester): User,
    Id(id): Id,
    _: Checked<Nothing>,
) -> Reply<JobView> {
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

pub async fn input(
    User(jobs, requester): User,
    Id(id): Id,
    _: Checked<Nothing>,
    Sent(typed): Sent<Typed>,
) -> Reply<JobView> {
    let input = Input {
        request_id: RequestId::fresh(),
        job: id.into(),
        bytes: typed.text.as_str().into(),
        attached: false,
        secret: typed.secret,
    };
    Ok(Json(jobs.control.input(&requester, input).await?))
}

pub async fn start(user: User, Id(id): Id, _: Checked<Nothing>) -> Reply<JobView> {
    steer(user, id, Action::Start).await
}

pub async fn next(user: User, Id(id): Id, _: Checked<Nothing>) -> Reply<JobView> {
    steer(user, id, Action::Next).await
}

pub async fn limit(
    user: User,
    Id(id): Id,
    _: Checked<Nothing>,
    Sent(new): Sent<NewLimit>,
) -> Reply<JobView> {
    steer(user, id, Action::Limit(new.limit.parse()?)).await
}

pub async fn pause_queue(user: User, Name(name): Name, _: Checked<Nothing>) -> Reply<QueueView> {
    set_paused(user, name, true).await
}

pub async fn unpause_queue(user: User, Name(name): Name, _: Checked<Nothing>) -> Reply<QueueView> {
    set_paused(user, name, false).await
}

pub async fn up(
    User(jobs, requester): User,
    _: Checked<Nothing>,
    Sent(InWorkspace { workspace }): Sent<InWorkspace>,
) -> Reply<Vec<JobView>> {
    let up = UpAt {
        request_id: RequestId::fresh(),
        workspace,
        process_env: None,
    };
    Ok(Json(Box::pin(jobs.stacks.up_at(&requester, up)).await?))
}

pub async fn down(
    User(jobs, requester): User,
    _: Checked<Nothing>,
    Sent(InWorkspace { workspace }): Sent<InWorkspace>,
) -> Reply<Vec<JobView>> {
    let stopped = jobs
        .stacks
        .down_at(&requester, DownAt { workspace })
        .await?;
    Ok(Json(
        stopped.into_iter().map(|stopped| stopped.job).collect(),
    ))
}

async fn steer(User(jobs, requester): User, job: WorkId, action: Action) -> Reply<JobView> {
    let steer = Steer {
        request_id: RequestId::fresh(),
        jobs: vec![job.into()],
        action,
    };
    Ok(Json(
        jobs.steering.steer(&requester, steer).await?.swap_remove(0),
    ))
}

async fn set_paused(User(jobs, _): User, name: String, paused: bool) -> Reply<QueueView> {
    let change = SetQueue {
        name,
        slots: None,
        paused: Some(paused),
    };
    Ok(Json(jobs.steering.set_queue(&change).await?))
}
