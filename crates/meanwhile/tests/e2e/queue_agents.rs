//! Queues, retries and limits, as agents have them.

use mw_testkit::{Agent, FULL, Home, Mcp, assert_fields, assert_has};
use serde_json::json;

#[test]
fn the_tools_queue_chain_retry_and_steer() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text("job_start", json!({"command": "read <gate", "queue": "db", "name": "first", "memory": "1G", "pids": 100}));
    let flaky = json!({"command": "test -e seen || ! touch seen", "queue": "db", "retry": 2, "retry_delay": "0.01s"});
    assert_has!(
        mcp.text("job_start", flaky),
        "j2 is queued: 1st in db, behind j1 (first)"
    );
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": "echo last", "after": ["j2"]})
        ),
        "j3 is queued: after j2"
    );
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": "echo now", "in": "1h", "every": "", "cpus": 0})
        ),
        "j4 is queued: starts in"
    );
    assert_has!(
        mcp.text("queue", json!({})),
        "db: 1 of 1 slot in use, 1 waiting",
        "In no queue: 2 waiting"
    );
    assert_has!(
        mcp.text("job_control", json!({"id": "first", "action": "pause"})),
        "j1 (first) is paused"
    );
    assert_has!(
        mcp.error("job_control", json!({"id": "first", "action": "signal"})),
        "`signal` is missing"
    );

    let mut other = Mcp::connect(&home, &["--conversation", "k", "--sandbox"]);
    assert_has!(
        other.error("job_control", json!({"id": "j4", "action": "start"})),
        "another conversation"
    );
    assert_has!(
        other.error("queue", json!({"name": "db", "slots": 9})),
        "cannot change a queue"
    );

    other.text(
        "job_start",
        json!({"command": "true", "queue": "db", "name": "mine"}),
    );
    assert_has!(
        other.error("job_control", json!({"id": "mine", "action": "start"})),
        "cannot skip or hold up"
    );
    other.text("job_stop", json!({"id": "mine"}));

    mcp.text("queue", json!({"name": "db", "slots": 2}));
    home.ok(&["wait", "j3"]);
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j2", "j3"]})),
        "passed only on a retry",
        "| last"
    );
    mcp.text("job_control", json!({"id": "j4", "action": "start"}));
    assert_has!(mcp.text("job_wait", json!({"ids": ["j4"]})), "| now");
}

#[test]
fn with_auto_an_agents_build_goes_to_heavy_and_a_persons_does_not() {
    let home = Home::with_config("# mine\n[[queue.rules]]\ncommand = 'sh check'\nqueue = 'db'\n");
    home.write("Makefile", "all:\n\t@echo built\n");
    let queue_of = |options: &[&str], line: &str| home.finish(options, line)["queue"].clone();
    let agent = ["--conversation", "k"];
    assert_eq!(queue_of(&agent, "make"), json!(null));
    home.ok(&["setup", "codex", "--yes", "--auto-queue"]);
    assert_has!(
        std::fs::read_to_string(home.root.join("config/config.toml")).unwrap(),
        "# mine",
        "auto = true"
    );
    assert_eq!(
        [
            queue_of(&agent, "make"),
            queue_of(&agent, "sh check"),
            queue_of(&agent, "ls"),
            queue_of(&[], "make")
        ],
        [json!("heavy"), json!("db"), json!(null), json!(null)]
    );
}

#[test]
fn our_agents_foreground_build_takes_its_turn_and_a_queued_job_wakes_it() {
    let agent = Agent::new(&format!("{FULL}\n[queue]\nauto = true\n"));
    agent.home.write("Makefile", "all:\n\t@echo built\n");
    let results = agent.turn(&[
        ("shell", json!({"command": "make"})),
        ("shell", json!({"command": "echo later", "in": "1h"})),
        ("queue", json!({})),
    ]);
    assert_has!(results[0], "| built");
    assert_has!(results[1], "j2 is queued", "A notice will report its end");
    assert_has!(results[2], "In no queue: 1 waiting");
    assert_fields!(agent.home.json(&["show", "j1"]), {"queue": "heavy"});
    agent.home.ok(&["start", "j2"]);
    assert_has!(agent.model.next().news(), "j2 exited with code 0");
}
