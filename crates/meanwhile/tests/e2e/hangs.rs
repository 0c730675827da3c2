//! Telling a hang from work, and changing a time limit.

use jiff::Timestamp;
use mw_testkit::{Agent, Home, Mcp, assert_fields, assert_has, eventually};
use serde_json::{Value, json};

fn limit_in_seconds(job: &Value) -> Option<i64> {
    let time = |field: &str| job[field].as_str()?.parse::<Timestamp>().ok();
    Some(
        time("deadline")?
            .duration_since(time("started_at")?)
            .as_secs_f64()
            .round() as i64,
    )
}

#[test]
fn a_timeout_says_what_the_job_is_doing() {
    let home = Home::new();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    for (line, doing) in [
        (
            "flock lock flock lock true".to_owned(),
            format!(
                "\"flock lock true\", waits for a lock on \"{}/lock\", which pid",
                home.work.display()
            ),
        ),
        (
            "sleep 300 | cat >/dev/null & sleep .1; sleep 301".to_owned(),
            "\"sleep 301\", sleeps on a timer".to_owned(),
        ),
        (
            format!("curl -s {address} | cat"),
            format!("it has TCP connections to {address}"),
        ),
        (
            "sleep 300 & yes >/dev/null".to_owned(),
            "\"yes\", is computing".to_owned(),
        ),
    ] {
        let id = home.start(&[], &line);
        eventually(&doing, || {
            home.fails(
                &["wait", &id, "--timeout", "0.1"],
                124,
                "has been silent for",
            )
            .stderr
            .contains(&doing)
        });
        home.ok(&["stop", "--now", &id]);
    }
    let id = home.start(&[], "exec sleep 300");
    assert_fields!(home.json(&["wait", &id, "--timeout", "0.3"])[0]["activity"]["busiest"], {"command": "sleep 300"});
    home.fails(
        &["run", "--wait", "--timeout", "0.1", "sleep", "300"],
        124,
        "% of a core",
    );
    home.fails(
        &[
            "run",
            "--ready-line",
            "up",
            "--timeout",
            "0.1",
            "sleep",
            "300",
        ],
        1,
        "% of a core",
    );

    let mut mcp = Mcp::connect(&home, &[]);
    for (tool, arguments) in [
        (
            "job_start",
            json!({"command": "sleep 300", "name": "own", "wait_seconds": 0.1}),
        ),
        ("job_wait", json!({"ids": ["own"], "timeout_seconds": 0.1})),
        (
            "job_wait",
            json!({"ids": ["own"], "line": "up", "timeout_seconds": 0.1}),
        ),
        ("job_wait", json!({"timeout_seconds": 0.1})),
        ("job_output", json!({"id": "own", "wait_seconds": 0.1})),
    ] {
        assert_has!(
            mcp.text(tool, arguments),
            "has been silent for",
            "its busiest process"
        );
    }
    assert!(
        !mcp.text("job_output", json!({"id": "own", "wait_seconds": 0}))
            .contains("silent")
    );
}

#[test]
fn a_stall_raises_one_notice_also_without_a_daemon_and_ends_with_the_next_output() {
    let home = Home::new();
    let id = home.start_k(
        &["--stall", "1s"],
        "echo connecting; read <gate; echo connected; read <gate",
    );
    home.kill_daemon();
    let journal = home.root.join(format!("data/jobs/{id}.journal"));
    eventually("the stall", || {
        std::fs::read_to_string(&journal)
            .unwrap()
            .contains("stalled")
    });
    assert_has!(
        home.notice("stalled"),
        "j1 seems to hang",
        "waits for someone to open a named pipe",
        "| connecting"
    );
    assert_has!(home.ok(&["jobs", "--all"]), "stalled");
    assert_has!(home.ok(&["show", &id]), "has been silent for");
    assert_eq!(home.notices(&["--wait", "1.5"]), [] as [Value; 0]);

    let mut follower = home.spawn(&["logs", "-f", &id]);
    home.open_gate();
    follower.read_until("connected\n");
    eventually("the end of the stall", || {
        std::fs::read_to_string(&journal)
            .unwrap()
            .contains("unstalled")
    });
    home.open_gate();
    home.ok(&["wait", &id]);
    assert_has!(home.notice("ended"), "exited with code 0");
    assert_fields!(home.json(&["show", &id]), {"stalled": false});
    home.fails(&["run", "--stall", "0.2", "true"], 1, "at least 1s");
}

#[test]
fn only_an_agents_plain_job_has_a_stall_limit_unasked() {
    let home = Home::with_config("[jobs]\nagent_stall = '1s'\n");
    let others = [
        home.start(&[], "read <gate"),
        home.start_k(&["--service"], "read <gate"),
        home.start_k(&["--monitor"], "read <gate"),
        home.start_k(&["--stall", "0"], "read <gate"),
        home.start(&["--stall", "1s", "--tty"], "read -p Name:"),
        home.start_k(&[], "sleep 300"),
        home.start_k(&[], "mw wait --file 'never; seen'"),
    ];
    let plain = home.start_k(&[], "read <gate");
    assert_has!(home.notice("stalled"), &format!("Job {plain} "));
    for id in others {
        assert_fields!(home.json(&["show", &id]), {"stalled": false, "state": "running"});
    }
}

