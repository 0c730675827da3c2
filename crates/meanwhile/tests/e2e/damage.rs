//! Files that are deleted, cut short or damaged, and a disk that is full.

use mw_testkit::{Agent, FULL, Home, assert_fields, assert_has, await_exit, eventually, id};
use serde_json::json;

#[test]
fn jobs_that_the_database_has_lost_come_back_and_no_id_is_reused() {
    let home = Home::new();
    home.finish(&[], "true");
    home.ok(&["daemon", "restart"]);
    let running = home.start(&["--name", "build"], "echo up; read <gate; exit 4");
    let removed = home.finish(&[], "true");
    home.ok(&["clean", id(&removed)]);
    home.kill_daemon();
    home.sh("truncate -s 100 $MW_HOME/data/meanwhile.db-wal");
    assert_fields!(home.json(&["show", "build"]), {"id": running, "state": "running"});
    assert_eq!(home.start(&[], "true"), "j4");
    home.open_gate();
    assert_eq!(home.run(&["wait", &running]).code, 4);
}

#[test]
fn a_call_that_became_a_job_comes_back_too() {
    let agent = Agent::new(FULL);
    agent.turn(&[(
        "shell",
        json!({"command": "echo up; sleep 300", "timeout_seconds": 0.1}),
    )]);
    let home = &agent.home;
    home.kill_daemon();
    home.sh("rm $MW_HOME/data/meanwhile.db*");
    assert_fields!(home.json(&["stop", "j1"])[0], {"command": "echo up; sleep 300", "last_lines": "up\n", "stopped_by": "user"});
}

#[test]
fn an_unreadable_row_costs_only_itself_and_is_named() {
    let home = Home::new();
    home.finish(&[], "exit 3");
    let running = home.start(&[], "sleep 300");
    home.finish(&[], "true");
    home.sql("UPDATE runs SET state = 'torn' WHERE job = 1");
    home.sql("UPDATE jobs SET ready = 'torn' WHERE id = 2");
    assert_has!(home.ok(&["jobs"]), "j3");
    home.fails(&["show", "j1"], 1, "`mw daemon restart` rebuilds it");
    assert_has!(
        home.run(&["doctor"]).stdout,
        "record of j1 cannot be read: its `state`",
        "record of j2"
    );
    home.ok(&["daemon", "restart"]);
    assert_eq!(home.json(&["show", "j1"])["exit_code"], 3);
    assert_eq!(home.json(&["stop", &running])[0]["stopped_by"], "user");
    assert_has!(home.run(&["doctor"]).stdout, "is sound");
}

#[test]
fn an_unreadable_notice_holds_back_no_other() {
    let home = Home::new();
    for line in ["exit 1", "exit 2"] {
        home.run(&["wait", &home.start_k(&[], line)]);
    }
    home.sql("UPDATE notices SET report = '{}' WHERE job = 1");
    assert_has!(home.notice("ended"), "code 2");
    assert_has!(home.run(&["status"]).stderr, "`notices` cannot be read");
}

#[test]
fn whatever_is_deleted_under_the_daemon_there_is_one_daemon_and_no_foreign_log() {
    for victim in [
        "rm $MW_HOME/data/daemon.lock",
        "rm -r $MW_HOME/data",
        "rm -r $MW_HOME",
        "mv $MW_HOME moved",
    ] {
        let home = Home::new();
        let (job, daemon) = (
            home.start(&[], "echo mine; read <gate; echo more; exit 4"),
            home.daemon(),
        );
        home.await_output(&job, "mine");
        home.sh(victim);
        await_exit(daemon);
        let next = home.finish(&[], "echo other");
        assert_eq!(
            (id(&next), home.log(id(&next)).as_str()),
            ("j2", "other\n"),
            "{victim}"
        );
        assert_eq!(home.daemons().len(), 1);
        home.open_gate();
        assert_eq!(home.run(&["wait", &job]).code, 4, "{victim}");
        assert_eq!(home.log(&job), "mine\nmore\n", "{victim}");
    }
}

#[test]
fn a_runtime_directory_that_is_gone_for_good_is_done_without() {
    let home = Home::new();
    let mw = |runtime: &str, line: &str| {
        home.sh(&format!(
            "export MW_DATA_DIR=$MW_HOME/data XDG_RUNTIME_DIR={runtime}; unset MW_HOME; {line}"
        ))
    };
    assert_eq!(
        mw("$PWD/login", "mkdir login; mw run sleep 300").stdout,
        "j1\n"
    );
    // A file in its place stands for a parent that only root may write in.
    let ran = mw(
        "$PWD/login",
        "rm -r login; touch login; mw stop j1 && mw run --wait echo new && mw daemon stop",
    );
    assert_has!(ran.stdout, "j1 was stopped by the user", "new");
}

