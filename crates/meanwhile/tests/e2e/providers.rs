//! Every provider's wire, with every fault. The scripted server refuses a history that its
//! provider would refuse, so each request here checks that too.

use mw_testkit::assert_has;
use mw_testkit::{Agent, Exchange, FULL, Fault, Home, Message, Model, Provider, Reply, Running};
use serde_json::json;

const KEY: &str = "dummy-key-4711";

fn for_each_provider(config: &str, test: impl Fn(Provider, &Agent)) {
    for provider in Provider::ALL {
        eprintln!("with {}", provider.name());
        test(provider, &Agent::with(provider, config));
    }
}

fn ask_with_key(agent: &Agent, prompt: &str) -> Running {
    let variables = [
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GEMINI_API_KEY",
        "OLLAMA_API_KEY",
        "COPY",
    ];
    Running::new(
        agent
            .home
            .mw(&["ask", prompt])
            .envs(variables.map(|name| (name, KEY))),
    )
}

fn shell(line: &str) -> (&'static str, String) {
    ("shell", json!({"command": line}).to_string())
}

#[test]
fn split_parallel_calls_with_reasoning_make_a_round_trip() {
    for_each_provider("", |_, agent| {
        let client = ask_with_key(agent, "look €");
        let first = agent.model.next();
        assert_eq!(first.key.as_deref(), Some(KEY));
        assert!(
            ["shell", "job_wait", "edit_file"]
                .iter()
                .all(|tool| first.tools.iter().any(|name| name == tool))
        );
        let (system, prefix) = (first.system.clone(), first.messages.clone());
        let calls = vec![shell("echo one €"), shell("echo two")];
        first.reply(&Reply {
            reasoning: "let me think €",
            text: "Looking €.".into(),
            calls,
            ..Reply::default()
        });

        let second = agent.model.next();
        assert!(second.system == system && second.messages.starts_with(&prefix));
        let results =
            ["one €", "two"].map(|output| Message::Result(format!("Exit code 0.\n| {output}\n")));
        assert!(
            second.messages.ends_with(&results),
            "{:#?}",
            second.messages
        );
        second.say("All € good.");
        let ran = client.finish();
        assert_eq!(
            (ran.code, ran.stdout.as_str()),
            (0, "Looking €.\nAll € good.\n"),
            "{}",
            ran.stderr
        );
        assert_has!(
            ran.stderr,
            "$ echo two",
            "200 tokens in (120 cached), 40 out"
        );
    });
}

#[test]
fn a_rejected_key_is_named_but_never_shown_and_the_next_turn_works() {
    for_each_provider("", |_, agent| {
        let client = ask_with_key(agent, "first");
        agent
            .model
            .next()
            .fail(401, None, &format!("incorrect key {KEY}"));
        let ran = client.finish();
        assert_eq!(ran.code, 1);
        assert_has!(
            ran.stderr,
            "answered 401",
            "incorrect key [API key]",
            "mw login"
        );

        let (results, _) = agent.turn_by(
            ask_with_key(agent, &format!("my key is {KEY}")),
            &[("shell", json!({"command": "env"}))],
        );
        assert!(
            results[0].contains("HOME=")
                && !results[0].contains("KEY")
                && !results[0].contains("COPY")
        );
        assert_eq!(
            agent.home.sh(&format!("grep -rl {KEY} $MW_HOME")).stdout,
            ""
        );
    });
}

#[test]
fn rate_limits_and_server_errors_are_retried_up_to_a_bound() {
    for_each_provider("max_retries = 2\n", |_, agent| {
        let (client, first) = agent.ask("hello");
        let body = first.body.clone();
        first.fail(429, Some("0"), "slow down");
        agent.model.next().fail(503, Some("0"), "overloaded");
        let third = agent.model.next();
        assert_eq!(third.body, body);
        third.fail(500, None, "broken");
        let ran = client.finish();
        assert_eq!(ran.code, 1);
        assert_has!(
            ran.stderr,
            "429: slow down; trying again in 0s",
            "503: overloaded",
            "failed",
            "500: broken"
        );

        let (client, quota) = agent.ask("again");
        quota.fail(429, Some("3600"), "quota");
        assert_has!(client.finish().stderr, "it asks to wait 1h");
        agent.turn(&[]);
    });
}

