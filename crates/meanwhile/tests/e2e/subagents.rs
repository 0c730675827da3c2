//! Subagents, in the foreground and the background.

use mw_testkit::{Agent, Exchange, FULL, Terminal, eventually};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

/// The next two requests: the parent's, and the subagent's.
fn both(agent: &Agent) -> (Exchange, Exchange) {
    let (one, other) = (agent.model.next(), agent.model.next());
    if one.tools.contains(&"subagent".to_owned()) {
        (one, other)
    } else {
        (other, one)
    }
}

/// A background subagent, j1, whose turn is over and whose own job, j2, runs.
fn with_a_job_of_its_own() -> Agent {
    let agent = Agent::new(FULL);
    let (client, exchange) = agent.ask("the user's words");
    exchange.call("subagent", json!({"task": "build it", "background": true}));
    let (parent, child) = both(&agent);
    assert_has!(parent.news(), "Started j1");
    assert!(!child.body.to_string().contains("the user's words"));
    parent.say("Delegated.");
    client.finish();
    child.call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    agent.model.next().say("It builds.");
    agent.home.await_output("j1", "It builds.\n200 tokens");
    agent
}

#[test]
fn its_one_notice_comes_only_after_its_job_and_its_wake_turn() {
    let agent = with_a_job_of_its_own();
    assert_fields!(agent.home.json(&["jobs"])[0], {"id": "j1", "state": "running", "command": "subagent: build it"});

    agent.home.open_gate();
    let woken = agent.model.next();
    assert!(!woken.tools.contains(&"subagent".to_owned()));
    assert_has!(woken.news(), "j2 exited with code 0");
    assert_fields!(agent.home.json(&["show", "j1"]), {"state": "running"});
    woken.say("It is built.");
    let parent = agent.model.next();
    assert_has!(parent.news(), "j1 exited with code 0", "| It is built.");
    assert_eq!(parent.news().matches("[end of notice").count(), 1);
}

#[test]
fn stopping_it_stops_its_job_also_after_a_crash() {
    let agent = with_a_job_of_its_own();
    agent.home.kill_daemon();
    agent.home.ok(&["stop", "j1"]);
    assert_fields!(agent.home.json(&["wait", "j2"])[0], {"stopped_by": "conversation"});
    assert_has!(agent.model.next().news(), "j1 was stopped by the user");
}

#[test]
fn it_cannot_do_what_its_parents_mode_forbids() {
    let agent = Agent::new(FULL);
    let client = agent.home.spawn(&["ask", "--mode", "plan", "go"]);
    agent
        .model
        .next()
        .call("subagent", json!({"task": "write"}));
    agent
        .model
        .next()
        .call("write_file", json!({"path": "a", "content": ""}));
    let child = agent.model.next();
    assert_has!(child.news(), "plan mode only reads");
    child.call("subagent", json!({"task": "write"}));
    let child = agent.model.next();
    assert_has!(child.news(), r#"there is no tool "subagent""#);
    child.say("I could not.");
    let parent = agent.model.next();
    assert_eq!(
        parent.news(),
        "The subagent is done. Its answer:\n| I could not.\n"
    );
    parent.say("No.");
    assert_eq!(client.finish().code, 0);
    assert!(!agent.home.work.join("a").exists() && agent.model.is_idle());
}

#[test]
fn its_questions_come_to_the_user_and_esc_ends_one_in_the_foreground() {
    let agent = Agent::new("");
    let mut terminal = Terminal::open(&agent.home, "mw ask go; read");
    agent.model.next().call("subagent", json!({"task": "link"}));
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.see_all(&["[n]o", "A subagent asks"]);
    terminal.type_in("y\r");
    let _unanswered = agent.model.next();
    assert!(agent.home.work.join("b").is_symlink());
    terminal.type_in("\x1b");
    assert_fields!(agent.home.json(&["wait", "j1"])[0], {"stopped_by": "agent"});
}

#[test]
fn five_run_at_once_at_most() {
    let agent = Agent::new(FULL);
    let (_client, mut parent) = agent.ask("go");
    let mut children = Vec::new();
    for _ in 0..5 {
        parent.call("subagent", json!({"task": "think", "background": true}));
        let (next, child) = both(&agent);
        parent = next;
        children.push(child);
    }
    parent.call("subagent", json!({"task": "think", "background": true}));
    assert_has!(agent.model.next().news(), "5 subagents run already");
    eventually("five jobs", || {
        agent.home.json(&["status"])["jobs_running"] == 5
    });
}

#[test]
fn a_stricter_mode_holds_for_its_next_turn() {
    let agent = with_a_job_of_its_own();
    agent.home.ok(&["mode", "plan"]);
    agent.home.open_gate();
    agent
        .model
        .next()
        .call("shell", json!({"command": "touch a"}));
    assert_has!(agent.model.next().news(), "plan mode only reads");
}

#[test]
fn an_interrupt_while_it_starts_leaves_no_job_running() {
    let agent = Agent::new(FULL);
    agent.shell(["true"]);
    // Its start waits for the judge that is kept, and that one is suspended.
    let [judge] = agent.home.judges()[..] else {
        panic!("no judge is kept")
    };
    judge.signal(rustix::process::Signal::STOP).unwrap();
    let (client, exchange) = agent.ask("go");
    exchange.call("subagent", json!({"task": "build it", "background": true}));
    eventually("the call", || {
        agent.home.ok(&["history"]).contains("subagent")
    });
    agent.home.ok(&["ask", "--interrupt"]);
    client.finish();
    judge.signal(rustix::process::Signal::CONT).unwrap();
    eventually("its job to be stopped", || {
        agent.home.json(&["jobs"])[0]["state"] == "stopped"
    });
}

#[test]
fn another_jobs_notice_does_not_end_the_wait_for_it() {
    let agent = Agent::new(FULL);
    agent.start("read <gate", json!({}));
    let (_client, exchange) = agent.ask("go");
    exchange.call("subagent", json!({"task": "think"}));
    let child = agent.model.next();
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    child.say("Thought.");
    assert_has!(agent.model.next().news(), "| Thought.", "j1 exited");
}
