//! Queues, dependencies, retries and schedules, from the command line.

use mw_testkit::{Home, Terminal, assert_fields, assert_has, await_exit, eventually, id};
use serde_json::Value;

const GATED: &str = "read <gate";

fn show(home: &Home, job: &str) -> Value {
    home.json(&["show", job])
}

fn await_state(home: &Home, job: &str, state: &str, attempt: u32) {
    eventually(&format!("{job} to be {state}"), || {
        let job = show(home, job);
        job["state"] == state && job["attempt"] == attempt
    });
}

#[test]
fn a_queue_is_shared_and_goes_by_priority_and_then_by_turns() {
    let home = Home::new();
    let first = home.start_k(&["--queue", "db", "--name", "first"], GATED);
    let queue = |options: &[&str], word: &str| {
        home.start(
            &[&["--queue", "db"], options].concat(),
            &format!("echo {word} >>order"),
        )
    };
    let [k1, k2] = ["k1", "k2"].map(|word| queue(&["--conversation", "k"], word));
    let other = queue(&["--conversation", "other"], "other");
    let urgent = queue(&["--priority", "5"], "urgent");

    assert_fields!(show(&home, &first), {"state": "running", "queue": "db", "waiting_for": null});
    assert_fields!(show(&home, &urgent), {"state": "queued", "started_at": null, "pid": null, "waiting_for": "1st in db, behind j1 (first)"});
    assert_has!(
        home.ok(&["queue"]),
        "db: 1 of 1 slot in use, 4 waiting",
        "3rd in db, behind j4"
    );
    assert_eq!(home.run(&["wait", &k2, "--timeout", "0"]).code, 124);
    home.open_gate();
    home.ok(&["wait", &k1, &k2, &other, &urgent]);
    assert_eq!(home.read("order"), "urgent\nother\nk1\nk2\n");
}

#[test]
fn a_queue_can_be_paused_widened_and_skipped_and_keeps_that_over_a_crash() {
    let home = Home::new();
    home.ok(&["queue", "db", "--pause"]);
    let jobs = [(); 4].map(|()| home.start(&["--queue", "db"], "sleep 300"));
    let states = || {
        jobs.each_ref()
            .map(|job| show(&home, job)["state"].as_str().unwrap().to_owned())
    };
    assert_has!(
        show(&home, &jobs[0])["waiting_for"],
        "1st in db, which is paused"
    );
    assert_fields!(home.json(&["start", &jobs[3]])[0], {"state": "running"});
    home.ok(&["queue", "db", "--slots", "3"]);
    home.kill_daemon();
    assert_eq!(states(), ["queued", "queued", "queued", "running"]);
    home.ok(&["queue", "db", "--unpause"]);
    eventually("two more to run", || {
        states() == ["running", "running", "queued", "running"]
    });
    assert_has!(
        home.ok(&["stop", "--all"]),
        "j3 was stopped by the user before it started"
    );
    assert_fields!(show(&home, &jobs[2]), {"stopped_by": "user", "started_at": null, "attempt": 0});
}

#[test]
fn a_queued_job_keeps_its_surroundings_and_can_be_followed_and_watched() {
    let home = Home::with_config("[jobs]\nmax_running = 1");
    home.write("there/file", "");
    home.start(&[], GATED);
    let line = "cd there; umask 077; WORD=kept mw run --name later --queue q --limit 1h -c 'echo $WORD $(ls) $(umask)'";
    let job = home.sh(line).stdout.trim().to_owned();
    assert_has!(show(&home, &job)["waiting_for"], "jobs.max_running");
    assert_fields!(show(&home, &job), {"deadline": null});
    assert_eq!((home.sh(line).stdout.trim(), &*home.log(&job)), (&*job, ""));
    home.ok(&["watch", &job, "kept"]);
    home.fails(&["pause", &job], 1, "is queued");
    home.fails(&["clean", &job], 1, "is queued");
    let (follower, waiter) = (
        home.spawn(&["logs", "--follow", &job]),
        home.spawn(&["wait", &job, "--line", "kept"]),
    );
    follower.await_request();
    waiter.await_request();
    home.ok(&["daemon", "restart"]);
    home.open_gate();
    assert_eq!(
        [follower.finish().stdout, waiter.finish().stdout],
        ["kept file 0077\n"; 2]
    );
    assert_has!(home.ok(&["notices"]), "1 watched line");
}

