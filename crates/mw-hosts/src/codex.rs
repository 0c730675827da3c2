//! Wakes Codex through its app server. A notice arrives there as a tool's output, not as the user's word.

mod app_server;
pub mod environment;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use mw_client::{Client, HangUp};
use mw_config::Roots;
use mw_protocol::request::Caller;
use mw_protocol::{Context, Error};
use mw_text::phrases;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::app_server::{AppServer, Attempt};
use crate::{Host, relay};

/// Codex unloads a thread a minute after the last window has left it. One that stays longer is shown somewhere.
const UNLOADED_AFTER: Duration = Duration::from_secs(75);

/// One for each of the app server's threads, in the order in which it loaded them.
#[derive(Clone)]
pub struct Wakers {
    roots: Roots,
    all: Arc<Mutex<Vec<Waker>>>,
}

struct Waker {
    thread: String,
    task: Option<(JoinHandle<()>, HangUp)>,
}

impl Wakers {
    pub fn new(roots: Roots) -> Self {
        Self {
            roots,
            all: Arc::default(),
        }
    }

    /// Follows the threads as they come and go, so that a resumed one is woken before it has called a tool.
    pub fn follow_the_app_server(&self) {
        let wakers = self.clone();
        // With --no-daemon there is no app server, and the hooks deliver.
        std::thread::spawn(move || wakers.follow().is_ok());
    }

    fn follow(&self) -> Attempt<()> {
        let mut server = AppServer::connect()?;
        let loaded = server.request("thread/loaded/list", &json!({}))?["data"].take();
        let mut loaded: Vec<String> = serde_json::from_value(loaded)?;
        // Their ids begin with the time.
        loaded.sort();
        loop {
            for thread in loaded.drain(..) {
                let is_known = self.all.lock().iter().any(|waker| waker.thread == thread);
                if is_known || is_the_users(&mut server, &thread) {
                    self.ensure(&thread);
                }
            }
            let Value::Object(mut news) = server.next_notification()?["params"].take() else {
                continue;
            };
            let (started, status) = (news.remove("thread"), news.remove("status"));
            let id = started
                .as_ref()
                .map(|thread| &thread["id"])
                .or(status.as_ref().and(news.get("threadId")));
            match id.and_then(Value::as_str) {
                Some(thread) if status.is_some_and(|status| status["type"] == "notLoaded") => {
                    self.forget(thread);
                }
                thread => loaded.extend(thread.map(String::from)),
            }
        }
    }

    /// Makes sure that a thread's notices are being relayed. One that Codex has turned away rests until the thread next does something.
    pub fn ensure(&self, thread: &str) {
        let mut all = self.all.lock();
        let place = all
            .iter()
            .position(|waker| waker.thread == thread)
            .unwrap_or_else(|| {
                all.push(Waker {
                    thread: thread.to_owned(),
                    task: None,
                });
                all.len() - 1
            });
        let task = &mut all[place].task;
        // Someone who has never started a job should not get a daemon from this.
        if task.as_ref().is_none_or(|(task, _)| task.is_finished())
            && self.roots.database().exists()
        {
            let caller = Caller::Agent {
                name: Host::Codex.name().to_owned(),
                key: thread.to_owned(),
                cwd: None,
            };
            let (wakers, thread) = (self.clone(), thread.to_owned());
            let mut client = Client::new(self.roots.clone(), caller);
            let hang_up = client.hang_up_handle();
            *task = Some((
                std::thread::spawn(move || wakers.relay(&thread, &mut client)),
                hang_up,
            ));
        }
    }

    fn forget(&self, thread: &str) {
        for waker in self
            .all
            .lock()
            .extract_if(.., |waker| waker.thread == thread)
        {
            waker.task.inspect(|(_, hang_up)| hang_up.now());
        }
    }

    fn relay(&self, thread: &str, client: &mut Client) {
        // A notice that was held back, and is not held back again.
        let mut held_back = None;
        loop {
            let mut is_in_doubt = false;
            let _refusal = relay::pump(client, |delivery| {
                let mut server = AppServer::connect().cannot("reach Codex")?;
                let first = delivery.notices.first().map(|notice| notice.id);
                is_in_doubt = held_back != first && !self.is_shown(&mut server, thread);
                if is_in_doubt {
                    held_back = first;
                    return Err(Error::failed("no window shows the thread").into());
                }
                // In a turn that is running, Codex adds it to the next request.
                let output = json!({"name": "meanwhile", "output": phrases::notices(delivery)});
                let turn = json!({"threadId": thread, "input": [], "toolOutput": output});
                Ok(server.request("turn/start", &turn).cannot("wake Codex")?)
            });
            if !is_in_doubt {
                return;
            }
            client.disconnect();
            std::thread::sleep(UNLOADED_AFTER);
        }
    }

    /// Not if its window has closed, or has since loaded another thread, as `/clear` does.
    fn is_shown(&self, server: &mut AppServer, thread: &str) -> bool {
        let Some(window) = server.window_of(thread) else {
            return true;
        };
        let threads = Vec::from_iter(self.all.lock().iter().map(|waker| waker.thread.clone()));
        let mut later = threads.iter().rev().take_while(|other| *other != thread);
        window.is_open()
            && !later
                .any(|other| server.window_of(other) == Some(window) && is_the_users(server, other))
    }
}

/// Codex also has threads for titles and for subagents.
fn is_the_users(server: &mut AppServer, thread: &str) -> bool {
    let read = server.request("thread/read", &json!({"threadId": thread}));
    read.is_ok_and(|read| {
        read["thread"]["ephemeral"] == false && read["thread"]["parentThreadId"].is_null()
    })
}
