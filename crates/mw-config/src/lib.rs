//! Where meanwhile keeps things, and what the files that users write say.

#![forbid(unsafe_code)]

mod config;
mod editing;
pub mod env_file;
mod live;
mod log_level;
mod mcp;
mod model;
mod notify;
mod projects;
mod queue;
mod roots;
mod settings;
pub mod stack;
pub mod text_file;
mod toml_file;
pub mod workspace;

pub use config::{Config, JobsConfig, PermissionsConfig, SandboxConfig, ShellConfig};
pub use editing::{set_key, unset_key};
pub use live::Live;
pub use log_level::log_level;
pub use mcp::ServerConfig;
pub use model::{ModelConfig, NamedModel};
pub use notify::NotifyConfig;
pub use projects::{Project, Projects};
pub use queue::{MIN_CORES, QueueConfig, QueueRule, check_queue_name};
pub use roots::{Root, Roots, create_private_dir, replace_file};
pub use settings::Settings;
pub use toml_file::nearest;
