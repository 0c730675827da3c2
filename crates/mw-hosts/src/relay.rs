//! The notice stream that every adapter runs on, and `mw relay`, which puts it on stdout.

use std::io;
use std::sync::{Arc, mpsc};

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

use crate::{Host, monitor_line, session};

const NEXT: Notices = Notices::new(DeliveryMode::Push, Deadline::Never);

/// Offers each delivery to `take`, and acknowledges it once that has returned. Ends with the first
/// failure, which leaves its notices pending.
pub fn pump<T>(mut client: Client, mut take: impl FnMut(&Delivery) -> Outcome<T>) -> Outcome {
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
    let client = Client::new(roots.clone(), caller.clone());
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

/// Prints a line for as many notices as it holds, and acknowledges only those. What comes during the
/// pause after it shares the next line.
fn print_lines(mut client: Client) -> Outcome {
    loop {
        let delivery = client.call_patiently(&NEXT, Deadline::Never)?;
        let (line, notices) = monitor_line::merge(&delivery.notices);
        print::line(&line)?;
        let receipt = Receipt {
            notices,
            gist: Some(line),
            ..Receipt::default()
        };
        client.call_patiently(&Acknowledge { receipt }, Deadline::Never)?;
        std::thread::sleep(monitor_line::PAUSE);
    }
}

/// Prints notices as plain lines.
///
/// For a monitor of Claude Code's, to which each line is a notification. It follows the session over `/clear`.
pub fn as_lines(roots: &Roots, host: Host) -> Outcome {
    let agent = session::agent_process()
        .and_then(|agent| agent.pidfd().ok())
        .ok_or_else(|| Error::failed("no agent has started this"))?;
    let watch = || {
        create_private_dir(&roots.sessions_dir())?;
        let changes = inotify::init(CreateFlags::CLOEXEC)?;
        inotify::add_watch(&changes, roots.sessions_dir(), WatchFlags::MOVED_TO)?;
        io::Result::Ok(changes)
    };
    let changes = watch().cannot("watch for a new session")?;
    let mut followed: Option<(String, HangUp)> = None;
    loop {
        if let Some(key) = session::current(roots, host)
            .filter(|key| followed.as_ref().is_none_or(|(known, _)| known != key))
        {
            let mut client = Client::new(
                roots.clone(),
                Caller::Agent {
                    name: host.name().to_owned(),
                    key: key.clone(),
                    cwd: None,
                },
            );
            followed
                .replace((key, client.hang_up_handle()))
                .inspect(|(_, earlier)| earlier.now());
            std::thread::spawn(|| print_lines(client).is_ok());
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
