//! The only crate that speaks to the providers of models.
//!
//! A conversation's entries go in, and one whole reply comes out. Each API's format is a
//! [dialect](dialect). Everything else is shared: the history, the stream, failures and retries.

#![forbid(unsafe_code)]

mod access;
mod client;
mod concessions;
mod dialect;
mod exchange;
mod facts;
mod fault;
mod history;
mod json;
mod keys;
mod model;
mod naming;
mod network;
mod probe;
mod stream;

pub use access::Access;
pub use client::Clients;
pub use exchange::{Answer, Cache, Failure, Images, Progress, Request, Tool};
pub use facts::Facts;
pub use history::refused_entries;
pub use keys::Keys;
pub use model::Model;
pub use naming::settings_for;
pub use network::{client_for, root_cause, shown_url};
pub use probe::UrlProbe;
