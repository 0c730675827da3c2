//! The ports that jobs get in `$PORT`. A name keeps its port in its workspace, and no other name is given it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use mw_protocol::{Context, Error, PortChoice, Result, StackEntry, words};
use mw_store::{Record, Store};
use mw_sys::listeners::Listeners;

use crate::port_holders::{describe_process, listener_on_localhost};
use crate::table::{JobTable, Tracked};
use crate::waiting::off_thread;

/// Below the ports that the kernel gives to outgoing connections, and clear of the well-known servers.
const RANGE: Range<u16> = 20_000..24_000;
/// With more kept ports than this, those of deleted workspaces are freed, and then those of names that have no job.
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
        is_shared: bool,
        choice: PortChoice,
    ) -> Result<Assigned> {
        let is_in_use = |name| {
            self.holders(|job| has_name(job, workspace, name))
                .next()
                .is_some()
        };
        let port = match (choice, name) {
            (PortChoice::Fixed(port), _) => port,
            // Two conversations can each have a plain job of one name. The first has that name's port.
            (_, Some(name)) if is_shared || !is_in_use(name) => {
                return self.for_name(workspace, name);
            }
            (_, name) => self.choose(workspace, name.unwrap_or_default())?,
        };
        Ok(Assigned {
            port,
            warning: None,
        })
    }

    /// Brings the ports that an entry's job was given up to date, for its restart.
    pub(crate) fn refresh(&self, entry: &mut StackEntry) -> Result<()> {
        let kept = self.kept_at(entry.workspace.as_path())?;
        for (name, port) in entry
            .ports
            .iter_mut()
            .filter(|(_, port)| RANGE.contains(port))
        {
            *port = kept.get(name).copied().unwrap_or(*port);
        }
        Ok(())
    }

    /// The port that is kept for a name. If a stranger has taken it, the name gets another.
    pub(crate) fn for_name(&self, workspace: &Path, name: &str) -> Result<Assigned> {
        let earlier = self.kept_at(workspace)?.remove(name);
        let is_its_service = |job: &Record| has_name(job, workspace, name) && job.is_shared();
        let is_usable = |port: u16| -> Result<bool> {
            let is_its_own = self.holders(is_its_service).any(|held| held == port);
            Ok(is_its_own || (self.holder(port).is_none() && listeners()?.on(port).is_empty()))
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
    pub(crate) async fn check(
        &self,
        workspace: &Path,
        choice: PortChoice,
        is_sandboxed: bool,
    ) -> Result<()> {
        let port = match choice {
            // It has a network of its own, but its forward must not take another workspace's port.
            PortChoice::Fixed(port) if is_sandboxed => {
                let kept = self.store.read(|db| db.kept_ports())?;
                if kept
                    .iter()
                    .any(|kept| kept.port == port && kept.workspace != workspace)
                {
                    return Err(Error::conflict(format!(
                        "port {port} is kept for another workspace"
                    )));
                }
                return Ok(());
            }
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
                .try_for_each(|workspace| db.free_ports(workspace))?;
            if db.kept_ports()?.len() >= CROWDED {
                db.free_ports_without_jobs()?;
            }
            Ok(())
        })
    }

    /// The ports that were given to the running jobs that match.
    fn holders(&self, matches: impl Fn(&Record) -> bool) -> impl Iterator<Item = u16> {
        self.table
            .unfinished_jobs(matches)
            .into_iter()
            .filter_map(|job| job.record().job()?.port)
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
        taken.extend(self.holders(|_| true));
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

fn has_name(job: &Record, workspace: &Path, name: &str) -> bool {
    job.work.workspace() == workspace && job.name() == Some(name)
}

fn listeners() -> Result<Listeners> {
    Listeners::now().cannot("list the listening ports")
}
