//! Programs that do more than print and exit: they drain pipes, detach helpers, ask, and suspend themselves.

use mw_sys::process;
use mw_testkit::{
    Agent, FULL, Home, Mcp, assert_fields, assert_has, eventually, id, system_program,
};
use rustix::process::Signal;
use serde_json::{Value, json};

fn fates(job: &Value) -> Vec<&str> {
    let leftovers = job["leftovers"].as_array().unwrap();
    leftovers
        .iter()
        .map(|leftover| leftover["fate"].as_str().unwrap())
        .collect()
}

#[test]
fn what_still_drains_the_output_finishes_and_the_rest_is_stopped() {
    let home = Home::new();
    for options in [&[][..], &["--sandbox"], &["--tty"]] {
        let job = home.finish(
            options,
            "sleep 300 & seq 3 | tee >(sleep 0.5; sort -r >out) >/dev/null",
        );
        assert_eq!(
            (home.read("out").as_str(), fates(&job)),
            ("3\n2\n1\n", vec!["stopped"])
        );
        home.sh("rm out");
    }
    let job = home.finish(&[], "exec > >(sort -r); sleep 300 & seq 2");
    assert_eq!(home.log(id(&job)), "2\n1\n");
}

#[test]
fn a_reader_that_does_nothing_is_not_waited_for_to_the_end() {
    assert_eq!(
        fates(&Home::new().finish(&[], "echo | sleep 300 &")),
        ["stopped"]
    );
}

#[test]
fn gits_housekeeping_gets_done() {
    let home = Home::new();
    // Packing this much takes longer than a leftover is given.
    let made = home.sh(
        "git init -q && git config user.name a && git config user.email a@example.com && git config gc.auto 0
         for i in 1 2; do head -c 9M /dev/urandom >file; git add file; git commit -qm $i; git repack -q; done
         head -c 9M /dev/urandom >file; git config gc.auto 1; git config gc.autoPackLimit 1",
    );
    assert_eq!(made.code, 0, "{}", made.stderr);
    assert!(!fates(&home.finish(&[], "git commit -qam 3")).contains(&"stopped"));
    eventually("git to finish", || home.job_processes().is_empty());
    assert_has!(
        home.sh("git count-objects -v").stdout,
        "count: 0\n",
        "packs: 1\n"
    );
}

#[test]
fn a_service_ends_beside_a_shared_helper_which_keeps_its_pipes() {
    let home = Home::new();
    home.write(
        "helper",
        "read -r <gate; echo to nobody; echo alive; read -r answer <&3; echo $answer >proof",
    );
    home.sh("cp /bin/bash sccache");
    let line = "./sccache helper 3< <(until [ -e go ]; do sleep 0.05; done; echo fed) & exit 1";
    let job = home.finish(&["--service"], line);
    assert_eq!((&job["exit_code"], fates(&job)), (&json!(1), vec!["kept"]));
    home.open_gate();
    home.write("go", "");
    eventually("the helper to finish", || home.job_processes().is_empty());
    assert_eq!(home.read("proof"), "fed\n");
}

#[test]
fn a_kept_tmux_says_what_it_passes_on() {
    let (home, tmux) = (Home::new(), system_program("tmux"));
    let job = home.finish(
        &[],
        &format!(
            "SHELL=/bin/sh {} -S socket -f /dev/null new -d 'sleep 300'",
            tmux.display()
        ),
    );
    let server = job["leftovers"][0]["pid"].as_u64().unwrap() as u32;
    let is_slow = process::stat(server).unwrap().nice > 0;
    home.sh("tmux -S socket kill-server");
    assert_has!(job["notes"], "PAGER=cat");
    assert_eq!(job["notes"].to_string().contains("low priority"), is_slow);
    eventually("tmux to end", || home.job_processes().is_empty());
}

#[test]
fn a_suspended_job_is_listed_so_and_raises_a_notice() {
    let home = Home::new();
    for options in [&[][..], &["--tty"], &["--sandbox"]] {
        let job = home.start_k(options, "kill -STOP $$; read <gate");
        assert_has!(home.notice("input"), "is suspended");
        home.kill_daemon();
        assert_fields!(home.json(&["show", &job]), {"state": "running", "suspended": true});
        assert_has!(home.ok(&["jobs", "--all"]), "suspended");
        home.job_processes()
            .iter()
            .for_each(|process| process.signal(Signal::CONT).unwrap());
        eventually("it to go on", || {
            home.json(&["show", &job])["suspended"] == false
        });
        home.ok(&["stop", "--conversation", "k", &job]);
    }
    let job = home.start(&[], "sh -c 'kill -STOP $$'; echo after");
    eventually("the child to be seen", || {
        home.json(&["show", &job])["suspended"] == true
    });
}

