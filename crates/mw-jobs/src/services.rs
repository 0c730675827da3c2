//! Builds each part of this crate, and hands it the parts that it needs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::OnceLock;

use futures_util::FutureExt;
use mw_config::Settings;
use mw_protocol::remote::Venue;
use mw_protocol::{Enforcement, Result};
use mw_store::Store;
use mw_sys::clock::Clock;

use crate::alerts::Alerts;
use crate::best_effort::OrWarn;
use crate::briefing::Briefing;
use crate::callouts::Callouts;
use crate::calls::Calls;
use crate::control::Control;
use crate::conversations::Conversations;
use crate::dashboards::Dashboards;
use crate::deletions::Deletions;
use crate::dispatcher::Dispatcher;
use crate::flusher::Flusher;
use crate::forwards::{Forwards, Mirrors};
use crate::hosts::Hosts;
use crate::job_ids::JobIds;
use crate::judge::Judges;
use crate::lifetimes::Lifetimes;
use crate::load_recorder::LoadRecorder;
use crate::lodgers::Lodgers;
use crate::notices::Notices;
use crate::observe::{ChangeFeed, MergedLogs, Output, ReadyWatch, Timelines, Views, Waits};
use crate::ports::Ports;
use crate::queues::Queues;
use crate::rebuild::rebuild;
use crate::retention::Retention;
use crate::runner::Runner;
use crate::runner::elsewhere::ElsewhereRunner;
use crate::runner::elsewhere::slurm::Clusters;
use crate::runner::local::{LocalRunner, Scope};
use crate::runner::places::Places;
use crate::sandboxes::Sandboxes;
use crate::scheduler::Scheduler;
use crate::sets::Sets;
use crate::stacks::Stacks;
use crate::steering::Steering;
use crate::supervisor::Supervisors;
use crate::table::{JobEvent, JobTable};
use crate::tether::Tethers;
use crate::tools::JobTools;

/// The parts of this crate. It has no state and no behaviour of its own, and no part knows of it.
#[derive(Clone)]
pub struct Services {
    pub table: Arc<JobTable>,
    pub job_ids: Arc<JobIds>,
    pub conversations: Arc<Conversations>,
    pub alerts: Arc<Alerts>,
    pub callouts: Arc<Callouts>,
    pub notices: Arc<Notices>,
    pub judges: Arc<Judges>,
    pub sandboxes: Arc<Sandboxes>,
    pub views: Arc<Views>,
    pub briefing: Arc<Briefing>,
    pub output: Arc<Output>,
    pub merged_logs: Arc<MergedLogs>,
    pub waits: Arc<Waits>,
    pub change_feed: Arc<ChangeFeed>,
    pub dashboards: Arc<Dashboards>,
    pub timelines: Arc<Timelines>,
    pub control: Arc<Control>,
    pub steering: Arc<Steering>,
    pub hosts: Arc<Hosts>,
    pub lodgers: Arc<Lodgers>,
    /// How limits are enforced.
    pub enforcement: Enforcement,
    pub scheduler: Arc<Scheduler>,
    pub calls: Arc<Calls>,
    pub retention: Arc<Retention>,
    pub lifetimes: Arc<Lifetimes>,
    pub stacks: Arc<Stacks>,
    pub tools: Arc<JobTools>,
}

/// What the daemon provides.
#[derive(Clone)]
pub struct Foundation {
    pub settings: Settings,
    pub store: Store,
    pub clock: Clock,
    pub keeper_program: PathBuf,
}

impl Services {
    /// Builds the parts, and takes over from whichever daemon came before.
    pub async fn recover(foundation: Foundation) -> Result<Self> {
        let (settings, program) = (
            foundation.settings.clone(),
            foundation.keeper_program.clone(),
        );
        let scope = Scope::open().await;
        Self::with_runner(foundation, |sandboxes| {
            Arc::new(LocalRunner::new(settings, sandboxes, program, scope))
        })
        .await
    }

