//! The controlling terminal of a job that takes input.

mod screen;

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mw_protocol::request::Screen;
use mw_protocol::{Context, Error, Result, Size};
use mw_sys::reading::{self, Reading};
use mw_text::FIRST_SIZE;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use rustix::termios::{self, LocalModes, Winsize};

use self::screen::Emulator;
use crate::journal::{JournalEntry, Prompt};

const MAX_SIZE: Size = Size {
    columns: 600,
    rows: 200,
};
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// The kernel drops what goes beyond this in a line, while it does the line editing.
const MAX_LINE_BYTES: usize = 4095;

/// The kernel does not announce a read, so it is looked for once output has paused.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LAST_LOOK: Duration = Duration::from_secs(4);
/// An event loop listens to its terminal also while it works, so it must be quiet for longer.
const LISTENER_QUIET: Duration = Duration::from_millis(100);
/// A program may time out and ask again for ever.
const MAX_PROMPTS_PER_INPUT: usize = 3;
const ATTENDED_FOR: Duration = Duration::from_secs(5);

pub struct Terminal {
    master: OwnedFd,
    slave: OwnedFd,
    emulator: Emulator,
    unsent: Vec<u8>,
    active_at: Instant,
    next_look: Option<Instant>,
    is_waiting: bool,
    /// The prompts that were reported since the last input.
    prompts: Vec<String>,
    attended_until: Option<Instant>,
}

pub fn winsize(size: Size) -> Winsize {
    Winsize {
        ws_col: size.columns,
        ws_row: size.rows,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

/// Bytes cross a terminal in a kernel thread. `poll` waits for that thread, and `FIONREAD` does not.
fn is_readable(side: &OwnedFd) -> bool {
    rustix::event::poll(
        &mut [PollFd::new(side, PollFlags::IN)],
        Some(&Timespec::default()),
    ) == Ok(1)
}

impl Terminal {
    pub fn new(master: &OwnedFd, slave: &OwnedFd) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            master: master.try_clone().cannot("keep the terminal")?,
            slave: slave.try_clone().cannot("keep the terminal")?,
            emulator: Emulator::new(FIRST_SIZE)?,
            unsent: Vec::new(),
            active_at: now,
            next_look: Some(now + FIRST_LOOK),
            is_waiting: false,
            prompts: Vec::new(),
            attended_until: None,
        })
    }

    pub fn on_output(&mut self, bytes: &[u8], now: Instant) {
        let answers = self.emulator.feed(bytes);
        if self.unsent.len() < MAX_UNSENT_BYTES {
            self.unsent.extend(answers);
        }
        self.stir(now);
    }

    /// Takes all of the input or none. Returns an entry if the job was waiting for it.
    pub fn type_in(
        &mut self,
        bytes: &[u8],
        attached: bool,
        now: Instant,
    ) -> Result<Option<JournalEntry>> {
        if self.unsent.len() + bytes.len() > MAX_UNSENT_BYTES {
            return Err(Error::conflict(
                "that is more than the 256 KiB of input that may wait for a job to read it",
            ));
        }
        let is_too_long = |line: &[u8]| line.len() > MAX_LINE_BYTES;
        if self.modes().contains(LocalModes::ICANON)
            && bytes.split(|byte| b"\r\n".contains(byte)).any(is_too_long)
        {
            return Err(Error::invalid(format!(
                "the job's terminal takes lines of at most {MAX_LINE_BYTES} bytes"
            )));
        }
        self.unsent.extend_from_slice(bytes);
        self.prompts.clear();
        self.attended_until = attached.then(|| now + ATTENDED_FOR);
        self.stir(now);
        Ok(std::mem::take(&mut self.is_waiting).then_some(JournalEntry::Resumed))
    }

    /// Forgets what was reported, so that a wait is reported again.
    pub fn look_afresh(&mut self, now: Instant) {
        self.is_waiting = false;
        self.stir(now);
    }

    pub fn echoes(&self) -> bool {
        self.modes().contains(LocalModes::ECHO)
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn send_unsent(&mut self) {
        if self.has_unsent() {
            let written = rustix::io::write(&self.master, &self.unsent).unwrap_or(0);
            self.unsent.drain(..written);
        }
    }

    pub fn resize(&mut self, size: Size) -> Result<()> {
        let size = Size {
            columns: size.columns.clamp(2, MAX_SIZE.columns),
            rows: size.rows.clamp(1, MAX_SIZE.rows),
        };
        self.emulator.resize(size);
        termios::tcsetwinsize(&self.master, winsize(size)).cannot("resize the job's terminal")?;
        // The kernel sends this only for a change, but a new viewer needs a redraw either way.
        if let Ok(foreground) = termios::tcgetpgrp(&self.master) {
            // It may have ended already.
            let _ = rustix::process::kill_process_group(foreground, Signal::WINCH);
        }
        Ok(())
    }

    pub fn screen(&self, position: u64) -> Option<Screen> {
        self.emulator
            .is_full_screen(!self.modes().contains(LocalModes::ICANON))
            .then(|| self.emulator.screen(position))
    }

    /// When [`Self::look`] is due.
    pub fn alarm(&self) -> Option<Instant> {
        self.next_look
    }

    /// Asks the kernel whether the job waits for input. The text of `prompt` only tells one
    /// question from the next.
    pub fn look(&mut self, prompt: String, now: Instant) -> Option<JournalEntry> {
        let quiet = now - self.active_at;
        let modes = self.modes();
        let has_input = self.has_unsent() || is_readable(&self.slave);
        let reading = reading::by_foreground(&self.master, &self.slave);
        let waits = match reading {
            _ if has_input => Some(false),
            // What it printed before it began to wait has yet to reach the log.
            _ if is_readable(&self.master) => None,
            Reading::No => Some(false),
            Reading::Blocked => Some(true),
            Reading::Hidden if modes.contains(LocalModes::ICANON | LocalModes::ECHO) => Some(false),
            Reading::Listening | Reading::Hidden => (quiet >= LISTENER_QUIET).then_some(true),
        };
        self.next_look = (waits != Some(true)).then(|| now + quiet.clamp(FIRST_LOOK, LAST_LOOK));
        if !waits? {
            return std::mem::take(&mut self.is_waiting).then_some(JournalEntry::Resumed);
        }

        let asks_anew = !self.is_waiting || (!prompt.is_empty() && !self.prompts.contains(&prompt));
        let is_redraw = self.is_waiting
            && self
                .emulator
                .is_full_screen(!modes.contains(LocalModes::ICANON));
        if !asks_anew || is_redraw || self.prompts.len() >= MAX_PROMPTS_PER_INPUT {
            return None;
        }
        self.is_waiting = true;
        self.prompts.push(prompt);
        let secret = modes.contains(LocalModes::ICANON) && !modes.contains(LocalModes::ECHO);
        Some(JournalEntry::WaitsForInput(Prompt {
            secret,
            blocks: secret || reading == Reading::Blocked,
            attended: self.attended_until.is_some_and(|until| now < until),
            takes_keys: !modes.contains(LocalModes::ICANON),
        }))
    }

    fn stir(&mut self, now: Instant) {
        (self.active_at, self.next_look) = (now, Some(now + FIRST_LOOK));
    }

    fn modes(&self) -> LocalModes {
        termios::tcgetattr(&self.slave).map_or(LocalModes::all(), |modes| modes.local_modes)
    }
}
