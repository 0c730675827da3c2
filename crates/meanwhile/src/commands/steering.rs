//! `mw queue`, `mw start`, `mw pause`, `mw unpause`, `mw signal` and `mw limit`.

use mw_client::print::{self, Outcome};
use mw_protocol::request::{Action, ListQueues, SetQueue, Steer};
use mw_protocol::{JobRef, LimitChange, RequestId};
use mw_text::phrases;
use mw_tui::listing;

use super::App;
use crate::cli;

/// With a name the JSON is that queue, and otherwise a list.
pub fn queue(
    app: &mut App,
    cli::Queue {
        name,
        slots,
        pause,
        unpause,
    }: cli::Queue,
) -> Outcome {
    let paused = (pause || unpause).then_some(pause);
    let queues = match name.clone() {
        Some(name) if slots.is_some() || paused.is_some() => vec![app.client.call(&SetQueue {
            name,
            slots,
            paused,
        })?],
        name => app.client.call(&ListQueues { name })?,
    };
    match queues.first().filter(|_| name.is_some()) {
        Some(only) => app.present(only, |_| listing::print_queues(&queues)),
        None => app.present(&queues, |queues| listing::print_queues(queues)),
    }
}

pub fn steer(app: &mut App, jobs: Vec<JobRef>, action: Action) -> Outcome {
    let is_a_signal = matches!(action, Action::Signal(_));
    let jobs = app.client.call(&Steer {
        request_id: RequestId::fresh(),
        jobs,
        action,
    })?;
    app.present(&jobs, |jobs| {
        for job in jobs {
            if is_a_signal {
                print::note(format_args!("The signal was sent to {}.", job.label()));
            } else {
                print::outcome(job)?;
                print::caveats(job);
            }
        }
        Ok(())
    })
}

pub fn limit(app: &mut App, job: JobRef, change: LimitChange) -> Outcome {
    let steer = Steer {
        request_id: RequestId::fresh(),
        jobs: vec![job],
        action: Action::Limit(change),
    };
    let job = app.client.call(&steer)?.swap_remove(0);
    app.present(&job, |job| {
        print::line(format_args!(
            "{} {}",
            print::mark(job.state),
            phrases::time_limit(job)
        ))
    })
}
