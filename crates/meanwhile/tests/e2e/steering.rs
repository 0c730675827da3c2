//! What the user types while a turn runs: prompts, answers, keys and commands.

use mw_testkit::{
    Agent, FULL, Message, Reply, Running, Terminal, assert_fields, assert_has, eventually,
};
use serde_json::json;

fn view(agent: &Agent, line: &str) -> Terminal {
    let mut terminal = Terminal::open(
        &agent.home,
        &format!("export MW_CONVERSATION=k; {line}; echo status $?; read"),
    );
    terminal.see("Enter s");
    terminal
}

#[test]
fn enter_reaches_the_next_request_and_tab_the_next_turn() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent, "mw ask go");
    agent
        .model
        .next()
        .call("shell", json!({"command": "read <gate"}));
    terminal.type_in("afterwards\tuse tabs\r");
    terminal.see_all(&["↳ use tabs", "1 queued"]);
    agent.home.open_gate();

    let exchange = agent.model.next();
    let [.., Message::Result(_), Message::User(words)] = &exchange.messages[..] else {
        panic!("{:?}", exchange.messages)
    };
    assert!(words.ends_with("\n\nuse tabs"), "{words}");
    // These come too late for this request, whose reply would have ended the turn.
    terminal.type_in("and spaces\r");
    terminal.see("↳ and spaces");
    exchange.say("Done.");
    let exchange = agent.model.next();
    assert!(exchange.news().ends_with("\n\nand spaces"));
    exchange.say("Both.");
    let exchange = agent.model.next();
    assert!(exchange.news().ends_with("\n\nafterwards"));
    exchange.say("That too.");
    assert_eq!(terminal.see("status 0").matches("tokens in").count(), 2);
}

#[test]
fn steering_ends_a_wait_and_a_piped_prompt_only_queues() {
    let agent = Agent::new(FULL);
    let (first, exchange) = agent.ask("go");
    exchange.call("shell", json!({"command": "sleep 300", "background": true}));
    agent
        .model
        .next()
        .call("job_wait", json!({"ids": ["j1"], "timeout_seconds": 300}));
    let queued = agent.home.spawn(&["ask", "later"]);
    eventually("the prompt", || {
        agent.home.sql("SELECT count(*) FROM turns").contains('2')
    });
    let steering = Running::new(
        agent
            .home
            .mw(&["ask", "--steer", "now"])
            .env("MW_LAST_COMMAND", "make lint"),
    );
    let exchange = agent.model.next();
    assert!(
        exchange.news().contains("ended early")
            && exchange.news().ends_with("now")
            && !exchange.news().contains("later")
            && !exchange.news().contains("timed out")
    );
    assert_has!(exchange.news(), "Their last command: \"make lint\"");
    exchange.say("Right.");
    assert_eq!([first.finish().code, steering.finish().code], [0, 0]);
    assert_has!(agent.turn_by(queued, &[]).1.stderr, "Queued behind 1 turn");
}

#[test]
fn words_that_a_crash_keeps_from_the_model_are_given_back() {
    let agent = Agent::new("");
    let (_first, _unanswered) = agent.ask("go");
    let steering = agent.home.spawn(&["ask", "--steer", "keep the API"]);
    eventually("the prompt", || {
        agent.home.sql("SELECT count(*) FROM turns").contains('2')
    });
    agent.home.kill_daemon();
    assert_has!(steering.finish().stderr, "keep the API");
}

#[test]
fn a_no_can_say_what_to_do_instead_and_stops_the_calls_after_it() {
    let agent = Agent::new("");
    let mut terminal = view(&agent, "mw ask go");
    let calls = ["npm install", "touch installed"]
        .map(|line| ("shell", json!({"command": line}).to_string()));
    agent.model.next().reply(&Reply {
        calls: calls.into(),
        ..Reply::default()
    });
    assert_eq!(terminal.see("[n]o").matches("$ npm install\n").count(), 1);
    terminal.type_in("no, use pnpm\r");
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "the user said no", "Not run");
    assert!(
        matches!(exchange.messages.last(), Some(Message::User(words)) if words.ends_with("\n\nno, use pnpm"))
    );
    assert!(!agent.home.work.join("installed").exists());
}

