//! Jobs, their runs, and everything that can be asked of them. It calls no model, and accepts no client.
//!
//! Each part owns one kind of state. `services.rs` builds them, and is the place to start reading.
//!
//! Every method may be cancelled at any `await`, and the process may die at any instant. Neither
//! harms a job: what must be finished runs in a task of its own, and what must be remembered is
//! in a journal or the database first.

#![forbid(unsafe_code)]

mod alerts;
mod awake;
pub mod best_effort;
mod briefing;
mod calendar;
mod callouts;
mod calls;
mod claims;
mod control;
mod conversations;
mod dashboards;
mod deletions;
mod dispatcher;
mod each;
mod files;
mod flusher;
mod forwards;
mod helper;
mod hosts;
mod job_ids;
pub mod judge;
mod lifetimes;
mod load_recorder;
mod lodgers;
mod notices;
mod observe;
mod patience;
mod per_key;
pub mod period;
mod policy;
mod port_holders;
mod ports;
pub mod processes;
mod queues;
mod rebuild;
mod requester;
pub mod reserve;
mod retention;
mod runner;
mod sandboxes;
mod scheduler;
mod services;
mod sets;
mod stacks;
mod steering;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;
pub mod tether;
pub mod tools;
mod variables;
pub mod waiting;
pub mod wire;
pub mod wording;
mod workspace;

pub use alerts::Alerts;
pub use calendar::zone;
pub use claims::Presence;
pub use lifetimes::Dependents;
pub use observe::{Skip, TerminalTail, Views, WholeLogPermit, search_for};
pub use policy::{lines_to_judge, plain_context};
pub use requester::Requester;
pub use sandboxes::Sandboxes;
pub use sandboxes::scope as sandbox_scope;
pub use scheduler::{agent_limit_for, agent_time_limit, queue_for};
pub use services::{Foundation, Services};
pub use stacks::{Plan, Step};
pub use table::{Enclosing, JobTable, Tracked};
