//! Rows that cannot be read, in words.

use std::collections::BTreeSet;
use std::fmt::Display;

use mw_protocol::{Error, JobId};

use crate::column::Row;

const MAX_NOTED: usize = 10;
/// The way back from damage to a job's row.
pub const REBUILD: &str = "`mw daemon restart` rebuilds it from the job's files";
/// The way back from any other damage.
pub const START_AFRESH: &str = "move meanwhile.db* out of the data directory and run `mw daemon restart`; \
    jobs come back from their journals, conversations do not";

/// Each message with its hint.
#[derive(Default)]
pub struct Damage(BTreeSet<(String, &'static str)>);

impl Damage {
    pub fn note(&mut self, sql: &str, row: &Row, cause: &dyn Display) {
        let table = sql
            .split_whitespace()
            .skip_while(|word| *word != "FROM")
            .nth(1)
            .unwrap_or_default();
        let job = row.get::<JobId>("job").or_else(|_| row.get("id"));
        let noted = match (table, job) {
            ("jobs" | "runs", Ok(job)) => (
                format!("the record of {job} cannot be read: {cause}"),
                REBUILD,
            ),
            _ => (
                format!("a row of the table `{table}` cannot be read, and is skipped: {cause}"),
                START_AFRESH,
            ),
        };
        if self.0.len() < MAX_NOTED && self.0.insert(noted.clone()) {
            tracing::warn!("{}", noted.0);
        }
    }

    pub fn errors(&self) -> Vec<Error> {
        self.0
            .iter()
            .map(|(message, hint)| Error::failed(message).hint(*hint))
            .collect()
    }
}
