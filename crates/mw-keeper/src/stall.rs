//! Telling a hang from work: a job stalls when it neither prints nor computes for long.

use std::time::{Duration, Instant};

use mw_protocol::Activity;
use mw_sys::doing::Sample;

use crate::journal::JournalEntry;

/// A silent job's processes are looked at this often within its stall limit.
const LOOKS: u32 = 10;
/// A job that uses less of a core than this is idle. An event loop that has nothing to do still uses some.
const IDLE_SHARE: f64 = 0.02;
/// The kernel counts processor time in steps of this many seconds, so one step proves nothing.
const TICK_SECONDS: f64 = 0.01;

/// Decides when a job has stalled, and when it goes on. It knows nothing of processes.
#[derive(Debug)]
struct Judge {
    limit: Duration,
    printed_at: Instant,
    /// When the job last printed or computed.
    active_at: Instant,
    looked_at: Instant,
    is_stalled: bool,
}

impl Judge {
    fn alarm(&self) -> Instant {
        self.looked_at.max(self.printed_at) + self.limit / LOOKS
    }

    /// Returns whether that ends a stall. The next stall must then last twice as long, so that a slow job floods nobody.
    fn on_activity(&mut self, now: Instant) -> bool {
        self.active_at = now;
        let was_stalled = std::mem::take(&mut self.is_stalled);
        self.limit *= if was_stalled { 2 } else { 1 };
        was_stalled
    }

    /// Takes the processor time since the last look. Returns whether the job has stalled now, if that has changed.
    fn look(&mut self, cpu_seconds: f64, now: Instant) -> Option<bool> {
        let elapsed = now - std::mem::replace(&mut self.looked_at, now);
        if cpu_seconds > TICK_SECONDS * 1.5 + IDLE_SHARE * elapsed.as_secs_f64() {
            return self.on_activity(now).then_some(false);
        }
        (now - self.active_at >= self.limit && !std::mem::replace(&mut self.is_stalled, true))
            .then_some(true)
    }
}

/// Watches a job that has a stall limit.
pub struct Stall {
    judge: Judge,
    last: Option<Sample>,
}

impl Stall {
    pub fn new(limit: Duration, now: Instant) -> Self {
        let judge = Judge {
            limit,
            printed_at: now,
            active_at: now,
            looked_at: now,
            is_stalled: false,
        };
        Self { judge, last: None }
    }

    /// When [`Self::look`] is due.
    pub fn alarm(&self) -> Instant {
        self.judge.alarm()
    }

    /// Notes output, or anything else that shows life, such as input or the end of a pause.
    pub fn on_life(&mut self, now: Instant) -> Option<JournalEntry> {
        self.judge.printed_at = now;
        self.judge
            .on_activity(now)
            .then_some(JournalEntry::Unstalled)
    }

    /// Looks at the processes below this keeper.
    pub fn look(&mut self, now: Instant) -> Option<JournalEntry> {
        let (sample, elapsed) = (
            Sample::below(std::process::id()),
            now - self.judge.looked_at,
        );
        let Some(earlier) = self.last.replace(sample) else {
            // What it has done so far is not known.
            (self.judge.looked_at, self.judge.active_at) = (now, now);
            return None;
        };
        let sample = self.last.as_ref()?;
        let cpu_seconds = sample.seconds_since(&earlier);
        Some(match self.judge.look(cpu_seconds, now)? {
            true => JournalEntry::Stalled(Activity {
                silent_seconds: Some((now - self.judge.printed_at).as_secs_f64().round()),
                cpu_percent: (100.0 * cpu_seconds / elapsed.as_secs_f64()).round(),
                busiest: sample.busiest_since(&earlier),
            }),
            false => JournalEntry::Unstalled,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes at which a job with a limit of 10 stalls or goes on, given its processor time in each minute.
    fn changes(minutes: u64, cpu_seconds: impl Fn(u64) -> f64) -> Vec<(u64, bool)> {
        let start = Instant::now();
        let mut judge = Stall::new(Duration::from_secs(600), start).judge;
        let look = |minute| {
            Some((
                minute,
                judge.look(
                    cpu_seconds(minute),
                    start + Duration::from_secs(60 * minute),
                )?,
            ))
        };
        (1..=minutes).filter_map(look).collect()
    }

    #[test]
    fn only_a_job_that_stays_idle_stalls_and_that_is_said_once() {
        assert_eq!(changes(300, |_| 60.0), []);
        assert_eq!(
            changes(300, |minute| if minute % 9 == 0 { 5.0 } else { 0.0 }),
            []
        );
        assert_eq!(changes(300, |_| 0.3), [(10, true)]);
        assert_eq!(
            changes(300, |minute| if minute <= 7 { 30.0 } else { 0.0 }),
            [(17, true)]
        );
    }

    #[test]
    fn a_job_that_is_always_slow_is_reported_ever_more_seldom() {
        let every_half_hour = |minute| if minute % 30 == 0 { 5.0 } else { 0.0 };
        assert_eq!(
            changes(600, every_half_hour),
            [(10, true), (30, false), (50, true), (60, false)]
        );
    }
}
