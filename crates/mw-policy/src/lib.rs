//! May an agent do this? A shell line or a path goes in, with a mode and rules, and a verdict comes
//! out with its reason. Nothing is run or changed; the file system is only looked at, to follow
//! links and globs.
//!
//! A line is first turned into [`acts`](act): what each of its simple commands would do. Whatever
//! is not understood is an act too, and asks. This prevents accidents. It is no security boundary.
//!
//! [`survey`] asks something else of a line: whether it should be a job.

#![forbid(unsafe_code)]

mod act;
mod any_path;
mod case;
mod context;
mod exits;
mod expand;
mod glob;
mod interactive;
mod line;
mod lingering;
mod obstacles;
pub mod places;
mod prefix;
mod programs;
mod url;
mod verdict;

pub use case::{Case, Judgement, Purpose};
pub use context::{PolicyContext, Reading};
pub use exits::{Needs, PermissionRequest};
pub use lingering::{Linger, Replacement, Survey, survey};
pub use obstacles::Obstacles;
pub use places::resolve;
pub use programs::is_powerful_socket;
pub use verdict::{Policy, Verdict};
