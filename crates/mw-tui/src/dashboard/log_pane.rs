//! The selected job's log. It follows the end, and fetches other pages as they are scrolled to.

use std::os::fd::{AsFd, BorrowedFd};

use mw_client::{Client, Feed};
use mw_protocol::log_page::{LogPage, NumberedLine, ReadPage, Seek};
use mw_protocol::{JobId, Result, words};

use super::scrollback::{Scrollback, faint};

/// Beyond this, the lines at the far end are dropped. They are fetched again when they are needed.
const MAX_LINES: usize = 2000;

pub struct LogPane {
    /// What each request repeats.
    read: ReadPage,
    pub scrollback: Scrollback,
    has_earlier: bool,
    has_later: bool,
    next: u64,
    /// The last page, without its lines. None until one has arrived.
    pub facts: Option<LogPage>,
    /// The match that `n` and `N` go on from.
    match_at: Option<u64>,
    pending: Option<(Feed<LogPage>, Goal)>,
}

/// What the page that is on its way is for.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Follow,
    /// To go before the lines that are here, and then scroll up by this many rows.
    Earlier(isize),
    /// The same, after them.
    Later(isize),
    Start,
    /// To find the next match, or the one before.
    Find {
        is_forwards: bool,
    },
    /// To show the match that was found.
    Show,
}

impl LogPane {
    /// With a search, it shows only the matches and the lines around them.
    pub fn open(client: &Client, job: JobId, search: &str) -> Result<Self> {
        let mut pane = Self {
            read: ReadPage {
                job: job.into(),
                seek: Seek::END,
                search: Some(search.to_owned()).filter(|text| !text.is_empty()),
                only_matches: !search.is_empty(),
                waits_beyond: None,
            },
            scrollback: Scrollback::default(),
            has_earlier: false,
            has_later: false,
            next: 0,
            facts: None,
            match_at: None,
            pending: None,
        };
        pane.go_to_the_end(client).map(|()| pane)
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pending.as_ref().map(|(feed, _)| feed.as_fd())
    }

    /// Whether it shows the end, and will show what comes.
    pub fn is_at_the_end(&self) -> bool {
        self.scrollback.below == 0 && !self.has_later
    }

    pub fn shows_only_matches(&self) -> bool {
        self.read.only_matches
    }

    pub fn go_to_the_end(&mut self, client: &Client) -> Result<()> {
        (self.scrollback.below, self.has_later) = (0, false);
        self.fetch(client, Seek::END, Goal::Follow)
    }

    pub fn go_to_the_start(&mut self, client: &Client) -> Result<()> {
        self.fetch(client, Seek::From(0), Goal::Start)
    }

    /// Shows a match in the whole log: the next or the one before, or at first the first or the last.
    pub fn go_to_a_match(&mut self, client: &Client, is_forwards: bool) -> Result<()> {
        let seek = if is_forwards {
            Seek::From(self.match_at.map_or(0, |at| at + 1))
        } else {
            self.match_at.map_or(Seek::END, Seek::Before)
        };
        self.fetch(client, seek, Goal::Find { is_forwards })
    }

    pub fn scroll(&mut self, client: &Client, up: isize) -> Result<()> {
        let was_at_the_end = self.is_at_the_end();
        let left = self.scrollback.scroll(up);
        let is_following = matches!(self.pending, Some((_, Goal::Follow)));
        match self.scrollback.lines.front() {
            Some(&(first, _)) if left > 0 && self.has_earlier => {
                self.fetch(client, Seek::Before(first), Goal::Earlier(left))
            }
            // What has come while it held still is read from where it stopped.
            _ if self.scrollback.below == 0 && !was_at_the_end => {
                self.fetch(client, Seek::From(self.next), Goal::Later(left))
            }
            _ => {
                self.pending
                    .take_if(|_| is_following && self.scrollback.below > 0);
                Ok(())
            }
        }
    }

