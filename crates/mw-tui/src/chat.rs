//! The turn view: a conversation as it happens, printed below the shell's prompt, over an input row.

mod canvas;
mod commands;
mod completion;
mod controls;
mod live;
mod markdown;
mod recall;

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
pub use self::commands::is_a_command;
use self::controls::{Confirmation, Typing};
use self::markdown::Markdown;
use self::recall::Recall;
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

/// What a view begins with.
pub enum Start {
    /// It shows this turn until the conversation is idle again.
    Turn(Asked),
    /// It follows the conversation until the user leaves.
    Follow,
    /// It runs a line such as `/model`, and closes once that is done.
    Command(String),
}

/// Shows a conversation. Each prompt from the input row is sent like `template`. Returns the exit status.
pub fn show(client: &mut Client, terminal: File, start: Start, template: Ask) -> Outcome<u8> {
    let (asked, command) = match start {
        Start::Turn(asked) => (Some(asked), None),
        Start::Follow => (None, None),
        Start::Command(line) => (None, Some(line)),
    };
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
        template,
        closes_when_idle: asked.is_some() || command.is_some(),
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
        status: 0,
        is_interrupting: false,
        recall: Recall::default(),
        choices: Vec::new(),
        expanded: None,
        plan_step: None,
        has_shown_reasoning: false,
    };
    let status = view.run(&signals, command);
    view.sign_off();
    Ok(status?)
}

struct View<'a> {
    client: &'a mut Client,
    canvas: Canvas,
    template: Ask,
    closes_when_idle: bool,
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
    /// The exit status, by how its last own turn has ended.
    status: u8,
    /// The user has pressed Ctrl+C in this turn.
    is_interrupting: bool,
    recall: Recall,
    /// What Tab could not choose among.
    choices: Vec<String>,
    /// The entry that Ctrl+O has shown last.
    expanded: Option<EntryId>,
    /// The step of its plan that the model is at.
    plan_step: Option<String>,
    /// For the reply that is being streamed.
    has_shown_reasoning: bool,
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
    /// Another conversation has taken the place of this one.
    BeginAnew,
}

impl View<'_> {
    fn run(&mut self, signals: &Signals, command: Option<String>) -> Result<u8> {
        let mut first = None;
        if let Some((name, argument)) = command.as_deref().and_then(commands::parse) {
            first = self.command(name, argument)?;
            if first.is_none() && self.own_turns.is_empty() {
                return Ok(0);
            }
        }
        loop {
            match first.take().map_or_else(|| self.attend(signals), Ok)? {
                Departure::Close(status) => return Ok(status),
                Departure::BeginAnew => {
                    self.finish_reply();
                    self.own_turns.clear();
                    (
                        self.bookmark,
                        self.live_status,
                        self.question,
                        self.plan_step,
                    ) = (None, None, None, None);
                    (self.closes_when_idle, self.transcript) =
                        (command.is_some(), Transcript::default());
                }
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
                && self.closes_when_idle
                && self.own_turns.is_empty()
                && self.row.is_empty()
                && self.confirmation.is_none()
                && self.typing.is_none()
            {
                return Ok(Departure::Close(self.status));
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
                return Ok(Departure::Close(self.status));
            }
        }
    }

    /// Returns whether the conversation has closed.
    fn take_in(&mut self, news: News) -> bool {
        for entry in &news.entries {
            self.show_entry(entry);
        }
        if let Some(reasoning) = news
            .live_status
            .reasoning
            .as_ref()
            .filter(|_| !news.text.is_empty())
        {
            self.show_reasoning(&reasoning.start);
        }
        self.stream(&news.text);
        if self.question.as_ref().map(|(id, _)| *id) != news.open_question {
            self.question = news.entries.iter().find_map(|entry| match &entry.event {
                Event::Question(question) if Some(entry.id) == news.open_question => {
                    Some((entry.id, question.clone()))
                }
                _ => None,
            });
            // The question has gone from under a sentence, which is kept. A secret is not.
            let typed = self.answer.take();
            if self.typing.is_none() && typed.contains(' ') {
                self.row.insert(&typed);
            }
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
            if let Some(reasoning) = transcript::reasoning(reply) {
                self.show_reasoning(&reasoning);
            }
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
        let mut lines = self.transcript.lines(&entry.event);
        match &entry.event {
            Event::Prompt {
                queued_as: Some(queued),
                ..
            } => {
                for own in self.own_turns.iter_mut().filter(|own| *own == queued) {
                    *own = entry.turn.unwrap_or(*queued);
                }
                self.make_way(Printed::Gap);
            }
            Event::Prompt { attachments, .. } if entry.turn == self.first_turn => {
                lines.drain(..lines.len() - attachments.len());
            }
            Event::Prompt { .. } | Event::Wake { .. } => self.make_way(Printed::Gap),
            Event::Result(result) => {
                self.expanded = None;
                if let Some(plan) = &result.plan {
                    self.plan_step = transcript::current_step(plan);
                }
            }
            Event::End { outcome, .. } => {
                let was_interrupted = std::mem::take(&mut self.is_interrupting)
                    && *outcome == TurnOutcome::Interrupted;
                self.plan_step = None;
                if self
                    .own_turns
                    .extract_if(.., |own| Some(*own) == entry.turn)
                    .count()
                    > 0
                {
                    self.status = if was_interrupted {
                        130
                    } else {
                        (*outcome != TurnOutcome::Done).into()
                    };
                }
            }
            _ => {}
        }
        for line in lines {
            self.print(&line);
        }
    }

    /// Prints the gist of a reply's reasoning, once, before its words.
    fn show_reasoning(&mut self, reasoning: &str) {
        if !std::mem::replace(&mut self.has_shown_reasoning, true) && self.streamed.is_empty() {
            self.print(&transcript::gist_of_reasoning(reasoning));
        }
    }

    /// Whether a turn runs, or one that this view has asked for is about to.
    fn is_working(&self) -> bool {
        self.live_status
            .as_ref()
            .map_or(!self.own_turns.is_empty(), |live_status| {
                live_status.turn.is_some()
            })
    }

    fn stream(&mut self, text: &str) {
        self.streamed += text;
        let lines = self.markdown.push(text, self.prose_columns());
        self.print_words(lines);
    }

    fn finish_reply(&mut self) {
        self.streamed.clear();
        self.has_shown_reasoning = false;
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
