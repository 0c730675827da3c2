//! The OpenAPI document, made from the routes and the types that they take and give.

use axum::http::Method;
use axum::routing::{MethodRouter, get, post};
use mw_jobs::Services;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::failure::Problem;

pub type Handler = MethodRouter<Services>;

const EVENTS: &str = "text/event-stream";

pub struct Operation {
    method: Method,
    pub path: &'static str,
    summary: &'static str,
    content_type: &'static str,
    query: fn(&mut SchemaGenerator) -> Schema,
    reply: fn(&mut SchemaGenerator) -> Schema,
}

pub fn json<Query: JsonSchema, Reply: JsonSchema, T: 'static>(
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: impl axum::handler::Handler<T, Services>,
) -> (Operation, Handler) {
    let handler = if method == Method::POST {
        post(handler)
    } else {
        get(handler)
    };
    (
        Operation {
            method,
            path,
            summary,
            content_type: "application/json",
            query: Query::json_schema,
            reply: SchemaGenerator::subschema_for::<Reply>,
        },
        handler,
    )
}

pub fn events<Query: JsonSchema, Data: JsonSchema, T: 'static>(
    path: &'static str,
    summary: &'static str,
    handler: impl axum::handler::Handler<T, Services>,
) -> (Operation, Handler) {
    let (operation, handler) = json::<Query, Data, T>(Method::GET, path, summary, handler);
    (
        Operation {
            content_type: EVENTS,
            ..operation
        },
        handler,
    )
}

pub fn document(operations: Vec<(Operation, Handler)>) -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let (problem, mut paths) = (schemas.subschema_for::<Problem>(), json!({}));
    for (
        Operation {
            method,
            path,
            summary,
            content_type,
            query,
            reply,
        },
        _,
    ) in operations
    {
        let query = query(&mut schemas).to_value();
        let in_query = query["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let in_path = path.contains("{id}").then(|| json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string", "pattern": "^j[0-9]+$"}}));
        let description = if content_type == EVENTS {
            "Server-sent events; this is each one's data. Send the last id as Last-Event-ID to resume"
        } else {
            "Success"
        };
        paths[path][method.as_str().to_lowercase()] = json!({
            "summary": summary,
            "parameters": in_path.into_iter().chain(in_query).collect::<Vec<_>>(),
            "responses": {
                "200": {"description": description, "content": {content_type: {"schema": reply(&mut schemas)}}},
                "default": {"description": "Failure", "content": {"application/json": {"schema": problem}}},
            },
        });
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "meanwhile", "version": mw_protocol::VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas.take_definitions(true)},
    })
}
