//! The HTTP API, and the page in a real browser.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use mw_testkit::{Home, PATIENCE, Ran, eventually, free_port, system_program, test_tool};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

struct Site<'a> {
    home: &'a Home,
    host: String,
    token: String,
}

impl<'a> Site<'a> {
    fn open(home: &'a Home) -> Self {
        let address = home.json(&["web"]);
        let host = address["url"]
            .as_str()
            .unwrap()
            .trim_start_matches("http://")
            .trim_end_matches('/')
            .to_owned();
        Self {
            home,
            host,
            token: address["token"].as_str().unwrap().to_owned(),
        }
    }

    /// The status, the head and the body.
    fn curl(&self, path: &str, options: &[&str]) -> (u16, String, Value) {
        let mut curl = self.home.command(system_program("curl"));
        let ran: Ran = curl
            .args(["-si", &format!("{}{path}", self.host)])
            .args(options)
            .output()
            .unwrap()
            .into();
        let (head, body) = ran.stdout.split_once("\r\n\r\n").unwrap();
        (
            head[9..12].parse().unwrap(),
            head.to_owned(),
            serde_json::from_str(body).unwrap_or_default(),
        )
    }

    fn call(&self, method: &str, path: &str) -> (u16, Value) {
        let (status, _, body) = self.curl(path, &["-X", method, "--oauth2-bearer", &self.token]);
        (status, body)
    }

    fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, _, body) = self.curl(
            path,
            &["--oauth2-bearer", &self.token, "--json", &body.to_string()],
        );
        (status, body)
    }

    fn stream(&self, path: &str, last_id: Option<&str>) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let resume = last_id
            .map(|id| format!("Last-Event-ID: {id}\r\n"))
            .unwrap_or_default();
        // HTTP/1.0 has no chunks.
        write!(
            stream,
            "GET {path} HTTP/1.0\r\nHost: {}\r\nAuthorization: Bearer {}\r\n{resume}\r\n",
            self.host, self.token
        )
        .unwrap();
        BufReader::new(stream)
    }
}

