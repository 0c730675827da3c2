//! What only the timeline needs: when jobs were asked for, their attempts, and the machine's load.

use jiff::Timestamp;
use mw_protocol::timeline::{Attempt, Load};
use mw_protocol::{RunId, State};

use crate::column::{Json, Micros};
use crate::handle::{Reader, Result, Writer};
use crate::jobs::select_jobs;
use crate::record::Record;

/// A job keeps only this many of its latest attempts.
const MAX_ATTEMPTS: u32 = 2000;

/// A job, with what its record does not have.
pub struct Span {
    pub record: Record,
    pub asked_at: Option<Timestamp>,
    /// How long its command usually took, when it ended.
    pub usual_seconds: Option<f64>,
}

/// The beginning or the end of one of several attempts, with that attempt's number.
#[derive(Clone, Copy, Debug)]
pub enum Milestone {
    Began(u32, Timestamp),
    Ended(u32, Timestamp, State),
}

impl Reader {
    /// The longest jobs that waited or ran in a period, and how many did in all.
    pub fn spans(
        &self,
        since: Timestamp,
        until: Timestamp,
        most: u32,
    ) -> Result<(Vec<Span>, usize)> {
        // A job that has started counts before one that only waits, since very many can.
        let sql = select_jobs!(
            "WHERE runs.id IN (SELECT id FROM runs
                 WHERE job IS NOT NULL AND coalesce(asked_at, started_at) <= ?2 AND coalesce(ended_at, ?2) >= ?1
                 ORDER BY attempt > 0 DESC, coalesce(ended_at, ?2) - coalesce(asked_at, started_at) DESC LIMIT ?3)"
        );
        let spans = self.query(sql, (Micros(since), Micros(until), most), |row| {
            Ok(Span {
                record: self.read_record(row)?,
                asked_at: row.get("asked_at")?,
                usual_seconds: row.get("usual_seconds")?,
            })
        })?;
        let sql = "SELECT count(*) FROM runs
                   WHERE job IS NOT NULL AND coalesce(asked_at, started_at) <= ?2 AND coalesce(ended_at, ?2) >= ?1";
        let count: Option<u32> = self.value(sql, (Micros(since), Micros(until)))?;
        Ok((spans, count.unwrap_or(0) as usize))
    }

    /// A job's latest attempts in a period, oldest first.
    pub fn attempts(
        &self,
        record: &Record,
        since: Timestamp,
        until: Timestamp,
        most: u32,
    ) -> Result<Vec<Attempt>> {
        let (run, end) = (&record.run, record.end());
        let last = Attempt {
            began_at: run.started_at,
            ended_at: end.map(|end| end.last_alive_at.unwrap_or(end.at)),
            phase: end.map_or(State::Running, |end| end.cause.into()).into(),
        };
        if run.attempt <= 1 && !self.exists("SELECT 1 FROM attempts WHERE run = ?", [run.id.0])? {
            return Ok(Vec::from_iter(
                (run.pid.is_some() && last.began_at <= until).then_some(last),
            ));
        }
        let sql = "SELECT * FROM attempts WHERE run = ?1 AND (attempt = 1 OR began_at IS NOT NULL)
                   AND coalesce(ended_at, ?2) >= ?2 AND coalesce(began_at, ?4) <= ?3 ORDER BY attempt DESC LIMIT ?5";
        let params = (
            run.id.0,
            Micros(since),
            Micros(until),
            Micros(run.started_at),
            most,
        );
        let mut attempts = self.query(sql, params, |row| {
            Ok(Attempt {
                began_at: row.get::<Option<_>>("began_at")?.unwrap_or(last.began_at),
                ended_at: row.get::<Option<_>>("ended_at")?.or(last.ended_at),
                phase: row
                    .some_json::<State>("state")?
                    .map_or(last.phase, Into::into),
            })
        })?;
        attempts.reverse();
        Ok(attempts)
    }

    /// The machine's load in a period, joined into about this many stretches at most.
    pub fn loads(&self, since: Timestamp, until: Timestamp, most: u32) -> Result<Vec<Load>> {
        let sql = "SELECT min(began_at) AS first, max(ended_at) AS last, max(memory) AS memory,
                          sum(cpu * (ended_at - began_at)) / sum(ended_at - began_at) AS cpu
                   FROM loads WHERE ended_at > ?1 AND began_at < ?2
                   AND ended_at <= coalesce((SELECT min(ended_at) FROM loads WHERE ended_at >= ?2), ?2)
                   GROUP BY (ended_at - ?1) / ((?2 - ?1) / ?3 + 1), memory IS NULL ORDER BY first";
        self.query(sql, (Micros(since), Micros(until), most), |row| {
            Ok(Load {
                from: row.get("first")?,
                to: row.get("last")?,
                cpu_percent: row.get("cpu")?,
                memory_percent: row.get("memory")?,
            })
        })
    }
}

impl Writer<'_> {
    /// Notes that an attempt has begun or ended. Doing so again changes nothing.
    pub fn add_milestone(&self, run: RunId, milestone: Milestone) -> Result<()> {
        match milestone {
            Milestone::Began(attempt, at) => {
                let sql = "DELETE FROM attempts WHERE run = ? AND attempt <= ?";
                self.execute(sql, (run.0, attempt.saturating_sub(MAX_ATTEMPTS)))?;
                let sql =
                    "INSERT OR IGNORE INTO attempts (run, attempt, began_at) VALUES (?, ?, ?)";
                self.execute(sql, (run.0, attempt, Micros(at)))
            }
            Milestone::Ended(attempt, at, state) => self.execute(
                "INSERT INTO attempts (run, attempt, ended_at, state) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET ended_at = ?3, state = ?4",
                (run.0, attempt, Micros(at), Json(state)),
            ),
        }
    }

    /// Notes how long a run's command usually took before it.
    pub fn set_usual(&self, run: RunId, seconds: Option<f64>) -> Result<()> {
        self.execute(
            "UPDATE runs SET usual_seconds = ? WHERE id = ?",
            (seconds, run.0),
        )
    }

    /// Adds a load, and forgets those from before a time.
    pub fn add_load(&self, load: Load, keep_from: Timestamp) -> Result<()> {
        self.execute("DELETE FROM loads WHERE ended_at < ?", [Micros(keep_from)])?;
        self.execute(
            "INSERT OR REPLACE INTO loads VALUES (?, ?, ?, ?)",
            (
                Micros(load.to),
                Micros(load.from),
                load.cpu_percent,
                load.memory_percent,
            ),
        )
    }
}
