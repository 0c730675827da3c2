//! The order of one queue: higher priorities first, and among equals the conversations take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use mw_protocol::{ConversationId, JobId};

/// Where a job stands in a line. No two have the same `arrival`.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub priority: i64,
    pub conversation: ConversationId,
    pub arrival: i64,
}

/// The jobs of one queue that wait for nothing but their turn.
#[derive(Default)]
pub struct Line {
    /// The lanes of each priority, in the order of their next turns. None is empty.
    ranks: BTreeMap<Reverse<i64>, VecDeque<Lane>>,
    last_served: Option<ConversationId>,
}

/// One conversation's jobs of one priority, by their arrival.
struct Lane {
    conversation: ConversationId,
    jobs: VecDeque<(i64, JobId)>,
}

impl Lane {
    fn index_of(&self, spot: Spot) -> Option<usize> {
        self.jobs
            .binary_search_by_key(&spot.arrival, |(arrival, _)| *arrival)
            .ok()
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// Adds a job.
    pub fn push(&mut self, id: JobId, spot: Spot) {
        let lanes = self.ranks.entry(Reverse(spot.priority)).or_default();
        if let Some(lane) = lanes
            .iter_mut()
            .find(|lane| lane.conversation == spot.conversation)
        {
            let index = lane
                .jobs
                .partition_point(|(arrival, _)| *arrival < spot.arrival);
            return lane.jobs.insert(index, (spot.arrival, id));
        }
        // A newcomer goes before the conversation that has just had its turn.
        let has_just_had_it = lanes
            .back()
            .is_some_and(|last| Some(last.conversation) == self.last_served);
        let lane = Lane {
            conversation: spot.conversation,
            jobs: [(spot.arrival, id)].into(),
        };
        lanes.insert(lanes.len() - usize::from(has_just_had_it), lane);
    }

    /// Takes a job out. If it starts, that was its conversation's turn.
    pub fn remove(&mut self, spot: Spot, starts: bool) {
        let Some(lanes) = self.ranks.get_mut(&Reverse(spot.priority)) else {
            return;
        };
        let Some(at) = lanes
            .iter()
            .position(|lane| lane.conversation == spot.conversation)
        else {
            return;
        };
        let Some(mut lane) = lanes.remove(at) else {
            return;
        };
        if let Some(index) = lane.index_of(spot) {
            lane.jobs.remove(index);
        }
        if !lane.jobs.is_empty() {
            lanes.insert(if starts { lanes.len() } else { at }, lane);
        } else if lanes.is_empty() {
            self.ranks.remove(&Reverse(spot.priority));
        }
        if starts {
            self.last_served = Some(spot.conversation);
        }
    }

    /// The jobs of the conversations that `may_start` one, in the order of their turns.
    pub fn in_order(
        &self,
        may_start: impl Fn(ConversationId) -> bool + Copy,
    ) -> impl Iterator<Item = JobId> {
        self.ranks.values().flat_map(move |lanes| {
            let open = lanes
                .iter()
                .filter(move |lane| may_start(lane.conversation));
            let rounds = open.clone().map(|lane| lane.jobs.len()).max().unwrap_or(0);
            (0..rounds).flat_map(move |round| {
                open.clone()
                    .filter_map(move |lane| Some(lane.jobs.get(round)?.1))
            })
        })
    }

    /// How many jobs are ahead of one. This takes no longer in a long line.
    pub fn count_ahead(&self, spot: Spot) -> Option<usize> {
        let rank = Reverse(spot.priority);
        let lanes = self.ranks.get(&rank)?;
        let own = lanes
            .iter()
            .position(|lane| lane.conversation == spot.conversation)?;
        let round = lanes[own].index_of(spot)?;
        let higher = self
            .ranks
            .range(..rank)
            .flat_map(|(_, lanes)| lanes)
            .map(|lane| lane.jobs.len());
        let equal = lanes
            .iter()
            .enumerate()
            .map(|(at, lane)| lane.jobs.len().min(round + usize::from(at < own)));
        Some(higher.chain(equal).sum())
    }
}
