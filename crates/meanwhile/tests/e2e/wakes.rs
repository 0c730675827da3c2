//! Notices into running turns, and the turns that they start.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Message, Reply, Running, Terminal, eventually};
use serde_json::json;

const TESTS: &str =
    "read <gate; grep -q 'answer = 42' lib.py || { echo 'FAILED: wrong answer'; exit 1; }";

/// `approve` is called wherever `cautious` would ask.
fn fix_and_rerun(agent: &Agent, terminal: &mut Terminal, approve: impl Fn(&mut Terminal)) {
    let run_tests = json!({"command": TESTS, "background": true, "name": "tests"});
    agent.home.write("lib.py", "answer = 41\n");
    agent.model.next().call("shell", run_tests.clone());
    approve(terminal);
    agent.model.next().say("The tests are running.");
    terminal.read_until("first turn over");
    assert!(agent.model.is_idle());

    agent.home.open_gate();
    let woken = agent.model.next();
    assert_has!(
        woken.news(),
        "no person wrote this",
        "j1 (tests) exited with code 1",
        "| FAILED: wrong answer"
    );
    woken.call(
        "edit_file",
        json!({"path": "lib.py", "old_string": "41", "new_string": "42"}),
    );
    agent.model.next().call("shell", run_tests);
    terminal.read_until("Started by a job notice");
    approve(terminal);
    agent.model.next().say("Fixed; running them again.");
    terminal.read_until("tokens in");
    assert!(agent.model.is_idle());

    agent.home.open_gate();
    let woken = agent.model.next();
    assert_has!(woken.news(), "j2 (tests) exited with code 0");
    woken.say("They pass.");
    terminal.read_until("They pass.");
}

const PROMPT_THEN_FOLLOW: &str = "mw ask fix the tests; echo first turn over; mw ask";

#[test]
fn a_failing_job_wakes_the_agent_which_fixes_and_reruns_it_in_full_mode() {
    let agent = Agent::new(FULL);
    fix_and_rerun(
        &agent,
        &mut Terminal::open(&agent.home, PROMPT_THEN_FOLLOW),
        |_| {},
    );
}

#[test]
fn a_failing_job_wakes_the_agent_which_fixes_and_reruns_it_in_cautious_mode() {
    let agent = Agent::new("");
    fix_and_rerun(
        &agent,
        &mut Terminal::open(&agent.home, PROMPT_THEN_FOLLOW),
        |terminal| {
            terminal.read_until("[n]o");
            terminal.type_in("y\n");
        },
    );
}

fn notices_in(messages: &[Message]) -> usize {
    messages
        .iter()
        .map(|message| {
            if let Message::User(text) = message {
                text.matches("[meanwhile notice").count()
            } else {
                0
            }
        })
        .sum()
}

#[test]
fn jobs_that_the_agent_awaits_bring_no_notice_and_no_wake() {
    let agent = Agent::new(FULL);
    let (client, mut exchange) = agent.ask("go");
    for number in 1..=5 {
        exchange.call(
            "shell",
            json!({"command": "read <gate", "background": true}),
        );
        agent
            .model
            .next()
            .call("job_wait", json!({"ids": [format!("j{number}")]}));
        eventually("the wait", || {
            agent
                .home
                .ok(&["history"])
                .ends_with(&format!("job_wait j{number}\n"))
        });
        agent.home.open_gate();
        exchange = agent.model.next();
    }
    exchange.say("done");
    client.finish();
    let (_client, next) = agent.ask("next");
    assert!(notices_in(&next.messages) == 0 && next.news().ends_with("next"));
}

#[test]
fn a_running_turn_gets_a_notice_before_its_next_call_and_only_once() {
    let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour = 0\n"));
    agent.start("read <gate", json!({}));
    let (client, exchange) = agent.ask("go on");
    agent.home.open_gate();
    agent.home.ok(&["wait", "j1"]);
    exchange.call("shell", json!({"command": "true"}));
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "Exit code 0", "j1 exited");
    exchange.say("noted");
    client.finish();
    for _ in 0..10 {
        agent.turn(&[]);
    }
    assert_eq!(notices_in(&agent.ask("last").1.messages), 1);
}

#[test]
fn a_job_of_the_users_own_is_heard_of_with_their_next_prompt() {
    let agent = Agent::new("");
    agent.turn(&[]);
    agent.home.finish(&[], "echo mine; exit 2");
    assert_has!(
        agent.ask("what happened?").1.news(),
        "what happened?",
        "The user started it",
        "| mine"
    );
}

#[test]
fn only_the_jobs_own_conversation_wakes_also_after_a_crash() {
    let agent = Agent::new(FULL);
    agent.start("read <gate", json!({}));
    let _other = (
        agent
            .home
            .spawn(&["ask", "--conversation", "other", "busy"]),
        agent.model.next(),
    );
    let keeper = agent.home.keeper("j1");
    agent.home.kill_daemon();
    agent.home.open_gate();
    mw_testkit::await_exit(keeper);
    agent.home.daemon();
    let woken = agent.model.next();
    assert!(
        woken.news().contains("j1 exited") && !format!("{:?}", woken.messages).contains("busy")
    );
    woken.say("ok");
    agent.await_turns(2);
    assert!(agent.model.is_idle());
}

fn await_note(agent: &Agent, text: &str) {
    eventually(text, || agent.home.ok(&["history"]).contains(text));
}

