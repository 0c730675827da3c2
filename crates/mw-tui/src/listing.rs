//! The table that `mw jobs` prints.

use jiff::Timestamp;
use mw_client::Client;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::request::{BriefListing, Glance, Listing};
use mw_protocol::{State, WorkId, words};
use mw_text::phrases;

use crate::table::{self, Table};

/// Prints the jobs of the client's conversation, or of all.
pub fn print(client: &mut Client, all: bool) -> Outcome {
    let BriefListing {
        unfinished: Listing {
            jobs,
            running_elsewhere,
        },
        ended,
    } = client.call(&Glance { all })?;
    let (now, is_empty, mut table) = (
        Timestamp::now(),
        jobs.is_empty() && ended.is_empty(),
        Table::default(),
    );
    let mut row = |id: WorkId,
                   name: Option<String>,
                   state: State,
                   [standing, timing, ports, starter, command]: [String; 5],
                   bytes| {
        table.row([
            (Style::of(state), format!("{} {id}", phrases::mark(state))),
            (Style::Bold, name.unwrap_or_default()),
            (Style::of(state), standing),
            (Style::Dim, timing),
            (Style::Dim, words::size(bytes)),
            (Style::Cyan, ports),
            (Style::Dim, if all { starter } else { String::new() }),
            (Style::Plain, words::shorten(&command, 500)),
        ]);
    };
    for job in &jobs {
        let cells = [
            phrases::standing(job),
            phrases::timing(job, now),
            phrases::ports(job),
            job.started_by.clone(),
            job.command.clone(),
        ];
        row(job.id, job.name.clone(), job.state, cells, job.output_bytes);
    }
    for (id, name, state, at, bytes, starter, command) in ended {
        row(
            id.into(),
            name,
            state,
            [
                state.to_string(),
                phrases::ago(at, now),
                String::new(),
                starter,
                command,
            ],
            bytes,
        );
    }
    print::data(table.render(table::terminal_width()))?;
    for job in &jobs {
        job.ports
            .iter()
            .filter(|port| port.reason.is_some())
            .for_each(|port| print::note(phrases::forwarding(&job.label(), port)));
    }
    if running_elsewhere > 0 {
        let count = words::count(running_elsewhere, "job");
        return print::line(
            Style::Dim.paint(&format!("{count} running elsewhere; see `mw jobs --all`")),
        );
    }
    if is_empty {
        print::note("No jobs. Start one with `mw run -- PROGRAM`.");
    }
    Ok(())
}
