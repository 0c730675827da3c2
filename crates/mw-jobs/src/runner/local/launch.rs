//! Starting a local run: finding its directory and shell, and giving a keeper its launch.

use std::sync::Arc;

use async_trait::async_trait;
use mw_config::Settings;
use mw_keeper::control::{KeeperReply, Launch, StdioMode, Versioned};
use mw_policy::resolve;
use mw_protocol::{
    Command, Context, Error, Grants, HumanDuration, JobSpec, OsText, ProcessEnv, ProcessState,
    Result,
};
use mw_sandbox::SandboxLaunch;
use mw_store::{LocalRun, Place, Record};
use mw_sys::process::ProcessId;
use mw_sys::{fail_point, inheritance, programs};

use super::feed::KeeperFeed;
use super::files::{RunFiles, local};
use super::keepers::Keepers;
use super::plan::{UserPaths, plan};
use crate::files::create_parent;
use crate::processes::{ProcessEnd, reap};
use crate::runner::{Feed, Prepared};
use crate::sandboxes::ReadySandbox;
use crate::waiting::off_thread;
use crate::wire::Framed;

/// A local start that has been checked.
pub struct LocalStart {
    settings: Settings,
    keepers: Arc<Keepers>,
    sandbox: Option<ReadySandbox>,
    paths: UserPaths,
    own_network: bool,
    starters_state: ProcessState,
    /// Until it gets its launch it does nothing, and it exits if the link closes.
    keeper: Option<(ProcessId, Framed)>,
}

impl LocalStart {
    /// Checks the start's directory, and makes it canonical.
    pub async fn new(
        settings: Settings,
        keepers: Arc<Keepers>,
        sandbox: Option<ReadySandbox>,
        spec: &mut JobSpec,
    ) -> Result<Self> {
        let given_cwd = spec
            .given_cwd
            .get_or_insert_with(|| spec.process_env.cwd.clone());
        spec.process_env.cwd = given_cwd.clone();
        let (process_env, cwd) = (spec.process_env.clone(), spec.process_env.cwd.as_path());
        // Only the sandbox itself can tell what is in its `/tmp`.
        let is_cwd_visible = sandbox
            .as_ref()
            .is_none_or(|sandbox| sandbox.scope.on_host(cwd) == cwd);
        let needs_a_shell = matches!(spec.command, Command::Line(_)) || spec.stop_command.is_some();
        let paths =
            off_thread(move || UserPaths::find(process_env, is_cwd_visible, needs_a_shell)).await?;
        spec.process_env.cwd = paths.cwd.clone();
        Ok(Self {
            settings,
            keepers,
            sandbox,
            paths,
            own_network: has_own_network(spec),
            starters_state: spec.process_env.state.clone(),
            keeper: None,
        })
    }

    /// Writes the run's script, and returns what its keeper needs.
    pub fn launch(
        &self,
        record: &Record,
        files: &RunFiles,
        mut spec: JobSpec,
        limit: Option<HumanDuration>,
    ) -> Result<Launch> {
        files.prepare(&spec)?;
        let Some(sandbox) = &self.sandbox else {
            return Ok(self.plan(record, files, spec, limit));
        };
        if spec.sandbox.as_ref().is_some_and(|asked| !asked.is_vetted) {
            mw_sandbox::variables::mask(&mut spec.process_env, &sandbox.scope.grants);
        }
        let state_file = spec.shell.as_ref().and_then(|shell| shell.saves_to.clone());
        self.confine(
            self.plan(record, files, spec, limit),
            sandbox,
            files,
            state_file,
        )
    }

    /// Gives the reserved keeper its launch. Returns once the command runs.
    pub async fn hand_over(
        &mut self,
        mut launch: Launch,
        files: RunFiles,
    ) -> Result<Box<dyn Feed>> {
        // Node.js drops what does not fit into its pipe when it exits.
        let large_pipe = self
            .keepers
            .large_pipe()
            .filter(|_| launch.stdio == StdioMode::Pipe);
        launch.has_large_pipe = large_pipe.is_some();
        let reserved = self.keeper.take();
        let (keeper, mut link) = reserved.ok_or_else(|| Error::failed("no keeper was reserved"))?;
        match send_launch(keeper, &mut link, launch).await {
            Ok(keeper_end) => {
                let keepers = Arc::clone(&self.keepers);
                Ok(Box::new(KeeperFeed::launched(
                    link,
                    keeper_end,
                    files.journal,
                    keepers,
                    large_pipe,
                )))
            }
            Err(error) => {
                tokio::spawn(reap(keeper));
                Err(error)
            }
        }
    }

