//! A keeper's life until its command runs.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Instant;

use jiff::Timestamp;
use mw_protocol::{Context, Error, Result, frame};
use mw_sys::cgroup::Cgroup;
use mw_sys::process::ProcessId;
use mw_sys::signals::Signals;
use mw_sys::socket;
use mw_text::lines::{Splitter, Watches};
use mw_text::log;
use rustix::process::Signal;

use super::{FIRST_BUFFER_BYTES, Keeper, YIELD_AFTER, session_nice};
use crate::batch;
use crate::containers::{self, Containers};
use crate::control::{self, KeeperReply, Launch, Versioned};
use crate::deadline::Deadline;
use crate::errands::Errands;
use crate::journal::{self, JournalEntry};
use crate::life::Life;
use crate::looks::Looks;
use crate::peers::{Interest, Peer, Peers};
use crate::resources::{Resources, join_the_scope};
use crate::restarts::Restarts;
use crate::spawn::spawn;
use crate::stall::Stall;
use crate::tree::Tree;

/// Runs as a keeper, which `mw-keeper` does unless it was started as a stand-in, a tether or a stage of the sandbox.
pub fn run() -> ExitCode {
    if let [flag, directory] = &Vec::from_iter(std::env::args_os().skip(1))[..]
        && flag == batch::ARGUMENT
    {
        return run_in_a_batch_job(&batch::Files::new(directory.as_ref()));
    }
    let link = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from);
    let Some(mut link) = link.ok().filter(|link| link.peer_addr().is_ok()) else {
        eprintln!("mw-keeper is started by meanwhile's daemon, one for each job. Try `mw run`.");
        return ExitCode::from(2);
    };
    // The kernel takes some milliseconds for this, so a spare keeper does it early.
    let is_in_the_scope = std::env::args_os()
        .nth(2)
        .is_some_and(|scope| join_the_scope(&Cgroup::at(scope)));
    let started = prepare().and_then(|identity| {
        let mut launch = receive(&mut link)?;
        launch.cgroup.take_if(|_| !is_in_the_scope);
        containers::install_stand_ins(&mut launch)?;
        let launch = Rc::new(launch);
        Keeper::start(identity, &launch).inspect_err(|_| discard(&launch))
    });
    match started {
        Ok(mut keeper) => {
            keeper
                .peers
                .connected
                .push(Peer::new(link, Interest::Journal));
            keeper.keep();
            ExitCode::SUCCESS
        }
        Err(error) => {
            // If the other side has gone, nobody needs this.
            let _ = frame::encode(&KeeperReply::Refused(error))
                .and_then(|frame| link.write_all(&frame));
            ExitCode::FAILURE
        }
    }
}

/// On a compute node there is no daemon, so the launch is in a file, and so is a refusal.
fn run_in_a_batch_job(files: &batch::Files) -> ExitCode {
    let start = |launch: Launch| {
        let launch = Rc::new(launch);
        Keeper::start(prepare()?, &launch).inspect_err(|_| discard(&launch))
    };
    match files
        .take_launch()
        .and_then(|launch| launch.map(start).transpose())
    {
        Ok(keeper) => {
            keeper.into_iter().for_each(Keeper::keep);
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            // Slurm's own output file has it too.
            let _ = std::fs::write(&files.refusal, error.message);
            ExitCode::FAILURE
        }
    }
}

/// What a spare keeper can do before it knows its job.
fn prepare() -> Result<ProcessId> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .cannot("become a subreaper")?;
    // This fails only if it leads a session already.
    let _ = rustix::process::setsid();
    ProcessId::of(std::process::id()).ok_or_else(|| Error::failed("/proc does not show the keeper"))
}

fn receive(link: &mut UnixStream) -> Result<Launch> {
    match frame::read(link) {
        Ok(Versioned {
            version: control::VERSION,
            body,
        }) => Ok(body),
        _ => Err(
            Error::failed("the builds differ: mw-keeper was replaced while the daemon ran")
                .hint("run `mw daemon restart`; running jobs carry on"),
        ),
    }
}

