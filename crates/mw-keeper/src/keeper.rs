//! The keeper's one loop: sleep until something happens, act on it, and write it down.

mod asks;
mod finish;
mod pausing;
mod rerun;
mod standstill;
mod starting;
mod stopping;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mw_protocol::{HumanDuration, RequestId, StoppedBy, frame};
use mw_sys::process::ProcessId;
use mw_sys::signals::Signals;
use mw_sys::socket;
use mw_text::lines::{Piece, Splitter, Watches};
use mw_text::log;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use self::pausing::Pause;
pub use self::starting::run;
use crate::containers::Containers;
use crate::control::{Launch, Report};
use crate::deadline::{Deadline, Reached};
use crate::errands::Errands;
use crate::journal::{self, JournalEntry, Prompt};
use crate::life::{Action, Event, Life, SETTLE};
use crate::looks::Looks;
use crate::peers::Peers;
use crate::piped_input::PipedInput;
use crate::resources::{Excess, Resources};
use crate::restarts::Restarts;
use crate::spawn::{LARGE_PIPE_BYTES, Spawned};
use crate::stall::Stall;
use crate::terminal::Terminal;
use crate::tree::Tree;

/// The read buffer starts small, since most jobs say little, and grows for those that do not.
const FIRST_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 256 << 10;
/// The kernel rations changes of a session's priority, so a quick job makes none.
const YIELD_AFTER: Duration = Duration::from_millis(50);
const JOURNAL_RETRY: Duration = Duration::from_secs(1);

struct Keeper {
    identity: ProcessId,
    launch: Rc<Launch>,
    life: Life,
    restarts: Restarts,
    cannot_rerun: bool,
    errands: Errands,
    /// Those that were seen when a stop began.
    containers: Containers,
    /// Those of podman that were ended as leftovers.
    swept_containers: Containers,
    has_run_stop_command: bool,
    stop_reason: Option<String>,
    was_moved: bool,
    notes: Vec<String>,
    /// A guard has reported the real command's end, so its own does not count.
    has_reported_end: bool,
    tree: Tree,
    /// Whether a service whose command has ended has left only shared helpers.
    helper_looks: Looks,
    /// When to report that the command is suspended, unless it is continued before.
    suspension_due: Option<Instant>,
    is_reported_suspended: bool,
    is_reported_waiting: bool,
    /// The nice value that the command's session is yet to get, and the attempts at that.
    session_nice: (u8, Looks),
    spec: Option<(File, PathBuf)>,
    command: Spawned,
    buffer: Vec<u8>,

    log: log::Writer,
    loss_reported: bool,
    splitter: Splitter,
    watches: Watches,
    requests_done: VecDeque<RequestId>,
    journal: journal::Writer,
    signals: Signals,
    deadline: Deadline,
    /// None once the warning has been given.
    warn_ahead: Option<HumanDuration>,
    stall: Option<Stall>,
    peers: Peers,
    resources: Resources,
    oom_count_due: Option<Instant>,
    pause: Option<Pause>,
    /// When the command began, and later by as long as it was paused.
    began_at: Instant,
}

impl Keeper {
    fn keep(mut self) {
        self.write_journal();

        let state = loop {
            self.take_a_turn();
            self.wait_out_a_shutdown();
            self.plan_a_rerun();
            if let Some(state) = self.life.outcome() {
                break state;
            }
        };
        self.run_last_errands();
        if let Some(output) = self.finish(state) {
            finish::discard_until_closed(output);
        }
    }

    fn take_a_turn(&mut self) {
        self.write_journal();
        let ready = self.sleep();
        self.act(&ready);
    }