    /// Like [`Self::recover`], with another runner.
    #[rustfmt::skip] // As a table, it shows what each part depends on.
    pub(crate) async fn with_runner(
        Foundation { settings, store, clock, keeper_program }: Foundation,
        runner: impl FnOnce(Arc<Sandboxes>) -> Arc<dyn Runner>,
    ) -> Result<Self> {
        /// Makes a part from clones of the variables that are named like its fields.
        macro_rules! part {
            ($type:ident { $($shared:ident),* $(; $own:ident)? }) => {
                Arc::new($type { $($shared: $shared.clone(),)* $($own: Default::default())? })
            };
        }
        let table = Arc::new(JobTable::new(store.clone()));
        let judges = Arc::new(Judges::default());
        let sandboxes = Arc::new(Sandboxes::new(settings.clone(), table.clone(), keeper_program.clone()));
        let tethers = Tethers { keeper_program };
        let hosts = Arc::new(Hosts::new(settings.clone(), store.clone(), table.clone(), tethers.clone()));
        let (clusters, follow_set) = (Arc::new(Clusters::new(tethers)), Arc::new(OnceLock::new()));
        let elsewhere = part!(ElsewhereRunner { settings, hosts, clusters, follow_set; couriers });
        let runner: Arc<dyn Runner> = Arc::new(Places { local: runner(sandboxes.clone()), elsewhere });
        let conversations = part!(Conversations { settings, store; in_use });
        let alerts = part!(Alerts { settings, store; news });
        let callouts = part!(Callouts { settings, store, alerts; last_failure });
        let notices = part!(Notices { settings, store, clock, alerts; claims });
        let queues = part!(Queues { settings, store, clock, table; state });
        let flusher = part!(Flusher { settings; pending });
        let supervisors = part!(Supervisors { settings, clock, table, notices, runner, queues; retry_now });
        let forwards = part!(Forwards { settings, store, clock, table, notices, runner; jobs });
        let mirrors = part!(Mirrors { settings, table, sandboxes, runner, forwards; state });
        let ports = part!(Ports { store, table });
        let views = part!(Views { store, clock, table, runner, forwards, queues });
        let briefing = part!(Briefing { settings, store, table, views });
        let output = part!(Output { clock, table, runner, queues });
        let merged_logs = part!(MergedLogs { store, clock, table, output });
        let ready_watch = part!(ReadyWatch { settings, store, table, runner, forwards, output; checks });
        let waits = part!(Waits { store, clock, table, runner, forwards, views, output, ready_watch });
        let change_feed = Arc::new(ChangeFeed::new(table.clone(), views.clone()));
        let control = part!(Control { settings, store, table, runner, output, supervisors, flusher });
        let deletions = part!(Deletions { store, table, control; changed });
        let scheduler = part!(Scheduler { settings, store, clock, table, conversations, judges, runner, supervisors, control, ports, mirrors, queues, flusher, hosts; is_closed });
        let lodgers = part!(Lodgers { settings, clock, scheduler, control, output; withdrawn });
        let sets = part!(Sets { conversations, notices, scheduler, control, clusters });
        follow_set.get_or_init(|| Box::new(move |courier| sets.clone().follow(courier).boxed()));
        let dispatcher = part!(Dispatcher { clock, table, runner, queues, supervisors, scheduler });
        let steering = part!(Steering { settings, clock, table, runner, queues, views, dispatcher; turns });
        let stacks = part!(Stacks {
            settings, store, clock, table, conversations, notices, ports, views, waits, control, scheduler; rollouts
        });
        let dashboards = part!(Dashboards { store, table, queues, views, change_feed, stacks });
        let timelines = part!(Timelines { store, clock, queues });
        let load_recorder = part!(LoadRecorder { settings, store, clock, table, runner, output });
        let calls = part!(Calls {
            settings, store, judges, runner, supervisors, output, control, scheduler
        });
        let retention = part!(Retention {
            settings, store, clock, table, conversations, alerts, sandboxes, supervisors; wake
        });
        let lifetimes = part!(Lifetimes {
            store, table, sandboxes, control, scheduler, retention; leases
        });
        let tools = part!(JobTools {
            store, clock, table, conversations, notices, views, output, merged_logs, waits, control, steering, scheduler, stacks });

        let job_ids = Arc::new(JobIds::open(settings.roots())?);
        let noted = job_ids.clone();
        table.listen(move |event| {
            if let JobEvent::Changed(job) = event && let Some(id) = job.id().job() {
                noted.note(id);
            }
        });
        rebuild(&settings, &store, &*runner, job_ids.highest()).await?;
        crate::workspace::fill_in(&settings, &store).await.or_warn("find the workspaces of earlier jobs");
        crate::reserve::keep(settings.roots());
        scheduler.forget_a_half_queued_job().or_warn("take back a job that was being queued");
        queues.start()?;
        let mut unfinished = store.read(|db| db.unfinished())?;
        // A set must find its jobs taken over.
        unfinished.sort_by_key(|record| record.venue() == Venue::Set);
        for record in unfinished {
            supervisors.resume(record).await?;
        }
        forwards.start().await;
        mirrors.start().await;
        ready_watch.start();
        stacks.resume();
        tokio::spawn(dispatcher.run());
        tokio::spawn(flusher.run());
        tokio::spawn(load_recorder.run());
        tokio::spawn(callouts.clone().run());
        tokio::spawn(crate::awake::keep(settings.clone(), table.clone()));
        tokio::spawn(deletions.watch());
        lifetimes.resume_leases()?;
        tokio::spawn(retention.clone().enforce());
        Ok(Self {
            table, job_ids, conversations, alerts, callouts, notices, judges, sandboxes, views, briefing, output, merged_logs, waits, change_feed, dashboards, timelines,
            control, steering, hosts, lodgers, scheduler, calls, retention, lifetimes, stacks, tools, enforcement: runner.enforcement(),
        })
    }
}
