//! Starting, finding and stopping the daemon.

use std::collections::HashSet;
use std::io::Write;

use mw_protocol::frame;
use mw_testkit::{Home, Ran, await_exit, eventually, kill};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

#[test]
fn twenty_clients_at_once_get_one_daemon_and_twenty_jobs() {
    let home = Home::with_config("[jobs]\nmax_running = 20");
    let clients: Vec<_> = (0..20)
        .map(|_| home.spawn(&["run", "sleep", "300"]))
        .collect();
    let ids: HashSet<String> = clients
        .into_iter()
        .map(|client| client.finish().stdout)
        .collect();
    assert_eq!(ids, (1..=20).map(|number| format!("j{number}\n")).collect());
    assert_eq!(home.daemons(), [home.daemon()]);
    assert_eq!(home.json(&["status"])["jobs_running"], 20);
    assert_has!(home.sh("mwd").stderr, "already running");
}

#[test]
fn the_daemon_keeps_nothing_of_its_starter() {
    let home = Home::new();
    home.sh("exec 7>inherited; SECRET=dummy mw status");
    let proc = format!("/proc/{}", home.daemon().pid);
    let held = home
        .sh(&format!(
            "readlink {proc}/cwd {proc}/fd/*; tr '\\0' '\\n' <{proc}/environ"
        ))
        .stdout;
    assert!(
        held.starts_with("/\n") && !held.contains("inherited") && !held.contains("SECRET"),
        "{held}"
    );
    let modes = home.sh(
        "cd $MW_HOME; stat -c %a data state runtime runtime/daemon.sock data/meanwhile.db | xargs",
    );
    assert_eq!(modes.stdout, "700 700 700 600 600\n");
}

#[test]
fn nothing_wakes_while_jobs_are_idle_or_wait_for_their_time() {
    let home = Home::new();
    let job = home.start(&["--service", "--limit", "1h"], "sleep 300");
    let waiter = home.spawn(&["wait", &job]);
    home.start(&["--cron", "0 0 29 2 *"], "true");
    home.start(
        &[
            "--queue",
            "q",
            "--after",
            &home.start(&["--in", "1h"], "true"),
        ],
        "true",
    );
    let pids = [home.daemon().pid, home.keeper(&job).pid, waiter.child.id()];
    let switches = || {
        home.sh(&format!(
            "grep -h ctxt_switches {}",
            pids.map(|pid| format!("/proc/{pid}/task/*/status"))
                .join(" ")
        ))
        .stdout
    };
    eventually("two seconds without a wake-up", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(2));
        !before.is_empty() && switches() == before
    });
}

#[test]
fn without_autostart_a_client_exits_3() {
    let home = Home::new();
    let ran = home.sh(
        "export MW_NO_AUTOSTART=1; mw jobs; echo $?; mw daemon start >/dev/null; mw jobs; echo $?",
    );
    assert_eq!(ran.stdout, "3\n0\n");
    assert_has!(ran.stderr, "MW_NO_AUTOSTART");
}

#[test]
fn stop_refuses_while_jobs_run_unless_told_what_to_do_with_them() {
    let home = Home::new();
    let job = home.start(&[], "sleep 300");
    home.fails(&["daemon", "stop"], 1, "1 running job: j1");
    let waiter = home.spawn(&["wait", &job]);
    waiter.await_request();

    let daemon = home.daemon();
    home.ok(&["daemon", "stop", "--keep-jobs"]);
    await_exit(daemon);
    let wchan = format!("/proc/{}/wchan", waiter.child.id());
    eventually("the waiter to wait for a daemon", || {
        std::fs::read_to_string(&wchan).unwrap().contains("poll")
    });
    assert_eq!(home.processes_named("mwd"), []);
    home.ok(&["daemon", "start"]);
    waiter.await_request();

    assert_fields!(home.json(&["daemon", "stop", "--force"])[0], {"id": job, "stopped_by": "daemon"});
    assert_eq!(waiter.finish().code, 143);
    assert_has!(home.run(&["daemon", "stop"]).stderr, "not running");
}

