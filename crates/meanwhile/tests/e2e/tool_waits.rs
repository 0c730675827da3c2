//! What ends a model's `job_wait`: never a line that it knows, and always a notice.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Home, Mcp, Running};
use serde_json::{Value, json};

/// Like `tsc --watch`: each opening of the gate stands for an edit.
const WATCHER: &str =
    "echo Started; echo Found 0 errors; while read <gate; do echo Found $(cat count) errors; done";

fn found(more: Value) -> Value {
    let mut arguments = json!({"ids": ["j1"], "line": r"Found \d+ error"});
    arguments
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    arguments
}

fn begin(mcp: &mut Mcp, arguments: Value) -> u64 {
    mcp.send(
        "tools/call",
        json!({"name": "job_wait", "arguments": arguments}),
    )
}

#[test]
fn a_line_that_was_shown_in_any_way_does_not_match_again() {
    let ways = [
        (json!({"ready": {"line": "Found"}}), None),
        (
            json!({"watch": {"pattern": "Found"}}),
            Some(("job_wait", json!({"timeout_seconds": 0.1}))),
        ),
        (json!({}), Some(("job_wait", found(json!({}))))),
        (
            json!({}),
            Some(("job_wait", json!({"ids": ["j1"], "timeout_seconds": 0}))),
        ),
        (json!({}), Some(("job_output", json!({"id": "j1"})))),
        (
            json!({}),
            Some(("job_output", json!({"id": "j1", "tail": 1}))),
        ),
        (
            json!({}),
            Some(("job_output", json!({"id": "j1", "grep": "Found"}))),
        ),
    ];
    for (mut start, look) in ways {
        let home = Home::new();
        let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
        start["command"] = WATCHER.into();
        let mut shown = mcp.text("job_start", start.clone());
        home.await_output("j1", "0 errors");
        if start.get("watch").is_some() && !shown.contains("notice") {
            home.notices(&["--peek", "--wait", "60"]);
        }
        shown.extend(look.map(|(tool, arguments)| mcp.text(tool, arguments)));
        assert_has!(shown, "| Found 0 errors");
        home.ok(&["daemon", "restart"]);

        let stale = mcp.text("job_wait", found(json!({"timeout_seconds": 0})));
        assert_has!(
            stale,
            "timed out",
            "shown already, ",
            "before this wait began: \"Found 0 errors\""
        );
        assert_has!(
            mcp.text("job_wait", found(json!({"new": false}))),
            "Ready",
            "| Found 0 errors"
        );
        // The same text again is a new line.
        for count in ["0", "2"] {
            home.write("count", count);
            let request = begin(&mut mcp, found(json!({})));
            home.open_gate();
            assert_has!(
                mcp.result_of(request),
                "Ready",
                format!("| Found {count} errors")
            );
        }
    }
}

#[test]
fn an_earlier_line_that_was_not_shown_matches_and_is_said_to_be_earlier() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text(
        "job_start",
        json!({"command": WATCHER, "ready": {"line": "Found"}}),
    );
    let earlier = mcp.text("job_wait", json!({"ids": ["j1"], "line": "^Started"}));
    assert_has!(earlier, "| Started", "printed before this wait began");
    let mut other = Mcp::connect(&home, &["--conversation", "other"]);
    assert_has!(other.text("job_wait", found(json!({}))), "Ready");
}

#[test]
fn a_line_that_a_read_left_out_is_new_and_an_unfinished_one_that_it_showed_is_not() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let command =
        "seq 20000; echo MIDDLE; seq 20000; printf 'Found 0 errors'; read <gate; echo; echo next
        read <gate; echo Found 0 errors; sleep 300";
    mcp.text("job_start", json!({"command": command}));
    home.await_output("j1", "0 errors");
    let read = mcp.text("job_output", json!({"id": "j1"}));
    assert!(read.contains("| Found 0 errors") && !read.contains("MIDDLE"));
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"], "line": "MIDDLE"})),
        "Ready"
    );
    assert_has!(
        mcp.text("job_wait", found(json!({"timeout_seconds": 0}))),
        "shown already"
    );
    let request = begin(&mut mcp, found(json!({})));
    home.open_gate();
    home.await_output("j1", "next");
    mcp.text("job_list", json!({}));
    home.open_gate();
    assert_has!(mcp.result_of(request), "Ready");
}

