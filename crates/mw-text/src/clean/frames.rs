//! Follows a program that moves up to draw several lines again, so that only its last frame is left.

use std::collections::HashSet;

use memchr::{memchr_iter, memmem};
use vte::Perform;

use super::{Line, as_plain, first_parameter, whole_characters};

/// No screen is taller, so no program moves up further.
const MAX_ROWS_UP: usize = 200;
/// A longer row is replaced by what is drawn over it, and not merged with that.
const MAX_MERGED_BYTES: usize = 1 << 10;
/// A longer run of blank lines is how a program clears the screen, and counts as one.
const MAX_BLANK_RUN: usize = 10;
/// A line that has one of these is kept even if it is drawn over.
const TROUBLE: [&str; 5] = ["error", "fail", "fatal", "panic", "exception"];
const MAX_RESCUED: usize = 20;

/// Whether the output moves up, or has a long run of blank lines.
pub fn has_frames(raw: &[u8]) -> bool {
    let moves_up = |at: usize| {
        let rest = raw[at + 1..].strip_prefix(b"[");
        rest.and_then(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()))
            .is_some_and(|action| b"AFu".contains(action))
            || raw.get(at + 1) == Some(&b'8')
    };
    let has_a_run_of = |blank: &[u8]| memmem::find(raw, &blank.repeat(MAX_BLANK_RUN + 2)).is_some();
    memchr_iter(0x1b, raw).any(moves_up) || has_a_run_of(b"\n") || has_a_run_of(b"\r\n")
}

/// The lines that some output leaves on a terminal, with those that have scrolled off.
pub struct Frames {
    parser: vte::Parser,
    screen: Screen,
}

#[derive(Default)]
struct Screen {
    /// The terminal's width. A longer line took several rows there.
    columns: usize,
    /// How many rows were above the cursor when its place was saved.
    saved: Option<usize>,
    /// Those above the cursor, the nearest last.
    above: Vec<Row>,
    /// Those below it, the nearest last.
    below: Vec<Row>,
    /// The cursor's row as the cursor found it.
    row: Row,
    /// What the cursor's row has become, once anything has been done to it.
    line: Option<Line>,
    /// Where in the stream the line begins that is being fed.
    position: u64,
    /// Of `above` and `below`.
    bytes: usize,
    /// The lines about trouble that were drawn over, each with the number of rows above it.
    rescued: Vec<(usize, Row)>,
    /// The letters of those lines, since a counter or a spinner does not make a new one.
    rescued_letters: HashSet<String>,
}

#[derive(Default)]
struct Row {
    position: Option<u64>,
    text: String,
    /// It stands for a row from before the output that was fed.
    is_earlier: bool,
}

impl Frames {
    pub fn new(columns: u16) -> Self {
        Self {
            parser: vte::Parser::new(),
            screen: Screen {
                columns: columns.into(),
                ..Screen::default()
            },
        }
    }

    /// Takes in output that begins at this position of the stream.
    pub fn feed(&mut self, mut position: u64, raw: &[u8]) {
        for piece in raw.split_inclusive(|&byte| byte == b'\n') {
            let (screen, finished) = (&mut self.screen, piece.strip_suffix(b"\n"));
            screen.position = position;
            screen.row.position.get_or_insert(position);
            position += piece.len() as u64;
            let line = finished.map_or(piece, |line| line.strip_suffix(b"\r").unwrap_or(line));
            match as_plain(line).filter(|_| {
                finished.is_some() && screen.line.is_none() && screen.row.text.is_empty()
            }) {
                Some(plain) => screen.row.text = plain.to_owned(),
                None => {
                    screen.line();
                    self.parser
                        .advance(screen, String::from_utf8_lossy(line).as_bytes());
                }
            }
            if finished.is_some() {
                self.parser = vte::Parser::new();
                screen.down();
            }
        }
    }

