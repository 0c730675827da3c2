//! How much the daemon logs.

use mw_protocol::{Error, Result, words};
use tracing::Level;

/// How much `MW_LOG` asks to be logged.
pub fn log_level() -> Result<Level> {
    let Some(given) = std::env::var_os("MW_LOG").filter(|given| !given.is_empty()) else {
        return Ok(Level::INFO);
    };
    let given = given.to_string_lossy();
    given.parse().map_err(|_| {
        Error::invalid(format!(
            "MW_LOG is {}, which is not a log level",
            words::quoted(&given)
        ))
        .hint("the levels are error, warn, info and debug")
    })
}
