//! Where meanwhile keeps things, and what the files that users write say.

#![forbid(unsafe_code)]

mod config;
pub mod env_file;
mod live;
mod log_level;
mod notify;
mod projects;
mod queue;
mod roots;
mod settings;
pub mod stack;
pub mod text_file;
mod toml_file;
pub mod workspace;

pub use config::{Config, JobsConfig, ModelConfig, PermissionsConfig, SandboxConfig, ShellConfig};
pub use live::Live;
pub use log_level::log_level;
pub use notify::NotifyConfig;
pub use projects::{Project, Projects};
pub use queue::{MIN_CORES, QueueConfig, QueueRule, check_queue_name, switch_on_auto_queue};
pub use roots::{Root, Roots, create_private_dir, replace_file};
pub use settings::Settings;
pub use toml_file::nearest;