#[test]
fn stop_clean_and_a_new_daemon_work_on_a_full_disk() {
    let home = Home::on_a_small_disk("4m");
    home.finish(&[], "echo small");
    home.ok(&["daemon", "restart"]);
    let flood = home.start(&[], "yes");
    eventually("the disk to fill", || {
        home.json(&["show", &flood])["lost_bytes"] != 0
    });
    home.ok(&["stop", &flood]);
    assert_eq!(home.json(&["clean"])["jobs_removed"], 2);
    home.finish(&[], "seq 100000");
    home.ok(&["daemon", "stop"]);
    assert_has!(
        home.sh("cat /dev/zero >$MW_HOME/filler").stderr,
        "No space left"
    );
    assert_eq!(home.json(&["clean"])["jobs_removed"], 1);
    assert_eq!(home.finish(&[], "true")["exit_code"], 0);
}

#[test]
fn a_daemon_is_kept_if_the_next_could_not_start() {
    let home = Home::new();
    let daemon = home.daemon();
    assert_has!(
        home.sh("touch file; MW_STATE_DIR=$PWD/file mw daemon restart")
            .stderr,
        "was kept",
        "state directory"
    );
    home.sql("PRAGMA user_version = 99");
    home.fails(&["daemon", "restart"], 1, "a newer meanwhile wrote it");
    assert_eq!(home.daemon(), daemon);
}

#[test]
fn an_emptied_log_is_stated() {
    let home = Home::new();
    let job = home.start(&[], "echo early; read <gate; echo late");
    home.await_output(&job, "early");
    let empty = format!(": >{}", home.json(&["show", &job])["log"]);
    home.sh(&empty);
    assert_has!(home.log(&job), "once it has been emptied");
    home.open_gate();
    home.fails(&["wait", &job], 0, "its log was emptied");
    assert_eq!(home.log(&job), "late\n");
    home.sh(&empty);
    home.fails(&["logs", &job], 0, "11 bytes are no longer in the log");
}

#[test]
fn odd_arguments_files_and_paths_are_refused_clearly() {
    let home = Home::new();
    let refused = home.fails(&["run", "--nice", "\x1b]0;x\x07\r", "true"], 2, "--nice");
    assert!(!refused.stderr.contains(['\x1b', '\x07', '\r']));
    assert_has!(
        home.sh("MW_HOME=$PWD/$(printf '%0200d/' 1 2 3) mw jobs")
            .stderr,
        "SQLite takes at most 504"
    );
    home.daemon();
    home.sh("mkdir $MW_HOME/config; mkfifo $MW_HOME/config/config.toml");
    home.fails(&["run", "true"], 1, "it is a FIFO");
}

#[test]
fn small_jobs_count_toward_the_disk_limit_and_empty_conversations_go() {
    let home = Home::with_config("[jobs]\nmax_disk = '100 KiB'");
    home.sh("for i in $(seq 20); do mw --conversation k$i status; mw run --wait -c 'echo x'; done");
    eventually("the oldest jobs to go", || {
        home.json(&["jobs"]).as_array().unwrap().len() < 8
    });
    home.finish(&["--conversation", "kept"], "echo notes >$SCRATCH/notes");
    home.ok(&["clean"]);
    // The cleaner's own is in use.
    assert_eq!(
        home.sql("SELECT key FROM conversations ORDER BY id"),
        "(None,) ('kept',)\n"
    );
}

#[test]
fn a_wake_turn_after_the_loss_of_the_runtime_root_has_the_umask_and_is_told() {
    let agent = Agent::new(FULL);
    let client = mw_testkit::Running::new(
        agent
            .home
            .command("bash")
            .args(["-c", "umask 027; mw ask go"]),
    );
    agent.turn_by(
        client,
        &[(
            "shell",
            json!({"command": "read <gate", "background": true}),
        )],
    );
    agent.home.sh("rm -r $MW_HOME/runtime");
    agent.home.open_gate();
    let wake = agent.model.next();
    assert_has!(wake.news(), "lacks their variables");
    wake.call("shell", json!({"command": "umask"}));
    let result = agent.model.next();
    assert_has!(result.news(), "027");
    result.say("done");
}
