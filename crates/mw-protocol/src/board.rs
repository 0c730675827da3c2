//! What the inspector and the web page are made of. Each request blocks until there is something
//! new, and says where to go on from, so a slow viewer costs nothing and none polls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, JobView, WorkId};

/// Waits until a job has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitChanges {
    /// From the last reply. Without one, or with one that is too old, the reply has every job.
    pub after: Option<String>,
}

/// The jobs that have changed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub cursor: String,
    /// These are all the jobs, and not only those that have changed.
    pub is_whole: bool,
    pub jobs: Vec<JobView>,
    pub removed: Vec<JobId>,
    /// The oldest ended jobs, beyond what one list holds.
    pub left_out: usize,
    /// The key of the caller's own.
    pub conversation: String,
}

/// Waits for more of a job's output, with its colours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitLines {
    pub job: WorkId,
    /// From the last reply. Without one, the reply comes at once.
    pub after: Option<Place>,
    /// Only the lines that have this text, in any case, from all that the log keeps.
    pub search: Option<String>,
}

/// How far a viewer has got in a job's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// Where the first line that is not finished begins.
    pub line: u64,
    pub end: u64,
}

/// More of a job's output.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Lines {
    /// Bytes that were passed over before these.
    pub skipped_bytes: u64,
    pub finished: Vec<Line>,
    /// What may still change: an open line, or a full-screen program's screen. It replaces the last reply's.
    pub unfinished: Vec<Line>,
    pub next: Place,
    /// The job has ended, and this is the last reply.
    pub is_last: bool,
}

/// One line of output. It holds no control character.
pub type Line = Vec<Run>;

/// A stretch of text in one style.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub text: String,
    #[serde(flatten)]
    pub pen: Pen,
}

/// The style of some text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pen {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreground: Option<Colour>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<Colour>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bold: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dim: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub italic: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub underline: bool,
    /// It is what was searched for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub found: bool,
}

/// A colour that a job has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Colour {
    /// Of a terminal's 256.
    Indexed(u8),
    Rgb([u8; 3]),
}

/// The kernel does not announce what a job uses, so that is measured for a moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measure {
    pub job: WorkId,
    /// A short moment, for the first figure.
    pub quickly: bool,
}

/// What a job uses at this moment.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// 100 is one core.
    pub cpu_percent: f64,
    pub memory_bytes: u64,
    /// None are left once the job has ended.
    pub processes: Vec<crate::Process>,
    pub is_last: bool,
}

/// Switches the web page on or off. The reply has its address while it is on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Web {
    pub on: bool,
    pub port: Option<u16>,
}

/// Where the web page is served, and the token for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebAddress {
    pub url: String,
    pub token: String,
}
