//! Jobs outlive the daemon, and the daemon outlives keepers.

use mw_testkit::{Home, await_exit, eventually, kill};
use mw_testkit::{assert_fields, assert_has};

#[test]
fn a_job_that_ends_while_no_daemon_runs_keeps_its_output_and_code() {
    let home = Home::new();
    let job = home.start(
        &[],
        "seq 1000; read <gate; seq 1001 100000; echo end; exit 7",
    );
    let keeper = home.keeper(&job);
    home.kill_daemon();
    home.open_gate();
    await_exit(keeper);
    assert!(home.root.join("runtime/daemon.sock").exists());
    assert_fields!(home.json(&["show", &job]), {"state": "exited", "exit_code": 7});
    assert_eq!(home.log(&job), home.sh("seq 100000; echo end").stdout);
}

#[test]
fn a_deadline_fires_without_the_daemon() {
    let home = Home::new();
    let daemon = home.daemon();
    let job = home.start(&["--limit", "2s"], "sleep 300");
    kill(daemon);
    eventually("the deadline", || home.job_processes().is_empty());
    assert_eq!(home.processes_named("mwd"), []);
    assert_eq!(home.json(&["wait", &job])[0]["stopped_by"], "time_limit");
}

#[test]
fn a_wait_and_a_follower_ride_out_crashes_and_restarts() {
    let home = Home::new();
    let job = home.start(
        &[],
        "echo 1; read <gate; echo 2; sleep 0.1; read <gate; echo 3; exit 7",
    );
    let (waiter, mut follower) = (
        home.spawn(&["wait", &job]),
        home.spawn(&["logs", "--follow", &job]),
    );
    follower.read_until("1\n");
    waiter.await_request();
    home.kill_daemon();
    home.open_gate();
    assert_eq!(follower.read_until("\n"), "2\n");
    home.ok(&["daemon", "restart"]);
    home.open_gate();
    assert_eq!(waiter.finish().code, 7);
    assert_eq!(follower.finish().stdout, "3\n");
}

#[test]
fn a_new_daemon_can_stop_an_old_daemons_job() {
    let home = Home::new();
    let job = home.start(&[], "(setsid sleep 300 &); sleep 300");
    home.kill_daemon();
    assert_eq!(home.json(&["stop", &job])[0]["state"], "stopped");
    assert_eq!(home.job_processes(), []);
}

#[test]
fn a_killed_keeper_makes_its_job_unknown_and_leaves_no_orphans() {
    for daemon_is_down in [false, true] {
        let home = Home::new();
        let line =
            "(setsid sleep 300 &); (env -i sleep 300 &); setsid env -i sleep 300 & echo up; wait";
        let (job, bystander) = (home.start(&[], line), home.start(&[], "exec sleep 300"));
        home.await_output(&job, "up");
        let keeper = home.keeper(&job);
        if daemon_is_down {
            home.kill_daemon();
        }
        kill(keeper);
        assert_eq!(home.run(&["wait", &job]).code, 125);
        assert_fields!(home.json(&["show", &job]), {"state": "unknown", "output_bytes": 3});
        eventually("the orphans to die", || home.job_processes().len() == 1);
        assert_eq!(
            home.json(&["show", &bystander])["pid"],
            home.job_processes()[0].pid
        );
    }
}

#[test]
fn a_deleted_runtime_directory_is_rebuilt() {
    let home = Home::new();
    let job = home.start(&[], "sleep 300");
    let daemon = home.daemon();
    std::fs::remove_dir_all(home.root.join("runtime")).unwrap();
    assert_eq!(home.daemon(), daemon);
    assert_eq!(home.json(&["stop", &job])[0]["state"], "stopped");
}

#[test]
fn a_job_runs_once_and_raises_one_notice_wherever_the_daemon_dies() {
    for point in ["run-recorded", "launch-sent", "end-applied", "end-saved"] {
        let home = Home::new();
        let doomed = home.doom_daemon(point);
        let job = home.start_k(&[], "echo ran >>ran; exit 7");
        await_exit(doomed);
        assert_has!(home.notice("ended"), format!("{job} exited with code 7"));
        assert_eq!(home.read("ran"), "ran\n", "{point}");
        assert_eq!(
            home.json(&["jobs", "--all"]).as_array().unwrap().len(),
            1,
            "{point}"
        );
        home.kill_daemon();
        assert!(home.notices(&[]).is_empty(), "{point}");
    }
}

#[test]
fn a_client_inside_a_job_does_not_start_the_daemon() {
    let home = Home::new();
    let job = home.start(&[], "read <gate; env -i MW_HOME=$MW_HOME $(which mw) jobs");
    let keeper = home.keeper(&job);
    home.kill_daemon();
    home.open_gate();
    await_exit(keeper);
    assert_eq!(home.json(&["show", &job])["exit_code"], 3);
    assert_has!(home.log(&job), "inside one of its own jobs");
}
