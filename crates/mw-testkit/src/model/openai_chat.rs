//! OpenAI's Chat Completions API. The model's name chooses among the servers that speak it.

use serde_json::{Value, json};

use super::dialect::{
    CACHED_TOKENS, CREATED, Dialect, INPUT_TOKENS, OUTPUT_TOKENS, Script, new_id, pieces,
    reasoning_tokens,
};
use super::history::{Entry, Prompt, Step, Thought, ensure, identifier, list, required, text_of};
use super::http::Request;
use super::openai::{self, REFUSAL, SERVER_ERROR, read_call, read_content};
use super::{Provider, Reply, signatures};

pub const DIALECT: Dialect = Dialect {
    is_chat: |request| request.path() == "/v1/chat/completions",
    read,
    script,
    overflow: || event(&json!({"error": openai::overflow()})),
    ..openai::DIALECT
};

#[derive(Clone, Copy, PartialEq)]
enum Server {
    /// It shows no reasoning. Its newer model takes tools only without any.
    OpenAi,
    /// It calls reasoning `reasoning`, and refuses fields that it does not know.
    Groq,
    /// It gives calls no index, and wants their signatures back.
    Gemini,
    /// Any other. It calls reasoning `reasoning_content`.
    Compatible,
}

impl Server {
    fn of(body: &Value) -> Self {
        match body["model"].as_str().unwrap_or_default() {
            "gpt-4.1" | "gpt-5.6" => Self::OpenAi,
            "groq" => Self::Groq,
            "gemini" => Self::Gemini,
            _ => Self::Compatible,
        }
    }

    fn check(self, body: &Value) -> Result<(), String> {
        let refused: &[&str] = match self {
            Self::OpenAi => &["reasoning", "reasoning_content"],
            Self::Groq | Self::Gemini => &["reasoning_content", "prompt_cache_key"],
            Self::Compatible => &[],
        };
        for object in list(&body["messages"]).iter().chain([body]) {
            if let Some(field) = refused.iter().find(|field| object.get(field).is_some()) {
                return Err(format!("property '{field}' is unsupported"));
            }
        }
        let may_reason = body["model"] == "gpt-5.6" && body["reasoning_effort"] != "none";
        ensure(
            !may_reason || body["tools"].is_null(),
            "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions.",
        )
    }
}

fn read(_: &Request, body: &Value) -> Result<Prompt, String> {
    ensure(body["stream"] == true, "streaming was not asked for")?;
    required(body, "model")?;
    Server::of(body).check(body)?;
    openai::check_caching(body)?;
    let mut prompt = Prompt::default();
    for tool in list(&body["tools"]) {
        prompt.tools.push(identifier(&tool["function"], "name")?);
    }
    for message in list(&body["messages"]) {
        let content = &message["content"];
        match message["role"].as_str() {
            Some("system" | "developer") => prompt.system.push(read_content(content)?),
            Some("user") => prompt.history.push(Entry::User(read_content(content)?)),
            Some("assistant") => prompt
                .history
                .push(Entry::Assistant(read_assistant(message)?)),
            Some("tool") => {
                let (id, text) = (required(message, "tool_call_id")?, read_content(content)?);
                prompt.history.push(Entry::Result { id, text });
            }
            role => return Err(format!("a message has the role {role:?}")),
        }
    }
    Ok(prompt)
}

fn read_assistant(message: &Value) -> Result<Step, String> {
    let (content, calls) = (&message["content"], &message["tool_calls"]);
    ensure(
        calls.is_null() || !list(calls).is_empty(),
        "tool_calls is empty",
    )?;
    ensure(
        !(content.is_null() && calls.is_null()),
        "an assistant message is empty",
    )?;
    let mut step = Step {
        text: text_of(content),
        ..Step::default()
    };
    for call in list(calls) {
        ensure(
            call["type"] == "function",
            "a tool call is not of the type function",
        )?;
        let signature = call["extra_content"]["google"]["thought_signature"].as_str();
        step.thoughts.extend(signature.map(|signature| Thought {
            signature: signature.to_owned(),
            text: None,
        }));
        // Servers that put the call into a template parse this.
        let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
        ensure(
            serde_json::from_str::<Value>(arguments).is_ok(),
            "a call's arguments are not JSON",
        )?;
        step.calls
            .push(read_call(required(call, "id")?, 40, &call["function"])?);
    }
    Ok(step)
}

