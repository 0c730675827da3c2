//! Notices as their receivers see them, and the receipt that ends their delivery.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{JobId, JobView, NoticeId, State, WorkId};

/// News of a job for its conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub id: NoticeId,
    /// None for a message.
    pub job: Option<JobId>,
    pub kind: NoticeKind,
    pub at: Timestamp,
    /// One line for a person. It holds nothing that the job printed.
    pub summary: String,
    /// What a model reads.
    pub text: String,
    /// For an end or a result: how the job or its run has ended.
    #[serde(default)]
    pub outcome: Option<State>,
    /// What else there is to say, a sentence each.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    Ended,
    Lines,
    /// It cannot go on by itself: it waits for input, or is suspended.
    Input,
    Port,
    /// A scheduled job's run has ended in another way than the last.
    Result,
    /// It has printed nothing, and done next to nothing, for long.
    Stalled,
    /// It has used nine tenths of its time limit.
    Limit,
    /// From `mw notify`.
    Message,
}

/// Why a person's attention is asked for. The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CalloutKind {
    Question,
    Input,
    Stalled,
    Ended,
    /// A turn that a notice started has ended.
    Wake,
    Message,
}

/// The notices that a receiver gets at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub notices: Vec<Notice>,
    /// How many more are pending.
    pub more: usize,
}

impl Delivery {
    pub fn receipt(&self) -> Receipt {
        Receipt {
            notices: self.notices.iter().map(|notice| notice.id).collect(),
            ..Receipt::default()
        }
    }
}

/// What has reached an agent. Until the daemon gets this, it assumes that none of it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub notices: Vec<NoticeId>,
    /// Events that it learnt of in another way, and needs no notice for.
    pub known: Vec<(WorkId, NoticeKind)>,
    /// How far it has read a job's output.
    pub cursors: Vec<(WorkId, u64)>,
    /// The lines of output that it was shown.
    #[serde(default)]
    pub shown: Vec<Shown>,
    /// What it got in place of the notices' whole texts.
    #[serde(default)]
    pub gist: Option<String>,
}

/// Lines of a job's output that have been put before an agent, such as a match or the last few.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub job: WorkId,
    /// How far the output had got. The same text after this position is another line.
    pub position: u64,
    pub lines: String,
}

impl Receipt {
    /// The receipt of an agent that was shown how these jobs stand, in a wait or a read.
    pub fn for_states<'a>(jobs: impl IntoIterator<Item = &'a JobView>) -> Self {
        let news = |job: &JobView| match job {
            _ if job.has_ended() => Some((job.id, NoticeKind::Ended)),
            _ if job.waiting_for_input || job.suspended => Some((job.id, NoticeKind::Input)),
            _ => None,
        };
        Self {
            known: jobs.into_iter().filter_map(news).collect(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: Self) {
        self.notices.extend(other.notices);
        self.known.extend(other.known);
        self.cursors.extend(other.cursors);
        self.shown.extend(other.shown);
    }
}
