//! How results are put to a model. A job's output only ever appears through [`quote`].

use jiff::Timestamp;
use mw_protocol::request::{Output, Started, ToolResult, Verdict, Waited};
use mw_protocol::{Condition, Error, JobView, Receipt, Shown, State, StoppedBy, WorkId, words};
use mw_text::{Ends, phrases};
use serde_json::{Value, json};

use crate::wording::{LAST_LINES_BYTES, MAX_OUTPUT_BYTES, quote, quote_ends, unquote};

/// All that is given of each job, if the whole of them would not fit.
const ESSENTIAL_FIELDS: [&str; 8] = [
    "id",
    "name",
    "state",
    "exit_code",
    "signal",
    "stopped_by",
    "ready",
    "port",
];

/// The fields of a job that [`slim`] keeps while there is room, the most useful first.
const FIELDS_BY_USE: [&str; 11] = [
    "id",
    "state",
    "exit_code",
    "signal",
    "stopped_by",
    "name",
    "conversation",
    "cwd",
    "port",
    "ready",
    "pid",
];

/// What a job tool has to say.
pub struct ToolOutput {
    /// What the model reads.
    pub text: String,
    pub about: About,
    /// What the model will know once it has read that.
    pub receipt: Receipt,
}

/// The jobs that a tool's output is about.
pub enum About {
    Job(Box<JobView>),
    Jobs(Vec<JobView>),
}

impl ToolOutput {
    pub(super) fn about_job(text: String, job: &JobView) -> Self {
        Self {
            text,
            about: About::Job(Box::new(job.clone())),
            receipt: Receipt::default(),
        }
    }

    /// About one job if there is only one.
    pub(super) fn about(text: String, jobs: Vec<JobView>) -> Self {
        match &jobs[..] {
            [only] => Self::about_job(text, only),
            _ => Self::about_jobs(text, jobs),
        }
    }

    pub(super) fn about_jobs(text: String, jobs: Vec<JobView>) -> Self {
        Self {
            text,
            about: About::Jobs(jobs),
            receipt: Receipt::default(),
        }
    }
}

impl From<ToolOutput> for ToolResult {
    fn from(
        ToolOutput {
            text,
            about,
            receipt,
        }: ToolOutput,
    ) -> Self {
        let mut structured = match about {
            About::Job(job) => json!({"job": brief(&job)}),
            About::Jobs(jobs) => json!({"jobs": Vec::from_iter(jobs.iter().map(brief))}),
        };
        if text.len() + structured.to_string().len() > MAX_OUTPUT_BYTES
            && let Some(Value::Array(jobs)) = structured.get_mut("jobs")
        {
            for job in jobs.iter_mut().filter_map(Value::as_object_mut) {
                job.retain(|field, _| ESSENTIAL_FIELDS.contains(&field.as_str()));
            }
        }
        Self {
            text,
            structured: Some(structured),
            is_error: false,
            receipt,
        }
    }
}

/// Cuts structured content down for a host that shows it to its model in place of the text. With that
/// text in it, it is then at most twice as long. None if not even the text alone is.
pub fn slim(whole: &Value, text: &str) -> Option<Value> {
    let with_fields = |count: usize| {
        let fields = &FIELDS_BY_USE[..count];
        let brief = |job: &Value| -> Value {
            let kept = fields.iter().filter(|&&field| !job[field].is_null());
            kept.map(|&field| (field, job[field].clone())).collect()
        };
        match (&whole["job"], &whole["jobs"]) {
            _ if count == 0 => json!({"text": text}),
            (_, Value::Array(jobs)) => {
                json!({"jobs": Vec::from_iter(jobs.iter().map(brief)), "text": text})
            }
            (job, _) => json!({"job": brief(job), "text": text}),
        }
    };
    (0..=FIELDS_BY_USE.len())
        .rev()
        .map(with_fields)
        .find(|slim| slim.to_string().len() <= 2 * text.len())
}

pub fn started(
    Started {
        job,
        already_running,
        warnings,
        ..
    }: &Started,
) -> String {
    if job.has_ended() && job.started_at.is_none() {
        return state(job);
    }
    let mut text = if let Some(reason) = &job.waiting_for {
        let already = if *already_running {
            " already, so nothing was added and no option was changed"
        } else {
            ""
        };
        format!(
            "{} is queued{already}: {reason}. It starts when its turn comes, so do not start it again.",
            job.label()
        )
    } else if *already_running {
        format!(
            "{} already runs this command, so nothing was started and no option was changed.",
            job.label()
        )
    } else {
        format!("Started {}.", job.label())
    };
    if let Some(pid) = local_pid(job) {
        text += &format!(" Pid {pid}.");
    }
    if let Some(port) = job.port {
        text += &format!(" Port {port}.");
    }
    if let Some(limit) = job.time_limit() {
        text += &format!(" Time limit {limit}.");
    }
    if let Some(limits) = &job.limits {
        text += &format!(" Limited to {}.", phrases::limits(limits));
    }
    if let Some(usual) = job.usual_time() {
        text += &format!(" It usually takes {usual}.");
    }
    text += &format!(
        " Directory: {}. Log: {}\n",
        words::quoted(&phrases::directory(job)),
        words::one_line(&job.log)
    );
    for warning in warnings {
        text += &format!("Note: {warning}.\n");
    }
    if job.sandboxed {
        text += "It is sandboxed, and all of .git is read-only to it: leave commits to a normal call.\n";
    }
    text
}

