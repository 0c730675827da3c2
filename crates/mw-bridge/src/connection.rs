//! The MCP session with one server, over its stdin and stdout or over HTTP.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mw_protocol::bridge::{Answer, Server, ServerTool};
use mw_protocol::words;
use parking_lot::Mutex;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientCapabilities,
    ClientConfig, Implementation, ProtocolVersion, ServerResult,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use rustix::process::{Resource, Rlimit};
use serde_json::{Map, Value, json};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::content;

/// With room to spare in a frame for the daemon.
const MAX_MESSAGE_BYTES: usize = 12 << 20;
const MAX_MEMORY_BYTES: u64 = 512 << 20;
const MAX_TOOLS: usize = 500;
const KEPT_STDERR_BYTES: usize = 2 << 10;
/// A server whose pipes have closed is given this long to exit, so that its status can be told.
const EXIT_TIME: Duration = Duration::from_millis(500);

type Session = RunningService<RoleClient, ClientConfig>;

/// A server that has said which tools it has.
pub struct Connection {
    session: Session,
    peer: Peer,
}

/// What a failure is explained with.
enum Peer {
    Program {
        exit: watch::Receiver<Option<String>>,
        stderr: Arc<Mutex<Vec<u8>>>,
    },
    Web(Url),
}

impl Connection {
    /// Starts or reaches the server. Nearly all know the handshake, and the others only MCP's later way to begin.
    pub async fn open(server: &Server) -> Result<(Self, Vec<ServerTool>), String> {
        let later = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::LATEST],
        };
        let connection = match Self::begin(server, ClientLifecycleMode::Initialize).await {
            Ok(connection) => connection,
            Err(reason) => Self::begin(server, later).await.map_err(|_| reason)?,
        };
        // Only now, since a server would inherit it. A lower limit may hold already.
        let memory = Some(MAX_MEMORY_BYTES);
        let _ = rustix::process::setrlimit(
            Resource::Data,
            Rlimit {
                current: memory,
                maximum: memory,
            },
        );
        match connection.session.list_all_tools().await {
            Ok(listed) => {
                let offered = listed.iter().take(MAX_TOOLS).filter_map(|tool| {
                    content::tool(
                        &tool.name,
                        tool.description.as_deref().unwrap_or_default(),
                        (*tool.input_schema).clone(),
                    )
                });
                Ok((connection, offered.collect()))
            }
            Err(error) => Err(connection.peer.explain(&error).await),
        }
    }

    async fn begin(server: &Server, lifecycle: ClientLifecycleMode) -> Result<Self, String> {
        let mut client = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("meanwhile", mw_protocol::VERSION),
        );
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let (session, peer) = match server {
            Server::Program { argv, env } => {
                let (pipes, peer) = spawn(argv, env).map_err(|error| {
                    format!(
                        "cannot run {}: {error}",
                        words::quoted(argv.first().map_or("", String::as_str))
                    )
                })?;
                let transport = AsyncRwTransport::new_client(pipes.0, pipes.1)
                    .with_max_line_length(MAX_MESSAGE_BYTES);
                (
                    client.serve_with_lifecycle(transport, lifecycle).await,
                    peer,
                )
            }
            Server::Web { url, headers } => {
                let url =
                    Url::parse(url).map_err(|error| format!("its `url` is wrong: {error}"))?;
                (
                    client
                        .serve_with_lifecycle(over_http(&url, headers)?, lifecycle)
                        .await,
                    Peer::Web(url),
                )
            }
        };
        match session {
            Ok(session) => Ok(Self { session, peer }),
            Err(error) if error.is_authorization_required() => {
                Err("it requires a login; give it a `token_variable` or `headers`".to_owned())
            }
            Err(error) => Err(peer.explain(&error).await),
        }
    }

    /// Returns when the server's program has exited.
    pub async fn closed(&self) {
        match &self.peer {
            Peer::Program { exit, .. } => drop(exit.clone().wait_for(Option::is_some).await),
            Peer::Web(_) => std::future::pending().await,
        }
    }

    /// Calls a tool. If `cancelled` comes first, the server is told to stop.
    pub async fn call(
        &self,
        tool: String,
        arguments: Map<String, Value>,
        cancelled: impl Future,
    ) -> Answer {
        let request =
            CallToolRequest::new(CallToolRequestParams::new(tool).with_arguments(arguments));
        let outcome = match self
            .session
            .send_cancellable_request(request.into(), PeerRequestOptions::no_options())
            .await
        {
            Ok(pending) => {
                let id = pending.id.clone();
                tokio::select! {
                    biased;
                    outcome = pending.await_response() => outcome,
                    // A child of the server may hold its pipes open.
                    () = async { self.closed().await; tokio::time::sleep(EXIT_TIME).await } => Err(ServiceError::TransportClosed),
                    _ = cancelled => {
                        // If it does not hear this, its answer is dropped.
                        let _ = self.session.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await;
                        return content::failure("cancelled");
                    }
                }
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok(ServerResult::CallToolResult(result)) => content::answer(&json!(result)),
            Ok(_) => content::failure(
                "The tool wants more input from the user, or gave something else than a result. meanwhile takes only results.",
            ),
            Err(ServiceError::McpError(error)) => content::failure(&error.message),
            Err(error) => Answer::Lost(self.peer.explain(&error).await),
        }
    }
}

