//! Where meanwhile keeps things, and what `config.toml` says.

#![forbid(unsafe_code)]

mod config;
mod live;
mod log_level;
mod projects;
mod roots;
mod settings;
mod toml_file;

pub use config::{Config, JobsConfig, ModelConfig, PermissionsConfig, SandboxConfig, ShellConfig};
pub use live::Live;
pub use log_level::log_level;
pub use projects::{Project, Projects};
pub use roots::{Root, Roots, create_private_dir, replace_file};
pub use settings::Settings;
pub use toml_file::nearest;
