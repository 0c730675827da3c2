//! One blocking connection to the daemon. Finding and starting a daemon is the caller's job.

use std::cmp::Ordering;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use jiff::Timestamp;
use mw_protocol::request::{Call, Caller, Deadline, Envelope, Hello, PROTOCOL, Response};
use mw_protocol::{Error, ErrorKind, HumanDuration, VERSION, frame};
use mw_sys::process::ProcessId;
use serde::de::DeserializeOwned;

/// Why a request got no reply.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The daemon went away. The request may be sent again on a new connection.
    #[error("lost the connection to the daemon: {0}")]
    Lost(io::Error),
    #[error(transparent)]
    Refused(Error),
    /// The daemon speaks an older protocol, and has not acted on the request.
    #[error(transparent)]
    Outdated(Error),
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Refused(Error::failed(error.to_string())),
            _ => Self::Lost(error),
        }
    }
}

/// How a daemon answers a request that was added after it was built.
const UNKNOWN_REQUEST: &str = "malformed frame: unknown variant";
const RESTART: &str = "run `mw daemon restart`; running jobs carry on";

/// How long a reply may take before the daemon's process is looked at. The pauses then double.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// For the daemon to notice a deadline.
const SLACK: Duration = Duration::from_millis(500);
const MAX_OVERDUE: Duration = Duration::from_secs(16);

/// One connection to the daemon.
pub struct Connection {
    stream: BufReader<UnixStream>,
    greeting: Option<Hello>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            greeting: None,
        }
    }

    pub fn stream(&self) -> &UnixStream {
        self.stream.get_ref()
    }

    /// Whether the daemon, which has answered, is of another build than the one that is installed.
    pub fn is_stale(&self) -> bool {
        self.greeting
            .as_ref()
            .is_some_and(|daemon| daemon.is_replaced || daemon.version != VERSION)
    }

    /// Makes a request that does not wait for a job.
    pub fn call<C: Call>(&mut self, caller: &Caller, call: &C) -> Result<C::Reply, CallError> {
        self.call_until(caller, call, Deadline::Now)
    }

    /// Makes a request that the daemon answers by a deadline.
    pub fn call_until<C: Call>(
        &mut self,
        caller: &Caller,
        call: &C,
        deadline: Deadline,
    ) -> Result<C::Reply, CallError> {
        // The greeting travels with the first request, which saves a round trip. A daemon of
        // another protocol does not act on that request.
        let mut frames = if self.greeting.is_some() {
            Vec::new()
        } else {
            frame::encode(&Hello::ours())?
        };
        frames.extend(frame::encode(&Envelope {
            caller: caller.clone(),
            request: call.clone().into(),
        })?);
        // A daemon that does not run takes only as much as the socket holds.
        if frames.len() > 64 << 10 {
            self.stream().set_write_timeout(Some(MAX_OVERDUE))?;
        }
        let sent = self.stream.get_mut().write_all(&frames);
        if self.greeting.is_none() {
            self.await_data(deadline)?;
            self.greeting = Some(check_versions(frame::read(&mut self.stream)?)?);
        }
        sent?;
        self.await_data(deadline)?;
        self.receive()
    }

    /// Returns once the daemon has sent something or has hung up. Fails if it is overdue, and says why.
    fn await_data(&mut self, deadline: Deadline) -> Result<(), CallError> {
        let (mut pause, kind) = match deadline {
            Deadline::Now => (Some(FIRST_LOOK), ErrorKind::NoDaemon),
            Deadline::At(at) => (
                Some(HumanDuration::between(Timestamp::now(), at).duration() + SLACK),
                ErrorKind::TimedOut,
            ),
            Deadline::Never => (None, ErrorKind::NoDaemon),
        };
        let mut overdue = Duration::ZERO;
        while self.stream.buffer().is_empty() {
            self.stream().set_read_timeout(pause)?;
            match self.stream.fill_buf() {
                Ok(_) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
            let daemon = ProcessId::of_peer(self.stream());
            if let Some(ProcessId { pid, .. }) = daemon.filter(|daemon| daemon.is_suspended()) {
                let error = Error::new(
                    kind,
                    format!("the daemon, pid {pid}, is suspended; jobs keep running"),
                );
                return Err(CallError::Refused(
                    error.hint(format!("run `kill -CONT {pid}`, or `mw daemon restart`")),
                ));
            }
            // A stop or a tool takes as long as it takes, but a greeting or a timeout does not.
            if overdue >= MAX_OVERDUE && (self.greeting.is_none() || kind == ErrorKind::TimedOut) {
                return Err(CallError::Refused(
                    Error::new(kind, "the daemon does not answer").hint(RESTART),
                ));
            }
            pause = Some(overdue.max(FIRST_LOOK));
            overdue += overdue.max(FIRST_LOOK);
        }
        // For a daemon that is suspended in the middle of a frame. That counts as a lost connection.
        Ok(self.stream().set_read_timeout(Some(MAX_OVERDUE))?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, CallError> {
        let mut pieces = String::new();
        let mut response = frame::read(&mut self.stream)?;
        loop {
            response = match response {
                Response::Ok(reply) => return Ok(reply),
                Response::Error(error) if error.message.starts_with(UNKNOWN_REQUEST) => {
                    let error = Error::failed("the daemon is too old for this request");
                    return Err(CallError::Outdated(error.hint(RESTART)));
                }
                Response::Error(error) => return Err(CallError::Refused(error)),
                Response::Piece { text, last } => {
                    pieces.push_str(&text);
                    if last {
                        frame::decode(pieces.as_bytes())?
                    } else {
                        frame::read(&mut self.stream)?
                    }
                }
            };
        }
    }
}

fn check_versions(daemon: Hello) -> Result<Hello, CallError> {
    let failure = match daemon.protocol.cmp(&PROTOCOL) {
        Ordering::Equal => return Ok(daemon),
        Ordering::Less => CallError::Outdated,
        Ordering::Greater => CallError::Refused,
    };
    Err(failure(Error::failed(format!(
        "the builds differ: this is mw {VERSION} (protocol {PROTOCOL}), and the daemon is {} (protocol {})",
        daemon.version, daemon.protocol
    ))
    .hint(RESTART)))
}
