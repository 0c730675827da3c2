//! One client's connection: the greeting, then requests and responses in turn.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mw_jobs::wire::Framed;
use mw_protocol::request::{Envelope, Hello, PROTOCOL, Response};
use mw_protocol::{Error, frame};
use tokio::net::UnixStream;
use tracing::Instrument;

use crate::crowding;
use crate::daemon::Daemon;
use crate::routes::ClientState;

/// Quoting a piece of JSON text can double it.
const PIECE_BYTES: usize = frame::MAX_BYTES / 16;
/// Other readers of a whole log wait while one is being sent.
const WHOLE_LOG_TIMEOUT: Duration = Duration::from_secs(10);

/// A brief client is one that there is no room for. It gets one request.
pub async fn serve(daemon: Arc<Daemon>, stream: UnixStream, is_brief: bool) {
    let Ok(peer) = stream.peer_cred() else { return };
    if peer.uid() != rustix::process::geteuid().as_raw() {
        tracing::warn!("refused a client of user {}", peer.uid());
        return;
    }
    let mut client = Framed::new(stream);
    let state = ClientState::new(daemon, peer.pid().map(|pid| pid as u32));
    let span = tracing::debug_span!("client", pid = peer.pid());
    if let Err(error) = converse(state, &mut client, is_brief)
        .instrument(span)
        .await
        && error.kind() == io::ErrorKind::InvalidData
    {
        // The client may have left.
        let _ = client
            .send(&Response::<()>::Error(Error::invalid(error.to_string())))
            .await;
    }
}

async fn converse(mut state: ClientState, client: &mut Framed, is_brief: bool) -> io::Result<()> {
    let patience = is_brief.then_some(crowding::BRIEF_TIMEOUT);
    let hello: Hello = within(patience, client.receive()).await?;
    let is_replaced = std::env::current_exe()
        .is_ok_and(|file| file.as_os_str().as_encoded_bytes().ends_with(b" (deleted)"));
    client
        .send(&Hello {
            is_replaced,
            ..Hello::ours()
        })
        .await?;
    if hello.protocol != PROTOCOL {
        return Ok(());
    }
    loop {
        let envelope: Envelope = within(patience, client.receive()).await?;
        if is_brief && !crowding::is_brief(&envelope.request) {
            return client
                .send(&Response::<()>::Error(crowding::refusal()))
                .await;
        }
        // A request's contents may hold a secret, and so may an error's message, which can quote them.
        let (name, began) = (<&str>::from(&envelope.request), Instant::now());
        tracing::debug!("{name} requested");
        let response = tokio::select! {
            biased;
            answer = Box::pin(state.answer(envelope)) => answer,
            () = tokio::time::sleep(crowding::MAX_BRIEF_WAIT), if is_brief => Err(crowding::cannot_wait()),
            // Nobody is left to answer. This ends the wait, never the job.
            () = client.closed() => {
                tracing::debug!("{name} abandoned after {:.1?}", began.elapsed());
                return Ok(());
            }
        };
        match &response {
            Ok(_) => tracing::debug!("{name} answered after {:.1?}", began.elapsed()),
            Err(error) => {
                tracing::debug!(
                    "{name} failed after {:.1?}: {:?}",
                    began.elapsed(),
                    error.kind
                );
            }
        }
        let permit = state.take_permit();
        let patience = patience.or(permit.as_ref().map(|_| WHOLE_LOG_TIMEOUT));
        match response {
            Ok(response) => within(patience, respond(client, response)).await?,
            Err(error) => client.send(&Response::<()>::Error(error)).await?,
        }
        if is_brief {
            return Ok(());
        }
    }
}

async fn within<T>(
    patience: Option<Duration>,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match patience {
        Some(patience) => tokio::time::timeout(patience, work).await?,
        None => work.await,
    }
}

async fn respond(client: &mut Framed, response: String) -> io::Result<()> {
    if response.len() <= PIECE_BYTES {
        return client.send_json(&response).await;
    }
    let mut rest = response.as_str();
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        client
            .send(&Response::<()>::Piece {
                text: piece.to_owned(),
                last: rest.is_empty(),
            })
            .await?;
    }
    Ok(())
}