#[test]
fn ctrl_z_suspends_no_job_and_timeout_may_use_its_terminal() {
    let home = Home::new();
    for options in [&["--tty"][..], &["--tty", "--sandbox"]] {
        assert_eq!(
            home.finish(options, "sh -c 'kill -TSTP 0'; exit 3")["exit_code"],
            3
        );
        assert_eq!(home.finish(options, "timeout 9 stty sane")["exit_code"], 0);
    }
}

#[test]
fn a_job_that_suspends_its_keeper_still_ends_and_keeps_its_limit() {
    let home = Home::new();
    assert_eq!(home.finish(&[], "kill -STOP $PPID; exit 3")["exit_code"], 3);
    let adopted = home.start(&["--tty"], "sleep 300");
    home.ok(&["daemon", "restart"]);
    home.keeper(&adopted).signal(Signal::STOP).unwrap();
    home.ok(&["logs", &adopted]);
    home.ok(&["stop", &adopted]);
    let job = home.start(
        &["--limit", "2s"],
        "echo up; until [ -e go ]; do sleep 0.01; done; kill -STOP $PPID; sleep 300",
    );
    home.kill_daemon();
    home.write("go", "");
    eventually("the limit", || home.job_processes().is_empty());
    assert_eq!(home.json(&["wait", &job])[0]["stopped_by"], "time_limit");
}

#[test]
fn a_job_has_its_starters_limits_and_is_warned_of_what_it_cannot_have() {
    let home = Home::new();
    home.sh("ulimit -s 9000; mw daemon start");
    let report = "mw run --wait -c 'ulimit -Ss; ulimit -Hf; nproc'";
    let ran = home.sh(&format!("ulimit -Ss 4000; ulimit -f 70000; taskset -c $(awk '/Cpus_allowed_list/ {{print $2+0}}' /proc/self/status) {report}"));
    assert_eq!(
        (ran.stdout.as_str(), ran.stderr.as_str()),
        ("4000\n70000\n1\n", "")
    );
    assert_has!(
        home.sh("ulimit -Ss 9999; mw run true").stderr,
        "lower `ulimit -s`"
    );
    assert_has!(
        home.sh("unshare -Ucm mw run true").stderr,
        "another mount namespace"
    );
}

#[test]
fn a_stop_lets_the_reader_of_a_pipe_drain() {
    let home = Home::new();
    let job = home.start(
        &[],
        "(trap 'sleep 0.3; echo last; exit' TERM; echo up; sleep 300 & wait) | tee log",
    );
    home.await_output(&job, "up");
    home.ok(&["stop", &job]);
    assert_eq!(home.read("log"), "up\nlast\n");
    let deaf = home.start(
        &["--grace", "1h"],
        "sleep 300 | (trap 'echo asked; exit' TERM; echo up; sleep 300 & wait)",
    );
    home.await_output(&deaf, "up");
    assert_eq!(home.json(&["stop", &deaf])[0]["last_lines"], "up\nasked\n");
}

const WORKER: &str = r#"
import signal, subprocess
for stop in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
    signal.signal(stop, lambda *_: open("go", "w"))
subprocess.run(["sh", "-c", "echo up; until [ -e go ]; do sleep 0.05; done; echo task done"])
"#;

#[test]
fn the_order_and_the_signal_of_a_stop_can_be_chosen() {
    let home = Home::new();
    home.write("worker.py", WORKER);
    for (signal, more) in [("SIGTERM", &[][..]), ("int", &[]), ("USR1", &["--sandbox"])] {
        let options = [
            &[
                "--stop-order",
                "parent",
                "--stop-signal",
                signal,
                "--grace",
                "1h",
            ],
            more,
        ]
        .concat();
        let job = home.start(&options, "python3 worker.py; echo went on");
        home.await_output(&job, "up");
        assert_eq!(
            home.json(&["stop", &job])[0]["last_lines"],
            "up\ntask done\n",
            "{signal}"
        );
        home.sh("rm go");
    }
    let line =
        "(trap 'echo child asked; exit' TERM; echo up; sleep 300 & wait) & trap '' TERM; wait";
    let mut mcp = Mcp::connect(&home, &[]);
    mcp.text(
        "job_start",
        json!({"command": line, "name": "deaf", "stop_order": "parent", "ready": {"line": "up"}}),
    );
    assert_has!(mcp.text("job_stop", json!({"id": "deaf"})), "| child asked");
    home.fails(
        &["run", "--stop-signal", "SEGV", "true"],
        2,
        "the signals are TERM, INT",
    );
}

