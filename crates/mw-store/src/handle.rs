//! The handle on the database, and its transactions.

use std::ops::Deref;
use std::sync::Arc;

use mw_config::Roots;
use mw_protocol::Error;
use mw_sys::clock::Clock;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Params};

use crate::column::{Column, Row};
use crate::schema::{MIGRATIONS, open_and_migrate};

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
        Some(ErrorCode::DiskFull) => error.hint("free some disk space, perhaps with `mw clean`; running jobs carry on"),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => error.hint(
            "move meanwhile.db* out of the data directory and run `mw daemon restart`; jobs come back from their journals, conversations do not",
        ),
        _ => error,
    }
}

impl Store {
    /// Opens or creates the database. One that needs migrating is backed up first.
    pub fn open(roots: &Roots, clock: Clock) -> Result<Self, Error> {
        let path = roots.database();
        let db = open_and_migrate(&path, MIGRATIONS).map_err(|cause| {
            advise(
                Error::because(format_args!("open the database {}", path.display()), &cause),
                cause.downcast_ref(),
            )
        })?;
        let roots = roots.clone();
        Ok(Self(Arc::new(Mutex::new(Reader { db, roots, clock }))))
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
    pub(crate) fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.db.prepare_cached(sql)?;
        let names: Vec<String> = statement.column_names().map(String::from).collect();
        statement
            .query_and_then(params, |values| {
                read(&Row {
                    names: &names,
                    values,
                })
            })?
            .collect()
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
