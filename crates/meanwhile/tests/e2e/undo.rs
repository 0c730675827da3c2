//! `mw diff`, `mw undo` and `mw redo`.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Running, eventually};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

/// Every name, type, mode, target and content, apart from git's own.
fn tree(agent: &Agent) -> String {
    agent.home.sh(r"find . -name .git -prune -o -printf '%p %y %m %l\0' | sort -z | cat -v; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r cksum | cat -v").stdout
}

fn step() -> impl Strategy<Value = String> {
    let names = || {
        prop::sample::select(vec![
            "a", "b", "d", "d/a", "d/e", "d/e/f", "'./-x y'", r"$'n\nl'", r"$'\xff'", "crlf",
            "sub/a",
        ])
    };
    (0..9usize, names(), names(), any::<u16>()).prop_map(|(kind, one, other, number)| match kind {
        0 => format!("echo {number} >>{one}"),
        1 => format!(r"printf '\0\xfe%s\r\n' {number} >{one}"),
        2 => format!("rm -rf {one}"),
        3 => format!("mv -T {one} {other}"),
        4 => format!("chmod 7{}{} {one}", number % 8, number / 8 % 8),
        5 => format!("rm -rf {one}; ln -s {other} {one}"),
        6 => format!("rm -rf {one}; mkdir -p {one}"),
        7 => format!("rm -rf {one}; : >{one}"),
        _ => format!("mkdir -p d/e; echo {number} >d/e/f"),
    })
}

