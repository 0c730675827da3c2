//! A terminal that takes single keys for a while.

use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};

use mw_protocol::{Context, Result};
use rustix::termios::{LocalModes, OptionalActions, OutputModes, Termios, tcgetattr, tcsetattr};

/// Restores the terminal when dropped.
pub struct RawMode {
    terminal: OwnedFd,
    before: Termios,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        Self::with(stdin(), Termios::make_raw)
    }

    /// A line feed still begins a line, so that a stray message or a panic stays readable.
    pub fn for_keys(terminal: impl AsFd) -> Result<Self> {
        Self::with(terminal, |modes| {
            modes.make_raw();
            modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        })
    }

    /// Lines as usual, but unseen.
    pub fn for_a_secret() -> Result<Self> {
        Self::with(stdin(), |modes| {
            modes.local_modes = (modes.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        })
    }

    fn with(terminal: impl AsFd, change: impl FnOnce(&mut Termios)) -> Result<Self> {
        let terminal = terminal
            .as_fd()
            .try_clone_to_owned()
            .cannot("keep the terminal")?;
        // In the background this stops us until the shell has given up the terminal, and its own modes.
        let _ = rustix::termios::tcdrain(&terminal);
        let before = tcgetattr(&terminal).cannot("read the terminal's settings")?;
        let mut raw = before.clone();
        change(&mut raw);
        tcsetattr(&terminal, OptionalActions::Drain, &raw).cannot("set up the terminal")?;
        Ok(Self { terminal, before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(&self.terminal, OptionalActions::Drain, &self.before);
    }
}
