//! Every request that the daemon answers, with the type of its reply.
//!
//! A connection opens with a [`Hello`] from each side. Then the client sends one [`Envelope`] at
//! a time and reads its [`Response`]. Every request may be repeated after a lost connection:
//! it only reads, or is idempotent, or carries a [`RequestId`]. For the same reason timeouts
//! are instants, not lengths.

mod jobs;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::jobs::*;
pub use crate::agent::{
    Ask, Background, Conversations, Diff, Follow, GiveAnswer, History, Interrupt, Login, MarkSeen,
    Models, New, OpenShell, Project, Resume, Search, SetMode, Undo,
};
use crate::agent::{
    Asked, Backgrounded, Found, ModeInForce, ModelList, News, Overview, Provider, ShellAccess,
    TranscriptEntry, TurnChanges,
};
pub use crate::board::{AwaitChanges, AwaitLines, Measure, Web};
use crate::board::{Changes, Lines, Usage, WebAddress};
use crate::{Delivery, Error, JobView, OsText, ProcessEnv, Receipt, RequestId, Sandbox};

/// Raised whenever a client and a daemon of different builds would misunderstand each other.
pub const PROTOCOL: u32 = 1;

/// The one frame that every build can read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    #[serde(default)]
    pub version: String,
    /// From a daemon: its file has been replaced or removed since it started.
    #[serde(default)]
    pub is_replaced: bool,
}

impl Hello {
    pub fn ours() -> Self {
        Self {
            protocol: PROTOCOL,
            version: crate::VERSION.to_owned(),
            is_replaced: false,
        }
    }
}

/// A request, with who makes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub caller: Caller,
    pub request: Request,
}

/// Who asks, which decides the conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caller {
    /// A person, at this terminal if they have one.
    User {
        terminal: Option<String>,
        cwd: OsText,
    },
    /// Another program's agent, in a conversation that it names.
    Agent { name: String, key: String },
}

/// The answer to a request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response<T> {
    Ok(T),
    Error(Error),
    /// Part of the JSON text of a response that is too large for one frame.
    Piece {
        text: String,
        last: bool,
    },
}

/// A request, tied to the type of its reply.
pub trait Call: Clone + Into<Request> {
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($name:ident => $reply:ty,)*) => {
        /// Any request. As a `&str` it is its name, without its contents.
        #[derive(Debug, Serialize, Deserialize, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        pub enum Request {
            $($name(Box<$name>),)*
        }

        $(
            impl Call for $name {
                type Reply = $reply;
            }

            impl From<$name> for Request {
                fn from(call: $name) -> Self {
                    Self::$name(Box::new(call))
                }
            }
        )*
    };
}

requests! {
    Start => Started,
    Restart => Started,
    List => Listing,
    Glance => BriefListing,
    Show => Details,
    Read => Output,
    Wait => Waited,
    WaitAfter => Waited,
    Stop => Vec<Stopped>,
    AddWatch => Watching,
    Input => JobView,
    Resize => (),
    Look => Option<Screen>,
    Notices => Delivery,
    Acknowledge => (),
    AwaitChanges => Changes,
    AwaitLines => Lines,
    Measure => Usage,
    Web => Option<WebAddress>,
    Clean => Cleaned,
    Remove => Cleaned,
    Status => DaemonStatus,
    Examine => Vec<Error>,
    AwaitIdle => (),
    Shutdown => Vec<Stopped>,
    Hold => (),
    Tool => ToolResult,

    Ask => Asked,
    Follow => News,
    MarkSeen => (),
    GiveAnswer => (),
    Interrupt => bool,
    Background => Backgrounded,
    OpenShell => ShellAccess,
    Bulletins => Vec<PromptAlert>,
    New => String,
    History => Vec<TranscriptEntry>,
    Conversations => Vec<Overview>,
    Resume => Option<String>,
    Search => Vec<Found>,
    Diff => TurnChanges,
    Undo => TurnChanges,
    SetMode => ModeInForce,
    Models => ModelList,
    Login => Vec<Provider>,
    Project => Vec<String>,
}

/// Takes the conversation's next notices. No other receiver gets any until this connection has
/// acknowledged them or has closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notices {
    #[serde(rename = "manner")]
    pub delivery_mode: DeliveryMode,
    #[serde(rename = "patience")]
    pub deadline: Deadline,
}

/// How a receiver takes notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryMode {
    Take,
    /// Take, within the hourly budget of a follower.
    Push,
    /// Only look.
    Peek,
}

/// Sends a receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledge {
    pub receipt: Receipt,
}

/// Takes the lines that wait for the caller's terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bulletins {}

/// Something that happened while the user did not look, to be shown before their next shell prompt.
#[derive(Debug, Serialize, Deserialize)]
pub struct PromptAlert {
    pub mark: char,
    pub text: String,
}

/// Asks how the daemon is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {}

/// Asks for all that is damaged in the database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Examine {}

/// Waits until no job and no turn has run for a while.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitIdle {}

/// How the daemon is.
#[derive(Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub version: String,
    pub started_at: Timestamp,
    pub jobs_running: usize,
    pub sandbox: SandboxStatus,
    pub warnings: Vec<String>,
}

/// Whether sandboxes work on this machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub available: bool,
    pub reason: Option<String>,
    pub fix: Option<String>,
    /// Whether Landlock adds a second fence around writes, and one around the machine's Unix sockets.
    pub landlock_files: bool,
    pub landlock_sockets: bool,
}

/// Stops the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shutdown {
    pub jobs: RunningJobs,
}

/// What a shutdown does about running jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunningJobs {
    Refuse,
    Stop,
    Keep,
}

/// Keeps the caller's conversation open for as long as the calling process lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {}

/// A model's call of a job tool. It holds the conversation as [`Hold`] does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub request_id: RequestId,
    /// When the model made the call. Its timeouts count from here.
    pub called_at: Timestamp,
    pub name: String,
    pub arguments: Value,
    /// For the job that it starts.
    pub sandbox: Option<Sandbox>,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
}

/// What a job tool gives another program's agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub text: String,
    pub structured: Option<Value>,
    pub is_error: bool,
    /// To be acknowledged once the result has reached the model.
    pub receipt: Receipt,
}
