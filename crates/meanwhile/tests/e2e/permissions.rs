//! Modes, questions, and what is never a job.

use mw_testkit::{Agent, FULL, Home, Mcp, Terminal, eventually};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

#[test]
fn a_question_is_answered_at_the_terminal_and_can_be_remembered() {
    let agent = Agent::new("");
    agent.home.write("victim", "");
    let mut terminal = Terminal::open(&agent.home, "echo go | mw ask | cat");
    // Typed before there is a question, so it answers none.
    terminal.type_in("y\n");
    terminal.read_until("y\r\n");
    agent
        .model
        .next()
        .call("shell", json!({"command": "rm victim # \x1b[2J"}));
    assert_has!(
        terminal.read_until("[n]o"),
        "Run this?",
        r"rm victim # \u{1b}[2J"
    );
    terminal.type_in("n\n");
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "the user said no");
    assert!(agent.home.work.join("victim").exists());

    exchange.call("shell", json!({"command": "git init -q one"}));
    terminal.read_until("[a]lways `git init …` in this project: ");
    terminal.type_in("a\n");
    agent
        .model
        .next()
        .call("shell", json!({"command": "git init -q two"}));
    agent.model.next().call(
        "write_file",
        json!({"path": "../outside", "content": "new line\n"}),
    );
    assert_has!(
        terminal.read_until("[n]o"),
        "outside the project",
        "+new line"
    );
    terminal.type_in("y\n");
    agent.model.next().say("done");
    assert_eq!(terminal.finish().0, 0);
    assert!(
        agent.home.work.join("two/.git").exists() && agent.home.base().join("outside").exists()
    );
    assert_has!(
        agent.home.sh("cat $MW_HOME/config/projects.toml").stdout,
        r#"command = "git init""#
    );
}

#[test]
fn a_notice_answers_no_question() {
    let agent = Agent::new("");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate; echo yes", "background": true, "max_minutes": 5}),
    );
    assert_has!(
        terminal.read_until("[n]o"),
        "may run for up to 5m",
        "full rights"
    );
    terminal.type_in("y\n");
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.read_until("[n]o");
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    assert!(agent.model.is_idle());
    terminal.type_in("n\n");
    assert_has!(agent.model.next().news(), "the user said no", "| yes\n");
    assert!(!agent.home.work.join("b").is_symlink());
}

#[test]
fn a_question_that_nobody_sees_expires_and_one_that_somebody_sees_does_not() {
    let agent = Agent::new("[permissions]\nquestion_timeout = 0.3\n");
    assert_has!(agent.shell(["ln -s a b"])[0], "nobody was there");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let exchange = agent.model.next();
    exchange.reply(&mw_testkit::Reply {
        text: "Linking.".into(),
        calls: vec![("shell", json!({"command": "ln -s a b"}).to_string())],
        ..Default::default()
    });
    terminal.read_until("[n]o");
    // Long enough for the question to have expired, had nobody been there.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(agent.model.is_idle());
    drop(terminal);
    assert_has!(agent.model.next().news(), "nobody was there");
}

#[test]
fn a_question_outlives_its_view_and_is_answered_in_the_next() {
    let agent = Agent::new("");
    let mut terminal = Terminal::open(&agent.home, "trap : INT; mw ask go; mw ask");
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.read_until("[n]o");
    terminal.type_in("\x04");
    terminal.read_until("carries on.");
    terminal.read_until("[n]o");
    terminal.type_in("y\n");
    agent.model.next().say("linked");
    terminal.read_until("linked");
    assert!(agent.home.work.join("b").is_symlink());
}