#[test]
fn a_job_that_cannot_start_at_its_turn_fails_with_a_notice_and_frees_its_slot() {
    let home = Home::new();
    home.write("gone/file", "");
    home.sh("cp /bin/true program");
    home.start(&["--queue", "q"], GATED);
    let homeless = home.start_k(&["--queue", "q", "--cwd", "gone"], "true");
    let missing = home.ok(&["run", "--queue", "q", "./program"]);
    let last = home.start(&["--queue", "q"], "true");
    home.sh("rm -r gone program");
    home.open_gate();
    home.ok(&["wait", &last]);
    assert_has!(home.notice("ended"), "j2 failed to start", "cannot run in");
    assert_fields!(show(&home, &homeless), {"state": "failed", "started_at": null});
    home.fails(&["wait", missing.trim()], 125, "cannot run \"./program\"");
}

#[test]
fn wherever_the_daemon_dies_a_queued_job_runs_once_and_in_its_turn() {
    for fail_point in [
        "job-queued",
        "run-recorded",
        "launch-sent",
        "end-applied",
        "end-saved",
    ] {
        let home = Home::new();
        home.ok(&["queue", "q", "--pause"]);
        let queue = |word: &str| home.start(&["--queue", "q"], &format!("echo {word} >>ran"));
        queue("one");
        let doomed = home.doom_daemon(fail_point);
        let last = queue("two");
        home.ok(&["queue", "q", "--unpause"]);
        await_exit(doomed);
        home.ok(&["wait", &last]);
        assert_eq!(home.read("ran"), "one\ntwo\n", "{fail_point}");
        assert_eq!(
            home.json(&["jobs"]).as_array().unwrap().len(),
            2,
            "{fail_point}"
        );
    }
}

#[test]
fn a_job_comes_after_a_success_or_a_ready_service() {
    let home = Home::new();
    home.start(&["--name", "build"], "read <gate; cp /bin/echo built");
    home.start(
        &[
            "--service",
            "--name",
            "db",
            "--after",
            "build",
            "--ready-line",
            "up",
        ],
        "touch up; echo up; sleep 300",
    );
    let job = home.json(&[
        "run", "--after", "build", "--after", "db", "--", "./built", "tested",
    ]);
    assert_fields!(job, {"state": "queued", "waiting_for": "after j1 (build) and j2 (db)"});
    home.kill_daemon();
    home.open_gate();
    home.ok(&["wait", id(&job)]);
    assert_eq!(home.log(id(&job)), "tested\n");
    assert_fields!(home.finish(&["--after", "build", "--after", "db"], "test -e up"), {"exit_code": 0});
}

#[test]
fn a_chain_that_fails_raises_one_notice_for_each_conversation() {
    let home = Home::new();
    let cause = home.start_k(&[], "read <gate; echo broken; exit 3");
    let second = home.start_k(&["--after", &cause], "touch ran");
    let third = home.start_k(&["--after", &second], "touch ran");
    let others =
        [(); 2].map(|()| home.start(&["--conversation", "other", "--after", &third], "touch ran"));
    home.open_gate();
    assert_eq!(
        home.run(&["wait", &third, &others[0], &others[1]]).code,
        143
    );
    assert_fields!(show(&home, &third), {"state": "stopped", "stopped_by": "dependency", "started_at": null});
    assert_has!(
        home.notice("ended"),
        "j1 exited with code 3",
        "4 jobs that came after it will not run: j2, j3, j4, j5",
        "| broken"
    );
    let told = home.ok(&["notices", "--conversation", "other"]);
    assert_has!(told, "j4 never ran", "because j1 exited with code 3");
    assert!(!told.contains("j5"), "{told}");
    home.fails(
        &["run", "--after", &cause, "touch", "ran"],
        1,
        "because j1 exited with code 3",
    );
    assert!(!home.work.join("ran").exists());
}

