//! One `ssh` connection to a host. It forwards a local socket to the host's daemon, so each request is an ordinary
//! client's there, and `ssh` keeps them from delaying one another.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use mw_protocol::remote::{GREETING_PREFIX, Greeting};
use mw_protocol::request::{Call, Caller, Envelope, Hello, PROTOCOL, Response};
use mw_protocol::{Error, OsText, ProcessEnv, Result, frame, words};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::ssh::{ANY_NAME, Ssh, THROUGH_THE_LINK};
use crate::helper::Printed;
use crate::tether::Tethered;
use crate::wire::Framed;

/// `ssh` ends a connection that has been silent for this long.
pub const SILENCE: Duration = Duration::from_secs(15);
/// For a login, its shell's profile and the start of the host's daemon.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_GREETING_BYTES: u64 = 4 << 20;
/// A connection that nothing uses is closed after this long, so that it wakes nobody.
const IDLE_AFTER: Duration = Duration::from_secs(600);
const MAX_SPARE_CONNECTIONS: usize = 16;
/// sshd allows ten commands on one connection.
const MAX_FETCHES: usize = 4;
const DAEMON_SOCKET: &str = "daemon";

/// An open connection.
pub struct Session {
    pub(super) ssh: Ssh,
    greeting: Greeting,
    /// None once it is closed.
    master: Mutex<Option<Tethered>>,
    /// To the host's daemon, between two requests.
    spare: Mutex<Vec<Framed>>,
    used_at: Mutex<Instant>,
    /// The local sockets that lead to the host.
    forwards: tokio::sync::Mutex<HashSet<String>>,
    /// Copies to the host take turns, since two may be of one workspace.
    pub(super) sending: tokio::sync::Mutex<()>,
    pub(super) fetching: Semaphore,
}

/// Why something was not done on a host.
pub enum Failure {
    /// The link has failed, and it may have been done all the same.
    Lost(Error),
    Refused(Error),
}

impl From<Failure> for Error {
    fn from((Failure::Lost(error) | Failure::Refused(error)): Failure) -> Self {
        error
    }
}

impl Session {
    pub(super) async fn open(ssh: Ssh) -> Result<Arc<Self>> {
        let (master, output) = ssh.connect()?;
        let mut output = BufReader::new(output);
        let too_slow = |_| {
            Error::failed(format!(
                "{} has not finished the login in {}s",
                ssh.host.name,
                LOGIN_TIMEOUT.as_secs()
            ))
            .hint("check that its login shell asks no question")
        };
        let greeting = tokio::time::timeout(LOGIN_TIMEOUT, read_greeting(&mut output))
            .await
            .map_err(too_slow)?
            .map_err(|printed| ssh.failure(&printed))?;
        let session = Arc::new(Self {
            ssh,
            greeting,
            master: Mutex::new(Some(master)),
            spare: Mutex::default(),
            used_at: Mutex::new(Instant::now()),
            forwards: Default::default(),
            sending: Default::default(),
            fetching: Semaphore::new(MAX_FETCHES),
        });
        tokio::spawn(close_in_time(Arc::downgrade(&session), output));
        let first = session.new_connection().await.map_err(|error| {
            Error::because(format_args!("reach the daemon on {}", session.ssh.host.name), error)
                .hint("its sshd must allow forwarding: see AllowStreamLocalForwarding, AllowTcpForwarding and DisableForwarding")
        })?;
        session.spare.lock().push(first);
        Ok(session)
    }

    pub fn is_open(&self) -> bool {
        self.master.lock().is_some()
    }

    /// Ends the connection, and so every request on it.
    pub fn close(&self) {
        *self.master.lock() = None;
        self.spare.lock().clear();
    }

    /// What a login on the host gets.
    pub fn login(&self) -> &ProcessEnv {
        &self.greeting.login
    }

    pub fn home(&self) -> &Path {
        self.login().cwd.as_path()
    }

    pub fn machine(&self) -> &str {
        &self.greeting.machine
    }

    pub fn version(&self) -> String {
        words::shorten(&words::one_line(&self.greeting.version), 40)
    }

    /// Makes a request of the host's daemon.
    pub async fn call<C: Call>(&self, caller: &Caller, call: &C) -> Result<C::Reply, Failure> {
        *self.used_at.lock() = Instant::now();
        let exchange = async {
            let spare = self.spare.lock().pop();
            let mut connection = match spare {
                Some(spare) => spare,
                None => self.new_connection().await?,
            };
            connection
                .send(&Envelope {
                    caller: caller.clone(),
                    request: call.clone().into(),
                })
                .await?;
            let reply = receive::<C>(&mut connection).await?;
            let mut spare = self.spare.lock();
            // A daemon hangs up after some errors.
            if reply.is_ok() && spare.len() < MAX_SPARE_CONNECTIONS {
                spare.push(connection);
            }
            io::Result::Ok(reply)
        };
        match exchange.await {
            Ok(reply) => reply.map_err(|error| Failure::Refused(self.as_the_hosts(error))),
            Err(error) => Err(self.lost(error)),
        }
    }

