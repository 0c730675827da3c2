//! Requests as they are built for the real hosts, and the streams of servers that bend the formats.

use mw_protocol::agent::{Event, Original, Reply, TranscriptEntry};
use serde_json::json;

use super::*;
use crate::fault::Kind;
use crate::history::{self, Originals};
use crate::model::tests::model;
use crate::stream::{Reader, Whole};
use crate::{Cache, Tool};

const KEYS: &str = "ANTHROPIC_API_KEY=k OPENAI_API_KEY=k GEMINI_API_KEY=k";

fn body(model: &Model, events: Vec<Event>) -> Value {
    let entry = |event| TranscriptEntry {
        id: mw_protocol::EntryId(1),
        turn: None,
        at: jiff::Timestamp::MIN,
        event,
    };
    let history: Vec<TranscriptEntry> = events.into_iter().map(entry).collect();
    let request = Request {
        system: "s",
        history: &history,
        images: &crate::Images::new(),
        tools: &[Tool {
            name: "t",
            description: "d",
            schema: &json!({"type": "object"}),
        }],
        may_call: true,
        cache: Some(Cache {
            key: "conversation",
            is_for_long: false,
        }),
    };
    let messages = history::messages(&history, None, model, Originals::Bound(None));
    of(model.provider).body(model, &request, &messages)
}

fn read_text(provider: Provider, stream: &str) -> Result<Whole, Fault> {
    let mut reader = Reader::new(of(provider));
    stream
        .as_bytes()
        .chunks(7)
        .try_for_each(|chunk| reader.push(chunk))?;
    reader.finish()
}

fn read_chat(deltas: &[Value]) -> Whole {
    let event = |delta| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let stream: String = deltas.iter().map(event).collect();
    read_text(Provider::OpenaiChat, &(stream + "data: [DONE]")).unwrap()
}

/// The message that a compatible server gets back for its reply.
fn sent_back(
    Whole {
        text, calls, parts, ..
    }: Whole,
) -> Value {
    let model = model(json!({"base_url": "http://a.test", "name": "m"}), "").unwrap();
    let original = Some(Original {
        parts,
        binding: None,
        is_first: false,
    });
    let (provider, thoughts) = (model.provider, Vec::new());
    let reply = Reply {
        refused_images: false,
        text,
        calls,
        provider,
        model: "m".into(),
        thoughts,
        original,
    };
    body(&model, vec![Event::Reply(reply)])["messages"][1].take()
}

#[test]
fn openai_itself_gets_a_cache_key_and_no_strict_tools() {
    for (provider, path) in [("openai", "responses"), ("openai-chat", "chat/completions")] {
        let model = model(json!({"provider": provider}), KEYS).unwrap();
        let (url, body) = (
            of(model.provider).chat_url(&model),
            body(&model, Vec::new()),
        );
        assert_eq!(url.as_str(), format!("https://api.openai.com/v1/{path}"));
        assert_eq!(body["prompt_cache_key"], "conversation");
        assert_eq!(body.get("prompt_cache_options"), None);
        assert!(provider != "openai" || body["tools"][0]["strict"] == false);
    }
    let groq = json!({"base_url": "https://api.groq.com/openai/v1", "name": "openai/gpt-oss-120b"});
    assert_eq!(
        body(&model(groq, "").unwrap(), Vec::new()).get("prompt_cache_key"),
        None
    );
}

#[test]
fn a_name_goes_out_as_written() {
    for name in [
        "qwen3-max",
        "mistral-medium",
        "ft:gpt-4.1:acme::abc",
        "org/model-high:7b",
    ] {
        for provider in Provider::ALL {
            let model = model(json!({"provider": provider, "name": name}), KEYS).unwrap();
            if provider == Provider::Gemini {
                let path = format!("/v1beta/models/{name}:streamGenerateContent");
                assert_eq!(of(provider).chat_url(&model).path(), path);
            } else {
                assert_eq!(body(&model, Vec::new())["model"], name);
            }
        }
    }
}

