//! What meanwhile's programs say to each other: ids, jobs, requests and the frames that carry
//! them. It is only data: nothing here reads a file or asks the kernel.

#![forbid(unsafe_code)]

mod activity;
pub mod agent;
pub mod board;
pub mod bridge;
pub mod dashboard;
mod duration;
mod error;
pub mod frame;
mod ids;
mod job;
mod limits;
pub mod log_page;
mod notice;
mod os_text;
mod permission;
mod process_env;
mod proxies;
pub mod remote;
pub mod request;
mod sandbox;
mod scheduling;
mod service;
mod spec;
mod stopping;
pub mod timeline;
pub mod words;
mod written;

pub use activity::{Activity, BusiestProcess};
pub use duration::HumanDuration;
pub use error::{Context, Error, ErrorKind, Result};
pub use ids::{
    CallId, ConversationId, EntryId, JobId, JobRef, NoticeId, RequestId, RunId, TurnId, WorkId,
};
pub use job::{Exit, Fate, JobView, Kind, Leftover, Lifetime, Port, Process, State, StoppedBy};
pub use limits::{Consumption, Enforcement, LimitChange, Limits, MemorySize};
pub use notice::{CalloutKind, Delivery, Notice, NoticeKind, Receipt, Shown};
pub use os_text::OsText;
pub use permission::{Effect, Mode, Rule, Subject};
pub use process_env::{ProcessEnv, ProcessState};
pub use proxies::Proxies;
pub use sandbox::{Grants, Sandbox};
pub use scheduling::{HEAVY, Retries, Scheduling};
pub use service::{PortChoice, RestartPolicy, StackEntry, WrittenPort, port_variable};
pub use spec::{Command, Condition, JobSpec, Shell, Size, Watch};
pub use stopping::{StopOrder, StopSignal};

/// The version of this build.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
