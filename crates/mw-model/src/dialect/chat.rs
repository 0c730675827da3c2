//! Chat Completions, as OpenAI and the many compatible servers speak it.
//!
//! A draft's first part is the message without its calls, and each further part is one call.

use mw_protocol::agent::{Effort, ToolCall, Usage};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Dialect, Draft, End, append, count, items, take_objects, text};
use crate::fault::Fault;
use crate::history::{Assistant, Message};
use crate::{Model, Request, Tool};

/// Servers differ in which they use, and each wants back only its own.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// Gemini's signatures, on a message or on a call.
const EXTRA: &str = "extra_content";
/// OpenRouter's signed reasoning.
const DETAILS: &str = "reasoning_details";

pub struct Chat;

impl Dialect for Chat {
    fn chat_url(&self, model: &Model) -> Url {
        model.url("chat/completions")
    }

    fn optional_fields(&self) -> &'static [&'static str] {
        &[
            "prompt_cache_key",
            "stream_options",
            "reasoning_content",
            "reasoning",
        ]
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value {
        let mut body =
            json!({"model": model.name, "stream": true, "stream_options": {"include_usage": true}});
        let system = json!({"role": "system", "content": request.system});
        body["messages"] = std::iter::once(system)
            .chain(messages.iter().flat_map(write))
            .collect();
        if let Some(cache) = request.cache.filter(|_| is_openais(model)) {
            body["prompt_cache_key"] = cache.key.into();
        }
        if let Some(limit) = model.configured.output_limit {
            body[if is_openais(model) {
                "max_completion_tokens"
            } else {
                "max_tokens"
            }] = limit.into();
        }
        offer_tools(&mut body, request, describe);
        body
    }

    fn ask_for_effort(&self, effort: Effort, body: &mut Value) {
        body["reasoning_effort"] = effort.name().into();
    }

    fn read(&self, mut event: Value, draft: &mut Draft) -> Result<(), Fault> {
        if let Some(cause) = event["x_groq"]["error"].as_str() {
            return Err(Fault::broken(cause));
        }
        for usage in [&event["x_groq"]["usage"], &event["usage"]] {
            if usage.is_object() {
                draft.usage = Usage {
                    input_tokens: count(&usage["prompt_tokens"]),
                    cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"]),
                    output_tokens: count(&usage["completion_tokens"]),
                    ..Usage::default()
                };
                draft.cache_written = count(&usage["prompt_tokens_details"]["cache_write_tokens"]);
            }
        }
        if draft.parts.is_empty() {
            draft.parts.push(json!({"role": "assistant"}));
        }
        for piece in take_objects(&mut event, "/choices/0/delta/tool_calls") {
            add_to_a_call(&piece, &mut draft.parts);
        }
        let choice = &event["choices"][0];
        read_delta(&choice["delta"], draft);
        // Gemini adds its own reason after a colon.
        let reason = text(&choice["finish_reason"]);
        let end = match reason.split(':').next().unwrap_or_default() {
            "" => return Ok(()),
            "error" | "function_call_filter" | "insufficient_system_resource" => {
                return Err(Fault::broken(format!("the reply ended with {reason}")));
            }
            "model_length" => return Err(Fault::context_is_full()),
            "content_filter" => End::Refused(reason.to_owned()),
            "length" => End::CutOff,
            _ => End::Done,
        };
        draft.end_with(end);
        Ok(())
    }

    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall> {
        let call = |call: &Value| {
            let function = &call["function"];
            draft.call(&call["id"], &function["name"], text(&function["arguments"]))
        };
        draft.parts.iter().skip(1).map(call).collect()
    }
}

/// Whether the request ends up at OpenAI. Several other servers refuse fields that they do not know.
fn is_openais(model: &Model) -> bool {
    let name = model.name.trim_start_matches("ft:");
    model.origin().ends_with("api.openai.com")
        || (name.starts_with("gpt-") && !name.contains("oss"))
}

/// Adds the tools to a request of either of OpenAI's APIs, which differ only in how one is described.
pub(super) fn offer_tools(body: &mut Value, request: &Request, describe: fn(&Tool) -> Value) {
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(describe).collect();
        if !request.may_call {
            body["tool_choice"] = "none".into();
        }
    }
}

pub(super) fn describe(tool: &Tool) -> Value {
    json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema}})
}