#[test]
fn retries_share_an_id_a_log_and_a_notice_and_free_their_slot_meanwhile() {
    let home = Home::new();
    let flaky = "echo x >>tries; printf try; test $(wc -l <tries) = 3";
    let job = home.start_k(&["--retry", "5", "--retry-delay", "0"], flaky);
    assert_has!(
        home.notice("ended"),
        "exited with code 0",
        "passed only on a retry, after failing 2 times"
    );
    assert_fields!(show(&home, &job), {"attempt": 3, "exit_code": 0});
    let log = home.log(&job);
    assert_has!(
        log,
        "try\n[meanwhile: exited 1; attempt 2 begins at ",
        "]\ntry\n[meanwhile: exited 1; attempt 3"
    );
    assert_fields!(home.finish(&["--retry", "1", "--retry-delay", "0"], "exit 4"), {"attempt": 2, "exit_code": 4});

    let patient = home.start_k(
        &["--queue", "q", "--retry", "forever", "--retry-delay", "30m"],
        "exit 1",
    );
    await_state(&home, &patient, "queued", 1);
    assert_fields!(home.finish(&["--queue", "q"], "true"), {"exit_code": 0});
    assert_has!(
        show(&home, &patient)["waiting_for"],
        "retry 1 starts in",
        "last time it exited 1"
    );
    assert_eq!(home.notices(&[]).len(), 0);
}

#[test]
fn a_time_limit_covers_all_attempts_and_ends_a_schedule() {
    let home = Home::new();
    for again in [
        &["--retry", "forever", "--retry-delay", "30m"][..],
        &["--every", "1h"],
    ] {
        let job = home.finish(&[again, &["--limit", "1s"]].concat(), "exit 1");
        assert_fields!(job, {"stopped_by": "time_limit", "attempt": 1});
    }
    let agents = home.start_k(&["--every", "1h"], "true");
    await_state(&home, &agents, "queued", 1);
    assert!(show(&home, &agents)["deadline"].is_string());
}

#[test]
fn a_schedule_tells_of_its_first_result_and_of_each_change_until_it_is_stopped() {
    let home = Home::new();
    home.write("status", "0");
    let job = home.start_k(
        &["--every", "0.1s"],
        "mkdir alone || touch overlapped; read <gate; rmdir alone; exit $(cat status)",
    );
    home.open_gate();
    assert_has!(
        home.notice("result"),
        "j1 exited with code 0",
        "it runs again at"
    );
    home.open_gate();
    await_state(&home, &job, "running", 3);
    assert_eq!(home.notices(&[]).len(), 0);
    home.kill_daemon();
    home.write("status", "2");
    home.open_gate();
    assert_has!(home.notice("result"), "j1 exited with code 2");
    assert_fields!(home.json(&["stop", &job])[0], {"stopped_by": "user", "schedule": "every 0.1s"});
    assert!(!home.work.join("overlapped").exists());
}

#[test]
fn a_job_that_waits_for_its_time_runs_once_for_all_that_it_has_missed() {
    let home = Home::new();
    let nightly = home.sh("TZ=JST-9 mw --json run --cron '0 2 * * *' -c 'echo x >>ran'");
    let nightly: Value = serde_json::from_str(&nightly.stdout).unwrap();
    assert_has!(nightly["due_at"], "T17:00:00Z");
    assert_has!(nightly["waiting_for"], "02:00:00 JST");
    assert_fields!(home.finish(&["--in", "0.05s"], "true"), {"exit_code": 0});

    home.ok(&["daemon", "stop"]);
    home.sql("UPDATE runs SET wait = json_set(wait, '$.due.at', '2020-01-01T17:00:00Z') WHERE wait IS NOT NULL");
    await_state(&home, id(&nightly), "queued", 1);
    assert_eq!(home.read("ran"), "x\n");
    assert_has!(show(&home, id(&nightly))["due_at"], "T17:00:00Z");
}

