//! A connection to Codex's app server, which runs the threads of all its windows.

use std::collections::VecDeque;
use std::error::Error;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mw_protocol::VERSION;
use mw_sys::socket;
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use crate::Host;

const TIMEOUT: Duration = Duration::from_secs(20);

pub type Attempt<T> = Result<T, Box<dyn Error>>;

pub struct AppServer {
    socket: WebSocket<UnixStream>,
    /// Those that came while a reply was awaited.
    notifications: VecDeque<Value>,
}

impl AppServer {
    pub fn connect() -> Attempt<Self> {
        let directory = Host::Codex.directory()?;
        let stream =
            socket::connect(&directory.join("app-server-control/app-server-control.sock"))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut server = Self {
            socket: tungstenite::client("ws://localhost/", stream)?.0,
            notifications: VecDeque::new(),
        };
        server.request(
            "initialize",
            &json!({"clientInfo": {"name": "meanwhile", "version": VERSION}}),
        )?;
        server.send(&json!({"method": "initialized"}))?;
        Ok(server)
    }

    pub fn request(&mut self, method: &str, params: &Value) -> Attempt<Value> {
        self.socket.get_ref().set_read_timeout(Some(TIMEOUT))?;
        self.send(&json!({"id": method, "method": method, "params": params}))?;
        loop {
            let mut message = self.receive()?;
            if message["id"] != method {
                self.notifications.push_back(message);
            } else if let Some(error) = message.get("error") {
                return Err(error.to_string().into());
            } else {
                return Ok(message["result"].take());
            }
        }
    }

    /// Waits for as long as it takes.
    pub fn next_notification(&mut self) -> Attempt<Value> {
        self.socket.get_ref().set_read_timeout(None)?;
        self.notifications
            .pop_front()
            .map_or_else(|| self.receive(), Ok)
    }

    /// The address of the window that opened a thread, if that was a terminal's. Each such window serves its threads some tools.
    pub fn window_of(&mut self, thread: &str) -> Option<Window> {
        let servers = self.request(
            "mcpServerStatus/list",
            &json!({"threadId": thread, "serverName": "codex_tui"}),
        );
        let origin = servers.ok()?["data"][0]["httpOrigin"].take();
        Some(Window(
            origin
                .as_str()?
                .strip_prefix("http://127.0.0.1:")?
                .parse()
                .ok()?,
        ))
    }

    fn send(&mut self, message: &Value) -> Attempt<()> {
        Ok(self.socket.send(Message::text(message.to_string()))?)
    }

    fn receive(&mut self) -> Attempt<Value> {
        Ok(serde_json::from_slice(&self.socket.read()?.into_data()).unwrap_or_default())
    }
}

impl Drop for AppServer {
    fn drop(&mut self) {
        // It may be closed already.
        let _ = self.socket.close(None);
    }
}

/// A window of Codex's, known by its port.
#[derive(Clone, Copy, PartialEq)]
pub struct Window(u16);

impl Window {
    pub fn is_open(self) -> bool {
        TcpStream::connect(("127.0.0.1", self.0)).is_ok()
    }
}
