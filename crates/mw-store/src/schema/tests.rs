//! Opening databases of other versions.

use std::path::Path;

use mw_config::Roots;
use mw_protocol::{CallId, ConversationId, Exit, JobId, WorkId};
use mw_sys::clock::Clock;
use rusqlite::Connection;
use rusqlite_migration::M;

use super::{MIGRATIONS, open_and_migrate};
use crate::handle::Store;
use crate::record::{EndCause, Place, Role, RunState};

#[test]
fn an_older_database_is_backed_up_and_a_newer_one_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("test.db");
    let steps = [
        M::up("CREATE TABLE t (a); INSERT INTO t VALUES (1);"),
        M::up("UPDATE t SET a = 2;"),
    ];
    let a = |db: Connection| {
        db.query_row("SELECT a FROM t", [], |row| row.get::<_, i64>(0))
            .unwrap()
    };

    assert_eq!(a(open_and_migrate(&path, &steps[..1]).unwrap()), 1);
    assert_eq!(a(open_and_migrate(&path, &steps).unwrap()), 2);
    assert_eq!(
        a(Connection::open(dir.path().join("test.v1.db")).unwrap()),
        1
    );

    let error = open_and_migrate(&path, &steps[..1])
        .unwrap_err()
        .to_string();
    assert!(error.contains("a newer meanwhile"), "{error}");
    assert_eq!(a(Connection::open(&path).unwrap()), 2);
}

/// A database as 0.1.0 left it, opened by this build.
fn migrated(home: &Path, rows: &str) -> Store {
    let roots = Roots::under(home).unwrap();
    roots.data.prepare().unwrap();
    let old = open_and_migrate(&roots.database(), &MIGRATIONS[..6]).unwrap();
    old.execute_batch(rows).unwrap();
    drop(old);
    Store::open(&roots, Clock::system()).unwrap()
}

const JOBS_AND_CALLS: &str = r#"
    INSERT INTO conversations (id, key) VALUES (1, 'k');
    INSERT INTO conversations (id, key, parent, job) VALUES (2, 'subagent', 1, 3);
    WITH given (id, born_as, kind, keeper, pid, ended_at, state) AS (VALUES
        (1, NULL, 'job', '0-18446744073709551615-00000000', 11, 9, '{"state":"exited","exit_code":3}'),
        (2, -7, 'job', '12-1-0000000a', 22, NULL, '{"state":"running"}'),
        (3, NULL, 'job', '13-1-0000000a', NULL, NULL, '{"state":"running"}'),
        (4, NULL, 'service', '14-1-0000000a', 44, NULL, '{"state":"running"}'),
        (5, NULL, 'job', '15-1-0000000a', 55, 9, '{"state":"unknown"}'),
        (-9, NULL, 'job', '19-1-0000000a', 99, NULL, '{"state":"running"}'))
    INSERT INTO jobs (id, born_as, kind, keeper, pid, ended_at, state, conversation, request_id, command, cwd,
                      lifetime, started_by, keepers_dir, started_at, journal_offset)
    SELECT *, 1, 'r' || id, 'line ' || id, '/', 'daemon', 'agent', x'2f', 5, 100 + id FROM given;
    DELETE FROM jobs WHERE id = 5;
    INSERT INTO cursors VALUES (2, 1, 20), (-9, 1, 90);
"#;

#[test]
fn each_kind_of_row_of_the_first_release_becomes_a_job_or_a_call_with_its_run() {
    let home = tempfile::tempdir().unwrap();
    let store = migrated(home.path(), JOBS_AND_CALLS);
    let record = |id: &str| {
        store
            .read(|db| db.record(id.parse().unwrap()))
            .unwrap()
            .unwrap()
    };
    let role = |id| record(id).job().unwrap().role;

    let ended = record("j1");
    assert_eq!(ended.end().unwrap().cause, EndCause::Exited(Exit::Code(3)));
    let Place::Local(place) = ended.run.place else {
        panic!("it ran here")
    };
    assert_eq!(place.keeper, None);

    let moved = record("j2");
    assert_eq!(
        (moved.run.began_as, moved.run.journal_offset),
        (CallId(7).into(), 102)
    );
    assert_eq!(store.read(|db| db.record(CallId(7).into())), Ok(None));

    assert_eq!(record("j3").run.state, RunState::Starting);
    assert_eq!(
        ["j2", "j3", "j4"].map(role),
        [
            Role::Command,
            Role::Subagent(ConversationId(2)),
            Role::Service
        ]
    );

    let call = record("shell-9");
    assert_eq!(
        (call.job(), call.work.command(), call.run.pid),
        (None, "line -9", Some(99))
    );
    assert!(call.log.ends_with("scratch/c1/jobs/shell-9.out"));

    let ids = |records: Vec<crate::record::Record>| {
        Vec::from_iter(records.iter().map(|record| record.id().to_string()))
    };
    assert_eq!(ids(store.read(|db| db.all_jobs()).unwrap()).len(), 4);
    let mut unfinished = ids(store.read(|db| db.unfinished()).unwrap());
    unfinished.sort();
    assert_eq!(unfinished, ["j2", "j3", "j4", "shell-9"]);
}

#[test]
fn read_positions_and_used_ids_outlast_the_migration() {
    let home = tempfile::tempdir().unwrap();
    let store = migrated(home.path(), JOBS_AND_CALLS);
    let cursor = |id: WorkId| store.read(|db| db.cursor(id, ConversationId(1))).unwrap();
    assert_eq!(
        [JobId(2).into(), CallId(9).into(), JobId(1).into()].map(cursor),
        [20, 90, 0]
    );
    assert_eq!(
        store.read(|db| db.latest_call(ConversationId(1))),
        Ok(Some(CallId(9).into()))
    );
    assert_eq!(store.write(|db| db.take_job_id()), Ok(JobId(6)));
}

#[test]
fn the_first_job_is_j1_whether_or_not_there_were_calls() {
    let only_a_call = "INSERT INTO conversations (id, key) VALUES (1, 'k');
        INSERT INTO jobs (id, kind, keeper, state, conversation, request_id, command, cwd, lifetime, started_by, keepers_dir, started_at)
        VALUES (-4, 'job', '1-1-0000000a', '{}', 1, 'r', 'ls', '/', 'conversation', 'agent', x'2f', 5)";
    for rows in ["", only_a_call] {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(
            migrated(home.path(), rows).write(|db| db.take_job_id()),
            Ok(JobId(1))
        );
    }
}
