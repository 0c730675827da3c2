//! The runner for this machine: each run is a process tree under a keeper.

mod feed;
mod files;
mod keepers;
mod launch;
mod link;
mod orphans;
mod plan;
mod probe;
mod scope;
mod strays;
mod usage;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, FutureExt};
use jiff::Timestamp;
use mw_config::Settings;
use mw_keeper::control::{KeeperReply, KeeperRequest};
use mw_keeper::journal::{self, JournalEntry, Prompt};
use mw_protocol::request::{Input, Screen};
use mw_protocol::{
    Activity, Command, ConversationId, Enforcement, Error, HumanDuration, JobSpec, RequestId,
    Result, RunId, Size, State, Watch, WorkId, words,
};
use mw_sandbox::namespaces::SocketKind;
use mw_store::{LocalRun, Place, Record, RunState};
use mw_sys::listeners::Listeners;
use mw_sys::process::ProcessId;
use mw_sys::socket;
use rustix::process::Signal;
use tokio::net::{TcpSocket, TcpStream};

use self::feed::KeeperFeed;
pub use self::files::journal as journal_path;
use self::files::{RunFiles, local};
use self::keepers::Keepers;
use self::launch::LocalStart;
use self::link::{Link, Links};
pub use self::plan::batch_launch;
pub use self::scope::Scope;
use super::{Feed, Inspection, LineSearch, Move, Prepared, Runner, Stopping, TreeUsage};
use crate::patience;
use crate::per_key::PerKey;
use crate::sandboxes::Sandboxes;
use crate::table::Tracked;
use crate::waiting::off_thread;

/// Each takes one of the 512 connections that a keeper serves, and a stop must find one free.
const MAX_FOLLOWERS: usize = 448;

/// Runs commands on this machine. It owns the links to the keepers, and their files.
pub struct LocalRunner {
    settings: Settings,
    sandboxes: Arc<Sandboxes>,
    keepers: Arc<Keepers>,
    links: Links,
    enforcement: Enforcement,
    /// Each wait for a run's output has a clone.
    followers: PerKey<RunId, ()>,
}

impl LocalRunner {
    /// A runner that starts `keeper_program` for each run.
    pub fn new(
        settings: Settings,
        sandboxes: Arc<Sandboxes>,
        keeper_program: PathBuf,
        scope: Result<Scope>,
    ) -> Self {
        let enforcement = Scope::enforcement(&scope);
        probe::end_earlier(settings.roots());
        let keepers = Keepers::new(
            keeper_program,
            settings.roots().data.path.clone(),
            scope.ok(),
        );
        Self {
            links: Links(settings.clone()),
            enforcement,
            settings,
            sandboxes,
            keepers,
            followers: PerKey::default(),
        }
    }

    async fn prepare_start(
        &self,
        conversation: ConversationId,
        spec: &mut JobSpec,
    ) -> Result<LocalStart> {
        let sandbox = match &spec.sandbox {
            Some(sandbox) => Some(
                self.sandboxes
                    .prepare(conversation, sandbox.clone())
                    .await?,
            ),
            None => None,
        };
        LocalStart::new(
            self.settings.clone(),
            Arc::clone(&self.keepers),
            sandbox,
            spec,
        )
        .await
    }

    fn files(&self, began_as: WorkId) -> RunFiles {
        RunFiles::new(self.settings.roots(), began_as)
    }

    /// Counts one more wait for a run's output, for as long as the result is kept.
    fn follow(&self, job: &Tracked) -> Result<Arc<()>> {
        let record = job.record();
        let follower = self.followers.get(record.run.id);
        if Arc::strong_count(&follower) > MAX_FOLLOWERS {
            let message = format!(
                "{} has {MAX_FOLLOWERS} followers already, which is the limit",
                record.label()
            );
            return Err(Error::conflict(message).hint("end some of them"));
        }
        Ok(follower)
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
        Ok(Box::new(self.prepare_start(conversation, spec).await?))
    }

