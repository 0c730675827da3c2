//! Following a conversation. The follower asks for what is new, so a slow one costs nothing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use mw_jobs::{Requester, Services, TerminalTail, Tracked};
use mw_protocol::agent::{
    Bookmark, Follow, LiveStatus, Meter, News, RunningCall, RunningJob, Viewer,
};
use mw_protocol::{EntryId, Result, words};
use mw_store::{Role, Store};

use crate::session::{Attendant, Awaited, Session, Sessions};

/// However fast a call prints, its tail is looked at no more often than this.
const FRAME: Duration = Duration::from_millis(30);

/// Tells views what is new in a conversation.
pub struct Followers {
    pub(crate) store: Store,
    pub(crate) jobs: Services,
    pub(crate) sessions: Arc<Sessions>,
}

impl Followers {
    /// Waits until a conversation has moved on from a bookmark. `attendant` belongs to the follower's connection.
    pub async fn follow(
        &self,
        requester: &Requester,
        Follow { from, viewer }: Follow,
        attendant: &mut Option<Attendant>,
    ) -> Result<News> {
        let is_first = from.is_none();
        let from = from.map_or_else(|| self.first_unseen(requester), Ok)?;
        let session = self.sessions.get(from.conversation);
        attendant.get_or_insert_with(|| session.attend(viewer));
        let (mut own_changes, mut job_changes) =
            (session.subscribe(), self.jobs.notices.subscribe());
        loop {
            let call = self
                .jobs
                .table
                .unfinished_call(session.id())
                .filter(|_| viewer == Viewer::Typist);
            let call_changes = call.as_ref().map(Tracked::next_change);
            let tail = match &call {
                Some(call) if session.awaited() == Some(Awaited::Call) => {
                    Some(self.jobs.output.terminal_tail(call).await)
                }
                _ => None,
            };
            let position = tail.as_ref().map(|tail| tail.position);
            let live_status = match viewer {
                Viewer::Typist => self.live_status(&session, call.as_ref(), tail)?,
                Viewer::Script | Viewer::Reader => LiveStatus::default(),
            };
            let news = self.news(&session, from, live_status)?;
            if is_first
                || news.next.live_status != from.live_status
                || !news.entries.is_empty()
                || !news.text.is_empty()
                || news.is_closed
            {
                return Ok(news);
            }
            let call_prints = async {
                self.jobs.output.until_more(call.as_ref()?, position?).await;
                tokio::time::sleep(FRAME).await;
                Some(())
            };
            tokio::select! {
                _ = own_changes.changed() => {}
                _ = job_changes.changed() => {}
                Some(()) = OptionFuture::from(call_changes) => {}
                Some(()) = call_prints => {}
            }
        }
    }

    fn first_unseen(&self, requester: &Requester) -> Result<Bookmark> {
        let conversation = requester.conversation()?;
        let (session, mut after) = (self.sessions.get(conversation.id), conversation.seen);
        if let Some(turn) = session.running_turn() {
            after = after.min(session.entry_before(turn)?);
        }
        // A subagent's question belongs to no turn here.
        if let Some(question) = session.open_question() {
            after = after.min(EntryId(question.0 - 1));
        }
        Ok(Bookmark::after(conversation.id, after))
    }

    fn live_status(
        &self,
        session: &Session,
        call: Option<&Tracked>,
        tail: Option<TerminalTail>,
    ) -> Result<LiveStatus> {
        let listed = |job: &Tracked| {
            let record = job.record();
            Some(RunningJob {
                id: record.job()?.id,
                label: record.label(),
                command: words::shorten(record.work.command(), 200),
                progress: match record.job()?.role {
                    Role::Subagent(child) => Some(
                        self.sessions
                            .get(child)
                            .progress()
                            .unwrap_or_else(|| "thinking".to_owned()),
                    ),
                    _ => None,
                },
            })
        };
        let jobs = self
            .jobs
            .table
            .unfinished_jobs(|record| record.conversation == session.id());
        let state = self.store.read(|db| db.agent_state(session.id()))?;
        Ok(LiveStatus {
            turn: session.running_turn(),
            queued: session.queued(),
            jobs: jobs.iter().filter_map(listed).collect(),
            call: call
                .and_then(|call| call.id().call())
                .map(|id| RunningCall {
                    id,
                    asks: tail.as_ref().and_then(|tail| tail.asks),
                    tail: tail.map(|tail| tail.tail),
                }),
            waits: matches!(
                session.awaited(),
                Some(Awaited::Jobs | Awaited::JobsAndCall)
            ),
            steering: session.steering(),
            reasoning: session.reasoning(),
            meter: Meter {
                model: state.last_model,
                context: state.context,
                cost: state.cost,
            },
        })
    }

    fn news(&self, session: &Session, from: Bookmark, live_status: LiveStatus) -> Result<News> {
        let entries = session.entries_after(from.after)?;
        let (text, draft) = session.draft_since(from.draft);
        Ok(News {
            next: Bookmark {
                after: entries.last().map_or(from.after, |last| last.id),
                draft,
                live_status: BuildHasherDefault::<DefaultHasher>::new().hash_one(&live_status),
                ..from
            },
            entries,
            text,
            open_question: session.open_question(),
            is_closed: self.jobs.conversations.is_closed(session.id())? && !session.is_driven(),
            live_status,
        })
    }
}
