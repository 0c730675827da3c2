//! Replies that keep coming, fetched on a thread so that the terminal can be read meanwhile.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, sync_channel};

use mw_protocol::agent::{Follow, News};
use mw_protocol::request::{Call, Deadline};
use mw_protocol::{Context, Error, Result};

use crate::client::{Client, HangUp};

/// Readable when [`Self::take`] would not block, and also once it is over.
pub struct Feed<T> {
    replies: Receiver<Result<T>>,
    doorbell: PipeReader,
    hang_up: HangUp,
}

impl<T: Send + 'static> Feed<T> {
    /// `advance` makes the next request from a reply, unless that was the last. Block any signals
    /// first: the thread inherits the mask.
    pub fn start<C: Call<Reply = T> + Send + 'static>(
        like: &Client,
        first: C,
        advance: fn(C, &T) -> Option<C>,
    ) -> Result<Self> {
        let mut next = Some(first);
        Self::spawn(like, move |client| {
            let request = next.take()?;
            let reply = client.call_patiently(&request, Deadline::Never);
            next = reply
                .as_ref()
                .ok()
                .and_then(|reply| advance(request, reply));
            Some(reply)
        })
    }

    /// One piece of work that takes a while.
    pub fn errand(
        like: &Client,
        work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let mut work = Some(work);
        Self::spawn(like, move |client| work.take().map(|work| work(client)))
    }

    fn spawn(
        like: &Client,
        mut fetch: impl FnMut(&mut Client) -> Option<Result<T>> + Send + 'static,
    ) -> Result<Self> {
        let mut client = like.twin();
        let hang_up = client.hang_up_handle();
        let (doorbell, mut ring) = io::pipe().cannot("create a pipe")?;
        let (sender, replies) = sync_channel(1);
        std::thread::spawn(move || {
            while let Some(reply) = fetch(&mut client) {
                if sender.send(reply).is_err() || ring.write_all(b"!").is_err() {
                    return;
                }
            }
        });
        Ok(Self {
            replies,
            doorbell,
            hang_up,
        })
    }

    /// The next reply. It blocks unless the descriptor is readable.
    pub fn take(&mut self) -> Result<T> {
        // The byte says nothing. It only woke a `poll`.
        let _ = self.doorbell.read(&mut [0]);
        self.replies
            .recv()
            .unwrap_or_else(|_| Err(Error::failed("the daemon's stream of replies has ended")))
    }
}

impl Feed<News> {
    pub fn of_conversation(like: &Client, follow: Follow) -> Result<Self> {
        Self::start(like, follow, |follow, news| {
            (!news.is_closed).then_some(Follow {
                from: Some(news.next),
                ..follow
            })
        })
    }
}

impl<T> AsFd for Feed<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.hang_up.now();
    }
}
