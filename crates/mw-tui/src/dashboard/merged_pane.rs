//! The lines of all jobs of the selected workspace, in the order of their times.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use jiff::tz::TimeZone;
use mw_client::{Client, Feed};
use mw_protocol::board::{Colour, Pen, Run};
use mw_protocol::request::{LinePage, ReadLines};
use mw_protocol::{Result, WorkId, words};

use super::scrollback::{Scrollback, faint};
use crate::table::fit;

const MAX_LINES: usize = 5000;
const MAX_LINE_CHARS: usize = 2000;
const LABEL_COLUMNS: usize = 10;

pub struct MergedPane {
    pub scrollback: Scrollback,
    pub has_arrived: bool,
    names: HashMap<WorkId, String>,
    feed: Option<Feed<LinePage>>,
}

impl MergedPane {
    /// With a search, it shows only the lines that match.
    pub fn open(client: &Client, workspace: &str, search: &str) -> Result<Self> {
        let pattern = (!search.is_empty())
            .then(|| mw_text::literal(search))
            .transpose()?;
        let first =
            ReadLines::for_a_viewer(workspace.to_owned(), pattern.map(|regex| regex.to_string()));
        let feed = Feed::start(client, first, |last, page| {
            page.next.clone().map(|next| ReadLines {
                bookmark: Some(next),
                ..last
            })
        })?;
        Ok(Self {
            scrollback: Scrollback::default(),
            has_arrived: false,
            names: HashMap::new(),
            feed: Some(feed),
        })
    }

    /// While it is scrolled up it takes nothing, and later goes on from there.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.feed
            .as_ref()
            .filter(|_| self.scrollback.below == 0)
            .map(Feed::as_fd)
    }

    /// Whether nothing more will come, since nothing ran when it was last asked.
    pub fn is_over(&self) -> bool {
        self.feed.is_none()
    }

    pub fn take_in(&mut self) -> Result<()> {
        let Some(mut feed) = self.feed.take() else {
            return Ok(());
        };
        let (page, zone, lines) = (feed.take()?, TimeZone::system(), &mut self.scrollback.lines);
        lines.extend(
            page.warnings
                .iter()
                .map(|warning| (0, vec![faint(words::one_line(warning))])),
        );
        self.names.extend(
            page.jobs
                .into_iter()
                .filter_map(|job| Some((job.id, job.name?))),
        );
        for line in page.lines {
            let Some(id) = line.job.job() else { continue };
            let name = self.names.get(&line.job).map(String::as_str);
            let label = fit(
                &name.map_or_else(|| id.to_string(), words::one_line),
                LABEL_COLUMNS,
            );
            let time = line
                .at
                .map(|at| zone.to_datetime(at).strftime("%H:%M:%S").to_string());
            // Red is left for errors.
            let foreground = Some(Colour::Indexed(2 + (id.0 % 5) as u8));
            let runs = vec![
                faint(format!("{:9}", time.unwrap_or_default())),
                Run {
                    text: format!("{label:LABEL_COLUMNS$} "),
                    pen: Pen {
                        foreground,
                        ..Pen::default()
                    },
                },
                Run {
                    text: words::one_line(
                        &words::shorten(&line.text, MAX_LINE_CHARS).replace('\t', "    "),
                    ),
                    pen: Pen::default(),
                },
            ];
            lines.push_back((0, runs));
        }
        lines.drain(..lines.len().saturating_sub(MAX_LINES));
        (self.has_arrived, self.feed) = (true, page.next.map(|_| feed));
        Ok(())
    }
}
