//! Lines that cost the shell parser all its time, memory or stack, and requests that kill a daemon.

use std::os::unix::ffi::OsStrExt;

use mw_sys::process::ProcessId;
use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Home, Mcp, await_exit, eventually};
use rustix::process::Signal;
use serde_json::json;

fn nested(opening: &str, closing: &str, depth: usize) -> String {
    format!("echo {}1{}", opening.repeat(depth), closing.repeat(depth))
}

fn monsters() -> [String; 4] {
    // Each assignment doubles the value.
    let growing = format!("a=0123456789; {}", "a=$a$a; ".repeat(40));
    [
        nested("${a[", "]}", 7),
        nested("$[", "]", 8000),
        nested("\"$(echo ')' ", ")\"", 3000),
        growing,
    ]
}

fn peak_kibibytes(daemon: ProcessId) -> u64 {
    procfs::process::Process::new(daemon.pid as i32)
        .unwrap()
        .status()
        .unwrap()
        .vmhwm
        .unwrap()
}

#[test]
fn a_line_over_the_budget_is_not_understood_and_costs_the_daemon_nothing() {
    let agent = Agent::new("");
    agent.turn(&[("shell", json!({"command": "true"}))]);
    let (daemon, mut calls) = (agent.home.daemon(), Vec::new());
    let before = peak_kibibytes(daemon);
    calls.extend(monsters().map(|line| ("shell", json!({"command": line}))));
    calls.push(("shell", json!({"command": "echo judged"})));
    let client = agent.home.spawn(&["ask", "--once", "--mode", "plan", "go"]);
    let (mut results, _) = agent.turn_by(client, &calls);
    assert_has!(results.pop().unwrap(), "| judged");
    for result in results {
        assert_has!(result, "could not be parsed");
    }
    assert!(peak_kibibytes(daemon) < before + (8 << 10));
}

#[test]
fn what_is_forbidden_is_still_seen_in_such_a_line() {
    let agent = Agent::new(&format!(
        "{FULL}rules = [{{effect = 'deny', command = 'git push'}}]\n"
    ));
    let [monster, ..] = monsters();
    assert_has!(
        agent.shell([&format!("{monster}; git push")])[0],
        "a rule of the user's denies"
    );
    let start = json!({"command": format!("{monster}; sudo true")});
    assert_has!(
        Mcp::connect(&agent.home, &[]).error("job_start", start),
        "may ask for a password"
    );
}

#[test]
fn a_line_that_is_being_judged_holds_up_no_other() {
    let home = Home::new();
    let start = |line: &str| home.spawn(&["run", "--conversation", "k", "-c", line]);
    start("true").finish();
    let [judge] = home.judges()[..] else {
        panic!("no judge is kept")
    };
    judge.signal(Signal::STOP).unwrap();
    // Either may get the suspended judge.
    let mut clients = [start("echo one"), start("echo two")];
    eventually("one of them to start", || {
        let mut clients = clients.iter_mut();
        clients.any(|client| client.child.try_wait().unwrap().is_some())
    });
    assert!(judge.is_alive(), "it waited for the other line's timeout");
    judge.signal(Signal::KILL).unwrap();
    let mut ids = clients.map(|client| client.finish().stdout);
    ids.sort();
    assert_eq!(ids, ["j2\n", "j3\n"]);
}

#[test]
fn what_the_fuzzer_has_found_leaves_the_daemon_alive() {
    let home = Home::new();
    let (daemon, mut mcp) = (home.daemon(), Mcp::connect(&home, &["--sandbox"]));
    for line in include_str!("../../../mw-fuzz/slow-lines")
        .lines()
        .map(|line| serde_json::from_str::<String>(line).unwrap())
    {
        // It is judged whole, and then refused, so that it never runs.
        let start = json!({"command": format!("sudo true\n{line}")});
        assert_has!(
            mcp.error("job_start", start),
            "can never be a background job"
        );
    }
    assert!(daemon.is_alive());
}

#[test]
fn a_line_is_judged_in_a_directory_whose_name_is_not_text() {
    let home = Home::new();
    let directory = home.work.join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&directory).unwrap();
    let mut run = home.mw(&["run", "--conversation", "k", "--wait", "-c", "echo x >out"]);
    assert!(
        run.current_dir(&directory)
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn a_crash_is_logged_and_a_request_that_meets_three_is_given_up() {
    let home = Home::new();
    let job = home.start(
        &["--grace", "1h"],
        "trap 'echo asked' TERM; echo up; while :; do sleep 0.05; done",
    );
    home.await_output(&job, "up");
    let client = home.spawn(&["stop", &job]);
    for _ in 0..3 {
        let daemon = home.daemon();
        client.await_request();
        daemon.signal(Signal::SEGV).unwrap();
        await_exit(daemon);
    }
    let ran = client.finish();
    assert_has!(ran.stderr, "keeps crashing", "daemon.log");
    assert_eq!(
        home.sh("grep -c 'crashed with signal 11' $MW_HOME/state/daemon.log")
            .stdout,
        "3\n"
    );
    home.ok(&["stop", "--now", &job]);
}
