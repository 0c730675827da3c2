//! The view's part of the terminal: finished lines, which go into the scrollback, and below them a
//! small live area that is drawn again and again.
//!
//! Between frames the real cursor is hidden and rests at the top of the live area. A terminal that
//! rewraps its lines on a resize keeps the cursor on its line, so the area is always found again.

use std::fs::File;
use std::io::Write;

use mw_protocol::Result;

use crate::input::raw_mode::RawMode;

/// Hides the cursor, and asks for pastes to be bracketed.
const ENTER: &str = "\x1b[?25l\x1b[?2004h";
const LEAVE: &str = "\x1b[?2004l\x1b[?25h";
const NO_WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];
/// Asks the terminal to show what lies between these at once.
const ATOMIC: [&str; 2] = ["\x1b[?2026h", "\x1b[?2026l"];
/// In two steps, since tmux moves the screen into its history if that is cleared from its top.
const CLEAR: &str = "\r\x1b[K\n\x1b[J\x1b[A";

/// Leaves the terminal as it found it when dropped, in a panic too.
pub struct Canvas {
    terminal: File,
    raw_mode: Option<RawMode>,
    finished: String,
    drawn: Vec<String>,
    pub columns: usize,
    pub rows: usize,
}

impl Canvas {
    pub fn open(terminal: File) -> Result<Self> {
        let mut canvas = Self {
            terminal,
            raw_mode: None,
            finished: String::new(),
            drawn: Vec::new(),
            columns: 80,
            rows: 24,
        };
        canvas.enter().map(|()| canvas)
    }

    pub fn enter(&mut self) -> Result<()> {
        self.raw_mode = None;
        self.raw_mode = Some(RawMode::for_keys(&self.terminal)?);
        self.write(ENTER);
        self.measure();
        Ok(())
    }

    pub fn leave(&mut self) {
        self.draw(Vec::new());
        self.write(LEAVE);
        self.raw_mode = None;
    }

    pub fn measure(&mut self) {
        if let Ok(size) = rustix::termios::tcgetwinsize(&self.terminal)
            && size.ws_col > 0
        {
            (self.columns, self.rows) = (size.ws_col.max(8).into(), size.ws_row.max(2).into());
        }
        self.drawn = vec![String::new()];
    }

    pub fn terminal(&self) -> &File {
        &self.terminal
    }

    /// Adds a finished line, which shows with the next frame.
    pub fn print(&mut self, line: &str) {
        self.finished.extend([line, "\n"]);
    }

    /// The top of a live area that is too tall is left out.
    pub fn draw(&mut self, mut live: Vec<String>) {
        live.drain(..live.len().saturating_sub(self.rows - 1));
        if self.finished.is_empty() && live == self.drawn {
            return;
        }
        let back_up = "\x1b[A".repeat(live.len().saturating_sub(1));
        let finished = std::mem::take(&mut self.finished);
        self.write(
            &[
                ATOMIC[0],
                CLEAR,
                &finished,
                NO_WRAP[0],
                &live.join("\n"),
                NO_WRAP[1],
                "\r",
                &back_up,
                ATOMIC[1],
            ]
            .concat(),
        );
        self.drawn = live;
    }

    /// A terminal that has gone also ends its input, which is where that is noticed.
    fn write(&mut self, text: &str) {
        // A terminal that takes no output has nobody at it.
        let _ = self.terminal.write_all(text.as_bytes());
    }
}

impl Drop for Canvas {
    fn drop(&mut self) {
        self.leave();
    }
}
