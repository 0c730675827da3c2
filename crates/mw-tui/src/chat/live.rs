//! The live area: what may still change, a line on how things stand, and the input row.

use std::time::Duration;

use mw_client::print::Style;
use mw_protocol::agent::{Asks, LiveStatus, Meter};
use mw_protocol::words;
use unicode_width::UnicodeWidthStr;

use super::{Printed, View};
use crate::answers;
use crate::input::row::Row;
use crate::table::{fit, wrap};
use crate::transcript::{Excess, GUTTER, Line};

const TAIL_LINES: usize = 6;
const REASONING_LINES: usize = 2;
const CHOICE_LINES: usize = 4;
const HINT_AFTER: Duration = Duration::from_secs(2);

impl View<'_> {
    pub(super) fn live_area(&self) -> Vec<String> {
        let Some(live_status) = &self.live_status else {
            return Vec::new();
        };
        let mut lines = self.markdown.preview(self.prose_columns());
        if !lines.is_empty() && self.last_printed == Printed::Events {
            lines.insert(0, String::new());
        }
        let tail: Vec<&str> = live_status
            .call
            .iter()
            .flat_map(|call| &call.tail)
            .flat_map(|tail| tail.lines())
            .collect();
        // A menu needs more room than progress does.
        let (most, style) = if self.typing.is_some() {
            (usize::MAX, Style::Plain)
        } else {
            (TAIL_LINES, Style::Dim)
        };
        for line in &tail[tail.len().saturating_sub(most)..] {
            let excess = if self.typing.is_some() {
                Excess::Wrap
            } else {
                Excess::Cut
            };
            lines.extend(self.lay_out(&Line {
                style,
                text: format!("{GUTTER}{}", words::printable(line)),
                excess,
            }));
        }
        lines.extend(
            self.under_way(live_status)
                .iter()
                .map(|line| Style::Dim.paint(&fit(line, self.prose_columns()))),
        );
        lines.push(self.standing(live_status));
        lines.extend(self.input(live_status));
        let choices = wrap(
            &words::one_line(&self.choices.join("  ")),
            self.prose_columns(),
            "  ",
            "  ",
        );
        let shown = if self.choices.is_empty() {
            0
        } else {
            CHOICE_LINES
        };
        lines.extend(
            choices
                .iter()
                .take(shown)
                .map(|line| Style::Dim.paint(line)),
        );
        lines
    }

    /// The model's reasoning, its subagents, its plan, and the prompts that it has yet to read.
    fn under_way(&self, live_status: &LiveStatus) -> Vec<String> {
        let flat = |text: &str| {
            words::one_line(
                &text
                    .replace("**", "")
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let mut lines = Vec::new();
        if let Some(reasoning) = live_status
            .reasoning
            .as_ref()
            .filter(|_| self.streamed.is_empty())
        {
            lines = wrap(&flat(&reasoning.end), self.prose_columns(), "  ", "  ");
            lines.drain(..lines.len().saturating_sub(REASONING_LINES));
        }
        lines.extend(live_status.jobs.iter().filter_map(|job| {
            Some(format!(
                "  subagent {}, {}",
                job.id,
                flat(job.progress.as_ref()?)
            ))
        }));
        lines.extend(self.plan_step.clone());
        lines.extend(
            live_status
                .steering
                .iter()
                .map(|prompt| format!("↳ {}", flat(prompt))),
        );
        lines
    }

    fn standing(&self, live_status: &LiveStatus) -> String {
        let activity = match live_status {
            LiveStatus { turn: None, .. } => None,
            _ if self.question.is_some() || self.typing.is_some() => None,
            LiveStatus { waits: true, .. } => Some("waiting"),
            LiveStatus {
                call: Some(call), ..
            } if call.tail.is_some() => Some("running"),
            _ if self.streamed.is_empty() => Some("thinking"),
            _ => Some("writing"),
        };
        let queued = live_status
            .queued
            .saturating_sub(live_status.steering.len());
        let parts = [
            activity.map(|activity| format!("{activity} {}s", self.since.elapsed().as_secs())),
            (!live_status.jobs.is_empty()).then(|| {
                format!(
                    "{} running (/jobs)",
                    words::count(live_status.jobs.len(), "job")
                )
            }),
            live_status
                .call
                .as_ref()
                .filter(|call| call.tail.is_none())
                .map(|_| "a call still runs".to_owned()),
            (queued > 0).then(|| format!("{queued} queued")),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        let text = if parts.is_empty() {
            String::new()
        } else {
            format!("── {} ", parts.join(" · "))
        };
        let room = self.prose_columns().saturating_sub(text.width());
        let meter = meter(&live_status.meter, room.saturating_sub(2));
        let rule = "─".repeat(room - meter.width());
        Style::Dim.paint(&fit(&(text + &rule + &meter), self.canvas.columns - 1))
    }

    fn input(&self, live_status: &LiveStatus) -> Vec<String> {
        let width = self.canvas.columns - 2;
        let asking = |text: String, row: &Row, hint| {
            let mut lines = self.lay_out(&Line {
                style: Style::Yellow,
                text,
                excess: Excess::Wrap,
            });
            lines.push(format!(
                "{} {}",
                Style::Yellow.paint("›"),
                row.render(width, hint)
            ));
            lines
        };
        if let Some(confirmation) = &self.confirmation {
            return asking(
                format!("? {} {}", confirmation.question, answers::choices(None)),
                &self.answer,
                "then Enter",
            );
        }
        match (
            self.typing.as_ref().map(|typing| typing.asks),
            &self.question,
        ) {
            (Some(Asks::Secret), _) => asking(
                "? The command asks for a secret. It is not shown or stored.".to_owned(),
                &Row::default(),
                "type it, then Enter",
            ),
            (Some(Asks::Keys), _) => asking(
                "? The command is asking. Your keys go to it.".to_owned(),
                &Row::default(),
                "Esc interrupts",
            ),
            (None, Some((_, question))) => asking(
                format!("? {}", answers::choices(Some(question))),
                &self.answer,
                "then Enter; after n, say what to do instead",
            ),
            (None, None) => vec![format!(
                "{} {}",
                Style::Bold.paint(","),
                self.row.render(width, self.hint(live_status))
            )],
        }
    }

    fn hint(&self, live_status: &LiveStatus) -> &'static str {
        let is_slow = self.since.elapsed() >= HINT_AFTER;
        match live_status {
            LiveStatus { waits: true, .. } if is_slow => "Ctrl+B stops waiting",
            LiveStatus {
                call: Some(call), ..
            } if is_slow || call.tail.is_none() => "Ctrl+B moves it to the background",
            LiveStatus { turn: Some(_), .. } => "Enter steers, Tab queues, Ctrl+C interrupts",
            _ if live_status.jobs.is_empty() => "Enter sends, Esc leaves, /help",
            _ => "Esc leaves, Ctrl+X stops a job",
        }
    }
}

/// The model, how full its context is, and the cost. What does not fit is left out, the model first.
fn meter(
    Meter {
        model,
        context,
        cost,
    }: &Meter,
    room: usize,
) -> String {
    let parts = [
        model.as_deref().map(words::one_line),
        context.map(|context| format!("context {}%", context.percent())),
        cost.map(|cost| cost.to_string()),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    let mut shorter_and_shorter =
        (0..parts.len()).map(|first| format!(" {} ──", parts[first..].join(" · ")));
    shorter_and_shorter
        .find(|text| text.width() <= room)
        .unwrap_or_default()
}
