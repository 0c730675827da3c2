//! Asking a provider, and asking again until the reply is whole.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mw_protocol::agent::{ContextUse, Original, Provider, Reply, Thought};
use mw_protocol::{Context, HumanDuration, Result};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::Value;

use crate::concessions::Concessions;
use crate::fault::{Fault, Kind};
use crate::history::{self, Message, Originals};
use crate::json::{items, text};
use crate::network::{self, Network};
use crate::stream::{Reader, Whole};
use crate::{Answer, Facts, Failure, Model, Progress, Request, dialect};

const REMEMBERED_SERVERS: usize = 4;
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_LIST_BYTES: usize = 8 << 20;
const LIST_TIMEOUT: HumanDuration = HumanDuration::seconds(20);
/// A server on this machine that is not back after these has not been started.
const MAX_LOCAL_RETRIES: u32 = 4;
/// Each of these takes the whole of `stall_timeout`.
const MAX_STALLED_RETRIES: u32 = 3;

/// The HTTP clients for the last few servers, each with what its server has objected to.
#[derive(Default)]
pub struct Clients(Mutex<VecDeque<Server>>);

#[derive(Clone)]
struct Server {
    /// Its URL, the model's name, and the way there.
    identity: (Url, String, Network),
    http: Client,
    concessions: Concessions,
}

impl Clients {
    /// Gets one reply. Nothing of it counts until it is whole, so no retry runs a tool call twice.
    pub async fn reply(
        &self,
        model: &Model,
        request: &Request<'_>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Answer, Failure> {
        let (mut server, dialect) = (self.server(model).await?, dialect::of(model.provider));
        let binding = dialect.binding(request);
        let (mut originals, mut retry) = (Originals::Bound(binding.as_deref()), 0);
        let mut images = Some(request.images).filter(|_| model.facts().vision != Some(false));
        let mut refused_images = false;
        loop {
            let messages = history::messages(request.history, images, model, originals);
            let has_images = messages
                .iter()
                .any(|message| matches!(message, Message::Picture(..)));
            let mut body = dialect.body(model, request, &messages);
            drop(messages);
            server.concessions.apply(model, &mut body);
            let fault = match attempt(&server.http, model, body, &mut on_progress).await {
                Ok(whole) => {
                    self.remember(server);
                    let is_first = matches!(originals, Originals::None);
                    let mut answer = answer(model, request, whole, binding, is_first);
                    answer.reply.refused_images = refused_images;
                    return Ok(answer);
                }
                Err(fault) => fault,
            };
            if fault.kind == Kind::StaleReasoning && !matches!(originals, Originals::None) {
                originals = Originals::None;
                let note =
                    "The provider refused the model's earlier reasoning, so that is left out.";
                on_progress(Progress::Retry(note.to_owned()));
            } else if has_images && fault.is_about_an_image() {
                (images, refused_images) = (None, true);
                let error = mw_protocol::Error::from(fault.explain(model));
                on_progress(Progress::Retry(format!(
                    "Each image is replaced by a line of text, since {error}"
                )));
            } else if let Some(concession) = server.concessions.add_for(model, &fault) {
                if let Some(note) = concession.note() {
                    on_progress(Progress::Retry(note));
                }
            } else {
                let failure = fault.explain(model);
                let delay = fault.delay(retry, fastrand::f64());
                let Some(delay) = delay.filter(|_| retry < max_retries(model, &fault)) else {
                    // Whoever mends a certificate file must get a client that reads it again.
                    self.0.lock().retain(|known| {
                        fault.kind != Kind::Certificate || known.identity != server.identity
                    });
                    return Err(failure);
                };
                let (error, pause) = (
                    mw_protocol::Error::from(failure),
                    HumanDuration::from_seconds(delay.as_secs_f64())?,
                );
                on_progress(Progress::Retry(format!(
                    "{error}; trying again in {}",
                    pause.rough()
                )));
                tokio::time::sleep(delay).await;
                retry += 1;
            }
        }
    }

    /// The provider's models, by name.
    pub async fn list(&self, model: &Model) -> Result<BTreeMap<String, Facts>> {
        let (server, dialect) = (self.server(model).await?, dialect::of(model.provider));
        let ask = async {
            let request = prepare(&server.http, model, Method::GET, dialect.models_url(model))?;
            let text = text_of(send(request).await?, MAX_LIST_BYTES).await?;
            serde_json::from_str::<Value>(&text)
                .map_err(|_| Fault::hopeless("its list of models is not JSON"))
        };
        let list = within(LIST_TIMEOUT, ask)
            .await
            .map_err(|fault| fault.explain(model))?;
        let (models, name) = dialect.list_fields();
        let read = |item: &Value| {
            (
                text(&item[name]).trim_start_matches("models/").to_owned(),
                Facts::listed(item),
            )
        };
        Ok(items(&list[models]).iter().map(read).collect())
    }

