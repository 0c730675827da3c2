//! How a batch job has ended, from what Slurm says and what its keeper has written. Pure decisions.

use jiff::Timestamp;
use mw_keeper::journal::Ending;
use mw_protocol::{Exit, State, StoppedBy};

use super::super::courier::made_here;
use crate::runner::Stopping;

/// None while it is too early to say. `state` is Slurm's, and none if that has forgotten the job or does not answer.
pub fn of(
    state: Option<&str>,
    is_over: bool,
    written: Option<Ending>,
    ours: Option<Stopping>,
) -> Option<Ending> {
    // A higher code may stand for a signal, which Slurm may have sent.
    if written
        .as_ref()
        .is_some_and(|end| matches!(end.state, State::Exited(Exit::Code(..128))))
        && state != Some("OUT_OF_MEMORY")
    {
        return written;
    }
    if !is_over {
        return None;
    }
    let stopped = |by, reason: &str| (State::Stopped(by), Some(reason.to_owned()));
    let (cause, stop_reason) = match (state, ours) {
        (Some("TIMEOUT" | "DEADLINE"), _) => {
            stopped(StoppedBy::TimeLimit, "it reached its time limit in Slurm")
        }
        (Some("OUT_OF_MEMORY"), _) => stopped(
            StoppedBy::MemoryLimit,
            "it needed more memory than Slurm had given it",
        ),
        (Some("PREEMPTED"), _) => stopped(StoppedBy::Daemon, "Slurm pre-empted it for another job"),
        (Some("NODE_FAIL" | "BOOT_FAIL"), _) => {
            return Some(made_here(
                State::Unknown,
                "its node failed, says Slurm".to_owned(),
            ));
        }
        (_, Some(Stopping { by, reason, .. })) => (State::Stopped(by), reason),
        (Some("CANCELLED"), None) => stopped(
            StoppedBy::User,
            "someone cancelled it in Slurm, as with scancel",
        ),
        (_, None) if written.as_ref()?.state == State::Stopped(StoppedBy::Daemon) => stopped(
            StoppedBy::Daemon,
            "its keeper was told to end, and Slurm does not say why",
        ),
        (_, None) => return written,
    };
    Some(Ending {
        state: cause,
        stop_reason,
        ..written.unwrap_or_else(|| Ending::new(Timestamp::now(), cause))
    })
}

/// The end of a batch job that is over, and whose keeper has written none. `last_words` are those of the batch script.
pub fn without_an_end(state: Option<&str>, last_words: String) -> Ending {
    let slurm = state.map_or("Slurm no longer knows it".to_owned(), |state| {
        format!("Slurm says {state}")
    });
    let mut ending = made_here(
        State::Unknown,
        format!(
            "{slurm}, and its keeper has left no result. The nodes must see meanwhile's programs and slurm.directory"
        ),
    );
    ending.notes.extend(
        (!last_words.is_empty()).then(|| format!("the batch script printed: {last_words}")),
    );
    ending
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_end_is_named() {
        let (code, terminated) = (
            |code| Some(State::Exited(Exit::Code(code))),
            Some(State::Stopped(StoppedBy::Daemon)),
        );
        for (slurm, is_over, written, expected) in [
            (Some("RUNNING"), false, None, None),
            (Some("COMPLETING"), false, code(3), Some("exited 3")),
            (None, false, code(0), Some("exited 0")),
            (Some("COMPLETING"), false, code(137), None),
            (Some("COMPLETED"), true, code(137), Some("exited 137")),
            (
                Some("OUT_OF_MEMORY"),
                true,
                code(137),
                Some("more memory than Slurm"),
            ),
            (
                Some("OUT_OF_MEMORY"),
                true,
                None,
                Some("stopped by memory limit"),
            ),
            (
                Some("TIMEOUT"),
                true,
                terminated,
                Some("stopped by time limit"),
            ),
            (Some("PREEMPTED"), true, terminated, Some("pre-empted")),
            (Some("CANCELLED"), true, code(143), Some("scancel")),
            (Some("NODE_FAIL"), true, None, Some("node failed")),
            (None, true, terminated, Some("does not say why")),
            (Some("FAILED"), true, None, None),
        ] {
            let ending = of(
                slurm,
                is_over,
                written.map(|state| Ending::new(Timestamp::UNIX_EPOCH, state)),
                None,
            );
            let told =
                ending.map(|end| format!("{} {:?} {:?}", end.state, end.stop_reason, end.notes));
            assert!(
                told.is_some() == expected.is_some()
                    && told.iter().all(|told| told.contains(expected.unwrap())),
                "{slurm:?} {written:?}: {told:?}"
            );
        }
    }
}
