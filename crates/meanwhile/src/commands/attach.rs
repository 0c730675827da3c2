//! `mw send` and `mw attach`: input for a job that has a terminal, and with `mw send` for a service too.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mw_client::Client;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::agent::{Answer, Background, Backgrounded};
use mw_protocol::request::{Deadline, Input, Look, Range, Read, ReadOptions, Resize, Screen};
use mw_protocol::{
    Context, Error, ErrorKind, JobRef, JobView, OsText, RequestId, Result, Size, WorkId,
};
use mw_sys::signals::Signals;
use mw_text::phrases;
use mw_tui::RawMode;
use mw_tui::answers;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use super::{App, stdin};

/// Ctrl+].
const DETACH_KEY: u8 = 0x1d;
/// Ctrl+B. It moves an agent's call to the background. A job gets it like any other key.
const MOVE_KEY: u8 = 0x02;
const MAX_STDIN_BYTES: u64 = 1 << 20;
/// Queries that the keeper answers, and requests for key encodings that would hide the detach key.
const WITHHELD: [&[u8]; 8] = [
    b"\x1b[6n",
    b"\x1b[5n",
    b"\x1b[c",
    b"\x1b[0c",
    b"\x1b[>4;1m",
    b"\x1b[>4;2m",
    b"\x1b[>1u",
    b"\x1b[?u",
];
const ALTERNATE_SCREEN: [&str; 2] = ["\x1b[?1049h", "\x1b[?1049l"];
/// Colours, the cursor, key modes, mouse reports, focus reports, bracketed paste, the scroll region.
const RESET_MODES: &str =
    "\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000;1002;1003;1006;1004;2004l\x1b7\x1b[r\x1b8";

pub fn send(app: &mut App, job: JobRef, text: OsString, no_newline: bool) -> Outcome {
    let mut bytes = text.into_vec();
    if bytes == b"-" {
        bytes = stdin::read_up_to(MAX_STDIN_BYTES, "read stdin")?;
        bytes.pop_if(|last| *last == b'\n' && !no_newline);
    }
    if !no_newline {
        bytes.push(b'\r');
    }
    let job = type_in(&mut app.client, job, bytes, false)?;
    app.present(&job, |_| Ok(()))
}

fn type_in(client: &mut Client, job: JobRef, bytes: Vec<u8>, attached: bool) -> Result<JobView> {
    client.call(&Input {
        request_id: RequestId::fresh(),
        job,
        bytes: OsText::from_bytes(bytes),
        attached,
        secret: false,
    })
}

/// Returns the job's status if it ends meanwhile.
pub fn attach(app: &mut App, job: JobRef) -> Outcome<u8> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::invalid("`mw attach` needs a terminal")
            .hint("use `mw send` and `mw logs --follow`")
            .into());
    }
    let job = type_in(&mut app.client, job, Vec::new(), true)?;
    let moves = if job.id.is_call() {
        ", and Ctrl+B moves it to the background"
    } else {
        ""
    };
    print::note(format_args!(
        "Attached to {}. Ctrl+] detaches{moves}.",
        job.label()
    ));
    let signals = Signals::block(&[Signal::WINCH, Signal::TERM, Signal::HUP, Signal::INT])
        .cannot("handle signals")?;
    let raw_mode = RawMode::enter()?;
    let on_alternate_screen = Arc::new(AtomicBool::new(false));
    let relayed = relay(&mut app.client, job.id, &signals, &on_alternate_screen);
    let leave = if on_alternate_screen.load(Ordering::Relaxed) {
        ALTERNATE_SCREEN[1]
    } else {
        "\r\n"
    };
    // A terminal that takes no output has nobody at it.
    let _ = print::data(format!("{RESET_MODES}{leave}"));
    drop(raw_mode);

    let (parting, ended) = relayed?;
    if let Some(ended) = ended {
        print::note(phrases::outcome(&ended));
        app.shown([&ended]);
        return Ok(ended.state.exit_status().unwrap_or(0));
    }
    if parting != Parting::Move || !offer_to_move(&mut app.client, &signals)? {
        print::note(format_args!("Detached. {} runs on.", job.label()));
    }
    Ok(0)
}

#[derive(Clone, Copy, PartialEq)]
enum Parting {
    OutputEnded,
    Detach,
    Move,
}

/// Returns whether the call is a job now.
fn offer_to_move(client: &mut Client, signals: &Signals) -> Result<bool> {
    let mut confirmed = None;
    loop {
        match client.call(&Background { confirmed })? {
            Backgrounded::Moved(job) => {
                print::note(format_args!("It keeps running as {job}."));
                return Ok(true);
            }
            Backgrounded::Released => {}
            Backgrounded::Confirm { call, question } => {
                print::styled_note(
                    Style::Yellow,
                    &format!("{question} {}", answers::choices(None)),
                );
                let (stdin, mut typed) = (io::stdin(), String::new());
                // If a signal interrupts this, that counts as no answer.
                let _ = rustix::event::poll(
                    &mut [
                        PollFd::new(&stdin, PollFlags::IN),
                        PollFd::new(signals, PollFlags::IN),
                    ],
                    None,
                );
                if signals.take().is_some()
                    || stdin.read_line(&mut typed).is_err()
                    || answers::answer(&typed, false) != Some(Answer::Yes)
                {
                    return Ok(false);
                }
                confirmed = Some(call);
            }
        }
    }
}

