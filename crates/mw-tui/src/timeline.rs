//! A timeline as rows of text, for `mw timeline` and `mw ui`.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::dashboard::Phase;
use mw_protocol::timeline::{Bar, Load, Timeline};
use mw_protocol::words;
use mw_text::phrases;
use unicode_width::UnicodeWidthStr;

use crate::table::{self, fit};

pub(crate) const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Where the output is no terminal.
const USUAL_WIDTH: usize = 100;
const MAX_LABEL_COLUMNS: usize = 28;
/// The rows that stay in place while the bars scroll.
pub(crate) const HEAD_ROWS: usize = 3;

/// One row, in stretches of one style each.
pub(crate) type Row = Vec<(Style, String)>;

/// Prints a timeline.
pub fn print(timeline: &Timeline) -> Outcome {
    let width = table::terminal_width().unwrap_or(USUAL_WIDTH);
    for row in rows(timeline, width, &TimeZone::system(), |_| true) {
        let painted: String = row.iter().map(|(style, text)| style.paint(text)).collect();
        print::line(painted.trim_end())?;
    }
    Ok(())
}

/// The style of all that is in this phase.
pub(crate) fn tone(phase: Phase) -> Style {
    match phase {
        Phase::Queued => Style::Cyan,
        Phase::Running => Style::Green,
        Phase::Succeeded => Style::Plain,
        Phase::Failed => Style::Red,
        Phase::Stopped => Style::Yellow,
    }
}

/// The times, the machine's load, and under them each workspace with its bars.
pub(crate) fn rows(
    timeline: &Timeline,
    width: usize,
    zone: &TimeZone,
    is_shown: impl Fn(&Bar) -> bool,
) -> Vec<Row> {
    let label_columns = (width / 4).clamp(8, MAX_LABEL_COLUMNS);
    let scale = Scale {
        timeline,
        columns: width.saturating_sub(label_columns + 1).max(1),
    };
    let labelled = |style, label: &str, mut row: Row| {
        let label = fit(&words::one_line(label), label_columns);
        let gap = " ".repeat(label_columns + 1 - label.width());
        row.insert(0, (style, label + &gap));
        row
    };
    let mut rows = vec![
        labelled(
            Style::Dim,
            &zone
                .to_datetime(timeline.since)
                .strftime("%a %d %b")
                .to_string(),
            scale.axis(zone),
        ),
        labelled(
            Style::Dim,
            &format!("CPU, {}", phrases::cores(timeline.cores)),
            scale.plot(|load| Some(load.cpu_percent)),
        ),
        labelled(
            Style::Dim,
            &format!("memory, {}", words::size(timeline.memory_bytes)),
            scale.plot(|load| load.memory_percent),
        ),
    ];
    let mut workspace = None;
    for bar in timeline.bars.iter().filter(|bar| is_shown(bar)) {
        if workspace.replace(&bar.workspace) != Some(&bar.workspace) {
            rows.push(vec![(
                Style::Bold,
                fit(&words::one_line(&bar.workspace), width),
            )]);
        }
        rows.push(labelled(
            tone(bar.phase),
            &format!("{} {}", bar.job, bar.title),
            scale.track(bar),
        ));
        let (style, slow) = if bar.is_slow {
            (Style::Yellow, "slow: ")
        } else {
            (Style::Dim, "")
        };
        let summary = table::wrap(
            &words::one_line(&format!("{slow}{}", bar.summary)),
            scale.columns,
            "",
            "",
        );
        rows.extend(
            summary
                .into_iter()
                .map(|text| labelled(style, "", vec![(style, text)])),
        );
    }
    let remark = match (workspace, timeline.left_out) {
        (None, _) => "No job waited or ran in this period.".to_owned(),
        (_, 0) => "· waiting  █ running  ━ service  ✗ failed".to_owned(),
        (_, count) => format!(
            "Left out: the shortest {}. Choose a shorter period to see more.",
            words::count(count, "job")
        ),
    };
    rows.push(vec![(Style::Dim, fit(&remark, width))]);
    rows
}

/// Maps times to columns.
struct Scale<'a> {
    timeline: &'a Timeline,
    columns: usize,
}

