//! Reading the lines of one or more jobs with their times, and following them over restarts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use mw_protocol::request::{Deadline, LineBookmark, LinePage, LinePlace, Period, ReadLines};
use mw_protocol::{Error, JobId, Result, State, WorkId, words};
use mw_store::{Record, Store};
use mw_sys::clock::Clock;
use mw_text::log::{self, Merged, Selection, Source};

use super::output::Output;
use crate::requester::Requester;
use crate::table::{JobTable, Tracked};
use crate::waiting::{in_bulk, within};

/// The most logs in one merge.
const MAX_JOBS: usize = 200;
const ALL_IDS: (JobId, JobId) = (JobId::NONE, JobId(i64::MAX));
/// What the followed jobs print within this long shares a page, and so is put in order.
const FRAME: Duration = Duration::from_millis(50);

/// Merges the logs of jobs by time.
pub struct MergedLogs {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) output: Arc<Output>,
}

impl MergedLogs {
    /// The next page. A follower's request returns once there is something to tell.
    /// `reader` is the job in which the client runs, which is left out of a workspace since it would echo itself.
    pub async fn read(
        &self,
        requester: &Requester,
        read: ReadLines,
        reader: Option<WorkId>,
    ) -> Result<LinePage> {
        let elsewhere = read
            .workspace
            .as_ref()
            .map(|workspace| requester.at(workspace));
        let requester = elsewhere.as_ref().unwrap_or(requester);
        let mut page = LinePage {
            lines: Vec::new(),
            jobs: Vec::new(),
            warnings: Vec::new(),
            next: None,
        };
        let mut bookmark = match &read.bookmark {
            Some(bookmark) => bookmark.clone(),
            None => self.choose(requester, &read, &mut page.warnings)?,
        };
        bookmark
            .places
            .retain(|place| !read.jobs.is_empty() || Some(place.job) != reader);
        let (filter, period) = (read.filter.clone(), read.filter.period);
        let selection = Arc::new(in_bulk(move || Selection::new(filter)).await?);
        let follows_the_workspace = read.follows && read.jobs.is_empty();
        loop {
            let mut changes = self.table.changes();
            let follows = read.follows && period.until.is_none_or(|until| self.clock.now() < until);
            let (jobs, sources) = self.sources(&mut bookmark, follows)?;
            let selection = Arc::clone(&selection);
            let (merged, sources) =
                in_bulk(move || (log::merge(&sources, &selection), sources)).await;
            let Merged {
                lines,
                cursors,
                has_more,
                untimed,
                cut,
            } = merged?;
            page.lines = lines;
            let (mut open, mut places) = (Vec::new(), Vec::new());
            for (((place, job), source), (cursor, seen_to)) in
                bookmark.places.iter().zip(&jobs).zip(&sources).zip(cursors)
            {
                let is_done = source.is_complete && !has_more;
                if place.cursor.is_none() || (is_done && follows) {
                    page.jobs.push(job.view());
                }
                if place.cursor.is_none() && untimed.contains(&place.job) {
                    page.warnings.push(lacks_times(&job.record(), period));
                }
                if place.cursor.is_none() && cut.contains(&place.job) {
                    page.warnings.push(format!(
                        "{} printed so much that some of this period was cut from its log",
                        job.record().label()
                    ));
                }
                if !is_done {
                    places.push(LinePlace {
                        cursor: Some(cursor),
                        end: place.end.or((!follows).then_some(seen_to)),
                        ..*place
                    });
                    open.push((job, seen_to));
                } else if follows
                    && let Some(next) = self
                        .table
                        .successor(place.job)
                        .await?
                        .filter(|_| place.is_named)
                {
                    places.push(from_the_start(next.id(), true));
                    page.jobs.push(next.view());
                }
            }
            bookmark.places = places;
            if follows && follows_the_workspace {
                self.add_new_jobs(requester, &mut bookmark, &mut page)?;
            }
            let is_a_job_awaited =
                follows && bookmark.awaited.iter().any(|range| range.1 != ALL_IDS.1);
            if bookmark.places.is_empty() && !is_a_job_awaited {
                return Ok(page);
            }
            if has_more || !page.lines.is_empty() || !page.jobs.is_empty() {
                return Ok(LinePage {
                    next: Some(bookmark),
                    ..page
                });
            }
            let mut outputs: FuturesUnordered<_> = open
                .iter()
                .map(|(job, seen_to)| self.output.until_more(job, *seen_to))
                .collect();
            let news = async {
                tokio::select! {
                    Some(()) = outputs.next() => {}
                    _ = changes.changed() => {}
                }
            };
            within(
                &self.clock,
                period.until.map_or(Deadline::Never, Deadline::At),
                news,
            )
            .await;
            drop(outputs);
            tokio::time::sleep(FRAME).await;
        }
    }

