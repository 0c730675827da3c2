//! One frame of the inspector.

use mw_protocol::Process;
use mw_protocol::board::{self, Colour, Pen};
use mw_protocol::{Exit, JobView, State, words};
use mw_text::phrases;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Padding, Paragraph, Row, Table, Wrap};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Inspector;
use super::controls::Mode;
use super::watched::Watched;
use crate::table::fit;

/// From here on, the details stand beside the output.
const WIDE: u16 = 100;
const DETAILS_COLUMNS: u16 = 38;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Default)]
pub struct Areas {
    /// Without its heading.
    pub list: Rect,
    pub first_listed: usize,
    pub output: Rect,
}

impl Inspector<'_> {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let (screen, count) = (frame.area(), self.listed().len());
        let list_rows = count.min(usize::from(screen.height / 3).max(1)) as u16 + 1;
        let [list, job, footer] = Layout::vertical([
            Constraint::Length(list_rows),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(screen);
        frame.render_widget(self.footer(screen.width), footer);
        if count == 0 {
            let middle = Rect {
                y: screen.height / 3,
                height: screen.height / 2,
                ..screen
            };
            return frame.render_widget(
                Paragraph::new(self.empty_state())
                    .centered()
                    .wrap(Wrap { trim: true }),
                middle,
            );
        }

        self.areas.list = Rect {
            y: list.y + 1,
            height: list.height.saturating_sub(1),
            ..list
        };
        let (selected, visible) = (
            self.selected_index().unwrap_or(0),
            usize::from(self.areas.list.height).max(1),
        );
        self.areas.first_listed = self
            .areas
            .first_listed
            .min(count.saturating_sub(visible))
            .clamp((selected + 1).saturating_sub(visible), selected);
        frame.render_widget(self.table(screen.width), list);

        let block = Block::new()
            .borders(Borders::TOP)
            .border_style(Style::new().dim());
        let (inner, is_wide) = (block.inner(job), screen.width >= WIDE);
        let [output, details] = Layout::horizontal([
            Constraint::Fill(1),
            Constraint::Length(if is_wide { DETAILS_COLUMNS } else { 0 }),
        ])
        .areas(inner);
        self.areas.output = output;
        let Some((selected_job, watched)) = self.selected().zip(self.watched.as_ref()) else {
            return;
        };
        let place = if watched.scrolled > 0 {
            " paused; End follows ".yellow()
        } else {
            format!(" {} of {count} ", selected + 1).dim()
        };
        frame.render_widget(
            block
                .title(format!("─ {} ", selected_job.label()).bold())
                .title(Line::from(place).right_aligned()),
            job,
        );
        if is_wide {
            let block = Block::new()
                .borders(Borders::LEFT)
                .border_style(Style::new().dim())
                .padding(Padding::left(1));
            frame.render_widget(
                Paragraph::new(describe(
                    selected_job,
                    watched,
                    usize::from(DETAILS_COLUMNS) - 2,
                ))
                .block(block),
                details,
            );
        }
        let lines = if self.shows_details && !is_wide {
            describe(selected_job, watched, output.width.into())
        } else {
            self.output(watched, output)
        };
        frame.render_widget(Paragraph::new(lines), output);
    }

    fn empty_state(&self) -> Vec<Line<'static>> {
        let elsewhere = (!self.jobs.is_empty()).then(|| {
            format!(
                "Other conversations have {}; press a to see them.",
                words::count(self.jobs.len(), "job")
            )
        });
        let lines = [
            "No jobs here. Start one with".into(),
            "".into(),
            "mw run -- cargo build".bold(),
            "".into(),
            elsewhere.unwrap_or_default().dim(),
        ];
        lines
            .into_iter()
            .filter(|_| self.conversation.is_some())
            .map(Line::from)
            .collect()
    }

    fn table(&self, width: u16) -> Table<'static> {
        let (jobs, selected) = (
            self.listed(),
            self.watched.as_ref().map(|watched| watched.job),
        );
        let visible = &jobs[self.areas.first_listed
            ..jobs
                .len()
                .min(self.areas.first_listed + usize::from(self.areas.list.height))];
        // Each with the narrowest terminal that has room for it.
        type Column = (&'static str, u16, fn(&JobView) -> Span<'static>);
        let columns: [Column; 8] = [
            ("  job", 0, |job| {
                Span::styled(
                    format!("{} {}", phrases::mark(job.state), job.id),
                    tone(job.state),
                )
            }),
            ("command", 0, |job| {
                words::one_line(&format!(
                    "{}{}",
                    job.name
                        .as_ref()
                        .map(|name| format!("{name}: "))
                        .unwrap_or_default(),
                    job.host
                        .as_ref()
                        .map(|host| format!("{host}: "))
                        .unwrap_or_default()
                        + &words::shorten(&job.command, 300)
                ))
                .into()
            }),
            ("ports", 50, |job| fit(&phrases::ports(job), 22).cyan()),
            ("pid", 80, |job| {
                job.pid.map(|pid| pid.to_string()).unwrap_or_default().dim()
            }),
            ("folder", 80, |job| {
                fit(
                    &words::one_line(job.cwd.rsplit('/').next().unwrap_or_default()),
                    16,
                )
                .dim()
            }),
            ("by", 120, |job| fit(&job.started_by, 12).dim()),
            ("time", 0, |job| {
                job.started_at
                    .map(|_| job.run_time().to_string())
                    .unwrap_or_default()
                    .dim()
            }),
            ("state", 0, |job| {
                Span::styled(
                    if let State::Stopped(_) = job.state {
                        "stopped".to_owned()
                    } else {
                        phrases::standing(job)
                    },
                    tone(job.state),
                )
            }),
        ];
        let columns: Vec<Column> = columns
            .into_iter()
            .filter(|(_, least, _)| width >= *least)
            .collect();
        let widths = columns.iter().map(|(name, _, cell)| match *name {
            "command" => Constraint::Fill(1),
            "time" => Constraint::Length(6),
            _ => Constraint::Length(
                visible
                    .iter()
                    .map(|job| cell(job).width())
                    .fold(name.len(), usize::max) as u16,
            ),
        });
        let row = |job: &&JobView| {
            let cells = columns.iter().map(|(_, _, cell)| cell(job));
            if Some(job.id) == selected {
                Row::new(cells.map(|cell| cell.content)).reversed()
            } else {
                Row::new(cells)
            }
        };
        Table::new(visible.iter().map(row), widths)
            .header(Row::new(columns.iter().map(|(name, ..)| *name)).dim())
            .column_spacing(if width >= 80 { 2 } else { 1 })
    }

    fn output(&self, watched: &Watched, area: Rect) -> Vec<Line<'static>> {
        let from_the_end = watched
            .lines()
            .rev()
            .flat_map(|line| wrapped(line, area.width.into()).into_iter().rev())
            .skip(watched.scrolled);
        let mut rows: Vec<Line> = from_the_end.take(area.height.into()).collect();
        rows.reverse();
        rows.extend((rows.is_empty() && watched.has_arrived).then(|| {
            Line::from(if self.search.is_empty() {
                "No output."
            } else {
                "No line matches."
            })
            .dim()
        }));
        rows
    }

    fn footer(&self, width: u16) -> Line<'static> {
        let search = words::one_line(self.search.text());
        let all = if self.shows_all {
            "a only mine"
        } else {
            "a all"
        };
        match self.mode {
            Mode::AskingToStop(job) => format!("Stop {job}? [y]es, [n]o").yellow().into(),
            _ if self.client.daemon_was_stopped() => {
                "The daemon has stopped; waiting for the next one"
                    .yellow()
                    .into()
            }
            _ if !self.message.is_empty() => words::one_line(&self.message).yellow().into(),
            Mode::Searching => Line::from(vec![format!("/{search}").into(), " ".reversed()]),
            Mode::Browsing if !search.is_empty() => Line::from(vec![
                format!("/{search}").yellow(),
                "  Esc shows all lines".dim(),
            ]),
            Mode::Browsing if width >= WIDE => {
                format!("↑↓ select  PgUp PgDn scroll  / search  s stop  r restart  {all}  q close")
                    .dim()
                    .into()
            }
            Mode::Browsing if width >= 72 => {
                format!("↑↓ select  Tab details  / search  s stop  r restart  {all}  q close")
                    .dim()
                    .into()
            }
            Mode::Browsing => "Tab details  / search  s stop  q close".dim().into(),
        }
    }
}

