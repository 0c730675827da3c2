//! Jobs with a terminal.

use mw_testkit::{Home, Mcp, Terminal, eventually, id};
use mw_testkit::{assert_fields, assert_has};
use serde_json::json;

#[test]
fn a_question_raises_a_notice_and_send_answers_it() {
    let home = Home::new();
    let job = home.start_k(&["--tty"], "read -p 'Go? ' a </dev/tty; echo \"got $a\"");
    assert_has!(home.notice("input"), "waiting for input", "| Go? \n");
    assert_has!(home.ok(&["jobs", "--all"]), "needs input");
    home.ok(&["send", &job, "ye", "--no-newline"]);
    home.ok(&["send", &job, "s"]);
    home.ok(&["wait", &job]);
    assert_has!(home.notice("ended"), "| got yes\n");
    home.fails(&["send", &job, "more"], 1, "too late");
    home.fails(
        &["send", &home.start(&[], "sleep 300"), "x"],
        1,
        "has no terminal",
    );
}

#[test]
fn every_way_of_waiting_for_the_terminal_is_seen_without_any_text() {
    let home = Home::new();
    for wait in [
        "sys.stdin.read()",
        "select.select([0], [], [])",
        "p = select.poll(); p.register(0, select.POLLIN); p.poll()",
        "e = select.epoll(); e.register(0, select.EPOLLIN); e.poll()",
        "threading.Thread(target=sys.stdin.read).start()",
    ] {
        home.start_k(
            &["--tty"],
            &format!("python3 -c 'import select, sys, threading; {wait}'"),
        );
        home.notice("input");
    }
}

#[test]
fn text_that_looks_like_a_question_proves_nothing() {
    let home = Home::new();
    let line = "printf 'Continue? [y/N] '; sleep 0.3 | cat; python3 -c 'import select; select.select([], [], [], 0.3)'";
    let follower = home.spawn(&["notices", "--wait", "60", "--json", "--conversation", "k"]);
    home.start_k(&["--tty"], line);
    assert_has!(follower.finish().stdout, r#""kind":"ended""#);
}

#[test]
fn a_secret_is_recognised_and_stored_nowhere() {
    let home = Home::new();
    let job = home.start_k(&["--tty"], "read -sp 'Password: ' word; echo ${#word}");
    assert_has!(home.notice("input"), "asks for a secret", "mw attach j1");
    home.sh(&format!("echo dummy-hunter2 | mw send {job} -"));
    home.ok(&["wait", &job]);
    assert_eq!(home.log(&job), "Password: 13\n");
    assert_eq!(home.sh("grep -rl dummy-hunter2 $MW_HOME").stdout, "");
}

#[test]
fn a_line_longer_than_the_terminal_takes_is_refused() {
    let home = Home::new();
    let job = home.start(&["--tty"], "cat");
    home.fails(&["send", &job, &"x".repeat(5000)], 1, "at most 4095 bytes");
}

#[test]
fn git_log_ends_without_a_pager() {
    let home = Home::new();
    home.sh("git init -q; for i in $(seq 200); do git -c user.name=t -c user.email=t@example.invalid commit -qm c$i --allow-empty; done
             git config core.pager 'sleep 300'");
    let job = home.finish(&["--tty", "--limit", "60"], "git log");
    assert_fields!(job, {"exit_code": 0, "tty": true});
    assert_has!(home.log(id(&job)), "    c200\n", "    c1\n");
}

#[test]
fn python_is_driven_to_its_end_through_the_tools() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    let start = json!({"command": "python3 -qi", "tty": true, "wait_seconds": 60});
    assert_has!(
        mcp.text("job_start", start),
        "waiting for input",
        "| >>> \n"
    );
    let mut enter = |text: &str, reply: &str| {
        let mut seen = mcp.text("job_input", json!({"id": "j1", "text": text}));
        // Only on a very slow machine does the reply miss the result of its input.
        while !seen.contains(reply) {
            seen += &mcp.text("job_output", json!({"id": "j1"}));
        }
    };
    enter("6 * 7", "42\n");
    enter("def twice(x):\n  return 2 * x\n\ntwice(50)", "100\n");
    enter("\u{4}", "exited with code 0");
    assert!(!mcp.text("job_list", json!({})).contains("notice"));
}

#[test]
fn a_program_that_asks_is_driven_to_its_end_through_the_tools() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    home.write("file", "");
    mcp.text(
        "job_start",
        json!({"command": "read <gate; read -p 'Which? ' name; rm -i \"$name\"", "tty": true}),
    );
    home.open_gate();
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"], "timeout_seconds": 600})),
        "waiting for input",
        "| Which? "
    );
    mcp.text("job_input", json!({"id": "j1", "text": "file"}));
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"]})),
        "remove regular empty file"
    );
    mcp.text("job_input", json!({"id": "j1", "text": "y"}));
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"]})),
        "exited with code 0"
    );
    assert!(!home.work.join("file").exists());
}

