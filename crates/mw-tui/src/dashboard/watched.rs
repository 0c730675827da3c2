//! The selected job's output and use of the machine, as far as they have arrived.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};

use mw_client::Client;
use mw_client::Feed;
use mw_protocol::board::{AwaitLines, Line, Lines, Measure, Pen, Run, Usage};
use mw_protocol::{Result, WorkId, words};
use ratatui::layout::Rect;

use super::draw::wrapped;

const MAX_LINES: usize = 10_000;
const MAX_SAMPLES: usize = 120;

pub struct Watched {
    pub job: WorkId,
    finished: VecDeque<Line>,
    unfinished: Vec<Line>,
    is_a_search: bool,
    pub has_arrived: bool,
    /// How many rows lie below the view. Above zero, the output holds still.
    pub scrolled: usize,
    pub samples: VecDeque<Usage>,
    lines: Option<Feed<Lines>>,
    usage: Option<Feed<Usage>>,
}

impl Watched {
    pub fn start(client: &Client, job: WorkId, search: &str) -> Result<Self> {
        let first = AwaitLines {
            job,
            after: None,
            search: Some(search.to_owned()),
        };
        Ok(Self {
            job,
            finished: VecDeque::new(),
            unfinished: Vec::new(),
            is_a_search: !search.is_empty(),
            has_arrived: false,
            scrolled: 0,
            samples: VecDeque::new(),
            lines: Some(Feed::start(client, first, |last, lines| {
                (!lines.is_last).then_some(AwaitLines {
                    after: Some(lines.next),
                    ..last
                })
            })?),
            usage: Some(Feed::start(
                client,
                Measure { job, quickly: true },
                |last, usage| {
                    (!usage.is_last).then_some(Measure {
                        quickly: false,
                        ..last
                    })
                },
            )?),
        })
    }

    /// What to wait on, for lines and for usage.
    pub fn sources(&self) -> (Option<BorrowedFd<'_>>, Option<BorrowedFd<'_>>) {
        (
            self.lines
                .as_ref()
                .filter(|_| self.scrolled == 0)
                .map(Feed::as_fd),
            self.usage.as_ref().map(Feed::as_fd),
        )
    }

    pub fn take_in(&mut self, has_lines: bool, has_usage: bool) -> Result<()> {
        if let Some(mut feed) = self.usage.take_if(|_| has_usage) {
            let usage = feed.take()?;
            self.usage = (!usage.is_last).then_some(feed);
            self.samples.push_back(usage);
            self.samples
                .drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
        }
        if let Some(mut feed) = self.lines.take_if(|_| has_lines) {
            let lines = feed.take()?;
            let remark = |text| {
                vec![Run {
                    text,
                    pen: Pen {
                        dim: true,
                        italic: true,
                        ..Pen::default()
                    },
                }]
            };
            let skipped = (lines.skipped_bytes > 0).then(|| {
                if self.is_a_search {
                    return remark("… older matches are not shown".to_owned());
                }
                remark(format!(
                    "… {} are not shown; / searches all of the log",
                    words::size(lines.skipped_bytes)
                ))
            });
            self.finished
                .extend(skipped.into_iter().chain(lines.finished));
            self.finished
                .drain(..self.finished.len().saturating_sub(MAX_LINES));
            (self.unfinished, self.has_arrived, self.lines) =
                (lines.unfinished, true, (!lines.is_last).then_some(feed));
        }
        Ok(())
    }

    pub fn lines(&self) -> impl DoubleEndedIterator<Item = &Line> {
        self.finished.iter().chain(&self.unfinished)
    }

    pub fn scroll(&mut self, up: isize, view: Rect) {
        let rows: usize = self
            .lines()
            .map(|line| wrapped(line, view.width.into()).len())
            .sum();
        let most = rows.saturating_sub(view.height.into());
        self.scrolled = self.scrolled.saturating_add_signed(up).min(most);
    }
}
