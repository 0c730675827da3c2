//! A job's life as a pure state machine: events in, the next action on its process tree out.

use std::time::{Duration, Instant};

use mw_protocol::{Exit, Kind, State, StoppedBy};

/// How long leftovers may go on after the command. It lets a fresh fork become the program that it was forked for.
pub const SETTLE: Duration = Duration::from_millis(100);
/// How long those may go on that are still working through the command's output, as in `cmd > >(sort)`.
const MAX_DRAIN: Duration = Duration::from_secs(60);
/// `SIGKILL` is repeated, since a process may fork between being listed and being killed.
const KILL_AGAIN: Duration = Duration::from_millis(50);
/// After this, what still ignores `SIGKILL` is stuck in the kernel.
const GIVE_UP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Running,
    Settling { since: Instant, until: Instant },
    Terminating { until: Instant, is_last_wave: bool },
    Killing { again: Instant, until: Instant },
    Over,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    CommandEnded(Exit),
    Stop {
        by: StoppedBy,
        now: bool,
    },
    /// [`Life::alarm`] has passed.
    Alarm,
    /// It has passed, but some process has a claim to more time: it is still draining, or has not had its signal.
    AlarmTooSoon,
    /// All that is left of a service is shared helpers.
    OnlyHelpersLeft,
    /// No process is left that should and can be ended.
    TreeEmpty,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    None,
    /// Note what the command left running, spare the shared helpers, and terminate the rest.
    Sweep,
    Terminate,
    /// Kill the processes that have had their grace period, and begin that of the others.
    SecondWave,
    Kill,
}

pub struct Life {
    kind: Kind,
    grace: Duration,
    phase: Phase,
    /// What the job will be recorded as, once its tree is empty.
    outcome: State,
}

