//! Where runs and queues meet: a job that goes back to wait after a run, and one that ends while it waits.

use mw_keeper::journal::{Ending, JournalEntry};
use mw_protocol::{HumanDuration, NoticeKind, Result, State};
use mw_store::{Milestone, Place, Readiness, Record, RunState, Wait};
use mw_text::phrases;

use super::sequel::{self, LastRun};
use super::{Supervisor, Supervisors, journal_entry};
use crate::alerts::JobNews;
use crate::notices::{self, Change};
use crate::{calendar, files};

/// Looking up what comes after each of more jobs than this would take long, and nobody would read it.
const MAX_EXPLAINED: usize = 16;

/// The end of a job that is queued.
pub struct QueuedEnd {
    pub record: Record,
    pub state: State,
    pub stop_reason: Option<String>,
    pub note: Option<String>,
    /// Its conversation hears of the cause in another way, so it raises no notice.
    pub is_silent: bool,
}

impl QueuedEnd {
    /// An end that raises a notice, and needs no words.
    pub fn new(record: Record, state: State) -> Self {
        Self {
            record,
            state,
            stop_reason: None,
            note: None,
            is_silent: false,
        }
    }
}

impl Supervisors {
    /// Ends queued jobs, all or none.
    pub fn end_queued(&self, ends: Vec<QueuedEnd>) -> Result<()> {
        let (now, are_few) = (self.clock.now(), ends.len() <= MAX_EXPLAINED);
        let (mut records, mut news) = (Vec::new(), Vec::new());
        for QueuedEnd {
            mut record,
            state,
            stop_reason,
            note,
            is_silent,
        } in ends
        {
            let entry = JournalEntry::Ended(Ending {
                stop_reason,
                output_bytes: files::output_bytes(&record.log),
                notes: note.into_iter().collect(),
                ..Ending::new(now, state)
            });
            journal_entry::apply(&mut record, &entry);
            self.complete_the_end(&mut record, are_few && !is_silent);
            news.push((!is_silent).then(|| {
                (
                    JobNews::of(&entry, &record, || notices::alert_lines(&record)),
                    Change::all_for(&entry, &record, now),
                )
            }));
            records.push(record);
        }
        let told = || {
            records
                .iter()
                .zip(&news)
                .filter_map(|(record, news)| Some((record, news.as_ref()?)))
        };
        self.table.save_queued(&records, |db| {
            told().try_for_each(|(record, (alert, changes))| {
                alert.iter().try_for_each(|alert| alert.store(db, record))?;
                changes
                    .iter()
                    .try_for_each(|change| change.store(db, record))
            })
        })?;
        told().for_each(|(record, _)| self.notices.announce(record));
        Ok(())
    }
}

impl Supervisor {
    /// Has a job whose run has just ended wait for its next, if it is to have one. Returns whether it is.
    pub(super) fn queue_again(&mut self, entry: &JournalEntry) -> bool {
        let (record, now) = (&self.record, self.shared.clock.now());
        let (Some(terms), Some(end), Some(job)) = (record.terms(), record.end(), record.id().job())
        else {
            return false;
        };
        if self.was_cut_off_before_its_launch() {
            self.record.run.attempt -= 1;
            self.wait_for(Wait {
                is_owed_a_turn: true,
                ..Wait::default()
            });
            return true;
        }
        let last = LastRun {
            end: end.cause.into(),
            has_a_stop_reason: end.stop_reason.is_some(),
            first_start: record.run.started_at,
        };
        let Some(sequel) = sequel::after(terms, &record.run.series, &last, now) else {
            return false;
        };
        self.pending_milestones.push(Milestone::Ended(
            record.run.attempt,
            end.last_alive_at.unwrap_or(end.at),
            last.end,
        ));
        self.pending_notices.extend(
            [NoticeKind::Input, NoticeKind::Stalled].map(|kind| Change::Withdraw(job, kind)),
        );
        if sequel.is_news {
            // The notice is about this run, and not about all since the first.
            let mut run = record.clone();
            let took = end
                .consumption
                .and_then(|used| HumanDuration::from_seconds(used.seconds).ok());
            run.run.started_at = took.unwrap_or_default().before(end.at);
            let next = Some(sequel.due.at)
                .filter(|&at| record.run.deadline.is_none_or(|deadline| at < deadline))
                .map(|at| phrases::time(at, &calendar::zone_of(terms)));
            self.shared.complete_the_end(&mut run, false);
            self.pending_alerts
                .extend(JobNews::of(entry, &run, || notices::alert_lines(&run)));
            self.pending_notices.extend(Change::result(&run, next, now));
        }
        self.record.run.series = sequel.series;
        self.wait_for(Wait {
            due: Some(sequel.due),
            ..Wait::default()
        });
        true
    }

    /// Whether the last daemon died between recording the run and launching it. After a power cut, a missing journal proves nothing.
    fn was_cut_off_before_its_launch(&self) -> bool {
        self.record.view().state == State::Unknown
            && !self.shared.runner.was_executed(&self.record)
            && self
                .record
                .run
                .place
                .keeper()
                .is_some_and(|keeper| keeper.is_of_this_boot())
    }

    fn wait_for(&mut self, wait: Wait) {
        let run = &mut self.record.run;
        (run.state, run.place, run.readiness) =
            (RunState::Queued(wait), Place::nowhere(), Readiness::Unmet);
        (run.pid, run.journal_offset) = (None, 0);
    }
}
