//! The hidden shell, on real bash and real zsh.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Running, eventually};
use serde_json::json;

fn for_each_shell(test: impl Fn(&str, &Agent)) {
    for shell in ["bash", "zsh"] {
        eprintln!("in {shell}");
        test(
            shell,
            &Agent::new(&format!("{FULL}[shell]\nprogram = '{shell}'\n")),
        );
    }
}

fn printed(lines: &[&str]) -> String {
    format!(
        "Exit code 0.\n{}",
        lines
            .iter()
            .map(|line| format!("| {line}\n"))
            .collect::<String>()
    )
}

#[test]
fn state_holds_over_calls_an_exit_and_a_daemon_crash() {
    for_each_shell(|_, agent| {
        let set = r#"mkdir "it's here"; cd "it's here"; export A=$'1\n2'; plain="a 'b'"; list=(x "y z"); umask 027
            greet() { echo "hi $1"; }; alias ll='echo aliased'; set -o noclobber; exit 3"#;
        assert_has!(agent.shell([set])[0], "Exit code 3.", "The shell is now in");
        agent.home.kill_daemon();
        let show = r#"basename "$PWD"; printenv A; echo "$plain ${list[*]}" $(printenv plain) $(( 0$(umask) )); greet you; ll; : >x; (: >x) 2>/dev/null || echo failed"#;
        let [shown, _, unset] = agent.shell([
            show,
            "unset A plain; unalias ll; trap 'echo mine' EXIT",
            r#"echo "[$A$plain]"; alias ll || greet again"#,
        ]);
        assert_has!(
            shown,
            "Exit code 0.\n| it's here\n| 1\n| 2\n| a 'b' x y z 2",
            "| hi you\n| aliased\n| failed\n"
        );
        assert_has!(unset, "| []\n", "| hi again\n");
        assert_eq!(agent.home.job_processes(), []);
    });
}

#[test]
fn a_line_runs_as_in_a_plain_shell() {
    for_each_shell(|_, agent| {
        let lines = [
            "cat <<E\na\nE",
            "echo a # comment",
            r#"echo "a!b""#,
            "echo === no*match $#",
            "test -t 0 -a -t 1 && echo $PAGER",
        ];
        assert_eq!(
            agent.shell(lines),
            [&["a"], &["a"], &["a!b"], &["=== no*match 0"], &["cat"]].map(|lines| printed(lines))
        );
        let [broken, killed, redrawn, strict, after] = agent.shell([
            "echo 'open",
            "kill -9 $$",
            r"printf 'a 1\nb 1\n\e[2Aa 2\nb 2\n'",
            "set -eu; X=1; false; echo no",
            "echo $X",
        ]);
        assert!(!broken.starts_with("Exit code 0"), "{broken}");
        assert_eq!(
            [killed, redrawn, strict, after],
            [
                "Killed by signal 9.\n".into(),
                printed(&["a 2", "b 2"]),
                "Exit code 1.\n".into(),
                printed(&["1"])
            ]
        );
    });
}

#[test]
fn rc_files_have_no_effect_but_shell_init_has() {
    for shell in ["bash", "zsh"] {
        let agent = Agent::new(&format!("{FULL}[shell]\ninit = '~/init'\n"));
        for file in [".bashrc", ".zshrc", ".zshenv", ".profile"] {
            std::fs::write(
                agent.home.base().join(file),
                "echo banner; PS1='theme> '; alias ls=false\n",
            )
            .unwrap();
        }
        std::fs::write(
            agent.home.base().join("init"),
            "mine() { echo ${ZSH_NAME:-bash}; }\n",
        )
        .unwrap();
        let client = Running::new(
            agent
                .home
                .mw(&["ask", "go"])
                .env("SHELL", format!("/bin/{shell}"))
                .env("BASH_ENV", agent.home.base().join(".bashrc")),
        );
        assert_eq!(
            agent
                .turn_by(client, &[("shell", json!({"command": "ls; mine"}))])
                .0,
            [printed(&["gate", shell])]
        );
    }
}

