//! Watches and monitors.

use mw_testkit::assert_has;
use mw_testkit::{Home, Mcp, eventually};
use serde_json::json;

#[test]
fn programs_that_buffer_on_a_pipe_are_heard_at_once() {
    let home = Home::new();
    home.start_k(
        &["--watch", "ready"],
        r#"python3 -E -c 'import time; print("ready"); time.sleep(999)'"#,
    );
    assert_has!(
        home.notice("lines"),
        "the watch \"ready\"",
        "| ready\n",
        "No more notices"
    );
    home.start_k(&["--monitor"], "(echo ERROR x; sleep 999) | grep ERROR");
    assert_has!(home.notice("lines"), "the monitor", "| ERROR x\n");
}

#[test]
fn a_watch_sees_clean_text_and_an_unfinished_line_once() {
    let home = Home::new();
    home.start_k(
        &["--monitor=^Go on"],
        r"printf '\e[1mGo\e[0m on? '; read <gate; echo yes",
    );
    assert_has!(home.notice("lines"), "| Go on? \n");
    home.open_gate();
    home.notice("ended");
}

#[test]
fn one_line_in_a_flood_raises_its_notice_with_or_without_a_daemon() {
    for daemon_is_down in [false, true] {
        let home = Home::new();
        let line = "read <gate; yes | head -c 16M; echo the NEEDLE; yes | head -c 16M";
        let job = home.start_k(&["--watch", "NEEDLE$"], line);
        let keeper = home.keeper(&job);
        if daemon_is_down {
            home.kill_daemon();
        }
        home.open_gate();
        eventually("the flood to end", || !keeper.is_alive());
        home.ok(&["wait", &job]);
        let notices = home.notices(&[]);
        assert_eq!(
            notices
                .iter()
                .map(|notice| &notice["kind"])
                .collect::<Vec<_>>(),
            ["lines", "ended"]
        );
        assert_has!(
            notices[0]["text"].as_str().unwrap(),
            "1 watched line",
            "| the NEEDLE\n"
        );
    }
}

#[test]
fn an_endless_line_costs_a_watch_no_memory() {
    let home = Home::new();
    let job = home.start_k(
        &["--watch", "END"],
        r"echo up; read <gate; head -c 64M /dev/zero | tr '\0' x; echo; echo END; sleep 300",
    );
    home.await_output(&job, "up");
    let keeper = procfs::process::Process::new(home.keeper(&job).pid as i32).unwrap();
    let peak_kib = || keeper.status().unwrap().vmhwm.unwrap();
    let before = peak_kib();
    home.open_gate();
    assert_eq!(home.notices(&["--wait", "60"]).len(), 1);
    assert!(
        peak_kib() < before + 2048,
        "{before} KiB became {} KiB",
        peak_kib()
    );
}

#[test]
fn a_watch_stops_at_its_cap_also_across_a_restart() {
    let home = Home::new();
    let job = home.start_k(
        &["--watch", "ERR", "--max-wakes", "99"],
        "for i in 1 2 3 4; do echo ERR $i; read <gate; done; echo ERR 5",
    );
    for round in 1..=3 {
        let text = home.notice("lines");
        assert_eq!(
            (
                text.contains(&format!("| ERR {round}\n")),
                text.contains("No more notices")
            ),
            (true, round == 3),
            "{text}"
        );
        home.kill_daemon();
        home.open_gate();
    }
    home.await_output(&job, "ERR 4");
    home.open_gate();
    home.notice("ended");
}

#[test]
fn undelivered_lines_merge_into_the_first_ten_the_last_ten_and_a_count() {
    let home = Home::new();
    let job = home.start_k(
        &["--monitor"],
        "seq 15; echo; read <gate; seq 16 50; sleep 300",
    );
    let first = home.notices(&["--peek", "--wait", "60"]);
    home.await_output(&job, "15\n");
    home.open_gate();
    eventually("the merge", || {
        home.notices(&["--peek"])[0]["summary"]
            .as_str()
            .unwrap()
            .contains("50 watched lines")
    });
    assert_has!(
        home.notice("lines"),
        first[0]["id"].as_str().unwrap(),
        ":\n| 1\n",
        "| 10\n(30 lines left out)\n| 41\n",
        "| 50\n"
    );
}

#[test]
fn a_loud_monitor_is_muted_and_its_job_runs_on() {
    let home = Home::new();
    let job = home.start_k(&["--monitor"], "seq 1000; read <gate; seq 5");
    eventually("the muting", || {
        home.notices(&["--peek"])
            .iter()
            .any(|notice| notice["text"].as_str().unwrap().contains("is muted"))
    });
    assert_has!(home.notice("lines"), "120 watched lines");
    home.open_gate();
    home.ok(&["wait", &job]);
    assert_has!(
        home.ok(&["notices", "--conversation", "k"]),
        "skipped 885 lines",
        "exited with code 0"
    );
}

#[test]
fn watches_and_monitors_can_be_added_to_a_running_job() {
    let home = Home::new();
    let job = home.start_k(
        &[],
        "echo one; read <gate; echo two; sleep 0.1; read <gate; echo three; echo four; sleep 300",
    );
    home.await_output(&job, "one");
    home.ok(&["watch", &job, "one|two"]);
    home.open_gate();
    assert_has!(home.notice("lines"), "1 watched line", "| two\n");
    Mcp::connect(&home, &["--conversation", "k"])
        .text("monitor", json!({"id": job, "pattern": "r$"}));
    home.open_gate();
    assert_has!(home.notice("lines"), "1 watched line", "| four\n");

    for _ in 1..8 {
        home.ok(&["watch", &job, "never"]);
    }
    home.fails(&["watch", &job, "never"], 1, "at most 8");
    home.ok(&["stop", &job]);
    home.fails(&["watch", &job, "never"], 1, "too late");
}

#[test]
fn the_tools_start_watches_and_monitors() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    mcp.text(
        "job_start",
        json!({"command": "read <gate; echo up; sleep 300", "watch": {"pattern": "up"}}),
    );
    home.open_gate();
    assert_has!(home.notice("lines"), "j1", "| up\n");
    mcp.text(
        "monitor",
        json!({"command": "read <gate; echo event; sleep 300", "max_minutes": 5}),
    );
    home.open_gate();
    assert_has!(home.notice("lines"), "j2", "| event\n");
    assert_has!(
        mcp.error("monitor", json!({"command": "true", "id": "j1"})),
        "either"
    );
}

#[test]
fn a_bad_or_oversized_regex_is_refused_before_the_job_starts() {
    let home = Home::new();
    for (pattern, cause) in [
        ("(", "unclosed group"),
        (&*"a".repeat(201), "limit of 200"),
        (r"\w{99}", "too large"),
    ] {
        for option in ["--watch", "--monitor", "--ready-line"] {
            home.fails(
                &["run", &format!("{option}={pattern}"), "touch", "ran"],
                1,
                cause,
            );
        }
    }
    home.fails(
        &[&["run"], &["--watch=a"; 9][..], &["touch", "ran"]].concat(),
        1,
        "at most 8",
    );
    assert!(!home.work.join("ran").exists());
    assert_eq!(home.start(&[], "true"), "j1");
}
