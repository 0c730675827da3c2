//! Jobs on another machine are started, read, steered and ended like those here.

use mw_testkit::{Agent, Far, Home, Mcp, assert_fields, assert_has, eventually};
use serde_json::json;

#[test]
fn a_job_gets_the_hosts_login_and_only_the_variables_that_were_named() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    let ran = home.sh(r#"LOCAL=secret mw run --wait --host big --env 'A=b c' -c 'echo "$PWD $FROM_PROFILE ${LOCAL-none} $A"; exit 7'"#);
    assert_eq!(
        (ran.code, ran.stdout),
        (7, format!("{} yes none b c\n", far.home.base().display()))
    );
    assert_fields!(home.json(&["show", "j1"]), {"host": "big", "cwd": far.home.base(), "exit_code": 7, "unreachable_since": null});
    assert_has!(home.ok(&["show", "j1"]), "big:/");

    let odd = "$(touch made) 'a\" \\ \n*";
    assert_eq!(
        home.ok(&[
            "run", "--wait", "--host", "big", "--cwd", "~/work", "--", "printf", "%s", odd
        ]),
        odd
    );
    assert!(!far.home.work.join("made").exists());
}

#[test]
fn what_the_host_refuses_comes_back_in_its_words_and_leaves_no_job() {
    let home = Home::new();
    let _far = Far::added_to(&home, &[]);
    home.fails(
        &["run", "--host", "big", "--", "no-such-program"],
        1,
        "on big: cannot run",
    );
    home.fails(
        &["run", "--host", "big", "--cwd", "nowhere", "true"],
        1,
        "nowhere",
    );
    home.fails(
        &["run", "--host", "big", "--sync", "true"],
        1,
        "git does not list",
    );
    home.fails(
        &["run", "--host", "big", "--retry", "2", "true"],
        1,
        "retries",
    );
    home.fails(&["run", "--host", "bog", "true"], 1, "the hosts are big");
    assert_eq!(home.json(&["jobs", "--all"]), json!([]));
}

#[test]
fn it_is_read_paused_given_more_time_and_stopped_from_here() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    let id = &home.start(
        &["--host", "big", "--cwd", far.work(), "--limit", "10m"],
        "echo one; read <gate; echo two; sleep 600",
    );
    home.await_output(id, "one\n");
    let waiter = home.spawn(&["wait", id, "--line", "^two"]);
    far.home.open_gate();
    assert_eq!(waiter.finish().code, 0);

    assert_eq!(home.json(&["pause", id])[0]["paused"], true);
    assert_eq!(home.json(&["unpause", id])[0]["paused"], false);
    home.ok(&["limit", id, "2h"]);
    assert_has!(home.ok(&["show", id]), "2h", "sleep 600");
    assert_fields!(home.json(&["stop", id])[0], {"state": "stopped", "stopped_by": "user"});
    assert_eq!(far.home.job_processes(), []);

    let again = home.json(&["restart", id]);
    assert_fields!(again, {"id": "j2", "host": "big", "state": "running"});
    home.ok(&["signal", "j2", "KILL"]);
    assert_eq!(home.run(&["wait", "j2"]).code, 137);
}

#[test]
fn its_terminal_takes_input() {
    let home = Home::new();
    let _far = Far::added_to(&home, &[]);
    let id = &home.start(
        &["--host", "big", "--tty"],
        "read -p 'Name? ' name; echo hello $name",
    );
    eventually("its question", || {
        home.json(&["show", id])["waiting_for_input"] == true
    });
    home.ok(&["send", id, "far"]);
    home.ok(&["wait", id]);
    assert_has!(home.log(id), "hello far");
}

#[test]
fn it_waits_in_the_hosts_queue_and_for_jobs_here() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    far.home.start(&["--queue", "gpu"], "read <gate");
    let queued = home.json(&["run", "--host", "big", "--queue", "gpu", "echo", "ran"]);
    assert_fields!(queued, {"state": "queued", "started_at": null, "waiting_for": "it waits in the queue \"gpu\" on big"});
    let given_up = home.start(&["--host", "big", "--queue", "gpu"], "echo never");
    assert_fields!(home.json(&["stop", &given_up])[0], {"state": "stopped", "started_at": null});
    let next = home.start(&["--host", "big", "--after", "j1"], "echo next");
    far.home.open_gate();
    home.ok(&["wait", "j1", &next]);
    assert_eq!(home.log("j1") + &home.log(&next), "ran\nnext\n");
}

