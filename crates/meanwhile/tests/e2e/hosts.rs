//! The adapters, against what their agents document. `scripts/agents` runs them in the real ones.

use std::io::Write;
use std::process::Stdio;

use mw_testkit::assert_has;
use mw_testkit::{Home, Running, system_program, test_tool};
use serde_json::{Value, json};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

#[test]
fn the_relay_acknowledges_only_what_was_taken() {
    let home = Home::new();
    home.start_k(&[], "echo hi");
    for (receipt, pending) in [("", 1), ("taken\n", 0)] {
        let mut relay = Running::new(
            home.mw(&["relay", "--conversation", "k"])
                .stdin(Stdio::piped()),
        );
        assert_has!(relay.read_until("}\n"), r#""ids":["n1"]"#, "| hi");
        relay
            .child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(receipt.as_bytes())
            .unwrap();
        assert_eq!(relay.finish().code, 0);
        assert_eq!(home.notices(&["--peek"]).len(), pending);
    }
}

#[test]
fn the_claude_code_plugin_keeps_to_the_documented_contract() {
    let home = Home::new();
    home.ok(&["setup", "claude", "--yes"]);
    let mut host = home.command(test_tool("venv/bin/python"));
    let ran: mw_testkit::Ran = host
        .arg(format!("{CLIENTS}/claude_contract.py"))
        .output()
        .unwrap()
        .into();
    assert_eq!(
        (ran.code, ran.stdout.as_str()),
        (0, "ok\n"),
        "{}",
        ran.stderr
    );
}

#[test]
fn geminis_hooks_deliver_a_notice_once_and_to_its_own_session() {
    let home = Home::new();
    let hook = |session: &str, event: &str| -> Value {
        let event = json!({"session_id": session, "hook_event_name": event, "cwd": "/"});
        serde_json::from_str(&home.sh(&format!("echo '{event}' | mw hook gemini")).stdout).unwrap()
    };
    assert_eq!(hook("k", "BeforeAgent"), json!({}));
    assert!(home.processes_named("mwd").is_empty());
    for (event, pointer) in [
        ("BeforeAgent", "/hookSpecificOutput/additionalContext"),
        ("AfterTool", "/hookSpecificOutput/additionalContext"),
        ("AfterAgent", "/reason"),
    ] {
        let job = home.start_k(&[], "exit 3");
        home.run(&["wait", &job]);
        assert_eq!(hook("other", event), json!({}));
        assert_has!(
            hook("k", event).pointer(pointer).unwrap(),
            format!("{job} exited with code 3")
        );
        assert_eq!(hook("k", event), json!({}));
    }
}

#[test]
fn the_official_clients_work_on_each_revision() {
    let home = Home::new();
    for revision in ["2025-06-18", "2025-11-25", "2026-07-28"] {
        let mut python = home.command(test_tool("venv/bin/python"));
        python.arg(format!("{CLIENTS}/revision.py"));
        let mut node = home.command(system_program("node"));
        node.arg(format!("{CLIENTS}/revision.cjs"))
            .env("NODE_PATH", test_tool("node_modules"));
        for mut client in [python, node] {
            let ran: mw_testkit::Ran = client.arg(revision).output().unwrap().into();
            assert_eq!(
                ran.stdout,
                format!("{revision} 12 tools, exit 3, hi, error\n"),
                "{}",
                ran.stderr
            );
        }
    }
}
