//! Waking Codex, against a stand-in for its app server.

use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;

use mw_testkit::{Home, Mcp, PATIENCE, assert_has, eventually};
use serde_json::{Value, json};

/// Serves one window that has loaded these threads. It passes on each request, and refuses a wake about the job `j2`.
fn app_server(home: &Home, loaded: &'static [&str]) -> mpsc::Receiver<Value> {
    home.sh("mkdir -p ~/.codex/app-server-control");
    let socket = home
        .base()
        .join(".codex/app-server-control/app-server-control.sock");
    let (listener, window) = (
        UnixListener::bind(socket).unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (sender, origin) = (
                sender.clone(),
                format!("http://{}", window.local_addr().unwrap()),
            );
            std::thread::spawn(move || serve(stream, loaded, &origin, &sender));
        }
    });
    requests
}

fn serve(
    stream: UnixStream,
    loaded: &[&str],
    origin: &str,
    requests: &mpsc::Sender<Value>,
) -> Option<()> {
    let mut client = tungstenite::accept(stream).ok()?;
    loop {
        let request: Value = serde_json::from_slice(&client.read().ok()?.into_data()).ok()?;
        let result = match request["method"].as_str()? {
            "initialized" => continue,
            "thread/loaded/list" => json!({"data": loaded}),
            "thread/read" => json!({"thread": {"ephemeral": false}}),
            "mcpServerStatus/list" => json!({"data": [{"httpOrigin": origin}]}),
            _ => json!({}),
        };
        let outcome = if request.to_string().contains("Job j2") {
            "error"
        } else {
            "result"
        };
        let reply = json!({"id": request["id"], outcome: result}).to_string();
        requests.send(request).ok()?;
        client.send(tungstenite::Message::text(reply)).ok()?;
    }
}

fn next(requests: &mpsc::Receiver<Value>, method: &str) -> Value {
    let mut all = std::iter::repeat_with(|| requests.recv_timeout(PATIENCE).unwrap());
    all.find(|request| request["method"] == method).unwrap()["params"].take()
}

#[test]
fn a_resumed_thread_is_woken_before_any_call_and_what_codex_turns_away_rides_along() {
    let home = Home::new();
    let requests = app_server(&home, &["k"]);
    home.start_k(&[], "true");
    let mut mcp = Mcp::connect(&home, &["--host", "codex"]);
    let wake = next(&requests, "turn/start");
    assert_eq!(
        (&wake["threadId"], &wake["input"]),
        (&json!("k"), &json!([]))
    );
    assert_has!(wake["toolOutput"]["output"], "j1 exited");
    eventually("the receipt", || home.notices(&["--peek"]).is_empty());

    home.start_k(&[], "true");
    next(&requests, "turn/start");
    let call = json!({"name": "job_output", "arguments": {"id": "j1"}, "_meta": {"threadId": "k"}});
    eventually("the notice to ride along", || {
        mcp.request("tools/call", call.clone())
            .to_string()
            .contains("[end of notice n2]")
    });
}

#[test]
fn a_thread_that_its_window_has_left_is_not_woken() {
    let home = Home::new();
    let requests = app_server(&home, &["k", "later"]);
    home.start_k(&[], "read <gate");
    home.finish(&[], "true");
    home.start(&["--conversation", "later"], "true");
    let _mcp = Mcp::connect(&home, &["--host", "codex"]);
    assert_eq!(next(&requests, "turn/start")["threadId"], "later");

    home.open_gate();
    assert_eq!(next(&requests, "thread/read")["threadId"], "later");
    home.start(&["--conversation", "later"], "true");
    assert_eq!(next(&requests, "turn/start")["threadId"], "later");
    assert_eq!(home.notices(&["--peek"]).len(), 1);
}
