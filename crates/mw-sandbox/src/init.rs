//! The first process inside a sandbox. It stays until the last has gone, since all die with it.

use std::ffi::OsStr;
use std::os::unix::net::UnixStream;
use std::process::Command;

use mw_keeper::control::Report;
use mw_protocol::{Context, Error, Exit, OsText, ProcessEnv, Result, frame, words};
use rustix::io::Errno;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};

use crate::lockdown::{self, Fence};

pub const STAGE: &str = "--inside";

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub argv: Vec<OsText>,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    pub nice: u8,
    pub fence: Option<Fence>,
}

pub fn run(link: &OsStr) -> Result<()> {
    let number = link
        .to_string_lossy()
        .parse()
        .cannot("read the guard's descriptor")?;
    let mut guard = UnixStream::from(mw_sys::exec::inherited(number).cannot("reach the guard")?);
    let started = start(frame::read(&mut guard).cannot("read the orders")?);
    send(&guard, &started.as_ref().map(drop));
    let Ok(command) = started else { return Ok(()) };
    loop {
        match rustix::process::wait(WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
            Ok(Some((pid, status)))
                if pid.as_raw_pid() as u32 == command
                    && !mw_sys::signals::undo_ctrl_z(pid, status) =>
            {
                let exit = status
                    .exit_status()
                    .map(Exit::Code)
                    .or(status.terminating_signal().map(Exit::Signal));
                let report = exit.map_or(
                    Report::CommandSuspended(status.stopped()),
                    Report::CommandEnded,
                );
                send(&guard, &report);
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => {
                send(&guard, &Report::Over(Vec::new()));
                return Ok(());
            }
        }
    }
}

/// Sends a message from one stage to the next, or to the keeper.
pub fn send(mut to: &UnixStream, message: &impl Serialize) {
    // If the other side has gone, nobody needs this.
    let _ = frame::write(&mut to, message);
}

fn start(
    Orders {
        argv,
        process_env,
        nice,
        fence,
    }: Orders,
) -> Result<u32> {
    let (program, arguments) = argv
        .split_first()
        .ok_or_else(|| Error::invalid("there is no command to run"))?;
    // Until now, stderr was for bubblewrap's complaints.
    rustix::stdio::dup2_stderr(rustix::stdio::stdout()).cannot("set up the job's output")?;
    mw_sys::exec::seal_descriptors().cannot("close the sandbox's descriptors")?;
    fence.map(|fence| fence.raise()).transpose()?;
    lockdown::filter_system_calls()?;
    std::env::set_current_dir(process_env.cwd.as_path()).cannot(format_args!(
        "run in {} inside the sandbox",
        words::quoted(&process_env.cwd.to_string())
    ))?;

    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&process_env.env);
    mw_sys::exec::before_exec(&mut command, move || {
        // A signal to a process group reaches across a pid namespace, so `kill -9 0` would end the guard.
        rustix::process::setpgid(None, None)?;
        // This fails if the command has no terminal.
        let _ = rustix::termios::tcsetpgrp(rustix::stdio::stdin(), rustix::process::getpid());
        mw_sys::signals::reset_signals();
        if nice > 0 {
            // A starter that is nicer already may not go back, and the job still runs.
            let _ = rustix::process::setpriority_process(None, nice.into());
            mw_sys::exec::idle_disk_priority();
        }
        Ok(())
    });
    let child = command
        .spawn()
        .map_err(|error| mw_keeper::cannot_run(&program.to_string(), &process_env, error))?;
    // This only keeps the directory from counting as in use.
    let _ = std::env::set_current_dir("/");
    Ok(child.id())
}