fn script(body: &Value, reply: &Reply) -> Script {
    let wants_usage = body["stream_options"]["include_usage"] == true;
    let id = new_id("chatcmpl-");
    let chunk = |choices: Value, usage: Value| {
        let mut chunk = json!({
            "id": id,
            "object": "chat.completion.chunk",
            "created": CREATED,
            "model": body["model"],
            "choices": choices,
        });
        if wants_usage {
            chunk["usage"] = usage;
        }
        event(&chunk)
    };
    let choice = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
        chunk(json!([choice]), Value::Null)
    };
    let finish = match (reply.cut_off, reply.calls.is_empty()) {
        _ if reply.refused && Server::of(body) == Server::Gemini => "content_filter: OTHER",
        _ if reply.refused || Server::of(body) == Server::Gemini => "stop",
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_calls",
    };
    let mut closing = vec![choice(json!({}), Some(finish))];
    if wants_usage {
        let usage = json!({
            "prompt_tokens": INPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens": OUTPUT_TOKENS,
            "completion_tokens_details": {"reasoning_tokens": reasoning_tokens(reply)},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        });
        closing.push(chunk(json!([]), usage));
    }
    closing.push("data: [DONE]\n\n".to_owned());
    Script {
        content: deltas(Server::of(body), reply)
            .into_iter()
            .map(|delta| choice(delta, None))
            .collect(),
        closing,
        failure: vec![event(&openai::error(500, SERVER_ERROR))],
    }
}

fn deltas(server: Server, reply: &Reply) -> Vec<Value> {
    let content = (!reply.text.is_empty() || reply.calls.is_empty()).then_some("");
    let mut deltas = vec![json!({"role": "assistant", "content": content, "refusal": null})];
    let reasoning = |field: &str| {
        Vec::from_iter(
            pieces(reply.reasoning)
                .iter()
                .map(|piece| json!({field: piece})),
        )
    };
    match server {
        Server::OpenAi | Server::Gemini => {}
        Server::Groq => deltas.extend(reasoning("reasoning")),
        Server::Compatible => deltas.extend(reasoning("reasoning_content")),
    }
    deltas.extend(
        pieces(&reply.text)
            .iter()
            .map(|piece| json!({"content": piece})),
    );
    let mut fragments = Vec::new();
    for (index, (name, raw)) in reply.calls.iter().enumerate() {
        let (id, function) = (new_id("call_"), json!({"name": name, "arguments": ""}));
        if server == Server::Gemini {
            deltas.push(json!({"tool_calls": [whole_call(id, name, raw, index == 0)]}));
            continue;
        }
        let call = json!({"index": index, "id": id, "type": "function", "function": function});
        deltas.push(json!({"tool_calls": [call]}));
        for (round, piece) in pieces(raw).iter().enumerate() {
            fragments.push((
                round,
                json!({"index": index, "function": {"arguments": piece}}),
            ));
        }
    }
    // Parallel calls take turns, so only the index tells their fragments apart.
    fragments.sort_by_key(|(round, _)| *round);
    deltas.extend(
        fragments
            .iter()
            .map(|(_, call)| json!({"tool_calls": [call]})),
    );
    if reply.refused && server != Server::Gemini {
        deltas.extend(
            pieces(REFUSAL)
                .iter()
                .map(|piece| json!({"refusal": piece})),
        );
    }
    deltas
}

fn whole_call(id: String, name: &str, arguments: &str, is_signed: bool) -> Value {
    let mut call =
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    if is_signed {
        let signature = signatures::issue(Provider::OpenAiChat, "", &[id]);
        call["extra_content"] = json!({"google": {"thought_signature": signature}});
    }
    call
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}
