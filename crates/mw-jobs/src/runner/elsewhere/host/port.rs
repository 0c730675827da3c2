//! A remote job's port on this machine's loopback. It stays open while the link is down, so its address never changes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::hosts::Hosts;

const MAX_CONNECTIONS: usize = 256;

pub fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    socket.listen(1024)
}

/// Passes this user's connections on to the host, until it is dropped. `target` gives the job's port there.
pub async fn serve(
    listener: TcpListener,
    hosts: &Arc<Hosts>,
    host: &str,
    target: impl Fn() -> Option<u16>,
) -> ! {
    let mut connections = JoinSet::new();
    let is_ours = |stream: &TcpStream, peer| {
        stream
            .local_addr()
            .is_ok_and(|local| mw_sys::listeners::is_our_peer(peer, local))
    };
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match (accepted, hosts.open_session(host).zip(target())) {
                (Ok((mut outer, peer)), Some((session, port))) if is_ours(&outer, peer) => {
                    connections.spawn(async move {
                        outer.set_nodelay(true)?;
                        tokio::io::copy_bidirectional(&mut outer, &mut session.connect(port).await?).await
                    });
                }
                (Ok((refused, _)), _) => drop(refused.set_zero_linger()),
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
