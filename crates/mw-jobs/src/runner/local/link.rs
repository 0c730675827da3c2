//! Sending requests to a run's keeper.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use mw_config::Settings;
use mw_keeper::control::{KeeperReply, KeeperRequest, Versioned, second_socket};
use mw_protocol::{Error, Result, WorkId};
use mw_store::Record;
use mw_sys::process::ProcessId;
use mw_sys::socket;
use mw_text::phrases;
use rustix::io::Errno;
use rustix::process::Signal;

use super::files::{self, RunFiles, local};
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
    second_socket: PathBuf,
    keeper: Option<ProcessId>,
}

impl Address {
    pub fn of(record: &Record, journal: &Path) -> Self {
        let run = local(record);
        Self {
            id: record.id(),
            socket: files::socket(&run.keepers_dir, record.run.began_as),
            second_socket: second_socket(journal),
            keeper: run.keeper,
        }
    }

    /// Sends a request and returns the connection that answers it, or none if the keeper is gone.
    pub async fn send(self, request: KeeperRequest) -> Result<Option<Framed>> {
        let request = Versioned::new(request);
        if let Some(suspended) = self.keeper.filter(|keeper| keeper.is_suspended()) {
            // This fails only if the keeper is gone.
            let _ = suspended.signal(Signal::CONT);
        }
        let mut attempt = 0;
        loop {
            let connected = socket::connect(&self.socket)
                .or_else(|cause| socket::connect(&self.second_socket).map_err(|_| cause));
            let cause = match connected.and_then(Framed::from_std) {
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

/// Reaches the keeper of any run.
pub struct Links(pub Settings);

impl Links {
    /// Sends a request to the run that is under way, if there is one.
    pub async fn send(&self, job: &Tracked, request: KeeperRequest) -> Result<Link> {
        if job.record().is_queued() {
            return Ok(Link {
                connection: None,
                run_over: None,
            });
        }
        let address = {
            let record = job.record();
            Address::of(
                &record,
                &RunFiles::new(self.0.roots(), record.run.began_as).journal,
            )
        };
        let run_over = job.run_over().boxed().shared();
        let connection = tokio::select! {
            biased;
            () = run_over.clone() => None,
            connection = address.send(request) => connection?,
        };
        Ok(Link {
            connection,
            run_over: Some(run_over),
        })
    }

    /// Sends a request and returns its reply, or none if there is no run or it ends first.
    pub async fn ask(&self, job: &Tracked, request: KeeperRequest) -> Result<Option<KeeperReply>> {
        self.send(job, request).await?.next_reply().await
    }

    /// Sends a request that needs a running command. Returns once the record shows what the keeper has done about it.
    pub async fn tell(&self, job: &Tracked, request: KeeperRequest) -> Result<()> {
        let too_late = || match job.record().is_queued() {
            true => Error::conflict(format!(
                "{} is queued, and does not run now",
                job.record().label()
            )),
            false => Error::conflict(format!("too late: {}", phrases::outcome(&job.view()))),
        };
        if let KeeperReply::Journaled(offset) =
            self.ask(job, request).await?.ok_or_else(too_late)?
        {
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
}

/// A request that has been sent to a run.
pub struct Link {
    /// None if the run was over.
    connection: Option<Framed>,
    /// None if the job was queued.
    run_over: Option<Shared<BoxFuture<'static, ()>>>,
}

impl Link {
    pub fn is_to_a_queued_job(&self) -> bool {
        self.run_over.is_none()
    }

    /// The next reply, or none once the run is over without having given one.
    pub async fn next_reply(&mut self) -> Result<Option<KeeperReply>> {
        if let Some(connection) = &mut self.connection {
            match connection.receive().await {
                Ok(KeeperReply::Refused(error)) => return Err(error),
                Ok(reply) => return Ok(Some(reply)),
                // The keeper has exited.
                Err(_) => {}
            }
        }
        if let Some(run_over) = self.run_over.clone() {
            run_over.await;
        }
        Ok(None)
    }
}
