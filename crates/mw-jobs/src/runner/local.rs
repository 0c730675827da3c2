//! The runner for this machine: each run is a process tree under a keeper.

mod feed;
mod files;
mod keepers;
mod launch;
mod link;
mod orphans;
mod usage;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use mw_config::Settings;
use mw_keeper::control::{KeeperReply, KeeperRequest};
use mw_keeper::journal::{self, JournalEntry, Prompt};
use mw_protocol::request::{Input, Screen};
use mw_protocol::{
    Command, ConversationId, Error, JobId, JobSpec, Port, RequestId, Result, Size, StoppedBy,
    Watch, WorkId, words,
};
use mw_sandbox::namespaces::SocketKind;
use mw_store::{LocalRun, Place, Record, RunState};
use mw_sys::listeners::Listeners;
use mw_sys::process::ProcessId;
use mw_sys::socket;
use rustix::process::Signal;
use tokio::net::{TcpSocket, TcpStream};

use self::feed::KeeperFeed;
use self::files::{RunFiles, local};
use self::keepers::Keepers;
use self::launch::LocalStart;
use super::{Feed, LineSearch, Move, Prepared, Runner, TreeUsage};
use crate::sandboxes::Sandboxes;
use crate::table::Tracked;
use crate::waiting::off_thread;
use crate::wire::Framed;

/// Runs commands on this machine. It owns the links to the keepers, and their files.
pub struct LocalRunner {
    settings: Settings,
    sandboxes: Arc<Sandboxes>,
    keepers: Arc<Keepers>,
}

impl LocalRunner {
    /// A runner that starts `keeper_program` for each run.
    pub fn new(settings: Settings, sandboxes: Arc<Sandboxes>, keeper_program: PathBuf) -> Self {
        let keepers = Keepers::new(keeper_program, settings.roots().data.path.clone());
        Self {
            settings,
            sandboxes,
            keepers,
        }
    }

    fn files(&self, began_as: WorkId) -> RunFiles {
        RunFiles::new(self.settings.roots(), began_as)
    }

    /// The entries that a run's journal still has.
    fn journal(&self, began_as: WorkId) -> Vec<JournalEntry> {
        let read = journal::read(&self.files(began_as).journal, 0);
        read.map(|(entries, _)| entries).unwrap_or_default()
    }
}

#[async_trait]
impl Runner for LocalRunner {
    async fn prepare(
        &self,
        conversation: ConversationId,
        spec: &mut JobSpec,
    ) -> Result<Box<dyn Prepared>> {
        let sandbox = match &spec.sandbox {
            Some(sandbox) => Some(
                self.sandboxes
                    .prepare(conversation, sandbox.clone())
                    .await?,
            ),
            None => None,
        };
        let (settings, keepers) = (self.settings.clone(), Arc::clone(&self.keepers));
        Ok(Box::new(
            LocalStart::new(settings, keepers, sandbox, spec).await?,
        ))
    }

    async fn check_program(&self, spec: &JobSpec) -> Result<()> {
        let Command::Argv(argv) = &spec.command else {
            return Ok(());
        };
        let (program, process_env) = (
            argv.first().cloned().unwrap_or_default(),
            spec.process_env.clone(),
        );
        off_thread(
            move || match mw_sys::programs::find(program.as_path(), &process_env) {
                Some(_) => Ok(()),
                None => Err(Error::invalid(format!(
                    "cannot run {}: no such program",
                    words::quoted(&program.to_string())
                ))),
            },
        )
        .await
    }

    fn reattach(&self, record: &mut Record) -> Result<Box<dyn Feed>> {
        let journal = self.files(record.run.began_as).journal;
        if let RunState::WaitingForInput(prompt) = &mut record.run.state {
            *prompt = journal::last_prompt(&journal).unwrap_or_default();
        }
        Ok(Box::new(KeeperFeed::reattached(
            record,
            journal,
            Arc::clone(&self.keepers),
        )?))
    }

    fn rediscover(&self, job: JobId, spec: &JobSpec) -> Place {
        let keepers_dir = self.settings.roots().keepers_dir();
        // Either may be gone: the socket with the runtime root, or the start of a long journal.
        let listening = socket::connect(&files::socket(&keepers_dir, job.into())).ok();
        let keeper = listening.and_then(ProcessId::of_peer).or_else(|| {
            self.journal(job.into())
                .into_iter()
                .find_map(|entry| match entry {
                    JournalEntry::Started { keeper, .. } => keeper,
                    _ => None,
                })
        });
        Place::Local(LocalRun {
            keeper,
            keepers_dir,
            own_network: launch::has_own_network(spec),
            process: None,
        })
    }

    fn was_executed(&self, record: &Record) -> bool {
        record.run.pid.is_some() || self.files(record.run.began_as).journal.exists()
    }

    fn has_asked_for_a_secret(&self, record: &Record) -> bool {
        self.journal(record.run.began_as).iter().any(|entry| {
            matches!(
                entry,
                JournalEntry::WaitsForInput(Prompt { secret: true, .. })
            )
        })
    }

    fn remove_files(&self, began_as: WorkId) {
        self.files(began_as).remove();
    }

