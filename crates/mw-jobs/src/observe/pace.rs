//! How often a condition is looked at that the kernel does not announce.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const LONGEST_FOR_A_WAITER: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(5);

/// What a look costs.
#[derive(Clone, Copy)]
pub enum Look {
    /// Listing the listeners, which the job does not notice.
    Listeners,
    Request,
    Command,
}

/// Pauses that grow with the time since the first look.
pub struct Pace {
    began_at: Mutex<Instant>,
    /// Each waiter has a clone.
    waiters: Arc<()>,
    new_waiter: Notify,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            began_at: Mutex::new(Instant::now()),
            waiters: Arc::default(),
            new_waiter: Notify::new(),
        }
    }
}

impl Pace {
    /// Begins again with short pauses.
    pub fn reset(&self) {
        *self.began_at.lock() = Instant::now();
    }

    /// Ends the present pause, and keeps the next ones short for as long as the result is kept.
    pub fn hurry(&self) -> Arc<()> {
        self.new_waiter.notify_waiters();
        Arc::clone(&self.waiters)
    }

    /// Waits until the next look of this kind is due.
    pub async fn pause(&self, look: Look) {
        let (least_milliseconds, fraction) = match look {
            Look::Listeners => (2, 50),
            Look::Request => (5, 8),
            Look::Command => (25, 8),
        };
        let longest = match Arc::strong_count(&self.waiters) {
            1 => LONGEST,
            _ => LONGEST_FOR_A_WAITER,
        };
        let pause = (self.began_at.lock().elapsed() / fraction)
            .clamp(Duration::from_millis(least_milliseconds), longest);
        // Either way the next look is due.
        let _ = tokio::time::timeout(pause, self.new_waiter.notified()).await;
    }
}
