//! Matching a job's lines as they pass, so that none is missed in a flood or without a daemon.

mod matches;
mod splitter;
mod watches;

pub use matches::Matches;
use mw_protocol::Result;
use regex::Regex;
pub use splitter::{Piece, Splitter};
pub use watches::Watches;

use crate::clean;

const MATCHED_BYTES: usize = 4 << 10;

/// A pattern that lines are matched against.
pub struct Pattern {
    regex: Regex,
    /// Whether a match in a line is also one in any text that holds the line.
    holds_in_context: bool,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        // `^` and `$` mean the ends of a line, unless a flag is switched off.
        let is_tied_to_the_text =
            source.contains(r"\A") || source.contains(r"\z") || switches_flags_off(source);
        Ok(Self {
            regex: clean::pattern(source)?,
            holds_in_context: !is_tied_to_the_text,
        })
    }

    /// One search over many lines. It is what keeps a watch from slowing a flood.
    pub fn may_match_in(&self, lines: &str) -> bool {
        !self.holds_in_context || self.regex.is_match(lines)
    }

    pub fn matches(&self, line: &str) -> bool {
        self.regex
            .is_match(&line[..line.floor_char_boundary(MATCHED_BYTES)])
    }

    pub fn first_match<'a>(&self, lines: &'a str) -> Option<&'a str> {
        self.may_match_in(lines)
            .then(|| lines.split('\n').find(|line| self.matches(line)))?
    }
}

fn switches_flags_off(source: &str) -> bool {
    source.split("(?").skip(1).any(|group| {
        group
            .trim_start_matches(char::is_alphabetic)
            .starts_with('-')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_sees_one_line_at_a_time_and_its_first_4_kib() {
        let lines = format!("a\nready\nb\n{}late", "x".repeat(MATCHED_BYTES));
        for (source, expected) in [
            ("^ready$", Some("ready")),
            (r"\Aready\z", Some("ready")),
            ("(?i-m)^READY$", Some("ready")),
            (r"a\sready", None),
            ("late", None),
        ] {
            assert_eq!(
                Pattern::new(source).unwrap().first_match(&lines),
                expected,
                "{source}"
            );
        }
    }
}
