//! The keeper's socket and its connections. Nothing here ever blocks.

use std::fs::DirBuilder;
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use mw_protocol::{Error, VERSION, frame, words};
use mw_sys::socket;
use mw_text::lines::Pattern;
use rustix::event::{PollFd, PollFlags};

use crate::control::{KeeperReply, KeeperRequest, Versioned, second_socket};

/// More connections than this wait in the kernel's queue.
const MAX_PEERS: usize = 512;

/// What a connection waits to be told.
pub enum Interest {
    Nothing,
    Journal,
    OutputAfter(u64),
    Line(Pattern),
}

pub struct Peer {
    stream: UnixStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    closed: bool,
    pub interest: Interest,
}

impl Peer {
    pub fn new(stream: UnixStream, interest: Interest) -> Self {
        let closed = stream.set_nonblocking(true).is_err();
        Self {
            stream,
            inbox: Vec::new(),
            outbox: Vec::new(),
            closed,
            interest,
        }
    }

    pub fn answer(&mut self, answer: &KeeperReply) {
        // Only pings repeat, and a peer that has yet to read one needs no second.
        if self.outbox.is_empty() || !matches!(self.interest, Interest::Journal) {
            self.outbox
                .extend(frame::encode(answer).unwrap_or_default());
            self.write();
        }
    }

    /// Does whatever reading and writing is possible, and returns the question if it has arrived.
    pub fn exchange(&mut self) -> Option<KeeperRequest> {
        self.write();
        match (&self.stream)
            .take(frame::MAX_BYTES as u64)
            .read_to_end(&mut self.inbox)
        {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.closed = true,
        }
        frame::take(&mut self.inbox).map_or_else(
            |_| {
                let too_old =
                    Error::conflict(format!("this job's keeper ({VERSION}) is too old for that"));
                self.answer(&KeeperReply::Refused(too_old.hint("restart the job")));
                self.closed = true;
                None
            },
            |ask| ask.map(|ask: Versioned<KeeperRequest>| ask.body),
        )
    }

    fn write(&mut self) {
        if self.outbox.is_empty() {
            return;
        }
        match self.stream.write(&self.outbox) {
            Ok(written) => drop(self.outbox.drain(..written)),
            Err(error) => self.closed |= error.kind() != io::ErrorKind::WouldBlock,
        }
    }
}

pub struct Peers {
    path: PathBuf,
    /// For when the runtime root is gone and cannot be made again, as after a logout.
    second_path: PathBuf,
    listener: UnixListener,
    pub connected: Vec<Peer>,
}

impl Peers {
    pub fn listen(path: &Path, journal: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            second_path: second_socket(journal),
            listener: bind(path)?,
            connected: Vec::new(),
        })
    }

    pub fn rebind(&mut self) {
        if self.path.exists() {
            return;
        }
        for path in [self.path.clone(), self.second_path.clone()] {
            if let Ok(listener) = bind(&path) {
                (self.listener, self.path) = (listener, path);
                return;
            }
        }
    }

    /// Takes the socket's name away, for good.
    pub fn unlink(&mut self) {
        // At worst a needless file stays.
        let _ = std::fs::remove_file(std::mem::take(&mut self.path));
    }

    pub fn accept(&mut self) {
        while self.connected.len() < MAX_PEERS
            && let Ok((stream, _)) = self.listener.accept()
        {
            self.connected.push(Peer::new(stream, Interest::Nothing));
        }
    }

    pub fn drop_closed(&mut self) {
        self.connected.retain(|peer| !peer.closed);
    }

    /// The listener, and then each connection in order.
    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let when = |condition, flag| if condition { flag } else { PollFlags::empty() };
        let listener = PollFd::new(
            &self.listener,
            when(self.connected.len() < MAX_PEERS, PollFlags::IN),
        );
        let peers = self.connected.iter().map(move |peer| {
            PollFd::new(
                &peer.stream,
                PollFlags::IN | when(!peer.outbox.is_empty(), PollFlags::OUT),
            )
        });
        std::iter::once(listener).chain(peers)
    }

    pub fn journal_grew(&mut self) {
        for peer in self
            .connected
            .iter_mut()
            .filter(|peer| matches!(peer.interest, Interest::Journal))
        {
            peer.answer(&KeeperReply::Done);
        }
    }

    pub fn await_lines(&self) -> bool {
        self.connected
            .iter()
            .any(|peer| matches!(peer.interest, Interest::Line(_)))
    }

    pub fn offer(&mut self, lines: &str) {
        for peer in &mut self.connected {
            if let Interest::Line(pattern) = &peer.interest
                && let Some(line) = pattern.first_match(lines)
            {
                peer.interest = Interest::Nothing;
                peer.answer(&KeeperReply::Line(words::shorten(line, 1000)));
            }
        }
    }

    pub fn log_reached(&mut self, end: u64) {
        for peer in &mut self.connected {
            if matches!(peer.interest, Interest::OutputAfter(position) if position < end) {
                peer.interest = Interest::Nothing;
                peer.answer(&KeeperReply::Done);
            }
        }
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.unlink();
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    socket::bind(path).or_else(|_| {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(path))?;
        socket::bind(path)
    })
}
