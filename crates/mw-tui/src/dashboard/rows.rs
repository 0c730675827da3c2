//! The text of each row of the inspector's list.

use jiff::Timestamp;
use mw_client::print::Style;
use mw_protocol::dashboard::{Card, Health, Phase};
use mw_protocol::{HumanDuration, JobView, words};
use unicode_width::UnicodeWidthStr;

use super::listing::{Item, Listing};
use crate::table::fit;
use crate::timeline::{Row, tone};

/// From these widths on, a job's row says who started it, and has its ports or progress.
const WITH_STARTER: usize = 110;
const WITH_REMARK: usize = 70;
const PROGRESS_CELLS: usize = 8;

/// The rows of these items. The jobs' columns line up.
pub fn of(listing: &Listing, items: &[Item], width: usize, now: Timestamp) -> Vec<Row> {
    let cells_of = |item: &Item| match item {
        Item::Job(id) => Some(job_cells(listing, listing.jobs.get(id)?, width, now)),
        _ => None,
    };
    let cells: Vec<Option<[(Style, String); 6]>> = items.iter().map(cells_of).collect();
    let mut widths: [usize; 6] = std::array::from_fn(|column| {
        let widest = cells
            .iter()
            .flatten()
            .map(|row| row[column].1.width())
            .max();
        widest
            .filter(|&widest| widest > 0)
            .map_or(0, |widest| widest + 1 + usize::from(width >= WITH_REMARK))
    });
    widths[1] = 0;
    widths[1] = width.saturating_sub(widths.iter().sum());
    let padded = |((style, text), width): ((Style, String), usize)| {
        let text = if width == 0 {
            String::new()
        } else {
            fit(&text, width - 1)
        };
        let gap = " ".repeat(width.saturating_sub(text.width()));
        (style, text + &gap)
    };
    let row = |(item, cells): (&Item, Option<[(Style, String); 6]>)| match item {
        Item::Job(_) => cells
            .into_iter()
            .flatten()
            .zip(widths)
            .map(padded)
            .collect(),
        Item::Workspace(path) => heading(listing, path),
        Item::More(path) => {
            let count = listing.folded.get(path).copied().unwrap_or(0);
            vec![(Style::Dim, format!("   … {count} more; Enter shows them"))]
        }
        Item::Queue(name) => {
            let queue = listing
                .queues
                .iter()
                .find(|queue| queue.name.as_ref() == Some(name));
            let style = |paused| if paused { Style::Yellow } else { Style::Cyan };
            Vec::from_iter(
                queue.map(|queue| (style(queue.paused), format!("queue {}", queue.summary))),
            )
        }
    };
    items.iter().zip(cells).map(row).collect()
}

fn heading(listing: &Listing, path: &str) -> Row {
    let mut row = vec![(Style::Bold, words::one_line(&listing.shortened(path)))];
    let Some(card) = listing.workspaces.get(path) else {
        return row;
    };
    // A narrow terminal may have no room for all.
    let mut entries = Vec::from_iter(&card.entries);
    entries.sort_by_key(|entry| entry.health != Health::Failed);
    row.extend(entries.into_iter().map(|entry| {
        let style = match entry.health {
            Health::Ready => Style::Green,
            Health::Failed => Style::Red,
            Health::Down | Health::Done => Style::Dim,
            Health::Starting | Health::Restarting | Health::Stopping => Style::Yellow,
        };
        (
            style,
            format!("  {} {}", words::one_line(&entry.name), entry.health),
        )
    }));
    row.extend(
        card.problem
            .as_ref()
            .map(|_| (Style::Red, "  its stack cannot be read".to_owned())),
    );
    row
}

fn job_cells(listing: &Listing, job: &Card, width: usize, now: Timestamp) -> [(Style, String); 6] {
    let (mark, style) = match job.phase {
        Phase::Running if job.need.is_some() => ('!', Style::Magenta),
        Phase::Queued => ('◌', tone(job.phase)),
        Phase::Running => ('●', tone(job.phase)),
        Phase::Succeeded => ('○', tone(job.phase)),
        Phase::Failed => ('✗', tone(job.phase)),
        Phase::Stopped => ('■', tone(job.phase)),
    };
    let prefixes: String = job
        .name
        .iter()
        .chain(&job.host)
        .flat_map(|text| [text, ": "])
        .collect();
    let starter = if job.started_by == JobView::USER {
        "you"
    } else {
        &job.started_by
    };
    let if_wider = |least, text: String| if width >= least { text } else { String::new() };
    [
        (style, format!(" {mark} {}", job.id)),
        (Style::Plain, words::one_line(&(prefixes + &job.command))),
        (
            Style::Cyan,
            if_wider(
                WITH_REMARK,
                fit(&words::one_line(&remark(listing, job, now)), width / 3),
            ),
        ),
        (
            Style::Dim,
            if_wider(
                WITH_STARTER,
                format!("{} {}", fit(starter, 14), job.conversation),
            ),
        ),
        (Style::Dim, run_time(job, now)),
        (style, fit(&job.standing, (width / 4).max(11))),
    ]
}

/// Why a job waits, how far it has got, or its ports.
fn remark(listing: &Listing, job: &Card, now: Timestamp) -> String {
    if job.phase == Phase::Queued {
        return listing.reason(job).unwrap_or_default().to_owned();
    }
    let ports = job.ports.iter().map(|port| {
        format!(
            ":{}{}",
            port.port,
            if port.reason.is_some() { "!" } else { "" }
        )
    });
    let progress = job
        .started_at
        .zip(job.usual_seconds)
        .and_then(|(from, usual)| {
            let cells =
                (now.duration_since(from).as_secs_f64() / usual * PROGRESS_CELLS as f64) as usize;
            let usual = HumanDuration::from_seconds(usual).ok()?.rough();
            Some(format!(
                "{:░<PROGRESS_CELLS$} of {usual}",
                "█".repeat(cells.min(PROGRESS_CELLS))
            ))
        });
    Vec::from_iter(ports.chain(progress)).join(" ")
}

/// After its first minute a running job's time is in whole minutes, so that it is seldom drawn.
fn run_time(job: &Card, now: Timestamp) -> String {
    let Some(from) = job.started_at else {
        return String::new();
    };
    match (job.ended_at, now.duration_since(from).as_secs()) {
        (Some(to), _) => HumanDuration::between(from, to).rough().to_string(),
        (None, seconds @ ..60) => format!("{}s", seconds.max(0)),
        (None, seconds @ ..3600) => format!("{}m", seconds / 60),
        (None, seconds) => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
    }
}