pub fn state(job: &JobView) -> String {
    let mut text = format!("{}{}.\n", phrases::outcome(job), phrases::listening(job));
    for port in job
        .ports
        .iter()
        .filter(|port| port.forwarded || port.reason.is_some())
    {
        text += &format!("Note: {}.\n", phrases::forwarding("it", port));
    }
    for caveat in phrases::caveats(job) {
        text += &format!("Note: {caveat}.\n");
    }
    text
}

/// The state of a job that the model has just asked to stop. It need not be told who did that.
pub fn after_own_stop(job: &JobView) -> String {
    let is_by_an_agent = job.state == State::Stopped(StoppedBy::Agent);
    state(&JobView {
        stop_reason: job.stop_reason.clone().filter(|_| !is_by_an_agent),
        ..job.clone()
    })
}

/// How a wait went, short of what it found each job in.
pub fn verdict(waited: &Waited, until: Option<&Condition>) -> String {
    let mut text = match (waited.verdict, until.map(phrases::condition)) {
        (Verdict::Met, None) => String::new(),
        (Verdict::Met, Some(until)) => {
            format!(
                "Ready: there is {until}.\n{}",
                quote(&waited.lines, LAST_LINES_BYTES)
            )
        }
        (Verdict::EndedFirst, Some(until)) => format!("Failed: the job ended without {until}.\n"),
        (_, Some(until)) => format!("The wait for {until} timed out. Nothing was stopped.\n"),
        (_, None) => "The wait timed out. Nothing was stopped.\n".to_owned(),
    };
    for finding in &waited.findings {
        text += &format!("Note: {finding}.\n");
    }
    text
}

pub fn last_lines(lines: &str) -> String {
    if lines.is_empty() {
        "It printed nothing.\n".to_owned()
    } else {
        format!("Last lines:\n{}", quote(lines, LAST_LINES_BYTES))
    }
}

pub fn output(output: &Output, lines: &Ends, heading: &str) -> String {
    let mut text = state(&output.job);
    if output.skipped_bytes > 0 {
        text += &format!(
            "Left out: {} of earlier output.\n",
            words::size(output.skipped_bytes)
        );
    }
    if output.dropped_bytes > 0 {
        text += &format!(
            "Left out: {} that the log no longer holds.\n",
            words::size(output.dropped_bytes)
        );
    }
    if lines.as_str().is_empty() {
        text += &format!("No {heading}.\n");
    } else {
        text += &format!("Its {heading}:\n");
        text += &quote_ends(lines, MAX_OUTPUT_BYTES.saturating_sub(text.len() + 2048));
    }
    text
}

/// The lines of a job that this text quotes.
pub fn shown(job: WorkId, position: u64, text: &str) -> Shown {
    Shown {
        job,
        position,
        lines: unquote(text).flat_map(|line| [line, "\n"]).collect(),
    }
}

pub fn listed(job: &JobView, now: Timestamp) -> String {
    let pid = local_pid(job)
        .filter(|_| !job.has_ended())
        .map(|pid| format!(", pid {pid}"))
        .unwrap_or_default();
    let ports = phrases::listening(job);
    format!(
        "{} {} {}, {}{pid}{ports}, {} of output: {} in {}\n",
        phrases::mark(job.state),
        job.label(),
        phrases::standing(job),
        phrases::timing(job, now),
        words::size(job.output_bytes),
        words::quoted(&job.command),
        words::quoted(&phrases::directory(job)),
    )
}

fn brief(job: &JobView) -> JobView {
    JobView {
        command: words::shorten(&job.command, 1000),
        ..job.clone()
    }
}

/// An error, worded so that the model can correct itself.
pub fn failure(error: &Error) -> ToolResult {
    let hint = error
        .hint
        .as_ref()
        .map(|hint| format!("\nHint: {hint}"))
        .unwrap_or_default();
    ToolResult {
        text: format!("Error: {error}{hint}\n"),
        structured: None,
        is_error: true,
        receipt: Receipt::default(),
    }
}

/// A model would take another machine's pid for one of this.
fn local_pid(job: &JobView) -> Option<u32> {
    job.pid
        .filter(|_| job.host.is_none() && job.slurm_job_id.is_none())
}
