//! What `mw ui` and the web page list: a card for each job, queue and workspace.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use mw_protocol::dashboard::{AwaitDashboard, Card, Dashboard, Need, QueueCard, Waiter};
use mw_protocol::{ConversationId, JobView, Kind, Result, words};
use mw_store::{Conversation, Record, Store};
use mw_text::phrases;

use crate::observe::{ChangeFeed, Views};
use crate::queues::Queues;
use crate::requester::Requester;
use crate::stacks::Stacks;
use crate::table::JobTable;

const MAX_QUEUED: u32 = 10_000;
const MAX_ENDED: u32 = 20_000;
const MAX_QUEUES: usize = 64;
/// Stacks are looked for in this many of the workspaces that were used last.
const MAX_WORKSPACES: u32 = 64;
const MAX_COMMAND_CHARS: usize = 500;

/// Makes the cards.
pub struct Dashboards {
    pub(crate) store: Store,
    pub(crate) table: Arc<JobTable>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) views: Arc<Views>,
    pub(crate) change_feed: Arc<ChangeFeed>,
    pub(crate) stacks: Arc<Stacks>,
}

impl Dashboards {
    /// Waits for a change after the request's cursor. Without a usable cursor, it gives everything at once.
    pub async fn next(
        &self,
        requester: &Requester,
        AwaitDashboard { after }: AwaitDashboard,
    ) -> Result<Dashboard> {
        let delta = self.change_feed.wait(after.as_deref()).await?;
        let (records, count) = if delta.is_whole {
            let (records, count) = self.store.read(|db| db.some_jobs(MAX_QUEUED, MAX_ENDED))?;
            (self.table.up_to_date(records), count)
        } else {
            let mut records: Vec<Record> =
                delta.found.iter().map(|job| job.record().clone()).collect();
            records.extend(self.replaced_by(&records)?);
            (records, 0)
        };
        let mut workspaces: BTreeSet<PathBuf> = if delta.is_whole || !delta.removed.is_empty() {
            self.store
                .read(|db| db.latest_workspaces(MAX_WORKSPACES))?
                .into_iter()
                .collect()
        } else {
            records
                .iter()
                .map(|record| record.work.workspace().to_owned())
                .collect()
        };
        workspaces.extend(requester.workspace.clone());
        let stacks = workspaces
            .iter()
            .take(MAX_WORKSPACES as usize + 1)
            .map(|path| self.stacks.card(path));
        Ok(Dashboard {
            cursor: delta.cursor,
            is_whole: delta.is_whole,
            left_out: count.saturating_sub(records.len()),
            jobs: self.cards(records).await,
            removed: delta.removed,
            workspaces: join_all(stacks).await,
            queues: self.queue_cards().await?,
            conversation: requester
                .conversation()
                .map(|own| label(own.id))
                .unwrap_or_default(),
            here: requester
                .workspace
                .as_ref()
                .map(|here| here.display().to_string()),
            home: std::env::home_dir().map(|home| home.display().to_string()),
        })
    }

    /// The earlier services whose names these jobs have taken. They no longer need a person.
    fn replaced_by(&self, records: &[Record]) -> Result<Vec<Record>> {
        let mut replaced = Vec::new();
        for record in records {
            let Some(name) = record.name() else { continue };
            if let [_, earlier] = self
                .store
                .read(|db| db.last_two_named(record.work.workspace(), name))?[..]
            {
                replaced.extend(
                    self.table
                        .get(earlier.into())?
                        .map(|job| job.record().clone()),
                );
            }
        }
        Ok(replaced)
    }

    async fn cards(&self, records: Vec<Record>) -> Vec<Card> {
        let (under_way, others): (Vec<Record>, Vec<Record>) =
            records.into_iter().partition(Record::is_under_way);
        let with_ports = self.views.with_ports(under_way.clone()).await;
        let views = with_ports
            .into_iter()
            .chain(others.iter().map(Record::view));
        under_way
            .iter()
            .chain(&others)
            .zip(views)
            .filter_map(|(record, view)| self.card(record, view))
            .collect()
    }

    fn card(&self, record: &Record, view: JobView) -> Option<Card> {
        let is_stopping = self.table.is_stopping(record);
        let waiting_for = record.wait().map(|wait| match &view.queue {
            _ if !wait.needs.is_empty() => "after other jobs".to_owned(),
            Some(queue) => format!("in {queue}"),
            None => "for its time".to_owned(),
        });
        Some(Card {
            id: view.id.job()?,
            command: words::shorten(&view.command, MAX_COMMAND_CHARS),
            conversation: label(record.conversation),
            phase: view.state.into(),
            standing: if is_stopping {
                "stopping".to_owned()
            } else {
                phrases::standing(&view)
            },
            need: self.need(record, &view).filter(|_| !is_stopping),
            has_failed: record.has_failed(),
            takes_input: record.is_under_way() && (view.tty || view.kind == Kind::Service),
            usual_seconds: view.usual_seconds.filter(|_| view.attempt == 1),
            ended_at: view.last_alive_at.or(view.ended_at),
            waiting_for: waiting_for.or(view.waiting_for),
            started_at: view.started_at,
            deadline: view.deadline,
            workspace: view.workspace,
            started_by: view.started_by,
            name: view.name,
            host: view.host,
            queue: view.queue,
            set: view.set,
            ports: view.ports,
        })
    }

    fn need(&self, record: &Record, view: &JobView) -> Option<Need> {
        let is_a_service = view.kind == Kind::Service;
        let is_the_latest = |name: &str| {
            let latest = self
                .store
                .read(|db| db.last_two_named(record.work.workspace(), name));
            latest.is_ok_and(|latest| latest.first().copied() == view.id.job())
        };
        match record.prompt() {
            _ if view.unreachable_since.is_some() => Some(Need::Unreachable),
            Some(prompt) if prompt.secret => Some(Need::Secret),
            // A dev server listens for keys all the time.
            Some(prompt) if prompt.blocks || !is_a_service => Some(Need::Input),
            _ if view.suspended => Some(Need::Suspended),
            _ if view.stalled => Some(Need::Stalled),
            _ if (is_a_service || record.entry().is_some())
                && view.state.is_a_failure()
                && record.name().is_some_and(is_the_latest) =>
            {
                Some(Need::Crashed)
            }
            _ => None,
        }
    }

    async fn queue_cards(&self) -> Result<Vec<QueueCard>> {
        let waiter = |job: &JobView| {
            let record = self.table.get(job.id).ok()??.record().clone();
            Some(Waiter {
                job: job.id.job()?,
                reason: self.queues.lasting_reason(&record)?,
            })
        };
        let queues = self.views.queues(None).await?;
        let cards = queues.iter().take(MAX_QUEUES).map(|queue| QueueCard {
            name: queue.name.clone(),
            summary: phrases::queue(queue),
            paused: queue.paused,
            is_busy: queue.waiting_count + queue.running.len() > 0,
            waiting: queue.waiting.iter().filter_map(waiter).collect(),
        });
        Ok(cards.collect())
    }
}

/// The shortest key of a conversation.
fn label(conversation: ConversationId) -> String {
    Conversation::key_of(conversation, None)
}
