//! Waiting for a line, a port or an HTTP answer.

use std::net::{TcpListener, TcpStream};

use mw_testkit::{Home, Mcp, free_port, id};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

fn server(port: &str, address: &str) -> String {
    format!("python3 -m http.server {port} --bind {address}")
}

#[test]
fn a_line_counts_whether_it_came_before_or_after_the_wait_began() {
    let home = Home::new();
    let job = home.start(&["--ready-line", "^ear"], r"echo early; read <gate; yes | head -c 30M; echo late; yes | head -c 30M; printf 'more? '; sleep 300");
    assert_eq!(home.ok(&["wait", &job, "--line", "^ear"]), "early\n");
    home.fails(
        &["wait", &job, "--line", "late", "--timeout", "0.05"],
        124,
        "│ early",
    );
    let waiter = home.spawn(&["wait", &job, "--line", "late"]);
    waiter.await_request();
    // The second wait reaches the keeper after the first.
    home.ok(&["wait", &job, "--line", "early"]);
    home.open_gate();
    assert_eq!(waiter.finish().stdout, "late\n");
    assert_eq!(home.ok(&["wait", &job, "--line", r"more\?"]), "more? \n");
    home.ok(&["stop", &job]);
    home.ok(&["wait", &job, "--line", "early"]);
}

#[test]
fn a_wait_fails_early_with_the_last_lines_when_the_job_ends_first() {
    let home = Home::new();
    let port = free_port();
    for ready in [
        ["--ready-line", "never"],
        ["--ready-port", &port],
        ["--ready-http", &format!("localhost:{port}")],
    ] {
        let args = [
            &["run", "--timeout", "1h"],
            &ready[..],
            &["-c", "echo broken; exit 3"],
        ]
        .concat();
        assert_has!(
            home.fails(&args, 1, "exited with code 3").stderr,
            "│ broken"
        );
    }
    home.fails(
        &["run", "--wait", "--ready-line", "never", "true"],
        1,
        "without a line",
    );
    home.fails(&["wait", "j1", "--port", &port], 3, "without a listener");
    home.fails(
        &["wait", id(&home.finish(&[], "true")), "--line", "x"],
        1,
        "exited with code 0",
    );
}

#[test]
fn a_start_that_is_not_ready_in_time_fails_and_its_job_runs_on() {
    let home = Home::new();
    let ran = home.fails(
        &[
            "run",
            "--json",
            "--ready-line",
            "never",
            "--timeout",
            "0.1",
            "sleep",
            "300",
        ],
        1,
        "timed out",
    );
    assert_has!(ran.stdout, r#""state":"running""#);
    assert_eq!(
        home.run(&["run", "--wait", "--timeout", "0.1", "sleep", "300"])
            .code,
        124
    );
    assert_eq!(home.json(&["status"])["jobs_running"], 2);
}

#[test]
fn a_listener_is_seen_on_ipv4_and_ipv6_and_goes_with_its_job() {
    let home = Home::new();
    for (address, ready) in [
        ("127.0.0.1", "--ready-port"),
        ("::1", "--ready-port"),
        ("::1", "--ready-http"),
    ] {
        let port = free_port();
        let number: u16 = port.parse().unwrap();
        let condition = if ready == "--ready-port" {
            port.clone()
        } else {
            format!("http://localhost:{port}/")
        };
        // The server forks away, and is the job's all the same.
        let job = home.json(&[
            "run",
            "--service",
            ready,
            &condition,
            "-c",
            &format!("setsid {} &", server(&port, address)),
        ]);
        assert_eq!(
            job["ports"],
            json!([{"port": number, "forwarded": false, "reason": null}])
        );
        TcpStream::connect((address, number)).unwrap();
        assert_has!(home.ok(&["jobs"]), format!(" :{port} "));
        home.ok(&["stop", id(&job)]);
        assert!(TcpStream::connect((address, number)).is_err());
    }
}

#[test]
fn the_second_job_on_a_port_is_never_ready_and_learns_who_has_it() {
    let home = Home::new();
    let port = free_port();
    let line = server(&port, "127.0.0.1");
    home.start(
        &["--service", "--name", "first", "--ready-port", &port],
        &line,
    );
    let second = home.fails(
        &["run", "--service", "--ready-port", &port, "-c", &line],
        1,
        "Address already in use",
    );
    assert_has!(
        second.stderr,
        format!("port {port} is held by job j1 (first)")
    );
    let url = format!("http://127.0.0.1:{port}");
    home.fails(
        &[
            "run",
            "--ready-http",
            &url,
            "--timeout",
            "0.2",
            "sleep",
            "300",
        ],
        1,
        "held by job j1",
    );
    home.ok(&["wait", "first", "--http", &url]);

    let mut mcp = Mcp::connect(&home, &[]);
    let text = mcp.text(
        "job_start",
        json!({"command": line, "ready": {"port": port.parse::<u16>().unwrap()}}),
    );
    assert_has!(text, "Failed", "held by job j1", "| OSError");
}

#[test]
fn a_process_outside_any_job_that_holds_the_port_is_named() {
    let home = Home::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, other) = (
        listener.local_addr().unwrap().port().to_string(),
        free_port(),
    );
    let job = home.start(&["--ready-port", &other], &server(&other, "127.0.0.1"));
    let ran = home.fails(
        &["wait", &job, "--port", &port, "--timeout", "0.1"],
        124,
        &format!("held by pid {}", std::process::id()),
    );
    assert_has!(ran.stderr, format!("listens on :{other} instead"));
}