/// Keys go one way on this thread, and output the other way on a second. Returns the job if it ended.
fn relay(
    client: &mut Client,
    id: WorkId,
    signals: &Signals,
    on_alternate_screen: &Arc<AtomicBool>,
) -> Outcome<(Parting, Option<JobView>)> {
    let job = JobRef::from(id);
    let cursor = catch_up(client, &job, on_alternate_screen)?;
    resize(client, &job)?;

    let mut reader = Client::new(client.roots.clone(), client.caller.clone());
    let hang_up = reader.hang_up_handle();
    let (ended, closes_at_the_end) = io::pipe().cannot("create a pipe")?;
    let output = std::thread::spawn({
        let (job, on_alternate_screen) = (job.clone(), Arc::clone(on_alternate_screen));
        move || {
            let _closes = closes_at_the_end;
            show_output(&mut reader, job, cursor, &on_alternate_screen)
        }
    });
    let parting = forward_keys(client, id, signals, &ended);
    hang_up.now();
    let parting = parting?;
    if parting == Parting::OutputEnded {
        return Ok((
            parting,
            Some(
                output
                    .join()
                    .map_err(|_| Error::failed("the output thread failed"))??,
            ),
        ));
    }
    // Whatever it is printing now must come before the terminal is restored.
    mw_sys::poll::await_readable(
        &ended,
        Some(mw_protocol::HumanDuration::seconds(1).from_now()),
    );
    Ok((parting, None))
}

/// Shows where the job stands, and returns the position to follow from.
fn catch_up(client: &mut Client, job: &JobRef, on_alternate_screen: &AtomicBool) -> Outcome<u64> {
    if let Some(Screen {
        text,
        cursor: (row, column),
        input_modes,
        position,
    }) = client.call(&Look { job: job.clone() })?
    {
        on_alternate_screen.store(true, Ordering::Relaxed);
        let rows = text.trim_end().replace('\n', "\r\n");
        let keys: String = input_modes
            .iter()
            .map(|mode| format!("\x1b[?{mode}h"))
            .collect();
        print::data(format!(
            "{}\x1b[H\x1b[2J{rows}\x1b[{};{}H{keys}",
            ALTERNATE_SCREEN[0],
            row + 1,
            column + 1
        ))?;
        return Ok(position);
    }
    let output = client.call(&Read {
        job: job.clone(),
        range: Range::Tail(20),
        form: ReadOptions::default(),
        deadline: Deadline::Now,
    })?;
    print::data(output.text.to_string().replace('\n', "\r\n"))?;
    Ok(output.cursor)
}

fn resize(client: &mut Client, job: &JobRef) -> Result<()> {
    match rustix::termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 => unless_too_late(client.call(&Resize {
            job: job.clone(),
            size: Size {
                columns: size.ws_col,
                rows: size.ws_row,
            },
        })),
        _ => Ok(()),
    }
}

/// A job that has just ended refuses input. The output's thread reports that end.
fn unless_too_late<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| {
        if error.kind == ErrorKind::Conflict {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn forward_keys(
    client: &mut Client,
    id: WorkId,
    signals: &Signals,
    ended: &io::PipeReader,
) -> Result<Parting> {
    let (stdin, job) = (io::stdin(), &JobRef::from(id));
    let is_ours = |key: &u8| *key == DETACH_KEY || (*key == MOVE_KEY && id.is_call());
    loop {
        let mut fds = [
            PollFd::new(&stdin, PollFlags::IN),
            PollFd::new(signals, PollFlags::IN),
            PollFd::new(ended, PollFlags::IN),
        ];
        // If a signal interrupts the wait, the next round waits again.
        let _ = rustix::event::poll(&mut fds, None);
        let [has_keys, _, has_ended] = fds.map(|fd| !fd.revents().is_empty());
        match signals.take() {
            _ if has_ended => return Ok(Parting::OutputEnded),
            Some(Signal::WINCH) => resize(client, job)?,
            Some(_) => return Ok(Parting::Detach),
            None if has_keys => {
                let mut keys = [0; 2048];
                let length = rustix::io::read(&stdin, &mut keys).unwrap_or(0);
                let before_detach = keys[..length].split(is_ours).next().unwrap_or_default();
                if !before_detach.is_empty() {
                    unless_too_late(type_in(client, job.clone(), before_detach.to_vec(), true))?;
                }
                if length == 0 || before_detach.len() < length {
                    return Ok(if keys[before_detach.len()] == MOVE_KEY {
                        Parting::Move
                    } else {
                        Parting::Detach
                    });
                }
            }
            None => {}
        }
    }
}

fn show_output(
    client: &mut Client,
    job: JobRef,
    cursor: u64,
    on_alternate_screen: &AtomicBool,
) -> Outcome<JobView> {
    let form = ReadOptions {
        raw: true,
        paged: true,
        ..ReadOptions::default()
    };
    let mut read = Read {
        job,
        range: Range::Since(cursor),
        form,
        deadline: Deadline::Never,
    };
    loop {
        let output = client.call(&read)?;
        let (mut shown, mut rest) = (Vec::new(), output.text.as_bytes());
        while let Some(&byte) = rest.first() {
            if let Some(switch) = ALTERNATE_SCREEN
                .iter()
                .position(|switch| rest.starts_with(switch.as_bytes()))
            {
                on_alternate_screen.store(switch == 0, Ordering::Relaxed);
            }
            rest = WITHHELD
                .iter()
                .find_map(|sequence| rest.strip_prefix(*sequence))
                .unwrap_or_else(|| {
                    shown.push(byte);
                    &rest[1..]
                });
        }
        print::data(shown)?;
        if output.job.has_ended() && !output.has_more {
            return Ok(output.job);
        }
        read.range = Range::Since(output.cursor);
    }
}
