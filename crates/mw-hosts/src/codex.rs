//! Wakes Codex through its app server. A notice arrives there as a tool's output, not as the user's word.

use std::collections::HashMap;
use std::error::Error;
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::Duration;

use mw_client::Client;
use mw_protocol::request::Caller;
use mw_protocol::{Context, VERSION};
use mw_sys::socket;
use mw_text::phrases;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use crate::{Host, relay};

const TIMEOUT: Duration = Duration::from_secs(20);

type Attempt<T> = Result<T, Box<dyn Error>>;

/// One for each thread that has called a tool.
#[derive(Default)]
pub struct Wakers(Mutex<HashMap<String, JoinHandle<()>>>);

impl Wakers {
    /// Makes sure that a thread's notices are being relayed.
    ///
    /// One that Codex has turned away rests until the thread's next call, which its notices ride along with.
    pub fn ensure(&self, thread: &str, like: &Client) {
        let (Caller::Agent { key, .. }, mut wakers) = (&like.caller, self.0.lock()) else {
            return;
        };
        wakers.retain(|_, waker| !waker.is_finished());
        wakers.entry(key.clone()).or_insert_with(|| {
            let (client, thread) = (
                Client::new(like.roots.clone(), like.caller.clone()),
                thread.to_owned(),
            );
            std::thread::spawn(move || {
                drop(relay::pump(client, |delivery| {
                    Ok(start_turn(&thread, &phrases::notices(delivery)).cannot("wake Codex")?)
                }));
            })
        });
    }
}

/// In a turn that is running, Codex adds it to the next request.
fn start_turn(thread: &str, text: &str) -> Attempt<()> {
    let stream = socket::connect(
        &Host::Codex
            .directory()?
            .join("app-server-control/app-server-control.sock"),
    )?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let (mut server, _) = tungstenite::client("ws://localhost/", stream)?;
    request(
        &mut server,
        "initialize",
        &json!({"clientInfo": {"name": "meanwhile", "version": VERSION}}),
    )?;
    server.send(Message::text(json!({"method": "initialized"}).to_string()))?;
    request(
        &mut server,
        "turn/start",
        &json!({"threadId": thread, "input": [], "toolOutput": {"name": "meanwhile", "output": text}}),
    )?;
    // It may be closed already.
    let _ = server.close(None);
    Ok(())
}

fn request(server: &mut WebSocket<UnixStream>, method: &str, params: &Value) -> Attempt<()> {
    server.send(Message::text(
        json!({"id": method, "method": method, "params": params}).to_string(),
    ))?;
    loop {
        let message: Value =
            serde_json::from_slice(&server.read()?.into_data()).unwrap_or_default();
        if message["id"] == method {
            return message
                .get("error")
                .map_or(Ok(()), |error| Err(error.to_string().into()));
        }
    }
}
