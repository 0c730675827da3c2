//! Opening the database file, and bringing its schema up to date.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite_migration::{M, Migrations};

/// A released migration is never edited. A change of schema is a new file at the end.
pub const MIGRATIONS: &[M] = &[
    M::up(include_str!("migrations/01-jobs.sql")),
    M::up(include_str!("migrations/02-notices.sql")),
    M::up(include_str!("migrations/03-agent.sql")),
    M::up(include_str!("migrations/04-terminal.sql")),
    M::up(include_str!("migrations/05-sandbox.sql")),
    M::up(include_str!("migrations/06-long-work.sql")),
    M::up(include_str!("migrations/07-shown.sql")),
    M::up(include_str!("migrations/08-runs.sql")),
    M::up(include_str!("migrations/09-workspaces.sql")),
    M::up(include_str!("migrations/10-queues.sql")),
    M::up(include_str!("migrations/11-attention.sql")),
    M::up(include_str!("migrations/12-everyday.sql")),
    M::up(include_str!("migrations/13-hosts.sql")),
    M::up(include_str!("migrations/14-timeline.sql")),
];

/// Opens or creates a database. One that needs migrating is backed up first.
pub fn open_and_migrate(
    path: &Path,
    steps: &[M],
) -> Result<Connection, Box<dyn std::error::Error>> {
    // SQLite gives its other files the mode of this one.
    let touch = |path: &Path| {
        std::fs::OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)
            .map(drop)
    };
    touch(path)?;
    let mut db = Connection::open(path)?;
    db.set_prepared_statement_cache_capacity(256);
    // Or SQLite compiles a statement again whenever it is given other values.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // A power cut may cost the last transactions, but cannot damage the database.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;",
    )?;

    let version = known_version(&db, steps)?;
    if (1..steps.len()).contains(&(version as usize)) {
        let backup = path.with_extension(format!("v{version}.db"));
        touch(&backup)?;
        db.backup(rusqlite::MAIN_DB, &backup, None::<fn(_)>)?;
    }
    Migrations::from_slice(steps).to_latest(&mut db)?;
    Ok(db)
}

/// Fails if an existing database could not be opened and migrated. It changes only a copy.
pub fn rehearse(path: &Path, steps: &[M]) -> Result<(), Box<dyn std::error::Error>> {
    if !path.exists() {
        return Ok(());
    }
    let db = Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    db.prepare("SELECT * FROM sqlite_schema")?;
    if (known_version(&db, steps)? as usize) < steps.len() {
        // SQLite keeps a database without a name in a temporary file.
        let mut copy = Connection::open("")?;
        rusqlite::backup::Backup::new(&db, &mut copy)?.step(-1)?;
        Migrations::from_slice(steps).to_latest(&mut copy)?;
    }
    Ok(())
}

fn known_version(db: &Connection, steps: &[M]) -> Result<u32, Box<dyn std::error::Error>> {
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > steps.len() {
        return Err(format!(
            "a newer meanwhile wrote it (schema {version}; this build knows {})",
            steps.len()
        )
        .into());
    }
    Ok(version)
}

#[cfg(test)]
mod tests;
