//! Who listens on which TCP port.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use mw_protocol::Port;
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags,
};
use procfs::process::{FDTarget, Process, Stat};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::process::{self, ProcessId};

/// A listening TCP socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub uid: u32,
    inode: u64,
}

/// Some listening TCP sockets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listeners(Vec<Listener>);

impl Listeners {
    /// Every listening socket of this machine. sock_diag takes microseconds, where
    /// `/proc/net/tcp` walks the table of all connections.
    pub fn now() -> io::Result<Self> {
        Self::through(&diagnostics()?)
    }

    /// The listeners of the network that this sock_diag socket was made in.
    pub fn through(socket: &OwnedFd) -> io::Result<Self> {
        let mut all = query(socket, AF_INET, StateFlags::LISTEN, SocketId::new_v4())?;
        // A kernel without IPv6 has no such listeners.
        all.extend(
            query(socket, AF_INET6, StateFlags::LISTEN, SocketId::new_v6()).unwrap_or_default(),
        );
        let listener = |found: InetResponseHeader| Listener {
            address: SocketAddr::new(found.socket_id.source_address, found.socket_id.source_port),
            uid: found.uid,
            inode: found.inode.into(),
        };
        Ok(Self(all.into_iter().map(listener).collect()))
    }

    /// The listeners on this port.
    pub fn on(&self, port: u16) -> Self {
        Self(
            self.0
                .iter()
                .copied()
                .filter(|listener| listener.address.port() == port)
                .collect(),
        )
    }

    /// The listeners that a descendant of this process has open.
    pub fn below(&self, root: ProcessId) -> Self {
        if self.0.is_empty() || !root.is_alive() {
            return Self::default();
        }
        let open: HashSet<u64> = process::descendants(root.pid)
            .iter()
            .flat_map(sockets_of)
            .collect();
        Self(
            self.0
                .iter()
                .copied()
                .filter(|listener| open.contains(&listener.inode))
                .collect(),
        )
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each listener.
    pub fn iter(&self) -> impl Iterator<Item = &Listener> {
        self.0.iter()
    }

    /// Their ports, each once and in order.
    pub fn ports(&self) -> Vec<Port> {
        let numbers: BTreeSet<u16> = self
            .iter()
            .map(|listener| listener.address.port())
            .collect();
        numbers
            .into_iter()
            .map(|port| Port {
                port,
                forwarded: false,
                reason: None,
            })
            .collect()
    }
}

/// Whether the other end of a connection over IPv4 loopback is open, and is this user's.
pub fn is_our_peer(peer: SocketAddr, local: SocketAddr) -> bool {
    peer_uid(peer, local) == Some(rustix::process::geteuid().as_raw())
}

/// Whose socket is at the other end of a connection over IPv4 loopback. None if that has been closed.
fn peer_uid(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let id = SocketId {
        source_address: peer.ip(),
        source_port: peer.port(),
        destination_address: local.ip(),
        destination_port: local.port(),
        interface_id: 0,
        cookie: [0xff; 8],
    };
    let found = query(&diagnostics().ok()?, AF_INET, StateFlags::all(), id)
        .ok()?
        .pop()?;
    // The kernel falls back on a listener, and names root for a socket that nobody has open.
    (found.socket_id.destination_port == local.port() && found.inode != 0).then_some(found.uid)
}

impl Listener {
    /// Where to connect to it.
    pub fn reachable_at(&self) -> SocketAddr {
        match self.address {
            address if !address.ip().is_unspecified() => address,
            SocketAddr::V4(address) => (Ipv4Addr::LOCALHOST, address.port()).into(),
            SocketAddr::V6(address) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        }
    }
    /// A process that has it open, unless that is another user's.
    pub fn process(&self) -> Option<Stat> {
        process::all()
            .into_iter()
            .find(|stat| sockets_of(stat).any(|inode| inode == self.inode))
    }
}

pub(crate) fn sockets_of(stat: &Stat) -> impl Iterator<Item = u64> + use<> {
    let descriptors = Process::new(stat.pid)
        .and_then(|process| process.fd())
        .into_iter()
        .flatten()
        .flatten();
    descriptors.filter_map(|descriptor| match descriptor.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    })
}

fn diagnostics() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?)
}

/// An id with a port asks for that one socket, and any other for all.
fn query(
    socket: &OwnedFd,
    family: u8,
    states: StateFlags,
    socket_id: SocketId,
) -> io::Result<Vec<InetResponseHeader>> {
    let is_for_all = socket_id.source_port == 0;
    let request = InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states,
        socket_id,
    };
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    message.header.flags = NLM_F_REQUEST | if is_for_all { NLM_F_DUMP } else { 0 };
    message.finalize();
    let mut buffer = vec![0; 32 << 10];
    message.serialize(&mut buffer);
    rustix::net::send(socket, &buffer[..message.buffer_len()], SendFlags::empty())?;

    let mut found = Vec::new();
    loop {
        let (length, _) = rustix::net::recv(socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let reply =
                NetlinkMessage::<SockDiagMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest
                .get(reply.header.length.next_multiple_of(4) as usize..)
                .unwrap_or_default();
            match reply.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => {
                    found.push(response.header);
                    if !is_for_all {
                        return Ok(found);
                    }
                }
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                _ => return Ok(found),
            }
        }
    }
}