#[test]
fn heavy_learns_a_commands_needs_across_worktrees_and_then_runs_what_fits() {
    let home = crate::workspaces::two_worktrees();
    home.configure("[queue]\nmemory = '250M'\ncores = 64");
    let (gate, shown) = (home.work.join("gate"), home.work.join("held"));
    let line = format!(
        "python3 -c 'import sys; held = b\"x\" * (90 << 20); open(sys.argv[2], \"a\").write(\"x\"); open(sys.argv[1]).read()' {} {}",
        gate.display(),
        shown.display()
    );
    let start = |directory: &str| home.start(&["--queue", "heavy", "--cwd", directory], &line);
    let jobs = ["one", "two", "two", "one"].map(start);
    assert_has!(
        show(&home, &jobs[1])["waiting_for"],
        "1st in heavy, behind j1"
    );
    eventually("the first to have its memory", || shown.exists());
    home.open_gate();
    home.ok(&["wait", &jobs[0]]);
    let peak = show(&home, &jobs[0])["peak_memory_bytes"].as_u64().unwrap() >> 20;
    assert!((90..120).contains(&peak), "{peak} MiB");
    eventually("two to run", || home.read("held") == "xxx");
    assert!(show(&home, &jobs[1])["usual_seconds"].is_f64());
    assert_fields!(show(&home, &jobs[3]), {"state": "queued"});
    assert_fields!(home.finish(&["--queue", "heavy", "--memory", "10M"], "true"), {"exit_code": 0});
    assert_has!(
        home.ok(&["queue", "heavy"]),
        "heavy: 2 running",
        "of 250.0 MiB",
        "1 waiting"
    );

    let mut terminal = Terminal::open(&home, &format!("mw wait {}", jobs[1]));
    terminal.see_all(&["░", "of about"]);
    home.ok(&["stop", &jobs[3], &jobs[2], &jobs[1]]);
    terminal.see("was stopped");
}

#[test]
fn bad_options_are_refused_at_the_start_and_queue_nothing() {
    let home = Home::new();
    let schedule = home.start(&["--every", "1h", "--in", "1h"], "true");
    for (options, code, cause) in [
        ("--after j99", 1, "there is no job j99"),
        ("--after nobody", 1, "there is no job named \"nobody\""),
        (&format!("--after {schedule}"), 1, "runs on a schedule"),
        ("--cron '0 25 * * *'", 1, "is not a cron line"),
        ("--cron '0 0 31 4 *'", 1, "matches no future time"),
        ("--at teatime", 1, "is not a time"),
        ("--at 2001-01-01", 1, "has passed"),
        ("--memory 900T", 1, "more memory than this machine has"),
        ("--memory 512", 2, "such as 500M"),
        ("--cpus 100000", 1, "this machine has"),
        ("--cpus nan", 2, "expected a number"),
        ("--pids 0", 1, "between 1 and"),
        ("--retry often", 2, "`forever`"),
        ("--retry forever --retry-delay 0", 1, "at least 0.1s"),
        ("--every 0", 1, "at least 0.1s"),
        ("--service --retry 1", 1, "are for jobs that end"),
        ("--priority 1", 1, "needs a queue"),
        ("--queue 'a b'", 1, "cannot be a queue's name"),
        ("--conversation k --in 30d", 1, "must start within 7d"),
        ("--queue q no-such-program", 1, "no such program"),
    ] {
        let ran = home.sh(&format!("mw run {options} true"));
        assert!(
            ran.code == code && ran.stderr.contains(cause),
            "{options}: {} {}",
            ran.code,
            ran.stderr
        );
    }
    home.fails(&["queue", "heavy", "--slots", "2"], 1, "has no slots");
    home.fails(&["queue", "db", "--slots", "0"], 1, "1 to 4096 slots");
    assert_eq!(home.json(&["jobs", "--all"]).as_array().unwrap().len(), 1);
}

