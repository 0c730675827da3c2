//! The roots and the user's files together, for a program that outlives edits to them.

use std::sync::Arc;

use mw_protocol::Result;
use parking_lot::Mutex;

use crate::config::Config;
use crate::live::Live;
use crate::projects::Projects;
use crate::roots::Roots;

/// A handle on the roots, `config.toml` and `projects.toml`. A file is read again when it has changed.
#[derive(Clone)]
pub struct Settings(Arc<Shared>);

struct Shared {
    roots: Roots,
    config: Mutex<Live<Config>>,
    projects: Mutex<Live<Projects>>,
}

impl Settings {
    /// Makes the handle. Nothing is read yet.
    pub fn new(roots: Roots) -> Self {
        Self(Arc::new(Shared {
            config: Mutex::new(Live::new(roots.config_file())),
            projects: Mutex::new(Live::new(roots.projects_file())),
            roots,
        }))
    }

    /// Where meanwhile keeps things.
    pub fn roots(&self) -> &Roots {
        &self.0.roots
    }

    /// What `config.toml` says. Fails while the file is broken.
    pub fn config(&self) -> Result<Arc<Config>> {
        self.0.config.lock().current()
    }

    /// What `config.toml` last said, for work that must go on while the file is broken.
    pub fn last_good_config(&self) -> Arc<Config> {
        self.0.config.lock().last_good()
    }

    /// What `projects.toml` says. Fails while the file is broken.
    pub fn projects(&self) -> Result<Arc<Projects>> {
        self.0.projects.lock().current()
    }

    /// What `projects.toml` last said, for work that must go on while the file is broken.
    pub fn last_good_projects(&self) -> Arc<Projects> {
        self.0.projects.lock().last_good()
    }
}
