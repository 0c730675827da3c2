//! Jobs on a real Slurm. Each test has a cluster of its own, and waits for a few looks at its queue.

use mw_testkit::{Cluster, Far, Home, assert_fields, assert_has, await_exit, eventually};
use serde_json::{Value, json};

fn await_state(home: &Home, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("Slurm's news", || holds(&home.json(&["show", id])));
    home.json(&["show", id])
}

fn has_no_files_left(home: &Home) -> bool {
    std::fs::read_dir(home.base().join(".meanwhile-slurm"))
        .unwrap()
        .next()
        .is_none()
}

#[test]
fn a_batch_job_is_submitted_once_and_gives_its_log_its_lines_and_its_code() {
    let mut home = Home::new();
    let cluster = Cluster::serving(&mut home);
    home.fails(
        &["run", "--slurm", "--sbatch=--partition=nope", "true"],
        1,
        "nvalid partition",
    );
    home.fails(
        &["run", "--slurm", "--tty", "true"],
        1,
        "cannot have a terminal",
    );
    for option in ["-Mother", "--arr=0-3", "--wait"] {
        home.fails(
            &["run", "--slurm", "--sbatch", option, "true"],
            1,
            "cannot be passed",
        );
    }
    assert_has!(
        home.sh("PATH=/nowhere $(command -v mw) run --slurm true")
            .stderr,
        "no `sbatch`"
    );
    assert_eq!(home.json(&["jobs", "--all"]), json!([]));

    let doomed = home.doom_daemon("batch-submitted");
    let line =
        "echo ran >>count; echo \"$A in $SLURM_CPUS_PER_TASK of $SLURM_MEM_PER_NODE\"; exit 3";
    let id = &home.start_k(
        &[
            "--slurm", "--cpus", "2", "--memory", "300M", "--env", "A=b", "--watch", "^b in",
        ],
        line,
    );
    await_exit(doomed);
    let job = await_state(&home, id, |job| job["state"] == "exited");
    assert_fields!(job, {"exit_code": 3, "slurm_job_id": "1", "node": "n1"});
    assert_eq!(
        (home.log(id), home.read("count")),
        ("b in 2 of 300\n".to_owned(), "ran\n".to_owned())
    );
    assert_eq!(
        Vec::from_iter(
            home.notices(&[])
                .iter()
                .map(|notice| notice["kind"].clone())
        ),
        ["lines", "ended"]
    );
    assert_eq!(cluster.calls_of("sbatch").len(), 2);
    eventually("its files to go", || has_no_files_left(&home));
}

#[test]
fn each_way_that_slurm_ends_a_job_is_named() {
    let mut home = Home::new();
    let _cluster = Cluster::serving(&mut home);
    let on = |options: &str| home.start(&["--slurm", "--sbatch", options], "sleep 600");
    let (cancelled, stopped, lost, held) = (on("-w n1"), on("-w n1"), on("-w n2"), on("--hold"));
    let missing = home.ok(&["run", "--slurm", "no-such-program"]);
    let running = [&cancelled, &stopped, &lost]
        .map(|id| await_state(&home, id, |job| job["state"] == "running"));
    assert_has!(
        home.json(&["show", &held])["waiting_for"].to_string(),
        "JobHeld"
    );
    home.fails(&["pause", &stopped], 1, "runs on Slurm");

    home.sh(&format!(
        "scancel {}; scontrol update nodename=n2 state=down reason=test",
        running[0]["slurm_job_id"]
    ));
    let ours = home.json(&["stop", &stopped, &held]);
    assert_fields!(ours[0], {"stopped_by": "user", "stop_reason": null});
    assert_fields!(ours[1], {"stopped_by": "user", "started_at": null});
    let told = |id: &str| {
        home.run(&["wait", id]);
        home.ok(&["show", id])
    };
    assert_has!(told(&cancelled), "scancel");
    assert_has!(told(&lost), "its node failed");
    assert_has!(told(missing.trim()), "failed to start", "no-such-program");
    assert_eq!(
        home.sh("squeue --noheader --states=pending,running").stdout,
        ""
    );
}

#[test]
fn a_set_goes_through_a_host_as_one_array() {
    let (home, mut login_node) = (Home::new(), Home::new());
    let cluster = Cluster::serving(&mut login_node);
    let far = Far::without_programs();
    std::fs::write(far.file(".profile"), format!("PATH={}", cluster.path())).unwrap();
    home.ok(&[
        "hosts",
        "add",
        "big",
        "--agents",
        "--ssh-config",
        &far.ssh_config(),
    ]);
    home.sh("git init -q; printf '%s\\n' 1 'a b' bad 4 5 6 >lines");
    let id = &home.start_k(
        &[
            "--host", "big", "--sync", "--fetch", "out", "--slurm", "--each", "lines",
        ],
        "mkdir -p out; touch out/{}; [ {} != bad ]",
    );
    assert_has!(
        home.notice("ended"),
        "5 succeeded and 1 did not",
        "3/6 FAILED \"bad\""
    );
    assert_fields!(home.json(&["show", id]), {"exit_code": 1, "host": "big"});
    assert!(
        home.json(&["show", id])["slurm_job_id"].is_string() && home.work.join("out/a b").exists()
    );
    // One is the rehearsal.
    assert_eq!(cluster.calls_of("sbatch").len(), 2);
    assert!(
        cluster
            .calls_of("squeue")
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= 5.0)
    );
}
