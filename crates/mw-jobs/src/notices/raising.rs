//! Which events become notices, and how they join those that are already pending.

use jiff::Timestamp;
use mw_keeper::journal::JournalEntry;
use mw_protocol::{Exit, HumanDuration, JobId, NoticeKind, State, StoppedBy, words};
use mw_store::{Event, Member, Record, Report, Writer};
use mw_text::log;
use mw_text::phrases;

use crate::wording::LAST_LINES_BYTES;

const PROMPT_LINES: usize = 10;
/// A schedule that keeps changing its result, with nobody to hear of it, leaves no more notices than this.
const MAX_PENDING_RESULTS: u32 = 5;

/// What a journal entry does to the pending notices.
pub enum Change {
    Raise(Box<Report>),
    /// What a notice of this kind says of the job is no longer so, and would mislead.
    Withdraw(JobId, NoticeKind),
}

impl Change {
    /// The changes that an entry makes. `record` has the entry applied already.
    pub fn all_for(entry: &JournalEntry, record: &Record, now: Timestamp) -> Vec<Self> {
        let Some(job) = record.job() else {
            return Vec::new();
        };
        let outdated: &[NoticeKind] = match entry {
            JournalEntry::Ended(_) => &[NoticeKind::Input, NoticeKind::Stalled, NoticeKind::Limit],
            JournalEntry::WaitsForInput(_)
            | JournalEntry::Suspended
            | JournalEntry::Resumed
            | JournalEntry::Paused
            | JournalEntry::Restarting { .. } => &[NoticeKind::Input],
            JournalEntry::Unstalled => &[NoticeKind::Stalled],
            JournalEntry::LimitChanged { .. } => &[NoticeKind::Limit],
            _ => &[],
        };
        let mut changes: Vec<Self> = outdated
            .iter()
            .map(|&kind| Self::Withdraw(job.id, kind))
            .collect();
        let event = match entry {
            JournalEntry::Version(_)
            | JournalEntry::Afar(_)
            | JournalEntry::Started { .. }
            | JournalEntry::OutputLost { .. }
            | JournalEntry::Moved { .. }
            | JournalEntry::Ready
            | JournalEntry::Restarting { .. }
            | JournalEntry::Restarted { .. }
            | JournalEntry::Paused
            | JournalEntry::Unpaused { .. }
            | JournalEntry::Unstalled
            | JournalEntry::LimitChanged { .. }
            | JournalEntry::Resumed => None,
            JournalEntry::Stalled(activity) => Some(Event::Stalled {
                activity: activity.clone(),
                last_lines: last_lines(record, PROMPT_LINES),
            }),
            JournalEntry::NearLimit => record.run.deadline.map(|deadline| Event::NearLimit {
                left: HumanDuration::between(now, deadline).rough(),
            }),
            JournalEntry::Lines(matches) => Some(Event::Lines(matches.clone())),
            JournalEntry::WaitsForInput(prompt) if prompt.attended => None,
            JournalEntry::WaitsForInput(prompt) => Some(Event::Input {
                secret: prompt.secret,
                last_lines: last_lines(record, PROMPT_LINES),
            }),
            JournalEntry::Suspended => Some(Event::Suspended {
                pid: record
                    .run
                    .pid
                    .filter(|_| !job.sandboxed && record.run.place.local().is_some()),
            }),
            JournalEntry::Ended(ending) => Some(end_of(
                record,
                last_lines(record, lines_to_show(ending.state)),
            )),
        };
        changes.extend(event.and_then(|event| Self::raise(record, event, now)));
        changes
    }

    /// The notice of a job's end, without any of its output.
    pub fn bare_end(record: &Record, now: Timestamp) -> Option<Self> {
        let last_lines = "[meanwhile: the last lines are left out; the log has them]\n".to_owned();
        Self::raise(record, end_of(record, last_lines), now)
    }

    /// The notice of a schedule's result. `run` is the job as if it had ended with this run, and `next` the time of the next, if there is to be one.
    pub fn result(run: &Record, next: Option<String>, now: Timestamp) -> Option<Self> {
        let view = run.view();
        let mut caveats = phrases::caveats(&view);
        caveats.push(match next {
Some(next) => format!("this was one run of its schedule; it runs again at {next}, and a notice comes only when a run ends in another way than this one"),
None => "this was its schedule's last run, since its time limit comes before the next".to_owned(),
});
        let last_lines = last_lines(run, lines_to_show(view.state));
        Self::raise(
            run,
            Event::Result {
                state: view.state,
                caveats,
                last_lines,
            },
            now,
        )
    }