impl Peer {
    /// Why the server cannot be used, on one line.
    async fn explain(&self, error: &(dyn Error + 'static)) -> String {
        let cause = mw_model::root_cause(error).to_string();
        let reason = match self {
            Self::Web(url) => {
                let shown = mw_model::shown_url(url);
                // rmcp puts the names of its own types first.
                let cause = cause
                    .rsplit_once("] error: ")
                    .map_or(&*cause, |(_, cause)| cause);
                format!("at {shown}: {}", cause.replace(url.as_str(), &shown))
            }
            Self::Program { exit, stderr } => {
                let mut exit = exit.clone();
                let status = tokio::time::timeout(EXIT_TIME, exit.wait_for(Option::is_some)).await;
                let status = status.ok().and_then(|status| status.ok()?.clone());
                let said = mw_text::clean(&stderr.lock()).into_owned();
                let last_lines = mw_text::keep_end(said.trim(), 400);
                let said = (!last_lines.is_empty())
                    .then(|| format!(", and said: {}", last_lines.trim().replace('\n', " / ")));
                status.map_or(cause, |status| format!("it ended with {status}"))
                    + &said.unwrap_or_default()
            }
        };
        words::one_line(&words::shorten(&reason, 600))
    }
}

fn spawn(
    argv: &[String],
    env: &BTreeMap<String, String>,
) -> io::Result<((pipe::Receiver, pipe::Sender), Peer)> {
    let at_home = |word: &String| {
        word.strip_prefix("~/")
            .zip(std::env::home_dir())
            .map_or(word.into(), |(rest, home)| home.join(rest))
    };
    let mut words = argv.iter().map(at_home);
    let ((output, its_stdout), (its_stdin, input), (mut errors, its_stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let mut child = Command::new(words.next().unwrap_or_default())
        .args(words)
        .envs(env)
        .stdin(Stdio::from(its_stdin))
        .stdout(its_stdout)
        .stderr(its_stderr)
        .spawn()?;
    let (stderr, (has_exited, exit)) = (Arc::new(Mutex::new(Vec::new())), watch::channel(None));
    let kept = Arc::clone(&stderr);
    let reader = std::thread::spawn(move || {
        let mut piece = [0; KEPT_STDERR_BYTES];
        while let Ok(length @ 1..) = errors.read(&mut piece) {
            let mut kept = kept.lock();
            let excess = (kept.len() + length).saturating_sub(KEPT_STDERR_BYTES);
            kept.drain(..excess);
            kept.extend(&piece[..length]);
        }
    });
    std::thread::spawn(move || {
        let status = child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        // Its last words may still be in the pipe.
        if !reader.is_finished() {
            std::thread::sleep(EXIT_TIME / 5);
        }
        has_exited.send_replace(Some(status));
    });
    let pipes = (
        pipe::Receiver::from_owned_fd(OwnedFd::from(output))?,
        pipe::Sender::from_owned_fd(OwnedFd::from(input))?,
    );
    Ok((pipes, Peer::Program { exit, stderr }))
}

fn over_http(
    url: &Url,
    headers: &BTreeMap<String, String>,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let header = |(name, value): (&String, &String)| {
        let parsed = name
            .parse::<HeaderName>()
            .ok()
            .zip(value.parse::<HeaderValue>().ok());
        parsed.ok_or_else(|| {
            format!(
                "the header {} has a character that is not allowed in an HTTP header",
                words::quoted(name)
            )
        })
    };
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.iter().map(header).collect::<Result<_, _>>()?)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    let client = mw_model::client_for(url, &mw_sys::process::own_env(".".into()))
        .map_err(|error| error.message)?;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}