#[test]
fn a_forced_stop_reaches_the_jobs_of_a_crashed_daemon() {
    let home = Home::new();
    home.start(&[], "sleep 300");
    home.kill_daemon();
    home.ok(&["daemon", "stop", "--force"]);
    assert_eq!(
        (home.job_processes(), home.processes_named("mwd")),
        (vec![], vec![])
    );
}

#[test]
fn a_client_without_xdg_runtime_dir_finds_the_daemon() {
    let home = Home::new();
    let ran = home.sh(
        "mkdir ~/run; unset MW_HOME; export XDG_RUNTIME_DIR=$HOME/run; mw status --json; mw paths >&2
         env -u XDG_RUNTIME_DIR MW_NO_AUTOSTART=1 mw status --json; MW_DATA_DIR=$HOME/other mw status; mw daemon stop",
    );
    let [first, second] = ran.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{}", ran.stderr)
    };
    assert_eq!(first, second);
    assert_has!(
        ran.stderr,
        "/.local/share/meanwhile",
        "XDG_RUNTIME_DIR",
        "the daemon of another data directory"
    );
}

#[test]
fn the_data_root_may_be_the_runtime_root_too() {
    let ran = Home::new()
        .sh("export MW_RUNTIME_DIR=$MW_HOME/data; mw run --wait echo hello; mw daemon stop");
    assert_eq!(ran.stdout, "hello\n", "{}", ran.stderr);
}

#[test]
fn roots_may_be_longer_than_a_socket_path() {
    let mut home = Home::new();
    home.root = home.root.join("long name ".repeat(15));
    let job = home.start(&[], "sleep 300");
    home.kill_daemon();
    assert_eq!(home.json(&["stop", &job])[0]["state"], "stopped");
    assert_eq!(
        home.json(&["paths"])["data"],
        json!({"path": home.root.join("data"), "decided_by": "MW_HOME"})
    );
}

#[test]
fn status_warns_of_an_inherited_confinement() {
    let home = Home::new();
    assert_has!(home.sh("nice -n 5 mw status").stderr, "inherited nice");
}

#[test]
fn a_daemon_of_another_protocol_is_named_with_the_remedy() {
    let home = Home::new();
    kill(home.daemon());
    let listener = mw_sys::socket::bind(&home.root.join("runtime/daemon.sock")).unwrap();
    listener.set_nonblocking(false).unwrap();
    let client = home.spawn(&["jobs"]);
    let (mut stream, _) = listener.accept().unwrap();
    stream
        .write_all(
            &frame::encode(&json!({"protocol": 999, "version": "9.9.9", "new": true})).unwrap(),
        )
        .unwrap();
    let Ran { code, stderr, .. } = client.finish();
    assert_eq!(code, 1);
    assert_has!(stderr, "builds differ", "9.9.9", "mw daemon restart");
}

#[test]
fn the_debug_log_follows_requests_and_jobs_without_their_text() {
    let home = Home::new();
    let log = || home.sh("cat $MW_HOME/state/daemon.log").stdout;
    home.finish(&[], "true");
    assert!(!log().contains("j1"));

    let daemon = home.daemon();
    assert_has!(
        home.sh("MW_LOG=loud mw daemon restart").stderr,
        "MW_LOG is \"loud\""
    );
    assert!(daemon.is_alive());

    home.sh("MW_LOG=debug mw daemon restart");
    home.finish(
        &["--watch", "hunter", "--env", "A=hunter2"],
        "echo hunter2; exit 3",
    );
    home.fails(&["show", "hunter2"], 1, "there is no job");
    assert_has!(
        log(),
        "Start requested",
        "Start answered after",
        "j2 started, as pid",
        "j2 ended: Exited(Code(3))",
        "Show failed after"
    );
    assert!(!log().contains("hunter"), "{}", log());
}
