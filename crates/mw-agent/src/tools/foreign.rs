//! A call of an MCP server's tool. It is asked about like a command, and its result is data.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mw_jobs::waiting::off_thread;
use mw_jobs::wording::{MAX_OUTPUT_BYTES, quote};
use mw_protocol::bridge::Answer;
use mw_protocol::{Error, words};
use serde_json::Value;

use super::tool::{Context, Output, Part};
use crate::disk::MAX_PATH_BYTES;
use crate::error::ToolError;
use crate::images::Picture;
use crate::servers::OfferedTool;

const MAX_TEXTS: usize = 1000;

/// Asks for permission if it must, and makes the call.
pub async fn call(
    context: &Context<'_>,
    tool: &OfferedTool,
    arguments: &Value,
) -> Result<Output, ToolError> {
    let fields = match arguments {
        Value::Null => serde_json::Map::new(),
        given => given
            .as_object()
            .cloned()
            .ok_or_else(|| Error::invalid("the arguments must be an object"))?,
    };
    let (policy, name, given) = (
        context.approver.policy(context.shell).await?,
        tool.name.clone(),
        arguments.clone(),
    );
    let all_of_its_server = format!("{}__", tool.server.name);
    let verdict =
        off_thread(move || policy.server_tool(&name, &all_of_its_server, &texts(&given))).await;
    let question = format!("Call this tool of the MCP server {}?", tool.server.name);
    let subject = format!("{} {arguments}", tool.name);
    context
        .approver
        .permit(verdict, &question, &subject, None)
        .await?;

    let (text, images, is_error) = match context.servers.call(tool, fields).await? {
        Answer::Given {
            text,
            images,
            is_error,
        } => (text, images, is_error),
        Answer::Lost(reason) => return Err(Error::failed(reason).into()),
    };
    let lead = match (is_error, text.is_empty()) {
        (true, _) => "The tool failed.",
        (false, true) if images.is_empty() => "The tool gave nothing back.",
        (false, true) => "The tool gave only images.",
        (false, false) => "The tool's result:",
    };
    let text = quote(
        &words::printable(&text.replace("\r\n", "\n")),
        MAX_OUTPUT_BYTES - 1024,
    );
    let mut output = Output {
        is_error,
        ..Output::of([Part::Text(format!("{lead}\n{text}"))])
    };
    for encoded in images {
        let decode = move || {
            Picture::of(
                "an image",
                &BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            )
        };
        output.parts.push(match off_thread(decode).await {
            Ok(Some(picture)) => Part::Image(picture),
            Ok(None) => Part::Text(
                "Note: an image that is not PNG, JPEG, GIF or WebP is left out.\n".to_owned(),
            ),
            Err(error) => Part::Text(format!("Note: {error}, so it is left out.\n")),
        });
    }
    Ok(output)
}

/// The texts among the arguments, at any depth, that are short enough to name a file.
fn texts(arguments: &Value) -> Vec<&str> {
    let (mut found, mut pending) = (Vec::new(), vec![arguments]);
    while let Some(value) = pending.pop().filter(|_| found.len() < MAX_TEXTS) {
        match value {
            Value::String(text) if text.len() <= MAX_PATH_BYTES => found.push(text.as_str()),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values()),
            _ => {}
        }
    }
    found
}
