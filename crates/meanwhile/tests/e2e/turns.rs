//! Turns: their clients, their queue, and their recovery.

use mw_testkit::{Agent, FULL, Fault, Message, Reply, Running, Terminal, eventually};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

#[test]
fn a_reply_streams_as_text_without_its_escapes() {
    let agent = Agent::new("");
    let (mut client, exchange) = agent.ask("hi");
    let _open = exchange.break_off(
        &Reply {
            text: "Half \x1b[2Jway".into(),
            ..Reply::default()
        },
        Fault::Stall,
    );
    assert_eq!(client.read_until("way"), r"Half \u{1b}[2Jway");
}

#[test]
fn json_is_one_event_a_line() {
    let agent = Agent::new("");
    let (_, ran) = agent.turn_by(
        agent.home.spawn(&["ask", "--json", "go"]),
        &[("shell", json!({"command": "echo hi"}))],
    );
    let events: Vec<Value> = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let mut types: Vec<&str> = events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect();
    types.dedup();
    assert_eq!(
        types,
        ["prompt", "reply", "call", "result", "text", "reply", "end"]
    );
    assert_fields!(events.last().unwrap(), {"outcome": "done", "usage": {"input_tokens": 200, "cached_tokens": 120, "output_tokens": 40}});
}

#[test]
fn a_prompt_and_its_context_come_by_environment() {
    let agent = Agent::new("");
    let context = [
        ("MW_PROMPT", "what's *this* $(date)?"),
        ("MW_LAST_COMMAND", "make"),
        ("MW_LAST_STATUS", "2"),
        ("MW_RECENT_COMMANDS", "cd a\nmake"),
    ];
    let client = Running::new(agent.home.mw(&["ask"]).envs(context));
    let exchange = agent.model.next();
    assert_has!(
        exchange.news(),
        "\n\nwhat's *this* $(date)?",
        "\"make\", exit status 2",
        "| cd a\n",
        agent.home.work.to_str().unwrap()
    );
    exchange.call("shell", json!({"command": "echo [$MW_PROMPT]"}));
    assert_has!(agent.model.next().news(), "| []");
    drop(client);
}

#[test]
fn a_turn_outlives_its_client_and_is_shown_to_the_next() {
    let agent = Agent::new("");
    let (client, exchange) = agent.ask("go");
    drop(client);
    exchange.call("shell", json!({"command": "echo x >file"}));
    agent.model.next().say("It is written.");
    agent.await_turns(1);
    assert_eq!(agent.home.read("file"), "x\n");
    agent.home.spawn(&["ask"]).read_until("It is written.");
    assert_has!(
        agent.home.ok(&["history"]),
        ", go\n$ echo x >file\nIt is written.\n"
    );
}

#[test]
fn sixteen_prompts_queue_and_run_in_order() {
    let agent = Agent::new("");
    let (_first, running) = agent.ask("first");
    let queued: Vec<Running> = (0..16)
        .map(|number| {
            let client = agent.home.spawn(&["ask", &format!("prompt {number}")]);
            // It has its answer once it has begun to follow, on a second thread.
            eventually("the prompt to queue", || {
                std::fs::read_dir(format!("/proc/{}/task", client.child.id()))
                    .unwrap()
                    .count()
                    > 1
            });
            client
        })
        .collect();
    agent.home.fails(&["ask", "one too many"], 1, "16 prompts");
    running.say("ok");
    for (number, client) in queued.into_iter().enumerate() {
        let exchange = agent.model.next();
        assert!(exchange.news().ends_with(&format!("prompt {number}")));
        exchange.say(&format!("reply {number}"));
        assert!(
            client
                .finish()
                .stdout
                .ends_with(&format!("reply {number}\n"))
        );
    }
}

#[test]
fn after_a_crash_the_turn_is_cancelled_its_call_stopped_and_the_queue_handed_back() {
    let agent = Agent::new(FULL);
    let (first, exchange) = agent.ask("first");
    exchange.call(
        "shell",
        json!({"command": "touch began; sleep 300", "timeout_seconds": 600}),
    );
    eventually("the call", || agent.home.work.join("began").exists());
    let second = agent.home.spawn(&["ask", "second"]);
    eventually("the prompt to queue", || {
        std::fs::read_dir(format!("/proc/{}/task", second.child.id()))
            .unwrap()
            .count()
            > 1
    });
    agent.home.kill_daemon();
    let (first, second) = (first.finish(), second.finish());
    assert_eq!((first.code, second.code), (1, 1));
    assert_has!(first.stderr, "cancelled");
    assert_has!(second.stderr, "\"second\" did not run; send it again");
    eventually("the call to be stopped", || {
        agent.home.job_processes().is_empty()
    });
    assert!(agent.model.is_idle());
    let (_client, next) = agent.ask("third");
    assert!(
        matches!(&next.messages[..], [_, _, Message::Result(_), Message::User(last)] if last.ends_with("third"))
    );
}

