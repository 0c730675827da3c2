//! The ports that jobs get in `$PORT`. A name keeps its port in its workspace, and no other name is given it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use mw_protocol::{Context, Error, PortChoice, Result, words};
use mw_store::{Record, Store};
use mw_sys::listeners::Listeners;

use crate::forwards::{describe_process, listener_on_localhost};
use crate::table::{JobTable, Tracked};
use crate::waiting::off_thread;

/// Below the ports that the kernel gives to outgoing connections, and clear of the well-known servers.
const RANGE: Range<u16> = 20_000..24_000;
/// With more kept ports than this, those of deleted workspaces are freed.
const CROWDED: usize = 3000;

/// Chooses ports, and remembers them.
pub struct Ports {
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
}

/// A port, and what its user should be told about it.
pub struct Assigned {
    pub port: u16,
    pub warning: Option<String>,
}

impl Ports {
    /// The port for a job that starts now.
    pub(crate) fn for_start(
        &self,
        workspace: &Path,
        name: Option<&str>,
        choice: PortChoice,
    ) -> Result<Assigned> {
        let port = match (choice, name) {
            (PortChoice::Fixed(port), _) => port,
            (_, Some(name)) => match self.for_name(workspace, name)? {
                kept if self.holder(kept.port).is_none() => return Ok(kept),
                // Two conversations can each have a plain job of this name.
                _ => self.choose(workspace, name)?,
            },
            (_, None) => self.choose(workspace, "")?,
        };
        Ok(Assigned {
            port,
            warning: None,
        })
    }

    /// The port that is kept for a name. If a stranger has taken it, the name gets another.
    pub(crate) fn for_name(&self, workspace: &Path, name: &str) -> Result<Assigned> {
        let earlier = self.kept_at(workspace)?.remove(name);
        let is_the_names =
            |job: &Record| job.work.workspace() == workspace && job.name() == Some(name);
        let is_usable = |port: u16| match self.holder(port) {
            Some(job) => Ok(is_the_names(&job.record())),
            None => listeners().map(|all| all.on(port).is_empty()),
        };
        if let Some(port) = earlier
            && is_usable(port)?
        {
            return Ok(Assigned {
                port,
                warning: None,
            });
        }
        let port = self.choose(workspace, name)?;
        self.store.write(|db| db.keep_port(workspace, name, port))?;
        let warning = earlier.map(|earlier| {
            format!(
                "another program has taken port {earlier}, so {} has port {port} from now on",
                words::quoted(name)
            )
        });
        Ok(Assigned { port, warning })
    }

    /// A workspace's kept ports, by name.
    pub(crate) fn kept_at(&self, workspace: &Path) -> Result<BTreeMap<String, u16>> {
        let all = self.store.read(|db| db.kept_ports())?.into_iter();
        Ok(all
            .filter(|kept| kept.workspace == workspace)
            .map(|kept| (kept.name, kept.port))
            .collect())
    }

    /// Refuses a fixed port that is in use on this machine, and otherwise makes sure that there is one to choose.
    pub(crate) async fn check(&self, choice: PortChoice, has_own_network: bool) -> Result<()> {
        let port = match choice {
            PortChoice::Fixed(_) if has_own_network => return Ok(()),
            PortChoice::Fixed(port) => port,
            PortChoice::Auto | PortChoice::Offered => return self.make_room().await,
        };
        let user = match (self.holder(port), listener_on_localhost(port)) {
            (Some(job), _) => {
                let job = job.record();
                format!("job {}, in {}", job.label(), words::quoted(job.work.cwd()))
            }
            (None, Some(listener)) => {
                let process = describe_process(&self.table, listener).await;
                process.unwrap_or_else(|| "another user's program".to_owned())
            }
            (None, None) => return Ok(()),
        };
        Err(Error::conflict(format!("port {port} is held by {user}"))
            .hint("stop that, or ask for the port `auto`"))
    }

    async fn make_room(&self) -> Result<()> {
        let kept = self.store.read(|db| db.kept_ports())?;
        if kept.len() < CROWDED {
            return Ok(());
        }
        let mut gone: BTreeSet<_> = kept.into_iter().map(|kept| kept.workspace).collect();
        let gone = off_thread(move || {
            gone.retain(|workspace| matches!(workspace.try_exists(), Ok(false)));
            gone
        })
        .await;
        self.store.write(|db| {
            gone.iter()
                .try_for_each(|workspace| db.free_ports(workspace))
        })
    }

    /// The running job that was given this port. It may not listen there yet.
    fn holder(&self, port: u16) -> Option<Tracked> {
        self.table
            .unfinished_jobs(|record| record.job().and_then(|job| job.port) == Some(port))
            .pop()
    }

    /// A port that nobody has. The search begins at a hash, which keeps the daemons of several users apart.
    fn choose(&self, workspace: &Path, name: &str) -> Result<u16> {
        let mut taken: HashSet<u16> = listeners()?
            .iter()
            .map(|listener| listener.address.port())
            .collect();
        taken.extend(
            self.store
                .read(|db| db.kept_ports())?
                .iter()
                .map(|kept| kept.port),
        );
        let running = self.table.unfinished_jobs(|_| true);
        taken.extend(running.iter().filter_map(|job| job.record().job()?.port));
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((workspace, name));
        let from_the_hash = RANGE.cycle().skip(hash as usize % RANGE.len());
        let free = from_the_hash
            .take(RANGE.len())
            .find(|port| !taken.contains(port));
        free.ok_or_else(|| {
            Error::conflict(format!(
                "every port from {} to {} is in use, or kept for a service",
                RANGE.start,
                RANGE.end - 1
            ))
            .hint("give a number, or delete worktrees that you no longer need")
        })
    }
}

fn listeners() -> Result<Listeners> {
    Listeners::now().cannot("list the listening ports")
}
