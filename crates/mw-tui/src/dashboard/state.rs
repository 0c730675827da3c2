//! What the inspector shows, and how that follows the selection and the daemon's news.

use std::os::fd::BorrowedFd;

use jiff::Timestamp;
use mw_client::{Client, Feed};
use mw_protocol::dashboard::{Card, Dashboard};
use mw_protocol::{JobId, Result};
use ratatui::layout::{Rect, Size};

use super::deeds::{Deed, Done};
use super::details::Details;
use super::listing::{Item, Listing};
use super::log_pane::LogPane;
use super::merged_pane::MergedPane;
use super::scrollback::Scrollback;
use super::timeline_pane::TimelinePane;
use crate::input::row::Row;

/// What a time limit is changed by if nothing is typed.
pub const USUAL_EXTENSION: &str = "+30m";

pub struct Inspector<'a> {
    pub client: &'a Client,
    pub listing: Listing,
    /// Only the user moves it. It may be something that is no longer listed.
    pub selected: Option<Item>,
    pub pane: Pane,
    pub details: Details,
    pub timeline: Option<TimelinePane>,
    pub mode: Mode,
    pub typed: Row,
    pub search: String,
    /// With the job's CPU and memory. On a narrow terminal they take the place of the output.
    pub shows_details: bool,
    /// Those that are under way.
    pub deeds: Vec<Feed<Done>>,
    /// A restart's new job and its old one. The selection goes over once the new one is listed.
    successor: Option<(JobId, JobId)>,
    pub message: String,
    /// As of the last frame, for the mouse and for scrolling.
    pub list_area: Rect,
    pub first_listed: usize,
    pub pane_size: Size,
}

/// What stands under the list.
pub enum Pane {
    Empty,
    Log(Box<LogPane>),
    Merged(MergedPane),
}

/// What the keys mean.
pub enum Mode {
    Browsing,
    Typing(Field),
    Asking(Deed),
    /// With the number of rows that are scrolled out.
    Helping(usize),
}

/// What a typed line is for.
#[derive(Clone, Copy)]
pub enum Field {
    Search,
    Filter,
    Limit(JobId),
    Answer { job: JobId, is_secret: bool },
}

impl Pane {
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Empty => None,
            Self::Log(log) => log.source(),
            Self::Merged(merged) => merged.source(),
        }
    }

    pub fn scrollback(&mut self) -> Option<&mut Scrollback> {
        match self {
            Self::Empty => None,
            Self::Log(log) => Some(&mut log.scrollback),
            Self::Merged(merged) => Some(&mut merged.scrollback),
        }
    }
}

impl<'a> Inspector<'a> {
    pub fn new(client: &'a Client, shows_everyones: bool) -> Self {
        let mut listing = Listing::default();
        listing.shows_everyones = shows_everyones;
        Self {
            client,
            listing,
            selected: None,
            pane: Pane::Empty,
            details: Details::default(),
            timeline: None,
            mode: Mode::Browsing,
            typed: Row::default(),
            search: String::new(),
            shows_details: false,
            deeds: Vec::new(),
            successor: None,
            message: String::new(),
            list_area: Rect::default(),
            first_listed: 0,
            pane_size: Size::default(),
        }
    }

    pub fn apply(&mut self, news: Dashboard) -> Result<()> {
        let concerns_the_selection = |job: &Card| match &self.selected {
            Some(Item::Job(id)) => job.id == *id,
            Some(Item::Workspace(path)) => job.workspace == *path,
            _ => false,
        };
        let is_concerned = news.jobs.iter().any(concerns_the_selection);
        self.listing.apply(news);
        self.follow_a_restart()?;
        self.arrange();
        if let Some(timeline) = &mut self.timeline {
            timeline.renew(self.client)?;
        }
        match (&self.selected, &self.pane) {
            (None, _) => self.select_the_first(),
            (Some(Item::Job(id)), _) if !self.listing.jobs.contains_key(id) => {
                (self.pane, self.details) = (Pane::Empty, Details::default());
                Ok(())
            }
            (Some(Item::Job(id)), Pane::Empty) => self.select(Item::Job(*id)),
            (Some(Item::Job(id)), _) if is_concerned => self.details.renew(self.client, *id),
            (_, Pane::Merged(merged)) if is_concerned && merged.is_over() => self.open_pane(),
            _ => Ok(()),
        }
    }

