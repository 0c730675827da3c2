//! `mw logs` where it goes by time: with timestamps, for a period, or for several jobs.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::request::{Deadline, Grep, LineFilter, ReadLines, TimedLine};
use mw_protocol::{Error, JobView, WorkId, words};
use mw_text::phrases;
use serde_json::json;

use super::App;
use crate::cli;

const COLOURS: [Style; 5] = [
    Style::Cyan,
    Style::Yellow,
    Style::Green,
    Style::Magenta,
    Style::Blue,
];
const MAX_NAME_CHARS: usize = 24;
/// After the lines, this many of the jobs that failed meanwhile are named.
const MAX_FAILURES: usize = 20;

pub fn show(app: &mut App, options: cli::Logs, grep: Option<Grep>, tail: Option<usize>) -> Outcome {
    if options.raw {
        return Err(Error::invalid(
            "--raw gives the bytes of one job, so it cannot be used with times or with several jobs",
        )
        .into());
    }
    if options.cursor().is_some() {
        let error = Error::invalid(
            "a bare number for --since is a cursor, which cannot be used with times or with several jobs",
        );
        return Err(error.hint("give a time, such as 10m or 08:30").into());
    }
    let mut printer = Printer {
        zone: options.timestamps.then(TimeZone::system),
        has_names: options.ids.len() != 1,
        ..Printer::default()
    };
    let period = App::period(options.since.as_deref(), options.until.as_deref())?;
    let mut failures = Vec::new();
    let mut read = ReadLines {
        workspace: None,
        filter: LineFilter { period, grep, tail },
        jobs: options.ids,
        follows: options.follow,
        bookmark: None,
    };
    let (deadline, mut is_empty) = (
        if options.follow {
            Deadline::Never
        } else {
            Deadline::Now
        },
        true,
    );
    loop {
        let page = app.client.call_patiently(&read, deadline)?;
        page.warnings.iter().for_each(print::warning);
        page.jobs.iter().for_each(|job| printer.introduce(job));
        is_empty &= page.lines.is_empty();
        print::data(if app.json {
            printer.as_json(&page.lines)?
        } else {
            printer.as_text(&page.lines)
        })?;
        if options.follow {
            let is_open = |job: &JobView| {
                page.next
                    .iter()
                    .flat_map(|next| &next.places)
                    .any(|place| place.job == job.id)
            };
            let ended: Vec<&JobView> = page
                .jobs
                .iter()
                .filter(|job| job.has_ended() && !is_open(job))
                .collect();
            for job in ended.iter().filter(|_| !app.json) {
                print::note(printer.end_of(job));
                print::caveats(job);
            }
            app.shown(ended);
        } else {
            let has_failed = |job: &JobView| {
                job.state.is_a_failure() && job.ended_at.is_some_and(|at| period.contains(at))
            };
            failures.extend(page.jobs.into_iter().filter(has_failed));
        }
        read.bookmark = page.next;
        if read.bookmark.is_none() {
            break;
        }
    }
    if app.json {
        return Ok(());
    }
    if is_empty {
        let of_whom = if printer.names.is_empty() {
            " in this workspace"
        } else {
            ""
        };
        print::note(format_args!(
            "No such line{of_whom}{}.",
            phrases::period(period, &TimeZone::system())
        ));
    }
    failures.sort_by_key(|job| job.ended_at);
    for job in &failures[failures.len().saturating_sub(MAX_FAILURES)..] {
        print::note(printer.end_of(job));
    }
    Ok(())
}

#[derive(Default)]
struct Printer {
    /// None if no times are shown.
    zone: Option<TimeZone>,
    has_names: bool,
    names: BTreeMap<WorkId, Option<String>>,
    /// What stands before each job's lines. A job that is restarted keeps its colour.
    labels: Vec<String>,
}

impl Printer {
    fn introduce(&mut self, job: &JobView) {
        self.names.insert(job.id, job.name.clone());
        let label = self.label(job.id);
        if !self.labels.contains(&label) {
            self.labels.push(label);
        }
    }

    fn name(&self, job: WorkId) -> Option<&str> {
        self.names.get(&job)?.as_deref()
    }

    fn label(&self, job: WorkId) -> String {
        self.name(job)
            .map_or(job.to_string(), |name| words::shorten(name, MAX_NAME_CHARS))
    }

    fn end_of(&self, job: &JobView) -> String {
        let time = self
            .zone
            .as_ref()
            .map(|zone| phrases::line_time(job.ended_at, zone) + " ");
        time.unwrap_or_default() + &phrases::outcome(job)
    }

    fn as_text(&self, lines: &[TimedLine]) -> String {
        let width = self
            .labels
            .iter()
            .map(|label| label.chars().count())
            .max()
            .unwrap_or(0);
        let mut text = String::new();
        for line in lines {
            if let Some(zone) = &self.zone {
                Style::Dim.append(&mut text, &phrases::line_time(line.at, zone));
                text += " ";
            }
            if self.has_names {
                let label = self.label(line.job);
                let index = self
                    .labels
                    .iter()
                    .position(|known| *known == label)
                    .unwrap_or(0);
                COLOURS[index % COLOURS.len()].append(&mut text, &format!("{label:width$} | "));
            }
            text.extend([&line.text, "\n"]);
        }
        text
    }

    fn as_json(&self, lines: &[TimedLine]) -> Result<String, Error> {
        let as_json = |TimedLine { job, at, text }: &TimedLine| {
            print::json_line(&json!({"job": job, "name": self.name(*job), "at": at, "text": text}))
        };
        lines.iter().map(as_json).collect()
    }
}
