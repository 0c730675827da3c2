//! The handle on the database, and its transactions.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use mw_config::Roots;
use mw_protocol::{EntryId, Error};
use mw_sys::clock::Clock;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params};

use crate::column::{Column, Row};
use crate::damage::{Damage, START_AFRESH};
use crate::schema::{self, MIGRATIONS, open_and_migrate};

/// SQLite's limit, less the endings of its other files.
const MAX_PATH_BYTES: usize = 504;

/// A handle on the database. Its clones share one connection.
///
/// The closures that [`Self::read`] and [`Self::write`] take must not use the handle again.
#[derive(Clone)]
pub struct Store(Arc<Mutex<Reader>>);

/// The queries. Nothing changes while one of these is lent out.
pub struct Reader {
    db: Connection,
    pub(crate) roots: Roots,
    pub(crate) clock: Clock,
    /// The rows that queries have passed over, since they cannot be read.
    damage: RefCell<Damage>,
}

/// The changes, inside a transaction. It has the queries too.
pub struct Writer<'a>(&'a Reader);

/// A failed query. `?` turns it into an [`Error`] that names the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(#[from] rusqlite::Error);

/// The result of a query.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl From<StoreError> for Error {
    fn from(StoreError(cause): StoreError) -> Self {
        advise(Self::because("use the database", &cause), Some(&cause))
    }
}

fn advise(error: Error, cause: Option<&rusqlite::Error>) -> Error {
    match cause.and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DiskFull) => {
            error.hint("free some disk space, perhaps with `mw clean`; running jobs carry on")
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => error.hint(START_AFRESH),
        _ => error,
    }
}

fn open_with<T>(
    roots: &Roots,
    open: impl FnOnce(&Path) -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T, Error> {
    let path = roots.database();
    if path.as_os_str().len() > MAX_PATH_BYTES {
        let message = format!(
            "the database's path has {} bytes, and SQLite takes at most {MAX_PATH_BYTES}",
            path.as_os_str().len()
        );
        return Err(Error::invalid(message).hint("choose a shorter MW_HOME or MW_DATA_DIR"));
    }
    open(&path).map_err(|cause| {
        advise(
            Error::because(format_args!("open the database {}", path.display()), &cause),
            cause.downcast_ref(),
        )
    })
}

impl Store {
    /// Opens or creates the database. One that needs migrating is backed up first.
    pub fn open(roots: &Roots, clock: Clock) -> Result<Self, Error> {
        let db = open_with(roots, |path| open_and_migrate(path, MIGRATIONS))?;
        Ok(Self::around(db, roots, clock))
    }

    /// Fails if [`Self::open`] would. It changes nothing, so a daemon may be using the database.
    pub fn check_opening(roots: &Roots) -> Result<(), Error> {
        open_with(roots, |path| schema::rehearse(path, MIGRATIONS))
    }

    /// A handle with a connection of its own, that only reads. Long queries on it hold up no others.
    pub fn open_for_reading(roots: &Roots, clock: Clock) -> Result<Self, Error> {
        let db = open_with(roots, |path| {
            Ok(Connection::open_with_flags(
                path,
                OpenFlags::SQLITE_OPEN_READ_ONLY,
            )?)
        })?;
        Ok(Self::around(db, roots, clock))
    }

    fn around(db: Connection, roots: &Roots, clock: Clock) -> Self {
        let (roots, damage) = (roots.clone(), RefCell::default());
        Self(Arc::new(Mutex::new(Reader {
            db,
            roots,
            clock,
            damage,
        })))
    }

    /// The damaged rows that queries have met, each with the way back.
    pub fn damage(&self) -> Vec<Error> {
        self.0.lock().damage.borrow().errors()
    }

    /// Forgets that, after a repair.
    pub fn forget_damage(&self) {
        self.0.lock().damage.take();
    }

    /// Reads the whole database, and returns all that is damaged. That takes long.
    pub fn examine(&self) -> Vec<Error> {
        let read_everything = |db: &Reader| {
            db.readable_ids()?;
            for conversation in db.values("SELECT id FROM conversations", [])? {
                db.conversation(conversation)?;
                db.entries_after(conversation, EntryId(0))?;
                for notice in db.pending_notices(conversation)? {
                    db.report(notice.id)?;
                }
            }
            db.values::<String>("PRAGMA quick_check(1)", [])
        };
        let whole =
            self.read(read_everything)
                .and_then(|verdict| match verdict.concat().as_str() {
                    "ok" => Ok(()),
                    complaint => Err(Error::failed(format!(
                        "the database is damaged: {complaint}"
                    ))
                    .hint(START_AFRESH)),
                });
        whole.err().into_iter().chain(self.damage()).collect()
    }

    /// Writes the database anew, so that its files keep nothing of the rows that were deleted. That takes long.
    pub fn purge(&self) -> Result<(), Error> {
        let sql = "INSERT INTO words (words) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE);";
        Ok(self.0.lock().db.execute_batch(sql).map_err(StoreError)?)
    }

    /// Runs queries that see one state of the database.
    pub fn read<T>(&self, queries: impl FnOnce(&Reader) -> Result<T>) -> Result<T, Error> {
        Ok(queries(&self.0.lock())?)
    }

    /// Makes all of the changes, or none.
    pub fn write<T>(&self, changes: impl FnOnce(&Writer) -> Result<T>) -> Result<T, Error> {
        let reader = self.0.lock();
        let transaction = reader.db.unchecked_transaction().map_err(StoreError)?;
        let value = changes(&Writer(&reader))?;
        transaction.commit().map_err(StoreError)?;
        Ok(value)
    }
}

impl Reader {
    /// A row that cannot be read is passed over and noted, so that it costs no more than itself.
    pub(crate) fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.db.prepare_cached(sql)?;
        let names: Vec<String> = statement.column_names().map(String::from).collect();
        let (mut rows, mut found) = (statement.query(params)?, Vec::new());
        while let Some(values) = rows.next()? {
            let row = Row {
                names: &names,
                values,
            };
            match read(&row) {
                Ok(value) => found.push(value),
                Err(StoreError(rusqlite::Error::FromSqlConversionFailure(_, _, cause))) => {
                    self.damage.borrow_mut().note(sql, &row, &cause);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    /// The values of a query that has one column.
    pub(crate) fn values<T: Column>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.query(sql, params, |row| Ok(row.only()?))
    }

    /// The value of a query that has one column and at most one row. None if it is null.
    pub(crate) fn value<T: Column>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.values::<Option<T>>(sql, params)?.pop().flatten())
    }

    pub(crate) fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.db.prepare_cached(sql)?.exists(params)?)
    }
}

impl Writer<'_> {
    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// The id of the row that was inserted last.
    pub(crate) fn last_row(&self) -> i64 {
        self.db.last_insert_rowid()
    }
}

impl Deref for Writer<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        self.0
    }
}
