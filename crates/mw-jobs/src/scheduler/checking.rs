//! The checks of a start that do not depend on other jobs.

use std::path::PathBuf;
use std::sync::Arc;

use mw_protocol::remote::Venue;
use mw_protocol::{
    ConversationId, HumanDuration, JobId, JobSpec, Kind, Limits, PortChoice, Result,
};
use mw_store::{Due, HabitKey, Starter, Terms};

use super::{Scheduler, admission, new_job, queue_for, resources, terms};
use crate::control::bound_watch;
use crate::forwards::Guest;
use crate::judge::Standard;
use crate::observe::check_condition;
use crate::policy::{lines_to_judge, plain_context};
use crate::queues::machine;
use crate::requester::Requester;
use crate::runner::Prepared;
use crate::runner::elsewhere::slurm;
use crate::variables::{self, FromFiles};
use crate::{each, hosts, patience, workspace};

/// A start that has passed every check that does not depend on other jobs.
pub(super) struct Checked {
    pub spec: JobSpec,
    pub workspace: PathBuf,
    /// Other conversations will be able to join it.
    pub is_shared: bool,
    pub limit: Option<HumanDuration>,
    pub limits: Limits,
    pub habit: Option<HabitKey>,
    /// None if it is to start at once.
    pub terms: Option<(Terms, Option<Due>)>,
    pub from_files: FromFiles,
    pub prepared: Box<dyn Prepared>,
    pub guest: Option<Arc<Guest>>,
}

impl Checked {
    /// The start with the variables that its command will see, but for the number of its port.
    pub fn spec_with_variables(&self) -> Result<JobSpec> {
        let mut spec = self.spec.clone();
        spec.process_env.env.extend(variables::all(
            &self.spec,
            self.from_files.clone(),
            some_port(&self.spec),
        )?);
        Ok(spec)
    }
}

impl Scheduler {
    pub(super) async fn check(&self, requester: &Requester, mut spec: JobSpec) -> Result<Checked> {
        let (config, conversation) = (self.settings.config()?, requester.conversation()?.id);
        admission::check_spec(&spec)?;
        slurm::admit(&mut spec, &config)?;
        each::admit(&mut spec)?;
        hosts::take_over_the_queue(&mut spec)?;
        let is_here = spec.venue() == Venue::Local;
        if let Some(condition) = spec.ready_condition(some_port(&spec)) {
            check_condition(&condition).await?;
        }
        for watch in &mut spec.watches {
            bound_watch(watch, &config.jobs).await?;
        }
        let (is_agent, is_a_subagent) = (requester.is_agent(), spec.title.is_some());
        // Whoever gives a terminal, a port or a ready condition needs the job now, and a stack waits for its tasks.
        let can_wait = spec.kind == Kind::Job
            && !spec.tty
            && spec.port.is_none()
            && spec.ready.is_none()
            && spec.entry.is_none();
        if is_agent && is_here && can_wait && !is_a_subagent && spec.scheduling.queue.is_none() {
            spec.scheduling.queue = queue_for(&spec.command.to_line(), &config.queue);
        }
        if is_here {
            resources::check(&spec.limits, machine)?;
        }
        let limits = spec
            .limits
            .or(if is_agent && !is_a_subagent && spec.slurm.is_none() {
                config.jobs.agent_limits()
            } else {
                Limits::default()
            });
        spec.stall = patience::stall_limit(&spec, is_agent, &config.jobs)?;
        let limit = admission::time_limit(&spec, is_agent, &config.jobs)?;
        let terms = terms::of(&spec, limit, is_agent, self.clock.now())?;
        let mut checked = Checked {
            limit,
            limits,
            terms,
            ..self.prepare(requester, spec).await?
        };
        if !is_here {
            self.hosts
                .place(requester, &mut checked.spec, &checked.workspace)
                .await?;
            // Its venue holds it to our bounds. What it uses there says nothing about this machine.
            (checked.spec.limit, checked.spec.limits, checked.habit) = (limit, limits, None);
        }
        checked.from_files = variables::read_files(
            &self.settings,
            conversation,
            &checked.spec,
            requester.is_agent(),
        )
        .await?;
        checked.is_shared = new_job(
            JobId(0),
            &checked.spec,
            Starter::User,
            config.jobs.default_lifetime,
        )
        .is_shared();
        if requester.is_agent() {
            self.judge(
                conversation,
                &checked.spec_with_variables()?,
                checked.prepared.grants(),
            )
            .await?;
        }
        Ok(checked)
    }

    /// Looks up all that a run needs in the user's file systems.
    pub(super) async fn prepare(
        &self,
        requester: &Requester,
        mut spec: JobSpec,
    ) -> Result<Checked> {
        let conversation = requester.conversation()?.id;
        let prepared = self.runner.prepare(conversation, &mut spec).await?;
        let (own, habit) = workspace::find_with_habit(&self.settings, &spec).await;
        let workspace = self.workspace_of(conversation, &spec, own).await;
        Ok(Checked {
            habit: Some(habit),
            ..self.readied(conversation, spec, prepared, workspace).await
        })
    }

    /// A prepared start, once its sandbox can reach the workspace's services.
    pub(super) async fn readied(
        &self,
        conversation: ConversationId,
        spec: JobSpec,
        prepared: Box<dyn Prepared>,
        workspace: PathBuf,
    ) -> Checked {
        let guest = match spec
            .sandbox
            .as_ref()
            .filter(|_| spec.venue() == Venue::Local)
        {
            Some(sandbox) => self.mirrors.admit(conversation, sandbox).await,
            None => None,
        };
        Checked {
            spec,
            workspace,
            is_shared: false,
            limit: None,
            limits: Limits::default(),
            habit: None,
            terms: None,
            from_files: FromFiles::new(),
            prepared,
            guest,
        }
    }

    /// `own` is the workspace of the start's directory.
    async fn workspace_of(
        &self,
        conversation: ConversationId,
        spec: &JobSpec,
        own: PathBuf,
    ) -> PathBuf {
        if let Some(entry) = &spec.entry {
            return entry.workspace.as_path().to_owned();
        }
        // A sandbox can run a command in any directory, and must not get another workspace's names and ports that way.
        let home = match spec.sandbox.as_ref().map(|sandbox| &sandbox.anchor) {
            None => return own,
            Some(Some(anchor)) => workspace::find(&self.settings, anchor.as_path()).await,
            Some(None) => self.settings.roots().scratch(conversation),
        };
        if own.starts_with(&home) { own } else { home }
    }

    /// Refuses what no agent's job may do in the sandbox, or what could not work outside it.
    async fn judge(
        &self,
        conversation: ConversationId,
        spec: &JobSpec,
        grants: mw_protocol::Grants,
    ) -> Result<()> {
        let standard = match spec.sandbox {
            Some(_) => Standard::Strict,
            None if spec.tty => return Ok(()),
            None => Standard::Workable,
        };
        let mut context = plain_context(self.settings.roots(), conversation, &spec.process_env);
        context.grants = grants;
        for line in lines_to_judge(spec, &context.cwd, std::iter::empty()) {
            self.judges
                .judge_job(conversation, line, context.clone(), standard)
                .await?;
        }
        Ok(())
    }
}

/// A port to check a start with, before it is given one.
fn some_port(spec: &JobSpec) -> Option<u16> {
    spec.port.map(|choice| match choice {
        PortChoice::Fixed(port) => port,
        PortChoice::Auto | PortChoice::Offered => u16::MAX,
    })
}
