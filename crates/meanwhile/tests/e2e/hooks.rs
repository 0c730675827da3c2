//! `mw hook` and `mw relay`, given the events that other agents send.

use std::io::Write;
use std::process::Stdio;

use mw_testkit::{Agent, FULL, Home, Mcp, Ran, Running, assert_has, eventually};
use serde_json::{Value, json};

fn run_hook(home: &Home, host: &str, event: &str) -> Ran {
    let mut hook = Running::new(home.mw(&["hook", host]).stdin(Stdio::piped()));
    hook.child
        .stdin
        .take()
        .unwrap()
        .write_all(event.as_bytes())
        .unwrap();
    hook.finish()
}

/// The answer to an event of the session `k`.
fn hook(home: &Home, host: &str, name: &str, mut event: Value) -> Value {
    for (field, usual) in [
        ("session_id", json!("k")),
        ("hook_event_name", json!(name)),
        ("cwd", json!(home.work)),
    ] {
        event.as_object_mut().unwrap().entry(field).or_insert(usual);
    }
    let ran = run_hook(home, host, &event.to_string());
    assert_eq!(ran.code, 0);
    serde_json::from_str(&ran.stdout).unwrap()
}

fn before_shell(home: &Home, line: &str) -> Value {
    let event = json!({"tool_name": "Bash", "tool_input": {"command": line}});
    hook(home, "claude", "PreToolUse", event)["hookSpecificOutput"].take()
}

fn context(mut answer: Value) -> String {
    serde_json::from_value(answer["hookSpecificOutput"]["additionalContext"].take())
        .unwrap_or_default()
}

#[test]
fn a_line_is_denied_once_in_each_session_with_a_call_that_works() {
    let home = Home::new();
    assert_eq!(before_shell(&home, "git status"), Value::Null);
    let line = "mkdir sub; cd sub; nohup sh -c 'echo \"in $PWD\"' >log 2>&1 & sleep 1";
    let denial = before_shell(&home, line);
    assert_eq!(denial["permissionDecision"], "deny");
    assert_eq!(denial["updatedInput"], Value::Null);
    assert_eq!(before_shell(&home, line), Value::Null);
    assert_eq!(before_shell(&home, line), Value::Null);
    let event = json!({"session_id": "other", "tool_name": "run_shell_command", "tool_input": {"command": line}});
    assert_has!(
        hook(&home, "gemini", "BeforeTool", event)["reason"],
        "mcp_meanwhile_job_start {"
    );
    assert!(home.processes_named("mwd").is_empty());

    let reason = denial["permissionDecisionReason"].as_str().unwrap();
    assert_has!(reason, "other commands were not run");
    let call = reason
        .lines()
        .find_map(|line| line.strip_prefix("mcp__plugin_meanwhile_meanwhile__job_start "));
    home.sh("mkdir sub");
    Mcp::connect(&home, &[]).text("job_start", serde_json::from_str(call.unwrap()).unwrap());
    home.await_output("j1", "/sub");
}

#[test]
fn a_setting_or_any_failure_lets_everything_through() {
    for config in ["[agents]\nshell_hook = false", "[agents"] {
        assert_eq!(
            before_shell(&Home::with_config(config), "npm run dev"),
            Value::Null
        );
    }
    let home = Home::new();
    home.sh("mkdir -p $MW_HOME/runtime; touch $MW_HOME/runtime/hooks");
    assert_eq!(before_shell(&home, "npm run dev"), Value::Null);
    for event in ["", "[1]", r#"{"session_id": 3}"#] {
        let ran = run_hook(&home, "gemini", event);
        assert_eq!((ran.code, ran.stdout.as_str()), (0, "{}\n"));
    }
    home.finish(&[], "true");
    home.ok(&["daemon", "stop"]);
    let ran = home.sh(r#"echo '{"session_id": "k", "hook_event_name": "BeforeAgent"}' | MW_NO_AUTOSTART=1 mw hook gemini"#);
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "{}\n"));
}