    /// Returns which descriptors are ready, in the order that [`Self::act`] expects.
    fn sleep(&self) -> Vec<bool> {
        let terminal = self.command.terminal.as_ref();
        let for_input = if terminal.is_some_and(Terminal::has_unsent) {
            PollFlags::OUT
        } else {
            PollFlags::empty()
        };
        let mut fds = vec![
            PollFd::new(&self.command.output, PollFlags::IN | for_input),
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&self.deadline, PollFlags::IN),
        ];
        // Where there is no guard or no cgroup, a descriptor that is watched for nothing keeps its place.
        fds.push(
            self.command
                .guard
                .as_ref()
                .map_or(PollFd::new(&self.deadline, PollFlags::empty()), |guard| {
                    PollFd::new(guard, PollFlags::IN)
                }),
        );
        fds.push(
            self.resources
                .memory_events()
                .map_or(PollFd::new(&self.deadline, PollFlags::empty()), |events| {
                    PollFd::new(events, PollFlags::PRI)
                }),
        );
        fds.extend(self.peers.poll_fds());
        let now = Instant::now();
        let alarms = [
            self.life.alarm(),
            self.tree.alarm(),
            self.errands.alarm(),
            self.next_sample(),
            self.oom_count_due,
            self.helper_looks.alarm(),
            self.next_look_for_a_stall(),
            self.suspension_due,
            self.session_nice.1.alarm(),
            self.command
                .piped_input
                .as_ref()
                .and_then(PipedInput::alarm)
                .filter(|_| self.pause.is_none()),
            self.log.alarm(),
            self.splitter.alarm().filter(|_| self.wants_lines()),
            self.watches.alarm(),
            terminal
                .and_then(Terminal::alarm)
                .filter(|_| self.pause.is_none()),
            self.journal.is_behind().then(|| now + JOURNAL_RETRY),
        ];
        let timeout = alarms
            .into_iter()
            .flatten()
            .min()
            .and_then(|alarm| Timespec::try_from(alarm.saturating_duration_since(now)).ok());
        // If a signal interrupts the wait, the next round waits again.
        let _ = rustix::event::poll(&mut fds, timeout.as_ref());
        fds.iter().map(|fd| !fd.revents().is_empty()).collect()
    }

    fn act(&mut self, ready: &[bool]) {
        let &[
            output,
            signals,
            deadline,
            guard,
            memory,
            listener,
            ref peers @ ..,
        ] = ready
        else {
            return;
        };
        if output {
            self.read_output();
        }
        if guard {
            self.hear_guard();
        }
        if memory {
            self.resources
                .on_memory_event(&self.tree.working(), Instant::now());
        }
        // Before any stop, so that a command that has already ended keeps its own exit code.
        while signals && let Some(signal) = self.signals.take() {
            self.on_signal(signal);
        }
        match deadline.then(|| self.deadline.take()).flatten() {
            Some(Reached::Limit) => self.stop(StoppedBy::TimeLimit, false, None),
            Some(Reached::Warning) => {
                self.warn_ahead = None;
                self.journal.push(&JournalEntry::NearLimit);
            }
            None => {}
        }
        for index in (0..peers.len()).filter(|&index| peers[index]) {
            if let Some(ask) = self.peers.connected[index].exchange() {
                self.on_ask(index, ask);
            }
        }
        self.peers.drop_closed();
        if listener {
            self.peers.accept();
        }

        self.do_what_is_due(Instant::now());
    }

    fn do_what_is_due(&mut self, now: Instant) {
        let is_due = |alarm: Option<Instant>| alarm.is_some_and(|alarm| alarm <= now);
        if is_due(self.life.alarm()) {
            let needs_more_time = self.tree.needs_more_time();
            self.step(if needs_more_time {
                Event::AlarmTooSoon
            } else {
                Event::Alarm
            });
        }
        self.errands.enforce_time_limit(now);
        if is_due(self.next_sample())
            && let Some(Excess { by, reason }) = self.resources.sample(&self.tree.working(), now)
        {
            self.stop(by, true, Some(reason));
        }
        if self.oom_count_due.take_if(|due| *due <= now).is_some() {
            self.resources.count_oom_kills();
        }
        if is_due(self.next_look_for_a_stall())
            && let Some(entry) = self.stall.as_mut().and_then(|stall| stall.look(now))
        {
            self.journal.push(&entry);
        }
        if is_due(self.tree.alarm()) {
            self.tree.advance();
        }
        if self.helper_looks.take_due(now) && self.life.is_running() && self.tree.has_only_helpers()
        {
            self.step(Event::OnlyHelpersLeft);
        }
        if self.suspension_due.take_if(|due| *due <= now).is_some() {
            self.report_suspension(JournalEntry::Suspended);
        }
        if self.session_nice.1.take_due(now) {
            self.lower_the_session(now);
        }
        if let Some(entry) = self
            .command
            .piped_input
            .as_mut()
            .filter(|_| self.pause.is_none())
            .and_then(|input| input.look(now))
        {
            self.report_input(&entry, now);
        }
        if is_due(self.log.alarm()) {
            self.log.cut();
        }
        if is_due(self.splitter.alarm()) && self.wants_lines() {
            self.splitter
                .offer_open(line_listener(&mut self.watches, &mut self.peers, now));
        }
        if let Some(matches) = self.watches.take_due(now) {
            self.journal.push(&JournalEntry::Lines(matches));
        }
        if let Some(terminal) = &mut self.command.terminal {
            terminal.send_unsent();
            if is_due(terminal.alarm())
                && self.pause.is_none()
                && let Some(entry) = terminal.look(self.splitter.open_line(), now)
            {
                if self.was_moved
                    && matches!(
                        entry,
                        JournalEntry::WaitsForInput(Prompt { secret: true, .. })
                    )
                {
                    let reason = "it asked for a password, which a job cannot be given";
                    self.stop(StoppedBy::Daemon, false, Some(reason.to_owned()));
                } else {
                    self.report_input(&entry, now);
                }
            }
        }
        if self.log.lost_bytes() > 0 && !std::mem::replace(&mut self.loss_reported, true) {
            self.journal.push(&JournalEntry::OutputLost {
                bytes: self.log.lost_bytes(),
            });
        }
        self.peers.log_reached(self.log.end());
    }

    fn next_sample(&self) -> Option<Instant> {
        self.resources
            .alarm()
            .filter(|_| self.life.is_running() && self.pause.is_none())
    }

    fn lower_the_session(&mut self, now: Instant) {
        let (nice, command) = (self.session_nice.0, self.tree.command());
        self.session_nice.1 = match command.map(|pid| mw_sys::priority::set_for_session(pid, nice))
        {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                Looks::after(4 * YIELD_AFTER, now)
            }
            _ => Looks::default(),
        };
    }

    fn hear_guard(&mut self) {
        match self.command.guard.as_mut().map(frame::read) {
            Some(Ok(Report::CommandEnded(exit))) => {
                self.has_reported_end = true;
                self.notice_suspension(false);
                self.step(Event::CommandEnded(exit));
            }
            Some(Ok(Report::CommandSuspended(is_suspended))) => {
                self.notice_suspension(is_suspended);
            }
            Some(Ok(Report::Breach(reason))) => self.stop(StoppedBy::Sandbox, true, Some(reason)),
            Some(Ok(Report::Over(notes))) => {
                self.notes.retain(|earlier| !notes.contains(earlier));
                self.notes.extend(notes);
                self.tree.guard_is_done = true;
                self.notice_empty_tree();
            }
            Some(Err(_)) | None => self.command.guard = None,
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::CHILD => {
                if let Some(exit) = self.tree.reap(|pid, exit| self.errands.on_exit(pid, exit)) {
                    while self.command.guard.is_some() {
                        self.hear_guard();
                    }
                    if !self.has_reported_end {
                        self.step(Event::CommandEnded(exit));
                    }
                }
                if self.command.guard.is_none() {
                    self.notice_suspension(self.tree.is_suspended);
                }
                self.run_next_errand();
                if self.tree.command().is_none() {
                    self.helper_looks = Looks::after(SETTLE, Instant::now());
                }
                self.notice_empty_tree();
            }
            Signal::TERM | Signal::INT | Signal::HUP => self.stop(StoppedBy::Daemon, false, None),
            socket::REBIND_SIGNAL => self.restore(),
            _ => {}
        }
    }

    fn step(&mut self, event: Event) {
        if matches!(event, Event::CommandEnded(_)) {
            self.end_the_pause();
        }
        match self.life.step(event, Instant::now()) {
            Action::None => return,
            Action::Sweep => self.sweep(),
            Action::SecondWave => self.tree.second_wave(),
            Action::Terminate => self.tree.terminate(),
            Action::Kill => {
                self.errands.cancel();
                self.tree.kill();
            }
            Action::RunErrands => self.run_next_errand(),
            Action::RunAgain => self.rerun(),
        }
        self.notice_empty_tree();
    }

    fn notice_empty_tree(&mut self) {
        if self.tree.is_empty() {
            self.step(Event::TreeEmpty);
        }
    }

    /// Returns how many bytes there were.
    fn read_output(&mut self) -> usize {
        let length = rustix::io::read(&self.command.output, &mut self.buffer[..]).unwrap_or(0);
        if length == 0 {
            return 0;
        }
        let (bytes, now, wants_lines) =
            (&self.buffer[..length], Instant::now(), self.wants_lines());
        self.log.append(bytes);
        self.splitter.feed(
            bytes,
            now,
            wants_lines.then(|| line_listener(&mut self.watches, &mut self.peers, now)),
        );
        if let Some(terminal) = &mut self.command.terminal {
            terminal.on_output(bytes, now);
        }
        if let Some(input) = &mut self.command.piped_input {
            input.on_output(bytes, now);
        }
        self.note_life(now);
        if length == self.buffer.len() && length < MAX_BUFFER_BYTES {
            self.buffer = vec![0; length * 4];
            // Large pipes count against a per-user limit, so only a job that fills one gets one.
            if self.buffer.len() == MAX_BUFFER_BYTES {
                // Past that limit it stays small, which is only slower.
                let _ = rustix::pipe::fcntl_setpipe_size(&self.command.output, LARGE_PIPE_BYTES);
            }
        }
        length
    }

    fn wants_lines(&self) -> bool {
        !self.watches.is_empty() || self.peers.await_lines()
    }

    fn write_journal(&mut self) {
        if self.journal.is_behind() && self.journal.flush().is_ok() {
            self.peers.journal_grew();
        }
    }

    /// Puts back the socket and the files, which the runtime root or the data root has taken with it.
    fn restore(&mut self) {
        self.peers.rebind();
        self.restore_files();
    }

    /// The journal comes last, since a daemon waits for that.
    fn restore_files(&mut self) {
        // What cannot be put back is missed by its reader, which reports that.
        let _ = self.log.restore();
        if let Some((file, path)) = &mut self.spec {
            // As for the log.
            let _ = log::put_back(file, path);
        }
        // As for the log.
        let _ = self.journal.restore();
    }
}

fn session_nice(launch: &Launch) -> (u8, Looks) {
    match launch.session_nice {
        0 => Default::default(),
        nice => (nice, Looks::after(YIELD_AFTER, Instant::now())),
    }
}

fn line_listener(watches: &mut Watches, peers: &mut Peers, now: Instant) -> impl FnMut(Piece) {
    move |piece| {
        watches.offer(piece, now);
        peers.offer(piece.text());
    }
}
