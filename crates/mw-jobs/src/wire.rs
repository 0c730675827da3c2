//! Frames on a Unix socket, for async code.

use std::collections::VecDeque;
use std::io;

use futures_util::StreamExt;
use mw_protocol::frame;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio_util::bytes::{Buf, BytesMut};
use tokio_util::codec::{self, LengthDelimitedCodec};

const FIRST_BUFFER_BYTES: usize = 1 << 10;
const MAX_EARLY_FRAMES: usize = 1024;

/// A Unix socket that carries frames.
pub struct Framed {
    frames: codec::Framed<UnixStream, LengthDelimitedCodec>,
    /// What came while [`Self::closed`] was waiting.
    early: VecDeque<BytesMut>,
}

impl Framed {
    /// Takes over a socket.
    pub fn new(stream: UnixStream) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(frame::MAX_BYTES)
            .new_codec();
        // Most connections are idle, and there is one for each job.
        Self {
            frames: codec::Framed::with_capacity(stream, codec, FIRST_BUFFER_BYTES),
            early: VecDeque::new(),
        }
    }

    /// Takes over a blocking socket.
    pub fn from_std(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self::new)
    }

    /// Sends a value as one frame.
    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.send_json(&serde_json::to_string(value)?).await
    }

    /// Sends JSON text as one frame. The codec's own buffer would keep the size of the largest for good.
    pub async fn send_json(&mut self, body: &str) -> io::Result<()> {
        let header = frame::header(body.len())?;
        self.frames
            .get_mut()
            .write_all_buf(&mut header.chain(body.as_bytes()))
            .await
    }

    /// The next frame's value. Loses nothing when cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.early.pop_front() {
            Some(body) => frame::decode(&body),
            None => frame::decode(&self.next_body().await?),
        }
    }

    /// Returns when the other side hangs up, or sends far more than it should before an answer.
    pub async fn closed(&mut self) {
        while self.early.len() < MAX_EARLY_FRAMES
            && self.early.iter().map(BytesMut::len).sum::<usize>() <= frame::MAX_BYTES
            && let Ok(body) = self.next_body().await
        {
            self.early.push_back(body);
        }
    }

    async fn next_body(&mut self) -> io::Result<BytesMut> {
        match self.frames.next().await {
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => Err(io::Error::new(
                error.kind(),
                "a frame is over the limit of 16 MiB",
            )),
            body => body.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into())),
        }
    }
}
