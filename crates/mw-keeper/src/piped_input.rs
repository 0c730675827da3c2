//! The stdin of a service: a pipe that is held open, and written to only when someone answers a question.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mw_protocol::{Context, Error, Result};
use mw_sys::pipes::Pipe;
use mw_sys::process;
use mw_sys::reading::{self, Reading};

use crate::journal::{JournalEntry, Prompt};
use crate::looks::Looks;

/// A busy server pauses for less than this, and so is not inspected after each request.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const TAIL_BYTES: usize = 256;
/// What the smallest pipe takes in one piece.
const MAX_INPUT_BYTES: usize = 4096;

pub struct PipedInput {
    /// Does not block.
    writer: OwnedFd,
    /// The end of the output since the last input.
    tail: Vec<u8>,
    looks: Looks,
    is_waiting: bool,
}

impl PipedInput {
    pub fn new(writer: OwnedFd) -> Self {
        Self {
            writer,
            tail: Vec::new(),
            looks: Looks::after(FIRST_LOOK, Instant::now()),
            is_waiting: false,
        }
    }

    pub fn on_output(&mut self, bytes: &[u8], now: Instant) {
        self.tail
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.looks = Looks::after(FIRST_LOOK, now);
    }

    /// Takes all of the input or none. Returns an entry if the job was waiting for it.
    pub fn type_in(&mut self, keys: &[u8], now: Instant) -> Result<Option<JournalEntry>> {
        if keys.len() > MAX_INPUT_BYTES {
            return Err(Error::invalid(format!(
                "a service takes at most {MAX_INPUT_BYTES} bytes of input at once"
            )));
        }
        // A terminal would do this with Enter.
        let bytes: Vec<u8> = keys
            .iter()
            .map(|&key| if key == b'\r' { b'\n' } else { key })
            .collect();
        rustix::io::write(&self.writer, &bytes)
            .cannot("write to the service, which does not read its input")?;
        self.tail.clear();
        let was_waiting = self.is_waiting;
        self.look_afresh(now);
        Ok(was_waiting.then_some(JournalEntry::Resumed))
    }

    /// Forgets what was reported, so that a wait is reported again.
    pub fn look_afresh(&mut self, now: Instant) {
        (self.is_waiting, self.looks) = (false, Looks::after(FIRST_LOOK, now));
    }

    /// When [`Self::look`] has something to do.
    pub fn alarm(&self) -> Option<Instant> {
        self.looks.alarm()
    }

    /// Returns an entry if the job has begun or ceased to wait for an answer.
    pub fn look(&mut self, now: Instant) -> Option<JournalEntry> {
        if !self.looks.take_due(now) || self.waits() == self.is_waiting {
            return None;
        }
        self.is_waiting = !self.is_waiting;
        let prompt = Prompt {
            blocks: true,
            ..Prompt::default()
        };
        Some(if self.is_waiting {
            JournalEntry::WaitsForInput(prompt)
        } else {
            JournalEntry::Resumed
        })
    }

    /// Many watchers read their input only to see it end, so a blocked read is not enough.
    fn waits(&self) -> bool {
        let Some(pipe) = Pipe::at(std::process::id(), self.writer.as_raw_fd()) else {
            return false;
        };
        let mut members = process::descendants(std::process::id());
        members.retain(|stat| !process::is_dead(stat));
        if ends_in_a_question(&mw_text::clean(&self.tail)) {
            return members
                .iter()
                .any(|stat| reading::of_pipe(stat.pid as u32, pipe) >= Reading::Listening);
        }
        // A shell's `read` takes a byte at a time, and shows its question only to a terminal.
        let is_a_chain = members.windows(2).all(|pair| pair[1].ppid == pair[0].pid);
        is_a_chain
            && members
                .last()
                .is_some_and(|last| reading::bytes_awaited(last.pid as u32, pipe) == Some(1))
    }
}

fn ends_in_a_question(text: &str) -> bool {
    let open_line = text.rsplit('\n').next().unwrap_or_default();
    text.trim_end().ends_with('?') || open_line.trim_start().ends_with([' ', ':', '>', ')', ']'])
}