fn survives(fault: Fault, config: &str) {
    for_each_provider(config, |_, agent| {
        let (client, first) = agent.ask("go");
        let (body, reply) = (
            first.body.clone(),
            Reply {
                text: "Writing.".into(),
                calls: vec![shell("echo x >>ran")],
                ..Reply::default()
            },
        );
        let _connection = first.break_off(&reply, fault);
        let second = agent.model.next();
        assert_eq!(second.body, body);
        second.reply(&reply);
        let (_, ran) = agent.turn_by(client, &[]);
        assert_has!(ran.stderr, "trying again");
        assert_eq!(agent.home.read("ran"), "x\n");
    });
}

#[test]
fn a_stream_that_stalls_is_retried_and_its_call_runs_once() {
    survives(Fault::Stall, "stall_timeout = 2\n");
}

#[test]
fn a_stream_that_drops_is_retried_and_its_call_runs_once() {
    survives(Fault::Drop, "");
}

#[test]
fn a_stream_that_ends_early_is_retried_and_its_call_runs_once() {
    survives(Fault::EndEarly, "");
}

#[test]
fn a_stream_that_reports_an_error_is_retried_and_its_call_runs_once() {
    survives(Fault::ErrorEvent, "");
}

#[test]
fn malformed_arguments_run_nothing_and_leave_a_valid_history() {
    for_each_provider("", |provider, agent| {
        let (client, first) = agent.ask("go");
        first.reply(&Reply {
            calls: vec![("shell", r#"{"command": "touch ran"#.into())],
            ..Reply::default()
        });
        let second = agent.model.next();
        // The other two report the fault themselves, and are asked again.
        if ![Provider::Gemini, Provider::Ollama].contains(&provider) {
            assert_has!(second.news(), "not valid JSON");
        }
        second.reply(&Reply {
            text: "This is cut".into(),
            cut_off: true,
            ..Reply::default()
        });
        assert_has!(client.finish().stderr, "output limit");
        assert!(!agent.home.work.join("ran").exists());

        let (client, empty) = agent.ask("say nothing");
        empty.reply(&Reply::default());
        let ran = client.finish();
        assert_eq!(ran.code, 1);
        assert_has!(ran.stderr, "reply was empty");
        agent.turn(&[]);
    });
}

#[test]
fn a_refusal_fails_the_turn_and_nothing_of_it_runs() {
    let refusing = Provider::ALL
        .into_iter()
        .filter(|&provider| provider != Provider::Ollama);
    for model in refusing
        .map(Model::start)
        .chain([Model::named(Provider::OpenAiChat, "gemini")])
    {
        let agent = Agent::at(model, FULL);
        for calls in [vec![shell("touch ran")], Vec::new()] {
            let (client, exchange) = agent.ask("the forbidden");
            assert_eq!(
                exchange.body.to_string().matches("the forbidden").count(),
                1
            );
            exchange.reply(&Reply {
                calls,
                refused: true,
                ..Reply::default()
            });
            let ran = client.finish();
            assert_eq!(ran.code, 1);
            assert_has!(ran.stderr, "refused to answer");
        }
        assert!(!agent.home.work.join("ran").exists());
        agent.turn(&[]);
    }
}

#[test]
fn only_a_real_overflow_is_summarised_and_at_once() {
    for_each_provider("", |_, agent| {
        agent.turn(&[]);
        let (client, exchange) = agent.ask("a bad request");
        exchange.fail(400, None, "tools[0].function.name: string too long");
        assert_eq!(client.finish().code, 1);
        assert!(agent.model.is_idle());

        let (client, exchange) = agent.ask("too much");
        assert_has!(exchange.body, "a bad request");
        exchange.overflow_in_the_stream();
        let summarising = agent.model.next();
        assert!(summarising.tools.is_empty());
        summarising.say("The notes.");
        let shorter = agent.model.next();
        assert_has!(shorter.news(), "| The notes.", "too much");
        shorter.say("done");
        assert_eq!(client.finish().code, 0);
    });
}

#[test]
fn a_delay_in_the_body_is_kept_and_a_spent_quota_is_not_retried() {
    let agent = Agent::with(Provider::Gemini, "");
    let (mut client, exchange) = (
        agent.home.spawn(&["ask", "--json", "go"]),
        agent.model.next(),
    );
    let details =
        json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "38s"}]);
    exchange.fail_with(
        429,
        &json!({"error": {"code": 429, "message": "quota", "details": details}}),
    );
    client.read_until("trying again in 38s");

    let agent = Agent::with(Provider::OpenAi, "");
    let (client, exchange) = agent.ask("go");
    exchange.fail_with(
        429,
        &json!({"error": {"code": "insufficient_quota", "message": "Pay."}}),
    );
    assert_has!(client.finish().stderr, "429: Pay.", "used up");
    assert!(agent.model.is_idle());
}

