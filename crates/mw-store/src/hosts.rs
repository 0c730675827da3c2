//! The other machines that jobs may run on.

use mw_protocol::OsText;
use serde::{Deserialize, Serialize};

use crate::column::Json;
use crate::handle::{Reader, Result, Writer};

/// A machine that the user has added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// What `ssh` takes.
    pub name: String,
    pub ssh_config: Option<OsText>,
    /// Agents may start jobs there.
    pub agents: bool,
    /// The few of the user's variables that `ssh` needs.
    pub variables: Vec<(OsText, OsText)>,
}

impl Reader {
    /// All hosts, by name.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.query("SELECT settings FROM hosts ORDER BY name", [], |row| {
            Ok(row.json("settings")?)
        })
    }
}

impl Writer<'_> {
    /// Adds a host, or replaces the one that has its name.
    pub fn set_host(&self, host: &Host) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO hosts (name, settings) VALUES (?, ?)",
            (&host.name, Json(host)),
        )
    }

    /// Takes a host off the list. Its jobs stay.
    pub fn delete_host(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM hosts WHERE name = ?", [name])
    }
}
