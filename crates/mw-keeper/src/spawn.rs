//! Starts the command, wired to the keeper and otherwise as its starter would have run it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use mw_protocol::{Context, Error, Kind, ProcessEnv, Result, Size, frame, words};
use mw_sys::cgroup::Cgroup;
use mw_sys::process::ProcessId;
use mw_sys::programs;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Resource, Rlimit};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, OutputModes};

use crate::MARK_VARIABLE;
use crate::control::{GUARD_LINK, Launch, StdioMode};
use crate::piped_input::PipedInput;
use crate::terminal::{self, Terminal};

/// The most that a user may ask for by default.
pub const LARGE_PIPE_BYTES: usize = 1 << 20;
const SANDBOX_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

/// The command, and the keeper's ends of what it is wired to.
pub struct Spawned {
    pub pid: u32,
    /// Does not block, and never reports an end of file, since we hold its other side too.
    pub output: OwnedFd,
    pub terminal: Option<Terminal>,
    pub piped_input: Option<PipedInput>,
    pub guard: Option<UnixStream>,
    /// Kept open, so that neither the command nor we see a hang-up.
    pub their_side: OwnedFd,
}

pub fn spawn(launch: &Launch, keeper: ProcessId, cgroup: Option<&Cgroup>) -> Result<Spawned> {
    let (output, their_side) = open_output(launch).cannot("set up the job's output")?;
    let mut spawned = Spawned {
        pid: 0,
        output,
        terminal: None,
        piped_input: None,
        guard: None,
        their_side,
    };
    spawned.execute(launch, keeper, cgroup)?;
    Ok(spawned)
}

impl Spawned {
    /// Runs the command. Each run writes to the same output.
    pub fn execute(
        &mut self,
        launch: &Launch,
        keeper: ProcessId,
        cgroup: Option<&Cgroup>,
    ) -> Result<()> {
        let Some((program, arguments)) = launch.argv.split_first() else {
            return Err(Error::invalid("there is no command to run"));
        };
        let cwd = &launch.process_env.cwd;
        // Entering it here tells a bad directory from a missing program.
        std::env::set_current_dir(cwd.as_path())
            .cannot(format_args!("run in {}", words::quoted(&cwd.to_string())))?;

        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(&launch.process_env.env);
        command.env(MARK_VARIABLE, keeper.to_string());
        self.wire(&mut command, launch)
            .cannot("set up the job's input and output")?;
        self.terminal = (launch.stdio == StdioMode::Terminal)
            .then(|| Terminal::new(&self.output, &self.their_side))
            .transpose()?;
        prepare_process(&mut command, launch);
        let mut guard = None;
        if launch.brief.is_some() {
            let (ours, theirs) = UnixStream::pair().cannot("create a socket")?;
            mw_sys::exec::before_exec(&mut command, move || {
                mw_sys::exec::pass_on(theirs.as_fd(), GUARD_LINK)
            });
            guard = Some(ours);
        } else {
            // A guard does this for the sandbox instead, since it must outlive that to clean up.
            mw_sys::exec::answer_for_its_memory(&mut command, cgroup.cloned());
        }
        let mut child = command
            .spawn()
            .map_err(|error| explain(&program.to_string(), &launch.process_env, error))?;
        drop(command);
        if let Some((link, brief)) = guard.as_mut().zip(launch.brief.as_ref()) {
            send_in(link, brief).inspect_err(|_| drop(child.kill()))?;
        }
        // Do not keep a file system busy for longer than the command does.
        let _ = std::env::set_current_dir("/");
        (self.pid, self.guard) = (child.id(), guard);
        Ok(())
    }

    fn wire(&mut self, command: &mut Command, launch: &Launch) -> io::Result<()> {
        let theirs = || self.their_side.try_clone();
        command.stdout(theirs()?).stderr(theirs()?);
        match launch.kind {
            _ if launch.stdio == StdioMode::Terminal => command.stdin(theirs()?),
            Kind::Job => command.stdin(Stdio::null()),
            Kind::Service => {
                // File watchers quit at the end of their input.
                let (stdin, writer) = pipe_with(PipeFlags::CLOEXEC)?;
                rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
                self.piped_input = Some(PipedInput::new(writer));
                command.stdin(stdin)
            }
        };
        Ok(())
    }
}

