//! Lets the sandboxes of one workspace reach its sandboxed services, whichever conversation started those.
//!
//! Each conversation has a network of its own. A **mirror** listens in one network on the port of a
//! service in another, and relays to it.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use mw_config::Settings;
use mw_protocol::{ConversationId, Sandbox, WorkId};
use mw_sandbox::namespaces::SocketKind;
use mw_store::Record;
use parking_lot::Mutex;
use tokio::net::TcpSocket;

use super::relay::Relay;
use super::{Forwards, MAX_PER_JOB};
use crate::files::SpecFile;
use crate::runner::Runner;
use crate::sandboxes::Sandboxes;
use crate::table::{JobEvent, JobTable, Tracked};
use crate::workspace;

/// Each takes a descriptor. The oldest services get theirs first.
const MAX_MIRRORS: usize = 256;

/// The mirrors of all workspaces.
pub struct Mirrors {
    pub(crate) settings: Settings,
    pub(crate) table: Arc<JobTable>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) forwards: Arc<Forwards>,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct State {
    guests: Mutex<Vec<Weak<Guest>>>,
    open: Mutex<BTreeMap<Mirror, Relay>>,
    /// Held while mirrors are opened.
    opening: tokio::sync::Mutex<()>,
}

/// A sandbox that runs, or is about to. Its conversation has mirrors for as long as this lives.
pub struct Guest {
    conversation: ConversationId,
    /// That of the directory which the sandbox may write in. Its command's directory could be any.
    workspace: PathBuf,
    work: OnceLock<Tracked>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mirror {
    network: ConversationId,
    port: u16,
    service: WorkId,
}

impl Mirrors {
    /// Puts the last daemon's mirrors back, and from now on follows the services' ports.
    pub(crate) async fn start(self: &Arc<Self>) {
        let mirrors = Arc::downgrade(self);
        self.table.listen(move |event| {
            if let (JobEvent::Changed(job), Some(mirrors)) = (event, mirrors.upgrade())
                && is_mirrored(&job.record())
            {
                // At once, since whoever waits for a service's end may need its port next.
                mirrors.close_needless();
                tokio::spawn(async move { mirrors.open_missing().await });
            }
        });
        for work in self.table.unfinished(Record::has_own_network) {
            let (conversation, began_as) = (work.record().conversation, work.record().run.began_as);
            let spec = SpecFile::new(self.settings.roots(), began_as).read();
            if let Some(sandbox) = spec.ok().and_then(|spec| spec.sandbox)
                && let Some(guest) = self.admit(conversation, &sandbox).await
            {
                self.keep(guest, work);
            }
        }
        self.open_missing().await;
    }

    /// Opens the mirrors for a sandbox that is about to start. None if it needs none.
    pub(crate) async fn admit(
        &self,
        conversation: ConversationId,
        sandbox: &Sandbox,
    ) -> Option<Arc<Guest>> {
        let anchor = sandbox
            .anchor
            .as_ref()
            .filter(|_| !sandbox.grants.network)?;
        let guest = Arc::new(Guest {
            conversation,
            workspace: workspace::try_find(&self.settings, anchor.as_path()).await?,
            work: OnceLock::new(),
        });
        // Mirrors that an abandoned start has left may be in a network that has been ended since.
        self.close_needless();
        self.state.guests.lock().push(Arc::downgrade(&guest));
        self.open_missing().await;
        Some(guest)
    }

    /// Keeps a guest until its run is over.
    pub(crate) fn keep(self: &Arc<Self>, guest: Arc<Guest>, work: Tracked) {
        guest.work.get_or_init(|| work.clone());
        let (mirrors, run_over) = (Arc::clone(self), work.run_over());
        tokio::spawn(async move {
            run_over.await;
            drop(guest);
            mirrors.close_needless();
        });
    }

    /// The mirrors that there should be, each with its service.
    fn wanted(&self) -> BTreeMap<Mirror, Record> {
        let mut guests = self.state.guests.lock();
        guests.retain(|guest| guest.strong_count() > 0);
        let guests: Vec<Arc<Guest>> = guests.iter().filter_map(Weak::upgrade).collect();
        let running = guests
            .iter()
            .filter_map(|guest| Some((guest, guest.work.get()?.record().clone())));
        let running: Vec<_> = running
            .filter(|(_, record)| !record.has_ended())
            .map(|(guest, record)| (guest, self.forwards.ports_of(&record), record))
            .collect();
        // A server that reloads leaves its port free for a moment, and must find it so.
        let is_taken = |network, port| {
            running
                .iter()
                .any(|(guest, ports, _)| guest.conversation == network && ports.contains(&port))
        };
        let mut wanted = BTreeMap::new();
        for (host, ports, record) in running.iter().filter(|(.., record)| is_mirrored(record)) {
            for network in guests
                .iter()
                .filter(|guest| guest.workspace == host.workspace)
                .map(|guest| guest.conversation)
            {
                for &port in ports
                    .iter()
                    .take(MAX_PER_JOB)
                    .filter(|&&port| !is_taken(network, port))
                {
                    if wanted.len() == MAX_MIRRORS {
                        return wanted;
                    }
                    wanted.insert(
                        Mirror {
                            network,
                            port,
                            service: record.id(),
                        },
                        record.clone(),
                    );
                }
            }
        }
        wanted
    }

    fn close_needless(&self) {
        let wanted = self.wanted();
        self.state
            .open
            .lock()
            .retain(|mirror, _| wanted.contains_key(mirror));
    }

    async fn open_missing(&self) {
        let _opening = self.state.opening.lock().await;
        for (mirror, service) in self.wanted() {
            if !self.state.open.lock().contains_key(&mirror)
                && let Err(error) = self.open(mirror, service).await
            {
                tracing::debug!(
                    "port {} of {} is not mirrored in {}: {error}",
                    mirror.port,
                    mirror.service,
                    mirror.network
                );
            }
        }
    }

    async fn open(&self, mirror: Mirror, service: Record) -> io::Result<()> {
        let socket = TcpStream::from(
            self.sandboxes
                .socket(mirror.network, SocketKind::Tcp4)
                .await?,
        );
        socket.set_nonblocking(true)?;
        // The service may have ended meanwhile, and its successor may need the port.
        if self
            .table
            .get(mirror.service)
            .is_ok_and(|job| job.is_some_and(|job| !job.has_ended()))
        {
            let relay = Relay::open_inside(
                TcpSocket::from_std_stream(socket),
                Arc::clone(&self.runner),
                service,
                mirror.port,
            )?;
            self.state.open.lock().insert(mirror, relay);
        }
        Ok(())
    }
}

fn is_mirrored(record: &Record) -> bool {
    record.has_own_network() && record.is_shared()
}
