//! What each journal entry does to a record. A running daemon and a recovering one both use this.

use mw_keeper::journal::JournalEntry;
use mw_protocol::{Exit, State, Watch, words};
use mw_store::{End, EndCause, Milestone, Place, Readiness, Record, RunState, Work};

/// Changes a record as an entry says. Applying a whole journal again gives the same record, but for the count of each watch.
pub fn apply(record: &mut Record, entry: &JournalEntry) {
    let (runs_again, run) = (record.terms().is_some(), &mut record.run);
    match *entry {
        JournalEntry::Version(_) => {}
        JournalEntry::Lines(ref matches) => {
            for watch in matches.matched_by.iter().filter(|_| runs_again) {
                if let Watch::Pattern { pattern, .. } = watch {
                    *run.series.fired.entry(pattern.clone()).or_default() += 1;
                }
            }
        }
        JournalEntry::Started {
            at,
            pid,
            process,
            deadline,
            ..
        } => {
            (run.pid, run.deadline) = (Some(pid), deadline);
            if run.attempt == 1 {
                run.started_at = at;
            }
            run.state = RunState::Running;
            if let Place::Local(local) = &mut run.place {
                local.process = process;
            }
        }
        JournalEntry::OutputLost { bytes } => run.lost_bytes = bytes,
        JournalEntry::WaitsForInput(ref prompt) => {
            run.state = RunState::WaitingForInput(prompt.clone());
        }
        JournalEntry::Suspended => run.state = RunState::Suspended,
        JournalEntry::Resumed => run.state = RunState::Running,
        JournalEntry::Moved {
            at,
            job,
            deadline,
            lifetime,
        } => {
            (run.started_at, run.deadline) = (at, Some(deadline));
            if let Work::Call(call) = &record.work {
                record.work = Work::Job(call.to_job(job, lifetime));
                record.log.set_file_name(format!("{job}.out"));
            }
        }
        JournalEntry::Paused => run.state = RunState::Paused,
        JournalEntry::Unpaused { deadline } => {
            (run.state, run.deadline) = (RunState::Running, deadline);
        }
        JournalEntry::Stalled(_) => run.is_stalled = true,
        JournalEntry::Unstalled => run.is_stalled = false,
        JournalEntry::NearLimit => run.series.was_warned = true,
        JournalEntry::LimitChanged { deadline } => {
            (run.deadline, run.series.was_warned) = (deadline, false);
        }
        JournalEntry::Ready => run.readiness = Readiness::Met,
        JournalEntry::Restarting { exit, .. } => {
            run.series.has_crashed |= exit != Exit::Code(0);
            (run.readiness, run.state) = (Readiness::Restarting, RunState::Running);
        }
        JournalEntry::Restarted {
            attempt,
            pid,
            process,
            position,
            ..
        } => {
            (run.attempt, run.attempt_position) = (attempt, position);
            (run.readiness, run.pid) = (Readiness::Unmet, Some(pid));
            if let Place::Local(local) = &mut run.place {
                local.process = process;
            }
        }
        JournalEntry::Afar(ref afar) => {
            run.place = Place::Elsewhere(afar.clone());
            // Whoever waits for its start must not wait for the host's queue.
            if run.state == RunState::Starting {
                run.state = RunState::Running;
            }
        }
        JournalEntry::Ended(ref ending) => {
            (run.lost_bytes, run.is_stalled) = (ending.lost_bytes, false);
            run.state = RunState::Ended(End {
                at: ending.at,
                cause: EndCause::of(ending.state),
                stop_reason: ending.stop_reason.clone(),
                output_bytes: ending.output_bytes,
                disk_bytes: crate::files::log_disk_bytes(&record.log),
                leftovers: ending.leftovers.clone(),
                notes: ending.notes.clone(),
                consumption: ending.consumption,
                last_alive_at: ending.last_alive_at,
            });
        }
    }
}

/// The attempt that an entry begins or ends, unless the record says that. `attempt` is the record's, with the entry applied.
pub fn milestone(entry: &JournalEntry, attempt: u32) -> Option<Milestone> {
    match *entry {
        JournalEntry::Started { at, .. } | JournalEntry::Restarted { at, .. } if attempt > 1 => {
            Some(Milestone::Began(attempt, at))
        }
        JournalEntry::Restarting { at, exit } => {
            Some(Milestone::Ended(attempt, at, State::Exited(exit)))
        }
        _ => None,
    }
}

/// What an entry says of its job, for the daemon's log. It has none of the job's output.
pub fn describe(entry: &JournalEntry) -> Option<String> {
    Some(match entry {
        JournalEntry::Version(_) => return None,
        JournalEntry::Started { pid, .. } => format!("started, as pid {pid}"),
        JournalEntry::OutputLost { bytes } => format!("lost {bytes} bytes of output"),
        JournalEntry::Lines(matches) => {
            format!("printed {}", words::count(matches.count, "watched line"))
        }
        JournalEntry::WaitsForInput(_) => "waits for input".to_owned(),
        JournalEntry::Suspended => "is suspended".to_owned(),
        JournalEntry::Paused => "is paused".to_owned(),
        JournalEntry::Resumed | JournalEntry::Unstalled | JournalEntry::Unpaused { .. } => {
            "goes on".to_owned()
        }
        JournalEntry::Moved { job, .. } => format!("became {job}"),
        JournalEntry::Stalled(_) => "has stalled".to_owned(),
        JournalEntry::NearLimit => "nears its time limit".to_owned(),
        JournalEntry::LimitChanged { .. } => "has another time limit".to_owned(),
        JournalEntry::Ready => "is ready".to_owned(),
        JournalEntry::Restarting { exit, .. } => format!("ended, and will be restarted: {exit:?}"),
        JournalEntry::Restarted { attempt, pid, .. } => {
            format!("began attempt {attempt}, as pid {pid}")
        }
        JournalEntry::Afar(afar) if afar.unreachable_since.is_some() => {
            "is out of reach".to_owned()
        }
        JournalEntry::Afar(_) => return None,
        JournalEntry::Ended(ending) => format!("ended: {:?}", ending.state),
    })
}
