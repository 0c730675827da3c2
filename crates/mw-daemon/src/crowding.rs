//! What the daemon still does for a client when it has no room for more. A stop always gets through.

use std::time::Duration;

use mw_protocol::Error;
use mw_protocol::request::{Deadline, DeliveryMode, Request};

/// Each may hold a page of output.
const MAX_CLIENTS: u64 = 2048;
/// Fewer are never a crowd.
pub const MIN_CLIENTS: usize = 4;
/// How many clients beyond the limit are served at once, with one request each.
pub const MAX_BRIEF_CLIENTS: usize = 6;
/// How long such a client gets to send its request, and to take its reply.
pub const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it may wait for its reply, since it keeps others out. A stop with the usual grace period takes less.
pub const MAX_BRIEF_WAIT: Duration = Duration::from_secs(7);
/// For the daemon itself, and the brief clients.
const SPARE_DESCRIPTORS: u64 = 40;

/// How many clients may stay connected. Like a job, each takes up to two descriptors.
pub fn room(descriptors: Option<u64>, running: usize) -> usize {
    let free = descriptors
        .unwrap_or(u64::MAX)
        .saturating_sub(SPARE_DESCRIPTORS + 2 * running as u64);
    MIN_CLIENTS.max((free / 2).min(MAX_CLIENTS) as usize)
}

/// Whether a request ends soon by itself, and starts nothing.
pub fn is_brief(request: &Request) -> bool {
    match request {
        Request::Stop(_)
        | Request::Shutdown(_)
        | Request::Interrupt(_)
        | Request::GiveAnswer(_)
        | Request::Status(_)
        | Request::List(_)
        | Request::Glance(_)
        | Request::ListHere(_)
        | Request::ListMatching(_)
        | Request::Locate(_)
        | Request::Brief(_)
        | Request::Usual(_)
        | Request::StopHere(_)
        | Request::Down(_)
        | Request::DownAt(_)
        | Request::ListQueues(_)
        | Request::Show(_)
        | Request::Acknowledge(_)
        | Request::Bulletins(_)
        | Request::Clean(_)
        | Request::Remove(_)
        | Request::Hold(_) => true,
        Request::Read(read) => matches!(read.deadline, Deadline::Now) && read.form.paged,
        Request::ReadLines(read) => !read.follows,
        Request::Notices(notices) => {
            matches!(notices.deadline, Deadline::Now) && notices.delivery_mode != DeliveryMode::Push
        }
        Request::Tool(tool) => ["job_stop", "job_list"].contains(&tool.name.as_str()),
        _ => false,
    }
}

/// The answer to any other request.
pub fn refusal() -> Error {
    Error::conflict("the daemon has as many clients as it can serve, so it now only lists, reads and stops jobs")
        .hint("end some commands that wait or follow, or raise `ulimit -Hn` and run `mw daemon restart`")
}

/// The answer to a brief request that takes long after all.
pub fn cannot_wait() -> Error {
    Error::conflict(
        "the daemon has too many clients to wait for this request; a stop still goes ahead",
    )
    .hint("`mw jobs` shows how far it has got")
}
