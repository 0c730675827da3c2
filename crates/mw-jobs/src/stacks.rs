//! Bringing a workspace's stack up and down.
//!
//! An `up` first makes a [`Plan`], which finds every mistake and starts nothing. The plan is then
//! stored, and a task carries it out. So neither a client that leaves nor a crash of the daemon ends it.

mod down;
mod execution;
mod plan;
mod planning;
mod reuse;
mod rollout;
mod viewed;

use std::collections::BTreeMap;
use std::sync::Arc;

use mw_config::Settings;
use mw_protocol::request::{Progress, Up};
use mw_protocol::{PortChoice, ProcessEnv, RequestId, Result, Sandbox, port_variable};
use mw_store::{Record, Store};
use mw_sys::clock::Clock;

pub use self::plan::{Plan, Step};
pub(crate) use self::rollout::Rollout;
use self::rollout::Rollouts;
use crate::control::Control;
use crate::conversations::Conversations;
use crate::notices::Notices;
use crate::observe::{Views, Waits};
use crate::ports::Ports;
use crate::requester::Requester;
use crate::scheduler::Scheduler;
use crate::table::JobTable;
use crate::waiting::within;

/// Owns the plans that are being carried out.
pub struct Stacks {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) ports: Arc<Ports>,
    pub(crate) views: Arc<Views>,
    pub(crate) waits: Arc<Waits>,
    pub(crate) control: Arc<Control>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) rollouts: Rollouts,
}

/// Who asks about a stack, and from where.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// Its workspace is known.
    pub requester: &'a Requester,
    /// What the entries inherit.
    pub process_env: &'a ProcessEnv,
    pub sandbox: Option<&'a Sandbox>,
}

impl Stacks {
    /// Begins to bring a stack up, unless this request has done so before. Returns once there is progress that the caller has not seen.
    pub async fn up(self: &Arc<Self>, requester: &Requester, up: Up) -> Result<Progress> {
        let rollout = match self.rollout(&up.request_id) {
            Some(rollout) => rollout,
            None => {
                let requester = &self
                    .conversations
                    .located(requester, up.process_env.cwd.as_path())
                    .await;
                let anchor = Some(requester.workspace()?.into());
                let sandbox = up.sandboxed.then(|| Sandbox {
                    anchor,
                    ..Sandbox::around(&up.process_env)
                });
                let origin = Origin {
                    requester,
                    process_env: &up.process_env,
                    sandbox: sandbox.as_ref(),
                };
                self.begin(self.plan(origin, up.request_id, &up.names).await?)?
            }
        };
        within(&self.clock, up.deadline, rollout.after(up.seen)).await;
        Ok(rollout.progress())
    }

    /// The ports of the requester's workspace, by the names of their variables. Entries that have none yet get one.
    pub async fn port_variables(&self, requester: &Requester) -> Result<BTreeMap<String, u16>> {
        let workspace = requester.workspace()?;
        let mut ports = self.ports.kept_at(workspace)?;
        let stack = self.load(requester, None).await?;
        for entry in stack.iter().flat_map(|stack| &stack.entries) {
            let port = match (entry.options.port, ports.remove(&entry.name)) {
                (None, _) => continue,
                (Some(PortChoice::Fixed(port)), _) | (Some(_), Some(port)) => port,
                (Some(_), None) => self.ports.for_name(workspace, &entry.name)?.port,
            };
            ports.insert(entry.name.clone(), port);
        }
        let port_of = |record: &Record| {
            let job = record.job().filter(|job| job.is_shared())?;
            job.name.clone().zip(job.port)
        };
        let running = self
            .table
            .unfinished_jobs(|record| requester.is_near(record));
        ports.extend(running.iter().filter_map(|job| port_of(&job.record())));
        Ok(ports
            .into_iter()
            .map(|(name, port)| (port_variable(&name), port))
            .collect())
    }

    /// The `up` that this request has begun, if it is under way or has ended lately.
    pub(crate) fn rollout(&self, request: &RequestId) -> Option<Arc<Rollout>> {
        self.rollouts.find(request)
    }
}
