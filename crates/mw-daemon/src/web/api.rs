//! The API's routes. One table makes both the router and the OpenAPI document.

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Json, Router};
use mw_jobs::Services;
use mw_protocol::board::{Changes, Lines, Usage};
use mw_protocol::log_page::LogPage;
use mw_protocol::request::{Details, QueueView};
use mw_protocol::timeline::Timeline;
use mw_protocol::{Error, ErrorKind, JobView};
use serde_json::Value;

use super::actions::{self, InWorkspace, NewLimit, Typed};
use super::extract::Nothing;
use super::failure::Failure;
use super::openapi::{self, Operation, events, get, post, post_with, text};
use super::reads::{self, Listing, Output, OutputQuery, PageQuery, PeriodQuery};
use super::streams::{self, DashboardQuery, LinesQuery, News};

const MAX_BODY_BYTES: usize = 64 << 10;

#[rustfmt::skip] // As a table.
pub fn operations() -> Vec<Operation> {
    vec![
        get::<Nothing, Listing, _>("/api/jobs", reads::list, "Every job, running first and newest first"),
        get::<Nothing, Details, _>("/api/jobs/{id}", reads::show, "One job, with its processes"),
        get::<OutputQuery, Output, _>("/api/jobs/{id}/output", reads::output, "A job's output as text; by default its last 100 lines"),
        get::<PageQuery, LogPage, _>("/api/jobs/{id}/page", reads::page, "Any part of a job's log as numbered lines with their colours, or the lines that match"),
        text("/api/jobs/{id}/log", reads::download, "Downloads a job's log, byte for byte as it is kept"),
        get::<Nothing, Vec<QueueView>, _>("/api/queues", reads::queues, "What runs and what waits in each queue"),
        get::<PeriodQuery, Timeline, _>("/api/timeline", reads::timeline, "When each job waited and ran, and how busy the machine was"),

        post::<JobView, _>("/api/jobs/{id}/stop", actions::stop, "Stops a job, and answers once it has ended"),
        post::<JobView, _>("/api/jobs/{id}/restart", actions::restart, "Runs a job's command again, and answers with the new job"),
        post::<JobView, _>("/api/jobs/{id}/start", actions::start, "Starts a queued job now, whatever it waits for"),
        post::<JobView, _>("/api/jobs/{id}/next", actions::next, "Moves a queued job to the front of its queue"),
        post_with::<NewLimit, JobView, _>("/api/jobs/{id}/limit", actions::limit, "Changes a job's time limit"),
        post_with::<Typed, JobView, _>("/api/jobs/{id}/input", actions::input, "Types into a job. This is as strong as a shell"),
        post::<QueueView, _>("/api/queues/{name}/pause", actions::pause_queue, "Starts no more of a queue's jobs"),
        post::<QueueView, _>("/api/queues/{name}/unpause", actions::unpause_queue, "Starts a queue's jobs again"),
        post_with::<InWorkspace, Vec<JobView>, _>("/api/stack/up", actions::up, "Brings a workspace's stack up, and answers once it is ready"),
        post_with::<InWorkspace, Vec<JobView>, _>("/api/stack/down", actions::down, "Takes a workspace's stack down, and answers with the stopped jobs"),

        events::<DashboardQuery, News, _>("/api/dashboard", streams::dashboard, "All jobs, queues and stacks in brief, and then each change"),
        events::<Nothing, Changes, _>("/api/events", streams::changes, "Every job, and then each change"),
        events::<LinesQuery, Lines, _>("/api/jobs/{id}/lines", streams::lines, "A job's output with its colours, as it comes"),
        events::<Nothing, Usage, _>("/api/jobs/{id}/usage", streams::usage, "What a job uses, each second while it runs"),

        get::<Nothing, Value, _>("/api/openapi.json", async || Json(openapi::document(&operations())), "This document"),
    ]
}

pub fn router() -> Router<Services> {
    operations()
        .into_iter()
        .fold(Router::new(), |router, operation| {
            router.route(operation.path, operation.handler)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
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
