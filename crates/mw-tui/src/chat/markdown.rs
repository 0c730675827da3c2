//! A model's markdown, as it streams. Each line is final once it is complete, so that a long reply
//! flows into the scrollback; only a table waits for its end.

mod code;
mod columns;

use mw_client::print::Style;
use mw_protocol::words;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use textwrap::core::display_width;

use self::code::Code;
use crate::table::wrap;

/// More of an unfinished line than this is not drawn for each piece that arrives.
const MAX_PREVIEW_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Markdown {
    unfinished: String,
    /// The mark that will close the code block that we are in.
    fence: Option<String>,
    code: Code,
    table: Vec<String>,
    /// An indented line then belongs to an item, and is no code.
    is_in_a_list: bool,
}

impl Markdown {
    /// Returns the lines that this text completes.
    pub fn push(&mut self, text: &str, width: usize) -> Vec<String> {
        self.unfinished += &words::printable(&text.replace('\r', ""));
        let complete = self.unfinished.rfind('\n').map_or(0, |last| last + 1);
        let complete: String = self.unfinished.drain(..complete).collect();
        complete
            .lines()
            .flat_map(|line| self.line(line, width))
            .collect()
    }

    pub fn finish(&mut self, width: usize) -> Vec<String> {
        let mut lines = if self.unfinished.is_empty() {
            Vec::new()
        } else {
            self.push("\n", width)
        };
        lines.extend(table(&std::mem::take(self).table, width));
        lines
    }

    /// What the rest would look like if the reply ended here.
    pub fn preview(&self, width: usize) -> Vec<String> {
        let start = self
            .unfinished
            .ceil_char_boundary(self.unfinished.len().saturating_sub(MAX_PREVIEW_BYTES));
        Self {
            unfinished: self.unfinished[start..].to_owned(),
            fence: self.fence.clone(),
            code: Code::default(),
            table: self.table.clone(),
            ..*self
        }
        .finish(width)
    }

    fn line(&mut self, line: &str, width: usize) -> Vec<String> {
        let trimmed = line.trim();
        // A fence may stand in a list or a quote.
        let inner =
            trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || "-*+.> ".contains(c));
        if let Some(fence) = &self.fence {
            if inner.starts_with(fence) && inner.chars().all(|c| fence.contains(c)) {
                self.fence = None;
                return Vec::new();
            }
            // Neither wrapped nor marked, so that it can be copied.
            return vec![self.code.paint(line)];
        }
        if trimmed.starts_with('|') {
            self.table.push(trimmed.to_owned());
            return Vec::new();
        }
        let mut lines = table(&std::mem::take(&mut self.table), width);
        let mark: String = inner.chars().take_while(|c| "`~".contains(*c)).collect();
        if mark.len() >= 3 && !inner[mark.len()..].contains('`') {
            self.code = Code::in_language(&inner[mark.len()..]);
            self.fence = Some(mark);
        } else if line.starts_with("    ") && !self.is_in_a_list {
            lines.push(line.to_owned());
        } else {
            let (lead, text) = styled(trimmed);
            if !line.is_empty() && !line.starts_with(' ') {
                self.is_in_a_list = !lead.is_empty();
            }
            let indent = " ".repeat((line.len() - line.trim_start().len()).min(width / 2));
            let (first, rest) = (
                format!("{indent}{lead}"),
                format!("{indent}{}", " ".repeat(display_width(&lead))),
            );
            lines.extend(wrap(&text, width, &first, &rest));
        }
        lines
    }
}

