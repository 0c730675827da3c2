//! `mw up`, `mw down` and `mw env`.

use std::net::TcpListener;

use mw_testkit::{Home, assert_fields, assert_has, await_exit, eventually, id, kill};
use serde_json::{Value, json};

use crate::workspaces::{SERVER, ids, json_in, run_in, two_worktrees};

/// Each entry adds its name to the file `started`, and each service its name to `stopped`.
pub fn shop() -> String {
    let service = |name: &str, line: &str| {
        format!(
            "[services.{name}]\nrun = '''echo {name} >>started; trap 'echo {name} >>stopped; exit' TERM; ({line}) & wait'''\nstop_order = 'parent'"
        )
    };
    let (db, api, worker) = (
        service("db", SERVER),
        service("api", &format!("echo $DB_URL >url; {SERVER}")),
        service("worker", "echo working; sleep 600"),
    );
    format!(
        "{db}\nport = 'auto'\n\
         [tasks.migrate]\nrun = 'echo migrate >>started; curl -sSf --noproxy \"*\" -o /dev/null localhost:$DB_PORT'\nafter = ['db']\n\
         {api}\nport = 'auto'\nafter = ['migrate']\nenv = {{ DB_URL = 'db://localhost:${{DB_PORT}}' }}\nready = {{ http = '/' }}\n\
         {worker}\nafter = ['api']\nready = {{ line = 'working' }}\n"
    )
}

fn home_with(stack: &str) -> Home {
    let home = Home::new();
    home.write("meanwhile.toml", stack);
    home
}

/// The names in a file that the entries write, which is emptied.
fn take(home: &Home, file: &str) -> String {
    let names = home
        .read(file)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    home.write(file, "");
    names
}

fn named<'a>(jobs: &'a Value, name: &str) -> &'a Value {
    jobs.as_array()
        .unwrap()
        .iter()
        .find(|job| job["name"] == name)
        .unwrap()
}

#[test]
fn a_stack_comes_up_in_order_in_two_worktrees_and_goes_down_in_reverse() {
    let home = two_worktrees();
    let mut ports = Vec::new();
    for tree in ["one", "two"] {
        home.write(&format!("{tree}/meanwhile.toml"), &shop());
        let planned = json_in(&home, tree, &["env"]);
        let jobs = json_in(&home, &format!("{tree}/src"), &["up"]);
        assert_eq!(
            take(&home, &format!("{tree}/started")),
            "db migrate api worker"
        );
        assert_fields!(named(&jobs, "api"), {"ready": true, "port": planned["API_PORT"], "workspace": home.work.join(tree)});
        assert_fields!(named(&jobs, "migrate"), {"exit_code": 0, "port": null});
        assert_eq!(
            home.read(&format!("{tree}/url")),
            format!("db://localhost:{}\n", planned["DB_PORT"])
        );
        ports.push(planned);
    }
    assert!(
        ports[0]["DB_PORT"] != ports[1]["DB_PORT"] && ports[0]["API_PORT"] != ports[1]["API_PORT"]
    );
    assert_has!(
        run_in(&home, "two", &["up"]).stdout,
        format!("already running  http://localhost:{}", ports[1]["API_PORT"])
    );

    assert_eq!(
        ids(&json_in(&home, "one", &["down", "migrate"])),
        ["j4", "j3"]
    );
    assert_has!(
        run_in(&home, "one", &["down", "dbb"]).stderr,
        "has no entry \"dbb\"",
        "did you mean `db`?"
    );
    // An entry that is down is still nearer than one that runs in another worktree.
    assert_eq!(json_in(&home, "one", &["show", "api"])["id"], "j3");
    let listed = run_in(&home, "one", &["jobs"]).stdout;
    assert_eq!(
        (
            listed.matches("~/work/two ").count(),
            listed.contains("work/one")
        ),
        (4, false),
        "{listed}"
    );
    home.write("two/meanwhile.toml", "broken");
    json_in(&home, "two", &["down"]);
    assert_eq!(take(&home, "two/stopped"), "worker api db");
    assert_eq!(home.json(&["show", "j1"])["state"], "running");
}

#[test]
fn another_up_restarts_only_what_has_changed() {
    let home = home_with(&shop());
    let first = home.json(&["up"]);
    take(&home, "started");
    home.write(
        "meanwhile.toml",
        &format!("\u{feff}# saved anew\n{}", shop()).replace('\n', "\r\n"),
    );
    assert_eq!(ids(&home.json(&["up", "--conversation", "k"])), ids(&first));
    assert_eq!(take(&home, "started"), "");

    home.write("meanwhile.toml", &(shop() + "env_file = 'worker.env'"));
    for variables in ["A=1", "A=2"] {
        home.write("worker.env", variables);
        home.ok(&["up"]);
        assert_eq!(take(&home, "started"), "worker");
        assert_has!(home.notice("ended"), "(worker)", "the user restarted it");
    }
    home.ok(&["up", "migrate"]);
    assert_eq!(take(&home, "started"), "migrate");

    // Every entry was given the port that has now moved.
    home.ok(&["stop", "db"]);
    let _stranger =
        TcpListener::bind(format!("127.0.0.1:{}", named(&first, "db")["port"])).unwrap();
    assert_has!(home.run(&["up"]).stderr, "another program has taken port");
    assert_eq!(take(&home, "started"), "db migrate api worker");
    assert_eq!(
        home.read("url"),
        format!("db://localhost:{}\n", home.json(&["env"])["DB_PORT"])
    );
}

