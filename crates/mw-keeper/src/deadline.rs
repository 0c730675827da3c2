//! A job's time limit, and the warning before it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mw_protocol::HumanDuration;
use mw_sys::signals::ContinueTimer;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

/// A descriptor that becomes readable at the time limit, even if the machine slept or the keeper was suspended.
pub struct Deadline {
    timer: OwnedFd,
    /// Since the boot.
    at: Option<Duration>,
    /// The timer is set for the warning, and not yet for the limit.
    is_to_warn: bool,
    _continues_us: Option<ContinueTimer>,
}

/// What has made a [`Deadline`] readable.
#[derive(Debug, PartialEq)]
pub enum Reached {
    Warning,
    Limit,
}

impl Deadline {
    /// Without a limit it never passes. With `warn_ahead` it is also readable that much earlier, or at once.
    pub fn after(
        limit: Option<HumanDuration>,
        warn_ahead: Option<HumanDuration>,
    ) -> io::Result<Self> {
        let limit = limit.map(HumanDuration::duration);
        let deadline = Self {
            timer: rustix::time::timerfd_create(
                TimerfdClockId::Boottime,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?,
            at: limit.map(|limit| since_the_boot() + limit),
            is_to_warn: warn_ahead.is_some(),
            _continues_us: limit.map(ContinueTimer::after).transpose()?,
        };
        deadline
            .set(warn_ahead.unwrap_or_default().duration())
            .map(|()| deadline)
    }

    /// How long until it passes. None if it never will.
    pub fn left(&self) -> Option<HumanDuration> {
        let left =
            HumanDuration::from_seconds(self.at?.saturating_sub(since_the_boot()).as_secs_f64());
        Some(left.ok()?.max(HumanDuration::LEAST))
    }

    /// What has been reached since the last call.
    pub fn take(&mut self) -> Option<Reached> {
        rustix::io::read(&self.timer, &mut [0; 8]).ok()?;
        let is_a_warning = std::mem::take(&mut self.is_to_warn) && self.set(Duration::ZERO).is_ok();
        Some(if is_a_warning {
            Reached::Warning
        } else {
            Reached::Limit
        })
    }

    fn set(&self, ahead: Duration) -> io::Result<()> {
        let Some(at) = self.at else { return Ok(()) };
        // Zero would switch the timer off.
        let at = at.saturating_sub(ahead).max(Duration::from_nanos(1));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: at.try_into().map_err(io::Error::other)?,
        };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
        Ok(())
    }
}

impl AsFd for Deadline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

fn since_the_boot() -> Duration {
    rustix::time::clock_gettime(ClockId::Boottime)
        .try_into()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    fn next(deadline: &mut Deadline) -> Option<Reached> {
        poll(&mut [PollFd::new(deadline, PollFlags::IN)], None).unwrap();
        deadline.take()
    }

    #[test]
    fn the_warning_comes_once_and_leaves_the_limit_as_it_is() {
        let hour = Some(HumanDuration::seconds(3600));
        let mut deadline = Deadline::after(hour, hour).unwrap();
        assert_eq!(
            (next(&mut deadline), deadline.take()),
            (Some(Reached::Warning), None)
        );
        assert!(deadline.left() > Some(HumanDuration::seconds(3000)));

        let mut deadline = Deadline::after(Some(HumanDuration::LEAST), hour).unwrap();
        assert_eq!(
            [next(&mut deadline), next(&mut deadline)],
            [Some(Reached::Warning), Some(Reached::Limit)]
        );
    }
}