#[test]
fn ctrl_d_leaves_a_turn_running_and_ctrl_c_ends_it() {
    let agent = Agent::new(FULL);
    let mut terminal = view(&agent, "mw ask go; echo left; mw ask");
    agent.model.next().call(
        "shell",
        json!({"command": "echo u''p; sleep 300", "timeout_seconds": 300}),
    );
    terminal.see("│ up");
    terminal.type_in("\x04");
    terminal.await_screen("the second view", |screen| {
        screen
            .split_once("left")
            .is_some_and(|(_, after)| after.contains("│ up"))
    });
    terminal.type_in("\x03");
    terminal.see_all(&["The turn was interrupted", "Enter sends"]);
    terminal.type_in("\x03");
    terminal.see("status 130");
    assert_eq!(
        agent
            .home
            .job_processes()
            .iter()
            .filter(|process| mw_sys::process::stat(process.pid)
                .is_some_and(|stat| stat.comm == "sleep"))
            .count(),
        0
    );
}

#[test]
fn the_rows_commands_work_and_an_unknown_one_is_not_sent() {
    let agent = Agent::new("");
    agent.home.write("a.txt", "old\n");
    let mut terminal = view(&agent, "mw ask");
    terminal.type_in("change it\r");
    agent.model.next().call(
        "edit_file",
        json!({"path": "a.txt", "old_string": "old", "new_string": "new"}),
    );
    agent.model.next().say("Changed.");
    terminal.see_all(&["tokens in", "Enter sends"]);
    for (line, expected) in [
        ("/hlep", "/hlep is not a command"),
        ("/help", "Queue the prompt for after the turn"),
        ("/diff", "a.txt (changed)"),
        ("/undo", "Undid the turn \"change it\""),
        ("/mode plan", "The mode is plan."),
        ("/effort hard", "efforts are default, none"),
        ("/effort high", "scripted (openai-chat), with effort high"),
        (
            "/model scripted-mini",
            "scripted-mini (openai-chat), with effort high",
        ),
    ] {
        terminal.type_in(&format!("{line}\r"));
        terminal.see(expected);
    }
    assert!(agent.model.is_idle() && agent.home.read("a.txt") == "old\n");

    terminal.type_in("/compact\r");
    agent.model.next().say("The notes.");
    terminal.see_all(&["was summarised", "Enter sends"]);
    terminal.type_in("next\r");
    let exchange = agent.model.next();
    assert_fields!(exchange.body, {"model": "scripted-mini", "reasoning_effort": "high"});
    assert!(
        exchange.news().contains("The notes.")
            && exchange.news().contains("Mode: plan")
            && exchange.messages.len() == 2
    );
    exchange.say("Planned.");

    terminal.see_all(&["Planned.", "Enter sends"]);
    terminal.type_in("/new\r");
    terminal.see("A new conversation");
    terminal.type_in("afresh\r");
    let exchange = agent.model.next();
    assert_eq!(
        (exchange.messages.len(), &exchange.body["model"]),
        (1, &json!("scripted"))
    );
    exchange.say("Fresh.");
    terminal.see("Fresh.");
}

#[test]
fn the_row_recalls_prompts_and_completes_paths() {
    let agent = Agent::new("");
    agent.home.write("src/my file.py", "x = 1\n");
    agent.turn_by(agent.home.spawn(&["ask", "explain"]), &[]);
    let mut terminal = Terminal::open(&agent.home, "mw ask");
    terminal.see("Enter sends");
    terminal.type_in("draft\x1b[A");
    terminal.see(", explain");
    terminal.type_in("\x1b[B");
    terminal.see(", draft");
    terminal.type_in("\x1b[A @sr\t\t\r");
    assert_has!(
        agent.model.next().news(),
        "| x = 1",
        r"explain @src/my\ file.py"
    );
    terminal.see("+ src/my file.py (6 B)");
}

#[test]
fn the_first_prompt_in_a_checkout_offers_a_project_and_auto_once() {
    let agent = Agent::new("");
    agent.home.sh("git init -q ../yes; git init -q ../no");
    let mut terminal = Terminal::open(
        &agent.home,
        "for place in no no yes yes; do (cd ../$place; mw ask go); done; echo over; read",
    );
    for (answers, mode) in [
        ("n", "cautious"),
        ("", "cautious"),
        ("yy", "auto"),
        ("", "auto"),
    ] {
        for answer in answers.chars() {
            terminal.read_until("[n]o: ");
            terminal.type_in(&format!("{answer}\r"));
        }
        let exchange = agent.model.next();
        assert_has!(exchange.news(), format!("Mode: {mode}."));
        exchange.say("Done.");
    }
    terminal.see("over");
    let projects = agent.home.ok(&["project", "list"]);
    assert!(
        projects.contains("/yes\n") && !projects.contains("/no\n"),
        "{projects}"
    );
}