#[test]
fn lines_leave_the_last_two_wakes_to_ends_and_the_count_outlasts_a_restart() {
    let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour = 3\n"));
    for _ in 0..3 {
        agent.start("sleep 300", json!({}));
    }
    agent.start(
        "while read <gate; do echo ERR; sleep 0.1; done",
        json!({"watch": {"pattern": "ERR", "max_wakes": 3}}),
    );
    agent.home.open_gate();
    agent.model.next().say("one");
    agent.await_turns(5);
    agent.home.open_gate();
    await_note(&agent, "jobs.max_wakes_per_hour)");
    for (turns, job) in [(6, "j1"), (7, "j2")] {
        agent.home.ok(&["stop", job]);
        let woken = agent.model.next();
        assert_has!(woken.news(), format!("{job} was stopped by the user"));
        woken.say("ok");
        agent.await_turns(turns);
    }
    agent.home.ok(&["daemon", "restart"]);
    agent.home.ok(&["stop", "j3"]);
    eventually("the note", || {
        agent
            .home
            .ok(&["history"])
            .ends_with("jobs.max_wakes_per_hour)\n")
    });
    assert_has!(
        agent.ask("anything new?").1.news(),
        "anything new?",
        "j3 was stopped"
    );
}

#[test]
fn all_conversations_share_a_budget_too() {
    let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour_daemon = 1\n"));
    agent.turn_by(
        agent.home.spawn(&["ask", "--conversation", "other", "go"]),
        &[("shell", json!({"command": "sleep 300", "background": true}))],
    );
    agent.start("sleep 300", json!({}));
    agent.home.ok(&["stop", "j1"]);
    agent.model.next().say("ok");
    agent.home.ok(&["stop", "j2"]);
    await_note(&agent, "jobs.max_wakes_per_hour_daemon");
    assert!(agent.model.is_idle());
}

#[test]
fn a_wake_turn_is_warned_of_its_limit_gets_a_last_reply_and_fails_the_script() {
    let agent = Agent::new(FULL);
    let client = agent.home.spawn(&["ask", "--once", "--json", "go"]);
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    agent.model.next().say("It runs.");
    agent.home.open_gate();
    let count = || ("shell", json!({"command": "echo x >>count"}).to_string());
    agent.model.next().reply(&Reply {
        calls: vec![("job_list", "{}".into()); 80],
        ..Reply::default()
    });
    for round in 0..7 {
        let exchange = agent.model.next();
        assert_eq!(exchange.news().contains("5 tool calls left"), round == 5);
        exchange.reply(&Reply {
            calls: vec![count(), count(), count()],
            ..Reply::default()
        });
    }
    let last = agent.model.next();
    assert_has!(last.news(), "Not run", "This is your last reply");
    assert_eq!(last.body["tool_choice"], "none");
    last.reply(&Reply {
        text: "Half done.".into(),
        calls: vec![count()],
        ..Reply::default()
    });
    let ran = client.finish();
    assert_has!(
        ran.stdout,
        "Half done.",
        r#""outcome":{"out_of_calls":{"limit":100}}"#
    );
    assert_eq!(
        (ran.code, agent.home.read("count").lines().count()),
        (1, 20)
    );
}

#[test]
fn a_wake_with_no_key_at_hand_waits_for_the_next_prompt() {
    let agent = Agent::new(FULL);
    let with_key = || {
        Running::new(
            agent
                .home
                .mw(&["ask", "go"])
                .env("OPENAI_API_KEY", "dummy-key-4711"),
        )
    };
    agent.turn_by(
        with_key(),
        &[("shell", json!({"command": "sleep 300", "background": true}))],
    );
    agent.home.ok(&["daemon", "restart"]);
    agent.home.ok(&["stop", "j1"]);
    await_note(&agent, "key is no longer available");
    let _client = with_key();
    assert_has!(agent.model.next().news(), "j1 was stopped");
}

#[test]
fn stopping_the_daemon_wakes_nobody() {
    let agent = Agent::new(FULL);
    agent.start("sleep 300", json!({}));
    agent.home.ok(&["daemon", "stop", "--force"]);
    assert!(agent.model.is_idle());
}

#[test]
fn the_model_is_told_of_a_spent_budget_and_a_prompt_renews_it() {
    let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour = 1\n"));
    let build = json!({"command": "read <gate", "background": true});
    assert_has!(agent.turn(&[("shell", build.clone())])[0], "and wake you");
    agent.home.open_gate();
    agent.model.next().call("shell", build);
    let exchange = agent.model.next();
    assert!(
        exchange.news().contains("no notice will wake you until 2")
            && !exchange.news().contains("and wake you"),
        "{}",
        exchange.news()
    );
    exchange.say("It runs.");
    agent.await_turns(2);
    agent.home.open_gate();
    await_note(&agent, "waits for your next prompt, or until 2");

    agent.start("read <gate", json!({}));
    agent.home.open_gate();
    assert_has!(agent.model.next().news(), "j3 exited");
}

#[test]
fn the_users_own_stop_of_a_service_starts_no_turn() {
    let agent = Agent::new(FULL);
    agent.start("sleep 300", json!({"service": true}));
    agent.home.ok(&["stop", "j1"]);
    assert_has!(
        agent.ask("and now?").1.news(),
        "and now?",
        "j1 was stopped by the user"
    );
}
