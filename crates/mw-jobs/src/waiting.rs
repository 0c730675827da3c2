//! Waiting without holding up the daemon's one thread.

use jiff::Timestamp;
use mw_protocol::HumanDuration;
use mw_protocol::request::Deadline;
use mw_sys::clock::Clock;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Semaphore;

/// The work's result, unless the deadline comes first.
pub async fn within<T>(
    clock: &Clock,
    deadline: Deadline,
    work: impl Future<Output = T>,
) -> Option<T> {
    match deadline {
        Deadline::Now => None,
        Deadline::At(until) => {
            let left = HumanDuration::between(clock.now(), until).duration();
            tokio::time::timeout(left, work).await.ok()
        }
        Deadline::Never => Some(work.await),
    }
}

/// Returns at a time of day, even if the machine is suspended meanwhile. It returns early if the clock is set.
pub async fn until_instant(clock: &Clock, at: Timestamp) {
    match clock.alarm(at).and_then(Receiver::from_owned_fd_unchecked) {
        // This fails only when the runtime shuts down.
        Ok(alarm) => drop(alarm.readable().await),
        Err(_) => {
            tokio::time::sleep(
                HumanDuration::between(clock.now(), at)
                    .max(HumanDuration::LEAST)
                    .duration(),
            )
            .await;
        }
    }
}

/// Does work on another thread: anything that waits for another process, touches a path outside
/// our own roots, or takes long. The work goes on if the caller is cancelled, and its panic is the caller's.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops the caller too.
            Err(_) => std::future::pending().await,
        },
    }
}

/// Like [`off_thread`], for work that takes much time or memory. Only a few run at once, so that
/// threads are left for quick look-ups.
pub async fn in_bulk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static TURNS: Semaphore = Semaphore::const_new(8);
    let turn = TURNS.acquire().await;
    off_thread(move || {
        let _turn = turn;
        work()
    })
    .await
}
