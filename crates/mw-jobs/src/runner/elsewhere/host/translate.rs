//! From a host's journal entries to ours. What a host sends is data: it can speak only of its own run, and only so much.

use jiff::{SignedDuration, Timestamp};
use mw_keeper::journal::JournalEntry;
use mw_protocol::remote::Afar;
use mw_protocol::words;
use serde_json::Value;

/// A smaller difference may be the link's delay.
const LEAST_SKEW: SignedDuration = SignedDuration::from_secs(2);
const MAX_NOTES: usize = 16;
const MAX_NOTE_CHARS: usize = 1000;

/// The entries, with their times by our clock. Those that this build cannot read are passed over, as in a journal.
pub fn entries(sent: Vec<Value>, its_now: Timestamp, our_now: Timestamp) -> Vec<JournalEntry> {
    let skew = Some(our_now.duration_since(its_now))
        .filter(|skew| skew.abs() >= LEAST_SKEW)
        .unwrap_or_default();
    let read = sent
        .into_iter()
        .filter_map(|entry| serde_json::from_value(entry).ok());
    read.filter_map(|entry| translate(entry, skew)).collect()
}

/// How a job stands on its host, or at the venue that the host has passed it on to.
pub fn standing(
    host: &str,
    queue: Option<&str>,
    further: Option<Afar>,
    its_now: Timestamp,
) -> Afar {
    let tame = |text: String| words::shorten(&words::one_line(&text), 200);
    match (further, queue) {
        (Some(afar), _) => Afar {
            is_lodged: true,
            waiting_for: tame(afar.waiting_for),
            unreachable_since: afar.unreachable_since.and_then(|since| {
                Timestamp::now()
                    .saturating_sub(its_now.duration_since(since))
                    .ok()
            }),
            slurm_job_id: afar.slurm_job_id.map(tame),
            node: afar.node.map(tame),
        },
        (None, Some(queue)) => Afar {
            waiting_for: format!("it waits in the queue {} on {host}", words::quoted(queue)),
            is_lodged: true,
            ..Afar::default()
        },
        (None, None) => Afar {
            waiting_for: format!("it is starting on {host}"),
            is_lodged: true,
            ..Afar::default()
        },
    }
}

fn translate(mut entry: JournalEntry, skew: SignedDuration) -> Option<JournalEntry> {
    let shift = |at: &mut Timestamp| *at = at.saturating_add(skew).unwrap_or(*at);
    let tame = |text: &mut String| *text = words::shorten(&words::one_line(text), MAX_NOTE_CHARS);
    match &mut entry {
        JournalEntry::Version(_) | JournalEntry::Moved { .. } | JournalEntry::Afar(_) => {
            return None;
        }
        JournalEntry::Started { at, deadline, .. } => {
            shift(at);
            deadline.iter_mut().for_each(shift);
        }
        JournalEntry::Unpaused { deadline } | JournalEntry::LimitChanged { deadline } => {
            deadline.iter_mut().for_each(shift);
        }
        JournalEntry::Ended(ending) => {
            shift(&mut ending.at);
            ending.last_alive_at.iter_mut().for_each(shift);
            ending.notes.truncate(MAX_NOTES);
            ending.leftovers.truncate(MAX_NOTES);
            ending
                .notes
                .iter_mut()
                .chain(&mut ending.stop_reason)
                .for_each(tame);
        }
        _ => {}
    }
    Some(entry)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn times_follow_our_clock_and_a_host_cannot_rename_a_job() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let sent = vec![
            json!({"limit_changed": {"deadline": "1999-01-01T01:00:00Z"}}),
            json!({"moved": {"at": "1999-01-01T00:00:00Z", "job": "j9", "deadline": "1999-01-01T00:00:00Z", "lifetime": "daemon"}}),
            json!({"of_a_later_build": 1}),
        ];
        assert!(serde_json::from_value::<JournalEntry>(sent[1].clone()).is_ok());
        let translated = entries(sent, at("1999-01-01T00:00:00Z"), at("2030-05-05T12:00:00Z"));
        assert_eq!(
            translated,
            [JournalEntry::LimitChanged {
                deadline: Some(at("2030-05-05T13:00:00Z"))
            }]
        );
    }
}
