//! What the keys and the mouse do.

use mw_client::Feed;
use mw_protocol::request::{Restart, Stop};
use mw_protocol::{RequestId, Result, WorkId};
use ratatui::layout::Position;
use tui_input::InputRequest as Edit;

use super::{Departure, Inspector};
use crate::input::keys::Key;

const WHEEL_LINES: isize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Browsing,
    Searching,
    AskingToStop(WorkId),
}

impl Inspector<'_> {
    pub(super) fn press(&mut self, key: Key) -> Result<Option<Departure>> {
        match (self.mode, key) {
            (_, Key::Control('c')) => return Ok(Some(Departure::Close(0))),
            (_, Key::Control('z')) => return Ok(Some(Departure::Suspend)),
            (_, Key::Other) => {}
            (Mode::AskingToStop(job), key) => {
                self.mode = Mode::Browsing;
                if matches!(key, Key::Edit(Edit::InsertChar('y' | 'Y'))) {
                    self.message = format!("Stopping {job}…");
                    self.errand = Some(Feed::errand(self.client, move |client| {
                        client
                            .call(&Stop {
                                jobs: vec![job.into()],
                                now: false,
                            })
                            .map(|_| None)
                    })?);
                }
            }
            (Mode::Searching, Key::Enter) => self.mode = Mode::Browsing,
            (mode, Key::Escape) if mode == Mode::Searching || !self.search.is_empty() => {
                self.mode = Mode::Browsing;
                self.search.take();
                self.search_again()?;
            }
            (Mode::Searching, key @ (Key::Edit(_) | Key::Paste(_))) => {
                self.search.edit(key);
                self.search_again()?;
            }
            (_, Key::Escape | Key::Edit(Edit::InsertChar('q'))) => {
                return Ok(Some(Departure::Close(0)));
            }
            (_, key) => self.browse(&key)?,
        }
        Ok(None)
    }

    fn browse(&mut self, key: &Key) -> Result<()> {
        self.message.clear();
        let (list, page) = (
            self.areas.list,
            self.areas.output.height.max(2) as isize - 1,
        );
        match *key {
            Key::Up => self.step(-1)?,
            Key::Down => self.step(1)?,
            Key::Wheel { is_up, row } if row < list.bottom() => {
                self.step(if is_up { -1 } else { 1 })?;
            }
            Key::Click(column, row) if list.contains(Position::new(column, row)) => {
                self.select_index(self.areas.first_listed + usize::from(row - list.y))?;
            }
            Key::Wheel { is_up, .. } => self.scroll(if is_up { WHEEL_LINES } else { -WHEEL_LINES }),
            Key::PageUp => self.scroll(page),
            Key::PageDown => self.scroll(-page),
            Key::Edit(Edit::GoToStart) => self.scroll(isize::MAX),
            Key::Edit(Edit::GoToEnd) => self.scroll(isize::MIN),
            Key::Tab => self.shows_details ^= true,
            Key::Edit(Edit::InsertChar('/')) => {
                (self.mode, self.shows_details) = (Mode::Searching, false);
            }
            Key::Edit(Edit::InsertChar('a')) => {
                self.shows_all ^= true;
                if self.selected_index().is_none() {
                    self.watched = None;
                    self.select_index(0)?;
                }
            }
            Key::Edit(Edit::InsertChar('s' | 'k' | 'x') | Edit::DeleteNextChar) => {
                match self.selected() {
                    Some(job) if !job.has_ended() => self.mode = Mode::AskingToStop(job.id),
                    Some(job) => self.message = format!("{} has ended already.", job.id),
                    None => {}
                }
            }
            Key::Edit(Edit::InsertChar('r')) if self.errand.is_none() => {
                if let Some(job) = self.selected().map(|job| job.id) {
                    self.message = format!("Restarting {job}…");
                    let restart = Restart {
                        request_id: RequestId::fresh(),
                        job: job.into(),
                    };
                    self.errand = Some(Feed::errand(self.client, move |client| {
                        Ok(Some(client.call(&restart)?.job.id))
                    })?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, down: isize) -> Result<()> {
        self.select_index(
            self.selected_index()
                .map_or(0, |index| index.saturating_add_signed(down)),
        )
    }

    fn scroll(&mut self, up: isize) {
        self.watched
            .iter_mut()
            .for_each(|watched| watched.scroll(up, self.areas.output));
    }

    fn search_again(&mut self) -> Result<()> {
        self.message.clear();
        self.watched
            .as_ref()
            .map(|watched| watched.job)
            .map_or(Ok(()), |job| self.select(job))
    }
}