#[test]
fn a_flood_arrives_as_the_same_head_and_tail() {
    let home = Home::new();
    let mut far = Far::added_to(&home, &[]);
    let id = &home.start(
        &["--host", "big", "--cwd", far.work()],
        "echo first; read <gate; seq 4000000",
    );
    home.await_output(id, "first\n");
    far.cut_the_link();
    far.home.open_gate();
    let there = far.home.json(&["wait", "j1"]);
    far.mend_the_link();
    home.ok(&["hosts"]);
    let here = home.json(&["wait", id]);
    let log = |job: &serde_json::Value| {
        std::fs::read(
            job["jobs"][0]["log"]
                .as_str()
                .or(job[0]["log"].as_str())
                .unwrap(),
        )
        .unwrap()
    };
    assert!(log(&here).len() < 10 << 20 && log(&here) == log(&there));
}

#[test]
fn an_agent_needs_leave_and_works_in_a_copy_and_hears_once() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    home.sh("git init -q; echo 42 >input");
    let mut mcp = Mcp::connect(&home, &["--conversation", "k"]);
    let start = json!({"command": "mkdir out; cp input out/a; cp input out/.hidden; echo found it", "host": "big", "fetch": ["out"]});
    assert_has!(
        mcp.error("job_start", start.clone()),
        "agents may not use the host big",
        "--agents"
    );
    home.fails(
        &["--conversation", "k", "hosts", "add", "big", "--agents"],
        1,
        "only the user",
    );

    home.ok(&[
        "hosts",
        "add",
        "big",
        "--agents",
        "--ssh-config",
        &far.ssh_config(),
    ]);
    assert_has!(mcp.text("job_start", start), "big:/");
    assert_has!(home.notice("ended"), "found it");
    assert_eq!(home.notices(&[]), [] as [serde_json::Value; 0]);
    assert_eq!(home.read("out/a"), "42\n");
    assert!(!home.work.join("out/.hidden").exists());
    assert!(home.json(&["show", "j1"])["deadline"].is_string());
}

#[test]
fn a_sandboxed_agent_is_sandboxed_there_too() {
    let home = Home::new();
    let far = Far::added_to(&home, &["--agents"]);
    home.sh("git init -q; echo TOKEN=dummy >.env");
    let mut mcp = Mcp::connect(&home, &["--sandbox"]);
    home.write(
        "try.sh",
        &format!(
            "touch inside && echo wrote; touch {}/outside; cat .env",
            far.work()
        ),
    );
    let result = mcp.text(
        "job_start",
        json!({"command": "sh try.sh", "host": "big", "wait_seconds": 40}),
    );
    assert!(
        result.contains("wrote") && !result.contains("dummy"),
        "{result}"
    );
    assert!(!far.home.work.join("outside").exists());
}

#[test]
fn our_agents_line_is_judged_as_the_host_will_run_it() {
    let agent = Agent::new(
        "[permissions]\nquestion_timeout = 0\nrules = [{ effect = 'allow', job = 'echo' }]\n",
    );
    let _far = Far::added_to(&agent.home, &["--agents"]);
    agent.home.sh("git init -q; mkdir build");
    let shell = |arguments| ("shell", arguments);
    let results = agent.turn(&[
        shell(json!({"command": "export OUT=build"})),
        shell(json!({"command": "echo >\"$OUT\"/file", "host": "big"})),
        shell(json!({"command": "echo >{}", "each": ["build/file", "../outside"]})),
        shell(json!({"command": "echo", "slurm": true, "sbatch": "--error=../outside"})),
        shell(json!({"command": "echo >\"$OUT\"/file", "background": true})),
        ("job_wait", json!({"id": "j1"})),
        shell(json!({"command": "echo {} >build.log", "each": ["a", "b"], "host": "big"})),
        ("job_wait", json!({"id": "j2"})),
    ]);
    assert!(
        results[1..4]
            .iter()
            .all(|result| result.contains("needs the user's permission")),
        "{results:?}"
    );
    assert_has!(results[4..].concat(), "Started j1", "2 succeeded", "big:j3");
}

#[test]
fn the_user_can_run_mw_on_a_host_and_an_agent_cannot() {
    let (home, far) = (Home::new(), Far::without_programs());
    home.ok(&[
        "hosts",
        "add",
        "big",
        "--yes",
        "--ssh-config",
        &far.ssh_config(),
    ]);
    let odd = "it's $(x) \\ *";
    assert_eq!(
        home.ok(&["hosts", "exec", "big", "run", "--wait", "printf", "%s", odd]),
        odd
    );
    let id = &home.start_k(&[], "mw hosts exec big run true");
    assert_eq!(home.run(&["wait", id]).code, 1);
    assert_has!(home.log(id), "may only read");
}
