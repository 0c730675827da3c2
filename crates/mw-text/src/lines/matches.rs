//! Any number of matched lines, in bounded space.

use std::collections::VecDeque;

use mw_protocol::Watch;
use serde::{Deserialize, Serialize};

const KEPT_AT_EACH_END: usize = 10;
const MAX_LINE_BYTES: usize = 1000;

/// The lines that watches have matched, within a bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matches {
    pub first: Vec<String>,
    pub last: VecDeque<String>,
    /// Including the lines between `first` and `last`.
    pub count: u64,
    /// One of the lines was still being written, so the log may have more of it.
    pub unfinished: bool,
    pub matched_by: Vec<Watch>,
    /// Watches that will not fire again.
    pub spent: Vec<Watch>,
    /// A monitor has been muted, and still is.
    pub muted: bool,
    /// Lines that a monitor passed over in a muting that has ended.
    pub skipped: u64,
}

impl Matches {
    pub fn push(&mut self, line: &str) {
        let mut kept = line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
        if kept.len() < line.len() {
            kept.push('…');
        }
        self.keep(kept);
        self.count += 1;
    }

    pub fn merge(&mut self, later: Self) {
        later
            .first
            .into_iter()
            .chain(later.last)
            .for_each(|line| self.keep(line));
        self.count += later.count;
        self.unfinished |= later.unfinished;
        later
            .matched_by
            .iter()
            .for_each(|watch| note(&mut self.matched_by, watch));
        later
            .spent
            .iter()
            .for_each(|watch| note(&mut self.spent, watch));
        self.muted = later.muted || (self.muted && later.skipped == 0);
        self.skipped += later.skipped;
    }

    /// How many lines lie between `first` and `last`.
    pub fn left_out(&self) -> u64 {
        self.count
            .saturating_sub((self.first.len() + self.last.len()) as u64)
    }

    fn keep(&mut self, line: String) {
        if self.first.len() < KEPT_AT_EACH_END {
            return self.first.push(line);
        }
        if self.last.len() == KEPT_AT_EACH_END {
            self.last.pop_front();
        }
        self.last.push_back(line);
    }
}

pub(super) fn note(watches: &mut Vec<Watch>, watch: &Watch) {
    if watches.len() < Watch::MAX_PER_JOB && !watches.contains(watch) {
        watches.push(watch.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_is_the_same_as_never_having_split() {
        let of = |lines: std::ops::Range<u32>| {
            let mut matches = Matches::default();
            lines.for_each(|line| matches.push(&line.to_string()));
            matches
        };
        for split in 0..=50 {
            let mut merged = of(0..split);
            merged.merge(of(split..50));
            assert_eq!(merged, of(0..50));
        }
        let all = of(0..50);
        assert_eq!(
            (all.first[9].as_str(), all.left_out(), all.last[0].as_str()),
            ("9", 30, "40")
        );
    }
}
