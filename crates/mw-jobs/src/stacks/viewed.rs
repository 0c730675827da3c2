//! Showing and switching the stack of any workspace, for a viewer who is not in it.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mw_config::stack::{Entry, Stack};
use mw_protocol::dashboard::{DownAt, EntryCard, Health, Phase, UpAt, WorkspaceCard};
use mw_protocol::request::{Stage, Stopped};
use mw_protocol::{Error, Grants, JobView, ProcessEnv, Result, Sandbox, words};
use mw_store::{Readiness, Record};
use mw_text::phrases;

use super::{Origin, Stacks};
use crate::files::SpecFile;
use crate::requester::Requester;
use crate::variables::FileAccess;
use crate::waiting::off_thread;

/// A network file system may not answer, and the other workspaces must still be shown.
const PATIENCE: Duration = Duration::from_secs(1);

impl Stacks {
    /// A workspace's stack as its file has it now, with the health of each entry.
    pub(crate) async fn card(&self, workspace: &Path) -> WorkspaceCard {
        let entries = self.read_patiently(workspace).await.and_then(|stack| {
            let entries = stack.iter().flat_map(|stack| &stack.entries);
            entries
                .map(|entry| self.entry_card(workspace, entry))
                .collect()
        });
        WorkspaceCard {
            path: workspace.display().to_string(),
            problem: entries.as_ref().err().map(|error| error.message.clone()),
            entries: entries.unwrap_or_default(),
        }
    }

    /// Brings a stack up as it last was, and waits for that.
    pub async fn up_at(self: &Arc<Self>, requester: &Requester, up: UpAt) -> Result<Vec<JobView>> {
        let rollout = match self.rollout(&up.request_id) {
            Some(rollout) => rollout,
            None => {
                let requester = &self.conversations.reopened(requester)?.at(&up.workspace);
                let (process_env, sandbox) =
                    self.last_setting(Path::new(&up.workspace), up.process_env)?;
                let origin = Origin {
                    requester,
                    process_env: &process_env,
                    sandbox: sandbox.as_ref(),
                };
                self.begin(self.plan(origin, up.request_id, &[]).await?)?
            }
        };
        let progress = rollout
            .until(|progress| progress.is_over.then(|| progress.clone()))
            .await;
        let failed = progress
            .entries
            .iter()
            .find(|entry| matches!(entry.stage, Stage::Failed { .. }));
        match failed.or(progress.entries.iter().find(|entry| !entry.stage.is_up())) {
            Some(entry) => {
                let job = entry
                    .job
                    .map(|job| format!("; see the log of {job}"))
                    .unwrap_or_default();
                let (workspace, stage) = (words::quoted(&up.workspace), phrases::stage(entry));
                Err(Error::conflict(format!(
                    "the stack in {workspace} is not up. {}: {stage}{job}",
                    entry.name
                )))
            }
            None => Ok(progress.jobs),
        }
    }

    /// Takes a stack down.
    pub async fn down_at(
        self: &Arc<Self>,
        requester: &Requester,
        DownAt { workspace }: DownAt,
    ) -> Result<Vec<Stopped>> {
        self.down(&requester.at(workspace), &[]).await
    }

    /// The environment and the sandbox for a stack that is brought up without a shell.
    fn last_setting(
        &self,
        workspace: &Path,
        offered: Option<ProcessEnv>,
    ) -> Result<(ProcessEnv, Option<Sandbox>)> {
        let model = self.store.read(|db| db.model_for_stack(workspace))?;
        let (process_env, sandbox) = match (model, offered) {
            (Some(job), offered) if job.entry().is_some() || offered.is_none() => {
                let spec = SpecFile::new(self.settings.roots(), job.run.began_as).read()?;
                (spec.process_env, spec.sandbox)
            }
            (_, Some(offered)) => (offered, None),
            (_, None) => {
                let workspace = words::quoted(&workspace.to_string_lossy());
                let error = Error::conflict(format!(
                    "you have run nothing in {workspace}, so its stack has no environment"
                ));
                return Err(error.hint("run `mw up` there once"));
            }
        };
        // What was granted to one entry was not granted to all, nor to what the file says now.
        let sandbox = sandbox.map(|sandbox| Sandbox {
            is_vetted: false,
            grants: Grants::default(),
            ..sandbox
        });
        let process_env = ProcessEnv {
            cwd: workspace.into(),
            ..process_env
        };
        // Its jobs may have been removed, and its file may have been written inside.
        let was_sandboxed = self.store.read(|db| db.is_stack_sandboxed(workspace))?;
        let sandbox = sandbox.or_else(|| was_sandboxed.then(|| Sandbox::around(&process_env)));
        Ok((process_env, sandbox))
    }

    /// A read that hangs keeps its thread, so no second one is begun for that workspace.
    async fn read_patiently(&self, workspace: &Path) -> Result<Option<Stack>> {
        let read = async {
            let (turn, workspace) = (
                self.rollouts.take_turn(workspace, "").await,
                workspace.to_owned(),
            );
            off_thread(move || {
                let _turn = turn;
                // An error quotes the file, and a sandboxed command could have made that a link to a secret.
                let leads_out = Cell::new(false);
                let read = |path: &Path| {
                    leads_out.set(!mw_policy::resolve(path).starts_with(&workspace));
                    FileAccess::Any.read(path)
                };
                Stack::load(&workspace, read).map_err(|error| match leads_out.get() {
                    true => Error::invalid("the stack's file has a mistake; `mw up` says which"),
                    false => error,
                })
            })
            .await
        };
        let outcome = tokio::time::timeout(PATIENCE, read).await;
        outcome.unwrap_or_else(|_| Err(Error::failed("its file system does not answer")))
    }

    fn entry_card(&self, workspace: &Path, entry: &Entry) -> Result<EntryCard> {
        let record = self
            .job_of(workspace, &entry.name)?
            .map(|job| job.record().clone());
        let ready = entry.ready.as_ref().map(|ready| &ready.value);
        let running = record.as_ref().filter(|record| record.is_under_way());
        Ok(EntryCard {
            name: entry.name.clone(),
            job: record.as_ref().and_then(|record| record.id().job()),
            health: record
                .as_ref()
                .map_or(Health::Down, |record| self.health(record, entry.is_task)),
            address: running.and_then(|record| phrases::address(&record.view(), ready)),
        })
    }

    fn health(&self, record: &Record, is_task: bool) -> Health {
        match record.view().state.into() {
            Phase::Failed => Health::Failed,
            Phase::Succeeded if is_task => Health::Done,
            Phase::Succeeded | Phase::Stopped => Health::Down,
            _ if self.table.is_stopping(record) => Health::Stopping,
            _ if record.run.readiness == Readiness::Restarting => Health::Restarting,
            _ if record.is_ready() && !is_task => Health::Ready,
            Phase::Queued | Phase::Running => Health::Starting,
        }
    }
}
