//! One conversation of our agent: its transcript, and what it has only in memory.

mod queue;
mod registry;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_jobs::best_effort::OrWarn;
use mw_model::Access;
use mw_protocol::agent::{Answer, Event, GiveAnswer, Reasoning, TranscriptEntry, Viewer};
use mw_protocol::{ConversationId, EntryId, Mode, Result, TurnId};
use mw_store::Store;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::queue::Queued;
pub use self::registry::Sessions;

/// How much of each end of the reasoning a view gets while a reply is streamed.
const REASONING_BYTES: usize = 400;

/// A conversation that is in use. All but its transcript may be lost with the daemon.
pub struct Session {
    id: ConversationId,
    store: Store,
    state: Mutex<State>,
    /// Held while a question is open. A subagent's are asked here too, one at a time.
    asking: tokio::sync::Mutex<()>,
    /// Changes with every entry, every piece of a reply, and every change of `state` that someone waits for.
    changed: watch::Sender<()>,
    viewers: watch::Sender<Vec<Viewer>>,
}

#[derive(Default)]
struct State {
    /// A task is taking the conversation's turns, or waiting to.
    is_driven: bool,
    queue: VecDeque<Queued>,
    /// The running turn, and what interrupts it.
    running: Option<(TurnId, CancellationToken)>,
    question: Option<(EntryId, oneshot::Sender<Answer>)>,
    /// What the running turn waits for, and what frees it.
    awaited: Option<(Awaited, CancellationToken)>,
    /// Which attempt at a reply is being streamed.
    attempt: u64,
    draft: String,
    reasoning: String,
    /// For a subagent: its last call, and how many it has made.
    progress: Option<(String, usize)>,
    /// From the last prompt's environment, while a wake may need it.
    access: Option<Access>,
    /// The task that will forget `access`.
    access_expiry: Option<AbortOnDropHandle<()>>,
    script: Option<Script>,
    /// Why no turn starts although a notice waits, once the user has been told.
    blocked_reason: Option<String>,
}

/// Says that no person takes part, and that the conversation closes once it has settled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Script {
    /// The mode that `mw ask --once` chose, which holds for its wake turns too.
    pub mode: Option<Mode>,
}

/// What a turn is blocked on, that Ctrl+B can free it from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    /// Its foreground call.
    Call,
    Jobs,
    /// Jobs, among them a call that was left running.
    JobsAndCall,
}

/// Counts as a viewer who is there, until it is dropped.
pub struct Attendant(Arc<Session>, Viewer);

impl Drop for Attendant {
    fn drop(&mut self) {
        self.0.viewers.send_modify(|viewers| {
            if let Some(index) = viewers.iter().position(|viewer| *viewer == self.1) {
                viewers.swap_remove(index);
            }
        });
    }
}

/// The right to ask the user a question. Dropping it takes the question down.
pub struct Floor<'a> {
    session: &'a Session,
    _asking: tokio::sync::MutexGuard<'a, ()>,
}

impl Floor<'_> {
    /// Waits for the answer to a recorded question. It expires once nobody has been there for `timeout`.
    pub async fn answer_to(&self, question: EntryId, timeout: Duration) -> Answer {
        let (asker, answered) = oneshot::channel();
        self.session.state.lock().question = Some((question, asker));
        self.session.announce();
        tokio::select! {
            answer = answered => answer.unwrap_or(Answer::Expired),
            () = self.session.deserted(Viewer::Reader, timeout) => Answer::Expired,
        }
    }
}

impl Drop for Floor<'_> {
    fn drop(&mut self) {
        self.session.state.lock().question = None;
        self.session.announce();
    }
}

impl Session {
    fn new(id: ConversationId, store: Store, now: Timestamp) -> Self {
        // A follower of an earlier session must not take a new draft for the one that it knows.
        let state = State {
            attempt: now.as_microsecond() as u64,
            ..State::default()
        };
        Self {
            id,
            store,
            state: Mutex::new(state),
            asking: tokio::sync::Mutex::default(),
            changed: watch::Sender::default(),
            viewers: watch::Sender::default(),
        }
    }

    /// Whether dropping it would lose nothing.
    fn is_idle(&self) -> bool {
        let state = self.state.lock();
        !state.is_driven
            && state.queue.is_empty()
            && state.access.is_none()
            && state.script.is_none()
            && state.blocked_reason.is_none()
    }

    /// Its conversation's id.
    pub fn id(&self) -> ConversationId {
        self.id
    }

