//! Other people's agents: setting them up, and getting notices to them. What is installed into
//! each is under `integrations/`.

#![forbid(unsafe_code)]

mod bells;
pub mod codex;
pub mod health;
pub mod hook;
mod host;
pub mod mcp;
mod merge;
mod monitor_line;
pub mod plan;
pub mod relay;
pub mod session;
mod transcript;

pub use host::Host;
