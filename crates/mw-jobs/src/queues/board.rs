//! Which job starts next. The board knows every job that waits or runs, and decides from those, the capacity and the time alone.
//!
//! No step takes longer for the number of jobs that wait, but for the few that say so.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use mw_protocol::{ConversationId, HEAVY, JobId};
use mw_store::{Due, HabitKey, QueueSettings};

use super::demand::Demand;
use super::line::{Line, Spot};

/// How many jobs that fit may pass one that does not. After that, room is kept for it.
pub const MAX_OVERTAKEN: u32 = 8;
/// How far down the line a job that fits is looked for.
const MAX_CANDIDATES: usize = 32;

/// A queue's name. The jobs that have none are in a line too, which has no slots.
pub type Name = Option<Box<str>>;

/// What the board knows of a job.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub id: JobId,
    pub conversation: ConversationId,
    pub queue: Name,
    /// For a job that was moved to the front, a number beyond all that can be asked for.
    pub priority: i64,
    pub due: Option<Due>,
    pub deadline: Option<Timestamp>,
    /// The jobs that it still waits for.
    pub needs: Box<[JobId]>,
    pub is_owed_a_turn: bool,
    /// It is a stack's, and so counts toward no conversation's limit.
    pub is_entry: bool,
    pub habit: Option<HabitKey>,
    /// What its starter has said that it needs.
    pub memory_bytes: Option<u64>,
    pub cores: Option<f64>,
}

/// What there is room for.
pub struct Capacity<'a> {
    pub jobs_in_all: usize,
    pub jobs_per_conversation: usize,
    /// What the jobs of `heavy` may use together.
    pub budget: Demand,
    /// The memory that the machine can spare now.
    pub spare_bytes: u64,
    /// The memory that the running jobs of `heavy` have now.
    pub held_bytes: u64,
    /// What a job is expected to use.
    pub demand: &'a dyn Fn(&Ticket) -> Demand,
}

/// The job that starts next.
pub struct Choice {
    pub id: JobId,
    /// Those ahead of it, which do not fit.
    pub overtaken: Vec<JobId>,
}

/// Why a job waits.
pub enum Obstacle {
    Jobs(Box<[JobId]>),
    Time(Timestamp),
    /// It waits for its turn, with this many ahead of it.
    Turn(usize),
}

#[derive(Default)]
pub struct Board {
    waiting: BTreeMap<JobId, Waiting>,
    /// Every job that runs or has been chosen, whether it has a queue or not.
    running: BTreeMap<JobId, Ticket>,
    lines: BTreeMap<Name, Line>,
    settings: BTreeMap<Box<str>, QueueSettings>,
    /// The jobs that wait for nothing but a time.
    timers: BTreeSet<(Timestamp, JobId)>,
    deadlines: BTreeSet<(Timestamp, JobId)>,
    /// Each job that is needed, with a job that needs it.
    dependants: BTreeSet<(JobId, JobId)>,
    arrivals: i64,
}

struct Waiting {
    ticket: Ticket,
    /// None until it waits for nothing but its turn.
    spot: Option<Spot>,
    overtaken: u32,
}

impl Board {
    /// Notes that a job waits, in place of what was known of it.
    pub fn queue(&mut self, ticket: Ticket) {
        let id = ticket.id;
        self.remove(id);
        self.deadlines.extend(ticket.deadline.map(|at| (at, id)));
        self.dependants
            .extend(ticket.needs.iter().map(|&needed| (needed, id)));
        let (is_free, due) = (ticket.needs.is_empty(), ticket.due);
        self.waiting.insert(
            id,
            Waiting {
                ticket,
                spot: None,
                overtaken: 0,
            },
        );
        match due.filter(|_| is_free) {
            Some(due) => drop(self.timers.insert((due.at, id))),
            None if is_free => self.line_up(id),
            None => {}
        }
    }

    /// Notes that a job runs.
    pub fn run(&mut self, ticket: Ticket) {
        self.stop_waiting(ticket.id, true);
        self.running.insert(ticket.id, ticket);
    }

