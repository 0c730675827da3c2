//! Waiting until any URL answers.
//!
//! `mw` is linked statically, and so could not look up every host as the system does. It hands this wait to the daemon's program.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use mw_client::print::Outcome;
use mw_client::{caller, launcher};
use mw_model::UrlProbe;
use mw_protocol::{Error, HumanDuration};

use super::{Pace, Waited};

/// The first argument that makes `mwd` wait for a URL.
pub const ARGUMENT: &str = "--wait-for-url";

/// A dev server may compile a page before it answers the first request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Even past its timeout, a wait gets the time for one request.
const ONE_REQUEST: Duration = Duration::from_secs(1);

/// Replaces this process with one that waits. It returns only if that fails.
pub fn hand_over(url: &str, timeout: Option<HumanDuration>, as_json: bool) -> Error {
    let timeout = timeout
        .map(|timeout| timeout.to_string())
        .unwrap_or_default();
    match launcher::sibling("mwd") {
        Ok(program) => {
            let arguments = [
                ARGUMENT,
                url,
                &timeout,
                if as_json { "json" } else { "text" },
            ];
            Error::because(
                "run mwd",
                std::process::Command::new(program).args(arguments).exec(),
            )
        }
        Err(error) => error,
    }
}

/// Carries out the wait that [`hand_over`] has described.
pub fn serve(arguments: &[String]) -> Outcome<u8> {
    let [url, timeout, format] = arguments else {
        return Err(Error::invalid("this command is internal; use `mw wait --http`").into());
    };
    let probe = UrlProbe::new(url, &caller::process_env(None)?)?;
    let longest = Duration::from_millis(if probe.is_local() { 500 } else { 10_000 });
    let pace = Pace::new(timeout.parse().ok().map(HumanDuration::from_now), longest);
    let waited = loop {
        let last = match probe.status(pace.time_left().clamp(ONE_REQUEST, REQUEST_TIMEOUT)) {
            Ok(status @ 200..400) => {
                break Waited {
                    event: "answered",
                    summary: format!("HTTP {status} from {probe}"),
                };
            }
            Ok(status) => format!("the last HTTP status was {status}"),
            Err(error) => format!("the last request failed: {error}"),
        };
        if !pace.pause() {
            break Waited::timed_out(&format!("2xx or 3xx from {probe}; {last}"));
        }
    };
    waited.report(format == "json")
}