#[test]
fn undo_gives_back_the_tree_and_redo_the_changed_one_and_git_never_changes() {
    let config = Config {
        cases: 12,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let steps = || prop::collection::vec(step(), 1..14).prop_map(|steps| steps.join("\n"));
    runner.run(&(any::<bool>(), steps(), steps(), steps()), |(has_git, start, first, second)| {
        let agent = Agent::new(FULL);
        agent.home.sh(r"printf 'a\r\n' >crlf; echo '* text=auto' >.gitattributes; git init -q sub");
        if has_git {
            agent.home.sh("git init -q; git config user.name T; git config user.email t@example.invalid; git add crlf; git commit -qm a; echo b >>crlf; git stash; git add .gitattributes");
        }
        agent.home.sh(&start);
        let git = || agent.home.sh("find .git -type f | sort | xargs -r cksum").stdout;
        let (git_before, mut trees) = (git(), vec![tree(&agent)]);
        for (index, steps) in [first, second].iter().enumerate() {
            agent.shell([&format!("touch turn{index}\n{steps}")]);
            trees.push(tree(&agent));
        }
        for (command, expected) in [("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2)] {
            agent.home.ok(&[command]);
            prop_assert_eq!(&tree(&agent), &trees[expected], "{}", command);
        }
        prop_assert_eq!(git(), git_before);
        Ok(())
    }).unwrap();
}

#[test]
fn your_own_changes_are_kept_unless_forced_and_even_then_are_not_lost() {
    let agent = Agent::new(FULL);
    agent.home.write("a", "one\n");
    agent.home.fails(&["undo"], 1, "no turn");
    agent.turn(&[(
        "edit_file",
        json!({"path": "a", "old_string": "one", "new_string": "two"}),
    )]);
    agent.turn(&[]);
    assert_has!(agent.home.ok(&["diff"]), "a (changed)", "-one\n+two\n");
    agent.home.write("a", "mine\n");
    agent.home.write("other", "mine\n");
    agent.home.fails(&["undo"], 1, r#""a""#);
    agent.home.ok(&["undo", "--force"]);
    assert_eq!(
        [agent.home.read("a"), agent.home.read("other")],
        ["one\n", "mine\n"]
    );
    agent.home.ok(&["redo"]);
    assert_eq!(agent.home.read("a"), "mine\n");
    assert_has!(agent.ask("go").1.news(), "The user ran `mw undo`");
}

#[test]
fn what_is_ignored_or_large_is_left_alone_and_named() {
    let agent = Agent::new(FULL);
    agent
        .home
        .sh("printf 'keys\nout\n' >.gitignore; mkdir keys; echo mine >keys/a");
    agent.shell(["echo out >.gitignore; mkdir out; touch out/a; head -c 11M /dev/zero >large"]);
    assert_has!(
        agent.home.fails(&["undo"], 0, "over 10 MiB").stderr,
        r#""large" changed too"#
    );
    assert_eq!(
        agent
            .home
            .sh("cat .gitignore; ls keys/a out/a large")
            .stdout,
        "keys\nout\nkeys/a\nlarge\nout/a\n"
    );
}

#[test]
fn undo_refuses_while_a_job_runs_and_needs_force_once_that_has_changed_files() {
    for writes in [true, false] {
        let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour = 0\n"));
        let line = format!(
            "read <../gate; {}",
            if writes { "touch built" } else { "true" }
        );
        agent.home.sh("mkfifo ../gate");
        agent.turn(&[
            ("shell", json!({"command": "touch edited"})),
            ("shell", json!({"command": line, "background": true})),
        ]);
        assert_has!(
            agent
                .home
                .fails(&["undo", "--force"], 1, "while j1 runs")
                .stderr,
            "mw stop j1"
        );
        agent.home.kill_daemon();
        agent.home.sh("echo >../gate; mw wait j1");
        if writes {
            agent.home.fails(&["undo"], 1, "--force");
            assert_has!(
                agent.home.ok(&["diff"]),
                "built (created)",
                "edited (created)"
            );
        }
        agent
            .home
            .ok(&["undo", "--force"][..1 + usize::from(writes)]);
        assert_eq!(agent.home.sh("ls").stdout, "gate\n");
    }
}

#[test]
fn an_undo_that_is_killed_halfway_can_be_finished() {
    let agent = Agent::new(FULL);
    agent
        .home
        .sh("for i in $(seq 1000 3999); do echo $i >f$i; done");
    let before = tree(&agent);
    agent.shell(["rm f*; mkdir f2000; touch f2000/new"]);
    let (daemon, client) = (agent.home.daemon(), agent.home.spawn(&["undo"]));
    eventually("the undo to begin", || {
        agent.home.work.join("f1000").exists()
    });
    daemon.signal(rustix::process::Signal::STOP).unwrap();
    drop(client);
    let was_halfway = !agent.home.work.join("f3999").exists();
    mw_testkit::kill(daemon);
    // On a very fast disk it may have got to its end.
    assert!(agent.home.run(&["undo"]).code == 0 || !was_halfway);
    assert!(tree(&agent) == before);
    agent.home.ok(&["redo"]);
    assert_eq!(agent.home.sh("echo f* f2000/*").stdout, "f2000 f2000/new\n");
}

#[test]
fn a_turn_that_a_crash_cut_short_can_be_undone_and_unused_snapshots_go() {
    let agent = Agent::new(FULL);
    agent.home.sh("echo one >a; echo untouched >b");
    let (client, exchange) = agent.ask("go");
    exchange.call("shell", json!({"command": "echo two >a"}));
    let _unanswered = agent.model.next();
    agent.home.kill_daemon();
    client.finish();
    agent.home.ok(&["undo", "--force"]);
    assert_eq!(agent.home.read("a"), "one\n");
    agent.home.ok(&["daemon", "restart"]);
    eventually("a clean-up", || {
        agent
            .home
            .sh("cat $MW_HOME/data/undo/blobs/* | sort")
            .stdout
            == "one\ntwo\n"
    });
}

#[test]
fn an_undo_that_a_crash_cuts_short_is_finished_and_takes_back_one_turn() {
    let agent = Agent::new(FULL);
    agent.shell(["echo one >a"]);
    agent.shell(["echo two >a; echo new >b"]);
    let doomed = agent.home.doom_daemon("undo-recorded");
    agent.home.ok(&["undo"]);
    assert!(!doomed.is_alive());
    assert_eq!(agent.home.sh("cat a b").stdout, "one\n");
}

#[test]
fn what_may_be_the_only_copy_is_not_removed_unforced() {
    for (line, fear) in [
        ("mv notes.local notes", r#"removed "notes.local""#),
        ("mv ../download notes", r#""notes" is older"#),
    ] {
        let agent = Agent::new(FULL);
        agent.home.sh("echo '*.local' >.gitignore; echo a >notes.local; echo b >../download; touch -d yesterday ../download");
        agent.shell([line]);
        agent.home.fails(&["undo"], 1, fear);
        assert!(agent.home.work.join("notes").exists());
        agent.home.ok(&["undo", "--force"]);
    }
}

#[test]
fn a_turn_that_could_not_be_recorded_is_not_passed_over() {
    let agent = Agent::new(FULL);
    agent.shell(["touch good"]);
    let grow = json!({"command": "truncate -s 10M big{1..60}"});
    let (_, ran) = agent.turn_by(agent.home.spawn(&["ask", "go"]), &[("shell", grow)]);
    assert_has!(ran.stderr, "cannot be undone");
    agent.home.fails(&["undo"], 1, "could not be recorded");
    agent.home.ok(&["undo", "--force"]);
    assert!(agent.home.work.join("good").exists());
    agent.home.ok(&["undo"]);
    assert!(!agent.home.work.join("good").exists());
}

#[test]
fn redo_takes_back_the_last_undo_and_not_an_abandoned_one() {
    let agent = Agent::new(FULL);
    for line in ["touch abandoned", "touch wanted"] {
        agent.shell([line]);
        agent.home.ok(&["undo"]);
    }
    agent.home.ok(&["redo"]);
    agent.home.fails(&["redo"], 1, "nothing to redo");
    assert_eq!(agent.home.sh("ls").stdout, "gate\nwanted\n");
}

#[test]
fn a_key_that_has_moved_on_undoes_in_the_project_of_the_turn() {
    let agent = Agent::new(FULL);
    agent
        .home
        .sh("mkdir ../other; touch ../other/new; mw project add ../other");
    let ask = |cwd| {
        Running::new(
            agent
                .home
                .mw(&["ask", "--conversation", "k", "go"])
                .current_dir(cwd),
        )
    };
    agent.turn_by(
        ask(agent.home.work.clone()),
        &[("shell", json!({"command": "touch new"}))],
    );
    agent.turn_by(ask(agent.home.base().join("other")), &[]);
    agent.home.ok(&["undo", "--conversation", "k"]);
    assert_eq!(agent.home.sh("cd ..; echo */new").stdout, "other/new\n");
}

#[test]
fn what_you_save_while_the_model_thinks_is_not_undone_unforced() {
    let agent = Agent::new(FULL);
    let (client, exchange) = agent.ask("go");
    exchange.call("shell", json!({"command": "true"}));
    let exchange = agent.model.next();
    // Further from both calls than a file's time stamp can be off.
    agent.home.sh("sleep 0.2; touch mine; sleep 0.2");
    exchange.call("shell", json!({"command": "touch theirs"}));
    agent.model.next().say("done");
    client.finish();
    agent
        .home
        .fails(&["undo"], 1, r#""mine" was changed between"#);
}

#[test]
fn a_job_that_changes_a_later_turns_file_leaves_the_turns_in_order() {
    let agent = Agent::new(&format!("{FULL}[jobs]\nmax_wakes_per_hour = 0\n"));
    agent.home.sh("mkfifo ../gate; echo first >f");
    agent.start("read <../gate; echo job >>f; touch built", json!({}));
    agent.shell(["echo second >f"]);
    agent.home.sh("echo >../gate; mw wait j1");
    for left in ["built\nfirst\n", "first\n"] {
        agent.home.fails(&["undo"], 1, "--force");
        agent.home.ok(&["undo", "--force"]);
        assert_eq!(agent.home.sh("ls built; cat f").stdout, left);
    }
}

#[test]
fn a_directory_of_yours_in_a_files_place_stops_the_undo_before_it_begins() {
    let agent = Agent::new(FULL);
    agent.home.write("m", "one");
    agent.shell(["echo two >m; touch z"]);
    agent.home.sh("rm m; mkdir m; touch m/mine");
    agent
        .home
        .fails(&["undo", "--force"], 1, "a directory with other files");
    assert!(agent.home.work.join("z").exists());
}

#[test]
fn undo_works_while_a_service_runs() {
    let agent = Agent::new(FULL);
    agent.home.write("page.html", "old");
    agent.turn(&[
        ("shell", json!({"command": "sleep 300", "service": true})),
        (
            "edit_file",
            json!({"path": "page.html", "old_string": "old", "new_string": "new"}),
        ),
    ]);
    agent.home.write("mine.txt", "saved while it serves");
    agent.home.ok(&["undo"]);
    assert_eq!(
        [agent.home.read("page.html"), agent.home.read("mine.txt")],
        ["old", "saved while it serves"]
    );
    assert_eq!(agent.home.json(&["show", "j1"])["state"], "running");
}