/// Returns once the real command runs.
fn send_in(guard: &mut UnixStream, brief: &serde_json::Value) -> Result<()> {
    let mut exchange = || {
        guard.set_read_timeout(Some(SANDBOX_TIMEOUT))?;
        frame::write(guard, brief)?;
        frame::read(guard)
    };
    exchange().cannot("set up the sandbox")?
}

/// Returns our side of the output, and the command's.
fn open_output(launch: &Launch) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = match launch.stdio {
        StdioMode::Pipe => pipe_with(PipeFlags::CLOEXEC)?,
        // Bytes pass through unchanged, which is also up to 50 times faster.
        StdioMode::Lines => open_terminal(mw_text::WIDE_SIZE, OutputModes::OPOST)?,
        StdioMode::Terminal => open_terminal(mw_text::FIRST_SIZE, OutputModes::empty())?,
    };
    rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    if launch.has_large_pipe {
        // Past the user's allowance it stays small.
        let _ = rustix::pipe::fcntl_setpipe_size(&ours, LARGE_PIPE_BYTES);
    }
    if launch.stdio == StdioMode::Terminal {
        // We lead the session, as a prompt's shell does. If the command did, its end would hang up on all that it has started.
        rustix::process::ioctl_tiocsctty(&theirs)?;
    }
    Ok((ours, theirs))
}

fn open_terminal(size: Size, without: OutputModes) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    termios::tcsetwinsize(&master, terminal::winsize(size))?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    modes.output_modes -= without;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    Ok((master, slave))
}

fn prepare_process(command: &mut Command, launch: &Launch) {
    let (nice, umask, open_files) = (
        launch.nice,
        launch.process_env.umask,
        launch.process_env.open_files,
    );
    let takes_terminal = launch.stdio == StdioMode::Terminal;
    let state = launch.process_env.state.clone();
    mw_sys::exec::before_exec(command, move || {
        // A process group of its own either way, so that `kill 0` spares the keeper.
        if takes_terminal {
            rustix::process::setpgid(None, None)?;
            termios::tcsetpgrp(rustix::stdio::stdin(), rustix::process::getpid())?;
        } else {
            rustix::process::setsid()?;
        }
        mw_sys::signals::reset_signals();
        rustix::process::umask(Mode::from_bits_truncate(umask));
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        // This fails only where the daemon itself was started with less, of which the starter is warned.
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current: open_files,
                maximum,
            },
        );
        mw_sys::inheritance::adopt(&state);
        if nice > 0 {
            // A starter that is nicer already may not go back, and the job still runs.
            let _ = rustix::process::setpriority_process(None, nice.into());
            mw_sys::exec::idle_disk_priority();
        }
        Ok(())
    });
}

/// The error for a program that could not be executed.
pub fn explain(program: &str, process_env: &ProcessEnv, error: io::Error) -> Error {
    let name = words::quoted(program);
    match error.kind() {
        io::ErrorKind::NotFound
            if let Some(file) = programs::find(program.as_ref(), process_env) =>
        {
            let cause = match programs::interpreter_of(&file) {
                Some(interpreter) if interpreter.ends_with('\r') => format!(
                    "its interpreter {} does not exist, because the script has Windows line endings (CRLF)",
                    words::quoted(&interpreter)
                ),
                Some(interpreter) => format!(
                    "its interpreter {} does not exist",
                    words::quoted(&interpreter)
                ),
                None => "its dynamic loader does not exist, so it was built for another system"
                    .to_owned(),
            };
            Error::invalid(format!("cannot run {name}: {cause}"))
        }
        io::ErrorKind::NotFound if program.contains(' ') => {
            Error::invalid(format!("cannot run {name}: no such program"))
                .hint("to run a shell line, use `mw run -c LINE`")
        }
        io::ErrorKind::NotFound if !program.contains('/') => {
            Error::invalid(format!("cannot run {name}: no such program in PATH"))
        }
        _ => Error::because(format_args!("run {name}"), error),
    }
}
