//! What every connection shares.

use std::time::Duration;

use jiff::Timestamp;
use mw_agent::Agent;
use mw_config::Settings;
use mw_jobs::waiting::in_bulk;
use mw_jobs::{Foundation, Services};
use mw_protocol::request::{DaemonStatus, RunningJobs, Stopped};
use mw_protocol::{Error, Result};
use mw_store::Store;
use mw_sys::clock::Clock;
use mw_sys::confinement;
use tokio::sync::Notify;

use crate::web;

/// A job's end may wake its agent, which starts the next.
const IDLE_AFTER: Duration = Duration::from_secs(30);

/// The daemon's parts.
pub struct Daemon {
    pub settings: Settings,
    pub jobs: Services,
    pub agent: Agent,
    pub web: web::Switch,
    pub stop_requested: Notify,
    started_at: Timestamp,
    store: Store,
    clock: Clock,
}

impl Daemon {
    /// Builds the parts, and takes over from whichever daemon came before.
    pub async fn recover(foundation: Foundation) -> Result<Self> {
        let jobs = Services::recover(foundation.clone()).await?;
        if let Some(reason) = jobs.sandboxes.status().await.reason {
            tracing::info!("there is no sandbox: {reason}");
        }
        Ok(Self {
            settings: foundation.settings.clone(),
            started_at: foundation.clock.now(),
            store: foundation.store.clone(),
            clock: foundation.clock.clone(),
            web: web::Switch::as_it_was(foundation.settings.roots().web_file(), jobs.clone()),
            agent: Agent::recover(foundation, jobs.clone())?,
            jobs,
            stop_requested: Notify::new(),
        })
    }

    /// What `mw status` shows.
    pub async fn status(&self) -> DaemonStatus {
        let mut warnings = confinement::warnings();
        if let Err(error) = self.settings.config() {
            warnings.push(format!("no job can start: {error}"));
        }
        warnings.extend(self.jobs.callouts.last_failure());
        let damage = self.store.damage().into_iter();
        warnings.extend(
            damage.map(|error| format!("{error}; {}", error.hint.as_deref().unwrap_or_default())),
        );
        DaemonStatus {
            pid: std::process::id(),
            version: mw_protocol::VERSION.to_owned(),
            started_at: self.started_at,
            sandbox: self.jobs.sandboxes.status().await,
            jobs_running: self.jobs.table.unfinished_jobs(|_| true).len(),
            jobs_queued: self.jobs.table.count_queued(None),
            limits: self.jobs.enforcement.clone(),
            warnings,
        }
    }

    /// All that is damaged in the database.
    pub async fn examine(&self) -> Result<Vec<Error>> {
        let (roots, clock) = (self.settings.roots().clone(), self.clock.clone());
        in_bulk(move || Ok(Store::open_for_reading(&roots, clock)?.examine())).await
    }

    /// Returns once no job, call or turn runs or waits, and none has ended just now.
    pub async fn until_idle(&self) {
        let table = &self.jobs.table;
        let running = || [table.queued_jobs(None, 1), table.unfinished(|_| true)].concat();
        loop {
            while let Some(job) = running().pop() {
                job.ended().await;
            }
            tokio::time::sleep(IDLE_AFTER).await;
            if running().is_empty() && !self.agent.requests.is_any_turn_running() {
                return;
            }
        }
    }

    /// Ends the turns, deals with the running jobs as `policy` says, and has the daemon stop.
    pub async fn shut_down(&self, policy: RunningJobs) -> Result<Vec<Stopped>> {
        self.jobs.lifetimes.may_shut_down(policy)?;
        self.agent.requests.halt().await;
        let stopped = self.jobs.lifetimes.shut_down(policy).await;
        self.stop_requested.notify_one();
        stopped
    }
}
