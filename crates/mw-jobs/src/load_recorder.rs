//! Recording how busy the machine is while a job works, for the timeline.
//!
//! An idle job must cost no wake-ups. So the recording rests once no job has printed or computed
//! for one interval, and goes on when a job changes or prints. The kernel counts the processors'
//! time meanwhile, so a rest still gets their average.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use mw_config::Settings;
use mw_protocol::timeline::Load;
use mw_protocol::{HumanDuration, WorkId};
use mw_store::{Role, Store};
use mw_sys::clock::Clock;
use mw_sys::memory::Memory;
use mw_sys::system::ProcessorTimes;

use crate::best_effort::OrWarn;
use crate::observe::Output;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};

/// A job that is over sooner is not worth a measurement.
const DELAY: Duration = Duration::from_millis(500);
const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(5);
/// Only this many of the newest jobs are asked whether they work.
const MAX_WATCHED: usize = 32;
/// A job that uses less processor time in an interval is idle.
const LEAST_CPU_SECONDS: f64 = 0.05;

/// Writes the table of loads.
pub struct LoadRecorder {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) output: Arc<Output>,
}

type Reading = (Timestamp, ProcessorTimes);

/// For each job: the length of its output, and its processor time.
type Efforts = HashMap<WorkId, (u64, f64)>;

impl LoadRecorder {
    /// Runs for as long as the daemon does.
    pub(crate) async fn run(self: Arc<Self>) {
        let (mut changes, mut efforts) = (self.table.changes(), Efforts::new());
        // The last reading, if jobs have been there ever since.
        let mut last = None;
        loop {
            tokio::time::sleep(DELAY).await;
            if last.is_some() || !self.watched().is_empty() {
                last = self.record(last, None);
                let mut interval = FIRST_INTERVAL;
                loop {
                    changes.mark_unchanged();
                    tokio::time::sleep(interval).await;
                    (last, interval) = (self.record(last, Some(Memory::now())), INTERVAL);
                    if !(self.has_any_worked(&mut efforts).await
                        || changes.has_changed().unwrap_or(false))
                    {
                        break;
                    }
                }
            }
            changes.mark_unchanged();
            let jobs = self.watched();
            last = last.filter(|_| !jobs.is_empty());
            let prints = |job| self.output.until_more(job, job.view().output_bytes);
            let mut outputs: FuturesUnordered<_> = jobs.iter().map(prints).collect();
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = outputs.next() => {}
            }
        }
    }

    /// Stores the load since the last reading, and returns a new one.
    fn record(&self, last: Option<Reading>, memory: Option<Memory>) -> Option<Reading> {
        let (to, times) = (self.clock.now(), ProcessorTimes::now()?);
        if let Some((from, earlier)) = last.filter(|&(from, _)| from < to) {
            let free_percent =
                |memory: Memory| (memory.available / (memory.total / 100).max(1)).min(100);
            let load = Load {
                from,
                to,
                cpu_percent: times.percent_since(earlier),
                memory_percent: memory.map(|memory| 100 - free_percent(memory) as u8),
            };
            let days = self.settings.last_good_config().jobs.keep_days.clamp(1, 30);
            let keep_from = HumanDuration::seconds(days * 24 * 3600).before(to);
            self.store
                .write(|db| db.add_load(load, keep_from))
                .or_warn("record the machine's load");
        }
        Some((to, times))
    }

    /// Whether a job has printed or computed since `efforts` was taken, which this renews.
    async fn has_any_worked(&self, efforts: &mut Efforts) -> bool {
        let (earlier, mut has_worked) = (std::mem::take(efforts), false);
        for job in self.watched() {
            let record = job.record().clone();
            let (printed, used) = earlier.get(&record.id()).copied().unwrap_or_default();
            let prints = job.view().output_bytes;
            has_worked |= prints != printed;
            // Walking a job's processes is the dear part, and one job that works is enough.
            let usage = if has_worked {
                None
            } else {
                self.runner.usage(&record).await
            };
            let uses = usage.map_or(used, |usage| usage.cpu_seconds);
            has_worked |= (uses - used).abs() >= LEAST_CPU_SECONDS;
            efforts.insert(record.id(), (prints, uses));
        }
        has_worked
    }

    /// The newest jobs that run on this machine. Services come last, since they are idle more often.
    fn watched(&self) -> Vec<Tracked> {
        let mut jobs = self
            .table
            .unfinished_jobs(|record| record.run.place.local().is_some());
        jobs.sort_by_key(|job| {
            job.record()
                .job()
                .is_some_and(|job| job.role != Role::Service)
        });
        jobs.into_iter().rev().take(MAX_WATCHED).collect()
    }
}
