//! The turn view, on a real terminal.

use mw_testkit::{Agent, FULL, Fault, Reply, Terminal};
use mw_testkit::{assert_fields, assert_has};
use rustix::process::Signal;
use serde_json::json;

fn view(agent: &Agent) -> Terminal {
    let mut terminal = Terminal::open(&agent.home, "echo above; mw ask go; echo status $?; read");
    terminal.see("Enter steers");
    terminal
}

#[test]
fn a_turn_leaves_its_lines_and_nothing_of_the_live_area() {
    let agent = Agent::new(FULL);
    agent.home.write("a.py", "x = 1\n");
    let mut terminal = view(&agent);
    let edit = json!({"path": "a.py", "old_string": "1", "new_string": "2"});
    agent.model.next().reply(&Reply {
        text: "I will **edit** `a.py`:\n- one".into(),
        calls: vec![("edit_file", edit.to_string())],
        ..Reply::default()
    });
    agent.model.next().call(
        "shell",
        json!({"command": r"seq 9; printf '\e[2J\e]0;x\a'; exit 3"}),
    );
    agent.model.next().say("Done \x1b[2J.");
    let screen = terminal.see("status 0");
    let lines: Vec<&str> = screen
        .lines()
        .filter(|line| !line.contains("tokens in"))
        .collect();
    assert_eq!(
        lines,
        [
            "above",
            "I will edit a.py:",
            "• one",
            "",
            "· edit_file a.py",
            "    @@ -1 +1 @@",
            "    -x = 1",
            "    +x = 2",
            r"$ seq 9; printf '\e[2J\e]0;x\a'; exit 3",
            "  │ … 5 lines",
            "  │ 6",
            "  │ 7",
            "  │ 8",
            "  │ 9",
            "  Exit code 3.",
            "",
            r"Done \u{1b}[2J.",
            "",
            "status 0",
        ]
    );
    assert_has!(
        terminal.read_until("status 0"),
        "\x1b[32m    +x = 2",
        "\x1b[1medit"
    );
}

#[test]
fn a_reply_shows_while_it_streams_and_tab_queues_the_next_prompt() {
    let agent = Agent::new("");
    let mut terminal = view(&agent);
    let stalled = agent.model.next().break_off(
        &Reply {
            text: "Half a sent".into(),
            ..Reply::default()
        },
        Fault::Stall,
    );
    terminal.see("Half a sent");
    terminal.type_in("名前 wrong\x17right\x01the \t");
    terminal.see("1 queued");
    terminal.type_in("\x1b");
    let exchange = agent.model.next();
    assert!(
        exchange.news().ends_with("\n\nthe 名前 right"),
        "{}",
        exchange.news()
    );
    exchange.say("Second.");
    terminal.see_all(&[
        "status 0",
        "The turn was interrupted",
        "\n, the 名前 right\n",
        "Second.",
    ]);
    drop(stalled);
}

#[test]
fn esc_ends_the_call_and_leaves_jobs_running() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    agent.model.next().call(
        "shell",
        json!({"command": "exec sleep 300", "background": true}),
    );
    agent
        .model
        .next()
        .call("shell", json!({"command": "echo u''p; sleep 300"}));
    terminal.see_all(&["Ctrl+B moves it", "● Started j1", "│ up", "1 job running"]);
    terminal.type_in("\x1b");
    terminal.see("status 1");
    assert_fields!(agent.home.json(&["show", "j1"]), {"state": "running"});
    assert_eq!(
        agent
            .home
            .job_processes()
            .iter()
            .filter(|process| mw_sys::process::stat(process.pid).unwrap().comm == "sleep")
            .count(),
        1
    );
}

#[test]
fn ctrl_x_asks_and_stops_the_newest_job() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    for line in ["sleep 300", "sleep 301"] {
        agent
            .model
            .next()
            .call("shell", json!({"command": line, "background": true}));
    }
    let exchange = agent.model.next();
    terminal.see("2 jobs running");
    terminal.type_in("\x18");
    terminal.see(r#"Stop j2, which runs "sleep 301"?"#);
    assert_fields!(agent.home.json(&["show", "j2"]), {"state": "running"});
    terminal.type_in("y\r");
    terminal.see_all(&["1 job running", "■ j2 was stopped by the user"]);
    exchange.call("job_list", json!({}));
    assert_has!(
        agent.model.next().news(),
        "j2 was stopped by the user",
        "j1 running"
    );
}

#[test]
fn a_sentence_that_a_question_falls_into_answers_nothing() {
    let agent = Agent::new("");
    let mut terminal = view(&agent);
    terminal.type_in("are ");
    terminal.see(", are");
    agent
        .model
        .next()
        .call("shell", json!({"command": "ln -s a b"}));
    terminal.see("[n]o");
    terminal.type_in("you sure\rn\r");
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "the user said no");
    terminal.see(", are you sure");
}

