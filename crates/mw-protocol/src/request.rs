//! Every request that the daemon answers, with the type of its reply.
//!
//! A connection opens with a [`Hello`] from each side. Then the client sends one [`Envelope`] at
//! a time and reads its [`Response`]. Every request may be repeated after a lost connection:
//! it only reads, or is idempotent, or carries a [`RequestId`]. For the same reason timeouts
//! are instants, not lengths.

mod history;
mod jobs;
mod queues;
mod workspaces;

use std::collections::BTreeMap;
use std::slice::from_ref;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::history::*;
pub use self::jobs::*;
pub use self::queues::*;
pub use self::workspaces::*;
pub use crate::agent::{
    AnswerOffer, Ask, AskExtended, Background, Choose, Conversations, Diff, FindOffer, Follow,
    Forget, GiveAnswer, History, Interrupt, Login, MarkSeen, Models, New, OpenShell, PastPrompts,
    Project, Resume, Search, SetMode, Undo,
};
use crate::agent::{
    Asked, Backgrounded, Forgotten, Found, ModeInForce, ModelInForce, ModelList, News, Offer,
    Overview, Provider, ShellAccess, TranscriptEntry, TurnChanges,
};
pub use crate::board::{AwaitChanges, AwaitLines, Measure, Web};
use crate::board::{Changes, Lines, Usage, WebAddress};
use crate::dashboard::Dashboard;
pub use crate::dashboard::{AwaitDashboard, DownAt, UpAt};
use crate::log_page::LogPage;
pub use crate::log_page::ReadPage;
pub use crate::remote::{AddHost, CommandOnHost, ListHosts, Mirror, RemoveHost};
use crate::remote::{Added, HostView, Mirrored};
use crate::timeline::Timeline;
use crate::{
    Delivery, Enforcement, Error, JobId, JobView, NoticeId, NoticeKind, OsText, ProcessEnv,
    Receipt, RequestId, Sandbox,
};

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
    Agent {
        name: String,
        key: String,
        /// Where it works, which decides its workspace.
        #[serde(default)]
        cwd: Option<OsText>,
    },
}

impl Caller {
    /// The directory that the caller is in, if they have said.
    pub fn cwd(&self) -> Option<&OsText> {
        match self {
            Self::User { cwd, .. } => Some(cwd),
            Self::Agent { cwd, .. } => cwd.as_ref(),
        }
    }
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
    StartExtended => Started,
    Restart => Started,
    RestartAfresh => Started,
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

    ListHere => Listing,
    Locate => Vec<String>,
    Brief => String,
    Usual => Option<Usually>,
    StopHere => Vec<Stopped>,
    ListLost => Vec<JobId>,
    ListPorts => BTreeMap<String, u16>,
    Up => Progress,
    Down => Vec<Stopped>,
    Steer => Vec<JobView>,
    ListQueues => Vec<QueueView>,
    SetQueue => QueueView,
    ReadLines => LinePage,
    Successor => Option<JobView>,
    ListMatching => Listing,
    SearchJobs => Vec<JobView>,
    Diagnose => Vec<JobView>,
    Notify => Notified,
    StartRemote => Started,
    AddHost => Added,
    ListHosts => Vec<HostView>,
    RemoveHost => (),
    CommandOnHost => Vec<OsText>,
    Lodge => Started,
    Mirror => Option<Mirrored>,
    AwaitDashboard => Dashboard,
    ReadPage => LogPage,
    ReadTimeline => Timeline,
    UpAt => Vec<JobView>,
    DownAt => Vec<Stopped>,

    Ask => Asked,
    AskExtended => Asked,
    PastPrompts => Vec<String>,
    Choose => ModelInForce,
    FindOffer => Option<Offer>,
    AnswerOffer => (),
    Forget => Forgotten,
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

impl Request {
    /// Whether the answer depends on the caller's workspace. Finding that takes a look at their files.
    pub fn depends_on_the_workspace(&self) -> bool {
        let jobs = match self {
            Self::Glance(glance) => return !glance.all,
            Self::ListMatching(list) => return list.scope == Scope::Workspace,
            Self::AwaitDashboard(dashboard) => return dashboard.after.is_none(),
            Self::ReadLines(read) if read.jobs.is_empty() => return read.workspace.is_none(),
            Self::ReadLines(read) if read.bookmark.is_none() => &read.jobs,
            Self::ListHere(_)
            | Self::Locate(_)
            | Self::Brief(_)
            | Self::StopHere(_)
            | Self::ListPorts(_)
            | Self::Down(_) => return true,
            Self::Restart(restart) => from_ref(&restart.job),
            Self::RestartAfresh(afresh) => from_ref(&afresh.restart.job),
            Self::Show(show) => from_ref(&show.job),
            Self::Read(read) => from_ref(&read.job),
            Self::AddWatch(add) => from_ref(&add.job),
            Self::Input(input) => from_ref(&input.job),
            Self::Resize(resize) => from_ref(&resize.job),
            Self::Look(look) => from_ref(&look.job),
            Self::Wait(wait) => &wait.jobs,
            Self::WaitAfter(after) => &after.wait.jobs,
            Self::StartExtended(start) => &start.0.spec.scheduling.after,
            Self::StartRemote(start) => &start.0.spec.scheduling.after,
            Self::Steer(steer) => &steer.jobs,
            Self::Stop(stop) => &stop.jobs,
            Self::Remove(remove) => &remove.jobs,
            _ => &[],
        };
        jobs.iter().any(|job| job.name().is_some())
    }
}

/// Takes the conversation's next notices. No other receiver gets any until this connection has
/// acknowledged them or has closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notices {
    #[serde(rename = "manner")]
    pub delivery_mode: DeliveryMode,
    #[serde(rename = "patience")]
    pub deadline: Deadline,
    /// False from a client of 0.1.0, which cannot read the later kinds of notice.
    #[serde(default)]
    knows_later_kinds: bool,
}

impl Notices {
    pub const fn new(delivery_mode: DeliveryMode, deadline: Deadline) -> Self {
        Self {
            delivery_mode,
            deadline,
            knows_later_kinds: true,
        }
    }

    /// A delivery in the form that the client of this request can read.
    pub fn adapt(&self, mut delivery: Delivery) -> Delivery {
        for notice in delivery
            .notices
            .iter_mut()
            .filter(|_| !self.knows_later_kinds)
        {
            notice.job = notice.job.or(Some(JobId::NONE));
            notice.kind = match notice.kind {
                NoticeKind::Stalled | NoticeKind::Limit => NoticeKind::Input,
                NoticeKind::Result | NoticeKind::Message => NoticeKind::Lines,
                kind => kind,
            };
        }
        delivery
    }
}

/// Raises a notice for the caller's conversation, which is about no job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notify {
    pub request_id: RequestId,
    pub text: String,
}

/// Where a message has gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notified {
    pub id: NoticeId,
    pub conversation: String,
    /// Something besides messages has happened in that conversation, so its key is no typo.
    pub is_in_use: bool,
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
    #[serde(default)]
    pub jobs_queued: usize,
    #[serde(default)]
    pub limits: Enforcement,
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