fn tone(state: State) -> Style {
    match state {
        State::Running => Style::new().green(),
        State::Exited(Exit::Code(0)) => Style::new(),
        State::Queued => Style::new().cyan(),
        State::Exited(_) | State::Failed => Style::new().red(),
        State::Stopped(_) | State::Unknown => Style::new().yellow(),
    }
}

pub fn wrapped(line: &board::Line, width: usize) -> Vec<Line<'static>> {
    let (mut rows, mut row, mut used) = (Vec::new(), Line::default(), 0);
    for run in line {
        let mut text = String::new();
        for c in run.text.chars() {
            used += c.width().unwrap_or(0);
            if used > width {
                row.push_span(Span::styled(std::mem::take(&mut text), style(run.pen)));
                rows.push(std::mem::take(&mut row));
                used = c.width().unwrap_or(0);
            }
            text.push(c);
        }
        row.push_span(Span::styled(text, style(run.pen)));
    }
    rows.push(row);
    rows
}

fn style(pen: Pen) -> Style {
    let colour = |colour| match colour {
        Colour::Indexed(index) => Color::Indexed(index),
        Colour::Rgb([red, green, blue]) => Color::Rgb(red, green, blue),
    };
    let modifiers = [
        (pen.bold, Modifier::BOLD),
        (pen.dim, Modifier::DIM),
        (pen.italic, Modifier::ITALIC),
        (pen.underline, Modifier::UNDERLINED),
        (pen.found, Modifier::REVERSED),
    ];
    let add_modifier = modifiers
        .into_iter()
        .filter_map(|(is_on, modifier)| is_on.then_some(modifier))
        .collect();
    Style {
        fg: pen.foreground.map(colour),
        bg: pen.background.map(colour),
        add_modifier,
        ..Style::new()
    }
}

