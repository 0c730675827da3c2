//! When a job is due: times of day, cron lines and intervals. Pure decisions, but for reading a time zone's file.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, civil};
use mw_protocol::{Context, Error, HumanDuration, Result, words};
use mw_store::{Due, Schedule, Terms};
use mw_text::phrases;

/// A clock that is set back by less is taken to repeat that time, so a cron job does not run in it again.
const CORRECTION: SignedDuration = SignedDuration::from_hours(3);
const MAX_CRON_BYTES: usize = 1000;

/// The time zone that a value of `TZ` names, or else the machine's.
pub fn zone(name: Option<&str>) -> Result<TimeZone> {
    let Some(name) = name
        .map(|name| name.trim_start_matches(':'))
        .filter(|name| *name != "/etc/localtime")
    else {
        return Ok(TimeZone::system());
    };
    TimeZone::get(name.rsplit("zoneinfo/").next().unwrap_or(name))
        .or_else(|_| TimeZone::posix(name))
        .map_err(|_| {
            Error::invalid(format!(
                "TZ is {}, which is not a time zone",
                words::quoted(name)
            ))
        })
}

/// The instant that `--at` means: the next such time of day, or a date with a time.
pub fn instant_of(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp> {
    let text = text.trim();
    let place = |time: civil::DateTime| zone.to_timestamp(time).cannot("work out the time");
    let time_of_day = ["%H:%M", "%H:%M:%S"]
        .iter()
        .find_map(|format| civil::Time::strptime(format, text).ok());
    let at = if let Some(time) = time_of_day {
        let today = zone.to_datetime(now).date();
        match place(today.to_datetime(time))? {
            at if at > now => at,
            _ => place(today.saturating_add(1.day()).to_datetime(time))?,
        }
    } else if let Ok(at) = text.parse() {
        at
    } else {
        place(text.parse().map_err(|_| {
            Error::invalid(format!(
                "{} is not a time such as 02:00 or 2031-05-17 14:30",
                words::quoted(text)
            ))
        })?)?
    };
    if at < now {
        return Err(Error::invalid(format!(
            "{} has passed",
            phrases::time(at, zone)
        )));
    }
    Ok(at)
}

/// A cron line's first time after an instant.
pub fn next_by_cron(line: &str, zone: &TimeZone, after: Timestamp) -> Result<Timestamp> {
    let next =
        parse_cron(line)?.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false);
    next.map(|next| next.timestamp()).map_err(|_| {
        Error::invalid(format!(
            "the cron line {} matches no future time",
            words::quoted(line)
        ))
    })
}

/// When a schedule is due next, once a run has ended. Whatever it has missed is passed over. None if it matches no future time again.
pub fn next_by_schedule(terms: &Terms, first_start: Timestamp, now: Timestamp) -> Option<Due> {
    match terms.schedule.as_ref()? {
        Schedule::Every(interval) => {
            let (interval, gone) = (
                interval.duration().as_millis() as i64,
                now.as_millisecond() - terms.first_due.unwrap_or(first_start).as_millisecond(),
            );
            let at = now
                .checked_add(SignedDuration::from_millis(
                    interval - gone.checked_rem_euclid(interval)?,
                ))
                .ok()?;
            Some(Due {
                at,
                since: now,
                is_relative: true,
            })
        }
        Schedule::Cron(line) => {
            let at = next_by_cron(line, &zone_of(terms), now).ok()?;
            Some(Due {
                at,
                since: now,
                is_relative: false,
            })
        }
    }
}

/// The time after a delay.
pub fn after_delay(delay: HumanDuration, now: Timestamp) -> Due {
    Due {
        at: delay.after(now),
        since: now,
        is_relative: true,
    }
}

/// A job's new time, if the clock has been set back to before its wait began. Without this it would wait that much longer.
pub fn after_a_setback(terms: &Terms, due: Due, now: Timestamp) -> Option<Due> {
    match &terms.schedule {
        _ if now >= due.since => None,
        _ if due.is_relative => Some(after_delay(HumanDuration::between(due.since, due.at), now)),
        Some(Schedule::Cron(_)) if due.since.duration_since(now) > CORRECTION => {
            next_by_schedule(terms, now, now)
        }
        _ => None,
    }
}

/// The time zone of a job's starter. If that is no longer known, it is the machine's.
pub fn zone_of(terms: &Terms) -> TimeZone {
    zone(terms.zone.as_deref()).unwrap_or_else(|_| TimeZone::system())
}

