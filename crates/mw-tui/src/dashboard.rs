//! `mw ui`: the jobs, over the selected one's live output.

mod controls;
mod draw;
mod watched;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use mw_client::Client;
use mw_client::Feed;
use mw_protocol::board::{AwaitChanges, Changes};
use mw_protocol::request::Status;
use mw_protocol::{Context, JobView, Result, WorkId};
use mw_sys::signals::Signals;
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use self::controls::Mode;
use self::draw::Areas;
use self::watched::Watched;
use crate::input::keys::Keys;
use crate::input::raw_mode::RawMode;
use crate::input::row::Row;

/// The alternate screen, mouse reports and bracketed paste.
const ENTER: &str = "\x1b[?1049h\x1b[2J\x1b[?1000;1006;2004h";
const LEAVE: &str = "\x1b[?1000;1006;2004l\x1b[?1049l\x1b[?25h";
/// Only so that run times tick.
const TICK: Duration = Duration::from_millis(500);

struct Inspector<'a> {
    client: &'a Client,
    jobs: BTreeMap<WorkId, JobView>,
    /// None until the first list is here.
    conversation: Option<String>,
    shows_all: bool,
    watched: Option<Watched>,
    mode: Mode,
    search: Row,
    /// On a narrow terminal, in place of the output.
    shows_details: bool,
    /// A stop or a restart that is under way. A restart gives the job to select.
    errand: Option<Feed<Option<WorkId>>>,
    message: String,
    /// As of the last frame, for the mouse.
    areas: Areas,
}

enum Departure {
    Close(u8),
    Suspend,
}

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
    let mut changes = Feed::start(client, AwaitChanges { after: None }, |_, changes| {
        Some(AwaitChanges {
            after: Some(changes.cursor.clone()),
        })
    })?;
    let mut inspector = Inspector {
        client,
        jobs: BTreeMap::new(),
        conversation: None,
        shows_all,
        watched: None,
        mode: Mode::Browsing,
        search: Row::default(),
        shows_details: false,
        errand: None,
        message: String::new(),
        areas: Areas::default(),
    };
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
        changes: &mut Feed<Changes>,
    ) -> Result<Departure> {
        let mut canvas =
            ratatui::Terminal::new(CrosstermBackend::new(BufWriter::new(screen.terminal)))
                .cannot("set up the terminal")?;
        let mut keys = Keys::default();
        loop {
            canvas.draw(|frame| self.draw(frame)).cannot("draw")?;
            let (lines, usage) = self
                .watched
                .as_ref()
                .map(Watched::sources)
                .unwrap_or_default();
            let sources = [
                Some(signals.as_fd()),
                Some(screen.terminal.as_fd()),
                Some(changes.as_fd()),
                self.errand.as_ref().map(Feed::as_fd),
                lines,
                usage,
            ];
            let mut fds = sources.map(|fd| {
                PollFd::from_borrowed_fd(
                    fd.unwrap_or(signals.as_fd()),
                    fd.map_or(PollFlags::empty(), |_| PollFlags::IN),
                )
            });
            let tick = Timespec::try_from(TICK)
                .ok()
                .filter(|_| self.jobs.values().any(|job| !job.has_ended()));
            // If a signal interrupts the wait, the next round waits again.
            let _ = rustix::event::poll(&mut fds, tick.as_ref());
            let [
                _,
                has_keys,
                has_changes,
                errand_is_done,
                has_lines,
                has_usage,
            ] = fds.map(|fd| !fd.revents().is_empty());

            if let Some(signal) = signals.take().filter(|signal| *signal != Signal::WINCH) {
                return Ok(Departure::Close(128 | signal.as_raw() as u8));
            }
            if let Some(Err(error)) = self
                .watched
                .as_mut()
                .map(|watched| watched.take_in(has_lines, has_usage))
            {
                self.message = error.message;
            }
            if has_changes {
                self.apply(changes.take()?)?;
            }
            match self
                .errand
                .take_if(|_| errand_is_done)
                .map(|mut errand| errand.take())
            {
                Some(Ok(job)) => {
                    self.message.clear();
                    job.map(|job| self.select(job)).transpose()?;
                }
                Some(Err(error)) => self.message = error.message,
                None => {}
            }
            if has_keys {
                let mut bytes = [0; 4096];
                let Ok(length @ 1..) = rustix::io::read(screen.terminal, &mut bytes) else {
                    return Ok(Departure::Close(129));
                };
                keys.feed(&bytes[..length]);
            }
            while let Some((key, _)) = keys.take() {
                if let Some(departure) = self.press(key)? {
                    return Ok(departure);
                }
            }
        }
    }

    fn apply(&mut self, changes: Changes) -> Result<()> {
        let is_removed = |id: WorkId| id.job().is_some_and(|job| changes.removed.contains(&job));
        let is_gone = |job: WorkId| {
            is_removed(job)
                || (changes.is_whole && !changes.jobs.iter().any(|listed| listed.id == job))
        };
        self.watched.take_if(|watched| is_gone(watched.job));
        self.jobs
            .retain(|id, _| !changes.is_whole && !is_removed(*id));
        self.jobs
            .extend(changes.jobs.into_iter().map(|job| (job.id, job)));
        self.conversation = Some(changes.conversation);
        if self.watched.is_none() {
            self.select_index(0)
        } else {
            Ok(())
        }
    }

    /// Running first, then newest first.
    fn listed(&self) -> Vec<&JobView> {
        let mut jobs: Vec<&JobView> = self
            .jobs
            .values()
            .filter(|job| self.shows_all || Some(&job.conversation) == self.conversation.as_ref())
            .collect();
        jobs.sort_by_key(|job| Reverse((!job.has_ended(), job.id)));
        jobs
    }

    fn selected(&self) -> Option<&JobView> {
        self.jobs.get(&self.watched.as_ref()?.job)
    }

    fn selected_index(&self) -> Option<usize> {
        let id = self.watched.as_ref()?.job;
        self.listed().iter().position(|job| job.id == id)
    }

    fn select_index(&mut self, index: usize) -> Result<()> {
        let job = self
            .listed()
            .get(index)
            .map(|job| job.id)
            .filter(|_| Some(index) != self.selected_index());
        job.map_or(Ok(()), |job| self.select(job))
    }

    fn select(&mut self, job: WorkId) -> Result<()> {
        self.watched = Some(Watched::start(self.client, job, self.search.text())?);
        Ok(())
    }
}
