//! Acknowledges what a result carried only once the host has been handed that result.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use mw_client::Client;
use mw_protocol::Receipt;
use mw_protocol::request::Acknowledge;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{ClientNotification, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::mpsc;

use super::malformed::Refusal;

#[derive(Default)]
pub struct Receipts {
    /// Each client still holds its claim on the notices. Dropping it gives them back.
    due: Mutex<HashMap<RequestId, (Client, Receipt)>>,
    /// Held from the writing of a result to its acknowledgement.
    settling: tokio::sync::Mutex<()>,
}

impl Receipts {
    pub fn expect(&self, request: RequestId, client: Client, receipt: Receipt) {
        if !receipt.is_empty() {
            self.due.lock().insert(request, (client, receipt));
        }
    }

    /// A host may call again the moment it has a result, and must not be told the same again.
    pub async fn settled(&self) {
        drop(self.settling.lock().await);
    }
}

pub struct Acknowledging<T> {
    pub transport: T,
    /// For the lines that the transport does not get.
    pub refusals: mpsc::Receiver<Refusal>,
    pub receipts: Arc<Receipts>,
}

impl<T: Transport<RoleServer, Error = io::Error>> Transport<RoleServer> for Acknowledging<T> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let due = match &message {
            JsonRpcMessage::Response(response) => self.receipts.due.lock().remove(&response.id),
            _ => None,
        };
        let (write, receipts) = (self.transport.send(message), Arc::clone(&self.receipts));
        async move {
            let Some((mut client, receipt)) = due else {
                return write.await;
            };
            let _settling = receipts.settling.lock().await;
            write.await?;
            // If this fails, the notices come again, which is the lesser harm.
            let _ =
                tokio::task::spawn_blocking(move || client.call(&Acknowledge { receipt })).await;
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let message = loop {
            tokio::select! {
                biased;
                Some((error, id)) = self.refusals.recv() => {
                    // In a task, since this call may be cancelled.
                    tokio::spawn(self.transport.send(JsonRpcMessage::error(error, id)));
                }
                message = self.transport.receive() => break message?,
            }
        };
        if let JsonRpcMessage::Notification(message) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &message.notification
            && let Some(request) = &cancelled.params.request_id
        {
            self.receipts.due.lock().remove(request);
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.receipts.settled().await;
        self.transport.close().await
    }
}
