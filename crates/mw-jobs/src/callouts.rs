//! Telling a person who is not looking: in their terminal, on their desktop, and through `notify.command`.
//!
//! A callout is stored with its cause, and deleted once it has been sent. So a crash may repeat one, and loses none.

mod burst;
mod programs;
mod terminal;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use mw_config::Settings;
use mw_protocol::{JobId, NoticeKind, Result};
use mw_store::{Callout, ConversationOwner, Reader, Store, Waiting};
use mw_sys::process::ProcessId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::burst::{Burst, Event};
use crate::alerts::Alerts;
use crate::best_effort::OrWarn;
use crate::waiting::off_thread;

/// What happens within this long goes together. What a person sees or answers within it is not sent.
const GRACE: Duration = Duration::from_millis(700);
/// The pause after each sending doubles from the first to the last, until nothing has happened for as long as the last.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(60);

/// Sends the callouts that are stored.
pub struct Callouts {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) last_failure: Mutex<Option<String>>,
}

impl Callouts {
    /// Why `notify.command` failed, if it did the last time.
    pub fn last_failure(&self) -> Option<String> {
        let is_set = !self.settings.last_good_config().notify.command.is_empty();
        self.last_failure.lock().clone().filter(|_| is_set)
    }

    /// Runs for as long as the daemon does.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let quiet_since = Instant::now();
            while self
                .store
                .read(Reader::callouts)
                .unwrap_or_default()
                .is_empty()
            {
                self.alerts.news.notified().await;
            }
            if quiet_since.elapsed() >= LAST_PAUSE {
                pause = FIRST_PAUSE;
            }
            sleep(GRACE).await;
            match self.send_all().await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => tracing::warn!("cannot send the callouts: {error}"),
            }
            sleep(pause).await;
            pause = LAST_PAUSE.min(pause * 2);
        }
    }

    /// Returns whether there was anything to send.
    async fn send_all(&self) -> Result<bool> {
        let waiting = self.store.read(Reader::callouts)?;
        let Some(last) = waiting.last().map(|last| last.id) else {
            return Ok(false);
        };
        let events = waiting
            .into_iter()
            .map(|waiting| self.store.read(|db| describe(db, waiting)));
        let events: Vec<(Event, Option<ProcessId>)> = events
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;
        let mut by_terminal: HashMap<ProcessId, Vec<Event>> = HashMap::new();
        for (event, terminal) in &events {
            if let Some(terminal) = terminal {
                by_terminal
                    .entry(*terminal)
                    .or_default()
                    .push(event.clone());
            }
        }
        let burst = Burst::of(events.into_iter().map(|(event, _)| event).collect());
        let has_any = burst.is_some();
        if let Some(burst) = burst {
            self.send(burst, by_terminal).await;
        }
        self.store
            .write(|db| db.delete_callouts_to(last))
            .map(|()| has_any)
    }

    async fn send(&self, burst: Burst, by_terminal: HashMap<ProcessId, Vec<Event>>) {
        let config = self.settings.last_good_config().notify.clone();
        let bus = by_terminal
            .keys()
            .find_map(|&process| terminal::session_bus(process));
        for (process, events) in by_terminal {
            if let Some(own) = Burst::of(events).filter(|_| config.terminal) {
                terminal::ring(process, &own.summary);
            }
            terminal::show_above_the_prompt(process);
        }
        let summary = burst.summary.clone();
        let on_the_desktop = async {
            if config.desktop
                && let Err(error) =
                    off_thread(move || programs::notify_the_desktop(&summary, bus)).await
            {
                tracing::debug!("no desktop was told: {error}");
            }
        };
        let (command, timeout) = (config.command.clone(), config.timeout);
        let by_command = async {
            if !command.is_empty() {
                let outcome =
                    off_thread(move || programs::run_the_users(&command, timeout, &burst)).await;
                *self.last_failure.lock() = outcome
                    .as_ref()
                    .err()
                    .map(|error| format!("notify.command failed the last time: {error}"));
                outcome.or_warn("run notify.command");
            }
        };
        tokio::join!(on_the_desktop, by_command);
    }
}

/// The event of a callout, and a process at the terminal that it belongs to. None if it has become needless.
fn describe(
    db: &Reader,
    Waiting { at, callout, .. }: Waiting,
) -> mw_store::Result<Option<(Event, Option<ProcessId>)>> {
    let Callout {
        conversation,
        kind,
        job,
        summary,
        if_unheard,
    } = callout;
    let is_needless = if_unheard
        && db.count_notices(conversation, job.unwrap_or(JobId::NONE), NoticeKind::Input)? == 0;
    let Some(own) = db.conversation(conversation)?.filter(|_| !is_needless) else {
        return Ok(None);
    };
    let record = job.map(|job| db.record(job.into())).transpose()?.flatten();
    let workspace = record
        .as_ref()
        .map(|record| record.work.workspace())
        .or(own.project.as_deref());
    let owner = match own.parent {
        Some(parent) => db
            .conversation(parent)?
            .map_or(own.owner.clone(), |parent| parent.owner),
        None => own.owner.clone(),
    };
    let terminal = match owner {
        ConversationOwner::Terminal(leader) => leader.parse().ok(),
        // Another agent's MCP server is at that agent's terminal.
        ConversationOwner::Key(_) => db
            .leases()?
            .into_iter()
            .find(|(held, server)| *held == conversation && server.is_alive())
            .map(|(_, server)| server),
    };
    let workspace = workspace.map(|path| path.display().to_string());
    Ok(Some((
        Event {
            kind,
            summary,
            job,
            workspace,
            conversation: own.key(),
            at,
        },
        terminal,
    )))
}