fn write(message: &Message) -> Vec<Value> {
    match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Picture(caption, picture) => {
            let image = json!({"type": "image_url", "image_url": {"url": picture.data_url()}});
            vec![json!({"role": "user", "content": [{"type": "text", "text": caption}, image]})]
        }
        Message::Assistant(reply) => vec![write_reply(reply)],
        Message::Results(results) => results
            .iter()
            .map(
                |result| json!({"role": "tool", "tool_call_id": result.id, "content": result.text}),
            )
            .collect(),
    }
}

fn write_reply(reply: &Assistant) -> Value {
    let parts = reply.original.unwrap_or_default();
    let mut message = parts
        .first()
        .cloned()
        .unwrap_or_else(|| json!({"role": "assistant"}));
    message["content"] = reply.text.into();
    let mut calls = Vec::new();
    for (index, call) in reply.calls.iter().enumerate() {
        let original = parts.get(index + 1).unwrap_or(&Value::Null);
        let arguments = match text(&original["function"]["arguments"]) {
            written if call.is_mended || written.trim().is_empty() => call.arguments.to_string(),
            written => written.to_owned(),
        };
        let function = json!({"name": call.tool, "arguments": arguments});
        let made = calls.push_mut(json!({"id": call.id, "type": "function", "function": function}));
        copy_extra(original, made);
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

fn copy_extra(from: &Value, to: &mut Value) {
    if from[EXTRA].is_object() {
        to[EXTRA] = from[EXTRA].clone();
    }
}

fn read_delta(delta: &Value, draft: &mut Draft) {
    let message = &mut draft.parts[0];
    // Mistral's content may be a list of parts.
    draft.text += text(&delta["content"]);
    draft.text.extend(
        items(&delta["content"])
            .iter()
            .map(|part| text(&part["text"])),
    );
    if let Some(field) = REASONING_FIELDS
        .into_iter()
        .find(|field| !text(&delta[field]).is_empty())
    {
        append(&mut message[field], text(&delta[field]));
        draft.reasoning += text(&delta[field]);
    }
    copy_extra(delta, message);
    for piece in items(&delta[DETAILS])
        .iter()
        .filter(|piece| piece.is_object())
    {
        add_detail(piece, &mut message[DETAILS]);
    }
    match (text(&delta["refusal"]), &mut draft.end) {
        ("", _) => {}
        (piece, Some(End::Refused(reason))) => reason.push_str(piece),
        (piece, end) => *end = Some(End::Refused(piece.to_owned())),
    }
}

/// A text comes in many pieces, with its signature in the last.
fn add_detail(piece: &Value, details: &mut Value) {
    let Value::Array(details) = details else {
        return *details = json!([piece]);
    };
    let continues = |last: &&mut Value| {
        piece["type"] != "reasoning.encrypted"
            && (&last["type"], &last["index"]) == (&piece["type"], &piece["index"])
    };
    let Some(last) = details.last_mut().filter(continues) else {
        return details.push(piece.clone());
    };
    for field in ["text", "summary", "signature"] {
        if let Some(more) = piece[field].as_str() {
            append(&mut last[field], more);
        }
    }
}

/// Some servers give no `index`, or the same one to every call. Then a new id or name begins a call.
fn add_to_a_call(piece: &Value, parts: &mut Vec<Value>) {
    let (id, name) = (text(&piece["id"]), text(&piece["function"]["name"]));
    let is_whole = |call: &Value| {
        let arguments = text(&call["function"]["arguments"]);
        arguments.ends_with('}') && serde_json::from_str::<Value>(arguments).is_ok()
    };
    let is_continued = |call: &Value| match (&piece["index"], id) {
        (Value::Null, "") => name.is_empty(),
        (Value::Null, id) => call["id"] == id,
        (index, "") => call["index"] == *index && (name.is_empty() || !is_whole(call)),
        (index, id) => call["index"] == *index && call["id"] == id,
    };
    let call = match parts.iter().skip(1).rposition(is_continued) {
        Some(position) => &mut parts[position + 1],
        None => parts.push_mut(json!({"index": piece["index"], "id": id})),
    };
    if !name.is_empty() {
        call["function"]["name"] = name.into();
    }
    match &piece["function"]["arguments"] {
        whole @ Value::Object(_) => call["function"]["arguments"] = whole.to_string().into(),
        more => append(&mut call["function"]["arguments"], text(more)),
    }
    copy_extra(piece, call);
}
