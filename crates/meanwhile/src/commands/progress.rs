//! The line that `mw wait` keeps up to date on a terminal: a job's place in its queue, or how far it has got.

use std::io::{self, Write};

use jiff::Timestamp;
use mw_client::{Client, print};
use mw_protocol::request::{Deadline, Verdict, Wait};
use mw_protocol::{HumanDuration, JobRef, JobView, Result, words};
use mw_text::phrases;
use mw_tui::table;

const BAR_COLUMNS: usize = 20;
const FRAME: HumanDuration = HumanDuration::seconds(1);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Shows the line until the wait is over, or there is nothing to show. Returns the wait with its names replaced by ids.
pub fn show_while_waiting(client: &mut Client, mut wait: Wait) -> Result<Wait> {
    if wait.until.is_some() || !print::has_colour(&io::stderr()) {
        return Ok(wait);
    }
    let mut deadline = Deadline::Now;
    loop {
        let waited = client
            .call_patiently(
                &Wait {
                    deadline,
                    ..wait.clone()
                },
                wait.deadline,
            )
            .inspect_err(|_| draw(""))?;
        wait.jobs = waited.jobs.iter().map(|job| JobRef::Id(job.id)).collect();
        let is_over =
            waited.verdict != Verdict::TimedOut || wait.deadline.has_run_out(Timestamp::now());
        let Some(line) = waited.jobs.iter().find_map(line_for).filter(|_| !is_over) else {
            if !matches!(deadline, Deadline::Now) {
                draw("");
            }
            return Ok(wait);
        };
        draw(&line);
        deadline = match wait.deadline {
            Deadline::At(at) => Deadline::At(at.min(FRAME.from_now())),
            Deadline::Now | Deadline::Never => Deadline::At(FRAME.from_now()),
        };
    }
}

fn line_for(job: &JobView) -> Option<String> {
    if job.waiting_for.is_some() || job.paused {
        return Some(phrases::outcome(job));
    }
    let (usual, so_far) = (
        job.usual_time().filter(|_| job.attempt == 1)?,
        job.run_time(),
    );
    // It is never full, since the job has not ended.
    let share = so_far.duration().as_secs_f64() / usual.duration().as_secs_f64();
    let filled = ((share * BAR_COLUMNS as f64) as usize).min(BAR_COLUMNS - 1);
    Some(format!(
        "{} {}{} {so_far} of about {usual}",
        job.label(),
        "█".repeat(filled),
        "░".repeat(BAR_COLUMNS - filled)
    ))
}

fn draw(line: &str) {
    let width = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col.into());
    let line = table::fit(
        &words::one_line(line),
        if width > 1 { width - 1 } else { 79 },
    );
    // A terminal that takes no output has nobody at it.
    let _ = write!(io::stderr(), "{CLEAR_LINE}{line}");
}