/// What stands before a line, such as its bullet, and its text. Each word carries its own style,
/// so the text can be broken at any space.
fn styled(line: &str) -> (String, String) {
    let (mut lead, mut text, mut styles) = (String::new(), String::new(), Vec::new());
    let (mut number, mut link) = (None, None);
    let paint = |style: Option<Style>, text: &str| {
        // An entity such as `&#27;` has become a character only now.
        let text = words::one_line(&text.replace('\t', " "));
        text.split(' ')
            .map(|word| {
                style
                    .filter(|_| !word.is_empty())
                    .unwrap_or(Style::Plain)
                    .paint(word)
            })
            .collect::<Vec<_>>()
            .join(" ")
    };
    // In `__init__.py` and `src/*.rs, lib/*.rs` the marks belong to the text.
    let is_literal = |start: usize| {
        line[start..].starts_with('_')
            || line[..start].ends_with(|c: char| c.is_alphanumeric() || "/.".contains(c))
            || line[start..].starts_with("*.")
    };
    for (event, span) in Parser::new_ext(line, Options::ENABLE_TASKLISTS).into_offset_iter() {
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if is_literal(span.start) =>
            {
                text += &line[span.start..][..1];
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_literal(span.start) => {
                text += &line[span.start..][..2];
            }
            Event::Start(Tag::Strong | Tag::Heading { .. }) => styles.push(Style::Bold),
            Event::Start(Tag::Emphasis) => styles.push(Style::Italic),
            Event::End(TagEnd::Strong | TagEnd::Heading(_) | TagEnd::Emphasis) => _ = styles.pop(),
            Event::Start(Tag::List(first)) => number = first,
            Event::Start(Tag::Item) => {
                lead += &number.map_or("• ".to_owned(), |number| format!("{number}. "));
            }
            Event::Start(Tag::BlockQuote(_)) => lead += &Style::Dim.paint("▎ "),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                link = Some(dest_url);
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                let target = link.take().filter(|target| !text.contains(&**target));
                text.extend(target.map(|target| paint(Some(Style::Dim), &format!(" ({target})"))));
            }
            Event::TaskListMarker(is_done) => lead += if is_done { "[x] " } else { "[ ] " },
            Event::Code(code) => text += &paint(Some(Style::Cyan), &code),
            Event::Text(part) | Event::Html(part) | Event::InlineHtml(part) => {
                text += &paint(styles.last().copied(), &part);
            }
            Event::Rule => text += &Style::Dim.paint("───"),
            _ => {}
        }
    }
    // Such as a link's definition, which has no rendering of its own.
    (
        lead,
        if text.is_empty() {
            line.to_owned()
        } else {
            text
        },
    )
}

/// The rows of a table as the model wrote them, laid out.
fn table(source: &[String], width: usize) -> Vec<String> {
    let split = |row: &String| {
        Vec::from_iter(
            row.replace("\\|", "\0")
                .trim_matches('|')
                .split('|')
                .map(|cell| cell.trim().replace('\0', "|")),
        )
    };
    let is_a_rule = |row: &&String| row.chars().all(|c| "|-: ".contains(c));
    // The invisible first character keeps a cell such as `-` from being a list.
    let render = |cell: &String| styled(&format!("\u{200b}{cell}")).1.replace('\u{200b}', "");
    let rows: Vec<Vec<String>> = source
        .iter()
        .filter(|row| !is_a_rule(row))
        .map(|row| split(row).iter().map(render).collect())
        .collect();
    columns::lay_out(
        &rows,
        source.get(1).filter(is_a_rule).map(split).as_deref(),
        width,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_loses_no_character() {
        let reply =
            "    # a*b*c\nSee __init__.py, src/*.rs, lib/*.rs\n- ```sh\n  ls\n  ```\n*after*\n";
        let lines =
            mw_text::clean(Markdown::default().push(reply, 80).join("\n").as_bytes()).into_owned();
        assert_eq!(
            lines,
            "    # a*b*c\nSee __init__.py, src/*.rs, lib/*.rs\n  ls\nafter"
        );
    }

    #[test]
    fn a_reply_reads_the_same_however_it_is_split() {
        let reply = "## Plan\n\n1. Use `Vec<T>` in **two** [places](http://a) first\n  - 日本語の文章は空白なしで続く\n\
            ```sh\n# *not* a heading, and not wrapped\n```\n| a | b |\n|---|---|\n| 名前 | - |\nend \x1b[2J &#27;[2J";
        for size in [1, 3, 1000] {
            let (mut markdown, chars) = (Markdown::default(), reply.chars().collect::<Vec<_>>());
            let mut lines: Vec<String> = chars
                .chunks(size)
                .flat_map(|piece| markdown.push(&String::from_iter(piece), 24))
                .collect();
            lines.extend(markdown.finish(24));
            assert_eq!(
                lines
                    .iter()
                    .map(|line| mw_text::clean(line.as_bytes()))
                    .collect::<Vec<_>>(),
                [
                    "Plan",
                    "",
                    "1. Use Vec<T> in two",
                    "   places (http://a)",
                    "   first",
                    "  • 日本語の文章は空白な",
                    "    しで続く",
                    "# *not* a heading, and not wrapped",
                    "a     b",
                    "───────",
                    "名前  -",
                    r"end \u{1b}[2J \u{1b}[2J",
                ]
            );
        }
    }
}