    /// Takes in the part of a line that a reader has had, and returns what it has seen of that.
    pub fn feed_seen(&mut self, position: u64, raw: &[u8]) -> String {
        self.feed(position, whole_characters(raw));
        let line = self.screen.line.as_ref();
        line.map(|line| line.clone().into_text())
            .unwrap_or_default()
    }

    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.screen.bytes + self.screen.line.as_ref().map_or(0, |line| line.cells.len())
    }

    /// The text of the last `most` lines, and where the first of those begins in the stream.
    pub fn finish(self, most: usize) -> (Option<u64>, String) {
        let mut screen = self.screen;
        screen.settle();
        let is_finished = !screen.below.is_empty() || screen.row.text.is_empty();
        let mut rows = screen.above;
        let kept_from = rows.len();
        rows.push(screen.row);
        rows.extend(screen.below.into_iter().rev());
        while rows.len() > kept_from && rows.last().is_some_and(|row| row.text.is_empty()) {
            rows.pop();
        }
        for (index, row) in screen.rescued.into_iter().rev() {
            if rows
                .iter()
                .skip(index.saturating_sub(MAX_ROWS_UP))
                .all(|other| letters(&other.text) != letters(&row.text))
            {
                rows.insert(index.min(rows.len()), row);
            }
        }
        rows.retain(|row| !(row.is_earlier && row.text.is_empty()));
        let is_blank = |row: &Row| row.text.is_empty();
        let runs = rows.chunk_by(|one, next| is_blank(one) && is_blank(next));
        let rows: Vec<&Row> = runs
            .flat_map(|run| {
                if run.len() > MAX_BLANK_RUN {
                    &run[..1]
                } else {
                    run
                }
            })
            .collect();
        let last = &rows[rows.len().saturating_sub(most)..];
        let mut text: String = last.iter().flat_map(|row| [&row.text, "\n"]).collect();
        if !is_finished {
            text.pop();
        }
        (last.first().and_then(|row| row.position), text)
    }
}

impl Screen {
    fn line(&mut self) -> &mut Line {
        let earlier = Some(self.row.text.as_str()).filter(|text| text.len() <= MAX_MERGED_BYTES);
        self.line.get_or_insert_with(|| Line {
            cells: earlier.unwrap_or_default().chars().collect(),
            ..Line::default()
        })
    }

    /// Ends the changes to the cursor's row.
    fn settle(&mut self) {
        let Some(line) = self.line.take().filter(|line| line.is_changed) else {
            return;
        };
        let earlier = Row {
            position: self.row.position,
            text: std::mem::replace(&mut self.row.text, line.into_text()),
            is_earlier: false,
        };
        self.rescue(self.above.len(), earlier);
    }

    fn rescue(&mut self, index: usize, row: Row) {
        if row.text.is_empty() || self.rescued.len() == MAX_RESCUED {
            return;
        }
        let letters = letters(&row.text);
        if TROUBLE.iter().any(|word| letters.contains(word)) && self.rescued_letters.insert(letters)
        {
            self.rescued.push((index, row));
        }
    }

    fn down(&mut self) {
        self.settle();
        let next = self.below.pop().inspect(|row| self.bytes -= row.bytes());
        self.bytes += self.row.bytes();
        self.row.position.get_or_insert(self.position);
        self.above
            .push(std::mem::replace(&mut self.row, next.unwrap_or_default()));
    }

    fn up(&mut self, mut rows: usize) {
        self.settle();
        // A line that the cursor ends in may have wrapped too.
        rows = rows.saturating_sub(self.wraps(&self.row) * usize::from(self.below.is_empty()));
        while rows > 0 && self.below.len() < MAX_ROWS_UP {
            let previous = self.above.pop().inspect(|row| self.bytes -= row.bytes());
            let previous = previous.unwrap_or(Row {
                position: Some(self.position),
                text: String::new(),
                is_earlier: true,
            });
            rows = rows.saturating_sub(1 + self.wraps(&previous));
            self.bytes += self.row.bytes();
            self.below.push(std::mem::replace(&mut self.row, previous));
        }
    }

    /// How many more rows than one a line took.
    fn wraps(&self, row: &Row) -> usize {
        let width = if row.text.len() > MAX_MERGED_BYTES {
            row.text.len()
        } else {
            row.text.chars().count()
        };
        width.saturating_sub(1) / self.columns
    }