    /// Tells its followers that something has changed.
    pub fn announce(&self) {
        self.changed.send_replace(());
    }

    /// A signal that changes with the session.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Appends an entry to the transcript.
    pub fn record(&self, turn: Option<TurnId>, event: Event) -> Result<TranscriptEntry> {
        let entry = self.store.write(|db| db.add_entry(self.id, turn, event))?;
        self.announce();
        Ok(entry)
    }

    /// Tells the user something in passing. The turn goes on even if that fails.
    pub fn note(&self, turn: TurnId, text: String) {
        self.record(Some(turn), Event::Note { text })
            .or_warn(format_args!("add a note to {}", self.id));
    }

    /// The entries after this one.
    pub fn entries_after(&self, entry: EntryId) -> Result<Vec<TranscriptEntry>> {
        self.store.read(|db| db.entries_after(self.id, entry))
    }

    /// The last entry before a turn began, or the last of all if it has not.
    pub fn entry_before(&self, turn: TurnId) -> Result<EntryId> {
        self.store.read(|db| db.entry_before(self.id, turn))
    }

    /// The entries of one turn.
    pub fn entries_of(&self, turn: TurnId) -> Result<Vec<TranscriptEntry>> {
        let mut entries = self.entries_after(self.entry_before(turn)?)?;
        entries.retain(|entry| entry.turn == Some(turn));
        Ok(entries)
    }

    /// When the first entry was made.
    pub fn began_at(&self) -> Result<Option<Timestamp>> {
        self.store.read(|db| db.began_at(self.id))
    }

    /// Whether a task takes its turns.
    pub fn is_driven(&self) -> bool {
        self.state.lock().is_driven
    }

    /// Notes whether a task takes its turns, and returns whether one did.
    pub fn set_driven(&self, is_driven: bool) -> bool {
        std::mem::replace(&mut self.state.lock().is_driven, is_driven)
    }

    /// The turn that runs now.
    pub fn running_turn(&self) -> Option<TurnId> {
        self.state.lock().running.as_ref().map(|(turn, _)| *turn)
    }

    /// Whether a turn runs or a prompt waits.
    pub fn is_busy(&self) -> bool {
        self.running_turn().is_some() || self.queued() > 0
    }

    /// Notes that a turn runs. The token is cancelled if it is to be interrupted.
    pub fn begin_turn(&self, turn: TurnId) -> CancellationToken {
        let interrupt = CancellationToken::new();
        self.state.lock().running = Some((turn, interrupt.clone()));
        self.announce();
        interrupt
    }

    /// Notes that no turn runs.
    pub fn end_turn(&self) {
        self.state.lock().running = None;
        self.announce();
    }

    /// Ends the running turn, and returns once it has ended. Says whether there was one.
    pub async fn interrupt(&self) -> bool {
        let mut changes = self.subscribe();
        let Some((turn, interrupt)) = self.state.lock().running.clone() else {
            return false;
        };
        interrupt.cancel();
        while self.running_turn() == Some(turn) && changes.changed().await.is_ok() {}
        true
    }

    /// Notes what the running turn waits for. The token is cancelled if the user releases the wait.
    pub fn begin_wait(&self, awaited: Awaited) -> CancellationToken {
        let release = CancellationToken::new();
        if awaited != Awaited::Call && self.is_steered() {
            release.cancel();
        }
        self.state.lock().awaited = Some((awaited, release.clone()));
        self.announce();
        release
    }

    /// Notes that the running turn waits for nothing.
    pub fn end_wait(&self) {
        self.state.lock().awaited = None;
    }

    /// What the running turn waits for.
    pub fn awaited(&self) -> Option<Awaited> {
        self.state
            .lock()
            .awaited
            .as_ref()
            .map(|(awaited, _)| *awaited)
    }

    /// Ends the running turn's wait, if it is for this. Says whether it was.
    pub fn release_wait(&self, meant: Awaited) -> bool {
        let released = self
            .state
            .lock()
            .awaited
            .take_if(|(awaited, _)| *awaited == meant);
        if let Some((_, release)) = &released {
            release.cancel();
        }
        released.is_some()
    }

