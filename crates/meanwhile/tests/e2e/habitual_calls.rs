//! Calls that a model writes from habit. Each works, or its error names the one change that makes it work.

use mw_testkit::{Agent, FULL, Home, Mcp, assert_has, free_port};
use serde_json::{Value, json};

/// A tool, its arguments, and a part of the result. After `!` comes a part of the error, and after `=>` the call with that change.
///
/// j1 is `done`, and has ended. j2 is `repl`, which has a terminal and runs on.
const CALLS: &str = r#"
# Claude Code: Bash, BashOutput, TaskOutput, KillShell, TaskStop and Monitor
job_start {"command": "true", "description": "Run it"} Started
job_start {"command": "true", "run_in_background": true} Started
job_start {"command": "true", "run_in_background": false, "description": "x"} Started
job_start {"command": "true", "timeout": 600000} ! `max_minutes` for the time after which the job is stopped, or `wait_seconds` => {"command": "true", "max_minutes": 10}
job_start {"command": "true", "dangerouslyDisableSandbox": true} ! leave it out => {"command": "true"}
job_output {"bash_id": "j1", "all": true} | three
job_output {"bash_id": "j1", "filter": "tw."} matching lines
job_output {"task_id": "j2", "block": false} j2 (repl)
job_output {"task_id": "j2", "block": false, "timeout": 30000} j2 (repl)
job_output {"task_id": "j1", "block": true} exited with code 0
job_output {"task_id": "j1", "block": true, "timeout": 30000} ! use `wait_seconds` => {"task_id": "j1", "block": true, "wait_seconds": 30}
job_stop {"shell_id": "j1"} j1 (done)
job_stop {"task_id": "j1"} j1 (done)
monitor {"command": "true", "description": "Errors"} will come as notices
monitor {"command": "true", "timeout_ms": 300000} ! use `max_minutes` => {"command": "true", "max_minutes": 5}
monitor {"command": "true", "persistent": true} ! set `max_minutes` => {"command": "true", "max_minutes": 480}
monitor {"task_id": "j2", "filter": "ERROR"} the lines of j2
# Codex: shell, exec_command and write_stdin
job_start {"cmd": "echo $((6 * 7))", "yield_time_ms": 60000} | 42
job_start {"cmd": "pwd", "workdir": "sub", "yield_time_ms": 60000} /work/sub
job_start {"cmd": "true", "max_output_tokens": 2000, "login": false} Started
job_start {"cmd": "true", "tty": true, "justification": "Build", "prefix_rule": ["make"]} Started
job_start {"command": ["bash", "-lc", "echo a | tr a b"], "wait_seconds": 60} | b
job_start {"command": ["echo", "$HOME; b"], "wait_seconds": 60} | $HOME; b
job_start {"command": "true", "timeout_ms": 10000} ! more than one meaning => {"command": "true", "wait_seconds": 10}
job_start {"cmd": "true", "shell": "zsh"} ! leave it out => {"cmd": "true"}
job_start {"cmd": "true", "sandbox_permissions": "require_escalated"} ! leave it out => {"cmd": "true"}
job_input {"session_id": 2, "chars": "hello\n", "yield_time_ms": 250} | got hello
job_output {"session_id": 2, "yield_time_ms": 1} j2 (repl)
job_wait {"session_id": 1, "timeout_ms": 60000} exited with code 0
# Gemini CLI: run_shell_command and read_background_output
job_start {"command": "pwd", "dir_path": "sub", "wait_seconds": 60} /work/sub
job_start {"command": "true", "directory": "sub", "description": "x"} /work/sub
job_start {"command": "true", "is_background": true} Started
job_start {"command": "true", "is_background": "true", "directory": ""} Started
job_output {"id": "j1", "lines": 1} Left out
job_output {"pid": 4321, "lines": 1} ! name the job by its id => {"id": "j1", "lines": 1}
job_stop {"pid": 4321} ! name the job by its id => {"id": "j1"}
# opencode and pi: bash
job_start {"command": "true", "workdir": "~/work/sub", "description": "x"} /work/sub"
job_start {"command": "true", "cwd": "~"} Started
job_start {"command": "true", "timeout": 120} ! `wait_seconds` for how long this call waits => {"command": "true", "wait_seconds": 120}
job_start {"command": "true", "timeout": null, "workdir": null} Started
job_start {"command": "true", "cwd": "sub", "workdir": "sub"} /work/sub"
job_start {"command": "true", "cwd": "sub", "workdir": "/"} ! give only `cwd` => {"command": "true", "cwd": "sub"}
# Any of them, guessing at ours
job_start {"command": "true", "background": true} Started
job_start {"command": "echo now", "timeout_seconds": 60} | now
job_start {"command": "true", "max_minutes": "5"} Time limit 5m
job_start {"command": "true", "max_minutes": "2h"} Time limit 2h
job_start {"command": "true", "watch": "error|warn"} Started
job_start {"command": "true", "watch": {"regex": "error", "max_wakes": "2"}} Started
job_start {"command": "echo Listening", "ready": "Listening"} Ready: there is a line
job_start {"command": "echo Listening", "ready": {"pattern": "Listening"}} Ready: there is a line
job_start {"command": "python3 -m http.server -b 127.0.0.1 $P", "name": "web", "service": "true", "ready": {"url": "http://localhost:$P"}} Ready: there is a 2xx or 3xx response
job_start {"command": "true", "ready": "http://localhost:$P/"} without a 2xx or 3xx response
job_start {"command": "true", "ready": $P} without a listener
job_start {"command": "true", "ready": "$P"} without a listener
job_start {"command": "true", "ready": "{\"port\": \"$P\"}"} without a listener
job_start {"command": "echo $A", "env": {"A": 1}, "wait_seconds": "60"} | 1
job_start {"command": "echo $A", "env": "A=b", "wait_seconds": "1m"} | b
job_start {"command": "true", "after": "j1"} Log:
job_start {"command": "true", "after": [1], "name": 7} (7)
job_start {"command": "true", "cmd": "false"} ! give only `command` => {"command": "true"}
job_start {"comand": "true"} ! use `command` => {"command": "true"}
job_wait {"id": "j1"} j1 (done)
job_wait {"job_id": "j1", "wait_seconds": 60} j1 (done)
job_wait {"ids": "done"} j1 (done)
job_wait {"name": "done", "timeout": "30s"} j1 (done)
job_wait {"ids": [1, "1"], "timeout_seconds": "60"} j1 (done)
job_wait {"job_ids": "[\"j1\"]"} j1 (done)
job_wait {"id": "j1", "timeout": 60} ! use `timeout_seconds` => {"id": "j1", "timeout_seconds": 60}
job_wait {"id": "j1", "pattern": "two", "new": "false"} | two
job_wait {"id": "web", "url": "http://localhost:$P"} Ready: there is a 2xx or 3xx response
job_wait {"id": "web", "port": "$P"} Ready: there is a listener
job_output {"job_id": 1, "tail": "2"} | two
job_output {"ids": ["j1"], "tail": 2.0} | two
job_output {"name": "done", "timeout_seconds": 0} j1 (done)
job_output {"job": "1", "pattern": "three"} | three
job_output {"ids": ["j1", "j2"]} j2 got hello
job_output {"id": "j1", "tail": 1, "timestamps": true, "since": 0} j1 three
job_output {"id": "j1", "grep": "TWO", "ignore_case": true} ! begin the regex with (?i) => {"id": "j1", "grep": "(?i)TWO"}
job_restart {"ids": ["j1", "j2"]} ! call it once for each => {"ids": ["j3"]}
job_start {"command": "echo", "args": ["a"]} ! put them into `command` => {"command": "echo a"}
job_update {"id": "j2", "limit": "+30m"} ! use `add_minutes` => {"id": "j2", "add_minutes": 30}
job_control {"id": "j2", "action": "resume"} j2 (repl)
job_input {"id": "repl", "input": "again"} | got again
job_input {"job_id": 2, "text": 5} | got 5
job_list {"all": "true", "description": "List"} j2 (repl)
job_update {"job_id": "j2", "add_minutes": "30"} in all
job_update {"name": "repl", "max_minutes": "3h"} of 3h in all
job_control {"job_id": 2, "action": "signal", "signal": 28} The signal was sent
job_restart {"job_id": 1, "timeout_seconds": 60} | three
job_stop {"id": "web", "signal": "KILL"} ! `now` kills at once => {"id": "j1", "now": true}
job_stop {"ids": ["web", 2], "force": true} j2 (repl) was stopped
stack {"action": "up", "services": "api", "timeout_seconds": 60} api
"#;