#[test]
fn a_program_that_only_listens_for_keys_can_be_waited_for() {
    let home = Home::new();
    let mut mcp = Mcp::connect(&home, &[]);
    let listens = "python3 -c 'import select; select.select([0], [], [])'";
    assert_has!(
        mcp.text(
            "job_start",
            json!({"command": listens, "tty": true, "wait_seconds": 60})
        ),
        "waiting for input"
    );
    assert_has!(
        mcp.text("job_wait", json!({"ids": ["j1"], "timeout_seconds": 0.1})),
        "timed out"
    );
    let asks = json!({"command": "read -p 'Install? '", "tty": true, "ready": {"line": "up"}, "wait_seconds": 600});
    assert_has!(
        mcp.text("job_start", asks),
        "waiting for input",
        "| Install? "
    );
}

const FULL_SCREEN: &str = r#"
import curses
def main(screen):
    key = "none"
    while key != "q":
        screen.erase()
        screen.addstr(2, 4, f"size {screen.getmaxyx()}")
        screen.addstr(0, 0, f"key {key}")
        screen.redrawwin()
        key = screen.getkey()
curses.wrapper(main)
print("left")
"#;

#[test]
fn a_full_screen_program_is_read_as_its_screen() {
    let home = Home::new();
    home.write("app.py", FULL_SCREEN);
    let job = home.start_k(&["--tty"], "python3 app.py; sleep 300");
    home.notice("input");
    assert_eq!(home.ok(&["logs", &job]), "key none\n\n    size (40, 120)\n");
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    mcp.text("job_input", json!({"id": job, "text": "x", "enter": false}));
    eventually("the redraw", || home.ok(&["logs", &job]).contains("key x"));
    assert_has!(
        mcp.text("job_output", json!({"id": job, "tail": 1})),
        "| key x\n| \n|     size (40, 120)\n"
    );
    home.ok(&["send", &job, "q", "--no-newline"]);
    home.await_output(&job, "left");
    assert_eq!(home.json(&["logs", &job])["screen"], false);
}

#[test]
fn a_cursor_query_is_answered() {
    let home = Home::new();
    let job = home.finish(
        &["--tty", "--limit", "60"],
        r"stty -echo; printf 'ab\e[6n'; read -rd R reply; echo ${reply#*[}",
    );
    assert_eq!(home.log(id(&job)), "ab1;3\n");
}

#[test]
fn attach_shows_the_screen_passes_keys_and_sizes_and_detaches() {
    let home = Home::new();
    home.write("app.py", FULL_SCREEN);
    let job = home.start_k(&["--tty"], "python3 app.py; exit 6");
    home.notice("input");
    let mut terminal = Terminal::open(
        &home,
        "before=$(stty -g); mw attach j1; echo code $?; [ $before = $(stty -g) ] && echo restored",
    );
    terminal.read_until("key none");
    terminal.read_until("(30, 100)");
    terminal.resize(70, 20);
    terminal.read_until("(20, 70)");
    home.kill_daemon();
    terminal.type_in("z");
    terminal.read_until("key z");
    terminal.type_in("\x1d");
    assert_has!(
        terminal.finish().1,
        "\x1b[?1049l",
        "Detached",
        "code 0",
        "restored"
    );

    let mut terminal = Terminal::open(&home, "mw attach j1");
    terminal.read_until("size");
    terminal.type_in("q");
    assert_eq!(terminal.finish().0, 6);
    home.fails(&["attach", &job], 1, "needs a terminal");
}
