//! Lines that are wrapped to a pane, and scrolled in it.

use std::collections::VecDeque;

use mw_protocol::board::{self, Colour, Pen, Run};
use ratatui::layout::Size;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthChar;

/// The lines that a pane has, each with its position in the log.
#[derive(Default)]
pub struct Scrollback {
    pub lines: VecDeque<(u64, board::Line)>,
    /// How many rows lie below the view.
    pub below: usize,
    /// Of the pane, as of the last frame.
    pub size: Size,
}

impl Scrollback {
    /// The rows that the pane shows.
    pub fn visible(&self) -> Vec<Line<'static>> {
        let from_the_end = self
            .lines
            .iter()
            .rev()
            .flat_map(|(_, line)| wrapped(line, self.size.width.into()).into_iter().rev());
        let mut rows: Vec<Line> = from_the_end
            .skip(self.below)
            .take(self.size.height.into())
            .collect();
        rows.reverse();
        rows
    }

    /// How many rows the lines from this index on take.
    pub fn rows_from(&self, index: usize) -> usize {
        let lines = self.lines.iter().skip(index);
        lines
            .map(|(_, line)| wrapped(line, self.size.width.into()).len())
            .sum()
    }

    /// Scrolls as far as there are lines. Returns what is left of the way.
    pub fn scroll(&mut self, up: isize) -> isize {
        let (before, most) = (
            self.below,
            self.rows_from(0).saturating_sub(self.size.height.into()),
        );
        self.below = before.saturating_add_signed(up).min(most);
        up.saturating_sub(self.below.cast_signed() - before.cast_signed())
    }
}

/// A run of our own, beside a job's output.
pub fn faint(text: String) -> Run {
    let pen = Pen {
        dim: true,
        ..Pen::default()
    };
    Run { text, pen }
}

fn wrapped(line: &board::Line, width: usize) -> Vec<Line<'static>> {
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
        fg: pen
            .foreground
            .filter(|&own| pen.background.is_some() || !may_vanish(own))
            .map(colour),
        bg: pen.background.map(colour),
        add_modifier,
        ..Style::new()
    }
}

/// Whether a colour is so near to black or to white that the terminal's background, which we do not know, may hide it.
fn may_vanish(colour: Colour) -> bool {
    match colour {
        Colour::Indexed(index) => matches!(index, 0 | 7 | 15..=17 | 230..=237 | 252..),
        Colour::Rgb(parts) => {
            parts.iter().all(|&part| part < 64) || parts.iter().all(|&part| part > 208)
        }
    }
}
