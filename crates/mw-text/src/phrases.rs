//! How jobs and turns are put into words, for the command line, the views and the tools alike.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_protocol::agent::Outcome;
use mw_protocol::request::{EntryProgress, Period, QueueView, Stage};
use mw_protocol::words::{count, one_line, quoted, size};
use mw_protocol::{
    Activity, BusiestProcess, Condition, Delivery, Exit, Fate, HumanDuration, JobView, Leftover,
    Limits, Port, Scheduling, State, StoppedBy, Watch,
};

/// The sign that stands for a state in lists and alerts.
pub fn mark(state: State) -> char {
    match state {
        State::Queued => '◌',
        State::Running => '●',
        State::Exited(Exit::Code(0)) => '○',
        State::Exited(_) | State::Failed => '✗',
        State::Stopped(_) => '■',
        State::Unknown => '?',
    }
}

/// `j3 (build) exited 1 after 42s`, without a full stop.
pub fn outcome(job: &JobView) -> String {
    let (label, time) = (job.label(), job.run_time());
    if let Some(since) = job.unreachable_since {
        let host = job.host.as_deref().unwrap_or("Slurm");
        return format!(
            "{label} is on {host}, which cannot be reached. It was {} when last heard of, {}",
            job.state,
            ago(since, Timestamp::now())
        );
    }
    if let Some(reason) = &job.waiting_for {
        return format!("{label} is queued: {reason}");
    }
    if job.paused {
        return format!("{label} is paused after {time}");
    }
    if job.waiting_for_input {
        return format!("{label} is waiting for input after {time}");
    }
    if job.suspended {
        return format!("{label} is suspended after {time}");
    }
    if job.stalled {
        return format!("{label} is still running after {time}, and seems to hang");
    }
    match (job.state, job.usual_time()) {
        (
            State::Stopped(by @ (StoppedBy::User | StoppedBy::Agent | StoppedBy::Conversation)),
            _,
        ) if job.started_at.is_none() => stopped_unstarted(&label, by),
        (State::Running, Some(usual)) => {
            format!("{label} is still running after {time}, and usually takes {usual}")
        }
        (State::Unknown, _) if job.host.is_some() || job.slurm_job_id.is_some() => {
            format!("{label} ended in an unknown state")
        }
        (state, _) => state_after(&label, state, time),
    }
}

/// The outcome of a job that was stopped while it waited for its first turn.
pub fn stopped_unstarted(label: &str, by: StoppedBy) -> String {
    format!("{label} was stopped by the {by} before it started")
}

/// Like [`outcome`], for a job that is known only by its label.
pub fn state_after(label: &str, state: State, time: HumanDuration) -> String {
    match state {
        State::Queued => format!("{label} is queued"),
        State::Running => format!("{label} is still running after {time}"),
        State::Exited(Exit::Code(code)) => {
            format!("{label} exited with code {code} after {time}")
        }
        State::Exited(_) => format!("{label} was {state} after {time}"),
        State::Failed => format!("{label} failed to start"),
        State::Stopped(StoppedBy::Dependency) => format!("{label} never ran"),
        State::Stopped(by) => format!("{label} was stopped by the {by} after {time}"),
        State::Unknown => {
            format!(
                "{label} ended in an unknown state: its keeper was killed or the machine restarted"
            )
        }
    }
}

/// How a turn of our agent ended, without a full stop.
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
    let mut caveats: Vec<String> = job.leftovers.iter().map(leftover).collect();
    caveats.extend(
        job.stop_reason
            .iter()
            .map(|reason| format!("it was stopped because {reason}")),
    );
    caveats.extend(job.notes.iter().cloned());
    caveats.extend(job.last_alive_at.map(|at| {
        format!(
            "the machine has restarted, and it was last known to run at {}",
            local_time(at)
        )
    }));
    if job.lost_bytes > 0 {
        let at_least = if job.has_ended() { "" } else { "at least " };
        let lost = size(job.lost_bytes);
        caveats.push(format!(
            "{at_least}{lost} of output was lost because the log could not be written"
        ));
    }
    caveats
}

/// What tells a hang from work, without a full stop.
pub fn activity(
    Activity {
        silent_seconds,
        cpu_percent,
        busiest,
    }: &Activity,
) -> String {
    let silence = silent_seconds.and_then(|seconds| HumanDuration::from_seconds(seconds).ok());
    let silence = silence
        .map(|time| format!("has been silent for {} and ", time.rough()))
        .unwrap_or_default();
    let mut text = format!("it {silence}uses {cpu_percent}% of a core");
    if let Some(BusiestProcess {
        pid,
        command,
        doing,
    }) = busiest
    {
        text += &format!(
            "; its busiest process, pid {pid} {}, {doing}",
            quoted(command)
        );
    }
    text
}

