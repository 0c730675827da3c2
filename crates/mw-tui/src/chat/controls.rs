//! What the keys do. They go to a confirmation, a question, a command that asks, or the input row:
//! to the first of these that there is.

use std::time::{Duration, Instant};

use mw_client::Client;
use mw_client::print::{self, Style};
use mw_protocol::agent::{
    Answer, Ask, AskExtended, AskKind, Asks, Background, Backgrounded, GiveAnswer, Interrupt,
};
use mw_protocol::request::{Call, Input, Stop};
use mw_protocol::{CallId, Error, JobId, OsText, RequestId, Result, words};

use super::{Departure, View, commands, completion};
use crate::answers;
use crate::input::keys::Key;

/// Whoever is typing a prompt has not seen that a command has begun to ask. A secret takes the keys
/// at once all the same: a sentence that is lost does less harm than a password in a prompt.
const TYPING_PAUSE: Duration = Duration::from_millis(500);
/// A command that has had a key is not seen to wait for the next one at once.
const AFTER_A_KEY: Duration = Duration::from_millis(700);
/// `sudo` takes about this long
/// to ask again after a wrong password, which must not be typed into the row meanwhile.
const AFTER_A_SECRET: Duration = Duration::from_secs(3);

fn keeps_the_keys_until(asks: Asks) -> Instant {
    Instant::now()
        + if asks == Asks::Secret {
            AFTER_A_SECRET
        } else {
            AFTER_A_KEY
        }
}

pub struct Confirmation {
    pub question: String,
    deed: Deed,
}

enum Deed {
    Move(CallId),
    Stop(JobId),
}

/// A command has the keyboard.
pub struct Typing {
    call: CallId,
    pub asks: Asks,
    until: Instant,
}

