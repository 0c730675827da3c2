//! Real development servers from npm.

use std::net::TcpStream;

use mw_testkit::assert_has;
use mw_testkit::{Home, free_port, test_tool};

fn with_node(program: &str) -> String {
    let path = std::env::var("PATH").unwrap();
    format!(
        "PATH='{path}' {}",
        test_tool(&format!("node_modules/.bin/{program}")).display()
    )
}

#[test]
fn vite_is_ready_when_it_serves_reports_a_rebuild_and_leaves_nothing() {
    let home = Home::new();
    home.write(
        "index.html",
        r#"<script type="module" src="/main.js"></script>"#,
    );
    home.write("main.js", "console.log('first')");
    let port = free_port();
    let line = format!("{} --port {port} --strictPort", with_node("vite"));
    let job = home.start_k(
        &[
            "--service",
            "--ready-port",
            &port,
            "--watch",
            "page reload|hmr update",
        ],
        &line,
    );

    let fetch = format!(
        "import urllib.request as r; print(r.urlopen('http://localhost:{port}/main.js').read())"
    );
    assert_has!(home.sh(&format!("python3 -c \"{fetch}\"")).stdout, "first");
    assert_has!(home.ok(&["jobs", "--all"]), format!(":{port}"));
    // Its file watcher may begin after its server does.
    let notice = (0..60).find_map(|round| {
        home.write("main.js", &format!("console.log({round})"));
        home.notices(&["--wait", "1"]).pop()
    });
    assert_has!(
        notice.unwrap()["text"].as_str().unwrap(),
        "page reload main.js"
    );

    home.ok(&["stop", &job]);
    assert_eq!(home.job_processes(), []);
    assert!(TcpStream::connect(format!("localhost:{port}")).is_err());
}

#[test]
fn tsc_watch_stays_up_and_reports_a_new_error() {
    let home = Home::new();
    home.write(
        "tsconfig.json",
        r#"{"compilerOptions": {"noEmit": true, "types": []}}"#,
    );
    home.write("main.ts", "export const n: number = 1;");
    let line = format!("{} --watch", with_node("tsc"));
    home.start_k(
        &[
            "--service",
            "--ready-line",
            "Found 0 errors",
            "--watch",
            "error TS",
        ],
        &line,
    );
    let notice = (0..60).find_map(|round| {
        home.write("main.ts", &format!("export const n: number = '{round}';"));
        home.notices(&["--wait", "1"]).pop()
    });
    assert_has!(notice.unwrap()["text"].as_str().unwrap(), "error TS2322");
}
