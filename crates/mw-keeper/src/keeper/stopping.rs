//! The part of a stop that is not signals: the job's stop command, and its containers.

use std::time::{Duration, Instant};

use mw_protocol::StoppedBy;

use super::Keeper;
use crate::MARK_VARIABLE;
use crate::containers::{Containers, PODMAN_MONITOR, Pass};
use crate::errands::{Errand, Invocation};
use crate::life::Event;

/// What a stop command gets on top of the grace period.
const STOP_COMMAND_TIME: Duration = Duration::from_secs(30);

impl Keeper {
    /// Begins a stop, or hurries one. `now` skips the grace period.
    pub(super) fn stop(&mut self, by: StoppedBy, now: bool, reason: Option<String>) {
        self.begin_to_stop(by, now, reason);
        // Only after the signals, or a paused shell would go on to its next command.
        self.end_the_pause();
    }

    fn begin_to_stop(&mut self, by: StoppedBy, now: bool, reason: Option<String>) {
        if self.life.is_running() || self.life.is_between_runs() {
            self.stop_reason = reason;
        }
        if !self.life.is_running() {
            return self.step(Event::Stop { by, now });
        }
        // What runs in a sandbox must not choose what the keeper runs outside.
        if self.launch.brief.is_none() {
            self.containers = Containers::among(&self.tree.working(), self.identity);
        }
        if !now {
            self.plan_errands(Pass::Graceful(self.launch.grace.duration()));
        }
        self.step(if self.errands.is_idle() {
            Event::Stop { by, now }
        } else {
            Event::PrepareToStop(by)
        });
    }

    /// Ends what the command has left running. That includes podman's containers, which podman must be told afterwards.
    pub(super) fn sweep(&mut self) {
        if self.launch.brief.is_none() {
            let mut monitors = self.tree.working();
            monitors.retain(|stat| stat.comm == PODMAN_MONITOR);
            self.swept_containers = Containers::among(&monitors, self.identity);
        }
        self.tree.sweep();
    }

    /// Once the job's processes are gone, none of them can start another container.
    pub(super) fn run_last_errands(&mut self) {
        let was_stopped = self.life.was_asked_to_stop();
        self.errands.add(self.swept_containers.errands(Pass::Final));
        self.plan_errands(if was_stopped { Pass::Final } else { Pass::Look });
        self.notes.extend(self.containers.doubts(was_stopped));
        if self.errands.is_idle() {
            return;
        }
        self.tree.cease();
        self.run_next_errand();
        while !self.errands.is_idle() {
            self.take_a_turn();
        }
        self.life.kill_again(Instant::now());
        while self.life.outcome().is_none() {
            self.take_a_turn();
        }
    }

    /// A container that has outlived a failed attempt would hold the next one's name and port.
    pub(super) fn clear_containers(&mut self) {
        self.containers.add_recorded(&self.launch, self.identity);
        self.errands.add(self.containers.errands(Pass::Final));
        self.tree.cease();
        self.run_next_errand();
    }

    pub(super) fn run_next_errand(&mut self) {
        self.errands.run_next(&self.command.their_side);
        if self.errands.is_idle() {
            self.step(Event::Prepared);
        }
    }

    fn plan_errands(&mut self, pass: Pass) {
        if pass != Pass::Look && !std::mem::replace(&mut self.has_run_stop_command, true) {
            self.errands.add(self.stop_command());
        }
        self.containers.add_recorded(&self.launch, self.identity);
        self.errands.add(self.containers.errands(pass));
    }

    fn stop_command(&self) -> Option<Errand> {
        let (argv, process_env) = (self.launch.stop_command.clone()?, &self.launch.process_env);
        let mark = (MARK_VARIABLE.into(), self.identity.to_string().into());
        Some(Errand {
            invocation: Invocation {
                argv,
                cwd: process_env.cwd.clone(),
                env: process_env.env.clone().into_iter().chain([mark]).collect(),
            },
            time_limit: self.launch.grace.duration() + STOP_COMMAND_TIME,
            is_logged: true,
            on_failure: Some(Box::new(|how| {
                format!(
                    "its stop command {how}, so whatever that command should have stopped may still run"
                )
            })),
        })
    }
}
