//! A conversation as plain text or JSON, for pipes and scripts. The model's words go to stdout, and
//! everything around them to stderr.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;

use mw_client::Client;
use mw_client::Feed;
use mw_client::print::{self, Outcome};
use mw_protocol::agent::{
    Bookmark, Event, Follow, GiveAnswer, MarkSeen, News, Outcome as TurnOutcome, Question,
    TranscriptEntry, Viewer,
};
use mw_protocol::{Context, EntryId, Result, TurnId, words};
use mw_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use rustix::termios::{QueueSelector, tcflush};
use serde_json::json;

use crate::answers;
use crate::transcript::{self, Transcript};

/// Returns the exit status. Questions are answered at `terminal`.
pub fn show(
    client: &mut Client,
    json: bool,
    terminal: Option<File>,
    from: Option<Bookmark>,
    until: Until,
) -> Outcome<u8> {
    let viewer = if terminal.is_some() {
        Viewer::Reader
    } else {
        Viewer::Script
    };
    let mut view = View {
        client,
        json,
        terminal,
        until,
        transcript: Transcript::default(),
        streamed: String::new(),
        question: None,
        has_failed: false,
        is_unheard: false,
    };
    view.follow(Follow { from, viewer })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    End(TurnId),
    /// The conversation, begun with this turn, has closed.
    Settled(TurnId),
    Closed,
}

struct View<'a> {
    client: &'a mut Client,
    json: bool,
    transcript: Transcript,
    /// Where questions are answered.
    terminal: Option<File>,
    until: Until,
    /// What has been printed of the reply that is being streamed.
    streamed: String,
    question: Option<(EntryId, Question)>,
    has_failed: bool,
    /// A notice waits for a wake turn that may not start.
    is_unheard: bool,
}

impl View<'_> {
    fn follow(&mut self, follow: Follow) -> Outcome<u8> {
        let interrupts = Signals::block(&[Signal::INT]).cannot("handle signals")?;
        let mut feed = Feed::of_conversation(self.client, follow)?;
        loop {
            let asking = self.terminal.as_ref().filter(|_| self.question.is_some());
            let watched = [
                Some(interrupts.as_fd()),
                Some(feed.as_fd()),
                asking.map(File::as_fd),
            ];
            let mut fds: Vec<PollFd> = watched
                .into_iter()
                .flatten()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            // If a signal interrupts the wait, the next round waits again.
            let _ = rustix::event::poll(&mut fds, None);
            match fds.iter().position(|fd| !fd.revents().is_empty()) {
                Some(0) => {
                    print::note(
                        "\nThe agent carries on. `mw ask` follows it, and `mw ask --interrupt` ends its turn.",
                    );
                    return Ok(130);
                }
                Some(1) if self.show(&feed.take()?)? => {
                    return Ok((self.has_failed
                        || (self.is_unheard && matches!(self.until, Until::Settled(_))))
                    .into());
                }
                Some(2) => self.read_answer()?,
                _ => {}
            }
        }
    }

    /// Returns whether there is no more to wait for.
    fn show(&mut self, news: &News) -> Outcome<bool> {
        for entry in &news.entries {
            if let (
                Event::Prompt {
                    queued_as: Some(queued),
                    ..
                },
                Some(joined),
            ) = (&entry.event, entry.turn)
                && self.until == Until::End(*queued)
            {
                self.until = Until::End(joined);
            }
        }
        let is_last = |entry: &TranscriptEntry| {
            matches!(entry.event, Event::End { .. })
                && entry.turn.map(Until::End) == Some(self.until)
        };
        let shown = news
            .entries
            .iter()
            .position(is_last)
            .map(|last| &news.entries[..=last]);
        let entries = shown.unwrap_or(&news.entries);
        entries
            .iter()
            .try_for_each(|entry| self.show_entry(entry))?;
        if let Some(last) = entries.last().filter(|_| {
            entries.iter().any(|entry| {
                matches!(
                    entry.event,
                    Event::End { .. } | Event::Note { .. } | Event::Job { .. }
                )
            })
        }) {
            // At worst the user is told again.
            let _ = self.client.call(&MarkSeen {
                to: Bookmark {
                    after: last.id,
                    ..news.next
                },
            });
        }
        if shown.is_some() {
            return Ok(true);
        }
        self.stream(&news.text)?;
        let asked = entries
            .iter()
            .find(|entry| Some(entry.id) == news.open_question);
        if let Some(TranscriptEntry {
            id,
            event: Event::Question(question),
            ..
        }) = asked
        {
            self.question = Some((*id, question.clone()));
            self.offer_answers();
        }
        Ok(news.is_closed)
    }

    fn show_entry(&mut self, entry: &TranscriptEntry) -> Outcome {
        if let Event::Reply(reply) = &entry.event {
            let rest = reply
                .text
                .strip_prefix(&self.streamed)
                .unwrap_or(&reply.text)
                .to_owned();
            self.stream(&rest)?;
        }

        if !transcript::is_aside(entry)
            && std::mem::take(&mut self.streamed).ends_with(|last| last != '\n')
            && !self.json
        {
            print::line("")?;
        }
        let is_own = entry.turn.is_some_and(
            |turn| matches!(self.until, Until::End(own) | Until::Settled(own) if own == turn),
        );
        match &entry.event {
            Event::End { outcome, .. } if is_own || matches!(self.until, Until::Settled(_)) => {
                self.has_failed |= *outcome != TurnOutcome::Done;
            }
            Event::Note { .. } if entry.turn.is_none() => self.is_unheard = true,
            Event::Notices { .. } => self.is_unheard = false,
            Event::Answer { .. } if self.question.take().is_some() && self.terminal.is_some() => {
                print::note("");
            }
            _ => {}
        }
        if self.json {
            print::json(entry)?;
        }
        let is_wanted = match entry.event {
            Event::Question(_) => !self.json || self.terminal.is_some(),
            Event::Prompt { .. } if is_own => false,
            _ => !self.json,
        };
        if is_wanted {
            self.transcript
                .lines(&entry.event)
                .iter()
                .for_each(|line| print::styled_note(line.style, &line.text));
        }
        Ok(())
    }

    fn stream(&mut self, text: &str) -> Outcome {
        self.streamed += text;
        match text {
            "" => Ok(()),
            _ if self.json => print::json(&json!({"type": "text", "text": text})),
            _ => print::data(words::printable(text)),
        }
    }

    fn offer_answers(&mut self) {
        let (Some(terminal), Some((_, question))) = (&mut self.terminal, &self.question) else {
            return print::note(
                "  There is no terminal here to answer at. Unless someone follows with `mw ask`, the answer will be no.",
            );
        };
        // What was typed before the question was there is no answer to it.
        let _ = tcflush(&*terminal, QueueSelector::IFlush);
        // A terminal that takes no output has nobody at it.
        let _ = write!(terminal, "  {}: ", answers::choices(Some(question)));
    }

    fn read_answer(&mut self) -> Result<()> {
        let (Some(terminal), Some((question, asked))) = (&mut self.terminal, &self.question) else {
            return Ok(());
        };
        let mut line = [0; 4096];
        let length = terminal.read(&mut line).unwrap_or(0);
        let typed = if length == 0 {
            "no".into()
        } else {
            String::from_utf8_lossy(&line[..length])
        };
        let Some(answer) = answers::answer(&typed, asked.can_remember()) else {
            self.offer_answers();
            return Ok(());
        };
        self.client.call(&GiveAnswer {
            question: *question,
            answer,
        })?;
        self.question = None;
        Ok(())
    }
}