fn split(row: &str) -> (Value, &str) {
    let mut values = serde_json::Deserializer::from_str(row).into_iter();
    (
        values.next().unwrap().unwrap(),
        row[values.byte_offset()..].trim(),
    )
}

#[test]
fn each_habitual_call_works_or_its_error_names_the_change() {
    let home = Home::with_config("[jobs]\nmax_running = 64\n");
    home.write("sub/file", "");
    home.write("Procfile", "api: sleep 300\n");
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text(
        "job_start",
        json!({"command": "echo one; echo two; echo three", "name": "done", "wait_seconds": 60}),
    );
    mcp.text("job_start", json!({"command": "while read -r line; do echo got $line; done", "name": "repl", "tty": true, "wait_seconds": 60}));
    let calls = CALLS.replace("$P", &free_port());
    let rows: Vec<&str> = calls
        .lines()
        .filter(|row| !row.is_empty() && !row.starts_with('#'))
        .collect();
    assert!(rows.len() >= 60);
    for row in rows {
        let (tool, rest) = row.split_once(' ').unwrap();
        let (arguments, expected) = split(rest);
        // A notice would end a wait early, and its text could pass for a result.
        home.ok(&[
            "notices",
            "--conversation",
            &format!("test-host:{}", home.work.display()),
        ]);
        let result = mcp.call(tool, arguments);
        let text = result["content"][0]["text"].as_str().unwrap();
        let text = text.split("[meanwhile notice").next().unwrap();
        match expected
            .strip_prefix("! ")
            .map(|rest| rest.split_once(" => ").unwrap())
        {
            None => assert!(
                result["isError"] == false && text.contains(expected),
                "{row}\n{text}"
            ),
            Some((advice, changed)) => {
                assert!(
                    result["isError"] == true && text.contains(advice),
                    "{row}\n{text}"
                );
                mcp.text(tool, split(changed).0);
            }
        }
    }
}

