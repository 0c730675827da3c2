//! Starting a namespace process, and asking it for things. One question for each connection.

use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use mw_protocol::{Context, Error, Result, frame};
use mw_sys::process::ProcessId;
use mw_sys::socket;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::{NamespacesRequest, STAGE, SocketKind};

pub const TIMEOUT: Duration = Duration::from_secs(5);

/// Returns once it listens. It is nobody's child, so it outlives its starter.
pub fn start(keeper_program: &Path, socket: &Path, directory: &Path) -> Result<()> {
    let mut command = Command::new(keeper_program);
    command
        .arg(STAGE)
        .args([socket, directory])
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    match String::from_utf8_lossy(
        &command
            .output()
            .cannot("start the sandbox's namespace process")?
            .stderr,
    )
    .trim()
    {
        "" => Ok(()),
        complaint => Err(Error::failed(complaint)),
    }
}

pub struct Link(UnixStream);

impl Link {
    pub fn to(path: &Path) -> io::Result<Self> {
        let stream = socket::connect(path)?;
        stream
            .set_read_timeout(Some(TIMEOUT))
            .map(|()| Self(stream))
    }

    pub fn process(&self) -> io::Result<ProcessId> {
        ProcessId::of_peer(&self.0)
            .ok_or_else(|| io::Error::other("the namespace process has gone"))
    }

    pub fn socket(mut self, kind: SocketKind) -> io::Result<OwnedFd> {
        self.send(&NamespacesRequest::Socket(kind))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        socket.ok_or_else(|| io::Error::other("the namespace process could not make a socket"))
    }

    /// Does not wait.
    pub fn expect(mut self, caches: Vec<PathBuf>) -> io::Result<()> {
        self.send(&NamespacesRequest::Expect { caches })
    }

    /// Returns whether it has exited, which it does unless a sandbox runs.
    pub fn retire(mut self) -> bool {
        self.send(&NamespacesRequest::Retire)
            .and_then(|()| self.0.read(&mut [0]))
            .is_ok_and(|length| length == 0)
    }

    /// Keep the link for as long as the sandbox runs.
    pub(crate) fn enter(&mut self, caches: Vec<PathBuf>) -> io::Result<()> {
        self.send(&NamespacesRequest::Enter { caches })
    }

    /// The reply to [`Self::enter`]: each cache with its overlay.
    pub(crate) fn overlays(&mut self) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        frame::read(&mut self.0)
    }

    fn send(&mut self, request: &NamespacesRequest) -> io::Result<()> {
        frame::write(&mut self.0, request)
    }
}
