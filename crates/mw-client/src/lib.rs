//! Being a client of the daemon: finding it, starting it, and making requests that ride out its restarts.

#![forbid(unsafe_code)]

pub mod caller;
mod client;
mod connection;
mod feed;
pub mod launcher;
pub mod login;
pub mod print;
pub mod systemd;

pub use client::{Client, HangUp};
pub use connection::{CallError, Connection};
pub use feed::Feed;