#[test]
fn our_own_agent_takes_them_too() {
    let agent = Agent::new(FULL);
    agent.home.write("notes", "old\n");
    let results = agent.turn(&[
        (
            "shell",
            json!({"cmd": "echo one", "description": "Greet", "wait_seconds": "60"}),
        ),
        (
            "shell",
            json!({"command": "sleep 300", "run_in_background": true}),
        ),
        ("shell", json!({"command": "true", "timeout": 5000})),
        ("shell", json!({"command": "true", "workdir": "/"})),
        ("job_stop", json!({"job_id": 1, "force": true})),
        ("read_file", json!({"file_path": "notes"})),
        (
            "edit_file",
            json!({"filePath": "notes", "oldString": "old", "newString": "new"}),
        ),
    ]);
    for (result, expected) in results.iter().zip([
        "| one",
        "Started j1",
        "`timeout_seconds`",
        "begin the command with `cd`",
        "was stopped",
        "old",
    ]) {
        assert_has!(result, expected);
    }
    assert_eq!(agent.home.read("notes"), "new\n");
    assert_has!(agent.home.ok(&["history"]), "echo one");
}

#[test]
fn a_host_that_shows_the_structured_content_gets_at_most_twice_the_text() {
    let home = Home::new();
    for host in ["claude", "codex"] {
        let mut mcp = Mcp::connect(&home, &["--host", host]);
        let started = mcp.call(
            "job_start",
            json!({"command": "echo '\"'; sleep 300", "name": "a"}),
        );
        assert_eq!(started["structuredContent"]["job"]["state"], "running");
        let others = [
            ("job_list", json!({})),
            ("job_output", json!({"id": "a"})),
            ("queue", json!({})),
            ("job_stop", json!({"id": "a"})),
        ];
        for result in [started]
            .into_iter()
            .chain(others.map(|(tool, arguments)| mcp.call(tool, arguments)))
        {
            let (text, shown) = (
                result["content"][0]["text"].as_str().unwrap(),
                &result["structuredContent"],
            );
            assert!(
                shown.is_null()
                    || (shown["text"] == text && shown.to_string().len() <= 2 * text.len()),
                "{result}"
            );
        }
    }
}
