//! How many turns the notices may start in an hour.

use mw_config::Settings;
use mw_protocol::request::Deadline;
use mw_protocol::{ConversationId, Result};
use mw_store::{Budget, Store};
use mw_text::phrases;

/// Two of each hour's wake turns are kept for jobs that finish. Watched lines and messages cannot use them.
const KEPT_FOR_ENDS: u32 = 2;

/// A budget that is used up.
pub struct Spent {
    /// The setting that it comes from.
    pub key: &'static str,
    pub returns: Deadline,
}

/// The budget that keeps a notice from starting a turn now. Of two, the one that returns later.
pub fn spent(
    settings: &Settings,
    store: &Store,
    conversation: ConversationId,
    is_for_lines: bool,
) -> Result<Option<Spent>> {
    let config = &settings.config()?.jobs;
    let own =
        config
            .max_wakes_per_hour
            .saturating_sub(if is_for_lines { KEPT_FOR_ENDS } else { 0 });
    let mut latest: Option<Spent> = None;
    for (key, by, most) in [
        ("jobs.max_wakes_per_hour", Some(conversation), own),
        (
            "jobs.max_wakes_per_hour_daemon",
            None,
            config.max_wakes_per_hour_daemon,
        ),
    ] {
        let returns = store.read(|db| db.budget_returns(Budget::Wakes, by, most))?;
        let is_later = match (returns, latest.as_ref().map(|spent| spent.returns)) {
            (Deadline::Now, _) | (_, Some(Deadline::Never)) => false,
            (Deadline::At(this), Some(Deadline::At(other))) => this > other,
            _ => true,
        };
        if is_later {
            latest = Some(Spent { key, returns });
        }
    }
    Ok(latest)
}

impl Spent {
    /// Such as ` until 14:05:00`, or nothing if it never returns.
    pub fn until(&self) -> String {
        match self.returns {
            Deadline::At(at) => format!(" until {}", phrases::local_time(at)),
            Deadline::Now | Deadline::Never => String::new(),
        }
    }

    /// What a model is told, which would otherwise end its turn and count on a wake.
    pub fn warning(&self) -> String {
        format!(
            "The budget of wake turns is spent, so no notice will wake you{}. If you need a job's result, call job_wait instead of ending your turn.",
            self.until()
        )
    }
}
