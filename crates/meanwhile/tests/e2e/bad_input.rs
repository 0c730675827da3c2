//! Each gets a clear error, and costs no job and no record.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use mw_protocol::frame;
use mw_sys::socket;
use mw_testkit::{Home, id};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

#[test]
fn a_start_that_cannot_run_names_the_cause_and_leaves_no_job() {
    let home = Home::new();
    home.write("plain", "");
    home.fails(
        &["run", "no-such-program"],
        1,
        "\"no-such-program\": no such program in PATH",
    );
    home.fails(&["run", "cargo build"], 1, "mw run -c");
    home.fails(&["run", "./plain"], 1, "Permission denied");
    home.fails(
        &["run", "--cwd", "missing", "true"],
        1,
        "missing\": No such file",
    );
    home.fails(&["run", "--cwd", "plain", "true"], 1, "Not a directory");
    home.fails(
        &["run", "--wait", "no-such-program"],
        125,
        "no such program",
    );
    home.fails(&["run", "-c", " "], 1, "empty");
    assert_has!(home.sh("yes | mw run -c -").stderr, "1 MiB");
    assert_eq!(home.json(&["jobs"]), json!([]));
    assert_eq!(home.sh("find $MW_HOME -name 'j[0-9]*'").stdout, "");
}

#[test]
fn usage_errors_exit_2_and_unknown_jobs_1() {
    let home = Home::new();
    home.fails(&["run"], 2, "PROGRAM");
    home.fails(&["run", "--limit", "soon", "true"], 2, "not a duration");
    home.fails(&["run", "--env", "A", "true"], 2, "NAME=VALUE");
    home.fails(
        &["logs", "--all", "--tail", "1", "j1"],
        2,
        "cannot be used with",
    );
    for command in ["show", "logs", "stop", "restart"] {
        home.fails(&[command, "j7"], 1, "there is no job j7");
    }
    home.fails(&["wait", "dev"], 125, "there is no job named \"dev\"");
}

#[test]
fn a_broken_config_stops_new_work_only() {
    let home = Home::new();
    let job = home.start(&[], "sleep 300");
    let daemon = home.daemon();
    home.configure("[jobs]\nmax_runing = 3\n");
    for args in [&["config"][..], &["run", "true"], &["daemon", "restart"]] {
        assert_has!(
            home.fails(args, 1, "config.toml:2: jobs.max_runing").stderr,
            "`max_running`"
        );
    }
    assert_eq!(home.daemon(), daemon);
    home.kill_daemon();
    home.fails(&["jobs"], 1, "config.toml:2");
    home.configure("[jobs]\nmax_running = 3\n");
    assert_eq!(home.json(&["config"])["jobs"]["max_running"], 3);
    assert_eq!(home.json(&["show", &job])["state"], "running");
}

#[test]
fn an_unusable_root_is_named() {
    let home = Home::new();
    home.write("file", "");
    for variable in ["MW_DATA_DIR", "MW_STATE_DIR", "MW_RUNTIME_DIR"] {
        let ran = home.sh(&format!("{variable}=file/below mw jobs"));
        assert_eq!(ran.code, 1);
        assert_has!(ran.stderr, "file/below", "Not a directory", variable);
    }
    // Root may write anywhere, so give that right up.
    std::fs::set_permissions(&home.work, std::fs::Permissions::from_mode(0o500)).unwrap();
    let as_a_user = if rustix::process::geteuid().is_root() {
        "setpriv --bounding-set -dac_override"
    } else {
        ""
    };
    let ran = home.sh(&format!("MW_DATA_DIR=. {as_a_user} mw jobs"));
    std::fs::set_permissions(&home.work, std::fs::Permissions::from_mode(0o700)).unwrap();
    assert_has!(ran.stderr, "data directory: Permission denied");
}

#[test]
fn garbage_and_oversized_frames_are_refused_and_harm_nothing() {
    let home = Home::new();
    let job = home.start(&[], "sleep 300");
    let daemon = home.daemon();
    let connect = || socket::connect(&home.root.join("runtime/daemon.sock")).unwrap();
    let mut half_a_frame = connect();
    half_a_frame.write_all(b"\0\0\x01\0{").unwrap();
    for (bytes, cause) in [
        (&b"\0\0\0\x03\xff{["[..], "malformed"),
        (b"\0\0\0\x02[]", "malformed"),
        (b"GET / HTTP/1.1\r\n", "16 MiB"),
    ] {
        let mut stream = connect();
        stream.write_all(bytes).unwrap();
        let reply: Value = frame::read(&mut stream).unwrap();
        assert_has!(reply["error"]["message"].as_str().unwrap(), cause);
    }
    assert_eq!(
        (home.daemon(), &home.json(&["show", &job])["state"]),
        (daemon, &json!("running"))
    );
}

#[test]
fn a_full_disk_costs_output_but_no_job_and_no_exit_code() {
    let home = Home::on_a_small_disk("2m");
    let job = home.start(&[], "echo first; read <gate; head -c 50M /dev/zero; exit 7");
    home.await_output(&job, "first");
    assert_has!(
        home.sh("cat /dev/zero >$MW_HOME/filler").stderr,
        "No space left"
    );
    home.fails(&["run", "true"], 1, "full");
    home.open_gate();
    let ended = home.run(&["wait", &job]);
    assert_eq!(ended.code, 7);
    assert_has!(ended.stderr, "output was lost");
    assert_eq!(home.json(&["jobs"])[0]["exit_code"], 7);

    home.kill_daemon();
    home.sh("rm $MW_HOME/filler");
    let recovered = home.json(&["show", &job]);
    assert_fields!(recovered, {"exit_code": 7});
    assert_eq!(
        recovered["lost_bytes"].as_u64().unwrap() + recovered["output_bytes"].as_u64().unwrap(),
        (50 << 20) + 6
    );
    assert_eq!(home.log(id(&home.finish(&[], "echo again"))), "again\n");
}
