//! Reading a log in pages, for someone who scrolls through it.

use std::io;
use std::time::Duration;

use mw_protocol::board::Pen;
use mw_protocol::log_page::{Growth, LogPage, ReadPage};
use mw_protocol::{Context, Result, WorkId};
use mw_text::log::{self, Sought};

use super::output::{Output, search_for};
use crate::files::if_present;
use crate::requester::Requester;
use crate::table::Tracked;
use crate::waiting::in_bulk;

/// Each search reads the whole log, so one that follows a job is not repeated sooner.
const SEARCH_PAUSE: Duration = Duration::from_millis(500);

impl Output {
    /// One page of a job's log.
    pub async fn page(&self, requester: &Requester, read: ReadPage) -> Result<LogPage> {
        let ReadPage {
            job,
            seek,
            search,
            only_matches,
            waits_beyond,
        } = read;
        let regex = search_for(search.as_deref())?;
        let only_matches = only_matches && regex.is_some();
        let job = self.table.find(requester, &job.into())?;
        job.started().await;
        if let Some(end) = waits_beyond {
            self.until_next_frame(&job, end).await;
            if only_matches {
                tokio::time::sleep(SEARCH_PAUSE).await;
            }
        }
        // The state is taken before the text, so that "ended" implies that the text is whole.
        let has_ended = job.has_ended();
        let Some(log) = self.kept_log(&job).await? else {
            return Ok(LogPage {
                has_ended,
                cut_bytes: job.view().output_bytes,
                matches: only_matches.then_some(0),
                ..LogPage::default()
            });
        };
        let read = move || {
            let sought = regex.as_ref().map(|regex| Sought {
                regex,
                only_matches,
            });
            log::page(&log, seek, sought, has_ended)
        };
        let mut page = in_bulk(read).await.cannot("read the log")?;
        // A host that is out of reach has no screen to give, and its log is still worth showing.
        if !page.has_later
            && !only_matches
            && let Ok(Some(screen)) = self.runner.screen(&job).await
        {
            let paint = |row: &str| mw_text::paint(row.as_bytes(), &mut Pen::default(), None);
            page.screen = Some(screen.text.lines().map(paint).collect());
        }
        Ok(page)
    }

    /// How far a job's log has got, once that is beyond a position or the job has ended.
    pub async fn growth(
        &self,
        requester: &Requester,
        job: WorkId,
        beyond: Option<u64>,
    ) -> Result<Growth> {
        let job = self.table.find(requester, &job.into())?;
        if let Some(end) = beyond {
            self.until_next_frame(&job, end).await;
        }
        let view = job.view();
        Ok(Growth {
            end: view.output_bytes.max(beyond.unwrap_or(0)),
            has_ended: view.has_ended(),
        })
    }

    /// A job's log as its file has it, in pieces.
    pub async fn download(
        &self,
        requester: &Requester,
        job: WorkId,
    ) -> Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
        let job = self.table.find(requester, &job.into())?;
        job.started().await;
        Ok(self
            .kept_log(&job)
            .await?
            .into_iter()
            .flat_map(log::Reader::into_pieces))
    }

    /// None if the job has not run yet, or its log has been deleted.
    async fn kept_log(&self, job: &Tracked) -> Result<Option<log::Reader>> {
        if_present(self.open(job).await).cannot("read the log")
    }
}
