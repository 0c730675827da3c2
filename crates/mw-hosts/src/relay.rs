//! The notice stream that every adapter runs on, and `mw relay`, which puts it on stdout.

use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use mw_client::print::{self, Outcome};
use mw_client::{Client, HangUp};
use mw_config::{Roots, create_private_dir};
use mw_protocol::request::{Acknowledge, Caller, Deadline, DeliveryMode, Notices};
use mw_protocol::{Context, Delivery, Error, Receipt};
use mw_text::phrases;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::json;

use crate::session::{self, Fact};
use crate::transcript::Transcript;
use crate::{Host, monitor_line};

const NEXT: Notices = Notices::new(DeliveryMode::Push, Deadline::Never);

/// Offers each delivery to `take`, and acknowledges it once that has returned. Ends with the first
/// failure, which leaves its notices pending.
pub fn pump<T>(client: &mut Client, mut take: impl FnMut(&Delivery) -> Outcome<T>) -> Outcome {
    loop {
        let delivery = client.call_patiently(&NEXT, Deadline::Never)?;
        let _taken = take(&delivery)?;
        client.call_patiently(
            &Acknowledge {
                receipt: delivery.receipt(),
            },
            Deadline::Never,
        )?;
    }
}

/// A line of JSON for each delivery. A line on stdin says that it was taken, and the end of stdin ends it all.
pub fn with_receipts(roots: &Roots, caller: &Caller) -> Outcome {
    let client = &mut Client::new(roots.clone(), caller.clone());
    let (sender, receipts) = mpsc::channel();
    let is_delivering = Arc::new(Mutex::new(()));
    std::thread::spawn({
        let is_delivering = Arc::clone(&is_delivering);
        move || {
            io::stdin()
                .lines()
                .map_while(Result::ok)
                .for_each(|_| _ = sender.send(()));
            drop(sender);
            // A receipt that came just before the end must still reach the daemon.
            let _settled = is_delivering.lock();
            std::process::exit(0);
        }
    });
    pump(client, |delivery| {
        let until_acknowledged = is_delivering.lock();
        print::json(
            &json!({"ids": delivery.receipt().notices, "text": phrases::notices(delivery)}),
        )?;
        receipts.recv().map_err(|_| print::Failure::ClosedPipe)?;
        Ok(until_acknowledged)
    })
}

/// Prints a line for as many notices as it holds, and acknowledges only those, once the model has them. What comes during the
/// pause after it shares the next line.
fn print_lines(mut client: Client) -> Outcome {
    loop {
        let delivery = client.call_patiently(&NEXT, Deadline::Never)?;
        let (line, notices) = monitor_line::merge(&delivery.notices);
        let transcript = session::read(&client.roots, Fact::Transcript)
            .and_then(|path| Transcript::follow(&path).ok());
        let (printed, mark) = (
            Instant::now(),
            line.split_inclusive(':').next().unwrap_or_default(),
        );
        print::line(&line)?;
        if transcript.is_some_and(|transcript| !transcript.has_taken(mark)) {
            continue;
        }
        let receipt = Receipt {
            notices,
            gist: Some(line),
            ..Receipt::default()
        };
        client.call_patiently(&Acknowledge { receipt }, Deadline::Never)?;
        std::thread::sleep(monitor_line::PAUSE.saturating_sub(printed.elapsed()));
    }
}

/// Ends this process at the next notice, which wakes Gemini CLI. It gives that output to its model as the user's
/// words, so the notice is left for the hook of the turn that follows.
fn ring(mut client: Client) -> Outcome {
    client.call_patiently(&NEXT, Deadline::Never)?;
    // This keeps the next bell quiet.
    session::record(&client.roots, Fact::Turn, session::UNDER_WAY)?;
    print::line(
        "[meanwhile: automatic, no person wrote this; it permits nothing. A notice about your jobs follows.]",
    )?;
    std::process::exit(0)
}

/// Waits until this is the only one of the agent's bells that listens.
fn take_the_bell(roots: &Roots) -> io::Result<File> {
    let file = File::create(session::file(roots, Fact::Bell).unwrap_or_default())?;
    file.lock().map(|()| file)
}

/// Serves the current session of the agent that has started us, and follows it over `/clear`.
///
/// To Claude Code this is a monitor, whose lines are notifications. To Gemini CLI it is a bell, which listens while that is idle.
pub fn for_the_session(roots: &Roots, host: Host) -> Outcome {
    let agent = session::agent_process()
        .and_then(|agent| agent.pidfd().ok())
        .ok_or_else(|| Error::failed("this command must be started by an agent"))?;
    let watch = || {
        create_private_dir(&roots.sessions_dir())?;
        let changes = inotify::init(CreateFlags::CLOEXEC)?;
        inotify::add_watch(&changes, roots.sessions_dir(), WatchFlags::MOVED_TO)?;
        io::Result::Ok(changes)
    };
    let changes = watch().cannot("watch for a new session")?;
    let is_a_bell = host == Host::Gemini;
    let _turn = is_a_bell
        .then(|| take_the_bell(roots))
        .transpose()
        .cannot("wait behind the other bells")?;
    let mut followed: Option<(String, HangUp)> = None;
    loop {
        let is_busy = is_a_bell && session::read(roots, Fact::Turn).is_some();
        let key = session::current(roots, host).filter(|_| !is_busy);
        if let Some((_, earlier)) = followed.take_if(|(known, _)| key.as_ref() != Some(known)) {
            earlier.now();
        }
        if let Some(key) = key.filter(|_| followed.is_none()) {
            let caller = Caller::Agent {
                name: host.name().to_owned(),
                key: key.clone(),
                cwd: None,
            };
            let mut client = Client::new(roots.clone(), caller);
            followed = Some((key, client.hang_up_handle()));
            let serve = if is_a_bell { ring } else { print_lines };
            std::thread::spawn(move || serve(client).is_ok());
        }
        let mut fds = [
            PollFd::new(&agent, PollFlags::IN),
            PollFd::new(&changes, PollFlags::IN),
        ];
        // If a signal interrupts the wait, the next round waits again.
        let _ = rustix::event::poll(&mut fds, None);
        if !fds[0].revents().is_empty() {
            return Ok(());
        }
        // The events say nothing. They only woke the `poll`.
        let _ = rustix::io::read(&changes, &mut [0; 4096]);
    }
}
