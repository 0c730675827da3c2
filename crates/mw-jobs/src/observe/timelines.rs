//! The timeline of a period: a bar for each job, and a sentence that says where its time went.

use std::sync::Arc;

use jiff::Timestamp;
use mw_protocol::request::ReadTimeline;
use mw_protocol::timeline::{Attempt, Bar, Load, Timeline};
use mw_protocol::{Consumption, Error, HumanDuration, JobView, Kind, Result, words};
use mw_store::{Span, Store};
use mw_sys::clock::Clock;
use mw_text::phrases;

use crate::queues::{self, Queues};

const USUAL_PERIOD: HumanDuration = HumanDuration::seconds(3600);
const MAX_BARS: u32 = 2000;
const MAX_LOADS: u32 = 360;
/// Of one job, the latest.
const MAX_ATTEMPTS: u32 = 500;
const MAX_TITLE_CHARS: usize = 120;
/// A job is slow once it has taken this many times its usual time, and this many seconds more.
const SLOW_FACTOR: f64 = 1.5;
const SLOW_SECONDS: f64 = 2.0;

/// Makes timelines.
pub struct Timelines {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) queues: Arc<Queues>,
}

impl Timelines {
    /// Every conversation's jobs in a period, with the machine's load.
    pub fn read(&self, ReadTimeline { period }: ReadTimeline) -> Result<Timeline> {
        let now = self.clock.now();
        let until = period.until.unwrap_or(now);
        let since = period.since.unwrap_or_else(|| USUAL_PERIOD.before(until));
        if since >= until {
            return Err(Error::invalid("the period must begin before it ends"));
        }
        let (spans, count) = self
            .store
            .read(|db| db.spans(since, until.min(now), MAX_BARS))?;
        let machine = queues::machine();
        let mut timeline = Timeline {
            since,
            until,
            now,
            bars: Vec::new(),
            left_out: count.saturating_sub(spans.len()),
            loads: self.store.read(|db| db.loads(since, until, MAX_LOADS))?,
            cores: machine.cores,
            memory_bytes: machine.memory_bytes,
        };
        for span in spans {
            let bar = self.bar(&span, &timeline)?;
            timeline.bars.extend(bar);
        }
        let order = |bar: &Bar| (bar.workspace.clone(), bar.is_service, bar.asked_at, bar.job);
        timeline.bars.sort_by_cached_key(order);
        Ok(timeline)
    }

    /// None for a job that was not due in the period.
    fn bar(&self, span: &Span, timeline: &Timeline) -> Result<Option<Bar>> {
        let record = &span.record;
        // Saying why a job waits would take long for thousands.
        let job = if record.is_queued() {
            record.view()
        } else {
            self.queues.view(record)
        };
        let attempts = self
            .store
            .read(|db| db.attempts(record, timeline.since, timeline.until, MAX_ATTEMPTS))?;
        let first_start = (record.run.attempt > 0
            && (record.run.pid.is_some() || record.run.series.last_end.is_some()))
        .then_some(record.run.started_at);
        let due = record.terms().and_then(|terms| terms.first_due);
        let asked_at = span.asked_at.max(due).unwrap_or(record.run.started_at);
        let asked_at = asked_at.min(first_start.or(job.ended_at).unwrap_or(asked_at));
        let (Some(id), true) = (job.id.job(), asked_at <= timeline.until.min(timeline.now)) else {
            return Ok(None);
        };
        let mut story = Story {
            waited: HumanDuration::between(
                asked_at,
                first_start.or(job.ended_at).unwrap_or(timeline.now),
            ),
            attempts: &attempts,
            usual_seconds: job.usual_seconds.or(span.usual_seconds),
            used: record.end().and_then(|end| end.consumption),
            loads: Vec::new(),
            now: timeline.now,
        };
        let ran_here = job.kind == Kind::Job && job.host.is_none() && job.slurm_job_id.is_none();
        if let Some((from, to)) = story
            .longest()
            .filter(|(from, to)| ran_here && to.duration_since(*from).as_secs() > 0)
        {
            // Those of the plot are too coarse in a long period.
            story.loads = self.store.read(|db| db.loads(from, to, MAX_LOADS))?;
        }
        Ok(Some(Bar {
            job: id,
            title: words::shorten(job.name.as_deref().unwrap_or(&job.command), MAX_TITLE_CHARS),
            is_service: job.kind == Kind::Service,
            asked_at,
            ended_at: job.last_alive_at.or(job.ended_at),
            phase: job.state.into(),
            is_slow: story.is_slow(),
            summary: story.tell(&job),
            workspace: job.workspace,
            attempts,
        }))
    }
}

