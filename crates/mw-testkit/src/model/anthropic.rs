//! Anthropic's Messages API.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::dialect::{
    CACHED_TOKENS, CREATED_AT, Dialect, INPUT_TOKENS, MODELS, OUTPUT_TOKENS, SSE, Script,
    named_event, new_id, parse_arguments, pieces,
};
use super::history::{
    Call, Entry, Prompt, Step, Thought, ensure, identifier, list, optional, required, text_of,
};
use super::http::Request;
use super::{Provider, Reply, signatures};

pub const DIALECT: Dialect = Dialect {
    base: "/v1",
    key: ("x-api-key", ""),
    content_type: SSE,
    models_path: "/v1/models",
    models,
    is_chat: |request| request.path() == "/v1/messages",
    read,
    script,
    error,
    overflow: || {
        named_event(&error(
            400,
            "prompt is too long: 210000 tokens > 200000 maximum",
        ))
    },
};

const NOT_BOUND: &str =
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation.";

fn models() -> Value {
    let mut data = MODELS
        .map(|id| json!({"type": "model", "id": id, "display_name": id, "created_at": CREATED_AT, "lifecycle": "active"}));
    (data[1]["max_input_tokens"], data[1]["max_tokens"]) = (50_000.into(), 4096.into());
    json!({"data": data, "has_more": false, "first_id": MODELS[0], "last_id": MODELS[1]})
}

fn error(status: u16, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        529 => "overloaded_error",
        _ if status >= 500 => "api_error",
        _ => "invalid_request_error",
    };
    let error = json!({"type": kind, "message": message});
    json!({"type": "error", "error": error, "request_id": new_id("req_")})
}

fn read(request: &Request, body: &Value) -> Result<Prompt, String> {
    ensure(
        request.header("anthropic-version").is_some(),
        "no anthropic-version header",
    )?;
    ensure(body["stream"] == true, "streaming was not asked for")?;
    required(body, "model")?;
    let max_tokens = body["max_tokens"].as_u64().unwrap_or(0);
    ensure(max_tokens > 0, "max_tokens is missing")?;
    if let Some(budget) = body["thinking"]["budget_tokens"].as_u64() {
        let fits = (1024..max_tokens).contains(&budget);
        ensure(
            fits,
            "budget_tokens is not at least 1024 and below max_tokens",
        )?;
    }
    let marks = cache_marks(body);
    ensure(marks.len() <= 4, "more than 4 cache_control marks")?;
    let longest_first = marks.is_sorted_by_key(|mark| mark["ttl"] != "1h");
    ensure(
        longest_first,
        "a cache mark for an hour comes after one for five minutes",
    )?;

    let mut prompt = Prompt::default();
    for block in blocks(&body["system"]) {
        prompt.system.push(visible_text(&block)?);
    }
    for tool in list(&body["tools"]) {
        ensure(
            tool["input_schema"]["type"] == "object",
            "an input_schema is not of an object",
        )?;
        prompt.tools.push(identifier(tool, "name")?);
    }
    let mut ids = HashSet::new();
    for (index, message) in list(&body["messages"]).iter().enumerate() {
        let content = blocks(&message["content"]);
        ensure(!content.is_empty(), "a message has no content")?;
        match message["role"].as_str() {
            Some("user") => {
                for block in &content {
                    prompt.history.push(read_user(block)?);
                }
            }
            Some("assistant") => {
                let step = read_assistant(&content)?;
                let setting = setting(body, index, &content);
                let is_bound =
                    |thought: &Thought| signatures::is_bound_to(&thought.signature, &setting);
                ensure(step.thoughts.iter().all(is_bound), NOT_BOUND)?;
                for call in &step.calls {
                    let is_new = ids.insert(call.id.clone());
                    ensure(is_new, &format!("two calls have the id {:?}", call.id))?;
                }
                prompt.history.push(Entry::Assistant(step));
            }
            role => return Err(format!("a message has the role {role:?}")),
        }
    }
    Ok(prompt)
}

/// A string is short for one text block.
fn blocks(content: &Value) -> Vec<Value> {
    match content.as_str() {
        Some("") => Vec::new(),
        Some(text) => vec![json!({"type": "text", "text": text})],
        None => list(content).to_vec(),
    }
}

/// A mark on the request itself takes up one of the four too.
fn cache_marks(value: &Value) -> Vec<&Value> {
    let inner = ["tools", "system", "messages", "content"].map(|field| list(&value[field]));
    inner
        .into_iter()
        .flatten()
        .flat_map(cache_marks)
        .chain(value.get("cache_control"))
        .collect()
}

/// What a thinking block is bound to: the system prompt, the tools and the messages before its own,
/// and the blocks of that in their order. Cache marks do not count.
fn setting(body: &Value, earlier_messages: usize, own_blocks: &[Value]) -> Value {
    let unmarked = |items: &Value| -> Vec<Value> {
        let mut items = blocks(items);
        for item in &mut items {
            item.as_object_mut().unwrap().remove("cache_control");
        }
        items
    };
    let earlier = &list(&body["messages"])[..earlier_messages];
    let earlier: Vec<_> = earlier
        .iter()
        .map(|message| unmarked(&message["content"]))
        .collect();
    let outline =
        |block: &Value| json!([block["type"], block["text"], block["thinking"], block["id"]]);
    let own: Vec<Value> = own_blocks.iter().map(outline).collect();
    json!([
        unmarked(&body["system"]),
        unmarked(&body["tools"]),
        earlier,
        own
    ])
}