fn parse_cron(line: &str) -> Result<Cron> {
    let refuse = |cause: &dyn std::fmt::Display| {
        let cause = words::one_line(&words::shorten(&cause.to_string(), 200));
        Error::invalid(format!(
            "{} is not a cron line: {cause}",
            words::quoted(line)
        ))
        .hint("give the minute, hour, day, month and weekday, as in '0 2 * * *'")
    };
    let fields = line.split_whitespace().count();
    if line.len() > MAX_CRON_BYTES || (fields != 5 && !line.trim().starts_with('@')) {
        return Err(refuse(&format_args!(
            "it must have 5 fields, within {MAX_CRON_BYTES} bytes"
        )));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true);
    parser
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build()
        .parse(line)
        .map_err(|cause| refuse(&cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Berlin's rules, so that no file is needed. In 2027 its clocks change on 28 March and 31 October.
    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    fn terms(schedule: Schedule) -> Terms {
        Terms {
            schedule: Some(schedule),
            zone: Some(BERLIN.to_owned()),
            ..Terms::default()
        }
    }

    fn cron(line: &str) -> Terms {
        terms(Schedule::Cron(line.to_owned()))
    }

    fn every(minutes: u32) -> Terms {
        terms(Schedule::Every(HumanDuration::seconds(60 * minutes)))
    }

    /// The next times of a job whose runs take a second.
    fn runs(terms: &Terms, from: &str, count: usize) -> Vec<String> {
        let next =
            |last: &Timestamp| Some(next_by_schedule(terms, at(from), *last + 1.second())?.at);
        let times = std::iter::successors(Some(at(from)), next)
            .skip(1)
            .take(count);
        times
            .map(|time| phrases::time(time, &zone_of(terms))[5..].replace(":00 ", " "))
            .collect()
    }

    #[test]
    fn a_time_of_day_runs_once_on_the_days_that_skip_it_and_repeat_it() {
        let nightly = cron("30 2 * * *");
        assert_eq!(
            runs(&nightly, "2027-03-27T12:00Z", 2),
            ["03-28 03:00 CEST", "03-29 02:30 CEST"]
        );
        assert_eq!(
            runs(&nightly, "2027-10-30T12:00Z", 2),
            ["10-31 02:30 CEST", "11-01 02:30 CET"]
        );
    }

    #[test]
    fn an_interval_keeps_its_length_when_the_clocks_change() {
        for hourly in [cron("0 * * * *"), every(60)] {
            assert_eq!(
                runs(&hourly, "2027-03-27T23:00Z", 2),
                ["03-28 01:00 CET", "03-28 03:00 CEST"]
            );
            assert_eq!(
                runs(&hourly, "2027-10-30T23:00Z", 3),
                ["10-31 02:00 CEST", "10-31 02:00 CET", "10-31 03:00 CET"]
            );
        }
    }

    #[test]
    fn what_a_suspend_or_a_long_run_has_missed_is_passed_over() {
        let (began, awake) = (at("2027-01-04T08:00Z"), at("2027-01-09T08:03Z"));
        for schedule in [every(10), cron("*/10 * * * *")] {
            assert_eq!(
                next_by_schedule(&schedule, began, awake).unwrap().at,
                at("2027-01-09T08:10Z")
            );
        }
    }

    #[test]
    fn a_clock_that_is_set_back_prolongs_no_wait_and_repeats_no_recent_run() {
        let since = at("2027-06-01T00:00:05Z");
        let moved = |terms: &Terms, now: &str| {
            let due = next_by_schedule(terms, since, since).unwrap();
            after_a_setback(terms, due, at(now)).map(|due| due.at)
        };
        assert_eq!(
            moved(&every(10), "2026-06-01T00:00Z"),
            Some(at("2026-06-01T00:10Z"))
        );
        assert_eq!(moved(&every(10), "2027-06-01T00:05Z"), None);
        assert_eq!(moved(&cron("0 2 * * *"), "2027-05-31T23:00Z"), None);
        assert_eq!(
            moved(&cron("0 2 * * *"), "2026-05-31T23:00Z"),
            Some(at("2026-06-01T00:00Z"))
        );
    }

    #[test]
    fn at_means_the_next_such_time_in_the_starters_zone() {
        let (zone, now) = (zone(Some(BERLIN)).unwrap(), at("2027-03-27T12:00Z"));
        for (text, wanted) in [
            ("14:00", Ok("2027-03-27T13:00Z")),
            (" 9:05 ", Ok("2027-03-28T07:05Z")),
            ("02:30", Ok("2027-03-28T01:30Z")),
            ("2027-07-01 08:00", Ok("2027-07-01T06:00Z")),
            ("2027-07-01T08:00:00-04:00", Ok("2027-07-01T12:00Z")),
            ("2027-01-01 08:00", Err("has passed")),
            ("25:00", Err("is not a time")),
            ("noon", Err("is not a time")),
        ] {
            match (instant_of(text, &zone, now), wanted) {
                (Ok(found), Ok(wanted)) => assert_eq!(found, at(wanted), "{text}"),
                (Err(error), Err(wanted)) => {
                    assert!(error.message.contains(wanted), "{text}: {error}");
                }
                (found, _) => panic!("{text}: {found:?}"),
            }
        }
    }

    #[test]
    fn a_bad_cron_line_is_refused_with_its_cause() {
        let next = |line| next_by_cron(line, &TimeZone::UTC, at("2027-01-01T00:00Z"));
        for (line, cause) in [
            ("0 2 * *", "5 fields"),
            ("0 0 2 * * *", "5 fields"),
            ("61 * * * *", "not a cron line"),
            ("*/0 * * * *", "not a cron line"),
            ("é * * * *", "not a cron line"),
            ("@reboot", "not a cron line"),
            ("0 0 30 2 *", "matches no future time"),
        ] {
            assert!(next(line).unwrap_err().message.contains(cause), "{line}");
        }
        assert_eq!(next("@daily"), Ok(at("2027-01-02T00:00Z")));
        assert_eq!(next(" 0  9 * * mon-fri "), Ok(at("2027-01-01T09:00Z")));
    }
}
