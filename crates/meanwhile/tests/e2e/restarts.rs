//! Which conversation a new job belongs to, and that nothing is stopped or started in vain.

use mw_client::Connection;
use mw_protocol::request::{Caller, Start};
use mw_protocol::{Command, JobSpec, RequestId};
use mw_sys::socket;
use mw_testkit::{Home, Terminal, id};
use mw_testkit::{assert_fields, assert_has};

#[test]
fn an_mw_inside_a_job_acts_for_that_jobs_conversation() {
    let home = Home::new();
    home.finish(&["--name", "build"], "true");
    let script = "mw run -n build -c 'read <gate; exit 3'
        mw run -n deploy -c 'mw run -n inner true; mw wait build && touch deployed'
        mw new; echo >gate; mw wait deploy; echo status $?";
    assert_has!(Terminal::open(&home, script).finish().1, "status 3");
    assert!(!home.work.join("deployed").exists());
    let conversation = |name| home.json(&["show", name])["conversation"].take();
    assert_eq!(conversation("inner"), conversation("deploy"));
}

#[test]
fn a_job_of_a_closed_conversation_restarts_in_the_open_one() {
    let home = Home::new();
    home.start(&["--name", "web"], "sleep 300");
    home.ok(&["new"]);
    home.ok(&["restart", "j1"]);
    assert_fields!(home.json(&["jobs"])[0], {"id": "j2", "state": "running"});
    assert_eq!(id(&home.json(&["stop", "web"])[0]), "j2");
}

#[test]
fn a_restart_that_is_sure_to_fail_stops_nothing() {
    let home = Home::new();
    home.start(&["--name", "web"], "sleep 300");
    home.start(&[], "sleep 300");
    for limit in ["max_running", "max_running_daemon"] {
        home.configure(&format!("[jobs]\n{limit} = 1\n"));
        home.fails(&["restart", "j1"], 1, limit);
    }
    home.configure("");
    home.ok(&["new"]);
    home.start(&["--name", "web"], "sleep 301");
    home.fails(&["restart", "j1"], 1, "has that name already");
    assert_fields!(home.json(&["show", "j1"]), {"state": "running"});
    home.configure("[jobs]\nmax_running = 1\n");
    home.ok(&["restart", "web"]);
}

#[test]
fn a_repeated_start_that_found_its_namesake_starts_nothing_once_that_has_ended() {
    let home = Home::new();
    home.start_k(&["--name", "build"], "read <gate");
    let process_env = mw_sys::process::own_env(home.work.clone().into());
    let spec = JobSpec {
        name: Some("build".into()),
        ..JobSpec::new(Command::Line("read <gate".into()), process_env)
    };
    let start = Start {
        request_id: RequestId::fresh(),
        spec,
        lingers: false,
    };
    let send = || {
        let link = home.root.join("data/daemon.sock");
        let caller = Caller::Agent {
            name: "k".into(),
            key: "k".into(),
            cwd: None,
        };
        let started = Connection::new(socket::connect(&link).unwrap())
            .call(&caller, &start)
            .unwrap();
        (started.job.id.to_string(), started.already_running)
    };
    assert_eq!(send(), ("j1".into(), true));
    home.open_gate();
    home.ok(&["wait", "j1"]);
    home.ok(&["daemon", "restart"]);
    assert_eq!(send(), ("j1".into(), true));
}