#[test]
fn each_prompt_applies_what_has_changed_in_the_terminal() {
    for_each_shell(|_, agent| {
        agent.home.write("sub/file", "");
        agent.home.write("other/file", "");
        let turn = |directory: &str, variables: &[(&str, &str)], line: &str| {
            let client = Running::new(
                agent
                    .home
                    .mw(&["ask", "go"])
                    .current_dir(agent.home.work.join(directory))
                    .envs(variables.iter().copied()),
            );
            agent
                .turn_by(client, &[("shell", json!({"command": line}))])
                .0
                .remove(0)
        };
        turn(
            ".",
            &[("KEPT", "1"), ("CHANGED", "1"), ("GONE", "1")],
            "export KEPT=mine CHANGED=mine; cd sub",
        );
        let show = "echo $KEPT $CHANGED ${GONE-gone} $(basename $PWD)";
        assert_eq!(
            turn(".", &[("KEPT", "1"), ("CHANGED", "2")], show),
            printed(&["mine 2 gone sub"])
        );
        assert_eq!(
            turn("other", &[("KEPT", "1"), ("CHANGED", "2")], show),
            printed(&["mine 2 gone other"])
        );
    });
}

#[test]
fn a_job_starts_from_the_shells_state_and_leaves_it_alone() {
    for_each_shell(|shell, agent| {
        let results = agent.turn(&[
            ("shell", json!({"command": "mkdir sub; cd sub; export A=1; which_shell() { echo ${ZSH_NAME:-bash}; }"})),
            ("shell", json!({"command": "read <../gate; echo $A $(basename $PWD) $(which_shell); cd /; export A=2", "background": true})),
            ("shell", json!({"command": "sleep 5"})),
            ("shell", json!({"command": "(sleep 0.3; echo >../gate) >/dev/null; echo $A"})),
        ]);
        assert_has!(results[1], "Started j1.");
        assert_has!(results[2], "do not sleep", "job_wait");
        agent.home.ok(&["wait", "j1"]);
        assert_eq!(agent.home.log("j1"), format!("1 sub {shell}\n"));
        assert_eq!(agent.home.json(&["jobs"]).as_array().unwrap().len(), 1);
        assert_eq!(agent.home.json(&["show", "j1"])["started_by"], "agent");
    });
}

#[test]
fn what_a_call_leaves_running_is_stopped_and_the_model_is_told() {
    for_each_shell(|_, agent| {
        for result in agent.shell([
            "sleep 300 &",
            "nohup sleep 300 >/dev/null 2>&1 &",
            "setsid -f sleep 300",
        ]) {
            assert_has!(result, "Exit code 0", "left running", "`background`");
        }
        assert_eq!(agent.home.job_processes(), []);
    });
}

#[test]
fn the_previous_directory_holds_and_a_huge_variable_wedges_nothing() {
    for_each_shell(|_, agent| {
        let [_, back] = agent.shell([
            "mkdir a; cd a; export BIG=$(printf %200000s x)",
            r#"cd - >/dev/null; basename "$PWD""#,
        ]);
        assert_has!(back, "Exit code 0", "| work\n");
    });
}

