//! How a keeper answers the daemon's questions.

use std::time::Instant;

use jiff::Timestamp;
use mw_protocol::{Context, Error, RequestId, Result};
use mw_text::lines::Pattern;
use rustix::process::Signal;

use super::Keeper;
use crate::control::{KeeperReply, KeeperRequest};
use crate::deadline::Deadline;
use crate::journal::JournalEntry;
use crate::peers::Interest;
use crate::stall::Stall;
use crate::terminal::Terminal;

/// A client repeats only its latest request, so this many clients can be repeating at once.
const REMEMBERED_REQUESTS: usize = 32;

impl Keeper {
    pub(super) fn on_ask(&mut self, index: usize, ask: KeeperRequest) {
        let (interest, answer) = self
            .consider(ask)
            .unwrap_or_else(|error| (Interest::Nothing, Some(KeeperReply::Refused(error))));
        let peer = &mut self.peers.connected[index];
        peer.interest = interest;
        if let Some(answer) = answer {
            peer.answer(&answer);
        }
    }

    fn consider(&mut self, ask: KeeperRequest) -> Result<(Interest, Option<KeeperReply>)> {
        let now = Instant::now();
        // If it cannot be put back, its reader reports that.
        let _ = self.log.restore();
        let answer = match ask {
            KeeperRequest::Subscribe => return Ok((Interest::Journal, Some(KeeperReply::Done))),
            KeeperRequest::OutputAfter(position) => {
                return Ok((Interest::OutputAfter(position), None));
            }
            KeeperRequest::Line(pattern) => {
                // The daemon looks for earlier lines in the log, which must be up to date for that.
                if self.log.alarm().is_some() {
                    self.log.cut();
                }
                return Ok((
                    Interest::Line(Pattern::new(&pattern)?),
                    Some(KeeperReply::Done),
                ));
            }
            KeeperRequest::Stop { by, now, reason } => {
                self.stop(by, now, reason);
                KeeperReply::Done
            }
            KeeperRequest::Watch { request, watch } => {
                self.once(request, |keeper| keeper.watches.add(watch, now))?;
                KeeperReply::Done
            }
            KeeperRequest::Move { .. } if self.was_moved => {
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Move { .. } if !self.life.is_running() => {
                return Err(Error::conflict("too late: the command is ending"));
            }
            KeeperRequest::Move {
                job,
                log,
                limit,
                lifetime,
                warn_ahead,
                stall,
            } => {
                let timer =
                    Deadline::after(Some(limit), warn_ahead).cannot("set the time limit")?;
                self.log
                    .rename(log.as_path())
                    .cannot(format_args!("create {log}"))?;
                (self.deadline, self.warn_ahead, self.was_moved) = (timer, warn_ahead, true);
                self.stall = stall.map(|limit| Stall::new(limit.duration(), now));
                let at = Timestamp::now();
                self.journal.push(&JournalEntry::Moved {
                    at,
                    job,
                    deadline: limit.after(at),
                    lifetime,
                });
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Input {
                request,
                bytes,
                attached,
                secret,
            } => {
                self.once(request, |keeper| {
                    if secret && keeper.terminal()?.echoes() {
                        return Err(Error::conflict(
                            "the command is not asking for a secret now, so nothing was typed",
                        ));
                    }
                    let resumed = match &mut keeper.command.piped_input {
                        Some(input) => input.type_in(bytes.as_bytes(), now)?,
                        None => keeper
                            .terminal()?
                            .type_in(bytes.as_bytes(), attached, now)?,
                    };
                    keeper.note_life(now);
                    if let Some(entry) = &resumed {
                        keeper.report_input(entry, now);
                    }
                    Ok(())
                })?;
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Ready { attempt } => {
                if attempt == self.restarts.attempt() && self.life.is_running() {
                    self.journal.push(&JournalEntry::Ready);
                }
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Limit {
                request,
                deadline,
                warn_ahead,
            } => {
                self.once(request, |keeper| keeper.change_limit(deadline, warn_ahead))?;
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Pause => {
                self.pause()?;
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Unpause => {
                self.unpause()?;
                KeeperReply::Journaled(self.journal.end())
            }
            KeeperRequest::Signal { request, number } => {
                let signal = Signal::from_named_raw(number)
                    .ok_or_else(|| Error::invalid("there is no such signal"))?;
                self.once(request, |keeper| {
                    match signal {
                        Signal::CONT => keeper.unpause()?,
                        _ => keeper.tree.signal(signal),
                    }
                    Ok(())
                })?;
                KeeperReply::Done
            }
            KeeperRequest::Resize(size) => {
                self.terminal()?.resize(size).map(|()| KeeperReply::Done)?
            }
            KeeperRequest::Screen => {
                let position = self.log.end();
                KeeperReply::Screen(self.terminal()?.screen(position))
            }
        };
        Ok((Interest::Nothing, Some(answer)))
    }

    /// Does nothing for a request that comes again because a daemon died before it could reply.
    fn once(
        &mut self,
        request: RequestId,
        action: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.requests_done.contains(&request) {
            action(self)?;
            self.requests_done.truncate(REMEMBERED_REQUESTS - 1);
            self.requests_done.push_front(request);
        }
        Ok(())
    }

    fn terminal(&mut self) -> Result<&mut Terminal> {
        self.command
            .terminal
            .as_mut()
            .ok_or_else(|| Error::conflict("the job has no terminal"))
    }
}