impl Life {
    pub fn new(kind: Kind, grace: Duration) -> Self {
        Self {
            kind,
            grace,
            phase: Phase::Running,
            outcome: State::Unknown,
        }
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Action {
        use Phase::{Killing, Over, Running, Settling, Terminating};
        let terminating = Terminating {
            until: now + self.grace,
            is_last_wave: false,
        };
        let killing = |until| Killing {
            again: now + KILL_AGAIN,
            until,
        };

        // A stop that cuts the draining short must not pass for the command's own end.
        if matches!((self.phase, event), (Settling { since, until }, Event::Stop { .. }) if until > since + SETTLE)
        {
            self.phase = Running;
        }
        let (phase, action) = match (self.phase, event) {
            (Over, _) | (_, Event::TreeEmpty) => (Over, Action::None),

            (Running, Event::CommandEnded(exit)) => {
                self.outcome = State::Exited(exit);
                match self.kind {
                    Kind::Job => (
                        Settling {
                            since: now,
                            until: now + SETTLE,
                        },
                        Action::None,
                    ),
                    Kind::Service => (Running, Action::None),
                }
            }
            (Running, Event::Stop { by, now: at_once }) => {
                self.outcome = State::Stopped(by);
                if at_once {
                    (killing(now + GIVE_UP), Action::Kill)
                } else {
                    (terminating, Action::Terminate)
                }
            }
            (Running, Event::OnlyHelpersLeft) => (terminating, Action::Sweep),
            (Running, Event::Alarm | Event::AlarmTooSoon) => (Running, Action::None),
            // From here on the outcome is settled. A stop can only hurry things.
            (Settling { since, .. }, Event::AlarmTooSoon) if now < since + MAX_DRAIN => {
                let until = now + SETTLE.max((now - since) / 10);
                (Settling { since, until }, Action::None)
            }
            (Settling { .. }, Event::Stop { now: true, .. }) => (
                Terminating {
                    until: now,
                    is_last_wave: true,
                },
                Action::Sweep,
            ),
            (Settling { .. }, Event::Alarm | Event::AlarmTooSoon | Event::Stop { .. }) => {
                (terminating, Action::Sweep)
            }
            (
                Terminating {
                    is_last_wave: false,
                    ..
                },
                Event::AlarmTooSoon,
            ) => (
                Terminating {
                    until: now + self.grace,
                    is_last_wave: true,
                },
                Action::SecondWave,
            ),
            (
                Terminating { .. },
                Event::Alarm | Event::AlarmTooSoon | Event::Stop { now: true, .. },
            ) => (killing(now + GIVE_UP), Action::Kill),
            (Killing { until, .. }, Event::Alarm | Event::AlarmTooSoon) if now >= until => {
                (Over, Action::None)
            }
            (Killing { until, .. }, Event::Alarm | Event::AlarmTooSoon) => {
                (killing(until), Action::Kill)
            }
            (same, Event::CommandEnded(_) | Event::Stop { .. } | Event::OnlyHelpersLeft) => {
                (same, Action::None)
            }
        };
        self.phase = phase;
        action
    }

    /// Whether nothing has begun to end the job.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn alarm(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running | Phase::Over => None,
            Phase::Settling { until, .. } | Phase::Terminating { until, .. } => Some(until),
            Phase::Killing { again, .. } => Some(again),
        }
    }

    /// How the job ended, once it has.
    pub fn outcome(&self) -> Option<State> {
        (self.phase == Phase::Over).then_some(self.outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Alarm, AlarmTooSoon, CommandEnded, OnlyHelpersLeft, TreeEmpty};
    use super::*;

    const EXIT_0: Event = CommandEnded(Exit::Code(0));
    const STOP: Event = Event::Stop {
        by: StoppedBy::User,
        now: false,
    };
    const STOP_NOW: Event = Event::Stop {
        by: StoppedBy::Agent,
        now: true,
    };

    fn play(kind: Kind, events: &[Event]) -> (Vec<Action>, Option<State>) {
        let mut life = Life::new(kind, Duration::from_secs(3));
        let mut now = Instant::now();
        let mut actions = Vec::new();
        for &event in events {
            if let Alarm | AlarmTooSoon = event {
                now = life.alarm().unwrap();
            }
            actions.push(life.step(event, now));
        }
        actions.retain(|action| *action != Action::None);
        (actions, life.outcome())
    }

    #[test]
    fn the_first_cause_of_an_end_is_the_outcome() {
        use Action::{Kill, SecondWave, Sweep, Terminate};
        let (exited, stopped) = (
            Some(State::Exited(Exit::Code(0))),
            Some(State::Stopped(StoppedBy::User)),
        );
        for (kind, events, actions, outcome) in [
            (Kind::Job, &[EXIT_0, TreeEmpty][..], &[][..], exited),
            (
                Kind::Job,
                &[EXIT_0, Alarm, Alarm, TreeEmpty],
                &[Sweep, Kill],
                exited,
            ),
            (Kind::Job, &[EXIT_0, STOP, TreeEmpty], &[Sweep], exited),
            (Kind::Job, &[STOP, EXIT_0, TreeEmpty], &[Terminate], stopped),
            (
                Kind::Job,
                &[STOP, STOP, STOP_NOW, TreeEmpty],
                &[Terminate, Kill],
                stopped,
            ),
            (
                Kind::Job,
                &[EXIT_0, AlarmTooSoon, AlarmTooSoon, TreeEmpty],
                &[],
                exited,
            ),
            (
                Kind::Job,
                &[STOP, AlarmTooSoon, AlarmTooSoon, TreeEmpty],
                &[Terminate, SecondWave, Kill],
                stopped,
            ),
            (
                Kind::Service,
                &[EXIT_0, OnlyHelpersLeft, TreeEmpty],
                &[Sweep],
                exited,
            ),
            (
                Kind::Job,
                &[EXIT_0, AlarmTooSoon, STOP, TreeEmpty],
                &[Terminate],
                stopped,
            ),
            (Kind::Service, &[EXIT_0], &[], None),
            (Kind::Service, &[EXIT_0, TreeEmpty], &[], exited),
            (
                Kind::Service,
                &[EXIT_0, STOP, TreeEmpty],
                &[Terminate],
                stopped,
            ),
        ] {
            assert_eq!(
                play(kind, events),
                (actions.to_vec(), outcome),
                "{kind:?} {events:?}"
            );
        }
    }

    #[test]
    fn a_process_that_cannot_die_does_not_hold_the_job_for_ever() {
        let events: Vec<Event> = [STOP_NOW].into_iter().chain([Alarm; 200]).collect();
        assert_eq!(
            play(Kind::Job, &events).1,
            Some(State::Stopped(StoppedBy::Agent))
        );
    }

    #[test]
    fn draining_has_an_end() {
        let events: Vec<Event> = [EXIT_0].into_iter().chain([AlarmTooSoon; 60]).collect();
        assert_eq!(play(Kind::Job, &events).0[0], Action::Sweep);
    }
}