    /// The jobs that a first request is about.
    fn choose(
        &self,
        requester: &Requester,
        read: &ReadLines,
        warnings: &mut Vec<String>,
    ) -> Result<LineBookmark> {
        let mut bookmark = LineBookmark::default();
        let unread = |job, is_named| LinePlace {
            job,
            cursor: None,
            end: None,
            is_named,
        };
        if read.jobs.len() > MAX_JOBS {
            return Err(Error::invalid(format!(
                "at most {MAX_JOBS} logs can be merged"
            )));
        }
        for wanted in &read.jobs {
            let job = self.table.find(requester, wanted)?;
            if bookmark.places.iter().all(|place| place.job != job.id()) {
                let is_named = wanted.name().is_some() && wanted.name() == job.record().name();
                let record = job.record().clone();
                if is_named && read.filter.period != Period::default() {
                    let earlier = self.predecessors(&record, read.filter.period)?;
                    bookmark
                        .places
                        .extend(earlier.into_iter().map(|earlier| unread(earlier, false)));
                }
                bookmark.places.push(unread(job.id(), is_named));
            }
        }
        if !read.jobs.is_empty() {
            let mut seen = HashSet::new();
            bookmark.places.retain(|place| seen.insert(place.job));
            bookmark
                .places
                .sort_by_key(|place| (place.is_named, place.job));
            keep_the_last(&mut bookmark.places, warnings);
            return Ok(bookmark);
        }
        let workspace = requester.workspace()?;
        let mut records = self.table.up_to_date(
            self.store
                .read(|db| db.jobs_at_after(workspace, None, JobId::NONE.into()))?,
        );
        if read.follows {
            let ids = records.iter().filter_map(|record| {
                Some((
                    record.id().job()?,
                    !record.has_had_a_turn() && !record.has_ended(),
                ))
            });
            bookmark.awaited = still_awaited(ALL_IDS, ids);
        }
        let (period, now) = (read.filter.period, self.clock.now());
        records.retain(|record| match record.end() {
            // Whoever follows a workspace wants to see what runs there.
            Some(_) if read.follows && period == Period::default() => false,
            Some(end) => {
                (end.output_bytes > 0 || State::from(end.cause).is_a_failure())
                    && period.overlaps(record.run.started_at, end.at)
            }
            None => {
                record.has_had_a_turn()
                    && (read.follows || period.overlaps(record.run.started_at, now))
            }
        });
        records.sort_by_key(|record| (record.is_under_way(), record.has_had_a_turn()));
        keep_the_last(&mut records, warnings);
        bookmark.places = records
            .iter()
            .map(|record| unread(record.id(), false))
            .collect();
        Ok(bookmark)
    }

    /// The earlier jobs that had a job's name in its workspace, at some time in a period.
    fn predecessors(&self, job: &Record, period: Period) -> Result<Vec<WorkId>> {
        let mut namesakes = self
            .store
            .read(|db| db.jobs_at_after(job.work.workspace(), job.name(), JobId::NONE.into()))?;
        namesakes.retain(|earlier| {
            earlier.id() < job.id()
                && earlier
                    .end()
                    .is_some_and(|end| period.overlaps(earlier.run.started_at, end.at))
        });
        Ok(namesakes.iter().map(Record::id).collect())
    }

