//! Ollama's own chat API.
//!
//! While a reply streams, its parts are its calls. What is kept is one object with its `thinking`.

use mw_protocol::agent::{Effort, ToolCall, Usage};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Dialect, Draft, End, bearer, call, chat, count, take_objects, text};
use crate::fault::Fault;
use crate::history::{Assistant, Call, Message, ToolResult};
use crate::{Model, Request};

pub struct Ollama;

impl Dialect for Ollama {
    fn chat_url(&self, model: &Model) -> Url {
        model.url("api/chat")
    }

    fn models_url(&self, model: &Model) -> Url {
        model.url("api/tags")
    }

    fn list_fields(&self) -> (&'static str, &'static str) {
        ("models", "name")
    }

    fn headers(&self, model: &Model) -> Vec<(&'static str, String)> {
        Vec::from_iter(model.has_key().then(|| bearer(model)))
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value {
        // Left to itself, Ollama keeps a few thousand tokens and silently drops the rest. It also
        // lowers `num_ctx` to what the model was trained for, so an overflow must be an error.
        let mut body = json!({
            "model": model.name,
            "stream": true,
            "options": {"num_ctx": model.window()},
            "truncate": false,
            "shift": false,
        });
        let system = json!({"role": "system", "content": request.system});
        body["messages"] = std::iter::once(system)
            .chain(messages.iter().flat_map(write))
            .collect();
        if let Some(limit) = model.configured.output_limit {
            body["options"]["num_predict"] = limit.into();
        }
        // It has no other way to forbid calls.
        if !request.tools.is_empty() && request.may_call {
            body["tools"] = request.tools.iter().map(chat::describe).collect();
        }
        body
    }

    fn ask_for_effort(&self, effort: Effort, body: &mut Value) {
        body["think"] = match effort {
            Effort::None => false.into(),
            other => other.clamp(Effort::Low, Effort::High).name().into(),
        };
    }

    fn read(&self, mut event: Value, draft: &mut Draft) -> Result<(), Fault> {
        draft
            .parts
            .extend(take_objects(&mut event, "/message/tool_calls"));
        draft.text += text(&event["message"]["content"]);
        draft.reasoning += text(&event["message"]["thinking"]);
        if event["done"] == true {
            draft.usage = Usage {
                input_tokens: count(&event["prompt_eval_count"]),
                cached_tokens: count(&event["prompt_eval_cached_count"]),
                output_tokens: count(&event["eval_count"]),
                ..Usage::default()
            };
            let end = if event["done_reason"] == "length" {
                End::CutOff
            } else {
                End::Done
            };
            (draft.end, draft.is_over) = (Some(end), true);
        }
        Ok(())
    }

    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall> {
        let read = |made: &Value| {
            let function = &made["function"];
            call(
                &made["id"],
                &function["name"],
                function["arguments"].clone(),
            )
        };
        let calls = draft.parts.iter().map(read).collect();
        draft.parts = vec![json!({"thinking": draft.reasoning})];
        calls
    }
}

fn write(message: &Message) -> Vec<Value> {
    match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Picture(caption, picture) => {
            vec![json!({"role": "user", "content": caption, "images": [picture.base64]})]
        }
        Message::Assistant(reply) => vec![write_reply(reply)],
        Message::Results(results) => results.iter().map(write_result).collect(),
    }
}

fn write_reply(reply: &Assistant) -> Value {
    let mut message = json!({"role": "assistant", "content": reply.text});
    let thinking = reply
        .original
        .and_then(<[_]>::first)
        .map_or("", |part| text(&part["thinking"]));
    if !thinking.is_empty() {
        message["thinking"] = thinking.into();
    }
    let write_call = |call: &Call| {
        with_id(
            json!({"function": {"name": call.tool, "arguments": call.arguments}}),
            "id",
            &call.id,
        )
    };
    if !reply.calls.is_empty() {
        message["tool_calls"] = reply.calls.iter().map(write_call).collect();
    }
    message
}

fn write_result(result: &ToolResult) -> Value {
    let message = json!({"role": "tool", "tool_name": result.tool, "content": result.text});
    with_id(message, "tool_call_id", &result.id)
}

/// Older servers give calls no id.
fn with_id(mut object: Value, field: &str, id: &str) -> Value {
    if !id.is_empty() {
        object[field] = id.into();
    }
    object
}
