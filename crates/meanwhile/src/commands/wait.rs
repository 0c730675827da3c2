//! `mw wait`.

use mw_client::print::{self, Failure, Outcome};
use mw_protocol::request::{Deadline, Diagnose, Verdict, Wait, WaitAfter, Waited};
use mw_protocol::{Condition, ErrorKind, HumanDuration, JobRef, JobView, State};
use mw_text::phrases;

use super::{App, progress};
pub use crate::outside::TIMED_OUT;
use crate::{cli, outside};

pub fn wait(app: &mut App, options: cli::Wait) -> Outcome<u8> {
    if options.ids.is_empty() {
        return outside::wait(&options, app.json);
    }
    let meant = options
        .ids
        .iter()
        .filter_map(JobRef::name)
        .find_map(option_for);
    for_jobs(app, options).map_err(|failure| match (failure, meant) {
        (Failure::Error(error), Some(hint)) if error.kind == ErrorKind::NotFound => {
            error.hint(hint).into()
        }
        (failure, _) => failure,
    })
}

/// The advice for a name that no job has, if it looks like something else that can be waited for.
fn option_for(name: &str) -> Option<&'static str> {
    match name {
        _ if name.contains("://") => Some("to wait for a URL, use `mw wait --http URL`"),
        _ if name.parse::<u32>().is_ok() => {
            Some("to wait for a process or a port, use `mw wait --pid N` or `--port N`")
        }
        _ if name.contains(['/', '.']) => Some("to wait for a file, use `mw wait --file PATH`"),
        _ => None,
    }
}

fn for_jobs(app: &mut App, options: cli::Wait) -> Outcome<u8> {
    let until = condition(options.line, options.port, options.http);
    let wait = Wait {
        jobs: options.ids,
        until,
        any: options.any,
        deadline: deadline(options.timeout),
    };
    let wait = if app.json {
        wait
    } else {
        progress::show_while_waiting(&mut app.client, wait)?
    };
    let mut waited = if options.new {
        // The client fixes the positions, so that a repeat after a restart of the daemon misses no line.
        let now = Wait {
            until: None,
            deadline: Deadline::Now,
            ..wait.clone()
        };
        let jobs = app.client.call(&now)?.jobs;
        let (jobs, positions): (Vec<JobRef>, _) = jobs
            .iter()
            .map(|job| (JobRef::Id(job.id), job.output_bytes))
            .unzip();
        let after = WaitAfter {
            wait: Wait {
                jobs,
                ..wait.clone()
            },
            positions,
        };
        app.client.call_patiently(&after, wait.deadline)?
    } else {
        app.client.call_patiently(&wait, wait.deadline)?
    };
    if waited.verdict == Verdict::TimedOut && options.timeout != Some(HumanDuration::ZERO) {
        diagnose(app, &mut waited.jobs);
    }
    app.present(&waited.jobs, |jobs| match (&wait.until, waited.verdict) {
        (Some(Condition::Line(_)), Verdict::Met) => print::data(&waited.lines),
        _ => jobs
            .iter()
            .try_for_each(|job| print::outcome(job).map(|()| print::caveats(job))),
    })?;
    explain(&waited, wait.until.as_ref());
    qualify_match(&waited, wait.until.as_ref());
    app.shown(
        waited
            .jobs
            .iter()
            .filter(|_| wait.until.is_none() || waited.verdict != Verdict::Met),
    );
    Ok(match (waited.verdict, &wait.until) {
        (Verdict::TimedOut, _) => TIMED_OUT,
        (Verdict::Met, Some(_)) => 0,
        (Verdict::Met, None) => first_failure(&waited.jobs).unwrap_or(0),
        // Exiting with 0 before it was ready is a failure too.
        (Verdict::EndedFirst, _) => first_failure(&waited.jobs).unwrap_or(1),
    })
}

pub fn condition(
    line: Option<String>,
    port: Option<u16>,
    http: Option<String>,
) -> Option<Condition> {
    line.map(Condition::Line)
        .or(port.map(Condition::Port))
        .or(http.map(Condition::Http))
}

pub fn deadline(timeout: Option<HumanDuration>) -> Deadline {
    match timeout {
        None => Deadline::Never,
        Some(HumanDuration::ZERO) => Deadline::Now,
        Some(timeout) => Deadline::At(timeout.from_now()),
    }
}

/// Says on stderr why a wait failed, if it did.
pub fn explain(waited: &Waited, until: Option<&Condition>) {
    let ended = waited.jobs.iter().find(|job| job.has_ended());
    match (waited.verdict, until.map(phrases::condition), ended) {
        (Verdict::Met, ..) => return,
        (Verdict::EndedFirst, Some(until), Some(job)) => {
            print::warning(format_args!("{}, without {until}", phrases::outcome(job)));
        }
        (_, Some(until), _) => print::warning(format_args!(
            "timed out waiting for {until}; nothing was stopped"
        )),
        (_, None, _) => print::note("timed out; nothing was stopped"),
    }
    waited
        .lines
        .lines()
        .for_each(|line| print::note(format_args!("│ {line}")));
    waited.findings.iter().for_each(print::warning);
    waited.jobs.iter().for_each(show_activity);
}

/// Adds to the jobs that run what they are doing, now that a wait for them has timed out.
pub fn diagnose(app: &mut App, jobs: &mut [JobView]) {
    let running: Vec<JobRef> = jobs
        .iter()
        .filter(|job| job.state == State::Running)
        .map(|job| job.id.into())
        .collect();
    if running.is_empty() {
        return;
    }
    // The timeout is the result, whatever becomes of this.
    for found in app
        .client
        .call_if_known(&Diagnose { jobs: running }, Deadline::Now)
        .unwrap_or_default()
    {
        if let Some(job) = jobs.iter_mut().find(|job| job.id == found.id) {
            job.activity = found.activity;
        }
    }
}

/// Says on stderr what a job is doing, if that has been looked at.
pub fn show_activity(job: &JobView) {
    if let Some(activity) = &job.activity {
        print::note(format_args!("{}: {}", job.id, phrases::activity(activity)));
    }
}

/// Says on stderr why a line that matched may no longer be true.
pub fn qualify_match(waited: &Waited, until: Option<&Condition>) {
    if waited.verdict != Verdict::Met || !matches!(until, Some(Condition::Line(_))) {
        return;
    }
    waited.findings.iter().for_each(print::note);
    for job in &waited.jobs {
        if job.state.exit_status().is_some_and(|status| status != 0) {
            print::warning(phrases::outcome(job));
        }
    }
}

fn first_failure(jobs: &[JobView]) -> Option<u8> {
    jobs.iter()
        .filter_map(|job| job.state.exit_status())
        .find(|&status| status != 0)
}
