//! The log, and reading it.

use std::os::unix::fs::PermissionsExt;

use mw_testkit::{Home, Terminal, id};
use mw_testkit::{assert_fields, assert_has};

#[test]
fn a_flood_leaves_a_bounded_file_with_its_head_and_tail() {
    let home = Home::new();
    let job = home.finish(&[], "echo FIRST; yes | head -c 2G; echo LAST");
    let total = (2u64 << 30) + 11;
    let cut = total - (9 << 20);
    assert_eq!(job["output_bytes"], total);

    let path = job["log"].as_str().unwrap();
    let file = std::fs::read_to_string(path).unwrap();
    assert!(
        file.starts_with("FIRST\n") && file.ends_with("y\nLAST\n") && file.len() < (9 << 20) + 100
    );
    assert!(file.contains(&format!("\n[meanwhile: {cut} bytes cut here")));
    assert_eq!(
        std::fs::metadata(path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    // As JSON this is more than one frame holds.
    let read = home.json(&["logs", "--all", id(&job)]);
    assert_eq!(
        (&read["dropped_bytes"], &read["cursor"]),
        (&cut.into(), &total.into())
    );
    let text = read["text"].as_str().unwrap();
    assert!(
        text.starts_with("FIRST\n") && text.ends_with("LAST\n") && text.contains(&cut.to_string())
    );
    assert_eq!(
        home.ok(&["logs", "--since", &(total - 7).to_string(), id(&job)]),
        "y\nLAST\n"
    );
}

#[test]
fn the_end_of_a_flood_can_be_read_while_the_job_runs_on() {
    let home = Home::new();
    let job = home.start(&[], "seq 9000000; echo LAST; sleep 300");
    home.spawn(&["logs", "--follow", "--grep", "LAST", &job])
        .read_until("LAST");
    assert_eq!(home.ok(&["logs", "--tail", "2", &job]), "9000000\nLAST\n");
    let log = home.json(&["show", &job])["log"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(std::fs::metadata(log).unwrap().len() <= 18 << 20);
}

#[test]
fn a_redrawn_line_reads_as_its_last_state() {
    let home = Home::new();
    let line = r"for i in $(seq 9999); do printf '\r\e[2K%s' $i; done; printf '\nok\n'";
    home.finish(&[], line);
    assert_eq!(home.log("j1"), "9999\nok\n");
}

#[test]
fn a_character_read_between_its_bytes_stays_whole() {
    let home = Home::new();
    let job = home.start(&[], r"printf 'a\xe2'; read <gate; printf '\x82\xac\n'");
    home.await_output(&job, "a");
    assert_fields!(home.json(&["logs", &job]), {"text": "a", "cursor": 1});
    home.open_gate();
    home.ok(&["wait", &job]);
    assert_fields!(home.json(&["logs", "--since", "1", &job]), {"text": "€\n", "cursor": 5});
}

#[test]
fn bad_bytes_are_replaced_and_raw_has_them() {
    let home = Home::new();
    home.finish(&[], r"printf 'a\xff\0b\nend\n'");
    assert_eq!(home.log("j1"), "a\u{fffd}b\nend\n");
    assert_eq!(
        home.mw(&["logs", "--raw", "j1"]).output().unwrap().stdout,
        b"a\xff\0b\nend\n"
    );
}

#[test]
fn stdout_and_stderr_are_one_stream_in_order() {
    let home = Home::new();
    for options in [&[][..], &["--service"]] {
        let job = home.finish(
            options,
            "for i in $(seq 1 2 199); do echo $i; echo $((i+1)) >&2; done",
        );
        assert_eq!(
            home.ok(&["logs", "--raw", id(&job)]),
            home.sh("seq 200").stdout
        );
    }
}

#[test]
fn stdin_is_empty_for_a_job_and_held_open_for_a_service() {
    let home = Home::new();
    assert_eq!(home.finish(&[], "cat >/dev/null")["exit_code"], 0);
    assert_eq!(
        home.finish(&["--service", "--limit", "0.5"], "cat >/dev/null")["stopped_by"],
        "time_limit"
    );
}

#[test]
fn a_service_writes_to_a_terminal_but_no_job_can_prompt_on_one() {
    let home = Home::new();
    assert_eq!(home.finish(&[], "test -t 1")["exit_code"], 1);
    assert_eq!(home.finish(&["--service"], "test -t 1")["exit_code"], 0);
    for options in [&[][..], &["--service"]] {
        assert_eq!(
            home.finish(options, "read -p 'Go? ' a </dev/tty")["exit_code"],
            1
        );
    }
}

#[test]
fn reads_say_what_they_leave_out_and_whether_the_job_runs() {
    let home = Home::new();
    let job = home.start(&[], "seq 150; sleep 300");
    home.await_output(&job, "150\n");
    let ran = home.run(&["logs", &job]);
    assert_eq!(ran.stdout, home.sh("seq 51 150").stdout);
    assert_has!(
        ran.stderr,
        "141 B of earlier output left out",
        "still running"
    );
    assert_eq!(
        home.ok(&["logs", "--grep", "^7.?7$", "-C", "1", &job]),
        "76\n77\n78\n"
    );
    home.fails(&["logs", "--grep", "(", &job], 1, "unclosed group");
    home.fails(&["logs", "--since", "9999", &job], 1, "past the end");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let home = Home::new();
    home.finish(&[], "seq 300000");
    let ran = home.sh("set -o pipefail; mw logs --all j1 | head -1");
    assert_eq!(
        (ran.code, ran.stdout.as_str(), ran.stderr.as_str()),
        (0, "1\n", "")
    );
}

#[test]
fn a_reader_that_stalls_slows_neither_the_job_nor_other_clients() {
    let home = Home::new();
    let job = home.start(&[], "echo up; read <gate; seq 3000000");
    let mut stalled = home.spawn(&["logs", "--follow", &job]);
    stalled.read_until("up\n");
    home.open_gate();
    home.ok(&["wait", &job]);
    assert!(stalled.finish().stdout.ends_with("\n3000000\n"));
}

#[test]
fn neither_command_nor_output_sends_escapes_to_a_terminal() {
    let home = Home::new();
    home.write(
        "line",
        "printf '\x1b]0;title\x07\x1b[2Jtext\u{9b}\\n'; sleep 300 &",
    );
    let line = "export NO_COLOR=1; mw run --wait -c - <line; mw jobs; mw show j1; mw logs j1; mw stop j1; mw jobs --json";
    let (_, shown) = Terminal::open(&home, line).finish();
    assert!(!shown.contains(['\x1b', '\x07', '\u{9b}']), "{shown:?}");
    assert_has!(shown, "text\r\n", r"\u{1b}[2J");
    assert_has!(
        Terminal::open(&home, "mw wait j1; mw run -c 'exit 1' --wait; mw jobs")
            .finish()
            .1,
        "\x1b[31m✗"
    );
}

#[test]
fn a_job_that_empties_its_scratch_directory_keeps_its_log() {
    let home = Home::new();
    home.finish(&[], "echo earlier");
    let job = home.start(&[], r#"echo hi; rm -r "${SCRATCH:?}"/*; echo there; read <gate; rm -r "${SCRATCH:?}"/*; exit 3"#);
    home.await_output(&job, "there");
    home.open_gate();
    assert_eq!(
        (home.run(&["wait", &job]).code, home.log(&job).as_str()),
        (3, "hi\nthere\n")
    );
    assert_fields!(home.json(&["logs", "j1"]), {"text": "", "dropped_bytes": 8});
}

#[test]
fn a_terminal_sees_a_progress_bar_move() {
    let home = Home::new();
    let mut terminal = Terminal::open(
        &home,
        r"mw run --wait -c 'printf \\r10%%; read <gate; printf \\r99%%; sleep 300'",
    );
    terminal.read_until("10%");
    home.open_gate();
    terminal.read_until("\r\x1b[K99%");
}