    fn enforcement(&self) -> Enforcement {
        self.enforcement.clone()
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

    async fn recall_runs(&self) -> Vec<WorkId> {
        let roots = self.settings.roots().clone();
        off_thread(move || strays::recall(&roots)).await
    }

    fn rediscover(&self, began_as: WorkId, spec: &JobSpec) -> (Place, WorkId) {
        let keepers_dir = self.settings.roots().keepers_dir();
        // Either may be gone: the socket with the runtime root, or the start of a long journal.
        let listening = socket::connect(&files::socket(&keepers_dir, began_as)).ok();
        let (mut keeper, mut id) = (listening.and_then(ProcessId::of_peer), began_as);
        for entry in self.journal(began_as) {
            match entry {
                JournalEntry::Started { keeper: first, .. } => keeper = keeper.or(first),
                JournalEntry::Moved { job, .. } => id = job.into(),
                _ => {}
            }
        }
        let run = LocalRun {
            keeper,
            keepers_dir,
            own_network: launch::has_own_network(spec),
            process: None,
        };
        (Place::Local(run), id)
    }

    fn disk_bytes(&self, began_as: WorkId) -> u64 {
        self.files(began_as).disk_bytes()
    }

    fn was_executed(&self, record: &Record) -> bool {
        record.run.pid.is_some() || self.files(record.run.began_as).journal.exists()
    }

    fn last_sign_of_life(&self, record: &Record) -> Option<Timestamp> {
        local(record)
            .keeper
            .filter(|keeper| !keeper.is_of_this_boot())?;
        let written_at =
            |path: &PathBuf| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
        let files = [&self.files(record.run.began_as).journal, &record.log];
        files
            .into_iter()
            .filter_map(written_at)
            .chain([record.run.started_at])
            .max()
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

    async fn stop(&self, job: &Tracked, Stopping { by, now, reason }: Stopping) -> Result<()> {
        let request = KeeperRequest::Stop { by, now, reason };
        self.links.send(job, request).await.map(drop)
    }

    async fn pause(&self, job: &Tracked, is_paused: bool) -> Result<()> {
        self.links
            .tell(
                job,
                if is_paused {
                    KeeperRequest::Pause
                } else {
                    KeeperRequest::Unpause
                },
            )
            .await
    }

    async fn set_deadline(
        &self,
        job: &Tracked,
        request: RequestId,
        deadline: Option<Timestamp>,
        warn_ahead: Option<HumanDuration>,
    ) -> Result<()> {
        self.links
            .tell(
                job,
                KeeperRequest::Limit {
                    request,
                    deadline,
                    warn_ahead,
                },
            )
            .await
    }

    async fn signal(&self, job: &Tracked, request: RequestId, signal: Signal) -> Result<()> {
        self.links
            .tell(
                job,
                KeeperRequest::Signal {
                    request,
                    number: signal.as_raw(),
                },
            )
            .await
    }

    async fn mark_ready(&self, job: &Tracked, attempt: u32) -> Result<()> {
        self.links.tell(job, KeeperRequest::Ready { attempt }).await
    }

    async fn try_beside(&self, job: &Tracked, mut spec: JobSpec) -> Result<(State, String)> {
        let conversation = job.record().conversation;
        let start = self.prepare_start(conversation, &mut spec).await?;
        probe::run(self.settings.roots(), start, job, spec).await
    }

    async fn input(&self, job: &Tracked, input: Input) -> Result<()> {
        let Input {
            request_id: request,
            bytes,
            attached,
            secret,
            ..
        } = input;
        self.links
            .tell(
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
        self.links.tell(job, KeeperRequest::Resize(size)).await
    }

    async fn watch(&self, job: &Tracked, request: RequestId, watch: Watch) -> Result<()> {
        self.links
            .tell(job, KeeperRequest::Watch { request, watch })
            .await
    }

    async fn move_to_job(&self, call: &Tracked, to: Move) -> Result<()> {
        let Move {
            job,
            log,
            limit,
            lifetime,
            stall,
        } = to;
        self.links
            .tell(
                call,
                KeeperRequest::Move {
                    job,
                    log: log.into(),
                    limit,
                    lifetime,
                    warn_ahead: patience::warning_for(limit),
                    stall: patience::stall_to_watch(stall),
                },
            )
            .await
    }

    async fn screen(&self, job: &Tracked) -> Result<Option<Screen>> {
        if !job.record().work.has_tty() {
            return Ok(None);
        }
        Ok(match self.links.ask(job, KeeperRequest::Screen).await? {
            Some(KeeperReply::Screen(screen)) => screen,
            _ => None,
        })
    }

    async fn until_output(&self, job: &Tracked, position: u64) -> Result<()> {
        if job.record().is_queued() {
            if job.view().output_bytes <= position {
                job.next_run().await;
            }
            return Ok(());
        }
        let _follower = self.follow(job)?;
        self.links
            .ask(job, KeeperRequest::OutputAfter(position))
            .await
            .map(drop)
    }

    async fn restore_log(&self, job: &Tracked) -> Result<()> {
        // A keeper does that before it answers any request.
        self.links
            .ask(job, KeeperRequest::Subscribe)
            .await
            .map(drop)
    }

    async fn look_for_line(&self, job: &Tracked, pattern: &str) -> Result<Box<dyn LineSearch>> {
        let (follower, next_run) = (self.follow(job)?, job.next_run().boxed());
        let mut link = self
            .links
            .send(job, KeeperRequest::Line(pattern.to_owned()))
            .await?;
        link.next_reply().await?;
        Ok(Box::new(KeeperSearch {
            next_run,
            link,
            _follower: follower,
        }))
    }

    async fn usage(&self, record: &Record) -> Option<TreeUsage> {
        let keeper = local(record).keeper.filter(|_| !record.has_ended())?;
        off_thread(move || usage::below(keeper)).await
    }

    async fn activity(&self, record: &Record) -> Option<Activity> {
        let keeper = local(record)
            .keeper
            .filter(|keeper| record.is_under_way() && keeper.is_alive())?;
        let mut activity = off_thread(move || usage::activity_below(keeper)).await;
        let printed_at = match crate::files::output_bytes(&record.log) {
            0 => Some(record.run.started_at),
            _ => crate::files::last_output_at(&record.log),
        };
        activity.silent_seconds = printed_at.map(|at| {
            HumanDuration::between(at, Timestamp::now())
                .duration()
                .as_secs_f64()
        });
        Some(activity)
    }

    async fn inspect(&self, records: &[Record]) -> Vec<Inspection> {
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
            let inspect = |(root, own_network): (Option<ProcessId>, Option<Listeners>)| {
                let root = root?;
                Some(Inspection {
                    ports: own_network.as_ref().unwrap_or(&machine).below(root).ports(),
                    is_suspended: mw_sys::process::is_suspended_below(root.pid),
                })
            };
            trees
                .into_iter()
                .map(|tree| inspect(tree).unwrap_or_default())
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
    next_run: BoxFuture<'static, ()>,
    link: Link,
    _follower: Arc<()>,
}

#[async_trait]
impl LineSearch for KeeperSearch {
    async fn found(mut self: Box<Self>) -> Result<Option<String>> {
        if self.link.is_to_a_queued_job() {
            (&mut self.next_run).await;
        }
        Ok(match self.link.next_reply().await? {
            Some(KeeperReply::Line(line)) => Some(line),
            _ => None,
        })
    }
}
