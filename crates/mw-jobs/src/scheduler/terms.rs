//! From what a start asks about its time to the terms on which it is queued. Pure decisions.

use jiff::Timestamp;
use mw_config::check_queue_name;
use mw_protocol::{
    Error, HumanDuration, JobSpec, Kind, RestartPolicy, Result, Retries, Scheduling,
};
use mw_store::{Due, Retry, Schedule, Terms};

use crate::calendar;

const RETRY_DELAY: HumanDuration = HumanDuration::seconds(1);
/// With more retries than this, or a schedule, a job must leave a pause.
const MAX_QUICK_RETRIES: u32 = 100;
const LEAST_INTERVAL_SECONDS: f64 = 0.1;
/// What was allowed today must not run when everyone has forgotten it.
const AGENTS_HORIZON: HumanDuration = HumanDuration::seconds(7 * 24 * 3600);
const MAX_AFTER: usize = 1000;

/// The terms of a job that does not simply start at once, and the time at which it is first due.
pub fn of(
    spec: &JobSpec,
    time_limit: Option<HumanDuration>,
    by_agent: bool,
    now: Timestamp,
) -> Result<Option<(Terms, Option<Due>)>> {
    let asked = &spec.scheduling;
    if asked.is_plain() {
        return Ok(None);
    }
    check_combination(spec)?;
    asked.queue.as_deref().map_or(Ok(()), check_queue_name)?;
    let mut terms = Terms {
        first_due: None,
        queue: asked.queue.clone(),
        priority: asked.priority,
        retry: asked.retries.map(|times| Retry {
            times,
            delay: asked.retry_delay.unwrap_or(RETRY_DELAY),
        }),
        schedule: asked.every.map(Schedule::Every).or(asked
            .cron
            .as_ref()
            .map(|line| Schedule::Cron(line.trim().to_owned()))),
        zone: spec.process_env.text("TZ"),
        time_limit,
        memory_bytes: spec.limits.memory.map(u64::from),
        cores: spec.limits.cpus,
    };
    let due = first_due(asked, &terms, now)?;
    terms.first_due = due.map(|due| due.at);
    if let Some(due) = due.filter(|due| by_agent && due.at > AGENTS_HORIZON.after(now)) {
        let wait = HumanDuration::between(now, due.at).rough();
        return Err(Error::invalid(format!(
            "it would start in {wait}, and an agent's job must start within {AGENTS_HORIZON}"
        )));
    }
    Ok(Some((terms, due)))
}

fn check_combination(spec: &JobSpec) -> Result<()> {
    let asked = &spec.scheduling;
    let endless_delay = asked.retry_delay.filter(|_| {
        !matches!(
            asked.retries,
            None | Some(Retries::Times(..=MAX_QUICK_RETRIES))
        )
    });
    let is_too_short =
        |interval: HumanDuration| interval.duration().as_secs_f64() < LEAST_INTERVAL_SECONDS;
    let problem = if asked.may_run_again()
        && (spec.kind == Kind::Service || spec.restart != RestartPolicy::Never)
    {
        "retries and schedules are for jobs that end. A service, or a job with a restart policy, is run again by that policy".to_owned()
    } else if asked.every.is_some() && asked.cron.is_some() {
        "give `every` or `cron`, not both".to_owned()
    } else if asked.delay.is_some() && asked.at.is_some() {
        "give `in` or `at`, not both".to_owned()
    } else if asked.retry_delay.is_some() && asked.retries.is_none() {
        "a delay between retries needs a number of retries".to_owned()
    } else if asked.priority != 0 && asked.queue.is_none() {
        "a priority needs a queue".to_owned()
    } else if asked.every.is_some_and(is_too_short) || endless_delay.is_some_and(is_too_short) {
        format!(
            "a job that runs again and again needs at least {LEAST_INTERVAL_SECONDS}s between its runs"
        )
    } else if asked.after.len() > MAX_AFTER {
        format!("a job can come after at most {MAX_AFTER} others")
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

fn first_due(asked: &Scheduling, terms: &Terms, now: Timestamp) -> Result<Option<Due>> {
    let zone = || calendar::zone(terms.zone.as_deref());
    let fixed = |at| Due {
        at,
        since: now,
        is_relative: false,
    };
    let earliest = match &asked.at {
        Some(text) => Some(fixed(calendar::instant_of(text, &zone()?, now)?)),
        None => asked.delay.map(|delay| calendar::after_delay(delay, now)),
    };
    match &terms.schedule {
        Some(Schedule::Cron(line)) => Ok(Some(fixed(calendar::next_by_cron(
            line,
            &zone()?,
            earliest.map_or(now, |due| due.at),
        )?))),
        Some(Schedule::Every(_)) | None => Ok(earliest),
    }
}
