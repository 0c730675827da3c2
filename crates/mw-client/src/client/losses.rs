//! When to stop repeating a request, because the request may be what kills each daemon.

use std::time::Duration;

use mw_protocol::request::Deadline;

/// The connections that one request has lost in a row, each soon after it was sent.
pub struct Losses {
    soon: Duration,
    max_losses: u32,
    max_crashes: u32,
    losses: u32,
    crashes: u32,
    last_crash: Option<Vec<u8>>,
}

impl Losses {
    pub fn of_a_request(deadline: Deadline) -> Self {
        let (soon, max_losses, max_crashes) = match deadline {
            Deadline::Now => (Duration::from_secs(10), 12, 3),
            // A wait is there for every death of a daemon, and must outlast what others cause.
            Deadline::At(_) | Deadline::Never => (Duration::from_millis(200), 30, 10),
        };
        Self {
            soon,
            max_losses,
            max_crashes,
            losses: 0,
            crashes: 0,
            last_crash: None,
        }
    }

    /// Counts a loss. Returns the pause before the next try, or the reason to give up.
    /// `last_crash` changes with each crash of a daemon.
    pub fn add(
        &mut self,
        after: Duration,
        last_crash: Option<Vec<u8>>,
    ) -> Result<Duration, &'static str> {
        self.losses += 1;
        self.crashes += u32::from(last_crash != self.last_crash);
        self.last_crash = last_crash;
        if after >= self.soon {
            self.losses = 0;
        }
        if self.crashes >= self.max_crashes {
            Err("the daemon keeps crashing during this request, so it is not sent again")
        } else if self.losses >= self.max_losses {
            Err("the daemon keeps dropping the connection")
        } else {
            Ok(Duration::from_millis(1) * self.losses)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a request is sent, up to 100 times, if each daemon dies this long after it.
    fn tries(deadline: Deadline, milliseconds: u64, crashes: bool) -> Option<u8> {
        let mut losses = Losses::of_a_request(deadline);
        let after = Duration::from_millis(milliseconds);
        (1..=100).find(|&daemon| losses.add(after, crashes.then(|| vec![daemon])).is_err())
    }

    #[test]
    fn crashes_end_a_request_soon_and_restarts_never_end_a_wait() {
        assert_eq!(
            [1, 60_000].map(|after| tries(Deadline::Now, after, true)),
            [Some(3); 2]
        );
        assert_eq!(tries(Deadline::Now, 900, false), Some(12));
        assert_eq!(tries(Deadline::Now, 60_000, false), None);
        assert_eq!(tries(Deadline::Never, 900, true), Some(10));
        assert_eq!(tries(Deadline::Never, 1, false), Some(30));
        assert_eq!(tries(Deadline::Never, 900, false), None);
    }
}
