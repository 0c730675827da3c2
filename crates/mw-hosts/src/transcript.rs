//! Claude Code's transcript, which is its only receipt for a monitor's line.
//!
//! It records a line when that enters its queue, and again when the line is put before the model.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::Value;

/// For an entry that is due at once.
const SLACK: Duration = Duration::from_secs(5);
/// For the other tool calls of a step. After this a line is offered again, in case it was dropped.
const LONGEST_STEP: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Unseen,
    /// It waits for as long as a tool call or a question does.
    Queued,
    /// A result or a prompt has been recorded since, and the line should follow.
    Passed,
    /// It has left the queue, for the model or for good.
    Removed,
    Arrived,
}

impl Stage {
    fn after(self, entry: &str, mark: &str) -> Self {
        if !entry.contains(mark) {
            return if self == Self::Queued && entry.contains(r#""type":"user""#) {
                Self::Passed
            } else {
                self
            };
        }
        let entry: Value = serde_json::from_str(entry).unwrap_or_default();
        match (entry["type"].as_str(), entry["operation"].as_str()) {
            (Some("queue-operation"), Some("enqueue")) => Self::Queued,
            (Some("queue-operation"), _) => Self::Removed,
            _ => Self::Arrived,
        }
    }
}

/// What is added to a transcript from now on.
pub struct Transcript {
    entries: BufReader<File>,
    changes: OwnedFd,
}

impl Transcript {
    pub fn follow(path: &str) -> io::Result<Self> {
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&changes, path, WatchFlags::MODIFY)?;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self {
            entries: BufReader::new(file),
            changes,
        })
    }

    /// Waits until the line with this mark has reached the model, or will not. If the transcript says nothing of it, it counts as taken.
    pub fn has_taken(mut self, mark: &str) -> bool {
        let (mut stage, mut since, mut entry) = (Stage::Unseen, Instant::now(), Vec::new());
        loop {
            while self.entries.read_until(b'\n', &mut entry).is_ok() && entry.ends_with(b"\n") {
                let next = stage.after(&String::from_utf8_lossy(&entry), mark);
                if next == Stage::Arrived {
                    return true;
                } else if next != stage {
                    (stage, since) = (next, Instant::now());
                }
                entry.clear();
            }
            let left = match stage {
                Stage::Queued => None,
                Stage::Passed => Some(LONGEST_STEP.saturating_sub(since.elapsed())),
                _ => Some(SLACK.saturating_sub(since.elapsed())),
            };
            if left == Some(Duration::ZERO) {
                return stage == Stage::Unseen;
            }
            // Whatever ends the wait, the next round looks at the file and the time.
            let timeout = left.and_then(|left| left.try_into().ok());
            let _ = rustix::event::poll(
                &mut [PollFd::new(&self.changes, PollFlags::IN)],
                timeout.as_ref(),
            );
            let _ = rustix::io::read(&self.changes, &mut [0; 4096]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_arrived_only_once_it_is_recorded_outside_the_queue() {
        let mut stage = Stage::Unseen;
        for (entry, expected) in [
            (r#"{"type":"user","message":"notice n12:"}"#, Stage::Unseen),
            (
                r#"{"type":"queue-operation","operation":"enqueue","content":"notice n1:"}"#,
                Stage::Queued,
            ),
            (r#"{"type":"assistant"}"#, Stage::Queued),
            (r#"{"type":"user"}"#, Stage::Passed),
            (
                r#"{"type":"queue-operation","operation":"remove","content":"notice n1:"}"#,
                Stage::Removed,
            ),
            (
                r#"{"type":"attachment","attachment":{"prompt":"notice n1:"}}"#,
                Stage::Arrived,
            ),
        ] {
            stage = stage.after(entry, "notice n1:");
            assert_eq!(stage, expected, "{entry}");
        }
    }
}
