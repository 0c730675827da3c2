//! Following one keeper: its journal, its signals that there is more, and its exit.

use std::future::pending;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use mw_keeper::control::{KeeperReply, KeeperRequest};
use mw_keeper::journal::{self, JournalEntry};
use mw_protocol::{Context, Leftover, Result};
use mw_store::Record;
use tokio::sync::OwnedSemaphorePermit;

use super::files::local;
use super::keepers::Keepers;
use super::link::Address;
use super::orphans;
use crate::processes::ProcessEnd;
use crate::runner::Feed;
use crate::waiting::off_thread;
use crate::wire::Framed;

pub struct KeeperFeed {
    journal: PathBuf,
    subscription: Subscription,
    keeper_end: ProcessEnd,
    is_finished: bool,
    keepers: Arc<Keepers>,
    /// Held by a run that has a large pipe.
    large_pipe: Option<OwnedSemaphorePermit>,
}

/// The connection on which the keeper says that its journal has grown.
enum Subscription {
    Connecting(BoxFuture<'static, Option<Framed>>),
    Open(Framed),
    Closed,
}

impl KeeperFeed {
    /// The feed of a keeper that has just had its launch on `link`.
    pub fn launched(
        link: Framed,
        keeper_end: ProcessEnd,
        journal: PathBuf,
        keepers: Arc<Keepers>,
        large_pipe: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            journal,
            subscription: Subscription::Open(link),
            keeper_end,
            is_finished: false,
            keepers,
            large_pipe,
        }
    }

    /// The feed of a keeper that an earlier daemon started.
    pub fn reattached(record: &Record, journal: PathBuf, keepers: Arc<Keepers>) -> Result<Self> {
        let keeper_end = match local(record).keeper {
            Some(keeper) => ProcessEnd::of(keeper).cannot("watch a job's keeper")?,
            None => ProcessEnd::past(),
        };
        let (id, address) = (record.id(), Address::of(record, &journal));
        let connecting = async move {
            address
                .send(KeeperRequest::Subscribe)
                .await
                .unwrap_or_else(|error| {
                    tracing::warn!("{id}: {error}; its end will be seen when its keeper exits");
                    None
                })
        };
        Ok(Self {
            journal,
            subscription: Subscription::Connecting(Box::pin(connecting)),
            is_finished: keeper_end.was_already_gone(),
            keeper_end,
            keepers,
            large_pipe: None,
        })
    }
}

impl Subscription {
    /// Returns at the keeper's next signal, or when no more can come: a keeper that has spared a helper stays after its end. It loses nothing when cancelled.
    async fn signalled(&mut self) {
        loop {
            *self = match self {
                Self::Connecting(connecting) => connecting.await.map_or(Self::Closed, Self::Open),
                Self::Open(link) => match link.receive::<KeeperReply>().await {
                    Ok(_) => return,
                    Err(_) => Self::Closed,
                },
                Self::Closed => pending().await,
            };
            if matches!(self, Self::Closed) {
                return;
            }
        }
    }
}

#[async_trait]
impl Feed for KeeperFeed {
    async fn changed(&mut self) {
        if self.is_finished {
            return pending().await;
        }
        tokio::select! {
            biased;
            () = self.subscription.signalled() => {}
            () = self.keeper_end.reached() => self.is_finished = true,
        }
    }

    fn read(&self, offset: u64) -> Result<(Vec<JournalEntry>, u64)> {
        match journal::read(&self.journal, offset) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((Vec::new(), offset)),
            read => read.cannot(format_args!("read {}", self.journal.display())),
        }
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    async fn kill_remains(&mut self, record: &Record) -> Vec<Leftover> {
        let run = local(record);
        let (Some(keeper), command) = (run.keeper, run.process) else {
            return Vec::new();
        };
        off_thread(move || orphans::kill(keeper, command)).await
    }

    fn release(&self, offset: u64) {
        journal::release(&self.journal, offset);
    }

    async fn finished(&mut self) {
        self.keeper_end.reached().await;
        (self.is_finished, self.large_pipe) = (true, None);
        self.keepers.replenish();
    }
}
