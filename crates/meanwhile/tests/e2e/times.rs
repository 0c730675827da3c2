//! What happened when: times in logs, merged logs, and finding jobs the morning after.

use jiff::Timestamp;
use mw_testkit::{Home, Mcp, assert_fields, assert_has, peak_mebibytes};
use serde_json::{Value, json};

fn lines(home: &Home, options: &[&str]) -> Vec<Value> {
    let printed = home.ok(&[&["--json", "logs"], options].concat());
    printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn time_of(line: &Value) -> Timestamp {
    line["at"].as_str().unwrap().parse().unwrap()
}

/// An instant that no output shares a time with.
fn a_moment_of_its_own() -> Timestamp {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(30));
    pause();
    let now = Timestamp::now();
    pause();
    now
}

#[test]
fn times_are_right_across_a_cut_a_restart_of_the_daemon_and_a_change_of_zone() {
    let home = Home::new();
    let before = a_moment_of_its_own();
    let id = home.start(
        &[],
        "echo first; read <gate; yes flood | head -n 5000000; echo second; read <gate; echo third",
    );
    home.await_output(&id, "first\n");
    let between = a_moment_of_its_own();
    home.kill_daemon();
    home.open_gate();
    home.ok(&["wait", &id, "--line", "^second"]);
    let later = a_moment_of_its_own();
    home.open_gate();
    home.ok(&["wait", &id]);

    let found = lines(&home, &[&id, "-t", "--grep", "^(FIRST|second|third)", "-i"]);
    let [first, cut, second, third] = &found[..] else {
        panic!("{found:?}")
    };
    assert_has!(cut["text"], "bytes cut here");
    let times = [
        before,
        time_of(first),
        between,
        time_of(second),
        later,
        time_of(third),
        Timestamp::now(),
    ];
    assert!(times.is_sorted(), "{times:?}");
    assert_eq!(
        home.ok(&["logs", &id, "--since", &later.to_string()]),
        "third\n"
    );
    assert_eq!(
        home.ok(&["logs", &id, "--until", &between.to_string()]),
        "first\n"
    );

    for (zone, hours) in [("UTC0", 0), ("JST-9", 9)] {
        let local = |at: Timestamp| {
            (at + jiff::SignedDuration::from_hours(hours))
                .strftime("%Y-%m-%d %H:%M:%S%.3f")
                .to_string()
        };
        let printed = home
            .sh(&format!(
                "TZ={zone} mw logs -t {id} --since '{}'",
                local(later)
            ))
            .stdout;
        assert_eq!(printed, format!("{} third\n", local(time_of(third))));
    }
    let log = std::path::PathBuf::from(home.json(&["show", &id])["log"].as_str().unwrap());
    assert!(log.with_extension("times").metadata().unwrap().len() < 64 << 10);
    home.ok(&["rm", &id]);
    assert!(!log.with_extension("times").exists());
}

