//! `mw restart`.

use mw_client::caller;
use mw_client::print::{self, Failure, Outcome};
use mw_protocol::request::{Deadline, ListLost, Restart, RestartAfresh, Started, Verdict, Wait};
use mw_protocol::{JobRef, RequestId, Result};

use super::{App, run};
use crate::cli;

/// Several jobs are restarted one after another, each once the last is ready. One that fails does not hold up the rest.
pub fn restart(app: &mut App, options: cli::Restart) -> Outcome<u8> {
    if let [only] = &options.ids[..] {
        let started = request(app, only.clone(), options.fresh_env)?;
        return run::hand_back(app, started);
    }
    let mut jobs = options.ids;
    if options.lost {
        jobs = app
            .client
            .call(&ListLost {})?
            .into_iter()
            .map(JobRef::from)
            .collect();
        if jobs.is_empty() {
            print::note("No service was lost.");
        }
    } else {
        // An unknown name must fail before anything is stopped.
        let look = Wait {
            jobs,
            until: None,
            any: false,
            deadline: Deadline::Now,
        };
        jobs = app
            .client
            .call(&look)?
            .jobs
            .iter()
            .map(|job| job.id.into())
            .collect();
    }
    let (mut restarted, mut status) = (Vec::new(), 0);
    for job in jobs {
        let outcome = request(app, job, options.fresh_env)
            .map_err(Failure::from)
            .and_then(|mut started| {
                let verdict = run::await_ready(app, &mut started)?;
                match started.job.started_at {
                    _ if app.json => {}
                    Some(_) => run::announce(app, &started, verdict)?,
                    None => drop(run::announce_unstarted(app, &started)?),
                }
                restarted.push(started.job);
                Ok(verdict)
            });
        match outcome {
            Ok(verdict) => status |= u8::from(verdict != Verdict::Met),
            Err(Failure::Error(error)) => {
                print::error(&error);
                status = 1;
            }
            Err(closed @ Failure::ClosedPipe) => return Err(closed),
        }
    }
    app.present(&restarted, |_| Ok(()))?;
    Ok(status)
}

fn request(app: &mut App, job: JobRef, is_fresh: bool) -> Result<Started> {
    let restart = Restart {
        request_id: RequestId::fresh(),
        job,
    };
    let started = if is_fresh {
        let process_env = caller::process_env(None)?;
        app.client.call(&RestartAfresh {
            restart,
            process_env,
        })
    } else {
        app.client.call(&restart)
    }?;
    run::after_the_start(app, &started);
    Ok(started)
}