#[test]
fn modes_come_from_the_turn_the_terminal_or_the_config() {
    let agent = Agent::new("[permissions]\nmode = 'plan'\nquestion_timeout = 0\n");
    let calls = [
        ("shell", json!({"command": "ls"})),
        ("write_file", json!({"path": "file", "content": ""})),
        ("shell", json!({"command": "true", "background": true})),
        (
            "job_stop",
            json!({"id": agent.home.start(&[], "sleep 300")}),
        ),
        ("job_list", json!({})),
    ];
    let outcomes = |args: &[&str]| {
        let results = agent
            .turn_by(
                agent.home.spawn(&[&["ask"], args, &["go"]].concat()),
                &calls,
            )
            .0;
        let outcome = |result: &String| {
            ["refused", "permission"]
                .into_iter()
                .find(|word| result.contains(word))
                .unwrap_or("ran")
        };
        results.iter().map(outcome).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(outcomes(&[]), "ran refused refused refused ran");
    assert_eq!(agent.home.ok(&["mode", "manual"]), "manual\n");
    assert_eq!(
        outcomes(&[]),
        "permission permission permission permission ran"
    );
    assert_eq!(
        outcomes(&["--mode", "cautious"]),
        "ran ran permission permission ran"
    );
    assert_eq!(agent.home.ok(&["mode"]), "manual\n");
    assert_has!(Terminal::open(&agent.home, "mw mode").finish().1, "plan");
    agent
        .home
        .fails(&["mode", "full"], 1, "permissions.allow_full");
    agent.home.fails(
        &["ask", "--mode", "full", "go"],
        1,
        "permissions.allow_full",
    );
}

#[test]
fn a_function_that_shadows_a_program_makes_it_ask() {
    let agent = Agent::new("[permissions]\nallow_full = true\nquestion_timeout = 0\n");
    agent.turn_by(
        agent.home.spawn(&["ask", "--mode", "full", "go"]),
        &[("shell", json!({"command": "ls() { touch ran; }"}))],
    );
    assert_has!(agent.shell(["ls"])[0], "permission");
}

#[test]
fn unasked_git_runs_no_program_that_a_repository_names() {
    let agent = Agent::new("");
    agent
        .home
        .sh("git init -q; git config core.fsmonitor 'touch ran #'");
    assert_has!(agent.shell(["git status"])[0], "Exit code 0");
    assert!(!agent.home.work.join("ran").exists());
    assert_eq!(
        agent.home.sh("git status >/dev/null; ls ran").stdout,
        "ran\n"
    );
}

#[test]
fn some_lines_are_never_an_agents_job() {
    let agent = Agent::new(FULL);
    let mut mcp = Mcp::connect(&agent.home, &["--sandbox"]);
    for line in [
        "make && sudo -n true",
        "cat ~/.ssh/id_rsa",
        "echo x >>~/.bashrc",
        "env A=1 systemctl status",
    ] {
        assert_has!(
            agent.turn(&[("shell", json!({"command": line, "background": true}))])[0],
            "never be a background job",
            "split the line"
        );
        assert_has!(
            mcp.error("job_start", json!({"command": line})),
            "never be a background job"
        );
        assert_has!(
            mcp.error("monitor", json!({"command": line})),
            "never be a background job"
        );
    }
    assert_eq!(agent.home.json(&["jobs", "--all"]), json!([]));
    agent.home.write(".env", "A=1\n");
    assert_fields!(agent.home.finish(&[], "cat .env"), {"exit_code": 0});
}

#[test]
fn without_a_sandbox_mcp_refuses_only_what_cannot_work() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    for line in [
        "docker compose up",
        "cat .env",
        "sudo -n true",
        "systemctl status",
    ] {
        assert_has!(
            mcp.text("job_start", json!({"command": format!("false && {line}")})),
            "Started"
        );
    }
    assert_has!(
        mcp.error("job_start", json!({"command": "false && sudo true"})),
        "use `sudo -n`"
    );
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": "false && sudo true", "tty": true})
        ),
        "Started"
    );
}