    /// Takes in the page that has arrived. Returns what there is to say about that.
    pub fn take_in(&mut self, client: &Client) -> Result<Option<&'static str>> {
        let Some((mut feed, goal)) = self.pending.take() else {
            return Ok(None);
        };
        let mut page = feed.take()?;
        let lines = std::mem::take(&mut page.lines);
        match goal {
            Goal::Find { is_forwards } => {
                let mut matches = lines.iter().filter(|line| line.is_a_match());
                let Some(found) = (if is_forwards {
                    matches.next()
                } else {
                    matches.next_back()
                }) else {
                    return Ok(Some("There is no further match."));
                };
                (self.match_at, self.read.only_matches) = (Some(found.position), false);
                return self
                    .fetch(client, Seek::From(found.position), Goal::Show)
                    .map(|()| None);
            }
            Goal::Earlier(_) => self.prepend(lines, &page),
            Goal::Later(_) => self.append(lines, &page, true),
            Goal::Follow | Goal::Start | Goal::Show => {
                if goal != Goal::Follow || !page.is_contiguous {
                    self.scrollback.lines.clear();
                    self.has_earlier = page.has_earlier;
                }
                self.append(lines, &page, goal != Goal::Follow);
            }
        }
        let has_ended = self.facts.insert(page).has_ended;
        let height = self.scrollback.size.height as isize;
        match goal {
            Goal::Follow => self.pending = (!has_ended).then_some((feed, goal)),
            Goal::Earlier(up) | Goal::Later(up) => drop(self.scrollback.scroll(up)),
            Goal::Start | Goal::Find { .. } => drop(self.scrollback.scroll(isize::MAX)),
            Goal::Show => {
                // This brings the match to the middle of the pane.
                let up = (self.scrollback.rows_from(0).cast_signed() - height / 2).max(0);
                self.scrollback.below = 0;
                self.fetch(
                    client,
                    Seek::Before(self.match_at.unwrap_or(0)),
                    Goal::Earlier(up),
                )?;
            }
        }
        if self.pending.is_none() && self.is_at_the_end() && !has_ended {
            self.fetch(client, Seek::KeepUp(self.next), Goal::Follow)?;
        }
        Ok(None)
    }

    fn fetch(&mut self, client: &Client, seek: Seek, goal: Goal) -> Result<()> {
        let first = ReadPage {
            seek,
            only_matches: self.read.only_matches || matches!(goal, Goal::Find { .. }),
            ..self.read.clone()
        };
        let feed = if goal == Goal::Follow {
            Feed::start(client, first, |last, page| {
                (!page.has_ended).then_some(ReadPage {
                    seek: Seek::KeepUp(page.next),
                    waits_beyond: Some(page.end),
                    ..last
                })
            })
        } else {
            Feed::start(client, first, |_, _| None)
        };
        self.pending = Some((feed?, goal));
        Ok(())
    }

    fn append(&mut self, lines: Vec<NumberedLine>, page: &LogPage, holds_still: bool) {
        let (next, before) = (self.next, self.scrollback.rows_from(0));
        self.scrollback
            .lines
            .retain(|&(position, _)| position < next);
        let mut rows = self.dress(lines, page);
        if let Some(screen) = &page.screen {
            self.scrollback.lines.clear();
            rows = screen
                .iter()
                .map(|line| (page.next, line.clone()))
                .collect();
        }
        self.scrollback.lines.extend(rows);
        if holds_still {
            self.scrollback.below =
                (self.scrollback.below + self.scrollback.rows_from(0)).saturating_sub(before);
        }
        let excess = self.scrollback.lines.len().saturating_sub(MAX_LINES);
        self.scrollback.lines.drain(..excess);
        (self.next, self.has_later) = (page.next, page.has_later);
        self.has_earlier |= excess > 0;
    }

    fn prepend(&mut self, lines: Vec<NumberedLine>, page: &LogPage) {
        for line in self.dress(lines, page).into_iter().rev() {
            self.scrollback.lines.push_front(line);
        }
        self.has_earlier = page.has_earlier;
        if let Some(&(position, _)) = self.scrollback.lines.get(MAX_LINES) {
            self.scrollback.below = self
                .scrollback
                .below
                .saturating_sub(self.scrollback.rows_from(MAX_LINES));
            self.scrollback.lines.truncate(MAX_LINES);
            (self.next, self.has_later) = (position, true);
        }
    }

    /// Adds the numbers that a search shows, and a remark wherever lines are left out.
    fn dress(
        &self,
        lines: Vec<NumberedLine>,
        page: &LogPage,
    ) -> Vec<(u64, mw_protocol::board::Line)> {
        let (mut dressed, mut last_number) = (Vec::new(), None);
        for mut line in lines {
            let is_after_a_gap = last_number
                .replace(line.number)
                .is_some_and(|last| last + 1 < line.number);
            if line.follows_the_cut {
                dressed.push((
                    line.position,
                    vec![faint(format!(
                        "… {} were cut here",
                        words::size(page.cut_bytes)
                    ))],
                ));
            } else if is_after_a_gap {
                dressed.push((line.position, vec![faint("     ⋮".to_owned())]));
            }
            if self.read.search.is_some() {
                line.runs.insert(0, faint(format!("{:>6} ", line.number)));
            }
            dressed.push((line.position, line.runs));
        }
        dressed
    }
}
