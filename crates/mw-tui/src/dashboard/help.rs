//! What the inspector says about its keys.

use mw_protocol::dashboard::Phase;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::listing::Item;
use super::state::{Inspector, Mode};
use crate::table;

const KEY_COLUMNS: usize = 11;
const KEYS: [(&str, &str); 20] = [
    (
        "j k ↓ ↑",
        "Select a job, a workspace or a queue; g and G the first and the last",
    ),
    ("PgUp PgDn", "Scroll the log; Home and End go to its ends"),
    (
        "/",
        "Search the log; n and N show the next match and the one before",
    ),
    ("Tab", "Show or hide the details, with CPU and memory"),
    (
        "1 to 5",
        "List all jobs, or those that need you, run, wait or have failed",
    ),
    ("f", "List only the jobs that match the words you type"),
    ("o", "Order the jobs by age, by length or by name"),
    ("a", "List every conversation's jobs, or only this one's"),
    (
        "t",
        "Show or hide the timeline; + and - zoom, z zooms to the job, h and l move",
    ),
    (
        "i",
        "Type a line into the job; Ctrl+C there interrupts the job",
    ),
    ("s", "Stop the job, after asking"),
    ("r", "Restart the job, after asking"),
    ("e", "Extend or change the job's time limit"),
    ("m", "Move the job to the front of its queue"),
    ("S", "Start the queued job now"),
    ("p", "Pause or unpause the queue"),
    ("u", "Bring the workspace's stack up"),
    ("d", "Take the stack down, after asking"),
    ("Esc", "End the search, then the filters"),
    ("q", "Close"),
];

/// Every key.
pub fn lines(width: usize) -> Vec<Line<'static>> {
    let described = KEYS.into_iter().flat_map(|(keys, meaning)| {
        let rows = table::wrap(meaning, width.saturating_sub(KEY_COLUMNS).max(1), "", "");
        std::iter::once(keys).chain(std::iter::repeat("")).zip(rows)
    });
    described
        .map(|(keys, row)| vec![format!("{keys:KEY_COLUMNS$}").bold(), row.into()].into())
        .collect()
}

/// The keys that are of most use now, as far as they fit.
pub fn hints(inspector: &Inspector, width: usize) -> String {
    let mut hints: Vec<&str> = match (&inspector.selected, inspector.selected_job()) {
        _ if matches!(inspector.mode, Mode::Helping(_)) => {
            return "j k scroll; any other key goes back".to_owned();
        }
        _ if inspector.timeline.is_some() => vec![
            "t list",
            "+ - zoom",
            "z to the job",
            "h l move",
            "j k scroll",
        ],
        (_, Some(job)) if job.phase == Phase::Queued => {
            vec!["m move to front", "S start now", "p pause queue", "s stop"]
        }
        (_, Some(job)) if job.phase.has_ended() => vec!["/ search", "r restart"],
        (_, Some(job)) => {
            let rarer = [
                (job.takes_input, "i type"),
                (job.deadline.is_some(), "e extend"),
            ];
            let rarer = rarer
                .into_iter()
                .filter_map(|(applies, hint)| applies.then_some(hint));
            rarer
                .chain(["/ search", "s stop", "r restart", "Tab details"])
                .collect()
        }
        (Some(Item::Workspace(_)), _) => vec!["u stack up", "d stack down", "/ search"],
        (Some(Item::Queue(_)), _) => vec!["p pause or unpause"],
        _ => Vec::new(),
    };
    if inspector.timeline.is_none() {
        hints.extend(["f filter", "t timeline"]);
    }
    loop {
        let text = [&hints[..], &["? help", "q close"]].concat().join("  ");
        if text.len() <= width || hints.pop().is_none() {
            return text;
        }
    }
}