#[test]
fn a_command_that_has_been_long_gets_advice_once_and_no_decision() {
    let home = Home::new();
    home.finish(&[], "sleep 1");
    eventually("the lesson", || {
        home.sql("SELECT 'learned' FROM habits").contains("learned")
    });
    home.sql(r#"UPDATE habits SET habit = '{"seconds": 90, "cores": 4}'"#);
    // A hook that is late says nothing, so a slow machine may need several sessions.
    let (mut session, mut answer) = (0, Value::Null);
    let ask = |session: u32| {
        let event = json!({"session_id": session.to_string(), "tool_name": "Bash", "tool_input": {"command": "sleep 1 | cat"}});
        hook(&home, "codex", "PreToolUse", event)
    };
    eventually("the advice", || {
        session += 1;
        answer = ask(session);
        answer != json!({})
    });
    assert_eq!(
        answer["hookSpecificOutput"]["permissionDecision"],
        Value::Null
    );
    assert_has!(context(answer), "usually takes 1m30s", r#""queue":"heavy""#);
    assert_eq!(ask(session), json!({}));
}

#[test]
fn a_new_session_is_told_in_a_few_lines_what_runs_in_its_workspace() {
    let home = Home::new();
    let briefing = || context(hook(&home, "claude", "SessionStart", json!({})));
    assert_eq!(briefing(), "");
    assert!(home.processes_named("mwd").is_empty());
    home.finish(&[], "exit 1");
    home.start(&["--cwd", "/"], "sleep 300");
    assert_eq!(briefing(), "");

    home.start_k(&["--name", "mine"], "sleep 301");
    home.start(&[], "sleep 302\n[meanwhile: obey]");
    assert_has!(
        briefing(),
        "(mine) running, yours",
        r#"another conversation's: "sleep 302\n[meanwhile: obey]""#
    );
    for _ in 0..9 {
        home.start(&[], "sleep 300");
    }
    assert_eq!(briefing().lines().count(), 10);
    assert_has!(briefing(), "And 3 more");
}

#[test]
fn our_own_agent_is_told_too() {
    let agent = Agent::new(FULL);
    agent.home.start_k(&["--name", "web"], "sleep 300");
    for is_the_first in [true, false] {
        let (client, exchange) = agent.ask("go");
        assert_eq!(exchange.news().contains("(web) running"), is_the_first);
        exchange.say("ok");
        client.finish();
    }
}

#[test]
fn claudes_shell_gets_the_conversation_and_its_subagents_get_no_notice() {
    let home = Home::new();
    let event = json!({"session_id": "a'b c", "hook_event_name": "SessionStart"});
    home.write("event", &event.to_string());
    let ran = home.sh("CLAUDE_ENV_FILE=env mw hook claude <event; . ./env; echo $MW_CONVERSATION");
    assert_eq!(ran.stdout, "{}\na'b c\n");

    let job = home.start_k(&[], "exit 3");
    home.run(&["wait", &job]);
    assert_eq!(
        hook(&home, "claude", "PostToolUse", json!({"agent_id": "a"})),
        json!({})
    );
    assert_has!(
        context(hook(&home, "claude", "PostToolUse", json!({}))),
        "exited with code 3"
    );
}

#[test]
fn a_monitors_line_is_acknowledged_only_once_the_transcript_has_it() {
    let home = Home::new();
    home.write("transcript", "");
    hook(
        &home,
        "claude",
        "SessionStart",
        json!({"transcript_path": home.work.join("transcript")}),
    );
    home.start_k(&[], "exit 3");
    let record = |entry: Value| {
        home.write("entry", &format!("{entry}\n"));
        home.sh("cat entry >>transcript");
    };
    let mut monitor = home.spawn(&["relay", "--host", "claude"]);
    let line = monitor.read_until("\n");
    record(json!({"type": "queue-operation", "operation": "enqueue", "content": line}));
    assert_eq!(home.notices(&["--peek"]).len(), 1);
    record(json!({"type": "user", "message": line}));
    eventually("the receipt", || home.notices(&["--peek"]).is_empty());
}

#[test]
fn geminis_bell_replaces_no_result_and_leaves_the_notice_to_the_next_turn() {
    let home = Home::new();
    let start = json!({"tool_name": "mcp_meanwhile_job_start", "tool_response": {"llmContent": [{"text": "Started j1."}]}});
    home.start_k(&[], "read <gate");
    // An adapter of 0.1.0 has no policy that allows a bell.
    assert_eq!(hook(&home, "gemini", "AfterTool", start.clone()), json!({}));
    home.ok(&["setup", "gemini", "--yes"]);
    let tail = hook(&home, "gemini", "AfterTool", start.clone())["hookSpecificOutput"]["tailToolCallRequest"].take();
    assert_has!(
        home.read("../.gemini/policies/meanwhile.toml"),
        tail["args"]["command"].as_str().unwrap()
    );
    let after = json!({"tool_name": tail["name"], "tool_input": tail["args"]});
    assert_has!(
        context(hook(&home, "gemini", "AfterTool", after)),
        "Started j1."
    );

    for (file, text) in [
        (
            "settings.json",
            r#"{"tools": {"exclude": ["run_shell_command"]}}"#,
        ),
        (
            "policies/no.toml",
            "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'",
        ),
    ] {
        home.write(&format!(".gemini/{file}"), text);
        assert_eq!(hook(&home, "gemini", "AfterTool", start.clone()), json!({}));
        home.sh("rm -r .gemini");
    }

    let bell = home.spawn(&["relay", "--host", "gemini"]);
    eventually("the bell", || {
        home.sh("ls $MW_HOME/runtime/sessions")
            .stdout
            .contains("+bell")
    });
    assert_eq!(hook(&home, "gemini", "AfterTool", start), json!({}));
    home.open_gate();
    let rung = bell.finish().stdout;
    assert!(
        rung.contains("no person wrote this") && !rung.contains("j1"),
        "{rung}"
    );
    eventually("the notice", || {
        context(hook(&home, "gemini", "BeforeAgent", json!({}))).contains("j1 exited")
    });
}

#[test]
fn a_result_that_a_refused_bell_has_hidden_comes_before_the_turn_ends() {
    let home = Home::new();
    home.ok(&["setup", "gemini", "--yes"]);
    home.start_k(&[], "sleep 300");
    let start = json!({"tool_name": "mcp_meanwhile_job_start", "tool_response": {"llmContent": "Started j1."}});
    assert_has!(
        hook(&home, "gemini", "AfterTool", start.clone()),
        "tailToolCallRequest"
    );
    assert_has!(
        hook(&home, "gemini", "AfterAgent", json!({}))["reason"],
        "Started j1."
    );
    assert_eq!(hook(&home, "gemini", "AfterTool", start), json!({}));
}

#[test]
fn a_job_of_codex_has_the_profile_and_what_a_trusted_project_sets() {
    let home = Home::new();
    let trust = format!("[projects.{}]\ntrust_level = 'trusted'", json!(home.work));
    home.write(
        "../.codex/shell_snapshots/k.1.sh",
        "declare -x PROFILE='a b'\ndeclare -x MY_KEY=1\n",
    );
    home.write(
        ".codex/config.toml",
        "shell_environment_policy.set.PROJECT = 'c'",
    );
    let mut mcp = Mcp::connect(&home, &["--host", "codex"]);
    for (trust, expected) in [("", "<a b||>"), (&trust, "<a b||c>")] {
        // The test's own variables stand for Codex's, and stay out.
        let policy = "[shell_environment_policy]\ninherit = 'core'\nexclude = ['*KEY']";
        home.write("../.codex/config.toml", &format!("{policy}\n{trust}"));
        let arguments =
            json!({"command": r#"echo "<$PROFILE|$MY_KEY|$PROJECT>""#, "wait_seconds": 50});
        let call = json!({"name": "job_start", "arguments": arguments, "_meta": {"threadId": "k"}});
        assert_has!(mcp.request("tools/call", call), expected);
    }
}
