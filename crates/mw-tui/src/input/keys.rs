//! From the terminal's bytes to keys.

use terminput::{
    Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind, ScrollDirection,
};
use tui_input::InputRequest as Edit;

const PASTE: [&[u8]; 2] = [b"\x1b[200~", b"\x1b[201~"];
/// A longer paste is no prompt, and is dropped.
const MAX_PASTE_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Key {
    Enter,
    Escape,
    /// One that does not edit the row.
    Control(char),
    Edit(Edit),
    Paste(String),
    OversizedPaste,
    Up,
    Down,
    PageUp,
    PageDown,
    Tab,
    /// At a column and a row, from 0.
    Click(u16, u16),
    Wheel {
        is_up: bool,
        row: u16,
    },
    Other,
}

#[derive(Default)]
pub struct Keys {
    pending: Vec<u8>,
    is_oversized: bool,
}

impl Keys {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next whole key, with the bytes to send if a command is to have it.
    pub fn take(&mut self) -> Option<(Key, Vec<u8>)> {
        if self.pending.starts_with(PASTE[0]) {
            return self.take_paste();
        }
        // An escape is a key only if nothing came with it.
        let shortest = if self.pending.len() > 1 && self.pending[0] == 0x1b {
            2
        } else {
            1
        };
        let (length, event) = (shortest..=self.pending.len()).find_map(|length| {
            match Event::parse_from(&self.pending[..length]) {
                Ok(None) if length < 64 => None,
                parsed => Some((length, parsed.ok().flatten())),
            }
        })?;
        Some((
            event.map_or(Key::Other, key),
            self.pending.drain(..length).collect(),
        ))
    }

    fn take_paste(&mut self) -> Option<(Key, Vec<u8>)> {
        let Some(end) = memchr::memmem::find(&self.pending, PASTE[1]) else {
            if self.pending.len() > MAX_PASTE_BYTES {
                self.pending
                    .drain(PASTE[0].len()..self.pending.len() - PASTE[1].len());
                self.is_oversized = true;
            }
            return None;
        };
        let pasted = self.pending[PASTE[0].len()..end].to_vec();
        self.pending.drain(..end + PASTE[1].len());
        if std::mem::take(&mut self.is_oversized) {
            return Some((Key::OversizedPaste, Vec::new()));
        }
        Some((
            Key::Paste(
                String::from_utf8_lossy(&pasted)
                    .replace("\r\n", "\n")
                    .replace('\r', "\n"),
            ),
            pasted,
        ))
    }
}

fn key(event: Event) -> Key {
    let key = match event {
        Event::Key(key) => key,
        Event::Mouse(MouseEvent {
            kind: MouseEventKind::Down(MouseButton::Left),
            column,
            row,
            ..
        }) => return Key::Click(column, row),
        Event::Mouse(MouseEvent {
            kind: MouseEventKind::Scroll(way @ (ScrollDirection::Up | ScrollDirection::Down)),
            row,
            ..
        }) => {
            return Key::Wheel {
                is_up: way == ScrollDirection::Up,
                row,
            };
        }
        _ => return Key::Other,
    };
    let (control, alt) = (
        key.modifiers.contains(KeyModifiers::CTRL),
        key.modifiers.contains(KeyModifiers::ALT),
    );
    Key::Edit(match key.code {
        KeyCode::Enter if alt => Edit::InsertChar('\n'),
        KeyCode::Enter => return Key::Enter,
        KeyCode::Esc => return Key::Escape,
        KeyCode::Up => return Key::Up,
        KeyCode::Down => return Key::Down,
        KeyCode::PageUp => return Key::PageUp,
        KeyCode::PageDown => return Key::PageDown,
        KeyCode::Tab => return Key::Tab,
        KeyCode::Char(c) if control => match c {
            'j' | 'm' => return Key::Enter,
            'a' => Edit::GoToStart,
            'e' => Edit::GoToEnd,
            'f' => Edit::GoToNextChar,
            'h' => Edit::DeletePrevChar,
            'k' => Edit::DeleteTillEnd,
            'u' => Edit::DeleteFromStart,
            'w' => Edit::DeletePrevWord,
            'y' => Edit::Yank,
            _ => return Key::Control(c),
        },
        KeyCode::Char('b') if alt => Edit::GoToPrevWord,
        KeyCode::Char('f') if alt => Edit::GoToNextWord,
        KeyCode::Char('d') if alt => Edit::DeleteNextWord,
        KeyCode::Char(c) if !alt => Edit::InsertChar(c),
        KeyCode::Backspace if alt => Edit::DeletePrevWord,
        KeyCode::Backspace => Edit::DeletePrevChar,
        KeyCode::Delete => Edit::DeleteNextChar,
        KeyCode::Left if control || alt => Edit::GoToPrevWord,
        KeyCode::Right if control || alt => Edit::GoToNextWord,
        KeyCode::Left => Edit::GoToPrevChar,
        KeyCode::Right => Edit::GoToNextChar,
        KeyCode::Home => Edit::GoToStart,
        KeyCode::End => Edit::GoToEnd,
        _ => return Key::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Key> {
        let (mut keys, mut found) = (Keys::default(), Vec::new());
        for chunk in chunks {
            keys.feed(chunk);
            found.extend(std::iter::from_fn(|| keys.take()).map(|(key, _)| key));
        }
        found
    }

    #[test]
    fn keys_and_pastes_may_be_split_between_reads() {
        let chunks: [&[u8]; 5] = [
            b"A\xe2\x82",
            b"\xac\x1b[",
            b"D\x02\x1b[200~a\r",
            b"\x02\x1b[201~\r",
            b"\x1b",
        ];
        assert_eq!(
            decode(chunks),
            [
                Key::Edit(Edit::InsertChar('A')),
                Key::Edit(Edit::InsertChar('€')),
                Key::Edit(Edit::GoToPrevChar),
                Key::Control('b'),
                Key::Paste("a\n\x02".into()),
                Key::Enter,
                Key::Escape,
            ]
        );
    }

    #[test]
    fn none_of_an_oversized_paste_is_taken_for_keys() {
        let paste = [PASTE[0], &b"y\r".repeat(MAX_PASTE_BYTES), PASTE[1], b"\r"].concat();
        assert_eq!(
            decode(paste.chunks(200_000)),
            [Key::OversizedPaste, Key::Enter]
        );
    }
}
