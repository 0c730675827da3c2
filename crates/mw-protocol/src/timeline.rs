//! When each job waited and ran, beside how busy the machine was.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::dashboard::Phase;

/// All jobs of a period, whoever started them.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// When it was made. What has not ended reaches to here.
    #[schemars(with = "String")]
    pub now: Timestamp,
    /// By workspace. In each the jobs come oldest first, and then the services.
    pub bars: Vec<Bar>,
    /// The shortest jobs, for which there was no room.
    pub left_out: usize,
    /// Oldest first. There are gaps where no job ran.
    pub loads: Vec<Load>,
    pub cores: f64,
    pub memory_bytes: u64,
}

/// One job.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bar {
    pub job: JobId,
    /// Its name, or else the start of its command.
    pub title: String,
    pub workspace: String,
    pub is_service: bool,
    /// When it was asked for, or when it was first due if that is later.
    #[schemars(with = "String")]
    pub asked_at: Timestamp,
    /// Those in the period, oldest first. It waited for the rest of its time.
    pub attempts: Vec<Attempt>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub phase: Phase,
    /// It took at least half as long again as it usually did.
    pub is_slow: bool,
    /// Such as `waited 4m in heavy; ran 9m, usually 3m; CPU 99%, memory 94%; exited 0`.
    pub summary: String,
}

/// One run of a job's command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    #[schemars(with = "String")]
    pub began_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub phase: Phase,
}

/// How busy the whole machine was for a while, with all its programs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub to: Timestamp,
    /// The average. 100 is all cores.
    pub cpu_percent: u8,
    /// The most that was seen. None while every job was idle, since nothing is measured then.
    pub memory_percent: Option<u8>,
}

impl Load {
    /// From this percentage on, the processors or the memory count as full.
    pub const FULL: u8 = 90;
}
