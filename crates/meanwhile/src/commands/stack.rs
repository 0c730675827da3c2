//! `mw up`, `mw down` and `mw env`.

use std::time::Instant;

use mw_client::caller;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::request::{Deadline, Down, EntryProgress, ListPorts, Progress, Stage, Up};
use mw_protocol::{RequestId, words};
use mw_text::phrases;
use mw_tui::table::{self, Table};

use super::App;
use crate::cli;

pub fn up(app: &mut App, options: cli::Up) -> Outcome<u8> {
    if options.schema {
        return print::line(format_args!("{:#}", mw_config::stack::schema())).map(|()| 0);
    }
    let mut request = Up {
        request_id: RequestId::fresh(),
        names: options.names,
        process_env: caller::process_env(None)?,
        sandboxed: options.sandbox,
        seen: None,
        deadline: Deadline::Never,
    };
    let (began, mut shown) = (Instant::now(), Progress::default());
    while !shown.is_over {
        let progress = app.client.call_patiently(&request, request.deadline)?;
        if request.seen.replace(progress.version).is_none() {
            mw_sys::signals::exit_on_interrupt("\nThe stack goes on coming up. `mw up` follows it again, and `mw down` stops it.\n".to_owned());
            mw_client::login::outlast(&app.client.roots);
        }
        for warning in progress
            .warnings
            .iter()
            .filter(|warning| !shown.warnings.contains(warning))
        {
            print::warning(warning);
        }
        for entry in progress
            .entries
            .iter()
            .filter(|entry| !shown.entries.contains(entry))
        {
            report_step(entry, began);
        }
        shown = progress;
    }
    app.present(&shown.jobs, |_| summarise(&shown))?;
    explain_failures(&shown);
    app.shown(&shown.jobs);
    Ok(u8::from(!shown.has_succeeded()))
}

pub fn down(app: &mut App, names: Vec<String>) -> Outcome {
    let stopped = app.client.call(&Down { names })?;
    app.present(&stopped, |stopped| {
        if stopped.is_empty() {
            print::note("Nothing was running.");
        }
        stopped.iter().try_for_each(|stopped| {
            print::outcome(&stopped.job).map(|()| print::caveats(&stopped.job))
        })
    })?;
    app.shown(stopped.iter().map(|stopped| &stopped.job));
    Ok(())
}

pub fn env(app: &mut App) -> Outcome {
    let ports = app.client.call(&ListPorts {})?;
    app.present(&ports, |ports| {
        if ports.is_empty() {
            print::note("No service of this workspace has a port. `--port auto`, or `port` in meanwhile.toml, gives it one.");
        }
        ports.iter().try_for_each(|(name, port)| print::line(format_args!("export {name}={port}")))
    })
}

/// A line on stderr for each thing that happens. What the summary says well enough gets none.
fn report_step(entry: &EntryProgress, began: Instant) {
    let what = match entry.stage {
        Stage::Replacing | Stage::Starting | Stage::Up => phrases::stage(entry),
        Stage::Failed { .. } => "failed".to_owned(),
        Stage::Waiting | Stage::Unchanged | Stage::Skipped(_) => return,
    };
    let seconds = began.elapsed().as_secs_f64();
    print::note(format_args!("{seconds:5.1}s  {}: {what}", entry.name));
}

fn summarise(progress: &Progress) -> Outcome {
    let mut table = Table::default();
    for entry in &progress.entries {
        let job = progress.jobs.iter().find(|job| job.id.job() == entry.job);
        let (style, mark, standing) = match (&entry.stage, job) {
            (Stage::Failed { .. }, _) => (Style::Red, '✗', "failed".to_owned()),
            (stage, Some(job)) if stage.is_up() => (
                Style::of(job.state),
                phrases::mark(job.state),
                phrases::stage(entry),
            ),
            _ => (Style::Yellow, '-', "given up".to_owned()),
        };
        let last = match (&entry.stage, job) {
            (Stage::Skipped(reason), _) => (Style::Dim, reason.clone()),
            (stage, Some(job)) if stage.is_up() => (
                Style::Cyan,
                phrases::address(job, entry.ready.as_ref()).unwrap_or_default(),
            ),
            _ => (Style::Plain, String::new()),
        };
        let id = entry.job.map(|id| format!(" {id}")).unwrap_or_default();
        table.row([
            (style, format!("{mark}{id}")),
            (Style::Bold, entry.name.clone()),
            (style, standing),
            last,
        ]);
    }
    print::data(table.render(table::terminal_width()))?;
    for job in &progress.jobs {
        for port in job.ports.iter().filter(|port| port.reason.is_some()) {
            print::warning(phrases::forwarding(&job.label(), port));
        }
    }
    Ok(())
}

fn explain_failures(progress: &Progress) {
    for entry in &progress.entries {
        if let Stage::Failed { reason, last_lines } = &entry.stage {
            let name = words::one_line(&entry.name);
            print::error(&mw_protocol::Error::failed(format!(
                "{name} is not up: {reason}"
            )));
            last_lines
                .lines()
                .for_each(|line| print::note(format_args!("│ {line}")));
        }
    }
}
