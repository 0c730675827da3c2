//! A person who saves a file while the agent works on it loses nothing.

use mw_testkit::assert_has;
use mw_testkit::{Agent, Exchange, FULL, eventually};
use serde_json::{Value, json};

fn save(agent: &Agent) {
    // A file's change time lags by up to a tick, and must not seem to lie within the last call.
    std::thread::sleep(std::time::Duration::from_millis(20));
    agent.home.sh("echo mine >>notes");
}

fn call(agent: &Agent, exchange: Exchange, (tool, arguments): (&str, Value)) -> Exchange {
    exchange.call(tool, arguments);
    agent.model.next()
}

fn read() -> (&'static str, Value) {
    ("read_file", json!({"path": "notes"}))
}

fn write() -> (&'static str, Value) {
    ("write_file", json!({"path": "notes", "content": "new\n"}))
}

fn edit() -> (&'static str, Value) {
    (
        "edit_file",
        json!({"path": "notes", "old_string": "old", "new_string": "new"}),
    )
}

fn shell(line: &str) -> (&'static str, Value) {
    ("shell", json!({"command": line}))
}

fn with_notes() -> Agent {
    let agent = Agent::new(FULL);
    agent.home.write("notes", "old\n");
    agent
}

#[test]
fn a_file_tool_refuses_a_file_that_changed_since_the_model_saw_it() {
    let cases = [
        (read(), write()),
        (read(), edit()),
        (shell("cat notes"), write()),
        (shell("true"), write()),
    ];
    for (look, change) in cases {
        let agent = with_notes();
        agent.turn(&[look]);
        save(&agent);
        agent.home.ok(&["daemon", "restart"]);
        assert_has!(
            agent.turn(std::slice::from_ref(&change))[0],
            "has changed",
            "left alone"
        );
        assert_eq!(agent.home.read("notes"), "old\nmine\n");
        assert_has!(agent.turn(&[read(), change])[1], "Changed");
    }
}

#[test]
fn a_part_of_a_changed_file_is_not_enough_to_replace_it() {
    let agent = with_notes();
    agent.turn(&[read()]);
    save(&agent);
    let part = |offset| {
        (
            "read_file",
            json!({"path": "notes", "offset": offset, "limit": 1}),
        )
    };
    let results = agent.turn(&[part(1), write(), edit(), write(), part(2), part(1), write()]);
    assert_has!(results[1], "left alone");
    assert_has!(results[3], "left alone");
    assert!(
        results[2].starts_with("Changed") && results[6].starts_with("Changed"),
        "{results:?}"
    );
}

#[test]
fn the_models_own_changes_need_no_second_look() {
    let agent = with_notes();
    let made = ("write_file", json!({"path": "made", "content": ""}));
    let results = agent.turn(&[
        shell("echo x >made"),
        made,
        edit(),
        write(),
        shell("echo old >>notes"),
        edit(),
    ]);
    assert!(
        results.iter().all(|result| !result.starts_with("Error")),
        "{results:?}"
    );
    agent.home.ok(&["undo"]);
    assert_eq!(agent.home.read("notes"), "old\n");
}

fn assert_undo_needs_force(agent: &Agent) {
    agent.home.fails(
        &["undo"],
        1,
        "\"notes\" was changed between that turn's calls",
    );
    assert_has!(agent.home.read("notes"), "mine");
    agent.home.ok(&["undo", "--force"]);
    agent.home.ok(&["redo"]);
    assert_has!(agent.home.read("notes"), "mine");
}

#[test]
fn undo_keeps_a_save_that_the_turn_then_built_on() {
    for change in [
        edit(),
        shell("sed -i s/old/new/ notes"),
        shell("echo more >>notes"),
    ] {
        let agent = with_notes();
        let (client, exchange) = agent.ask("go");
        let exchange = call(&agent, exchange, shell("touch other"));
        save(&agent);
        let exchange = call(&agent, exchange, read());
        call(&agent, exchange, change).say("done");
        client.finish();
        assert_undo_needs_force(&agent);
    }
}

#[test]
fn undo_keeps_a_save_from_during_a_call_that_cannot_have_made_it() {
    for waits in [
        shell("touch began; cat ../gate"),
        ("job_wait", json!({"ids": ["j1"]})),
    ] {
        let agent = with_notes();
        agent.home.sh("mkfifo ../gate");
        let (client, exchange) = agent.ask("go");
        let mut exchange = call(&agent, exchange, shell("touch other"));
        if waits.0 == "job_wait" {
            let start = json!({"command": "cat ../gate", "background": true});
            exchange = call(&agent, exchange, ("shell", start));
        }
        exchange.call(waits.0, waits.1);
        eventually("the call", || {
            agent.home.work.join("began").exists()
                || agent.home.ok(&["history"]).contains("job_wait")
        });
        save(&agent);
        agent.home.sh("echo >../gate");
        agent.model.next().say("done");
        client.finish();
        assert_undo_needs_force(&agent);
    }
}

#[test]
fn a_subagents_changes_are_the_turns_own_and_a_save_beside_them_is_not() {
    for is_saved in [false, true] {
        let agent = with_notes();
        let (client, exchange) = agent.ask("go");
        let child = call(&agent, exchange, ("subagent", json!({"task": "edit"})));
        let child = call(&agent, child, shell("touch other"));
        if is_saved {
            save(&agent);
        }
        call(&agent, child, edit()).say("Edited.");
        agent.model.next().say("done");
        client.finish();
        if is_saved {
            assert_undo_needs_force(&agent);
        } else {
            agent.home.ok(&["undo"]);
            assert_eq!(agent.home.read("notes"), "old\n");
        }
    }
}

#[test]
fn the_call_of_a_stopped_subagent_explains_no_later_save() {
    let agent = with_notes();
    let (client, exchange) = agent.ask("go");
    exchange.call("subagent", json!({"task": "wait", "background": true}));
    let mut both = [agent.model.next(), agent.model.next()];
    both.sort_by_key(|exchange| exchange.tools.len());
    let [child, parent] = both;
    child.call(
        "shell",
        json!({"command": "echo x >>notes; touch began; sleep 300"}),
    );
    eventually("the call", || agent.home.work.join("began").exists());
    let parent = call(&agent, parent, ("job_stop", json!({"id": "j1"})));
    // No command shows a subagent's turns.
    let ended = "python3 -c 'import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(\"SELECT sum(ended) FROM turns\"))' $MW_HOME/data/meanwhile.db";
    eventually("its turn to end", || {
        agent.home.sh(ended).stdout == "(1,)\n"
    });
    save(&agent);
    parent.say("done");
    client.finish();
    assert_undo_needs_force(&agent);
}
