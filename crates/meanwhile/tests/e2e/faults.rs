//! What goes wrong around meanwhile. Each ends in recovery or a clear error, never in a wrong state.

use std::os::unix::fs::FileExt;

use mw_testkit::{Home, Running, Terminal, await_exit, eventually, kill, program, system_program};
use mw_testkit::{assert_fields, assert_has};
use rustix::process::Signal;

#[test]
fn a_truncated_journal_gives_the_true_end_or_none() {
    let home = Home::new();
    home.sh("mkfifo gate2");
    let (early, late) = (
        home.start(&[], "read <gate; exit 3"),
        home.start(&[], "echo up; read <gate2; exit 4"),
    );
    let keeper = home.keeper(&early);
    // By now both starts are in the database.
    eventually("the database", || {
        home.sql("SELECT count(pid) FROM runs") == "(2,)\n"
    });
    home.kill_daemon();
    home.open_gate();
    await_exit(keeper);
    home.sh("cd $MW_HOME/data/jobs; truncate -s -20 j1.journal; truncate -s 0 j2.journal");
    assert_fields!(home.json(&["show", &early]), {"state": "unknown", "exit_code": null});
    assert_eq!(home.log(&late), "up\n");
    home.sh("echo >gate2");
    assert_eq!(home.run(&["wait", &late]).code, 4);
}

#[test]
fn a_damaged_database_is_named_and_its_jobs_come_back_from_their_files() {
    for (offset, length) in [(0, 100), (4096, 1 << 20)] {
        let home = Home::new();
        home.finish(&[], "echo done; exit 3");
        home.start(&["--name", "build"], "echo up; read <gate; exit 4");
        home.ok(&["daemon", "stop", "--keep-jobs"]);
        home.sh("python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute(\"VACUUM\")' $MW_HOME/data/meanwhile.db");
        let database = std::fs::File::options()
            .write(true)
            .open(home.root.join("data/meanwhile.db"))
            .unwrap();
        database.write_all_at(&vec![0xa5; length], offset).unwrap();
        home.fails(&["jobs"], 1, "move meanwhile.db* out of the data directory");

        if offset == 0 {
            home.sh("rm -r $MW_HOME/runtime");
        }
        home.sh("mv $MW_HOME/data/meanwhile.db* .; mw daemon restart");
        assert_eq!(home.start(&[], "true"), "j3");
        assert_fields!(home.json(&["show", "j1"]), {"exit_code": 3, "command": "echo done; exit 3"});
        assert_eq!(home.log("j1"), "done\n");
        assert_fields!(home.json(&["show", "build"]), {"id": "j2", "state": "running"});
        home.open_gate();
        assert_eq!(home.run(&["wait", "j2"]).code, 4);
    }
}

#[test]
fn a_stalled_receiver_keeps_its_notice_only_until_it_goes() {
    let home = Home::new();
    let receiver = home.spawn(&["notices", "--conversation", "k", "--wait", "60"]);
    home.daemon();
    receiver.await_request();
    let process = mw_sys::process::ProcessId::of(receiver.child.id()).unwrap();
    process.signal(Signal::STOP).unwrap();
    let job = home.start_k(&[], "exit 3");
    assert_eq!(home.run(&["wait", &job]).code, 3);
    assert_eq!(home.finish(&[], "true")["exit_code"], 0);
    kill(process);
    assert_has!(home.notice("ended"), "code 3");
}

