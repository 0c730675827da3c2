//! What the job's terminal would show, and its answers to the job's queries.

use std::collections::BTreeSet;

use mw_protocol::request::Screen;
use mw_protocol::{Context, Result, Size};

/// Application cursor keys, mouse and focus reports, and bracketed paste.
const INPUT_MODES: [u16; 7] = [1, 1000, 1002, 1003, 1004, 1006, 2004];

const MAX_PIECE_BYTES: usize = 256;

pub struct Emulator {
    terminal: avt::Terminal,
    /// avt drops queries, so the stream is parsed a second time for those.
    parser: vte::Parser,
    seen: Seen,
    unfinished_character: Vec<u8>,
}

#[derive(Default)]
struct Seen {
    query: Option<Query>,
    input_modes: BTreeSet<u16>,
    /// Line feeds since the program last put the cursor somewhere, if it ever has.
    lines_since_placed: Option<usize>,
}

#[derive(Clone, Copy)]
enum Query {
    Identity,
    Status,
    Cursor,
}

impl Emulator {
    pub fn new(size: Size) -> Result<Self> {
        let terminal = avt::Terminal::new(size.columns.into(), size.rows.into())
            .cannot("emulate a terminal")?;
        Ok(Self {
            terminal,
            parser: vte::Parser::new(),
            seen: Seen::default(),
            unfinished_character: Vec::new(),
        })
    }

    /// Returns what a terminal would answer. Some programs wait for that for ever.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut pending = std::mem::take(&mut self.unfinished_character);
        pending.extend_from_slice(bytes);
        self.unfinished_character = pending.split_off(mw_text::whole_characters(&pending).len());
        let text = String::from_utf8_lossy(&pending);

        let (mut rest, mut answers) = (&*text, String::new());
        while !rest.is_empty() {
            let parsed = self
                .parser
                .advance_until_terminated(&mut self.seen, rest.as_bytes());
            let (before, after) = rest.split_at(rest.ceil_char_boundary(parsed.max(1)));
            self.draw(before);
            rest = after;
            let cursor = self.terminal.cursor();
            match self.seen.query.take() {
                Some(Query::Identity) => answers += "\x1b[?62;22c",
                Some(Query::Status) => answers += "\x1b[0n",
                Some(Query::Cursor) => {
                    answers += &format!("\x1b[{};{}R", cursor.row + 1, cursor.col + 1);
                }
                None => {}
            }
        }
        answers.into_bytes()
    }

    /// The emulator keeps all that scrolls off during one call, and one escape sequence can fill hundreds of rows.
    fn draw(&mut self, text: &str) {
        for mut rest in text.split_inclusive('\x1b') {
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.ceil_char_boundary(MAX_PIECE_BYTES));
                self.terminal.feed(piece);
            }
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.terminal.resize(size.columns.into(), size.rows.into());
    }

    /// Whether the program uses the whole screen.
    ///
    /// On the alternate screen, or like `top`: taking single keys, and drawing without scrolling.
    pub fn is_full_screen(&self, takes_keys: bool) -> bool {
        let draws_in_place = self
            .seen
            .lines_since_placed
            .is_some_and(|lines| lines <= self.terminal.size().1);
        self.terminal.active_screen_kind() == avt::ScreenKind::Alternate
            || (takes_keys && draws_in_place)
    }

    pub fn screen(&self, position: u64) -> Screen {
        let rows: Vec<String> = self
            .terminal
            .screen()
            .visible_rows()
            .map(|row| row.text().trim_end().to_owned())
            .collect();
        let cursor = self.terminal.cursor();
        Screen {
            text: format!(
                "{}\n",
                mw_text::clean(rows.join("\n").trim_end().as_bytes())
            ),
            cursor: (cursor.row, cursor.col),
            input_modes: self.seen.input_modes.iter().copied().collect(),
            position,
        }
    }
}

impl vte::Perform for Seen {
    fn execute(&mut self, byte: u8) {
        if let (b'\n', Some(lines)) = (byte, &mut self.lines_since_placed) {
            *lines += 1;
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        if let ([b'?'], 'h' | 'l') = (intermediates, action) {
            for &mode in params
                .iter()
                .flatten()
                .filter(|mode| INPUT_MODES.contains(mode))
            {
                _ = if action == 'h' {
                    self.input_modes.insert(mode)
                } else {
                    self.input_modes.remove(&mode)
                };
            }
        }
        match (intermediates, action, mw_text::first_parameter(params)) {
            ([], 'c', 0) => self.query = Some(Query::Identity),
            ([], 'n', 5) => self.query = Some(Query::Status),
            ([], 'n', 6) => self.query = Some(Query::Cursor),
            ([], 'H' | 'f', _) => self.lines_since_placed = Some(0),
            ([b'?'], 'l', 47 | 1047 | 1049) => self.lines_since_placed = None,
            _ => {}
        }
    }

    fn terminated(&self) -> bool {
        self.query.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_answered_for_its_own_moment_however_it_arrives() {
        let stream = "€a\x1b[6n\r\nmore\x1b[c\x1b[?1049h\x1b[2;3Hx".as_bytes();
        for size in [1, 2, 5, 99] {
            let mut emulator = Emulator::new(Size {
                columns: 20,
                rows: 5,
            })
            .unwrap();
            let answers: Vec<u8> = stream
                .chunks(size)
                .flat_map(|chunk| emulator.feed(chunk))
                .collect();
            assert_eq!(answers, b"\x1b[1;3R\x1b[?62;22c");
            assert!(emulator.is_full_screen(false));
            assert_eq!(emulator.screen(0).text, "\n  x\n");
            emulator.feed(b"\x1b[?1049l");
            assert!(!emulator.is_full_screen(true));
        }
    }
}
