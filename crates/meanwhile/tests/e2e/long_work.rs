//! Summarising, searching and resuming.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Message, Terminal};
use serde_json::json;

#[test]
fn near_the_limit_the_history_is_summarised_and_the_agent_still_knows_its_job() {
    let agent = Agent::new(&format!("context_tokens = 4000\n{FULL}"));
    agent.start("read <gate; exit 4", json!({"name": "build"}));
    let (client, exchange) = agent.ask("count for me");
    exchange.call("shell", json!({"command": "seq 3000"}));
    let summariser = agent.model.next();
    assert!(summariser.tools.is_empty());
    assert_has!(summariser.news(), "USER: count for me", "RESULT: | 3000");
    summariser.say("They counted.");
    let exchange = agent.model.next();
    assert_eq!(exchange.messages.len(), 1);
    assert_has!(
        exchange.news(),
        "| They counted.",
        "j1 (build) is still running",
        "read <gate; exit 4",
        "Mode: full",
        "\n\ncount for me"
    );
    exchange.say("Done.");
    assert_has!(client.finish().stderr, "summarised");

    agent.home.kill_daemon();
    agent.home.open_gate();
    agent.home.run(&["wait", "j1"]);
    let woken = agent.model.next();
    assert!(matches!(&woken.messages[0], Message::User(text) if text.contains("They counted.")));
    assert_has!(woken.news(), "j1 (build) exited with code 4");
    assert_has!(agent.home.ok(&["history"]), "$ seq 3000");
}

#[test]
fn a_too_long_error_is_summarised_away_and_keeps_the_notice_that_it_carried() {
    let agent = Agent::new(FULL);
    agent.start("read <gate; echo last words", json!({}));
    agent.home.open_gate();
    agent.model.next().fail(
        400,
        None,
        "This model's maximum context length is 8192 tokens",
    );
    agent.model.next().fail(400, None, "prompt is too long");
    agent.model.next().say("Notes.");
    let exchange = agent.model.next();
    assert_has!(
        exchange.news(),
        "| Notes.",
        "j1 exited with code 0",
        "| last words"
    );
    exchange.fail(400, None, "prompt is too long");
    agent.await_turns(2);
    assert!(agent.model.is_idle());
    assert_has!(
        agent.home.ok(&["history", "--verbose"]),
        "Started j1",
        "○ j1 exited with code 0",
        "│ last words",
        "mw new"
    );
}

#[test]
fn a_scripts_conversation_cannot_be_taken_from_it() {
    let agent = Agent::new(FULL);
    let client = agent.home.spawn(&["ask", "--once", "go"]);
    let exchange = agent.model.next();
    let id = agent.home.json(&["resume"])[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    agent.home.fails(&["resume", &id], 1, "in use");
    exchange.say("done");
    assert_eq!(client.finish().code, 0);
    agent.home.ok(&["resume", &id]);
}

#[test]
fn any_text_is_a_query() {
    let agent = Agent::new(FULL);
    let (client, exchange) = agent.ask("why is the \"flaky\" C++ build NOT green?");
    exchange.call("shell", json!({"command": "true --force-rebuild"}));
    agent.model.next().say("Größenwahn in the linker.");
    client.finish();
    agent.home.ok(&["new"]);
    for (query, kinds) in [
        ("c++ NOT \"flaky", &["prompt"][..]),
        ("--force-re", &["call"]),
        ("größenwahn", &["reply"]),
        ("the", &["reply", "prompt"]),
        ("* ( ^ :", &[]),
        ("text:x OR NEAR(a", &[]),
    ] {
        let found = agent.home.json(&["search", "--", query]);
        assert_eq!(
            found
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["kind"].as_str().unwrap())
                .collect::<Vec<_>>(),
            kinds,
            "{query}"
        );
    }
}

#[test]
fn a_closed_conversation_is_taken_up_in_another_terminal_and_then_wakes() {
    let agent = Agent::new(FULL);
    agent.start("read <gate", json!({}));
    agent.home.ok(&["new"]);
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    assert!(agent.model.is_idle());

    let mut terminal = Terminal::open(&agent.home, "mw resume; mw jobs; read; mw new; mw history");
    assert_has!(terminal.read_until("Resume which?"), "1 turn", "go");
    terminal.type_in("1\n");
    let woken = agent.model.next();
    assert_has!(woken.news(), "j1 exited");
    woken.say("Back.");
    terminal.read_until("read <gate");
    terminal.type_in("\n");
    assert_has!(terminal.finish().1, "Nothing has been said");
    agent
        .home
        .fails(&["resume", "c99"], 1, "no conversation c99");
}

#[test]
fn a_prompt_that_is_too_long_by_itself_fails_only_its_own_turn() {
    let agent = Agent::new("");
    let (client, exchange) = agent.ask("enormous");
    exchange.overflow_in_the_stream();
    assert_eq!(client.finish().code, 1);
    let (client, exchange) = agent.ask("small");
    exchange.overflow_in_the_stream();
    agent.model.next().say("Notes.");
    let shorter = agent.model.next();
    assert!(!shorter.body.to_string().contains("enormous"));
    shorter.say("done");
    assert_eq!(client.finish().code, 0);
}
