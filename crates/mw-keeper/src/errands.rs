//! The commands that a keeper runs to end its job: the stop command, and those that stop containers.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mw_protocol::{Exit, HumanDuration, OsText, State};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

/// A program with its arguments, and where it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub argv: Vec<OsText>,
    pub cwd: OsText,
    pub env: Vec<(OsText, OsText)>,
}

/// One command to run.
pub struct Errand {
    pub invocation: Invocation,
    pub time_limit: Duration,
    /// What it prints goes into the job's log.
    pub is_logged: bool,
    /// Makes the job's note from how the errand failed. None if a later errand will tell.
    pub on_failure: Option<Box<dyn FnOnce(String) -> String>>,
}

/// Errands that run one after another, as children of the keeper.
#[derive(Default)]
pub struct Errands {
    waiting: VecDeque<Errand>,
    running: Option<Running>,
    /// Notes for the job's end.
    pub failures: Vec<String>,
}

struct Running {
    errand: Errand,
    /// It leads a process group.
    pid: u32,
    /// None once it has been killed.
    due: Option<Instant>,
}

impl Errands {
    /// Adds errands, which wait for [`Self::run_next`].
    pub fn add(&mut self, errands: impl IntoIterator<Item = Errand>) {
        self.waiting.extend(errands);
    }

    /// Whether none runs and none waits.
    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.waiting.is_empty()
    }

    /// Starts the next errand, unless one runs. `output` leads to the job's log.
    pub fn run_next(&mut self, output: &OwnedFd) {
        while self.running.is_none()
            && let Some(errand) = self.waiting.pop_front()
        {
            match spawn(&errand, output) {
                Ok(pid) => {
                    let due = Some(Instant::now() + errand.time_limit);
                    self.running = Some(Running { errand, pid, due });
                }
                Err(error) => self.fail(errand, format!("could not be run ({})", error.kind())),
            }
        }
    }

    /// Takes in the end of one of the keeper's children.
    pub fn on_exit(&mut self, pid: u32, exit: Exit) {
        let Some(Running { errand, due, .. }) = self.running.take_if(|running| running.pid == pid)
        else {
            return;
        };
        if due.is_none() {
            let limit = HumanDuration::from_seconds(errand.time_limit.as_secs_f64());
            self.fail(
                errand,
                format!("was killed after {}", limit.unwrap_or_default()),
            );
        } else if exit != Exit::Code(0) {
            self.fail(errand, State::Exited(exit).to_string());
        }
    }

    /// When [`Self::enforce_time_limit`] has something to do.
    pub fn alarm(&self) -> Option<Instant> {
        self.running.as_ref()?.due
    }

    /// Kills the running errand if its time is up.
    pub fn enforce_time_limit(&mut self, now: Instant) {
        if let Some(running) = &mut self.running
            && running.due.take_if(|due| *due <= now).is_some()
            && let Some(group) = Pid::from_raw(running.pid as i32)
        {
            // It has not been reaped, so the group is still its own. It may have ended just now.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }

    /// Forgets all errands. The one that runs is left to be killed with the job's processes.
    pub fn cancel(&mut self) {
        self.waiting.clear();
        if let Some(running) = self.running.take() {
            self.fail(running.errand, "was cut short".to_owned());
        }
    }

    fn fail(&mut self, errand: Errand, how: String) {
        let note = errand.on_failure.map(|note| note(how));
        self.failures
            .extend(note.filter(|note| !self.failures.contains(note)));
    }
}

fn spawn(errand: &Errand, output: &OwnedFd) -> io::Result<u32> {
    let Invocation { argv, cwd, env } = &errand.invocation;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let output = || match errand.is_logged {
        true => output.try_clone().map(Stdio::from),
        false => Ok(Stdio::null()),
    };
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(cwd.as_path())
        .env_clear()
        .envs(env.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output()?)
        .stderr(output()?);
    mw_sys::exec::before_exec(&mut command, || {
        mw_sys::signals::reset_signals();
        Ok(rustix::process::setsid().map(drop)?)
    });
    Ok(command.spawn()?.id())
}
