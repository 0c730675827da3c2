//! Ollama's own chat API, which streams lines of JSON.

use serde_json::{Value, json};

use super::Reply;
use super::dialect::{
    BEARER, CACHED_TOKENS, CREATED_AT, Dialect, INPUT_TOKENS, MODELS, OUTPUT_TOKENS, Script,
    malformed_arguments, new_id, parse_arguments, pieces,
};
use super::history::{Call, Entry, Prompt, Step, ensure, list, optional, required};
use super::http::Request;

pub const DIALECT: Dialect = Dialect {
    base: "",
    key: BEARER,
    content_type: "application/x-ndjson",
    models_path: "/api/tags",
    models,
    is_chat: |request| request.path() == "/api/chat",
    read,
    script,
    error,
    overflow: || line(&error(400, "the input length exceeds the context length")),
};

fn models() -> Value {
    let models = MODELS.map(|name| {
        json!({
            "name": name,
            "model": name,
            "modified_at": CREATED_AT,
            "size": 1_000_000,
            "digest": "0".repeat(64),
            "details": {"format": "gguf", "family": "llama", "parameter_size": "1B"},
        })
    });
    json!({"models": models})
}

fn error(_: u16, message: &str) -> Value {
    json!({"error": message})
}

fn read(_: &Request, body: &Value) -> Result<Prompt, String> {
    // Ollama streams unless it is told not to.
    ensure(body["stream"] != false, "streaming was turned off")?;
    required(body, "model")?;
    // Ollama takes these requests, and then drops what is over its window without a word.
    ensure(
        body["options"]["num_ctx"].is_u64(),
        "no num_ctx, so the window is 4096 tokens",
    )?;
    ensure(body["truncate"] == false, "the history may be truncated")?;
    let mut prompt = Prompt::default();
    for tool in list(&body["tools"]) {
        prompt.tools.push(required(&tool["function"], "name")?);
    }
    for message in list(&body["messages"]) {
        let content = &message["content"];
        ensure(
            content.is_string() || content.is_null(),
            "a message's content is not a string",
        )?;
        let text = optional(content);
        match required(message, "role")?.to_lowercase().as_str() {
            "system" => prompt.system.push(text),
            "user" => prompt.history.push(Entry::User(text)),
            "assistant" => {
                let mut step = Step {
                    text,
                    ..Step::default()
                };
                for call in list(&message["tool_calls"]) {
                    step.calls.push(read_call(call)?);
                }
                prompt.history.push(Entry::Assistant(step));
            }
            "tool" => {
                required(message, "tool_name")?;
                let id = optional(&message["tool_call_id"]);
                prompt.history.push(Entry::Result { id, text });
            }
            role => return Err(format!("a message has the role {role:?}")),
        }
    }
    Ok(prompt)
}

fn read_call(call: &Value) -> Result<Call, String> {
    let arguments = call["function"]["arguments"].clone();
    ensure(
        arguments.is_object() || arguments.is_null(),
        "a call's arguments are not an object",
    )?;
    Ok(Call {
        id: optional(&call["id"]),
        name: required(&call["function"], "name")?,
        arguments,
    })
}

fn script(body: &Value, reply: &Reply) -> Script {
    let chunk = |field: &str, value: Value| {
        let mut message = json!({"role": "assistant", "content": ""});
        message[field] = value;
        json!({"model": body["model"], "created_at": CREATED_AT, "message": message, "done": false})
    };
    let mut chunks = Vec::new();
    for (field, text) in [
        ("thinking", reply.reasoning),
        ("content", reply.text.as_str()),
    ] {
        chunks.extend(pieces(text).iter().map(|piece| chunk(field, json!(piece))));
    }
    for (index, (name, raw)) in reply.calls.iter().enumerate() {
        let Some(arguments) = parse_arguments(raw) else {
            break;
        };
        let function = json!({"index": index, "name": name, "arguments": arguments});
        chunks.push(chunk(
            "tool_calls",
            json!([{"id": new_id("call_"), "function": function}]),
        ));
    }
    let last = match malformed_arguments(reply) {
        Some(raw) => error(
            500,
            &format!("error parsing tool call: raw='{raw}', err=invalid JSON"),
        ),
        None => {
            // A reply with calls ends with `stop` too.
            let reason = if reply.cut_off { "length" } else { "stop" };
            json!({
                "model": body["model"],
                "created_at": CREATED_AT,
                "message": {"role": "assistant", "content": ""},
                "done": true,
                "done_reason": reason,
                "total_duration": 3_000_000,
                "load_duration": 1_000_000,
                "prompt_eval_count": INPUT_TOKENS,
                "prompt_eval_cached_count": CACHED_TOKENS,
                "prompt_eval_duration": 1_000_000,
                "eval_count": OUTPUT_TOKENS,
                "eval_duration": 1_000_000,
            })
        }
    };
    Script {
        content: chunks.iter().map(line).collect(),
        closing: vec![line(&last)],
        failure: vec![line(&error(500, "the model runner stopped unexpectedly"))],
    }
}

/// Go's JSON escapes the line separator, and Ollama's SDK relies on that.
fn line(data: &Value) -> String {
    format!("{data}\n").replace('\u{2028}', r"\u2028")
}
