//! Limits, pauses and signals where jobs have no cgroups. `scripts/vm` tries the same with them.

use mw_sys::process;
use mw_testkit::{Home, assert_fields, assert_has, eventually};

/// Each takes 60 MiB, and stays.
const HOG: &str = "python3 -c 'import time; held = b\"x\" * (60 << 20); time.sleep(300)'";

#[test]
fn a_tree_over_its_memory_is_stopped_and_the_notice_names_the_largest() {
    for sandbox in [&[][..], &["--sandbox"]] {
        let home = Home::new();
        let job = home.start_k(
            &[sandbox, &["--memory", "100M"]].concat(),
            &format!("{HOG} | {HOG}"),
        );
        assert_has!(
            home.notice("ended"),
            "stopped by the memory limit",
            "limit of 100.0 MiB",
            "Its peak was 1",
            "largest process was \"python3 -c"
        );
        assert_fields!(home.json(&["show", &job]), {"stopped_by": "memory_limit", "limits": {"memory_bytes": 100 << 20, "cpus": null, "pids": null}});
    }
}

#[test]
fn memory_that_forks_share_counts_once() {
    let home = Home::new();
    let forks = "import os, time; held = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(0.7)";
    let job = home.json(&["run", "--wait", "--memory", "100M", "python3", "-c", forks]);
    assert_fields!(job, {"exit_code": 0});
}

#[test]
fn too_many_processes_stop_a_job_and_agents_get_the_default_limits() {
    let home = Home::with_config("[jobs]\nagent_pids = 5");
    let many = "for i in 1 2 3 4 5 6 7 8; do sleep 0.5 & done; wait";
    assert_fields!(home.finish(&[], many), {"exit_code": 0, "limits": null});
    assert_fields!(home.finish(&["--conversation", "k", "--pids", "50"], many), {"exit_code": 0});
    let job = home.finish(&["--conversation", "k"], &many.replace("0.5", "300"));
    assert_fields!(job, {"stopped_by": "process_limit"});
    assert_has!(job["stop_reason"], "its limit is 5");
}

#[test]
fn a_limit_that_cannot_be_enforced_is_named_and_every_end_has_its_figures() {
    let home = Home::new();
    assert_has!(
        home.run(&["run", "--cpus", "1", "true"]).stderr,
        "limit on cores cannot be enforced"
    );
    assert_has!(home.run(&["doctor"]).stdout, "enforced by sampling");
    let job = home.finish(&[], "python3 -c 'import time; held = b\"x\" * (60 << 20)\nwhile time.process_time() < 0.2: pass'");
    assert!(
        job["peak_memory_bytes"].as_u64().unwrap() > 60 << 20,
        "{job}"
    );
    assert!(job["cpu_seconds"].as_f64().unwrap() >= 0.19, "{job}");
}

#[test]
fn a_pause_freezes_the_whole_tree_and_its_time_limit() {
    for options in [&[][..], &["--tty"], &["--sandbox"]] {
        let home = Home::new();
        let job = home.start_k(
            &[options, &["--limit", "1h"]].concat(),
            "(setsid sleep 300 &); echo begun; timeout 300 sleep 300",
        );
        home.await_output(&job, "begun");
        let states = || {
            let shown = home.json(&["show", &job]);
            let sleeps = shown["processes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|one| one["command"] == "sleep 300");
            String::from_iter(sleeps.map(|one| {
                process::stat(one["pid"].as_u64().unwrap() as u32)
                    .unwrap()
                    .state
            }))
        };
        eventually("both to sleep", || states() == "SS");
        let paused = &home.json(&["pause", &job])[0];
        assert_fields!(paused, {"state": "running", "paused": true, "suspended": false});
        eventually("both to halt", || states() == "TT");
        home.kill_daemon();
        assert_has!(home.ok(&["jobs", "--all"]), "paused");
        let resumed = &home.json(&["unpause", &job])[0];
        let deadline = |job: &serde_json::Value| {
            job["deadline"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
        };
        assert!(deadline(resumed) > deadline(paused));
        eventually("both to go on", || states() == "SS");
        assert_eq!(home.notices(&[]).len(), 0, "{options:?}");
        home.ok(&["pause", &job]);
        assert_fields!(home.json(&["stop", &job])[0], {"stopped_by": "user", "leftovers": []});
    }
}

#[test]
fn a_signal_reaches_the_program_and_not_its_shell_or_its_workers() {
    let home = Home::new();
    home.write("server", "trap 'echo reloaded' HUP; sleep 300 & echo up; while :; do wait $!; kill -0 $! || exit 9; done");
    let job = home.start(&[], "bash server; echo over");
    home.await_output(&job, "up");
    home.ok(&["signal", &job, "sighup"]);
    home.await_output(&job, "reloaded");
    assert_fields!(home.json(&["show", &job]), {"state": "running"});
    home.fails(&["signal", &job, "LOUD"], 1, "is not a signal");
    home.ok(&["signal", &job, "9"]);
    assert_fields!(home.json(&["wait", &job])[0], {"signal": 9, "leftovers": []});
    home.fails(&["signal", &job, "HUP"], 1, "too late");
}

#[test]
fn a_paused_line_that_is_stopped_runs_no_further_command() {
    let home = Home::new();
    for _ in 0..5 {
        let job = home.start(
            &[],
            "sleep 300 & echo $! >pid; echo begun; wait; echo >went-on",
        );
        home.await_output(&job, "begun");
        home.ok(&["pause", &job]);
        home.sh("kill -9 $(cat pid)");
        home.ok(&["stop", &job]);
        assert!(!home.work.join("went-on").exists());
    }
}

#[test]
fn however_a_paused_job_is_continued_its_pause_is_over() {
    let home = Home::new();
    let job = home.start(&[], "exec sleep 300");
    let pid = home.json(&["show", &job])["pid"].as_u64().unwrap() as u32;
    for line in [format!("mw signal {job} CONT"), format!("kill -CONT {pid}")] {
        home.ok(&["pause", &job]);
        eventually("it to halt", || process::stat(pid).unwrap().state == 'T');
        // A round trip, in which the keeper hears of the halt.
        home.ok(&["pause", &job]);
        home.sh(&line);
        eventually("the pause to end", || {
            home.json(&["show", &job])["paused"] == false
        });
    }
    home.ok(&["stop", &job]);
}
