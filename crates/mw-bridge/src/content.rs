//! What is kept of a server's tools and results.

use mw_protocol::bridge::{Answer, ServerTool};
use mw_protocol::words;
use serde_json::{Map, Value, json};

const MAX_DESCRIPTION_CHARS: usize = 2000;
const MAX_SCHEMA_BYTES: usize = 16 << 10;
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_IMAGES: usize = 4;
/// Providers refuse a tool that has one of these at the top of its schema.
const NOT_AT_THE_TOP: [&str; 7] = ["$schema", "$id", "oneOf", "anyOf", "allOf", "enum", "not"];

/// A tool in a form that every provider takes. None if it is too large to be offered.
pub fn tool(name: &str, description: &str, mut schema: Map<String, Value>) -> Option<ServerTool> {
    schema.retain(|key, _| !NOT_AT_THE_TOP.contains(&key.as_str()));
    schema.insert("type".to_owned(), "object".into());
    if !schema.get("properties").is_some_and(Value::is_object) {
        schema.insert("properties".to_owned(), json!({}));
    }
    let fits = name.len() <= 256 && json!(schema).to_string().len() <= MAX_SCHEMA_BYTES;
    fits.then(|| ServerTool {
        name: name.to_owned(),
        description: words::shorten(description, MAX_DESCRIPTION_CHARS),
        schema,
    })
}

/// The text and the images of a call's result, which is given as MCP's JSON.
pub fn answer(result: &Value) -> Answer {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    let field = |object: &Value, name: &str| object[name].as_str().map(String::from);
    for part in result["content"].as_array().into_iter().flatten() {
        let kind = part["type"].as_str().unwrap_or_default();
        match (
            kind,
            field(part, "text").or(field(&part["resource"], "text")),
        ) {
            ("image", _) if images.len() < MAX_IMAGES => images.extend(field(part, "data")),
            (_, Some(text)) => texts.push(text),
            ("resource_link", None) => texts.extend(field(part, "uri")),
            (_, None) => texts.push(format!("(a part of the type {kind} is left out)")),
        }
    }
    if texts.is_empty() {
        texts.extend(result.get("structuredContent").map(Value::to_string));
    }
    Answer::Given {
        text: mw_text::keep_both_ends(&texts.join("\n"), MAX_TEXT_BYTES),
        images,
        is_error: result["isError"] == true,
    }
}

/// The answer for a call that has no result, although its server is still there.
pub fn failure(cause: &str) -> Answer {
    Answer::Given {
        text: mw_text::keep_both_ends(cause, MAX_TEXT_BYTES),
        images: Vec::new(),
        is_error: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_becomes_a_plain_object() {
        let written = json!({"$schema": "x", "anyOf": [{"required": ["a"]}], "title": "T"});
        let offered = tool("t", "", written.as_object().unwrap().clone()).unwrap();
        assert_eq!(
            json!(offered.schema),
            json!({"title": "T", "type": "object", "properties": {}})
        );
        let huge = json!({"title": "x".repeat(MAX_SCHEMA_BYTES)});
        assert_eq!(tool("t", "", huge.as_object().unwrap().clone()), None);
    }

    #[test]
    fn every_kind_of_content_leaves_a_trace() {
        let text = |result: Value| match answer(&result) {
            Answer::Given { text, .. } => text,
            Answer::Lost(reason) => panic!("{reason}"),
        };
        let content = json!([
            {"type": "text", "text": "one"},
            {"type": "resource", "resource": {"uri": "x:", "text": "two"}},
            {"type": "resource_link", "uri": "file:///three"},
            {"type": "audio", "data": "AAAA"},
        ]);
        assert_eq!(
            text(json!({"content": content})),
            "one\ntwo\nfile:///three\n(a part of the type audio is left out)"
        );
        assert_eq!(
            text(json!({"content": [], "structuredContent": {"n": 1}})),
            r#"{"n":1}"#
        );
    }
}
