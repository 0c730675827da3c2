//! Anthropic's Messages API.

use mw_protocol::agent::{Effort, ToolCall};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Dialect, Draft, End, append, bearer, call, count, key, text};
use crate::fault::Fault;
use crate::history::{Assistant, Message, ToolResult};
use crate::{Cache, Model, Request};

/// Where a call's arguments gather, until its block is whole.
const PARTIAL_INPUT: &str = "partial_json";

pub struct Anthropic;

impl Dialect for Anthropic {
    fn chat_url(&self, model: &Model) -> Url {
        model.url("messages")
    }

    fn models_url(&self, model: &Model) -> Url {
        let mut url = model.url("models");
        url.query_pairs_mut().append_pair("limit", "1000");
        url
    }

    fn headers(&self, model: &Model) -> Vec<(&'static str, String)> {
        let key = if model.is_bearer {
            bearer(model)
        } else {
            ("x-api-key", key(model).to_owned())
        };
        vec![key, ("anthropic-version", "2023-06-01".to_owned())]
    }

    /// A thinking block is refused once the system prompt or the tools have changed.
    fn binding(&self, request: &Request) -> Option<String> {
        let setup = json!([request.system, tools(request)]).to_string();
        Some(blake3::hash(setup.as_bytes()).to_hex()[..16].to_owned())
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value {
        let mut body = json!({
            "model": model.name,
            "stream": true,
            "max_tokens": max_tokens(model),
            "system": [text_block(request.system)],
        });
        body["messages"] = turns(messages).into();
        if !request.tools.is_empty() {
            body["tools"] = tools(request).into();
            if !request.may_call {
                body["tool_choice"] = json!({"type": "none"});
            }
        }
        if let Some(cache) = request.cache {
            mark_for_the_cache(&mut body, cache);
        }
        body
    }

    fn ask_for_effort(&self, effort: Effort, body: &mut Value) {
        body["output_config"] = json!({"effort": effort.max(Effort::Low)});
    }

    /// From their fifth generation on, Claude's models think unasked, and keep that to themselves.
    fn ask_for_summaries(&self, model: &Model, body: &mut Value) {
        let generation = model
            .name
            .split('-')
            .find_map(|part| part.parse::<u32>().ok());
        if model.name.starts_with("claude-") && generation >= Some(5) {
            body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
        }
    }

    fn read(&self, mut event: Value, draft: &mut Draft) -> Result<(), Fault> {
        match text(&event["type"]) {
            "message_start" => read_usage(&event["message"]["usage"], draft),
            "content_block_start" if event["content_block"].is_object() => {
                let block = event["content_block"].take();
                if block["type"] == "text" {
                    draft.begin_paragraph();
                    draft.text += text(&block["text"]);
                }
                draft.parts.push(block);
            }
            "content_block_delta" => read_delta(&event, draft),
            "message_delta" => {
                read_usage(&event["usage"], draft);
                draft.end_with(match text(&event["delta"]["stop_reason"]) {
                    "" if draft.end.is_some() => return Ok(()),
                    "refusal" => {
                        let details = &event["delta"]["stop_details"];
                        let reason = details["explanation"]
                            .as_str()
                            .or(details["category"].as_str());
                        End::Refused(reason.unwrap_or("refusal").to_owned())
                    }
                    "max_tokens" => End::CutOff,
                    "model_context_window_exceeded" => return Err(Fault::context_is_full()),
                    _ => End::Done,
                });
            }
            "message_stop" => draft.is_over = true,
            _ => {}
        }
        Ok(())
    }

    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall> {
        let (mut parts, mut calls) = (std::mem::take(&mut draft.parts), Vec::new());
        for block in parts.iter_mut().filter(|block| block["type"] == "tool_use") {
            let partial = block
                .as_object_mut()
                .and_then(|block| block.shift_remove(PARTIAL_INPUT));
            let (id, tool, at_start) = (&block["id"], &block["name"], &block["input"]);
            // Some compatible servers send all of the input with the start of its block.
            calls.push(match partial.as_ref().map_or("", text) {
                "" if at_start.as_object().is_some_and(|input| !input.is_empty()) => {
                    call(id, tool, at_start.clone())
                }
                streamed => draft.call(id, tool, streamed),
            });
            // The call has it, and a file's whole content need not be stored twice.
            block["input"] = Value::Null;
        }
        draft.parts = parts;
        calls
    }
}

/// The API demands a limit. Every current Claude model takes 64000; of other unknown models we have only the window.
fn max_tokens(model: &Model) -> u64 {
    match model.facts().output_limit {
        Some(limit) => limit.min(model.window() / 2),
        None if model.name.contains("claude") => (model.window() / 2).min(64_000),
        None => (model.window() / 5).min(32_000),
    }
}

fn tools(request: &Request) -> Vec<Value> {
    let describe = |tool: &crate::Tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema});
    request.tools.iter().map(describe).collect()
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// The messages, with the user's and the model's taking turns.
fn turns(messages: &[Message]) -> Vec<Value> {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in messages {
        let (role, blocks) = match message {
            Message::User(text) => ("user", vec![text_block(text)]),
            Message::Picture(caption, picture) => {
                let source = json!({"type": "base64", "media_type": picture.media_type, "data": picture.base64});
                (
                    "user",
                    vec![
                        text_block(caption),
                        json!({"type": "image", "source": source}),
                    ],
                )
            }
            Message::Results(results) => ("user", results.iter().map(result_block).collect()),
            Message::Assistant(reply) => ("assistant", reply_blocks(reply)),
        };
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    turns
        .into_iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

fn result_block(result: &ToolResult) -> Value {
    let ToolResult {
        id, text, is_error, ..
    } = result;
    json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error})
}

