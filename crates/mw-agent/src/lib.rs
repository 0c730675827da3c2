//! meanwhile's own agent: conversations and their turns, the hidden shell and the file
//! tools. To `mw-jobs` it is one more user.
//!
//! A conversation is its stored entries. A turn appends to them, the model's history is made from
//! them, and a view only follows them, so a turn needs no client and a client can come at any time.

#![forbid(unsafe_code)]

mod access;
mod approval;
mod attachments;
mod background;
mod caches;
mod disk;
mod driver;
mod error;
mod follow;
mod guidance;
mod images;
mod ledger;
mod models;
mod modes;
mod requests;
mod secrets;
mod servers;
mod session;
mod settings;
mod shell;
mod subagents;
mod text;
mod tools;
mod turn;
mod undo;
mod wake_budget;

use std::sync::Arc;

use mw_jobs::tether::Tethers;
use mw_jobs::{Foundation, Services};
use mw_protocol::Result;

use crate::driver::Driver;
use crate::follow::Followers;
use crate::models::Models;
use crate::modes::Modes;
use crate::requests::Requests;
use crate::servers::Servers;
pub use crate::session::Attendant;
use crate::session::Sessions;
pub use crate::settings::{change_projects, login};
use crate::subagents::Subagents;
use crate::turn::Turns;
use crate::undo::Undo;

/// The parts of the agent that answer requests. It has no state of its own, and no part knows of it.
pub struct Agent {
    pub requests: Requests,
    pub followers: Followers,
    pub modes: Arc<Modes>,
    pub models: Arc<Models>,
    pub undo: Arc<Undo>,
}

impl Agent {
    /// Builds the parts, and ends the turns that the last daemon left unfinished. Needs a Tokio runtime.
    pub fn recover(foundation: Foundation, jobs: Services) -> Result<Self> {
        let Foundation {
            settings,
            store,
            clock,
            keeper_program,
        } = foundation;
        let (sessions, to_drive) = Sessions::new(store.clone(), clock.clone());
        let sessions = Arc::new(sessions);
        let models = Arc::new(Models::new(settings.clone(), store.clone(), clock.clone()));
        let modes = Arc::new(Modes {
            settings: settings.clone(),
            store: store.clone(),
            sandboxes: jobs.sandboxes.clone(),
        });
        let undo = Arc::new(Undo::new(
            settings.clone(),
            store.clone(),
            jobs.table.clone(),
            sessions.clone(),
        ));
        let subagents = Arc::new(Subagents {
            settings: settings.clone(),
            store: store.clone(),
            jobs: jobs.clone(),
            sessions: sessions.clone(),
            client_program: keeper_program.with_file_name("mw"),
        });
        let tethers = Tethers { keeper_program };
        let turns = Turns {
            settings: settings.clone(),
            store: store.clone(),
            clock,
            jobs: jobs.clone(),
            sessions: sessions.clone(),
            models: models.clone(),
            modes: modes.clone(),
            undo: undo.clone(),
            subagents,
            servers: Arc::new(Servers::new(settings.clone(), tethers.clone())),
            tethers: tethers.clone(),
        };
        let driver = Driver::start(turns, to_drive)?;
        tokio::spawn(undo.clone().follow_jobs(jobs.notices.subscribe()));
        Ok(Self {
            followers: Followers {
                store: store.clone(),
                jobs: jobs.clone(),
                sessions: sessions.clone(),
            },
            requests: Requests {
                settings,
                store,
                jobs,
                sessions,
                models: models.clone(),
                modes: modes.clone(),
                undo: undo.clone(),
                tethers,
                driver,
            },
            modes,
            models,
            undo,
        })
    }
}
