//! The Gemini API's `streamGenerateContent`.

use serde_json::{Value, json};

use super::dialect::{
    CACHED_TOKENS, Dialect, INPUT_TOKENS, MODELS, OUTPUT_TOKENS, SSE, Script, malformed_arguments,
    new_id, parse_arguments, pieces, reasoning_tokens,
};
use super::history::{
    Call, Entry, Prompt, Step, Thought, ensure, list, optional, required, text_of,
};
use super::http::Request;
use super::{Provider, Reply, signatures};

pub const DIALECT: Dialect = Dialect {
    base: "/v1beta",
    key: ("x-goog-api-key", ""),
    content_type: SSE,
    models_path: "/v1beta/models",
    models,
    is_chat,
    read,
    script,
    error,
    overflow: || {
        event(&error(
            400,
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        ))
    },
};

/// Gemini takes these in place of a signature, for calls that another model made.
const PLACEHOLDERS: [&str; 2] = [
    "skip_thought_signature_validator",
    "context_engineering_is_the_way_to_go",
];

fn models() -> Value {
    let models = MODELS.map(|name| {
        json!({
            "name": format!("models/{name}"),
            "version": "001",
            "displayName": name,
            "inputTokenLimit": 1_048_576,
            "outputTokenLimit": 65_536,
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        })
    });
    json!({"models": models})
}