#[test]
fn a_commands_questions_are_answered_in_the_view_and_a_password_is_kept_nowhere() {
    const PASSWORD: &str = "hunter2-zq77";
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    let line = r#"read -p 'Name? ' name; python3 -c 'import getpass; print(len(getpass.getpass()))'; echo "hi $name"; seq 20000"#;
    agent
        .model
        .next()
        .call("shell", json!({"command": line, "timeout_seconds": 600}));
    terminal.see_all(&["Your keys go to it", "│ Name?"]);
    terminal.type_in("Adx\x7fa\r");
    terminal.see_all(&["asks for a secret", "│ Name? Ada", "│ Password:"]);
    terminal.type_in(&format!("{PASSWORD}\r"));
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "Exit code 0", "| 12\n| hi Ada\n");
    assert!(!exchange.body.to_string().contains(PASSWORD));
    exchange.say("Done.");
    assert!(!terminal.read_until("status 0").contains(PASSWORD));
    // The call's log is still there, since its output was cut.
    assert_has!(
        agent.home.sh("grep -rlF 'hi Ada' $MW_HOME").stdout,
        ".out",
        "meanwhile.db"
    );
    assert_eq!(
        agent
            .home
            .sh(&format!("grep -rlF {PASSWORD} $MW_HOME"))
            .stdout,
        ""
    );
}

#[test]
fn a_password_in_a_variable_is_gone_with_its_call() {
    for (shell, ask) in [
        ("bash", "read -sp Password: word"),
        ("zsh", "read -s 'word?Password:'"),
    ] {
        let agent = Agent::new(&format!("{FULL}[shell]\nprogram = {shell:?}\n"));
        let mut terminal = view(&agent);
        agent
            .model
            .next()
            .call("shell", json!({"command": "mkdir sub; earlier=kept"}));
        let line = format!("cd sub; {ask}; export COPY=$word; echo ${{#word}}");
        agent
            .model
            .next()
            .call("shell", json!({"command": line, "timeout_seconds": 600}));
        terminal.see("asks for a secret");
        terminal.type_in("hunter2-zq77\r");
        let exchange = agent.model.next();
        assert_has!(exchange.news(), "do not carry over", "12\n");
        exchange.call(
            "shell",
            json!({"command": "echo ${PWD##*/} $earlier $word $COPY"}),
        );
        let exchange = agent.model.next();
        assert_eq!(exchange.news(), "Exit code 0.\n| sub kept\n");
        // A job's start request is stored, with the shell's state.
        exchange.call("shell", json!({"command": "sleep 300", "background": true}));
        let _unanswered = agent.model.next();
        assert_has!(
            agent.home.sh("grep -rlF kept $MW_HOME").stdout,
            "state.json",
            ".prelude"
        );
        assert_eq!(agent.home.sh("grep -rlF zq77 $MW_HOME").stdout, "");
    }
}

#[test]
fn the_rest_of_a_password_goes_nowhere_when_its_command_gives_up() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    agent.model.next().call(
        "shell",
        json!({"command": "(read <gate; kill $$) & read -sp Password: word"}),
    );
    terminal.see("asks for a secret");
    terminal.type_in("hunter\x18");
    terminal.see("No job is running");
    agent.home.open_gate();
    agent.model.next().say("It gave up.");
    terminal.see("It gave up.");
    terminal.type_in("2-zq77\r");
    assert!(!terminal.read_until("status 0").contains("zq77"));
    assert!(agent.model.is_idle());
}

#[test]
fn a_command_that_asks_is_interrupted_when_the_view_closes() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    agent
        .model
        .next()
        .call("shell", json!({"command": "read -p 'Go? ' answer"}));
    terminal.see("Your keys go to it");
    drop(terminal);
    assert_has!(agent.model.next().news(), "nobody was there to type");
}

#[test]
fn keys_work_under_a_flood_and_resizing_leaves_no_trace() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent);
    agent.home.write("flood", "yes \"洪水 $(printf %080d 7)\"");
    agent.model.next().call(
        "shell",
        json!({"command": "sh flood", "timeout_seconds": 600}),
    );
    terminal.see("│ 洪水");
    for (columns, word) in [(40, "狭い"), (200, "広い"), (60, "また")] {
        terminal.resize(columns, 30);
        terminal.type_in(word);
        terminal.see(word);
    }
    terminal.type_in("\x15\x1b");
    let screen = terminal.see("status 1");
    let lines: Vec<&str> = screen.lines().collect();
    assert_eq!(lines[..2], ["above", "$ sh flood"], "{screen}");
    // All that stays of the flood is the end of the call's result.
    let is_output = |line: &&&str| line.starts_with("  │ ");
    let (kept, rest) = lines[2..].split_at(lines[2..].iter().take_while(is_output).count());
    assert!(
        (2..=7).contains(&kept.len()) && kept[0].contains(" lines"),
        "{screen}"
    );
    assert!(
        rest[0].contains("interrupted") && !rest.concat().contains(['洪', '─']),
        "{screen}"
    );
}

#[test]
fn the_terminal_is_restored_however_the_view_ends() {
    type Ending = fn(&Agent, &mut Terminal);
    let endings: [(Ending, &str); 3] = [
        (|_, terminal| terminal.type_in("\x03"), "status 130"),
        (
            |agent, _| {
                agent.home.processes_named("mw")[0]
                    .signal(Signal::TERM)
                    .unwrap();
            },
            "status 143",
        ),
        (|agent, _| agent.home.kill_daemon(), "status 1"),
    ];
    for (end, status) in endings {
        let agent = Agent::new("");
        let before = Terminal::open(&agent.home, "exec sleep 300").modes();
        let mut terminal = view(&agent);
        let _unanswered = agent.model.next();
        assert_ne!(terminal.modes(), before);
        end(&agent, &mut terminal);
        assert!(!terminal.see(status).contains('─'));
        assert_eq!(terminal.modes(), before);
    }
}
