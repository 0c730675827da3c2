//! The MCP servers of `[mcp.servers]`: which tools they have, and calling those.
//!
//! A server's tools are remembered, also from one daemon to the next. So a prompt waits for a server only
//! the first time, and the tools that a model is offered do not change when a server is slow or dies.

mod link;
mod naming;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mw_config::{ServerConfig, Settings};
use mw_jobs::best_effort::OrWarn;
use mw_jobs::tether::Tethers;
use mw_protocol::bridge::{Answer, Listing, Order, ServerTool};
use mw_protocol::{ConversationId, Error, OsText, ProcessEnv, Result, words};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::link::Link;

/// OpenAI takes 128 tools, and ours come first.
const MAX_TOOLS: usize = 100;
/// A server that has failed is tried again with the first prompt after this long.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// A server that has had no call for this long is ended. The next call starts it again.
const IDLE_LIFE: Duration = Duration::from_secs(1800);

/// Runs the servers of every conversation.
pub struct Servers {
    settings: Settings,
    tethers: Tethers,
    /// By the fingerprint of each server's settings. None until the file has been read.
    remembered: Mutex<Option<BTreeMap<String, Vec<ServerTool>>>>,
    /// By the same. It has each server that this daemon has tried.
    attempts: watch::Sender<HashMap<String, Attempt>>,
    slots: Mutex<HashMap<(ConversationId, String), Arc<Slot>>>,
}

/// The last try at getting a server's tools.
#[derive(Clone)]
struct Attempt {
    began: Instant,
    /// None while it is under way.
    outcome: Option<Result<(), String>>,
}

/// One conversation's own instance of a server.
#[derive(Default)]
struct Slot {
    /// Held for the whole of a start or a call.
    link: tokio::sync::Mutex<Option<Link>>,
    /// Ends whatever holds `link`.
    closing: CancellationToken,
    expiry: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// One server, as one turn uses it.
pub struct Server {
    pub name: String,
    config: ServerConfig,
    fingerprint: String,
    conversation: ConversationId,
    process_env: ProcessEnv,
}

/// A server's tool, as a model is offered it.
pub struct OfferedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
    pub server: Arc<Server>,
    /// What its server calls it.
    own_name: String,
}

impl Servers {
    pub(crate) fn new(settings: Settings, tethers: Tethers) -> Self {
        Self {
            settings,
            tethers,
            remembered: Mutex::default(),
            attempts: watch::Sender::default(),
            slots: Mutex::default(),
        }
    }

    /// The tools for one turn, and what the user should know about those that are missing.
    ///
    /// `process_env` is the user's terminal, at the top of the checkout.
    pub async fn offer(
        self: &Arc<Self>,
        conversation: ConversationId,
        process_env: &ProcessEnv,
    ) -> Result<(Vec<OfferedTool>, Vec<String>)> {
        let of = |(name, config): (&String, &ServerConfig)| {
            Arc::new(Server {
                name: name.clone(),
                config: config.clone(),
                fingerprint: naming::fingerprint(config),
                conversation,
                process_env: ProcessEnv {
                    cwd: directory_for(config, process_env).into(),
                    ..process_env.clone()
                },
            })
        };
        let servers: Vec<Arc<Server>> =
            self.settings.config()?.mcp.servers.iter().map(of).collect();
        for server in &servers {
            self.ask_if_due(server);
        }
        let (mut offered, mut notes) = (Vec::new(), Vec::new());
        for server in &servers {
            let (tools, problem) = self.tools_of(server).await;
            let name = &server.name;
            notes.extend(problem.map(|problem| format!("The MCP server {name} {problem}.")));
            let wanted = &server.config.tools;
            for missing in wanted.iter().filter(|wanted| {
                !tools.is_empty() && tools.iter().all(|tool| tool.name != **wanted)
            }) {
                notes.push(format!(
                    "The MCP server {name} has no tool {}.",
                    words::quoted(missing)
                ));
            }
            let is_wanted = |tool: &ServerTool| wanted.is_empty() || wanted.contains(&tool.name);
            offered.extend(tools.into_iter().filter(is_wanted).map(|tool| OfferedTool {
                name: naming::tool_name(name, &tool.name),
                description: tool.description,
                schema: tool.schema.into(),
                server: Arc::clone(server),
                own_name: tool.name,
            }));
        }
        // A server may list its tools in any order, and another order would void the provider's cache.
        offered.sort_by(|one, other| one.name.cmp(&other.name));
        offered.dedup_by(|later, earlier| later.name == earlier.name);
        if offered.len() > MAX_TOOLS {
            notes.push(format!("The MCP servers have {} tools, and the agent gets the first {MAX_TOOLS}. Use a server's `tools` setting to choose which.", offered.len()));
            offered.truncate(MAX_TOOLS);
        }
        Ok((offered, notes))
    }

