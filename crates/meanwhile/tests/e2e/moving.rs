//! Moving a call to the background, by Ctrl+B and at its timeout.

use mw_testkit::{Agent, Exchange, FULL, Terminal};
use mw_testkit::{assert_fields, assert_has};
use serde_json::{Value, json};

fn view(config: &str) -> (Agent, Terminal) {
    let agent = Agent::new(config);
    let terminal = Terminal::open(
        &agent.home,
        "export MW_CONVERSATION=k; mw ask go; mw shell; read",
    );
    (agent, terminal)
}

fn call(agent: &Agent, exchange: Exchange, arguments: Value) -> Exchange {
    exchange.call("shell", arguments);
    agent.model.next()
}

fn press_ctrl_b_and_agree(terminal: &mut Terminal) {
    terminal.type_in("\x02");
    terminal.see_all(&["[n]o", "full rights for up to 1h"]);
    terminal.type_in("y\r");
}

#[test]
fn a_moved_call_runs_on_and_leaves_the_shell_as_it_was() {
    for shell in ["bash", "zsh"] {
        let (agent, mut terminal) = view(&format!("{FULL}[shell]\nprogram = '{shell}'\n"));
        let exchange = call(
            &agent,
            agent.model.next(),
            json!({"command": "mkdir sub; cd sub; export A=1; f() { echo old; }"}),
        );
        let line = "cd ..; export A=2; f() { echo new; }; echo $$ >>starts; echo be''fore; read <gate; echo after";
        exchange.call("shell", json!({"command": line}));
        terminal.see("│ before");
        terminal.type_in("half a thought");
        press_ctrl_b_and_agree(&mut terminal);
        let exchange = agent.model.next();
        assert_has!(
            exchange.news(),
            "by the user, as job j1",
            "/jobs/j1.out",
            "| before\n"
        );
        terminal.see_all(&[
            "1 job running",
            "● j1 runs on in the background",
            ", half a thought",
        ]);
        let job = agent.home.json(&["show", "j1"]);
        assert_fields!(job, {"state": "running", "started_by": "agent", "lifetime": "daemon", "pid": agent.home.read("starts").trim().parse::<u32>().unwrap()});

        agent.home.open_gate();
        agent.home.ok(&["wait", "j1"]);
        exchange.call("job_output", json!({"id": "j1"}));
        let exchange = agent.model.next();
        assert!(
            exchange.news().ends_with("Its new output:\n| after\n"),
            "{}",
            exchange.news()
        );
        let exchange = call(
            &agent,
            exchange,
            json!({"command": r#"basename "$PWD"; echo $A; f"#}),
        );
        assert_eq!(exchange.news(), "Exit code 0.\n| sub\n| 1\n| old\n");
        assert_eq!(
            std::fs::read_to_string(job["log"].as_str().unwrap()).unwrap(),
            "before\r\nafter\r\n"
        );
        assert_eq!(agent.home.read("starts").lines().count(), 1);
    }
}

#[test]
fn no_byte_is_lost_or_doubled_when_a_call_is_moved_in_full_flow() {
    let agent = Agent::new(FULL);
    let [result] = agent
        .turn(&[(
            "shell",
            json!({"command": "seq 400000; read <gate", "timeout_seconds": 0.02}),
        )])
        .try_into()
        .unwrap();
    assert_has!(result, "at its timeout, as job j1");
    agent.home.kill_daemon();
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    assert!(
        agent
            .home
            .log("j1")
            .lines()
            .eq((1..=400_000).map(|number| number.to_string()))
    );
    assert_has!(agent.model.next().news(), "j1 exited with code 0");

    agent.home.ok(&["restart", "j1"]);
    agent.home.await_output("j2", "400000");
    agent.home.ok(&["stop", "j2"]);
    agent.home.ok(&["clean"]);
    assert_eq!(
        agent
            .home
            .sh("find $MW_HOME/data/jobs $MW_HOME/data/scratch -type f")
            .stdout,
        ""
    );
}

#[test]
fn a_log_that_has_been_cut_keeps_its_positions_over_a_move() {
    let (agent, mut terminal) = view(FULL);
    let line = "stty -opost; echo FIRST; yes | head -c 30M; echo MID''DLE; read <gate; echo LAST";
    agent.model.next().call("shell", json!({"command": line}));
    terminal.see("MIDDLE");
    press_ctrl_b_and_agree(&mut terminal);
    let exchange = agent.model.next();
    assert_fields!(agent.home.json(&["show", "j1"]), {"output_bytes": (30 << 20) + 13});
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    exchange.call("job_output", json!({"id": "j1"}));
    assert!(
        agent
            .model
            .next()
            .news()
            .ends_with("Its new output:\n| LAST\n")
    );
}

#[test]
fn each_refusal_gives_its_reason_and_leaves_the_call_running() {
    let (agent, mut terminal) = view(&format!("{FULL}[jobs]\nmax_running = 1\n"));
    let mut exchange = agent.model.next();
    agent.home.start_k(&[], "sleep 300");
    for (index, (line, reason)) in [
        (
            "false && systemctl status; read <gate",
            "can never be a background job",
        ),
        (
            "false && ssh host; read <gate",
            "runs ssh, which needs its terminal",
        ),
        ("read <gate", "jobs.max_running"),
    ]
    .into_iter()
    .enumerate()
    {
        exchange.call(
            "shell",
            json!({"command": format!("echo up''{index}; {line}")}),
        );
        terminal.see(&format!("up{index}"));
        terminal.type_in("\x02");
        terminal.see(reason);
        agent.home.open_gate();
        exchange = agent.model.next();
        assert_has!(exchange.news(), "Exit code 0");
    }
    exchange.call("shell", json!({"command": "read -p 'Go? ' answer"}));
    terminal.see("Your keys go to it");
    terminal.type_in("\x02");
    terminal.see("Not moved: it is waiting for input");
}

#[test]
fn saying_no_moves_nothing() {
    let (agent, mut terminal) = view(FULL);
    agent
        .model
        .next()
        .call("shell", json!({"command": "echo u''p; read <gate"}));
    terminal.see("│ up");
    terminal.type_in("\x02n\r\x18");
    terminal.see("No job is running");
    agent.home.open_gate();
    assert_eq!(agent.model.next().news(), "Exit code 0.\n| up\n");
}

#[test]
fn a_moved_command_that_asks_for_a_password_is_stopped() {
    let agent = Agent::new(FULL);
    agent.turn(&[(
        "shell",
        json!({"command": "read <gate; read -sp Password: word", "timeout_seconds": 0.02}),
    )]);
    agent.home.open_gate();
    assert_has!(
        agent.model.next().news(),
        "j1 was stopped",
        "because it asked for a password"
    );
}

/// In `cautious`, where it was approved and would not have started as a job unasked.
fn left_running(agent: &Agent, terminal: &mut Terminal) -> Exchange {
    agent.model.next().call(
        "shell",
        json!({"command": "sh -c 'read x <gate; exit 4'", "timeout_seconds": 0.02}),
    );
    terminal.see("[n]o");
    terminal.type_in("y\r");
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "It was left running");
    terminal.see("a call still runs");
    exchange
}

const ASKS: &str = "[[permissions.rules]]\neffect = 'ask'\ncommand = 'sh'\n";

#[test]
fn a_call_that_was_left_running_can_be_moved_under_the_wait_for_it() {
    let (agent, mut terminal) = view(ASKS);
    left_running(&agent, &mut terminal).call("job_wait", json!({"ids": ["shell"]}));
    terminal.see("waiting");
    press_ctrl_b_and_agree(&mut terminal);
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "released this wait", "j1 is still running");
    let exchange = call(&agent, exchange, json!({"command": "true"}));
    assert_eq!(exchange.news(), "Exit code 0.\n");
}

#[test]
fn mw_shell_attaches_to_a_call_that_was_left_running_and_can_move_it() {
    let (agent, mut terminal) = view(ASKS);
    left_running(&agent, &mut terminal).say("It still runs.");
    terminal.see("Attached to shell");
    mw_testkit::eventually("raw mode", || !terminal.modes().contains("ICANON"));
    terminal.type_in("\x02");
    terminal.see("full rights");
    terminal.type_in("y\r");
    terminal.see("It keeps running as j1");
    assert!(agent.model.is_idle());
    agent.home.open_gate();
    assert_has!(agent.model.next().news(), "j1 exited with code 4");
}

#[test]
fn ctrl_b_releases_a_wait_and_the_jobs_end_still_wakes() {
    let (agent, mut terminal) = view(FULL);
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate", "ready": {"line": "never"}}),
    );
    terminal.see("Ctrl+B stops waiting");
    terminal.type_in("\x02");
    let exchange = agent.model.next();
    assert_has!(
        exchange.news(),
        "released this wait",
        "Started j1",
        "Nothing was stopped"
    );
    exchange.say("Later.");
    agent.home.open_gate();
    assert_has!(agent.model.next().news(), "j1 exited");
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
