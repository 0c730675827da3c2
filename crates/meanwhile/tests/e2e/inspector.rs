//! `mw ui`, on a real terminal.

use mw_testkit::assert_fields;
use mw_testkit::{Agent, FULL, Home, Terminal, eventually};
use serde_json::json;

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";

fn open(home: &Home, columns: u16) -> Terminal {
    let mut terminal = Terminal::open(
        home,
        "echo above; read; MW_CONVERSATION=k mw ui; echo status $?; read",
    );
    terminal.resize(columns, 24);
    terminal.type_in("\r");
    terminal
}

fn gone(terminal: &mut Terminal, text: &str) -> String {
    terminal.await_screen(&format!("the end of {text}"), |screen| {
        !screen.contains(text)
    })
}

#[test]
fn every_key_works_wide_and_narrow() {
    for columns in [140, 44] {
        let home = Home::new();
        let mut terminal = open(&home, columns);
        terminal.see("mw run -- cargo build");
        let before = Terminal::open(&home, "exec sleep 300").modes();

        home.start_k(&[], r"seq -f 'line %g.' 200; printf '\e[31mred\e]0;title\a\e[2J red\n'; read <gate; echo late; sleep 300");
        terminal.see("line 200.");
        assert!(!terminal.read_until("red").contains("title"));
        home.start_k(&[], "echo sec''ond; exit 3");
        home.start(&[], "echo else''where; sleep 300");
        assert!(!terminal.see("exited 3").contains("j3"));
        terminal.type_in("j");
        terminal.see("second");
        terminal.type_in("s");
        terminal.see("j2 has ended already");
        terminal.type_in(if columns < 100 { UP } else { "k" });
        terminal.see("line 200.");

        // It holds still while it is scrolled up.
        terminal.type_in("\x1b[5~");
        terminal.see("paused");
        home.open_gate();
        home.await_output("j1", "late");
        terminal.type_in("\x1b[H");
        terminal.see("line 1.");
        terminal.type_in("\x1b[F");
        terminal.see("\nlate");

        terminal.type_in("/LINE 7.\r");
        terminal.await_screen("only the match", |screen| {
            screen.contains("  7 line 7.")
                && screen.contains(" 10 line 10.")
                && !screen.contains("line 11.")
        });
        terminal.type_in("n");
        terminal.see_all(&["  7 line 7.", "line 11."]);
        terminal.type_in("\x1b");
        terminal.see("line 200.");
        terminal.type_in("\t");
        terminal.await_screen("the details", |screen| {
            ["cpu", "memory", "▁"]
                .iter()
                .all(|part| screen.contains(part))
        });
        terminal.type_in("\ta");
        terminal.see("● j3");
        terminal.type_in("\x1b[<0;5;3M");
        terminal.see("\nelsewhere");
        terminal.type_in("a");
        gone(&mut terminal, "j3");

        for (key, job) in [("s", "j1"), ("x", "j4"), ("\x1b[3~", "j5")] {
            terminal.see(&format!("─ {job} "));
            terminal.type_in(key);
            terminal.see(&format!("Stop {job}?"));
            terminal.type_in("n");
            gone(&mut terminal, "Stop");
            assert_fields!(home.json(&["show", job]), {"state": "running"});
            terminal.type_in(&format!("{key}y"));
            eventually("the stop", || {
                home.json(&["show", job])["state"] == "stopped"
            });
            terminal.await_screen("the stop", |screen| {
                screen.contains(&format!("■ {job}")) && screen.contains("q close")
            });
            terminal.type_in("r");
            terminal.see(&format!("Restart {job}?"));
            terminal.type_in("y");
        }
        terminal.see("─ j6 ");
        terminal.type_in("?");
        terminal.see("Search the log");
        terminal.type_in(" ");
        terminal.see("─ j6 ");
        terminal.type_in(if columns < 100 { "\x1b" } else { "q" });
        assert_eq!(
            terminal
                .see("status 0")
                .split_whitespace()
                .collect::<String>(),
            "abovestatus0"
        );
        assert_eq!(terminal.modes(), before);
    }
}