#[test]
fn a_service_that_asks_can_be_answered() {
    let home = Home::new();
    for (line, answer, printed) in [
        ("read -p Go? a; echo got $a", "yes", "got yes"),
        (
            "node -e 'readline.createInterface(process.stdin, process.stdout).question(`Name: `, (name) => { console.log(`hi`, name); process.exit() })'",
            "Ann",
            "hi Ann",
        ),
        ("python3 -c 'breakpoint(); print(6 * 7)'", "continue", "42"),
    ] {
        let job = home.start_k(&["--service"], line);
        assert_has!(home.notice("input"), "waiting for input");
        assert_has!(home.ok(&["jobs", "--all"]), "needs input");
        home.ok(&["send", &job, answer]);
        assert_has!(home.notice("ended"), printed);
    }
}

#[test]
fn a_watcher_that_waits_for_the_end_of_its_input_stays_quiet() {
    let home = Home::new();
    for line in [
        "echo watching:; cat >/dev/null",
        "sleep 300 & while read -r _; do :; done",
        "node -e 'process.stdin.resume()'",
    ] {
        home.start_k(&["--service"], line);
    }
    // By the time that this one is seen to ask, the others have been looked at.
    let asker = home.start_k(&["--service"], "sleep 1; read a");
    assert_has!(home.notice("input"), format!("Job {asker} "));
}

#[test]
fn a_job_that_found_no_answer_is_told_of_the_tty_option() {
    let home = Home::new();
    home.fails(
        &["run", "--wait", "python3", "-c", "input('Name? ')"],
        1,
        "tty option",
    );
    assert_eq!(home.finish(&[], "echo broken; false")["notes"], json!([]));
}

#[test]
fn a_notice_has_the_last_frame_and_the_error_before_it() {
    let home = Home::new();
    home.start_k(
        &["--service"],
        r#"echo no such file; for i in $(seq 200); do printf "a $i\nb $i\n\e[2A"; done; exit 1"#,
    );
    assert_has!(
        home.notice("ended"),
        "| no such file\n| a 200\n| b 200\n[end"
    );
}

#[test]
fn node_loses_nothing_when_it_exits_at_once() {
    let job = Home::new().finish(
        &[],
        "node -e 'console.log(\"x\".repeat(4e5)); process.exit()'",
    );
    assert_eq!(job["output_bytes"], 400_001);
}

#[test]
fn the_model_is_told_early_of_a_call_that_only_listens_for_keys() {
    let agent = Agent::new(FULL);
    let line =
        "node -e 'process.stdin.setRawMode(true).resume(); console.log(\"press q to quit\")'";
    let results = agent.turn(&[
        ("shell", json!({"command": line, "timeout_seconds": 600})),
        ("job_stop", json!({"id": "j1"})),
    ]);
    assert_has!(results[0], "may never end", "`j1`", "| press q to quit");
}

#[test]
fn a_restart_follows_the_links_of_its_directory_anew() {
    let home = Home::new();
    home.sh("mkdir one two; ln -s one current");
    let first = home.finish(&["--cwd", "current"], "pwd -P");
    home.sh("ln -sfn two current");
    let second = home.json(&["restart", id(&first)]);
    home.ok(&["wait", id(&second)]);
    assert!(home.log(id(&second)).ends_with("/two\n"));
}

#[test]
fn a_missing_interpreter_is_named() {
    let home = Home::new();
    home.write("crlf", "#!/bin/sh\r\necho\r\n");
    home.write("gone", "#! /no/python -u\n");
    home.sh("chmod +x crlf gone");
    home.fails(
        &["run", "./crlf"],
        1,
        r#""/bin/sh\r" does not exist, because the script has Windows line endings"#,
    );
    home.fails(
        &["run", "--sandbox", "./gone"],
        1,
        r#"interpreter "/no/python" does not exist"#,
    );
}

#[test]
fn a_jobs_session_yields_too() {
    let home = Home::new();
    let pid = home.json(&["run", "sleep", "300"])["pid"].clone();
    eventually("the session's priority", || {
        std::fs::read_to_string(format!("/proc/{pid}/autogroup"))
            .expect("this kernel lacks autogroups")
            .ends_with("nice 6\n")
    });
}

#[test]
fn strict_options_end_with_their_call_and_bashs_names_are_free_in_zsh() {
    for shell in ["bash", "zsh"] {
        let agent = Agent::new(&format!("{FULL}[shell]\nprogram = '{shell}'\n"));
        let [_, _, last] = agent.shell([
            "set -euo pipefail; echo ok",
            "for path in a b; do status=$path; done; timeout 9 stty sane && export HAS_RUN=0",
            "false; false | true; echo $? $unset_name $HAS_RUN; ls -d /; echo $- | tr -dc im",
        ]);
        assert_eq!(last, "Exit code 0.\n| 0 0\n| /\n", "{shell}");
    }
}
