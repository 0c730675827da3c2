//! Sending requests to a run's keeper.

use std::path::PathBuf;
use std::time::Duration;

use mw_keeper::control::{KeeperReply, KeeperRequest, Versioned};
use mw_protocol::{Error, Result, WorkId};
use mw_store::Record;
use mw_sys::process::ProcessId;
use mw_sys::socket;
use mw_text::phrases;
use rustix::io::Errno;

use super::files::{self, local};
use crate::table::Tracked;
use crate::wire::Framed;

/// The waits between attempts double, and add up to about eight seconds.
const ATTEMPTS: u32 = 13;
/// Only a full disk keeps the journal from arriving sooner.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(1);

/// How to reach one keeper.
pub struct Address {
    id: WorkId,
    socket: PathBuf,
    keeper: Option<ProcessId>,
}

impl Address {
    pub fn of(record: &Record) -> Self {
        let run = local(record);
        Self {
            id: record.id(),
            socket: files::socket(&run.keepers_dir, record.run.began_as),
            keeper: run.keeper,
        }
    }

    /// Sends a request and returns the connection that answers it, or none if the keeper is gone.
    pub async fn send(self, request: KeeperRequest) -> Result<Option<Framed>> {
        let request = Versioned::new(request);
        let mut attempt = 0;
        loop {
            let cause = match socket::connect(&self.socket).and_then(Framed::from_std) {
                Ok(mut link) => return Ok(link.send(&request).await.ok().map(|()| link)),
                Err(cause) => cause,
            };
            // The keeper is still starting, or has just finished, or its socket was deleted.
            let is_gone =
                |keeper: ProcessId| keeper.signal(socket::REBIND_SIGNAL) == Err(Errno::SRCH);
            if self.keeper.is_none_or(is_gone) {
                return Ok(None);
            }
            if attempt == ATTEMPTS {
                let (id, path) = (self.id, self.socket.display());
                return Err(Error::because(
                    format_args!("reach the keeper of {id} at {path}"),
                    cause,
                ));
            }
            tokio::time::sleep(Duration::from_millis(1 << attempt)).await;
            attempt += 1;
        }
    }
}

/// Sends a request and returns the connection that answers it, or none if the run is over.
pub async fn send(job: &Tracked, request: KeeperRequest) -> Result<Option<Framed>> {
    let address = Address::of(&job.record());
    tokio::select! {
        biased;
        () = job.ended() => Ok(None),
        link = address.send(request) => link,
    }
}

/// The next reply on a connection, or none once the run has ended without giving one.
pub async fn next_reply(job: &Tracked, link: Option<&mut Framed>) -> Result<Option<KeeperReply>> {
    if let Some(link) = link {
        match link.receive().await {
            Ok(KeeperReply::Refused(error)) => return Err(error),
            Ok(reply) => return Ok(Some(reply)),
            // The keeper has exited.
            Err(_) => {}
        }
    }
    job.ended().await;
    Ok(None)
}

/// Sends a request and returns its reply, or none if the run ends first.
pub async fn ask(job: &Tracked, request: KeeperRequest) -> Result<Option<KeeperReply>> {
    next_reply(job, send(job, request).await?.as_mut()).await
}

/// Sends a request that needs a running command. Returns once the record shows what the keeper has done about it.
pub async fn tell(job: &Tracked, request: KeeperRequest) -> Result<()> {
    let too_late = || Error::conflict(format!("too late: {}", phrases::outcome(&job.view())));
    if let KeeperReply::Journaled(offset) = ask(job, request).await?.ok_or_else(too_late)? {
        let applied = job.until(|record| record.run.journal_offset >= offset);
        if tokio::time::timeout(JOURNAL_TIMEOUT, applied)
            .await
            .is_err()
        {
            tracing::debug!("{}: its journal is behind", job.id());
        }
    }
    Ok(())
}
