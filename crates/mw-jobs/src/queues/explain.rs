//! Why a job waits, and for about how long, in words.

use jiff::Timestamp;
use mw_protocol::{HumanDuration, JobId, JobView, words};
use mw_store::{Record, Terms};
use mw_text::phrases;

use super::Queues;
use super::board::{Name, Obstacle, Ticket};
use crate::calendar;
use crate::table::current_view;

/// A job with more ahead of it is only told how many.
const MAX_WEIGHED: usize = 32;
const MAX_NAMED: usize = 3;

impl Queues {
    /// A record's view, with what it waits for and how long it usually takes.
    pub fn view(&self, record: &Record) -> JobView {
        let mut view = current_view(record);
        if let Some(job) = record.job().filter(|_| !record.has_ended()) {
            view.usual_seconds = self
                .habit(job.habit)
                .seconds
                .map(|seconds| (seconds * 1000.0).round() / 1000.0);
            view.waiting_for = job
                .terms
                .as_deref()
                .filter(|_| record.is_queued())
                .map(|terms| self.explain(job.id, record, terms))
                .or(view.waiting_for);
        }
        view
    }

    /// Why a queued job waits, in words that do not count down.
    pub(crate) fn lasting_reason(&self, record: &Record) -> Option<String> {
        let (id, terms) = (record.id().job()?, record.terms()?);
        let obstacle = self.state.board.lock().obstacle(id);
        let Some(Obstacle::Time(at)) = obstacle else {
            return Some(self.explain(id, record, terms));
        };
        let time = phrases::time(at, &calendar::zone_of(terms));
        Some(match record.run.series.last_end {
            None => format!("starts at {time}"),
            Some(last) => format!("runs again at {time}; last time it {}", past_tense(last)),
        })
    }

    fn explain(&self, id: JobId, record: &Record, terms: &Terms) -> String {
        let (now, obstacle) = (self.clock.now(), self.state.board.lock().obstacle(id));
        match obstacle {
            None => match self.check_settings(record) {
                Ok(()) => "about to start".to_owned(),
                Err(error) => format!(
                    "until the settings are fixed: {}",
                    words::one_line(&error.message)
                ),
            },
            Some(Obstacle::Time(at))
                if let Some(deadline) = record.run.deadline.filter(|&deadline| deadline <= at) =>
            {
                format!(
                    "its time limit ends it in {}, before its next run",
                    HumanDuration::between(now, deadline).rough()
                )
            }
            Some(Obstacle::Jobs(needs)) => {
                let mut named: Vec<String> = needs
                    .iter()
                    .take(MAX_NAMED)
                    .map(|&id| self.name(id))
                    .collect();
                named.extend(
                    (needs.len() > MAX_NAMED).then(|| format!("{} more", needs.len() - MAX_NAMED)),
                );
                format!("after {}", named.join(" and "))
            }
            Some(Obstacle::Time(at)) => {
                let (left, time) = (
                    HumanDuration::between(now, at).rough(),
                    phrases::time(at, &calendar::zone_of(terms)),
                );
                match (record.run.series.last_end, record.run.series.retries) {
                    (None, _) => format!("starts in {left}, at {time}"),
                    (Some(last), 0) => format!(
                        "runs again in {left}, at {time}; last time it {}",
                        past_tense(last)
                    ),
                    (Some(last), retry) => format!(
                        "retry {retry} starts in {left}; last time it {}",
                        past_tense(last)
                    ),
                }
            }
            Some(Obstacle::Turn(ahead)) => {
                self.explain_turn(record, &terms.queue.as_deref().map(Into::into), ahead, now)
            }
        }
    }

    fn explain_turn(&self, record: &Record, queue: &Name, ahead: usize, now: Timestamp) -> String {
        let (board, config) = (self.state.board.lock(), self.settings.last_good_config());
        let place = match queue {
            Some(name) => format!("{} in {name}", ordinal(ahead + 1)),
            None => "due".to_owned(),
        };
        if board.settings(queue).is_paused {
            return format!("{place}, which is paused");
        }
        let own = board
            .all_running()
            .filter(|ticket| ticket.conversation == record.conversation && !ticket.is_entry)
            .count();
        if own >= config.jobs.max_running {
            return format!(
                "{place}, while its conversation has {} (jobs.max_running)",
                words::count(own, "running job")
            );
        }
        if let all = board.all_running().count()
            && all >= config.jobs.max_running_daemon
        {
            return format!(
                "{place}, while there are {} (jobs.max_running_daemon)",
                words::count(all, "running job")
            );
        }
        if queue.is_none() || ahead > MAX_WEIGHED {
            return place;
        }
        if ahead == 0 && queue.as_deref() == Some(mw_protocol::HEAVY) && self.is_short_of_memory() {
            return format!("{place}, while the machine is short of memory");
        }
        let running: Vec<&Ticket> = board.running_in(queue).collect();
        let in_front: Vec<&Ticket> = board.in_line(queue).take(ahead).collect();
        let Some(last) = in_front.last().or(running.first()) else {
            return place;
        };
        let about = self
            .estimate(&running, &in_front, now)
            .map(|time| format!("; about {time}"));
        format!(
            "{place}, behind {}{}",
            self.name(last.id),
            about.unwrap_or_default()
        )
    }

    /// How long until these jobs have made room, if as many run at once as now. None unless each has a usual time.
    fn estimate(
        &self,
        running: &[&Ticket],
        in_front: &[&Ticket],
        now: Timestamp,
    ) -> Option<HumanDuration> {
        let usual = |ticket: &Ticket| self.habit(ticket.habit).seconds;
        let left = |ticket: &&Ticket| {
            let began = self
                .table
                .get(ticket.id.into())
                .ok()??
                .view()
                .started_at
                .unwrap_or(now);
            Some((usual(ticket)? - now.duration_since(began).as_secs_f64()).max(0.0))
        };
        let mut free_in: Vec<f64> = running.iter().map(left).collect::<Option<_>>()?;
        for ticket in in_front {
            *free_in
                .iter_mut()
                .min_by(|one, other| one.total_cmp(other))? += usual(ticket)?;
        }
        let seconds = free_in.into_iter().min_by(f64::total_cmp)?.round();
        // A job that has overrun its usual time could take any time.
        HumanDuration::from_seconds(seconds)
            .ok()
            .filter(|_| seconds > 0.0)
            .map(HumanDuration::rough)
    }

    /// `j7 (cargo test)`.
    fn name(&self, id: JobId) -> String {
        let Ok(Some(job)) = self.table.get(id.into()) else {
            return id.to_string();
        };
        let record = job.record();
        format!(
            "{id} ({})",
            words::one_line(&words::shorten(
                record.name().unwrap_or(record.work.command()),
                40
            ))
        )
    }
}

fn past_tense(end: mw_protocol::State) -> String {
    match end {
        mw_protocol::State::Exited(mw_protocol::Exit::Code(_)) => end.to_string(),
        mw_protocol::State::Unknown => "ended in an unknown state".to_owned(),
        _ => format!("was {end}"),
    }
}

fn ordinal(number: usize) -> String {
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}
