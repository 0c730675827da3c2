//! Running a job's command again, in the same job.

use mw_testkit::{Home, assert_fields, assert_has, eventually};

fn await_attempt(home: &Home, attempt: u32) {
    eventually("the next attempt", || {
        home.json(&["show", "j1"])["attempt"] == attempt
    });
}

#[test]
fn a_service_is_restarted_in_the_same_job_without_a_daemon() {
    for options in [&[][..], &["--tty"], &["--sandbox"]] {
        let home = Home::new();
        // Its child must not keep a failed service from being restarted.
        let line = "sleep 600 & echo run >>runs; printf 'ready\\nopen line'; until rm crash 2>/dev/null; do sleep 0.02; done; exit 3";
        home.start_k(
            &[
                options,
                &[
                    "--service",
                    "--restart",
                    "on-failure",
                    "--ready-line",
                    "^ready",
                ],
            ]
            .concat(),
            line,
        );
        home.kill_daemon();
        home.write("crash", "");
        eventually("the second run", || home.read("runs") == "run\nrun\n");
        eventually("readiness", || home.json(&["show", "j1"])["ready"] == true);
        assert_fields!(home.json(&["show", "j1"]), {"attempt": 2, "state": "running"});
        assert_has!(
            home.log("j1"),
            "open line\n[meanwhile: exited 3; attempt 2 begins in 0.25s]\nready\n"
        );
        assert_has!(home.ok(&["jobs", "--all"]), "running (attempt 2)");
        assert!(home.notices(&[]).is_empty());
        home.ok(&["stop", "j1"]);
        assert_eq!(home.job_processes(), []);
    }
}

#[test]
fn each_attempt_must_become_ready_itself() {
    let home = Home::new();
    home.start(
        &["--service", "--restart", "always", "--ready-line", "ready"],
        "mkdir once && echo ready; read <gate",
    );
    home.open_gate();
    await_attempt(&home, 2);
    home.await_output("j1", "exists");
    assert_fields!(home.json(&["show", "j1"]), {"ready": false, "state": "running"});
}

#[test]
fn a_crash_loop_ends_with_one_notice() {
    let home = Home::new();
    home.start_k(&["--restart", "on-failure"], "echo broken; exit 2");
    assert_has!(home.notice("ended"), "exited with code 2", "crash loop");
    assert_fields!(home.json(&["show", "j1"]), {"attempt": 6, "exit_code": 2});
    assert_eq!(home.log("j1").matches("broken").count(), 6);
}

#[test]
fn a_success_a_stop_or_a_missing_directory_ends_the_restarts() {
    let home = Home::new();
    assert_fields!(home.finish(&["--restart", "on-failure"], "mkdir once || exit 0; exit 1"), {"attempt": 2, "exit_code": 0});
    let looping = home.start(&["--restart", "always"], "true");
    home.await_output(&looping, "attempt 3 begins");
    assert_fields!(home.json(&["stop", &looping])[0], {"state": "stopped"});
    let homeless = home.finish(
        &["--restart", "always", "--cwd", "once"],
        "rmdir $PWD; exit 4",
    );
    assert_fields!(homeless, {"attempt": 1, "exit_code": 4});
    assert_has!(homeless["notes"], "it was not restarted: cannot run in");
}
