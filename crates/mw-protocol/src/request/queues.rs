//! The requests about queues, each beside its reply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobView;

/// Asks what runs and what waits, in one queue or in all that are in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListQueues {
    pub name: Option<String>,
}

/// Changes a queue. What is `None` stays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetQueue {
    pub name: String,
    pub slots: Option<u32>,
    pub paused: Option<bool>,
}

/// A queue, as every interface shows it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    /// None for the jobs that wait for a time or for other jobs, and name no queue.
    pub name: Option<String>,
    /// None where there is no fixed number.
    pub slots: Option<u32>,
    pub paused: bool,
    /// Only `heavy` has one.
    pub budget: Option<Budget>,
    pub running: Vec<JobView>,
    /// The first of those that wait, in the order of their turns.
    pub waiting: Vec<JobView>,
    /// How many wait in all.
    pub waiting_count: usize,
}

/// What the jobs of `heavy` may use together, and what those that run are expected to use.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub memory_bytes: u64,
    pub cores: f64,
    pub expected_memory_bytes: u64,
    pub expected_cores: f64,
}
