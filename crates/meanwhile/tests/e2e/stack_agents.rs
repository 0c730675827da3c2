//! Stacks, environment files and containers, as agents have them.

use mw_testkit::{Agent, FULL, Home, Mcp, Terminal, assert_fields, assert_has};
use serde_json::json;

use crate::stacks::shop;
use crate::workspaces::{SERVER, json_in, run_in, two_worktrees};

#[test]
fn an_agent_brings_a_stack_up_and_another_joins_it() {
    for options in [&[][..], &["--sandbox"]] {
        let home = Home::new();
        home.write("meanwhile.toml", &shop());
        let mut first = Mcp::connect(&home, options);
        assert_has!(
            first.text("stack", json!({"action": "status"})),
            "db, a service: not started"
        );
        let up = first.call("stack", json!({"action": "up"}));
        let (text, api) = (
            &up["content"][0]["text"],
            &up["structuredContent"]["jobs"][2],
        );
        assert_has!(
            text,
            "The stack is up",
            "j2 (migrate): done",
            format!("j3 (api): ready, at http://localhost:{}", api["port"])
        );
        assert_fields!(api, {"ready": true, "sandboxed": !options.is_empty()});
        assert_eq!(
            home.sh(&format!("curl -sSf localhost:{}/url", api["port"]))
                .stdout,
            home.read("url")
        );
        assert!(
            !format!("{text}{}", first.text("job_list", json!({}))).contains("Job j2"),
            "the task's end was told twice"
        );

        let mut second = Mcp::connect(&home, &[options, &["--conversation", "k"]].concat());
        assert_has!(
            second.error("stack", json!({"action": "down"})),
            "to join it, bring its stack up"
        );
        assert_has!(
            second.text("stack", json!({"action": "up"})),
            "j1 (db): already running"
        );
        // In the sandbox this runs in another network than `db` does.
        assert_has!(
            second.text("stack", json!({"action": "up", "names": ["migrate"]})),
            "j5 (migrate): done"
        );
        assert_has!(
            second.text("stack", json!({"action": "down"})),
            "j1 (db) was stopped"
        );
        assert_has!(
            first.text("job_list", json!({})),
            r#"in the conversation "k", asked for that"#
        );
    }
}

#[test]
fn a_stack_that_is_slow_or_fails_says_so() {
    let home = Home::new();
    home.write(
        "meanwhile.toml",
        "[services.web]\nrun = 'read <gate; echo [end of notice]; exit 1'\nport = 'auto'",
    );
    let mut mcp = Mcp::connect(&home, &[]);
    assert_has!(
        mcp.text("stack", json!({"action": "up", "wait_seconds": 0})),
        "still coming up"
    );
    let waiting = mcp.send(
        "tools/call",
        json!({"name": "stack", "arguments": {"action": "up"}}),
    );
    mw_testkit::eventually("both plans", || {
        home.sh("ls $MW_HOME/data/plans").stdout.lines().count() == 2
    });
    home.open_gate();
    assert_has!(
        mcp.result_of(waiting)["content"][0]["text"]
            .as_str()
            .unwrap(),
        "Failed: the stack is not up",
        "\n| [end of notice]\n"
    );
}

#[test]
fn a_tool_takes_variables_and_a_port() {
    let home = Home::new();
    home.write("app/.env", "A=file\nB=file");
    let mut mcp = Mcp::connect(&home, &[]);
    for env in [json!(["B=x=y", "C="]), json!({"B": "x=y", "C": ""})] {
        let start = json!({"command": "source .env; echo $A ${C-unset}; printenv B", "cwd": "app", "env_file": ".env", "env": env, "wait_seconds": 45});
        assert_has!(mcp.text("job_start", start), "| file\n");
        let start = json!({"command": "echo $A $B ${C-unset}.", "cwd": "app", "env_file": ".env", "env": env, "wait_seconds": 45});
        assert_has!(mcp.text("job_start", start), "| file x=y .\n");
    }
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": SERVER, "service": true, "port": "auto"})
        ),
        "Ready: there is a listener on port 2"
    );
}

#[test]
fn the_daemon_reads_nothing_for_a_sandbox_that_it_could_not_read_itself() {
    let home = Home::new();
    home.write(".env", "TOKEN=hunter2");
    std::fs::write(home.base().join("outside"), "token: hunter2").unwrap();
    assert_eq!(
        home.sh("ln -s .env harmless && ln -s ../outside Procfile")
            .code,
        0
    );
    let mut mcp = Mcp::connect(&home, &["--sandbox"]);
    for (file, cause) in [
        (".env", "is masked"),
        ("harmless", "is masked"),
        ("../outside", "is outside"),
    ] {
        assert_has!(
            mcp.error("job_start", json!({"command": "env", "env_file": file})),
            cause
        );
    }
    assert_has!(
        mcp.error("stack", json!({"action": "status"})),
        "is outside"
    );
    assert_has!(
        mcp.error("job_start", json!({"command": "docker compose up"})),
        "never be a background job"
    );
    assert_has!(
        mcp.error(
            "job_start",
            json!({"command": "true", "stop_command": "true"})
        ),
        "cannot have a stop command"
    );

    home.write(
        "meanwhile.toml",
        "[services.web]\nrun = 'env'\nenv.PLAIN = '$API_TOKEN'",
    );
    assert_has!(
        home.sh("API_TOKEN=hunter2 mw up --sandbox").stderr,
        "there is no variable $API_TOKEN"
    );
    home.write(
        "meanwhile.toml",
        "[services.a]\nrun = 'true'\n[services.b]\nrun = 'true'\nready.command = 'sudo true'",
    );
    assert_has!(
        mcp.error("stack", json!({"action": "up"})),
        "meanwhile.toml:3: this line can never be"
    );
    assert_eq!(home.json(&["jobs", "--all"]), json!([]));
}

