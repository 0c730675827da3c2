//! How long a job may be idle, how its time limit may change, and when it is warned. Pure decisions.

use jiff::Timestamp;
use mw_config::JobsConfig;
use mw_protocol::{Error, HumanDuration, JobSpec, Kind, LimitChange, Result, Watch};
use mw_store::Record;

const LEAST_STALL: HumanDuration = HumanDuration::seconds(1);
/// A job with a shorter time limit gets no warning.
const LEAST_LIMIT_TO_WARN: HumanDuration = HumanDuration::seconds(600);

/// The stall limit that a job gets.
pub fn stall_limit(
    spec: &JobSpec,
    by_agent: bool,
    config: &JobsConfig,
) -> Result<Option<HumanDuration>> {
    let has_a_monitor = spec
        .watches
        .iter()
        .any(|watch| matches!(watch, Watch::Monitor { .. }));
    let is_plain = spec.kind == Kind::Job && spec.title.is_none() && !has_a_monitor;
    match spec.stall {
        Some(HumanDuration::ZERO) => Ok(Some(HumanDuration::ZERO)),
        Some(asked) if asked < LEAST_STALL => {
            Err(Error::invalid("a stall limit must be at least 1s").hint("0 means none"))
        }
        Some(asked) => Ok(Some(asked)),
        None if by_agent && is_plain && !only_waits(&spec.command.to_line()) => {
            Ok(Some(config.agent_stall))
        }
        None => Ok(None),
    }
}

/// The stall limit that a keeper is to watch for.
pub fn stall_to_watch(limit: Option<HumanDuration>) -> Option<HumanDuration> {
    limit
        .filter(|&limit| limit != HumanDuration::ZERO)
        .map(|limit| limit.max(LEAST_STALL))
}

/// Whether a line is a bare `sleep` or `mw wait`, which is meant to be idle.
fn only_waits(line: &str) -> bool {
    let mut quote = None;
    let is_compound = line.chars().any(|c| match quote {
        Some(open) => {
            quote = quote.filter(|_| c != open);
            false
        }
        None => {
            quote = Some(c).filter(|c| "'\"".contains(*c));
            ";&|\n".contains(c)
        }
    });
    let mut words = line.split_whitespace().skip_while(|word| *word == "exec");
    !is_compound
        && match words.next().and_then(|program| program.rsplit('/').next()) {
            Some("sleep") => true,
            Some("mw") => words.find(|word| !word.starts_with('-')) == Some("wait"),
            _ => false,
        }
}

/// How long before the end of this time limit an agent is warned.
pub fn warning_for(limit: HumanDuration) -> Option<HumanDuration> {
    HumanDuration::from_seconds(limit.duration().as_secs_f64() / 10.0)
        .ok()
        .filter(|_| limit >= LEAST_LIMIT_TO_WARN)
}

/// A job's time limit, counted from its first start. A pause adds to it.
pub fn limit_of(record: &Record) -> Option<HumanDuration> {
    match record.has_had_a_turn() {
        true => Some(HumanDuration::between(
            record.run.started_at,
            record.run.deadline?,
        )),
        false => record.terms()?.time_limit,
    }
}

/// A time limit after a change. `used` is how much of it has gone, and `most` is the bound for an agent's request.
pub fn changed_limit(
    limit: Option<HumanDuration>,
    change: LimitChange,
    used: HumanDuration,
    most: Option<HumanDuration>,
) -> Result<Option<HumanDuration>> {
    let changed = match (change, limit) {
        (LimitChange::Remove, _) => None,
        (LimitChange::Set(total), _) => Some(total),
        (LimitChange::Add(more), Some(limit)) => Some(HumanDuration::between(
            Timestamp::UNIX_EPOCH,
            more.after(limit.after(Timestamp::UNIX_EPOCH)),
        )),
        (LimitChange::Add(_), None) => {
            return Err(Error::conflict("it has no time limit to add to"));
        }
    };
    if let Some(most) = most.filter(|&most| changed.is_none_or(|changed| changed > most)) {
        let has = limit.map_or("none".to_owned(), |limit| limit.rough().to_string());
        return Err(Error::denied(format!("an agent may set a time limit of at most {most} in all (jobs.max_minutes), and this job has {has}"))
            .hint("the user can give it more, with `mw limit`"));
    }
    match changed {
        Some(changed) if changed <= used => Err(Error::invalid(format!("a limit counts from the job's start, and {} have passed already, so {changed} would stop it now", used.rough()))
            .hint("give a longer limit, or add to the one that it has; the user can also give `none`")),
        changed => Ok(changed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Option<HumanDuration> {
        text.parse().ok()
    }

    #[test]
    fn only_a_bare_wait_is_meant_to_be_idle() {
        for line in [
            "sleep 3600",
            "/bin/sleep 1h",
            "exec sleep 5",
            "mw wait j1 j2",
            "mw --json wait --line 'a|b; c' j1",
            "~/bin/mw wait --http \"http://h/?a&b\"",
        ] {
            assert!(only_waits(line), "{line}");
        }
        for line in [
            "sleep 5 && make",
            "sleep 5; make",
            "sleep 5\nmake",
            "mw wait j1 | cat",
            "mw logs wait",
            "sleepy",
            "make sleep",
            "",
        ] {
            assert!(!only_waits(line), "{line}");
        }
    }

    #[test]
    fn a_limit_of_ten_minutes_or_more_has_a_warning_at_nine_tenths() {
        assert_eq!(
            ["9m59s", "10m", "1h"].map(|limit| warning_for(limit.parse().unwrap())),
            [None, time("1m"), time("6m")]
        );
    }

    #[test]
    fn a_limit_changes_within_its_bounds() {
        for (limit, change, most, expected) in [
            ("1h", "+30m", "", Ok("1h30m")),
            ("1h", "2h", "8h", Ok("2h")),
            ("", "21m", "", Ok("21m")),
            ("1h", "none", "", Ok("")),
            ("7h", "+1h", "8h", Ok("8h")),
            ("7h", "+61m", "8h", Err("at most 8h")),
            ("1h", "none", "8h", Err("at most 8h")),
            ("", "+5m", "", Err("no time limit")),
            ("1h", "20m", "", Err("would stop it now")),
        ] {
            match (
                changed_limit(
                    time(limit),
                    change.parse().unwrap(),
                    "20m".parse().unwrap(),
                    time(most),
                ),
                expected,
            ) {
                (Ok(changed), Ok(expected)) => assert_eq!(changed, time(expected)),
                (Err(error), Err(cause)) => assert!(error.message.contains(cause), "{error}"),
                other => panic!("{limit} {change}: {other:?}"),
            }
        }
    }
}