    /// A new notice of an event. A call raises none, and neither does a job of a set.
    pub fn raise(record: &Record, event: Event, now: Timestamp) -> Option<Self> {
        let (job, end) = (record.job().filter(|job| job.set.is_none())?, record.end());
        let at = end.map_or(now, |end| end.at);
        Some(Self::Raise(Box::new(Report {
            job: job.id,
            label: record.label(),
            command: words::shorten(&job.command, 200),
            log: record.log.display().to_string(),
            by_agent: record.work.is_an_agents(),
            at,
            run_time: HumanDuration::between(
                if record.has_had_a_turn() {
                    record.run.started_at
                } else {
                    at
                },
                at,
            )
            .rough(),
            event,
            position: end.map_or_else(
                || crate::files::output_bytes(&record.log),
                |end| end.output_bytes,
            ),
        })))
    }

    /// Makes the change for each of the job's members. Do that in the transaction that stores the run's journal offset.
    pub fn store(&self, db: &Writer, record: &Record) -> mw_store::Result<()> {
        let mut members = db.members(record)?;
        if let Self::Raise(report) = self
            && matches!(
                report.event,
                Event::Ended {
                    state: State::Stopped(StoppedBy::Agent),
                    ..
                }
            )
        {
            // The agent that has stopped it knows.
            let stopper = db.stopped_from(report.job)?.unwrap_or(record.conversation);
            members.retain(|member| member.conversation != stopper);
        }
        members
            .into_iter()
            .try_for_each(|member| self.store_for(db, member))
    }

    fn store_for(
        &self,
        db: &Writer,
        Member {
            conversation,
            is_agent,
        }: Member,
    ) -> mw_store::Result<()> {
        let mut report = match self {
            Self::Raise(report) => Report {
                by_agent: is_agent,
                ..(**report).clone()
            },
            Self::Withdraw(job, kind) => {
                let notice = db.undelivered_notice(conversation, *job, *kind)?;
                return notice.map_or(Ok(()), |notice| db.delete_notice(conversation, notice));
            }
        };
        if let Event::Lines(later) = &report.event
            && let Some(notice) =
                db.undelivered_notice(conversation, report.job, NoticeKind::Lines)?
            && let Some(Event::Lines(mut matches)) = db.report(notice)?.map(|earlier| earlier.event)
        {
            matches.merge(later.clone());
            report.event = Event::Lines(matches);
            return db.replace_report(notice, &report);
        }
        if report.event.kind() == NoticeKind::Result
            && db.count_notices(conversation, report.job, NoticeKind::Result)?
                >= MAX_PENDING_RESULTS
            && let Some(notice) =
                db.undelivered_notice(conversation, report.job, NoticeKind::Result)?
        {
            return db.replace_report(notice, &report);
        }
        db.add_notice(conversation, &report)
    }
}

fn end_of(record: &Record, last_lines: String) -> Event {
    let view = record.view();
    Event::Ended {
        state: view.state,
        caveats: phrases::caveats(&view),
        last_lines,
    }
}

/// How many last lines a model is shown of a job in this state.
pub fn lines_to_show(state: State) -> usize {
    match state {
        State::Queued | State::Running => 5,
        State::Exited(Exit::Code(0)) => 20,
        State::Exited(_) | State::Stopped(_) | State::Failed | State::Unknown => 50,
    }
}

/// The few last lines that a person is shown of an ended job.
pub fn alert_lines(record: &Record) -> String {
    mw_text::keep_end(&last_lines(record, 10), 2 << 10)
}

/// The last lines of a log as text, or nothing if it cannot be read.
pub fn last_lines(record: &Record, lines: usize) -> String {
    if record.end().is_some_and(|end| end.output_bytes == 0) {
        return String::new();
    }
    let read = |log| {
        log::last_lines(
            &log,
            lines,
            LAST_LINES_BYTES - 3 * lines,
            record.has_ended(),
        )
    };
    crate::files::open_log(record)
        .and_then(read)
        .unwrap_or_default()
}