    async fn stop(&self, job: &Tracked, by: StoppedBy, now: bool) -> Result<()> {
        if let Some(keeper) = local(&job.record()).keeper {
            // A job can suspend its own keeper. This fails only if the keeper is gone.
            let _ = keeper.signal(Signal::CONT);
        }
        let request = KeeperRequest::Stop {
            by,
            now,
            reason: None,
        };
        link::send(job, request).await.map(drop)
    }

    async fn input(&self, job: &Tracked, input: Input) -> Result<()> {
        let Input {
            request_id: request,
            bytes,
            attached,
            secret,
            ..
        } = input;
        link::tell(
            job,
            KeeperRequest::Input {
                request,
                bytes,
                attached,
                secret,
            },
        )
        .await
    }

    async fn resize(&self, job: &Tracked, size: Size) -> Result<()> {
        link::tell(job, KeeperRequest::Resize(size)).await
    }

    async fn watch(&self, job: &Tracked, request: RequestId, watch: Watch) -> Result<()> {
        link::tell(job, KeeperRequest::Watch { request, watch }).await
    }

    async fn move_to_job(&self, call: &Tracked, to: Move) -> Result<()> {
        let Move {
            job,
            log,
            limit,
            lifetime,
        } = to;
        link::tell(
            call,
            KeeperRequest::Move {
                job,
                log: log.into(),
                limit,
                lifetime,
            },
        )
        .await
    }

    async fn screen(&self, job: &Tracked) -> Result<Option<Screen>> {
        if !job.record().work.has_tty() {
            return Ok(None);
        }
        Ok(match link::ask(job, KeeperRequest::Screen).await? {
            Some(KeeperReply::Screen(screen)) => screen,
            _ => None,
        })
    }

    async fn until_output(&self, job: &Tracked, position: u64) -> Result<()> {
        link::ask(job, KeeperRequest::OutputAfter(position))
            .await
            .map(drop)
    }

    async fn restore_log(&self, job: &Tracked) -> Result<()> {
        // A keeper does that before it answers any request.
        link::ask(job, KeeperRequest::Subscribe).await.map(drop)
    }

    async fn look_for_line(&self, job: &Tracked, pattern: &str) -> Result<Box<dyn LineSearch>> {
        let mut link = link::send(job, KeeperRequest::Line(pattern.to_owned())).await?;
        link::next_reply(job, link.as_mut()).await?;
        Ok(Box::new(KeeperSearch {
            job: job.clone(),
            link,
        }))
    }

    async fn usage(&self, record: &Record) -> Option<TreeUsage> {
        let keeper = local(record).keeper.filter(|_| !record.has_ended())?;
        off_thread(move || usage::below(keeper)).await
    }

    async fn ports(&self, records: &[Record]) -> Vec<Vec<Port>> {
        let mut trees = Vec::new();
        for record in records {
            let own_network = if local(record).own_network {
                Some(self.listeners_around(record).await.unwrap_or_default())
            } else {
                None
            };
            trees.push((root_process(record), own_network));
        }
        off_thread(move || {
            let machine = Listeners::now().unwrap_or_default();
            let ports = |(root, own_network): (Option<ProcessId>, Option<Listeners>)| {
                Some(
                    own_network
                        .as_ref()
                        .unwrap_or(&machine)
                        .below(root?)
                        .ports(),
                )
            };
            trees
                .into_iter()
                .map(|tree| ports(tree).unwrap_or_default())
                .collect()
        })
        .await
    }

    async fn listeners_around(&self, record: &Record) -> io::Result<Listeners> {
        if !local(record).own_network {
            return Listeners::now();
        }
        let socket = self
            .sandboxes
            .socket(record.conversation, SocketKind::Diagnostics);
        Listeners::through(&socket.await?)
    }

    async fn own_listeners(&self, record: &Record, listeners: Listeners) -> Listeners {
        match root_process(record) {
            Some(root) if !listeners.is_empty() => off_thread(move || listeners.below(root)).await,
            _ => Listeners::default(),
        }
    }

    async fn connect(&self, record: &Record, address: SocketAddr) -> io::Result<TcpStream> {
        if !local(record).own_network {
            return TcpStream::connect(address).await;
        }
        let kind = if address.is_ipv4() {
            SocketKind::Tcp4
        } else {
            SocketKind::Tcp6
        };
        let socket =
            std::net::TcpStream::from(self.sandboxes.socket(record.conversation, kind).await?);
        socket.set_nonblocking(true)?;
        mw_sys::network::stop_pacing(socket.as_fd());
        TcpSocket::from_std_stream(socket).connect(address).await
    }
}

/// The process above all that the command has started. In a sandbox that is the keeper's child,
/// whose own socket is the sandbox's proxy.
fn root_process(record: &Record) -> Option<ProcessId> {
    let run = local(record);
    run.process
        .filter(|_| record.work.is_sandboxed())
        .or(run.keeper)
}

struct KeeperSearch {
    job: Tracked,
    link: Option<Framed>,
}

#[async_trait]
impl LineSearch for KeeperSearch {
    async fn found(mut self: Box<Self>) -> Result<Option<String>> {
        Ok(
            match link::next_reply(&self.job, self.link.as_mut()).await? {
                Some(KeeperReply::Line(line)) => Some(line),
                _ => None,
            },
        )
    }
}
