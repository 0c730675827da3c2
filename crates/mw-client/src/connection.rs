//! One blocking connection to the daemon. Finding and starting a daemon is the caller's job.

use std::cmp::Ordering;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;

use mw_protocol::request::{Call, Caller, Envelope, Hello, PROTOCOL, Response};
use mw_protocol::{Error, VERSION, frame};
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

    pub fn call<C: Call>(&mut self, caller: &Caller, call: &C) -> Result<C::Reply, CallError> {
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
        let sent = self.stream.get_mut().write_all(&frames);
        if self.greeting.is_none() {
            self.greeting = Some(check_versions(frame::read(&mut self.stream)?)?);
        }
        sent?;
        self.receive()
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
