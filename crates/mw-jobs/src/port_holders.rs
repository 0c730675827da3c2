//! Finding out who listens on a port of this machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use mw_protocol::words;
use mw_sys::listeners::{Listener, Listeners};
use mw_sys::process;

use crate::table::JobTable;
use crate::waiting::off_thread;

/// Names the process that has a listener open, with its job if it has one. None if it is another user's.
pub async fn describe_process(table: &JobTable, listener: Listener) -> Option<String> {
    let (pid, command) = off_thread(move || {
        let owner = listener.process()?;
        Some((owner.pid as u32, process::describe(&owner)))
    })
    .await?;
    let process = format!("pid {pid}, {}", words::quoted(&command));
    let job = table
        .above(pid)
        .filter(|job| !job.has_ended() && !job.id().is_call());
    Some(match job {
        Some(job) => format!("job {}: {process}", job.record().label()),
        None => process,
    })
}

/// What a client of `localhost` would reach on this port.
pub fn listener_on_localhost(port: u16) -> Option<Listener> {
    let localhost = [
        IpAddr::V4(Ipv4Addr::LOCALHOST),
        IpAddr::V6(Ipv6Addr::LOCALHOST),
    ];
    let listeners = Listeners::now().unwrap_or_default().on(port);
    let mut listeners = listeners.iter().copied();
    listeners.find(|listener| localhost.contains(&listener.reachable_at().ip().to_canonical()))
}
