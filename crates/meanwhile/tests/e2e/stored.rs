//! What a release has stored opens whole in every later one.

use std::path::{Path, PathBuf};

use mw_testkit::{
    Agent, FULL, Home, Model, PATH, Provider, Running, await_exit, eventually, program,
    system_program,
};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

const SETTINGS: &str = "[jobs]\nstop_grace = '7s'\n";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// A home holds absolute paths, so every one is seen at `/srv`.
fn home_at_a_fixed_path() -> Home {
    let mut home = Home::new();
    let bwrap = system_program("bwrap");
    let place = format!(
        "/srv --chdir /srv/work --setenv HOME /srv --setenv MW_HOME /srv/mw --setenv PATH {PATH}"
    );
    home.wrapper = [bwrap.to_str().unwrap(), "--dev-bind", "/", "/", "--bind"]
        .into_iter()
        .chain(home.base().to_str())
        .chain(place.split(' '))
        .map(str::to_owned)
        .collect();
    home
}

/// Uses every format, and archives the home as a crash would leave it.
fn write(archive: &Path) {
    let (home, model) = (home_at_a_fixed_path(), Model::start(Provider::OpenAiChat));
    home.configure(&format!("{}{FULL}{SETTINGS}", model.config()));
    home.ok(&["project", "add"]);
    let agent = Agent { home, model };
    let home = &agent.home;

    home.write("cart.py", "sum(prices[1:])\n");
    agent.turn(&[
        (
            "edit_file",
            json!({"path": "cart.py", "old_string": "[1:]", "new_string": ""}),
        ),
        (
            "shell",
            json!({"command": "echo bundling; read <gate", "timeout_seconds": 1}),
        ),
    ]);
    home.open_gate();
    agent.model.next().say("The bundle is ready.");
    agent.await_turns(2);

    let run = |options: &[&str], line| home.start_k(options, line);
    run(
        &["--name", "odd", "--env", "WORD=kept"],
        r#"printf "$WORD\xff\n"; exit 3"#,
    );
    run(
        &["--name", "flood"],
        "echo FIRST; yes | head -c 20M; echo LAST",
    );
    run(
        &["--name", "web", "--service", "--watch", "ready"],
        "echo ready; sleep 300",
    );
    home.run(&["wait", "j2", "j3"]);
    eventually("the watch", || home.notices(&["--peek"]).len() == 3);
    home.ok(&["stop", "j4"]);
    run(&["--name", "cut-off"], "echo up; sleep 300");
    home.ok(&["wait", "j5", "--line", "up"]);
    let keeper = home.keeper(&run(
        &["--name", "unfolded"],
        "read <gate; echo late; exit 7",
    ));
    write_what_came_with_0_2(home);
    home.kill_daemon();
    home.open_gate();
    await_exit(keeper);

    let mut tar = std::process::Command::new("tar");
    tar.args(["--owner=0", "--group=0", "-czf"])
        .arg(archive)
        .arg("-C")
        .arg(home.base());
    assert!(
        tar.args(["mw/config", "mw/data", "work/cart.py"])
            .status()
            .unwrap()
            .success()
    );
    home.ok(&["stop", "j5"]);
}

/// A queue with a waiting job, a job's attempts, times in a log, and a stack's port.
fn write_what_came_with_0_2(home: &Home) {
    home.ok(&["queue", "later", "--slots", "3", "--pause"]);
    home.start(&["--queue", "later", "--env", "WORD=waited"], "echo $WORD");
    let flaky = home.start(
        &["--retry", "1", "--retry-delay", "0.1s"],
        "echo tried; false",
    );
    home.run(&["wait", &flaky]);
    home.write(
        "meanwhile.toml",
        "[services.db]\nrun = 'echo on $PORT; sleep 300'\nport = 'auto'\nready = { line = 'on' }",
    );
    home.ok(&["up"]);
    home.ok(&["down"]);
}

fn assert_has_what_came_with_0_2(home: &Home) {
    assert_fields!(home.json(&["queue", "later"]), {"slots": 3, "paused": true, "waiting_count": 1});
    home.ok(&["queue", "later", "--unpause"]);
    home.ok(&["wait", "j7"]);
    assert_eq!(home.log("j7"), "waited\n");
    // The faked clock begins a little before the job did.
    eventually("both attempts", || {
        let timeline = home.json(&["timeline"]);
        let mut bars = timeline["bars"].as_array().unwrap().iter();
        bars.any(|bar| bar["job"] == "j8" && bar["attempts"][1]["phase"] == "failed")
    });
    assert!(!home.ok(&["logs", "-t", "j8"]).contains("no time"));
    home.write(
        "meanwhile.toml",
        "[services.db]\nrun = 'true'\nport = 'auto'",
    );
    assert_has!(
        home.ok(&["env"]),
        &format!("DB_PORT={}", home.json(&["show", "j9"])["port"])
    );
}

