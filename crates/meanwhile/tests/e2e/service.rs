//! The daemon under systemd. The manager is a stand-in: a socket, and programs that note their arguments.

use std::os::unix::net::{UnixDatagram, UnixListener};

use mw_testkit::assert_has;
use mw_testkit::{Home, PATIENCE, Running, program, system_program};

/// Like the real ones, they return once the daemon is ready, and give it none of their own environment.
const STAND_IN: &str = r#"#!/bin/bash
echo "${0##*/} $*" >>~/calls
[[ -e ~/refuse ]] && { echo "Access denied" >&2; exit 1; }
[[ $0 == *-run || $2 == start ]] || exit 0
env -i MW_HOME="$MW_HOME" BY_MANAGER=1 "$(type -P mwd)" --detach 2>/dev/null | read -r
"#;

fn with_a_manager() -> (Home, UnixListener) {
    let mut home = Home::new();
    home.root = home.root.join("50% \"odd\"");
    home.write("bin/systemctl", STAND_IN);
    home.sh("chmod +x bin/systemctl; ln -s systemctl bin/systemd-run; mkdir -p ~/run/systemd");
    let manager = UnixListener::bind(home.base().join("run/systemd/private")).unwrap();
    let path = format!(
        "PATH={}/bin:{}:{}",
        home.work.display(),
        program("").display(),
        mw_testkit::PATH
    );
    home.wrapper = vec![
        "env".to_owned(),
        path,
        format!("XDG_RUNTIME_DIR={}/run", home.base().display()),
    ];
    (home, manager)
}

fn is_managed(home: &Home) -> bool {
    home.sh(&format!(
        "grep -qz BY_MANAGER /proc/{}/environ",
        home.daemon().pid
    ))
    .code
        == 0
}

#[test]
fn the_daemon_tells_the_manager_once_it_answers() {
    let home = Home::new();
    let manager = UnixDatagram::bind(home.work.join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let _daemon = Running::new(
        home.command(program("mwd"))
            .env("NOTIFY_SOCKET", home.work.join("notify")),
    );
    let mut message = [0; 64];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(message[..length].trim_ascii(), b"READY=1");
    assert_eq!(
        home.sh("MW_NO_AUTOSTART=1 mw run --wait -c 'echo ${NOTIFY_SOCKET-none}'")
            .stdout,
        "none\n"
    );
    home.ok(&["daemon", "stop"]);
}

#[test]
fn a_daemon_on_demand_starts_through_the_manager_or_else_without_it() {
    let (home, _manager) = with_a_manager();
    assert!(is_managed(&home));
    assert_has!(
        home.read("../calls"),
        "systemd-run --user",
        "--property=KillMode=process",
        "--setenv=MW_DATA_DIR="
    );
    home.sh("touch ~/refuse; mw daemon restart");
    assert!(!is_managed(&home));
    home.sh("rm ~/refuse; MW_NO_SYSTEMD=1 mw daemon restart");
    assert!(!is_managed(&home));
}

#[test]
fn install_writes_a_valid_unit_and_hands_the_running_jobs_over() {
    let (home, _manager) = with_a_manager();
    let unit = "../.config/systemd/user/meanwhile.service";
    home.sh("MW_NO_SYSTEMD=1 mw run -c 'read <gate; exit 3'");
    home.ok(&["daemon", "install"]);
    assert!(is_managed(&home));
    assert_has!(
        home.read("../calls"),
        "--user daemon-reload\nsystemctl --user enable meanwhile.service\n",
        "--user start meanwhile.service"
    );
    assert_has!(
        home.read(unit),
        "Type=notify\nKillMode=process\n",
        r#"/50%% \"odd\"/data""#
    );
    let verified = home.sh(&format!(
        "{} --user --man=no verify {unit}",
        system_program("systemd-analyze").display()
    ));
    assert_eq!((verified.code, verified.stderr.as_str()), (0, ""));
    home.open_gate();
    assert_eq!(home.run(&["wait", "j1"]).code, 3);

    home.ok(&["daemon", "install", "--remove"]);
    assert!(!home.work.join(unit).exists());
    home.write(unit, "[Unit]\n");
    home.fails(&["daemon", "install"], 1, "not written by meanwhile");
}

#[test]
fn without_a_manager_install_says_so() {
    Home::new().fails(&["daemon", "install"], 1, "no systemd user manager answers");
}
