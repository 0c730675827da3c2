//! A sandboxed job is a job like any other.

use mw_testkit::{Home, Mcp, eventually, kill};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

const SANDBOX: &[&str] = &["--sandbox"];

#[test]
fn signals_and_exit_codes_are_told_apart() {
    let home = Home::new();
    assert_fields!(home.finish(SANDBOX, "kill -9 $$"), {"signal": 9, "exit_code": null, "sandboxed": true});
    assert_fields!(home.finish(SANDBOX, "kill -9 0"), {"signal": 9});
    assert_fields!(home.finish(SANDBOX, "exit 137"), {"signal": null, "exit_code": 137});
    home.fails(
        &["run", "--sandbox", "no-such-program"],
        1,
        "no such program",
    );
    assert_eq!(home.json(&["jobs"]).as_array().unwrap().len(), 3);
}

#[test]
fn a_stop_lets_it_clean_up_and_ends_everything() {
    let home = Home::new();
    let line = "(setsid env -i sleep 300 &); (trap '' TERM; echo up; sleep 300) & trap 'echo cleaned >note; exit' TERM; wait";
    let job = home.start(&["--sandbox", "--grace", "1", "--ready-line", "up"], line);
    assert_fields!(home.json(&["stop", &job])[0], {"stopped_by": "user", "leftovers": []});
    assert_eq!(
        (home.read("note").as_str(), home.job_processes()),
        ("cleaned\n", vec![])
    );

    let ended = home.finish(SANDBOX, "sleep 300 & echo hi");
    assert_eq!(ended["leftovers"].as_array().unwrap().len(), 1, "{ended}");
    let service = home.start(
        &["--sandbox", "--service"],
        "(read <gate; echo late >/dev/stdout) & exit 3",
    );
    home.open_gate();
    assert_eq!(
        (
            home.run(&["wait", &service]).code,
            home.log(&service).as_str()
        ),
        (3, "late\n")
    );
}

#[test]
fn it_outlives_the_daemon_and_not_its_keeper() {
    let home = Home::new();
    let job = home.start(SANDBOX, "read <gate; nice; exit 7");
    home.kill_daemon();
    home.open_gate();
    assert_eq!(
        (home.run(&["wait", &job]).code, home.log(&job).as_str()),
        (7, "19\n")
    );

    let job = home.start(SANDBOX, "sleep 300");
    kill(home.keeper(&job));
    assert_eq!(home.run(&["wait", &job]).code, 125);
    eventually("its processes to end", || home.job_processes().is_empty());
}

#[test]
fn it_takes_input_and_ctrl_c_on_its_terminal() {
    let home = Home::new();
    let job = home.start_k(
        &["--sandbox", "--tty"],
        "trap 'echo caught; exit 5' INT; read -p 'Go? ' a </dev/tty; echo got $a; read b",
    );
    assert_has!(home.notice("input"), "Go?");
    home.ok(&["send", &job, "yes"]);
    assert_has!(home.notice("input"), "got yes");
    home.ok(&["send", "--no-newline", &job, "\x03"]);
    assert_eq!(home.run(&["wait", &job]).code, 5);
}

#[test]
fn nothing_runs_where_the_sandbox_does_not_work() {
    let home = Home::with_config("[sandbox]\nbwrap = '/no/bwrap'\n");
    home.fails(
        &["run", "--sandbox", "touch", "ran"],
        1,
        "bubblewrap is not installed",
    );
    assert_eq!(
        home.fails(&["mode", "auto"], 0, "mw doctor").stdout,
        "cautious\n"
    );
    assert_has!(
        home.fails(&["doctor"], 1, "").stdout,
        "✗ sandbox",
        "install the package bubblewrap"
    );
    home.configure("");
    assert_has!(home.ok(&["doctor"]), "✓ sandbox");
    home.fails(
        &["run", "--sandbox", "--cwd", "..", "touch", "work/ran"],
        1,
        "cannot be given all of",
    );
    assert!(!home.work.join("ran").exists());
}

#[test]
fn the_doctor_names_a_kernel_that_forbids_user_namespaces() {
    let home = Home::new();
    let line = "echo 0 >/proc/sys/user/max_user_namespaces; mw doctor; mw daemon stop";
    assert_has!(
        home.sh(&format!("unshare -r sh -c '{line}'")).stdout,
        "cannot create a user namespace",
        "sysctl user.max_user_namespaces"
    );
}

