//! The turn view: a conversation as it happens, printed below the shell's prompt, over an input row.

mod canvas;
mod controls;

mod live;
mod markdown;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mw_client::Client;
use mw_client::Feed;
use mw_client::print::{Outcome, Style};
use mw_protocol::agent::{
    Ask, Asked, Bookmark, Event, Follow, LiveStatus, MarkSeen, News, Outcome as TurnOutcome,
    Question, TranscriptEntry, Viewer,
};
use mw_protocol::{Context, EntryId, Error, Result, TurnId, words};
use mw_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use self::canvas::Canvas;
use self::controls::{Confirmation, Typing};
use self::markdown::Markdown;
use crate::dashboard;
use crate::input::keys::Keys;
use crate::input::row::Row;
use crate::table::fit;
use crate::transcript::{self, Excess, Line, Transcript};

/// Longer lines of prose are hard to read.
const MAX_PROSE_COLUMNS: usize = 110;
const TICK: Duration = Duration::from_millis(250);

/// Whether the view can be drawn here, and would be seen.
pub fn suits(terminal: &File) -> bool {
    io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
        && rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
}

/// Shows a turn until the conversation is idle again, or without one, until the user leaves.
/// `ask` makes the request for a prompt from the input row. Returns the exit status.
pub fn show(
    client: &mut Client,
    terminal: File,
    asked: Option<Asked>,
    ask: impl Fn(String) -> Ask + 'static,
) -> Outcome<u8> {
    let signals = [
        Signal::WINCH,
        Signal::CONT,
        Signal::INT,
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
    ];
    let signals = Signals::block(&signals).cannot("handle signals")?;
    let first_turn = asked.as_ref().map(|asked| asked.turn);
    let mut view = View {
        canvas: Canvas::open(terminal)?,
        client,
        ask: Box::new(ask),
        first_turn,
        own_turns: Vec::from_iter(first_turn),
        bookmark: asked.map(|asked| asked.from),
        live_status: None,
        since: Instant::now(),
        transcript: Transcript::default(),
        streamed: String::new(),
        markdown: Markdown::default(),
        last_printed: Printed::Gap,
        keys: Keys::default(),
        row: Row::default(),
        row_edited_at: None,
        answer: Row::default(),
        question: None,
        confirmation: None,
        typing: None,
        errands: Vec::new(),
        has_failed: false,
    };
    let status = view.run(&signals);
    view.sign_off();
    Ok(status?)
}

struct View<'a> {
    client: &'a mut Client,
    canvas: Canvas,
    ask: Box<dyn Fn(String) -> Ask>,
    /// The turn whose prompt stands above the view.
    first_turn: Option<TurnId>,
    /// Those that this view has asked for, and that have yet to end.
    own_turns: Vec<TurnId>,
    bookmark: Option<Bookmark>,
    /// None until the daemon knows that we are here.
    live_status: Option<LiveStatus>,
    /// When the agent began what it is doing now.
    since: Instant,
    transcript: Transcript,
    /// What has arrived of the reply that is being streamed.
    streamed: String,
    markdown: Markdown,
    last_printed: Printed,
    keys: Keys,
    row: Row,
    row_edited_at: Option<Instant>,
    /// What is typed for a question, a confirmation or a secret. The row keeps its own text meanwhile.
    answer: Row,
    question: Option<(EntryId, Question)>,
    confirmation: Option<Confirmation>,
    typing: Option<Typing>,
    /// Requests that take a while, and must not hold up the keys.
    errands: Vec<JoinHandle<()>>,
    has_failed: bool,
}

/// A blank line sets the model's words apart from everything else.
#[derive(Clone, Copy, PartialEq)]
enum Printed {
    Gap,
    Words,
    Events,
}

enum Departure {
    Close(u8),
    Suspend,
    Inspect,
}