#[test]
fn mw_wait_takes_an_earlier_line_unless_it_is_to_be_new() {
    let home = Home::new();
    home.start(&["--ready-line", "Found"], WATCHER);
    assert_eq!(
        home.ok(&["wait", "j1", "--line", "Found"]),
        "Found 0 errors\n"
    );
    let new = ["wait", "j1", "--line", "Found", "--new", "--timeout"];
    home.fails(
        &[&new[..], &["0"]].concat(),
        124,
        "from before this wait: \"Found 0 errors\"",
    );
    home.write("count", "3");
    let mut waiter = home.spawn(&[&new[..], &["60"]].concat());
    // Only a line that comes after the waiter has asked for the position can end it.
    mw_testkit::eventually("a new line to be taken", || {
        home.open_gate();
        waiter.child.try_wait().unwrap().is_some()
    });
    assert_eq!(waiter.finish().stdout, "Found 3 errors\n");
}

#[test]
fn a_notice_ends_a_wait_and_comes_with_its_result() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    assert_has!(mcp.text("job_wait", json!({})), "No job is running");
    let watched =
        json!({"command": "read <gate; echo FAIL; sleep 300", "watch": {"pattern": "FAIL"}});
    let dying = json!({"command": "read <gate; exit 3"});
    for (start, wait, news) in [
        (&watched, json!({"ids": ["j1"]}), "| FAIL"),
        (&dying, json!({"ids": ["j1"]}), "j2 exited with code 3"),
        (
            &dying,
            json!({"ids": ["j1"], "port": 9}),
            "j3 exited with code 3",
        ),
        (&dying, json!({"ids": []}), "j4 exited with code 3"),
    ] {
        mcp.text("job_start", start.clone());
        let request = begin(&mut mcp, wait);
        home.open_gate();
        let result = mcp.result_of(request).to_string();
        assert_has!(result, "notice came", news, "[end of notice");
    }
}

#[test]
fn a_follower_does_not_take_the_notice_from_a_waiting_model() {
    let agent = Agent::new(FULL);
    agent.start("exec sleep 300", json!({}));
    let (_client, exchange) = agent.ask("go");
    exchange.call(
        "shell",
        json!({"command": "read <gate; exit 3", "background": true}),
    );
    agent
        .model
        .next()
        .call("job_wait", json!({"ids": ["j1"], "timeout_seconds": 600}));
    mw_testkit::eventually("the wait", || {
        agent.home.ok(&["history"]).contains("job_wait")
    });
    let follower = Running::new(&mut agent.home.mw(&["notices", "--follow"]));
    follower.await_request();
    agent.home.open_gate();
    assert_has!(
        agent.model.next().news(),
        "a notice came",
        "j2 exited with code 3"
    );
}

#[test]
fn a_job_that_waits_for_input_ends_a_wait_also_after_a_restart() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let start = json!({"command": "read -p 'Go? ' answer", "tty": true, "wait_seconds": 60});
    assert_has!(mcp.text("job_start", start), "waiting for input");
    home.ok(&["daemon", "restart"]);
    let waited = mcp.text("job_wait", json!({"ids": ["j1"], "timeout_seconds": 60}));
    assert!(
        waited.contains("waiting for input") && !waited.contains("timed out"),
        "{waited}"
    );
}

#[test]
fn an_old_line_that_is_accepted_is_called_old() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    let start = json!({"command": WATCHER, "name": "tsc", "ready": {"line": "Found"}});
    assert!(
        !mcp.text("job_start", start.clone())
            .contains("before this wait")
    );
    assert_has!(
        mcp.text("job_start", start),
        "already runs",
        "printed before this wait began"
    );

    home.finish(&[], "echo Build OK; echo Build FAILED; exit 3");
    let waited = home.run(&["wait", "j2", "--line", "Build OK"]);
    assert_eq!(waited.stdout, "Build OK\n");
    assert_has!(
        waited.stderr,
        "printed before this wait began",
        "j2 exited with code 3"
    );
}
