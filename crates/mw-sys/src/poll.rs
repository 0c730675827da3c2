//! Waiting for one descriptor.

use std::os::fd::AsFd;

use jiff::Timestamp;
use mw_protocol::HumanDuration;
use rustix::event::{PollFd, PollFlags, Timespec};

/// Whether the descriptor became readable in time.
pub fn await_readable(fd: &impl AsFd, until: Option<Timestamp>) -> bool {
    loop {
        let left = until.and_then(|until| {
            Timespec::try_from(HumanDuration::between(Timestamp::now(), until).duration()).ok()
        });
        match rustix::event::poll(&mut [PollFd::new(fd, PollFlags::IN)], left.as_ref()) {
            Err(rustix::io::Errno::INTR) => {}
            ready => return ready == Ok(1),
        }
    }
}
