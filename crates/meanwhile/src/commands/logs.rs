//! `mw logs`.

use mw_client::print::{self, Outcome};
use mw_protocol::request::{Deadline, Grep, Output, Range, Read, ReadOptions, Successor};
use mw_protocol::{JobRef, JobView, OsText, words};
use mw_text::phrases;
use serde_json::json;

use super::{App, merged_logs};
use crate::cli;

const USUAL_LINES: usize = 100;

pub fn logs(app: &mut App, options: cli::Logs) -> Outcome {
    let grep = options.grep.as_ref().map(|pattern| Grep {
        pattern: if options.ignore_case {
            format!("(?i){pattern}")
        } else {
            pattern.clone()
        },
        context: options.context,
    });
    let is_whole = options.all
        || options.raw
        || grep.is_some()
        || options.since.is_some()
        || options.until.is_some();
    let tail = options.tail.or((!is_whole).then_some(USUAL_LINES));
    let cursor = options.cursor();
    let needs_times = options.timestamps
        || options.until.is_some()
        || (options.since.is_some() && cursor.is_none());
    let id = match &options.ids[..] {
        [only] if !needs_times => only.clone(),
        _ => return merged_logs::show(app, options, grep, tail),
    };
    let range = tail.map_or(Range::Since(cursor.unwrap_or(0)), Range::Tail);
    let screen =
        matches!(range, Range::Tail(_)) && !options.raw && !options.follow && grep.is_none();
    let form = ReadOptions {
        raw: options.raw,
        grep,
        screen,
        paged: true,
        ..ReadOptions::default()
    };
    let job = if options.follow {
        follow_over_restarts(app, id, range, &form)?
    } else {
        let output = show_pages(
            app,
            Read {
                job: id,
                range,
                form,
                deadline: Deadline::Now,
            },
        )?;
        let ends_mid_line = output
            .text
            .as_bytes()
            .last()
            .is_some_and(|&last| last != b'\n');
        if ends_mid_line && !app.json && std::io::IsTerminal::is_terminal(&std::io::stdout()) {
            print::line("")?;
        }
        output.job
    };
    app.shown([&job]);
    if !app.json {
        print::note(phrases::outcome(&job));
        print::caveats(&job);
    }
    Ok(())
}

/// Follows a job, and if it was asked for by its name, each job that takes that name over. Returns the last.
fn follow_over_restarts(
    app: &mut App,
    wanted: JobRef,
    range: Range,
    form: &ReadOptions,
) -> Outcome<JobView> {
    let name = wanted.name().map(String::from);
    let mut job = follow(app, wanted, range, form.clone(), Deadline::Never)?;
    while name.is_some()
        && name == job.name
        && let Some(next) = app
            .client
            .call_if_known(&Successor { job: job.id }, Deadline::Never)?
    {
        app.shown([&job]);
        print::note(format_args!(
            "{}; {} has taken its place",
            phrases::outcome(&job),
            next.id
        ));
        job = follow(
            app,
            next.id.into(),
            Range::Since(0),
            form.clone(),
            Deadline::Never,
        )?;
    }
    Ok(job)
}

/// Prints a range up to where the output is now, and returns its last page. JSON has all pages as one.
fn show_pages(app: &mut App, mut read: Read) -> Outcome<Output> {
    let mut output = app.client.call(&read)?;
    let (job, mut text) = (output.job.clone(), Vec::new());
    read.form.screen = false;
    while output.has_more && output.cursor < job.output_bytes {
        (read.job, read.range) = (job.id.into(), Range::Since(output.cursor));
        let mut next = app.client.call(&read)?;
        if app.json {
            text.extend(output.text.as_bytes());
            next.dropped_bytes += output.dropped_bytes;
            next.skipped_bytes = output.skipped_bytes;
        } else {
            show(app, &output, &read.form)?;
        }
        output = next;
    }
    text.extend(output.text.as_bytes());
    // The job may have ended since, with more output than this.
    (output.text, output.job) = (OsText::from_bytes(text), job);
    show(app, &output, &read.form)?;
    Ok(output)
}

/// Prints output as it comes, and returns the job once it has ended or the deadline has passed.
pub fn follow(
    app: &mut App,
    job: JobRef,
    range: Range,
    form: ReadOptions,
    deadline: Deadline,
) -> Outcome<JobView> {
    let repaints = !app.json && !form.raw && print::has_colour(&std::io::stdout());
    let mut read = Read {
        job,
        range,
        form: ReadOptions {
            following: true,
            paged: true,
            repaints,
            ..form
        },
        deadline,
    };
    let mut dropped_bytes = 0;
    loop {
        let output = app.client.call_patiently(&read, read.deadline)?;
        show(app, &output, &read.form)?;
        dropped_bytes += output.dropped_bytes;
        if (output.job.has_ended() && !output.has_more)
            || (!output.job.has_ended() && deadline.has_run_out(jiff::Timestamp::now()))
        {
            // The text marks each cut, which nobody sees in a pipe or a file.
            if dropped_bytes > 0 && !app.json && !read.form.raw && read.form.grep.is_none() {
                print::warning(format_args!(
                    "{} of the output were cut from the log before they could be shown",
                    words::size(dropped_bytes)
                ));
            }
            return Ok(output.job);
        }
        (read.job, read.range) = (output.job.id.into(), Range::Since(output.cursor));
    }
}

fn show(app: &App, output: &Output, form: &ReadOptions) -> Outcome {
    if app.json {
        let Output {
            text,
            is_screen,
            cursor,
            dropped_bytes,
            skipped_bytes,
            job,
            ..
        } = output;
        return print::json(&json!({
            "text": text.to_string(),
            "cursor": cursor,
            "dropped_bytes": dropped_bytes,
            "skipped_bytes": skipped_bytes,
            "screen": is_screen,
            "job": job,
        }));
    }
    if output.skipped_bytes > 0 {
        print::note(format_args!(
            "{} of earlier output left out; --all shows it",
            words::size(output.skipped_bytes)
        ));
    }
    if form.repaints {
        print::data(output.text.to_string().replace('\r', "\r\x1b[K"))?;
    } else {
        print::data(output.text.as_bytes())?;
    }
    // Plain text states a cut where it lies.
    if output.dropped_bytes > 0
        && (form.raw || form.grep.is_some() || output.text.as_bytes().is_empty())
    {
        print::note(format_args!(
            "{} bytes are no longer in the log",
            output.dropped_bytes
        ));
    }
    Ok(())
}