#[test]
fn logs_are_merged_in_the_order_of_time_and_a_period_finds_them_in_the_workspace() {
    let home = Home::new();
    home.sh("mkfifo asked answered");
    home.finish(&[], "echo 'GET /old 500'");
    let since = a_moment_of_its_own().to_string();
    home.start(
        &["--name", "api"],
        "for n in 200 500; do echo GET / $n; sleep .05; echo >asked; read <answered; done",
    );
    home.start_k(
        &["--name", "worker"],
        "for n in 1 2; do read <asked; echo task $n; sleep .05; echo >answered; done",
    );
    home.ok(&["wait", "j2", "j3"]);
    assert_eq!(
        home.ok(&["logs", "j3", "api"]),
        "api    | GET / 200\nworker | task 1\napi    | GET / 500\nworker | task 2\n"
    );
    assert_eq!(
        home.ok(&[
            "logs", "--here", "--since", &since, "--grep", "get.*500", "-i"
        ]),
        "api    | GET / 500\n"
    );
    assert_fields!(lines(&home, &["--here", "-n", "1"])[2], {"job": "j3", "name": "worker", "text": "task 2"});

    let read = Mcp::connect(&home, &[]).text(
        "job_output",
        json!({"id": "j2", "since": "10m", "grep": "500"}),
    );
    assert_has!(
        read,
        "each behind its time",
        " GET / 500\n",
        &Timestamp::now().strftime("| %Y-").to_string()
    );

    home.ok(&["stop", &home.start(&["--name", "api"], "true")]);
    let third = time_of(&lines(&home, &["j2", "-t"])[1]).to_string();
    assert_eq!(
        home.ok(&["logs", "api", "--until", &third, "-n", "1"]),
        "GET / 500\n"
    );
    assert_eq!(
        home.ok(&["logs", "j3", "--until", &third, "-n", "1"]),
        "task 1\n"
    );
    home.finish(&[], "exit 3");
    assert_has!(
        home.run(&["logs", "--since", "1h", "--grep", "none"])
            .stderr,
        "No such line from 20",
        "j5 exited with code 3"
    );

    // A bare number is a cursor, as it has always been.
    assert_eq!(home.ok(&["logs", "j2", "--since", "10"]), "GET / 500\n");
    home.fails(&["logs", "api", "j3", "--since", "10"], 1, "is a cursor");
    home.fails(
        &["logs", "api", "--since", "breakfast"],
        1,
        "10m, 12h, 08:30",
    );
    home.fails(&["logs", "api", "-t", "--raw"], 1, "--raw");
    home.fails(&["logs", "j2", "--since", "10", "-n", "1"], 2, "cursor");
}

#[test]
fn a_read_ends_where_the_log_was_and_a_follower_does_not_follow_itself() {
    let home = Home::new();
    let id = home.start(&[], "seq 50000; read <gate; echo later; sleep 300");
    home.ok(&["wait", &id, "--line", "^50000"]);
    let mut reader = home.spawn(&["logs", "-t", "--all", &id]);
    reader.read_until(" 1\n");
    home.open_gate();
    home.ok(&["wait", &id, "--line", "later"]);
    assert!(reader.finish().stdout.ends_with(" 50000\n"));

    let follower = home.start(&[], "echo own; mw logs -f --here -n 1");
    home.await_output(&follower, "later\n");
    home.ok(&["stop", &id]);
    home.ok(&["wait", &follower]);
    assert!(!home.log(&follower).contains("| own"));
}

#[test]
fn a_log_without_times_says_so() {
    let home = Home::new();
    let job = home.finish(&[], "echo old");
    std::fs::remove_file(job["log"].as_str().unwrap().replace(".out", ".times")).unwrap();
    let ran = home.run(&["logs", "-t", "j1"]);
    assert_eq!(
        ran.stdout.split_whitespace().collect::<Vec<_>>(),
        ["(no", "time)", "old"]
    );
    assert_has!(ran.stderr, "has no times", "0.1.0");
}

#[test]
fn a_name_is_followed_over_a_restart_and_an_id_is_not() {
    let home = Home::new();
    home.write("Procfile", "web: echo web $MW_JOB_ID; sleep 300\n");
    home.ok(&["up"]);
    home.start(
        &["--name", "api", "--service"],
        "echo api $MW_JOB_ID; sleep 300",
    );
    let mut followers = [&["api"][..], &["j2"], &["web", "api"], &["--here"]]
        .map(|jobs| home.spawn(&[&["logs", "-f"], jobs].concat()));
    for follower in &mut followers {
        follower.read_until("api j2\n");
    }
    let [mut by_name, by_id, mut merged, mut here] = followers;
    home.ok(&["restart", "api"]);
    assert_has!(by_id.finish().stderr, "was stopped");
    for follower in [&mut by_name, &mut merged, &mut here] {
        follower.read_until("api j3\n");
    }
    home.kill_daemon();
    home.write("Procfile", "web: echo new web; sleep 300\n");
    home.ok(&["up"]);
    merged.read_until("web | new web\n");
    here.read_until("web | new web\n");
    home.ok(&["stop", "--all"]);
    for follower in [by_name, merged, here] {
        let ran = follower.finish();
        assert_eq!((ran.code, &*ran.stdout), (0, ""), "{}", ran.stderr);
    }
}