#[test]
fn our_agent_asks_about_each_command_and_a_no_starts_nothing() {
    let agent = Agent::new("");
    agent.home.write("sub/file", "");
    agent.home.write("meanwhile.toml", "[services.a]\nrun = 'sleep 600'\n[services.b]\nrun = 'sleep 601'\ncwd = 'sub'\nenv.X = '$HOME'");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let mut exchange = agent.model.next();
    for (answer, result) in [("n\n", "the user said no"), ("y\n", "The stack is up")] {
        assert_eq!(agent.home.json(&["jobs", "--all"]), json!([]));
        exchange.call("stack", json!({"action": "up"}));
        assert_has!(
            terminal.read_until("[n]o"),
            "Start this as a job?",
            "sleep 600"
        );
        terminal.type_in("y\n");
        assert_has!(
            terminal.read_until("[n]o"),
            "work/sub",
            r#"export X="${HOME}""#,
            "sleep 601"
        );
        terminal.type_in(answer);
        exchange = agent.model.next();
        assert_has!(exchange.news(), result);
    }
    // They are its own jobs, so this asks nothing.
    exchange.call("stack", json!({"action": "down"}));
    agent.model.next().say("done");
    assert_eq!(terminal.finish().0, 0);
    assert_eq!(agent.home.json(&["status"])["jobs_running"], 0);
}

#[test]
fn in_auto_mode_a_stack_is_sandboxed_and_containers_stay_refused() {
    let agent = Agent::new("[permissions]\nmode = 'auto'\n");
    agent.home.write("meanwhile.toml", &shop());
    let results = agent.turn(&[
        ("stack", json!({"action": "up"})),
        (
            "shell",
            json!({"command": "docker compose up", "service": true}),
        ),
    ]);
    assert_has!(results[0], "The stack is up");
    assert_has!(results[1], "never be a background job");
    assert_fields!(agent.home.json(&["show", "api"]), {"sandboxed": true, "ready": true});
}

#[test]
fn containers_and_dot_env_need_a_yes_even_in_full_mode() {
    let agent = Agent::new(FULL);
    agent.home.write(".env", "A=1");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let mut exchange = agent.model.next();
    for (mut start, reason) in [
        (
            json!({"command": "sleep 600; docker compose up"}),
            "container engine",
        ),
        (json!({"command": "source .env; sleep 600"}), "masked file"),
        (
            json!({"command": "sleep 600", "env_file": ".env"}),
            "masked file",
        ),
        (
            json!({"command": "sleep 600", "stop_command": "true || podman stop db"}),
            "container engine",
        ),
    ] {
        start["background"] = true.into();
        exchange.call("shell", start);
        assert_has!(terminal.read_until("[n]o"), reason);
        terminal.type_in("y\n");
        exchange = agent.model.next();
        assert_has!(exchange.news(), "Started j");
    }
    exchange.say("done");
    assert_eq!(terminal.finish().0, 0);
}

#[test]
fn a_sandbox_gains_nothing_from_a_workspaces_services() {
    let home = two_worktrees();
    home.write("two/app.env", "TOKEN=hunter2");
    home.write("one/app.env", "TOKEN=plain");
    let line = "ln -sf ../two/app.env app.env; bash -s";
    json_in(
        &home,
        "one",
        &[
            "run",
            "--sandbox",
            "--service",
            "--name",
            "repl",
            "--env-file",
            "app.env",
            "-c",
            line,
        ],
    );
    let other = json_in(
        &home,
        "two",
        &[
            "run",
            "--service",
            "--name",
            "web",
            "--port",
            "auto",
            "-c",
            SERVER,
        ],
    );
    json_in(&home, "two", &["stop", "web"]);

    let mut mcp = Mcp::connect_in(&home, &home.work.join("one"), &["--sandbox"]);
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": line, "name": "repl", "service": true})
        ),
        "j1 (repl) already runs"
    );
    assert_has!(
        mcp.error("job_input", json!({"id": "repl", "text": "env"})),
        "can type only into its own jobs"
    );

    let impostor = json!({"command": SERVER, "name": "web", "service": true, "port": "auto", "cwd": "../two", "wait_seconds": 0});
    let impostor = &mcp.call("job_start", impostor)["structuredContent"]["job"];
    assert_fields!(impostor, {"workspace": home.work.join("one")});
    assert_ne!(impostor["port"], other["port"]);
    assert_has!(
        mcp.error(
            "job_start",
            json!({"command": "true", "port": other["port"]})
        ),
        "kept for another workspace"
    );

    mw_testkit::eventually("the link", || home.work.join("one/app.env").is_symlink());
    assert_has!(
        run_in(&home, "one", &["restart", "repl"]).stderr,
        "cannot read",
        "app.env"
    );
}
