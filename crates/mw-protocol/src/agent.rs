//! Our own agent: the requests that drive it, each beside its reply.

mod entry;
mod follow;
mod model;
mod provider;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::entry::{
    Answer, Attachment, CallResult, Event, Image, KnownFile, Original, Outcome, PlanStep, Question,
    Reply, StepStatus, Thought, ToolCall, TranscriptEntry, Usage,
};
pub use self::follow::{
    Asks, Bookmark, Follow, LiveStatus, MarkSeen, Meter, News, Reasoning, RunningCall, RunningJob,
    Viewer,
};
pub use self::model::{Choice, Choose, ContextUse, Dollars, Effort, ModelInForce, Price};
pub use self::provider::{Key, Provider};
use crate::{CallId, ConversationId, EntryId, JobId, Mode, OsText, ProcessEnv, RequestId, TurnId};

/// Queues a prompt. The turn belongs to the daemon from then on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub request_id: RequestId,
    pub prompt: String,
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
    pub recent: Recent,
    pub mode: Option<Mode>,
    /// Answer every question with no, and close the conversation once it has settled.
    pub once: bool,
    #[serde(default)]
    pub kind: AskKind,
    /// It holds for the conversation from this turn on.
    #[serde(default)]
    pub choice: Choice,
    /// What this turn and the wake turns after it may cost.
    #[serde(default)]
    pub max_cost: Option<Dollars>,
    /// Input to attach, in base64.
    #[serde(default)]
    pub stdin: Option<String>,
}

impl Ask {
    /// A prompt with no options.
    pub fn new(prompt: String, process_env: ProcessEnv) -> Self {
        Self {
            request_id: RequestId::fresh(),
            prompt,
            process_env,
            recent: Recent::default(),
            mode: None,
            once: false,
            kind: AskKind::Queued,
            choice: Choice::default(),
            max_cost: None,
            stdin: None,
        }
    }

    /// Whether a daemon of 0.1.0 would pass over part of this without a word.
    pub fn needs_a_new_daemon(&self) -> bool {
        self.kind != AskKind::Queued
            || self.choice != Choice::default()
            || self.max_cost.is_some()
            || self.stdin.is_some()
            || self.prompt.contains('@')
    }
}

/// What becomes of a prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AskKind {
    /// It gets a turn of its own, after those that are ahead.
    #[default]
    Queued,
    /// If a turn runs, the model gets it before its next request. Otherwise it is queued.
    Steering,
    /// Its turn only summarises the conversation.
    Compact,
}

/// An [`Ask`] that a daemon of 0.1.0 must not take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AskExtended(pub Ask);

/// Asks for the last prompts that were typed in the caller's project, the newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastPrompts {}

/// Asks whether the caller is in a checkout that should be offered as a project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindOffer {
    pub cwd: OsText,
}

/// A checkout that is no project, and that the user has not been asked about.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub checkout: OsText,
    /// The sandbox works, and the user has chosen no mode.
    pub suggests_auto: bool,
}

/// The user's answer to an [`Offer`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerOffer {
    pub checkout: OsText,
    pub accepts: bool,
    /// The mode for the new project.
    pub mode: Option<Mode>,
}

/// Deletes a conversation and all that it has stored. It is named as `c3`, or by its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forget {
    pub conversation: String,
}

/// What was deleted with a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forgotten {
    pub conversation: ConversationId,
    pub turns: u64,
    pub jobs: u64,
}

/// What the user did in their shell before the prompt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recent {
    pub last_command: Option<String>,
    pub last_status: Option<i32>,
    pub commands: Option<String>,
}

/// The turn that a prompt was queued as.
#[derive(Debug, Serialize, Deserialize)]
pub struct Asked {
    pub turn: TurnId,
    pub from: Bookmark,
    /// Turns ahead of this one.
    pub ahead: usize,
    /// The running turn will take it in.
    #[serde(default)]
    pub steers: bool,
    pub notes: Vec<String>,
}

/// Answers a question.
///
/// Does nothing if the question is no longer open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GiveAnswer {
    pub question: EntryId,
    pub answer: Answer,
}

/// Ends the running turn, and its call. Jobs run on. The reply says whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interrupt {}

/// Ctrl+B: makes a job of the running call, or releases a wait for jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Background {
    /// The call that the user has agreed to move.
    pub confirmed: Option<CallId>,
}

/// What Ctrl+B has done.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backgrounded {
    /// Nothing has happened yet. Ask this, and on a yes send the request again.
    Confirm {
        call: CallId,
        question: String,
    },
    Moved(JobId),
    Released,
}

/// `,shell`: asks how to get into the hidden shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenShell {
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
}

/// How to get into the hidden shell.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShellAccess {
    /// A call still runs in it.
    Attach(CallId),
    /// Run this on your own terminal. It saves the state as it exits.
    Run {
        argv: Vec<OsText>,
        #[serde(rename = "surroundings")]
        process_env: ProcessEnv,
    },
}

/// Closes the caller's conversation. The reply is the key of the one that takes its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct New {}

/// Asks for the whole transcript of the caller's conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {}

/// The conversations that a terminal can take up, the last used first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conversations {}

/// One conversation, as `mw resume` lists it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub id: ConversationId,
    pub project: Option<String>,
    pub first_prompt: String,
    pub turns: u32,
    pub last_at: Timestamp,
    pub is_closed: bool,
}

/// Makes a conversation this terminal's, for its project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub conversation: ConversationId,
}

/// Any text is a valid query: each of its words must occur.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    pub text: String,
}

/// An entry that a search has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    pub conversation: ConversationId,
    pub entry: EntryId,
    pub at: Timestamp,
    /// The entry's `type`.
    pub kind: String,
    pub excerpt: String,
}

/// What the last turn that changed files has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diff {}

/// Takes that back, or with `redo`, takes the last undo back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    pub request_id: RequestId,
    pub redo: bool,
    pub force: bool,
}

/// What one turn has changed in its project.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnChanges {
    pub turn: TurnId,
    /// None for a wake turn.
    pub prompt: Option<String>,
    pub files: Vec<ChangedFile>,
    /// Changed, but too large, or ignored before or after.
    pub not_covered: Vec<String>,
}

/// One file that a turn has changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedFile {
    /// From the project's top.
    pub path: String,
    pub change: String,
    pub diff: String,
}

/// Sets this terminal's mode, or only asks for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetMode {
    pub mode: Option<Mode>,
}

/// The permission mode that holds for a caller.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModeInForce {
    pub mode: Mode,
    /// Why it is not the mode that was chosen.
    pub note: Option<String>,
}

/// Asks for the provider's models.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Models {
    #[serde(rename = "surroundings")]
    pub process_env: ProcessEnv,
}

/// The models that a provider offers.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModelList {
    pub provider: Provider,
    pub models: Vec<String>,
    pub current: Option<String>,
    /// Why the provider could not be asked, if this list is from the last time that it could.
    pub stale: Option<String>,
}

/// Stores a key, or forgets it. Without a provider it means the configured one, or for
/// forgetting, all. The reply names those concerned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub provider: Option<Provider>,
    pub key: Option<Key>,
}

/// The reply lists the projects afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Project {
    Add(OsText),
    Remove(OsText),
    List,
}