impl View<'_> {
    fn run(&mut self, signals: &Signals) -> Result<u8> {
        loop {
            match self.attend(signals)? {
                Departure::Close(status) => return Ok(status),
                Departure::Inspect => {
                    self.canvas.leave();
                    if let status @ 1.. =
                        dashboard::inspect(self.client, self.canvas.terminal(), false)?
                    {
                        return Ok(status);
                    }
                    self.canvas.enter()?;
                }
                // With the feed gone, the daemon knows that nobody is here to answer.
                Departure::Suspend => {
                    self.canvas.leave();
                    // A process may always signal its own group.
                    let _ = rustix::process::kill_current_process_group(Signal::TSTP);
                    // `kill %1` continues us only so that we can end.
                    let mut pending = std::iter::from_fn(|| signals.take());
                    if let Some(signal) =
                        pending.find(|signal| ![Signal::CONT, Signal::WINCH].contains(signal))
                    {
                        return Ok(128 | signal.as_raw() as u8);
                    }
                    self.canvas.enter()?;
                }
            }
        }
    }

    fn attend(&mut self, signals: &Signals) -> Result<Departure> {
        let mut feed = Feed::of_conversation(
            self.client,
            Follow {
                from: self.bookmark,
                viewer: Viewer::Typist,
            },
        )?;
        loop {
            self.review_typing();
            let is_idle = self
                .live_status
                .as_ref()
                .is_some_and(|live_status| live_status.turn.is_none() && live_status.queued == 0);
            if is_idle
                && self.first_turn.is_some()
                && self.own_turns.is_empty()
                && self.row.is_empty()
                && self.confirmation.is_none()
                && self.typing.is_none()
            {
                return Ok(Departure::Close(self.has_failed.into()));
            }
            self.canvas.draw(self.live_area());
            let tick = Timespec::try_from(TICK).ok().filter(|_| !is_idle);
            let mut fds = [
                PollFd::new(signals, PollFlags::IN),
                PollFd::new(self.canvas.terminal(), PollFlags::IN),
                PollFd::new(&feed, PollFlags::IN),
            ];
            // If a signal interrupts the wait, the next round waits again.
            let _ = rustix::event::poll(&mut fds, tick.as_ref());
            let [_, has_keys, has_news] = fds.map(|fd| !fd.revents().is_empty());
            match signals.take() {
                Some(Signal::WINCH) => self.canvas.measure(),
                Some(Signal::CONT) => self.canvas.enter()?,
                Some(signal) => return Ok(Departure::Close(128 | signal.as_raw() as u8)),
                None => {}
            }
            // Keys first: they were typed at the frame that is showing.
            if has_keys && let Some(departure) = self.read_keys() {
                return Ok(departure);
            }
            if has_news && self.take_in(feed.take()?) {
                return Ok(Departure::Close(self.has_failed.into()));
            }
        }
    }

    /// Returns whether the conversation has closed.
    fn take_in(&mut self, news: News) -> bool {
        for entry in &news.entries {
            self.show_entry(entry);
        }
        self.stream(&news.text);
        if self.question.as_ref().map(|(id, _)| *id) != news.open_question {
            self.question = news.entries.iter().find_map(|entry| match &entry.event {
                Event::Question(question) if Some(entry.id) == news.open_question => {
                    Some((entry.id, question.clone()))
                }
                _ => None,
            });
            self.answer.take();
            self.confirmation = None;
        }
        if news
            .entries
            .iter()
            .any(|entry| matches!(entry.event, Event::End { .. }) || entry.turn.is_none())
        {
            // At worst the user is told again.
            let _ = self.client.call(&MarkSeen { to: news.next });
        }
        (self.bookmark, self.live_status) = (Some(news.next), Some(news.live_status));
        news.is_closed
    }

    fn show_entry(&mut self, entry: &TranscriptEntry) {
        if let Event::Reply(reply) = &entry.event {
            let rest = reply
                .text
                .strip_prefix(&self.streamed)
                .unwrap_or(&reply.text)
                .to_owned();
            self.stream(&rest);
        }
        if !transcript::is_aside(entry) {
            self.finish_reply();
            self.since = Instant::now();
        }
        match &entry.event {
            Event::Prompt { .. } if entry.turn == self.first_turn => return,
            Event::Prompt { .. } | Event::Wake { .. } => self.make_way(Printed::Gap),
            Event::End { outcome, .. }
                if self
                    .own_turns
                    .extract_if(.., |own| Some(*own) == entry.turn)
                    .count()
                    > 0 =>
            {
                self.has_failed = *outcome != TurnOutcome::Done;
            }
            _ => {}
        }
        for line in self.transcript.lines(&entry.event) {
            self.print(&line);
        }
    }

    fn stream(&mut self, text: &str) {
        self.streamed += text;
        let lines = self.markdown.push(text, self.prose_columns());
        self.print_words(lines);
    }

    fn finish_reply(&mut self) {
        self.streamed.clear();
        let lines = self.markdown.finish(self.prose_columns());
        self.print_words(lines);
    }

    fn print_words(&mut self, lines: Vec<String>) {
        for line in lines {
            if line.trim().is_empty() {
                self.make_way(Printed::Gap);
            } else {
                self.make_way(Printed::Words);
                self.canvas.print(&line);
            }
        }
    }

    fn make_way(&mut self, next: Printed) {
        if self.last_printed != next && self.last_printed != Printed::Gap {
            self.canvas.print("");
        }
        self.last_printed = next;
    }

    fn print(&mut self, line: &Line) {
        self.make_way(Printed::Events);
        self.lay_out(line)
            .iter()
            .for_each(|row| self.canvas.print(row));
    }

    fn lay_out(
        &self,
        Line {
            style,
            text,
            excess,
        }: &Line,
    ) -> Vec<String> {
        let rows = match excess {
            Excess::Wrap => crate::table::wrap(text, self.prose_columns(), "", "  "),
            Excess::Keep => vec![text.clone()],
            Excess::Cut => vec![fit(&text.replace('\t', "    "), self.prose_columns())],
        };
        rows.iter().map(|row| style.paint(row)).collect()
    }

    fn say(&mut self, style: Style, text: &str) {
        for line in words::printable(text).lines() {
            self.print(&Line {
                style,
                text: line.to_owned(),
                excess: Excess::Wrap,
            });
        }
    }

    fn complain(&mut self, error: &Error) {
        self.say(
            Style::Yellow,
            &format!("! {}", transcript::capitalised(&error.message)),
        );
        error
            .hint
            .iter()
            .for_each(|hint| self.say(Style::Dim, &format!("  {hint}")));
    }

    fn prose_columns(&self) -> usize {
        (self.canvas.columns - 1).min(MAX_PROSE_COLUMNS)
    }

    /// Says what goes on without the view.
    fn sign_off(mut self) {
        self.finish_reply();
        let live_status = self.live_status.take().unwrap_or_default();
        if live_status.turn.is_some() {
            self.say(
                Style::Dim,
                "The agent carries on. `,` or `mw ask` follows it.",
            );
        } else if !live_status.jobs.is_empty() {
            self.say(
                Style::Dim,
                &format!(
                    "{} running; see `,jobs`.",
                    words::count(live_status.jobs.len(), "job")
                ),
            );
        }
        drop(self.canvas);
        self.errands
            .into_iter()
            .for_each(|errand| drop(errand.join()));
    }
}