#[test]
fn a_failure_shows_its_last_lines_and_holds_back_only_its_dependants() {
    for (entry, cause) in [
        (
            "[tasks.bad]\nrun = 'echo boom; exit 3'",
            "exited with code 3",
        ),
        (
            "[services.bad]\nrun = 'echo boom'\nport = 'auto'",
            "without a listener on port",
        ),
    ] {
        let home = home_with(&format!(
            "{entry}\n[services.child]\nrun = 'touch ran'\nafter = 'bad'\n[services.other]\nrun = 'sleep 600'"
        ));
        let ran = home.fails(&["up"], 1, "bad is not up");
        assert_has!(ran.stderr, cause, "│ boom");
        assert_has!(ran.stdout, "it needs bad, which is not up");
        assert!(!home.work.join("ran").exists());
        assert_eq!(home.json(&["show", "other"])["state"], "running");
    }
    let home =
        home_with("[services.slow]\nrun = 'sleep 600'\nready.line = 'never'\ntimeout = '0.1s'");
    home.fails(&["up"], 1, "nothing was stopped");
}

#[test]
fn a_mistake_names_its_line_and_starts_nothing() {
    let home = Home::new();
    home.fails(&["up"], 1, "has no meanwhile.toml and no Procfile");
    home.write("bad.env", "A=1\n'");
    for (line, mistake) in [
        (
            "env.A = '${DB_PROT}'",
            "meanwhile.toml:5: there is no variable $DB_PROT",
        ),
        ("cwd = 'none'", "meanwhile.toml:5: cannot run in \"none\""),
        ("ready.line = '('", "meanwhile.toml:5: "),
        (
            "ready.http = '/'",
            "meanwhile.toml:5: cannot wait for \"/\"",
        ),
        (
            "env_file = 'none'",
            "meanwhile.toml:5: the environment file",
        ),
        ("env_file = 'bad.env'", "bad.env:2: expected NAME=VALUE"),
        (
            "[services.j1]\nrun = 'true'",
            "meanwhile.toml:5: \"j1\" cannot be a job's name",
        ),
        (&"#".repeat(1 << 20), "over the limit of 1 MiB"),
    ] {
        home.write(
            "meanwhile.toml",
            &format!("[services.good]\nrun = 'true'\n[services.bad]\nrun = 'true'\n{line}"),
        );
        home.fails(&["up"], 1, mistake);
    }
    assert_eq!(home.json(&["jobs", "--all"]), json!([]));
}

#[test]
fn a_procfile_gives_each_line_a_port_and_the_variables_of_dot_env() {
    let home = Home::new();
    let lines: String = (1..=20)
        .map(|n| format!("s{n}: echo $GREETING $PORT $S1_PORT; exec sleep 600\r\n"))
        .collect();
    home.write("Procfile", &format!("\u{feff}{lines}"));
    home.write(".env", "GREETING=\"grüß dich\"\r\n");
    let jobs = home.json(&["up"]);
    assert_fields!(jobs[19], {"name": "s20", "ready": true});
    home.await_output(
        "s20",
        &format!("grüß dich {} {}\n", jobs[19]["port"], jobs[0]["port"]),
    );
    // The conversation's own limit of 16 is still free.
    home.start(&[], "true");
}

const GATED: &str = "[tasks.first]\nrun = 'echo first >>started; read <gate'\n\
                     [services.second]\nrun = 'echo second >>started; echo up; sleep 600'\nafter = 'first'\nready.line = 'up'";

fn await_start(home: &Home, name: &str) {
    eventually("an entry to start", || {
        std::fs::read_to_string(home.work.join("started")).is_ok_and(|names| names.contains(name))
    });
}

#[test]
fn an_up_goes_on_without_its_client_and_its_daemon() {
    let home = home_with(GATED);
    let client = home.spawn(&["up"]);
    await_start(&home, "first");
    drop(client);
    home.kill_daemon();
    home.open_gate();
    home.daemon();
    await_start(&home, "second");
    home.ok(&["up"]);
    assert_eq!(take(&home, "started"), "first second");
    assert_eq!(home.sh("ls $MW_HOME/data/plans").stdout, "");
}

#[test]
fn a_crash_at_any_step_starts_each_entry_once() {
    for fail_point in [
        "plan-stored",
        "run-recorded",
        "launch-sent",
        "entry-started",
        "end-applied",
        "end-saved",
    ] {
        let home = home_with(&shop());
        let daemon = home.doom_daemon(fail_point);
        home.ok(&["up"]);
        await_exit(daemon);
        assert_eq!(
            take(&home, "started"),
            "db migrate api worker",
            "{fail_point}"
        );
    }
}