impl Scale<'_> {
    fn seconds(&self) -> f64 {
        self.timeline
            .until
            .duration_since(self.timeline.since)
            .as_secs_f64()
    }

    fn columns_of(&self, from: Timestamp, to: Option<Timestamp>) -> RangeInclusive<usize> {
        let column = |at: Timestamp| {
            let share = at.duration_since(self.timeline.since).as_secs_f64() / self.seconds();
            ((share * self.columns as f64) as usize).min(self.columns - 1)
        };
        column(from)..=column(to.unwrap_or(self.timeline.now))
    }

    fn axis(&self, zone: &TimeZone) -> Row {
        const STEP: usize = 14;
        let format = match self.seconds() {
            ..900.0 => "%H:%M:%S",
            ..86_401.0 => "%H:%M",
            _ => "%a %H:%M",
        };
        let label = |column: usize| {
            let offset = std::time::Duration::from_secs_f64(
                self.seconds() * column as f64 / self.columns as f64,
            );
            let at = self
                .timeline
                .since
                .saturating_add(offset)
                .unwrap_or(self.timeline.until);
            let time = zone.to_datetime(at).strftime(format).to_string();
            (
                Style::Dim,
                format!("╷{time:0$}", (STEP - 1).min(self.columns - column - 1)),
            )
        };
        (0..self.columns.saturating_sub(9))
            .step_by(STEP)
            .map(label)
            .collect()
    }

    fn plot(&self, percent_of: impl Fn(&Load) -> Option<u8>) -> Row {
        let mut peaks = vec![None; self.columns];
        for load in &self.timeline.loads {
            for column in self.columns_of(load.from, Some(load.to)) {
                peaks[column] = peaks[column].max(percent_of(load));
            }
        }
        let cell = |peak: Option<u8>| match peak {
            None => (Style::Plain, ' '),
            Some(Load::FULL..) => (Style::Red, '█'),
            Some(percent) => (
                Style::Blue,
                LEVELS[usize::from(percent) * 7 / usize::from(Load::FULL)],
            ),
        };
        joined(peaks.into_iter().map(cell))
    }

    fn track(&self, bar: &Bar) -> Row {
        let mut cells = vec![(Style::Plain, ' '); self.columns];
        let mut fill =
            |columns: RangeInclusive<usize>, cell| columns.for_each(|column| cells[column] = cell);
        fill(
            self.columns_of(bar.asked_at, bar.ended_at),
            (Style::Cyan, '·'),
        );
        for attempt in &bar.attempts {
            let sign = if bar.is_service { '━' } else { '█' };
            fill(
                self.columns_of(attempt.began_at, attempt.ended_at),
                (tone(attempt.phase), sign),
            );
        }
        // Last, so that a quick retry does not cover a failure.
        let failures = bar
            .attempts
            .iter()
            .filter(|attempt| attempt.phase == Phase::Failed);
        for end in failures
            .filter_map(|attempt| attempt.ended_at)
            .filter(|&end| end <= self.timeline.until)
        {
            fill(self.columns_of(end, Some(end)), (Style::Red, '✗'));
        }
        joined(cells)
    }
}

fn joined(cells: impl IntoIterator<Item = (Style, char)>) -> Row {
    let mut row = Row::new();
    for (style, c) in cells {
        match row.last_mut() {
            Some((last, text)) if *last == style => text.push(c),
            _ => row.push((style, c.to_string())),
        }
    }
    row
}

#[cfg(test)]
mod tests {
    use mw_protocol::JobId;
    use mw_protocol::timeline::Attempt;

    use super::*;

    #[test]
    fn a_bar_shows_its_waiting_and_its_attempts_under_the_load() {
        let at = |minute: i64| Timestamp::from_second(60 * minute).unwrap();
        let attempt = |from, to, phase| Attempt {
            began_at: at(from),
            ended_at: Some(at(to)),
            phase,
        };
        let load = |from, to, cpu_percent, memory_percent| Load {
            from: at(from),
            to: at(to),
            cpu_percent,
            memory_percent,
        };
        let timeline = Timeline {
            since: at(0),
            until: at(32),
            now: at(40),
            bars: vec![Bar {
                job: JobId(7),
                title: "test\x1b[2J".to_owned(),
                workspace: "/shop".to_owned(),
                is_service: false,
                asked_at: at(2),
                attempts: vec![
                    attempt(8, 16, Phase::Failed),
                    attempt(20, 24, Phase::Succeeded),
                ],
                ended_at: Some(at(24)),
                phase: Phase::Succeeded,
                is_slow: true,
                summary: "waited 6m".to_owned(),
            }],
            left_out: 0,
            loads: vec![load(0, 8, 0, None), load(8, 16, 99, Some(50))],
            cores: 2.0,
            memory_bytes: 1 << 30,
        };
        let text = |width| -> Vec<String> {
            let rows = rows(&timeline, width, &TimeZone::UTC, |_| true);
            let line = |row: Row| {
                String::from_iter(row.into_iter().map(|(_, text)| text))
                    .trim_end()
                    .to_owned()
            };
            rows.into_iter().map(line).collect()
        };
        assert_eq!(
            text(44)[..6],
            [
                "Thu 01 Jan  ╷00:00        ╷00:14",
                "CPU, 2 cor… ▁▁▁▁▁▁▁▁█████████",
                "memory, 1.…         ▄▄▄▄▄▄▄▄▄",
                "/shop",
                "j7 test\\u{…   ······████████✗···█████",
                "            slow: waited 6m",
            ]
        );
        for width in 12..130 {
            assert!(
                text(width).iter().all(|row| row.width() <= width),
                "{width}"
            );
        }
    }
}
