//! A sandboxed job's ports, on the machine's loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use mw_testkit::assert_has;
use mw_testkit::{Home, Running, eventually, free_port, system_program, test_tool};
use serde_json::json;

fn fetch(home: &Home, port: &str) -> String {
    home.sh(&format!("curl -sS http://127.0.0.1:{port}/"))
        .stdout
}

fn serve(home: &Home, key: &str, port: &str, options: &str) -> String {
    home.start(
        &[
            "--sandbox",
            "--service",
            "--conversation",
            key,
            "--ready-port",
            port,
        ],
        &format!("python3 -m http.server {port} {options}"),
    )
}

/// The texts of the next port notices.
fn port_notices(home: &Home, count: usize) -> String {
    let mut texts = Vec::new();
    while texts.len() < count {
        let notices = home.notices(&["--wait", "60"]);
        assert!(
            !notices.is_empty() && notices.iter().all(|notice| notice["kind"] == "port"),
            "{notices:?}"
        );
        texts.extend(
            notices
                .iter()
                .map(|notice| notice["summary"].as_str().unwrap().to_owned()),
        );
    }
    texts.join("\n")
}

#[test]
fn a_port_is_forwarded_over_a_crash_and_until_its_job_ends() {
    let (home, port) = (Home::new(), free_port());
    let job = serve(&home, "k", &port, "--bind ::1");
    assert_has!(fetch(&home, &port), "Directory listing");
    assert_eq!(
        home.json(&["show", &job])["ports"],
        json!([{"port": port.parse::<u16>().unwrap(), "forwarded": true, "reason": null}])
    );
    assert_has!(
        home.notice("port"),
        format!("forwarded to http://localhost:{port}")
    );

    home.kill_daemon();
    std::fs::remove_dir_all(home.root.join("runtime")).unwrap();
    home.ok(&["status"]);
    assert_has!(fetch(&home, &port), "Directory listing");
    assert!(home.notices(&[]).is_empty());
    home.ok(&["wait", &job, "--http", &format!("localhost:{port}")]);
    let reach = |key| {
        home.finish(
            &["--sandbox", "--conversation", key],
            &format!("curl -s localhost:{port}"),
        )["exit_code"]
            == 0
    };
    assert_eq!((reach("k"), reach("other")), (true, false));

    home.ok(&["stop", &job]);
    assert!(TcpStream::connect(format!("127.0.0.1:{port}")).is_err());
}

#[test]
fn a_forward_holds_while_its_server_restarts_and_passes_a_large_half_closed_transfer() {
    let (home, port) = (Home::new(), free_port());
    home.write("echo.py", &format!("import socket\nclient = socket.create_server(('127.0.0.2', {port})).accept()[0]\nclient.sendall(client.makefile('rb').read())"));
    let job = home.start_k(
        &["--sandbox"],
        "python3 echo.py; echo down; read <gate; python3 echo.py; sleep 300",
    );
    assert_has!(home.notice("port"), "forwarded to");
    let echo = || {
        let sent: Vec<u8> = (0..20_000_000u32)
            .map(|index| (index % 251) as u8)
            .collect();
        let (mut stream, mut received) = (
            TcpStream::connect(format!("127.0.0.1:{port}")).unwrap(),
            Vec::new(),
        );
        stream
            .write_all(&sent)
            .and(stream.shutdown(Shutdown::Write))
            .and(stream.read_to_end(&mut received))
            .unwrap();
        assert!(sent == received);
    };
    echo();
    home.await_output(&job, "down");
    assert!(TcpListener::bind(format!("127.0.0.1:{port}")).is_err());
    home.open_gate();
    home.ok(&["wait", &job, "--port", &port]);
    echo();
}

#[test]
fn each_port_that_is_not_forwarded_says_why() {
    let (secret, taken) = (free_port(), free_port());
    let home = Home::with_config(&format!("[jobs]\nnever_forward = [{secret}]\n"));
    let _other_program = TcpListener::bind(format!("[::1]:{taken}")).unwrap();
    let nine = [(); 9].map(|()| free_port()).join(", ");
    home.write("listen.py", &format!("import socket, time\nall = [socket.create_server(('', port)) for port in ({secret}, {taken}, {nine})]\ntime.sleep(300)"));
    let job = home.start_k(&["--sandbox"], "python3 listen.py");
    let told = port_notices(&home, 11);
    assert_has!(
        told,
        "jobs.never_forward",
        format!("held by pid {}", std::process::id()),
        "at most 8"
    );
    assert_eq!(told.matches("forwarded to").count(), 8);
    assert_has!(
        home.run(&["jobs", "--all"]).stdout,
        format!(":{secret} (not forwarded)")
    );
    assert_has!(home.ok(&["show", &job]), "begin by sending a secret");

    let low = home.finish(&["--sandbox"], "python3 -m http.server 80");
    assert_eq!(
        low["exit_code"], 1,
        "a sandbox has no right to a port below 1024"
    );
}