fn assert_opens_whole(archive: &Path) {
    let home = home_at_a_fixed_path();
    let mut tar = std::process::Command::new("tar");
    tar.args(["--no-same-owner", "-xf"])
        .arg(archive)
        .arg("-C")
        .arg(home.base());
    assert!(tar.status().unwrap().success());
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let is_of_this_boot = std::fs::read_to_string(home.root.join("data/last-job"))
        .is_ok_and(|line| line.contains(&boot[..8]));
    // By today's clock the jobs would have expired.
    let written = home
        .root
        .join("data/meanwhile.db")
        .metadata()
        .unwrap()
        .modified()
        .unwrap();
    let age = written.elapsed().unwrap_or_default().as_secs();
    let mut faked = home.command(system_program("faketime"));
    faked
        .args(["-m", "--exclude-monotonic", "-f", &format!("-{age}")])
        .arg(program("mwd"));
    let daemon = Running::new(&mut faked);
    eventually("the daemon", || {
        home.root.join("runtime/daemon.sock").exists()
    });

    assert_eq!(home.json(&["config"])["jobs"]["stop_grace"], "7s");
    assert_eq!(home.json(&["project", "list"]), json!(["/srv/work"]));
    for (id, expected, log) in [
        (
            "j1",
            json!({"exit_code": 0, "started_by": "agent", "cwd": "/srv/work", "workspace": "/srv/work"}),
            "bundling\n",
        ),
        (
            "j2",
            json!({"exit_code": 3, "name": "odd", "conversation": "k"}),
            "kept\u{fffd}\n",
        ),
        (
            "j4",
            json!({"state": "stopped", "stopped_by": "user", "kind": "service"}),
            "ready\n",
        ),
        (
            "j5",
            json!({"state": "unknown", "command": "echo up; sleep 300"}),
            "up\n",
        ),
        ("j6", json!({"exit_code": 7}), "late\n"),
    ] {
        eventually("recovery", || {
            home.json(&["show", id])["state"] != "running"
        });
        assert_fields!(home.json(&["show", id]), expected);
        assert_eq!(home.log(id), log);
    }
    assert_eq!(
        home.mw(&["logs", "--raw", "j2"]).output().unwrap().stdout,
        b"kept\xff\n"
    );
    let flood = home.json(&["logs", "--all", "--grep", "FIRST|LAST", "j3"]);
    assert_has!(flood["text"], "FIRST", "LAST");
    assert_fields!(flood, {"cursor": (20 << 20) + 11, "dropped_bytes": (11 << 20) + 11});

    let notices = home.notices(&[]);
    let mut told: Vec<_> = notices
        .iter()
        .map(|n| format!("{} {}", n["job"], n["kind"]))
        .collect();
    told.sort();
    assert_eq!(
        told.join(", ").replace('"', ""),
        "j2 ended, j3 ended, j4 ended, j4 lines, j5 ended, j6 ended"
    );
    let next = if archive.ends_with("0.1.0.tar.gz") {
        "j7"
    } else {
        assert_has_what_came_with_0_2(&home);
        // An archive from another boot looks like a power cut, after which 200 ids are passed over.
        if is_of_this_boot { "j10" } else { "j210" }
    };
    assert_eq!(home.json(&["restart", "j2"])["id"], next);
    assert_eq!(home.run(&["wait", next]).code, 3);
    assert_eq!(home.log(next), home.log("j2"));

    assert_has!(
        home.ok(&["history", "--verbose"]),
        "edit_file",
        "bundling",
        "bundle is ready"
    );
    assert_has!(home.ok(&["search", "ready"]), "The bundle is");
    home.ok(&["undo", "--force"]);
    assert_eq!(home.read("cart.py"), "sum(prices[1:])\n");

    // The scripted model refuses a history that a provider would.
    let model = Model::start(Provider::OpenAiChat);
    home.configure(&model.config());
    let client = home.spawn(&["ask", "and now?"]);
    let exchange = model.next();
    assert_has!(exchange.body, "The bundle is ready.", "and now?");
    exchange.say("done");
    assert_eq!(client.finish().code, 0);
    // It exits by itself, so that faketime can clean up.
    home.ok(&["daemon", "stop"]);
    assert_eq!(daemon.finish().code, 0);
}

#[test]
fn the_home_of_each_release_opens_whole() {
    let archives: Vec<_> = fixtures()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!archives.is_empty());
    for archive in &archives {
        assert_opens_whole(archive);
    }
}

/// With `MW_NEW_FIXTURE=1` it is kept, under this build's version.
#[test]
fn so_does_the_home_that_this_build_writes() {
    let directory = tempfile::tempdir().unwrap();
    let archive = directory.path().join("home.tar.gz");
    write(&archive);
    assert_opens_whole(&archive);
    if std::env::var_os("MW_NEW_FIXTURE").is_some() {
        let kept = fixtures().join(format!("{}.tar.gz", mw_protocol::VERSION));
        assert!(!kept.exists(), "a release's fixture is never replaced");
        std::fs::copy(archive, kept).unwrap();
    }
}
