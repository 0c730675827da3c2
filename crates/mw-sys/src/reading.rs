//! Whether a process is waiting to read from a terminal or a pipe, judged by the system calls that
//! its threads sleep in.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use procfs::process::{Process, Syscall};

use crate::pipes::Pipe;
use crate::process;

const MAX_POLLED: u64 = 1024;

/// Whether a process reads its input, from the least to the most certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    No,
    /// A process that we may not inspect, such as `sudo`, is asleep.
    Hidden,
    /// It waits for the terminal among other things.
    Listening,
    Blocked,
}

enum Call {
    Read,
    Poll,
    Select,
    Epoll,
}

fn call(number: i64) -> Option<Call> {
    Some(match number as libc::c_long {
        libc::SYS_read | libc::SYS_readv | libc::SYS_splice => Call::Read,
        libc::SYS_ppoll => Call::Poll,
        libc::SYS_pselect6 => Call::Select,
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => Call::Epoll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => Call::Poll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => Call::Select,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => Call::Epoll,
        _ => return None,
    })
}

/// Whether the terminal's foreground processes wait for it.
pub fn by_foreground(master: &OwnedFd, slave: &OwnedFd) -> Reading {
    let (Ok(foreground), Ok(slave)) =
        (rustix::termios::tcgetpgrp(master), rustix::fs::fstat(slave))
    else {
        return Reading::No;
    };
    let members = process::descendants(std::process::id());
    let asleep = members
        .iter()
        .filter(|stat| stat.pgrp == foreground.as_raw_pid() && stat.state == 'S');
    let sleepers = asleep.filter_map(|stat| {
        Some(Sleeper {
            process: Process::new(stat.pid).ok()?,
            source: Source::Terminal(slave.st_rdev),
        })
    });
    sleepers
        .map(|sleeper| sleeper.reading())
        .max()
        .unwrap_or(Reading::No)
}

/// Whether a process waits for a pipe.
pub fn of_pipe(pid: u32, pipe: Pipe) -> Reading {
    Process::new(pid as i32).map_or(Reading::No, |process| {
        Sleeper {
            process,
            source: Source::Pipe(pipe),
        }
        .reading()
    })
}

/// How many bytes a process has asked of a pipe, if one of its threads is blocked in that read.
pub fn bytes_awaited(pid: u32, pipe: Pipe) -> Option<u64> {
    let mut threads = Process::new(pid as i32).ok()?.tasks().ok()?.flatten();
    threads.find_map(|thread| match thread.syscall().ok()? {
        Syscall::Blocked {
            syscall_number,
            argument_registers: [descriptor, _, count, ..],
            ..
        } if syscall_number as libc::c_long == libc::SYS_read
            && Pipe::at(pid, descriptor as i32) == Some(pipe) =>
        {
            Some(count)
        }
        _ => None,
    })
}

struct Sleeper {
    process: Process,
    source: Source,
}

enum Source {
    /// With its device number.
    Terminal(u64),
    Pipe(Pipe),
}

impl Sleeper {
    fn reading(&self) -> Reading {
        let threads = self.process.tasks().into_iter().flatten().flatten();
        let readings = threads.map(|thread| match thread.syscall() {
            Ok(Syscall::Blocked {
                syscall_number,
                argument_registers: [first, second, ..],
                ..
            }) => {
                call(syscall_number).map_or(Reading::No, |call| self.in_call(&call, first, second))
            }
            Err(procfs::ProcError::PermissionDenied(_)) => Reading::Hidden,
            _ => Reading::No,
        });
        readings.max().unwrap_or(Reading::No)
    }

    fn in_call(&self, call: &Call, first: u64, second: u64) -> Reading {
        let (descriptors, reading) = match call {
            Call::Read => (Some(vec![first]), Reading::Blocked),
            Call::Poll => (
                self.polled(first, second.min(MAX_POLLED)),
                Reading::Listening,
            ),
            Call::Select => (
                self.selected(first.min(MAX_POLLED), second),
                Reading::Listening,
            ),
            Call::Epoll => (self.registered(first), Reading::Listening),
        };
        if descriptors
            .into_iter()
            .flatten()
            .any(|fd| self.is_the_source(fd))
        {
            reading
        } else {
            Reading::No
        }
    }

    /// From an array of `struct pollfd`.
    fn polled(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let array = self.memory(address, count * 8)?;
        let for_input = |&[a, b, c, d, e, f, _, _]: &[u8; 8]| {
            (i16::from_ne_bytes([e, f]) & libc::POLLIN != 0)
                .then(|| u32::from_ne_bytes([a, b, c, d]).into())
        };
        Some(array.as_chunks().0.iter().filter_map(for_input).collect())
    }

    /// From an `fd_set`.
    fn selected(&self, count: u64, address: u64) -> Option<Vec<u64>> {
        let set = self.memory(address, count.div_ceil(64) * 8)?;
        let words: Vec<u64> = set
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_ne_bytes(word))
            .collect();
        Some(
            (0..count)
                .filter(|fd| words[(fd / 64) as usize] >> (fd % 64) & 1 == 1)
                .collect(),
        )
    }

    /// From lines such as `tfd:  0 events:  19 data: …`.
    fn registered(&self, epoll: u64) -> Option<Vec<u64>> {
        let info =
            std::fs::read_to_string(format!("/proc/{}/fdinfo/{epoll}", self.process.pid)).ok()?;
        let for_input = |line: &str| {
            let mut words = line.strip_prefix("tfd:")?.split_whitespace();
            let (fd, events) = (
                words.next()?.parse().ok()?,
                i64::from_str_radix(words.nth(1)?, 16).ok()?,
            );
            (events & i64::from(libc::EPOLLIN) != 0).then_some(fd)
        };
        Some(
            info.lines()
                .filter_map(for_input)
                .take(MAX_POLLED as usize)
                .collect(),
        )
    }

    fn memory(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.process
            .mem()
            .ok()?
            .read_exact_at(&mut bytes, address)
            .ok()
            .map(|()| bytes)
    }

    fn is_the_source(&self, fd: u64) -> bool {
        let device = match self.source {
            Source::Terminal(device) => device,
            Source::Pipe(pipe) => {
                return Pipe::at(self.process.pid as u32, fd as i32) == Some(pipe);
            }
        };
        let dev_tty = rustix::fs::makedev(5, 0);
        let file = std::fs::metadata(format!("/proc/{}/fd/{}", self.process.pid, fd as u32));
        file.is_ok_and(|file| [device, dev_tty].contains(&file.rdev()))
    }
}
