//! Waiting for a job's port or HTTP answer.

use std::time::Duration;

use mw_keeper::containers::names_an_engine;
use mw_protocol::{Condition, Context, Error, Result};
use mw_store::Record;
use parking_lot::Mutex;

use super::http::Target;
use super::pace::{Look, Pace};
use crate::runner::Runner;
use crate::waiting::in_bulk;

/// A dev server may compile a page before it answers the first request.
const HTTP_TIMEOUT: Duration = Duration::from_secs(30);

/// What a wait has learnt on its way, such as the last thing that a URL answered.
pub type Finding = Mutex<Option<String>>;

/// Refuses a bad pattern. A short one can take a fifth of a second to compile.
pub async fn check_pattern(pattern: &str) -> Result<()> {
    let pattern = pattern.to_owned();
    in_bulk(move || mw_text::pattern(&pattern).map(drop)).await
}

/// Refuses a condition that could never hold.
pub async fn check_condition(condition: &Condition) -> Result<()> {
    match condition {
        Condition::Line(pattern) => check_pattern(pattern).await,
        Condition::Port(0) => Err(Error::invalid("a port must lie between 1 and 65535")),
        Condition::Port(_) => Ok(()),
        Condition::Http(url) => Target::parse(url).map(drop),
        Condition::Command(line) if line.trim().is_empty() => {
            Err(Error::invalid("the ready command is empty"))
        }
        Condition::Command(_) => Ok(()),
    }
}

/// The port that a condition is about.
pub fn port_of(condition: &Condition) -> Option<u16> {
    match condition {
        Condition::Line(_) | Condition::Command(_) => None,
        Condition::Port(port) => Some(*port),
        Condition::Http(url) => Target::parse(url).ok().map(|target| target.port),
    }
}

/// Returns once the run listens on the condition's port, and gives a good answer there if the condition has a URL.
pub async fn until_served(
    runner: &dyn Runner,
    record: &Record,
    condition: &Condition,
    pace: &Pace,
    finding: &Finding,
) -> Result<()> {
    let target = match condition {
        Condition::Http(url) => Some(Target::parse(url)?),
        _ => None,
    };
    let port = port_of(condition).ok_or_else(|| Error::invalid("the condition has no port"))?;
    loop {
        let all = runner
            .listeners_around(record)
            .await
            .cannot("list the listening ports")?;
        let mut own = runner.own_listeners(record, all.on(port)).await;
        if own.is_empty() && !all.on(port).is_empty() && is_published(runner, record, port).await {
            own = all.on(port);
        }
        for listener in own.iter() {
            let Some(target) = &target else { return Ok(()) };
            let status = async {
                let connected = runner.connect(record, listener.reachable_at()).await;
                target
                    .get(connected.map_err(|error| Error::failed(error.to_string()))?)
                    .await
            };
            *finding.lock() = Some(match tokio::time::timeout(HTTP_TIMEOUT, status).await {
                Ok(Ok(200..400)) => return Ok(()),
                Ok(Ok(status)) => format!("the last HTTP status was {status}"),
                Ok(Err(error)) => format!("the last request failed: {error}"),
                Err(_) => "the last request got no answer".to_owned(),
            });
        }
        pace.pause(if own.is_empty() {
            Look::Listeners
        } else {
            Look::Request
        })
        .await;
    }
}

/// Whether a container engine listens on this port for the job. The port was free when the job got it.
async fn is_published(runner: &dyn Runner, record: &Record, port: u16) -> bool {
    if record.job().and_then(|job| job.port) != Some(port) {
        return false;
    }
    let processes = runner.usage(record).await.map(|usage| usage.processes);
    names_an_engine(record.work.command())
        || processes
            .iter()
            .flatten()
            .any(|process| names_an_engine(&process.command))
}
