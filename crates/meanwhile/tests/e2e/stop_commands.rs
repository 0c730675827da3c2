//! What a stop runs beside its signals. Real containers are tried in the virtual machine.

use mw_testkit::{Home, assert_fields, assert_has};
use serde_json::json;

#[test]
fn a_stop_command_runs_once_and_before_any_signal() {
    let home = Home::new();
    let line = "trap 'echo signal; exit' TERM; echo up; sleep 600 & wait";
    let start = |more: &[&str]| {
        let options = [
            "--ready-line",
            "up",
            "--port",
            "auto",
            "--stop-command",
            "echo stopping ${PORT:0:1} ${PWD##*/}",
        ];
        home.start(&[&options, more].concat(), line)
    };
    let graceful = start(&[]);
    assert_fields!(home.json(&["stop", &graceful])[0], {"last_lines": "up\nstopping 2 work\nsignal\n", "notes": []});
    let hurried = start(&[]);
    assert_eq!(
        home.json(&["stop", "--now", &hurried])[0]["last_lines"],
        "up\nstopping 2 work\n"
    );

    assert_eq!(
        home.finish(
            &["--limit", "0.1", "--stop-command", "touch by-limit"],
            "sleep 600"
        )["stopped_by"],
        "time_limit"
    );
    home.finish(&["--stop-command", "touch by-itself"], "true");
    assert_eq!(home.sh("ls by-*").stdout, "by-limit\n");
}

#[test]
fn a_stop_command_can_neither_escape_nor_hold_up_a_kill() {
    let home = Home::new();
    let failing = home.start(
        &["--stop-command", "setsid sleep 600 & exit 5"],
        "sleep 600",
    );
    assert_has!(
        home.json(&["stop", &failing])[0]["notes"],
        "its stop command exited 5, so whatever that command should have stopped may still run"
    );

    let hanging = home.start(&["--stop-command", "echo hanging; sleep 600"], "sleep 600");
    let stop = home.spawn(&["stop", &hanging]);
    home.await_output(&hanging, "hanging");
    assert_has!(
        home.json(&["stop", "--now", &hanging])[0]["notes"],
        "was cut short"
    );
    assert_eq!((stop.finish().code, home.job_processes()), (0, Vec::new()));
}

#[test]
fn an_engine_gets_its_arguments_and_a_label_and_a_failure_to_stop_is_reported() {
    let home = Home::new();
    // `echo` under this name shows what an engine would be given, and seems to list a container for ever.
    let line = "mkdir bin; ln -s /bin/echo bin/docker; PATH=$PWD/bin:$PATH mw run --ready-line image -c \"docker ps; docker -l info run -e 'A=b c' image; sleep 600\"";
    assert_eq!(home.sh(line).code, 0);
    let label = format!("meanwhile.keeper={}", home.keeper("j1"));
    assert_eq!(
        home.log("j1"),
        format!("ps\n-l info run --label {label} -e A=b c image\n")
    );
    assert_eq!(
        home.json(&["stop", "j1"])[0]["notes"],
        json!(["a container may be left: the attempt to stop it with docker exited 1"])
    );
    assert_eq!(home.sh("ls $MW_HOME/data/jobs | grep bin").stdout, "");
}

#[test]
fn a_stop_command_runs_to_its_end_after_a_kill_and_after_a_failed_attempt() {
    let home = Home::new();
    let options = [
        "--service",
        "--grace",
        "1h",
        "--restart",
        "on-failure",
        "--stop-command",
        "(true &); sleep 600 & sleep 0.1; echo done",
    ];
    // The child of the second says when the sweep after the failure has begun, and outlasts it.
    for (line, sign) in [
        ("echo up; sleep 600", "up"),
        (
            "(trap 'echo swept' TERM; touch set; while :; do sleep 0.05; done) & until rm set; do :; done 2>&-; exit 1",
            "swept",
        ),
    ] {
        let job = home.start(&options, line);
        home.await_output(&job, sign);
        let stopped = &home.json(&["stop", "--now", &job])[0];
        assert_has!(stopped["last_lines"], "done");
        assert_eq!(
            (&stopped["notes"], home.job_processes()),
            (&json!([]), Vec::new())
        );
    }
}