/// Where one job's time went.
struct Story<'a> {
    /// Before its first start.
    waited: HumanDuration,
    attempts: &'a [Attempt],
    usual_seconds: Option<f64>,
    /// By its last attempt, once that has ended.
    used: Option<Consumption>,
    /// During its longest attempt.
    loads: Vec<Load>,
    now: Timestamp,
}

impl Story<'_> {
    fn tell(&self, job: &JobView) -> String {
        let mut parts = Vec::new();
        if self.waited >= HumanDuration::seconds(1) {
            let queue = job.queue.as_ref().map(|queue| format!(" in {queue}"));
            parts.push(format!(
                "waited {}{}",
                self.waited.rough(),
                queue.unwrap_or_default()
            ));
        }
        if let Some((from, to)) = self.longest() {
            let took = HumanDuration::between(from, to).rough();
            let usual = self
                .usual_seconds
                .and_then(|seconds| HumanDuration::from_seconds(seconds).ok());
            let usually = usual
                .map(|usual| format!(", usually {}", usual.rough()))
                .unwrap_or_default();
            let host = job
                .host
                .as_ref()
                .map(|host| format!(" on {host}"))
                .unwrap_or_default();
            parts.push(match self.attempts.len() {
                1 => format!("ran {took}{host}{usually}"),
                count => format!("ran {count} times{host}, at most {took}{usually}"),
            });
            parts.extend(self.used.filter(|used| used.seconds >= 1.0).map(|used| {
                format!(
                    "used {:.1} cores and {}",
                    used.cpu_seconds / used.seconds,
                    words::size(used.peak_memory_bytes)
                )
            }));
            parts.extend(machine_during(&self.loads, from, to));
        }
        parts.push(phrases::standing(job));
        parts.join("; ")
    }

    fn is_slow(&self) -> bool {
        self.longest()
            .zip(self.usual_seconds)
            .is_some_and(|((from, to), usual)| {
                to.duration_since(from).as_secs_f64()
                    >= (usual * SLOW_FACTOR).max(usual + SLOW_SECONDS)
            })
    }

    /// The beginning and the end of the longest attempt.
    fn longest(&self) -> Option<(Timestamp, Timestamp)> {
        let times = self
            .attempts
            .iter()
            .map(|attempt| (attempt.began_at, attempt.ended_at.unwrap_or(self.now)));
        times.max_by_key(|(from, to)| to.duration_since(*from))
    }
}

/// The processors' average and the memory's peak in a stretch of time, if at least half of that was measured.
fn machine_during(loads: &[Load], from: Timestamp, to: Timestamp) -> Option<String> {
    let (mut seconds, mut busy, mut memory) = (0.0, 0.0, None);
    for load in loads.iter().filter(|load| from < load.to && load.from < to) {
        let shared = load
            .to
            .min(to)
            .duration_since(load.from.max(from))
            .as_secs_f64();
        (seconds, busy) = (
            seconds + shared,
            busy + shared * f64::from(load.cpu_percent),
        );
        memory = memory.max(load.memory_percent);
    }
    let memory = memory
        .map(|peak| format!(", memory {peak}%"))
        .unwrap_or_default();
    let is_known = seconds >= 1.0 && 2.0 * seconds >= to.duration_since(from).as_secs_f64();
    is_known.then(|| format!("machine at CPU {:.0}%{memory}", busy / seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_machine_is_averaged_over_the_time_that_the_job_ran() {
        let loads = [
            (0, 10, 20, Some(50)),
            (10, 20, 100, Some(95)),
            (20, 100, 10, None),
        ];
        let loads = loads.map(|(from, to, cpu_percent, memory_percent)| Load {
            from: at(from),
            to: at(to),
            cpu_percent,
            memory_percent,
        });
        for (from, to, expected) in [
            (10, 20, Some("machine at CPU 100%, memory 95%")),
            (5, 15, Some("machine at CPU 60%, memory 95%")),
            (30, 40, Some("machine at CPU 10%")),
            (90, 200, None),
            (15, 15, None),
        ] {
            assert_eq!(
                machine_during(&loads, at(from), at(to)).as_deref(),
                expected,
                "{from} to {to}"
            );
        }
    }
}