#[test]
fn http_is_ready_only_with_a_good_status() {
    let home = Home::new();
    let port = free_port();
    let job = home.start(&["--ready-port", &port], &server(&port, "127.0.0.1"));
    let url = format!("http://localhost:{port}/health");
    let waiter = home.spawn(&["wait", &job, "--http", &url]);
    home.await_output(&job, "404");
    home.fails(
        &["wait", &job, "--http", &url, "--timeout", "2"],
        124,
        "status was 404",
    );
    // A directory without its slash is a redirect.
    home.write("health/file", "");
    assert_eq!(waiter.finish().code, 0);
    home.fails(
        &["wait", &job, "--http", "http://example.invalid/"],
        125,
        "must be localhost",
    );
}

#[test]
fn a_restart_waits_until_the_job_is_ready_again() {
    let home = Home::new();
    let port = free_port();
    let mut mcp = Mcp::connect(&home, &[]);
    let start = json!({"command": server(&port, "127.0.0.1"), "service": true, "ready": {"http": format!("http://localhost:{port}")}});
    assert_has!(
        mcp.text("job_start", start),
        "Ready",
        format!("listening on :{port}")
    );
    assert_eq!(
        home.json(&["restart", "j1"])["ports"][0]["port"].to_string(),
        port
    );
}

#[test]
fn show_has_the_processes_their_time_and_their_memory() {
    let home = Home::new();
    let hog = "python3 -c 'import time\nheld = b\"x\" * (64 << 20)\nwhile time.process_time() < 0.2: pass\nprint(\"up\"); time.sleep(300)'; :";
    let job = home.start(&["--ready-line", "up"], hog);
    let shown = home.json(&["show", &job]);
    assert_fields!(shown["processes"][1], {"parent": shown["pid"]});
    assert!(
        shown["cpu_seconds"].as_f64().unwrap() >= 0.15
            && shown["memory_bytes"].as_u64().unwrap() >= 64 << 20,
        "{shown}"
    );
    assert_has!(home.ok(&["show", &job]), "cpu time", "MiB    python3 -c");
}

#[test]
fn a_restart_waits_only_as_long_as_the_start_did() {
    let home = Home::new();
    let late = [
        "run",
        "--ready-line",
        "up",
        "--timeout",
        "0.1",
        "-c",
        "sleep 40; echo up; sleep 300",
    ];
    home.fails(&late, 1, "not ready");
    home.fails(&["restart", "j1"], 1, "not ready");
}
