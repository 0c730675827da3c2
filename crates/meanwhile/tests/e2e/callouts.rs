//! Reaching a person: bells, real shells in tmux, a real desktop's server, and `notify.command`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use mw_testkit::{
    Agent, FULL, Home, Mcp, Terminal, assert_fields, assert_has, eventually, system_program,
};
use serde_json::{Value, json};

const RECORD: &str = "[notify]\ncommand = ['sh', '-c', 'cat >>events']\n";

/// Waits until `notify.command` has been given this many events, and returns all that it has.
fn events(home: &Home, count: usize) -> Vec<Value> {
    let mut events = Vec::new();
    eventually("notify.command", || {
        let text = std::fs::read_to_string(home.base().join("events")).unwrap_or_default();
        let bursts = text
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events = bursts
            .flat_map(|burst| burst["events"].as_array().unwrap().clone())
            .collect();
        events.len() >= count
    });
    events
}

/// Asserts that nothing has been sent, by sending something.
fn assert_nothing_was_sent(home: &Home) {
    home.ok(&["notify", "last"]);
    let [only] = &events(home, 1)[..] else {
        panic!("{:?}", events(home, 1))
    };
    assert_fields!(only, {"kind": "message", "summary": "last"});
    std::fs::remove_file(home.base().join("events")).unwrap();
}

#[test]
fn an_end_rings_its_terminal_and_reaches_the_command_without_any_output() {
    let home = Home::with_config(RECORD);
    let mut terminal = Terminal::open(
        &home,
        r"mw run --notify --name build -c 'printf \\033]9\;forged\\a; read <gate; exit 2' >/dev/null; sleep 300",
    );
    terminal.read_until("\n");
    home.start(&[], "true");
    home.open_gate();
    terminal.read_until("\x1b]9;meanwhile: [work] j1 (build) exited with code 2 after");
    assert!(!terminal.read_until("\x07\x07").contains("forged"));
    assert_fields!(events(&home, 1)[0], {"kind": "ended", "job": "j1", "workspace": home.work});
    let sent: Value = serde_json::from_str(&home.read("../events")).unwrap();
    assert_fields!(sent, {"kind": "ended", "job": "j1", "count": 1});
    assert!(!sent.to_string().contains("forged"));
}

#[test]
fn a_schedule_tells_each_new_result() {
    let home = Home::with_config(RECORD);
    home.start(&["--notify", "--every", "1s"], "test ! -e broken");
    assert_has!(events(&home, 1)[0]["summary"], "j1 exited with code 0");
    home.write("broken", "");
    assert_has!(events(&home, 2)[1]["summary"], "j1 exited with code 1");
}

#[test]
fn a_burst_is_merged_and_outlasts_the_daemon() {
    let home = Home::with_config(RECORD);
    let ids: Vec<String> = (0..12)
        .map(|_| home.start(&["--notify"], "until [ -e go ]; do sleep .05; done"))
        .collect();
    let keepers: Vec<_> = ids.iter().map(|id| home.keeper(id)).collect();
    home.kill_daemon();
    home.write("go", "");
    keepers.into_iter().for_each(mw_testkit::await_exit);
    home.ok(&["status"]);
    assert_eq!(events(&home, 12).len(), 12);
    let sent = home.read("../events");
    assert!(
        sent.lines().count() < 4 && sent.contains(" more\""),
        "{sent}"
    );
}

#[test]
fn a_job_that_needs_input_calls_unless_its_agent_knows_or_someone_is_attached() {
    let home = Home::with_config(RECORD);
    home.start(&["--tty"], "read -p 'Name: '");
    assert_fields!(events(&home, 1)[0], {"kind": "input", "job": "j1"});
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text(
        "job_start",
        json!({"command": "read -sp 'Password: '", "tty": true, "wait_seconds": 60}),
    );
    assert_fields!(events(&home, 2)[1], {"kind": "input", "job": "j2"});
    home.start_k(&["--tty"], "read -p 'Unheard: '");
    assert_fields!(events(&home, 3)[2], {"kind": "input", "job": "j3"});
}

