//! The process that keeps a conversation's user, mount and network namespaces. Every sandbox of the
//! conversation joins them, and so has the same loopback and the same overlays.

mod link;
mod overlays;

use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

pub use link::{Link, start};
use mw_protocol::{Context, Result, frame};
use mw_sys::signals::Signals;
use mw_sys::socket;
use overlays::Overlays;
pub use overlays::{disk_bytes, remove_tree};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
    netlink,
};
use rustix::time::Timespec;
use serde::{Deserialize, Serialize};

pub(crate) const STAGE: &str = "--hold";
/// What a masked file shows, in the conversation's directory.
pub(crate) const EMPTY_FILE: &str = "empty";
const IDLE_LIMIT: Timespec = Timespec {
    tv_sec: 3600,
    tv_nsec: 0,
};
/// The pause before the clean-up after the overlays, so that the clean-up does not delay the last sandbox's result.
const TIDY_AFTER: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 3_000_000,
};

/// Namespace processes outlive upgrades of the daemon, so these only ever grow.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NamespacesRequest {
    /// A sandbox runs for as long as this connection lasts. The reply pairs caches with their overlays.
    Enter {
        caches: Vec<PathBuf>,
    },
    /// A sandbox is about to enter. Its overlays can be mounted while its guard starts.
    Expect {
        caches: Vec<PathBuf>,
    },
    Socket(SocketKind),
    /// Exit unless a sandbox runs. If one does, the reply is one byte.
    Retire,
}

/// A socket stays in the network that it was made in, whoever uses it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Diagnostics,
}

/// As ourselves, with every capability over the new namespaces.
pub(crate) fn create_namespaces() -> Result<()> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    mw_sys::network::unshare_user_mounts_and_network().cannot("create a user namespace")?;
    mw_sys::network::stay_ourselves(user, group).cannot("set up a user namespace")?;
    mw_sys::network::bring_up_loopback().cannot("set up the network in a user namespace")
}

pub(crate) fn serve(path: &Path, directory: &Path) -> Result<()> {
    mw_sys::exec::detach().cannot("detach the namespace process")?;
    let rebind = Signals::block(&[socket::REBIND_SIGNAL]).cannot("handle signals")?;
    let mut overlays =
        Overlays::open(directory).cannot(format_args!("prepare {}", directory.display()))?;
    create_namespaces()?;
    let bind = || {
        path.parent()
            .map(mw_config::create_private_dir)
            .transpose()
            .and_then(|_| socket::bind(path))
    };
    let mut listener = bind().cannot(format_args!("listen at {}", path.display()))?;
    // Whoever started us reads this to its end.
    let _ = std::fs::File::create("/dev/null").map(rustix::stdio::dup2_stderr);

    let mut sandboxes: Vec<UnixStream> = Vec::new();
    loop {
        let mut fds = vec![
            PollFd::new(&rebind, PollFlags::IN),
            PollFd::new(&listener, PollFlags::IN),
        ];
        fds.extend(
            sandboxes
                .iter()
                .map(|sandbox| PollFd::new(sandbox, PollFlags::IN)),
        );
        if overlays.is_untidy() && rustix::event::poll(&mut fds, Some(&TIDY_AFTER)) == Ok(0) {
            overlays.tidy();
        }
        if rustix::event::poll(&mut fds, Some(&IDLE_LIMIT).filter(|_| sandboxes.is_empty()))
            == Ok(0)
        {
            break;
        }
        let mut has_left = fds[2..]
            .iter()
            .map(|fd| !fd.revents().is_empty())
            .collect::<Vec<_>>()
            .into_iter();
        if sandboxes
            .extract_if(.., |_| has_left.next() == Some(true))
            .count()
            > 0
            && sandboxes.is_empty()
        {
            overlays.unmount();
        }
        if rebind.take().is_some()
            && let Ok(new) = bind()
        {
            listener = new;
        }
        let Ok((mut peer, _)) = listener.accept() else {
            continue;
        };
        // This fails only for a timeout of zero.
        let _ = peer.set_read_timeout(Some(link::TIMEOUT));
        match frame::read(&mut peer) {
            Ok(NamespacesRequest::Enter { caches }) => {
                // If the other side has gone, nobody needs this.
                let _ = frame::write(&mut peer, &overlays.mount(caches));
                sandboxes.push(peer);
            }
            Ok(NamespacesRequest::Expect { caches }) => {
                // In case the last one that was expected never came.
                if sandboxes.is_empty() {
                    overlays.unmount();
                }
                overlays.mount(caches);
            }
            Ok(NamespacesRequest::Socket(kind)) => drop(hand_out(&peer, kind)),
            Ok(NamespacesRequest::Retire) if sandboxes.is_empty() => {
                // The asker waits for this connection to close, which our exit does.
                std::mem::forget(peer);
                break;
            }
            Ok(NamespacesRequest::Retire) => drop(peer.write_all(b"!")),
            Err(_) => {}
        }
    }
    // At worst a needless file stays.
    let _ = std::fs::remove_file(path);
    Ok(())
}

fn hand_out(to: &UnixStream, kind: SocketKind) -> io::Result<()> {
    let (family, socket_type, protocol) = match kind {
        SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM, None),
        SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM, None),
        SocketKind::Diagnostics => (
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            Some(netlink::SOCK_DIAG),
        ),
    };
    let socket = rustix::net::socket_with(family, socket_type, SocketFlags::CLOEXEC, protocol)?;
    let (fds, mut space) = (
        [socket.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    rustix::net::sendmsg(to, &[IoSlice::new(b"!")], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
