//! Reading any part of a log in pages of numbered lines, with their colours.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::WorkId;
use crate::board::Line;

/// Reads one page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadPage {
    pub job: WorkId,
    pub seek: Seek,
    /// This text is marked, in any case.
    pub search: Option<String>,
    /// Only the lines that have that text, each with three lines on either side.
    pub only_matches: bool,
    /// First wait until the log is longer than this, or the job has ended.
    pub waits_beyond: Option<u64>,
}

/// Which page. A position counts the bytes of the whole output, so it stays right after a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seek {
    From(u64),
    Before(u64),
    /// From there if one page reaches the end, and otherwise the last page.
    KeepUp(u64),
}

impl Seek {
    /// The last page.
    pub const END: Self = Self::Before(u64::MAX);
}

/// Up to 500 lines of a log.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LogPage {
    pub lines: Vec<NumberedLine>,
    /// It goes on from the position that was asked for, with nothing left out.
    pub is_contiguous: bool,
    pub has_earlier: bool,
    pub has_later: bool,
    /// Where the next page begins. A last line that is not finished comes again there.
    pub next: u64,
    /// The length of the output so far.
    pub end: u64,
    /// How much of the middle of the output the log no longer has.
    pub cut_bytes: u64,
    /// With `only_matches`: how many lines of the whole log match.
    pub matches: Option<u64>,
    /// What a full-screen program shows, on the last page.
    pub screen: Option<Vec<Line>>,
    pub has_ended: bool,
}

/// One line. One that is longer than 64 KiB comes as several, which share a number.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NumberedLine {
    pub position: u64,
    /// Its number in the log's file.
    pub number: u64,
    pub runs: Line,
    /// The part that was cut lies just before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_the_cut: bool,
}

impl NumberedLine {
    /// Whether it has what was searched for.
    pub fn is_a_match(&self) -> bool {
        self.runs.iter().any(|run| run.pen.found)
    }
}

/// How far a log has got.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    pub end: u64,
    pub has_ended: bool,
}