/// A job's time limit after a change, without a full stop.
pub fn time_limit(job: &JobView) -> String {
    let label = job.label();
    match job.deadline {
        None if job.attempt == 0 => format!("{label} gets the new limit when it starts"),
        None => format!("{label} has no time limit now"),
        Some(_) if job.paused => {
            format!("{label} has the new limit; time spent paused does not count")
        }
        Some(deadline) => {
            let total = job
                .time_limit()
                .map(|limit| format!(", of {} in all", limit.rough()))
                .unwrap_or_default();
            format!(
                "{label} has {} left{total}",
                HumanDuration::between(Timestamp::now(), deadline).rough()
            )
        }
    }
}

/// `running`, `needs input`, `exited 1`, and so on.
pub fn standing(job: &JobView) -> String {
    if job.unreachable_since.is_some() {
        "unreachable".to_owned()
    } else if job.waiting_for_input {
        "needs input".to_owned()
    } else if job.suspended {
        "suspended".to_owned()
    } else if job.paused {
        "paused".to_owned()
    } else if job.stalled {
        "stalled".to_owned()
    } else if job.state != State::Running {
        job.state.to_string()
    } else {
        // A daemon of 0.1.0 tells neither of readiness nor of attempts.
        let word = if job.ready || job.attempt == 0 {
            "running"
        } else {
            "starting"
        };
        match job.attempt {
            ..=1 => word.to_owned(),
            attempt => format!("{word} (attempt {attempt})"),
        }
    }
}

/// Where a running job is to be reached: on its own port, or else on the first that it listens on.
/// One that needs a command to be found ready is taken not to speak HTTP.
pub fn address(job: &JobView, ready: Option<&Condition>) -> Option<String> {
    let port = job.port.or(job.ports.first().map(|first| first.port))?;
    let scheme = if matches!(ready, Some(Condition::Command(_))) {
        ""
    } else {
        "http://"
    };
    (!job.has_ended()).then(|| format!("{scheme}localhost:{port}"))
}

/// How far a stack's entry has got, without a full stop.
pub fn stage(entry: &EntryProgress) -> String {
    match (&entry.stage, entry.is_task) {
        (Stage::Waiting, _) => "waiting".to_owned(),
        (Stage::Replacing, _) => "changed, so its job is being stopped".to_owned(),
        (Stage::Starting, true) => "running".to_owned(),
        (Stage::Starting, false) => "starting".to_owned(),
        (Stage::Up, true) => "done".to_owned(),
        (Stage::Up, false) if entry.ready.is_none() => "started".to_owned(),
        (Stage::Up, false) => "ready".to_owned(),
        (Stage::Unchanged, true) => "done earlier".to_owned(),
        (Stage::Unchanged, false) => "already running".to_owned(),
        (Stage::Failed { reason, .. }, _) => format!("failed: {}", one_line(reason)),
        (Stage::Skipped(reason), _) => format!("given up: {}", one_line(reason)),
    }
}

/// Where a job runs: `/src/app`, or `big:/home/me` on another machine.
pub fn directory(job: &JobView) -> String {
    job.host
        .as_ref()
        .map_or_else(|| job.cwd.clone(), |host| format!("{host}:{}", job.cwd))
}

/// Says that a job which was asked for by name is not of the caller's workspace.
pub fn elsewhere(job: &JobView) -> String {
    format!(
        "{} is in another workspace, and runs in {}",
        job.label(),
        quoted(&directory(job))
    )
}

/// `59m left`, `up 3m`, `40s of about 3m`, `2h ago`, or what a queued job waits for.
pub fn timing(job: &JobView, now: Timestamp) -> String {
    if let Some(since) = job.unreachable_since {
        return format!("heard {}", ago(since, now));
    }
    if job.state == State::Queued {
        return job.waiting_for.clone().unwrap_or_default();
    }
    match (
        job.last_alive_at.or(job.ended_at),
        job.usual_time(),
        job.deadline,
    ) {
        (Some(ended), ..) => ago(ended, now),
        _ if job.paused => format!("up {}", job.run_time()),
        (None, Some(usual), _) if job.attempt == 1 => {
            format!("{} of about {usual}", job.run_time())
        }
        (None, _, Some(deadline)) => {
            format!("{} left", HumanDuration::between(now, deadline).rough())
        }
        (None, _, None) => format!("up {}", job.run_time()),
    }
}

