//! The prompts that wait in a session: for a turn of their own, or for the running turn to take them in.

use mw_protocol::agent::{Ask, AskKind, Attachment};
use mw_protocol::{Result, TurnId, words};

use super::{Awaited, Session};

/// A prompt that waits. Its turn is stored already.
pub struct Queued {
    pub turn: TurnId,
    pub ask: Ask,
    pub attachments: Vec<Attachment>,
}

impl Queued {
    fn steers(&self) -> bool {
        self.ask.kind == AskKind::Steering
    }
}

impl Session {
    /// Queues a prompt. One that steers does not wait for jobs to end.
    pub fn enqueue(&self, prompt: Queued) {
        if prompt.steers() {
            self.release_wait(Awaited::Jobs);
            self.release_wait(Awaited::JobsAndCall);
        }
        self.state.lock().queue.push_back(prompt);
    }

    /// Takes the prompt that has waited longest.
    pub fn dequeue(&self) -> Option<Queued> {
        self.state.lock().queue.pop_front()
    }

    /// The prompts that wait for the running turn to take them in.
    pub fn steering(&self) -> Vec<String> {
        let state = self.state.lock();
        state
            .queue
            .iter()
            .filter(|prompt| prompt.steers())
            .map(|prompt| words::shorten(&prompt.ask.prompt, 200))
            .collect()
    }

    /// Whether there are any of those.
    pub fn is_steered(&self) -> bool {
        self.state.lock().queue.iter().any(Queued::steers)
    }

    /// Hands the first of them to `take`. It stays queued if that fails.
    pub fn take_steering<T>(&self, take: impl FnOnce(&Queued) -> Result<T>) -> Result<Option<T>> {
        let mut state = self.state.lock();
        let Some(index) = state.queue.iter().position(Queued::steers) else {
            return Ok(None);
        };
        let taken = take(&state.queue[index])?;
        state.queue.remove(index);
        Ok(Some(taken))
    }

    /// How many prompts wait.
    pub fn queued(&self) -> usize {
        self.state.lock().queue.len()
    }
}
