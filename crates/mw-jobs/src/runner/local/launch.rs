//! Starting a local run: finding its directory and shell, and giving a keeper its launch.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use mw_config::Settings;
use mw_keeper::containers::names_an_engine;
use mw_keeper::control::{KeeperReply, Launch, StdioMode, Versioned};
use mw_policy::resolve;
use mw_protocol::{
    Command, Condition, Context, Error, Grants, HEAVY, HumanDuration, JobSpec, Kind, OsText,
    ProcessEnv, ProcessState, Result, words,
};
use mw_sandbox::SandboxLaunch;
use mw_store::{LocalRun, Place, Record, Role};
use mw_sys::process::ProcessId;
use mw_sys::{fail_point, inheritance, programs};
use mw_text::phrases;

use super::feed::KeeperFeed;
use super::files::{self, RunFiles, local};
use super::keepers::Keepers;
use crate::files::{SpecFile, create_parent};
use crate::runner::{Feed, Prepared};
use crate::sandboxes::ReadySandbox;
use crate::waiting::off_thread;
use crate::wire::{Framed, ProcessEnd, reap};
use crate::{calendar, patience};

const PAGER_VARIABLES: [&str; 6] = [
    "PAGER",
    "GIT_PAGER",
    "MANPAGER",
    "SYSTEMD_PAGER",
    "GH_PAGER",
    "AWS_PAGER",
];

/// A line that names one of these is given job control, as a prompt has. `timeout` makes a process
/// group of its own, which only such a shell would let use the terminal.
const JOB_CONTROL_WORDS: [&str; 5] = ["timeout", "fg", "bg", "setpgid", "setpgrp"];
/// The nice value of a job's session is this much lower than its own. At 19 a busy neighbour would leave it 1.4% of a core.
const SESSION_NICE_DIVISOR: u8 = 3;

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

/// What a start has to look up in the user's file systems, which may be slow to answer.
struct UserPaths {
    cwd: OsText,
    /// A shell's `PWD` may lead to the same place through a link, which is worth keeping.
    is_pwd_right: bool,
    /// What runs a line that brings no shell: the job's own bash, else the system's, else `sh`.
    shell: PathBuf,
}