/// `2.0 GiB of memory, 1.5 cores, 500 processes`.
pub fn limits(limits: &Limits) -> String {
    let parts = [
        limits.memory.map(|memory| format!("{memory} of memory")),
        limits.cpus.map(cores),
        limits
            .pids
            .map(|pids| format!("{pids} processes and threads")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// ` (from 02:00, every 10m)`, or nothing for a job that runs once and without delay.
pub fn scheduling(asked: &Scheduling) -> String {
    let parts = [
        asked.delay.map(|delay| format!("starting in {delay}")),
        asked
            .at
            .as_ref()
            .map(|at| format!("starting at {}", quoted(at))),
        (!asked.after.is_empty())
            .then(|| format!("after {}", count(asked.after.len(), "other job"))),
        asked.every.map(|interval| format!("every {interval}")),
        asked
            .cron
            .as_ref()
            .map(|line| format!("at each {}", quoted(line))),
        asked.retries.map(|retries| format!("retries: {retries}")),
    ];
    match Vec::from_iter(parts.into_iter().flatten()).join(", ") {
        parts if parts.is_empty() => parts,
        parts => format!(" ({parts})"),
    }
}

/// `1 core`, `1.5 cores`.
pub fn cores(cores: f64) -> String {
    let rounded = (cores * 100.0).round() / 100.0;
    format!(
        "{rounded} {}",
        if rounded == 1.0 { "core" } else { "cores" }
    )
}

/// `db: 1 of 2 slots in use, 3 waiting`, without a full stop.
pub fn queue(queue: &QueueView) -> String {
    let Some(name) = &queue.name else {
        return format!("In no queue: {} waiting", queue.waiting_count);
    };
    let running = queue.running.len();
    let in_use = match (&queue.budget, queue.slots) {
        (Some(budget), _) => format!(
            "{running} running, expected to use {} of {} and {:.1} of {}",
            size(budget.expected_memory_bytes),
            size(budget.memory_bytes),
            budget.expected_cores,
            cores(budget.cores)
        ),
        (None, slots) => format!("{running} of {} in use", count(slots.unwrap_or(1), "slot")),
    };
    let paused = if queue.paused { " (paused)" } else { "" };
    format!(
        "{}{paused}: {in_use}, {} waiting",
        one_line(name),
        queue.waiting_count
    )
}

/// `2031-05-17 14:30:00 CEST`.
pub fn time(at: Timestamp, zone: &TimeZone) -> String {
    at.to_zoned_datetime(zone.clone())
        .strftime("%Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// The same in this process's time zone.
pub fn local_time(at: Timestamp) -> String {
    time(at, &TimeZone::system())
}

/// ` from 2031-05-17 14:30:00 CEST to …`, or nothing for all time.
pub fn period(Period { since, until }: Period, zone: &TimeZone) -> String {
    let ends = [("from", since), ("up to", until)];
    ends.into_iter()
        .filter_map(|(word, at)| Some(format!(" {word} {}", time(at?, zone))))
        .collect()
}

/// The time of a line of output, always equally wide.
pub fn line_time(at: Option<Timestamp>, zone: &TimeZone) -> String {
    at.map_or(format!("{:23}", "(no time)"), |at| {
        zone.to_datetime(at)
            .strftime("%Y-%m-%d %H:%M:%S%.3f")
            .to_string()
    })
}

/// `2h ago`.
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
    let describe = |port: &Port| match port.reason {
        Some(_) => format!(":{} (not forwarded)", port.port),
        None => format!(":{}", port.port),
    };
    job.ports.iter().map(describe).collect::<Vec<_>>().join(" ")
}

/// What became of a sandboxed job's port.
pub fn forwarding(label: &str, Port { port, reason, .. }: &Port) -> String {
    match reason {
        None => format!("{label} listens on port {port}, forwarded to http://localhost:{port}"),
        Some(reason) => format!("{label} listens on port {port}, which is not forwarded: {reason}"),
    }
}

/// What became of a process that a job left behind.
pub fn leftover(Leftover { pid, command, fate }: &Leftover) -> String {
    let what = match fate {
        Fate::Stopped => "stopped a process that it left running",
        Fate::Kept => "kept a shared helper that it started",
        Fate::Survived => "could not stop a process, which still runs",
    };
    format!("{what}: pid {pid}, {}", quoted(command))
}

/// `the watch "ERROR"`, or `the monitor`.
pub fn watch(watch: &Watch) -> String {
    match watch {
        Watch::Pattern { pattern, .. } => format!("the watch {}", quoted(pattern)),
        Watch::Monitor {
            pattern: Some(pattern),
            ..
        } => format!("the monitor {}", quoted(pattern)),
        Watch::Monitor { pattern: None, .. } => "the monitor".to_owned(),
    }
}

/// `a listener on port 3000`, and so on.
pub fn condition(condition: &Condition) -> String {
    match condition {
        Condition::Line(pattern) => format!("a line that matches {}", quoted(pattern)),
        Condition::Port(port) => format!("a listener on port {port}"),
        Condition::Http(url) => format!("a 2xx or 3xx response from {}", quoted(url)),
        Condition::Command(line) => format!("a successful run of {}", quoted(line)),
    }
}

/// What a model reads of some notices.
pub fn notices(Delivery { notices, more }: &Delivery) -> String {
    let mut text: String = notices.iter().map(|notice| notice.text.as_str()).collect();
    if *more > 0 {
        text += &format!("[meanwhile: {} pending]\n", count(*more, "more notice"));
    }
    text
}
