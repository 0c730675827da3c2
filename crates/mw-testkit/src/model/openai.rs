//! OpenAI's Responses API, and what Chat Completions shares with it.

use serde_json::{Value, json};

use super::dialect::{
    BEARER, CACHED_TOKENS, CREATED, Dialect, INPUT_TOKENS, MODELS, OUTPUT_TOKENS, SSE, Script,
    named_event, new_id, pieces, reasoning_tokens,
};
use super::history::{
    Call, Entry, Prompt, Step, Thought, ensure, identifier, list, optional, required, text_of,
};
use super::http::Request;
use super::{Provider, Reply, signatures};

pub const DIALECT: Dialect = Dialect {
    base: "/v1",
    key: BEARER,
    content_type: SSE,
    models_path: "/v1/models",
    models,
    is_chat: |request| request.path() == "/v1/responses",
    read,
    script,
    error,
    overflow: || named_event(&json!({"type": "error", "sequence_number": 0, "error": overflow()})),
};

pub const REFUSAL: &str = "I cannot help with that.";
pub const SERVER_ERROR: &str = "The server failed while it was making the response.";

fn models() -> Value {
    let data = MODELS
        .map(|id| json!({"id": id, "object": "model", "created": CREATED, "owned_by": "system"}));
    json!({"object": "list", "data": data})
}

