//! What happens in a conversation. The database stores these as JSON, so fields may only be added.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ContextUse, Dollars, Provider};
use crate::{EntryId, Error, Grants, JobId, Mode, OsText, Rule, State, TurnId};

/// One stored step of a conversation. A model's history, `mw history` and every view are made of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TranscriptEntry {
    pub id: EntryId,
    pub turn: Option<TurnId>,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

/// What an entry of a transcript says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// The user's words, which begin a turn or steer it. The model gets the context too.
    Prompt {
        text: String,
        context: String,
        mode: Mode,
        /// For a prompt that has joined a running turn: the turn that it was queued as.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        queued_as: Option<TurnId>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// Begins a turn that a job's notice started.
    Wake {
        mode: Mode,
    },
    Notices {
        text: String,
        summaries: Vec<String>,
    },
    Reply(Reply),
    /// One of the last reply's calls is taken up. They are taken in order.
    Call {
        tool: String,
        summary: String,
        /// The model's id for it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call_id: Option<String>,
    },
    Question(Question),
    Answer {
        question: EntryId,
        answer: Answer,
    },
    Result(CallResult),
    /// Something happened to a job. For the user only: the model has its notices.
    Job {
        job: JobId,
        state: State,
        text: String,
        #[serde(default)]
        last_lines: String,
    },
    /// For the model, it stands for everything before it.
    Summary {
        text: String,
        /// Those that the model had yet to see.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    /// For the user only.
    Note {
        text: String,
    },
    End {
        outcome: Outcome,
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context: Option<ContextUse>,
    },
}

impl Event {
    /// The files that the model knows from it on.
    pub fn known_files(&self) -> Vec<&KnownFile> {
        match self {
            Self::Prompt { attachments, .. } => attachments
                .iter()
                .flat_map(|attached| &attached.file)
                .collect(),
            Self::Result(result) => result.file.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The images that the model gets with it.
    pub fn images(&self) -> Vec<&Image> {
        match self {
            Self::Prompt { attachments, .. } => attachments
                .iter()
                .flat_map(|attached| &attached.image)
                .collect(),
            Self::Result(result) => result.images.iter().collect(),
            Self::Summary { images, .. } => images.iter().collect(),
            _ => Vec::new(),
        }
    }
}

/// A file or an input that came with a prompt. It is data, and not the user's word.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// The path as the user wrote it, or `stdin`.
    pub name: String,
    pub bytes: u64,
    /// What the model reads.
    pub text: String,
    pub image: Option<Image>,
    /// The file that the model knows from this prompt on.
    pub file: Option<KnownFile>,
}

impl Attachment {
    pub const MAX_TEXT_BYTES: usize = 256 << 10;
    /// In base64 that stays below the 5 MiB that Anthropic takes.
    pub const MAX_IMAGE_BYTES: usize = 3584 << 10;

    /// The refusal of one that is over its limit.
    pub fn too_large(name: &str, size: &str) -> Error {
        let [text, image] = [Self::MAX_TEXT_BYTES, Self::MAX_IMAGE_BYTES]
            .map(|most| crate::words::size(most as u64));
        Error::invalid(format!("{name} has {size}, and an attachment may have at most {text} of text, or {image} as an image"))
.hint("nothing was sent; attach a part of it, or name a file without the @, and the agent reads what it needs")
    }
}

/// An image, whose content is stored apart under its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub hash: String,
    pub media_type: String,
    pub bytes: u64,
}

/// One step of the plan that a model keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanStep {
    pub step: String,
    #[serde(default)]
    pub status: StepStatus,
}

/// How far a step has got.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Pending,
    InProgress,
    #[serde(alias = "completed")]
    Done,
}

/// One whole reply of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub provider: Provider,
    pub model: String,
    /// Its reasoning, for a reader. What the model gets back is in `original`.
    pub thoughts: Vec<Thought>,
    /// A reply that 0.1.0 stored has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
    /// The provider had refused the images before it, so for this model they stay left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused_images: bool,
}

/// A reply in its provider's own format, to be sent back as it came, to the same model only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub parts: Vec<Value>,
    /// A hash of the system prompt and the tools, where the provider ties reasoning to those.
    pub binding: Option<String>,
    /// The provider had refused the earlier replies' originals, so they stay left out.
    pub is_first: bool,
}

/// A model's request to use a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    /// A string if the model's text was not JSON.
    pub arguments: Value,
    /// Only in a reply that 0.1.0 stored.
    pub signatures: Option<Vec<String>>,
}

/// A piece of a model's reasoning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thought {
    Text(String),
    Signature(String),
    Opaque(Value),
}

/// What a tool call gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallResult {
    /// The id of the call that it answers. A result that 0.1.0 stored has none, and answers the first open call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// What the model reads.
    pub text: String,
    pub is_error: bool,
    /// The job that the call started.
    pub job: Option<JobId>,
    /// What the call changed in a file.
    pub diff: Option<String>,
    /// The file that the model knows from this call on, having read or written it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<KnownFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The model's plan from this call on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Vec<PlanStep>>,
}

/// A file, with a hash of the content that a model has seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFile {
    pub path: OsText,
    pub hash: String,
    /// The lines that it saw, counted from 0. None if it knows all of the file.
    pub lines: Option<std::ops::Range<usize>>,
}

/// Something that the user is asked to permit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// What is asked, and why.
    pub text: String,
    /// The line, path or input in question.
    pub subject: String,
    pub diff: Option<String>,
    /// The command of the only one of `rules`, if that is not for jobs.
    pub remember: Option<Vec<String>>,
    /// The rules that [`Answer::Always`] would add to this project.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The standing grants that it would add to this project.
    pub grants: Option<Grants>,
}

impl Question {
    pub fn can_remember(&self) -> bool {
        self.remember.is_some() || !self.rules.is_empty() || self.grants.is_some()
    }
}

/// The user's answer to a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes,
    Always,
    No,
    /// Nobody was there. It counts as no.
    Expired,
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed(Error),
    Interrupted,
    /// It made all the tool calls that a turn may, so its work may be unfinished.
    OutOfCalls {
        limit: usize,
    },
    /// The daemon stopped under it.
    Cancelled,
    /// It was still queued when the daemon stopped or the conversation closed, and must be sent again.
    Dropped {
        prompt: String,
    },
}

/// What a turn, or one request, has cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Including those that were cached.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// None if the model's price is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Dollars>,
    /// How full the context was at its end. An `End` entry has that beside the sums.
    #[serde(skip)]
    pub context: Option<ContextUse>,
}

impl Usage {
    /// Adds a later request's.
    pub fn add(&mut self, later: Self) {
        self.input_tokens += later.input_tokens;
        self.cached_tokens += later.cached_tokens;
        self.output_tokens += later.output_tokens;
        self.cost_usd = Dollars::sum(self.cost_usd, later.cost_usd);
        self.context = later.context.or(self.context);
    }
}
