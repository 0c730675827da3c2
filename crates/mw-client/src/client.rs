//! Requests to the daemon that ride out its restarts and crashes.

mod losses;

use std::io::IsTerminal;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Once};
use std::time::Instant;

use mw_config::Roots;
use mw_protocol::request::{Call, Caller, Deadline};
use mw_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use self::losses::Losses;
use crate::connection::CallError;
use crate::connection::Connection;
use crate::{launcher, print};

pub struct Client {
    pub roots: Roots,
    pub caller: Caller,
    connection: Option<Connection>,
    has_connected: bool,
    hang_up: Option<HangUp>,
    /// It prints nothing, since a full-screen view owns the terminal.
    pub is_quiet: bool,
}

/// Ends a client's request from another thread, for good.
#[derive(Clone, Default)]
pub struct HangUp(Arc<Mutex<(bool, Option<UnixStream>)>>);

impl HangUp {
    pub fn now(&self) {
        let (hung_up, stream) = &mut *self.0.lock();
        *hung_up = true;
        // It may be closed already.
        let _ = stream.take().map(|stream| stream.shutdown(Shutdown::Both));
    }

    fn attach(&self, to: Option<&UnixStream>) -> Result<()> {
        let (hung_up, stream) = &mut *self.0.lock();
        *stream = to.and_then(|to| to.try_clone().ok());
        if *hung_up {
            Err(Error::failed("the request was cancelled"))
        } else {
            Ok(())
        }
    }
}

impl Client {
    pub fn new(roots: Roots, caller: Caller) -> Self {
        Self {
            roots,
            caller,
            connection: None,
            has_connected: false,
            hang_up: None,
            is_quiet: false,
        }
    }

    /// One with a connection of its own.
    pub fn twin(&self) -> Self {
        let mut twin = Self::new(self.roots.clone(), self.caller.clone());
        (twin.has_connected, twin.is_quiet) = (self.has_connected, self.is_quiet);
        twin
    }

    /// On purpose, since this client last spoke to it.
    pub fn daemon_was_stopped(&self) -> bool {
        self.has_connected && !self.roots.socket_link().is_symlink()
    }

    /// Gives up what this connection has claimed. The next request connects again.
    pub fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            // It may be closed already.
            let _ = connection.stream().shutdown(Shutdown::Both);
        }
    }

    pub fn hang_up_handle(&mut self) -> HangUp {
        self.hang_up.get_or_insert_default().clone()
    }

    pub fn call<C: Call>(&mut self, call: &C) -> Result<C::Reply> {
        self.call_patiently(call, Deadline::Now)
    }

    /// For a request that waits anyway. If the daemon goes and this client is not to start
    /// another, it waits for the next one for as long as it would have waited for the reply.
    pub fn call_patiently<C: Call>(&mut self, call: &C, deadline: Deadline) -> Result<C::Reply> {
        self.call_or(call, deadline, None)
    }

    /// For a request that is not worth replacing an older daemon. If the daemon does not know it, the reply is empty.
    pub fn call_if_known<C: Call<Reply: Default>>(
        &mut self,
        call: &C,
        deadline: Deadline,
    ) -> Result<C::Reply> {
        self.call_or(call, deadline, Some(C::Reply::default()))
    }

    fn call_or<C: Call>(
        &mut self,
        call: &C,
        deadline: Deadline,
        if_outdated: Option<C::Reply>,
    ) -> Result<C::Reply> {
        let (mut losses, mut has_restarted) = (Losses::of_a_request(deadline), false);
        loop {
            let mut connection = self
                .connection
                .take()
                .map_or_else(|| self.connect(deadline), Ok)?;
            let sent = Instant::now();
            let lost = match connection.call_until(&self.caller, call, deadline) {
                Err(CallError::Lost(cause)) => cause,
                Err(CallError::Refused(error)) => return Err(error),
                // Never the other way round, so that two builds do not take turns.
                Err(CallError::Outdated(error)) => {
                    if let Some(reply) = if_outdated {
                        return Ok(reply);
                    }
                    if std::mem::replace(&mut has_restarted, true)
                        || launcher::may_autostart(&self.roots).is_err()
                    {
                        return Err(error);
                    }
                    if !self.is_quiet {
                        print::note(
                            "The daemon is of an older build, so it is being replaced. Jobs carry on.",
                        );
                    }
                    launcher::restart(&self.roots)?;
                    continue;
                }
                Ok(reply) => {
                    if connection.is_stale() && !self.is_quiet {
                        offer_restart();
                    }
                    self.connection = Some(connection);
                    return Ok(reply);
                }
            };
            // There is no such file until a daemon has crashed.
            let last_crash = std::fs::read(self.roots.last_crash()).ok();
            let pause = losses.add(sent.elapsed(), last_crash).map_err(|reason| {
                Error::new(ErrorKind::NoDaemon, format!("{reason}: {lost}"))
                    .hint(format!("see {}", self.roots.daemon_log().display()))
            })?;
            std::thread::sleep(pause);
        }
    }

    fn connect(&mut self, deadline: Deadline) -> Result<Connection> {
        let attach = |to| {
            self.hang_up
                .as_ref()
                .map_or(Ok(()), |hang_up| hang_up.attach(to))
        };
        attach(None)?;
        let stream =
            launcher::find(&self.roots).map_or_else(|| self.without_daemon(deadline), Ok)?;
        attach(Some(&stream))?;
        self.has_connected = true;
        Ok(Connection::new(stream))
    }

    fn without_daemon(&self, deadline: Deadline) -> Result<UnixStream> {
        let refusal = match launcher::may_autostart(&self.roots) {
            Ok(()) if self.daemon_was_stopped() => {
                Error::new(ErrorKind::NoDaemon, "the daemon was stopped")
            }
            Ok(()) => return launcher::start(&self.roots).map_err(in_codex),
            Err(refusal) => refusal,
        };
        let until = match deadline {
            Deadline::At(until) if self.has_connected => Some(until),
            Deadline::Never if self.has_connected => None,
            _ => return Err(refusal),
        };
        if !self.is_quiet {
            print::note("the daemon has stopped; waiting for the next one");
        }
        launcher::await_daemon(&self.roots, until)
    }
}

/// Codex's sandbox hides the daemon, and no setting of ours mends that.
fn in_codex(error: Error) -> Error {
    match std::env::var_os("CODEX_THREAD_ID") {
        Some(_) => error.hint("Codex's sandbox keeps mw from its daemon; call the meanwhile tools instead: job_start, job_list, job_output, job_wait"),
        None => error,
    }
}

/// A restart would cancel running turns, so while the daemon still works, that is for the user to decide.
fn offer_restart() {
    static OFFERED: Once = Once::new();
    if std::io::stderr().is_terminal() {
        OFFERED.call_once(|| print::note("The daemon is of another build. `mw daemon restart` replaces it, and jobs carry on."));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // The handle's copy of the socket would keep the connection open.
        self.hang_up.iter().for_each(HangUp::now);
    }
}
