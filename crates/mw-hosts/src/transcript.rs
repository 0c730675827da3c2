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
/// A line can wait as long as a tool call or a question does. After this it is offered again, in case it was dropped.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Unseen,
    Queued,
    /// It has left the queue, for the model or for good.
    Removed,
    Arrived,
}

impl Stage {
    fn after(self, entry: &str, mark: &str) -> Self {
        if !entry.contains(mark) {
            return self;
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
            let patience = if stage == Stage::Queued {
                LONGEST_WAIT
            } else {
                SLACK
            };
            let Some(left) = patience.checked_sub(since.elapsed()) else {
                return stage == Stage::Unseen;
            };
            // Whatever ends the wait, the next round looks at the file and the time.
            let _ = rustix::event::poll(
                &mut [PollFd::new(&self.changes, PollFlags::IN)],
                left.try_into().ok().as_ref(),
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
