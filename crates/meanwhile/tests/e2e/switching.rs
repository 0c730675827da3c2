//! Switching a conversation's model, what it costs, and forgetting it.

use mw_testkit::{Agent, DOT, FULL, Model, Provider, Reply, assert_fields, assert_has, eventually};
use serde_json::{Value, json};

/// A scripted reply has 40 plain and 60 cached tokens of input, and 20 of output. So it costs a dollar.
const PRICE: &str = "price = { input = 5000, cached = 0, output = 40000 }\n";

#[test]
fn a_conversation_goes_from_provider_to_provider_and_each_switch_changes_its_requests_once() {
    let models = Provider::ALL.map(Model::start);
    let named = |(provider, model): (Provider, &Model)| {
        model
            .config()
            .replace("[model]", &format!("[models.on-{}]", provider.name()))
    };
    let agent = Agent::new(
        &(FULL.to_owned()
            + &Provider::ALL
                .into_iter()
                .zip(&models)
                .map(named)
                .collect::<String>()),
    );
    let efforts = [
        "/output_config/effort",
        "/reasoning/effort",
        "/reasoning_effort",
        "/generationConfig/thinkingConfig/thinkingLevel",
        "/think",
    ];
    for ((provider, model), effort) in Provider::ALL
        .into_iter()
        .zip(&models)
        .zip(efforts)
        .cycle()
        .take(6)
    {
        let mut before: Option<(String, Vec<String>, Vec<_>)> = None;
        for options in [
            &[
                "--model",
                &format!("on-{}", provider.name()),
                "--effort",
                "high",
            ][..],
            &[],
        ] {
            let client = agent.home.spawn(&[&["ask"], options, &["go"]].concat());
            model.next().reply(&Reply {
                reasoning: "hm",
                calls: vec![("job_list", "{}".into())],
                ..Reply::default()
            });
            let exchange = model.next();
            assert_eq!(
                exchange
                    .body
                    .pointer(effort)
                    .and_then(Value::as_str)
                    .map(str::to_lowercase),
                Some("high".into())
            );
            if let Some((system, tools, messages)) = before {
                assert!(
                    system == exchange.system
                        && tools == exchange.tools
                        && exchange.messages.starts_with(&messages)
                );
            }
            before = Some((
                exchange.system.clone(),
                exchange.tools.clone(),
                exchange.messages.clone(),
            ));
            exchange.say("done");
            assert_eq!(client.finish().code, 0);
        }
    }
    agent.home.fails(
        &["model", "gemini:gemini-3.8-flash"],
        1,
        "no key for gemini",
    );
    assert_fields!(agent.home.json(&["model"]), {"provider": "anthropic", "effort": "high"});
    agent.home.ok(&["model", "default"]);
    agent.turn(&[]);
}

#[test]
fn limits_come_from_the_config_then_the_list_then_the_table() {
    let agent = Agent::at(Model::named(Provider::Anthropic, "scripted-mini"), "");
    assert_fields!(agent.home.json(&["model"]), {"context_window": 128_000, "price": null});
    agent.turn(&[]);
    eventually("the list", || {
        agent.home.json(&["model"])["context_window"] == 50_000
    });
    agent.home.ok(&["daemon", "restart"]);
    agent
        .home
        .ok(&["config", "set", "model.context_tokens", "40000"]);
    assert_fields!(agent.home.json(&["model"]), {"context_window": 40_000, "output_limit": 4096});
    agent.home.ok(&["config", "unset", "model.context_tokens"]);
    assert_has!(
        agent.home.ok(&["model", "claude-haiku-4-5"]),
        "200000 tokens",
        "$1.00 in and $5.00 out"
    );
    assert_eq!(agent.ask("go").1.body["max_tokens"], 64_000);
}

#[test]
fn the_limit_on_the_cost_counts_wake_turns_and_subagents() {
    let agent = Agent::new(&format!("{PRICE}{FULL}"));
    let client = agent.home.spawn(&["ask", "--max-cost", "4.5", "go"]);
    agent.model.next().call("subagent", json!({"task": "look"}));
    agent.model.next().say("Looked.");
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    agent.model.next().say("It runs.");
    assert_has!(client.finish().stderr, "context 1% · $3.00");

    agent.home.open_gate();
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    agent.await_turns(2);
    agent.home.open_gate();
    eventually("the note", || {
        agent.home.ok(&["history"]).contains("notice waits")
    });
    assert_eq!(
        agent
            .home
            .ok(&["history"])
            .matches("cost has reached $5.00, and the limit (--max-cost) is $4.50")
            .count(),
        2
    );
    assert!(agent.model.is_idle());

    agent.turn(&[]);
    assert_fields!(agent.home.json(&["model"]), {"cost_usd": 6.0});
    agent.home.fails(
        &["ask", "--model", "other", "--max-cost", "1", "go"],
        1,
        "the price of other is not known",
    );
}

#[test]
fn a_forgotten_conversation_leaves_no_trace_and_takes_nothing_else() {
    let agent = Agent::new(FULL);
    let home = &agent.home;
    agent.turn_by(
        home.spawn(&["ask", "--conversation", "other", "keep quetzal"]),
        &[],
    );
    home.write_bytes("dot.png", &[DOT, b"axolotl"].concat());
    home.write("old.txt", "axolotl");
    let client = home.spawn(&["ask", "--conversation", "k", "axolotl @dot.png"]);
    agent
        .model
        .next()
        .call("subagent", json!({"task": "axolotl"}));
    agent.model.next().say("axolotl");
    agent.turn_by(client, &[
        ("shell", json!({"command": "rm old.txt dot.png; echo axolotl | tee $SCRATCH/note; export KEPT=axolotl"})),
        ("shell", json!({"command": "echo axolotl; sleep 300", "service": true})),
    ]);
    home.fails(&["forget", "k"], 1, "j2 of c");
    home.ok(&["stop", "j2"]);
    assert_fields!(home.json(&["forget", "k"]), {"turns": 2, "jobs": 2});

    assert_eq!(home.sh("grep -rlD skip axolotl $MW_HOME").stdout, "");
    assert_eq!(home.sql("SELECT count(*) FROM images").trim(), "(0,)");
    assert_has!(home.ok(&["search", "quetzal"]), "keep quetzal");
    assert_has!(
        home.run(&["forget", "k"]).stderr,
        "there is no conversation \"k\""
    );
}
