//! What sets one provider's wire format apart, and the parts that the formats share.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::Reply;
use super::history::Prompt;
use super::http::Request;

pub const MODELS: [&str; 2] = ["scripted", "scripted-mini"];
pub const SSE: &str = "text/event-stream";
pub const BEARER: (&str, &str) = ("authorization", "Bearer ");

/// One moment, in both notations.
pub const CREATED: u64 = 1_767_225_600;
pub const CREATED_AT: &str = "2026-01-01T00:00:00Z";

/// Includes the cached tokens.
pub const INPUT_TOKENS: u32 = 100;
pub const CACHED_TOKENS: u32 = 60;
/// Includes the reasoning tokens.
pub const OUTPUT_TOKENS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Dialect {
    /// The path of the base URL.
    pub base: &'static str,
    /// The header that holds the key, and what comes before the key in it.
    pub key: (&'static str, &'static str),
    pub content_type: &'static str,
    pub models_path: &'static str,
    pub models: fn() -> Value,
    pub is_chat: fn(&Request) -> bool,
    /// Applies the rules that are this provider's alone.
    pub read: fn(&Request, &Value) -> Result<Prompt, String>,
    /// Takes the request's body.
    pub script: fn(&Value, &Reply) -> Script,
    pub error: fn(u16, &str) -> Value,
    /// The event for a request that is more than the context holds.
    pub overflow: fn() -> String,
}

/// A reply's events, each framed for the wire.
pub struct Script {
    pub content: Vec<String>,
    pub closing: Vec<String>,
    /// What takes the place of `closing` when the provider fails.
    pub failure: Vec<String>,
}

/// Unique among all servers, because a conversation may move from one to another.
pub fn new_id(prefix: &str) -> String {
    static LAST: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{:08}", LAST.fetch_add(1, Ordering::Relaxed))
}

/// Up to three deltas, and none for an empty text.
pub fn pieces(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    chars
        .chunks(chars.len().div_ceil(3).max(1))
        .map(|piece| piece.iter().collect())
        .collect()
}

/// A server-sent event that is named after its data's type.
pub fn named_event(data: &Value) -> String {
    format!(
        "event: {}\ndata: {data}\n\n",
        data["type"].as_str().unwrap()
    )
}

pub fn reasoning_tokens(reply: &Reply) -> u32 {
    if reply.reasoning.is_empty() { 0 } else { 5 }
}

/// Nothing if the text is not a JSON object. No text at all stands for no arguments.
pub fn parse_arguments(raw: &str) -> Option<Value> {
    if raw.is_empty() {
        return Some(json!({}));
    }
    serde_json::from_str::<Value>(raw)
        .ok()
        .filter(Value::is_object)
}

/// The arguments of the first call that a provider which parses them could not deliver.
pub fn malformed_arguments(reply: &Reply) -> Option<&str> {
    reply
        .calls
        .iter()
        .map(|(_, raw)| raw.as_str())
        .find(|raw| parse_arguments(raw).is_none())
}
