//! What a daemon and a keeper say to each other, in frames.
//!
//! A keeper's stdin is a socket, on which it gets its [`Launch`]. That connection then acts as
//! if [`KeeperRequest::Subscribe`] had been sent on it. Every other question comes on a connection of its
//! own, and closing the connection withdraws the question.
//!
//! Keepers outlive upgrades of the daemon, so these types only ever grow. A keeper refuses a
//! question that it does not know.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::request::Screen;
use mw_protocol::{
    Error, Exit, HumanDuration, JobId, Kind, Lifetime, Limits, OsText, ProcessEnv, RequestId,
    RestartPolicy, Size, StopOrder, StopSignal, StoppedBy, Watch, WorkId,
};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    pub body: T,
}

impl<T> Versioned<T> {
    pub fn new(body: T) -> Self {
        Self {
            version: VERSION,
            body,
        }
    }
}

/// Everything that a keeper needs, with every policy already decided.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub job: WorkId,
    pub argv: Vec<OsText>,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    pub kind: Kind,
    #[serde(rename = "wiring")]
    pub stdio: StdioMode,
    pub watches: Vec<Watch>,
    /// Above zero, the command also gets idle disk priority.
    pub nice: u8,
    pub limit: Option<HumanDuration>,
    /// The journal gets a warning this long before the limit.
    #[serde(default)]
    pub warn_ahead: Option<HumanDuration>,
    #[serde(default)]
    pub stall: Option<HumanDuration>,
    pub grace: HumanDuration,
    #[serde(default)]
    pub stop_signal: StopSignal,
    #[serde(default)]
    pub stop_order: StopOrder,
    /// A program and its arguments, which a stop runs before it sends any signal.
    #[serde(default)]
    pub stop_command: Option<Vec<OsText>>,
    #[serde(default)]
    pub restart: RestartPolicy,
    /// A directory for [stand-ins](crate::containers) of the container engines, if the command names one.
    #[serde(default)]
    pub stand_ins: Option<OsText>,
    #[serde(default)]
    pub limits: Limits,
    /// The directory of the cgroup to make for the command. It lies beside the one that the keeper was told to join.
    #[serde(default)]
    pub cgroup: Option<OsText>,
    /// Take samples of its memory, so that its queue can learn what it needs.
    #[serde(default)]
    pub is_sampled: bool,
    /// The log goes on from an earlier run's, after this line.
    #[serde(default)]
    pub marker: Option<String>,
    /// The nice value of the command's session.
    #[serde(default)]
    pub session_nice: u8,
    /// The pipe for its output holds 1 MiB from the start.
    #[serde(default)]
    pub has_large_pipe: bool,
    /// The start request. The keeper puts it back, with its own files, if the data root is deleted.
    #[serde(default)]
    pub spec: Option<OsText>,
    pub keep_daemons: Vec<String>,
    pub journal: OsText,
    pub log: OsText,
    pub socket: OsText,
    /// If there is one, the command is a guard, which runs the real command in a sandbox. It gets
    /// this as the first frame on [`GUARD_LINK`], and sends its [`Report`]s there.
    pub brief: Option<serde_json::Value>,
}

/// Where a keeper listens if it cannot do so in the runtime root.
pub fn second_socket(journal: &Path) -> PathBuf {
    journal.with_extension("sock")
}

pub const GUARD_LINK: i32 = 3;

/// The first frame is a `Result<()>` that says whether the real command runs.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// bubblewrap itself reports `kill -9` and `exit 137` alike.
    CommandEnded(Exit),
    /// The real command has been suspended, or continued.
    CommandSuspended(bool),
    /// The sandbox no longer holds, for this reason.
    Breach(String),
    /// The guard has nothing left to do. These are its notes.
    Over(Vec<String>),
}

/// What the command's stdout and stderr are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StdioMode {
    Pipe,
    /// A terminal for output only. Programs buffer what they write to a pipe.
    Lines,
    /// Its controlling terminal, which is its stdin too.
    Terminal,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeeperRequest {
    /// Answer now, and again whenever the journal grows.
    Subscribe,
    /// Answer once the log reaches beyond this position.
    OutputAfter(u64),
    /// Answer now, and again with the next line that matches.
    Line(String),
    Stop {
        by: StoppedBy,
        now: bool,
        #[serde(default)]
        reason: Option<String>,
    },
    Watch {
        request: RequestId,
        watch: Watch,
    },
    Input {
        request: RequestId,
        bytes: OsText,
        attached: bool,
        #[serde(default)]
        secret: bool,
    },
    Resize(Size),
    Screen,
    /// Puts into the journal that this run of the command has met its ready condition.
    Ready {
        attempt: u32,
    },
    /// Freezes the processes, and the time limit.
    Pause,
    Unpause,
    Signal {
        request: RequestId,
        number: i32,
    },
    /// Makes a job of a call. Its clock starts anew, and its log gets a second name.
    Move {
        job: JobId,
        log: OsText,
        limit: HumanDuration,
        lifetime: Lifetime,
        #[serde(default)]
        warn_ahead: Option<HumanDuration>,
        #[serde(default)]
        stall: Option<HumanDuration>,
    },
    /// Moves the time limit, or removes it. A pause that is under way still moves it on.
    Limit {
        request: RequestId,
        deadline: Option<Timestamp>,
        warn_ahead: Option<HumanDuration>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeeperReply {
    Done,
    /// Done, and in the journal before this offset.
    Journaled(u64),
    Line(String),
    Screen(Option<Screen>),
    Refused(Error),
}