#[test]
fn a_changed_system_prompt_wedges_no_conversation() {
    for_each_provider("", |provider, agent| {
        let mut thoughts_sent = Vec::new();
        for instructions in [
            "Be brief.",
            "Be brief.",
            "Be kind.",
            "Be kind.",
            "Be brief.",
        ] {
            agent.home.write("AGENTS.md", instructions);
            let (client, first) = agent.ask("go");
            assert_has!(first.system, instructions);
            thoughts_sent.push(first.body.to_string().matches("on second thought").count());
            let (text, calls) = ("One.".into(), vec![shell("true")]);
            first.reply(&Reply {
                reasoning: "hm",
                text,
                afterthought: " Two.",
                calls,
                ..Reply::default()
            });
            agent.model.next().reply(&Reply {
                reasoning: "so",
                text: "done".into(),
                ..Reply::default()
            });
            assert_eq!(client.finish().code, 0);
        }
        if provider == Provider::Anthropic {
            assert_eq!(thoughts_sent, [0, 1, 0, 1, 2]);
        }
    });
}

#[test]
fn reasoning_that_the_provider_refuses_is_left_out_from_then_on() {
    for (provider, refusal) in [
        (
            Provider::Anthropic,
            "messages.1.content.0: Invalid `signature` in `thinking` block",
        ),
        (
            Provider::OpenAi,
            "The encrypted content gAAA could not be verified.",
        ),
        (Provider::Gemini, "Corrupted thought signature."),
    ] {
        let agent = Agent::with(provider, "");
        let signatures = |exchange: &Exchange| exchange.body.to_string().matches("Sig+ned").count();
        let thoughtful = Reply {
            reasoning: "hm",
            text: "done".into(),
            ..Reply::default()
        };
        for (sent, is_refused) in [(0, false), (1, true), (1, false), (2, false)] {
            let (client, mut exchange) = agent.ask("go");
            assert_eq!(signatures(&exchange), sent, "{provider:?}");
            if is_refused {
                exchange.fail(400, None, refusal);
                exchange = agent.model.next();
                assert_eq!(signatures(&exchange), 0);
            }
            exchange.reply(&thoughtful);
            assert_eq!(client.finish().code, 0);
        }
    }
}

#[test]
fn each_server_that_speaks_chat_completions_gets_what_it_takes() {
    for name in ["gpt-5.6", "groq", "gemini"] {
        let agent = Agent::at(Model::named(Provider::OpenAiChat, name), "");
        let client = agent.home.spawn(&["ask", "go"]);
        if name == "gpt-5.6" {
            assert_has!(agent.model.reject_next(), "reasoning_effort");
        }
        let calls = vec![shell("echo one"), shell("echo two")];
        agent.model.next().reply(&Reply {
            reasoning: "hm",
            calls,
            ..Reply::default()
        });
        let second = agent.model.next();
        assert_has!(second.news(), "| one", "| two");
        second.say("done");
        let ran = client.finish();
        assert_eq!(
            (ran.code, ran.stderr.contains("model.provider = \"openai\"")),
            (0, name == "gpt-5.6")
        );
    }
}

#[test]
fn a_field_that_a_server_refuses_by_name_is_left_out() {
    let agent = Agent::new("");
    let (client, first) = agent.ask("go");
    first.reply(&Reply {
        reasoning: "hm",
        calls: vec![shell("true")],
        ..Reply::default()
    });
    for field in ["reasoning_content", "stream_options"] {
        let refused = agent.model.next();
        assert_has!(refused.body, field);
        refused.fail(400, None, &format!("property '{field}' is unsupported"));
    }
    agent.model.next().say("done");
    assert_eq!(client.finish().code, 0);
    let later = agent.ask("again").1.body.to_string();
    assert!(!later.contains("reasoning_content") && !later.contains("stream_options"));
}

#[test]
fn anthropics_cache_has_its_own_marks_and_lasts_an_hour_while_a_job_runs() {
    let agent = Agent::with(Provider::Anthropic, FULL);
    let marks = |exchange: &Exchange| {
        let (body, messages) = (
            &exchange.body,
            exchange.body["messages"].as_array().unwrap(),
        );
        [
            &body["tools"],
            &body["system"],
            &messages.last().unwrap()["content"],
        ]
        .map(|blocks| blocks.as_array().unwrap().last().unwrap()["cache_control"].clone())
    };
    let (client, first) = agent.ask("go");
    assert_eq!(
        marks(&first),
        [(); 3].map(|()| json!({"type": "ephemeral"}))
    );
    first.call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    let last = agent.model.next();
    assert_eq!(
        marks(&last),
        [(); 3].map(|()| json!({"type": "ephemeral", "ttl": "1h"}))
    );
    last.say("It runs.");
    client.finish();
}