fn reply_blocks(reply: &Assistant) -> Vec<Value> {
    let rebuilt = || {
        let calls = reply
            .calls
            .iter()
            .map(|call| json!({"type": "tool_use", "name": call.tool}));
        std::iter::once(text_block(reply.text))
            .chain(calls)
            .collect()
    };
    let mut blocks: Vec<Value> = reply.original.map_or_else(rebuilt, <[_]>::to_vec);
    let uses = blocks
        .iter_mut()
        .filter(|block| block["type"] == "tool_use");
    for (block, call) in uses.zip(&reply.calls) {
        (block["id"], block["input"]) = (call.id.as_str().into(), call.arguments.clone());
    }
    // The API refuses a blank text, but also any change before a thinking block.
    let mut fixed = blocks
        .iter()
        .rposition(|block| block["type"] == "thinking")
        .unwrap_or(0);
    blocks.retain(|block| {
        let (is_fixed, text) = (fixed > 0, text(&block["text"]));
        fixed = fixed.saturating_sub(1);
        block["type"] != "text" || !(if is_fixed { text } else { text.trim() }).is_empty()
    });
    blocks
}

/// Uses all four marks: the tools and the system prompt, which outlast a summary, the end of the
/// last request, which is sure to be in the cache, and the end of this one.
fn mark_for_the_cache(body: &mut Value, cache: Cache) {
    let mark = |blocks: Option<&mut Value>| {
        if let Some(last) = blocks
            .and_then(Value::as_array_mut)
            .and_then(|blocks| blocks.last_mut())
        {
            last["cache_control"] = json!({"type": "ephemeral"});
            if cache.is_for_long {
                last["cache_control"]["ttl"] = "1h".into();
            }
        }
    };
    mark(body.get_mut("tools"));
    mark(body.get_mut("system"));
    let messages = body["messages"].as_array_mut().into_iter().flatten();
    for message in messages
        .rev()
        .filter(|message| message["role"] == "user")
        .take(2)
    {
        mark(message.get_mut("content"));
    }
}

fn read_delta(event: &Value, draft: &mut Draft) {
    let Some(block) = draft.parts.get_mut(count(&event["index"]) as usize) else {
        return;
    };
    for field in ["text", "thinking", "signature", PARTIAL_INPUT] {
        if let Some(piece) = event["delta"][field].as_str() {
            append(&mut block[field], piece);
        }
    }
    draft.text += text(&event["delta"]["text"]);
    draft.reasoning += text(&event["delta"]["thinking"]);
}

/// The counts are running totals, and a later event may leave some out.
fn read_usage(usage: &Value, draft: &mut Draft) {
    let cached = count(&usage["cache_read_input_tokens"]);
    let written = count(&usage["cache_creation_input_tokens"]);
    let input = count(&usage["input_tokens"]) + written;
    draft.cache_written = draft.cache_written.max(written);
    let total = &mut draft.usage;
    total.input_tokens = total.input_tokens.max(input + cached);
    total.cached_tokens = total.cached_tokens.max(cached);
    total.output_tokens = total.output_tokens.max(count(&usage["output_tokens"]));
}
