//! Our requests and our reading of streams, held against the vendors' own SDKs.

use std::io::Write;
use std::process::Stdio;

use mw_testkit::{Agent, DOT, Exchange, FULL, Fault, Model, Provider, Reply, Running, test_tool};
use serde_json::{Value, json};

/// `tests/clients/vendor_sdk`, with a scripted server of its own.
struct Sdk {
    process: Running,
    model: Model,
}

impl Sdk {
    fn start(agent: &Agent, api: &str, provider: Provider) -> Self {
        let mut python = agent.home.command(test_tool("venv/bin/python"));
        let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/vendor_sdk");
        python.args(["-B", client, api]).stdin(Stdio::piped());
        Self {
            process: Running::new(&mut python),
            model: Model::start(provider),
        }
    }

    fn ask(&mut self, request: &Value, meanwhile: impl FnOnce(&Model)) -> Value {
        writeln!(self.process.child.stdin.as_mut().unwrap(), "{request}").unwrap();
        meanwhile(&self.model);
        serde_json::from_str(&self.process.read_until("\n")).unwrap()
    }

    fn problems(&mut self, body: &Value) -> Vec<String> {
        serde_json::from_value(self.ask(&json!({"check": body}), |_| {})["problems"].take())
            .unwrap()
    }

    fn read(&mut self, answer: impl FnOnce(Exchange)) -> Value {
        self.ask(&json!({"read": self.model.url()}), |model| {
            answer(model.next_unchecked());
        })
    }
}

fn list(all: bool) -> (&'static str, String) {
    ("job_list", json!({"all": all}).to_string())
}

/// Every kind of request that we make: with another provider's replies and its own, with errors,
/// with an image and an effort, with a job running, with no calls left, and for a summary.
fn bodies(agent: &Agent) -> Vec<Value> {
    let (other, own_config) = (
        Model::named(Provider::OpenAiChat, "other"),
        agent.model.config() + "output_tokens = 2000\n" + FULL,
    );
    agent.home.configure(&other.config());
    let client = agent.home.spawn(&["ask", "first"]);
    other.next().reply(&Reply {
        text: "Hm.".into(),
        calls: vec![list(true)],
        ..Reply::default()
    });
    other.next().say("done");
    client.finish();

    agent.home.configure(&own_config);
    let mut bodies = Vec::new();
    let mut next = || {
        let exchange = agent.model.next();
        bodies.push(exchange.body.clone());
        exchange
    };
    agent.home.write_bytes("dot.png", DOT);
    let client = agent
        .home
        .spawn(&["ask", "--once", "--effort", "high", "second @dot.png"]);
    let start = json!({"command": "read <gate", "background": true}).to_string();
    let calls = vec![("shell", start), ("no_such_tool", "{}".into())];
    next().reply(&Reply {
        reasoning: "hm",
        text: "One.".into(),
        afterthought: " Two.",
        calls,
        ..Reply::default()
    });
    next().reply(&Reply {
        reasoning: "so",
        text: "It runs.".into(),
        ..Reply::default()
    });
    agent.home.open_gate();
    next().reply(&Reply {
        calls: vec![list(false); 100],
        ..Reply::default()
    });
    next().overflow_in_the_stream();
    next().say("Notes.");
    next().say("done");
    client.finish();
    bodies
}

/// `untyped` are the fields that the server takes although its SDK has no type for them.
fn requests_fit(api: &str, provider: Provider, name: &'static str, untyped: &[&str]) {
    let agent = Agent::at(Model::named(provider, name), "");
    let mut sdk = Sdk::start(&agent, api, provider);
    for mut body in bodies(&agent) {
        let mut problems = sdk.problems(&body);
        problems.retain(|problem| {
            !untyped
                .iter()
                .any(|field| problem.ends_with(&format!("unknown field \"{field}\"")))
        });
        assert_eq!(problems, [""; 0], "{body:#}");

        let history = ["messages", "input", "contents"]
            .into_iter()
            .find(|field| body[field].is_array());
        body[history.unwrap()][0]["invented"] = true.into();
        assert!(sdk.problems(&body).concat().contains("invented"));
    }
}

