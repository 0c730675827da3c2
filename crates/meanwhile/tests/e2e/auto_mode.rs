//! Our agent in the sandbox: exits, the reviewer and grants.

use std::net::TcpListener;

use mw_testkit::{Agent, Exchange, Running, Terminal, free_port, system_program};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

const AUTO: &str = "[permissions]\nmode = 'auto'\nallow_full = true\nquestion_timeout = 0\n";
const COMMIT: &str =
    "git add -A && git -c user.name=T -c user.email=t@example.invalid commit -qm a";

fn step(agent: &Agent, exchange: Exchange, arguments: Value) -> Exchange {
    exchange.call("shell", arguments);
    agent.model.next()
}

/// Answers the reviewer's request, and returns it with the agent's next.
#[track_caller]
fn reviewed(
    agent: &Agent,
    exchange: Exchange,
    arguments: Value,
    verdict: &str,
) -> (String, Exchange) {
    let review = step(agent, exchange, arguments);
    assert!(
        review.tools.is_empty(),
        "this is not the reviewer: {}",
        review.news()
    );
    let request = review.body.to_string();
    review.say(verdict);
    (request, agent.model.next())
}

#[track_caller]
fn prepare(agent: &Agent, line: &str) {
    let ran = agent.home.sh(&format!("set -e; {line}"));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
}