#[test]
fn after_a_crash_an_open_question_has_expired() {
    let agent = Agent::new("");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.read_until("[n]o");
    agent.home.kill_daemon();
    let (code, shown) = terminal.finish();
    assert_eq!(code, 1);
    assert_has!(shown, "counts as no", "cancelled");
    assert!(!agent.home.work.join("b").is_symlink());
}

#[test]
fn trouble_that_nobody_saw_is_told_with_the_next_prompt() {
    let agent = Agent::new("");
    let (client, _unanswered) = agent.ask("first");
    drop(client);
    agent.home.ok(&["daemon", "restart"]);
    assert_has!(
        agent
            .turn_by(agent.home.spawn(&["ask", "second"]), &[])
            .1
            .stderr,
        "Earlier, the turn was cancelled"
    );
    assert!(
        !agent
            .turn_by(agent.home.spawn(&["ask", "third"]), &[])
            .1
            .stderr
            .contains("Earlier")
    );
}

#[test]
fn new_closes_the_conversation_which_then_never_wakes() {
    let agent = Agent::new(FULL);
    agent.start("sleep 300", json!({"lifetime": "conversation"}));
    agent.start("read <gate", json!({}));
    agent.home.ok(&["new"]);
    assert_eq!(
        agent.home.json(&["show", "j1"])["stopped_by"],
        "conversation"
    );
    agent.home.open_gate();
    agent.home.ok(&["wait", "j2"]);
    assert_eq!(agent.home.json(&["history"]), json!([]));
    let (_client, exchange) = agent.ask("afresh");
    assert!(matches!(&exchange.messages[..], [Message::User(only)] if only.ends_with("afresh")));
}

#[test]
fn once_awaits_jobs_and_wake_turns_refuses_questions_and_stops_services() {
    let agent = Agent::new("[permissions]\nallow_full = true\n");
    let client = agent.home.spawn(&["ask", "--once", "--mode", "full", "go"]);
    agent
        .model
        .next()
        .call("shell", json!({"command": "sleep 300", "service": true}));
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate; touch marker", "background": true}),
    );
    agent
        .model
        .next()
        .call("shell", json!({"command": "cat ~/.ssh/id_rsa"}));
    let refused = agent.model.next();
    assert_has!(refused.news(), "nobody was there");
    refused.say("Waiting.");
    agent.await_turns(1);
    agent.home.open_gate();
    let (results, ran) = agent.turn_by(
        client,
        &[("shell", json!({"command": "mv marker seen && rm seen"}))],
    );
    assert_eq!(
        (results[0].as_str(), ran.stdout.as_str()),
        ("Exit code 0.\n", "Waiting.\ndone\n")
    );
    assert_eq!(agent.home.json(&["jobs"])[1]["stopped_by"], "conversation");
    assert_eq!(agent.ask("afresh").1.messages.len(), 1);
}

#[test]
fn two_scripts_at_once_get_a_conversation_each() {
    let agent = Agent::new("");
    let first = (
        agent.home.spawn(&["ask", "--once", "a"]),
        agent.model.next(),
    );
    let second = (
        agent.home.spawn(&["ask", "--once", "b"]),
        agent.model.next(),
    );
    for (name, (client, exchange)) in [("b", second), ("a", first)] {
        assert_eq!(exchange.messages.len(), 1);
        exchange.say(name);
        assert_eq!(client.finish().stdout, format!("{name}\n"));
    }
}

#[test]
fn recent_commands_lose_their_secrets_or_are_not_sent_at_all() {
    for (config, is_sent) in [("", true), ("[shell]\nrecent_commands = false\n", false)] {
        let agent = Agent::new(config);
        let line = "export GITHUB_TOKEN=dummy-hunter2";
        let context = [("MW_LAST_COMMAND", line), ("MW_RECENT_COMMANDS", line)];
        let client = Running::new(agent.home.mw(&["ask", "go"]).envs(context));
        let exchange = agent.model.next();
        assert_eq!(
            exchange.news().matches("GITHUB_TOKEN=[secret]").count(),
            2 * usize::from(is_sent)
        );
        assert!(!exchange.body.to_string().contains("hunter2"));
        exchange.say("done");
        client.finish();
        assert_eq!(agent.home.sh("grep -rl hunter2 $MW_HOME").stdout, "");
    }
}

#[test]
fn a_secret_variable_works_in_a_command_and_is_blanked_in_its_output() {
    let agent = Agent::new(mw_testkit::FULL);
    let client = Running::new(
        agent
            .home
            .mw(&["ask", "go"])
            .env("GITHUB_TOKEN", "dummy-token-4711-hunter2"),
    );
    let print = "printenv GITHUB_TOKEN; echo ${#GITHUB_TOKEN}";
    let calls = [
        ("shell", json!({"command": print})),
        (
            "shell",
            json!({"command": format!("{print}; sleep 300"), "ready": {"line": "^24"}}),
        ),
        ("job_output", json!({"id": "j1"})),
    ];
    let (results, _) = agent.turn_by(client, &calls);
    for result in [&results[0], &results[2]] {
        assert_has!(result, "| [secret $GITHUB_TOKEN]\n| 24\n");
    }
}