fn next_event(stream: &mut BufReader<TcpStream>) -> Value {
    serde_json::from_str(
        &stream
            .lines()
            .find_map(|line| line.unwrap().strip_prefix("data: ").map(String::from))
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn a_wrong_token_host_or_origin_is_refused_and_bad_input_gets_a_json_error() {
    let home = Home::new();
    let (job, site) = (home.start(&[], "sleep 300"), Site::open(&home));
    let (stop, bearer) = (
        format!("/api/jobs/{job}/stop"),
        format!("Authorization: Bearer {}", site.token),
    );
    for (headers, status) in [
        (&["-H", "A: b"][..], 401),
        (&["-H", "Authorization: Bearer wrong"], 401),
        (&["-H", &bearer, "-H", "Host: evil.test"], 403),
        (&["-H", &bearer, "-H", "Origin: http://127.0.0.1:1"], 403),
        (&["-H", &bearer, "-H", "Origin: null"], 403),
    ] {
        for path in [
            &stop,
            "/api/jobs/j1/input",
            "/api/stack/up",
            "/api/jobs/j1/log",
        ] {
            let (actual, _, body) = site.curl(path, &[&["-X", "POST"], headers].concat());
            assert!(
                actual == status && body["error"].is_string(),
                "{path} {headers:?}: {actual} {body}"
            );
        }
    }
    for (method, path, status) in [
        ("GET", "/api/jobs/j99", 404),
        ("GET", "/api/jobs/%ff", 400),
        ("POST", "/api/jobs/shell-1/stop", 400),
        ("GET", "/api/jobs/j99/lines", 404),
        ("GET", "/api/jobs/j1/output?tail=-1", 400),
        ("GET", "/api/jobs/j1/output?since=999", 400),
        ("GET", "/api/jobs/j1/output?tail=1&since=0", 400),
        ("GET", "/api/jobs/j1/output?tial=1", 400),
        ("GET", &stop, 405),
        ("GET", "/api/jobs/j99/log", 404),
        ("GET", "/api/jobs/j1/page?from=0&before=9", 400),
        ("GET", "/api/timeline?since=soon", 400),
        ("GET", "/api/timeline?since=1h&until=2h", 400),
        ("GET", "/api/dashboard?workspace=/&bookmark=x", 400),
        ("POST", "/api/jobs/j1/next", 409),
        ("POST", "/api/jobs/j1/input", 415),
        ("POST", "/api/queues/a%20%2F%0A/pause", 400),
        ("POST", "/api/jobs", 405),
        ("GET", "/api/nothing", 404),
    ] {
        let (actual, body) = site.call(method, path);
        assert!(
            actual == status && body["error"].is_string(),
            "{method} {path}: {actual} {body}"
        );
    }
    for (path, body, status) in [
        ("/api/jobs/j1/input", json!({"txet": "y"}), 422),
        (
            "/api/jobs/j1/input",
            json!({"text": "y".repeat(70_000)}),
            413,
        ),
        ("/api/jobs/j1/limit", json!({"limit": "soon"}), 400),
        ("/api/stack/up", json!({"workspace": "/tmp"}), 409),
    ] {
        let (actual, reply) = site.post(path, &body);
        assert!(
            actual == status && reply["error"].is_string(),
            "{path}: {actual} {reply}"
        );
    }
    assert_fields!(home.json(&["show", &job]), {"state": "running"});
    let (_, head, _) = site.curl("/", &[]);
    assert!(
        head.contains("default-src 'none'") && !head.contains("cookie"),
        "{head}"
    );

    home.ok(&["web", "--stop"]);
    assert!(TcpStream::connect(&site.host).is_err());
    assert_ne!(Site::open(&home).token, site.token);
}

#[test]
fn every_documented_route_answers_as_documented() {
    let home = Home::new();
    let site = Site::open(&home);
    let document = site.call("GET", "/api/openapi.json").1;
    let paths = document["paths"].as_object().unwrap();
    for path in [
        "jobs",
        "jobs/{id}",
        "jobs/{id}/output",
        "jobs/{id}/stop",
        "jobs/{id}/restart",
        "events",
        "openapi.json",
    ] {
        assert!(paths.contains_key(&format!("/api/{path}")), "{path}");
    }
    home.write("meanwhile.toml", "[services.one]\nrun = 'sleep 300'");
    home.start(&["--queue", "busy"], "sleep 300");
    let mut cases = Vec::new();
    for (path, operations) in paths {
        let options: &[&str] = match path.rsplit('/').next() {
            Some("start" | "next") => &["--queue", "busy"],
            _ => &["--tty", "--ready-line", "red"],
        };
        let job = home.start(options, r"printf '\e[31mred\n'; sleep 300");
        let body = match path.rsplit('/').next() {
            Some("input") => json!({"text": "y\r"}),
            Some("limit") => json!({"limit": "1h"}),
            _ => json!({"workspace": home.json(&["show", &job])["workspace"]}),
        };
        let path = path.replace("{id}", &job).replace("{name}", "other");
        for (method, operation) in operations.as_object().unwrap() {
            let (kind, content) = operation["responses"]["200"]["content"]
                .as_object()
                .unwrap()
                .iter()
                .next()
                .unwrap();
            let reply = if kind == "text/event-stream" {
                (200, next_event(&mut site.stream(&path, None)))
            } else if kind == "text/plain" {
                let log = home
                    .sh(&format!(
                        "curl -sf --oauth2-bearer '{}' {}{path}",
                        site.token, site.host
                    ))
                    .stdout;
                assert_eq!(log, "\x1b[31mred\r\n");
                (200, json!(log))
            } else if let Some(request) = operation.get("requestBody") {
                cases.push(json!([
                    request["content"]["application/json"]["schema"],
                    body
                ]));
                site.post(&path, &body)
            } else {
                site.call(&method.to_uppercase(), &path)
            };
            assert_eq!(reply.0, 200, "{path}: {}", reply.1);
            cases.push(json!([{"allOf": [content["schema"]], "components": document["components"]}, reply.1]));
        }
        home.ok(&["stop", &job]);
    }
    home.write("cases.json", &json!(cases).to_string());
    let check = "import json, jsonschema\nfor schema, reply in json.load(open('cases.json')): jsonschema.validate(reply, schema)";
    let ran: Ran = home
        .command(test_tool("venv/bin/python"))
        .args(["-c", check])
        .output()
        .unwrap()
        .into();
    assert_eq!(ran.code, 0, "{}", ran.stderr);
}

#[test]
fn events_resume_and_after_a_crash_begin_with_everything() {
    let home = Home::new();
    home.finish(&[], "true");
    let site = Site::open(&home);
    let first = next_event(&mut site.stream("/api/events", None));
    home.finish(&[], "exit 2");
    let second = next_event(&mut site.stream("/api/events", first["cursor"].as_str()));
    assert_eq!(
        (
            &second["is_whole"],
            second["jobs"].as_array().unwrap().len(),
            &second["jobs"][0]["exit_code"]
        ),
        (&json!(false), 1, &json!(2))
    );

    home.kill_daemon();
    home.ok(&["status"]);
    let mut stream = site.stream("/api/events", second["cursor"].as_str());
    assert_eq!(next_event(&mut stream)["jobs"].as_array().unwrap().len(), 2);
    home.ok(&["clean"]);
    assert_fields!(next_event(&mut stream), {"removed": ["j1", "j2"]});
}

#[test]
fn a_stack_comes_up_again_with_the_environment_that_it_had_and_a_crash_needs_a_person() {
    let home = Home::new();
    home.write(
        "meanwhile.toml",
        "[services.one]\nrun = 'echo hello $WHO; read <gate; exit 4'\nready = { line = 'hello' }",
    );
    assert_eq!(home.sh("WHO=direnv mw up && mw down").code, 0);
    let (site, workspace) = (
        Site::open(&home),
        json!({"workspace": home.json(&["show", "j1"])["workspace"]}),
    );
    assert_fields!(site.post("/api/stack/up", &workspace).1[0], {"id": "j2", "ready": true});
    home.await_output("j2", "hello direnv");

    home.open_gate();
    home.run(&["wait", "j2"]);
    let first = next_event(&mut site.stream("/api/dashboard", None));
    assert_fields!(first["jobs"][0], {"id": "j2", "need": "crashed"});
    assert_fields!(first["workspaces"][0]["entries"][0], {"job": "j2", "health": "failed"});
    site.post("/api/stack/up", &workspace);
    let second = next_event(&mut site.stream("/api/dashboard", first["cursor"].as_str()));
    let mut jobs = second["jobs"].as_array().unwrap().iter();
    assert!(
        jobs.any(|job| job["id"] == "j2" && job["need"].is_null()),
        "{second}"
    );

    home.write(
        "meanwhile.toml",
        "[services.one]\nrun = 'exit 5'\nready = { line = 'never' }",
    );
    let (status, reply) = site.post("/api/stack/up", &workspace);
    assert_eq!(status, 409);
    assert_has!(reply["error"].as_str().unwrap(), "one: failed");
}

#[test]
fn a_sandboxed_stack_comes_up_again_in_the_sandbox_even_if_its_jobs_are_gone() {
    let home = Home::new();
    home.write("meanwhile.toml", "[services.one]\nrun = 'sleep 300'");
    home.ok(&["up", "--sandbox"]);
    home.ok(&["down"]);
    let workspace = json!({"workspace": home.json(&["show", "j1"])["workspace"]});
    let site = Site::open(&home);
    assert_fields!(site.post("/api/stack/up", &workspace).1[0], {"id": "j2", "sandboxed": true});
    home.ok(&["down"]);
    home.ok(&["clean"]);
    home.finish(&[], "true");
    assert_fields!(site.post("/api/stack/up", &workspace).1[0], {"id": "j4", "sandboxed": true});
}

#[test]
fn a_merged_log_has_the_jobs_that_run_however_many_wait() {
    let home = Home::new();
    home.ok(&["queue", "q", "--pause"]);
    let first = home.start(&["--queue", "q"], "echo first; sleep 300");
    assert_eq!(
        home.sh("for n in $(seq 210); do mw run --queue q true; done")
            .code,
        0
    );
    let workspace = home.json(&["show", &first])["workspace"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut stream =
        Site::open(&home).stream(&format!("/api/dashboard?workspace={workspace}"), None);
    next_event(&mut stream);
    home.ok(&["queue", "q", "--unpause"]);
    while next_event(&mut stream)["lines"][0]["text"] != "first" {}
    home.finish(&[], "echo newest");
    while next_event(&mut stream)["lines"][0]["text"] != "newest" {}
}

#[test]
fn a_client_that_stops_reading_is_dropped_and_holds_up_nobody() {
    let home = Home::new();
    let (job, site) = (
        home.start(&[], "while :; do seq -f %0200g 2000; sleep .1; done"),
        Site::open(&home),
    );
    let stalled = site.stream(&format!("/api/jobs/{job}/lines"), None);
    let mut reading = site.stream(&format!("/api/jobs/{job}/lines"), None);
    let theirs = format!("ss -Htn dst {}", stalled.get_ref().local_addr().unwrap());
    assert_has!(home.sh(&theirs).stdout, "ESTAB");
    eventually("the daemon to drop it", || {
        next_event(&mut reading).is_object() && home.sh(&theirs).stdout.is_empty()
    });
    assert!(next_event(&mut reading).is_object());
}

#[test]
fn the_page_works_in_chromium() {
    use_the_page("chrome", "chromium");
}

#[test]
fn the_page_works_in_firefox() {
    use_the_page("firefox", "firefox-esr");
}

fn use_the_page(kind: &str, program: &str) {
    let home = Home::new();
    let mut node = home.command(system_program("node"));
    node.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/clients/page/main.cjs"
    ))
    .arg(kind)
    .arg(system_program(program))
    .arg(free_port());
    let ran: Ran = node
        .env("NODE_PATH", test_tool("node_modules"))
        .current_dir(home.base())
        .output()
        .unwrap()
        .into();
    assert_eq!(
        (ran.code, ran.stdout.as_str()),
        (0, "ok\n"),
        "{}",
        ran.stderr
    );
}
