//! What the daemon and a **bridge** say to each other. A bridge is a process that speaks MCP to one server.
//!
//! The daemon sends a [`Server`], and gets its tools. After that each [`Order::Call`] gets one [`Answer`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The argument that makes `mwd` a bridge. `mw` cannot be one: it may be linked statically, and then cannot look up hosts.
pub const ARGUMENT: &str = "--bridge";

/// How a server is reached.
#[derive(Serialize, Deserialize)]
pub enum Server {
    /// A program that is started with these further variables.
    Program {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
    },
    Web {
        url: String,
        headers: BTreeMap<String, String>,
    },
}

/// The tools that a server has, or why it cannot be used.
pub type Listing = Result<Vec<ServerTool>, String>;

/// A tool as its server describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerTool {
    pub name: String,
    pub description: String,
    pub schema: Map<String, Value>,
}

/// What the daemon wants of a bridge.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Call {
        tool: String,
        arguments: Map<String, Value>,
    },
    /// Ends the call that runs, which is then answered at once.
    Cancel,
}

/// What has come of a call.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Given {
        text: String,
        /// In base64.
        images: Vec<String>,
        is_error: bool,
    },
    /// The server has gone, for this reason.
    Lost(String),
}
