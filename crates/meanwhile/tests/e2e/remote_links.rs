//! Adding a host, and what happens when its link or either daemon fails.

use mw_testkit::{Far, Home, assert_fields, assert_has, await_exit, eventually};

fn await_unreachable(home: &Home, id: &str) {
    eventually("the loss to be noticed", || {
        home.json(&["show", id])["unreachable_since"].is_string()
    });
}

#[test]
fn each_way_that_a_login_fails_is_named_with_its_fix() {
    let (home, mut far) = (Home::new(), Far::without_programs());
    let config = far.ssh_config();
    let add = |cause| {
        home.fails(&["hosts", "add", "big", "--ssh-config", &config], 1, cause)
            .stderr
    };
    assert_has!(add("big has no mw"), "--yes");
    far.home.sh("cd; mkdir -p .local/lib/meanwhile; cd $_; printf '#!/bin/sh\\necho \"error: unrecognized subcommand $1\" >&2; exit 2' >mw; chmod +x mw");
    add("too old");
    far.new_key("user_key");
    assert_has!(add("refused the login"), "ssh-add");
    far.new_key("host_key");
    far.mend_the_link();
    add("host key of big has changed");
    std::fs::write(far.file("known_hosts"), "").unwrap();
    assert_has!(add("not known yet"), "run `ssh big` once");
    far.cut_the_link();
    add("Connection refused");
    home.fails(
        &["hosts", "add", "--", "-oProxyCommand=x"],
        1,
        "not a valid host name",
    );
    assert_has!(home.ok(&["hosts"]), "No hosts");
}

#[test]
fn the_programs_are_copied_to_a_host_that_lacks_them() {
    let (home, far) = (Home::new(), Far::without_programs());
    let added = home.json(&[
        "hosts",
        "add",
        "big",
        "--yes",
        "--ssh-config",
        &far.ssh_config(),
    ]);
    assert_fields!(added, {"name": "big", "reachable": true, "agents": false});
    assert!(far.file(".local/lib/meanwhile/mw-keeper").exists());
    assert_eq!(
        home.ok(&["run", "--wait", "--host", "big", "echo", "there"]),
        "there\n"
    );
    assert_has!(home.run(&["doctor"]).stdout, "big: connected");
}

#[test]
fn a_job_outlasts_the_link_and_both_daemons_and_is_heard_of_once() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &["--agents"]);
    home.sh("git init -q");
    let line = format!(
        "cd {}; echo ran >>count; echo before; read <gate; echo after; exit 3",
        far.work()
    );
    let id = &home.start_k(&["--host", "big", "--sync"], &line);
    home.await_output(id, "before\n");
    far.cut_the_link();
    await_unreachable(&home, id);
    assert_has!(home.ok(&["jobs", "--all"]), "unreachable");
    home.fails(&["run", "--host", "big", "true"], 1, "cannot reach big");
    home.fails(&["pause", id], 1, "cannot be reached now");

    far.home.open_gate();
    far.home.run(&["wait", "j1"]);
    far.home.kill_daemon();
    home.kill_daemon();
    await_unreachable(&home, id);
    assert_eq!(home.json(&["show", id])["state"], "running");
    far.mend_the_link();
    assert_has!(home.notice("ended"), "code 3", "after");
    assert_eq!(
        (home.log(id), far.home.read("count")),
        ("before\nafter\n".to_owned(), "ran\n".to_owned())
    );
    assert!(home.notices(&[]).is_empty());
}

#[test]
fn a_stop_is_remembered_also_by_the_next_daemon() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &[]);
    let id = &home.start(&["--host", "big", "--cwd", far.work()], "sleep 600");
    far.cut_the_link();
    home.fails(&["stop", id], 1, "The stop is remembered");
    home.kill_daemon();
    far.mend_the_link();
    assert_eq!(home.run(&["wait", id]).code, 143);
    assert_eq!(far.home.job_processes(), []);
}

#[test]
fn a_link_that_goes_silent_is_noticed_and_holds_up_nothing_here() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &[]);
    let id = &home.start(&["--host", "big", "--cwd", far.work()], "read <gate");
    far.freeze_the_link();
    assert_eq!(home.finish(&[], "true")["exit_code"], 0);
    await_unreachable(&home, id);
    far.mend_the_link();
    far.home.open_gate();
    home.ok(&["wait", id]);
}

#[test]
fn a_crash_just_after_the_host_took_a_start_runs_it_once() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    let doomed = home.doom_daemon("job-lodged");
    let job = home.finish(&["--host", "big", "--cwd", far.work()], "echo ran >>count");
    await_exit(doomed);
    assert_fields!(job, {"id": "j1", "exit_code": 0});
    assert_eq!(far.home.read("count"), "ran\n");
}

#[test]
fn a_server_opens_on_localhost_and_comes_back() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &[]);
    far.home.write("page", "from afar");
    let server = "exec python3 -m http.server --bind 127.0.0.1 $PORT";
    let job = home.json(&[
        "run",
        "--host",
        "big",
        "--cwd",
        far.work(),
        "--service",
        "--port",
        "auto",
        "--ready-http",
        "/page",
        "-c",
        server,
    ]);
    assert_fields!(job["ports"][0], {"port": job["port"], "forwarded": true});
    let get = || {
        home.sh(&format!("curl -s localhost:{}/page", job["port"]))
            .stdout
    };
    assert_eq!(get(), "from afar");
    far.cut_the_link();
    await_unreachable(&home, "j1");
    assert_eq!(get(), "");
    far.mend_the_link();
    eventually("the page", || get() == "from afar");
    home.kill_daemon();
    home.ok(&["status"]);
    eventually("the page", || get() == "from afar");
    home.ok(&["stop", "j1"]);
}

#[test]
fn a_host_that_is_gone_for_good_can_be_given_up() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &[]);
    let id = &home.start(&["--host", "big"], "sleep 600");
    far.cut_the_link();
    home.fails(&["hosts", "remove", "big"], 1, "1 unfinished job");
    home.ok(&["hosts", "remove", "big", "--force"]);
    assert_eq!(home.run(&["wait", id]).code, 125);
    assert_has!(
        home.json(&["show", id])["notes"].to_string(),
        "may still run there"
    );
}
