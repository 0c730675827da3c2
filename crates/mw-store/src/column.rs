//! How our types are kept in columns, and reading a row's columns by name.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::{CallId, ConversationId, EntryId, JobId, NoticeId, OsText, RunId, TurnId};
use mw_sys::process::ProcessId;
use rusqlite::ToSql;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::terms::HabitKey;

/// A value as JSON text.
pub struct Json<T>(pub T);

/// A value that serialises to a string, as that string without quotes.
pub struct Text<T>(pub T);

/// An instant, as microseconds since the Unix epoch.
pub struct Micros(pub Timestamp);

/// A path as a blob.
pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// One row of a query's result. rusqlite would ask SQLite for the names again at each look-up.
pub struct Row<'a> {
    pub(crate) names: &'a [String],
    pub(crate) values: &'a rusqlite::Row<'a>,
}

impl Row<'_> {
    /// The value of the column that has this name.
    pub fn get<T: Column>(&self, name: &str) -> rusqlite::Result<T> {
        let index = self.names.iter().position(|known| known == name);
        self.at(index.ok_or_else(|| rusqlite::Error::InvalidColumnName(name.to_owned()))?)
    }

    /// The value of a column that was written as [`Json`].
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> rusqlite::Result<T> {
        self.get::<Json<T>>(name).map(|json| json.0)
    }

    /// Like [`Self::json`], for a column that may be null.
    pub fn some_json<T: DeserializeOwned>(&self, name: &str) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<Option<Json<T>>>(name)?.map(|json| json.0))
    }

    /// The value of a column that was written as [`Text`].
    pub fn text<T: DeserializeOwned>(&self, name: &str) -> rusqlite::Result<T> {
        self.get::<Text<T>>(name).map(|text| text.0)
    }

    /// The value in a row that has only one.
    pub fn only<T: Column>(&self) -> rusqlite::Result<T> {
        self.at(0)
    }

    fn at<T: Column>(&self, index: usize) -> rusqlite::Result<T> {
        let value = self.values.get_ref(index)?;
        // The cause may quote what the row holds, which belongs in no log.
        T::read(value).map_err(|_| {
            let cause = format!("its `{}` is damaged", self.names[index]);
            rusqlite::Error::FromSqlConversionFailure(index, value.data_type(), cause.into())
        })
    }
}

/// A type that can be read from a column. Unlike `FromSql`, we can implement it for our ids.
pub trait Column: Sized {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self>;
}

macro_rules! columns {
    ($($type:ty: $read:expr,)*) => {$(
        impl Column for $type {
            fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
                FromSql::column_result(value).map($read)
            }
        }
    )*};
}

columns! {
    bool: std::convert::identity,
    f64: std::convert::identity,
    u8: std::convert::identity,
    u16: std::convert::identity,
    u32: std::convert::identity,
    u64: i64::cast_unsigned,
    String: std::convert::identity,
    PathBuf: |bytes| OsText::from_bytes(bytes).0.into(),
    CallId: CallId,
    ConversationId: ConversationId,
    EntryId: EntryId,
    HabitKey: HabitKey,
    JobId: JobId,
    NoticeId: NoticeId,
    RunId: RunId,
    TurnId: TurnId,
}

impl<T: Column> Column for Option<T> {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(None),
            value => T::read(value).map(Some),
        }
    }
}

impl Column for Timestamp {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_microsecond(value.as_i64()?).map_err(FromSqlError::other)
    }
}

impl Column for ProcessId {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}

impl<T: DeserializeOwned> Column for Json<T> {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?)
            .map(Self)
            .map_err(FromSqlError::other)
    }
}

impl<T: DeserializeOwned> Column for Text<T> {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        T::deserialize(StrDeserializer::<ValueError>::new(value.as_str()?))
            .map(Self)
            .map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        serde_json::to_string(&self.0)
            .map(Into::into)
            .map_err(unstorable)
    }
}

impl<T: Serialize> ToSql for Text<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        serde_json::to_value(&self.0)
            .and_then(serde_json::from_value::<String>)
            .map(Into::into)
            .map_err(unstorable)
    }
}

impl ToSql for Micros {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.as_microsecond().into())
    }
}

fn unstorable(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}
