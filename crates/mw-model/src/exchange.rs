//! What goes to a model, and what comes back.

use std::collections::HashMap;

use mw_protocol::Error;
use mw_protocol::agent::{Reply, TranscriptEntry, Usage};
use serde_json::Value;

/// The content of images, in base64, by their hash.
pub type Images = HashMap<String, String>;

/// What a model is asked.
pub struct Request<'a> {
    pub system: &'a str,
    pub history: &'a [TranscriptEntry],
    /// Those that the history names.
    pub images: &'a Images,
    pub tools: &'a [Tool<'a>],
    /// If not, the tools are still described, since a change of them would void the cache.
    pub may_call: bool,
    /// None for a request that no other will follow.
    pub cache: Option<Cache<'a>>,
}

/// A tool as a model is told of it.
pub struct Tool<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub schema: &'a Value,
}

/// How the provider should keep a request for the next one, which begins with the same text.
#[derive(Clone, Copy)]
pub struct Cache<'a> {
    /// The same for all requests of one conversation. At most 64 characters.
    pub key: &'a str,
    /// The next request may be a wake, after more than a few minutes.
    pub is_for_long: bool,
}

/// What happens while a reply is awaited.
pub enum Progress<'a> {
    /// More of the reply's text.
    Text(&'a str),
    /// More of its reasoning.
    Reasoning(&'a str),
    /// The text so far is void, and the request will be sent again. This tells the user why.
    Retry(String),
}

/// A whole reply.
#[derive(Debug)]
pub struct Answer {
    pub reply: Reply,
    pub usage: Usage,
    /// It ends at the model's output limit.
    pub is_cut_off: bool,
}

/// Why there is no reply.
#[derive(Debug)]
pub enum Failure {
    /// The request is more than the model's context holds. A shorter one would do.
    Overflow(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Overflow(error) | Failure::Other(error)) = failure;
        error
    }
}