#[test]
fn the_thirty_third_forward_waits_for_a_job_to_end() {
    let home = Home::new();
    home.write("listen.py", "import socket, sys, time\nall = [socket.create_server(('', int(port))) for port in sys.argv[1:]]\ntime.sleep(300)");
    for _ in 0..4 {
        let ports = [(); 8].map(|()| free_port()).join(" ");
        home.start_k(&["--sandbox"], &format!("python3 listen.py {ports}"));
    }
    assert_eq!(port_notices(&home, 32).matches("forwarded to").count(), 32);
    let last = free_port();
    home.start_k(&["--sandbox"], &format!("python3 -m http.server {last}"));
    assert_has!(home.notice("port"), "at most 32 forwards in all");
    home.ok(&["stop", "--conversation", "k", "j1"]);
    assert_has!(home.notice("port"), "forwarded to");
    assert_has!(fetch(&home, &last), "Directory listing");
}

#[test]
fn of_two_jobs_on_one_port_the_first_keeps_it() {
    let (home, port) = (Home::new(), free_port());
    home.write("first/first", "");
    serve(&home, "a", &port, "--directory first");
    let same_network = [
        "run",
        "--sandbox",
        "--conversation",
        "a",
        "--ready-port",
        &port,
        "python3",
        "-m",
        "http.server",
        &port,
    ];
    home.fails(&same_network, 1, "held by job j1");
    serve(&home, "k", &port, "");
    assert_has!(home.notice("port"), "not forwarded: job j1 holds it");
    assert!(!fetch(&home, &port).contains("gate"));
    home.ok(&["stop", "j1"]);
    assert_has!(home.notice("port"), "forwarded to");
    assert_has!(fetch(&home, &port), "gate");
}

#[test]
fn vite_opens_in_chromium_through_the_forward_and_reloads_hot() {
    let (modules, node) = (
        test_tool("node_modules").canonicalize().unwrap(),
        system_program("node").canonicalize().unwrap(),
    );
    let (home, port) = (
        Home::with_config(&format!("[sandbox]\nunmask = [{modules:?}]\n")),
        free_port(),
    );
    let reports = TcpListener::bind("127.0.0.1:0").unwrap();
    // The count survives a hot update, and no reload of the page.
    let module = |version: usize| {
        format!(
            "import.meta.hot.accept(); window.runs = (window.runs ?? 0) + 1; fetch(`http://{}/{version}/${{window.runs}}`, {{mode: 'no-cors'}})",
            reports.local_addr().unwrap()
        )
    };
    home.write(
        "index.html",
        r#"<script type="module" src="/main.js"></script>"#,
    );
    home.write("main.js", &module(0));
    let vite = format!(
        "{} {}/.bin/vite --port {port} --strictPort",
        node.display(),
        modules.display()
    );
    home.start(&["--sandbox", "--service", "--ready-port", &port], &vite);

    let mut chromium = home.command(system_program("chromium"));
    chromium.current_dir(home.base()).args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--remote-debugging-port=0",
    ]);
    chromium.args([
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
        "--user-data-dir=profile",
        &format!("http://localhost:{port}/"),
    ]);
    // Chromium's own sandbox refuses to run as root.
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let browser = Running::new(&mut chromium);
    reports.set_nonblocking(true).unwrap();
    let report = || {
        BufReader::new(reports.accept().ok()?.0)
            .lines()
            .next()?
            .ok()
    };
    eventually("the page to load", || {
        report().is_some_and(|line| line.starts_with("GET /0/1 "))
    });
    let mut version = 0;
    eventually("a hot update", || {
        version += 1;
        home.write("main.js", &module(version));
        std::thread::sleep(std::time::Duration::from_millis(300));
        std::iter::from_fn(report).any(|line| !line.contains("/1 HTTP"))
    });
    rustix::process::kill_process_group(
        rustix::process::Pid::from_child(&browser.child),
        rustix::process::Signal::KILL,
    )
    .unwrap();
}