#[test]
fn two_ups_at_once_share_their_jobs() {
    let home = home_with(GATED);
    let clients = ["a", "b"].map(|key| home.spawn(&["up", "--json", "--conversation", key]));
    eventually("both plans", || {
        home.sh("ls $MW_HOME/data/plans").stdout.lines().count() == 2
    });
    home.open_gate();
    for client in clients {
        assert_eq!(
            ids(&serde_json::from_str(&client.finish().stdout).unwrap()),
            ["j1", "j2"]
        );
    }
    assert_eq!(take(&home, "started"), "first second");
}

#[test]
fn a_down_ends_an_up_that_is_under_way() {
    let home = home_with(GATED);
    let client = home.spawn(&["up"]);
    await_start(&home, "first");
    home.ok(&["down"]);
    let ran = client.finish();
    assert_eq!(ran.code, 1);
    assert_has!(ran.stdout, "the stack was taken down");
    assert_eq!(take(&home, "started"), "first");
}

#[test]
fn a_lost_stack_comes_back_in_order_on_its_ports() {
    let home = home_with(&shop());
    let before = home.json(&["up"]);
    // So that the oldest job is not the first one that is needed.
    home.ok(&["restart", "db"]);
    for name in ["api", "worker", "db"] {
        kill(home.keeper(name));
        home.run(&["wait", name]);
    }
    take(&home, "started");
    let after = home.json(&["restart", "--lost"]);
    assert_eq!(take(&home, "started"), "db api worker");
    assert_eq!(named(&after, "api")["port"], named(&before, "api")["port"]);
    assert_eq!(
        id(named(&home.json(&["up"]), "api")),
        id(named(&after, "api"))
    );
}

#[test]
fn a_stack_is_not_split_between_the_sandbox_and_the_machine() {
    let home = home_with("[services.a]\nrun = 'sleep 600'\n[services.b]\nrun = 'sleep 600'");
    home.ok(&["up", "--sandbox", "a"]);
    home.ok(&["up", "a"]);
    home.fails(&["up"], 1, "j1 (a) runs in the sandbox");
    home.ok(&["down"]);
    home.ok(&["up"]);
    home.fails(&["up", "--sandbox"], 1, "runs outside the sandbox");
}

#[test]
fn a_step_that_was_cancelled_stays_so_after_a_crash() {
    let home = home_with(&format!(
        "{GATED}\n[services.third]\nrun = 'echo third >>started; sleep 600'\nafter = 'first'"
    ));
    let client = home.spawn(&["up"]);
    await_start(&home, "first");
    home.ok(&["down", "third"]);
    // An agent that has joined nothing cancels nothing.
    home.ok(&["down", "second", "--conversation", "k"]);
    home.kill_daemon();
    home.open_gate();
    assert_eq!(client.finish().code, 1);
    assert_eq!(take(&home, "started"), "first second");
}

#[test]
fn an_up_waits_for_a_down_that_is_under_way() {
    let home = home_with(
        "[services.a]\nrun = 'sleep 600'\nstop_command = 'test -e once || { touch once; echo stopping; read <gate; }'",
    );
    home.ok(&["up"]);
    let down = home.spawn(&["down"]);
    home.await_output("a", "stopping");
    let up = home.spawn(&["up", "--json"]);
    up.await_request();
    home.open_gate();
    assert_eq!(down.finish().code, 0);
    assert_eq!(
        ids(&serde_json::from_str(&up.finish().stdout).unwrap()),
        ["j2"]
    );
}

#[test]
fn a_restart_takes_up_a_port_that_has_moved_and_a_changed_variable() {
    let home = home_with(&format!(
        "env_file = '.env'\nenv.COPY = 'copy of $SECRET'\n{}",
        shop().replace("$DB_URL", "$DB_URL $COPY")
    ));
    home.write(".env", "SECRET=hunter2");
    let first = home.json(&["up"]);
    assert_eq!(home.sh("grep -rl hunter2 $MW_HOME").stdout, "");
    home.ok(&["down"]);
    let _stranger =
        TcpListener::bind(format!("127.0.0.1:{}", named(&first, "db")["port"])).unwrap();
    home.write(".env", "SECRET=new");
    let db = &home.json(&["restart", "db", "api"])[0];
    assert_eq!(
        home.read("url"),
        format!("db://localhost:{} copy of new\n", db["port"])
    );
}

#[test]
fn an_entry_has_its_own_limits_and_a_bad_one_is_refused_with_its_line() {
    let home = Home::new();
    home.write(
        "meanwhile.toml",
        "[services.db]\nrun = 'sleep 300'\nmemory = '1G'\npids = 50\nnotify = true\nstall = '5m'",
    );
    home.ok(&["up"]);
    let job = home.json(&["show", "db"]);
    assert_fields!(job, {"notify": true});
    assert_fields!(job["limits"], {"memory_bytes": 1 << 30, "pids": 50});
    for bad in ["memory = 'much'", "cpus = -1.0"] {
        home.write(
            "meanwhile.toml",
            &format!("[services.db]\nrun = 'sleep 300'\n{bad}"),
        );
        assert_has!(home.run(&["up"]).stderr, "meanwhile.toml:");
    }
    assert_fields!(home.json(&["show", "db"]), {"id": "j1", "state": "running"});
}
