//! `mw mcp`.

use std::path::Path;

use mw_testkit::{Home, Mcp, PATH, Ran, test_tool};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

#[test]
fn the_official_python_client_comes_back_to_a_real_cargo_build() {
    let home = Home::new();
    home.write(
        "Cargo.toml",
        "[package]\nname = \"broken\"\nedition = \"2021\"\n[workspace]\n",
    );
    home.write("src/main.rs", "fn main() { let number: u32 = \"text\"; }\n");
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/reconnect.py");
    let mut client = home.command(test_tool("venv/bin/python"));
    client.arg(script).arg(format!(
        "read <gate; PATH={toolchain}:{PATH} cargo build --offline"
    ));
    let ran = Ran::from(client.output().unwrap());
    assert_eq!(ran.code, 0, "{}", ran.stderr);

    let seen: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_fields!(seen["listed_after_reconnecting"][0], {"id": "j1", "state": "running"});
    assert_fields!(seen["waited"][0], {"state": "exited", "exit_code": 101});
    assert_has!(
        seen["output"].as_str().unwrap(),
        "error[E0308]: mismatched types",
        "could not compile `broken`"
    );
}

#[test]
fn the_tools_are_small_and_carry_hints() {
    let home = Home::new();
    let listed = Mcp::connect(&home, &[]).request("tools/list", json!({}));
    assert!(
        listed.to_string().len() < 9000,
        "{} bytes",
        listed.to_string().len()
    );
    let hints = |name| {
        &listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == name)
            .unwrap()["annotations"]
    };
    assert_eq!(
        *hints("job_wait"),
        json!({"readOnlyHint": true, "destructiveHint": false})
    );
    assert_eq!(
        *hints("job_stop"),
        json!({"readOnlyHint": false, "destructiveHint": true})
    );
}

#[test]
fn a_model_reads_what_is_new_and_a_persons_read_does_not_move_its_cursor() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let started = mcp.call(
        "job_start",
        json!({"command": "echo one; read <gate; echo two", "name": "steps"}),
    );
    assert_fields!(started["structuredContent"]["job"], {"id": "j1", "started_by": "test-host", "cwd": home.work});
    assert_has!(
        started["content"][0]["text"].as_str().unwrap(),
        "j1 (steps)",
        "Time limit 1h",
        "j1.out"
    );
    assert_has!(
        mcp.text("job_output", json!({"id": "steps"})),
        "still running",
        "| one\n"
    );
    assert_has!(
        mcp.text("job_output", json!({"id": "j1", "wait_seconds": 0})),
        "No new output"
    );

    home.open_gate();
    home.ok(&["wait", "j1"]);
    home.log("j1");
    home.ok(&["daemon", "restart"]);
    let second = mcp.text("job_output", json!({"id": "j1"}));
    assert!(
        second.contains("exited with code 0") && second.ends_with(":\n| two\n"),
        "{second}"
    );
    assert_has!(
        mcp.text("job_output", json!({"id": "j1", "all": true})),
        "| one\n| two\n"
    );
    assert_has!(
        mcp.text("job_list", json!({})),
        "○ j1 (steps) exited 0",
        home.work.to_str().unwrap()
    );
}

#[test]
fn a_model_gets_at_most_32_kib_cut_in_the_middle() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    home.ok(&["wait", &home.start_k(&[], "seq -s '' 3000")]);
    let text = mcp.text(
        "job_start",
        json!({"command": "seq 200000", "wait_seconds": 60}),
    );
    assert_has!(text, "1 more notice pending");
    assert!(text.len() <= 32 << 10, "{}", text.len());
    assert_has!(text, "| 1\n", "bytes left out here", "| 200000\n");
    assert_has!(
        mcp.text("job_output", json!({"id": "j2", "tail": 1})),
        "earlier output",
        "| 200000\n"
    );
    assert_has!(
        mcp.text("job_output", json!({"id": "j2", "grep": "^77777$"})),
        "| 77775\n",
        "| 77779\n"
    );
}

#[test]
fn mistakes_get_errors_that_teach() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let others = home.start(&[], "sleep 300");
    assert_has!(
        mcp.error("job_start", json!({"commands": "true"})),
        "use `command`"
    );
    assert_has!(
        mcp.error("job_start", json!({"command": "true", "cwd": "missing"})),
        "No such file"
    );
    assert_has!(
        mcp.error("job_start", json!({"command": "true", "max_minutes": 481})),
        "jobs.max_minutes"
    );
    assert_has!(
        mcp.error("job_output", json!({"id": others, "wait_seconds": 601})),
        "between 0 and 600"
    );
    assert_has!(
        mcp.error("job_output", json!({"id": others, "tail": 2001})),
        "at most 2000"
    );
    assert_has!(mcp.error("job_wait", json!({"ids": ["j9"]})), "no job j9");
    assert_has!(
        mcp.error("job_stop", json!({"id": others})),
        "another conversation"
    );
    assert_eq!(home.json(&["jobs", "--all"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_blocked_call_sends_progress_and_cancelling_it_stops_nothing() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text("job_start", json!({"command": "sleep 300"}));
    let wait =
        json!({"name": "job_wait", "arguments": {"ids": ["j1"]}, "_meta": {"progressToken": "p"}});
    let request = mcp.send("tools/call", wait);
    assert_eq!(mcp.receive()["params"]["progressToken"], "p");
    mcp.notify("notifications/cancelled", json!({"requestId": request}));
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"], "timeout_seconds": 0.1})),
        "timed out",
        "still running"
    );
    assert_fields!(mcp.call("job_stop", json!({"id": "j1"}))["structuredContent"]["job"], {"stopped_by": "agent"});
}

#[test]
fn the_conversation_is_the_option_else_the_hosts_id_else_host_and_directory() {
    let home = Home::new();
    let conversation = |options: &[&str], meta: Value| {
        let call = json!({"name": "job_start", "arguments": {"command": "true"}, "_meta": meta});
        Mcp::connect(&home, options).request("tools/call", call)["structuredContent"]["job"]["conversation"].take()
    };
    assert_eq!(
        conversation(&["--conversation", "mine"], json!({"threadId": "t1"})),
        "mine"
    );
    assert_eq!(conversation(&[], json!({"threadId": "t1"})), "t1");
    assert_eq!(
        conversation(&[], json!({})),
        format!("test-host:{}", home.work.display())
    );
}

#[test]
fn a_conversations_jobs_end_with_its_last_server_and_no_others_do() {
    let home = Home::new();
    let start = |key, lifetime| {
        let mut mcp = Mcp::connect(&home, &["--conversation", key]);
        mcp.text(
            "job_start",
            json!({"command": "sleep 300", "lifetime": lifetime}),
        );
    };
    start("returns", "conversation");
    let _returned = Mcp::connect(&home, &["--conversation", "returns"]);
    start("leaves", "daemon");
    start("leaves", "conversation");
    home.kill_daemon();
    assert_eq!(home.json(&["wait", "j3"])[0]["stopped_by"], "conversation");
    assert_eq!(home.json(&["status"])["jobs_running"], 2);
}