#[test]
fn a_call_past_its_timeout_is_reached_as_shell() {
    for_each_shell(|_, agent| {
        // With no room for a job, it cannot be moved.
        agent.home.configure(
            &(agent.home.sh("cat $MW_HOME/config/config.toml").stdout
                + "[jobs]\nmax_running = 1\n"),
        );
        agent.home.start(&[], "sleep 300");
        let (client, exchange) = agent.ask("go");
        let step = |exchange: mw_testkit::Exchange, tool, arguments| {
            exchange.call(tool, arguments);
            agent.model.next()
        };
        let exchange = step(
            exchange,
            "shell",
            json!({"command": "read <gate; echo late; export A=1", "timeout_seconds": 0.05}),
        );
        assert_has!(exchange.news(), "Still running", "the id `shell`");
        let exchange = step(exchange, "shell", json!({"command": "echo next"}));
        assert_has!(exchange.news(), "still runs", "job_stop");
        agent.home.open_gate();
        let exchange = step(exchange, "job_wait", json!({"ids": ["shell"]}));
        assert_has!(exchange.news(), "shell exited with code 0", "| late\n");
        let exchange = step(
            exchange,
            "shell",
            json!({"command": "A=2; sleep 300", "timeout_seconds": 0.05}),
        );
        let exchange = step(exchange, "job_stop", json!({"id": "shell"}));
        let exchange = step(exchange, "shell", json!({"command": "echo $A"}));
        assert_eq!(exchange.news(), printed(&["1"]));
        exchange.say("done");
        client.finish();
        assert_eq!(agent.home.start_k(&[], "true"), "j2");
    });
}

#[test]
fn a_command_that_waits_for_input_is_interrupted_and_the_model_is_told_why() {
    for_each_shell(|_, agent| {
        let results = agent.turn(&[(
            "shell",
            json!({"command": "printf 'Name? '; read name", "timeout_seconds": 600}),
        )]);
        assert_has!(results[0], "Interrupted", "waited for input", "| Name? ");
    });
}

#[test]
fn long_output_is_cut_and_can_still_be_searched() {
    let agent = Agent::new(FULL);
    let results = agent.turn(&[
        ("shell", json!({"command": "seq 100000"})),
        ("job_output", json!({"id": "shell", "grep": "^50000$"})),
    ]);
    assert!(results[0].len() <= 32 << 10);
    assert_has!(results[0], "| 1\n", "left out", "| 100000\n");
    assert_has!(results[1], "| 50000\n");
}

#[test]
fn a_removed_directory_runs_nothing_elsewhere() {
    let agent = Agent::new(FULL);
    let [_, refused, then] =
        agent.shell(["mkdir gone; cd gone; rmdir ../gone", "touch file", "ls"]);
    assert_has!(refused, "no longer exists");
    assert_eq!(then, printed(&["gate"]));
}

#[test]
fn an_interrupt_stops_the_call_and_no_job() {
    let agent = Agent::new(FULL);
    agent.start("exec sleep 300", json!({}));
    let (client, exchange) = agent.ask("go");
    exchange.call(
        "shell",
        json!({"command": "echo half way; touch began; sleep 301", "timeout_seconds": 600}),
    );
    eventually("the call", || agent.home.work.join("began").exists());
    agent.home.ok(&["ask", "--interrupt"]);
    assert_has!(
        client.finish().stderr,
        "│ half way",
        "The turn was interrupted"
    );
    assert_eq!(agent.home.job_processes().len(), 1);
    let (_client, next) = agent.ask("and now?");
    assert_has!(next.news(), "The user interrupted this call", "| half way");
}

#[test]
fn the_model_hears_of_an_interrupt_that_came_between_calls() {
    let agent = Agent::new(FULL);
    let (client, _thinking) = agent.ask("go");
    agent.home.ok(&["ask", "--interrupt"]);
    client.finish();
    assert_has!(
        agent.ask("and now?").1.news(),
        "The user interrupted that turn"
    );
}

#[test]
fn an_init_file_for_zsh_may_use_path_and_fpath() {
    let agent = Agent::new(&format!(
        "{FULL}[shell]\nprogram = 'zsh'\ninit = '~/work/init'\n"
    ));
    agent.home.write("functions/mine", "echo autoloaded");
    let init = "path=(/one $path); seen=${PATH%%:*}; PATH=/two:$PATH; path=(/three $path); fpath+=(~/work/functions); autoload mine";
    agent.home.write("init", init);
    let [_, second] = agent.shell([
        "for path in a; do mine; done",
        "echo $seen; echo $PATH | cut -d: -f1-3; mine",
    ]);
    assert_eq!(second, printed(&["/one", "/three:/two:/one", "autoloaded"]));
}
