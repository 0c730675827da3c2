//! Process trees, and the ways a job ends.

use std::process::Stdio;

use mw_testkit::{Home, Terminal, eventually, id, kill};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

/// Stops the line once it has this many processes, and checks that none is left.
fn stop_leaves_nothing(options: &[&str], line: &str, sleeps: usize) {
    let home = Home::new();
    let job = home.start(options, line);
    let is_sleep = |pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
    };
    eventually("the tree to grow", || {
        home.job_processes()
            .iter()
            .filter(|process| is_sleep(process.pid))
            .count()
            >= sleeps
    });
    assert_fields!(home.json(&["stop", &job])[0], {"state": "stopped", "stopped_by": "user", "exit_code": null});
    assert_eq!(home.job_processes(), []);
}

#[test]
fn a_stop_ends_grandchildren() {
    stop_leaves_nothing(&[], "sh -c 'sleep 300 & sleep 300 & wait' & wait", 2);
}

#[test]
fn a_stop_ends_a_process_that_left_its_session_and_environment() {
    stop_leaves_nothing(&[], "(setsid env -i sleep 300 &); sleep 300", 2);
}

#[test]
fn a_stop_kills_what_ignores_sigterm() {
    stop_leaves_nothing(
        &["--grace", "0.2"],
        "(trap '' TERM; while :; do echo x; sleep 1; done) & sleep 300",
        2,
    );
}

#[test]
fn a_stop_outruns_a_process_that_keeps_forking_away() {
    stop_leaves_nothing(
        &["--grace", "0.1"],
        "trap '' TERM; hop() { hop & exit; }; (hop); sleep 300",
        1,
    );
}

#[test]
fn a_stop_is_a_stop_whatever_the_job_then_exits_with() {
    stop_leaves_nothing(&[], "trap 'exit 0' TERM; sleep 300 & wait", 1);
}

#[test]
fn a_suspended_job_gets_to_clean_up_and_the_stop_shows_its_last_lines() {
    let home = Home::new();
    let job = home.start(
        &["--grace", "5m"],
        "trap 'sleep 0.1; echo cleaned; exit' TERM; seq 20; kill -STOP $$",
    );
    let pid = home.json(&["show", &job])["pid"].as_u64().unwrap() as u32;
    eventually("the job to suspend", || {
        mw_sys::process::stat(pid).unwrap().state == 'T'
    });
    assert_eq!(
        home.json(&["stop", &job])[0]["last_lines"],
        "12\n13\n14\n15\n16\n17\n18\n19\n20\ncleaned\n"
    );
    assert_eq!(home.run(&["wait", &job]).code, 143);
}

#[test]
fn stop_now_skips_the_grace() {
    let home = Home::new();
    let job = home.start(
        &["--grace", "1h"],
        "trap 'echo handled' TERM; echo up; while :; do sleep 1; done",
    );
    home.await_output(&job, "up");
    home.ok(&["stop", "--now", &job]);
    assert_eq!(home.log(&job), "up\n");
}

#[test]
fn a_stop_touches_no_other_job_and_an_unknown_id_stops_nothing() {
    let home = Home::new();
    let (first, second) = (home.start(&[], "sleep 300"), home.start(&[], "sleep 300"));
    home.fails(&["stop", &first, "j99"], 1, "there is no job j99");
    assert_eq!(home.json(&["show", &first])["state"], "running");
    home.ok(&["stop", &first]);
    home.ok(&["stop", &first]);
    assert_eq!(home.json(&["show", &second])["state"], "running");
}

#[test]
fn what_a_job_leaves_running_is_stopped_and_named() {
    let home = Home::new();
    let line = r#"sleep 300 & until [ "$(</proc/$!/comm)" = sleep ]; do :; done; echo hi"#;
    let ran = home.run(&["run", "--wait", "-c", line]);
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "hi\n"));
    assert_has!(ran.stderr, "left running", "sleep 300");
    assert_fields!(home.json(&["show", "j1"])["leftovers"][0], {"command": "sleep 300", "fate": "stopped"});
    assert_eq!(
        home.finish(&[], "sleep 300 & echo hi")["leftovers"][0]["fate"],
        "stopped"
    );
    assert_eq!(home.job_processes(), []);
}