    /// Connects to a port on the host's loopback.
    pub async fn connect(&self, port: u16) -> io::Result<UnixStream> {
        self.through(&port.to_string(), &format!("localhost:{port}"))
            .await
    }

    /// Closes the session after a failure of its link.
    pub(super) fn lost(&self, cause: impl std::fmt::Display) -> Failure {
        self.close();
        let cause = words::shorten(&words::one_line(&cause.to_string()), 200);
        Failure::Lost(Error::failed(format!(
            "the link to {} was lost: {cause}",
            self.ssh.host.name
        )))
    }

    /// An error of the host's is data, and its hint is about a command line there.
    fn as_the_hosts(&self, error: Error) -> Error {
        let tame = |text: &str| words::shorten(&words::one_line(text), 500);
        let host = &self.ssh.host.name;
        Error {
            kind: if error.kind == mw_protocol::ErrorKind::NoDaemon {
                mw_protocol::ErrorKind::Failed
            } else {
                error.kind
            },
            message: format!("on {host}: {}", tame(&error.message)),
            hint: error.hint.map(|hint| format!("on {host}: {}", tame(&hint))),
        }
    }

    async fn new_connection(&self) -> io::Result<Framed> {
        // Unlike the socket's own path, this is short, and has no character that `ssh` would read as syntax.
        let socket = format!("/proc/{}/cwd/daemon.sock", self.greeting.pid);
        let mut connection = Framed::new(self.through(DAEMON_SOCKET, &socket).await?);
        connection.send(&Hello::ours()).await?;
        if connection.receive::<Hello>().await?.protocol != PROTOCOL {
            return Err(io::Error::other("it speaks another protocol"));
        }
        Ok(connection)
    }

    /// Connects to something on the host, through a local socket that is made at the first time.
    async fn through(&self, socket: &str, target: &str) -> io::Result<UnixStream> {
        let mut forwards = self.forwards.lock().await;
        if !forwards.contains(socket) {
            let route = format!("./{socket}:{target}");
            let argv = THROUGH_THE_LINK
                .split(' ')
                .chain(["-O", "forward", "-L", &route, ANY_NAME]);
            let printed = self
                .ssh
                .run(argv.map(OsText::from).collect())
                .await
                .map_err(io::Error::other)?;
            if printed.status != Some(0) {
                return Err(io::Error::other(printed.detail()));
            }
            forwards.insert(socket.to_owned());
        }
        // This blocks while `ssh` has a backlog.
        let path = self.ssh.directory.join(socket);
        let stream = crate::waiting::off_thread(move || mw_sys::socket::connect(&path)).await?;
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream)
    }
}

/// If no greeting comes, returns all that was printed instead.
async fn read_greeting(output: &mut BufReader<UnixStream>) -> Result<Greeting, Printed> {
    let (mut output, mut printed) = (output.take(MAX_GREETING_BYTES), Vec::new());
    loop {
        let start = printed.len();
        if !matches!(output.read_until(b'\n', &mut printed).await, Ok(1..)) {
            return Err(Printed::parse(printed));
        }
        if let Some(json) = printed[start..].strip_prefix(GREETING_PREFIX.as_bytes()) {
            // The line holds the host's environment, which must reach no message.
            let unreadable = || Printed {
                bytes: b"its greeting cannot be read".to_vec(),
                status: Some(1),
            };
            return serde_json::from_slice(json).map_err(|_| unreadable());
        }
    }
}

async fn receive<C: Call>(connection: &mut Framed) -> io::Result<Result<C::Reply>> {
    let (mut response, mut whole) = (connection.receive().await?, String::new());
    loop {
        response = match response {
            Response::Ok(reply) => return Ok(Ok(reply)),
            Response::Error(error) => return Ok(Err(error)),
            Response::Piece { text, last } if whole.len() <= frame::MAX_BYTES => {
                whole += &text;
                if last {
                    frame::decode(std::mem::take(&mut whole).as_bytes())?
                } else {
                    connection.receive().await?
                }
            }
            Response::Piece { .. } => {
                return Err(io::Error::other("a reply is over the limit of 16 MiB"));
            }
        };
    }
}

/// Closes a session when its `ssh` has ended, or when nothing has used it for a while.
async fn close_in_time(session: Weak<Session>, mut output: BufReader<UnixStream>) {
    let is_idle = || {
        session.upgrade().is_none_or(|open| {
            Arc::strong_count(&open) <= 2 && open.used_at.lock().elapsed() >= IDLE_AFTER
        })
    };
    let mut sink = tokio::io::sink();
    while tokio::time::timeout(IDLE_AFTER, tokio::io::copy(&mut output, &mut sink))
        .await
        .is_err()
        && !is_idle()
    {}
    if let Some(session) = session.upgrade() {
        session.close();
    }
}
