//! Which jobs have changed since a viewer last asked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::board::{AwaitChanges, Changes};
use mw_protocol::{JobId, RequestId, Result, words};
use mw_sys::listeners::Listeners;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::views::Views;
use crate::requester::Requester;
use crate::table::{JobEvent, JobTable, Tracked};

const REMEMBERED_CHANGES: usize = 4096;
const MAX_LISTED: usize = 5000;
const MAX_MOVED: usize = 32;
const MAX_COMMAND_CHARS: usize = 2000;
/// What happens within this long shares a reply.
const FRAME: Duration = Duration::from_millis(50);
/// The kernel does not announce a new listener.
const LOOK_FOR_PORTS: Duration = Duration::from_secs(1);
/// After this many looks without any change, the next ones come less often.
const EAGER_LOOKS: u32 = 10;
const LOOK_FOR_PORTS_AT_REST: Duration = Duration::from_secs(5);

/// Remembers the table's latest changes, for the dashboard and the web page.
pub struct ChangeFeed {
    table: Arc<JobTable>,
    views: Arc<Views>,
    /// Tells this daemon's cursors from an earlier one's.
    epoch: String,
    log: watch::Sender<ChangeLog>,
    /// The machine's listeners at the last look.
    listeners: Mutex<Listeners>,
}

/// The jobs that have changed since a cursor.
pub(crate) struct Delta {
    pub cursor: String,
    /// That cannot be told, so the viewer needs every job.
    pub is_whole: bool,
    pub found: Vec<Tracked>,
    pub removed: Vec<JobId>,
}

#[derive(Default)]
struct ChangeLog {
    /// How many changes there have been.
    count: usize,
    /// The jobs of the latest changes, newest first. None stands for a change to a queue.
    latest: VecDeque<Option<JobId>>,
}

impl ChangeFeed {
    /// A feed of the table's changes from now on.
    pub fn new(table: Arc<JobTable>, views: Arc<Views>) -> Self {
        let log = watch::Sender::<ChangeLog>::default();
        let written = log.clone();
        table.listen(move |event| {
            let job = match event {
                JobEvent::Changed(job) if !job.id().is_call() => job.id().job(),
                JobEvent::Removed(id) if !id.is_call() => id.job(),
                JobEvent::QueueChanged => None,
                _ => return,
            };
            written.send_modify(|log| {
                log.latest.truncate(REMEMBERED_CHANGES - 1);
                log.latest.push_front(job);
                log.count += 1;
            });
        });
        Self {
            table,
            views,
            epoch: RequestId::fresh().0,
            log,
            listeners: Mutex::default(),
        }
    }

    /// Waits for a change after the request's cursor. Without a usable cursor, it gives every job at once.
    pub async fn next(
        &self,
        requester: &Requester,
        AwaitChanges { after }: AwaitChanges,
    ) -> Result<Changes> {
        let Delta {
            cursor,
            is_whole,
            mut found,
            removed,
        } = self.wait(after.as_deref()).await?;
        // Any change may have moved the jobs that wait.
        let mut moved = self.table.queued_jobs(None, MAX_MOVED);
        moved.retain(|job| found.iter().all(|known| known.id() != job.id()));
        found.append(&mut moved);
        let mut jobs = if is_whole {
            self.views.list(requester, true).await?.jobs
        } else {
            self.views.of(&found).await
        };
        jobs.sort_by_key(|job| (job.has_ended(), Reverse(job.id)));
        let left_out = jobs.len().saturating_sub(MAX_LISTED);
        jobs.truncate(MAX_LISTED);
        for job in &mut jobs {
            job.command = words::shorten(&job.command, MAX_COMMAND_CHARS);
        }
        Ok(Changes {
            cursor,
            is_whole,
            jobs,
            removed,
            left_out,
            conversation: requester.conversation()?.key(),
        })
    }

    /// Waits for a change after a cursor. Without a usable cursor, it returns at once.
    pub(crate) async fn wait(&self, after: Option<&str>) -> Result<Delta> {
        let (mut log, mut looks) = (self.log.subscribe(), 0);
        let changed = || self.changed_since(after?);
        while changed().is_some_and(|changed| changed.is_empty()) {
            let may_listen = !self.table.unfinished_jobs(|_| true).is_empty();
            let pause = if looks < EAGER_LOOKS {
                LOOK_FOR_PORTS
            } else {
                LOOK_FOR_PORTS_AT_REST
            };
            tokio::select! {
                _ = log.changed() => {}
                () = tokio::time::sleep(pause), if may_listen => self.look_for_ports(),
            }
            looks += 1;
        }
        if changed().is_some() {
            tokio::time::sleep(FRAME).await;
        }
        // The cursor comes before the jobs, so that what changes meanwhile is in the next reply.
        let changed = changed();
        let mut delta = Delta {
            cursor: format!("{}.{}", self.epoch, self.log.borrow().count),
            is_whole: changed.is_none(),
            found: Vec::new(),
            removed: Vec::new(),
        };
        for id in changed.into_iter().flatten().flatten() {
            match self.table.get(id.into())? {
                Some(job) => delta.found.push(job),
                None => delta.removed.push(id),
            }
        }
        Ok(delta)
    }

    /// What has changed since a cursor. None if that cannot be told.
    fn changed_since(&self, cursor: &str) -> Option<BTreeSet<Option<JobId>>> {
        let log = self.log.borrow();
        let then = cursor.strip_prefix(&self.epoch)?.strip_prefix('.')?;
        let since = log.count.checked_sub(then.parse().ok()?)?;
        (since <= log.latest.len()).then(|| log.latest.iter().take(since).copied().collect())
    }

    fn look_for_ports(&self) {
        let now = Listeners::now().unwrap_or_default();
        if std::mem::replace(&mut *self.listeners.lock(), now.clone()) != now {
            for job in self
                .table
                .unfinished_jobs(|record| !record.has_own_network())
            {
                self.table.announce(JobEvent::Changed(&job));
            }
        }
    }
}
