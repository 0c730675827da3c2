//! Going back: to earlier prompts with Up, and to earlier calls with Ctrl+O.

use mw_client::print::Style;
use mw_protocol::agent::{Event, History, PastPrompts, TranscriptEntry};
use mw_protocol::{Error, Result};

use super::View;
use crate::transcript::{self, Transcript};

/// The input row's history.
#[derive(Default)]
pub struct Recall {
    /// What this view has sent or run, the oldest first.
    pub typed: Vec<String>,
    /// While the user goes through it: the row's own text and then the past, and which of them is shown.
    browsing: Option<(Vec<String>, usize)>,
}

impl Recall {
    /// The next Up begins again from the newest.
    pub fn settle(&mut self) {
        self.browsing = None;
    }
}

impl View<'_> {
    /// Puts the prompt before or after the one that is shown into the row.
    pub(super) fn browse(&mut self, is_back: bool) -> Result<()> {
        let (lines, shown) = match &mut self.recall.browsing {
            Some(browsing) => browsing,
            None if !is_back => return Ok(()),
            unopened @ None => {
                let mut lines = vec![self.row.text().to_owned()];
                for line in self
                    .recall
                    .typed
                    .iter()
                    .rev()
                    .cloned()
                    .chain(self.client.call(&PastPrompts {})?)
                {
                    if !lines.contains(&line) {
                        lines.push(line);
                    }
                }
                unopened.insert((lines, 0))
            }
        };
        lines[*shown] = self.row.take();
        *shown = if is_back {
            (*shown + 1).min(lines.len() - 1)
        } else {
            shown.saturating_sub(1)
        };
        self.row.insert(&lines[*shown]);
        Ok(())
    }

    /// Prints the last call's whole result, or the last whole reasoning. Each further use goes back by one.
    pub(super) fn expand(&mut self) -> Result<()> {
        let entries = self.client.call(&History {})?;
        let has_more = |entry: &TranscriptEntry| match &entry.event {
            Event::Result(result) => result.plan.is_none(),
            Event::Reply(reply) => transcript::reasoning(reply).is_some(),
            _ => false,
        };
        let is_next = |entry: &TranscriptEntry| {
            self.expanded.is_none_or(|last| entry.id < last) && has_more(entry)
        };
        let index = entries
            .iter()
            .rposition(is_next)
            .ok_or_else(|| Error::conflict("there is no earlier call to show"))?;
        self.expanded = Some(entries[index].id);
        let call = entries[..index]
            .iter()
            .rfind(|entry| matches!(entry.event, Event::Call { .. }));
        let call = call.filter(|_| matches!(entries[index].event, Event::Result(_)));
        let is_running = self
            .live_status
            .as_ref()
            .is_some_and(|status| status.call.is_some());
        self.say(
            Style::Cyan,
            if is_running {
                "From earlier, in full. The running call can be shown once it has ended:"
            } else {
                "In full:"
            },
        );
        let mut in_full = Transcript::new(true);
        for line in call
            .into_iter()
            .chain([&entries[index]])
            .flat_map(|entry| in_full.lines(&entry.event))
        {
            self.print(&line);
        }
        Ok(())
    }
}
