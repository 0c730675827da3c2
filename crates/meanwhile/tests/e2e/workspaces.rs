//! Services that belong to a worktree: joining them, their names, their ports and their end.

use std::net::TcpListener;

use mw_testkit::{Home, Mcp, Ran, assert_fields, assert_has, eventually, free_port, id, kill};
use serde_json::{Value, json};

pub const SERVER: &str = "exec python3 -m http.server --bind 127.0.0.1 $PORT";

/// A home with two git worktrees, `one` and `two`, that each have a directory `src`.
pub fn two_worktrees() -> Home {
    let home = Home::new();
    let made = home.sh(
        "git init -q one && cd one && git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m first \
         && git worktree add -q ../two && mkdir src ../two/src",
    );
    assert_eq!(made.code, 0, "{}", made.stderr);
    home
}

/// Runs `mw` in a directory below the usual one.
pub fn run_in(home: &Home, directory: &str, args: &[&str]) -> Ran {
    let mut command = home.mw(args);
    command
        .current_dir(home.work.join(directory))
        .output()
        .unwrap()
        .into()
}

#[track_caller]
pub fn json_in(home: &Home, directory: &str, args: &[&str]) -> Value {
    let ran = run_in(home, directory, &[&["--json"], args].concat());
    assert_eq!(ran.code, 0, "mw {args:?}: {}{}", ran.stdout, ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

pub fn ids(jobs: &Value) -> Vec<&str> {
    jobs.as_array().unwrap().iter().map(id).collect()
}

fn worker(home: &Home, directory: &str, key: &str) -> Value {
    json_in(
        home,
        directory,
        &[
            "run",
            "--conversation",
            key,
            "--service",
            "--name",
            "worker",
            "-c",
            "sleep 600",
        ],
    )
}

fn await_watches(home: &Home, count: usize) {
    eventually("the daemon to watch", || {
        home.sql("SELECT count(*) FROM watched") == format!("({count},)\n")
    });
}

fn notices(home: &Home, key: &str) -> String {
    home.ok(&["notices", "--conversation", key])
}

#[test]
fn a_service_is_joined_and_its_members_hear_who_ends_it() {
    let home = two_worktrees();
    let first = worker(&home, "one", "claude:1");
    assert_fields!(first, {"workspace": home.work.join("one"), "ready": true, "attempt": 1, "port": null});
    let refused = run_in(
        &home,
        "one",
        &["stop", "worker", "--conversation", "codex:2"],
    );
    assert_has!(
        refused.stderr,
        "belongs to another conversation",
        "to join it, start a service"
    );

    assert_eq!(worker(&home, "one", "codex:2")["id"], "j1");
    assert_eq!(
        ids(&json_in(
            &home,
            "one",
            &["jobs", "--conversation", "codex:2"]
        )),
        ["j1"]
    );
    home.kill_daemon();
    let second = json_in(
        &home,
        "one/src",
        &["restart", "worker", "--conversation", "codex:2"],
    );
    assert_has!(
        notices(&home, "claude:1"),
        "j1 (worker) was stopped",
        r#"codex, in the conversation "codex:2", restarted it"#
    );
    assert_eq!(notices(&home, "codex:2"), "");

    // The new job has the old one's members.
    kill(
        mw_sys::process::ProcessId::of(
            home.json(&["show", id(&second)])["processes"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()["pid"]
                .as_u64()
                .unwrap() as u32,
        )
        .unwrap(),
    );
    for key in ["claude:1", "codex:2"] {
        assert_has!(
            home.ok(&["notices", "--wait", "60", "--conversation", key]),
            "Job j2 (worker)"
        );
    }
}

#[test]
fn plain_jobs_and_short_lived_services_stay_with_their_conversation() {
    let home = two_worktrees();
    for (name, options) in [
        ("tests", &[][..]),
        ("preview", &["--service", "--lifetime", "conversation"]),
    ] {
        let start = |key| {
            json_in(
                &home,
                "one",
                &[
                    &["run", "--conversation", key, "--name", name],
                    options,
                    &["-c", "sleep 600"],
                ]
                .concat(),
            )
        };
        let (ours, theirs) = (start("a"), start("b"));
        assert_ne!(ours["id"], theirs["id"]);
        assert_eq!(
            json_in(&home, "one", &["show", name, "--conversation", "a"])["id"],
            ours["id"]
        );
        assert_has!(
            run_in(&home, "one", &["show", name]).stderr,
            "several conversations"
        );
    }
}

#[test]
fn a_name_follows_the_directory_and_lists_show_the_workspace() {
    let home = two_worktrees();
    let start = |directory| {
        json_in(
            &home,
            directory,
            &["run", "--service", "--name", "api", "-c", "sleep 600"],
        )
    };
    assert_eq!([id(&start("one/src")), id(&start("two"))], ["j1", "j2"]);
    let restarted = run_in(&home, "one", &["restart", "api"]);
    assert_eq!(
        (
            &*restarted.stdout,
            restarted.stderr.contains("another workspace")
        ),
        ("j3\n", false)
    );
    assert_eq!(home.json(&["show", "j2"])["state"], "running");
    assert_has!(
        home.run(&["logs", "api"]).stderr,
        "j3 (api) is in another workspace",
        "one/src"
    );

    let failed = run_in(
        &home,
        "two",
        &["run", "--wait", "--name", "lint", "-c", "exit 3"],
    );
    assert_eq!(failed.code, 3);
    let as_an_agent = |args: &[&str]| {
        run_in(
            &home,
            "two/src",
            &[args, &["--conversation", "new"]].concat(),
        )
        .stdout
    };
    assert_has!(
        as_an_agent(&["jobs"]),
        "in this workspace:\n● j2",
        "✗ j4  lint",
        "1 job running elsewhere"
    );
    assert_eq!(as_an_agent(&["jobs", "--json"]), "[]\n");
    assert_eq!(
        ids(&json_in(&home, "two/src", &["jobs", "--here"])),
        ["j2", "j4"]
    );
    let all = home.ok(&["jobs", "--all"]);
    assert_eq!(
        (
            all.matches("~/work/one ").count(),
            all.matches("~/work/two ").count()
        ),
        (2, 2),
        "{all}"
    );

    assert_eq!(as_an_agent(&["stop", "--all", "--json"]), "[]\n");
    assert_eq!(ids(&json_in(&home, "two/src", &["stop", "--all"])), ["j2"]);
    assert_eq!(home.json(&["show", "j3"])["state"], "running");
}

#[test]
fn a_new_agent_sees_the_workspaces_services_and_is_told_of_one_elsewhere() {
    let home = two_worktrees();
    home.start(&["--service", "--name", "web"], "echo serving; sleep 600");
    worker(&home, "two", "k");
    let mut mcp = Mcp::connect(&home, &[]);
    let listed = mcp.call("job_list", json!({}));
    assert_has!(
        listed["content"][0]["text"],
        "Also in this workspace",
        "j1 (web) running",
        "join it"
    );
    assert_eq!(listed["structuredContent"]["jobs"], json!([]));
    assert_has!(mcp.text("job_output", json!({"id": "web"})), "| serving");
    assert_has!(
        mcp.text("job_output", json!({"id": "worker", "wait_seconds": 0})),
        "another workspace",
        "work/two"
    );
    let from_there = mcp.text(
        "job_output",
        json!({"id": "worker", "wait_seconds": 0, "cwd": "two/src"}),
    );
    assert!(from_there.starts_with("j2 (worker)"), "{from_there}");
}

#[test]
fn a_name_keeps_its_port_until_a_stranger_takes_it() {
    let home = two_worktrees();
    let start = [
        "run",
        "--service",
        "--name",
        "web",
        "--port",
        "auto",
        "-c",
        SERVER,
    ];
    let (one, two) = (json_in(&home, "one", &start), json_in(&home, "two", &start));
    let port = &one["port"];
    assert_fields!(one, {"ready": true, "ports": [{"port": port, "forwarded": false, "reason": null}]});
    assert_ne!(two["port"], *port);
    assert_eq!(
        run_in(&home, "one/src", &["env"]).stdout,
        format!("export WEB_PORT={port}\n")
    );

    home.ok(&["daemon", "stop", "--force"]);
    home.ok(&["clean"]);
    assert_eq!(json_in(&home, "one", &start)["port"], *port);
    json_in(&home, "one", &["stop", "web"]);
    let _stranger = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    assert_has!(
        run_in(&home, "one", &["restart", "web"]).stderr,
        format!("another program has taken port {port}")
    );
    assert_eq!(
        json_in(&home, "one", &["env"])["WEB_PORT"],
        json_in(&home, "one", &["show", "web"])["port"]
    );
}

#[test]
fn a_fixed_port_must_be_free_and_a_path_is_asked_there() {
    let (home, port) = (Home::new(), free_port());
    let job = home.json(&[
        "run",
        "--service",
        "--port",
        &port,
        "--ready-http",
        "/",
        "-c",
        SERVER,
    ]);
    assert_fields!(job, {"ready": true, "port": port.parse::<u16>().unwrap()});
    assert_eq!(home.log("j1").matches("GET / ").count(), 1);
    home.fails(
        &["run", "--port", &port, "-c", SERVER],
        1,
        "is held by job j1",
    );
    home.fails(
        &["run", "--ready-http", "/", "true"],
        1,
        "the job has no port",
    );
}

#[test]
fn readiness_is_a_state_that_needs_no_waiter_and_outlasts_the_daemon() {
    let home = Home::new();
    let ready_command = "echo not yet; test -e $FLAG";
    let start = [
        "run",
        "--service",
        "--env",
        "FLAG=flag",
        "--ready-command",
        ready_command,
        "--timeout",
        "0",
        "-c",
        "sleep 600",
    ];
    assert_fields!(home.json(&start), {"ready": false, "state": "running"});
    assert_has!(home.ok(&["jobs"]), "starting");
    home.kill_daemon();
    home.write("flag", "");
    eventually("the job to be ready", || {
        home.json(&["show", "j1"])["ready"] == true
    });
    home.kill_daemon();
    assert_fields!(home.json(&["show", "j1"]), {"ready": true, "output_bytes": 0});
    assert_fields!(home.json(&["stop", "j1"])[0], {"ready": false});
}

#[test]
fn an_environment_file_is_read_at_each_start_and_shown_nowhere() {
    let home = Home::new();
    home.write(".env", "\u{feff}TOKEN = 'hunter2'\r\nOWN=file\r\n");
    let line = "echo $TOKEN $OWN $OUTER >seen";
    assert_eq!(
        home.sh(&format!(
            "OUTER=old mw run --wait --env-file .env --env OWN=option -c '{line}'"
        ))
        .code,
        0
    );
    assert_eq!(home.read("seen"), "hunter2 option old\n");
    assert_eq!(
        home.sh("grep -rl hunter2 $MW_HOME; mw show --json j1 | grep hunter2")
            .stdout,
        ""
    );

    home.write(".env", "TOKEN=new");
    for (option, seen) in [
        ("", "new option old\n"),
        ("--fresh-env", "new option fresh\n"),
    ] {
        assert_eq!(
            home.sh(&format!("mw wait $(OUTER=fresh mw restart j1 {option})"))
                .code,
            0
        );
        assert_eq!(home.read("seen"), seen);
    }
    home.write(".env", "A=1\nhunter2");
    home.fails(&["restart", "j1"], 1, ".env:2: expected NAME=VALUE");
    home.fails(
        &["run", "--env-file", "none", "true"],
        1,
        "work/none does not exist",
    );
}

#[test]
fn lost_services_are_restarted_once() {
    let home = two_worktrees();
    let lost = [
        worker(&home, "one", "k"),
        json_in(&home, "two", &["run", "--service", "sleep", "600"]),
        home.json(&["run", "sleep", "600"]),
    ];
    home.start(&["--service"], "exit 1");
    for job in &lost {
        kill(home.keeper(id(job)));
        home.run(&["wait", id(job)]);
    }
    let restarted = home.json(&["restart", "--lost"]);
    assert_eq!(ids(&restarted), ["j5", "j6"]);
    assert_fields!(restarted[0], {"name": "worker", "conversation": "k", "state": "running"});
    assert_eq!(home.json(&["restart", "--lost"]), json!([]));
    home.fails(&["restart", "j5", "typo"], 1, "no job named");
    assert_eq!(ids(&home.json(&["restart", "j5", "j6"])), ["j7", "j8"]);
}

#[test]
fn a_deleted_worktree_takes_its_services_with_it() {
    let home = two_worktrees();
    let (kept, doomed) = (worker(&home, "one", "k"), worker(&home, "two/src", "k"));
    await_watches(&home, 2);
    assert_eq!(home.sh("git -C one worktree remove --force ../two").code, 0);
    assert_has!(home.notice("ended"), id(&doomed), "work/two\" was deleted");
    assert_eq!(home.json(&["show", id(&kept)])["state"], "running");

    home.ok(&["daemon", "stop", "--keep-jobs"]);
    std::fs::remove_dir_all(home.work.join("one")).unwrap();
    assert_has!(home.notice("ended"), id(&kept), "was deleted");
}

#[test]
fn sandboxed_services_of_one_workspace_reach_each_other() {
    let home = two_worktrees();
    home.write("one/page", "from one");
    let start = [
        "run",
        "--sandbox",
        "--conversation",
        "a",
        "--service",
        "--name",
        "web",
        "--port",
        "auto",
        "-c",
        SERVER,
    ];
    let fetch = format!(
        "curl -sS --noproxy '*' localhost:{}/page",
        json_in(&home, "one", &start)["port"]
    );
    let client = |directory, key| {
        run_in(
            &home,
            directory,
            &[
                "run",
                "--sandbox",
                "--conversation",
                key,
                "--wait",
                "-c",
                &fetch,
            ],
        )
    };
    assert_eq!(client("one/src", "b").stdout.trim(), "from one");
    assert_eq!(client("two", "c").code, 7);

    let later = format!("echo waiting; until [ -e go ]; do sleep 0.05; done; {fetch}");
    let job = json_in(
        &home,
        "one",
        &["run", "--sandbox", "--conversation", "b", "-c", &later],
    );
    home.kill_daemon();
    // The service moves into the other conversation's network, and back.
    json_in(
        &home,
        "one",
        &start.map(|word| if word == "a" { "b" } else { word }),
    );
    for key in ["b", "a"] {
        json_in(&home, "one", &["restart", "web", "--conversation", key]);
    }
    home.kill_daemon();
    home.daemon();
    home.write("one/go", "");
    home.ok(&["wait", id(&job)]);
    assert_has!(home.log(id(&job)), "from one");
}

#[test]
fn a_worktree_counts_as_deleted_when_a_server_keeps_part_of_it() {
    for deletion in ["rm two/.git", "rm -r one/.git/worktrees/two"] {
        let home = two_worktrees();
        worker(&home, "two", "k");
        await_watches(&home, 1);
        assert_eq!(home.sh(deletion).code, 0);
        assert_has!(home.notice("ended"), "Job j1", "was deleted");
    }
}

#[test]
fn a_plain_directory_may_go_and_its_service_stays() {
    let home = two_worktrees();
    home.write("dist/file", "");
    worker(&home, "dist", "k");
    std::fs::remove_dir_all(home.work.join("dist")).unwrap();
    home.kill_daemon();
    worker(&home, "one", "k");
    await_watches(&home, 1);
    assert_eq!(home.json(&["stop", "j1"])[0]["stopped_by"], "user");
}
