//! Keeping the machine from going to sleep for idleness while a job runs.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mw_config::Settings;
use mw_store::{Record, Role, RunState};

use crate::table::JobTable;
use crate::waiting::off_thread;

/// No machine falls asleep this soon, so a quick job needs no inhibitor, and a queue of them only one.
const DELAY: Duration = Duration::from_secs(1);

/// Holds an inhibitor of logind whenever it is due, for as long as the daemon runs.
pub async fn keep(settings: Settings, table: Arc<JobTable>) {
    let mut changes = table.changes();
    let is_due = || {
        !table.unfinished_jobs(is_at_work).is_empty() && settings.last_good_config().jobs.keep_awake
    };
    loop {
        while !is_due() {
            if changes.changed().await.is_err() {
                return;
            }
        }
        tokio::time::sleep(DELAY).await;
        // Without logind this fails, or ends at once. It is tried again after the next time without jobs.
        let holder = if is_due() {
            off_thread(inhibit).await
        } else {
            None
        };
        while is_due() && changes.changed().await.is_ok() {
            tokio::time::sleep(DELAY).await;
        }
        if let Some(mut holder) = holder {
            // This closes its input, and reaps it.
            let _ = off_thread(move || holder.wait()).await;
        }
    }
}

fn is_at_work(record: &Record) -> bool {
    let is_running = matches!(record.run.state, RunState::Starting | RunState::Running);
    is_running
        && record.run.place.local().is_some()
        && record.job().is_some_and(|job| job.role != Role::Service)
}

/// The inhibitor lasts until the input of this process closes, which is at the latest when the daemon dies.
fn inhibit() -> Option<Child> {
    Command::new("systemd-inhibit")
        .args([
            "--what=idle",
            "--mode=block",
            "--who=meanwhile",
            "--why=A job is running",
            "cat",
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}
