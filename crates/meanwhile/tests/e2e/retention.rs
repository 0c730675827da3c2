//! Removing ended jobs.

use mw_testkit::assert_has;
use mw_testkit::{Home, Terminal, eventually, id};

fn listed(home: &Home) -> String {
    home.json(&["jobs"])
        .as_array()
        .unwrap()
        .iter()
        .map(id)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn clean_removes_ended_jobs_with_their_files_and_no_id_comes_back() {
    let home = Home::new();
    home.start(&[], "sleep 300");
    home.finish(&[], "echo hello");
    let cleaned = home.json(&["clean"]);
    assert_eq!(cleaned["jobs_removed"], 1);
    assert!(
        cleaned["bytes_freed"].as_u64() > Some(1 << 10),
        "its files and rows count"
    );
    assert_eq!(listed(&home), "j1");
    assert_eq!(home.sh("find $MW_HOME/data -name 'j2*'").stdout, "");
    home.ok(&["daemon", "restart"]);
    assert_eq!(home.start(&[], "true"), "j3");
}

#[test]
fn the_oldest_logs_go_when_all_pass_the_disk_limit() {
    let home = Home::with_config("[jobs]\nmax_disk = '2500 KiB'");
    for _ in 0..4 {
        home.finish(&[], "head -c 1M /dev/zero");
    }
    eventually("the oldest two to go", || listed(&home) == "j4 j3");
}

#[test]
fn ended_jobs_go_when_they_are_old() {
    let home = Home::with_config("[jobs]\nkeep_days = 0");
    home.start(&[], "sleep 300");
    assert_eq!(
        home.ok(&["run", "--wait", "echo", "read in time"]),
        "read in time\n"
    );
    eventually("the ended job to go", || listed(&home) == "j1");
}

#[test]
fn clean_takes_only_the_jobs_that_are_named_or_old_enough() {
    let home = Home::new();
    home.start(&[], "sleep 300");
    for name in ["a", "b", "c"] {
        home.finish(&["--name", name], "true");
    }
    home.fails(
        &["clean", "a", "j1"],
        1,
        "j1 is running, so nothing was removed",
    );
    home.fails(&["clean", "a", "j9"], 1, "there is no job j9");
    home.ok(&["clean", "--older", "1d"]);
    home.ok(&["clean", "b"]);
    assert_eq!(listed(&home), "j1 j4 j2");
    home.ok(&["clean", "--older", "0"]);
    assert_eq!(listed(&home), "j1");
}

#[test]
fn clean_asks_at_a_terminal_before_it_removes_what_an_agent_has_not_heard_of() {
    let home = Home::new();
    let fail = || home.run(&["wait", &home.start_k(&[], "echo why; exit 3")]);
    fail();
    for (answer, is_kept) in [("\r", true), ("y\r", false)] {
        let mut terminal = Terminal::open(&home, "mw clean");
        assert_has!(terminal.read_until("[y/N]"), "j1 ended");
        terminal.type_in(answer);
        assert_eq!(
            (terminal.finish().0, home.run(&["logs", "j1"]).code == 0),
            (0, is_kept)
        );
    }
    assert_has!(home.notice("ended"), "Log: removed", "| why");
    fail();
    home.fails(&["clean"], 0, "j2 ended");
}
