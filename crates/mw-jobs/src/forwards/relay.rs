//! One forward: it takes connections outside, and splices each to a new one inside.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;

use mw_store::Record;
use mw_sys::listeners::is_our_peer;
use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::best_effort::OrWarn;
use crate::runner::Runner;

/// More than this wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
const FIRST_PIPE_BYTES: usize = 64 << 10;
const LARGE_PIPE_BYTES: usize = 1 << 20;

/// Dropping it closes the port and its connections.
pub struct Relay {
    listener: Arc<TcpListener>,
    _task: AbortOnDropHandle<()>,
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The task goes only at the runtime's next step, and by then a waiter may have heard of the job's end.
        rustix::net::shutdown(&*self.listener, Shutdown::Read).or_warn("close a forwarded port");
    }
}

impl Relay {
    /// Listens on the machine's loopback, where other users could connect too.
    pub fn open(runner: Arc<dyn Runner>, record: Record, port: u16) -> io::Result<Self> {
        Self::listen(TcpSocket::new_v4()?, is_our_peer, runner, record, port)
    }

    /// Listens with a socket from a sandbox's network, which has no other users.
    pub fn open_inside(
        socket: TcpSocket,
        runner: Arc<dyn Runner>,
        record: Record,
        port: u16,
    ) -> io::Result<Self> {
        Self::listen(socket, |_, _| true, runner, record, port)
    }

    fn listen(
        socket: TcpSocket,
        admits: fn(SocketAddr, SocketAddr) -> bool,
        runner: Arc<dyn Runner>,
        record: Record,
        port: u16,
    ) -> io::Result<Self> {
        let local = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        socket.set_reuseaddr(true)?;
        mw_sys::network::stop_pacing(socket.as_fd());
        socket.bind(local)?;
        let listener = Arc::new(socket.listen(1024)?);
        let (accepting, record, mut connections) =
            (Arc::clone(&listener), Arc::new(record), JoinSet::new());
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    accepted = accepting.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((outer, peer)) if admits(peer, local) => {
                            connections.spawn(join(Arc::clone(&runner), Arc::clone(&record), outer, port));
                        }
                        Ok((stranger, _)) => drop(stranger.set_zero_linger()),
                        Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                    },
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        Ok(Self {
            listener,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

async fn join(
    runner: Arc<dyn Runner>,
    record: Arc<Record>,
    outer: TcpStream,
    port: u16,
) -> io::Result<()> {
    let relay = async {
        let listeners = runner.listeners_around(&record).await?.on(port);
        let listener = listeners
            .iter()
            .next()
            .ok_or(io::ErrorKind::ConnectionRefused)?;
        let inner = runner.connect(&record, listener.reachable_at()).await?;
        inner.set_nodelay(true).and(outer.set_nodelay(true))?;
        tokio::try_join!(pump(&outer, &inner), pump(&inner, &outer)).map(drop)
    };
    // A failure must not look like a clean end.
    relay.await.inspect_err(|_| drop(outer.set_zero_linger()))
}

/// Through a pipe, so that the bytes are never copied. The end of the stream is passed on too.
async fn pump(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (out_of, into) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let mut is_large = false;
    loop {
        let mut left = from
            .async_io(Interest::READABLE, || {
                Ok(splice(
                    from,
                    None,
                    &into,
                    None,
                    LARGE_PIPE_BYTES,
                    SpliceFlags::NONBLOCK,
                )?)
            })
            .await?;
        if left == 0 {
            // The other side may have closed already.
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
        // Large pipes count against a per-user limit, so only a connection that fills one gets one.
        if left >= FIRST_PIPE_BYTES && !std::mem::replace(&mut is_large, true) {
            // Past that limit it stays small, which is only slower.
            let _ = rustix::pipe::fcntl_setpipe_size(&into, LARGE_PIPE_BYTES);
        }
        while left > 0 {
            left -= to
                .async_io(Interest::WRITABLE, || {
                    Ok(splice(
                        &out_of,
                        None,
                        to,
                        None,
                        left,
                        SpliceFlags::NONBLOCK,
                    )?)
                })
                .await?;
        }
    }
}