#[test]
fn a_time_limit_is_raised_lowered_and_removed() {
    let home = Home::new();
    let id = home.start(&["--limit", "1h"], "sleep 300");
    let change = |change| limit_in_seconds(&home.json(&["limit", &id, change]));
    assert_eq!(
        [change("+30m"), change("2h"), change("none"), change("10m")],
        [Some(5400), Some(7200), None, Some(600)]
    );
    home.kill_daemon();
    assert_eq!(limit_in_seconds(&home.json(&["show", &id])), Some(600));
    home.ok(&["pause", &id]);
    home.ok(&["limit", &id, "3h"]);
    home.fails(&["limit", &id, "0.001"], 1, "would stop it");
    assert!(
        limit_in_seconds(&home.json(&["unpause", &id])[0])
            .is_some_and(|limit| (10_800..11_000).contains(&limit))
    );
    home.sh(&format!(
        "mw limit {id} 1h; for n in 1 2 3 4; do mw limit {id} +1h & done; wait"
    ));
    assert_eq!(limit_in_seconds(&home.json(&["show", &id])), Some(5 * 3600));
    home.fails(&["limit", &id, "0.001"], 1, "would stop it now");
    home.fails(&["limit", &id, "longer"], 2, "+30m, 2h or none");

    // The keeper enforces the new limit, and no longer the old one.
    let (spared, cut) = (
        home.start(&["--in", "1h", "--limit", "0.1"], "sleep 1"),
        home.start(&[], "sleep 300"),
    );
    home.ok(&["limit", &spared, "+1h"]);
    assert_eq!(
        limit_in_seconds(&home.json(&["start", &spared])[0]),
        Some(3600)
    );
    home.ok(&["wait", &spared]);
    let mut seconds = 0;
    eventually("a limit that is still ahead", || {
        seconds += 1;
        home.run(&["limit", &cut, &seconds.to_string()]).code == 0
    });
    assert_fields!(home.json(&["wait", &cut])[0], {"stopped_by": "time_limit"});
    home.fails(&["limit", &cut, "+1h"], 1, "too late");
}

#[test]
fn an_agent_raises_its_own_limit_up_to_the_most_and_restarts_its_own_job() {
    let home = Home::with_config("[jobs]\nmax_minutes = 120\n");
    let users = home.start(&["--limit", "1h"], "sleep 300");
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text(
        "job_start",
        json!({"command": "echo up $MW_JOB_ID; sleep 300", "name": "web", "ready": {"line": "up"}}),
    );
    assert_has!(
        mcp.text("job_update", json!({"id": "web", "add_minutes": 30})),
        "of 1h30m in all"
    );
    assert_has!(
        mcp.error("job_update", json!({"id": "web", "max_minutes": 121})),
        "at most 2h",
        "mw limit"
    );
    for (tool, arguments) in [
        ("job_update", json!({"id": users, "add_minutes": 1})),
        ("job_restart", json!({"id": users})),
    ] {
        assert_has!(mcp.error(tool, arguments), "another conversation");
    }
    let restarted = mcp.text("job_restart", json!({"id": "web"}));
    assert_has!(
        restarted,
        "j2 (web) was stopped",
        "Started j3 (web)",
        "| up j3"
    );
    assert!(!restarted.contains("notice"), "{restarted}");
    assert_has!(
        Mcp::connect(&home, &["--sandbox"]).error("job_restart", json!({"id": "web"})),
        "only its own sandboxed jobs"
    );
}

#[test]
fn our_agent_needs_permission_to_restart_a_job_or_to_raise_its_limit() {
    let agent = Agent::new("[permissions]\nmode = 'plan'\n");
    let id = agent.home.start(&["--limit", "1h"], "sleep 300");
    for result in agent.turn(&[
        ("job_restart", json!({"id": id})),
        ("job_update", json!({"id": id, "add_minutes": 5})),
    ]) {
        assert_has!(result, "Error", "plan");
    }
    let job = agent.home.json(&["show", &id]);
    assert_eq!(
        (&job["state"], limit_in_seconds(&job)),
        (&json!("running"), Some(3600))
    );
}

#[test]
fn an_agent_is_warned_once_when_a_tenth_of_its_limit_is_left() {
    let home = Home::new();
    let id = home.start_k(
        &["--limit", "1h", "--retry", "forever", "--retry-delay", "1h"],
        "[ -e again ] && sleep 300; touch again; false",
    );
    eventually("the first run's end", || {
        home.json(&["show", &id])["state"] == "queued" && home.work.join("again").exists()
    });
    home.ok(&["daemon", "stop", "--keep-jobs"]);
    home.sql(
        "UPDATE runs SET started_at = started_at - 55 * 60e6, deadline = deadline - 55 * 60e6",
    );
    home.ok(&["start", &id]);
    assert_has!(
        home.notice("limit"),
        "will be stopped by its time limit in",
        "job_update"
    );
    assert_has!(
        home.ok(&["--conversation", "k", "limit", &id, "+1h"]),
        "of 2h in all"
    );
    assert_eq!(home.notices(&[]), [] as [Value; 0]);
}
