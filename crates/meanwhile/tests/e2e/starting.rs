//! What a job is started with, what it is called, and whose it is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;
use mw_testkit::{Home, Terminal, id};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

fn limit_minutes(job: &Value) -> Option<i64> {
    let instant = |field: &str| {
        job[field]
            .as_str()
            .map(|text| text.parse::<Timestamp>().unwrap())
    };
    Some(
        instant("deadline")?
            .duration_since(instant("started_at")?)
            .as_mins(),
    )
}

#[test]
fn a_start_answers_with_the_whole_job() {
    let home = Home::new();
    let job = home.json(&["run", "--", "sleep", "3 00"]);
    assert_fields!(job, {
        "id": "j1", "name": null, "command": "sleep '3 00'", "cwd": home.work, "kind": "job", "deadline": null,
        "log": home.root.join("data/scratch/c1/jobs/j1.out"), "conversation": "@c1", "started_by": "user",
        "sandboxed": false, "ports": [], "signal": null, "stopped_by": null,
    });
    assert!(job["pid"].is_u64() && job["output_bytes"].is_u64());
    let ran = home.run(&["run", "--limit", "1H30m", "true"]);
    assert_eq!(ran.stdout, "j2\n");
    assert_has!(ran.stderr, "pid ", "time limit 1h30m", "j2.out");
}