    /// Waits until no other question is open.
    pub async fn floor(&self) -> Floor<'_> {
        Floor {
            _asking: self.asking.lock().await,
            session: self,
        }
    }

    /// The question that waits for an answer now.
    pub fn open_question(&self) -> Option<EntryId> {
        self.state
            .lock()
            .question
            .as_ref()
            .map(|(question, _)| *question)
    }

    /// Answers the open question, if that is the one that is meant.
    pub fn answer(&self, given: &GiveAnswer) {
        let open = self
            .state
            .lock()
            .question
            .take_if(|(question, _)| *question == given.question);
        if let Some((_, asker)) = open {
            // The turn may have been interrupted.
            let _ = asker.send(given.answer);
        }
    }

    /// Adds to the reply that is being streamed.
    pub fn extend_draft(&self, text: &str) {
        self.state.lock().draft += text;
        self.announce();
    }

    /// Drops the reply that is being streamed, and begins the next attempt.
    pub fn discard_draft(&self) {
        let mut state = self.state.lock();
        (state.attempt, state.draft) = (state.attempt + 1, String::new());
        state.reasoning = String::new();
    }

    /// Adds to the reasoning for the reply that is being streamed.
    pub fn extend_reasoning(&self, text: &str) {
        self.state.lock().reasoning += text;
        self.announce();
    }

    /// The ends of that reasoning.
    pub fn reasoning(&self) -> Option<Reasoning> {
        let state = self.state.lock();
        let text = Some(state.reasoning.trim()).filter(|text| !text.is_empty())?;
        Some(Reasoning {
            start: text[..text.floor_char_boundary(REASONING_BYTES)].to_owned(),
            end: text[text.ceil_char_boundary(text.len().saturating_sub(REASONING_BYTES))..]
                .to_owned(),
        })
    }

    /// Notes a subagent's next call.
    pub fn advance(&self, call: String) {
        let progress = &mut self.state.lock().progress;
        *progress = Some((call, progress.as_ref().map_or(1, |(_, calls)| calls + 1)));
    }

    /// What a subagent is doing, in a few words.
    pub fn progress(&self) -> Option<String> {
        self.state
            .lock()
            .progress
            .as_ref()
            .map(|(call, calls)| format!("call {calls}: {call}"))
    }

    /// The part of the draft that is new to a follower who knows so many bytes of an attempt, and what they know then.
    pub fn draft_since(&self, (attempt, known): (u64, usize)) -> (String, (u64, usize)) {
        let state = self.state.lock();
        let known = if attempt == state.attempt { known } else { 0 };
        let new = state.draft.get(known..).unwrap_or_default().to_owned();
        (new, (state.attempt, state.draft.len()))
    }

    /// The keys and servers of the last prompt, unless they have been forgotten.
    pub fn access(&self) -> Option<Access> {
        self.state.lock().access.clone()
    }

    /// Keeps a prompt's keys and servers. `expiry` is the task that will forget them.
    pub fn hold_access(&self, access: Access, expiry: Option<AbortOnDropHandle<()>>) {
        let mut state = self.state.lock();
        (state.access, state.access_expiry) = (Some(access), expiry);
    }

    /// Drops the keys and servers.
    pub fn forget_access(&self) {
        let mut state = self.state.lock();
        (state.access, state.access_expiry) = (None, None);
    }

    /// Whether a script or a parent agent has this conversation, and not a person.
    pub fn script(&self) -> Option<Script> {
        self.state.lock().script
    }

    /// Gives the conversation to a script, or back to a person.
    pub fn set_script(&self, script: Option<Script>) {
        self.state.lock().script = script;
    }

    /// Notes why a notice starts no turn. Returns whether that is news.
    pub fn set_blocked_reason(&self, reason: Option<String>) -> bool {
        std::mem::replace(&mut self.state.lock().blocked_reason, reason.clone()) != reason
    }

    /// Counts a viewer as there.
    pub fn attend(self: &Arc<Self>, viewer: Viewer) -> Attendant {
        self.viewers.send_modify(|viewers| viewers.push(viewer));
        Attendant(Arc::clone(self), viewer)
    }

    /// Whether someone is there who can do at least what this viewer can.
    pub fn has(&self, viewer: Viewer) -> bool {
        self.viewers.borrow().iter().any(|there| *there >= viewer)
    }

    /// Returns once there has been no such viewer for this long.
    pub async fn deserted(&self, viewer: Viewer, timeout: Duration) {
        let is_there = |viewers: &Vec<Viewer>| viewers.iter().any(|there| *there >= viewer);
        let mut viewers = self.viewers.subscribe();
        while viewers.wait_for(|viewers| !is_there(viewers)).await.is_ok()
            && tokio::time::timeout(timeout, viewers.wait_for(is_there))
                .await
                .is_ok()
        {}
    }
}

#[cfg(test)]
mod tests;
