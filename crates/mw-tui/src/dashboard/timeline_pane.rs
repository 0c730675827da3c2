//! The timeline, in place of the list and the log.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mw_client::{Client, Feed};
use mw_protocol::Result;
use mw_protocol::request::{Period, ReadTimeline};
use mw_protocol::timeline::Timeline;

const MINUTES: [i64; 8] = [1, 5, 15, 60, 180, 720, 1440, 10_080];
const FIRST_ZOOM: usize = 3;
/// The changes within this long share one renewal.
const PAUSE: Duration = Duration::from_secs(1);

pub struct TimelinePane {
    pub timeline: Option<Timeline>,
    /// How many rows are scrolled out at the top.
    pub above: usize,
    /// An index into [`MINUTES`].
    zoom: usize,
    /// None while it ends now.
    until: Option<Timestamp>,
    pending: Option<Feed<Timeline>>,
}

impl TimelinePane {
    pub fn open(client: &Client) -> Result<Self> {
        let mut pane = Self {
            timeline: None,
            above: 0,
            zoom: FIRST_ZOOM,
            until: None,
            pending: None,
        };
        pane.fetch(client, Duration::ZERO).map(|()| pane)
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pending.as_ref().map(Feed::as_fd)
    }

    pub fn take_in(&mut self) -> Result<()> {
        self.timeline = self
            .pending
            .take()
            .map(|mut feed| feed.take())
            .transpose()?;
        Ok(())
    }

    /// Fetches it again soon, if it reaches to the present.
    pub fn renew(&mut self, client: &Client) -> Result<()> {
        if self.pending.is_none() && self.until.is_none() {
            self.fetch(client, PAUSE)?;
        }
        Ok(())
    }

    pub fn zoom(&mut self, client: &Client, out: isize) -> Result<()> {
        self.zoom = self.zoom.saturating_add_signed(out).min(MINUTES.len() - 1);
        self.fetch(client, Duration::ZERO)
    }

    /// Zooms to the shortest period that has this stretch of time well inside it.
    pub fn frame(&mut self, client: &Client, from: Timestamp, to: Option<Timestamp>) -> Result<()> {
        let took = to.unwrap_or_else(Timestamp::now).duration_since(from);
        let fitting = MINUTES
            .iter()
            .position(|&minutes| SignedDuration::from_mins(minutes) >= took * 2);
        self.zoom = fitting.unwrap_or(MINUTES.len() - 1);
        self.until = to.and_then(|to| to.checked_add(self.length() / 4).ok());
        self.pan(client, 0)
    }

    /// Moves by this many halves of the period.
    pub fn pan(&mut self, client: &Client, later: i32) -> Result<()> {
        let now = Timestamp::now();
        let until = self
            .until
            .unwrap_or(now)
            .checked_add(self.length() * later / 2);
        self.until = until.ok().filter(|&until| until < now);
        self.fetch(client, Duration::ZERO)
    }

    fn length(&self) -> SignedDuration {
        SignedDuration::from_mins(MINUTES[self.zoom])
    }

    fn fetch(&mut self, client: &Client, pause: Duration) -> Result<()> {
        let (until, length) = (self.until, self.length());
        self.pending = Some(Feed::errand(client, move |client| {
            std::thread::sleep(pause);
            let since = until
                .unwrap_or_else(Timestamp::now)
                .checked_sub(length)
                .ok();
            client.call(&ReadTimeline {
                period: Period { since, until },
            })
        })?);
        Ok(())
    }
}
