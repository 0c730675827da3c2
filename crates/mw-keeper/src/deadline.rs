//! A job's time limit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mw_protocol::HumanDuration;
use mw_sys::signals::ContinueTimer;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// A descriptor that becomes readable at the time limit, even if the machine slept or the keeper was suspended.
pub struct Deadline {
    timer: OwnedFd,
    _continues_us: Option<ContinueTimer>,
}

impl Deadline {
    /// Without a limit it never passes.
    pub fn after(limit: Option<HumanDuration>) -> io::Result<Self> {
        let timer = rustix::time::timerfd_create(
            TimerfdClockId::Boottime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        let limit = limit.map(HumanDuration::duration);
        if let Some(limit) = limit {
            let setting = Itimerspec {
                it_interval: Timespec::default(),
                it_value: limit.try_into().map_err(io::Error::other)?,
            };
            rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &setting)?;
        }
        Ok(Self {
            timer,
            _continues_us: limit.map(ContinueTimer::after).transpose()?,
        })
    }

    /// How long until it passes. None if it never will, or has.
    pub fn left(&self) -> Option<HumanDuration> {
        let left =
            Duration::try_from(rustix::time::timerfd_gettime(&self.timer).ok()?.it_value).ok()?;
        let seconds = left.max(Duration::from_millis(1)).as_secs_f64();
        HumanDuration::from_seconds(seconds)
            .ok()
            .filter(|_| !left.is_zero())
    }

    /// Whether it has passed since the last call.
    pub fn has_just_passed(&self) -> bool {
        rustix::io::read(&self.timer, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Deadline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
