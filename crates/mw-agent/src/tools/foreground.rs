//! A shell line that the turn waits for, until it ends, asks for input, times out or is moved.

use std::time::Duration;

use mw_jobs::Tracked;
use mw_jobs::best_effort::OrWarn;
use mw_jobs::judge::Standard;
use mw_jobs::wording::{MAX_OUTPUT_BYTES, quote_ends};
use mw_protocol::agent::Viewer;
use mw_protocol::board::Measure;
use mw_protocol::{
    Error, Exit, Fate, HumanDuration, JobSpec, JobView, NoticeKind, Receipt, Result, State, words,
};
use mw_store::Record;
use mw_text::phrases;

use super::tool::{Context, Output, Part};
use crate::approval::{Allowed, Declared, Route};
use crate::background;
use crate::error::ToolError;
use crate::guidance::checkout::CAREFUL_GIT;
use crate::session::Awaited;

/// While a command asks, its timeout starts again and again, but not faster than this.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a call may do nothing but listen for keys.
const IDLE_AFTER: Duration = Duration::from_secs(3);
/// Below this it is not at work. 100 is one core.
const IDLE_CPU_PERCENT: f64 = 3.0;

/// Why the wait for a call is over.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// It has ended, or the user has moved it.
    Settled,
    TimedOut,
    /// It has done nothing for a while but listen for keys, as a watch mode does.
    Idles,
    NobodyTypes,
}

/// Runs a line in the hidden shell, and waits for it.
pub async fn run(
    context: &mut Context<'_>,
    line: String,
    needs: &Declared,
    timeout: HumanDuration,
) -> Result<Output, ToolError> {
    let (jobs, conversation) = (context.jobs, context.session.id());
    if is_bare_sleep(&line)
        && let Some(job) = jobs.table.outstanding(conversation, |_| true).first()
    {
        let error = Error::denied(format!("do not sleep while {} runs", job.record().label()));
        return Err(error
            .hint("call job_wait, or end your turn: a notice will wake you")
            .into());
    }
    let Route {
        sandbox,
        allowed,
        may_be_a_job,
        reach,
    } = context
        .approver
        .route(context.shell, &line, needs, None)
        .await?;
    context.changes.begin(reach).await;
    let env = match (&sandbox, allowed) {
        (Some(sandbox), _) => context.shell.unmasked(&sandbox.grants),
        (None, Allowed::Unasked) => vec![(CAREFUL_GIT.0.into(), CAREFUL_GIT.1.into())],
        (None, Allowed::ByTheUser) => Vec::new(),
    };
    let shell = context.shell.for_call(context.call)?;
    let spec = JobSpec {
        env,
        sandbox,
        ..context.shell.spec_of_a_call(line, shell)
    };
    context.session.begin_wait(Awaited::Call);
    let call = jobs
        .scheduler
        .start_call(context.requester, context.call, spec)
        .await?;
    context.session.announce();
    let reason = wait(context, &call, timeout.duration()).await;
    match reason {
        Reason::NobodyTypes => jobs.calls.stop(&call).await?,
        Reason::TimedOut | Reason::Idles if may_be_a_job => {
            // A call that cannot be moved is left running.
            if let Ok(limit) =
                background::may_move(jobs, context.shell, &call, Standard::Strict).await
            {
                background::move_call(jobs, context.shell, &call, limit)
                    .await
                    .or_warn("make a call a job");
            }
        }
        Reason::TimedOut | Reason::Idles | Reason::Settled => {}
    }
    Ok(report(context, &call, reason).await?)
}

async fn wait(context: &Context<'_>, call: &Tracked, mut timeout: Duration) -> Reason {
    let is_settled = || call.has_ended() || !call.id().is_call();
    loop {
        let stops = call.until(|record| record.is_blocked() || record.job().is_some());
        let timed_out = tokio::select! {
            biased;
            stopped = tokio::time::timeout(timeout, stops) => stopped.is_err(),
            () = until_idle(context, call) => return Reason::Idles,
        };
        let has_typist = context.session.has(Viewer::Typist);
        let asks = has_typist
            && !is_settled()
            && context.jobs.output.terminal_tail(call).await.asks.is_some();
        match (asks, timed_out) {
            _ if is_settled() => return Reason::Settled,
            (false, true) => return Reason::TimedOut,
            (false, false) if !has_typist => return Reason::NobodyTypes,
            (true, false) => tokio::select! {
                () = call.until(|record| !record.is_blocked()) => {}
                () = context.session.deserted(Viewer::Typist, Duration::ZERO) => {}
            },
            (true, true) | (false, false) => {}
        }
        timeout = timeout.max(MIN_TIMEOUT);
    }
}

