//! Text in aligned columns.

use mw_client::print::Style;
use mw_protocol::words;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const INDENT: &str = "    ";
const GAP: usize = 2;
const MIN_LAST_WIDTH: usize = 12;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
    /// Each with the index of the row that it stands under.
    remarks: Vec<(usize, String)>,
}

struct Cell {
    style: Style,
    text: String,
    width: usize,
}

impl Table {
    /// Cells may hold any text; it is made safe here.
    pub fn row(&mut self, cells: impl IntoIterator<Item = (Style, String)>) {
        let cell = |(style, text): (Style, String)| {
            // Most cells are printable ASCII, and a listing has thousands.
            if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                return Cell {
                    style,
                    width: text.len(),
                    text,
                };
            }
            let text = words::one_line(&text);
            Cell {
                style,
                width: text.width(),
                text,
            }
        };
        self.rows.push(cells.into_iter().map(cell).collect());
    }

    /// Puts a line under the last row. It has the whole width, and widens no column.
    pub fn remark(&mut self, text: &str) {
        self.remarks.push((
            self.rows.len().saturating_sub(1),
            format!("{INDENT}{}", words::one_line(text)),
        ));
    }

    pub fn field(&mut self, name: &str, value: impl ToString) {
        self.row([
            (Style::Dim, name.to_owned()),
            (Style::Plain, value.to_string()),
        ]);
    }

    /// Columns that are empty in every row take no room. Given a width, the last column is cut to it, or gets a line of its own.
    pub fn render(&self, width: Option<usize>) -> String {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &Cell| cell.width)
                .max()
        };
        let widths: Vec<usize> = (0..columns)
            .map(|column| widest(column).unwrap_or(0))
            .collect();
        let blanks = " ".repeat(widths.iter().max().unwrap_or(&0) + GAP);
        let mut out = String::new();
        let mut remarks = self.remarks.iter().peekable();
        for (index, row) in self.rows.iter().enumerate() {
            let Some((last, leading)) = row.split_last() else {
                continue;
            };
            let mut used = 0;
            for (cell, &width) in leading.iter().zip(&widths).filter(|(_, width)| **width > 0) {
                cell.style.append(&mut out, &cell.text);
                out.push_str(&blanks[..width - cell.width + GAP]);
                used += width + GAP;
            }
            // The terminal would break the line in the middle of a word.
            if width.is_some_and(|width| used + last.width.min(MIN_LAST_WIDTH) > width)
                && last.width > 0
            {
                out.truncate(out.trim_end_matches(' ').len());
                out.extend(["\n", INDENT]);
                used = INDENT.len();
            }
            match width.map(|width| width.saturating_sub(used).max(MIN_LAST_WIDTH)) {
                Some(room) if last.width > room => {
                    last.style.append(&mut out, &fit(&last.text, room));
                }
                _ => last.style.append(&mut out, &last.text),
            }
            out.truncate(out.trim_end_matches(' ').len());
            out.push('\n');
            while let Some((_, remark)) = remarks.next_if(|(under, _)| *under == index) {
                Style::Dim.append(&mut out, &fit(remark, width.unwrap_or(usize::MAX)));
                out.push('\n');
            }
        }
        out
    }
}

/// The text within `width` columns, ending in `…` if it was cut.
pub fn fit(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let kept = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    kept.chain(['…']).collect()
}

/// The width of stdout, if it is a terminal.
pub fn terminal_width() -> Option<usize> {
    rustix::termios::tcgetwinsize(std::io::stdout())
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|&width| width > 0)
}

/// Breaks a text into rows of this width. `first` and `rest` stand before the first row and the others.
pub fn wrap(text: &str, width: usize, first: &str, rest: &str) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .initial_indent(first)
        .subsequent_indent(rest)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&text.replace('\t', " "), options)
        .into_iter()
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_line_up_and_the_last_column_is_cut() {
        let mut table = Table::default();
        for row in [["名前", "", "a\x1b[2J"], ["b", "", "一二三四五六七八九十"]] {
            table.row(row.map(|text| (Style::Plain, text.to_owned())));
        }
        assert_eq!(
            table.render(Some(20)),
            "名前  a\\u{1b}[2J\nb     一二三四五六…\n"
        );
    }
}
