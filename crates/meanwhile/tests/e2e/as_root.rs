//! What takes two users to show.

use std::os::unix::fs::PermissionsExt;

use mw_testkit::{Home, kill};
use mw_testkit::{assert_fields, assert_has};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[test]
fn a_process_that_we_may_not_kill_is_named() {
    let mut home = Home::new();
    home.wrapper = ["setpriv", "--bounding-set", "-kill"]
        .map(String::from)
        .into();
    let job = home.start(
        &[],
        &format!("{AS_NOBODY} sh -c 'echo up; exec sleep 300' & sleep 300"),
    );
    home.await_output(&job, "up");
    let stopped = home.run(&["stop", &job]);
    let [survivor] = home.job_processes()[..] else {
        panic!("not exactly one process is left")
    };
    kill(survivor);
    assert_has!(stopped.stderr, "could not stop", survivor.pid.to_string());
    assert_fields!(home.json(&["show", &job])["leftovers"][0], {"pid": survivor.pid, "fate": "survived"});
}

#[test]
fn another_user_is_refused_even_if_the_socket_is_opened_to_them() {
    let home = Home::new();
    home.daemon();
    let socket = home.root.join("runtime/daemon.sock");
    for path in socket.ancestors().take(4).chain([home.work.as_path()]) {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    let greet = r#"import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print("connected")
s.send(b'\0\0\0\x0e{"protocol":1}'); print(s.recv(99))"#;
    home.write("greet.py", greet);
    let line = format!("python3 greet.py {}", socket.display());
    assert_has!(home.sh(&line).stdout, "protocol");
    let refused = home.sh(&format!("{AS_NOBODY} {line}")).stdout;
    assert!(
        refused.contains("connected") && !refused.contains("protocol"),
        "{refused}"
    );
}

#[test]
fn a_forward_refuses_another_user() {
    let (home, port) = (Home::new(), mw_testkit::free_port());
    home.start(
        &["--sandbox", "--ready-port", &port],
        &format!("python3 -m http.server {port}"),
    );
    let fetch = format!("curl -sS localhost:{port}");
    assert_has!(home.sh(&fetch).stdout, "Directory listing");
    let refused = home.sh(&format!("{AS_NOBODY} {fetch}"));
    assert!(
        refused.code != 0 && refused.stdout.is_empty(),
        "{}",
        refused.stderr
    );
}

#[test]
fn another_users_private_socket_keeps_no_sandbox_from_starting() {
    let home = Home::new();
    home.sh("mkdir -m 700 theirs; chown 65534 theirs");
    let listen = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind(__import__('os').getcwd() + '/theirs/s'); s.listen(); print('up', flush=True); time.sleep(300)";
    let mut listener = mw_testkit::Running::new(home.command("python3").args(["-c", listen]));
    listener.read_until("up");
    assert_eq!(home.finish(&["--sandbox"], "true")["exit_code"], 0);
}
