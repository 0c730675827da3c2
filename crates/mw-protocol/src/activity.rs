//! What a job is doing, as far as that tells a hang from work.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A look at a running job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// Since its last output, or else since its start. Null if its log has no times.
    pub silent_seconds: Option<f64>,
    /// Of one core, for all its processes together.
    pub cpu_percent: f64,
    pub busiest: Option<BusiestProcess>,
}

/// The process that uses the most processor time. If none uses any, the one that the others seem to wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BusiestProcess {
    pub pid: u32,
    pub command: String,
    /// Such as `waits for a lock on a file`.
    pub doing: String,
}
