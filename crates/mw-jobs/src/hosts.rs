//! The user's other machines: the list of them, who may use which, and the one link to each.

mod copying;
mod placement;
mod session;
mod ssh;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mw_config::Settings;
use mw_protocol::remote::{AddHost, Added, CommandOnHost, HostView, RemoveHost};
use mw_protocol::{Error, ErrorKind, JobSpec, OsText, ProcessEnv, Result, words};
use mw_store::{Host, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::copying::Ends;
pub(crate) use self::placement::take_over_the_queue;
pub(crate) use self::session::{Failure, SILENCE, Session};
use self::ssh::Ssh;
use crate::best_effort::{OrWarn, unless_missing};
use crate::requester::Requester;
use crate::table::JobTable;
use crate::tether::Tethers;

/// What `ssh` gets of the user's environment. These are stored, so none may be a secret.
const SSH_VARIABLES: [&str; 7] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "SSH_AUTH_SOCK",
    "KRB5CCNAME",
];

/// Owns the list of hosts, and their links.
pub struct Hosts {
    settings: Settings,
    store: Store,
    table: Arc<JobTable>,
    tethers: Tethers,
    links: Mutex<HashMap<String, Arc<Link>>>,
    /// A link has come up, or a host was removed.
    changed: Notify,
}

/// The connection to one host, and its successors.
#[derive(Default)]
struct Link {
    session: Mutex<Option<Arc<Session>>>,
    /// Held during an attempt to connect. It has the last attempt's failure, so that all who waited share that.
    attempt: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Link {
    fn open_session(&self) -> Option<Arc<Session>> {
        self.session
            .lock()
            .clone()
            .filter(|session| session.is_open())
    }
}

impl Hosts {
    pub(crate) fn new(
        settings: Settings,
        store: Store,
        table: Arc<JobTable>,
        tethers: Tethers,
    ) -> Self {
        unless_missing(std::fs::remove_dir_all(settings.roots().links_dir()))
            .or_warn("remove the last daemon's links");
        Self {
            settings,
            store,
            table,
            tethers,
            links: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Adds a host, once it has been reached.
    pub async fn add(&self, requester: &Requester, add: AddHost) -> Result<Added> {
        only_the_user(requester)?;
        ssh::check_name(&add.name)?;
        let host = Host {
            variables: ssh_variables(&add.process_env),
            name: add.name,
            ssh_config: add.ssh_config,
            agents: add.agents,
        };
        let session = match self.connect(&host).await {
            Err(lack) if lack.kind == ErrorKind::NotFound => {
                let ssh = self.ssh(&host)?;
                ssh.check_architecture().await?;
                if !add.may_install {
                    return Ok(Added::NeedsPrograms(lack.message));
                }
                ssh.install().await?;
                self.connect(&host).await?
            }
            session => session?,
        };
        self.store.write(|db| db.set_host(&host))?;
        if let Some(old) = self.link(&host.name).session.lock().replace(session) {
            old.close();
        }
        self.changed.notify_waiters();
        Ok(Added::Host(self.view(host).await))
    }

    /// Each host, with whether it can be reached now.
    pub async fn list(&self) -> Result<Vec<HostView>> {
        let hosts = self.store.read(|db| db.hosts())?;
        Ok(join_all(hosts.into_iter().map(|host| self.view(host))).await)
    }

    /// Takes a host off the list.
    pub fn remove(
        &self,
        requester: &Requester,
        RemoveHost { name, force }: &RemoveHost,
    ) -> Result<()> {
        only_the_user(requester)?;
        self.find(name)?;
        if let (jobs @ 1.., false) = (self.count_jobs(name), force) {
            return Err(Error::conflict(format!(
                "{name} still has {}",
                words::count(jobs, "unfinished job")
            ))
            .hint(
                "stop them first; --force stops tracking them, and they may keep running there",
            ));
        }
        self.store.write(|db| db.delete_host(name))?;
        if let Some(session) = self
            .links
            .lock()
            .remove(name)
            .and_then(|link| link.open_session())
        {
            session.close();
        }
        self.changed.notify_waiters();
        Ok(())
    }

    /// The command line that runs `mw` on a host, for the user to run themselves.
    pub fn command(&self, requester: &Requester, asked: &CommandOnHost) -> Result<Vec<OsText>> {
        only_the_user(requester)?;
        Ok(ssh::running_mw(
            &self.find(&asked.name)?,
            &asked.arguments,
            asked.with_a_terminal,
        ))
    }

    /// Checks that a start's host may be used and can be reached, and decides where the job runs there.
    pub(crate) async fn place(
        &self,
        requester: &Requester,
        spec: &mut JobSpec,
        workspace: &Path,
    ) -> Result<()> {
        let Some(name) = spec.host() else {
            return Ok(());
        };
        let mut host = self.find(name)?;
        if requester.is_agent() && !host.agents {
            return Err(
                Error::denied(format!("agents may not use the host {name}")).hint(format!(
                    "the user can allow that with `mw hosts add {name} --agents`"
                )),
            );
        }
        // Each login has a key agent of its own. An agent's variables are not to be trusted with `ssh`.
        let variables = ssh_variables(&spec.process_env);
        if !requester.is_agent() && variables != host.variables {
            host.variables = variables;
            self.store.write(|db| db.set_host(&host))?;
        }
        let session = self.session(&host.name, Duration::ZERO).await?;
        placement::decide(
            spec,
            workspace,
            (session.machine(), session.home()),
            requester.is_agent(),
        )
    }

    /// Whether the user no longer has a host of this name.
    pub(crate) fn was_removed(&self, name: &str) -> bool {
        self.find(name)
            .is_err_and(|error| error.kind == ErrorKind::NotFound)
    }

    /// The session with a host, if there is one already.
    pub(crate) fn open_session(&self, name: &str) -> Option<Arc<Session>> {
        self.links.lock().get(name)?.open_session()
    }

    /// The session with a host. It makes no attempt if one has failed within `max_age`, so many jobs cause few logins.
    pub(crate) async fn session(&self, name: &str, max_age: Duration) -> Result<Arc<Session>> {
        if let Some(session) = self.open_session(name) {
            return Ok(session);
        }
        let (host, link, asked_at) = (self.find(name)?, self.link(name), Instant::now());
        let mut last_failure = link.attempt.lock().await;
        if let Some(session) = link.open_session() {
            return Ok(session);
        }
        if let Some((_, error)) = last_failure
            .as_ref()
            .filter(|(at, _)| *at + max_age > asked_at)
        {
            return Err(error.clone());
        }
        let outcome = self.connect(&host).await;
        *last_failure = outcome
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        *link.session.lock() = Some(Arc::clone(outcome.as_ref().map_err(Clone::clone)?));
        self.changed.notify_waiters();
        outcome
    }

    /// Returns when it is worth trying a host again before the time.
    pub(crate) fn changed(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    async fn connect(&self, host: &Host) -> Result<Arc<Session>> {
        Session::open(self.ssh(host)?).await
    }

    fn ssh(&self, host: &Host) -> Result<Ssh> {
        Ssh::new(
            self.tethers.clone(),
            host.clone(),
            &self.settings.roots().links_dir(),
        )
    }

    fn link(&self, name: &str) -> Arc<Link> {
        Arc::clone(self.links.lock().entry(name.to_owned()).or_default())
    }

    fn find(&self, name: &str) -> Result<Host> {
        let mut hosts = self.store.read(|db| db.hosts())?;
        if let Some(index) = hosts.iter().position(|host| host.name == name) {
            return Ok(hosts.swap_remove(index));
        }
        let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
        let known = if names.is_empty() {
            String::new()
        } else {
            format!("the hosts are {}; ", names.join(", "))
        };
        Err(Error::new(
            ErrorKind::NotFound,
            format!("there is no host {}", words::quoted(name)),
        )
        .hint(known + "`mw hosts add NAME` adds one"))
    }

    fn count_jobs(&self, name: &str) -> usize {
        self.table
            .unfinished_jobs(|record| record.host() == Some(name))
            .len()
    }

    async fn view(&self, host: Host) -> HostView {
        let session = self.session(&host.name, Duration::ZERO).await;
        HostView {
            agents: host.agents,
            ssh_config: host.ssh_config.as_ref().map(ToString::to_string),
            reachable: session.is_ok(),
            version: session.as_ref().ok().map(|session| session.version()),
            error: session.err(),
            unfinished_jobs: self.count_jobs(&host.name),
            name: host.name,
        }
    }
}

fn only_the_user(requester: &Requester) -> Result<()> {
    if requester.is_agent() {
        return Err(Error::denied(
            "only the user can add, remove or log in to a host",
        ));
    }
    Ok(())
}

fn ssh_variables(process_env: &ProcessEnv) -> Vec<(OsText, OsText)> {
    let pair = |name: &&str| Some(((*name).into(), process_env.var(name)?.clone()));
    SSH_VARIABLES.iter().filter_map(pair).collect()
}
