//! Times in the past, as people write them for `--since` and `--until`.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};
use mw_protocol::request::Period;
use mw_protocol::{Error, HumanDuration, Result, words};
use mw_text::phrases;

/// The period between two written times, in the caller's time zone.
///
/// A time of day means its last occurrence. As the end of a period that has a start, it means its first after that start.
pub fn parse(
    since: Option<&str>,
    until: Option<&str>,
    zone: &TimeZone,
    now: Timestamp,
) -> Result<Period> {
    let since = since
        .map(|text| instant(text, zone, now, None))
        .transpose()?;
    let until = until
        .map(|text| instant(text, zone, now, since))
        .transpose()?;
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| until < since) {
        let (since, until) = (phrases::time(since, zone), phrases::time(until, zone));
        return Err(Error::invalid(format!(
            "the period ends at {until}, before it begins at {since}"
        )));
    }
    Ok(Period { since, until })
}

fn instant(
    text: &str,
    zone: &TimeZone,
    now: Timestamp,
    after: Option<Timestamp>,
) -> Result<Timestamp> {
    read(&text.trim().to_ascii_lowercase(), zone, now, after).ok_or_else(|| {
        Error::invalid(format!("{} is not a time", words::quoted(text)))
            .hint("write it like 10m, 12h, 08:30, 'yesterday 22:00', 2031-05-17, '2031-05-17 14:30' or 2031-05-17T14:30:00Z")
    })
}

fn read(
    text: &str,
    zone: &TimeZone,
    now: Timestamp,
    after: Option<Timestamp>,
) -> Option<Timestamp> {
    // We write times with their zone's short name. Only that of the caller's own zone, and UTC, has one meaning.
    if let Some((time, name)) = text.rsplit_once(' ') {
        if name == "utc" && !time.contains("utc") {
            return read(time, &TimeZone::UTC, now, after);
        }
        let is_its_name = |at: &Timestamp| {
            zone.to_offset_info(*at)
                .abbreviation()
                .eq_ignore_ascii_case(name)
        };
        if let Some(at) = time
            .parse()
            .ok()
            .and_then(|time| zone.to_timestamp(time).ok())
            .filter(is_its_name)
        {
            return Some(at);
        }
    }
    let today = zone.to_datetime(now).date();
    let on = |day: civil::Date, time| zone.to_timestamp(day.to_datetime(time)).ok();
    if let Some(time) = time_of_day(text) {
        let day = after.map_or(today, |after| zone.to_datetime(after).date());
        return match (on(day, time)?, after) {
            (at, Some(after)) if at < after => on(day.saturating_add(1.day()), time),
            (at, None) if at > now => on(day.saturating_sub(1.day()), time),
            (at, _) => Some(at),
        };
    }
    for (word, days_back) in [("today", 0), ("yesterday", 1)] {
        if let Some(rest) = text.strip_prefix(word).map(str::trim) {
            let time = if rest.is_empty() {
                civil::Time::midnight()
            } else {
                time_of_day(rest)?
            };
            return on(today.saturating_sub(days_back.days()), time);
        }
    }
    // A bare number could be seconds, an hour or a cursor.
    if text.parse::<f64>().is_ok() {
        return None;
    }
    let length = text.trim_start_matches('-').trim_end_matches("ago");
    (text == "now")
        .then_some(now)
        .or_else(|| text.parse().ok())
        .or_else(|| zone.to_timestamp(text.parse().ok()?).ok())
        .or_else(|| Some(length.parse::<HumanDuration>().ok()?.before(now)))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    let text = text.replace(' ', "");
    ["%H:%M", "%H:%M:%S%.f", "%I:%M%P", "%I%P"]
        .iter()
        .find_map(|format| civil::Time::strptime(format, &text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is 08:30 in Berlin, on the morning after its clocks were put forward.
    fn period(since: Option<&str>, until: Option<&str>) -> Result<Period> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse(since, until, &zone, "2031-03-30T06:30:00Z".parse().unwrap())
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for (written, meant) in [
            ("10m", "2031-03-30T06:20:00Z"),
            (" 12H ", "2031-03-29T18:30:00Z"),
            ("1h30m", "2031-03-30T05:00:00Z"),
            ("2 hours ago", "2031-03-30T04:30:00Z"),
            ("-1d", "2031-03-29T06:30:00Z"),
            ("now", "2031-03-30T06:30:00Z"),
            ("08:29", "2031-03-30T06:29:00Z"),
            ("8:29:30", "2031-03-30T06:29:30Z"),
            ("08:29:30.250", "2031-03-30T06:29:30.25Z"),
            ("01:00", "2031-03-30T00:00:00Z"),
            ("22:00", "2031-03-29T21:00:00Z"),
            ("10pm", "2031-03-29T21:00:00Z"),
            ("7:15 AM", "2031-03-30T05:15:00Z"),
            ("today", "2031-03-29T23:00:00Z"),
            ("Yesterday 08:00", "2031-03-29T07:00:00Z"),
            ("2031-03-01", "2031-02-28T23:00:00Z"),
            ("2031-03-30 08:00", "2031-03-30T06:00:00Z"),
            ("2031-03-30 08:00:00 CEST", "2031-03-30T06:00:00Z"),
            ("2031-03-30 05:00:00 UTC", "2031-03-30T05:00:00Z"),
            ("2031-03-30 08:00:01.500", "2031-03-30T06:00:01.5Z"),
            ("2031-03-30T08:00:00Z", "2031-03-30T08:00:00Z"),
            ("2031-03-30T08:00+05:00", "2031-03-30T03:00:00Z"),
        ] {
            assert_eq!(
                period(Some(written), None).map(|period| period.since),
                Ok(meant.parse().ok()),
                "{written}"
            );
        }
    }

    #[test]
    fn a_time_of_day_ends_a_period_at_its_first_occurrence_after_the_start() {
        for (since, until, meant) in [
            ("08:29", "08:31", "2031-03-30T06:31:00Z"),
            ("22:00", "06:00", "2031-03-30T04:00:00Z"),
            ("yesterday 07:00", "08:00", "2031-03-29T07:00:00Z"),
        ] {
            assert_eq!(
                period(Some(since), Some(until)).unwrap().until,
                meant.parse().ok(),
                "{since}"
            );
        }
    }

    #[test]
    fn what_is_no_time_is_refused_with_examples() {
        for written in [
            "",
            "830",
            "25:00",
            "soon",
            "2031-02-30",
            "17/05/2031",
            "todayish",
            "1e9",
            "ago",
        ] {
            let error = period(Some(written), None).unwrap_err();
            assert!(error.hint.unwrap().contains("08:30"), "{written}");
        }
        assert!(
            period(Some("1h"), Some("2h"))
                .unwrap_err()
                .message
                .contains("before it begins")
        );
    }
}
