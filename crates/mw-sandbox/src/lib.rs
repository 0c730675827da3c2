//! The sandbox. Three kinds of process make it, each a stage of the `mw-keeper` program:
//!
//! ```text
//! namespace process          one for each conversation: its network and its overlays
//! keeper ─ guard             outside: plans the mounts, watches the masks, serves the proxy, cleans up
//!           └ bwrap ─ init   the first process inside: locks itself down, runs the command
//! ```
//!
//! None of them needs the daemon once it runs.

#![forbid(unsafe_code)]

mod advice;
mod git;
mod guard;
mod init;
mod lockdown;
mod mask_watch;
pub mod namespaces;
mod plan;
pub mod probe;
mod proxy;
mod scope;
mod survey;
pub mod variables;

use std::ffi::OsString;
use std::process::ExitCode;

pub use advice::advice;
pub use guard::STAGE as GUARD;
pub use proxy::parse as parse_proxy_request;
pub use scope::{SandboxLaunch, SandboxScope};

/// Runs the stage that this process's arguments name, if they name one.
pub fn run_stage() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match (arguments.first()?.to_str()?, &arguments[1..]) {
        (namespaces::STAGE, [socket, directory]) => {
            namespaces::serve(socket.as_ref(), directory.as_ref())
        }
        (guard::STAGE, _) => guard::run(),
        (init::STAGE, [link]) => init::run(link),
        (probe::STAGE, [bwrap]) => probe::try_it(bwrap.as_ref()),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