/// How `mw` reads a reply, in the terms that the SDK's client uses.
fn our_reading(agent: &Agent, answer: impl FnOnce(Exchange)) -> Value {
    let mut client = agent.home.spawn(&["ask", "--once", "--json", "hello"]);
    answer(agent.model.next());
    let mut reading = json!({"end": "done"});
    loop {
        let event: Value = serde_json::from_str(&client.read_until("\n")).unwrap();
        match event["type"].as_str().unwrap() {
            "reply" => {
                let calls = event["calls"].as_array().unwrap();
                let call =
                    |call: &Value| json!({"name": call["tool"], "arguments": call["arguments"]});
                reading["calls"] = calls.iter().map(call).collect();
                reading["text"] = event["text"].as_str().unwrap().replace("\n\n", "").into();
                if !calls.is_empty() {
                    agent.model.next().fail(400, None, "enough");
                }
            }
            "note" => reading["end"] = "cut_off".into(),
            "end" => {
                let (usage, failure) = (
                    &event["usage"],
                    event["outcome"]["failed"]["message"].as_str(),
                );
                reading["usage"] = json!({"input": usage["input_tokens"], "cached": usage["cached_tokens"], "output": usage["output_tokens"]});
                client.finish();
                return match failure.filter(|message| !message.ends_with("enough")) {
                    Some(message) if message.contains("refused") => json!({"end": "refused"}),
                    Some(_) => json!({"end": "error"}),
                    None => reading,
                };
            }
            _ => {}
        }
    }
}

fn readings_agree(api: &str, provider: Provider) {
    let agent = Agent::with(provider, "max_retries = 0\n");
    let mut sdk = Sdk::start(&agent, api, provider);
    let said = Reply {
        text: "Größe: 5 € \"quoted\"\n\u{2028}data: x".into(),
        ..Reply::default()
    };
    let mut cases = vec![
        (said.clone(), None),
        (
            Reply {
                reasoning: "hm €",
                afterthought: "More.",
                ..said.clone()
            },
            None,
        ),
        (
            Reply {
                calls: vec![list(true), ("job_list", "{}".into()), list(false)],
                ..said.clone()
            },
            None,
        ),
        (
            Reply {
                reasoning: "hm",
                calls: vec![list(true)],
                ..Reply::default()
            },
            None,
        ),
        (
            Reply {
                cut_off: true,
                ..said.clone()
            },
            None,
        ),
        (said.clone(), Some(Fault::ErrorEvent)),
        (said.clone(), Some(Fault::Drop)),
    ];
    if provider != Provider::Ollama {
        cases.push((
            Reply {
                refused: true,
                calls: vec![list(true)],
                ..said
            },
            None,
        ));
        cases.push((
            Reply {
                refused: true,
                ..Reply::default()
            },
            None,
        ));
    }
    for (index, (reply, fault)) in cases.into_iter().enumerate() {
        let answer = |exchange: Exchange| match fault {
            Some(fault) => drop(exchange.break_off(&reply, fault)),
            None => exchange.reply(&reply),
        };
        let (mut ours, mut theirs) = (our_reading(&agent, answer), sdk.read(answer));
        if theirs["error"].is_string() {
            theirs = json!({"end": "error"});
        } else if theirs["end"] == "refused" {
            theirs = json!({"end": "refused"});
        } else if provider == Provider::Ollama {
            // Its SDK drops this count.
            ours["usage"]["cached"] = Value::Null;
        }
        assert_eq!(ours, theirs, "case {index}");
    }
}

#[test]
fn anthropics() {
    requests_fit("anthropic", Provider::Anthropic, "claude-sonnet-5-6", &[]);
    readings_agree("anthropic", Provider::Anthropic);
}

#[test]
fn openais_for_responses() {
    requests_fit("openai", Provider::OpenAi, "gpt-5.6", &[]);
    readings_agree("openai", Provider::OpenAi);
}

#[test]
fn openais_for_chat_completions() {
    requests_fit("openai-chat", Provider::OpenAiChat, "gpt-4.1", &[]);
    readings_agree("openai-chat", Provider::OpenAiChat);
}

#[test]
fn groqs() {
    requests_fit("groq", Provider::OpenAiChat, "groq", &["stream_options"]);
}

#[test]
fn googles() {
    requests_fit("gemini", Provider::Gemini, "gemini-3.8-flash", &[]);
    readings_agree("gemini", Provider::Gemini);
}

#[test]
fn ollamas() {
    // All four are in the server's own `api/types.go`.
    requests_fit(
        "ollama",
        Provider::Ollama,
        "qwen3",
        &["truncate", "shift", "id", "tool_call_id"],
    );
    readings_agree("ollama", Provider::Ollama);
}