#[test]
fn twenty_followed_logs_lose_no_line_and_take_bounded_memory() {
    let home = Home::with_config("[jobs]\nmax_running = 32\n");
    let ids: Vec<String> = (0..20)
        .map(|_| home.start(&[], "seq -f '%0200g' 10000; sleep 300"))
        .collect();
    for id in &ids {
        home.ok(&["wait", id, "--line", "010000$"]);
    }
    home.ok(&["daemon", "restart"]);
    let before = peak_mebibytes(home.daemon());
    let mut follower = home.spawn(&["logs", "--here", "--all", "-f"]);
    let mut seen = std::collections::HashMap::<String, u32>::new();
    for _ in 0..200_000 {
        let line = follower.read_until("\n");
        let (job, number) = line.split_once('|').unwrap();
        let count = seen.entry(job.to_owned()).or_default();
        *count += 1;
        assert_eq!(number.trim().parse(), Ok(*count));
    }
    // The logs have 38 MiB.
    let client = mw_sys::process::ProcessId::of(follower.child.id()).unwrap();
    assert!(peak_mebibytes(home.daemon()) < before + 16 && peak_mebibytes(client) < 24);
}

#[test]
fn the_morning_after_shows_what_failed_and_a_search_finds_a_command() {
    let home = Home::new();
    home.finish(&[], "exit 1");
    let evening = a_moment_of_its_own().to_string();
    home.start_k(&[], "echo Nightly-Backup; exit 2");
    home.finish(&[], "true");
    home.finish(&["--limit", "0.1"], "sleep 300");
    home.ok(&["kill", "-9", &home.start(&[], "sleep 300")]);
    home.run(&["wait", "j2"]);
    let ids = |arguments: &[&str]| -> Vec<Value> {
        home.json(arguments)
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["id"].clone())
            .collect()
    };
    assert_eq!(
        ids(&["jobs", "--all", "--failed", "--since", &evening]),
        ["j4", "j2"]
    );
    assert_eq!(ids(&["ls", "--failed", "--since", "12h"]), ["j4", "j1"]);
    assert_eq!(ids(&["ps", "--here", "--until", &evening]), ["j1"]);
    assert_has!(
        home.ok(&["list", "-a", "--failed"]),
        "exited 2",
        "stopped by time limit"
    );
    home.start(
        &["--restart", "on-failure", "--ready-line", "up"],
        "[ -e again ] || { touch again; exit 1; }; echo up; sleep 300",
    );
    assert_eq!(ids(&["jobs", "--failed"]), ["j6", "j4", "j1"]);
    assert_has!(
        Mcp::connect(&home, &[]).text(
            "job_list",
            json!({"all": true, "failed": true, "since": evening})
        ),
        "j6",
        "j2 exited 2"
    );
    home.fails(&["jobs", "--since", "12"], 1, "not a time");

    assert_fields!(home.json(&["search", "backup", "NIGHT"])[0], {"job": "j2", "kind": "command", "conversation": "k", "entry": null});
    assert_eq!(home.json(&["search", "backup", "%"]), json!([]));
    assert_eq!(home.ok(&["tail", "2"]), "Nightly-Backup\n");
    home.fails(&["rm"], 2, "<ID>");
}

#[test]
fn a_job_that_a_reboot_ended_shows_when_it_was_last_known_to_live() {
    let home = Home::new();
    let id = home.start(&[], "echo alive; sleep 300");
    home.await_output(&id, "alive\n");
    let (keeper, processes) = (home.keeper(&id), home.job_processes());
    home.ok(&["daemon", "stop", "--keep-jobs"]);
    mw_testkit::kill(keeper);
    for process in processes {
        let _ = process.signal(rustix::process::Signal::KILL);
    }
    home.sql("UPDATE runs SET keeper = '1-1-00000001'");
    let reboot = a_moment_of_its_own();
    let job = home.json(&["show", &id]);
    let time = |field: &str| job[field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(
        [
            time("started_at"),
            time("last_alive_at"),
            reboot,
            time("ended_at")
        ]
        .is_sorted(),
        "{job}"
    );
    assert_has!(home.ok(&["show", &id]), "last known to run at");
}
