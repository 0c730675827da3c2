//! What the keys and the mouse do.

use mw_protocol::dashboard::Need;
use mw_protocol::request::Action;
use mw_protocol::{Error, Result};
use ratatui::layout::Position;
use tui_input::InputRequest as Edit;

use super::deeds::Deed;
use super::listing::{Item, Order, Show};
use super::state::{Field, Inspector, Mode, Pane, USUAL_EXTENSION};
use super::timeline_pane::TimelinePane;
use crate::input::keys::Key;

const WHEEL_LINES: isize = 3;

/// How the inspector is left.
pub enum Departure {
    Close(u8),
    Suspend,
}

impl Inspector<'_> {
    pub(super) fn press(&mut self, key: Key) -> Result<Option<Departure>> {
        let letter = if let Key::Edit(Edit::InsertChar(letter)) = key {
            letter
        } else {
            '\0'
        };
        if key == Key::Other {
            return Ok(None);
        }
        self.message.clear();
        match (std::mem::replace(&mut self.mode, Mode::Browsing), key) {
            (Mode::Typing(Field::Answer { job, .. }), Key::Control('c')) => {
                self.begin(Deed::Type {
                    job,
                    text: "\x03".to_owned(),
                    is_secret: false,
                })?;
            }
            (_, Key::Control('c')) => return Ok(Some(Departure::Close(0))),
            (_, Key::Control('z')) => return Ok(Some(Departure::Suspend)),
            (Mode::Asking(deed), _) if matches!(letter, 'y' | 'Y') => self.begin(deed)?,
            (Mode::Helping(above), key) if let Some(down) = self.movement(&key) => {
                self.mode = Mode::Helping(above.saturating_add_signed(down));
            }
            (Mode::Asking(_) | Mode::Helping(_), _) => {}
            (Mode::Typing(field), key) => self.type_in(field, key)?,
            (Mode::Browsing, Key::Escape) if self.back_out()? => {}
            (Mode::Browsing, key) if key == Key::Escape || letter == 'q' => {
                return Ok(Some(Departure::Close(0)));
            }
            (Mode::Browsing, _) if self.change_the_view(letter)? => {}
            (Mode::Browsing, key) if self.timeline.is_some() => {
                self.browse_the_timeline(&key, letter)?;
            }
            (Mode::Browsing, key) => self.browse(&key, letter)?,
        }
        Ok(None)
    }

    fn type_in(&mut self, field: Field, key: Key) -> Result<()> {
        match (field, key) {
            (Field::Limit(job), Key::Enter) => {
                if self.typed.is_empty() {
                    self.typed.insert(USUAL_EXTENSION);
                }
                return self.begin(Deed::Steer(job, Action::Limit(self.typed.text().parse()?)));
            }
            (Field::Answer { job, is_secret }, Key::Enter) => {
                let text = self.typed.take() + "\r";
                return self.begin(Deed::Type {
                    job,
                    text,
                    is_secret,
                });
            }
            (_, Key::Enter) => return Ok(()),
            (_, Key::Escape) => drop(self.typed.take()),
            (_, key) => {
                self.mode = Mode::Typing(field);
                self.typed.edit(key);
            }
        }
        let typed = self.typed.text().to_owned();
        match field {
            Field::Search if typed != self.search => {
                self.search = typed;
                self.open_pane()
            }
            Field::Filter => {
                self.listing.words = typed;
                self.filter_anew()
            }
            _ => Ok(()),
        }
    }

    /// Ends the timeline, the search or the filters. Returns false if there is none of them.
    fn back_out(&mut self) -> Result<bool> {
        if self.timeline.take().is_some() {
            return Ok(true);
        }
        if !std::mem::take(&mut self.search).is_empty() {
            return self.open_pane().map(|()| true);
        }
        let was_filtered = self.listing.is_filtered();
        (self.listing.show, self.listing.words) = (Show::All, String::new());
        self.filter_anew().map(|()| was_filtered)
    }

    /// The keys that the list and the timeline share. Returns false for any other.
    fn change_the_view(&mut self, letter: char) -> Result<bool> {
        let listing = &mut self.listing;
        match letter {
            '?' => {
                self.mode = Mode::Helping(0);
                return Ok(true);
            }
            't' if self.timeline.take().is_some() => {}
            't' => self.timeline = Some(TimelinePane::open(self.client)?),
            'f' => self.ask_for(Field::Filter, &self.listing.words.clone()),
            'a' => listing.shows_everyones ^= true,
            '1'..='5' => listing.show = Show::ALL[letter as usize - '1' as usize],
            'o' => {
                listing.order = match listing.order {
                    Order::Newest => Order::Longest,
                    Order::Longest => Order::Name,
                    Order::Name => Order::Newest,
                };
            }
            _ => return Ok(false),
        }
        self.filter_anew().map(|()| true)
    }

    /// The user has changed what is listed, so a selection that has dropped out, or is no job, moves to the first job.
    fn filter_anew(&mut self) -> Result<()> {
        self.arrange();
        let looks_for_a_job = self.listing.is_filtered() && self.selected_job().is_none();
        if looks_for_a_job || self.selected_index().is_none() {
            self.select_the_first()?;
        }
        Ok(())
    }

    fn browse_the_timeline(&mut self, key: &Key, letter: char) -> Result<()> {
        let (down, client) = (self.movement(key).unwrap_or(0), self.client);
        let job = self
            .selected_job()
            .and_then(|job| Some((job.started_at?, job.ended_at)));
        let Some(timeline) = &mut self.timeline else {
            return Ok(());
        };
        timeline.above = timeline.above.saturating_add_signed(down);
        match (key, letter) {
            (_, '+' | '=') => timeline.zoom(client, -1),
            (_, 'z') if let Some((from, to)) = job => timeline.frame(client, from, to),
            (_, '-') => timeline.zoom(client, 1),
            (Key::Edit(Edit::GoToPrevChar), _) | (_, 'h') => timeline.pan(client, -1),
            (Key::Edit(Edit::GoToNextChar), _) | (_, 'l') => timeline.pan(client, 1),
            _ => Ok(()),
        }
    }

    /// How many rows down a key moves, if it does.
    fn movement(&self, key: &Key) -> Option<isize> {
        let page = self.pane_size.height.max(2) as isize - 1;
        Some(match key {
            Key::Up | Key::Edit(Edit::InsertChar('k')) => -1,
            Key::Down | Key::Edit(Edit::InsertChar('j')) => 1,
            Key::Wheel { is_up: true, .. } => -WHEEL_LINES,
            Key::Wheel { is_up: false, .. } => WHEEL_LINES,
            // The second of each is Ctrl+U and Ctrl+D.
            Key::PageUp | Key::Edit(Edit::DeleteFromStart) => -page,
            Key::PageDown | Key::Control('d') => page,
            Key::Edit(Edit::GoToStart | Edit::InsertChar('g')) => -isize::MAX,
            Key::Edit(Edit::GoToEnd | Edit::InsertChar('G')) => isize::MAX,
            _ => return None,
        })
    }

    fn browse(&mut self, key: &Key, letter: char) -> Result<()> {
        let (list, client, down) = (self.list_area, self.client, self.movement(key));
        let is_for_the_list = matches!(key, Key::Up | Key::Down) || letter != '\0';
        match (key, down, &mut self.pane) {
            (&Key::Wheel { row, .. }, Some(down), _) if row < list.bottom() => {
                self.step(down.signum())
            }
            (_, Some(down), _) if is_for_the_list => self.step(down),
            (Key::Edit(Edit::GoToStart), _, Pane::Log(log)) => log.go_to_the_start(client),
            (Key::Edit(Edit::GoToEnd), _, Pane::Log(log)) => log.go_to_the_end(client),
            (_, Some(down), Pane::Log(log)) => log.scroll(client, -down),
            (_, Some(down), Pane::Merged(merged)) => {
                merged.scrollback.scroll(-down);
                Ok(())
            }
            (_, _, Pane::Log(log)) if matches!(letter, 'n' | 'N') && !self.search.is_empty() => {
                log.go_to_a_match(client, letter == 'n')
            }
            (&Key::Click(column, row), ..) if list.contains(Position::new(column, row)) => {
                self.select_index(self.first_listed + usize::from(row - list.y))
            }
            (Key::Tab, ..) => {
                self.shows_details ^= true;
                self.review_measuring()
            }
            (Key::Enter, ..) if let Some(Item::More(path)) = &self.selected => {
                let index = self.selected_index().unwrap_or(0);
                self.listing.unfolded.insert(path.clone());
                self.arrange();
                self.select_index(index)
            }
            (Key::Edit(Edit::DeleteNextChar), ..) => self.act('s'),
            _ => self.act(letter),
        }
    }

    fn act(&mut self, letter: char) -> Result<()> {
        let job = self.selected_job().cloned();
        let (workspace, queue) = match (&self.selected, &job) {
            (_, Some(job)) => (Some(job.workspace.clone()), job.queue.clone()),
            (Some(Item::Workspace(path) | Item::More(path)), _) => (Some(path.clone()), None),
            (Some(Item::Queue(name)), _) => (None, Some(name.clone())),
            _ => (None, None),
        };
        let lacking = |what: &str| Error::invalid(format!("Select {what} first."));
        let (job, workspace) = (
            job.ok_or_else(|| lacking("a job")),
            workspace.ok_or_else(|| lacking("a workspace")),
        );
        let unfinished = job.clone().and_then(|job| match job.phase.has_ended() {
            true => Err(Error::conflict(format!("{} has ended already.", job.id))),
            false => Ok(job),
        });
        match letter {
            '/' => {
                self.shows_details = false;
                self.ask_for(Field::Search, &self.search.clone());
                self.review_measuring()?;
            }
            's' | 'x' => self.mode = Mode::Asking(Deed::Stop(unfinished?.id)),
            'r' => self.mode = Mode::Asking(Deed::Restart(job?.id)),
            'd' => self.mode = Mode::Asking(Deed::Down(workspace?)),
            'e' => self.ask_for(Field::Limit(unfinished?.id), ""),
            'i' => {
                let job = unfinished?;
                if !job.takes_input {
                    return Err(Error::conflict(format!(
                        "{} has no terminal to type into.",
                        job.id
                    )));
                }
                self.ask_for(
                    Field::Answer {
                        job: job.id,
                        is_secret: job.need == Some(Need::Secret),
                    },
                    "",
                );
            }
            'm' => self.begin(Deed::Steer(unfinished?.id, Action::Next))?,
            'S' => self.begin(Deed::Steer(unfinished?.id, Action::Start))?,
            'u' => {
                let workspace = workspace?;
                let is_here = self.listing.here.as_ref() == Some(&workspace);
                self.begin(Deed::Up { workspace, is_here })?;
            }
            'p' => {
                let name = queue.ok_or_else(|| lacking("a queue, or a job that has one,"))?;
                let is_paused = self
                    .listing
                    .queues
                    .iter()
                    .any(|queue| queue.paused && queue.name.as_ref() == Some(&name));
                self.begin(Deed::PauseQueue {
                    name,
                    paused: !is_paused,
                })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn ask_for(&mut self, field: Field, text: &str) {
        self.typed.take();
        self.typed.insert(text);
        self.mode = Mode::Typing(field);
    }

    fn step(&mut self, down: isize) -> Result<()> {
        let index = self
            .selected_index()
            .map_or(0, |index| index.saturating_add_signed(down));
        self.select_index(index.min(self.listing.rows.len().saturating_sub(1)))
    }
}
