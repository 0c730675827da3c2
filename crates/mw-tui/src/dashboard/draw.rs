//! One frame of the inspector.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_client::print;
use mw_protocol::dashboard::Card;
use mw_protocol::{JobView, words};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Padding, Paragraph, Wrap};

use super::listing::{Item, Order, Show};
use super::state::{Field, Inspector, Mode, Pane, USUAL_EXTENSION};
use super::{details, help, rows};
use crate::timeline::{self, HEAD_ROWS, Row};

/// From here on, the details stand beside the output.
const WIDE: u16 = 100;
const DETAILS_COLUMNS: u16 = 38;

impl Inspector<'_> {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let screen = frame.area();
        let [header, body, footer] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(screen);
        frame.render_widget(self.header(screen.width), header);
        frame.render_widget(self.footer(screen.width), footer);
        self.list_area = Rect::default();
        if let Mode::Helping(above) = &mut self.mode {
            let lines = help::lines(body.width.into());
            *above = lines.len().saturating_sub(body.height.into()).min(*above);
            frame.render_widget(Paragraph::new(lines).scroll((*above as u16, 0)), body);
        } else if self.timeline.is_some() {
            self.draw_timeline(frame, body);
        } else if self.listing.rows.is_empty() && self.selected.is_none() {
            let [_, middle] =
                Layout::vertical([Constraint::Fill(1), Constraint::Fill(2)]).areas(body);
            frame.render_widget(
                Paragraph::new(self.empty_state())
                    .centered()
                    .wrap(Wrap { trim: true }),
                middle,
            );
        } else {
            let height = self
                .listing
                .rows
                .len()
                .clamp(1, usize::from(body.height / 2).max(1));
            let [list, pane] =
                Layout::vertical([Constraint::Length(height as u16), Constraint::Fill(1)])
                    .areas(body);
            self.draw_list(frame, list);
            self.draw_pane(frame, pane);
        }
    }

    fn draw_list(&mut self, frame: &mut Frame, area: Rect) {
        let (items, height, selected) = (
            &self.listing.rows,
            usize::from(area.height).max(1),
            self.selected_index(),
        );
        self.list_area = area;
        self.first_listed = self.first_listed.min(items.len().saturating_sub(height));
        if let Some(index) = selected {
            // The row above is often the job's workspace.
            let first = (index + 1).saturating_sub(height);
            self.first_listed = self
                .first_listed
                .clamp(first, index.saturating_sub(1).max(first));
        }
        let visible = &items[self.first_listed..items.len().min(self.first_listed + height)];
        let rows = rows::of(&self.listing, visible, area.width.into(), Timestamp::now());
        let styled = |(index, row): (usize, Row)| {
            if Some(self.first_listed + index) == selected {
                Line::from_iter(row.into_iter().map(|(_, text)| text)).reversed()
            } else {
                line(row)
            }
        };
        let mut lines: Vec<Line> = rows.into_iter().enumerate().map(styled).collect();
        lines.extend(
            lines
                .is_empty()
                .then(|| Line::from("No job is listed.").dim()),
        );
        frame.render_widget(Paragraph::new(lines), area);
    }

    fn draw_pane(&mut self, frame: &mut Frame, area: Rect) {
        let block = Block::new()
            .borders(Borders::TOP)
            .border_style(Style::new().dim());
        let is_wide = area.width >= WIDE;
        let beside = Constraint::Length(if is_wide { DETAILS_COLUMNS } else { 0 });
        let [output, details] =
            Layout::horizontal([Constraint::Fill(1), beside]).areas(block.inner(area));
        self.pane_size = output.as_size();
        if let Some(scrollback) = self.pane.scrollback() {
            scrollback.size = output.as_size();
        }
        let title = format!("─ {} ", words::one_line(&self.title())).bold();
        frame.render_widget(
            block
                .title(Line::from(self.place()).right_aligned())
                .title(title),
            area,
        );
        if is_wide {
            let block = Block::new()
                .borders(Borders::LEFT)
                .border_style(Style::new().dim())
                .padding(Padding::left(1));
            frame.render_widget(
                Paragraph::new(self.facts(usize::from(DETAILS_COLUMNS) - 2)).block(block),
                details,
            );
        }
        let lines = if self.shows_details && !is_wide {
            self.facts(output.width.into())
        } else {
            self.output()
        };
        frame.render_widget(Paragraph::new(lines), output);
    }

    fn draw_timeline(&mut self, frame: &mut Frame, area: Rect) {
        let Some(pane) = &mut self.timeline else {
            return;
        };
        let Some(drawn) = &pane.timeline else { return };
        let passing: BTreeSet<_> = self.listing.passing().map(|job| job.id).collect();
        let mut rows = timeline::rows(drawn, area.width.into(), &TimeZone::system(), |bar| {
            passing.contains(&bar.job)
        });
        pane.above = pane.above.min(
            rows.len()
                .saturating_sub(usize::from(area.height).max(HEAD_ROWS)),
        );
        rows.drain(HEAD_ROWS..HEAD_ROWS + pane.above);
        rows.truncate(area.height.into());
        frame.render_widget(
            Paragraph::new(Vec::from_iter(rows.into_iter().map(line))),
            area,
        );
    }

    fn title(&self) -> String {
        match (&self.selected, self.selected_job()) {
            (_, Some(job)) => JobView::label_of(job.id.into(), job.name.as_deref()),
            (Some(Item::Job(id)), None) => format!("{id} has been removed"),
            (Some(Item::Workspace(path) | Item::More(path)), _) => self.listing.shortened(path),
            (Some(Item::Queue(name)), _) => format!("queue {name}"),
            (None, _) => String::new(),
        }
    }

    fn place(&self) -> Span<'static> {
        match (&self.pane, self.selected_index()) {
            (Pane::Log(log), _) if !log.is_at_the_end() => " paused; End follows ".yellow(),
            (Pane::Merged(merged), _) if merged.scrollback.below > 0 => {
                " paused; End follows ".yellow()
            }
            (_, Some(index)) => format!(" row {} of {} ", index + 1, self.listing.rows.len()).dim(),
            (_, None) => " not listed ".yellow(),
        }
    }

    fn facts(&self, width: usize) -> Vec<Line<'static>> {
        match (&self.selected, self.selected_job()) {
            (_, Some(job)) => self.details.lines(self.listing.reason(job), width),
            (Some(Item::Workspace(path)), _)
                if let Some(card) = self.listing.workspaces.get(path) =>
            {
                details::of_stack(card, width)
            }
            _ => Vec::new(),
        }
    }

    fn output(&self) -> Vec<Line<'static>> {
        let (mut rows, has_arrived) = match (&self.pane, &self.selected) {
            (Pane::Log(log), _) => (log.scrollback.visible(), log.facts.is_some()),
            (Pane::Merged(merged), _) => (merged.scrollback.visible(), merged.has_arrived),
            (Pane::Empty, Some(Item::Queue(name))) => {
                let queues = self
                    .listing
                    .queues
                    .iter()
                    .filter(|queue| queue.name.as_ref() == Some(name));
                let waiters = queues.flat_map(|queue| &queue.waiting);
                return waiters
                    .map(|waiter| {
                        words::one_line(&format!("{} {}", waiter.job, waiter.reason)).into()
                    })
                    .collect();
            }
            (Pane::Empty, _) => return Vec::new(),
        };
        let nothing = if self.search.is_empty() {
            "No output."
        } else {
            "No line matches."
        };
        rows.extend((rows.is_empty() && has_arrived).then(|| Line::from(nothing).dim()));
        rows
    }

    fn empty_state(&self) -> Vec<Line<'static>> {
        let elsewhere = (!self.listing.jobs.is_empty()).then(|| {
            format!(
                "Other conversations have {}; press a to see them.",
                words::count(self.listing.jobs.len(), "job")
            )
        });
        let lines = [
            "No jobs here. Start one with".into(),
            "".into(),
            "mw run -- cargo build".bold(),
            "".into(),
            elsewhere.unwrap_or_default().dim(),
        ];
        lines
            .into_iter()
            .filter(|_| self.listing.conversation.is_some())
            .map(Line::from)
            .collect()
    }

    /// The filters, each with its key and its count. A narrow terminal has only the chosen one, and what needs a person.
    fn header(&self, width: u16) -> Line<'static> {
        let listing = &self.listing;
        let filter = |(show, key): (Show, usize)| {
            let count = listing.in_scope().filter(|job| show.passes(job)).count();
            let (text, is_urgent) = (
                format!(" {key}:{show} {count} "),
                show == Show::Needy && count > 0,
            );
            match () {
                () if show == listing.show => Some(text.reversed()),
                () if is_urgent => Some(text.magenta().bold()),
                () => (width >= 72).then(|| text.dim()),
            }
        };
        let mut spans: Vec<Span> = Show::ALL.into_iter().zip(1..).filter_map(filter).collect();
        spans.extend(
            (!listing.words.is_empty())
                .then(|| format!(" f:{}", words::one_line(&listing.words)).yellow()),
        );
        spans.extend(
            (listing.order != Order::Newest).then(|| format!(" o:{}", listing.order).yellow()),
        );
        let elsewhere = listing.jobs.len() - listing.in_scope().count();
        spans.extend((elsewhere > 0).then(|| format!(" a:{elsewhere} elsewhere").dim()));
        let needy = |job: &&Card| job.need.is_some();
        let unseen =
            listing.jobs.values().filter(needy).count() - listing.in_scope().filter(needy).count();
        spans.extend((unseen > 0).then(|| format!(", {unseen} needing you").magenta().bold()));
        spans.extend(
            (listing.left_out > 0).then(|| format!(" {} not listed", listing.left_out).dim()),
        );
        spans.into()
    }

    fn footer(&self, width: u16) -> Line<'static> {
        let typing = |lead: String, text: String| {
            let room = usize::from(width).saturating_sub(lead.chars().count() + 1);
            let end: String = text
                .chars()
                .skip(text.chars().count().saturating_sub(room))
                .collect();
            Line::from(vec![lead.yellow(), end.into(), " ".reversed()])
        };
        let typed = words::one_line(self.typed.text());
        match &self.mode {
            Mode::Asking(deed) => format!("{} [y]es, [n]o", words::one_line(&deed.question()))
                .yellow()
                .into(),
            _ if self.client.daemon_was_stopped() => {
                "The daemon has stopped; waiting for the next one"
                    .yellow()
                    .into()
            }
            Mode::Typing(Field::Search) => typing("/".to_owned(), typed),
            Mode::Typing(Field::Filter) => typing("Filter: ".to_owned(), typed),
            Mode::Typing(Field::Limit(job)) => typing(
                format!("Limit of {job}, as +1h, 2h or none [{USUAL_EXTENSION}]: "),
                typed,
            ),
            Mode::Typing(Field::Answer {
                job,
                is_secret: false,
            }) => typing(format!("Type into {job}: "), typed),
            Mode::Typing(Field::Answer {
                job,
                is_secret: true,
            }) => typing(format!("Type into {job}, unseen: "), String::new()),
            _ if !self.message.is_empty() => words::one_line(&self.message).yellow().into(),
            Mode::Browsing if !self.search.is_empty() && self.timeline.is_none() => {
                self.search_result()
            }
            Mode::Browsing | Mode::Helping(_) => help::hints(self, width.into()).dim().into(),
        }
    }

    fn search_result(&self) -> Line<'static> {
        let mut parts = Vec::new();
        if let Pane::Log(log) = &self.pane
            && let Some(page) = &log.facts
        {
            parts.extend(
                page.matches
                    .filter(|_| log.shows_only_matches())
                    .map(|count| format!("on {}", words::count(count, "line"))),
            );
            parts
                .extend((page.cut_bytes > 0).then(|| {
                    format!("{} were cut, and not searched", words::size(page.cut_bytes))
                }));
            parts.push("n N show each in the log".to_owned());
        }
        parts.push("Esc ends the search".to_owned());
        vec![
            format!("/{}", words::one_line(&self.search)).yellow(),
            format!("  {}", parts.join("; ")).dim(),
        ]
        .into()
    }
}

fn line(row: Row) -> Line<'static> {
    let span = |(style, text): (print::Style, String)| match style {
        print::Style::Plain => Span::raw(text),
        print::Style::Bold => text.bold(),
        print::Style::Dim => text.dim(),
        print::Style::Italic => text.italic(),
        print::Style::Reverse => text.reversed(),
        print::Style::Red => text.red(),
        print::Style::Green => text.green(),
        print::Style::Yellow => text.yellow(),
        print::Style::Blue => text.blue(),
        print::Style::Magenta => text.magenta(),
        print::Style::Cyan => text.cyan(),
    };
    row.into_iter().map(span).collect()
}
