//! Waiting for a job's port or HTTP answer.

use std::time::Duration;

use mw_protocol::{Condition, Context, Error, Result};
use mw_store::Record;
use parking_lot::Mutex;

use super::http::Target;
use crate::runner::Runner;
use crate::waiting::in_bulk;

/// The kernel does not announce a new listener, so it is looked for, less and less often.
const FIRST_LOOK: Duration = Duration::from_millis(5);
const LAST_LOOK: Duration = Duration::from_millis(500);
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
    }
}

/// Returns once the run itself listens on the port, and gives a good answer there if there is a `target`.
pub async fn until_served(
    runner: &dyn Runner,
    record: &Record,
    port: u16,
    target: Option<&Target>,
    finding: &Finding,
) -> Result<()> {
    let mut pause = FIRST_LOOK;
    loop {
        let all = runner
            .listeners_around(record)
            .await
            .cannot("list the listening ports")?;
        for listener in runner.own_listeners(record, all.on(port)).await.iter() {
            let Some(target) = target else { return Ok(()) };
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
        tokio::time::sleep(pause).await;
        pause = (pause + pause / 4).min(LAST_LOOK);
    }
}
