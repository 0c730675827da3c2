//! A minimal MCP host, for tests that need to control the wire.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Home, Running};

pub struct Mcp {
    pub server: Running,
    last_id: u64,
}

impl Mcp {
    pub fn connect(home: &Home, options: &[&str]) -> Self {
        Self::connect_in(home, &home.work, options)
    }

    pub fn connect_in(home: &Home, directory: &std::path::Path, options: &[&str]) -> Self {
        let mut command = home.mw(&[&["mcp"], options].concat());
        let server = Running::new(command.current_dir(directory).stdin(Stdio::piped()));
        let mut mcp = Self { server, last_id: 0 };
        let host = json!({"name": "test-host", "version": "1"});
        mcp.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": host}),
        );
        mcp.notify("notifications/initialized", json!({}));
        mcp
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Returns the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
        self.last_id
    }

    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.server.read_until("\n")).unwrap()
    }

    pub fn result_of(&mut self, id: u64) -> Value {
        let mut message = std::iter::repeat_with(|| self.receive())
            .find(|message| message["id"] == id)
            .unwrap();
        assert!(message["error"].is_null(), "{message}");
        message["result"].take()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result_of(id)
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        self.expect(tool, arguments, false)
    }

    /// The text of a call that must fail.
    #[track_caller]
    pub fn error(&mut self, tool: &str, arguments: Value) -> String {
        self.expect(tool, arguments, true)
    }

    #[track_caller]
    fn expect(&mut self, tool: &str, arguments: Value, is_error: bool) -> String {
        let result = self.call(tool, arguments);
        assert_eq!(result["isError"], is_error, "{result}");
        result["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|block| block["text"].as_str().unwrap())
            .collect()
    }

    fn write(&mut self, message: Value) {
        self.server
            .child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{message}\n").as_bytes())
            .unwrap();
    }
}
