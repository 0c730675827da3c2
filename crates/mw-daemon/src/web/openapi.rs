//! The OpenAPI document, made from the routes and the types that they take and give.

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use mw_jobs::Services;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::extract::Nothing;
use super::failure::Problem;

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// One route.
pub struct Operation {
    method: &'static str,
    pub path: &'static str,
    pub handler: MethodRouter<Services>,
    summary: &'static str,
    content_type: &'static str,
    query: Describe,
    body: Option<Describe>,
    reply: Describe,
}

/// A route that reads, and answers with JSON.
pub fn get<Query: JsonSchema, Reply: JsonSchema, T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Services>,
    summary: &'static str,
) -> Operation {
    Operation {
        method: "get",
        path,
        handler: routing::get(handler),
        summary,
        content_type: JSON,
        query: Query::json_schema,
        body: None,
        reply: SchemaGenerator::subschema_for::<Reply>,
    }
}

/// A route that answers with a file.
pub fn text<T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Services>,
    summary: &'static str,
) -> Operation {
    Operation {
        content_type: "text/plain",
        ..get::<Nothing, String, T>(path, handler, summary)
    }
}

/// A route that answers with server-sent events.
pub fn events<Query: JsonSchema, Data: JsonSchema, T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Services>,
    summary: &'static str,
) -> Operation {
    Operation {
        content_type: EVENTS,
        ..get::<Query, Data, T>(path, handler, summary)
    }
}

/// A route that changes something.
pub fn post<Reply: JsonSchema, T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Services>,
    summary: &'static str,
) -> Operation {
    Operation {
        method: "post",
        handler: routing::post(handler.clone()),
        ..get::<Nothing, Reply, T>(path, handler, summary)
    }
}

/// A route that changes something, as a body of JSON says.
pub fn post_with<Body: JsonSchema, Reply: JsonSchema, T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Services>,
    summary: &'static str,
) -> Operation {
    Operation {
        body: Some(Body::json_schema),
        ..post::<Reply, T>(path, handler, summary)
    }
}

pub fn document(operations: &[Operation]) -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    // What a client sends has its defaults, and stands where it is used.
    let mut inputs = SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let (problem, mut paths) = (schemas.subschema_for::<Problem>(), json!({}));
    for operation in operations {
        let Operation {
            path, content_type, ..
        } = *operation;
        let query = (operation.query)(&mut inputs).to_value();
        let in_query = query["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let in_path = [("id", json!({"type": "string", "pattern": "^j[0-9]+$"})), ("name", json!({"type": "string"}))]
            .into_iter()
            .filter(|(name, _)| path.contains(&format!("{{{name}}}")))
            .map(|(name, schema)| json!({"name": name, "in": "path", "required": true, "schema": schema}));
        let description = if content_type == EVENTS {
            "Server-sent events; this is each one's data. Send the last id as Last-Event-ID to resume"
        } else {
            "Success"
        };
        let described = &mut paths[path][operation.method];
        *described = json!({
            "summary": operation.summary,
            "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
            "responses": {
                "200": {"description": description, "content": {content_type: {"schema": (operation.reply)(&mut schemas)}}},
                "default": {"description": "Failure", "content": {JSON: {"schema": problem}}},
            },
        });
        if let Some(body) = operation.body {
            described["requestBody"] =
                json!({"required": true, "content": {JSON: {"schema": body(&mut inputs)}}});
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "meanwhile", "version": mw_protocol::VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas.take_definitions(true)},
    })
}