#[test]
fn an_mcp_agent_cannot_choose_what_is_writable() {
    let home = Home::new();
    home.write("../other/file", "");
    let mut mcp = Mcp::connect(&home, &["--sandbox"]);
    let result = mcp.text(
        "job_start",
        json!({"command": "touch ../work/mine theirs", "cwd": "../other", "wait_seconds": 60}),
    );
    assert_has!(
        result,
        "leave commits to a normal call",
        "Read-only file system",
        "`needs.write`"
    );
    home.ok(&["restart", "j1"]);
    assert_fields!(home.json(&["wait", "j2"])[0], {"sandboxed": true, "exit_code": 1});
    assert!(home.work.join("mine").exists() && !home.base().join("other/theirs").exists());
}

#[test]
fn overlays_count_toward_the_disk_limit() {
    let home = Home::with_config("[jobs]\nmax_disk = '1 MiB'\n");
    home.write("../.cache/a", "");
    assert_fields!(home.finish(SANDBOX, "head -c 2M /dev/zero >~/.cache/big"), {"exit_code": 0});
    eventually("the overlay to go", || {
        home.sh("find $MW_HOME/state -name big").stdout.is_empty()
    });
    assert_fields!(home.finish(SANDBOX, "test -e ~/.cache/big"), {"exit_code": 1});
}

#[test]
fn the_proxy_admits_only_granted_public_names_and_only_with_its_token() {
    let home =
        Home::with_config("[sandbox]\nallow_hosts = ['good.test:8080', 'private.test:8080']\n");
    home.write(
        "hosts",
        "127.0.0.1 localhost private.test\n203.0.113.7 good.test other.test\n",
    );
    home.write("page", "served\n");
    home.write(
        "inside",
        r#"
        get() { curl -sS "$@" 2>&1; }
        get good.test:8080/page; get --proxytunnel good.test:8080/page
        get other.test:8080/page; get private.test:8080/page
        get --proxy "127.0.0.1:${http_proxy##*:}" good.test:8080/page
        get --noproxy '*' good.test:8080/page | grep -o 'curl: (7)'"#,
    );
    // A network of its own, in which a documentation address stands for a public one.
    home.write("outside", "ip link set lo up && ip address add 203.0.113.7/32 dev lo && mount --bind hosts /etc/hosts || exit
        mw run --ready-port 8080 -- python3 -m http.server 8080 >/dev/null
        curl -sS other.test:8080/page private.test:8080/page
        mw run --sandbox --wait bash inside; mw daemon stop --force >/dev/null");
    let ran = home.sh("unshare -rnm bash outside");
    assert_eq!(
        ran.stdout.lines().collect::<Vec<_>>(),
        [
            "served",
            "served",
            "served",
            "served",
            "meanwhile's proxy: other.test:8080 is not granted",
            "meanwhile's proxy: private.test has a private address",
            "meanwhile's proxy: the token is wrong or missing",
            "curl: (7)",
        ],
        "{}",
        ran.stderr
    );
}

#[test]
fn the_proxy_goes_on_through_the_users_own() {
    let home =
        Home::with_config("[sandbox]\nallow_hosts = ['unknown.test:8080', 'private.test:8080']\n");
    home.write("hosts", "127.0.0.1 localhost private.test\n");
    home.write("page", "served\n");
    home.write("proxy.py", mw_testkit::COMPANY_PROXY);
    home.write(
        "inside",
        "curl -sS unknown.test:8080/page; curl -sS --proxytunnel unknown.test:8080/page
        curl -sS private.test:8080/page other.test:8080/page",
    );
    // A network of its own, in which only the company's proxy knows the name.
    home.write("outside", "ip link set lo up && mount --bind hosts /etc/hosts || exit
        mw run --ready-port 8080 -- python3 -m http.server 8080 >/dev/null
        mw run -n proxy -- python3 proxy.py 8080 >/dev/null
        ALL_PROXY=http://me:pw@127.0.0.1:$(mw wait proxy --line '^[0-9]+$') mw run --sandbox --wait bash inside
        mw logs proxy | tail -n +2; mw daemon stop --force >/dev/null");
    let ran = home.sh("unshare -rnm bash outside");
    let expected = [
        "served",
        "served",
        "meanwhile's proxy: private.test has a private address",
        "meanwhile's proxy: other.test:8080 is not granted",
        "GET http://unknown.test:8080/page bWU6cHc=",
        "CONNECT unknown.test:8080 bWU6cHc=",
    ];
    assert_eq!(
        ran.stdout.lines().collect::<Vec<_>>(),
        expected,
        "{}",
        ran.stderr
    );
}