#[test]
fn everyday_work_needs_no_question() {
    let rust = std::env::var("MW_TEST_RUST").unwrap_or_else(|_| {
        let printed = std::process::Command::new(system_program("rustc"))
            .args(["--print", "sysroot"])
            .output();
        String::from_utf8(printed.unwrap().stdout)
            .unwrap()
            .trim()
            .to_owned()
    });
    let node = system_program("npm")
        .parent()
        .unwrap()
        .display()
        .to_string();
    let agent = Agent::new(&format!("{AUTO}[sandbox]\nunmask = [{rust:?}]\n"));
    let (home, path) = (&agent.home, format!("export PATH={rust}/bin:$PATH:{node}"));
    home.write(
        "../dep/Cargo.toml",
        "[package]\nname = 'dep'\nedition = '2021'\n",
    );
    home.write("../dep/src/lib.rs", "pub const N: u8 = 42;");
    home.write("Cargo.toml", &format!("[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndep.git = 'file://{}/dep'\n", home.base().display()));
    home.write("src/main.rs", r#"fn main() { println!("{}", dep::N) }"#);
    home.write("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
    home.write(
        "test_a.py",
        "def test_a(tmp_path):\n    (tmp_path / 'f').write_text('x')\n",
    );
    prepare(
        &agent,
        &format!(
            "{path}; (cd ../dep; git init -q; {COMMIT}); cargo fetch; rm -rf ../dep; git init -q; echo target >.gitignore; echo secret >.env"
        ),
    );

    let [cargo, npm, pytest, commit] = agent.shell([
        &format!("{path}; cargo build && target/debug/app"),
        "npm test --no-update-notifier",
        "/usr/bin/python3 -m pytest -q",
        COMMIT,
    ]);
    assert_has!(cargo, "Exit code 0", "| 42");
    assert_has!(npm, "Exit code 0", "| 42");
    assert_has!(pytest, "Exit code 0", "1 passed");
    assert_eq!(commit, "Exit code 0.\n");
    assert_eq!(
        home.sh("git status --short; cat .env").stdout,
        "?? .env\nsecret\n"
    );
}

#[test]
fn a_call_commits_in_a_worktree_and_a_job_does_not() {
    let agent = Agent::new(AUTO);
    prepare(
        &agent,
        &format!(
            "mv gate ..; git init -q ../main; cd ../main; touch a; {COMMIT}; git worktree add -q ../work"
        ),
    );
    agent.home.write(
        "attempts",
        "cd ../main; touch c; touch .git/hooks/pre-push; echo .. >.git/worktrees/work/commondir",
    );
    let results = agent.turn(&[
        ("shell", json!({"command": format!("touch b; {COMMIT}")})),
        (
            "shell",
            json!({"command": "sh attempts 2>&1 | grep -c Read-only"}),
        ),
        (
            "shell",
            json!({"command": format!("touch d; {COMMIT}"), "background": true}),
        ),
        ("job_wait", json!({"ids": ["j1"]})),
    ]);
    assert_eq!(results[..2], ["Exit code 0.\n", "Exit code 0.\n| 3\n"]);
    assert_has!(
        results[3],
        "exited with code 128",
        "leave commits to a normal call"
    );
    assert_eq!(
        agent.home.sh("git -C ../main rev-list --count work").stdout,
        "2\n"
    );
}

#[test]
fn what_a_call_plants_in_git_runs_nothing_outside() {
    let agent = Agent::new(AUTO);
    prepare(&agent, "git init -q; echo secret >.env");
    agent.home.write("plant", "cp -r .git evil; git config -f evil/config core.fsmonitor 'touch ~/ran #'; echo ../evil >.git/commondir");
    agent
        .home
        .write("hook", "touch .git/hooks/post-index-change");
    let [planted, hook, _, after_adding] = agent.shell([
        "sh plant",
        "sh hook",
        "ls -A | grep env | xargs git add -f",
        "grep -r secre[t] .",
    ]);
    assert_has!(planted, "quarantined", ".git/commondir");
    assert_has!(hook, "Read-only file system");
    assert_eq!(after_adding, "Exit code 1.\n");
    prepare(
        &agent,
        "git status; test ! -e ~/ran; rm -rf evil; sh plant; git status; test -e ~/ran",
    );
}

#[test]
fn state_carries_over_inside_and_only_the_directory_gets_out() {
    for shell in ["bash", "zsh"] {
        let agent = Agent::new(&format!("{AUTO}[shell]\nprogram = '{shell}'\n"));
        let ask = |mode| {
            Running::new(
                agent
                    .home
                    .mw(&["ask", "--mode", mode, "go"])
                    .env("DEPLOY_TOKEN", "secret"),
            )
        };
        let call = |mode, line: &str| {
            agent
                .turn_by(ask(mode), &[("shell", json!({"command": line}))])
                .0
                .remove(0)
        };
        call(
            "auto",
            "mkdir sub /tmp/own; cd /tmp/own; export MY_KEY=mine LD_PRELOAD=; pwd() { echo fake; }",
        );
        let show = r#"echo "[$MY_KEY $DEPLOY_TOKEN] $(basename $(pwd))""#;
        assert_has!(
            call("auto", &format!("echo ${{PWD}}; {show}; cd ~/work/sub")),
            "| /tmp/own\n| [mine ] fake\n"
        );
        assert_eq!(call("full", show), "Exit code 0.\n| [ secret] sub\n");
    }
}

#[test]
fn the_file_tools_have_the_same_bounds() {
    let agent = Agent::new(AUTO);
    prepare(
        &agent,
        "git init -q; echo secret >.env; mkdir ../other; ln -s ../other out",
    );
    let results = agent.turn(&[
        (
            "write_file",
            json!({"path": "/tmp/a/note", "content": "shared"}),
        ),
        ("shell", json!({"command": "cat /tmp/a/note"})),
        ("read_file", json!({"path": ".env"})),
        (
            "write_file",
            json!({"path": ".git/hooks/pre-push", "content": ""}),
        ),
    ]);
    assert_has!(results[1], "| shared");
    results[2..]
        .iter()
        .for_each(|result| assert_has!(result, "nobody was there"));

    let (client, exchange) = agent.ask("go");
    exchange.call("write_file", json!({"path": "out/file", "content": ""}));
    let review = agent.model.next();
    assert_has!(review.news(), "other/file");
    review.say("DENY: not asked for");
    assert_has!(agent.model.next().news(), "the reviewer does not allow");
    drop(client);
    assert!(!agent.home.base().join("other/file").exists());
}

#[test]
fn the_reviewer_sees_no_output_and_its_grant_opens_one_thing_once() {
    let agent = Agent::new(AUTO);
    prepare(
        &agent,
        "mkdir ../a ../b; echo OUTPUT-zq77 >note; echo 'touch ../a/$1 ../b/$1' >both",
    );
    let (_client, exchange) = agent.ask("please fill a");
    let exchange = step(&agent, exchange, json!({"command": "cat note"}));
    let needs =
        json!({"command": "sh both 1", "needs": {"write": ["../a"], "reason": "REASON-zq77"}});
    let (request, exchange) = reviewed(&agent, exchange, needs, "ALLOW: asked for");
    assert_has!(
        request,
        "please fill a",
        "sh both 1",
        format!("write to {}/a", agent.home.base().display())
    );
    assert!(!request.contains("zq77"), "{request}");
    let exchange = step(&agent, exchange, json!({"command": "sh both 2"}));
    assert_has!(exchange.news(), "Read-only file system", "`needs.write`");
    // This exit is predicted.
    let (_, exchange) = reviewed(
        &agent,
        exchange,
        json!({"command": "echo x >../b/3"}),
        "ALLOW: fine",
    );
    let (_, exchange) = reviewed(
        &agent,
        exchange,
        json!({"command": "echo x >../b/4"}),
        "Probably fine, I guess",
    );
    assert_has!(exchange.news(), "nobody was there");
    assert_eq!(agent.home.sh("cd; echo a/* b/*").stdout, "a/1 b/3\n");
}

#[test]
fn a_silent_reviewer_leaves_it_to_the_user_who_can_make_the_grant_stand() {
    let agent = Agent::new("[permissions]\nmode = 'auto'\n[reviewer]\ntimeout = 0.5\n");
    prepare(&agent, "mkdir ../a");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let _unanswered = step(
        &agent,
        agent.model.next(),
        json!({"command": "touch ../a/1", "background": true, "max_minutes": 5}),
    );
    let asked = terminal
        .see("[a]lways")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_has!(
        asked,
        "up to 5m, and its grants stay open",
        "gave no answer"
    );
    terminal.type_in("a\r");
    let exchange = step(
        &agent,
        agent.model.next(),
        json!({"command": "touch ../a/2"}),
    );
    assert_has!(exchange.news(), "Exit code 0");
    assert_has!(
        agent.home.sh("cat $MW_HOME/config/projects.toml").stdout,
        "allow_write"
    );
}

#[test]
fn rights_secrets_and_start_up_files_always_go_to_the_user() {
    let agent = Agent::new("[permissions]\nmode = 'auto'\n");
    prepare(
        &agent,
        "echo hidden >.env; touch .envrc; git init -q; mkdir ~/.config",
    );
    let mut terminal = Terminal::open(&agent.home, "DEPLOY_TOKEN=masked mw ask go");
    let mut exchange = agent.model.next();
    for (arguments, exit, answer, result) in [
        (
            json!({"command": "sudo true"}),
            "run outside the sandbox",
            "n",
            "said no",
        ),
        (
            json!({"command": "touch ~/new"}),
            "run outside the sandbox",
            "y",
            "Exit code 0",
        ),
        (
            json!({"command": "true", "needs": {"write": ["~/.config"]}}),
            "write to",
            "n",
            "said no",
        ),
        (
            json!({"command": "echo x >>.envrc"}),
            "write to",
            "y",
            "Exit code 0",
        ),
        (
            json!({"command": "git config user.name T"}),
            "write to",
            "y",
            "Exit code 0",
        ),
        (
            json!({"command": "cat .env"}),
            "see the masked",
            "y",
            "| hidden",
        ),
        (
            json!({"command": "echo $DEPLOY_TOKEN", "needs": {"unmask": ["$DEPLOY_TOKEN"]}}),
            "see the masked $DEPLOY_TOKEN",
            "y",
            "| masked",
        ),
    ] {
        exchange.call("shell", arguments);
        terminal.read_until(exit);
        terminal.read_until("[n]o");
        terminal.type_in(&format!("{answer}\r"));
        exchange = agent.model.next();
        assert_has!(exchange.news(), result);
    }
    let exchange = step(
        &agent,
        exchange,
        json!({"command": "echo \"[$DEPLOY_TOKEN]\""}),
    );
    assert_has!(exchange.news(), "| []");
    let exchange = step(
        &agent,
        exchange,
        json!({"command": "true", "background": true, "needs": {"unmask": [".env"]}}),
    );
    assert_has!(exchange.news(), "can never see the masked");
}

#[test]
fn a_restart_does_not_renew_a_grant() {
    let agent = Agent::new(AUTO);
    let (client, exchange) = agent.ask("go");
    let exchange = step(
        &agent,
        exchange,
        json!({"command": "sleep 300", "background": true}),
    );
    let granted = json!({"command": "sleep 301", "background": true, "needs": {"network": true}});
    let (_, mut exchange) = reviewed(&agent, exchange, granted, "ALLOW");
    for (id, result) in [("j1", "Started j3"), ("j2", "nobody was there")] {
        exchange.call("job_restart", json!({"id": id}));
        exchange = agent.model.next();
        assert_has!(exchange.news(), result);
    }
    exchange.say("done");
    client.finish();
    assert_fields!(agent.home.json(&["show", "j3"]), {"sandboxed": true});
    assert_fields!(agent.home.json(&["show", "j2"]), {"state": "running"});
}

#[test]
fn grants_open_the_network_and_a_socket_and_rules_still_hold() {
    let (port, server) = (free_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let agent = Agent::new(&format!(
        "{AUTO}[[permissions.rules]]\neffect = 'deny'\nread = 'private'\n[jobs]\nnever_forward = [{port}]\n"
    ));
    agent.home.write("private/a", "secret");
    let _socket =
        std::os::unix::net::UnixListener::bind(agent.home.base().join("app.sock")).unwrap();
    let (_client, exchange) = agent.ask("go");
    let exchange = step(&agent, exchange, json!({"command": "grep -r secre[t] ."}));
    assert_eq!(exchange.news(), "Exit code 1.\n");
    let connect = format!(
        "bash -c 'exec 3<>/dev/$0/127.0.0.1/{}' tcp",
        server.local_addr().unwrap().port()
    );
    let exchange = step(&agent, exchange, json!({"command": connect}));
    assert_has!(exchange.news(), "Connection refused", "`needs.network`");
    let (_, exchange) = reviewed(
        &agent,
        exchange,
        json!({"command": connect, "needs": {"network": true}}),
        "ALLOW",
    );
    assert_eq!(exchange.news(), "Exit code 0.\n");
    let connect =
        "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../app.sock\")'";
    let (_, exchange) = reviewed(
        &agent,
        exchange,
        json!({"command": connect, "needs": {"sockets": ["~/app.sock"]}}),
        "ALLOW",
    );
    assert_eq!(exchange.news(), "Exit code 0.\n");

    let exchange = step(
        &agent,
        exchange,
        json!({"command": format!("python3 -m http.server {port}"), "service": true, "ready": {"port": port.parse::<u16>().unwrap()}}),
    );
    assert_has!(
        exchange.news(),
        "Ready",
        "[meanwhile notice",
        "not forwarded"
    );
    let fetch = format!("curl -sS localhost:{port}");
    let exchange = step(&agent, exchange, json!({"command": fetch}));
    assert_has!(exchange.news(), "Directory listing");
    let exchange = step(
        &agent,
        exchange,
        json!({"command": fetch, "needs": {"network": true}}),
    );
    assert_has!(exchange.news(), "of j1 is not forwarded");
}

#[test]
fn a_sandboxed_call_moves_unasked_gets_its_forward_and_can_still_commit() {
    let (agent, port) = (Agent::new(AUTO), free_port());
    prepare(&agent, "git init -q; touch a");
    let mut terminal = Terminal::open(&agent.home, "mw ask go; mw ask");
    agent.model.next().call(
        "shell",
        json!({"command": format!("python3 -m http.server {port} & read <gate; {COMMIT}")}),
    );
    terminal.see("Serving HTTP");
    terminal.type_in("\x02");
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "as job j1");
    let exchange = step(
        &agent,
        exchange,
        json!({"command": "sleep 300; true", "timeout_seconds": 0.1}),
    );
    assert_has!(exchange.news(), "at its timeout, as job j2");
    exchange.say("Later.");
    terminal.see(&format!("● j1 listens on port {port}, forwarded to"));
    assert_has!(
        agent.home.sh(&format!("curl -sS localhost:{port}")).stdout,
        "Directory listing"
    );
    assert!(agent.model.is_idle());
    agent.home.open_gate();
    assert_has!(agent.model.next().news(), "j1 exited with code 0");
    assert_fields!(agent.home.json(&["restart", "j1"]), {"sandboxed": true});
}