#[test]
fn a_job_gets_its_starters_surroundings_and_not_the_daemons() {
    let home = Home::new();
    home.sh("trap '' INT USR1; exec 7>inherited; FIRST=1 mw daemon start");
    home.write("sub/line", r#"echo "$PWD $(umask) $(ulimit -n) ${FIRST-no} $A $B $MW_JOB_ID $PAGER $GIT_PAGER $PYTHONUNBUFFERED"
        ls "$SCRATCH/jobs" | grep out; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd | xargs"#);
    let ran = home.sh("umask 027; ulimit -Sn 321; A=1 PAGER=less mw run --wait --cwd sub --env B=x=y --env GIT_PAGER=mine -c - <sub/line");
    let none = "0000000000000000";
    let expected = format!(
        "{}/sub 0027 321 no 1 x=y j1 cat mine 1\nj1.out\nSigBlk:\t{none}\nSigIgn:\t{none}\n0 1 2 3\n",
        home.work.display()
    );
    assert_eq!(ran.stdout, expected);
}

#[test]
fn the_environment_is_kept_in_one_private_file_and_shown_nowhere() {
    let home = Home::new();
    home.finish(&["--env", "TOKEN=dummy-secret"], "true");
    let holders = home
        .sh(r#"grep -rl dummy-secret "$MW_HOME" | xargs stat -c '%a %n'"#)
        .stdout;
    assert_eq!(
        holders,
        format!("600 {}/data/jobs/j1.json\n", home.root.display())
    );
    assert!(!home.ok(&["show", "--json", "j1"]).contains("dummy-secret"));
}

#[test]
fn arguments_and_variables_need_not_be_utf8() {
    let home = Home::new();
    let odd = OsStr::from_bytes(b"caf\xe9");
    let mut run = home.mw(&["run", "--wait", "sh", "-c", r#"printf %s "$0$V""#]);
    assert!(
        run.arg(odd)
            .env("V", odd)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(
        home.mw(&["logs", "--raw", "j1"]).output().unwrap().stdout,
        b"caf\xe9caf\xe9"
    );
}

#[test]
fn a_line_runs_as_in_plain_bash() {
    let home = Home::new();
    for line in [
        "cat <<E\na\nE",
        "echo a # comment",
        "echo \"a!b\" {1,2}",
        "-x 2>/dev/null; echo $?",
    ] {
        assert_eq!(
            home.ok(&["run", "--wait", "-c", line]),
            home.sh(&format!(":\n{line}")).stdout,
            "{line}"
        );
    }
}

#[test]
fn a_job_yields_and_a_service_does_not() {
    let home = Home::new();
    let priority = |options: &[&str]| home.log(id(&home.finish(options, "echo $(nice) $(ionice)")));
    assert_eq!(priority(&[]), "19 idle\n");
    assert_eq!(priority(&["--nice", "18"]), "18 idle\n");
    assert_eq!(
        priority(&["--service"]),
        home.sh("echo $(nice) $(ionice)").stdout
    );
    home.configure("[jobs]\nnice = 17");
    assert_eq!(priority(&[]), "17 idle\n");
}

#[test]
fn an_agents_job_has_a_time_limit() {
    let home = Home::new();
    let job = home.finish(&["--conversation", "pi:1"], "true");
    assert_fields!(job, {"conversation": "pi:1", "started_by": "pi"});
    assert_eq!(limit_minutes(&job), Some(60));
    let posing = home.finish(&["--conversation", "user", "--service"], "true");
    assert_eq!(
        (limit_minutes(&posing), &posing["started_by"]),
        (Some(480), &json!("external"))
    );
    home.fails(
        &["run", "--conversation", "k", "--limit", "9h", "true"],
        1,
        "jobs.max_minutes",
    );
}

#[test]
fn a_name_works_like_an_id_and_starts_its_work_once() {
    let home = Home::new();
    let first = home.start(&["--name", "dev"], "sleep 300");
    assert_eq!(home.start(&["--name", "dev"], "sleep 300"), first);
    home.fails(
        &["run", "--name", "dev", "-c", "sleep 301"],
        1,
        "has that name already",
    );
    home.write("meanwhile.toml", "");
    home.write("below/file", "");
    home.fails(
        &["run", "--name", "dev", "--cwd", "below", "-c", "sleep 300"],
        1,
        "has that name already",
    );
    let other = home.start(&["--name", "dev", "--conversation", "k"], "sleep 301");
    assert_eq!(
        id(&home.json(&["show", "dev", "--conversation", "k"])),
        other
    );
    assert_eq!(id(&home.json(&["stop", "dev"])[0]), first);
    assert_eq!(home.start(&["--name", "dev"], "true"), "j3");
    assert_eq!(id(&home.json(&["show", "dev"])), "j3");
}

#[test]
fn limits_count_running_jobs_and_list_them() {
    let home = Home::with_config("[jobs]\nmax_running = 2\nmax_running_daemon = 3");
    home.finish(&[], "true");
    home.start(&[], "sleep 301");
    home.start(&[], "sleep 302");
    assert_has!(
        home.fails(&["run", "true"], 1, "jobs.max_running)").stderr,
        "j2 \"sleep 301\"",
        "j3 \"sleep 302\""
    );
    home.start(&["--conversation", "k"], "sleep 303");
    home.fails(
        &["run", "--conversation", "k", "true"],
        1,
        "jobs.max_running_daemon",
    );
    home.ok(&["stop", "j2"]);
    assert_eq!(home.start(&[], "true"), "j5");
}

#[test]
fn a_restart_runs_the_same_thing_as_a_new_job() {
    let home = Home::new();
    home.write("sub/file", "");
    let options = [
        "--name",
        "dev",
        "--service",
        "--cwd",
        "sub",
        "--env",
        "A=1",
        "--conversation",
        "k",
    ];
    home.start(&options, "echo $A $(ls); sleep 300");
    let again = home.json(&["restart", "dev"]);
    assert_fields!(again, {"id": "j2", "name": "dev", "kind": "service", "conversation": "k", "state": "running"});
    home.await_output("j2", "1 file\n");
    assert_eq!(home.json(&["show", "j1"])["stopped_by"], "user");

    std::fs::remove_dir_all(home.work.join("sub")).unwrap();
    home.fails(&["restart", "dev"], 1, "No such file");
    assert_eq!(home.json(&["show", "j2"])["state"], "running");

    home.sh("ln -s /bin/sleep server; mw run ./server 300; rm server");
    home.fails(&["restart", "j3"], 1, "no such program");
    assert_eq!(home.json(&["show", "j3"])["state"], "running");
}

#[test]
fn each_terminal_and_each_key_has_its_own_listing() {
    let home = Home::new();
    let (_, shown) = Terminal::open(
        &home,
        "mw run sleep 301; mw run --wait true; mw jobs --json >first",
    )
    .finish();
    assert_has!(shown, "j1 started");
    let ids = |jobs: &Value| {
        jobs.as_array()
            .unwrap()
            .iter()
            .map(id)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ids(&serde_json::from_str(&home.read("first")).unwrap()),
        "j1 j2"
    );
    assert_has!(
        Terminal::open(&home, "cd /; mw jobs").finish().1,
        "1 job running elsewhere"
    );

    home.start(&["--conversation", "k"], "sleep 302");
    home.finish(&[], "exit 2");
    assert_eq!(ids(&home.json(&["jobs"])), "j4");
    assert_eq!(ids(&home.json(&["jobs", "--conversation", "k"])), "j3");
    assert_eq!(ids(&home.json(&["jobs", "--all"])), "j3 j1 j4 j2");
    assert_has!(
        home.ok(&["jobs", "--all"]),
        "● j3",
        "✗ j4",
        "exited 2",
        "○ j2",
        "left",
        "sleep 302"
    );
    home.fails(
        &["stop", "j1", "--conversation", "k"],
        1,
        "another conversation",
    );
}

#[test]
fn a_line_that_runs_a_script_with_windows_line_endings_is_told_so() {
    let home = Home::new();
    for first in ["#!/bin/sh", "#!/usr/bin/env sh"] {
        home.write("script", &format!("{first}\r\necho\r\n"));
        let ran = home.run(&["run", "--wait", "-c", "chmod +x script; ./script"]);
        assert_has!(ran.stderr, "Windows line endings");
    }
    assert!(
        !home
            .run(&["run", "--wait", "-c", "no-such-program"])
            .stderr
            .contains("Windows")
    );
}
