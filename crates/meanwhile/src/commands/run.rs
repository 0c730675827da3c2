//! `mw run`.

mod spec;

use std::io::{self, IsTerminal};

use mw_client::print::{self, Outcome};
use mw_protocol::remote::Venue;
use mw_protocol::request::{
    Deadline, Range, ReadOptions, Start, StartExtended, StartRemote, Started, Verdict, Wait,
};
use mw_protocol::{HumanDuration, JobView, RequestId, Result, State, words};
use mw_text::phrases;

use super::{App, logs, wait};
use crate::cli;

const READY_TIMEOUT: HumanDuration = HumanDuration::seconds(60);

pub fn run(app: &mut App, options: cli::Run) -> Outcome<u8> {
    let (to_the_end, timeout) = (options.wait, options.timeout);
    let spec = spec::of(options)?;

    let start = Start {
        request_id: RequestId::fresh(),
        lingers: to_the_end && spec.ready.is_none() && spec.port.is_none(),
        spec,
    };
    let mut started = if start.spec.venue() != Venue::Local {
        app.client.call(&StartRemote(start))?
    } else if start.spec.needs_a_new_daemon() {
        app.client.call(&StartExtended(start))?
    } else {
        app.client.call(&start)?
    };
    after_the_start(app, &started);
    if !to_the_end {
        return hand_back(app, started);
    }
    explain_interrupt(&started.job);
    if started.job.state == State::Queued && !app.json {
        print::note(phrases::outcome(&started.job));
    }
    match await_ready(app, &mut started)? {
        Verdict::TimedOut => app
            .present(&started.job, |_| Ok(()))
            .map(|()| wait::TIMED_OUT),
        Verdict::EndedFirst => {
            app.present(&started.job, |_| Ok(()))?;
            app.shown([&started.job]);
            Ok(started.job.state.exit_status().unwrap_or(0).max(1))
        }
        Verdict::Met => see_through(
            app,
            &started.job,
            wait::deadline(timeout.filter(|_| started.ready.is_none())),
        ),
    }
}

pub fn after_the_start(app: &App, started: &Started) {
    started.warnings.iter().for_each(print::warning);
    if !started.job.has_ended() {
        mw_client::login::outlast(&app.client.roots);
    }
}

/// Reports the job once it is ready, or is known not to be.
pub fn hand_back(app: &mut App, mut started: Started) -> Outcome<u8> {
    if started.job.started_at.is_none() {
        return announce_unstarted(app, &started);
    }
    if started.ready.is_some() {
        explain_interrupt(&started.job);
    }
    let verdict = await_ready(app, &mut started)?;
    announce(app, &started, verdict)?;
    app.shown((verdict == Verdict::EndedFirst).then_some(&started.job));
    Ok(u8::from(verdict != Verdict::Met))
}

pub fn await_ready(app: &mut App, started: &mut Started) -> Result<Verdict> {
    let Some(condition) = &started.ready else {
        return Ok(Verdict::Met);
    };
    let deadline = wait::deadline(started.ready_timeout.or(Some(READY_TIMEOUT)));
    let wait = Wait {
        jobs: vec![started.job.id.into()],
        until: Some(condition.clone()),
        any: false,
        deadline,
    };
    let mut waited = app.client.call_patiently(&wait, deadline)?;
    if waited.verdict == Verdict::TimedOut {
        wait::diagnose(app, &mut waited.jobs);
    }
    wait::explain(&waited, Some(condition));
    if started.already_running {
        wait::qualify_match(&waited, Some(condition));
    }
    started.job = waited.jobs.swap_remove(0);
    Ok(waited.verdict)
}

/// Reports a job that is queued, or has ended before it could start.
pub fn announce_unstarted(
    app: &mut App,
    Started {
        job,
        already_running,
        ..
    }: &Started,
) -> Outcome<u8> {
    app.present(job, |job| {
        let already = if *already_running {
            " (it was there already, and keeps its options)"
        } else {
            ""
        };
        print_summary(
            job,
            job.state,
            &format!("{}{already}", phrases::outcome(job)),
        )?;
        print::caveats(job);
        Ok(())
    })?;
    app.shown([job]);
    Ok(u8::from(job.has_ended()))
}

/// A script gets the bare id on stdout, and the rest as a message.
fn print_summary(job: &JobView, state: State, summary: &str) -> Outcome {
    if io::stdout().is_terminal() {
        return print::line(format_args!(
            "{} {}",
            print::mark(state),
            words::printable(summary)
        ));
    }
    print::note(summary);
    print::line(job.id)
}

/// Reports a job that has been started.
pub fn announce(app: &App, started: &Started, verdict: Verdict) -> Outcome {
    app.present(&started.job, |job| {
        let verb = match (verdict, &started.ready) {
            (Verdict::Met, _) if started.already_running => {
                "is already running, with its original options"
            }
            (Verdict::Met, None) => "started",
            (Verdict::Met, Some(_)) => "is ready",
            (Verdict::TimedOut, _) => "runs, but is not ready",
            (Verdict::EndedFirst, _) => "never became ready",
        };
        let (verb, state) = (
            verb.to_owned() + &phrases::listening(job),
            if verdict == Verdict::Met {
                State::Running
            } else {
                job.state
            },
        );
        job.ports
            .iter()
            .filter(|port| port.reason.is_some())
            .for_each(|port| print::warning(phrases::forwarding(&job.label(), port)));
        let pid = job
            .pid
            .map(|pid| format!("pid {pid}, "))
            .unwrap_or_default();
        let limit = job
            .time_limit()
            .map_or("no time limit".to_owned(), |limit| {
                format!("time limit {limit}")
            });
        let usual = job
            .usual_time()
            .map(|usual| format!(", usually takes {usual}"))
            .unwrap_or_default();
        let host = job
            .host
            .as_ref()
            .map(|host| format!("on {host}, "))
            .unwrap_or_default();
        let summary = format!(
            "{} {verb}: {host}{pid}{limit}{usual}\n  log: {}",
            job.label(),
            words::one_line(&job.log)
        );
        print_summary(job, state, &summary)
    })
}

/// Shows the job's output until it ends, and returns its status.
fn see_through(app: &mut App, job: &JobView, deadline: Deadline) -> Outcome<u8> {
    let is_all_told = job.has_ended() && (app.json || job.output_bytes == 0);
    let mut job = if is_all_told {
        job.clone()
    } else if app.json {
        let wait = Wait {
            jobs: vec![job.id.into()],
            until: None,
            any: false,
            deadline,
        };
        app.client
            .call_patiently(&wait, deadline)?
            .jobs
            .swap_remove(0)
    } else {
        logs::follow(
            app,
            job.id.into(),
            Range::Since(0),
            ReadOptions::default(),
            deadline,
        )?
    };
    wait::diagnose(app, std::slice::from_mut(&mut job));
    app.present(&job, |job| {
        if !matches!(job.state, State::Exited(mw_protocol::Exit::Code(_))) {
            print::note(phrases::outcome(job));
        }
        wait::show_activity(job);
        print::caveats(job);
        Ok(())
    })?;
    app.shown([&job]);
    Ok(job.state.exit_status().unwrap_or(wait::TIMED_OUT))
}

/// People expect Ctrl+C to end the command, so say that it has not.
fn explain_interrupt(job: &JobView) {
    let id = job.id;
    let how = if job.state == State::Queued {
        "has not been stopped"
    } else {
        "is still running"
    };
    mw_sys::signals::exit_on_interrupt(format!(
        "\n{id} {how}. `mw logs -f {id}` follows it, and `mw stop {id}` stops it.\n"
    ));
}
