//! The requests about what has happened when: lines with their times, and jobs by their time or their words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Grep;
use crate::{HumanDuration, JobId, JobRef, JobView, WorkId};

/// A stretch of time, with both its ends. An end that is not given is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn contains(self, instant: Timestamp) -> bool {
        self.overlaps(instant, instant)
    }

    /// Whether it shares an instant with the time from one instant to another.
    pub fn overlaps(self, from: Timestamp, to: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= to) && self.until.is_none_or(|until| from <= until)
    }
}

/// Reads a page of the lines of some jobs, in the order of their times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLines {
    /// Empty means all the jobs of the caller's workspace.
    pub jobs: Vec<JobRef>,
    /// Another workspace in place of the caller's.
    #[serde(default)]
    pub workspace: Option<String>,
    pub filter: LineFilter,
    /// Wait for more lines. A name then leads on to the job that replaces it, and the workspace to its new jobs.
    pub follows: bool,
    /// From the page before.
    pub bookmark: Option<LineBookmark>,
}

impl ReadLines {
    /// Follows a workspace, beginning with the last 200 lines that each of its jobs has printed in the past day.
    pub fn for_a_viewer(workspace: String, pattern: Option<String>) -> Self {
        let since = HumanDuration::seconds(24 * 3600).before(Timestamp::now());
        Self {
            jobs: Vec::new(),
            workspace: Some(workspace),
            filter: LineFilter {
                period: Period {
                    since: Some(since),
                    until: None,
                },
                grep: pattern.map(|pattern| Grep {
                    pattern,
                    context: 0,
                }),
                tail: Some(200),
            },
            follows: true,
            bookmark: None,
        }
    }
}

/// Which lines of each log are read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LineFilter {
    pub period: Period,
    pub grep: Option<Grep>,
    /// Only this many last lines, or last matches.
    pub tail: Option<usize>,
}

/// Where a [`ReadLines`] goes on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LineBookmark {
    pub places: Vec<LinePlace>,
    /// For a follower of a workspace: the ranges of ids in which its jobs have yet to get a place. The last range has no end.
    pub awaited: Vec<(JobId, JobId)>,
}

/// How far one job's log has been read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LinePlace {
    pub job: WorkId,
    pub cursor: Option<LineCursor>,
    /// For a reader that does not follow: how far the log had got at the first page.
    pub end: Option<u64>,
    /// It was asked for by its name.
    pub is_named: bool,
}

/// The start of a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineCursor {
    pub position: u64,
    /// This many lines from here on are the context of a match.
    pub owed: usize,
}

/// One line of clean text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TimedLine {
    #[schemars(with = "crate::JobId")]
    pub job: WorkId,
    /// When its end was printed. None if its log has no times.
    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
    pub text: String,
}

/// A page of lines.
#[derive(Debug, Serialize, Deserialize)]
pub struct LinePage {
    pub lines: Vec<TimedLine>,
    /// The jobs that are read for the first time, or have just been read to their end.
    pub jobs: Vec<JobView>,
    /// What the reader should know, such as that a log has no times.
    pub warnings: Vec<String>,
    /// None after the last page.
    pub next: Option<LineBookmark>,
}

/// Asks for the job that has taken over the name of an ended one. While a restart is under way, it waits for that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Successor {
    pub job: WorkId,
}

/// Lists the jobs that meet some conditions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListMatching {
    pub scope: Scope,
    /// Only those that have failed.
    pub failed: bool,
    /// Only those that ran or waited at some time in this.
    pub period: Period,
}

/// Whose jobs are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Conversation,
    Workspace,
    All,
}

/// Finds the jobs that have each of these words in their command or their name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchJobs {
    pub text: String,
}

/// Asks for the timeline of a period. By default that is the last hour.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadTimeline {
    pub period: Period,
}