pub fn error(status: u16, message: &str) -> Value {
    let (kind, code) = match status {
        401 => ("invalid_request_error", Some("invalid_api_key")),
        404 => ("invalid_request_error", Some("model_not_found")),
        429 => ("requests", Some("rate_limit_exceeded")),
        _ if status >= 500 => ("server_error", None),
        _ => ("invalid_request_error", None),
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

pub fn overflow() -> Value {
    json!({"type": "invalid_request_error", "code": "context_length_exceeded", "message": "Please shorten it."})
}

pub fn check_caching(body: &Value) -> Result<(), String> {
    ensure(
        optional(&body["prompt_cache_key"]).len() <= 64,
        "the cache key is too long",
    )?;
    // OpenAI takes this, and then caches nothing.
    let is_explicit = body["prompt_cache_options"]["mode"] == "explicit";
    let has_breakpoint = body.to_string().contains("prompt_cache_breakpoint");
    ensure(
        !is_explicit || has_breakpoint,
        "the cache is explicit, and has no breakpoint",
    )
}

/// The arguments must be a string, but that string need not be JSON.
pub fn read_call(id: String, longest_id: usize, function: &Value) -> Result<Call, String> {
    ensure(
        id.len() <= longest_id,
        &format!("the call id {id:?} is too long"),
    )?;
    let raw = function["arguments"]
        .as_str()
        .ok_or("a call's arguments are not a string")?;
    let arguments: Value = serde_json::from_str(raw).unwrap_or_else(|_| Value::from(raw));
    Ok(Call {
        id,
        name: identifier(function, "name")?,
        arguments,
    })
}

pub fn read_content(content: &Value) -> Result<String, String> {
    ensure(
        content.is_string() || content.is_array(),
        "a message has no content",
    )?;
    Ok(text_of(content))
}

fn read(_: &Request, body: &Value) -> Result<Prompt, String> {
    ensure(body["stream"] == true, "streaming was not asked for")?;
    required(body, "model")?;
    let limit = body["max_output_tokens"].as_u64();
    ensure(
        limit.is_none_or(|limit| limit >= 16),
        "max_output_tokens is below 16",
    )?;
    let mut prompt = Prompt::default();
    prompt
        .system
        .extend(body["instructions"].as_str().map(str::to_owned));
    check_caching(body)?;
    let has_no_reasoning = optional(&body["model"]).starts_with("gpt-4");
    ensure(
        !has_no_reasoning || body["include"].is_null(),
        "Encrypted content is not supported",
    )?;
    for tool in list(&body["tools"]) {
        // OpenAI takes such a tool, and then makes the model fill in every argument.
        ensure(
            tool["strict"] == false,
            "a tool with optional arguments is strict",
        )?;
        prompt.tools.push(identifier(tool, "name")?);
    }
    if let Some(text) = body["input"].as_str() {
        prompt.history.push(Entry::User(text.to_owned()));
    }
    let items = list(&body["input"]);
    for (index, item) in items.iter().enumerate() {
        match item["type"].as_str().unwrap_or("message") {
            "message" => read_message(item, &mut prompt)?,
            "reasoning" => {
                ensure(
                    item["summary"].is_array(),
                    "a reasoning item has no summary",
                )?;
                ensure(item.get("status").is_none(), "Unknown parameter: 'status'")?;
                let signature = required(item, "encrypted_content")?;
                let next = items.get(index + 1).map(|next| &next["id"]);
                let is_followed = next.is_some_and(|id| signatures::is_bound_to(&signature, id));
                ensure(
                    is_followed,
                    "an item of type 'reasoning' lacks its following item",
                )?;
                current_step(&mut prompt.history).thoughts.push(Thought {
                    signature,
                    text: None,
                });
            }
            "function_call" => {
                let call = read_call(required(item, "call_id")?, 64, item)?;
                current_step(&mut prompt.history).calls.push(call);
            }
            "function_call_output" => {
                let (id, text) = (required(item, "call_id")?, read_content(&item["output"])?);
                prompt.history.push(Entry::Result { id, text });
            }
            kind => return Err(format!("an input item has the type {kind:?}")),
        }
    }
    Ok(prompt)
}

fn read_message(item: &Value, prompt: &mut Prompt) -> Result<(), String> {
    let role = required(item, "role")?;
    let text = read_content(&item["content"])?;
    let wrong = if role == "assistant" {
        "input_text"
    } else {
        "output_text"
    };
    let fits = list(&item["content"])
        .iter()
        .all(|part| part["type"] != wrong);
    ensure(fits, &format!("a message of the role {role} has {wrong}"))?;
    match role.as_str() {
        "system" | "developer" => prompt.system.push(text),
        "user" => prompt.history.push(Entry::User(text)),
        "assistant" => current_step(&mut prompt.history).text.push_str(&text),
        _ => return Err(format!("a message has the role {role:?}")),
    }
    Ok(())
}

/// One reply comes back as a run of items.
fn current_step(history: &mut Vec<Entry>) -> &mut Step {
    if !matches!(history.last(), Some(Entry::Assistant(_))) {
        history.push(Entry::Assistant(Step::default()));
    }
    let Some(Entry::Assistant(step)) = history.last_mut() else {
        unreachable!()
    };
    step
}

fn script(body: &Value, reply: &Reply) -> Script {
    let mut response = json!({
        "id": new_id("resp_"),
        "object": "response",
        "created_at": CREATED,
        "status": "in_progress",
        "error": null,
        "incomplete_details": null,
        "model": body["model"],
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": list(&body["tools"]),
        "usage": null,
    });
    let mut stream = Stream::default();
    stream.emit("created", json!({"response": response}));
    stream.emit("in_progress", json!({"response": response}));
    let ids: Vec<String> = reply.calls.iter().map(|_| new_id("call_")).collect();
    if !reply.reasoning.is_empty() {
        stream.reasoning(
            reply.reasoning,
            &signatures::issue(Provider::OpenAi, reply.reasoning, &ids),
        );
    }
    let status = |is_last: bool| {
        if is_last && reply.cut_off {
            "incomplete"
        } else {
            "completed"
        }
    };
    if !reply.text.is_empty() {
        stream.message(&reply.text, status(ids.is_empty()));
    }
    if !reply.afterthought.is_empty() {
        stream.reasoning("more", &signatures::issue(Provider::OpenAi, "more", &ids));
        stream.message(reply.afterthought, status(ids.is_empty()));
    }
    for ((name, raw), id) in reply.calls.iter().zip(&ids) {
        stream.call(id, name, raw, status(ids.last() == Some(id)));
    }
    if reply.refused {
        stream.refusal();
    }
    for pair in stream
        .output
        .windows(2)
        .filter(|pair| pair[0]["type"] == "reasoning")
    {
        signatures::bind(&optional(&pair[0]["encrypted_content"]), &pair[1]["id"]);
    }
    response["output"] = Value::Array(stream.output);

    let next = stream.events.len();
    let mut failed = response.clone();
    failed["status"] = json!("failed");
    failed["error"] = json!({"code": "server_error", "message": SERVER_ERROR});
    let error = json!({"code": "server_error", "message": SERVER_ERROR, "param": null});
    let failure = vec![
        event("error", next, error),
        event("response.failed", next + 1, json!({"response": failed})),
    ];

    response["status"] = json!(status(true));
    if reply.cut_off {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    response["usage"] = json!({
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens(reply)},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    let end = event(
        &format!("response.{}", status(true)),
        next,
        json!({"response": response}),
    );
    Script {
        content: stream.events,
        closing: vec![end],
        failure,
    }
}

fn event(kind: &str, number: usize, mut fields: Value) -> String {
    fields["type"] = json!(kind);
    fields["sequence_number"] = json!(number);
    named_event(&fields)
}

#[derive(Default)]
struct Stream {
    events: Vec<String>,
    /// The items that are done.
    output: Vec<Value>,
}

impl Stream {
    fn reasoning(&mut self, text: &str, encrypted: &str) {
        let id = new_id("rs_");
        let part = |text: &str| json!({"type": "summary_text", "text": text});
        let mut item = json!({"id": id, "type": "reasoning", "summary": []});
        self.open(&item);
        let mut emit = |kind: &str, mut fields: Value| {
            fields["summary_index"] = json!(0);
            self.emit_within(&id, kind, fields);
        };
        emit("reasoning_summary_part.added", json!({"part": part("")}));
        for piece in pieces(text) {
            emit("reasoning_summary_text.delta", json!({"delta": piece}));
        }
        emit("reasoning_summary_text.done", json!({"text": text}));
        emit("reasoning_summary_part.done", json!({"part": part(text)}));
        item["summary"] = json!([part(text)]);
        item["encrypted_content"] = json!(encrypted);
        item["status"] = json!("completed");
        self.close(item);
    }

    fn message(&mut self, text: &str, status: &str) {
        let id = new_id("msg_");
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let mut item = json!({
            "id": id,
            "type": "message",
            "status": "in_progress",
            "role": "assistant",
            "content": [],
        });
        self.open(&item);
        let mut emit = |kind: &str, mut fields: Value| {
            fields["content_index"] = json!(0);
            self.emit_within(&id, kind, fields);
        };
        emit("content_part.added", json!({"part": part("")}));
        for piece in pieces(text) {
            emit("output_text.delta", json!({"delta": piece, "logprobs": []}));
        }
        emit("output_text.done", json!({"text": text, "logprobs": []}));
        emit("content_part.done", json!({"part": part(text)}));
        item["content"] = json!([part(text)]);
        item["status"] = json!(status);
        self.close(item);
    }

    fn refusal(&mut self) {
        let id = new_id("msg_");
        let part = json!({"type": "refusal", "refusal": REFUSAL});
        let mut item = json!({"id": id, "type": "message", "status": "completed", "role": "assistant", "content": []});
        self.open(&item);
        self.emit_within(
            &id,
            "content_part.added",
            json!({"content_index": 0, "part": part}),
        );
        self.emit_within(
            &id,
            "refusal.done",
            json!({"content_index": 0, "refusal": REFUSAL}),
        );
        item["content"] = json!([part]);
        self.close(item);
    }

    fn call(&mut self, call_id: &str, name: &str, arguments: &str, status: &str) {
        let id = new_id("fc_");
        let mut item = json!({
            "id": id,
            "type": "function_call",
            "status": "in_progress",
            "call_id": call_id,
            "name": name,
            "arguments": "",
        });
        self.open(&item);
        for piece in pieces(arguments) {
            self.emit_within(
                &id,
                "function_call_arguments.delta",
                json!({"delta": piece}),
            );
        }
        self.emit_within(
            &id,
            "function_call_arguments.done",
            json!({"arguments": arguments}),
        );
        item["arguments"] = json!(arguments);
        item["status"] = json!(status);
        self.close(item);
    }

    fn open(&mut self, item: &Value) {
        let fields = json!({"output_index": self.output.len(), "item": item});
        self.emit("output_item.added", fields);
    }

    fn close(&mut self, item: Value) {
        let fields = json!({"output_index": self.output.len(), "item": item});
        self.emit("output_item.done", fields);
        self.output.push(item);
    }

    fn emit_within(&mut self, item_id: &str, kind: &str, mut fields: Value) {
        fields["item_id"] = json!(item_id);
        fields["output_index"] = json!(self.output.len());
        self.emit(kind, fields);
    }

    fn emit(&mut self, kind: &str, fields: Value) {
        let number = self.events.len();
        self.events
            .push(event(&format!("response.{kind}"), number, fields));
    }
}
