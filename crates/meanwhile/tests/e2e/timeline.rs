//! `mw timeline`, and the front of a queue.

use mw_testkit::{Home, assert_fields, assert_has, eventually};
use serde_json::Value;

fn bar(home: &Home, job: &str) -> Value {
    let timeline = home.json(&["timeline"]);
    let mut bars = timeline["bars"].as_array().unwrap().iter();
    bars.find(|bar| bar["job"] == job)
        .cloned()
        .unwrap_or_default()
}

/// The phase of each attempt. It checks that their times are in order.
fn phases(bar: &Value) -> Vec<&str> {
    let attempts = bar["attempts"].as_array().into_iter().flatten();
    let ends = attempts
        .clone()
        .flat_map(|attempt| [&attempt["began_at"], &attempt["ended_at"]]);
    let times = [&bar["asked_at"]]
        .into_iter()
        .chain(ends)
        .filter_map(Value::as_str);
    assert!(
        times
            .map(|time| time.parse::<jiff::Timestamp>().unwrap())
            .is_sorted(),
        "{bar}"
    );
    attempts
        .map(|attempt| attempt["phase"].as_str().unwrap())
        .collect()
}

#[test]
fn a_bar_has_each_attempt_also_those_made_while_no_daemon_ran() {
    let home = Home::new();
    let third_time_lucky = "echo >>runs; [ $(wc -l <runs) = 3 ]";
    let retried = home.start(&["--retry", "5", "--retry-delay", "0.1s"], third_time_lucky);
    home.ok(&["wait", &retried]);
    assert_eq!(
        phases(&bar(&home, &retried)),
        ["failed", "failed", "succeeded"]
    );

    let once_crashing =
        "[ -e crashed ] && { touch again; exec sleep 300; }; read <gate; touch crashed; exit 1";
    let service = home.start(&["--service", "--restart", "on-failure"], once_crashing);
    home.kill_daemon();
    home.open_gate();
    eventually("the restart", || home.sh("test -e again").code == 0);
    eventually("both attempts", || {
        phases(&bar(&home, &service)) == ["failed", "running"]
    });
    home.ok(&["stop", &service]);
    assert_eq!(phases(&bar(&home, &service)), ["failed", "stopped"]);
    assert_has!(home.ok(&["timeline"]), "ran 3 times");
}

#[test]
fn the_machine_is_recorded_while_a_job_works_and_a_wait_is_told_from_a_run() {
    let home = Home::new();
    let first = home.start(&["--queue", "q"], "while :; do echo; sleep .2; done");
    let second = home.start(&["--queue", "q"], "true");
    let later = home.start(&["--in", "1h"], "true");
    eventually("a load", || {
        home.json(&["timeline"])["loads"][0]["memory_percent"].is_u64()
    });
    assert_fields!(bar(&home, &second), {"attempts": [], "phase": "queued"});
    assert_eq!(bar(&home, &later), Value::Null);
    home.ok(&["stop", &first]);
    home.ok(&["wait", &second]);
    let summary = bar(&home, &second)["summary"].to_string();
    assert!(
        summary.starts_with("\"waited ") && summary.contains(" in q; ran "),
        "{summary}"
    );
    assert_fields!(home.json(&["timeline", "--until", "1h"]), {"bars": [], "loads": []});
}

#[test]
fn a_job_that_is_moved_to_the_front_passes_priorities_and_keeps_its_place_over_a_crash() {
    let home = Home::new();
    home.ok(&["queue", "q", "--pause"]);
    let queued = |name: &str, priority| {
        home.start(
            &["--queue", "q", "--priority", priority],
            &format!("printf {name} >>order"),
        )
    };
    let jobs = [
        queued("a", "0"),
        queued("b", "9"),
        queued("c", "0"),
        queued("d", "0"),
    ];
    for job in [&jobs[3], &jobs[2]] {
        assert_has!(
            home.json(&["start", "--next", job])[0]["waiting_for"].to_string(),
            "1st in q"
        );
    }
    home.kill_daemon();
    home.ok(&["queue", "q", "--unpause"]);
    home.ok(&["wait", &jobs[0]]);
    assert_eq!(home.sh("cat order").stdout, "cdba");
    let later = home.start(&["--in", "1h"], "true");
    assert_has!(
        home.run(&["start", "--next", &later]).stderr,
        "is not waiting in a queue"
    );
}
