//! A **bridge** speaks MCP to one server, and passes short, checked answers to the daemon.
//!
//! It is a process of its own with a budget of processor time and memory, so a server that floods costs
//! the daemon nothing. [`mw_protocol::bridge`] has what the two say to each other.

#![forbid(unsafe_code)]

mod connection;
mod content;

use std::io::{self, Write};
use std::time::Duration;

use mw_protocol::bridge::{Answer, Listing, Order, Server};
use mw_protocol::frame;
use tokio::sync::mpsc;

use crate::connection::Connection;

/// The processor time that the server's messages may take between two calls.
const MAX_TIME: Duration = Duration::from_secs(5);

/// A bridge's whole life. It ends when the daemon or the server goes.
pub fn serve() -> io::Result<()> {
    rustix::thread::set_name(c"mw-bridge")?;
    mw_sys::signals::die_after_computing_for(MAX_TIME)?;
    let server: Server = frame::read(&mut io::stdin())?;
    let (sender, orders) = mpsc::channel(1);
    std::thread::spawn(move || {
        while frame::read(&mut io::stdin()).is_ok_and(|order| sender.blocking_send(order).is_ok()) {
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(Box::pin(relay(&server, orders)));
    runtime.shutdown_background();
    outcome
}

async fn relay(server: &Server, mut orders: mpsc::Receiver<Order>) -> io::Result<()> {
    let (connection, tools) = match Connection::open(server).await {
        Ok(opened) => opened,
        Err(reason) => return tell(&Listing::Err(reason)),
    };
    tell(&Listing::Ok(tools))?;
    loop {
        let order = tokio::select! {
            order = orders.recv() => order,
            () = connection.closed() => None,
        };
        let (tool, arguments) = match order {
            Some(Order::Call { tool, arguments }) => (tool, arguments),
            // The call has ended by itself meanwhile.
            Some(Order::Cancel) => continue,
            None => return Ok(()),
        };
        mw_sys::signals::die_after_computing_for(MAX_TIME)?;
        let answer = connection.call(tool, arguments, orders.recv()).await;
        tell(&answer)?;
        if let Answer::Lost(_) = answer {
            return Ok(());
        }
    }
}

fn tell(message: &impl serde::Serialize) -> io::Result<()> {
    let mut daemon = io::stdout().lock();
    frame::write(&mut daemon, message)?;
    daemon.flush()
}
