//! `--each`: one job for each line, under one id and with one notice.

use mw_testkit::{Home, Mcp, assert_fields, assert_has, eventually};
use serde_json::json;

#[test]
fn each_line_is_one_argument_and_the_set_raises_one_notice() {
    let home = Home::new();
    home.write("lines", "\u{feff}a  b\r\n\r\n$(touch made); '\"\r\nbad\r\n");
    let id = &home.start_k(
        &["--each", "lines"],
        "printf '[%s]' {} >>seen; [ {} != bad ] || { echo 'it is bad'; exit 4; }",
    );
    assert_has!(
        home.notice("ended"),
        "2 succeeded and 1 did not",
        "3/3 FAILED \"bad\": j4 exited 4; it printed \"it is bad\""
    );
    assert!(home.notices(&[]).is_empty());
    assert_eq!(home.read("seen"), "[a  b][$(touch made); '\"][bad]");
    assert_fields!(home.json(&["show", id]), {"exit_code": 1, "pid": null});
    assert_fields!(home.json(&["show", "j2"]), {"set": id, "queue": "each"});

    assert_eq!(
        home.sh("mw run --wait --each <(echo 'x y') -- touch 'file {}'")
            .code,
        0
    );
    assert!(home.work.join("file x y").exists());
}

#[test]
fn a_bad_set_starts_nothing() {
    let home = Home::new();
    home.write("two", "a\nb\n");
    home.write("many", &"a\n".repeat(1001));
    home.fails(&["run", "--each", "two", "true"], 1, "needs {}");
    home.fails(&["run", "--each", "many", "echo", "{}"], 1, "this has 1001");
    home.fails(
        &["run", "--each", "none", "echo", "{}"],
        1,
        "cannot read none",
    );
    home.fails(
        &["run", "--each", "two", "no-such-program", "{}"],
        1,
        "no such program",
    );
    assert_eq!(home.json(&["jobs", "--all"]), json!([]));
}

#[test]
fn a_new_daemon_runs_no_line_again_even_if_its_job_was_cleaned_away() {
    let home = Home::new();
    home.write("lines", "first\nwaits\nlast\n");
    let id = &home.start(
        &["--each", "lines"],
        "echo {} >>seen; [ {} != waits ] || read <gate",
    );
    home.await_output(id, "1/3 ok");
    home.ok(&["rm", "j2"]);
    home.kill_daemon();
    home.ok(&["status"]);
    home.open_gate();
    home.ok(&["wait", id]);
    assert_eq!(home.read("seen"), "first\nwaits\nlast\n");
    assert_eq!(home.log(id).lines().count(), 3);
}

#[test]
fn stopping_a_set_stops_its_jobs() {
    let home = Home::new();
    let mut mcp = Mcp::connect_in(&home, home.base(), &[]);
    mcp.text(
        "job_start",
        json!({"command": "sleep {}", "cwd": "work", "each": ["600", "601", "602"]}),
    );
    eventually("all its jobs", || home.run(&["show", "j4"]).code == 0);
    assert_fields!(home.json(&["stop", "j1"])[0], {"state": "stopped", "stopped_by": "user"});
    assert_eq!(home.job_processes(), []);
    assert_fields!(home.json(&["show", "j4"]), {"state": "stopped", "started_at": null});
}