#[test]
fn nothing_is_sent_for_what_a_person_has_seen_or_done() {
    let home = Home::with_config(&format!("{RECORD}timeout = '1m'\n").replace(
        "cat >>events",
        "cat >>events; [ ! -e hold ] || read x <work/gate",
    ));
    // While the command is held, nothing else is sent. So the test need not be quick.
    home.write("../hold", "");
    home.ok(&["notify", "first"]);
    events(&home, 1);
    Terminal::open(
        &home,
        "mw run --notify --wait true; mw stop $(mw run --notify sleep 300)",
    )
    .finish();
    let mut mcp = Mcp::connect(&home, &[]);
    let answered = mcp.text(
        "job_start",
        json!({"command": "read -p 'Go? '", "tty": true, "wait_seconds": 60}),
    );
    assert_has!(answered, "waiting for input");
    eventually("the receipt", || {
        home.sql("SELECT count(*) FROM notices WHERE kind = 'input'") == "(0,)\n"
    });
    home.sh("rm ~/hold ~/events");
    home.open_gate();
    assert_nothing_was_sent(&home);
}

#[test]
fn a_wake_turn_and_its_question_call_only_someone_who_is_not_looking() {
    let agent = Agent::new(&format!(
        "{RECORD}{FULL}rules = [{{effect = 'ask', command = 'ln'}}]\n"
    ));
    agent.start("cat gate", json!({}));
    assert_nothing_was_sent(&agent.home);
    agent.home.open_gate();
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s secret b"}));
    let asked = &events(&agent.home, 1)[0];
    assert_fields!(asked, {"kind": "question", "job": null, "summary": "The agent waits for your answer"});
    let key = asked["conversation"].as_str().unwrap();
    let mut view = Terminal::open(&agent.home, &format!("mw --conversation {key} ask"));
    view.read_until("[n]o");
    view.type_in("n\r");
    agent.model.next().say("Left alone.");
    view.read_until("tokens in");
    drop(view);
    std::fs::remove_file(agent.home.base().join("events")).unwrap();
    assert_nothing_was_sent(&agent.home);

    agent.start("cat gate", json!({}));
    agent.home.open_gate();
    agent.model.next().say("Words of the model.");
    assert_fields!(events(&agent.home, 1)[0], {"kind": "wake", "summary": "A notice woke the agent, which has finished"});
}

#[test]
fn a_command_that_fails_or_hangs_harms_nothing_and_is_reported() {
    let home = Home::new();
    for (command, cause) in [
        ("['no-such-program']", "no-such-program"),
        (
            "['sh', '-c', 'echo no route >&2; exit 7']",
            "code 7, and said \\\"no route\\\"",
        ),
        (
            "['sh', '-c', 'cd work; sleep 300 & yes >&2']\ntimeout = 0.3",
            "killed, probably at its timeout of 0.3s",
        ),
    ] {
        home.configure(&format!("[notify]\ncommand = {command}\n"));
        assert_fields!(home.finish(&["--notify"], "true"), {"exit_code": 0});
        eventually(cause, || {
            home.json(&["status"])["warnings"]
                .to_string()
                .contains(cause)
        });
    }
    eventually("the command's processes to end", || {
        home.job_processes().is_empty()
    });
    home.configure("[notify]\ncommand = 'curl -d @- somewhere'\n");
    home.fails(&["config"], 1, "a list with a program and its arguments");
}

#[test]
fn the_manuals_recipe_reaches_a_phones_server() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let manual = include_str!("../../../../docs/attention.md");
    let recipe = manual
        .split("```")
        .find(|block| block.starts_with("toml") && block.contains("ntfy"))
        .unwrap();
    system_program("jq");
    let home = Home::with_config(&recipe["toml".len()..].replace(
        "https://ntfy.sh",
        &format!("http://{}", server.local_addr().unwrap()),
    ));
    home.start(&["--notify", "--name", "@$(touch pwned)"], "exit 3");
    let (mut stream, _) = server.accept().unwrap();
    let mut request = BufReader::new(&stream);
    let head: Vec<String> = (&mut request)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("Content-Length: "))
        .unwrap();
    let mut body = String::new();
    request
        .take(length.parse().unwrap())
        .read_to_string(&mut body)
        .unwrap();
    stream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        .unwrap();
    assert_has!(head[0], "POST /");
    assert_has!(body, "j1 (@$(touch pwned)) exited with code 3");
}