#[test]
fn ollama_is_asked_for_the_window_that_we_assume() {
    for (config, window) in [
        (json!({"provider": "ollama"}), 32_768),
        (json!({"provider": "ollama", "context_tokens": 9000}), 9000),
    ] {
        let model = model(config, "").unwrap();
        assert_eq!(model.window(), window);
        assert_eq!(body(&model, Vec::new())["options"]["num_ctx"], window);
    }
}

#[test]
fn calls_are_told_apart_without_an_index_or_an_id() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    for (index, [first, second]) in [
        (None, ["x", "y"]),
        (Some(0), ["x", "y"]),
        (None, ["", ""]),
        (Some(0), ["", ""]),
    ] {
        let whole = read_chat(&[
            piece(index, first, "a", "{\"n\":"),
            piece(index, "", "", "1}"),
            piece(index, second, "b", ""),
        ]);
        let calls: Vec<_> = whole
            .calls
            .iter()
            .map(|call| json!([call.tool, call.arguments]))
            .collect();
        assert_eq!(calls, [json!(["a", {"n": 1}]), json!(["b", {}])]);
        let back = sent_back(whole);
        let ids = [0, 1].map(|at| text(&back["tool_calls"][at]["id"]));
        assert!(ids[0] != ids[1] && !ids.contains(&""), "{back}");
    }
}

#[test]
fn a_compatible_server_gets_back_its_own_fields_and_no_others() {
    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let detail =
        |field: &str, piece: &str| json!([{"type": "reasoning.text", "index": 0, field: piece}]);
    let function = json!({"name": "t", "arguments": "{ \"a\": 1 }"});
    let back = sent_back(read_chat(&[
        json!({"reasoning": "h", "channel": "analysis", "reasoning_details": detail("text", "h")}),
        json!({"reasoning": "m", "reasoning_details": detail("text", "m")}),
        json!({"content": "Hi", "reasoning_details": detail("signature", "s")}),
        json!({"tool_calls": [{"id": "x", "function": function}]}),
        json!({"tool_calls": [{"extra_content": signed}]}),
    ]));
    let expected = json!({
        "role": "assistant",
        "content": "Hi",
        "reasoning": "hm",
        "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "hm", "signature": "s"}],
        "tool_calls": [{"id": "x", "type": "function", "function": function, "extra_content": signed}],
    });
    assert_eq!(back, expected);
}

#[test]
fn what_is_no_reply_is_named_for_every_api() {
    let endless = format!("data: {}\n", "x".repeat(1 << 10)).repeat(6 << 10);
    for provider in Provider::ALL {
        for (stream, kind) in [
            ("", Kind::Passing),
            (": keep-alive\n\n", Kind::Passing),
            ("data: {\"cut", Kind::Passing),
            ("<html>\n<title>Sign in</title>\n", Kind::NoStream),
            (
                "{\"choices\": [{\"message\": {\"content\": \"not streamed\"}}]}",
                Kind::NoStream,
            ),
            ("[{\n \"error\": {\n  \"code\": 400\n }\n}]", Kind::Rejected),
            ("data: [DONE]\n\n", Kind::Hopeless),
            (&endless, Kind::Hopeless),
        ] {
            let fault = read_text(provider, stream).err().unwrap();
            assert_eq!(fault.kind, kind, "{provider}: {fault:?}");
        }
    }
}

#[test]
fn a_refusal_stands_whatever_comes_before_or_after_it() {
    let chat =
        |reason: &str| json!({"choices": [{"delta": {"content": "x"}, "finish_reason": reason}]});
    let anthropic =
        |reason: Value| json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    let gemini = |reason: &str| json!({"candidates": [{"finishReason": reason}]});
    for (provider, events) in [
        (
            Provider::OpenaiChat,
            [chat("tool_calls"), chat("content_filter")],
        ),
        (Provider::OpenaiChat, [chat("content_filter"), chat("stop")]),
        (
            Provider::Anthropic,
            [anthropic("refusal".into()), anthropic(Value::Null)],
        ),
        (Provider::Gemini, [gemini("SAFETY"), gemini("STOP")]),
    ] {
        let stream = events.map(|event| format!("data: {event}\n\n")).concat();
        assert_eq!(
            read_text(provider, &stream).err().unwrap().kind,
            Kind::Refusal,
            "{stream}"
        );
    }
}
