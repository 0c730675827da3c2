//! What a job is expected to use, and how that is learned from the runs of its command.

use std::iter::Sum;

use mw_protocol::{Consumption, Exit, State};
use mw_store::Habit;

/// How much of an earlier peak still counts after a smaller run. A build that has little to do must not hide a full one.
const KEPT_OF_A_PEAK: f64 = 0.9;
/// How much a new run moves the usual time.
const WEIGHT_OF_A_RUN: f64 = 0.5;
/// A quicker run is not worth remembering, unless its queue has asked.
const LEAST_SECONDS: f64 = 1.0;
/// A job that mostly waits counts as this.
const LEAST_CORES: f64 = 0.1;

/// An amount of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    pub memory_bytes: u64,
    pub cores: f64,
}

impl Demand {
    /// What to expect of a command. What is not known of it counts as half the machine.
    pub fn expected(habit: Habit, machine: Self) -> Self {
        // In quarters and rounded down, so that two jobs of 1.05 cores can share two.
        let rounded = |cores: f64| ((cores * 4.0).floor() / 4.0).max(LEAST_CORES);
        Self {
            memory_bytes: habit.memory_bytes.unwrap_or(machine.memory_bytes / 2),
            cores: habit.cores.map_or(machine.cores / 2.0, rounded),
        }
    }

    /// Whether this is no more than `room`, in either respect.
    pub fn fits(self, room: Self) -> bool {
        self.memory_bytes <= room.memory_bytes && self.cores <= room.cores + 1e-9
    }
}

impl Sum for Demand {
    fn sum<I: Iterator<Item = Self>>(demands: I) -> Self {
        demands.fold(Self::default(), |sum, one| Self {
            memory_bytes: sum.memory_bytes.saturating_add(one.memory_bytes),
            cores: sum.cores + one.cores,
        })
    }
}

/// Whether [`learn`] would take anything from this run.
pub fn is_instructive(used: Consumption) -> bool {
    used.is_sampled || used.seconds >= LEAST_SECONDS
}

/// What is known of a command after one more run.
pub fn learn(habit: Habit, used: Consumption, end: State) -> Habit {
    let has_succeeded = end == State::Exited(Exit::Code(0));
    // A run that was cut short shows only that the command needs at least this much.
    let highest = |known: Option<f64>, seen: f64| match (known, end) {
        (Some(known), _) if has_succeeded => Some(seen.max(known * KEPT_OF_A_PEAK)),
        (Some(known), _) => Some(seen.max(known)),
        (None, State::Exited(Exit::Code(code)))
            if code == 0 || (code < 128 && used.seconds >= LEAST_SECONDS) =>
        {
            Some(seen)
        }
        (None, _) => None,
    };
    let memory = habit.memory_bytes.map(|bytes| bytes as f64);
    let usual = habit.seconds.map_or(used.seconds, |usual| {
        usual + WEIGHT_OF_A_RUN * (used.seconds - usual)
    });
    Habit {
        seconds: has_succeeded.then_some(usual).or(habit.seconds),
        memory_bytes: match used.is_sampled {
            true => highest(memory, used.peak_memory_bytes as f64).map(|bytes| bytes as u64),
            false => habit.memory_bytes,
        },
        // Many programs are at their busiest while they begin.
        cores: match end {
            State::Exited(Exit::Code(_)) if has_succeeded || used.seconds >= LEAST_SECONDS => {
                highest(habit.cores, used.cpu_seconds / used.seconds.max(0.001))
            }
            _ => habit.cores,
        },
    }
}

#[cfg(test)]
mod tests {
    use mw_protocol::StoppedBy;

    use super::*;

    const SUCCESS: State = State::Exited(Exit::Code(0));

    fn run(seconds: f64, peak_memory_bytes: u64) -> Consumption {
        Consumption {
            seconds,
            cpu_seconds: 2.0 * seconds,
            peak_memory_bytes,
            is_sampled: true,
        }
    }

    #[test]
    fn a_peak_fades_slowly_and_rises_at_once() {
        let full = learn(Habit::default(), run(100.0, 1000), SUCCESS);
        let after_a_small_run = learn(full, run(2.0, 10), SUCCESS);
        assert_eq!(
            (after_a_small_run.memory_bytes, after_a_small_run.seconds),
            (Some(900), Some(51.0))
        );
        assert_eq!(
            learn(full, run(2.0, 5000), SUCCESS).memory_bytes,
            Some(5000)
        );
    }

    #[test]
    fn a_run_that_was_cut_short_lowers_nothing_and_is_no_first_lesson() {
        let full = learn(Habit::default(), run(100.0, 1000), SUCCESS);
        for end in [
            State::Stopped(StoppedBy::User),
            State::Exited(Exit::Signal(9)),
            State::Exited(Exit::Code(1)),
        ] {
            assert_eq!(learn(full, run(0.1, 10), end), full);
            assert_eq!(learn(Habit::default(), run(0.1, 10), end), Habit::default());
        }
    }

    #[test]
    fn memory_is_learned_only_from_samples() {
        let habit = learn(
            Habit::default(),
            Consumption {
                is_sampled: false,
                ..run(10.0, 10)
            },
            SUCCESS,
        );
        let machine = Demand {
            memory_bytes: 800,
            cores: 8.0,
        };
        assert_eq!(
            Demand::expected(habit, machine),
            Demand {
                memory_bytes: 400,
                cores: 2.0
            }
        );
    }
}