fn visible_text(block: &Value) -> Result<String, String> {
    let text = optional(&block["text"]);
    ensure(
        !text.trim().is_empty(),
        "a text block is empty or only white space",
    )?;
    Ok(text)
}

fn read_user(block: &Value) -> Result<Entry, String> {
    match block["type"].as_str() {
        Some("text") => Ok(Entry::User(visible_text(block)?)),
        Some("tool_result") => {
            for part in list(&block["content"])
                .iter()
                .filter(|part| part["type"] == "text")
            {
                visible_text(part)?;
            }
            let text = text_of(&block["content"]);
            ensure(
                block["is_error"] != true || !text.is_empty(),
                "an error result is empty",
            )?;
            Ok(Entry::Result {
                id: identifier(block, "tool_use_id")?,
                text,
            })
        }
        Some("image" | "document") => Ok(Entry::User(String::new())),
        kind => Err(format!("a user message has a block of type {kind:?}")),
    }
}

fn read_assistant(content: &[Value]) -> Result<Step, String> {
    let mut step = Step::default();
    for block in content {
        match block["type"].as_str() {
            Some("text") => step.text.push_str(&visible_text(block)?),
            Some("thinking") => {
                ensure(
                    content[0]["type"] == "thinking",
                    "thinking is not first in its message",
                )?;
                ensure(
                    block["cache_control"].is_null(),
                    "a thinking block has a cache mark",
                )?;
                let text = Some(optional(&block["thinking"]));
                step.thoughts.push(Thought {
                    signature: required(block, "signature")?,
                    text,
                });
            }
            Some("tool_use") => {
                ensure(
                    block["input"].is_object(),
                    "a tool_use input is not an object",
                )?;
                step.calls.push(Call {
                    id: identifier(block, "id")?,
                    name: required(block, "name")?,
                    arguments: block["input"].clone(),
                });
            }
            kind => return Err(format!("an assistant message has a block of type {kind:?}")),
        }
    }
    Ok(step)
}

fn script(body: &Value, reply: &Reply) -> Script {
    // `input_tokens` leaves out what was read from the cache.
    let usage = |output: u32| {
        json!({
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": output,
        })
    };
    let message = json!({
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": usage(1),
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, deltas)) in reply_blocks(body, reply).into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "ping"}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    // A call that the token limit cuts short gets no `content_block_stop`.
    if reply.cut_off
        && reply
            .calls
            .last()
            .is_some_and(|(_, raw)| parse_arguments(raw).is_none())
    {
        events.pop();
    }
    let stop_reason = match (reply.cut_off, reply.calls.is_empty()) {
        _ if reply.refused => "refusal",
        (true, _) => "max_tokens",
        (false, true) => "end_turn",
        (false, false) => "tool_use",
    };
    let delta = json!({"stop_reason": stop_reason, "stop_sequence": null});
    let closing = [
        json!({"type": "message_delta", "delta": delta, "usage": usage(OUTPUT_TOKENS)}),
        json!({"type": "message_stop"}),
    ];
    Script {
        content: events.iter().map(named_event).collect(),
        closing: closing.iter().map(named_event).collect(),
        failure: vec![named_event(&error(529, "Overloaded"))],
    }
}

/// Each block as it starts, with its deltas.
fn reply_blocks(body: &Value, reply: &Reply) -> Vec<(Value, Vec<Value>)> {
    let ids: Vec<String> = reply.calls.iter().map(|_| new_id("toolu_")).collect();
    let (mut blocks, mut whole, mut issued) = (Vec::new(), Vec::new(), Vec::new());
    let more_reasoning = if reply.afterthought.is_empty() {
        ""
    } else {
        "on second thought"
    };
    for (reasoning, text) in [
        (reply.reasoning, &*reply.text),
        (more_reasoning, reply.afterthought),
    ] {
        if !reasoning.is_empty() {
            let signature =
                issued.push_mut(signatures::issue(Provider::Anthropic, reasoning, &ids));
            let mut parts = deltas("thinking_delta", "thinking", reasoning);
            parts.push(json!({"type": "signature_delta", "signature": signature}));
            blocks.push((
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                parts,
            ));
            whole.push(json!({"type": "thinking", "thinking": reasoning}));
        }
        if !text.is_empty() {
            blocks.push((
                json!({"type": "text", "text": ""}),
                deltas("text_delta", "text", text),
            ));
            whole.push(json!({"type": "text", "text": text}));
        }
    }
    whole.extend(ids.iter().map(|id| json!({"type": "tool_use", "id": id})));
    let setting = setting(body, list(&body["messages"]).len(), &whole);
    for signature in &issued {
        signatures::bind(signature, &setting);
    }
    for ((name, raw), id) in reply.calls.iter().zip(&ids) {
        // The first delta is empty, and is the only one of a call without arguments.
        let mut parts = vec![json!({"type": "input_json_delta", "partial_json": ""})];
        if raw != "{}" {
            parts.extend(deltas("input_json_delta", "partial_json", raw));
        }
        blocks.push((
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            parts,
        ));
    }
    blocks
}

fn deltas(kind: &str, field: &str, text: &str) -> Vec<Value> {
    pieces(text)
        .iter()
        .map(|piece| json!({"type": kind, field: piece}))
        .collect()
}
