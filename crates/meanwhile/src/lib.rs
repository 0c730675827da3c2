//! The programs that people run: `mw`, a thin client, and `mwd`, the daemon's front door.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod mwd;
mod outside;

use std::process::ExitCode;

use mw_client::print::{self, Failure, Outcome};
use mw_protocol::ErrorKind;

pub use crate::mwd::main as mwd;

/// The `mw` program.
pub fn mw() -> ExitCode {
    cli::complete::answer();
    let cli = cli::parse();
    let relays_status = cli.command.relays_a_status();
    exit_code(commands::run(cli), relays_status)
}

/// Reports a failure. A command that exits with a job's status needs a code for its own failures that stands out.
fn exit_code(outcome: Outcome<u8>, relays_status: bool) -> ExitCode {
    ExitCode::from(match outcome {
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