    /// Forgets a job. Returns whether it was known.
    pub fn remove(&mut self, id: JobId) -> bool {
        let Some(Ticket { queue, .. }) = self
            .stop_waiting(id, false)
            .or_else(|| self.running.remove(&id))
        else {
            return false;
        };
        if self.lines.get(&queue).is_some_and(Line::is_empty)
            && self.running_in(&queue).next().is_none()
        {
            self.lines.remove(&queue);
        }
        true
    }

    /// Lines up the jobs whose time has come. Returns those whose time limit has passed while they waited.
    pub fn advance(&mut self, now: Timestamp) -> Vec<JobId> {
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.line_up(id);
        }
        self.deadlines
            .iter()
            .take_while(|(at, _)| *at <= now)
            .map(|(_, id)| *id)
            .collect()
    }

    /// When [`Self::advance`] has something to do.
    pub fn alarm(&self) -> Option<Timestamp> {
        self.timers
            .first()
            .into_iter()
            .chain(self.deadlines.first())
            .map(|(at, _)| *at)
            .min()
    }

    /// The job that starts next, if one may. Of several queues, it is from the one whose job has waited longest.
    pub fn choose(&self, capacity: &Capacity) -> Option<Choice> {
        if self.running.len() >= capacity.jobs_in_all {
            return None;
        }
        let mut counts: HashMap<ConversationId, usize> = HashMap::new();
        for ticket in self.all_running().filter(|ticket| !ticket.is_entry) {
            *counts.entry(ticket.conversation).or_default() += 1;
        }
        let may_start = |conversation| {
            counts
                .get(&conversation)
                .is_none_or(|&count| count < capacity.jobs_per_conversation)
        };
        let next_of = |(queue, line): (&Name, &Line)| {
            let (settings, mut order) = (self.settings(queue), line.in_order(may_start));
            match queue.as_deref() {
                _ if settings.is_paused => None,
                Some(HEAVY) => self.first_that_fits(order, capacity),
                Some(_) if self.running_in(queue).count() >= settings.slots as usize => None,
                Some(_) | None => Some(Choice {
                    id: order.next()?,
                    overtaken: Vec::new(),
                }),
            }
        };
        let arrival = |choice: &Choice| self.waiting.get(&choice.id)?.spot.map(|spot| spot.arrival);
        self.lines.iter().filter_map(next_of).min_by_key(arrival)
    }

    /// Counts a chosen job as running from now on. Returns false if it does not wait.
    pub fn take(&mut self, choice: &Choice) -> bool {
        for id in &choice.overtaken {
            self.waiting
                .entry(*id)
                .and_modify(|waiting| waiting.overtaken += 1);
        }
        let ticket = self.stop_waiting(choice.id, true);
        ticket
            .map(|ticket| self.running.insert(ticket.id, ticket))
            .is_some()
    }

    /// Why a job waits, if it does.
    pub fn obstacle(&self, id: JobId) -> Option<Obstacle> {
        let Waiting { ticket, spot, .. } = self.waiting.get(&id)?;
        Some(match spot {
            Some(spot) => Obstacle::Turn(self.lines.get(&ticket.queue)?.count_ahead(*spot)?),
            None if ticket.needs.is_empty() => Obstacle::Time(ticket.due?.at),
            None => Obstacle::Jobs(ticket.needs.clone()),
        })
    }

    /// The jobs of a queue that wait for their turn, in that order.
    pub fn in_line(&self, queue: &Name) -> impl Iterator<Item = &Ticket> {
        let ids = self
            .lines
            .get(queue)
            .into_iter()
            .flat_map(|line| line.in_order(|_| true));
        ids.filter_map(|id| Some(&self.waiting.get(&id)?.ticket))
    }

    /// Every job that waits, oldest first, and whether it waits only for its turn.
    pub fn all_waiting(&self) -> impl Iterator<Item = (&Ticket, bool)> {
        self.waiting
            .values()
            .map(|waiting| (&waiting.ticket, waiting.spot.is_some()))
    }

    pub fn count_waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn all_running(&self) -> impl Iterator<Item = &Ticket> {
        self.running.values()
    }

    pub fn running_in(&self, queue: &Name) -> impl Iterator<Item = &Ticket> {
        self.all_running()
            .filter(move |ticket| ticket.queue == *queue)
    }

    /// Whether a job runs, or has been chosen to.
    pub fn is_running(&self, id: JobId) -> bool {
        self.running.contains_key(&id)
    }

    /// The jobs that wait for this one.
    pub fn dependants(&self, of: JobId) -> impl Iterator<Item = JobId> {
        self.dependants
            .range((of, JobId(i64::MIN))..=(of, JobId(i64::MAX)))
            .map(|(_, dependant)| *dependant)
    }

    /// The jobs that wait for this one, directly or not.
    pub fn downstream(&self, of: JobId) -> BTreeSet<JobId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![of]);
        while let Some(id) = pending.pop() {
            pending.extend(
                self.dependants(id)
                    .filter(|&dependant| found.insert(dependant)),
            );
        }
        found
    }

    /// The jobs that others wait for, and that neither wait nor run.
    pub fn needed_and_absent(&self) -> BTreeSet<JobId> {
        let needed = self.dependants.iter().map(|(needed, _)| *needed);
        needed
            .filter(|id| !self.waiting.contains_key(id) && !self.is_running(*id))
            .collect()
    }

    pub fn settings(&self, queue: &Name) -> QueueSettings {
        queue
            .as_ref()
            .and_then(|name| self.settings.get(name))
            .copied()
            .unwrap_or_default()
    }

    pub fn set(&mut self, queue: &str, settings: QueueSettings) {
        self.settings.insert(queue.into(), settings);
        self.settings
            .retain(|_, settings| *settings != QueueSettings::default());
    }

    /// The queues whose settings have been changed.
    pub fn configured(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(AsRef::as_ref)
    }

    /// One job may always run, so that none is too large for the budget.
    fn first_that_fits(
        &self,
        order: impl Iterator<Item = JobId>,
        capacity: &Capacity,
    ) -> Option<Choice> {
        let queue = Some(HEAVY.into());
        let running: Vec<Demand> = self.running_in(&queue).map(capacity.demand).collect();
        let expected: Demand = running.iter().copied().sum();
        // The running jobs will grow into what they are expected to use. Beyond that they count as other programs do.
        let on_the_machine = capacity
            .spare_bytes
            .saturating_add(capacity.held_bytes.min(expected.memory_bytes));
        let room = Demand {
            memory_bytes: capacity.budget.memory_bytes.min(on_the_machine),
            ..capacity.budget
        };
        let mut overtaken = Vec::new();
        for id in order.take(MAX_CANDIDATES) {
            let waiting = self.waiting.get(&id)?;
            let together: Demand = [expected, (capacity.demand)(&waiting.ticket)]
                .into_iter()
                .sum();
            if running.is_empty() || together.fits(room) {
                return Some(Choice { id, overtaken });
            }
            if waiting.overtaken >= MAX_OVERTAKEN {
                break;
            }
            overtaken.push(id);
        }
        None
    }

    fn line_up(&mut self, id: JobId) {
        let Some(Waiting { ticket, spot, .. }) = self.waiting.get_mut(&id) else {
            return;
        };
        self.arrivals += 1;
        let arrival = if ticket.is_owed_a_turn {
            i64::MIN + self.arrivals
        } else {
            self.arrivals
        };
        let place = Spot {
            priority: ticket.priority,
            conversation: ticket.conversation,
            arrival,
        };
        self.lines
            .entry(ticket.queue.clone())
            .or_default()
            .push(id, *spot.insert(place));
    }

    fn stop_waiting(&mut self, id: JobId, starts: bool) -> Option<Ticket> {
        let Waiting { ticket, spot, .. } = self.waiting.remove(&id)?;
        if let (Some(spot), Some(line)) = (spot, self.lines.get_mut(&ticket.queue)) {
            line.remove(spot, starts);
        }
        if let Some(due) = ticket.due {
            self.timers.remove(&(due.at, id));
        }
        if let Some(deadline) = ticket.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        for &needed in &ticket.needs {
            self.dependants.remove(&(needed, id));
        }
        Some(ticket)
    }
}