/// Returns once the call listens for keys, and neither prints nor computes. One that is asking the user something does not count.
async fn until_idle(context: &Context<'_>, call: &Tracked) {
    let takes_keys = |record: &Record| record.prompt().is_some_and(|prompt| prompt.takes_keys);
    while !call.has_ended() {
        call.until(takes_keys).await;
        let printed = call.view().output_bytes;
        tokio::time::sleep(IDLE_AFTER).await;
        let usage = context
            .jobs
            .views
            .measure(
                context.requester,
                Measure {
                    job: call.id(),
                    quickly: false,
                },
            )
            .await;
        let is_asking = context.session.has(Viewer::Typist)
            && context.jobs.output.terminal_tail(call).await.asks.is_some();
        let is_quiet = usage.is_ok_and(|usage| usage.cpu_percent < IDLE_CPU_PERCENT)
            && call.view().output_bytes == printed;
        if is_quiet && !is_asking && takes_keys(&call.record()) {
            return;
        }
    }
    std::future::pending::<()>().await;
}

async fn report(context: &mut Context<'_>, call: &Tracked, reason: Reason) -> Result<Output> {
    let (jobs, directory_before) = (context.jobs, context.shell.cwd().to_owned());
    let job = call.view();
    let (output, cursor) = jobs.output.transcript(call).await?;
    context.shell.catch_up(jobs)?;
    let mut text = standing(&job, reason);
    if job.suspended {
        text += "Note: a signal has suspended it, so it does not go on by itself.\n";
    }
    for caveat in phrases::caveats(&job) {
        text += &format!("Note: {caveat}.\n");
    }
    if job
        .leftovers
        .iter()
        .any(|leftover| leftover.fate == Fate::Stopped)
    {
        text +=
            "What a call leaves running is stopped. To keep something running, use `background`.\n";
    }
    if matches!(job.state, State::Stopped(_)) {
        text += "The shell's directory and variables are as they were before this call.\n";
    } else if context.shell.cwd() != directory_before {
        let cwd = words::one_line(&context.shell.cwd().to_string_lossy());
        text += &format!("The shell is now in {cwd}.\n");
    }
    if job.id.is_call()
        && matches!(job.state, State::Exited(_))
        && jobs.calls.has_asked_for_a_secret(call)
    {
        text += "It asked for a secret, so the variables and functions that it set do not carry over.\n";
    }
    let room = MAX_OUTPUT_BYTES - text.len() - 256;
    let is_cut = output.as_str().len() + 2 * output.as_str().lines().count() >= room;
    text += &quote_ends(&output, room);
    if is_cut {
        text += &format!(
            "That was cut. job_output reaches all of it under the id `{}`, with `grep` or `tail`.\n",
            job.label()
        );
    } else if job.id.is_call() && job.has_ended() {
        jobs.calls.forget(call)?;
    }
    let mut parts = vec![Part::Text(text)];
    parts.extend(job.id.job().map(Part::Job));
    Ok(Output {
        parts,
        is_declined: false,
        is_error: job.state.exit_status().is_some_and(|status| status != 0),
        receipt: Receipt {
            cursors: vec![(job.id, cursor)],
            known: Vec::from_iter(job.has_ended().then_some((job.id, NoticeKind::Ended))),
            ..Receipt::default()
        },
    })
}

fn standing(job: &JobView, reason: Reason) -> String {
    match job.state {
        _ if reason == Reason::NobodyTypes => "Interrupted: the command waited for input, and nobody was there to type. Give it its answers by \
            options or a pipe, or start it with `background` and `tty` and use job_input.\n".to_owned(),
        State::Running if reason == Reason::Idles => format!(
            "It has gone quiet and listens for keys, like a watch mode, so it may never end. It still runs, as `{}`. If you have \
             its result, stop it with job_stop, and next time use its option for a single run. Otherwise use job_input or job_wait. \
             Its output so far:\n",
            job.label()
        ),
        State::Running if !job.id.is_call() => format!(
            "Moved to the background {}, as job {}. Log: {}\nA notice will report its end. Do not wait for it or start it again: carry on, or \
             end your turn. What this line changes in the shell does not carry over. Its output so far:\n",
            if reason == Reason::TimedOut { "at its timeout" } else { "by the user" },
            job.id,
            words::one_line(&job.log),
        ),
        State::Running => format!(
            "Still running after {}{}. It was left running, for an hour at most, and no notice will report its end: job_wait, \
             job_output, job_input and job_stop reach it under the id `shell`. No other foreground call can run until it is over.\n",
            job.run_time(),
            if job.waiting_for_input { ", and listening for input" } else { "" },
        ),
        State::Exited(Exit::Code(code)) => format!("Exit code {code}.\n"),
        State::Exited(Exit::Signal(signal)) => format!("Killed by signal {signal}.\n"),
        State::Queued | State::Stopped(_) | State::Failed | State::Unknown => format!("The {}.\n", phrases::outcome(job)),
    }
}

fn is_bare_sleep(line: &str) -> bool {
    let mut words = line.trim().trim_end_matches(';').split_whitespace();
    words.next() == Some("sleep")
        && words.all(|word| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '.'))
}
