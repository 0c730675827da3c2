//! From a start to its keeper's launch: the command, its variables and every policy.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_config::Settings;
use mw_keeper::batch;
use mw_keeper::containers::names_an_engine;
use mw_keeper::control::{Launch, StdioMode};
use mw_protocol::Limits;
use mw_protocol::{
    Command, Condition, Context, HEAVY, HumanDuration, JobSpec, Kind, OsText, ProcessEnv, Result,
    words,
};
use mw_store::{Record, Role};
use mw_sys::programs;
use mw_text::phrases;

use super::files::{self, RunFiles, local};
use crate::files::SpecFile;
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

/// What a start has to look up in the user's file systems, which may be slow to answer.
pub struct UserPaths {
    pub cwd: OsText,
    /// A shell's `PWD` may lead to the same place through a link, which is worth keeping.
    is_pwd_right: bool,
    /// What runs a line that brings no shell: the job's own bash, else the system's, else `sh`.
    shell: PathBuf,
}

impl UserPaths {
    pub fn find(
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

/// The launch of a keeper that has no cgroup and no sandbox.
pub fn plan(
    settings: &Settings,
    paths: &UserPaths,
    record: &Record,
    files: &RunFiles,
    spec: JobSpec,
    limit: Option<HumanDuration>,
) -> Launch {
    let (config, stdio) = (settings.last_good_config(), stdio(&spec));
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
    process_env.set_var("SCRATCH", settings.roots().scratch(record.conversation));
    process_env.set_var("PYTHONUNBUFFERED", "1");
    for pager in PAGER_VARIABLES {
        process_env.set_var(pager, "cat");
    }
    if !paths.is_pwd_right {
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
                vec![paths.shell.clone().into(), "-m".into(), script]
            }
            (Command::Line(_), None) => vec![paths.shell.clone().into(), script],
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
        stop_command: stop_command.map(|line| vec![paths.shell.clone().into(), "-c".into(), line]),
        restart: spec.restart,
        limits: record.job().map(|job| job.limits).unwrap_or_default(),
        cgroup: None,
        is_sampled: record
            .terms()
            .is_some_and(|terms| terms.queue.as_deref() == Some(HEAVY)),
        marker: marker(record),
        stand_ins: gets_stand_ins.then(|| files.stand_ins.clone().into()),
        spec: Some(
            SpecFile::new(settings.roots(), record.run.began_as)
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

/// The launch of a keeper in a batch job, which gets the starter's variables from Slurm. It writes the run's script, and may block.
pub fn batch_launch(
    settings: &Settings,
    record: &Record,
    mut spec: JobSpec,
    shared: &batch::Files,
) -> Result<Launch> {
    let paths = UserPaths::find(spec.process_env.clone(), true, true)?;
    let files = RunFiles {
        script: shared.script.clone(),
        journal: shared.journal.clone(),
        ..RunFiles::named(&shared.directory, "run")
    };
    (spec.shell, spec.nice) = (None, spec.nice.or(Some(0)));
    spec.process_env.env.clear();
    files.prepare(&spec)?;
    let (limit, pids) = (spec.limit, spec.limits.pids);
    let mut launch = plan(settings, &paths, record, &files, spec, limit);
    // The node does not see this machine's data root, and Slurm enforces the memory and the cores.
    launch.process_env.env.remove(&"SCRATCH".into());
    Ok(Launch {
        log: shared.log.clone().into(),
        limits: Limits {
            pids,
            ..Limits::default()
        },
        spec: None,
        stand_ins: None,
        is_sampled: false,
        ..launch
    })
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
