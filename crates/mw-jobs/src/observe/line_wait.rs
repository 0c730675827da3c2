//! Waiting for a line of a job's output, and passing over one that is no news to the waiter.

use jiff::Timestamp;
use mw_protocol::request::{self, Grep, Range, ReadOptions};
use mw_protocol::{ConversationId, HumanDuration, Result, words};
use mw_store::{Showing, Store};

use super::output::Output;
use super::readiness::Finding;
use crate::table::Tracked;

const MAX_LINE_CHARS: usize = 1000;

/// Which earlier lines do not end a wait.
#[derive(Clone, Debug)]
pub enum Skip {
    Nothing,
    /// None, since the job was started for this wait and so has no earlier lines.
    NewJob,
    /// Those that this conversation's model has been shown.
    Shown(ConversationId),
    /// Those before a position, which is given for each of the wait's jobs.
    Before(Vec<u64>),
}

/// A wait for one line of one job.
pub struct LineWait<'a> {
    pub output: &'a Output,
    pub store: &'a Store,
    pub job: &'a Tracked,
    /// The job's place among those of its wait.
    pub index: usize,
    pub pattern: &'a str,
    pub skip: &'a Skip,
}

impl LineWait<'_> {
    /// Returns the line that matches, or none if the job ends first.
    pub async fn run(&self, finding: &Finding) -> Result<Option<String>> {
        let mut has_waited = false;
        loop {
            // The search begins before the log is read, so that no line falls between the two.
            let search = self
                .output
                .runner
                .look_for_line(self.job, self.pattern)
                .await?;
            let (last, read) = self.last_match(Range::Tail(1)).await?;
            if let Some(last) = &last {
                let known = self.showing(last)?;
                let new = match known {
                    None => Some(last.clone()),
                    Some(known) => self.match_after(known.position.min(read.cursor)).await?,
                };
                if let Some(line) = new {
                    let may_be_stale =
                        !has_waited && matches!(self.skip, Skip::Nothing | Skip::Shown(_));
                    *finding.lock() = may_be_stale
                        .then(|| "that line was printed before this wait began".to_owned());
                    return Ok(Some(line + "\n"));
                }
                *finding.lock() =
                    Some(passed_over(last, known, self.skip, self.output.clock.now()));
            }
            match search.found().await? {
                // A line that is unfinished is offered too, and that may be the old one. The log will tell.
                Some(line) if Some(&line) == last.as_ref() => {
                    self.output.until_more(self.job, read.cursor).await;
                }
                Some(line) => {
                    *finding.lock() = None;
                    return Ok(Some(line + "\n"));
                }
                None if read.job.has_ended() => return Ok(None),
                None => {}
            }
            has_waited = true;
        }
    }

    /// The last match that is new since a position. The end of a line that was unfinished there is not new.
    async fn match_after(&self, position: u64) -> Result<Option<String>> {
        let raw = ReadOptions {
            raw: true,
            ..ReadOptions::default()
        };
        let since = self
            .output
            .read_now(self.job, Range::Since(position), &raw)
            .await?
            .text;
        let Some(start) = since
            .as_bytes()
            .iter()
            .position(|byte| !b"\r\n".contains(byte))
        else {
            return Ok(None);
        };
        Ok(self
            .last_match(Range::Since(position + start as u64))
            .await?
            .0)
    }

    async fn last_match(&self, range: Range) -> Result<(Option<String>, request::Output)> {
        let grep = Some(Grep {
            pattern: self.pattern.to_owned(),
            context: 0,
        });
        let options = ReadOptions {
            grep,
            ..ReadOptions::default()
        };
        let (found, text) = self.output.read_ends(self.job, range, &options).await?;
        let last = text
            .as_str()
            .lines()
            .next_back()
            .map(|line| words::shorten(line, MAX_LINE_CHARS));
        Ok((last, found))
    }

    /// Up to where a line with this text is to be skipped.
    fn showing(&self, line: &str) -> Result<Option<Showing>> {
        match self.skip {
            Skip::Nothing | Skip::NewJob => Ok(None),
            Skip::Shown(conversation) => self
                .store
                .read(|db| db.last_showing(self.job.id(), *conversation, line)),
            Skip::Before(positions) => Ok(positions
                .get(self.index)
                .map(|&position| Showing { position, at: None })),
        }
    }
}

fn passed_over(line: &str, known: Option<Showing>, skip: &Skip, now: Timestamp) -> String {
    let line = words::quoted(line);
    if !matches!(skip, Skip::Shown(_)) {
        return format!("the last match is from before this wait: {line}");
    }
    let age = known
        .and_then(|showing| showing.at)
        .map_or(String::new(), |at| {
            format!(
                ", {} before this wait began",
                HumanDuration::between(at, now).rough()
            )
        });
    format!(
        "the last match is a line that you were shown already{age}: {line}. Set `new` to false to accept it"
    )
}