#[test]
fn followers_and_line_waits_see_a_run_that_is_over_at_once() {
    let home = Home::new();
    home.ok(&["queue", "q", "--pause", "--slots", "8"]);
    let script = "for n in 1 2 3 4 5 6 7 8; do mw run -q q --every 1h echo READY; done
        for n in 1 2 3 4 5 6 7 8; do mw wait j$n --line READY & mw logs j$n --follow >seen$n & done
        sleep 0.3; mw queue q --unpause
        for n in 1 2 3 4 5 6 7 8; do until grep -q READY seen$n; do sleep 0.05; done; done
        mw stop j1 j2 j3 j4 j5 j6 j7 j8; wait";
    assert_eq!(home.sh(script).code, 0);
}

#[test]
fn a_restarted_chain_keeps_its_order() {
    let home = Home::new();
    let build = home.start(&[], "read <gate; test -e mended");
    let deploy = home.start(&["--after", &build], "touch deployed");
    home.open_gate();
    home.run(&["wait", &deploy]);
    home.fails(
        &["restart", &deploy],
        1,
        "comes after j1, and j1 exited with code 1",
    );
    assert_fields!(home.json(&["restart", &build, &deploy])[1], {"id": "j4", "state": "queued"});
    let again = home.run(&["restart", "j3", "j4"]);
    assert_has!(again.stderr, "j6 is queued: after j5");
    home.write("mended", "");
    home.open_gate();
    home.ok(&["wait", "j6"]);
}

#[test]
fn a_daemon_that_stops_does_not_promise_to_run_what_came_after_a_stopped_job() {
    let home = Home::new();
    let build = home.start(&[], "read <gate");
    home.start(&["--after", &build], "true");
    let kept = home.run(&["daemon", "stop", "--keep-jobs"]).stderr;
    assert_has!(kept, "1 queued job will wait");
    home.ok(&["daemon", "start"]);
    let forced = home.run(&["daemon", "stop", "--force"]).stderr;
    assert_has!(forced, "will not run: j2", "Any job that is still queued");
}

#[test]
fn a_watch_counts_its_wakes_over_all_runs_and_can_be_given_more() {
    let home = Home::new();
    let job = home.start_k(
        &["--every", "0.1s", "--watch", "tick", "--max-wakes", "2"],
        "echo tick; read <gate",
    );
    let finish_run = |attempt| {
        await_state(&home, &job, "running", attempt);
        home.open_gate();
        await_state(&home, &job, "running", attempt + 1);
    };
    finish_run(1);
    finish_run(2);
    assert_has!(
        home.ok(&["notices", "--conversation", "k"]),
        "No more notices"
    );
    finish_run(3);
    assert_eq!(home.notices(&[]).len(), 0);
    home.ok(&["watch", &job, "tick"]);
    finish_run(4);
    assert_has!(home.notice("lines"), "| tick");
    home.ok(&["stop", &job]);
}

#[test]
fn a_sandboxed_job_waits_while_the_settings_are_broken() {
    let home = Home::new();
    home.ok(&["queue", "q", "--pause"]);
    let job = home.start(&["--queue", "q", "--sandbox"], "true");
    home.sh("mkdir -p $MW_HOME/config; echo '[jobs' >$MW_HOME/config/config.toml");
    home.ok(&["queue", "q", "--unpause"]);
    assert_has!(
        show(&home, &job)["waiting_for"],
        "until the settings are fixed"
    );
    home.sh("rm $MW_HOME/config/config.toml");
    home.ok(&["wait", &job]);
}

#[test]
fn skipping_the_line_keeps_to_the_limit_on_running_jobs_and_a_stack_is_outside_it() {
    let home = Home::with_config("[jobs]\nmax_running = 1");
    home.write("Procfile", "worker: sleep 300");
    home.ok(&["up"]);
    let [first, second] = [(); 2].map(|()| home.start(&["--queue", "q"], "sleep 300"));
    assert_fields!(show(&home, &first), {"state": "running"});
    home.fails(&["start", &second], 1, "max_running");
    home.ok(&["stop", &second, &first, "worker"]);
}
