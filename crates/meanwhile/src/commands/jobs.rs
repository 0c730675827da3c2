//! `mw jobs`, `mw show` and `mw stop`.

use mw_client::print::{self, Outcome, Style};
use mw_protocol::request::{
    Details, List, ListHere, ListMatching, Period, Scope, Show, Stop, StopHere, Stopped,
};
use mw_protocol::{HumanDuration, JobRef, Kind, Lifetime, Process, State, words};
use mw_text::phrases;
use mw_tui::table::{self, Table};

use super::{App, wait};
use crate::cli;

pub fn list(app: &mut App, options: &cli::List) -> Outcome {
    let &cli::List {
        all, here, failed, ..
    } = options;
    let period = App::period(options.since.as_deref(), options.until.as_deref())?;
    if failed || period != Period::default() {
        let scope = match (all, here) {
            (true, _) => Scope::All,
            (_, true) => Scope::Workspace,
            _ => Scope::Conversation,
        };
        let jobs = app
            .client
            .call(&ListMatching {
                scope,
                failed,
                period,
            })?
            .jobs;
        return app.present(&jobs, |jobs| mw_tui::listing::print_matching(jobs, scope));
    }
    match (app.json, here) {
        (true, true) => print::json(&app.client.call(&ListHere {})?.jobs),
        (true, false) => print::json(&app.client.call(&List { all })?.jobs),
        (false, true) => mw_tui::listing::print_here(&mut app.client),
        (false, false) => mw_tui::listing::print(&mut app.client, all),
    }
}

pub fn show(app: &mut App, job: JobRef) -> Outcome {
    let mut details = app.client.call(&Show { job })?;
    if details.job.stalled {
        wait::diagnose(app, std::slice::from_mut(&mut details.job));
    }
    app.present(&details, |details| {
        print::outcome(&details.job)?;
        print::data(fields(details).render(None))?;
        if details.processes.is_empty() {
            return Ok(());
        }
        let mut table = Table::default();
        table.row(
            ["pid", "cpu", "memory", "command"].map(|heading| (Style::Dim, heading.to_owned())),
        );
        let is_root = |process: &&Process| {
            !details
                .processes
                .iter()
                .any(|other| other.pid == process.parent)
        };
        details
            .processes
            .iter()
            .filter(is_root)
            .for_each(|root| add_subtree(&mut table, &details.processes, root, 0));
        print::data(format!("\n{}", table.render(table::terminal_width())))
    })
}

fn add_subtree(table: &mut Table, all: &[Process], process: &Process, depth: usize) {
    let command = format!("{}{}", "  ".repeat(depth), process.command);
    let cells = [
        process.pid.to_string(),
        cpu(process.cpu_seconds),
        words::size(process.memory_bytes),
        command,
    ];
    table.row(cells.map(|text| (Style::Plain, text)));
    all.iter()
        .filter(|child| child.parent == process.pid)
        .for_each(|child| add_subtree(table, all, child, depth + 1));
}

fn cpu(seconds: f64) -> String {
    HumanDuration::from_seconds(seconds)
        .unwrap_or_default()
        .rough()
        .to_string()
}

fn fields(
    Details {
        job, memory_bytes, ..
    }: &Details,
) -> Table {
    let mut table = Table::default();
    for (index, line) in job.command.lines().enumerate() {
        table.field(if index == 0 { "command" } else { "" }, line);
    }
    table.field("directory", phrases::directory(job));
    if let Some(id) = &job.slurm_job_id {
        table.field(
            "slurm",
            job.node
                .as_ref()
                .map_or(format!("job {id}"), |node| format!("job {id} on {node}")),
        );
    }
    if let Some(set) = job.set {
        table.field("set", set.to_string());
    }
    if job.workspace != job.cwd {
        table.field("workspace", &job.workspace);
    }
    let kind = match job.kind {
        Kind::Job => "job",
        Kind::Service => "service",
    };
    let lifetime = if job.lifetime == Lifetime::Conversation {
        ", stopped with its conversation"
    } else {
        ""
    };
    table.field(
        "kind",
        format_args!(
            "{}{kind}{}{lifetime}",
            if job.sandboxed { "sandboxed " } else { "" },
            if job.tty { " with a terminal" } else { "" }
        ),
    );
    if let Some(pid) = job.pid {
        table.field("pid", pid);
    }
    if let Some(port) = job.port {
        table.field("$PORT", port);
    }
    if job.attempt > 1 {
        table.field("attempt", job.attempt);
    }
    if job.state == State::Running && !job.ready {
        table.field("ready", "not yet");
    }
    match job.started_at {
        Some(at) => table.field(
            "started",
            format_args!("{} by {}", phrases::local_time(at), job.started_by),
        ),
        None => table.field("queued by", &job.started_by),
    }
    if let Some(queue) = &job.queue {
        table.field("queue", queue);
    }
    if let Some(schedule) = &job.schedule {
        table.field("schedule", schedule);
    }
    if let Some(usual) = job.usual_time() {
        table.field("usual time", usual);
    }
    if let Some(deadline) = job.deadline {
        let length = job
            .time_limit()
            .map(|limit| format!("{limit}, "))
            .unwrap_or_default();
        table.field(
            "time limit",
            format_args!("{length}until {}", phrases::local_time(deadline)),
        );
    }
    if let Some(activity) = &job.activity {
        table.field("activity", phrases::activity(activity));
    }
    if job.notify {
        table.field("notify", "you are told when it ends");
    }
    if let Some(limits) = &job.limits {
        table.field("limits", phrases::limits(limits));
    }
    if let Some(ended) = job.ended_at {
        table.field("ended", phrases::local_time(ended));
    }
    table.field("conversation", &job.conversation);
    if let Some(seconds) = job.cpu_seconds {
        table.field("cpu time", cpu(seconds));
    }
    if let Some(bytes) = memory_bytes {
        table.field("memory", words::size(*bytes));
    }
    if let Some(bytes) = job.peak_memory_bytes {
        table.field("peak memory", words::size(bytes));
    }
    table.field("output", words::size(job.output_bytes));
    table.field("log", &job.log);
    for port in job
        .ports
        .iter()
        .filter(|port| port.forwarded || port.reason.is_some())
    {
        table.field("port", phrases::forwarding("it", port));
    }
    for caveat in phrases::caveats(job) {
        table.field("note", caveat);
    }
    table
}

/// Without `jobs`, it stops those of the workspace.
pub fn stop(app: &mut App, jobs: Option<Vec<JobRef>>, now: bool) -> Outcome {
    let stopped = match jobs {
        Some(jobs) => app.client.call(&Stop { jobs, now })?,
        None => app.client.call(&StopHere { now })?,
    };
    if stopped.is_empty() {
        print::note("Nothing was stopped: none of your jobs runs in this workspace.");
    }
    app.present(&stopped, |stopped| show_stopped(stopped))?;
    app.shown(stopped.iter().map(|stopped| &stopped.job));
    Ok(())
}

pub fn show_stopped(stopped: &[Stopped]) -> Outcome {
    for Stopped { job, last_lines } in stopped {
        print::outcome(job)?;
        last_lines
            .lines()
            .try_for_each(|line| print::line(format_args!("{} {line}", Style::Dim.paint("│"))))?;
        print::caveats(job);
    }
    Ok(())
}
