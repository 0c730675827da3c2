//! Identifiers, and the two ways to refer to a job.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Defines an id that is a row number in the database, and reads as a prefix and that number.
macro_rules! numbered_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.strip_prefix($prefix)
                    .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
                    .and_then(|digits| digits.parse().ok())
                    .map(Self)
                    .ok_or_else(|| Error::invalid(format!("{text:?} is not an id like {}1", $prefix)))
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                text.parse()
            }
        }
    };
}

numbered_id!(
    /// A job's id. It is unique across conversations, and never reused.
    JobId, "j"
);
numbered_id!(
    /// The id of a foreground `shell` call of our agent.
    CallId, "shell-"
);
numbered_id!(
    /// The id of one process tree. No interface shows it.
    RunId, "r"
);
numbered_id!(
    /// The id of a turn of our agent.
    TurnId, "t"
);
numbered_id!(
    /// The id of an entry in a transcript. Later entries have higher ids.
    EntryId, "e"
);
numbered_id!(
    /// A conversation's id.
    ConversationId, "c"
);
numbered_id!(
    /// A notice's id. Later notices have higher ids.
    NoticeId, "n"
);

impl JobId {
    /// No job has this id, and every job has a higher one.
    pub const NONE: Self = Self(0);
}

impl CallId {
    /// The name by which a conversation's latest call can be found.
    pub const NAME: &str = "shell";

    /// The id of the call that this transcript entry announces.
    pub fn of(entry: EntryId) -> Self {
        Self(entry.0)
    }
}

/// A job or a foreground call: anything that can be read, awaited and stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum WorkId {
    Call(CallId),
    Job(JobId),
}

impl WorkId {
    /// The job's id, if this is a job.
    pub fn job(self) -> Option<JobId> {
        match self {
            Self::Job(job) => Some(job),
            Self::Call(_) => None,
        }
    }

    /// The call's id, if this is a call.
    pub fn call(self) -> Option<CallId> {
        match self {
            Self::Call(call) => Some(call),
            Self::Job(_) => None,
        }
    }

    /// Whether this is a call.
    pub fn is_call(self) -> bool {
        self.call().is_some()
    }
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call) => call.fmt(f),
            Self::Job(job) => job.fmt(f),
        }
    }
}

impl FromStr for WorkId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse()
            .map(Self::Call)
            .or_else(|_| text.parse().map(Self::Job))
    }
}

impl From<JobId> for WorkId {
    fn from(job: JobId) -> Self {
        Self::Job(job)
    }
}

impl From<CallId> for WorkId {
    fn from(call: CallId) -> Self {
        Self::Call(call)
    }
}

impl From<WorkId> for String {
    fn from(id: WorkId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for WorkId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// A job's id or its name, as someone typed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum JobRef {
    Id(WorkId),
    Name(String),
}

impl JobRef {
    /// The name, unless this is an id.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Id(_) => None,
            Self::Name(name) => Some(name),
        }
    }
}

impl From<String> for JobRef {
    fn from(text: String) -> Self {
        text.parse().map_or(Self::Name(text), Self::Id)
    }
}

impl<T: Into<WorkId>> From<T> for JobRef {
    fn from(id: T) -> Self {
        Self::Id(id.into())
    }
}

impl From<JobRef> for String {
    fn from(job: JobRef) -> Self {
        match job {
            JobRef::Id(id) => id.to_string(),
            JobRef::Name(name) => name,
        }
    }
}

/// Chosen by the client for each request that must not take effect twice, and kept on a retry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub String);

impl RequestId {
    pub fn fresh() -> Self {
        // fastrand seeds from the monotonic clock, which two processes can read in the same tick.
        Self(format!(
            "{:x}-{:016x}",
            std::process::id(),
            fastrand::u64(..)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_letter_and_digits_make_an_id() {
        assert_eq!(JobRef::from("j12".to_owned()), JobId(12).into());
        assert_eq!(JobRef::from("shell-3".to_owned()), CallId(3).into());
        for name in [
            "j",
            "j+1",
            "j-1",
            "j1x",
            "12",
            "jest",
            "j99999999999999999999",
        ] {
            assert_eq!(JobRef::from(name.to_owned()), JobRef::Name(name.to_owned()));
        }
    }
}
