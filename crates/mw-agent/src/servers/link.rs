//! The daemon's end of one bridge, which is the process that speaks MCP to a server.

use std::time::Duration;

use mw_config::ServerConfig;
use mw_jobs::tether::{Tethered, Tethers};
use mw_jobs::waiting::off_thread;
use mw_jobs::wire::Framed;
use mw_protocol::bridge::{self, Answer, Listing, Order, Server};
use mw_protocol::{HumanDuration, ProcessEnv};
use tokio_util::sync::CancellationToken;

/// `npx` may have to download the server first.
const START_TIMEOUT: HumanDuration = HumanDuration::seconds(60);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// A bridge goes without a word only if it is killed, as it is when it is over its budget.
const SILENT_END: &str = "it has ended, or was stopped for sending too much";

/// A bridge that runs. Dropping this ends it, and its server.
pub struct Link {
    bridge: Tethered,
    frames: Framed,
    fingerprint: String,
}

impl Link {
    /// Starts a bridge for the server that has this fingerprint.
    pub fn start(
        tethers: &Tethers,
        fingerprint: &str,
        process_env: &ProcessEnv,
    ) -> Result<Self, String> {
        let argv = [
            mw_sys::programs::own_for_others().into(),
            bridge::ARGUMENT.into(),
        ];
        let (bridge, socket) = tethers
            .spawn(&argv, process_env)
            .map_err(|error| format!("cannot start it: {error}"))?;
        Ok(Self {
            bridge,
            frames: Framed::new(socket),
            fingerprint: fingerprint.to_owned(),
        })
    }

    /// Has the bridge start or reach its server.
    pub async fn introduce(&mut self, config: &ServerConfig, process_env: &ProcessEnv) -> Listing {
        let ServerConfig {
            command,
            env,
            url,
            mut headers,
            token_variable,
            timeout,
            ..
        } = config.clone();
        if let Some(written) = &config.cwd {
            let directory = process_env.cwd.clone();
            if !off_thread(move || directory.as_path().is_dir()).await {
                return Err(format!(
                    "its `cwd`, {}, is not a directory",
                    written.display()
                ));
            }
        }
        if let Some(variable) = token_variable {
            let token = process_env
                .text(&variable)
                .ok_or_else(|| format!("{variable}, which should hold its token, is not set"))?;
            headers.insert("authorization".to_owned(), format!("Bearer {token}"));
        }
        let server = url.map_or(Server::Program { argv: command, env }, |url| Server::Web {
            url,
            headers,
        });
        let exchange = async {
            self.frames.send(&server).await?;
            self.frames.receive::<Listing>().await
        };
        let timeout = timeout.max(START_TIMEOUT);
        match tokio::time::timeout(timeout.duration(), exchange).await {
            Ok(listing) => listing.map_err(|_| SILENT_END.to_owned())?,
            Err(_) => Err(format!("it did not list its tools within {timeout}")),
        }
    }

    /// Whether it still runs, with these settings.
    pub fn serves(&self, fingerprint: &str) -> bool {
        self.fingerprint == fingerprint && self.bridge.is_alive()
    }

    /// Makes a call. After an error the link is of no more use.
    pub async fn call(
        &mut self,
        order: &Order,
        timeout: HumanDuration,
        cancel: &CancellationToken,
    ) -> Result<Answer, String> {
        // The turn was interrupted while the server started.
        if cancel.is_cancelled() {
            return Ok(Answer::Given {
                text: String::new(),
                images: Vec::new(),
                is_error: true,
            });
        }
        let exchange = async {
            self.frames.send(order).await?;
            if let Some(answer) = cancel.run_until_cancelled(self.frames.receive()).await {
                return answer;
            }
            self.frames.send(&Order::Cancel).await?;
            tokio::time::timeout(CANCEL_TIMEOUT, self.frames.receive()).await?
        };
        match tokio::time::timeout(timeout.duration(), exchange).await {
            Ok(Ok(Answer::Lost(reason))) => Err(reason),
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => Err(SILENT_END.to_owned()),
            Err(_) => Err(format!(
                "it did not answer within its `timeout` of {timeout}"
            )),
        }
    }

    /// Returns when nothing of the bridge and its server is left.
    pub async fn end(self) {
        self.bridge.end().await;
    }
}