impl UserPaths {
    fn find(
        mut process_env: ProcessEnv,
        is_cwd_visible: bool,
        needs_a_shell: bool,
    ) -> Result<Self> {
        if is_cwd_visible {
            let cwd = &process_env.cwd;
            // The final `.` makes this fail for anything but a directory.
            let found = cwd.as_path().join(".").canonicalize();
            process_env.cwd = found
                .cannot(format_args!("run in {}", words::quoted(&cwd.to_string())))?
                .into();
        }
        let pwd = process_env
            .var("PWD")
            .and_then(|pwd| pwd.as_path().canonicalize().ok());
        let bash = ["bash", "/bin/bash"]
            .iter()
            .filter(|_| needs_a_shell)
            .find_map(|name| programs::find(Path::new(name), &process_env));
        Ok(Self {
            is_pwd_right: pwd.as_deref() == Some(process_env.cwd.as_path()),
            shell: bash.unwrap_or_else(|| "/bin/sh".into()),
            cwd: process_env.cwd,
        })
    }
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
        let (config, stdio) = (self.settings.last_good_config(), stdio(&spec));
        let needs_job_control = spec.tty && names_job_control(&spec.command);
        // The hidden shell would save a call's `PATH`, and a sandbox reaches no engine.
        let gets_stand_ins = record.job().is_some()
            && spec.sandbox.is_none()
            && names_an_engine(&spec.command.to_line());
        let stop_command = spec.stop_command.filter(|_| spec.sandbox.is_none());
        let mut process_env = spec.process_env;
        // The terminal of a job that takes input is our emulator, whatever its starter had.
        if spec.tty {
            process_env.set_var("TERM", "xterm-256color");
        }
        process_env.set_var("MW_JOB_ID", record.id().to_string());
        process_env.set_var(
            "SCRATCH",
            self.settings.roots().scratch(record.conversation),
        );
        process_env.set_var("PYTHONUNBUFFERED", "1");
        for pager in PAGER_VARIABLES {
            process_env.set_var(pager, "cat");
        }
        if !self.paths.is_pwd_right {
            process_env.set_var("PWD", process_env.cwd.clone());
        }
        process_env.env.extend(spec.env);
        let (prelude, script) = (files.prelude.clone().into(), files.script.clone().into());
        let usual_nice = match spec.kind {
            Kind::Job => config.jobs.nice,
            Kind::Service => 0,
        };
        let nice = spec.nice.unwrap_or(usual_nice);
        Launch {
            job: record.id(),
            argv: match (spec.command, spec.shell) {
                (Command::Argv(argv), _) => argv,
                (Command::Line(_), Some(shell)) => {
                    let argv = shell.argv_with_job_control.filter(|_| needs_job_control);
                    [argv.unwrap_or(shell.argv), vec![prelude, script]].concat()
                }
                (Command::Line(_), None) if needs_job_control => {
                    vec![self.paths.shell.clone().into(), "-m".into(), script]
                }
                (Command::Line(_), None) => vec![self.paths.shell.clone().into(), script],
            },
            process_env,
            kind: spec.kind,
            stdio,
            watches: spec.watches,
            nice,
            session_nice: nice / SESSION_NICE_DIVISOR,
            has_large_pipe: false,
            stop_signal: spec.stop_signal,
            stop_order: spec.stop_order,
            stop_command: stop_command
                .map(|line| vec![self.paths.shell.clone().into(), "-c".into(), line]),
            restart: spec.restart,
            limits: record.job().map(|job| job.limits).unwrap_or_default(),
            cgroup: local(record)
                .keeper
                .and_then(|keeper| self.keepers.cgroup_for(record.id(), keeper))
                .map(|cgroup| cgroup.path().into()),
            is_sampled: record
                .terms()
                .is_some_and(|terms| terms.queue.as_deref() == Some(HEAVY)),
            marker: marker(record),
            stand_ins: gets_stand_ins.then(|| files.stand_ins.clone().into()),
            spec: Some(
                SpecFile::new(self.settings.roots(), record.run.began_as)
                    .path()
                    .into(),
            ),
            limit,
            warn_ahead: warning(record, limit),
            stall: patience::stall_to_watch(spec.stall),
            grace: spec.grace.unwrap_or(config.jobs.stop_grace),
            keep_daemons: config.jobs.keep_daemons.clone(),
            journal: files.journal.clone().into(),
            log: record.log.clone().into(),
            socket: files::socket(&local(record).keepers_dir, record.run.began_as).into(),
            brief: None,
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

/// How long before its limit a run warns its agent. `left` is less than the job's limit if it has run before.
fn warning(record: &Record, left: Option<HumanDuration>) -> Option<HumanDuration> {
    let job = record
        .job()
        .filter(|_| record.work.is_an_agents() && !record.run.series.was_warned)?;
    let limit = patience::limit_of(record)
        .or(left)
        .filter(|_| !matches!(job.role, Role::Subagent(_)))?;
    patience::warning_for(limit)
}

/// The line in the log that sets a run apart from the one before it.
fn marker(record: &Record) -> Option<String> {
    let (last, attempt) = (record.run.series.last_end?, record.run.attempt);
    let time = phrases::time(Timestamp::now(), &calendar::zone_of(record.terms()?));
    Some(format!("{last}; attempt {attempt} begins at {time}"))
}

fn names_job_control(command: &Command) -> bool {
    let is_in_a_word = |c: char| c.is_alphanumeric() || "-_=.".contains(c);
    let line = command.to_line();
    let words = line.split(|c| !is_in_a_word(c));
    words
        .map(|word| word.trim_start_matches("os."))
        .any(|word| JOB_CONTROL_WORDS.contains(&word))
}

fn stdio(spec: &JobSpec) -> StdioMode {
    let lines_are_awaited = spec.kind == Kind::Service
        || !spec.watches.is_empty()
        || matches!(spec.ready, Some(Condition::Line(_)));
    match (spec.tty, lines_are_awaited) {
        (true, _) => StdioMode::Terminal,
        (false, true) => StdioMode::Lines,
        (false, false) => StdioMode::Pipe,
    }
}
