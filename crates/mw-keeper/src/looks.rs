//! When to look for something that the kernel does not announce.

use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// A few looks after some event, at pauses that double. Then they end, so that an idle job wakes nobody.
#[derive(Clone, Copy, Default)]
pub struct Looks(Option<(Instant, Duration)>);

impl Looks {
    /// Looks that begin after a pause.
    pub fn after(pause: Duration, now: Instant) -> Self {
        Self(Some((now + pause, pause)))
    }

    /// When the next is due.
    pub fn alarm(self) -> Option<Instant> {
        self.0.map(|(due, _)| due)
    }

    /// Whether one is due. If so, the next is planned.
    pub fn take_due(&mut self, now: Instant) -> bool {
        let Some((_, pause)) = self.0.take_if(|(due, _)| *due <= now) else {
            return false;
        };
        if pause * 2 <= LONGEST_PAUSE {
            *self = Self::after(pause * 2, now);
        }
        true
    }
}
