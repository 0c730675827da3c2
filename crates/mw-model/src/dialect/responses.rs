//! OpenAI's Responses API, with nothing stored at the provider.

use mw_protocol::agent::{Effort, ToolCall, Usage};
use reqwest::Url;
use serde_json::{Value, json};

use super::chat::offer_tools;
use super::{Dialect, Draft, End, count, items, take_objects, text};
use crate::fault::Fault;
use crate::history::{Assistant, Message};
use crate::{Model, Request, Tool};

pub struct Responses;

impl Dialect for Responses {
    fn chat_url(&self, model: &Model) -> Url {
        model.url("responses")
    }

    fn optional_fields(&self) -> &'static [&'static str] {
        &["include", "prompt_cache_key"]
    }

    fn body(&self, model: &Model, request: &Request, messages: &[Message]) -> Value {
        let mut body = json!({
            "model": model.name,
            "stream": true,
            "store": false,
            "instructions": request.system,
        });
        body["input"] = messages.iter().flat_map(input_items).collect();
        if can_reason(model) {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(cache) = request.cache {
            body["prompt_cache_key"] = cache.key.into();
        }
        if let Some(limit) = model.configured.output_limit {
            body["max_output_tokens"] = limit.into();
        }
        offer_tools(&mut body, request, describe);
        body
    }

    fn ask_for_effort(&self, effort: Effort, body: &mut Value) {
        body["reasoning"]["effort"] = effort.name().into();
    }

    fn ask_for_summaries(&self, model: &Model, body: &mut Value) {
        if can_reason(model) {
            body["reasoning"]["summary"] = "auto".into();
        }
    }

    fn read(&self, mut event: Value, draft: &mut Draft) -> Result<(), Fault> {
        match text(&event["type"]) {
            "response.output_item.added" if event["item"]["type"] == "message" => {
                draft.begin_paragraph();
            }
            "response.output_text.delta" => draft.text += text(&event["delta"]),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                draft.reasoning += text(&event["delta"]);
            }
            "response.reasoning_summary_part.added" if !draft.reasoning.is_empty() => {
                draft.reasoning += "\n\n";
            }
            "response.output_item.done" if event["item"].is_object() => {
                draft.parts.push(event["item"].take());
            }
            "response.completed" | "response.incomplete" => {
                if draft.parts.is_empty() {
                    draft.parts = take_objects(&mut event, "/response/output");
                }
                read_end(&event, draft);
            }
            "response.failed" => return Err(Fault::in_stream(&event["response"])),
            _ => {}
        }
        Ok(())
    }

    fn finish(&self, draft: &mut Draft) -> Vec<ToolCall> {
        // Reasoning is refused without the item that it led to.
        while draft
            .parts
            .pop_if(|item| item["type"] == "reasoning")
            .is_some()
        {}
        let calls = draft
            .parts
            .iter()
            .filter(|item| item["type"] == "function_call");
        calls
            .map(|item| draft.call(&item["call_id"], &item["name"], text(&item["arguments"])))
            .collect()
    }
}

/// The older models have no reasoning, and refuse to be asked for it.
fn can_reason(model: &Model) -> bool {
    !["gpt-3", "gpt-4"]
        .iter()
        .any(|family| model.name.contains(family))
}

/// Unless `strict` is false, this API makes every argument required.
fn describe(tool: &Tool) -> Value {
    json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": false})
}

fn input_items(message: &Message) -> Vec<Value> {
    match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Picture(caption, picture) => {
let image = json!({"type": "input_image", "image_url": picture.data_url(), "detail": "auto"});
vec![json!({"role": "user", "content": [{"type": "input_text", "text": caption}, image]})]
}
Message::Assistant(reply) => reply_items(reply),
        Message::Results(results) => results
            .iter()
            .map(|result| json!({"type": "function_call_output", "call_id": result.id, "output": result.text}))
            .collect(),
    }
}

fn reply_items(reply: &Assistant) -> Vec<Value> {
    // Reasoning without its content could only be looked up at the provider, which has not stored it.
    let stands_alone =
        |item: &Value| item["type"] != "reasoning" || item["encrypted_content"].is_string();
    let rebuilt = || {
        let said = (!reply.text.is_empty())
            .then(|| json!({"type": "message", "role": "assistant", "content": reply.text}));
        let calls = reply
            .calls
            .iter()
            .map(|call| json!({"type": "function_call", "name": call.tool}));
        said.into_iter().chain(calls).collect()
    };
    let original = reply
        .original
        .filter(|items| items.iter().all(stands_alone));
    let mut items: Vec<Value> = original.map_or_else(rebuilt, <[_]>::to_vec);
    let made = items
        .iter_mut()
        .filter(|item| item["type"] == "function_call");
    for (item, call) in made.zip(&reply.calls) {
        item["call_id"] = call.id.as_str().into();
        if call.is_mended || text(&item["arguments"]).is_empty() {
            item["arguments"] = call.arguments.to_string().into();
        }
    }
    // The API sends this field with reasoning, but does not take it back.
    let reasoning = items.iter_mut().filter(|item| item["type"] == "reasoning");
    for item in reasoning.filter_map(Value::as_object_mut) {
        item.shift_remove("status");
    }
    items
}

fn read_end(event: &Value, draft: &mut Draft) {
    let (response, usage) = (&event["response"], &event["response"]["usage"]);
    draft.usage = Usage {
        input_tokens: count(&usage["input_tokens"]),
        cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        ..Usage::default()
    };
    draft.cache_written = count(&usage["input_tokens_details"]["cache_write_tokens"]);
    let messages = draft.parts.iter().filter(|item| item["type"] == "message");
    let content: Vec<&Value> = messages
        .flat_map(|message| items(&message["content"]))
        .collect();
    if draft.text.is_empty() {
        draft.text = content.iter().map(|part| text(&part["text"])).collect();
    }
    let refusal = content.iter().find_map(|part| part["refusal"].as_str());
    draft.end = Some(
        match (refusal, text(&response["incomplete_details"]["reason"])) {
            (Some(reason), _) | (None, reason @ "content_filter") => {
                End::Refused(reason.to_owned())
            }
            (None, "") if event["type"] == "response.completed" => End::Done,
            (None, _) => End::CutOff,
        },
    );
    draft.is_over = true;
}