fn describe(job: &JobView, watched: &Watched, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let mut add = |name: &str, value: String| {
        let rows = crate::table::wrap(
            &words::one_line(&value),
            width.saturating_sub(9).max(1),
            "",
            "",
        );
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        lines.extend(
            names
                .zip(rows)
                .take(4)
                .map(|(name, row)| Line::from(vec![format!("{name:9}").dim(), row.into()])),
        );
    };
    add("state", phrases::standing(job));
    for (name, value) in [
        ("waits", &job.waiting_for),
        ("queue", &job.queue),
        ("schedule", &job.schedule),
    ] {
        if let Some(value) = value {
            add(name, value.clone());
        }
    }
    add("command", words::shorten(&job.command, 300));
    add("folder", phrases::directory(job));
    add(
        "started",
        format!(
            "by {}{}",
            job.started_by,
            if job.sandboxed { ", sandboxed" } else { "" }
        ),
    );
    for port in &job.ports {
        add(
            "port",
            port.reason
                .as_ref()
                .map_or(format!("http://localhost:{}", port.port), |reason| {
                    format!("{} is not forwarded: {reason}", port.port)
                }),
        );
    }
    for caveat in phrases::caveats(job).into_iter() {
        add("note", caveat);
    }

    let Some(now) = watched.samples.back().filter(|now| !now.is_last) else {
        return lines;
    };
    let plot = |name: &str, label: String, value: fn(&board::Usage) -> f64, least_top: f64| {
        let head = format!("{label:10}");
        let recent = watched
            .samples
            .iter()
            .skip(
                watched
                    .samples
                    .len()
                    .saturating_sub(width.saturating_sub(9 + head.width())),
            )
            .map(value);
        let top = recent.clone().fold(least_top, f64::max);
        let bars: String = recent
            .map(|value| BARS[((value / top * 7.0).round() as usize).min(7)])
            .collect();
        Line::from(vec![format!("{name:9}").dim(), head.into(), bars.blue()])
    };
    lines.extend([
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