    /// Gives a place to the workspace's jobs that have begun, as far as there is room. The others get theirs when some have ended.
    fn add_new_jobs(
        &self,
        requester: &Requester,
        bookmark: &mut LineBookmark,
        page: &mut LinePage,
    ) -> Result<()> {
        let workspace = requester.workspace()?;
        for range in std::mem::take(&mut bookmark.awaited) {
            let mut jobs = self.store.read(|db| db.beginnings_at(workspace, range))?;
            for (id, waits) in jobs.iter_mut().filter(|(_, waits)| !waits) {
                *waits = bookmark.places.len() >= MAX_JOBS;
                if !*waits && let Some(job) = self.table.get((*id).into())? {
                    bookmark.places.push(from_the_start(job.id(), false));
                    page.jobs.push(job.view());
                }
            }
            bookmark.awaited.extend(still_awaited(range, jobs));
        }
        Ok(())
    }

    /// The job and the log of each place. A job that has been removed loses its place.
    fn sources(
        &self,
        bookmark: &mut LineBookmark,
        follows: bool,
    ) -> Result<(Vec<Tracked>, Vec<Source>)> {
        let (mut jobs, mut sources) = (Vec::new(), Vec::new());
        for place in std::mem::take(&mut bookmark.places)
            .into_iter()
            .take(MAX_JOBS)
        {
            let Some(job) = self.table.get(place.job)? else {
                continue;
            };
            let record = job.record().clone();
            sources.push(Source {
                job: place.job,
                cursor: place.cursor,
                end: place.end,
                is_complete: !follows || record.has_ended(),
                life: (
                    record.run.started_at,
                    record.end().map_or(self.clock.now(), |end| end.at),
                ),
                log: record.log,
            });
            bookmark.places.push(place);
            jobs.push(job);
        }
        Ok((jobs, sources))
    }
}

/// What is left of a range of ids, given its jobs in order and whether each is still awaited. Very many may wait, so neighbours share a range.
fn still_awaited(
    range: (JobId, JobId),
    jobs: impl IntoIterator<Item = (JobId, bool)>,
) -> Vec<(JobId, JobId)> {
    let (mut ranges, mut is_in_one, mut unseen) = (Vec::<(JobId, JobId)>::new(), false, range.0);
    for (id, is_awaited) in jobs {
        match ranges.last_mut() {
            Some(last) if is_awaited && is_in_one => last.1 = id,
            _ => ranges.extend(is_awaited.then_some((id, id))),
        }
        (is_in_one, unseen) = (is_awaited, JobId(id.0 + 1));
    }
    ranges.extend((range.1 == ALL_IDS.1).then_some((unseen, range.1)));
    ranges
}

fn keep_the_last<T>(jobs: &mut Vec<T>, warnings: &mut Vec<String>) {
    if let older @ 1.. = jobs.len().saturating_sub(MAX_JOBS) {
        jobs.drain(..older);
        let left_out = words::count(older, "job");
        warnings.push(format!("at most {MAX_JOBS} logs can be merged, which leaves out {left_out}; `mw logs --here` with a shorter period reaches those"));
    }
}

fn from_the_start(job: WorkId, is_named: bool) -> LinePlace {
    LinePlace {
        job,
        cursor: Some(Default::default()),
        end: None,
        is_named,
    }
}

fn lacks_times(record: &Record, period: Period) -> String {
    let effect = if period == Period::default() {
        "its lines are placed at the job's start time"
    } else {
        "it is shown only if the whole job lies in the period"
    };
    format!(
        "the log of {} has no times, like every log that version 0.1.0 wrote, so {effect}",
        record.label()
    )
}
