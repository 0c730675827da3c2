//! The programs that people run: `mw`, a thin client, and `mwd`, the daemon's front door.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod mwd;

use std::process::ExitCode;

use mw_client::print::{self, Failure};
use mw_protocol::ErrorKind;

pub use crate::mwd::main as mwd;

/// The `mw` program.
pub fn mw() -> ExitCode {
    cli::complete::answer();
    let cli = cli::parse();
    // These commands exit with a job's status, so their own failures need a code that stands out.
    let relays_status = cli.command.relays_a_status();
    ExitCode::from(match commands::run(cli) {
        Ok(status) => status,
        Err(Failure::ClosedPipe) if relays_status => 141,
        Err(Failure::ClosedPipe) => 0,
        Err(Failure::Error(error)) => {
            print::error(&error);
            match error.kind {
                ErrorKind::TimedOut if relays_status => 124,
                _ if relays_status => 125,
                ErrorKind::NoDaemon | ErrorKind::TimedOut => 3,
                _ => 1,
            }
        }
    })
}
