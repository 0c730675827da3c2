//! `mw mcp`: relays a host's tool calls to the daemon. The only module that knows `rmcp`.

mod malformed;
mod receipts;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_client::Client;
use mw_client::caller;
use mw_config::Roots;
use mw_jobs::tools;
use mw_protocol::request::{self, Caller, Hold, ToolResult};
use mw_protocol::{Context, ProcessEnv, RequestId, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use self::receipts::{Acknowledging, Receipts};
use crate::{Host, codex, session};

/// Some hosts cut a call that sends no progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// Where Codex and opencode put their own id for the conversation, in a call's `_meta`.
const SESSION_META_KEYS: [&str; 2] = ["threadId", "ai.opencode/sessionID"];
/// Where our plugin for opencode 1 puts it, among the arguments.
const SESSION_ARGUMENT: &str = "mw_conversation";
/// The hosts that show their model a result's structured content in place of its text, by our names and their own.
const SHOW_STRUCTURED_CONTENT: [&str; 4] = ["claude", "claude-code", "codex", "codex-mcp-client"];

struct Relay {
    host: Option<Host>,
    wakers: codex::Wakers,
    sandboxed: bool,
    roots: Roots,
    conversation: Option<String>,
    process_env: ProcessEnv,
    receipts: Arc<Receipts>,
}

pub fn serve(
    roots: Roots,
    conversation: Option<String>,
    sandboxed: bool,
    host: Option<Host>,
) -> Result<()> {
    let relay = Relay {
        host,
        wakers: codex::Wakers::new(roots.clone()),
        sandboxed,
        roots,
        conversation,
        process_env: caller::process_env(None)?,
        receipts: Arc::default(),
    };
    if host == Some(Host::Codex) {
        relay.wakers.follow_the_app_server();
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start the runtime")?;
    let served = runtime.block_on(async {
        let (stdin, stdout) = rmcp::transport::stdio();
        let (stdin, refusals) = malformed::sift(stdin);
        let transport = AsyncRwTransport::new_server(stdin, stdout);
        let transport = Acknowledging {
            transport,
            refusals,
            receipts: Arc::clone(&relay.receipts),
        };
        match relay.serve(transport).await {
            Ok(service) => service.waiting().await.map(drop).cannot("serve MCP"),
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).cannot("begin the MCP session"),
        }
    });
    // Calls that are still blocked have nobody left to answer.
    runtime.shutdown_background();
    served
}

impl Relay {
    /// A restarted host must claim its conversation before that closes. Without a daemon there is
    /// nothing to claim, and the first call will start one.
    async fn hold(&self, host: Option<Implementation>) {
        let mut client = self.client(host, None);
        if client.roots.socket_link().is_symlink() {
            // Each tool call takes the lease again, and reports what fails.
            let _ = tokio::task::spawn_blocking(move || client.call(&Hold {})).await;
        }
    }

    fn client(&self, host: Option<Implementation>, of_call: Option<String>) -> Client {
        let name = self
            .host
            .map(|host| host.name().to_owned())
            .or(host.map(|host| host.name))
            .unwrap_or_else(|| "mcp".to_owned());
        // Without being told, Claude Code is known by its variable.
        let of_process = || session::current(&self.roots, self.host.unwrap_or(Host::Claude));
        let mut keys = self
            .conversation
            .clone()
            .into_iter()
            .chain(of_call)
            .chain(std::iter::once_with(of_process).flatten());
        // Without an id, a host that restarts in the same directory finds its jobs again.
        let key = keys.find(|key| !key.is_empty());
        let key = key.unwrap_or_else(|| {
            format!("{}:{}", name.trim_start_matches('@'), self.process_env.cwd)
        });
        Client::new(
            self.roots.clone(),
            Caller::Agent {
                name,
                key,
                cwd: None,
            },
        )
    }
}

impl ServerHandler for Relay {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("meanwhile", mw_protocol::VERSION))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.hold(
            context
                .peer
                .peer_info()
                .map(|peer| peer.client_info.clone()),
        )
        .await;
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // From 2026-07-28 on, a host need not initialize.
        self.hold(context.client_info()).await;
        Ok(ListToolsResult::with_all_items(
            tools::definitions().into_iter().map(describe).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let known = tools::definitions();
        let Some(tool) = known.iter().find(|tool| tool.name == request.name) else {
            let error = tools::unknown_tool(&request.name, known.iter());
            return Err(ErrorData::invalid_params(
                format!("{error}; {}", error.hint.as_deref().unwrap_or_default()),
                None,
            ));
        };
        let mut arguments = request.arguments.unwrap_or_default();
        let from_plugin = (self.host == Some(Host::Opencode))
            .then(|| arguments.remove(SESSION_ARGUMENT))
            .flatten();
        let from_host = SESSION_META_KEYS
            .iter()
            .find_map(|key| context.meta.get(*key));
        let of_call = match (
            from_plugin.as_ref().and_then(|id| id.as_str()),
            from_host.and_then(|id| id.as_str()),
        ) {
            (None, Some(id)) if self.host == Some(Host::Opencode) => Some(format!("opencode:{id}")),
            (own, hosts) => own.or(hosts).map(String::from),
        };
        let codex_thread = of_call.clone().filter(|_| self.host == Some(Host::Codex));
        let process_env = match codex_thread
            .as_ref()
            .filter(|_| !tool.read_only && tool.name != "job_stop")
        {
            Some(thread) => codex::environment::of_the_shell(&self.process_env, thread),
            None => Ok(self.process_env.clone()),
        };
        let process_env = match process_env {
            Ok(process_env) => process_env,
            Err(error) => return Ok(translate(tools::failure(&error), false).into()),
        };
        let call = request::Tool {
            request_id: RequestId::fresh(),
            called_at: Timestamp::now(),
            name: request.name.into_owned(),
            arguments: arguments.into(),
            sandbox: self
                .sandboxed
                .then(|| mw_protocol::Sandbox::around(&process_env)),
            process_env,
        };
        let mut client = self.client(context.client_info(), of_call);
        let shows_structured_content = matches!(&client.caller, Caller::Agent { name, .. } if SHOW_STRUCTURED_CONTENT.contains(&name.as_str()));
        let hang_up = client.hang_up_handle();
        self.receipts.settled().await;
        let answered = tokio::select! {
            biased;
            () = context.ct.cancelled() => {
                hang_up.now();
                return Err(ErrorData::internal_error("the call was cancelled", None));
            }
            answered = tokio::task::spawn_blocking(move || client.call(&call).map(|result| (client, result))) => answered,
            never = report_progress(&context) => match never {},
        };
        let result = match answered.cannot("call the daemon").flatten() {
            Ok((client, mut result)) => {
                mw_client::login::outlast(&self.roots);
                codex_thread.inspect(|thread| self.wakers.ensure(thread));
                self.receipts
                    .expect(context.id, client, std::mem::take(&mut result.receipt));
                result
            }
            Err(error) => tools::failure(&error),
        };
        Ok(translate(result, shows_structured_content).into())
    }
}

async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        seconds += PROGRESS_EVERY.as_secs_f64();
        // A host that misses a progress report loses nothing.
        let _ = context
            .peer
            .notify_progress(ProgressNotificationParam::new(token.clone(), seconds))
            .await;
    }
}

fn describe(tool: tools::Definition) -> Tool {
    let schema = tool.schema.as_object().cloned().unwrap_or_default();
    let hints = ToolAnnotations::new()
        .read_only(tool.read_only)
        .destructive(!tool.read_only);
    Tool::new(tool.name, tool.description, Arc::new(schema)).with_annotations(hints)
}

fn translate(
    ToolResult {
        text,
        mut structured,
        is_error,
        ..
    }: ToolResult,
    shows_structured_content: bool,
) -> CallToolResult {
    // Given structured content, some hosts show their model nothing else.
    if shows_structured_content {
        structured = structured.and_then(|whole| tools::slim(&whole, &text));
    } else if let Some(structured) = &mut structured {
        structured["text"] = text.as_str().into();
    }
    let content = vec![ContentBlock::text(text)];
    let mut result = if is_error {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    };
    result.structured_content = structured;
    result
}