#[test]
fn a_desktop_gets_a_notification_as_plain_text() {
    let home = Home::new();
    for program in ["Xvfb", "dbus-daemon", "dunst"] {
        system_program(program);
    }
    let bus = format!(
        "DBUS_SESSION_BUS_ADDRESS=unix:path={}/bus",
        home.base().display()
    );
    home.write("bus.conf", &format!(
        "<busconfig><listen>{}</listen><policy context='default'><allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/></policy></busconfig>",
        bus.split_once('=').unwrap().1
    ));
    let serve =
        |ready, line: &str| home.start(&["--service", "--ready-line", ready, "--env", &bus], line);
    serve(
        "^unix:",
        "dbus-daemon --config-file bus.conf --print-address",
    );
    serve("^[0-9]+$", "Xvfb -displayfd 1 -nolisten tcp | tee display");
    let dunst = home.start(
        &[
            "--service",
            "--env",
            &bus,
            "--ready-command",
            "busctl --user status org.freedesktop.Notifications",
        ],
        "DISPLAY=:$(cat display) dunst -print -config /dev/null",
    );
    let mut terminal = Terminal::open(
        &home,
        &format!("{bus} exec bash -c \"mw run --notify --name '<b>&' false; sleep 300\""),
    );
    terminal.read_until("\x07");
    home.ok(&["wait", &dunst, "--line", "body: .*exited with code 1"]);
    assert_has!(
        home.log(&dunst),
        "appname: 'meanwhile'",
        "j4 (&lt;b&gt;&amp;)"
    );
}

#[test]
fn the_line_appears_above_an_idle_prompt_in_zsh_and_fish() {
    for (shell, file, rc) in [
        (
            "zsh",
            "../.zshrc",
            "PS1=$'theme\\nready> '; eval \"$(mw init zsh)\"",
        ),
        (
            "fish",
            "../.config/fish/config.fish",
            "function fish_prompt; printf 'theme\\nready> '; end; set fish_greeting; set -g fish_autosuggestion_enabled 0; mw init fish | source",
        ),
    ] {
        let home = Home::with_config(FULL);
        home.write(file, rc);
        home.write("../.local/share/fish/generated_completions/none", "");
        let tmux = |command: &str| home.sh(&format!("tmux -S ~/tmux {command}")).stdout;
        let server = mw_testkit::Running::new(home.command("tmux").args([
            "-D",
            "-f",
            "/dev/null",
            "-S",
            "../tmux",
        ]));
        eventually("tmux", || home.base().join("tmux").exists());
        tmux(&format!("new -d -x 90 -y 24 {shell} -i"));
        let await_screen = |end: &str| {
            eventually(end, || tmux("capture-pane -p").trim_end().ends_with(end));
            tmux("capture-pane -p").trim_end().to_owned()
        };
        await_screen("ready>");
        tmux(
            "send-keys 'mw run --notify -c \"read <gate; exit 4\" >/dev/null 2>&1; echo started' Enter",
        );
        await_screen("started\ntheme\nready>");
        tmux("send-keys 'echo half'");
        await_screen("ready> echo half");
        home.open_gate();
        let screen = await_screen("exit 4\ntheme\nready> echo half");
        assert_has!(screen, "\nstarted\n", "\n✗ j1 exited with code 4");
        assert_eq!(tmux("display -p '#{window_bell_flag}'"), "1\n", "{shell}");
        tmux("send-keys -l ' typed'");
        tmux("send-keys Enter");
        await_screen("half typed\ntheme\nready>");
        tmux("send-keys 'mw run --notify -c \"read <gate; exit 5\" >/dev/null 2>&1; seq 3' Enter");
        await_screen("3\ntheme\nready>");
        home.open_gate();
        assert_has!(await_screen("exit 5\ntheme\nready>"), "\n1\n2\n3\n");
        tmux("kill-server");
        server.finish();
        eventually("the shell's end", || home.job_processes().is_empty());
    }
}

#[test]
fn notices_at_a_terminal_speak_to_a_person() {
    let home = Home::new();
    let (_, screen) = Terminal::open(&home, "export NO_COLOR=1; mw notices; mw run -c 'echo broken; exit 1' >/dev/null; mw notices --wait 60; echo").finish();
    assert_has!(
        screen,
        "No notices.",
        "✗ j1 exited with code 1 after",
        "  │ broken"
    );
    assert!(!screen.contains("no person wrote this"), "{screen}");
}
