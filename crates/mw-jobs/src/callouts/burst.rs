//! Merging the events that are sent together.

use std::path::Path;

use jiff::Timestamp;
use mw_protocol::{CalloutKind, JobId, words};
use serde::Serialize;

/// A summary names this many events, and the JSON has this many.
const MAX_NAMED: usize = 3;
const MAX_LISTED: usize = 50;

/// One event, as `notify.command` gets it.
#[derive(Clone, Serialize)]
pub struct Event {
    pub kind: CalloutKind,
    pub summary: String,
    pub job: Option<JobId>,
    pub workspace: Option<String>,
    pub conversation: String,
    pub at: Timestamp,
}

/// Events that are sent as one. Its kind and its job are those of the most urgent.
#[derive(Serialize)]
pub struct Burst {
    kind: CalloutKind,
    /// One line, which no terminal would take for a command.
    pub summary: String,
    job: Option<JobId>,
    count: usize,
    events: Vec<Event>,
}

impl Burst {
    /// None if there are no events.
    pub fn of(mut events: Vec<Event>) -> Option<Self> {
        events.sort_by_key(|event| event.kind);
        let mut parts: Vec<String> = events.iter().take(MAX_NAMED).map(with_its_place).collect();
        if let more @ 1.. = events.len().saturating_sub(MAX_NAMED) {
            parts.push(format!("and {more} more"));
        }
        let (kind, job, count) = (events.first()?.kind, events.first()?.job, events.len());
        events.truncate(MAX_LISTED);
        Some(Self {
            kind,
            summary: words::one_line(&parts.join(" · ")),
            job,
            count,
            events,
        })
    }
}

/// Someone with five agents must know which of them is meant.
fn with_its_place(event: &Event) -> String {
    match event
        .workspace
        .as_ref()
        .and_then(|path| Path::new(path).file_name())
    {
        Some(name) => format!(
            "[{}] {}",
            words::shorten(&name.to_string_lossy(), 40),
            event.summary
        ),
        None => event.summary.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(kind: CalloutKind, number: i64) -> Event {
        Event {
            kind,
            summary: format!("j{number}"),
            job: Some(JobId(number)),
            workspace: (number == 70).then(|| "/src/sh\x1b]op\x07".to_owned()),
            conversation: "k".to_owned(),
            at: Timestamp::UNIX_EPOCH,
        }
    }

    #[test]
    fn the_most_urgent_leads_a_burst_and_the_rest_is_counted() {
        let mut events: Vec<Event> = (1..70)
            .map(|number| event(CalloutKind::Ended, number))
            .collect();
        events.push(event(CalloutKind::Input, 70));
        let burst = Burst::of(events).unwrap();
        assert_eq!(
            burst.summary,
            r"[sh\u{1b}]op\u{7}] j70 · j1 · j2 · and 67 more"
        );
        assert_eq!(
            (burst.kind, burst.job, burst.count, burst.events.len()),
            (CalloutKind::Input, Some(JobId(70)), 70, 50)
        );
        assert!(Burst::of(Vec::new()).is_none());
    }
}
