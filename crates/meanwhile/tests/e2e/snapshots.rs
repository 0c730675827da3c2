//! Whole outputs, compared with the files in `snapshots/`, so that no change to them goes unseen.

use std::fmt::Write;

use mw_testkit::{Agent, FULL, Home, Mcp, Provider, Reply, Terminal, assert_has};
use serde_json::json;

/// What differs from run to run, each with what stands for it.
const FILTERS: [(&str, &str); 10] = [
    (r"\d{4}-\d\d-\d\d(T[\d:.]+Z| [\d:]{8} \w+)?", "[time]"),
    (r"(after|for) \d[\d.hms]*", "$1 [duration]"),
    (r"\b\d+\.\d+s\b|\b\d+s\b", "[duration]"),
    (r#"([Pp]id"?:?\s+)\d+"#, "$1[pid]"),
    (r#"("prompt_cache_key": )"\w+""#, "$1[key]"),
    (r#"("duration_\w+": )[\d.e-]+"#, "$1[duration]"),
    (
        r#"("(?:peak_memory_bytes|cpu_seconds)": )[\d.e-]+"#,
        "$1[used]",
    ),
    (r"\w+ left,", "[duration] left,"),
    (r"(_|fn)\d{8}", "${1}[number]"),
    // A table's columns are as wide as its durations.
    (r"(\S)  +", "$1  "),
];

#[track_caller]
fn assert_snapshot(name: &str, home: &Home, text: &str) {
    let text = text.replace(home.base().to_str().unwrap(), "[home]");
    insta::with_settings!({filters => FILTERS, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn a_jobs_life_on_the_command_line() {
    let home = Home::new();
    let mut transcript = String::new();
    for line in [
        "mw run --name build -c 'read <gate; echo compiled; exit 3'",
        "mw wait build --timeout 0",
        "echo >gate; mw wait build",
        "mw logs build",
        "mw run --name dev --service --ready-line up -c 'echo up; exec sleep 300'",
        "mw run --name dev --service -c 'sleep 1'",
        "mw jobs",
        "mw stop dev",
        "mw jobs --json | python3 -m json.tool",
        "mw show nothing",
        "mw run -- no-such-program",
    ] {
        let ran = home.sh(line);
        writeln!(transcript, "$ {line}").unwrap();
        for (stream, text) in [("out", ran.stdout), ("err", ran.stderr)] {
            for line in text.lines() {
                writeln!(transcript, "{stream}| {line}").unwrap();
            }
        }
        writeln!(transcript, "status {}\n", ran.code).unwrap();
    }
    assert_snapshot("command-line", &home, &transcript);
}

#[test]
fn a_jobs_life_through_the_tools() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    let dev = json!({"command": "echo up; exec sleep 300", "name": "dev", "service": true, "ready": {"line": "up"}});
    let mut transcript = String::new();
    for (tool, arguments) in [
        ("job_start", dev),
        ("job_output", json!({"id": "dev"})),
        ("job_wait", json!({"ids": ["dev"], "timeout_seconds": 0})),
        ("job_list", json!({})),
        ("job_stop", json!({"id": "dev"})),
        ("job_stop", json!({"identity": "dev"})),
    ] {
        let result = mcp.call(tool, arguments.clone());
        let text = result["content"][0]["text"].as_str().unwrap();
        writeln!(transcript, "> {tool} {arguments}\n{text}").unwrap();
    }
    assert_snapshot("tools", &home, &transcript);
}

#[test]
fn the_request_after_a_call_on_each_api() {
    for provider in Provider::ALL {
        let agent = Agent::with(provider, FULL);
        let (client, exchange) = agent.ask("go");
        exchange.call("shell", json!({"command": "echo hello"}));
        let exchange = agent.model.next();
        let mut body = exchange.body.clone();
        // Every API has the same tools, so one snapshot has them all, and the others show one.
        if provider != Provider::Anthropic {
            let list = match provider {
                Provider::Gemini => &mut body["tools"][0]["functionDeclarations"],
                _ => &mut body["tools"],
            };
            list.as_array_mut().unwrap().drain(..10);
        }
        let request = format!("POST {}\n{body:#}", exchange.target);
        exchange.say("done");
        client.finish();
        assert_snapshot(
            &format!("request-{}", provider.name()),
            &agent.home,
            &request,
        );
    }
}

#[test]
fn a_question_on_the_screen() {
    let agent = Agent::new("[permissions]\nmode = 'manual'\n");
    agent.home.write("a.py", "x = 1\n");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let edit = json!({"path": "a.py", "old_string": "1", "new_string": "2"});
    agent.model.next().call("edit_file", edit);
    let screen = terminal.see_all(&["+x = 2", "[n]"]);
    assert_snapshot("question", &agent.home, &screen);
}

const ANSWER: &str = "It was the **mean**:\n\n```python\ndef mean(items):  # exact\n    return sum(items) / 2\n```\n\n\
    | Test | Time | Why it failed |\n|---|--:|---|\n| `test_mean` | 12 ms | The division dropped the fraction of every odd sum |\n| 名前 | 7 ms | - |\n";

#[test]
fn a_turn_at_three_widths() {
    for columns in [40, 80, 120] {
        let agent = Agent::with(
            Provider::Anthropic,
            "price = { input = 300, output = 1500 }\n",
        );
        let mut terminal = Terminal::open(&agent.home, "read; mw ask go");
        terminal.resize(columns, 60);
        terminal.type_in("\r");
        let steps = json!([{"step": "Find the cause", "status": "done"}, {"step": "Mend it", "status": "in_progress"}, {"step": "Test"}]);
        agent.model.next().reply(&Reply {
            reasoning: "**Looking for the cause**\n\nThe sum may be odd.",
            text: ANSWER.into(),
            calls: vec![
                ("plan", json!({ "steps": steps }).to_string()),
                (
                    "shell",
                    json!({"command": "seq 6; python3 -c pass"}).to_string(),
                ),
            ],
            ..Reply::default()
        });
        terminal.see("[n]o");
        terminal.type_in("y\r");
        agent
            .model
            .next()
            .call("subagent", json!({"task": "Check the other functions"}));
        agent.model.next().call("shell", json!({"command": "ls"}));
        let _unanswered = agent.model.next();
        terminal.see("call 1: shell ls");
        terminal.type_in("\x0f");
        terminal.see("| 1\n");
        terminal.type_in("draft");
        let screen = terminal.see_all(&[", draft", "waiting"]);
        let lines: Vec<&str> = screen.lines().collect();
        assert!(
            lines
                .iter()
                .all(|line| line.chars().count() <= columns.into()),
            "{screen}"
        );
        let filters = [
            (r"waiting \d+s(.*?) ──+ ", "waiting [duration]$1 ── "),
            (r"waiting \d+s(.*\))[ ─]*", "waiting [duration]$1"),
            (r"\b\d+\.\d+s", "[duration]"),
        ];
        insta::with_settings!({filters => filters, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(format!("turn-{columns}"), screen);
        });
        assert_has!(
            terminal.read_until("draft"),
            "\x1b[35mdef\x1b[0m",
            "\x1b[2m# exact"
        );
    }
}
