//! The facts about the selected job or workspace, and what a job uses of the machine.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};

use mw_client::{Client, Feed};
use mw_protocol::board::{Measure, Usage};
use mw_protocol::dashboard::WorkspaceCard;
use mw_protocol::request::Show;
use mw_protocol::{JobId, JobView, Process, Result, words};
use mw_text::phrases;
use ratatui::style::Stylize;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use crate::table::{self, fit};
use crate::timeline::LEVELS;

const MAX_SAMPLES: usize = 120;
const NAME_COLUMNS: usize = 9;
const MAX_ROWS_OF_A_FACT: usize = 8;

/// What has arrived about the selected job.
#[derive(Default)]
pub struct Details {
    job: Option<JobView>,
    samples: VecDeque<Usage>,
    asked: Option<Feed<JobView>>,
    usage: Option<Feed<Usage>>,
}

impl Details {
    /// Asks for a job's facts, again if need be.
    pub fn renew(&mut self, client: &Client, job: JobId) -> Result<()> {
        let show = Show {
            job: mw_protocol::WorkId::from(job).into(),
        };
        self.asked = Some(Feed::errand(client, move |client| {
            Ok(client.call(&show)?.job)
        })?);
        Ok(())
    }

    /// Begins to measure a job, or with none ends that. Measuring costs processor time, so it is done only when asked for.
    pub fn measure(&mut self, client: &Client, job: Option<JobId>) -> Result<()> {
        let start = |job: JobId| {
            let first = Measure {
                job: job.into(),
                quickly: true,
            };
            Feed::start(client, first, |last, usage| {
                (!usage.is_last).then_some(Measure {
                    quickly: false,
                    ..last
                })
            })
        };
        (self.samples, self.usage) = (VecDeque::new(), job.map(start).transpose()?);
        Ok(())
    }

    /// What to wait on, for the facts and for the usage.
    pub fn sources(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [
            self.asked.as_ref().map(Feed::as_fd),
            self.usage.as_ref().map(Feed::as_fd),
        ]
    }

    pub fn take_in(&mut self, has_facts: bool, has_usage: bool) -> Result<()> {
        if let Some(mut feed) = self.asked.take_if(|_| has_facts) {
            self.job = Some(feed.take()?);
        }
        if let Some(mut feed) = self.usage.take_if(|_| has_usage) {
            let usage = feed.take()?;
            self.usage = (!usage.is_last).then_some(feed);
            self.samples.push_back(usage);
            self.samples
                .drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
        }
        Ok(())
    }

    /// `reason` is why the job waits.
    pub fn lines(&self, reason: Option<&str>, width: usize) -> Vec<Line<'static>> {
        let Some(job) = &self.job else {
            return Vec::new();
        };
        let sandboxed = if job.sandboxed { ", sandboxed" } else { "" };
        let mut facts = vec![
            ("state", Some(phrases::standing(job))),
            ("waits", reason.map(String::from)),
            ("queue", job.queue.clone()),
            ("schedule", job.schedule.clone()),
            ("command", Some(words::shorten(&job.command, 500))),
            ("folder", Some(phrases::directory(job))),
            (
                "by",
                Some(format!(
                    "{}{sandboxed}, in {}",
                    job.started_by, job.conversation
                )),
            ),
            ("started", job.started_at.map(phrases::local_time)),
            ("ended", job.ended_at.map(phrases::local_time)),
            (
                "limit",
                job.deadline
                    .filter(|_| !job.has_ended())
                    .map(phrases::local_time),
            ),
            ("pid", job.pid.map(|pid| pid.to_string())),
        ];
        facts.extend(job.ports.iter().map(|port| match &port.reason {
            None => ("port", Some(format!("http://localhost:{}", port.port))),
            Some(reason) => (
                "port",
                Some(format!("{} is not forwarded: {reason}", port.port)),
            ),
        }));
        facts.extend(
            phrases::caveats(job)
                .into_iter()
                .map(|caveat| ("note", Some(caveat))),
        );
        let known = facts
            .into_iter()
            .filter_map(|(name, value)| Some(fact(name, &value?, width)));
        known.flatten().chain(self.usage_lines(width)).collect()
    }

    fn usage_lines(&self, width: usize) -> Vec<Line<'static>> {
        let Some(now) = self.samples.back().filter(|now| !now.is_last) else {
            return Vec::new();
        };
        let plot = |name: &str, label: String, value: fn(&Usage) -> f64, least_top: f64| {
            let head = format!("{label:10}");
            let recent = self
                .samples
                .iter()
                .skip(
                    self.samples
                        .len()
                        .saturating_sub(width.saturating_sub(9 + head.width())),
                )
                .map(value);
            let top = recent.clone().fold(least_top, f64::max);
            let bars: String = recent
                .map(|value| LEVELS[((value / top * 7.0).round() as usize).min(7)])
                .collect();
            Line::from(vec![format!("{name:9}").dim(), head.into(), bars.blue()])
        };
        let mut lines = Vec::from([
            Line::default(),
            plot(
                "cpu",
                format!("{}%", now.cpu_percent),
                |usage| usage.cpu_percent,
                100.0,
            ),
            plot(
                "memory",
                words::size(now.memory_bytes),
                |usage| usage.memory_bytes as f64,
                now.memory_bytes as f64 * 1.5,
            ),
            Line::default(),
        ]);
        let depth = |process: &Process| {
            std::iter::successors(Some(process), |child| {
                now.processes.iter().find(|other| other.pid == child.parent)
            })
            .take(8)
            .count()
        };
        let listed = |process: &Process| {
            Line::from(vec![
                format!("{:<8}", process.pid).dim(),
                fit(
                    &words::one_line(&format!(
                        "{}{}",
                        " ".repeat(depth(process)),
                        process.command
                    )),
                    width.saturating_sub(8),
                )
                .into(),
            ])
        };
        lines.extend(now.processes.iter().map(listed));
        lines
    }
}

/// A workspace's stack, with each entry's health and address.
pub fn of_stack(card: &WorkspaceCard, width: usize) -> Vec<Line<'static>> {
    let entries = card.entries.iter().flat_map(|entry| {
        let address = entry.address.as_deref().unwrap_or_default();
        fact(&entry.name, &format!("{} {address}", entry.health), width)
    });
    let problem = card
        .problem
        .iter()
        .flat_map(|problem| fact("stack", problem, width));
    entries.chain(problem).collect()
}

fn fact(name: &str, value: &str, width: usize) -> Vec<Line<'static>> {
    let rows = table::wrap(
        &words::one_line(value),
        width.saturating_sub(NAME_COLUMNS).max(1),
        "",
        "",
    );
    let names = std::iter::once(fit(&words::one_line(name), NAME_COLUMNS - 1))
        .chain(std::iter::repeat(String::new()));
    let line = |(name, row): (String, String)| {
        Line::from(vec![format!("{name:NAME_COLUMNS$}").dim(), row.into()])
    };
    names.zip(rows).take(MAX_ROWS_OF_A_FACT).map(line).collect()
}