#[test]
fn a_low_descriptor_limit_refuses_a_start_and_leaves_room_to_stop() {
    let home = Home::with_config("[jobs]\nmax_running = 64");
    home.sh("ulimit -n 64; mw daemon start");
    let refused = (0..64)
        .map(|_| home.run(&["run", "sleep", "300"]))
        .find(|ran| ran.code != 0)
        .unwrap();
    assert_has!(refused.stderr, "64 open files", "ulimit -Hn");
    // More clients than it has descriptors for.
    let clients: Vec<_> = (0..40).map(|_| home.spawn(&["wait", "j1"])).collect();
    eventually("the crowd", || {
        home.run(&["wait", "--timeout", "0.01", "j1"])
            .stderr
            .contains("as many clients as it can serve")
    });
    assert_eq!(home.json(&["stop", "j1"])[0]["stopped_by"], "user");
    for ran in clients.into_iter().map(Running::finish) {
        assert!(
            ran.code == 143 || ran.stderr.contains("as many clients"),
            "{}",
            ran.stderr
        );
    }
    assert_eq!(home.finish(&[], "true")["exit_code"], 0);
    assert!(
        home.json(&["jobs"])
            .as_array()
            .unwrap()
            .iter()
            .all(|job| job["state"] != "unknown")
    );
}

#[test]
fn a_jump_of_the_clock_ends_no_job_and_holds_back_no_notice() {
    let home = Home::with_config("[jobs]\nmax_pushes_per_hour = 1");
    let jump = |offset: &str| {
        home.write("next", offset);
        std::fs::rename(home.work.join("next"), home.work.join("clock")).unwrap();
    };
    jump("+0");
    let mut faked = home.command(system_program("faketime"));
    faked.args([
        "-m",
        "-f",
        "+0",
        "env",
        "-u",
        "FAKETIME",
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
    ]);
    let daemon = Running::new(
        faked
            .arg(format!(
                "FAKETIME_TIMESTAMP_FILE={}/clock",
                home.work.display()
            ))
            .arg(program("mwd")),
    );
    eventually("the daemon", || home.root.join("data/daemon.sock").exists());

    let job = home.start_k(&["--limit", "1h"], "read <gate; exit 3");
    let mut follower = home.spawn(&["notices", "--follow", "--conversation", "k"]);
    jump("+3d");
    home.start_k(&[], "exit 2");
    follower.read_until("[end of notice n1]\n");
    assert_eq!(home.json(&["show", &job])["state"], "running");

    jump("-3d");
    home.open_gate();
    assert_has!(follower.read_until("[end of notice n2]\n"), "code 3");
    // It exits by itself, so that faketime can clean up.
    home.ok(&["daemon", "stop"]);
    assert_eq!(daemon.finish().code, 0);
}

#[test]
fn programs_replaced_under_a_running_job_harm_nothing_and_a_restart_is_offered() {
    let home = Home::new();
    let install = format!(
        "mkdir -p bin; cd {}; install mw mwd mw-keeper $OLDPWD/bin",
        program("").display()
    );
    home.sh(&format!(
        "({install}); bin/mw run -c 'echo before; read <gate; echo after; exit 3'"
    ));
    let old = home.daemon();
    assert!(
        !Terminal::open(&home, "bin/mw jobs")
            .finish()
            .1
            .contains("another build")
    );
    home.sh(&install);

    assert_has!(
        Terminal::open(&home, "bin/mw run --wait echo new")
            .finish()
            .1,
        "new",
        "`mw daemon restart`"
    );
    assert_eq!(home.sh("bin/mw daemon restart").code, 0);
    assert!(!old.is_alive());
    home.open_gate();
    assert_eq!(home.run(&["wait", "j1"]).code, 3);
    assert_eq!(home.log("j1"), "before\nafter\n");
}

#[test]
fn a_daemon_of_an_older_protocol_is_replaced() {
    let home = Home::new();
    let job = home.start(&[], "read <gate; exit 3");
    home.kill_daemon();
    let old = r#"import os, socket, sys
os.remove(sys.argv[1]); server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen(); print("up", flush=True)
clients = []
while True:
    clients.append(server.accept()[0])
    try: clients[-1].send(b'\0\0\0\x0e{"protocol":0}')
    except OSError: pass"#;
    let mut old = Running::new(
        home.command("python3")
            .args(["-c", old])
            .arg(home.root.join("runtime/daemon.sock")),
    );
    old.read_until("up\n");
    assert_has!(
        home.fails(&["jobs"], 0, "older build").stdout,
        job,
        "running"
    );
    assert_ne!(old.finish().code, 0);
}
