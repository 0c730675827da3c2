//! A job's life as a pure state machine: events in, the next action on its process tree out.

use std::time::{Duration, Instant};

use mw_protocol::{Exit, Kind, RestartPolicy, State, StoppedBy};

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
    /// A stop has begun with its errands, and sends no signal until those are done.
    Preparing,
    Settling {
        since: Instant,
        until: Instant,
    },
    Terminating {
        until: Instant,
        is_last_wave: bool,
    },
    Killing {
        again: Instant,
        until: Instant,
    },
    /// The restart policy will run the command again.
    BetweenRuns {
        until: Instant,
    },
    Over,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    CommandEnded(Exit),
    Stop {
        by: StoppedBy,
        now: bool,
    },
    /// A stop with a grace period, that has errands to run first.
    PrepareToStop(StoppedBy),
    /// Those errands are done.
    Prepared,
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
    RunErrands,
    RunAgain,
}

pub struct Life {
    kind: Kind,
    grace: Duration,
    phase: Phase,
    /// What the job will be recorded as, once its tree is empty.
    outcome: State,
    /// A service that is to be restarted ends with a failed command, and not only with its last process.
    ends_with_a_failure: bool,
    was_asked_to_stop: bool,
}

impl Life {
    pub fn new(kind: Kind, grace: Duration) -> Self {
        Self {
            kind,
            grace,
            phase: Phase::Running,
            outcome: State::Unknown,
            ends_with_a_failure: false,
            was_asked_to_stop: false,
        }
    }

    /// The same for a command that has this restart policy.
    pub fn restarting(self, policy: RestartPolicy) -> Self {
        Self {
            ends_with_a_failure: policy != RestartPolicy::Never,
            ..self
        }
    }

    /// How the command ended, if the job is over and nobody has asked for that.
    pub fn own_exit(&self) -> Option<Exit> {
        match self.outcome()? {
            State::Exited(exit) if !self.was_asked_to_stop => Some(exit),
            _ => None,
        }
    }

    /// Whether someone has asked for a stop, even if the command's own end came first.
    pub fn was_asked_to_stop(&self) -> bool {
        self.was_asked_to_stop
    }

    /// Goes back to killing, for what the last errands have left. The outcome stays.
    pub fn kill_again(&mut self, now: Instant) {
        self.phase = Phase::Killing {
            again: now,
            until: now + GIVE_UP,
        };
    }

    /// Takes the end back, and runs the command again at this time.
    pub fn run_again_at(&mut self, until: Instant) {
        self.phase = Phase::BetweenRuns { until };
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Action {
        use Phase::{BetweenRuns, Killing, Over, Preparing, Running, Settling, Terminating};
        let terminating = Terminating {
            until: now + self.grace,
            is_last_wave: false,
        };
        let killing = |until| Killing {
            again: now + KILL_AGAIN,
            until,
        };

        self.was_asked_to_stop |= matches!(event, Event::Stop { .. } | Event::PrepareToStop(_));
        // A stop that cuts the draining short must not pass for the command's own end.
        if matches!((self.phase, event), (Settling { since, until }, Event::Stop { .. }) if until > since + SETTLE)
        {
            self.phase = Running;
        }
        let (phase, action) = match (self.phase, event) {
            (BetweenRuns { .. }, Event::Stop { by, .. }) => {
                self.outcome = State::Stopped(by);
                (Over, Action::None)
            }
            (BetweenRuns { .. }, Event::Alarm | Event::AlarmTooSoon) => (Running, Action::RunAgain),
            (Preparing, Event::Prepared) => (terminating, Action::Terminate),
            (Preparing, Event::Stop { now: true, .. }) => (killing(now + GIVE_UP), Action::Kill),
            (same @ (BetweenRuns { .. } | Preparing), _) => (same, Action::None),
            (Over, _) | (_, Event::TreeEmpty) => (Over, Action::None),

            (Running, Event::PrepareToStop(by)) => {
                self.outcome = State::Stopped(by);
                (Preparing, Action::RunErrands)
            }
            (Running, Event::CommandEnded(exit)) => {
                self.outcome = State::Exited(exit);
                if self.kind == Kind::Job || (self.ends_with_a_failure && exit != Exit::Code(0)) {
                    let until = now + SETTLE;
                    (Settling { since: now, until }, Action::None)
                } else {
                    (Running, Action::None)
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
            (
                same,
                Event::CommandEnded(_)
                | Event::Stop { .. }
                | Event::PrepareToStop(_)
                | Event::Prepared
                | Event::OnlyHelpersLeft,
            ) => (same, Action::None),
        };
        self.phase = phase;
        action
    }

    /// Whether nothing has begun to end the job.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether it is between two runs of the command.
    pub fn is_between_runs(&self) -> bool {
        matches!(self.phase, Phase::BetweenRuns { .. })
    }

    pub fn alarm(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running | Phase::Preparing | Phase::Over => None,
            Phase::BetweenRuns { until }
            | Phase::Settling { until, .. }
            | Phase::Terminating { until, .. } => Some(until),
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
    fn a_stop_sends_no_signal_until_its_errands_are_done() {
        use Action::{Kill, RunErrands, Terminate};
        let (begin, stopped) = (
            Event::PrepareToStop(StoppedBy::User),
            Some(State::Stopped(StoppedBy::User)),
        );
        let play = |events| play(Kind::Service, events);
        let (undone, done, hurried) = (
            [begin, EXIT_0, TreeEmpty, STOP],
            [begin, Event::Prepared, TreeEmpty],
            [begin, STOP_NOW, TreeEmpty],
        );
        assert_eq!(play(&undone), (vec![RunErrands], None));
        assert_eq!(play(&done), (vec![RunErrands, Terminate], stopped));
        assert_eq!(play(&hurried), (vec![RunErrands, Kill], stopped));
    }

    #[test]
    fn only_an_end_that_nobody_asked_for_can_be_taken_back() {
        let (now, failure) = (Instant::now(), Exit::Code(1));
        let after = |events: &[Event]| {
            let mut life =
                Life::new(Kind::Service, Duration::ZERO).restarting(RestartPolicy::Always);
            let actions: Vec<Action> = events.iter().map(|&event| life.step(event, now)).collect();
            (life, actions)
        };
        assert_eq!(
            after(&[CommandEnded(failure), STOP, TreeEmpty])
                .0
                .own_exit(),
            None
        );

        let (mut life, actions) = after(&[CommandEnded(failure), Alarm, TreeEmpty]);
        assert_eq!(
            (actions[1], life.own_exit()),
            (Action::Sweep, Some(failure))
        );
        life.run_again_at(now);
        assert_eq!(
            (life.step(TreeEmpty, now), life.outcome()),
            (Action::None, None)
        );
        assert_eq!(life.step(Alarm, now), Action::RunAgain);
        life.run_again_at(now);
        life.step(STOP, now);
        assert_eq!(life.outcome(), Some(State::Stopped(StoppedBy::User)));
    }

    #[test]
    fn draining_has_an_end() {
        let events: Vec<Event> = [EXIT_0].into_iter().chain([AlarmTooSoon; 60]).collect();
        assert_eq!(play(Kind::Job, &events).0[0], Action::Sweep);
    }
}
