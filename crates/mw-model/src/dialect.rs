//! What sets one API's format apart: how a request is written, and how its reply is read.

mod anthropic;
mod chat;
mod gemini;
mod ollama;
mod responses;

use mw_protocol::agent::{Effort, Provider, ToolCall, Usage};
use reqwest::Url;
use serde_json::Value;

use crate::fault::Fault;
use crate::history::Message;
use crate::json::{items, text};
use crate::{Model, Request};

/// A reply with more is refused.
pub const MAX_PARTS: usize = 1000;

/// One API.
pub trait Dialect: Sync {
    fn chat_url(&self, model: &Model) -> Url;

    fn models_url(&self, model: &Model) -> Url {
        model.url("models")
    }

    /// The field of an answer from [`Self::models_url`] that lists the models, and the field of each that names it.
    fn list_fields(&self) -> (&'static str, &'static str) {
        ("data", "id")
    }

    /// The headers of every request, the key among them.
    fn headers(&self, model: &Model) -> Vec<(&'static str, String)> {
        vec![bearer(model)]
    }

    /// What the provider ties a reply's reasoning to, beside the messages before it.
    fn binding(&self, _: &Request) -> Option<String> {
        None
    }

    /// Fields of the body or of its messages that can be left out, if a server refuses them by name.
    fn optional_fields(&self) -> &'static [&'static str] {
        &[]
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value;

    /// Adds to a body how much the model is to reason.
    fn ask_for_effort(&self, effort: Effort, body: &mut Value);

    /// Adds to a body the wish for summaries of the reasoning, if the model gives them only then.
    fn ask_for_summaries(&self, _: &Model, _: &mut Value) {}

    /// Adds one event of the stream to the draft.
    fn read(&self, event: Value, draft: &mut Draft) -> Result<(), Fault>;

    /// The calls in a draft that is whole. It may tidy the draft's parts.
    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall>;
}

pub fn of(provider: Provider) -> &'static dyn Dialect {
    match provider {
        Provider::Anthropic => &anthropic::Anthropic,
        Provider::Openai => &responses::Responses,
        Provider::OpenaiChat => &chat::Chat,
        Provider::Gemini => &gemini::Gemini,
        Provider::Ollama => &ollama::Ollama,
    }
}

/// A reply, as far as it has come.
#[derive(Default)]
pub struct Draft {
    /// What the user is shown. It only grows.
    pub text: String,
    pub reasoning: String,
    /// In the provider's own format.
    pub parts: Vec<Value>,
    pub usage: Usage,
    /// The input tokens that were written to the cache.
    pub cache_written: u64,
    pub end: Option<End>,
    /// The stream has said that nothing follows.
    pub is_over: bool,
}

/// Why a reply ends.
#[derive(Debug, PartialEq)]
pub enum End {
    Done,
    CutOff,
    /// By the model or by a filter, with the reason that was given.
    Refused(String),
}

impl Draft {
    /// Notes why the reply ends. A refusal stands, whatever comes before or after it.
    fn end_with(&mut self, end: End) {
        if !matches!(self.end, Some(End::Refused(_))) {
            self.end = Some(end);
        }
    }

    /// Keeps the text that follows apart from the text so far.
    fn begin_paragraph(&mut self) {
        if self.text.ends_with(|last: char| !last.is_whitespace()) {
            self.text += "\n\n";
        }
    }

    /// A call whose arguments came as JSON text. They stay text if they are not whole.
    fn call(&self, id: &Value, tool: &Value, arguments: &str) -> ToolCall {
        let has_none = arguments.trim().is_empty() && self.end != Some(End::CutOff);
        let parsed = serde_json::from_str(if has_none { "{}" } else { arguments });
        call(id, tool, parsed.unwrap_or_else(|_| arguments.into()))
    }
}

fn call(id: &Value, tool: &Value, arguments: Value) -> ToolCall {
    ToolCall {
        id: text(id).to_owned(),
        tool: text(tool).to_owned(),
        arguments,
        signatures: None,
    }
}

/// A local server ignores the key, but may insist on its header.
fn key(model: &Model) -> &str {
    model.key.as_ref().map_or("none", |key| &key.0)
}

fn bearer(model: &Model) -> (&'static str, String) {
    ("authorization", format!("Bearer {}", key(model)))
}

/// Takes the objects out of an array in an event. Writing to a field of anything else would panic.
fn take_objects(event: &mut Value, pointer: &str) -> Vec<Value> {
    let Some(Value::Array(items)) = event.pointer_mut(pointer).map(Value::take) else {
        return Vec::new();
    };
    items
        .into_iter()
        .filter(Value::is_object)
        .take(MAX_PARTS + 1)
        .collect()
}

/// Zero for anything but a number.
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

/// Adds a piece to a field that is streamed in pieces.
fn append(field: &mut Value, piece: &str) {
    match field {
        Value::String(text) => text.push_str(piece),
        _ => *field = piece.into(),
    }
}

#[cfg(test)]
mod tests;
