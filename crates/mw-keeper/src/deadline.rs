//! A job's time limit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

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
