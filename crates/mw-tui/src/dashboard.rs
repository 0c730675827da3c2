//! `mw ui`: the workspaces with their jobs, over the selected one's log. This file has its terminal and its loop.

mod controls;
mod deeds;
mod details;
mod draw;
mod help;
mod listing;
mod log_pane;
mod merged_pane;
mod rows;
mod scrollback;
mod state;
mod timeline_pane;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use jiff::Timestamp;
use mw_client::{Client, Feed};
use mw_protocol::dashboard::{AwaitDashboard, Dashboard, Phase};
use mw_protocol::request::Status;
use mw_protocol::{Context, Result};
use mw_sys::signals::Signals;
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use self::controls::Departure;
use self::state::Inspector;
use self::timeline_pane::TimelinePane;
use crate::input::keys::Keys;
use crate::input::raw_mode::RawMode;

/// The alternate screen, mouse reports and bracketed paste.
const ENTER: &str = "\x1b[?1049h\x1b[2J\x1b[?1000;1006;2004h";
const LEAVE: &str = "\x1b[?1000;1006;2004l\x1b[?1049l\x1b[?25h";
/// Only so that run times tick: the seconds of a job's first minute, and then its minutes.
const TICK: Duration = Duration::from_secs(1);
const SLOW_TICK: Duration = Duration::from_secs(20);

/// Leaves the terminal as it found it when dropped.
struct FullScreen<'a> {
    terminal: &'a File,
    _raw_mode: RawMode,
}

impl<'a> FullScreen<'a> {
    fn enter(mut terminal: &'a File) -> Result<Self> {
        let screen = Self {
            terminal,
            _raw_mode: RawMode::for_keys(terminal)?,
        };
        terminal
            .write_all(ENTER.as_bytes())
            .cannot("write to the terminal")
            .map(|()| screen)
    }
}

impl Drop for FullScreen<'_> {
    fn drop(&mut self) {
        // A terminal that takes no output has nobody at it.
        let _ = self.terminal.write_all(LEAVE.as_bytes());
    }
}

/// Returns 0, or the status for the signal that ended it.
pub fn inspect(client: &Client, terminal: &File, shows_all: bool) -> Result<u8> {
    let client = &mut client.twin();
    // From here on, a daemon that is stopped is waited for and not started again.
    client.call(&Status {})?;
    client.is_quiet = true;
    let signals = Signals::block(&[
        Signal::WINCH,
        Signal::INT,
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
    ])
    .cannot("handle signals")?;
    let mut changes = Feed::start(client, AwaitDashboard { after: None }, |_, news| {
        Some(AwaitDashboard {
            after: Some(news.cursor.clone()),
        })
    })?;
    let mut inspector = Inspector::new(client, shows_all);
    loop {
        // In a statement of its own, so that the terminal is given back before a suspension.
        let departure = inspector.run(&FullScreen::enter(terminal)?, &signals, &mut changes)?;
        match departure {
            Departure::Close(status) => return Ok(status),
            Departure::Suspend => _ = rustix::process::kill_current_process_group(Signal::TSTP),
        }
    }
}

impl Inspector<'_> {
    fn run(
        &mut self,
        screen: &FullScreen,
        signals: &Signals,
        changes: &mut Feed<Dashboard>,
    ) -> Result<Departure> {
        let mut canvas =
            ratatui::Terminal::new(CrosstermBackend::new(BufWriter::new(screen.terminal)))
                .cannot("set up the terminal")?;
        let mut keys = Keys::default();
        loop {
            canvas.draw(|frame| self.draw(frame)).cannot("draw")?;
            let [facts, usage] = self.details.sources();
            let mut sources = vec![
                Some(signals.as_fd()),
                Some(screen.terminal.as_fd()),
                Some(changes.as_fd()),
                self.pane.source(),
                facts,
                usage,
                self.timeline.as_ref().and_then(TimelinePane::source),
            ];
            sources.extend(self.deeds.iter().map(|deed| Some(deed.as_fd())));
            let ready = wait(&sources, signals.as_fd(), self.tick());
            let [
                _,
                has_keys,
                has_changes,
                has_output,
                has_facts,
                has_usage,
                has_timeline,
                ref deeds @ ..,
            ] = ready[..]
            else {
                continue;
            };

            if let Some(signal) = signals.take().filter(|signal| *signal != Signal::WINCH) {
                return Ok(Departure::Close(128 | signal.as_raw() as u8));
            }
            // These come first, since what follows may replace their sources.
            let outcomes = [
                if has_output {
                    self.take_in_output()
                } else {
                    Ok(())
                },
                self.details.take_in(has_facts, has_usage),
                match &mut self.timeline {
                    Some(timeline) if has_timeline => timeline.take_in(),
                    Some(timeline) if !ready.contains(&true) => timeline.renew(self.client),
                    _ => Ok(()),
                },
                deeds
                    .iter()
                    .position(|&is_done| is_done)
                    .map_or(Ok(()), |index| self.finish(index)),
            ];
            for outcome in outcomes {
                self.tell_of(outcome);
            }
            if has_changes {
                self.apply(changes.take()?)?;
            }
            if has_keys {
                let mut bytes = [0; 4096];
                let Ok(length @ 1..) = rustix::io::read(screen.terminal, &mut bytes) else {
                    return Ok(Departure::Close(129));
                };
                keys.feed(&bytes[..length]);
            }
            while let Some((key, _)) = keys.take() {
                let outcome = self.press(key);
                if let Some(departure) = self.tell_of(outcome).flatten() {
                    return Ok(departure);
                }
            }
        }
    }

    /// Shows an error in the last row.
    fn tell_of<T>(&mut self, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome {
            let hint = error.hint.as_ref().map(|hint| format!("; {hint}"));
            self.message = format!("{}{}", error.message, hint.unwrap_or_default());
        }
        outcome.ok()
    }

    /// When the screen must be drawn again although nothing has happened.
    fn tick(&self) -> Option<Duration> {
        let running = self
            .listing
            .in_scope()
            .filter(|job| job.phase == Phase::Running);
        let age = Timestamp::now().duration_since(running.filter_map(|job| job.started_at).max()?);
        Some(if age.as_secs() <= 60 { TICK } else { SLOW_TICK })
    }
}

/// Waits until one of the sources can be read, and says which can. `stand_in` fills the places of absent ones.
fn wait(
    sources: &[Option<BorrowedFd>],
    stand_in: BorrowedFd,
    timeout: Option<Duration>,
) -> Vec<bool> {
    let mut fds: Vec<PollFd> = sources
        .iter()
        .map(|fd| {
            PollFd::from_borrowed_fd(
                fd.unwrap_or(stand_in),
                fd.map_or(PollFlags::empty(), |_| PollFlags::IN),
            )
        })
        .collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // If a signal interrupts the wait, the next round waits again.
    let _ = rustix::event::poll(&mut fds, timeout.as_ref());
    fds.iter().map(|fd| !fd.revents().is_empty()).collect()
}
