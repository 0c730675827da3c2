//! Whether a command that has ended is run again, and after how long a pause.

use std::time::{Duration, Instant};

use mw_protocol::{Exit, RestartPolicy};

/// The pause doubles with each short run.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A run that lasts this long was no part of a crash loop.
pub const SHORT_RUN: Duration = Duration::from_secs(30);
/// This many short runs in a row are a crash loop.
pub const MAX_SHORT_RUNS: u32 = 6;

/// What follows an end.
#[derive(Debug, PartialEq)]
pub enum Decision {
    End,
    RunAgainAfter(Duration),
    GiveUp,
}

/// The runs of one job's command so far.
pub struct Restarts {
    policy: RestartPolicy,
    attempt: u32,
    began_at: Instant,
    short_runs: u32,
}

impl Restarts {
    /// The first run begins now.
    pub fn new(policy: RestartPolicy, now: Instant) -> Self {
        Self {
            policy,
            attempt: 1,
            began_at: now,
            short_runs: 0,
        }
    }

    /// Which run this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Counts the next run, which begins now.
    pub fn begin(&mut self, now: Instant) {
        (self.attempt, self.began_at) = (self.attempt + 1, now);
    }

    /// Takes in that the run has ended by itself.
    pub fn after(&mut self, exit: Exit, now: Instant) -> Decision {
        if !self.policy.applies_to(exit) {
            return Decision::End;
        }
        let was_short = now < self.began_at + SHORT_RUN;
        self.short_runs = if was_short { self.short_runs + 1 } else { 0 };
        match self.short_runs {
            MAX_SHORT_RUNS.. => Decision::GiveUp,
            count => Decision::RunAgainAfter(FIRST_PAUSE * (1 << count.saturating_sub(1))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The decisions after runs that last so many seconds.
    fn decisions(policy: RestartPolicy, exit: Exit, runs: &[u64]) -> Vec<Decision> {
        let mut now = Instant::now();
        let mut restarts = Restarts::new(policy, now);
        let decide = |&seconds: &u64| {
            now += Duration::from_secs(seconds);
            let decision = restarts.after(exit, now);
            restarts.begin(now);
            decision
        };
        runs.iter().map(decide).collect()
    }

    fn pause(milliseconds: u64) -> Decision {
        Decision::RunAgainAfter(Duration::from_millis(milliseconds))
    }

    #[test]
    fn the_policy_says_which_ends_count() {
        for (policy, exit, expected) in [
            (RestartPolicy::Never, Exit::Code(1), Decision::End),
            (RestartPolicy::OnFailure, Exit::Code(0), Decision::End),
            (RestartPolicy::OnFailure, Exit::Signal(9), pause(250)),
            (RestartPolicy::Always, Exit::Code(0), pause(250)),
        ] {
            assert_eq!(decisions(policy, exit, &[1]), [expected]);
        }
    }

    #[test]
    fn a_crash_loop_backs_off_and_ends_and_a_long_run_clears_the_count() {
        let crashes = |runs| decisions(RestartPolicy::OnFailure, Exit::Code(1), runs);
        let backing_off = [250, 500, 1000, 2000, 4000].map(pause);
        assert_eq!(crashes(&[0, 1, 29, 0, 0, 0])[..5], backing_off);
        assert_eq!(crashes(&[0, 1, 29, 0, 0, 0])[5], Decision::GiveUp);
        assert_eq!(
            crashes(&[0, 0, 0, 0, 0, 30, 0, 0])[5..],
            [250, 250, 500].map(pause)
        );
    }
}
