//! What follows the end of a run: a retry, a schedule's next run, or nothing. A pure decision.

use jiff::Timestamp;
use mw_protocol::{Exit, Retries, State, StoppedBy, words};
use mw_store::{Due, Series, Terms};

use crate::calendar;

const SUCCESS: State = State::Exited(Exit::Code(0));

/// The run that has just ended.
pub struct LastRun {
    pub end: State,
    /// A stop was given a reason, so it was not the machine's shutdown.
    pub has_a_stop_reason: bool,
    pub first_start: Timestamp,
}

/// The job is run again.
#[derive(Debug, PartialEq)]
pub struct Sequel {
    pub due: Due,
    pub series: Series,
    /// This is a schedule's first result, or differs from its last.
    pub is_news: bool,
}

/// The job's next run, if it has one.
pub fn after(terms: &Terms, series: &Series, last: &LastRun, now: Timestamp) -> Option<Sequel> {
    let was_meant_to_end = match last.end {
        State::Exited(_)
        | State::Unknown
        | State::Stopped(StoppedBy::MemoryLimit | StoppedBy::ProcessLimit) => false,
        State::Stopped(StoppedBy::Daemon) => last.has_a_stop_reason,
        State::Stopped(_) | State::Failed | State::Queued | State::Running => true,
    };
    if was_meant_to_end {
        return None;
    }
    let series = Series {
        last_end: Some(last.end),
        ..series.clone()
    };
    if let Some(retry) = terms.retry.filter(|_| last.end != SUCCESS)
        && !matches!(retry.times, Retries::Times(times) if series.retries >= times)
    {
        let series = Series {
            retries: series.retries.saturating_add(1),
            ..series
        };
        return Some(Sequel {
            due: calendar::after_delay(retry.delay, now),
            series,
            is_news: false,
        });
    }
    Some(Sequel {
        due: calendar::next_by_schedule(terms, last.first_start, now)?,
        is_news: series.last_result != Some(last.end),
        series: Series {
            retries: 0,
            last_result: Some(last.end),
            ..series
        },
    })
}

/// What an end's reader must know of the runs before it.
pub fn note_on_retries(series: &Series, end: State) -> Option<String> {
    let failures = words::count(series.retries, "time");
    (series.retries > 0).then(|| match end {
        SUCCESS => format!("it passed only on a retry, after failing {failures}"),
        _ => format!("it had failed {failures} before that"),
    })
}

#[cfg(test)]
mod tests {
    use mw_protocol::HumanDuration;
    use mw_store::{Retry, Schedule};

    use super::*;

    const FAILURE: State = State::Exited(Exit::Code(1));

    fn terms(retries: Option<Retries>, every: Option<u32>) -> Terms {
        Terms {
            retry: retries.map(|times| Retry {
                times,
                delay: HumanDuration::seconds(1),
            }),
            schedule: every.map(|seconds| Schedule::Every(HumanDuration::seconds(seconds))),
            ..Terms::default()
        }
    }

    /// For each end: the seconds until the next run, with a `!` if it is news. A full stop means that there is none.
    fn story(terms: &Terms, ends: &[State]) -> String {
        let (mut series, now) = (Series::default(), Timestamp::UNIX_EPOCH);
        let step = |&end: &State| {
            let last = LastRun {
                end,
                has_a_stop_reason: false,
                first_start: now,
            };
            let Some(sequel) = after(terms, &series, &last, now) else {
                return ".".to_owned();
            };
            series = sequel.series;
            format!(
                "{}{} ",
                sequel.due.at.as_second(),
                if sequel.is_news { "!" } else { "" }
            )
        };
        ends.iter().map(step).collect()
    }

    #[test]
    fn retries_end_with_a_success_their_number_or_a_stop() {
        let (twice, forever) = (
            terms(Some(Retries::Times(2)), None),
            terms(Some(Retries::Forever), None),
        );
        assert_eq!(story(&twice, &[FAILURE, SUCCESS]), "1 .");
        assert_eq!(story(&twice, &[FAILURE, FAILURE, FAILURE]), "1 1 .");
        let interrupted = [
            State::Unknown,
            State::Stopped(StoppedBy::Daemon),
            State::Stopped(StoppedBy::MemoryLimit),
        ];
        assert_eq!(story(&forever, &interrupted), "1 1 1 ");
        for by in [
            StoppedBy::User,
            StoppedBy::Agent,
            StoppedBy::TimeLimit,
            StoppedBy::Sandbox,
        ] {
            assert_eq!(story(&forever, &[State::Stopped(by)]), ".");
        }
        assert_eq!(story(&terms(None, None), &[FAILURE]), ".");
    }

    #[test]
    fn a_schedule_tells_only_of_changes_and_has_its_retries_anew_each_time() {
        assert_eq!(
            story(
                &terms(None, Some(60)),
                &[SUCCESS, SUCCESS, FAILURE, FAILURE, SUCCESS]
            ),
            "60! 60 60! 60 60! "
        );
        let both = terms(Some(Retries::Times(1)), Some(60));
        assert_eq!(
            story(&both, &[SUCCESS, FAILURE, SUCCESS, FAILURE, FAILURE]),
            "60! 1 60 1 60! "
        );
    }
}
