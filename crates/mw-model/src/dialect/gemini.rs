//! The Gemini API's `streamGenerateContent`.

use mw_protocol::agent::{Effort, ToolCall, Usage};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Dialect, Draft, End, append, call, count, key, take_objects, text};
use crate::fault::Fault;
use crate::history::{Assistant, Message, ToolResult};
use crate::{Model, Request, Tool};

const SIGNATURE: &str = "thoughtSignature";
/// What Gemini takes in place of a signature, for a call that it has not signed.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub struct Gemini;

impl Dialect for Gemini {
    fn chat_url(&self, model: &Model) -> Url {
        let has_a_collection = ["models/", "tunedModels/"]
            .iter()
            .any(|start| model.name.starts_with(start));
        let collection = if has_a_collection { "" } else { "models/" };
        let mut url = model.url(&format!("{collection}{}:streamGenerateContent", model.name));
        url.query_pairs_mut().append_pair("alt", "sse");
        url
    }

    fn models_url(&self, model: &Model) -> Url {
        let mut url = model.url("models");
        url.query_pairs_mut().append_pair("pageSize", "1000");
        url
    }

    fn list_fields(&self) -> (&'static str, &'static str) {
        ("models", "name")
    }

    fn headers(&self, model: &Model) -> Vec<(&'static str, String)> {
        vec![("x-goog-api-key", key(model).to_owned())]
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value {
        let mut body = json!({"systemInstruction": {"parts": [{"text": request.system}]}});
        // A text must not share a content with the results before it.
        body["contents"] = messages.iter().map(content).collect();
        if let Some(limit) = model.configured.output_limit {
            body["generationConfig"]["maxOutputTokens"] = limit.into();
        }
        if !request.tools.is_empty() {
            let functions: Value = request.tools.iter().map(describe).collect();
            body["tools"] = json!([{"functionDeclarations": functions}]);
            if !request.may_call {
                body["toolConfig"] = json!({"functionCallingConfig": {"mode": "NONE"}});
            }
        }
        body
    }

    fn ask_for_effort(&self, effort: Effort, body: &mut Value) {
        let level = effort
            .clamp(Effort::Minimal, Effort::Xhigh)
            .name()
            .to_uppercase();
        body["generationConfig"]["thinkingConfig"]["thinkingLevel"] = level.into();
    }

    fn ask_for_summaries(&self, model: &Model, body: &mut Value) {
        if model.name.contains("gemini-") {
            body["generationConfig"]["thinkingConfig"]["includeThoughts"] = true.into();
        }
    }

    fn read(&self, mut event: Value, draft: &mut Draft) -> Result<(), Fault> {
        if let usage @ Value::Object(_) = &event["usageMetadata"] {
            draft.usage = Usage {
                input_tokens: count(&usage["promptTokenCount"]),
                cached_tokens: count(&usage["cachedContentTokenCount"]),
                output_tokens: count(&usage["candidatesTokenCount"])
                    + count(&usage["thoughtsTokenCount"]),
                ..Usage::default()
            };
        }
        if let Some(reason) = event["promptFeedback"]["blockReason"].as_str() {
            draft.end = Some(End::Refused(format!("the prompt was blocked ({reason})")));
        }
        for part in take_objects(&mut event, "/candidates/0/content/parts") {
            add_part(part, draft);
        }
        draft.end_with(match text(&event["candidates"][0]["finishReason"]) {
            "" | "FINISH_REASON_UNSPECIFIED" => return Ok(()),
            "STOP" => End::Done,
            "MAX_TOKENS" | "CONTINUATION" => End::CutOff,
            reason
            @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL") => {
                return Err(Fault::broken(format!(
                    "the model's reply was malformed ({reason})"
                )));
            }
            reason => End::Refused(reason.to_owned()),
        });
        Ok(())
    }

    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall> {
        let calls = draft
            .parts
            .iter()
            .filter_map(|part| part.get("functionCall"));
        calls
            .map(|made| call(&made["id"], &made["name"], made["args"].clone()))
            .collect()
    }
}

fn describe(tool: &Tool) -> Value {
    json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema})
}

fn content(message: &Message) -> Value {
    let (role, parts) = match message {
        Message::User(text) => ("user", vec![json!({"text": text})]),
        Message::Picture(caption, picture) => {
            let image =
                json!({"inlineData": {"mimeType": picture.media_type, "data": picture.base64}});
            ("user", vec![json!({"text": caption}), image])
        }
        Message::Results(results) => ("user", results.iter().map(result_part).collect()),
        Message::Assistant(reply) => (
            "model",
            reply.original.map_or_else(|| rebuild(reply), <[_]>::to_vec),
        ),
    };
    json!({"role": role, "parts": parts})
}

fn result_part(result: &ToolResult) -> Value {
    let key = if result.is_error { "error" } else { "output" };
    let mut response = json!({"name": result.tool, "response": {key: result.text}});
    if !result.id.is_empty() {
        response["id"] = result.id.as_str().into();
    }
    json!({"functionResponse": response})
}

fn rebuild(reply: &Assistant) -> Vec<Value> {
    let mut parts = Vec::from_iter((!reply.text.is_empty()).then(|| json!({"text": reply.text})));
    for (index, call) in reply.calls.iter().enumerate() {
        let made = json!({"id": call.id, "name": call.tool, "args": call.arguments});
        let part = parts.push_mut(json!({"functionCall": made}));
        if index == 0 {
            part[SIGNATURE] = UNSIGNED.into();
        }
    }
    parts
}

/// Pieces of a text are joined, but a signed part stays exactly as it is.
fn add_part(part: Value, draft: &mut Draft) {
    let piece = text(&part["text"]);
    *(if part["thought"] == true {
        &mut draft.reasoning
    } else {
        &mut draft.text
    }) += piece;
    let is_plain = |part: &Value| part["text"].is_string() && part[SIGNATURE].is_null();
    match draft.parts.last_mut() {
        _ if is_plain(&part) && piece.is_empty() => {}
        Some(last) if is_plain(last) && is_plain(&part) && last["thought"] == part["thought"] => {
            append(&mut last["text"], piece);
        }
        _ => draft.parts.push(part),
    }
}
