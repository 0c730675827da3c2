//! Judging an agent's line in a process of its own, within a budget of time, memory and stack.
//!
//! The shell parser backtracks and recurses without limit, and a glob can name a whole disk. A
//! thread could be neither stopped nor kept from overflowing its stack. A process can.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mw_policy::{Case, Judgement, Policy, PolicyContext, Purpose, Reading};
use mw_protocol::{Context, ConversationId, Error, Mode, Result, frame};
use mw_sys::process::ProcessId;
use parking_lot::Mutex;
use rustix::process::{DumpableBehavior, Resource, Rlimit, Signal};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::per_key::PerKey;
use crate::processes::{identify, reap};
use crate::wire::Framed;

/// The argument that makes `mwd` a judge.
pub const ARGUMENT: &str = "--judge";

/// Processor time, so that a busy machine changes no verdict.
const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_MEMORY_BYTES: u64 = 256 << 20;
const STACK_BYTES: usize = 8 << 20;
/// For a file system that does not answer, which takes no processor time.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A larger judgement would cost the daemon what the judge is there to spare it.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For one conversation, whose lines then wait only for each other.
const MAX_AT_ONCE: usize = 2;
/// A judge may be busy for its whole budget, and the daemon must not wait for a processor meanwhile.
const NICE: i32 = 10;
/// How long an idle judge waits for another line.
const SPARE_LIFE: Duration = Duration::from_secs(60);

/// The longest command that is judged, or run.
pub const MAX_COMMAND_BYTES: usize = 1 << 20;

/// The daemon's judges. Each line gets one to itself, so that no conversation waits for another.
#[derive(Default)]
pub struct Judges {
    spare: Arc<Mutex<Option<Judge>>>,
    /// Ends the spare.
    expiry: Mutex<Option<JoinHandle<()>>>,
    /// Bounds how many lines of one conversation are judged at once.
    slots: PerKey<ConversationId, Semaphore>,
}

impl Judges {
    /// Judges a line. One that is over the budget counts as not understood.
    pub async fn judge(&self, conversation: ConversationId, case: &Case) -> Result<Judgement> {
        check_size(case.line.len())?;
        let slots = self
            .slots
            .get_or_make(conversation, || Semaphore::new(MAX_AT_ONCE));
        let _slot = slots.acquire().await.cannot("judge the line")?;
        for reading in [Reading::Parsed, Reading::Skimmed] {
            let spare = self
                .spare
                .lock()
                .take()
                .filter(|spare| spare.process.is_alive());
            let mut judge = spare
                .map_or_else(Judge::spawn, Ok)
                .cannot("start a judge")?;
            if let Ok(Ok(judgement)) = tokio::time::timeout(TIMEOUT, judge.ask(case, reading)).await
            {
                self.keep(judge);
                return Ok(judgement);
            }
            tracing::info!(
                "a line of {} bytes is over the budget for judging",
                case.line.len()
            );
        }
        Ok(case.judge(Reading::Unread))
    }

    /// Judges a line that is to be a job by what no job may do, whatever the mode and the rules.
    pub(crate) async fn judge_job(
        &self,
        conversation: ConversationId,
        line: String,
        setting: PolicyContext,
        standard: Standard,
    ) -> Result<Judgement> {
        let policy = Policy {
            mode: Mode::Full,
            rules: Vec::new(),
            setting,
        };
        let case = Case {
            policy,
            line,
            purpose: Purpose::Job,
        };
        let judgement = self.judge(conversation, &case).await?;
        may_be_a_job(&judgement, standard).map(|()| judgement)
    }

    fn keep(&self, judge: Judge) {
        *self.spare.lock() = Some(judge);
        let spare = Arc::clone(&self.spare);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(SPARE_LIFE).await;
            *spare.lock() = None;
        });
        if let Some(earlier) = self.expiry.lock().replace(expiry) {
            earlier.abort();
        }
    }
}

/// Refuses a command of this many bytes, if that is too many.
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_COMMAND_BYTES {
        return Err(
            Error::invalid("the command is over the limit of 1 MiB").hint("put it in a script")
        );
    }
    Ok(())
}

/// How strictly a line that is to be a job is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    /// It is sandboxed, or no person will be asked.
    Strict,
    /// A person agrees to it.
    WithConsent,
    /// Whether it may run was decided before, as by another agent's host. It only has to be able to work without a terminal.
    Workable,
}

/// Refuses a line that cannot be an agent's job.
pub fn may_be_a_job(Judgement { obstacles, .. }: &Judgement, standard: Standard) -> Result<()> {
    let never = |reason| {
        Error::denied(format!("this line can never be a background job: it {reason}"))
            .hint("split the line, do that piece as a normal foreground command, and run the rest as a job")
    };
    let refusal = match standard {
        Standard::Strict => obstacles.unasked.as_ref().map(never),
        Standard::WithConsent => obstacles.despite_consent.as_ref().map(never),
        Standard::Workable => obstacles.needs_a_terminal.as_ref().map(|reason| {
            Error::denied(format!("this line cannot work as a job without a terminal: it {reason}, which may ask for a password"))
                .hint("if no password is needed, use `sudo -n`; otherwise give the job a tty, and the user can type it with `mw attach`")
        }),
    };
    refusal.map_or(Ok(()), Err)
}

/// One judging process. It is killed when this is dropped.
struct Judge {
    process: ProcessId,
    link: Framed,
}

impl Judge {
    fn spawn() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let link = Framed::from_std(ours)?;
        let child = Command::new(mw_sys::programs::OWN)
            .arg0("mw-judge")
            .arg(ARGUMENT)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let process = identify(&child)?;
        tokio::spawn(reap(process));
        Ok(Self { process, link })
    }

    async fn ask(&mut self, case: &Case, reading: Reading) -> io::Result<Judgement> {
        self.link.send(&(case, reading)).await?;
        self.link.receive().await
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        // This fails only if it has ended already.
        let _ = self.process.signal(Signal::KILL);
    }
}

/// A judge's whole life: it answers the cases on its stdin. Going over the budget kills it.
pub fn serve() -> io::Result<()> {
    rustix::thread::set_name(c"mw-judge")?;
    rustix::process::nice(NICE)?;
    // That death is no crash, and must leave no core file.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let most = rustix::process::getrlimit(Resource::Data)
        .maximum
        .unwrap_or(u64::MAX);
    let memory = Some(most.min(MAX_MEMORY_BYTES));
    rustix::process::setrlimit(
        Resource::Data,
        Rlimit {
            current: memory,
            maximum: memory,
        },
    )?;
    let mut daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let answer_all = move || loop {
        mw_sys::signals::die_after_computing_for(MAX_TIME)?;
        let (case, reading): (Case, Reading) = frame::read(&mut daemon)?;
        let answer = frame::encode(&case.judge(reading))?;
        if answer.len() > MAX_ANSWER_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        daemon.write_all(&answer)?;
    };
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(answer_all)?;
    thread
        .join()
        .unwrap_or_else(|_| Err(io::Error::other("judging panicked")))
}
