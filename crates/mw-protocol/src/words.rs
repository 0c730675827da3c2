//! Phrases that the command line and the tools share, and the escaping that keeps foreign text
//! from acting on a terminal or posing as a line of ours.

use std::fmt::Write;

use bytesize::ByteSize;
use jiff::Timestamp;

use crate::agent::Outcome;
use crate::{HumanDuration, JobView, Port, State};

const QUOTED_MAX_CHARS: usize = 200;

/// Whether a character could move the cursor, break the line or reorder the text around it.
pub fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with every disruptive character spelled out.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// Like [`one_line`], but keeps line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_disruptive(c) && !keep.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// At most `max_chars` characters of the text, ending in `…` if it had more.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A short foreign text in double quotes that it cannot close.
pub fn quoted(text: &str) -> String {
    let text = shorten(text, QUOTED_MAX_CHARS)
        .replace('\\', "\\\\")
        .replace('"', "\\\"");
    format!("\"{}\"", one_line(&text))
}

/// Words as a shell would read them back.
pub fn command_line(words: &[impl ToString]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: String| quoter.quote(&word).unwrap_or_default().into_owned();
    words
        .iter()
        .map(|word| quote(word.to_string()))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// `1 job`, `2 jobs`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `j3 (build) exited 1 after 42s`, without a full stop.
pub fn outcome(job: &JobView) -> String {
    let (label, time) = (job.label(), job.run_time());
    if job.waiting_for_input {
        return format!("{label} is waiting for input after {time}");
    }
    state_after(&label, job.state, time)
}

pub fn state_after(label: &str, state: State, time: HumanDuration) -> String {
    match state {
        State::Running => format!("{label} is still running after {time}"),
        State::Exited(crate::Exit::Code(code)) => {
            format!("{label} exited with code {code} after {time}")
        }
        State::Exited(_) => format!("{label} was {state} after {time}"),
        State::Stopped(by) => format!("{label} was stopped by the {by} after {time}"),
        State::Unknown => {
            format!(
                "{label} ended in an unknown state: its keeper was killed or the machine restarted"
            )
        }
    }
}

pub fn turn_outcome(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Done => "the turn is done".to_owned(),
        Outcome::Failed(error) => format!("the turn failed: {error}"),
        Outcome::Interrupted => "the turn was interrupted".to_owned(),
        Outcome::OutOfCalls { limit } => {
            format!(
                "the turn reached its limit of {}, so its work may be unfinished",
                count(*limit, "tool call")
            )
        }
        Outcome::Cancelled => "the turn was cancelled, because the daemon stopped".to_owned(),
        Outcome::Dropped { prompt } => {
            format!(
                "the queued prompt {} did not run; send it again",
                quoted(prompt)
            )
        }
    }
}

/// What else a reader of the outcome must know, a sentence each.
pub fn caveats(job: &JobView) -> Vec<String> {
    let mut caveats: Vec<String> = job.leftovers.iter().map(ToString::to_string).collect();
    caveats.extend(
        job.stop_reason
            .iter()
            .map(|reason| format!("it was stopped because {reason}")),
    );
    caveats.extend(job.notes.iter().cloned());
    if job.lost_bytes > 0 {
        let at_least = if job.has_ended() { "" } else { "at least " };
        let lost = size(job.lost_bytes);
        caveats.push(format!(
            "{at_least}{lost} of output was lost because the log could not be written"
        ));
    }
    caveats
}

/// `running`, `needs input`, `exited 1`, and so on.
pub fn standing(job: &JobView) -> String {
    if job.waiting_for_input {
        "needs input".to_owned()
    } else {
        job.state.to_string()
    }
}

/// `59m left`, `up 3m` or `2h ago`.
pub fn timing(job: &JobView, now: Timestamp) -> String {
    match (job.ended_at, job.deadline) {
        (Some(ended), _) => ago(ended, now),
        (None, Some(deadline)) => format!("{} left", HumanDuration::between(now, deadline).rough()),
        (None, None) => format!("up {}", job.run_time()),
    }
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", HumanDuration::between(then, now).rough())
}

/// `, listening on :3000`, or nothing.
pub fn listening(job: &JobView) -> String {
    if job.ports.is_empty() {
        String::new()
    } else {
        format!(", listening on {}", ports(job))
    }
}

/// `:3000 :5432 (not forwarded)`.
pub fn ports(job: &JobView) -> String {
    let mut text = String::new();
    for port in &job.ports {
        let _ = write!(
            text,
            " :{}{}",
            port.port,
            if port.reason.is_some() {
                " (not forwarded)"
            } else {
                ""
            }
        );
    }
    text.trim_start().to_owned()
}

/// What became of a sandboxed job's port.
pub fn forwarding(label: &str, Port { port, reason, .. }: &Port) -> String {
    match reason {
        None => format!("{label} listens on port {port}, forwarded to http://localhost:{port}"),
        Some(reason) => format!("{label} listens on port {port}, which is not forwarded: {reason}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_inside_its_quotes_and_its_line() {
        assert_eq!(
            quoted("a\"\n\x1b[2J\\\u{202e}é"),
            r#""a\"\n\u{1b}[2J\\\u{202e}é""#
        );
        assert_eq!(printable("a\tb\n\u{9b}\r"), "a\tb\n\\u{9b}\\r");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("€€€", 3), "€€€");
        assert_eq!(shorten("€€€€", 3), "€€€…");
    }
}
