//! A line that is being typed.

use mw_client::print::Style;
use mw_protocol::words;
use tui_input::{Input, InputRequest};
use unicode_width::UnicodeWidthChar;

use crate::input::keys::Key;
use crate::table::fit;

#[derive(Default)]
pub struct Row(Input);

impl Row {
    pub fn is_empty(&self) -> bool {
        self.0.value().is_empty()
    }

    pub fn text(&self) -> &str {
        self.0.value()
    }

    pub fn take(&mut self) -> String {
        self.0.value_and_reset()
    }

    pub fn before_the_cursor(&self) -> &str {
        let text = self.0.value();
        &text[..text
            .char_indices()
            .nth(self.0.cursor())
            .map_or(text.len(), |(at, _)| at)]
    }

    pub fn insert(&mut self, text: &str) {
        let cursor = self.0.cursor();
        let (before, after) = self.0.value().split_at(self.before_the_cursor().len());
        self.0 =
            Input::new([before, text, after].concat()).with_cursor(cursor + text.chars().count());
    }

    pub fn edit(&mut self, key: Key) {
        match key {
            Key::Edit(edit) => drop(self.0.handle(edit)),
            Key::Control('d') => drop(self.0.handle(InputRequest::DeleteNextChar)),
            Key::Paste(text) => self.insert(&text),
            _ => {}
        }
    }

    /// The part around the cursor that fits, or the hint while there is no text.
    pub fn render(&self, width: usize, hint: &str) -> String {
        let shown = |c| match c {
            '\n' => '↵',
            c if words::is_disruptive(c) => ' ',
            c => c,
        };
        let mut text: Vec<char> = self.0.value().chars().map(shown).collect();
        let after = text.split_off(self.0.cursor());
        let under = after.first().copied().unwrap_or(' ');
        let mut room = width.saturating_sub(under.width().unwrap_or(0) + 1);
        let mut fits = |c: &&char| {
            room.checked_sub(c.width().unwrap_or(0))
                .map(|left| room = left)
                .is_some()
        };
        let start = text.len() - text.iter().rev().take_while(&mut fits).count();
        let after: String = after.iter().skip(1).take_while(&mut fits).collect();
        let hint = if self.is_empty() {
            Style::Dim.paint(&fit(hint, room))
        } else {
            String::new()
        };
        format!(
            "{}{}{after}{hint}",
            String::from_iter(&text[start..]),
            Style::Reverse.when(true, &under.to_string())
        )
    }
}