#[test]
fn it_answers_a_job_and_steers_queues_limits_and_the_stack() {
    let home = Home::new();
    home.write(
        "meanwhile.toml",
        "[services.db]\nrun = 'echo ser\"\"ving; sleep 300'",
    );
    let mut terminal = open(&home, 120);
    terminal.see("db down");
    terminal.type_in("u");
    terminal.see_all(&["db ready", "serving"]);
    terminal.type_in("d");
    terminal.see("Take down the stack in work?");
    terminal.type_in("y");
    terminal.see("db down");

    home.start_k(
        &["--tty", "--limit", "1h", "--queue", "q"],
        r#"bash -c 'read -p Name? a; read -sp Word? b; echo; echo "$a has ${#b}"; sleep 300'"#,
    );
    terminal.see("2:needs you 1");
    terminal.type_in("2");
    terminal.see("\nName?");
    terminal.type_in("1iq s\r");
    terminal.see_all(&["\nWord?", "needs input"]);
    eventually("the prompt to be known as secret", || {
        terminal.type_in("i");
        let is_secret = terminal.see("Type into j2").contains("unseen");
        terminal.type_in(if is_secret { "hush" } else { "\x1b" });
        is_secret || gone(&mut terminal, "Type into").is_empty()
    });
    terminal.type_in("\r");
    assert!(!terminal.see("q s has 4").contains("hush"));
    terminal.type_in("e\r");
    terminal.see("1h30m");

    for _ in 0..2 {
        home.start_k(&["--queue", "q"], "sleep 300");
    }
    terminal.see("2nd in q");
    terminal.type_in("fj4\rmp");
    terminal.see("1st in q, which is paused");
    terminal.type_in("S");
    terminal.see("● j4");
    terminal.type_in("t");
    assert!(!terminal.see("j4 sleep 300").contains("j3 sleep"));
}

#[test]
fn all_of_a_long_log_is_reached_and_the_selection_stays_when_its_job_goes() {
    let home = Home::new();
    let job = home.start_k(
        &[],
        "seq -f 'line %g.' 30; read <gate; seq -f 'line %g.' 31 20000",
    );
    let mut terminal = open(&home, 80);
    terminal.see("line 30.");
    terminal.type_in("\x1b[5~");
    terminal.see("paused");
    home.open_gate();
    home.ok(&["wait", &job]);
    terminal.type_in("\x1b[6~\x1b[6~");
    assert!(!terminal.see("line 35.").contains("line 20000."));
    terminal.type_in("\x1b[F");
    terminal.see("line 20000.");
    terminal.type_in("\x1b[H");
    terminal.see("\nline 1.");
    terminal.type_in("/line 12345.\r");
    terminal.see("on 1 line");
    terminal.type_in("N");
    terminal.see_all(&["12340 line 12340.", "12350 line 12350."]);

    home.ok(&["clean"]);
    home.start_k(&[], "sleep 300");
    terminal.see_all(&["j1 has been removed", "● j2"]);
    terminal.type_in("s");
    terminal.see("Select a job first");
}

#[test]
fn it_loses_nothing_over_a_crash_and_answers_under_a_flood() {
    let home = Home::new();
    home.start_k(&[], "echo on''e; read <gate; echo tw''o; read <gate; yes");
    let mut terminal = open(&home, 80);
    terminal.see("\none");
    home.kill_daemon();
    home.open_gate();
    home.start_k(&[], "true");
    terminal.await_screen("both", |screen| {
        screen.contains(" of 3\none\ntwo\n") && screen.contains("○ j2")
    });
    home.open_gate();
    terminal.see("\ny\ny\n");
    terminal.type_in("sy");
    terminal.see("■ j1");
}

#[test]
fn the_input_row_opens_it_and_the_view_comes_back() {
    let agent = Agent::new(FULL);
    let mut terminal = Terminal::open(&agent.home, "mw ask go; read");
    agent.model.next().call(
        "shell",
        json!({"command": "echo insi''de; sleep 300", "background": true}),
    );
    let exchange = agent.model.next();
    terminal.see("1 job running (/jobs)");
    terminal.type_in("/jobs\r");
    terminal.see("\ninside");
    exchange.say("Meanwhile, I finished.");
    terminal.type_in("q");
    terminal.see_all(&["Meanwhile, I finished.", "● Started j1"]);
}

#[test]
fn a_line_taller_than_the_pane_scrolls_and_a_stopped_daemon_is_waited_for() {
    let home = Home::new();
    home.start_k(&[], "echo fir''st,$(seq -s, 500); sleep 300");
    home.start_k(&[], "true");
    let mut terminal = open(&home, 60);
    assert!(!terminal.see("499,500").contains("first"));
    terminal.type_in("\x1b[H");
    terminal.see("first,1,2");

    home.ok(&["daemon", "stop", "--keep-jobs"]);
    terminal.see("The daemon has stopped");
    terminal.type_in(DOWN);
    assert_eq!(terminal.see("─ j2 ").matches("has stopped").count(), 1);
    home.ok(&["daemon", "start"]);
    assert!(!terminal.see("No output.").contains("has stopped"));
}

#[test]
fn ctrl_z_gives_the_terminal_back() {
    let home = Home::new();
    let mut terminal = Terminal::open(&home, "echo abo''ve; bash --norc -i");
    terminal.type_in("mw ui\r");
    terminal.see("mw run -- cargo build");
    terminal.type_in("\x1a");
    terminal.see_all(&["Stopped", "above"]);
    terminal.type_in("fg; exit\r");
    terminal.see("mw run -- cargo build");
    terminal.type_in("q");
    terminal.finish();
}