    async fn server(&self, model: &Model) -> Result<Server> {
        let identity = (
            model.base_url.clone(),
            model.name.clone(),
            model.network.clone(),
        );
        if let Some(known) = self
            .0
            .lock()
            .iter()
            .find(|known| known.identity == identity)
        {
            return Ok(known.clone());
        }
        let (url, _, network) = identity.clone();
        let http = tokio::task::spawn_blocking(move || network.client(&url));
        Ok(Server {
            identity,
            http: http.await.cannot("set up HTTP")??,
            concessions: Concessions::default(),
        })
    }

    fn remember(&self, server: Server) {
        let mut known = self.0.lock();
        known.retain(|other| other.identity != server.identity);
        known.truncate(REMEMBERED_SERVERS - 1);
        known.push_front(server);
    }
}

fn max_retries(model: &Model, fault: &Fault) -> u32 {
    model.max_retries.min(match fault.kind {
        Kind::NoServer if network::is_local(&model.base_url) => MAX_LOCAL_RETRIES,
        Kind::Stalled => MAX_STALLED_RETRIES,
        _ => u32::MAX,
    })
}

fn answer(
    model: &Model,
    request: &Request,
    whole: Whole,
    binding: Option<String>,
    is_first: bool,
) -> Answer {
    let Whole {
        text,
        reasoning,
        calls,
        parts,
        mut usage,
        cache_written,
        is_cut_off,
    } = whole;
    let for_an_hour = model.provider == Provider::Anthropic
        && request.cache.is_some_and(|cache| cache.is_for_long);
    usage.cost_usd = model
        .facts()
        .tariff
        .map(|tariff| tariff.cost(usage, cache_written, for_an_hour));
    // Some servers count nothing.
    let tokens = Some(usage.input_tokens + usage.output_tokens).filter(|&tokens| tokens > 0);
    usage.context = tokens.map(|tokens| ContextUse {
        tokens,
        window: model.window(),
    });
    let reply = Reply {
        text,
        calls,
        provider: model.provider,
        model: model.name.clone(),
        thoughts: Vec::from_iter((!reasoning.is_empty()).then_some(Thought::Text(reasoning))),
        original: Some(Original {
            parts,
            binding,
            is_first,
        }),
        refused_images: false,
    };
    Answer {
        reply,
        usage,
        is_cut_off,
    }
}

async fn attempt(
    http: &Client,
    model: &Model,
    body: Value,
    on_progress: &mut impl FnMut(Progress),
) -> Result<Whole, Fault> {
    let (dialect, timeout) = (dialect::of(model.provider), model.stall_timeout);
    let request = prepare(http, model, Method::POST, dialect.chat_url(model))?
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_string());
    drop(body);
    let mut response = within(timeout, send(request)).await?;
    let (mut reader, mut shown, mut reasoned) = (Reader::new(dialect), 0, 0);
    while !reader.draft.is_over {
        match within(timeout, async { Ok(response.chunk().await?) }).await {
            Ok(Some(bytes)) => reader.push(&bytes)?,
            Err(fault) if reader.draft.end.is_none() => return Err(fault),
            // All that can be missing is the count of tokens.
            Ok(None) | Err(_) => break,
        }
        if reader.draft.reasoning.len() > reasoned {
            on_progress(Progress::Reasoning(&reader.draft.reasoning[reasoned..]));
            reasoned = reader.draft.reasoning.len();
        }
        if reader.draft.text.len() > shown {
            on_progress(Progress::Text(&reader.draft.text[shown..]));
            shown = reader.draft.text.len();
        }
        // A server that is never slower than we are must not keep the daemon's thread.
        tokio::task::yield_now().await;
    }
    // A connection is used again only if its answer has been read to the end.
    tokio::spawn(tokio::time::timeout(
        Duration::from_secs(1),
        text_of(response, MAX_ERROR_BYTES),
    ));
    reader.finish()
}

fn prepare(
    http: &Client,
    model: &Model,
    method: Method,
    url: Url,
) -> Result<RequestBuilder, Fault> {
    let mut request = http.request(method, url);
    for (name, value) in dialect::of(model.provider).headers(model) {
        let mut value = HeaderValue::from_str(&value).map_err(|_| {
            Fault::hopeless("the key has a character that is not allowed in an HTTP header")
        })?;
        value.set_sensitive(true);
        request = request.header(name, value);
    }
    Ok(request)
}

async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    let response = request.send().await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    // The status alone says enough if the body breaks off.
    let body = text_of(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    Err(Fault::of_status(status, &headers, &body))
}

/// The body, or its start if it is longer than about `max_bytes`.
async fn text_of(mut response: Response, max_bytes: usize) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    while bytes.len() < max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn within<T>(
    timeout: HumanDuration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let silence = |_| Err(Fault::stalled(timeout));
    tokio::time::timeout(timeout.duration(), work)
        .await
        .unwrap_or_else(silence)
}