    pub fn arrange(&mut self) {
        self.listing
            .arrange(self.selected.as_ref(), Timestamp::now());
    }

    pub fn selected_job(&self) -> Option<&Card> {
        match &self.selected {
            Some(Item::Job(id)) => self.listing.jobs.get(id),
            _ => None,
        }
    }

    pub fn selected_index(&self) -> Option<usize> {
        self.listing
            .rows
            .iter()
            .position(|item| Some(item) == self.selected.as_ref())
    }

    /// Selects the first job, or else whatever is first.
    pub fn select_the_first(&mut self) -> Result<()> {
        let job = self
            .listing
            .rows
            .iter()
            .position(|item| matches!(item, Item::Job(_)));
        self.select_index(job.unwrap_or(0))
    }

    pub fn select_index(&mut self, index: usize) -> Result<()> {
        match self.listing.rows.get(index) {
            Some(item) if Some(item) != self.selected.as_ref() => self.select(item.clone()),
            _ => Ok(()),
        }
    }

    pub fn select(&mut self, item: Item) -> Result<()> {
        (self.search, self.details) = (String::new(), Details::default());
        if let Item::Job(job) = item {
            self.details.renew(self.client, job)?;
        }
        self.selected = Some(item);
        self.review_measuring()?;
        self.open_pane()
    }

    /// Measures the selected job for as long as its details are asked for.
    pub fn review_measuring(&mut self) -> Result<()> {
        let job = self
            .selected_job()
            .filter(|job| self.shows_details && !job.phase.has_ended());
        let job = job.map(|job| job.id);
        self.details.measure(self.client, job)
    }

    /// Shows the log of what is selected, with the present search.
    pub fn open_pane(&mut self) -> Result<()> {
        self.pane = match &self.selected {
            Some(Item::Job(job)) => {
                Pane::Log(Box::new(LogPane::open(self.client, *job, &self.search)?))
            }
            Some(Item::Workspace(path)) => {
                Pane::Merged(MergedPane::open(self.client, path, &self.search)?)
            }
            _ => Pane::Empty,
        };
        if let Some(scrollback) = self.pane.scrollback() {
            scrollback.size = self.pane_size;
        }
        Ok(())
    }

    pub fn take_in_output(&mut self) -> Result<()> {
        match &mut self.pane {
            Pane::Log(log) => {
                if let Some(remark) = log.take_in(self.client)? {
                    remark.clone_into(&mut self.message);
                }
            }
            Pane::Merged(merged) => merged.take_in()?,
            Pane::Empty => {}
        }
        Ok(())
    }

    pub fn begin(&mut self, deed: Deed) -> Result<()> {
        self.message = deed.progress();
        self.deeds.push(Feed::errand(self.client, move |client| {
            deed.carry_out(client)
        })?);
        Ok(())
    }

    /// Takes in what has come of the deed at this index.
    pub fn finish(&mut self, index: usize) -> Result<()> {
        let done = self.deeds.remove(index).take()?;
        self.message = done.message;
        self.successor = done.successor.or(self.successor);
        self.follow_a_restart()
    }

    fn follow_a_restart(&mut self) -> Result<()> {
        match self
            .successor
            .take_if(|(new, _)| self.listing.jobs.contains_key(new))
        {
            Some((new, old)) if self.selected == Some(Item::Job(old)) => {
                self.select(Item::Job(new))
            }
            _ => Ok(()),
        }
    }
}