#[test]
fn a_shared_helper_outlives_its_job() {
    let home = Home::new();
    let line = r#"ln -s /bin/sleep sccache; ./sccache 300 & until [ "$(</proc/$!/comm)" = sccache ]; do :; done; sleep 300 &"#;
    let job = home.finish(&[], line);
    let fates: Vec<_> = job["leftovers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|leftover| &leftover["fate"])
        .collect();
    assert_eq!(fates, ["kept", "stopped"]);
    let [helper] = home.job_processes()[..] else {
        panic!("not exactly one process is left")
    };
    assert_eq!(job["leftovers"][0]["pid"], helper.pid);
    kill(helper);
}

#[test]
fn a_service_lasts_as_long_as_its_last_process() {
    let home = Home::new();
    let job = home.start(
        &["--service"],
        "(while kill -0 $$; do sleep 0.01; done 2>&-; echo alone; read <gate) & exit 4",
    );
    home.await_output(&job, "alone");
    assert_eq!(home.json(&["show", &job])["state"], "running");
    home.open_gate();
    assert_eq!(home.run(&["wait", &job]).code, 4);
}

#[test]
fn a_signal_is_not_an_exit_code() {
    let home = Home::new();
    assert_fields!(home.finish(&[], "kill -9 $$"), {"state": "exited", "signal": 9, "exit_code": null});
    assert_fields!(home.finish(&[], "exit 137"), {"state": "exited", "signal": null, "exit_code": 137});
    assert_fields!(home.finish(&[], "kill 0"), {"state": "exited", "signal": 15});
    assert_eq!(home.run(&["wait", "j1"]).code, 137);
}

#[test]
fn the_last_words_of_five_hundred_parallel_jobs_are_kept() {
    let home = Home::with_config("[jobs]\nmax_running = 500\nmax_running_daemon = 500");
    let ran =
        home.sh("seq 500 | xargs -P 100 -I_ mw --conversation k run -c 'echo last >&2; exit 1'");
    let ids: Vec<&str> = ran.stdout.lines().collect();
    assert_eq!(ids.len(), 500, "{}", ran.stderr);
    for job in home
        .json(&[&["wait"], &ids[..]].concat())
        .as_array()
        .unwrap()
    {
        assert_eq!(job["exit_code"], 1);
        assert_eq!(
            std::fs::read_to_string(job["log"].as_str().unwrap()).unwrap(),
            "last\n"
        );
    }
    let mut heard = 0;
    while let notices @ [_, ..] = &home.notices(&[])[..] {
        assert!(
            notices
                .iter()
                .all(|notice| notice["text"].as_str().unwrap().contains("\n| last\n"))
        );
        heard += notices.len();
    }
    assert_eq!(heard, 500);
}

#[test]
fn a_line_shows_in_no_argument_list() {
    let home = Home::new();
    let word = format!("zq77x{}", std::process::id());
    home.write(
        "line",
        &format!("while pgrep -f {word}; do sleep 1; done; type pgrep >/dev/null"),
    );
    let line = Stdio::from(std::fs::File::open(home.work.join("line")).unwrap());
    let output = home
        .mw(&["run", "--wait", "--limit", "30", "-c", "-"])
        .stdin(line)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(0), &b""[..])
    );
}

#[test]
fn a_time_limit_stops_the_job() {
    let job = Home::new().finish(&["--limit", "0.2s"], "sleep 300");
    assert_fields!(job, {"state": "stopped", "stopped_by": "time_limit"});
}

#[test]
fn wait_exits_with_the_first_status_that_is_not_zero() {
    let home = Home::new();
    let ids = ["true", "exit 3", "exit 4"].map(|line| id(&home.finish(&[], line)).to_owned());
    let endless = home.start(&[], "sleep 300");
    assert_eq!(home.run(&["wait", &ids[0], &ids[2], &ids[1]]).code, 4);
    assert_eq!(home.run(&["wait", "--any", &endless, &ids[1]]).code, 3);
    home.fails(
        &["wait", "--timeout", "0.05", &ids[1], &endless],
        124,
        "nothing was stopped",
    );
    assert_eq!(
        home.json(&["wait", "--timeout", "0", &endless])[0]["state"],
        json!("running")
    );
}

#[test]
fn neither_ctrl_c_nor_a_closed_terminal_stops_a_job() {
    let home = Home::new();
    let mut terminal = Terminal::open(&home, "exec mw run --wait -c 'echo up; read <gate; exit 5'");
    terminal.read_until("up");
    terminal.type_in("\x03");
    let (code, said) = terminal.finish();
    assert_eq!(code, 130);
    assert_has!(said, "j1 is still running");
    home.open_gate();
    assert_eq!(home.run(&["wait", "j1"]).code, 5);
}

#[test]
fn leftovers_beyond_those_named_are_counted() {
    let job = Home::new().finish(&[], "for i in $(seq 9); do sleep 300 & done");
    assert_eq!(job["leftovers"].as_array().unwrap().len(), 6);
    assert_eq!(job["notes"][0], "it left 3 more processes than those named");
}
