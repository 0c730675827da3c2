//! The tables that `mw jobs` prints.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_client::Client;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::request::{BriefListing, EndedJob, Glance, ListHere, QueueView, Scope};
use mw_protocol::{JobView, State, WorkId, words};
use mw_text::phrases;

use crate::table::{self, Table};

/// Prints the jobs of the client's conversation and then the others of its workspace, or those of all conversations.
pub fn print(client: &mut Client, all: bool) -> Outcome {
    let BriefListing {
        unfinished,
        ended,
        here,
        ended_in,
        nearby,
    } = client.call(&Glance { all })?;
    let is_empty = unfinished.jobs.is_empty() && ended.is_empty();
    let mut own = Rows::new(all, here.clone());
    unfinished.jobs.iter().for_each(|job| own.add(job));
    for job in ended {
        let workspace = ended_in.get(&job.0).map_or("", String::as_str);
        own.add_ended(job, workspace);
    }
    own.print()?;
    if unfinished.more_queued > 0 {
        print::line(Style::Dim.paint(&format!(
            "{} more queued; see `mw queue`",
            unfinished.more_queued
        )))?;
    }
    if !nearby.is_empty() {
        let gap = if is_empty { "" } else { "\n" };
        print::line(
            Style::Dim.paint(&format!("{gap}From other conversations in this workspace:")),
        )?;
        let mut others = Rows::new(true, here);
        for job in &nearby {
            others.add(job);
        }
        others.print()?;
    }
    add_notes(
        unfinished.jobs.iter().chain(&nearby),
        unfinished.running_elsewhere,
        is_empty && nearby.is_empty(),
    )
}

/// Prints the jobs of the client's workspace, whoever started them.
pub fn print_here(client: &mut Client) -> Outcome {
    let listing = client.call(&ListHere {})?;
    let mut rows = Rows::new(true, listing.jobs.first().map(|job| job.workspace.clone()));
    listing.jobs.iter().for_each(|job| rows.add(job));
    rows.print()?;
    add_notes(
        listing.jobs.iter(),
        listing.running_elsewhere,
        listing.jobs.is_empty(),
    )
}

/// Prints the jobs that a filter has left, each with the time of day at which it ended.
pub fn print_matching(jobs: &[JobView], scope: Scope) -> Outcome {
    if jobs.is_empty() {
        print::note(match scope {
            Scope::Conversation => {
                "No job of this conversation matches. --all looks at every conversation's."
            }
            Scope::Workspace | Scope::All => "No job matches.",
        });
    }
    let here = jobs
        .first()
        .filter(|_| scope != Scope::All)
        .map(|job| job.workspace.clone());
    let mut rows = Rows::new(scope != Scope::Conversation, here);
    rows.zone = Some(TimeZone::system());
    for job in jobs {
        rows.add(job);
    }
    rows.print()
}

/// Prints each queue, with the jobs that run and wait in it.
pub fn print_queues(queues: &[QueueView]) -> Outcome {
    for (index, queue) in queues.iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        print::line(format_args!(
            "{gap}{}",
            Style::Bold.paint(&phrases::queue(queue))
        ))?;
        let mut rows = Rows::new(true, None);
        for job in queue.running.iter().chain(&queue.waiting) {
            rows.add(&JobView {
                workspace: String::new(),
                ..job.clone()
            });
        }
        rows.print()?;
        if let more @ 1.. = queue.waiting_count.saturating_sub(queue.waiting.len()) {
            print::line(Style::Dim.paint(&format!("and {more} more")))?;
        }
    }
    Ok(())
}

fn add_notes<'a>(
    jobs: impl Iterator<Item = &'a JobView>,
    running_elsewhere: usize,
    is_empty: bool,
) -> Outcome {
    for job in jobs {
        for port in job.ports.iter().filter(|port| port.reason.is_some()) {
            print::note(phrases::forwarding(&job.label(), port));
        }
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

/// One table of jobs.
struct Rows {
    table: Table,
    now: Timestamp,
    home: Option<std::path::PathBuf>,
    has_starters: bool,
    /// With a zone, an end is given as a time of day.
    zone: Option<TimeZone>,
    /// The workspace that goes without saying.
    here: Option<String>,
}

/// What a row says about one job.
struct Row<'a> {
    id: WorkId,
    name: Option<String>,
    state: State,
    standing: String,
    timing: String,
    output_bytes: u64,
    ports: String,
    starter: String,
    workspace: &'a str,
    command: &'a str,
    host: Option<&'a str>,
}

impl Rows {
    fn new(has_starters: bool, here: Option<String>) -> Self {
        Self {
            table: Table::default(),
            now: Timestamp::now(),
            home: std::env::home_dir(),
            zone: None,
            has_starters,
            here,
        }
    }

    fn add(&mut self, job: &JobView) {
        let is_queued = job.state == State::Queued;
        self.add_row(Row {
            id: job.id,
            name: job.name.clone(),
            state: job.state,
            standing: phrases::standing(job),
            timing: match job.last_alive_at.or(job.ended_at).zip(self.zone.as_ref()) {
                Some((at, zone)) => zone.to_datetime(at).strftime("%a %d %b %H:%M").to_string(),
                None if is_queued => String::new(),
                None => phrases::timing(job, self.now),
            },
            output_bytes: job.output_bytes,
            ports: phrases::ports(job),
            starter: job.started_by.clone(),
            workspace: &job.workspace,
            command: &job.command,
            host: job.host.as_deref(),
        });
        if let Some(reason) = &job.waiting_for {
            self.table.remark(reason);
        }
    }

    fn add_ended(
        &mut self,
        (id, name, state, at, output_bytes, starter, command): EndedJob,
        workspace: &str,
    ) {
        self.add_row(Row {
            id: id.into(),
            name,
            state,
            standing: state.to_string(),
            timing: phrases::ago(at, self.now),
            output_bytes,
            ports: String::new(),
            starter,
            workspace,
            command: &command,
            host: None,
        });
    }

    fn add_row(&mut self, row: Row) {
        let style = Style::of(row.state);
        let workspace = if !row.workspace.is_empty() && self.here.as_deref() != Some(row.workspace)
        {
            self.shortened(row.workspace)
        } else {
            String::new()
        };
        self.table.row([
            (style, format!("{} {}", phrases::mark(row.state), row.id)),
            (Style::Bold, row.name.unwrap_or_default()),
            (style, row.standing),
            (Style::Dim, row.timing),
            (Style::Dim, words::size(row.output_bytes)),
            (Style::Cyan, row.ports),
            (
                Style::Dim,
                if self.has_starters {
                    row.starter
                } else {
                    String::new()
                },
            ),
            (Style::Dim, workspace),
            (
                Style::Plain,
                row.host.map(|host| format!("{host}: ")).unwrap_or_default()
                    + &words::shorten(row.command, 500),
            ),
        ]);
    }

    /// A path with `~` for the home directory.
    fn shortened(&self, path: &str) -> String {
        let home = self.home.as_deref().filter(|home| home.parent().is_some());
        match home.and_then(|home| Path::new(path).strip_prefix(home).ok()) {
            Some(rest) => format!("~/{}", rest.display()),
            None => path.to_owned(),
        }
    }

    fn print(&self) -> Outcome {
        print::data(self.table.render(table::terminal_width()))
    }
}