    fn plan(
        &self,
        record: &Record,
        files: &RunFiles,
        spec: JobSpec,
        limit: Option<HumanDuration>,
    ) -> Launch {
        let cgroup = local(record)
            .keeper
            .and_then(|keeper| self.keepers.cgroup_for(record.id(), keeper));
        Launch {
            cgroup: cgroup.map(|cgroup| cgroup.path().into()),
            ..plan(&self.settings, &self.paths, record, files, spec, limit)
        }
    }

    /// Puts the sandbox between the keeper and the command.
    fn confine(
        &self,
        launch: Launch,
        sandbox: &ReadySandbox,
        files: &RunFiles,
        state_file: Option<OsText>,
    ) -> Result<Launch> {
        let mut scope = sandbox.scope.clone();
        scope.may_commit = launch.job.is_call();
        scope.read_only = [&files.script, &files.prelude, &scope.scratch.join("jobs")]
            .map(|path| resolve(path))
            .into();
        scope.own_file = state_file.map(|file| resolve(file.as_path()));
        let outside = ProcessEnv {
            cwd: "/".into(),
            env: Default::default(),
            state: launch.process_env.state.clone(),
            ..launch.process_env
        };
        let sandbox_launch = SandboxLaunch {
            scope,
            argv: launch.argv,
            process_env: launch.process_env,
            nice: launch.nice,
            bwrap: sandbox.bwrap.clone(),
            landlock: self.settings.last_good_config().sandbox.landlock,
            namespaces: sandbox.namespaces_socket.clone(),
            cgroup: launch
                .cgroup
                .as_ref()
                .map(|cgroup| cgroup.as_path().to_owned()),
        };
        Ok(Launch {
            argv: vec![programs::OWN.into(), mw_sandbox::GUARD.into()],
            process_env: outside,
            nice: 0,
            keep_daemons: Vec::new(),
            brief: Some(serde_json::to_value(sandbox_launch).cannot("describe the sandbox")?),
            ..launch
        })
    }
}

#[async_trait]
impl Prepared for LocalStart {
    fn grants(&self) -> Grants {
        let sandbox = self.sandbox.as_ref();
        sandbox
            .map(|sandbox| sandbox.scope.grants.clone())
            .unwrap_or_default()
    }

    fn warnings(&self) -> Vec<String> {
        inheritance::shortfalls(&self.starters_state, &inheritance::own())
    }

    fn reserve(&mut self) -> Result<Place> {
        let (keeper, _) = self.keeper.insert(self.keepers.take()?);
        Ok(Place::Local(LocalRun {
            keeper: Some(*keeper),
            keepers_dir: self.settings.roots().keepers_dir(),
            own_network: self.own_network,
            process: None,
        }))
    }

    async fn start(
        mut self: Box<Self>,
        record: &Record,
        spec: JobSpec,
        limit: Option<HumanDuration>,
    ) -> Result<Box<dyn Feed>> {
        let files = RunFiles::new(self.settings.roots(), record.run.began_as);
        create_parent(&record.log).cannot(format_args!(
            "create the directory of {}",
            record.log.display()
        ))?;
        let launch = self.launch(record, &files, spec, limit)?;
        let keepers = Arc::clone(&self.keepers);
        let feed = self.hand_over(launch, files).await?;
        // The next in its queue may start the moment that this one ends.
        if record.terms().is_some() {
            keepers.replenish();
        }
        Ok(feed)
    }
}

impl Drop for LocalStart {
    fn drop(&mut self) {
        if let Some((unused, _)) = self.keeper.take() {
            tokio::spawn(reap(unused));
        }
    }
}

async fn send_launch(keeper: ProcessId, link: &mut Framed, launch: Launch) -> Result<ProcessEnd> {
    let keeper_end = ProcessEnd::of(keeper).cannot("watch the job's keeper")?;
    link.send(&Versioned::new(launch))
        .await
        .cannot("reach the job's keeper")?;
    fail_point::reach("launch-sent");
    match link.receive().await {
        Ok(KeeperReply::Refused(error)) => Err(error),
        // A keeper that died just now may have run the command, so the job stays on record.
        Ok(_) | Err(_) => Ok(keeper_end),
    }
}

/// Whether a start gets its conversation's network, and not the machine's.
pub fn has_own_network(spec: &JobSpec) -> bool {
    spec.sandbox
        .as_ref()
        .is_some_and(|sandbox| !sandbox.grants.network)
}
