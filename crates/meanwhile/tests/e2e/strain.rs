//! Crowds of clients, output that inflates, and suspended processes. A stop always gets through.

use std::io::{Read as _, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use mw_protocol::frame;
use mw_protocol::request::{Caller, Deadline, Envelope, Hello, Range, Read, ReadOptions, Response};
use mw_sys::socket;
use mw_testkit::{Home, Mcp, Running, assert_has, eventually, id, peak_mebibytes};
use rustix::process::Signal;
use serde_json::{Value, json};

/// A client that asks for a job's output, and has yet to take any of it.
fn ask_for(home: &Home, job: &str, from: u64, paged: bool, deadline: Deadline) -> UnixStream {
    let form = ReadOptions {
        paged,
        following: true,
        ..ReadOptions::default()
    };
    let read = Read {
        job: job.to_owned().into(),
        range: Range::Since(from),
        form,
        deadline,
    };
    let envelope = Envelope {
        caller: Caller::User {
            terminal: None,
            cwd: "/".into(),
        },
        request: read.into(),
    };
    let mut stream = socket::connect(&home.root.join("data/daemon.sock")).unwrap();
    stream
        .write_all(
            &[
                frame::encode(&Hello::ours()).unwrap(),
                frame::encode(&envelope).unwrap(),
            ]
            .concat(),
        )
        .unwrap();
    frame::read::<Hello>(&mut stream).unwrap();
    stream
}

#[test]
fn two_hundred_readers_of_a_full_log_cost_the_daemon_little() {
    let home = Home::new();
    let job = home.finish(&[], "yes 'a line of a build that says much' | head -c 9M");
    let stalled: Vec<_> = (0..200)
        .map(|number| ask_for(&home, id(&job), 0, number % 2 == 0, Deadline::Now))
        .collect();
    let readers = std::env::var("MW_CHAOS_READERS").unwrap_or("4".to_owned());
    let sums = home.sh(&format!(
        "for i in $(seq {readers}); do mw logs --all j1 | cksum & done | sort | uniq -c"
    ));
    let whole = home.sh(&format!("cksum <{}", job["log"])).stdout;
    assert_eq!(sums.stdout.trim_start(), format!("{readers} {whole}"));
    drop(stalled);
    assert_eq!(
        home.json(&["logs", "--all", "j1"])["text"]
            .as_str()
            .unwrap()
            .len(),
        9 << 20
    );
    let peak = peak_mebibytes(home.daemon());
    println!("{readers} readers and 200 that stall: the daemon's peak is {peak} MiB");
    assert!(peak < 100);
}

#[test]
fn no_output_inflates_a_keeper_or_the_daemon() {
    let home = Home::new();
    let before = peak_mebibytes(home.daemon());
    for output in [
        r"b'x\x1b[65535b' * 500",
        r"b'\n' * 200_000",
        r"b'\x1b]0;' + b'x' * 9_000_000",
        "'e\u{301}'.encode() + b'\\xcc\\x81' * 999_999",
        r"b'\x1b[9999C.' * 999_999",
    ] {
        home.write(
            "print.py",
            &format!("import sys; sys.stdout.buffer.write({output})"),
        );
        let job = home.start_k(&["--tty"], "python3 print.py; printf '\\a\\nprinted\\n'; read <gate; head -c 9M /dev/zero | tr '\\0' x");
        home.await_output(&job, "printed");
        let peak = peak_mebibytes(home.keeper(&job));
        println!("{output}: the keeper's peak is {peak} MiB");
        assert!(peak < 32, "{output}: {peak} MiB");
        home.open_gate();
        assert_has!(home.notice("ended"), "bytes left out here]");
    }
    assert!(peak_mebibytes(home.daemon()) < before + 32);
}

#[test]
fn followers_beyond_the_limit_are_refused_and_a_stop_gets_through() {
    let home = Home::new();
    let job = home.start(&[], "sleep 300");
    let followers: Vec<_> = (0..515)
        .map(|_| ask_for(&home, &job, 0, true, Deadline::Never))
        .collect();
    home.fails(&["logs", "--follow", &job], 1, "448 followers already");
    assert_eq!(home.json(&["stop", &job])[0]["stopped_by"], "user");
    let is_served = |mut follower| {
        matches!(
            frame::read(&mut follower).unwrap(),
            Response::<Value>::Ok(_)
        )
    };
    assert_eq!(
        followers
            .into_iter()
            .map(is_served)
            .filter(|&served| served)
            .count(),
        448
    );
}

#[test]
fn web_clients_beyond_the_limit_can_only_stop_jobs() {
    let home = Home::new();
    let (job, web) = (home.start(&[], "sleep 300"), home.json(&["web"]));
    let host = web["url"].as_str().unwrap().split('/').nth(2).unwrap();
    let send = |line: &str| {
        let (mut stream, mut status) = (TcpStream::connect(host).unwrap(), [0; 12]);
        write!(
            stream,
            "{line} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {}\r\n\r\n",
            web["token"].as_str().unwrap()
        )
        .unwrap();
        stream.read_exact(&mut status).unwrap();
        (stream, String::from_utf8_lossy(&status[9..]).into_owned())
    };
    let crowd: Vec<_> = (0..128).map(|_| send("GET /api/events")).collect();
    assert!(crowd.iter().all(|(_, status)| status == "200"));
    assert_eq!(send("GET /api/events").1, "503");
    assert_eq!(send(&format!("POST /api/jobs/{job}/stop")).1, "200");
}

#[test]
fn every_timeout_holds_while_the_daemon_is_suspended() {
    let home = Home::new();
    let (job, daemon) = (home.start(&[], "read <gate; exit 3"), home.daemon());
    let (timed, patient) = (
        home.spawn(&["wait", "--timeout", "3", &job]),
        home.spawn(&["wait", &job]),
    );
    [&timed, &patient]
        .into_iter()
        .for_each(Running::await_request);
    daemon.signal(Signal::STOP).unwrap();
    home.fails(&["wait", "--timeout", "0.1", &job], 124, "is suspended");
    home.fails(&["status"], 3, &format!("kill -CONT {}", daemon.pid));
    assert_has!(home.run(&["doctor"]).stdout, "is suspended");
    assert_eq!(timed.finish().code, 124);
    home.ok(&["daemon", "restart"]);
    home.open_gate();
    assert_eq!(patient.finish().code, 3);
}

#[test]
fn a_suspended_namespace_process_is_continued_when_it_is_needed() {
    let home = Home::new();
    home.finish(&["--sandbox"], "true");
    let namespaces =
        mw_sys::process::ProcessId::named_in(&home.root.join("state/sandboxes/c1/holder")).unwrap();
    namespaces.signal(Signal::STOP).unwrap();
    eventually("it to be suspended", || namespaces.is_suspended());
    home.ok(&["clean"]);
    mw_testkit::await_exit(namespaces);
}

#[test]
fn a_tool_result_about_many_jobs_stays_within_its_bound() {
    let home = Home::with_config("[jobs]\nmax_running = 64");
    let mut mcp = Mcp::connect(&home, &[]);
    let line = format!("seq 9999; : {}", "x".repeat(2000));
    let start = |_| {
        mcp.call("job_start", json!({"command": line}))["structuredContent"]["job"]["id"].clone()
    };
    let ids: Vec<Value> = (0..40).map(start).collect();
    for (tool, arguments) in [("job_wait", json!({"ids": ids})), ("job_list", json!({}))] {
        let mut result = mcp.call(tool, arguments)["structuredContent"].take();
        let text = result["text"].take();
        assert!(
            text.as_str().unwrap().len() + result.to_string().len() <= 32 << 10,
            "{tool}"
        );
        assert_eq!(result["jobs"][0]["state"], "exited");
    }
}

#[test]
fn a_line_that_is_not_json_gets_an_error_from_the_mcp_server() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let half_a_pair = r#"{"jsonrpc":"2.0","id":77,"method":"tools/call","params":{"name":"job_start","arguments":{"command":"\ud83d"}}}"#;
    for (line, request) in [("{not json", Value::Null), (half_a_pair, json!(77))] {
        writeln!(mcp.server.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        let reply = mcp.receive();
        assert_eq!(
            (&reply["id"], &reply["error"]["code"]),
            (&request, &json!(-32700))
        );
    }
    assert_has!(mcp.text("job_list", json!({})), "No jobs");
}
