//! Looking at jobs: listing, reading, waiting and following. Only [`ReadyWatch`] changes one, by marking it as ready.

mod change_feed;
mod http;
mod line_wait;
mod merged_logs;
mod output;
mod pace;
mod pages;
mod readiness;
mod ready_watch;
mod timelines;
mod views;
mod waits;

pub use self::change_feed::ChangeFeed;
pub use self::line_wait::Skip;
pub use self::merged_logs::MergedLogs;
pub use self::output::{Output, TerminalTail, WholeLogPermit, search_for};
pub(crate) use self::readiness::{check_condition, check_pattern};
pub use self::ready_watch::ReadyWatch;
pub use self::timelines::Timelines;
pub use self::views::Views;
pub use self::waits::Waits;