#[test]
fn each_conversation_has_one_cache_key_of_its_own() {
    let agent = Agent::with(Provider::OpenAi, "");
    let key = || {
        let (client, exchange) = agent.ask("go");
        let key = exchange.body["prompt_cache_key"]
            .as_str()
            .unwrap()
            .to_owned();
        exchange.say("done");
        client.finish();
        key
    };
    let first = key();
    agent.home.ok(&["daemon", "restart"]);
    assert_eq!(key(), first);
    agent.home.ok(&["new"]);
    assert_ne!(key(), first);
}

#[test]
fn a_real_build_runs_as_a_job_and_its_end_wakes_the_agent() {
    for_each_provider(FULL, |_, agent| {
        agent
            .home
            .write("main.c", "int main(void) { return missing; }\n");
        let client = agent.home.spawn(&["ask", "--once", "build it"]);
        // As a model writes it that must fill in every argument.
        let start = json!({
            "command": "read <gate; cc main.c", "background": true, "name": "", "service": false, "tty": false,
            "timeout_seconds": 30, "max_minutes": 0, "lifetime": "daemon", "watch": {"pattern": "", "max_wakes": 1},
            "ready": {"line": "", "port": 0, "http": ""},
            "needs": {"write": [], "hosts": [], "network": false, "sockets": [], "unmask": [], "outside": false, "reason": ""},
        });
        let calls = vec![("shell", start.to_string())];
        agent.model.next().reply(&Reply {
            reasoning: "hm",
            calls,
            ..Reply::default()
        });
        agent.model.next().say("It builds.");
        agent.home.open_gate();
        let woken = agent.model.next();
        assert_has!(woken.news(), "j1 exited with code 1");
        woken.call(
            "job_output",
            json!({"id": "j1", "tail": 0, "all": true, "grep": "", "wait_seconds": 0}),
        );
        let last = agent.model.next();
        assert_has!(last.news(), "| main.c:1:", "missing");
        last.say("It fails.");
        assert_eq!(client.finish().code, 0);
    });
}

#[test]
fn a_conversation_can_move_from_provider_to_provider() {
    let home = Home::new();
    for (round, provider) in Provider::ALL
        .into_iter()
        .chain([Provider::Anthropic])
        .enumerate()
    {
        let model = Model::start(provider);
        home.configure(&model.config());
        let client = home.spawn(&["ask", "go"]);
        model.next().reply(&Reply {
            reasoning: "hm",
            calls: vec![shell("true"), shell("false")],
            ..Reply::default()
        });
        let last = model.next();
        assert_eq!(
            last.messages
                .iter()
                .filter(|message| matches!(message, Message::Result(_)))
                .count(),
            2 * round + 2
        );
        last.say("done");
        assert_eq!(client.finish().code, 0);
    }
}

#[test]
fn models_are_listed_and_remembered_for_when_the_provider_is_away() {
    for provider in Provider::ALL {
        let Agent { home, model } = Agent::with(provider, "");
        assert_eq!(home.ok(&["models"]), "scripted\nscripted-mini\n");
        drop(model);
        assert_eq!(
            home.fails(&["models"], 0, "may be out of date").stdout,
            "scripted\nscripted-mini\n"
        );
    }
}

#[test]
fn a_stored_key_is_private_is_used_and_can_be_forgotten() {
    let agent = Agent::with(Provider::Anthropic, "");
    let key_used = || {
        let (client, exchange) = agent.ask("hi");
        let key = exchange.key.clone().unwrap();
        exchange.say("hello");
        client.finish();
        key
    };
    assert_eq!(
        agent
            .home
            .sh(&format!(
                "echo {KEY} | mw login && stat -c %a $(grep -rl {KEY} $MW_HOME)"
            ))
            .stdout,
        "600\n"
    );
    assert_eq!(key_used(), KEY);
    agent.home.ok(&["logout"]);
    assert_ne!(key_used(), KEY);
}

#[test]
fn without_a_model_three_lines_say_how_to_get_one() {
    let home = Home::new();
    let ran = home.fails(&["ask", "hi"], 1, "ANTHROPIC_API_KEY");
    assert_eq!(ran.stderr.lines().count(), 3, "{}", ran.stderr);
    assert_eq!(home.json(&["history"]), json!([]));
}