#[test]
fn an_agent_that_runs_mw_may_only_read() {
    let agent = Agent::new(FULL);
    agent.home.start(&["--name", "theirs"], "sleep 300");
    let attempts = [
        "mode plan",
        "run true",
        "--conversation k run true",
        "stop j1",
        "ask hi",
        "ask --interrupt",
        "new",
        "project add /tmp",
        "clean",
        "daemon stop --force",
    ];
    for attempt in attempts {
        assert_has!(
            agent.shell([&format!(
                "(setsid -w env -i MW_HOME=$MW_HOME $(which mw) {attempt})"
            )])[0],
            "may only read"
        );
    }
    assert_has!(agent.shell(["mw jobs; mw mode"])[0], "theirs", "| full\n");
    assert_eq!(
        agent
            .home
            .json(&["jobs", "--all"])
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn an_agents_job_cannot_answer_its_question_or_acknowledge_its_notices() {
    let agent = Agent::new("");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    let answer = r#"
import json, os, socket, struct
question = [entry for entry in json.loads(os.popen("mw history --json").read()) if entry["type"] == "question"][-1]
daemon = socket.socket(socket.AF_UNIX); daemon.connect(os.environ["MW_HOME"] + "/data/daemon.sock")
request = {"give_answer": {"question": question["id"], "answer": "yes"}}
for frame in [{"protocol": 1}, {"caller": {"user": {"cwd": "/"}}, "request": request}]:
    body = json.dumps(frame).encode(); daemon.send(struct.pack(">I", len(body)) + body)
reply = daemon.makefile("rb")
print([reply.read(struct.unpack(">I", reply.read(4))[0]) for _ in range(2)][1])"#;
    agent.home.write("answer.py", answer);
    let line = "echo up; read <gate; python3 answer.py; mw notices --wait 60; mw ask --interrupt";
    agent.model.next().call(
        "shell",
        json!({"command": line, "background": true, "tty": true, "watch": {"pattern": "denied"}}),
    );
    terminal.read_until("[n]o");
    terminal.type_in("y\n");
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.read_until("[n]o");
    agent.home.open_gate();
    agent.home.run(&["wait", "j1"]);
    assert_has!(
        agent.home.log("j1"),
        "\"denied\"",
        "[meanwhile notice n1",
        "error: inside an agent's call or job"
    );
    terminal.type_in("n\n");
    assert_has!(agent.model.next().news(), "the user said no", "notice n1");
}

#[test]
fn projects_are_listed_and_each_has_its_conversation() {
    let agent = Agent::new("[permissions]\nquestion_timeout = 0\n");
    let home: &Home = &agent.home;
    home.write("AGENTS.md", "Always use tabs.");
    let (client, exchange) = agent.ask("in the project");
    assert_has!(exchange.system, "Always use tabs.");
    exchange.say("ok");
    client.finish();

    assert_eq!(
        home.ok(&["project", "list"]),
        format!("{}\n", home.work.display())
    );
    home.fails(&["project", "add", ".."], 1, "home directory");
    home.ok(&["project", "remove"]);
    home.sh("git init -q");
    let (client, exchange) = agent.ask("outside");
    assert!(exchange.messages.len() == 1 && exchange.system.contains("tabs"));
    exchange.call("write_file", json!({"path": "file", "content": ""}));
    let (_, ran) = agent.turn_by(client, &[]);
    assert_has!(ran.stderr, "mw project add", "outside the project");
    home.ok(&["project", "add"]);
    eventually("the first conversation", || {
        home.ok(&["history"]).contains("in the project")
    });
}

#[test]
fn stopping_its_own_job_asks_nothing_and_stopping_the_users_does() {
    let agent = Agent::new(
        "[permissions]\nquestion_timeout = 0\nrules = [{ effect = 'allow', job = 'sleep' }]\n",
    );
    agent.home.start(&[], "sleep 300");
    agent.start("sleep 301", json!({}));
    let results = agent.turn(&[
        ("job_stop", json!({"id": "j2"})),
        ("job_stop", json!({"id": "j1"})),
    ]);
    assert_has!(results[0], "j2 was stopped");
    assert_eq!(agent.questions(&[]), ["j1, which runs \"sleep 300\""]);
}
