//! The keeper: a small process that owns one command's process tree, log and deadline, and needs
//! no daemon for any of it. The formats that it writes are read here too, by the daemon.

#![forbid(unsafe_code)]

pub mod batch;
pub mod containers;
pub mod control;
mod deadline;
mod errands;
pub mod journal;
mod keeper;
mod life;
mod looks;
mod peers;
mod piped_input;
mod resources;
mod restarts;
mod spawn;
mod stall;
mod terminal;
pub mod tether;
mod tree;

pub use keeper::run;
pub use spawn::explain as cannot_run;

/// The name of the keeper's executable.
pub const PROGRAM: &str = "mw-keeper";

/// Set in every job to its keeper's [`mw_sys::process::ProcessId`], so that the job's processes can still
/// be recognised after the keeper has been killed.
pub const MARK_VARIABLE: &str = "MW_KEEPER";

/// The cgroup for keepers and for the helpers that jobs leave. The jobs' own lie beside it.
pub const SHARED_CGROUP: &str = "shared";