    /// `save` is false to go back to the saved row.
    fn save_or_restore(&mut self, save: bool) {
        if save {
            self.saved = Some(self.above.len());
        } else if let Some(saved) = self.saved {
            let mut passed = self.above.iter().skip(saved).map(|row| 1 + self.wraps(row));
            let rows: usize = passed.by_ref().take(MAX_ROWS_UP).sum();
            if rows > 0 && passed.next().is_none() {
                self.up(rows);
            }
            (0..saved.saturating_sub(self.above.len()).min(self.below.len()))
                .for_each(|_| self.down());
        }
    }
}

impl Row {
    /// An empty row counts too, or a flood of line feeds would have no bound.
    fn bytes(&self) -> usize {
        self.text.len() + 4
    }
}

impl Perform for Screen {
    fn print(&mut self, c: char) {
        let line = self.line();
        // A new line takes the place of the old, whose longer end would only garble it.
        if !line.is_changed && line.column == 0 {
            line.cells.clear();
        }
        line.print(c);
    }

    fn execute(&mut self, byte: u8) {
        self.line().execute(byte);
    }

    fn csi_dispatch(
        &mut self,
        params: &vte::Params,
        intermediates: &[u8],
        ignore: bool,
        action: char,
    ) {
        let parameter = first_parameter(params);
        match (intermediates, action) {
            ([], 'A' | 'F') => self.up(parameter.max(1)),
            ([], 's' | 'u') => {
                self.esc_dispatch(&[], ignore, if action == 's' { b'7' } else { b'8' });
            }
            ([], 'B' | 'E') => {
                (0..parameter.max(1).min(self.below.len())).for_each(|_| self.down());
            }
            _ => self
                .line()
                .csi_dispatch(params, intermediates, ignore, action),
        }
        if (action, parameter) == ('J', 0) {
            while let Some(row) = self.below.pop() {
                self.bytes -= row.bytes();
                self.rescue(self.above.len(), row);
            }
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], ignore: bool, byte: u8) {
        if let ([], b'7' | b'8') = (intermediates, byte) {
            self.save_or_restore(byte == b'7');
        }
        self.line().esc_dispatch(intermediates, ignore, byte);
    }
}

fn letters(text: &str) -> String {
    text.chars()
        .take(MAX_MERGED_BYTES)
        .filter(char::is_ascii_alphabetic)
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::render;

    #[test]
    fn only_the_last_frame_is_left_with_any_error_that_was_drawn_over() {
        let cleared = format!("error\n{}\x1b[1;1H\x1b[0Jready\n", "\n".repeat(48));
        for (raw, expected) in [
            ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n\x1b[2A", "a 2\nb 2\n"),
            (
                "top\na 100\nb 1\n\x1b[2Fa 2\nb 2\nend",
                "top\na 2\nb 2\nend",
            ),
            ("a\nb\nc\n\x1b[2A\x1b[2K\rB\r\x1b[2B", "a\nB\nc\n"),
            ("a\nb\n\x1b[2K\x1b[1A\x1b[2K\x1b[1A\x1b[2K\x1b[Gc\n", "c\n"),
            ("a\nb\nc\n\x1b[2A\x1b[Jd\n", "a\nd\n"),
            ("\x1b7a 1\nb 1\n\x1b8a 2\nb 2\n", "a 2\nb 2\n"),
            ("get ...\n\x1b[A\x1b[4Cdone\n", "get done\n"),
            (
                "bar 1\nERROR: x\n\x1b[Abar 2\n\x1b[Abar 3\n",
                "bar 1\nERROR: x\nbar 3\n",
            ),
            ("0 failed\n\x1b[A1 failed\n\x1b[A2 failed\n", "2 failed\n"),
            ("a\r\n\r\n\r\nb\r\n", "a\n\n\nb\n"),
            (
                "new\n\x1b[5A\x1b[2Kstatus\r\x1b[5Bmore\n",
                "status\nnew\nmore\n",
            ),
            ("1\n2\n\x1b7\x1b[2Aok\x1b8a\n", "ok\n2\na\n"),
            (
                &format!("kept\n{}\n\x1b[2A\x1b[Jnew\n", "x".repeat(130)),
                "kept\nnew\n",
            ),
            (&cleared, "error\n\nready\n"),
        ] {
            assert_eq!(render(raw.as_bytes()), expected, "{raw:?}");
        }
    }
}
