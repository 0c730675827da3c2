//! What meanwhile asks of Linux about processes, signals, terminals and listening sockets.
//! All of the workspace's `unsafe` code is here.

pub mod cgroup;
pub mod clock;
pub mod confinement;
pub mod doing;
#[allow(unsafe_code)]
pub mod exec;
pub mod fail_point;
pub mod inheritance;
pub mod listeners;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod network;
pub mod paths;
pub mod pipes;
pub mod poll;
pub mod priority;
pub mod process;
pub mod programs;
pub mod reading;
#[allow(unsafe_code)]
pub mod signals;
pub mod socket;
pub mod system;
pub mod terminal;
#[allow(unsafe_code)]
pub mod usage;

use std::io;

/// Turns a C function's result into the error that it stands for, if it is negative.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
