//! Laying out a model's table for the width of the terminal.

use mw_client::print::Style;
use textwrap::core::display_width;

use crate::table::wrap;

const GAP: usize = 2;
/// A column that had to be narrower would break most words.
const MIN_WRAPPED_WIDTH: usize = 12;

/// In columns, whose cells wrap if they must. If even that does not fit, each row is a paragraph.
///
/// `rule` has the cells of the row below the heading, such as `---:`, which say how each column is aligned.
pub fn lay_out(rows: &[Vec<String>], rule: Option<&[String]>, width: usize) -> Vec<String> {
    let widest = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| display_width(cell))
            .max()
    };
    let natural: Vec<usize> = (0..).map_while(widest).collect();
    let total = |most: usize| {
        natural
            .iter()
            .map(|&natural| natural.min(most) + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
    };
    let Some(most) = (MIN_WRAPPED_WIDTH..=width)
        .rev()
        .find(|&most| total(most) <= width)
    else {
        return rows
            .iter()
            .flat_map(|row| wrap(&row.join(&Style::Dim.paint(" · ")), width, "", "  "))
            .collect();
    };
    let mut lines = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<Vec<String>> = row.iter().map(|cell| wrap(cell, most, "", "")).collect();
        for depth in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = |(column, cell): (usize, &Vec<String>)| {
                let mark = rule
                    .and_then(|rule| rule.get(column))
                    .map_or("", String::as_str);
                pad(
                    cell.get(depth).map_or("", String::as_str),
                    natural[column].min(most),
                    mark,
                )
            };
            lines.push(
                cells
                    .iter()
                    .enumerate()
                    .map(padded)
                    .collect::<String>()
                    .trim_end()
                    .to_owned(),
            );
        }
        if index == 0 && rule.is_some() {
            lines.push(Style::Dim.paint(&"─".repeat(total(most))));
        }
    }
    lines
}

fn pad(text: &str, width: usize, mark: &str) -> String {
    let spare = width.saturating_sub(display_width(text));
    let before = match (mark.starts_with(':'), mark.ends_with(':')) {
        (true, true) => spare / 2,
        (false, true) => spare,
        (_, false) => 0,
    };
    format!(
        "{}{text}{}",
        " ".repeat(before),
        " ".repeat(spare - before + GAP)
    )
}