    /// Calls a tool, and starts its server if that does not run. Dropping the future cancels the call.
    pub async fn call(
        self: &Arc<Self>,
        tool: &OfferedTool,
        arguments: Map<String, Value>,
    ) -> Result<Answer> {
        let (servers, server) = (Arc::clone(self), Arc::clone(&tool.server));
        let (order, cancel) = (
            Order::Call {
                tool: tool.own_name.clone(),
                arguments,
            },
            CancellationToken::new(),
        );
        let _cancels = cancel.clone().drop_guard();
        // In a task of its own, so that the server is told of an interrupt, and keeps its state.
        let calling = tokio::spawn(async move {
            servers
                .with_link(&server, async |link| {
                    link.call(&order, server.config.timeout, &cancel).await
                })
                .await
        });
        let answer = calling.await.unwrap_or_else(|panic| Err(panic.to_string()));
        answer.map_err(|reason| {
            Error::failed(format!("the MCP server {} gave no result: {reason}", tool.server.name))
                .hint("the call may have done part of its work; the next call starts the server anew, without its state")
        })
    }

    /// Ends the servers of one conversation, or of all, and returns when they are gone.
    pub async fn close(&self, conversation: Option<ConversationId>) {
        let is_meant = |key: &(ConversationId, String), _: &mut Arc<Slot>| {
            conversation.is_none_or(|meant| meant == key.0)
        };
        let slots: Vec<_> = self.slots.lock().extract_if(is_meant).collect();
        futures_util::future::join_all(slots.iter().map(|(_, slot)| slot.close())).await;
    }

    /// Asks a server for its tools in the background, once in a daemon's life, and again after a failure.
    fn ask_if_due(self: &Arc<Self>, server: &Arc<Server>) {
        let is_due = self
            .attempts
            .borrow()
            .get(&server.fingerprint)
            .is_none_or(|last| {
                matches!(last.outcome, Some(Err(_))) && last.began.elapsed() >= RETRY_AFTER
            });
        if is_due {
            self.note(server, None);
            let (servers, server) = (Arc::clone(self), Arc::clone(server));
            tokio::spawn(async move {
                let outcome = servers.with_link(&server, async |_| Ok(())).await;
                servers.note(&server, Some(outcome));
            });
        }
    }

    fn note(&self, server: &Server, outcome: Option<Result<(), String>>) {
        self.attempts.send_modify(|attempts| {
            // A prompt waits only for the first attempt, so a later one keeps the failure before it.
            let last = attempts
                .remove(&server.fingerprint)
                .and_then(|last| last.outcome);
            attempts.insert(
                server.fingerprint.clone(),
                Attempt {
                    began: Instant::now(),
                    outcome: outcome.or(last),
                },
            );
        });
    }