fn error(code: u16, message: &str) -> Value {
    let status = match code {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        _ if code >= 500 => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    json!({"error": {"code": code, "message": message, "status": status}})
}

fn is_chat(request: &Request) -> bool {
    request.path().starts_with("/v1beta/models/")
        && request.path().ends_with(":streamGenerateContent")
        && request
            .target
            .split(['?', '&'])
            .any(|parameter| parameter == "alt=sse")
}

fn read(_: &Request, body: &Value) -> Result<Prompt, String> {
    let system = vec![text_of(&body["systemInstruction"]["parts"])];
    let mut prompt = Prompt {
        system,
        ..Prompt::default()
    };
    for function in list(&body["tools"])
        .iter()
        .flat_map(|tool| list(&tool["functionDeclarations"]))
    {
        let is_unknown = function["parameters"]
            .to_string()
            .contains("additionalProperties");
        ensure(!is_unknown, "`parameters` takes only a part of JSON Schema")?;
        prompt.tools.push(required(function, "name")?);
    }
    let mut calls = 0;
    for content in list(&body["contents"]) {
        let parts = list(&content["parts"]);
        ensure(!parts.is_empty(), "a content has no parts")?;
        let count = |field: &str| parts.iter().filter(|part| part[field].is_object()).count();
        let answers_all = count("functionResponse") == calls;
        ensure(
            answers_all,
            "a content does not have one response for each call just before it",
        )?;
        let ends_with_text = parts.last().is_some_and(|part| part["text"].is_string());
        ensure(
            calls == 0 || !ends_with_text,
            "a text follows responses in their content",
        )?;
        calls = count("functionCall");
        match content["role"].as_str().unwrap_or("user") {
            "user" => {
                for part in parts {
                    prompt.history.push(read_user(part)?);
                }
            }
            "model" => {
                let is_prompted =
                    !matches!(prompt.history.last(), None | Some(Entry::Assistant(_)));
                ensure(
                    calls == 0 || is_prompted,
                    "calls follow neither the user nor responses",
                )?;
                prompt.history.push(Entry::Assistant(read_model(parts)?));
            }
            role => return Err(format!("a content has the role {role:?}")),
        }
    }
    Ok(prompt)
}

fn read_user(part: &Value) -> Result<Entry, String> {
    if part["inlineData"].is_object() {
        return Ok(Entry::User(String::new()));
    }
    let Some(function) = part.get("functionResponse") else {
        return required(part, "text").map(Entry::User);
    };
    required(function, "name")?;
    let response = &function["response"];
    ensure(
        response.is_object(),
        "a function's response is not an object",
    )?;
    // The client chooses the response's keys.
    let text = ["content", "output", "result", "error"]
        .into_iter()
        .find_map(|key| response[key].as_str());
    let text = text.map_or_else(|| response.to_string(), str::to_owned);
    Ok(Entry::Result {
        id: optional(&function["id"]),
        text,
    })
}

fn read_model(parts: &[Value]) -> Result<Step, String> {
    let mut step = Step::default();
    let has_calls = parts.iter().any(|part| part["functionCall"].is_object());
    for part in parts {
        let call = part.get("functionCall");
        let signature = part["thoughtSignature"].as_str();
        // Among calls, a signature counts only on the first call's own part.
        if let Some(signature) = signature
            && !PLACEHOLDERS.contains(&signature)
            && (!has_calls || (call.is_some() && step.calls.is_empty()))
        {
            step.thoughts.push(Thought {
                signature: signature.to_owned(),
                text: None,
            });
        }
        if let Some(call) = call {
            let arguments = if call["args"].is_null() {
                json!({})
            } else {
                call["args"].clone()
            };
            ensure(arguments.is_object(), "a call's args are not an object")?;
            let (id, name) = (optional(&call["id"]), required(call, "name")?);
            step.calls.push(Call {
                id,
                name,
                arguments,
            });
        } else if part["thought"] != true {
            let text = optional(&part["text"]);
            ensure(!text.is_empty() || signature.is_some(), "a part is empty")?;
            step.text.push_str(&text);
        }
    }
    Ok(step)
}

fn script(_: &Value, reply: &Reply) -> Script {
    let id = new_id("response");
    let chunk = |candidate: Value, usage: Value| {
        event(&json!({
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": MODELS[0],
            "responseId": id,
        }))
    };
    let candidate =
        |part: Value| json!({"content": {"role": "model", "parts": [part]}, "index": 0});

    let is_malformed = malformed_arguments(reply).is_some();
    let ids: Vec<String> = if is_malformed {
        Vec::new()
    } else {
        reply.calls.iter().map(|_| new_id("fn")).collect()
    };
    let mut signature = (!reply.reasoning.is_empty())
        .then(|| signatures::issue(Provider::Gemini, reply.reasoning, &ids));
    // The signature goes on the first call or, without one, on the last part.
    let mut sign = |mut part: Value| {
        if let Some(signature) = signature.take() {
            part["thoughtSignature"] = json!(signature);
        }
        part
    };
    let mut parts: Vec<Value> = pieces(reply.reasoning)
        .iter()
        .map(|piece| json!({"text": piece, "thought": true}))
        .collect();
    parts.extend(
        pieces(&reply.text)
            .iter()
            .map(|piece| json!({"text": piece})),
    );
    for ((name, raw), id) in reply.calls.iter().zip(&ids) {
        let call = json!({"id": id, "name": name, "args": parse_arguments(raw)});
        parts.push(sign(json!({"functionCall": call})));
    }

    // A reply with calls ends with STOP too.
    let mut last = candidate(sign(json!({"text": ""})));
    last["finishReason"] = json!("STOP");
    if reply.refused && parts.is_empty() {
        let blocked = json!({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage(reply)});
        return Script {
            content: Vec::new(),
            closing: vec![event(&blocked)],
            failure: Vec::new(),
        };
    } else if reply.refused {
        last["finishReason"] = json!("SAFETY");
    } else if reply.cut_off {
        last["finishReason"] = json!("MAX_TOKENS");
    } else if is_malformed {
        last = json!({"content": {}, "finishReason": "MALFORMED_FUNCTION_CALL", "index": 0});
    }
    let so_far = || json!({"promptTokenCount": INPUT_TOKENS, "totalTokenCount": INPUT_TOKENS});
    Script {
        content: parts
            .into_iter()
            .map(|part| chunk(candidate(part), so_far()))
            .collect(),
        closing: vec![chunk(last, usage(reply))],
        failure: vec![event(&error(503, "The model is overloaded."))],
    }
}

/// Thoughts are counted apart from the candidates.
fn usage(reply: &Reply) -> Value {
    let thoughts = reasoning_tokens(reply);
    let mut usage = json!({
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - thoughts,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    if thoughts > 0 {
        usage["thoughtsTokenCount"] = json!(thoughts);
    }
    usage
}

fn event(data: &Value) -> String {
    format!("data: {data}\r\n\r\n")
}