impl View<'_> {
    pub(super) fn read_keys(&mut self) -> Option<Departure> {
        let mut bytes = [0; 4096];
        match rustix::io::read(self.canvas.terminal(), &mut bytes) {
            Ok(length @ 1..) => self.keys.feed(&bytes[..length]),
            Ok(0) | Err(_) => return Some(Departure::Close(129)),
        }
        while let Some((key, bytes)) = self.keys.take() {
            match self.press(key, bytes) {
                Ok(None) => {}
                Ok(departure) => return departure,
                Err(error) => self.complain(&error),
            }
        }
        None
    }

    /// Hands the keyboard to a command that asks, and takes it back.
    pub(super) fn review_typing(&mut self) {
        let call = self
            .live_status
            .as_ref()
            .and_then(|live_status| live_status.call.as_ref())
            .filter(|call| call.tail.is_some());
        let is_busy = self.confirmation.is_some()
            || self
                .row_edited_at
                .is_some_and(|at| at.elapsed() < TYPING_PAUSE);

        if call.is_some_and(|call| call.asks == Some(Asks::Secret))
            && self.confirmation.take().is_some()
        {
            self.answer.take();
        }
        // The rest of a secret must not land in the row, even if its command has given up.
        let is_amid_a_secret = self
            .typing
            .as_ref()
            .is_some_and(|typing| typing.asks == Asks::Secret)
            && !self.answer.is_empty();
        match call.map(|call| (call.id, call.asks)) {
            _ if is_amid_a_secret => {}
            Some((call, Some(asks))) if !is_busy || asks == Asks::Secret => {
                self.typing = Some(Typing {
                    call,
                    asks,
                    until: keeps_the_keys_until(asks),
                });
            }
            call => drop(self.typing.take_if(|typing| {
                call.map(|(id, _)| id) != Some(typing.call) || typing.until < Instant::now()
            })),
        }
    }

    fn press(&mut self, key: Key, bytes: Vec<u8>) -> Result<Option<Departure>> {
        let is_working = self.is_working();
        self.choices.clear();
        match key {
            Key::Control('z') => return Ok(Some(Departure::Suspend)),
            Key::OversizedPaste => {
                return Err(Error::invalid("that paste is over the limit of 1 MiB"));
            }
            Key::Escape | Key::Control('c') if self.confirmation.take().is_some() => {
                drop(self.answer.take());
            }
            Key::Escape if is_working => {
                self.answer.take();
                self.send_off(Interrupt {});
            }
            Key::Control('b') => self.background(None)?,
            Key::Control('x') => self.offer_to_stop()?,
            key if self.confirmation.is_some() => self.confirm(key)?,
            key if self.typing.is_some() => self.type_in(key, bytes)?,
            Key::Control('c') if is_working => {
                self.answer.take();
                self.is_interrupting = true;
                self.send_off(Interrupt {});
            }
            Key::Control('c') if self.question.is_some() || self.row.is_empty() => {
                return Ok(Some(Departure::Close(130)));
            }
            Key::Control('c') => drop(self.row.take()),
            Key::Control('o') => self.expand()?,
            Key::Control('d')
                if self.answer.is_empty() && (self.question.is_some() || self.row.is_empty()) =>
            {
                return Ok(Some(Departure::Close(0)));
            }
            key if self.question.is_some() => self.answer_question(key)?,
            Key::Escape if self.row.is_empty() => return Ok(Some(Departure::Close(0))),
            Key::Enter => return self.submit(AskKind::Steering),
            Key::Tab => return self.complete_or_queue(),
            Key::Up | Key::Control('p') => self.browse(true)?,
            Key::Down | Key::Control('n') => self.browse(false)?,
            key => {
                self.row.edit(key);
                self.row_edited_at = Some(Instant::now());
            }
        }
        Ok(None)
    }

    fn complete_or_queue(&mut self) -> Result<Option<Departure>> {
        let terminal = &self.template.process_env;
        let home = terminal.var("HOME").map(OsText::as_path);
        match completion::complete(self.row.before_the_cursor(), terminal.cwd.as_path(), home) {
            Some(found) => {
                self.row.insert(&found.addition);
                self.choices = found.choices;
            }
            None if self.is_working() => return self.submit(AskKind::Queued),
            None => {}
        }
        Ok(None)
    }

    /// Runs the row as a command, or sends it as a prompt. A prompt that is refused stays in the row.
    fn submit(&mut self, kind: AskKind) -> Result<Option<Departure>> {
        let line = self.row.take();
        self.recall.settle();
        if line.trim().is_empty() {
            return Ok(None);
        }
        self.recall.typed.push(line.clone());

        if let Some((name, argument)) = commands::parse(&line) {
            return self.command(name, argument);
        }
        let prompt = line
            .strip_prefix(", ")
            .unwrap_or(&line)
            .trim_start_matches(' ')
            .to_owned();
        self.send(prompt, kind)
            .inspect_err(|_| self.row.insert(&line))
            .map(|()| None)
    }

    pub(super) fn send(&mut self, prompt: String, kind: AskKind) -> Result<()> {
        let ask = Ask {
            request_id: RequestId::fresh(),
            prompt,
            kind,
            ..self.template.clone()
        };
        let asked = self.client.call(&AskExtended(ask))?;
        self.own_turns.push(asked.turn);
        for note in asked.notes {
            self.say(Style::Dim, &note);
        }
        Ok(())
    }

    /// An answer takes Enter, so that a sentence that was meant for the row answers nothing. It goes there.
    ///
    /// A no to a question may come with what the agent is to do instead.
    fn take_answer(&mut self, key: Key, can_remember: bool) -> Option<(Answer, Option<String>)> {
        if key != Key::Enter {
            self.answer.edit(key);
            return None;
        }
        let typed = self.answer.take();
        let is_mid_sentence = self
            .row_edited_at
            .take()
            .is_some_and(|at| at.elapsed() < TYPING_PAUSE);
        let instead = || answers::instead(&typed).filter(|_| self.confirmation.is_none());
        let answer = answers::answer(&typed, can_remember)
            .map(|answer| (answer, None))
            .or_else(|| Some((Answer::No, Some(instead()?.to_owned()))))
            .filter(|_| !(is_mid_sentence && self.confirmation.is_none() && !self.row.is_empty()));
        if answer.is_none() && !typed.is_empty() {
            self.row.insert(&typed);
            self.say(Style::Yellow, "! That is not an answer. Your text is kept in the input row until you have answered");
        }
        answer
    }

    fn answer_question(&mut self, key: Key) -> Result<()> {
        let Some((question, can_remember)) = self
            .question
            .as_ref()
            .map(|(id, asked)| (*id, asked.can_remember()))
        else {
            return Ok(());
        };
        if let Some((answer, instead)) = self.take_answer(key, can_remember) {
            // First, so that the model gets it together with the refusal.
            if let Some(words) = instead {
                self.send(words.clone(), AskKind::Steering)
                    .inspect_err(|_| self.answer.insert(&format!("n {words}")))?;
            }
            self.client.call(&GiveAnswer { question, answer })?;
            self.question = None;
        }
        Ok(())
    }

    fn confirm(&mut self, key: Key) -> Result<()> {
        let Some((answer, _)) = self.take_answer(key, false) else {
            return Ok(());
        };
        match self
            .confirmation
            .take()
            .filter(|_| answer == Answer::Yes)
            .map(|confirmation| confirmation.deed)
        {
            Some(Deed::Move(call)) => self.background(Some(call))?,
            Some(Deed::Stop(job)) => self.send_off(Stop {
                jobs: vec![job.into()],
                now: false,
            }),
            None => {}
        }
        Ok(())
    }

    fn background(&mut self, confirmed: Option<CallId>) -> Result<()> {
        if let Backgrounded::Confirm { call, question } =
            self.client.call(&Background { confirmed })?
        {
            self.ask_to_confirm(question, Deed::Move(call));
        }
        Ok(())
    }

    fn offer_to_stop(&mut self) -> Result<()> {
        let job = self
            .live_status
            .as_ref()
            .and_then(|live_status| live_status.jobs.last())
            .ok_or_else(|| Error::conflict("no job is running"))?;
        self.ask_to_confirm(
            format!(
                "Stop {}, which runs {}?",
                job.label,
                words::quoted(&job.command)
            ),
            Deed::Stop(job.id),
        );
        Ok(())
    }

    fn ask_to_confirm(&mut self, question: String, deed: Deed) {
        self.answer.take();
        self.typing = None;
        self.confirmation = Some(Confirmation { question, deed });
    }

    /// Keys go to the command as they are, and its terminal shows them. A secret is held here until
    /// it is whole, and the keeper refuses it unless the terminal's echo is still off.
    fn type_in(&mut self, key: Key, mut bytes: Vec<u8>) -> Result<()> {
        let Some(typing) = &mut self.typing else {
            return Ok(());
        };
        typing.until = keeps_the_keys_until(typing.asks);
        let (job, mut secret) = (typing.call.into(), typing.asks == Asks::Secret);
        match key {
            _ if !secret => {}
            Key::Enter => bytes = (self.answer.take() + "\r").into_bytes(),
            Key::Escape | Key::Control('c' | 'd') => (secret, _) = (false, self.answer.take()),
            key => {
                self.answer.edit(key);
                return Ok(());
            }
        }
        let input = Input {
            request_id: RequestId::fresh(),
            job,
            bytes: OsText::from_bytes(bytes),
            attached: true,
            secret,
        };
        if self.client.call(&input).is_err() {
            self.typing = None;
            self.say(
                Style::Yellow,
                "! The command has stopped asking, so that was not typed",
            );
        }
        Ok(())
    }

    /// What comes of it arrives as entries.
    fn send_off<C: Call + Send + 'static>(&mut self, request: C) {
        let mut client = Client::new(self.client.roots.clone(), self.client.caller.clone());
        self.errands.retain(|errand| !errand.is_finished());
        self.errands.push(std::thread::spawn(move || {
            drop(client.call(&request).inspect_err(print::error));
        }));
    }
}