    /// A server's tools as far as they are known, and the end of a sentence on what is wrong with it.
    async fn tools_of(&self, server: &Server) -> (Vec<ServerTool>, Option<String>) {
        let attempt = || self.attempts.borrow().get(&server.fingerprint).cloned();
        let known = || self.remembering(|remembered| remembered.get(&server.fingerprint).cloned());
        if let Some(Attempt {
            began,
            outcome: None,
        }) = attempt().filter(|_| known().is_none())
        {
            let mut attempts = self.attempts.subscribe();
            let is_over = attempts.wait_for(|all| {
                all.get(&server.fingerprint)
                    .is_some_and(|attempt| attempt.outcome.is_some())
            });
            drop(
                tokio::time::timeout_at(began + server.config.first_wait.duration(), is_over).await,
            );
        }
        let tools = known();
        let problem = match attempt().and_then(|attempt| attempt.outcome) {
            Some(Err(reason)) => Some(format!("does not work: {reason}")),
            None if tools.is_none() => {
                Some("is still starting, so its tools come with a later turn".to_owned())
            }
            Some(Ok(())) | None => None,
        };
        (tools.unwrap_or_default(), problem)
    }

    /// Does something with a server that runs. If that fails, the server is ended.
    async fn with_link<T>(
        &self,
        server: &Server,
        work: impl AsyncFnOnce(&mut Link) -> Result<T, String>,
    ) -> Result<T, String> {
        let slot = Arc::clone(
            self.slots
                .lock()
                .entry((server.conversation, server.name.clone()))
                .or_default(),
        );
        let mut held = slot.link.lock().await;
        let using = async {
            let link = match held.take().filter(|link| link.serves(&server.fingerprint)) {
                Some(running) => held.insert(running),
                None => {
                    let link = held.insert(Link::start(
                        &self.tethers,
                        &server.fingerprint,
                        &server.process_env,
                    )?);
                    let listing: Listing =
                        link.introduce(&server.config, &server.process_env).await;
                    self.remember(server, listing?);
                    link
                }
            };
            work(link).await
        };
        let outcome = slot
            .closing
            .run_until_cancelled(using)
            .await
            .unwrap_or_else(|| Err("it was stopped".to_owned()));
        if let Some(link) = held.take_if(|_| outcome.is_err()) {
            link.end().await;
        }
        let idle = Arc::downgrade(&slot);
        *slot.expiry.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(IDLE_LIFE).await;
            if let Some(slot) = idle.upgrade() {
                slot.link.lock().await.take();
            }
        })));
        outcome
    }

    fn remember(&self, server: &Server, tools: Vec<ServerTool>) {
        self.note(server, Some(Ok(())));
        let config = self.settings.last_good_config();
        let configured: Vec<String> = config
            .mcp
            .servers
            .values()
            .map(naming::fingerprint)
            .collect();
        self.remembering(|remembered| {
            if remembered.get(&server.fingerprint) != Some(&tools) {
                remembered.retain(|fingerprint, _| configured.contains(fingerprint));
                remembered.insert(server.fingerprint.clone(), tools);
                crate::caches::store(&self.settings.roots().server_tools_cache(), remembered)
                    .or_warn("remember a server's tools");
            }
        });
    }

    fn remembering<T>(
        &self,
        use_them: impl FnOnce(&mut BTreeMap<String, Vec<ServerTool>>) -> T,
    ) -> T {
        use_them(self.remembered.lock().get_or_insert_with(|| {
            crate::caches::load(&self.settings.roots().server_tools_cache())
        }))
    }
}

impl Slot {
    async fn close(&self) {
        self.closing.cancel();
        if let Some(link) = self.link.lock().await.take() {
            link.end().await;
        }
    }
}

/// Not the checkout, unless the user says so: there `npx` and `python -m` would run that checkout's code, unasked and outside the sandbox.
fn directory_for(config: &ServerConfig, terminal: &ProcessEnv) -> PathBuf {
    let home = terminal.var("HOME").map_or(Path::new("/"), OsText::as_path);
    let written = config.cwd.as_deref().unwrap_or(home);
    mw_policy::places::absolute(written, terminal.cwd.as_path(), home)
}