/// Leaves no trace of a command that never ran.
fn discard(launch: &Launch) {
    let own_log = launch.marker.is_none().then_some(&launch.log);
    for path in own_log.into_iter().chain([&launch.journal]) {
        // At worst a needless file stays.
        let _ = std::fs::remove_file(path.as_path());
    }
}

impl Keeper {
    fn start(identity: ProcessId, launch: &Rc<Launch>) -> Result<Self> {
        // Only now, so that a SIGTERM ends a spare and does not wait for its job.
        let signals = [
            Signal::CHILD,
            Signal::TERM,
            Signal::INT,
            Signal::HUP,
            Signal::XFSZ,
            Signal::CONT,
            Signal::QUIT,
            Signal::TSTP,
            Signal::TTOU,
            socket::REBIND_SIGNAL,
        ];
        let signals = Signals::block(&signals).cannot("block signals")?;
        let peers = Peers::listen(launch.socket.as_path(), launch.journal.as_path())
            .cannot(format_args!("listen at {}", launch.socket))?;
        let log = open_log(launch).cannot(format_args!("create {}", launch.log))?;
        let mut journal = journal::Writer::create(launch.journal.as_path())
            .cannot(format_args!("write {}", launch.journal))?;
        let deadline =
            Deadline::after(launch.limit, launch.warn_ahead).cannot("set the time limit")?;

        let mut watches = Watches::default();
        launch
            .watches
            .iter()
            .try_for_each(|watch| watches.add(watch.clone(), Instant::now()))?;

        let (at, began_at) = (Timestamp::now(), Instant::now());
        let resources = Resources::new(launch, began_at);
        let command = spawn(launch, identity, resources.cgroup())?;
        journal.push(&JournalEntry::Started {
            at,
            pid: command.pid,
            process: ProcessId::of(command.pid),
            keeper: Some(identity),
            deadline: launch.limit.map(|limit| limit.after(at)),
        });
        Ok(Self {
            identity,
            launch: Rc::clone(launch),
            life: Life::new(launch.kind, launch.grace.duration()).restarting(launch.restart),
            restarts: Restarts::new(launch.restart, Instant::now()),
            cannot_rerun: false,
            errands: Errands::default(),
            containers: Containers::default(),
            swept_containers: Containers::default(),
            has_run_stop_command: false,
            stop_reason: None,
            was_moved: false,
            notes: Vec::new(),
            has_reported_end: false,
            tree: Tree::new(command.pid, launch),
            helper_looks: Looks::default(),
            suspension_due: None,
            is_reported_suspended: false,
            is_reported_waiting: false,
            session_nice: session_nice(launch),
            spec: launch.spec.as_ref().and_then(|path| {
                Some((File::open(path.as_path()).ok()?, path.as_path().to_owned()))
            }),
            command,
            buffer: vec![0; FIRST_BUFFER_BYTES],

            log,
            loss_reported: false,
            splitter: Splitter::default(),
            watches,
            requests_done: VecDeque::new(),
            journal,
            signals,
            deadline,
            warn_ahead: launch.warn_ahead,
            stall: launch
                .stall
                .map(|limit| Stall::new(limit.duration(), began_at)),
            peers,
            resources,
            oom_count_due: Some(began_at + YIELD_AFTER),
            pause: None,
            began_at,
        })
    }
}

/// Begins the log, or goes on with an earlier run's.
fn open_log(launch: &Launch) -> io::Result<log::Writer> {
    let Some(marker) = &launch.marker else {
        return log::Writer::create(launch.log.as_path());
    };
    let mut log = log::Writer::resume(launch.log.as_path())?;
    let line_break = if launch.stdio == control::StdioMode::Terminal {
        "\r\n"
    } else {
        "\n"
    };
    let lead = if log.is_in_mid_line() { line_break } else { "" };
    log.append(format!("{lead}[meanwhile: {marker}]{line_break}").as_bytes());
    Ok(log)
}
