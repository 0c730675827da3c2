//! `mw clean`.

use std::io::{self, IsTerminal};

use jiff::Timestamp;
use mw_client::print::{self, Outcome};
use mw_protocol::request::Remove;
use mw_protocol::{JobId, Result, words};

use super::{App, stdin};
use crate::cli;

const MAX_NAMED: usize = 10;

pub fn clean(app: &mut App, options: cli::Clean) -> Outcome {
    let asks = !options.yes && io::stdin().is_terminal() && io::stderr().is_terminal();
    let before = options.older.map(|age| age.before(Timestamp::now()));
    let mut cleaned = app.client.call(&Remove {
        jobs: options.ids,
        before,
        keep_unread: asks,
    })?;
    if !cleaned.unread.is_empty() {
        let unheard = format!(
            "no agent has heard yet that {} ended",
            list(&cleaned.unread)
        );
        if !asks {
            print::warning(format_args!(
                "{unheard}; a notice will come, but without the log"
            ));
        } else if agrees(&unheard)? {
            let jobs = cleaned.unread.iter().map(|&id| id.into()).collect();
            let more = app.client.call(&Remove {
                jobs,
                ..Remove::default()
            })?;
            cleaned.jobs_removed += more.jobs_removed;
            cleaned.bytes_freed += more.bytes_freed;
        } else {
            print::note(format_args!("Kept {}.", list(&cleaned.unread)));
        }
    }
    app.present(&cleaned, |cleaned| {
        let jobs = words::count(cleaned.jobs_removed, "ended job");
        let size = words::size(cleaned.bytes_freed);
        print::line(format_args!("Removed {jobs}, which frees {size}."))
    })
}

fn list(jobs: &[JobId]) -> String {
    let named: Vec<String> = jobs
        .iter()
        .take(MAX_NAMED)
        .map(ToString::to_string)
        .collect();
    match jobs.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn agrees(unheard: &str) -> Result<bool> {
    print::warning(unheard);
    stdin::agrees("Remove output that an agent may still need?")
}
