//! The time of day, as something that a test can replace.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// Tells the time of day. Whatever stores an instant or compares one with the present asks this.
#[derive(Clone)]
pub struct Clock {
    now: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    is_the_machines: bool,
}

impl Clock {
    /// The machine's own clock.
    pub fn system() -> Self {
        Self {
            now: Arc::new(Timestamp::now),
            is_the_machines: true,
        }
    }

    /// A clock that shows whatever `now` returns.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            now: Arc::new(now),
            is_the_machines: false,
        }
    }

    /// A descriptor that becomes readable at an instant, or when the clock is set. Unlike a sleep, it keeps to the
    /// time of day when the machine is suspended. Only the machine's own clock has one.
    pub fn alarm(&self, at: Timestamp) -> io::Result<OwnedFd> {
        if !self.is_the_machines {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let timer = rustix::time::timerfd_create(
            TimerfdClockId::Realtime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec {
                tv_sec: at.as_second(),
                tv_nsec: at.subsec_nanosecond().into(),
            },
        };
        rustix::time::timerfd_settime(
            &timer,
            TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET,
            &setting,
        )?;
        Ok(timer)
    }

    /// The present instant.
    pub fn now(&self) -> Timestamp {
        (self.now)()
    }
}
